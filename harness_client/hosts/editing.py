"""Merges our entries into a host's files, and takes exactly those out again. It works on text, and writes nothing.

`made` records what did not exist before: the file itself, an object or array, or a plain value. Only that is removed.
"""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

from harness_client.hosts import jsonc
from harness_protocol import bounded_toml

SERVER = "harnessd"
WHOLE_FILE: list[str] = []

Made = list[list[str]]

_OUR_HOOK = re.compile(r"^/usr/bin/env .*hctl'? hook \w+( --hold)?$")
_NOTE = "# Added by `hctl setup`"


class Unfit(Exception):
    """Why a file is left alone."""


class Document(Protocol):
    @property
    def path(self) -> Path: ...

    def installed(self, text: str | None, made: Made) -> str | None:
        """None stands for no file."""

    def removed(self, text: str, made: Made) -> str | None: ...


@dataclass(frozen=True)
class Member:
    """Under `key` in the object at `keys` or, without one, in that array. A `value` of None is not wanted there."""

    keys: tuple[str, ...]
    key: str | None
    value: Any

    @property
    def mark(self) -> list[str]:
        return [*self.keys, str(self.value)]

    def ours_in(self, parent: Any, made: Made) -> list[str | int]:
        if self.key:
            return [self.key] if _is_our_server(parent.get(self.key)) else []
        return [place for place, item in enumerate(parent) if item == self.value and self.mark in made]


class Hooks(Member):
    def ours_in(self, parent: Any, made: Made) -> list[str | int]:
        return [place for place, group in enumerate(parent) if _is_our_group(group)]


@dataclass(frozen=True)
class JsonFile:
    """A host that `is_strict` ignores a whole file that has a comment in it."""

    path: Path
    members: list[Member]
    is_strict: bool

    def installed(self, text: str | None, made: Made) -> str | None:
        if text is None and all(member.value is None for member in self.members):
            return None
        made += [WHOLE_FILE] if text is None else []
        text = text or ""
        self._load(text, is_strict=self.is_strict)
        text += "" if re.search(r"(?m)^[^/\n]*\{", text) else "{}\n"
        for member in self.members:
            text = self._with(text, member, made)
        return text

    def removed(self, text: str, made: Made) -> str | None:
        for member in self.members:
            if (parent := self._at(text, member.keys, dict if member.key else list)) is not None:
                for which in reversed(member.ours_in(parent, made)):
                    text = jsonc.remove(text, member.keys, which)
        for keys in sorted(filter(None, made), key=len, reverse=True):
            if self._at(text, keys[:-1], object) and self._at(text, keys, object) in ({}, []):
                text = jsonc.remove(text, keys[:-1], keys[-1])
        return (
            None
            if WHOLE_FILE in made and set(self._load(text)) <= {"$schema"} and "//" not in _bare(text)
            else text
        )

    def _with(self, text: str, member: Member, made: Made) -> str:
        parent = self._at(text, member.keys, dict if member.key else list)
        ours = member.ours_in(parent, made) if parent is not None else []
        if ours and member.key and member.value:
            member = replace(member, value=_updated(parent[member.key], member.value))
        if [parent[which] for which in ours] == [member.value]:
            return text
        for which in reversed(ours):
            text = jsonc.remove(text, member.keys, which)
        if member.value is None or (not ours and not member.key and member.value in (parent or [])):
            return text
        if not ours and member.key and member.key in (parent or {}):
            raise Unfit(f"it has a `{member.key}` of your own. Give that another name")
        for depth in range(1, len(member.keys) + 1):
            if self._at(text, keys := member.keys[:depth], object) is None:
                is_array = depth == len(member.keys) and not member.key
                text = jsonc.append(text, keys[:-1], keys[-1], [] if is_array else {})
                made.append(list(keys))
        made += [member.mark] if isinstance(member.value, str) else []
        return jsonc.append(text, member.keys, member.key, member.value)

    def _at(self, text: str, keys: jsonc.Keys, kind: type) -> Any:
        value: Any = self._load(text)
        for depth, key in enumerate(keys, start=1):
            if not isinstance(value, dict) or key not in value:
                return None
            value = value[key]
            if kind is not object and not isinstance(value, kind if depth == len(keys) else dict):
                raise Unfit(f"`{'.'.join(keys[:depth])}` in it is not what its host expects. Mend that")
        return value

    def _load(self, text: str, *, is_strict: bool = False) -> dict[str, Any]:
        try:
            value = jsonc.loads(text)
        except (ValueError, RecursionError) as error:
            raise Unfit(f"it is not valid JSON ({error}). Mend that") from None
        if not isinstance(value, dict):
            raise Unfit("it is not a JSON object. Mend that")
        try:
            return dict(json.loads(text.removeprefix("\ufeff").strip() or "{}")) if is_strict else value
        except ValueError as error:
            raise Unfit(
                f"it has a comment or a last comma, so its host ignores all of it ({error}). Mend that"
            ) from None


@dataclass(frozen=True)
class TomlTable:
    """Our server in Codex's config.toml."""

    path: Path
    table: dict[str, Any]

    def installed(self, text: str | None, made: Made) -> str | None:
        made += [WHOLE_FILE] if text is None else []
        present = self._server(text := text or "")
        if present is not None and not _is_our_server(present):
            raise Unfit(f"it has a server `{SERVER}` of your own. Give that another name")
        if present is None:
            lines = [
                "",
                _NOTE,
                f"[mcp_servers.{SERVER}]",
                *(f"{k} = {_toml(v)}" for k, v in self.table.items()),
                "",
            ]
            text += ("\r\n" if "\r\n" in text else "\n").join(lines)
            self._server(text)
        elif (wanted := _updated(present, self.table)) != present:
            import tomlkit

            document: Any = tomlkit.parse(text.removeprefix("\ufeff"))
            document["mcp_servers"][SERVER].update({k: v for k, v in wanted.items() if present.get(k) != v})
            text = "\ufeff" * text.startswith("\ufeff") + tomlkit.dumps(document)
        return text

    def removed(self, text: str, made: Made) -> str | None:
        text = self._without(text) if _is_our_server(self._server(text)) else text
        return None if WHOLE_FILE in made and not text.strip() else text

    def _without(self, text: str) -> str:
        """Our table goes up to its last key. Comments after that belong to what follows."""
        header = rf"\[mcp_servers\.{SERVER}(?:\.[^\]\n]+)?\].*(?:\n|\Z)"
        keys = r"(?:(?:[ \t]*(?:#.*)?\r?\n)*[ \t]*[^#\[\s].*(?:\n|\Z))*"
        ours = rf"(?m)(?:\r?\n{_NOTE}\r?\n|^){header}{keys}"

        def gap(table: re.Match[str]) -> str:
            """What follows must still start on a line of its own."""
            return "\n" * (table.end() < len(text) and text[: table.start()][-1:] not in ("", "\n"))

        rest, wanted = re.sub(ours, gap, text), bounded_toml.loads(text.removeprefix("\ufeff"))
        del wanted["mcp_servers"][SERVER]
        with suppress(ValueError):
            if {"mcp_servers": {}} | bounded_toml.loads(rest.removeprefix("\ufeff")) == wanted:
                return rest
        raise Unfit(f"our table in it has been rewritten. Take [mcp_servers.{SERVER}] out by hand")

    def _server(self, text: str) -> dict[str, Any] | None:
        try:
            return dict(bounded_toml.loads(text.removeprefix("\ufeff"))["mcp_servers"][SERVER])
        except KeyError:
            return None
        except (ValueError, TypeError, RecursionError) as error:
            raise Unfit(
                f"it is not valid TOML, or cannot take another table of `mcp_servers` ({error}). Mend that"
            ) from None


@dataclass(frozen=True)
class OwnFile:
    """One that is ours alone, and known by its first line."""

    path: Path
    text: str

    def installed(self, text: str | None, made: Made) -> str | None:
        if text is not None and self.removed(text, made) is not None:
            raise Unfit("it is a file of your own. Give it another name")
        return self.text

    def removed(self, text: str, made: Made) -> str | None:
        return None if text.startswith(self.text.partition(",")[0]) else text


def _updated(present: dict[str, Any], ours: dict[str, Any]) -> dict[str, Any]:
    """How to start the server is ours to say. Whatever else the user has set in its entry stays."""
    updated = present | {key: ours[key] for key in ("command", "args") if key in ours}
    for key in {"env", "environment"} & set(ours):
        own = present.get(key) if isinstance(present.get(key), dict) else {}
        updated[key] = {name: value for name, value in (own or {}).items() if name != "HARNESSD_HOME"} | ours[
            key
        ]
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


def _bare(text: str) -> str:
    return re.sub(r'"(?:\\.|[^"\\])*"', "", text).replace("/*", "//")


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False)
