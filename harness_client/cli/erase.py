"""The `hctl erase` command, which removes a secret from everything that the daemon keeps."""

import sys

import click

from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.output import pluralize
from harness_protocol import user_text
from harness_protocol.erasing import MAX_VALUE_CHARS, EraseValue
from harness_protocol.errors import ErrorCode, HarnessError

_MAX_BYTES = 4 * MAX_VALUE_CHARS


@click.command()
@pass_invocation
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
        places = [pluralize(erased.records, "record"), pluralize(erased.files, "file")]
        lines = [f"Erased it from {', '.join(places)} and {pluralize(erased.backups, 'backup')}."]
        if erased.kept:
            lines.append(f"It stays where it is part of a path, an id or a key: {', '.join(erased.kept)}.")
        return "\n".join(lines)

    invocation.print(erased, as_text)


def _read_value() -> str:
    """Read the secret from a hidden prompt, or else from stdin as UTF-8 or UTF-16."""
    if sys.stdin.isatty():
        return str(click.prompt("The value (not shown)", hide_input=True, err=True))
    data = sys.stdin.buffer.read(_MAX_BYTES + 1)
    if len(data) > _MAX_BYTES:
        message = f"A value may have {MAX_VALUE_CHARS:,} characters."
        raise HarnessError(ErrorCode.TOO_LARGE, message, "Give one secret at a time.")
    try:
        return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else user_text.ENCODING)
    except UnicodeDecodeError:
        raise HarnessError(
            ErrorCode.INVALID_PARAMS, "The value is not UTF-8 text.", "Give it as it appears in the record."
        ) from None
