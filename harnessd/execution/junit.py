"""Reads a JUnit report into a result for each test."""

import os
import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple
from xml.etree import ElementTree

from harness_protocol.redaction import redact

MAX_REPORT_BYTES = 128 * 1024 * 1024
MAX_ID_CHARS = 4000
_MAX_SUITE_DEPTH = 100
_MAX_NAME_PARTS = 64
# GoogleTest, CTest and others tell a test's fate in its `status` or `result` attribute, and not in a child.
_NOT_RUN = frozenset(["disabled", "skipped", "skip", "notrun", "ignored", "pending", "suppressed", "todo"])
_FAILED = frozenset(["fail", "failed", "failure", "error", "errored"])
# node:test gives every test this class, and nests its suites instead.
_NO_CLASS = "test"

Status = Literal["passed", "failed", "errored", "skipped", "xfailed"]


class TestResult(NamedTuple):
    """How one test fared, as a report tells it."""

    id: str
    status: Status
    file: str | None = None  # from the checkout's root, where the report tells it
    is_whole_file: bool = False  # a runner that cannot load a file, or skips all of it, gives one such result
    detail: str = ""  # the text of its failure

    @property
    def has_failed(self) -> bool:
        return self.status in ("failed", "errored")

    @property
    def has_run(self) -> bool:
        return self.status not in ("skipped", "xfailed")


class BadReport(Exception):
    """A report cannot be used. The text completes the sentence "The JUnit report ...", and says why."""


def read_report(path: Path, checkout: Path, cwd: Path, runners_root: Path | None = None) -> list[TestResult]:
    """Read a report's tests. Raises BadReport, and does blocking I/O.

    A test's id is as its runner would take it in `cwd`, such as `tests/test_a.py::TestB::test_c`.
    """
    if path.stat().st_size > MAX_REPORT_BYTES:
        raise BadReport("is over 128 MiB")
    # A runner names files from its own root, which is near its report or the check's folder.
    near = (runners_root or cwd, *cwd.parents)
    roots = [folder for folder in (*path.parents, *near) if folder.is_relative_to(checkout)]
    namer = _TestNamer(checkout, cwd, roots)
    results: list[TestResult] = []
    suites: list[str] = []
    try:
        for event, element in ElementTree.iterparse(path, ("start", "end")):
            if element.tag == "testsuite" and event == "start":
                suites.append(element.get("name", "")[:MAX_ID_CHARS])
                if len(suites) > _MAX_SUITE_DEPTH:
                    raise BadReport(f"nests its suites more than {_MAX_SUITE_DEPTH} deep")
            elif element.tag == "testsuite":
                suites.pop()
            elif element.tag == "testcase" and event == "end":
                test_id, file, is_whole_file = namer.name(element, suites)
                status, detail = _status_and_detail(element)
                results.append(
                    TestResult(redact(test_id)[:MAX_ID_CHARS], status, file, is_whole_file, detail)
                )
                element.clear()
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        if not path.stat().st_size:
            raise BadReport("is empty") from error
        raise BadReport(f"is not valid XML ({error})") from error
    return results


class _TestFile(NamedTuple):
    """A file of the checkout that a report names."""

    id_prefix: str  # what the ids of its tests start with
    path: str  # from the checkout's root


class _TestNamer:
    """Works out the ids and files of test cases. Runners name them in many ways, so it looks at the checkout."""

    def __init__(self, checkout: Path, cwd: Path, roots: Sequence[Path]) -> None:
        self._checkout = checkout
        self._cwd = cwd
        self._roots = roots
        self._locate = lru_cache(maxsize=4096)(self._find)

    def name(self, case: ElementTree.Element, suites: list[str]) -> tuple[str, str | None, bool]:
        """Return a test case's id, its file, and whether it stands for that whole file."""
        classname = case.get("classname", "")
        name = case.get("name", "")
        # To pytest, test_login.py::test_login has its own name for a class.
        is_own_class = classname == name and not name.isidentifier()
        if not classname or is_own_class or (classname == _NO_CLASS and os.path.isabs(name)):
            file = self._locate(name)
            if file:
                return file.id_prefix, file.path, True
        name = name.replace(f"{self._checkout}/", "")
        file = self._locate(classname)
        if file:
            return f"{file.id_prefix}::{name}", file.path, False
        groups = suites if classname == _NO_CLASS else [classname]
        parts = [part for part in (*groups, name) if part]
        file = self._locate(case.get("file", ""))
        if file:
            return "::".join([file.id_prefix, *parts]), file.path, False
        return "::".join(parts), None, False

    def _find(self, written: str) -> _TestFile | None:
        """Find the file that a path, or a dotted name such as pytest's `tests.test_a.TestB`, stands for."""
        parts = written.split(".")
        if len(written) > MAX_ID_CHARS or len(parts) > _MAX_NAME_PARTS:
            return None
        # Each way to read it, as a path and the classes within that file.
        readings: list[tuple[str, list[str]]] = [(written, [])]
        for end in range(len(parts), 0, -1):
            if all(parts[:end]):
                readings.append(("/".join(parts[:end]) + ".py", parts[end:]))
        for path, classes in readings:
            for file in (Path(os.path.normpath(root / path)) for root in self._roots):
                if file.is_relative_to(self._checkout) and os.path.isfile(file):
                    start = "::".join([os.path.relpath(file, self._cwd), *classes])
                    return _TestFile(start, str(file.relative_to(self._checkout)))
        return None


def _status_and_detail(case: ElementTree.Element) -> tuple[Status, str]:
    def detail(problem: ElementTree.Element) -> str:
        return (problem.text or "").strip() or problem.get("message", "")

    error = case.find("error")
    failure = case.find("failure")
    skip = case.find("skipped")
    # node:test reports a failing `todo` as both skipped and failed.
    if failure is not None and (skip is None or skip.get("type") != "todo"):
        return "failed", detail(failure)
    if error is not None:
        return "errored", detail(error)
    if skip is not None and skip.get("type") in ("pytest.xfail", "todo"):
        return "xfailed", ""
    if skip is not None:
        return "skipped", ""
    fate = {re.sub(r"[ _-]", "", case.get(attribute, "").lower()) for attribute in ("status", "result")}
    if fate & _FAILED:
        return "failed", ""
    if fate & _NOT_RUN:
        return "skipped", ""
    return "passed", ""
