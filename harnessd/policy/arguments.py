"""Finds options, operands and hosts among a command's arguments, without knowing the program."""

import re
from collections.abc import Sequence
from urllib.parse import urlsplit

Words = Sequence[str]

_OPTION_WITH_VALUE = re.compile(r"--[^=]+=(.+)|-[a-zA-Z]+?([/.~].+)|-[a-zA-Z]*?[ft](.+)")


def has_option(arguments: Words, options: str) -> bool:
    """Whether any of `options`, which spaces separate, is among the arguments.

    A short option may be in a cluster such as `-rf`, and a long one may be abbreviated.
    """
    letters = {option[1] for option in options.split() if len(option) == 2}
    for word in arguments:
        name = word.partition("=")[0]
        if re.match(r"--\w", word) and any(option.startswith(name) for option in options.split()):
            return True
        if re.match(r"-\w", word) and letters & set(word):
            return True
    return False


def find_operands(arguments: Words) -> list[str]:
    """Return the arguments that are not options. After `--`, none is an option."""
    end = len(arguments)
    if "--" in arguments:
        end = arguments.index("--")
    return [*(word for word in arguments[:end] if not word.startswith("-")), *arguments[end + 1 :]]


def find_option_values(arguments: Words) -> list[str]:
    """Return what may be a path in each option such as `--file=x` or `-fx`."""
    values = []
    for word in arguments:
        match = _OPTION_WITH_VALUE.fullmatch(word)
        if match:
            values.append(match[1] or match[2] or match[3])
    return values


def host_of(address: str) -> str:
    """Return the host of a URL, which needs no scheme, or "" if it has none."""
    if "://" not in address:
        address = f"//{address}"
    try:
        return (urlsplit(address).hostname or "").rstrip(".")
    except ValueError:
        return ""
