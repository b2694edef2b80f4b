"""Counts tokens without a tokenizer, and errs upwards. docs/benchmarks.md compares it with real ones."""

import re
from collections.abc import Callable

Counter = Callable[[str], int]

ESTIMATE = "estimate"

_CONSONANT = "[b-df-hj-np-tv-xz]"
# A syllable is one token, as is any other character. So words cost little, and hashes and code much.
_PIECE = re.compile(
    rf" ?(?:(?:[A-Z](?=[a-z]{{2}}))?{_CONSONANT}{{0,2}}[aeiouy]{{1,2}}{_CONSONANT}?|{_CONSONANT}{{1,2}}|[!-~])|.",
    re.DOTALL,
)


def estimate(text: str) -> int:
    """Estimate a text's tokens. Outside ASCII it counts bytes, which no byte-level tokenizer exceeds."""
    return _PIECE.subn("", text)[1] + len(text.encode(errors="replace")) - len(text)
