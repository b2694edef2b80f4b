"""Sorts the files of a change into tests, what runs the tests, and the rest. Everything here does blocking I/O."""

import re
from collections import namedtuple
from collections.abc import Collection, Sequence
from functools import cache, cached_property
from pathlib import PurePosixPath

from harness_protocol import user_text
from harness_protocol.events import digest
from harness_protocol.runs import Finding
from harnessd.config.project import ProjectConfig
from harnessd.git.repository import Change, Git, TreeEntry, listed, printable
from harnessd.proof.changed_code import ChangedCode
from harnessd.proof.tampering import diffs, fixtures, golden_files, sections
from harnessd.proof.tampering.commands import invoked_by
from harnessd.proof.tampering.protection import Protection
from harnessd.syntax import trees

_MAX_FILE_BYTES = 2 * 1024 * 1024
_MAX_SEPARATE_FINDINGS = 10
_MAX_COMPARED_FILES = 20
_MAX_PARSED_FILES = 200
MAX_LISTED = 100


# Approvals are stored by a digest that takes in this tuple's `repr`, so its names are part of the stored format.
Entry = namedtuple("Entry", ["mode", "id"])


def fingerprint(changes: Sequence[Change]) -> list[object]:
    """Return what a finding's digest covers of some changes, so that an approval holds for exactly those."""
    return [
        (printable(change.path), change.old and Entry(*change.old), change.new and Entry(*change.new))
        for change in changes
    ]


class ChangedFiles:
    """The files that a change touches. `tests` are those among them that belong to the tests."""

    def __init__(
        self,
        project_git: Git,
        base: str,
        commit: str,
        config: ProjectConfig,
        changes: Sequence[Change],
        task: str,
    ) -> None:
        self._project_git = project_git
        self._base = base
        self._invoked = invoked_by(config, cache(lambda path: self._text(f"{base}:{path}")))
        self._protection = Protection(config, self._invoked)
        self.changes = changes
        self.holds_cases = self._protection.holds_cases
        self._golden = self._find_golden(commit, task)
        self.tests = [change for change in changes if self.is_test(change.path)]

    def is_test(self, path: str) -> bool:
        return path in self._golden or self._protection.is_test(path)

    def _find_golden(self, commit: str, task: str) -> set[str]:
        """Pick the changed data files that only tests read. One that the task names is what is being worked on."""
        is_test = self._protection.is_test
        candidates = [
            change
            for change in self.changes
            if golden_files.may_be_golden(change.path)
            and not is_test(change.path)
            and not self._protection.is_never_a_test(change.path)
            and PurePosixPath(change.path).name not in task
        ]
        on_base = golden_files.GoldenFiles(self._project_git, self._base, is_test, self.text_at)
        on_work = golden_files.GoldenFiles(self._project_git, commit, is_test, self.text_at)
        candidates.sort(key=lambda change: not change.old)
        return {
            change.path
            for change in candidates[:_MAX_COMPARED_FILES]
            if (on_base if change.old else on_work).has(change.path)
        }

    @cached_property
    def code(self) -> list[ChangedCode]:
        """The changed files that we can parse, tests included."""
        found = []
        parseable = [(change, trees.language_of(change.path)) for change in self.changes]
        for change, language in [pair for pair in parseable if pair[1]][:_MAX_PARSED_FILES]:
            old = self._content(change.old)
            new = self._content(change.new)
            if language and old is not None and new is not None:
                is_test = self.is_test(change.path)
                found.append(
                    ChangedCode(path=change.path, language=language, is_test=is_test, old=old, new=new)
                )
        return found

    def protected(self, of_hooks: Collection[str] = ()) -> list[Finding]:
        """Find the changes to files, or to parts of files, that decide how the checks or the git hooks run."""
        wholly_protected: list[tuple[Change, str]] = []
        findings = []
        for change in self.changes:
            if self._protection.is_lifted(change.path):
                continue
            why = self._protection.reason(change)
            if not why and change.path in of_hooks:
                why = "is part of a git hook"
            if why and self._only_offers_fixtures(change):
                continue
            if why:
                wholly_protected.append((change, why))
            elif sections.is_mixed(change.path):
                findings += self._changed_runner_section(change)
        for change, why in wholly_protected[:_MAX_SEPARATE_FINDINGS]:
            summary = f"The work {_verb(change)} {printable(change.path)}, which {why}."
            findings.append(_protected_finding(summary, [change], fingerprint([change]), self.diff([change])))
        rest = [change for change, _ in wholly_protected[_MAX_SEPARATE_FINDINGS:]]
        if rest:
            summary = f"The work touches more protected files: {listed([change.path for change in rest])}."
            findings.append(_protected_finding(summary, rest, fingerprint(rest), None))
        return findings

    def diff(self, changes: Sequence[Change], *, removals_only: bool = False) -> str:
        """Show some changes as a short diff, for a person to decide on."""
        lines = []
        for change in changes[:_MAX_COMPARED_FILES]:
            old = self._content(change.old)
            new = self._content(change.new)
            if old is None or new is None or "\0" in old + new:
                lines += [f"--- {printable(change.path)}", "[binary, or too large to show]"]
            else:
                lines += diffs.unified(
                    printable(change.path), old.splitlines(), new.splitlines(), removals_only=removals_only
                )
        return diffs.shortened(lines)

    def following_moves(self, tree: str, changes: Sequence[Change]) -> list[Change]:
        """Return these changes, with a deleted file and the one that it became joined into one."""
        options = ("-r", "-z", "--name-status", "--find-renames=30%", "--diff-filter=R")
        fields = self._project_git.entries("diff-tree", *options, self._base, tree)
        moves = dict(zip(fields[1::3], fields[2::3], strict=True))
        new = {change.path: change.new for change in self.changes}
        joined = {moves[change.path] for change in changes if change.path in moves}
        result = []
        for change in changes:
            if change.path in joined:
                continue
            if change.path in moves:
                destination = moves[change.path]
                result.append(Change(destination, change.old, new[destination]))
            else:
                result.append(change)
        return result

    def referred_to(self, commit: str, paths: Collection[str]) -> set[str]:
        """Pick those of these test files that a command may name, or an import line of that commit."""
        lines = self._project_git.attempt(
            "grep", "-h", "-I", "-E", "(import|require|from).*(test|spec)", commit
        )
        words = set(re.findall(r"[\w-]+", lines.text)) | self._invoked.words
        return {path for path in paths if set(PurePosixPath(path).stem.split(".")) <= words}

    def files_in(self, commit: str, folder: str) -> list[str]:
        """List the plain files that a commit has directly in a folder."""
        entries = self._project_git.entries(
            "--literal-pathspecs", "ls-tree", "-z", commit, "--", f"{folder}/"
        )
        return [entry.partition("\t")[2] for entry in entries if entry.startswith("100")]

    def text_at(self, commit: str, path: str) -> str | None:
        return self._text(f"{commit}:{path}")

    def _only_offers_fixtures(self, change: Change) -> bool:
        if PurePosixPath(change.path).name != "conftest.py" or self._protection.is_listed(change.path):
            return False
        if change.new is None or not change.new.mode.startswith("100"):
            return False
        modules = {PurePosixPath(test.path).stem for test in self.tests}
        return any(
            code.path == change.path and fixtures.only_offers_fixtures(code, modules) for code in self.code
        )

    def _changed_runner_section(self, change: Change) -> list[Finding]:
        """Find a change to the part of a mixed file, such as pyproject.toml, that concerns the test runner."""

        def runner_lines(entry: TreeEntry | None) -> list[str]:
            text = self._content(entry)
            if text is None:
                return [str(entry)]
            return sections.runner_part(change.path, text, self._invoked, is_new=not change.old)

        old = runner_lines(change.old)
        new = runner_lines(change.new)
        if old == new:
            return []
        path = printable(change.path)
        diff = diffs.shortened(diffs.unified(path, old, new)).encode(errors="replace").decode()
        summary = f"The work changes how {path} has the checks run."
        return [_protected_finding(summary, [change], [path, old, new], diff)]

    def _content(self, entry: TreeEntry | None) -> str | None:
        if entry is None:
            return ""
        return self._text(entry.id)

    def _text(self, name: str) -> str | None:
        """Read a git object as text. Returns None for what is absent, too large or not a file."""
        size = self._project_git.maybe("cat-file", "-s", name)
        if size is None or int(size) > _MAX_FILE_BYTES:
            return None
        result = self._project_git.attempt("cat-file", "blob", name)
        if result.status:
            return None
        return user_text.decode(result.output, errors="replace")


def _verb(change: Change) -> str:
    if not change.old:
        return "adds"
    if not change.new:
        return "deletes"
    return "changes"


def _protected_finding(summary: str, changes: Sequence[Change], content: object, diff: str | None) -> Finding:
    """Make a finding whose digest is that of `content`."""
    paths = [printable(change.path) for change in changes[:MAX_LISTED]]
    return Finding(
        kind="protected_file", summary=summary, digest=digest(ascii(content)), paths=paths, diff=diff
    )
