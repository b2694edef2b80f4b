"""Reads and writes the files that the user names on a command line."""

import os
import re
from typing import IO, Any

import click

from harness_protocol import user_text
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.paths import open_private


class _TextFile(click.File):
    """A file argument whose absence is reported as NOT_FOUND, as the daemon reports it for the files that it reads."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> IO[Any]:
        if value != "-" and not os.path.exists(value) and not (ctx and ctx.resilient_parsing):
            message = f"There is no file {os.path.abspath(value)}."
            raise HarnessError(ErrorCode.NOT_FOUND, message, "Check the path.")
        return super().convert(value, param, ctx)


TEXT_FILE = _TextFile(encoding=user_text.ENCODING)
# How each kind of export begins.
SNAPSHOT = r'\s*\{\s*"format":\s*"harnessd\.run"'
ARTIFACT = r'---\nschema_version: \d+\nrun: |\s*\{\s*"schema_version":\s*\d+,\s*"run":'
MEMORIES = r'\{"format": ?\d+, ?"id": ?"[0-9a-f]{12}"'

output_option = click.option(
    "--output",
    "-o",
    "path",
    type=click.Path(dir_okay=False),
    metavar="FILE",
    help="Write to FILE, not stdout.",
)


def read(file: IO[str], max_chars: int) -> str:
    """Read a whole text file, or raise an error if it is not UTF-8 or is too long."""
    try:
        text = file.read(max_chars + 1)
    except UnicodeDecodeError:
        raise HarnessError(
            ErrorCode.INVALID_PARAMS, f"{file.name} is not UTF-8.", "Save it with that encoding."
        ) from None
    if len(text) > max_chars:
        raise HarnessError(
            ErrorCode.TOO_LARGE, f"{file.name} has more than {max_chars:,} characters.", "Shorten it."
        )
    return text


def write_export(path: str, content: bytes, opening: str) -> None:
    """Write an export. It replaces only an earlier export of the same kind, which begins with the pattern
    `opening`.
    """
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            # A pipe or a device has nothing to lose, and cannot be read back.
            with open(path, "wb") as stream:
                stream.write(content)
            return
        with open(path, "a+b", opener=open_private) as output:
            output.seek(0)
            start = output.read(4096).decode(user_text.ENCODING, errors="replace").replace("\r\n", "\n")
            if start.strip() and not re.match(opening, start):
                message = f"{path} exists, and is not an earlier export of this kind."
                raise HarnessError(ErrorCode.CONFLICT, message, "Name another file.")
            output.truncate(0)
            output.write(content)
    except OSError as error:
        raise HarnessError(
            ErrorCode.INVALID_PARAMS, f"Cannot write {path}: {error.strerror}.", "Name another file."
        ) from error
