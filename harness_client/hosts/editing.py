"""Merges our entries into a host's settings files, and takes exactly those out again.

It works on text, and writes nothing. The user's comments, order and line ends are kept, so that installing and then
removing leaves a file as it was.

For that, installing appends to the list `made` a path of keys for everything that did not exist before: the file
itself (the empty path), an object or array, or a plain value. Removing takes out only those.
"""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

from harness_protocol import bounded_toml, jsonc, user_text

SERVER = "harnessd"
WHOLE_FILE: list[str] = []

CreatedPaths = list[list[str]]

_OUR_HOOK = re.compile(r"^/usr/bin/env .*hctl'? hook \w+( --hold)?$")
_NOTE = "# Added by `hctl setup`"


class UneditableFile(Exception):
    """Raised for a file that must be left alone. Its text gives the reason, and then what the user can do."""


class HostFile(Protocol):
    """A host's file that we add entries to. A text of None stands for a file that does not exist."""

    @property
    def path(self) -> Path: ...

    def install(self, text: str | None, made: CreatedPaths) -> str | None:
        """Return the text with our entries in it, and add to `made` what had to be created."""

    def remove(self, text: str, made: CreatedPaths) -> str | None:
        """Return the text without our entries."""


@dataclass(frozen=True)
class Member:
    """One entry of ours in a JSON file.

    It lies under `key` in the object at `keys` or, without a key, in the array there. A `value` of None means that
    no entry of ours should be there.
    """

    keys: tuple[str, ...]
    key: str | None
    value: Any

    @property
    def mark(self) -> list[str]:
        """How `made` records that we added this plain value to its array."""
        return [*self.keys, str(self.value)]

    @property
    def parent_type(self) -> type:
        if self.key:
            return dict
        return list

    def find_ours(self, parent: Any, made: CreatedPaths) -> list[str | int]:
        """Return the keys or indexes of our entries in the parent object or array."""
        if not self.key:
            return [place for place, item in enumerate(parent) if item == self.value and self.mark in made]
        if _is_our_server(parent.get(self.key)):
            return [self.key]
        return []


class Hooks(Member):
    """Our entry in a host's array of hooks for one event. It is recognized by its command."""

    def find_ours(self, parent: Any, made: CreatedPaths) -> list[str | int]:
        return [place for place, group in enumerate(parent) if _is_our_group(group)]


@dataclass(frozen=True)
class JsonFile:
    """A JSON settings file. If `is_strict`, its host ignores the whole file when that has a comment."""

    path: Path
    members: list[Member]
    is_strict: bool

    def install(self, text: str | None, made: CreatedPaths) -> str | None:
        if text is None and all(member.value is None for member in self.members):
            return None
        if text is None:
            made.append(WHOLE_FILE)
            text = ""
        self._load(text, is_strict=self.is_strict)
        has_an_object = re.search(r"(?m)^[^/\n]*\{", text)
        if not has_an_object:
            text += "{}\n"
        for member in self.members:
            text = self._set_member(text, member, made)
        return text

    def remove(self, text: str, made: CreatedPaths) -> str | None:
        for member in self.members:
            parent = self._look_up(text, member.keys, member.parent_type)
            if parent is not None:
                for which in reversed(member.find_ours(parent, made)):
                    text = jsonc.remove(text, member.keys, which)
        # Deepest first, remove the objects and arrays that we created and that are now empty.
        for keys in sorted(filter(None, made), key=len, reverse=True):
            if self._look_up(text, keys[:-1], object) and self._look_up(text, keys, object) in ({}, []):
                text = jsonc.remove(text, keys[:-1], keys[-1])
        if WHOLE_FILE in made and set(self._load(text)) <= {"$schema"} and not _has_comment(text):
            return None
        return text

    def _set_member(self, text: str, member: Member, made: CreatedPaths) -> str:
        """Return the text with this one entry added, brought up to date or removed."""
        parent = self._look_up(text, member.keys, member.parent_type)
        ours = []
        if parent is not None:
            ours = member.find_ours(parent, made)
        if ours and member.key and member.value:
            member = replace(member, value=_update_server(parent[member.key], member.value))
        if [parent[which] for which in ours] == [member.value]:
            return text
        for which in reversed(ours):
            text = jsonc.remove(text, member.keys, which)
        if member.value is None or (not ours and not member.key and member.value in (parent or [])):
            return text
        if not ours and member.key and member.key in (parent or {}):
            raise UneditableFile(f"it has a `{member.key}` of your own. Give that another name")
        for depth in range(1, len(member.keys) + 1):
            keys = member.keys[:depth]
            if self._look_up(text, keys, object) is None:
                is_array = depth == len(member.keys) and not member.key
                text = jsonc.append(text, keys[:-1], keys[-1], [] if is_array else {})
                made.append(list(keys))
        if isinstance(member.value, str):
            made.append(member.mark)
        return jsonc.append(text, member.keys, member.key, member.value)

    def _look_up(self, text: str, keys: jsonc.Keys, kind: type) -> Any:
        """Return the value at a path of keys, or None. Unless `kind` is `object`, the value must be of that type."""
        value: Any = self._load(text)
        for depth, key in enumerate(keys, start=1):
            if not isinstance(value, dict) or key not in value:
                return None
            value = value[key]
            expected = kind if depth == len(keys) else dict
            if kind is not object and not isinstance(value, expected):
                raise UneditableFile(
                    f"`{'.'.join(keys[:depth])}` in it is not what its host expects. Fix that"
                )
        return value

    def _load(self, text: str, *, is_strict: bool = False) -> dict[str, Any]:
        try:
            value = jsonc.loads(text)
        except (ValueError, RecursionError) as error:
            raise UneditableFile(f"it is not valid JSON ({error}). Fix that") from None
        if not isinstance(value, dict):
            raise UneditableFile("it is not a JSON object. Fix that")
        if not is_strict:
            return value
        try:
            return dict(json.loads(user_text.without_bom(text).strip() or "{}"))
        except ValueError as error:
            raise UneditableFile(
                f"it has a comment or a last comma, so its host ignores all of it ({error}). Fix that"
            ) from None


@dataclass(frozen=True)
class TomlTable:
    """The table for our MCP server in Codex's config.toml."""

    path: Path
    table: dict[str, Any]

    def install(self, text: str | None, made: CreatedPaths) -> str | None:
        if text is None:
            made.append(WHOLE_FILE)
            text = ""
        present = self._read_server(text)
        if present is not None and not _is_our_server(present):
            raise UneditableFile(f"it has a server `{SERVER}` of your own. Give that another name")
        if present is None:
            return self._append_table(text)
        return self._update_table(text, present)

    def remove(self, text: str, made: CreatedPaths) -> str | None:
        if _is_our_server(self._read_server(text)):
            text = self._cut_table(text)
        if WHOLE_FILE in made and not text.strip():
            return None
        return text

    def _append_table(self, text: str) -> str:
        settings = [f"{key} = {_format_toml(value)}" for key, value in self.table.items()]
        newline = "\r\n" if "\r\n" in text else "\n"
        text += newline.join(["", _NOTE, f"[mcp_servers.{SERVER}]", *settings, ""])
        # This raises if the file cannot take the table, as when `mcp_servers` is an inline one.
        self._read_server(text)
        return text

    def _update_table(self, text: str, present: dict[str, Any]) -> str:
        wanted = _update_server(present, self.table)
        if wanted == present:
            return text
        import tomlkit

        document: Any = tomlkit.parse(user_text.without_bom(text))
        changes = {key: value for key, value in wanted.items() if present.get(key) != value}
        document["mcp_servers"][SERVER].update(changes)
        return user_text.bom_of(text) + tomlkit.dumps(document)

    def _cut_table(self, text: str) -> str:
        """Cut our table out, up to its last key. Comments after that belong to what follows."""
        header = rf"\[mcp_servers\.{SERVER}(?:\.[^\]\n]+)?\].*(?:\n|\Z)"
        keys = r"(?:(?:[ \t]*(?:#.*)?\r?\n)*[ \t]*[^#\[\s].*(?:\n|\Z))*"
        ours = rf"(?m)(?:\r?\n{_NOTE}\r?\n|^){header}{keys}"

        def gap(table: re.Match[str]) -> str:
            """Keep what follows the table on a line of its own."""
            starts_a_line = text[: table.start()][-1:] in ("", "\n")
            if table.end() < len(text) and not starts_a_line:
                return "\n"
            return ""

        rest = re.sub(ours, gap, text)
        # The pattern may have cut wrongly, so check that the rest parses to the same settings, less our table.
        wanted = bounded_toml.loads(user_text.without_bom(text))
        del wanted["mcp_servers"][SERVER]
        with suppress(ValueError):
            if {"mcp_servers": {}} | bounded_toml.loads(user_text.without_bom(rest)) == wanted:
                return rest
        raise UneditableFile(f"our table in it has been rewritten. Take [mcp_servers.{SERVER}] out by hand")

    def _read_server(self, text: str) -> dict[str, Any] | None:
        try:
            return dict(bounded_toml.loads(user_text.without_bom(text))["mcp_servers"][SERVER])
        except KeyError:
            return None
        except (ValueError, TypeError, RecursionError) as error:
            raise UneditableFile(
                f"it is not valid TOML, or cannot take another table of `mcp_servers` ({error}). Fix that"
            ) from None


@dataclass(frozen=True)
class OwnFile:
    """A file that is ours alone. It is recognized by its first line."""

    path: Path
    text: str

    def install(self, text: str | None, made: CreatedPaths) -> str | None:
        if text is not None and self.remove(text, made) is not None:
            raise UneditableFile("it is a file of your own. Give it another name")
        return self.text

    def remove(self, text: str, made: CreatedPaths) -> str | None:
        if text.startswith(self.text.partition(",")[0]):
            return None
        return text


def _update_server(present: dict[str, Any], ours: dict[str, Any]) -> dict[str, Any]:
    """Bring our server's entry up to date. We set how it starts, and whatever else the user has set stays."""
    updated = present | {key: ours[key] for key in ("command", "args") if key in ours}
    for key in {"env", "environment"} & set(ours):
        variables = {}
        if isinstance(present.get(key), dict):
            variables = {name: value for name, value in present[key].items() if name != "HARNESSD_HOME"}
        updated[key] = variables | ours[key]
    return updated


def _is_our_group(group: Any) -> bool:
    match group:
        case {"hooks": [{"command": str(command)}]}:
            return bool(_OUR_HOOK.match(command))
    return False


def _is_our_server(entry: Any) -> bool:
    match entry:
        case {"command": str(program), "args": ["mcp", *_]} | {"command": [str(program), "mcp", *_]}:
            return program.endswith("/hctl")
    return False


def _has_comment(text: str) -> bool:
    outside_strings = re.sub(r'"(?:\\.|[^"\\])*"', "", text)
    return "//" in outside_strings or "/*" in outside_strings


def _format_toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_format_toml(item)}" for key, item in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False)
