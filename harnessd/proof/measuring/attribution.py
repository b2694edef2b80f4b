"""Finds the tests that a probe's notes speak of. A runner's report and its running code name them differently. Pure."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath

from harnessd.execution.junit import TestResult
from harnessd.proof.measuring.measurement import ReachingTests
from harnessd.proof.narrowing import name_of
from harnessd.syntax.probes import Note

_SEPARATOR = re.compile(r"::| > ")


class Attribution:
    """An index of one check's tests."""

    def __init__(self, tests: Sequence[TestResult]) -> None:
        self._by_name: defaultdict[str, list[TestResult]] = defaultdict(list)
        self._by_file: defaultdict[str, list[TestResult]] = defaultdict(list)
        for test in tests:
            parts = _SEPARATOR.split(test.id)
            for name in {" ".join(parts[1:]).strip(), parts[-1], name_of(test)}:
                self._by_name[name].append(test)
            self._by_file[_file_name(test.file or "")].append(test)

    def add(self, note: Note, reach: ReachingTests) -> None:
        """Add to a statement's reach what a note of its probe tells."""
        name = _SEPARATOR.sub(" ", note.test)
        file = _file_name(note.file)
        # Parameters may differ from one run to the next.
        named = self._by_name.get(name) or self._by_name.get(name.partition("[")[0].rpartition(" ")[2], [])
        named = [test for test in named if name and (not file or _file_name(test.file or file) == file)]
        if named:
            reach.named.update(named)
            reach.tests.update(named)
        # Only in JavaScript does each test file load the code for itself.
        elif file in self._by_file and file and not file.endswith(".py"):
            reach.tests.update(self._by_file[file])
        else:
            reach.has_others = True


def _file_name(path: str) -> str:
    return PurePosixPath(path).name
