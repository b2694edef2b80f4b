"""Reads a JUnit report into a result for each test."""

from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple
from xml.etree import ElementTree

MAX_REPORT_BYTES = 128 * 1024 * 1024

Status = Literal["passed", "failed", "skipped"]


class TestResult(NamedTuple):
    id: str
    status: Status
    detail: str = ""


class BadReport(Exception):
    """Its text completes the sentence "The JUnit report ..."."""


def read_report(path: Path, checkout: Path) -> list[TestResult]:
    if not path.is_file():
        raise BadReport("was not written")
    if path.stat().st_size > MAX_REPORT_BYTES:
        raise BadReport("is over 128 MiB")

    @lru_cache(maxsize=4096)
    def container(classname: str) -> str:
        # pytest writes `tests.test_a.TestB` for what its users know as `tests/test_a.py::TestB`.
        parts = classname.split(".")
        for end in range(len(parts), 0, -1):
            file = "/".join(parts[:end]) + ".py"
            if all(parts[:end]) and len(file) < 255 and (checkout / file).is_file():
                return "::".join([file, *parts[end:]])
        return classname

    results = []
    try:
        for _, element in ElementTree.iterparse(path):
            if element.tag == "testcase":
                classname, name = element.get("classname", ""), element.get("name", "")
                test_id = f"{container(classname)}::{name}" if classname else container(name)
                results.append(_result(test_id, element))
                element.clear()
    except ElementTree.ParseError as error:
        raise BadReport("is empty" if not path.stat().st_size else f"is not valid XML ({error})") from error
    if not results:
        raise BadReport("holds no tests")
    return results


def _result(test_id: str, case: ElementTree.Element) -> TestResult:
    for problem in case:
        if problem.tag in ("failure", "error"):
            return TestResult(test_id, "failed", (problem.text or "").strip() or problem.get("message", ""))
    return TestResult(test_id, "passed" if case.find("skipped") is None else "skipped")
