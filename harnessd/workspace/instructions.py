"""Finds what a project has written for agents: its instructions, skills and subagents. It all does blocking I/O.

An agent's program would load these together with the repository's settings, which could loosen its rules. So those are
off, and its adapter hands it these alone. No link that leads out of a checkout is followed.
"""

import glob
import os
import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePath

from harness_protocol import user_text

IN_ANY_FOLDER = ("AGENTS.override.md", "AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md")
RULES = ".claude/rules/**/*.md"
_NOT_THE_PROJECTS = ("node_modules", "vendor", "target", "build", "dist", "venv", "__pycache__")
_IMPORT = re.compile(r"(?<!\S)@([\w./-]*\w)")
_MAX_FOLDERS = 5000
_MAX_FILES = 300
_MAX_NAMED_FILES = 20
_MAX_FILE_BYTES = 256 * 1024
# How much is given in full: of what always applies, and of what is for one folder. The rest is only named.
_MAX_GENERAL_CHARS = 100_000
_MAX_LOCAL_CHARS = 16_000


@dataclass(frozen=True)
class _Instruction:
    path: PurePath  # from the checkout's root
    text: str
    folder: PurePath | None  # the one that it is for, unless it is for all


@dataclass(frozen=True)
class ProjectFiles:
    """Looks in `checkouts`: the agent's, and then the user's, which also has the files that git does not track."""

    checkouts: Sequence[Path] = ()

    def find(self, *patterns: str) -> dict[PurePath, Path]:
        """Return the real path of whatever matches some globs, by its path from the root."""
        found: dict[PurePath, Path] = {}
        for checkout in map(Path.resolve, self.checkouts):
            for pattern in patterns:
                with suppress(OSError, ValueError, NotImplementedError):
                    for path in sorted(islice(checkout.glob(pattern), _MAX_FILES)):
                        real = Path(os.path.realpath(path))
                        if checkout in real.parents and ".git" not in real.relative_to(checkout).parts:
                            found.setdefault(path.relative_to(checkout), real)
        return found

    def read(self, *patterns: str) -> dict[PurePath, str]:
        """Return the text of each file that matches some globs."""
        texts = {}
        for relative, path in self.find(*patterns).items():
            with suppress(OSError):
                if path.is_file() and path.stat().st_size <= _MAX_FILE_BYTES:
                    texts[relative] = user_text.read(path, "replace")
        return texts

    def list_instructions(self, subfolder: str) -> list[str]:
        """List the files of instructions that bear on a project, which may lie in a subfolder of the checkout."""
        project = PurePath(subfolder)
        return [
            str(found.path)
            for found in self._instructions(())
            if found.folder in (None, *project.parents) or found.path.is_relative_to(project)
        ][:_MAX_NAMED_FILES]

    def render_instructions(self, further: Sequence[str] = ()) -> str:
        """Return all the instructions as one text, which is empty if there are none. `further` are globs of more."""
        room = {True: _MAX_GENERAL_CHARS, False: _MAX_LOCAL_CHARS}
        sections = []
        for instruction in self._instructions(further):
            is_general = instruction.folder is None
            title = f"# The project's {instruction.path}"
            if not is_general:
                title += f", which applies to work in {instruction.folder}/"
            if len(instruction.text) <= room[is_general]:
                room[is_general] -= len(instruction.text)
                sections.append(f"{title}\n\n{instruction.text}\n")
            else:
                sections.append(f"{title}\n\nRead that file before you start on such work.\n")
        return "\n".join(sections)

    def _instructions(self, further: Sequence[str]) -> Iterator[_Instruction]:
        """Yield each text once, though a project may keep it under two names. A file's imports follow it."""
        # The agent can write a file that names others, so those are never looked for in the user's checkout.
        own = ProjectFiles(self.checkouts[:1])
        general = self.read(*IN_ANY_FOLDER, RULES) | own.read(*further)
        waiting = deque(_Instruction(path, text, None) for path, text in general.items())
        for folder in self.folders_with_instructions():
            patterns = [f"{glob.escape(str(folder))}/{name}" for name in (*IN_ANY_FOLDER, RULES)]
            waiting += [_Instruction(path, text, folder) for path, text in own.read(*patterns).items()]
        seen: set[tuple[str, PurePath | None]] = set()
        while waiting and len(seen) < _MAX_FILES:
            found = waiting.popleft()
            text = found.text.strip()
            if not text or (text, found.folder) in seen:
                continue
            seen.add((text, found.folder))
            yield _Instruction(found.path, text, found.folder)
            names = (
                os.path.normpath(found.path.parent / name) for name in _IMPORT.findall(text)[:_MAX_FILES]
            )
            imported = own.read(
                *(glob.escape(name) for name in names if name.lower().endswith((".md", ".txt")))
            )
            waiting.extendleft(
                _Instruction(path, text, found.folder) for path, text in reversed(imported.items())
            )

    def folders_with_instructions(self) -> Iterator[PurePath]:
        """Yield the folders below the root that have instructions of their own, the outer ones first."""
        waiting = deque(self.checkouts[:1])
        for _ in range(_MAX_FOLDERS):
            if not waiting:
                return
            root = self.checkouts[0]
            folder = waiting.popleft()
            with suppress(OSError), os.scandir(folder) as scanning:
                entries = sorted(scanning, key=lambda entry: entry.name)
                names = {entry.name for entry in entries}
                # A virtual environment, or another repository.
                if folder != root and names & {"pyvenv.cfg", ".git"}:
                    continue
                if folder != root and names & {*IN_ANY_FOLDER, ".claude"}:
                    yield folder.relative_to(root)
                waiting += [Path(entry) for entry in entries if _is_projects_folder(entry)]


NO_PROJECT_FILES = ProjectFiles()


def _is_projects_folder(entry: os.DirEntry[str]) -> bool:
    is_skipped = entry.name.startswith(".") or entry.name in _NOT_THE_PROJECTS
    return not is_skipped and entry.is_dir(follow_symlinks=False)
