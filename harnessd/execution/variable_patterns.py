"""Matches the names of variables against the patterns of `pass_env` and `drop_env`."""

from collections.abc import Iterable
from fnmatch import fnmatchcase


def is_named(variable: str, patterns: Iterable[str]) -> bool:
    """Return whether any of the patterns, in which `*` stands for anything, matches a variable's name."""
    return any(fnmatchcase(variable, pattern.strip()) for pattern in patterns)
