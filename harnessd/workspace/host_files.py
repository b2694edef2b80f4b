"""Finds the hosts' own files of instructions and memories, for `hctl memory import --from-hosts`. Does blocking I/O.

A repository's files may be a stranger's, so neither a link nor an import in them leads out of it.
"""

import glob
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path, PurePath
from typing import Any

from harness_protocol import hosts, user_text
from harness_protocol.memories import Scope
from harness_protocol.repositories import FolderLocation
from harnessd.git.repository import Git
from harnessd.registry import frontmatter
from harnessd.registry.host_notes import HostFile
from harnessd.workspace import instructions
from harnessd.workspace.instructions import ProjectFiles

_OF_OTHER_HOSTS = (
    "GEMINI.md",
    ".cursorrules",
    ".cursor/rules/**/*.md*",
    ".windsurfrules",
    ".clinerules",
    ".clinerules/**/*.md",
    ".github/copilot-instructions.md",
    ".github/instructions/**/*.instructions.md",
)
_GLOB_KEYS = ("paths", "globs", "applyto")
_IMPORT = re.compile(r"(?<!\S)@([~\w./-]*\.(?:md|txt))\b", re.IGNORECASE)
_INDEX_LINE = re.compile(r"^\s*[-*] \[[^\]\n]*\]\(([^)\n]+)\).*$", re.MULTILINE)
_COMMA_OUTSIDE_BRACES = re.compile(r",(?![^{}]*\})")
_MAX_IMPORT_DEPTH = 5
_MAX_FILES = 1000
_MAX_FILE_BYTES = 1024 * 1024
# Claude Code loads only so much of its own index of memories.
_LOADED_MEMORY_LINES = 200


@dataclass
class FoundFiles:
    """The files that were read, and why each other one was not."""

    files: list[HostFile] = field(default_factory=list)
    unread: dict[str, str] = field(default_factory=dict)


def find(location: FolderLocation, env: Mapping[str, str], git: Git) -> FoundFiles:
    finder = _Finder(location, env, git)
    finder.read_project()
    finder.read_auto_memory()
    finder.read_personal()
    return finder.found


class _Finder:
    """The state of one search."""

    def __init__(self, location: FolderLocation, env: Mapping[str, str], git: Git) -> None:
        self.found = FoundFiles()
        self._location = location
        self._env = env
        self._git = git
        self._project = ProjectFiles([Path(location.root)])
        self._home = hosts.home(env)

    def read_project(self) -> None:
        for folder in (PurePath(), *self._project.folders_with_instructions()):
            names = [*instructions.IN_ANY_FOLDER, instructions.RULES, *_OF_OTHER_HOSTS]
            found = self._project.find(*(str(PurePath(glob.escape(str(folder)), name)) for name in names))
            if not folder.parts:
                # It is not tracked, so a linked worktree lacks it.
                found = ProjectFiles([Path(self._location.home)]).find("CLAUDE.local.md") | found
            for relative, real in found.items():
                self._read(real, HostFile(str(relative), str(relative), "project", "", 0), folder)

    def read_personal(self) -> None:
        claude = hosts.config_folder("claude", self._env)
        codex = hosts.config_folder("codex", self._env) / "AGENTS.override.md"
        if not os.path.isfile(codex):
            codex = codex.with_name("AGENTS.md")
        opencode = hosts.config_folder("opencode", self._env) / "AGENTS.md"
        readers = {path: ["claude"] for path in (claude / "CLAUDE.md", *_markdown_in(claude / "rules"))}
        readers |= {codex: ["codex"], opencode: ["opencode"]}
        if not os.path.isfile(opencode) and claude == self._home / ".claude":
            readers[claude / "CLAUDE.md"].append("opencode")
        for path, names in readers.items():
            self._read_outside(path, "personal", (*names, *(f"{name}-run" for name in names)))

    def read_auto_memory(self) -> None:
        """Read what Claude Code has noted of this project. It loads the index, and the rest only if it asks."""
        config = hosts.config_folder("claude", self._env)
        places = dict.fromkeys([self._location.home, self._location.root])
        folders = [config / "projects" / re.sub(r"[^A-Za-z0-9]", "-", place) / "memory" for place in places]
        with suppress(OSError, ValueError, LookupError, TypeError):
            chosen = json.loads(user_text.read(config / "settings.json"))["autoMemoryDirectory"]
            folders.append(self._expand(str(chosen), config))
        for folder in folders:
            for path in _markdown_in(folder):
                self._read_outside(path, "project", ("claude",) if path == folder / "MEMORY.md" else ())

    def _read_outside(self, path: Path, scope: Scope, loaded_by: tuple[str, ...]) -> None:
        name = self._name_outside(path)
        self._read(path, HostFile(name, name, scope, "", 0, loaded_by=loaded_by), PurePath())

    def _read(self, real: Path, file: HostFile, folder: PurePath, importers: tuple[Path, ...] = ()) -> None:
        """Read a file and those that it imports. `file` has all but its text, and `folder` is the one it is for."""
        is_read = any((known.path, known.root) == (file.path, file.root) for known in self.found.files)
        if is_read or real in importers or not os.path.isfile(real):
            return
        text = self._read_text(real, file.path)
        if text is None:
            return
        head, body = frontmatter.split(text) or ("", text)
        globs = file.globs
        if not importers:
            try:
                globs = _globs_of(frontmatter.parse_as_hosts_do(_quote_globs(head)), folder)
            except frontmatter.MalformedText as error:
                self.found.unread[file.path] = str(error)
                return
        file = replace(file, text=body, globs=globs, changed_at=self._changed_at(real, file.path))
        if real.name == "MEMORY.md" and file.loaded_by:
            self.found.files += _parts_of_index(real, file)
            return
        self.found.files.append(file)
        is_claudes = "CLAUDE" in PurePath(file.root).name or "rules" in PurePath(file.root).parts
        if is_claudes and len(importers) < _MAX_IMPORT_DEPTH:
            for name in _IMPORT.findall(re.sub(r"(?s)```.*?```|`[^`\n]*`", "", body))[:_MAX_FILES]:
                for path, target in self._resolve_import(name, real, file.path):
                    loaded_by = tuple(host for host in file.loaded_by if host.startswith("claude"))
                    self._read(
                        target, replace(file, path=path, loaded_by=loaded_by), folder, (*importers, real)
                    )

    def _resolve_import(self, name: str, real: Path, path: str) -> Iterator[tuple[str, Path]]:
        if path.startswith("~"):
            target = Path(os.path.normpath(self._expand(name, real.parent)))
            yield self._name_outside(target), target
            return
        wanted = os.path.normpath(PurePath(path).parent / name)
        for relative, target in self._project.find(glob.escape(wanted)).items():
            yield str(relative), target

    def _read_text(self, real: Path, name: str) -> str | None:
        try:
            if len(self.found.files) >= _MAX_FILES:
                self.found.unread[name] = f"it comes after {_MAX_FILES:,} others"
            elif real.stat().st_size > _MAX_FILE_BYTES:
                self.found.unread[name] = "it is over 1 MiB"
            elif "\0" in (text := user_text.read(real, "replace")):
                self.found.unread[name] = "it is not UTF-8"
            else:
                return text
        except OSError as error:
            self.found.unread[name] = str(error.strerror)
        return None

    def _changed_at(self, real: Path, name: str) -> float:
        """When a file was last changed. A checkout gives every file a new time, so git's word goes first."""
        if self._location.git_dir and not name.startswith("~"):
            pathspec = f":(literal){name}"
            committed = self._git.maybe("log", "-1", "--no-show-signature", "--format=%ct", "--", pathspec)
            if committed and not self._git.maybe("status", "--porcelain", "--", pathspec):
                return float(committed)
        return real.stat().st_mtime

    def _expand(self, name: str, folder: Path) -> Path:
        return self._home / name[2:] if name.startswith("~/") else folder / name

    def _name_outside(self, path: Path) -> str:
        return f"~/{os.path.relpath(path, self._home)}"


def _markdown_in(folder: Path) -> list[Path]:
    return sorted(islice(folder.glob("**/*.md"), _MAX_FILES))


def _parts_of_index(real: Path, file: HostFile) -> list[HostFile]:
    """Split MEMORY.md where Claude Code stops loading it, and drop the lines that only point to another file."""

    def unless_a_pointer(line: re.Match[str]) -> str:
        return "" if os.path.isfile(real.parent / line[1]) else line[0]

    lines = _INDEX_LINE.sub(unless_a_pointer, file.text).split("\n")
    return [
        replace(file, text="\n".join(lines[:_LOADED_MEMORY_LINES])),
        replace(file, text="\n".join(lines[_LOADED_MEMORY_LINES:]), loaded_by=()),
    ]


def _quote_globs(head: str) -> str:
    """Quote the globs that the hosts accept bare, and that YAML takes for an alias or a table."""
    return re.sub(r"(?m)^(\w+: +|\s*- +)([*{!].*?)\s*$", lambda line: line[1] + json.dumps(line[2]), head)


def _globs_of(fields: Any, folder: PurePath) -> tuple[str, ...]:
    """Return the globs, from the project's root, that a file in `folder` applies to. None means everywhere."""
    keys = {str(key).lower(): value for key, value in fields.items()} if isinstance(fields, dict) else {}
    written: Any = next((keys[key] for key in _GLOB_KEYS if keys.get(key)), [])
    if str(keys.get("alwaysapply")).lower() == "true":
        written = []
    if not isinstance(written, list):
        written = _COMMA_OUTSIDE_BRACES.split(str(written))
    globs = [str(each).strip(" \"'").removeprefix("./") for each in written]
    globs = [each for each in globs if each]
    if "**" in globs or "**/*" in globs:
        globs = []
    if not folder.parts:
        return tuple(globs)
    inside = []
    for each in globs or ["**"]:
        sign = "!" if each.startswith("!") else ""
        pattern = each.removeprefix("!")
        if "/" not in pattern and pattern != "**":
            pattern = f"**/{pattern}"
        inside.append(f"{sign}{folder}/{pattern.lstrip('/')}")
    return tuple(inside)
