"""Files that a command reads or writes for the user."""

from typing import IO

import click

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.paths import open_private

TEXT_FILE = click.File(encoding="utf-8-sig")


def read(file: IO[str], max_chars: int) -> str:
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


def write_export(path: str, content: bytes, mark: bytes) -> None:
    """It replaces only an earlier export, which has `mark` near its start."""
    try:
        with open(path, "a+b", opener=open_private) as output:
            output.seek(0)
            if (start := output.read(4096)).strip() and mark not in start:
                message = f"{path} exists, and is not an earlier export."
                raise HarnessError(ErrorCode.CONFLICT, message, "Name another file.")
            output.truncate(0)
            output.write(content)
    except OSError as error:
        raise HarnessError(
            ErrorCode.INVALID_PARAMS, f"Cannot write {path}: {error.strerror}.", "Name another file."
        ) from error
