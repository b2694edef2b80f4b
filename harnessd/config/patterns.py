"""Patterns of paths, written as in .gitignore."""

import re
from collections.abc import Callable, Iterable

from pathspec import GitIgnoreSpec


def matcher(patterns: Iterable[str]) -> Callable[[str], bool]:
    """Return a function that says whether a path matches. Raises ValueError for a malformed pattern.

    Letter case is ignored, as some file systems ignore it.
    """
    # To git, `./src` and `.` match nothing, which nobody means.
    lines = (re.sub(r"^(!?)\./", r"\1/", pattern.strip().lower()) for pattern in patterns)
    spec = GitIgnoreSpec.from_lines("*" if line in (".", "/") else line for line in lines)
    return lambda path: spec.match_file(path.lower())
