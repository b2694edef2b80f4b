"""Prepares the files with which one side's tests are run on the other side's code. It does blocking I/O."""

from collections.abc import Sequence
from functools import cached_property

from harnessd.git.repository import Change, Git, TreeEntry
from harnessd.proof.changed_files import ChangedFiles
from harnessd.proof.signs.files import File, Version
from harnessd.proof.signs.renames import with_renames
from harnessd.proof.signs.work import Work


class SwappedTests:
    """The entries that put the base's tests into the work's tree, and the work's into the base's.

    Inline tests are grafted into the other side's version of their file. Doctests are not.
    """

    def __init__(self, project_git: Git, changed: ChangedFiles, work: Work) -> None:
        self._project_git = project_git
        self._renames = work.renames
        self._files = {file.path: file for file in work.files}
        self._tests = changed.tests
        # The source files whose inline tests differ.
        self.inline = [
            change
            for change in changed.changes
            if change.old and change.new and change.path in self._files and _differ(self._files[change.path])
        ]

    @cached_property
    def old(self) -> dict[str, TreeEntry | None]:
        """The base's tests, calling what the work has renamed by its new name."""
        entries = {change.path: change.old for change in self._tests}
        for change in self._tests:
            file = self._files.get(change.path)
            if file and change.old and not self._renames.keys().isdisjoint(file.old.words):
                entries[change.path] = self._stored(change, with_renames(file.old, self._renames))
        for change in self.inline:
            file = self._files[change.path]
            tests = _test_lines(file.old, with_renames(file.old, self._renames).split("\n"))
            entries[change.path] = self._stored(change, _grafted(file.new, tests))
        return entries

    @cached_property
    def new(self) -> dict[str, TreeEntry | None]:
        entries = {change.path: change.new for change in self._tests}
        for change in self.inline:
            file = self._files[change.path]
            entries[change.path] = self._stored(
                change, _grafted(file.old, _test_lines(file.new, file.new.lines))
            )
        return entries

    def new_for(self, other: "SwappedTests") -> dict[str, TreeEntry | None]:
        """The entries that put the work's tests into the tree of another change."""
        entries = {change.path: change.new for change in self._tests}
        for change in self.inline:
            file = self._files[change.path]
            host = other._files[change.path].new if change.path in other._files else file.old
            entries[change.path] = self._stored(change, _grafted(host, _test_lines(file.new, file.new.lines)))
        return entries

    def _stored(self, change: Change, text: str) -> TreeEntry:
        blob = self._project_git(
            "hash-object", "-w", "--no-filters", "--stdin", stdin=text.encode(errors="replace")
        )
        return TreeEntry(change.old.mode if change.old else "100644", blob)


def _outer_tests(version: Version) -> list[range]:
    """List the inline tests that stand at the top level of their file, where they can be swapped whole."""
    return [
        test.lines
        for test in version.inline_tests
        if not test.is_doctest and not version.lines[test.lines.start - 1][:1].isspace()
    ]


def _test_lines(version: Version, lines: Sequence[str]) -> list[str]:
    return [line for span in _outer_tests(version) for line in lines[span.start - 1 : span.stop - 1]]


def _differ(file: File) -> bool:
    return not file.code.is_test and _test_lines(file.old, file.old.lines) != _test_lines(
        file.new, file.new.lines
    )


def _grafted(host: Version, tests: Sequence[str]) -> str:
    """Return a file with other inline tests in place of its own."""
    own = {line for span in _outer_tests(host) for line in span}
    return "\n".join([*(line for number, line in enumerate(host.lines, 1) if number not in own), *tests, ""])
