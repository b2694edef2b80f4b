import sys

import click

from harness_client.cli.invocation import Invocation, invoked
from harness_client.cli.output import counted
from harness_protocol.erasing import MAX_VALUE_CHARS, EraseValue
from harness_protocol.errors import ErrorCode, HarnessError

_MAX_BYTES = 4 * MAX_VALUE_CHARS


@click.command()
@invoked
def erase(invocation: Invocation) -> None:
    """Remove a secret from everything that the daemon keeps.

    It reads the value on stdin, so that it is in no shell history, and asks for it on a terminal. The value goes
    from every record, log, index and automatic backup, in all projects. Your own files and git history stay as
    they are.

    \b
    Examples:
      hctl erase
      printenv OLD_TOKEN | hctl erase
    """
    erased = invocation.call(EraseValue(value=_read_value()))

    def as_text() -> str:
        places = [counted(erased.records, "record"), counted(erased.files, "file")]
        lines = [f"Erased it from {', '.join(places)} and {counted(erased.backups, 'backup')}."]
        if erased.kept:
            lines.append(f"It stays where it is part of a path, an id or a key: {', '.join(erased.kept)}.")
        return "\n".join(lines)

    invocation.print(erased, as_text)


def _read_value() -> str:
    if sys.stdin.isatty():
        return str(click.prompt("The value (not shown)", hide_input=True, err=True))
    data = sys.stdin.buffer.read(_MAX_BYTES + 1)
    if len(data) > _MAX_BYTES:
        message = f"A value may have {MAX_VALUE_CHARS:,} characters."
        raise HarnessError(ErrorCode.TOO_LARGE, message, "Give one secret at a time.")
    try:
        return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError:
        raise HarnessError(
            ErrorCode.INVALID_PARAMS, "The value is not UTF-8 text.", "Give it as it appears in the record."
        ) from None
