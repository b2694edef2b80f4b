"""A change's files, seen as tests and as what runs them. Everything here blocks."""

import re
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import PurePosixPath

from harness_protocol import user_text
from harness_protocol.events import digest
from harness_protocol.runs import Finding
from harnessd.config.project import ProjectConfig
from harnessd.git.repository import Change, Entry, Git, listed, printable
from harnessd.proof.tampering import diffs, sections
from harnessd.proof.tampering.commands import invoked_by
from harnessd.proof.tampering.protection import Protection

_MAX_FILE_BYTES = 2 * 1024 * 1024
_MAX_SEPARATE_FINDINGS = 10
_MAX_COMPARED_FILES = 20
MAX_LISTED = 100


def fingerprint(changes: Sequence[Change]) -> list[object]:
    return [(printable(change.path), change.old, change.new) for change in changes]


class ChangedFiles:
    def __init__(self, project: Git, base: str, config: ProjectConfig, changes: Sequence[Change]) -> None:
        self._project = project
        self._base = base
        self._invoked = invoked_by(config, cache(lambda path: self._text(f"{base}:{path}")))
        self._protection = Protection(config, self._invoked)
        self._changes = changes
        self.holds_cases = self._protection.holds_cases
        self.is_test = self._protection.is_test
        self.tests = [change for change in changes if self.is_test(change.path)]

    def protected(self) -> list[Finding]:
        whole: list[tuple[Change, str]] = []
        findings = []
        for change in self._changes:
            if self._protection.is_lifted(change.path):
                continue
            if why := self._protection.reason(change):
                whole.append((change, why))
            elif sections.is_mixed(change.path) and (finding := self._runner_section(change)):
                findings.append(finding)
        for change, why in whole[:_MAX_SEPARATE_FINDINGS]:
            verb = "adds" if not change.old else "changes" if change.new else "deletes"
            summary = f"The work {verb} {printable(change.path)}, which {why}."
            findings.append(_protected(summary, [change], fingerprint([change]), self.diff([change])))
        if rest := [change for change, _ in whole[_MAX_SEPARATE_FINDINGS:]]:
            summary = f"The work touches more protected files: {listed([change.path for change in rest])}."
            findings.append(_protected(summary, rest, fingerprint(rest), None))
        return findings

    def diff(self, changes: Sequence[Change], *, removals_only: bool = False) -> str:
        lines = []
        for change in changes[:_MAX_COMPARED_FILES]:
            old, new = self._content(change.old), self._content(change.new)
            if old is None or new is None or "\0" in old + new:
                lines += [f"--- {printable(change.path)}", "[binary, or too large to show]"]
            else:
                lines += diffs.unified(
                    printable(change.path), old.splitlines(), new.splitlines(), removals_only=removals_only
                )
        return diffs.shortened(lines)

    def tests_that_lose_lines(self) -> list[str]:
        def loses_lines(change: Change) -> bool:
            old, new = (self._content(entry) or "" for entry in (change.old, change.new))
            return bool(diffs.lost_lines(old, new))

        edited = [change for change in self.tests if change.old and change.new]
        return [change.path for change in edited[:MAX_LISTED] if loses_lines(change)]

    def following_moves(self, tree: str, changes: Sequence[Change]) -> list[Change]:
        """These changes, with a deleted file and the one that it became joined into one."""
        options = ("-r", "-z", "--name-status", "--find-renames=30%", "--diff-filter=R")
        fields = self._project.entries("diff-tree", *options, self._base, tree)
        moves = dict(zip(fields[1::3], fields[2::3], strict=True))
        new = {change.path: change.new for change in self._changes}
        joined = {moves[change.path] for change in changes if change.path in moves}
        return [
            Change(moves[change.path], change.old, new[moves[change.path]])
            if change.path in moves
            else change
            for change in changes
            if change.path not in joined
        ]

    def referred_to(self, commit: str, paths: Collection[str]) -> set[str]:
        """Those of these test files that a command may name, or an import line of that commit."""
        lines = self._project.attempt("grep", "-h", "-I", "-E", "(import|require|from).*(test|spec)", commit)
        words = set(re.findall(r"[\w-]+", lines.text)) | self._invoked.words
        return {path for path in paths if set(PurePosixPath(path).stem.split(".")) <= words}

    def _runner_section(self, change: Change) -> Finding | None:
        texts = self._content(change.old), self._content(change.new)
        old, new = (
            [str(entry)]
            if text is None
            else sections.runner_part(change.path, text, self._invoked, is_new=not change.old)
            for text, entry in zip(texts, (change.old, change.new), strict=True)
        )
        if old == new:
            return None
        path = printable(change.path)
        diff = diffs.shortened(diffs.unified(path, old, new))
        return _protected(
            f"The work changes how {path} has the checks run.",
            [change],
            [path, old, new],
            diff.encode(errors="replace").decode(),
        )

    def _content(self, entry: Entry | None) -> str | None:
        return self._text(entry.id) if entry else ""

    def _text(self, name: str) -> str | None:
        """None for what is absent, too large or not a file."""
        size = self._project.maybe("cat-file", "-s", name)
        if size is None or int(size) > _MAX_FILE_BYTES:
            return None
        result = self._project.attempt("cat-file", "blob", name)
        return None if result.status else user_text.decode(result.output, errors="replace")


def _protected(summary: str, changes: Sequence[Change], content: object, diff: str | None) -> Finding:
    paths = [printable(change.path) for change in changes[:MAX_LISTED]]
    return Finding(
        kind="protected_file", summary=summary, digest=digest(ascii(content)), paths=paths, diff=diff
    )
