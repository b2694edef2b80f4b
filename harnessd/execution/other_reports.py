"""Reads the reports of runners that write no JUnit without a plugin: .NET's TRX, and RSpec's JSON."""

import os
from pathlib import Path
from xml.etree import ElementTree

import msgspec
from msgspec import Struct

from harness_protocol.redaction import redact
from harnessd.execution import junit
from harnessd.execution.junit import MAX_ID_CHARS, MAX_REPORT_BYTES, BadReport, Status, TestResult

_TRX_STATUSES: dict[str, Status] = {"Passed": "passed", "NotExecuted": "skipped", "Inconclusive": "skipped"}
_RSPEC_STATUSES: dict[str, Status] = {"passed": "passed", "pending": "skipped"}


class _Exception(Struct):
    message: str = ""
    backtrace: list[str] | None = None


class _Example(Struct):
    id: str  # as in "./spec/cart_spec.rb[1:2]". A shared example's `file_path` is where it is defined.
    full_description: str
    status: str
    exception: _Exception | None = None


class _RSpecReport(Struct):
    examples: list[_Example]
    messages: list[str] = []


def read_report(path: Path, checkout: Path, cwd: Path) -> list[TestResult]:
    """Read a report in any of the formats, JUnit included. Raises BadReport, and does blocking I/O."""
    with path.open("rb") as file:
        is_json = file.read(1) == b"{"
    if path.stat().st_size > MAX_REPORT_BYTES or not (is_json or path.suffix == ".trx"):
        return junit.read_report(path, checkout, cwd)
    try:
        tests = _read_rspec(path, checkout, cwd) if is_json else _read_trx(path)
    except (ElementTree.ParseError, LookupError, ValueError, msgspec.DecodeError) as error:
        raise BadReport(f"cannot be read ({error})") from error
    return [test._replace(id=redact(test.id)[:MAX_ID_CHARS]) for test in tests]


def _read_rspec(path: Path, checkout: Path, cwd: Path) -> list[TestResult]:
    report = msgspec.json.decode(path.read_bytes(), type=_RSpecReport)
    tests = []
    for example in report.examples:
        name = os.path.normpath(example.id.rpartition("[")[0])
        file = Path(os.path.normpath(cwd / name))
        path_in_checkout = str(file.relative_to(checkout)) if file.is_relative_to(checkout) else None
        detail = ""
        if example.exception:
            own_frames = [frame for frame in example.exception.backtrace or [] if "/rspec" not in frame]
            detail = "\n".join([example.exception.message.strip(), *own_frames])
        status = _RSPEC_STATUSES.get(example.status, "failed")
        tests.append(
            TestResult(f"{name}::{example.full_description}", status, path_in_checkout, False, detail)
        )
    # With a formatter that writes to a file, these are printed too.
    if not tests and any("An error occurred" in message for message in report.messages):
        raise BadReport("says that a file did not load")
    return tests


def _read_trx(path: Path) -> list[TestResult]:
    run = ElementTree.parse(path).getroot()
    classes = {
        test.get("id"): method.get("className", "").partition(",")[0]
        for test in run.iterfind("{*}TestDefinitions/{*}UnitTest")
        for method in test.iterfind("{*}TestMethod")
    }
    tests = []
    for result in run.iterfind("{*}Results/{*}UnitTestResult"):
        owner = classes.get(result.get("testId"), "")
        name = result.get("testName", "").removeprefix(f"{owner}.")
        status = _TRX_STATUSES.get(result.get("outcome", ""), "failed")
        detail = ""
        if status == "failed":
            detail = "\n".join(part.text or "" for part in result.iterfind("{*}Output/{*}ErrorInfo/*"))
        tests.append(TestResult(f"{owner}::{name}", status, None, False, detail))
    return tests
