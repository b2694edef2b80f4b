"""Reads a TOML file into a Struct. Every error names the file, the key and the likely fix."""

import difflib
import graphlib
import re
import unicodedata
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import msgspec
from msgspec import Meta, Struct

from harness_protocol import bounded_toml, user_text
from harness_protocol.errors import ErrorCode, HarnessError

S = TypeVar("S", bound=Struct)

MAX_FILE_BYTES = 1024 * 1024
TABLE_NAME = re.compile(r"\w[\w.:-]{0,63}")


def invalid(path: Path | str, key: str, problem: str, fix: str) -> HarnessError:
    """Make the error for one key of a file. `problem` completes a sentence that starts with the key."""
    return HarnessError(ErrorCode.INVALID_CONFIG, f"{path}: `{key}` {problem}.", fix)


def cycle(path: Path, error: graphlib.CycleError) -> HarnessError:
    """Make the error for `needs` that form a cycle."""
    return invalid(
        path, "needs", f"forms a cycle: {' -> '.join(error.args[1])}", "Take one of these needs out."
    )


def did_you_mean(word: str, choices: list[str]) -> str:
    if close := difflib.get_close_matches(word, choices, n=1):
        return f"Did you mean `{close[0]}`?"
    return f"Use one of: {', '.join(choices)}."


def load(path: Path, shape: type[S]) -> S:
    """Read and validate a file. Does blocking I/O.

    Keys and fixed choices may be written in any letter case, and with `-` for `_`.
    """
    return convert(path, parse(path), shape)


def convert(path: Path, table: dict[str, Any], shape: type[S]) -> S:
    """Validate a table that is already parsed, from any kind of file. `path` is for the errors."""
    return _Reader(path, shape).struct(table, shape, "")


def parse(path: Path) -> dict[str, Any]:
    """Read a file without validating it. Does blocking I/O."""

    def unreadable(problem: str, fix: str) -> HarnessError:
        return HarnessError(ErrorCode.INVALID_CONFIG, f"{path}: {problem}.", fix)

    try:
        # The read is bounded too, since a link may lead to a device, which has no size.
        with path.open(encoding=user_text.ENCODING) as file:
            text = file.read(MAX_FILE_BYTES + 1)
        if max(len(text), path.stat().st_size) > MAX_FILE_BYTES:
            raise unreadable("the file is over 1 MiB", "Move long commands into scripts.")
        return bounded_toml.loads(text)
    except OSError as error:
        raise unreadable(str(error.strerror), "Check the file's name and permissions.") from error
    except UnicodeDecodeError as error:
        raise unreadable("the file is not UTF-8", "Save it with the UTF-8 encoding.") from error
    except bounded_toml.TooComplex as error:
        raise unreadable(str(error), "No setting needs that. Take it out.") from error
    except ValueError as error:
        place = re.search(r"at line (\d+), column (\d+)", str(error))
        if place:
            line = text.split("\n")[int(place[1]) - 1]
            column = int(place[2])
            fix = _syntax_fix(line[column - 1 : column])
        else:
            line = text.rstrip().rpartition("\n")[2]
            fix = _syntax_fix("")
        raise unreadable(f"not valid TOML: {error}, in `{line.strip()[:120]}`", fix) from error


def _syntax_fix(culprit: str) -> str:
    """Suggest a fix for the character at which parsing stopped, which may be invisible."""
    if culprit == "\0":
        return "That is a NUL, as in UTF-16. Save the file with the UTF-8 encoding."
    if culprit == "`":
        return "Leave out the backquotes of Markdown."
    if culprit.isascii():
        return 'Text needs straight quotes, as in timeout = "10m", and a key or table may appear only once.'
    if culprit.isalpha():
        return f'A name or a text with `{culprit}` in it needs straight quotes, as in [checks."{culprit}"].'
    return f"That is {described(culprit)}. Use plain spaces, ASCII punctuation and straight quotes."


def described(character: str) -> str:
    """Name a character, as in `U+00A0 NO-BREAK SPACE`."""
    return f"U+{ord(character):04X} {unicodedata.name(character, '')}".strip()


class _Reader:
    """Converts tables to Structs key by key, so that an error can name the key."""

    def __init__(self, path: Path, top: type[Struct]) -> None:
        self._path = path
        self._top_keys = top.__struct_fields__

    def struct(self, table: object, shape: type[S], prefix: str) -> S:
        fields = {field.name: field for field in msgspec.structs.fields(shape)}
        if not isinstance(table, dict):
            fix = f"Write [{prefix[:-1]}] on a line of its own, and under it `{next(iter(fields))} = ...`."
            raise invalid(self._path, prefix[:-1], "must be a table", fix)
        values: dict[str, Any] = {}
        for written, value in table.items():
            name = written.lower().replace("-", "_")
            if name not in fields:
                misplaced = name in self._top_keys
                fix = "Move it above the first [table]." if misplaced else did_you_mean(name, list(fields))
                raise invalid(self._path, prefix + written, "is not a known key", fix)
            if name in values:
                raise invalid(self._path, prefix + written, "is set twice", "Keep one of the two.")
            values[name] = self._value(value, fields[name].type, prefix + name)
        for field in fields.values():
            if field.required and field.name not in values:
                key = prefix + field.name
                is_tables = get_origin(field.type) is dict
                fix = f"Write each as [{key}.NAME]." if is_tables else _expected(field.type)
                raise invalid(self._path, key, "is missing", fix)
        return shape(**values)

    def _value(self, value: object, shape: Any, key: str) -> Any:
        # A table that may be left out.
        if isinstance(shape, UnionType) and isinstance(get_args(shape)[0], type(Struct)):
            shape = get_args(shape)[0]
        if isinstance(shape, type) and issubclass(shape, Struct):
            return self.struct(value, shape, f"{key}.")
        if get_origin(shape) is dict:
            return self._tables(value, get_args(shape)[1], key)
        if isinstance(value, str) and get_origin(shape) is Literal:
            value = value.strip().lower().replace("_", "-")
        try:
            return msgspec.convert(value, shape)
        except msgspec.ValidationError:
            written = msgspec.json.encode(value).decode()[:80]
            raise invalid(self._path, key, f"cannot be {written}", _expected(shape)) from None

    def _tables(self, tables: object, shape: Any, key: str) -> dict[str, Any]:
        if not isinstance(tables, dict):
            raise invalid(self._path, key, "must hold named tables", f"Write each as [{key}.NAME].")
        for name in tables:
            # To `re`, the vowel signs of Hindi or Thai are not letters.
            letters = "".join("_" if unicodedata.category(each)[0] == "M" else each for each in name)
            if not TABLE_NAME.fullmatch(letters):
                fix = "Use up to 64 letters, digits, `-` and `_`."
                raise invalid(self._path, f"{key}.{name}", "is not a usable name", fix)
        return {name: self._value(table, shape, f"{key}.{name}") for name, table in tables.items()}


def _expected(shape: Any) -> str:
    """Say what a value of this type must look like."""
    if get_origin(shape) is Literal:
        return f"Use one of: {', '.join(get_args(shape))}."
    return f"Set it to {_description(shape) or 'text in quotes'}."


def _description(shape: Any) -> str | None:
    if shape is bool:
        return "true or false, without quotes"
    if get_origin(shape) is Annotated and isinstance(meta := get_args(shape)[-1], Meta) and meta.description:
        return meta.description
    return next(filter(None, map(_description, get_args(shape))), None)


def require_absolute(path: Path, key: str, entries: list[str]) -> None:
    """Raise INVALID_CONFIG unless every entry starts with / or ~/."""
    for entry in entries:
        if not f"{entry.strip()}/".startswith(("/", "~/")):
            raise invalid(path, key, f"cannot hold {entry!r}", "Start the path with / or ~/.")
