"""Reads the reports that the probes in Python and Node leave: their own, jest's JSON, and vitest's JUnit."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from harnessd.execution.junit import MAX_REPORT_BYTES, BadReport, Status, TestResult, read_report
from harnessd.execution.runners.results import Results

_MAX_REPORTS = 10_000
_JEST_STATUSES: dict[str, Status] = {"passed": "passed", "failed": "failed"}


class _Test(Struct):
    file: str  # absolute
    name: str  # empty if the result is that of the whole file
    status: Status
    detail: str = ""


class _Report(Struct):
    """What a probe writes."""

    runner: str
    tests: list[_Test]
    is_cut_short: bool = False


class _JestTest(Struct, rename="camel"):
    title: str
    status: str
    ancestor_titles: list[str] = []
    failure_messages: list[str] | None = None


class _JestFile(Struct, rename="camel"):
    name: str
    status: str
    message: str = ""
    assertion_results: list[_JestTest] = []


class _JestReport(Struct, rename="camel"):
    test_results: list[_JestFile]
    num_total_test_suites: int = 0


def read(folder: Path, checkout: Path, cwd: Path) -> Results:
    """Read every report in a folder that can be read. Does blocking I/O."""
    results = Results()
    for path in sorted(folder.glob("*"))[:_MAX_REPORTS]:
        with suppress(OSError, ValueError, msgspec.DecodeError, BadReport):
            if _is_readable(path):
                results.add(_read_one(path, Path(os.path.realpath(checkout)), Path(os.path.realpath(cwd))))
    return results


def _is_readable(path: Path) -> bool:
    return not path.is_symlink() and path.is_file() and path.stat().st_size <= MAX_REPORT_BYTES


def _read_one(path: Path, checkout: Path, cwd: Path) -> Results:
    if path.suffix == ".xml":
        # vitest names files from the folder that it ran in, which the probe has noted.
        note = path.with_suffix(".cwd")
        root = Path(os.fsdecode(note.read_bytes())) if _is_readable(note) else cwd
        return Results(read_report(path, checkout, cwd, root))
    if path.suffix == ".jest":
        report = _from_jest(msgspec.json.decode(path.read_bytes(), type=_JestReport))
    elif path.suffix == ".json":
        report = msgspec.json.decode(path.read_bytes(), type=_Report)
    else:
        return Results()
    results = Results(is_cut_short=report.is_cut_short, runners=[report.runner])
    for test in report.tests:
        file = Path(os.path.normpath(test.file))
        if file.is_relative_to(checkout):
            test_id = "::".join(filter(None, [os.path.relpath(file, cwd), test.name]))
            test_id = test_id.replace(f"{checkout}/", "")
            path_in_checkout = str(file.relative_to(checkout))
            results.tests.append(
                TestResult(test_id, test.status, path_in_checkout, not test.name, test.detail)
            )
        elif test.status in ("failed", "errored"):
            # It cannot be listed, so `known_failures` must not excuse the exit status.
            results.is_cut_short = True
    return results


def _from_jest(report: _JestReport) -> _Report:
    tests = []
    for file in report.test_results:
        for test in file.assertion_results:
            name = " > ".join([*test.ancestor_titles, test.title])
            detail = "\n".join(test.failure_messages or [])
            tests.append(_Test(file.name, name, _JEST_STATUSES.get(test.status, "skipped"), detail))
        if file.status == "failed" and not any(test.status == "failed" for test in file.assertion_results):
            tests.append(_Test(file.name, "", "errored", file.message))
    return _Report("jest", tests, is_cut_short=len(report.test_results) < report.num_total_test_suites)
