"""Finds out whether a runtime's program works here."""

import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from harnessd.execution import excerpts

_TIMEOUT_S = 30


class Unavailable(Exception):
    """A runtime cannot be used on this machine."""

    def __init__(self, reason: str, fix: str) -> None:
        super().__init__(reason)
        self.reason = reason
        self.fix = fix


def try_program(argv: Sequence[str], env: Mapping[str, str], fix: str, cwd: Path = Path("/")) -> str:
    """Run a command and return what it prints. Raises Unavailable, with `fix` if it fails. Does blocking I/O."""
    try:
        done = subprocess.run(
            argv,
            env=env,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TIMEOUT_S,
        )
    except OSError as error:
        raise Unavailable(f"{argv[0]}: {error.strerror}.", "Install it, or put it on your PATH.") from None
    except subprocess.TimeoutExpired:
        raise Unavailable(f"{argv[0]} did not answer within {_TIMEOUT_S} s.", fix) from None
    if done.returncode:
        raise Unavailable(excerpts.from_output(done.stderr, 500) or f"{argv[0]} failed.", fix)
    return done.stdout.strip()
