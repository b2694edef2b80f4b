"""A clean checkout whose source files are rewritten between runs of its checks.

Its code has run there, and may have left links anywhere. So no link in it is ever followed.

These runs fail by design, so their logs are thrown away with it, and none of them is evidence. Its build caches go back
to the lane like those of any other tree, such as the base: no file here is dated ahead of a later checkout's.
"""

import os
import re
import stat
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from anyio import to_thread
from msgspec import structs

from harnessd.config.project import Check
from harnessd.config.values import as_text, seconds
from harnessd.execution import schedule
from harnessd.execution.junit import TestResult
from harnessd.execution.sandbox.policy import Access
from harnessd.execution.verdicts import CheckOutcome
from harnessd.proof.narrowing import Narrowing, narrow
from harnessd.syntax.probes import Note, read_notes
from harnessd.workspace.checks import run_check
from harnessd.workspace.spec import WorkspaceSpec
from harnessd.workspace.workspace import Workspace
from harnessd.workspace.workspaces import Workspaces

_MAX_READ_BYTES = 32 * 1024 * 1024
_ASIDE = ".set-aside"
_NOTES = "notes"
_LINTS = re.compile(r"lint|format|fmt|\b(?:ruff|mypy|pyright|flake8|black|prettier|clippy|vet)\b")


class CheckRun(NamedTuple):
    """What came of one run of a check."""

    outcome: CheckOutcome
    notes: set[Note]


@asynccontextmanager
async def scratch_checkout(
    workspaces: Workspaces, spec: WorkspaceSpec, commit: str
) -> AsyncIterator["ScratchCheckout"]:
    """Check out a commit, and set it up. Raises BLOCKED if `setup` fails."""
    async with (
        workspaces.clean_checkout(spec, commit, "measure-") as workspace,
        workspace.scratch_folder() as notes,
        workspace.scratch_folder() as logs,
    ):
        if workspace.restore:
            await to_thread.run_sync(workspace.restore)
        quiet = replace(workspace, restore=None, log_folder=logs / "logs", log_prefix="altered-code-")
        yield ScratchCheckout(quiet.with_access(Access(writable=[notes])), spec.config.checks, notes)


class ScratchCheckout:
    """Runs checks on altered copies of some files. `notes_path` is where probes can write."""

    def __init__(self, workspace: Workspace, checks: Mapping[str, Check], notes_folder: Path) -> None:
        self.notes_path = str(notes_folder / _NOTES)
        self.path = workspace.path
        # The shortest run of each check so far. No selection of its tests is likely to take less.
        self.quickest_s: dict[str, float] = {}
        self._workspace = workspace
        self._checks = checks
        self._notes_folder = notes_folder
        self._originals: dict[str, bytes] = {}
        self._altered: dict[str, str] = {}
        self._sizes: defaultdict[str, set[int]] = defaultdict(set)

    async def run(
        self,
        name: str,
        texts: Mapping[str, str],
        timeout_s: float,
        tests: Sequence[TestResult] = (),
        wanted: Collection[TestResult] = (),
    ) -> CheckRun:
        """Run a check with these files altered, and all others as they are committed. Raises OSError.

        If some of its `tests` are `wanted`, the rest may be left out.
        """
        check = self._checks[name]
        narrowing = Narrowing(check.run)
        if wanted:
            narrowing = await to_thread.run_sync(
                narrow, check.run, self._workspace.env, self.path, tests, wanted
            )
        await to_thread.run_sync(self._alter, texts)
        for needed in self._builds_for(name):
            await run_check(self._workspace, needed, structs.replace(self._checks[needed], retries=0))
        timeout = f"{round(min(timeout_s, 2 * seconds(check.timeout))) or 1}s"
        check = structs.replace(check, run=narrowing.command, timeout=timeout, retries=0)
        await to_thread.run_sync(self._rename, narrowing.files_set_aside, "", _ASIDE)
        outcome = await run_check(self._workspace.with_variables(**narrowing.variables), name, check)
        await to_thread.run_sync(self._rename, narrowing.files_set_aside, _ASIDE, "")
        self.quickest_s[name] = min(outcome.duration_s, self.quickest_s.get(name, outcome.duration_s))
        return CheckRun(outcome, await to_thread.run_sync(self._take_notes))

    def _builds_for(self, name: str) -> list[str]:
        """List what a check needs, less the linters, whose verdict on altered code is of no use."""
        needs = schedule.with_needs(self._checks, [name]) - {name}
        return [
            needed
            for needed in schedule.in_order(self._checks, needs, {})
            if "build" in needed or not _LINTS.search(f"{needed} {as_text(self._checks[needed].run)}")
        ]

    def _alter(self, texts: Mapping[str, str]) -> None:
        for path in self._altered.keys() - texts.keys():
            _write(self.path, path, self._originals[path])
        for path, text in texts.items():
            if path not in self._originals:
                self._originals[path] = _read(self.path, path)
                self._sizes[path].add(len(self._originals[path]))
            if self._altered.get(path) == text:
                continue
            content = text.encode()
            # Python takes a file for unchanged if it has the same size, and was written in the same second.
            while path.endswith(".py") and len(content) in self._sizes[path]:
                content += b"\n"
            self._sizes[path].add(len(content))
            _write(self.path, path, content)
        self._altered = dict(texts)

    def _rename(self, paths: Collection[str], old_suffix: str, new_suffix: str) -> None:
        for path in paths:
            with suppress(OSError), _folder_of(self.path, path) as (folder, name):
                os.rename(name + old_suffix, name + new_suffix, src_dir_fd=folder, dst_dir_fd=folder)

    def _take_notes(self) -> set[Note]:
        try:
            text = _read(self._notes_folder, _NOTES).decode(errors="replace")
        except FileNotFoundError:
            return set()
        os.unlink(self.notes_path)
        return read_notes(text)


@contextmanager
def _folder_of(root: Path, path: str) -> Iterator[tuple[int, str]]:
    """Open the folder that holds a file, and give it with the file's name. Raises OSError at a link."""
    *folders, name = PurePosixPath(path).parts
    flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
    folder = os.open(root, flags)
    try:
        for inner_name in folders:
            inner = os.open(inner_name, flags, dir_fd=folder)
            os.close(folder)
            folder = inner
        yield folder, name
    finally:
        os.close(folder)


def _read(root: Path, path: str) -> bytes:
    with _folder_of(root, path) as (folder, name):
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    with open(descriptor, "rb") as file:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode) or status.st_size > _MAX_READ_BYTES:
            raise OSError(f"{path} is no plain file, or is too large")
        return file.read(_MAX_READ_BYTES)


def _write(root: Path, path: str, content: bytes) -> None:
    """Put a new file in the place of one, which may be a hard link to another."""
    with _folder_of(root, path) as (folder, name):
        mode = stat.S_IMODE(os.lstat(name, dir_fd=folder).st_mode) & 0o755
        os.unlink(name, dir_fd=folder)
        with open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder), "wb") as file:
            file.write(content)
