"""Reads the output of `go test -v` or `go test -json`.

A test's id is its package's import path and its name, as in `example.com/shop/cart::TestTotal/empty`. gotestsum's
reports give the same.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from harnessd.config.detection.findings import text_of
from harnessd.config.detection.layout import Layout
from harnessd.execution.junit import Status, TestResult
from harnessd.execution.runners.results import Results

# A test may print a line with no end, so these two need not start a line.
_TURN = re.compile(r"=== (?P<event>RUN|CONT|NAME|PAUSE) +(?P<name>\S*)$")
_END = re.compile(r"--- (?P<fate>PASS|FAIL|SKIP): (?P<name>\S+) \([\d.]+s\)$")
_PACKAGE_END = re.compile(r"(?P<fate>ok  |FAIL)\t(?P<package>\S+)(?:\t| \[(?P<stage>build|setup) failed\])")
_STATUSES: dict[str, Status] = {"PASS": "passed", "FAIL": "failed", "SKIP": "skipped"}
_MODULE = re.compile(r'^module\s+"?([^\s"]+)', re.MULTILINE)
_FUNCTION = re.compile(r"^func ((?:Test|Example|Fuzz)\w*)\(", re.MULTILINE)
_SELECTS_TESTS = re.compile(r"(?<!\S)--?(?:test\.)?(?:run|skip)\b")
_PLATFORM = re.compile(
    r"_(?:aix|android|darwin|\w+bsd|illumos|ios|js|linux|plan9|solaris|wasip1|windows"
    r"|386|amd64|arm|arm64|loong64|mips\w*|ppc64\w*|riscv64|s390x|wasm)_test\.go$"
)
_MAX_BUILD_ERROR_LINES = 200


@dataclass
class _PackageRun:
    """What one package's tests printed."""

    statuses: dict[str, Status | None] = field(default_factory=dict)  # None until a test has ended
    # By test. What belongs to none is under "".
    lines: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    speaker: str = ""

    def take(self, line: str) -> None:
        turn = _TURN.search(line)
        end = _END.search(line)
        if turn:
            self.speaker = turn["name"]
            if turn["event"] == "RUN":
                self.statuses.setdefault(self.speaker, None)
        elif end and end["name"] in self.statuses:
            self.speaker = end["name"]
            # With -count, a test runs several times.
            if self.statuses[self.speaker] != "failed":
                self.statuses[self.speaker] = _STATUSES[end["fate"]]
        elif line not in ("PASS", "FAIL"):
            self.lines[self.speaker].append(line)

    def detail(self, name: str) -> str:
        own = "\n".join(self.lines[name]).strip("\n")
        if own:
            return own
        # A subtest's panic is printed after the last name, which may be its parent's.
        if self.speaker.partition("/")[0] == name.partition("/")[0] or self.statuses[name] is None:
            return "\n".join(self.lines[self.speaker])
        return ""


def read(output: str, checkout: Path, script: str) -> Results:
    """Read the results from the output of a `script` that runs `go test`. Does blocking I/O."""
    lines = list(_plain_lines(output))
    modules: dict[str, Path] = {}
    for path in Layout(checkout).files("go.mod"):
        module = _MODULE.search(text_of(checkout / path))
        if module:
            modules.setdefault(module[1], (checkout / path).parent)
    results = Results()
    run = _PackageRun()
    for line in lines:
        end = _PACKAGE_END.match(line)
        if not end:
            run.take(line)
            continue
        package = end["package"]
        files = _test_files(package, modules, checkout)
        tests = _tests_of(package, run, files)
        if end["fate"] != "FAIL":
            tests = [test for test in tests if not test.has_failed]
        elif end["stage"]:
            tests = _unfinished_files(package, run, files, _build_errors(lines))
        elif not _SELECTS_TESTS.search(script):
            why = "The package's tests ended before those of this file had all run."
            if not any(test.has_failed for test in tests):
                why += "\n" + "\n".join(run.lines[run.speaker])
            tests += _unfinished_files(package, run, files, why)
        if end["fate"] == "FAIL" and not any(test.has_failed for test in tests):
            results.is_cut_short = True
        results.tests += tests
        run = _PackageRun()
    return results


def _plain_lines(output: str) -> Iterator[str]:
    """Yield the lines as `-v` prints them. Under `-json`, those of several packages are mixed."""
    by_package: defaultdict[str, list[str]] = defaultdict(list)
    for line in output.split("\n"):
        event = None
        if line.startswith('{"') and '"Action":' in line:
            with suppress(ValueError, RecursionError):
                event = json.loads(line)
        if event:
            by_package[str(event.get("Package"))].append(str(event.get("Output", "")))
        else:
            yield line
    for pieces in by_package.values():
        yield from "".join(pieces).split("\n")


def _test_files(package: str, modules: dict[str, Path], checkout: Path) -> dict[str, str]:
    """Read a package's test files, by their paths from the checkout's root."""
    owners = [module for module in modules if f"{package}/".startswith(f"{module}/")]
    if not owners or ".." in package.split("/"):
        return {}
    module = max(owners, key=len)
    folder = modules[module] / package.removeprefix(module).lstrip("/")
    return {str(path.relative_to(checkout)): text_of(path) for path in sorted(folder.glob("[!_.]*_test.go"))}


def _tests_of(package: str, run: _PackageRun, files: dict[str, str]) -> list[TestResult]:
    file_of = {name: path for path, text in files.items() for name in _FUNCTION.findall(text)}
    tests = []
    for name, status in run.statuses.items():
        file = file_of.get(name.partition("/")[0])
        # A test that runs `go test` itself may print the names of other tests.
        if files and not file:
            continue
        test = TestResult(f"{package}::{name}", status or "failed", file)
        if test.has_failed:
            test = test._replace(detail=run.detail(name))
        tests.append(test)
    # A parent that fails only through its subtests is no failure of its own: `known_failures` could not name one alone.
    failed_parents = {
        test.id[: slash.start()] for test in tests if test.has_failed for slash in re.finditer("/", test.id)
    }
    return [test for test in tests if test.detail or test.id not in failed_parents]


def _unfinished_files(package: str, run: _PackageRun, files: dict[str, str], why: str) -> list[TestResult]:
    """Give a failure to each file with a test that did not start, unless the file may be for another build."""
    failures = []
    for path, text in files.items():
        if _PLATFORM.search(path) or re.search(r"^//(?:go:build| \+build) ", text, re.MULTILINE):
            continue
        names = {name for name in _FUNCTION.findall(text) if name.startswith("Test")} - {"TestMain"}
        if not names <= run.statuses.keys():
            failures.append(TestResult(f"{package}::{Path(path).name}", "errored", path, True, why))
    return failures


def _build_errors(lines: list[str]) -> str:
    """Pick out what the compiler said, which may be of a package that the failed one imports."""
    picked = []
    is_inside = False
    for line in lines:
        if line.startswith(("# ", "go: ")) or re.match(r"\S+\.go:\d+:\d+: ", line):
            is_inside = True
        elif _TURN.search(line) or re.match(r"(?:ok|FAIL|PASS|\?)(?:\s|$)", line):
            is_inside = False
        if is_inside:
            picked.append(line)
    return "\n".join(picked[:_MAX_BUILD_ERROR_LINES]).strip()
