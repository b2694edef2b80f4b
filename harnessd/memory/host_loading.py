"""Tells what a host already loads from its own files, so that it is not sent that again. Does blocking I/O."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePath

from harness_protocol import user_text
from harness_protocol.conversations import HOSTS
from harness_protocol.recall import Hit
from harnessd.memory import host_import, memories
from harnessd.projects.project_records import Place
from harnessd.store.transaction import Reader

_CLAUDES = ("CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md")
_IN_A_RUN = ("AGENTS.override.md", "AGENTS.md", *_CLAUDES)
_RULES = ".claude/rules/"
_MAX_FILE_BYTES = 256 * 1024
# A shorter text may be in a file by chance.
_MIN_COMPARED_CHARS = 20


@dataclass(frozen=True)
class LoadedFiles:
    """The files that an agent loads by itself. It remembers what it finds, so make one for each request.

    In a run, every host is given all the project's instructions, and has its user's own.
    """

    host: str
    place: Place
    is_run: bool = False
    _memories: dict[memories.Owners, set[int]] = field(
        default_factory=dict, init=False, compare=False, repr=False
    )
    _names: dict[PurePath, tuple[str, ...]] = field(
        default_factory=dict, init=False, compare=False, repr=False
    )

    def memories_in_them(self, db: Reader, owners: memories.Owners) -> set[int]:
        """Return the numbers of the memories that were imported from these files, and not edited here since."""
        if owners not in self._memories:
            self._memories[owners] = self._find_memories(db, owners)
        return self._memories[owners]

    def _find_memories(self, db: Reader, owners: memories.Owners) -> set[int]:
        sql = """SELECT n.path, n.root, n.loaded_by, json_group_array(m.number)
            FROM host_notes n CROSS JOIN memories m ON m.project = n.project AND m.id = n.memory_id
            CROSS JOIN revisions r ON r.memory = m.number AND r.id = m.latest
            WHERE n.project IN (?, ?) AND (r.via = ? OR r.action != 'edit') GROUP BY 1, 2, 3"""
        numbers: set[int] = set()
        for path, root, loaded_by, listed in db.rows(sql, *owners, host_import.VIA):
            if self._loads(path, root, loaded_by.split()):
                numbers.update(json.loads(listed))
        return numbers

    def has_hit(self, db: Reader, hit: Hit) -> bool:
        if self.has_text(hit.text):
            return True
        if hit.kind != "memory":
            return False
        sql = "SELECT number FROM memories WHERE project IN (?, ?) AND id = ?"
        owners = memories.owners(db, self.place.project)
        return db.value(sql, *owners, hit.id) in self.memories_in_them(db, owners)

    def has_text(self, text: str) -> bool:
        """Whether one of the project's files has these very words, as when a rule has been written into one."""
        words = _plain(text).rstrip(".!")
        return len(words) >= _MIN_COMPARED_CHARS and f"\n{words}\n" in self._lines

    def _loads(self, path: str, root: str, loaded_by: list[str]) -> bool:
        if root.startswith("~"):
            return (f"{self.host}-run" if self.is_run else self.host) in loaded_by
        # Of the three, only Claude Code follows imports.
        if path != root and self.host != "claude" and not self.is_run:
            return False
        if _RULES in root:
            return self._has_rules
        name = ".claude/CLAUDE.md" if root.endswith(".claude/CLAUDE.md") else PurePath(root).name
        return name in self._names_in(PurePath(root.removesuffix(name)))

    @property
    def _has_rules(self) -> bool:
        return self.host == "claude" or (self.is_run and self.host in HOSTS)

    def _names_in(self, folder: PurePath) -> tuple[str, ...]:
        if folder not in self._names:
            self._names[folder] = tuple(self._choose_names(folder))
        return self._names[folder]

    def _choose_names(self, folder: PurePath) -> list[str]:
        """List the files that the host loads in a folder, at its start or once it works there."""
        if self.is_run:
            return list(_IN_A_RUN) if self.host in HOSTS else []
        present = [name for name in _IN_A_RUN if os.path.isfile(Path(self.place.root, folder, name))]
        if self.host == "claude":
            claudes = [name for name in present if name in _CLAUDES]
            return claudes or [name for name in present if name == "AGENTS.md"]
        if self.host == "opencode":
            return [name for name in present if name in ("AGENTS.md", "CLAUDE.md")][:1]
        # Codex reads only from the root down to the folder that it was started in.
        if folder not in self._folders_to_cwd:
            return []
        return [name for name in present if name.startswith("AGENTS")][:1]

    @cached_property
    def _folders_to_cwd(self) -> list[PurePath]:
        cwd = PurePath(os.path.relpath(self.place.cwd, self.place.root))
        return [cwd, *cwd.parents]

    @cached_property
    def _lines(self) -> str:
        """Each sentence and each line of the files that are loaded at the start, on a line of its own."""
        lines = []
        for text in self._read_files():
            for line in map(_plain, text.splitlines()):
                lines += [line.rstrip(".!"), *(part.rstrip(".!") for part in line.split(". "))]
        return "\n" + "\n".join(lines) + "\n"

    def _read_files(self) -> Iterator[str]:
        for folder in self._folders_to_cwd:
            for name in self._names_in(folder):
                path = Path(self.place.root, folder, name)
                with suppress(OSError):
                    if path.is_file() and path.stat().st_size <= _MAX_FILE_BYTES:
                        yield user_text.read(path, "replace")


def _plain(text: str) -> str:
    """Leave out case, spacing, a bullet and the marks of Markdown."""
    return " ".join(text.casefold().replace("`", "").replace("*", "").split()).removeprefix("- ")
