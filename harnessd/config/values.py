"""Kinds of value that several config files use. A description completes the sentence "Set it to ..."."""

import re
import shlex
from typing import Annotated

from msgspec import Meta

_UNIT_S = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = r"(\d{1,9}(?:\.\d+)?) ?(ms|s|m|h|d)"

_Argument = Annotated[str, Meta(pattern=r"^[^\x00]*$")]
_NonBlank = Annotated[str, Meta(pattern=r"^\s*[^\s\x00][^\x00]*$")]

Words = Annotated[list[_NonBlank], Meta(description='a list of texts, such as ["a", "b"]')]
Command = Annotated[
    _NonBlank | Annotated[list[_Argument], Meta(min_length=1)],
    Meta(description='a shell command, such as "make test", or a list of words, such as ["make", "test"]'),
]
Duration = Annotated[
    Annotated[str, Meta(pattern=rf"(?i)^(?=.*[1-9])(?:{_PART} ?)+$")] | Annotated[float, Meta(gt=0, le=1e9)],
    Meta(description='a duration, such as "90s", "10m" or "1h30m", or a number of seconds'),
]


def seconds(duration: Duration) -> float:
    if not isinstance(duration, str):
        return duration
    return sum(float(amount) * _UNIT_S[unit] for amount, unit in re.findall(_PART, duration.lower()))


def argv(command: Command) -> list[str]:
    """Return the arguments that start a command. A string runs in sh, and a list runs directly."""
    return ["/bin/sh", "-c", command] if isinstance(command, str) else command


def as_text(command: Command) -> str:
    return command if isinstance(command, str) else shlex.join(command)


def in_folder(folder: str, command: Command) -> str:
    """A shell command that runs `command` in a subfolder, and not at all if that folder is missing."""
    text = as_text(command)
    if folder == ".":
        return text
    if folder.startswith("-"):
        folder = f"./{folder}"
    if re.search(r"[;|&\n]", text.replace("&&", "")):
        return f"cd {shlex.quote(folder)} || exit; {text}"
    return f"cd {shlex.quote(folder)} && {text}"
