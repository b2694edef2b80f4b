"""Parses TOML in bounded time and memory. Use it for every TOML text that we did not write ourselves.

The parsers take memory that grows with the square of a dotted key's length, and about a kilobyte for each
table, so a small file could take gigabytes. One linear pass refuses such a text before they see it.
"""

import re
import tomllib
from typing import Any

MAX_KEY_PARTS = 32
MAX_TABLES = 50_000

# A string that is never closed ends with its line, or with the text. The parser then reports it.
_STRING_OR_COMMENT = re.compile(
    r'"""(?:[^"\\]++|\\.?|"(?!""))*+"{0,5}'
    r"|'''(?:[^']++|'(?!''))*+'{0,5}"
    r'|"(?:[^"\\\n]++|\\[^\n]?)*+"?'
    r"|'[^'\n]*+'?"
    r"|#[^\n]*+",
    re.DOTALL,
)
# Outside strings, a value holds at most one dot. So more dots between two separators are a key's.
_DEEP_KEY = re.compile(rf"\.(?:[^.=,\n\[\]]*+\.){{{MAX_KEY_PARTS - 1}}}")


class TooComplex(ValueError):
    """Raised for a text that may be valid TOML, but would cost too much to parse."""


def require_bounded(text: str) -> None:
    """Raise TooComplex if parsing the text would cost too much. Call it before a text is given to tomlkit."""
    structure = _STRING_OR_COMMENT.sub("", text)
    if _DEEP_KEY.search(structure):
        raise TooComplex(f"a key has more than {MAX_KEY_PARTS} dotted parts")
    if sum(structure.count(opener) for opener in ".[{") > MAX_TABLES:
        raise TooComplex(f"it has more than {MAX_TABLES:,} tables, lists and parts of keys")


def loads(text: str) -> dict[str, Any]:
    """Parse TOML. Raises ValueError for whatever cannot be parsed."""
    require_bounded(text)
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise ValueError("its lists or tables are nested too deeply") from None
