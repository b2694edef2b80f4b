"""The overlapping pieces that stand in for words, where spaces do not mark those."""

import re
from collections.abc import Sequence
from itertools import pairwise

from harnessd.memory.languages import roles

# These spell sounds, so two of their letters tell too little.
_SPELT_RUN = re.compile(f"([{roles.KATAKANA}]+)|[{roles.THAI_AND_NEIGHBOURS}]+")
_KATAKANA_LETTERS = 3
_THAI_LETTERS = 4
# Pieces of "-tion", "-ing" and "-ment", which unrelated loan words share.
_KATAKANA_ENDINGS = frozenset("ーショ ション ティン ィング リング メント".split())


def pairs(run: str) -> list[str]:
    return _pieces(run, 2)


def long_pieces(run: str) -> list[str]:
    """List the longer pieces of a run's Thai and katakana."""
    return [
        piece
        for spelt in _SPELT_RUN.finditer(run)
        for piece in _pieces(spelt[0], _KATAKANA_LETTERS if spelt[1] else _THAI_LETTERS)
        if piece not in _KATAKANA_ENDINGS
    ]


def telling(run: str) -> list[str]:
    """List the pieces by which a run in one script is best compared."""
    return long_pieces(run) or pairs(run)


def syllable_pairs(syllables: Sequence[str]) -> list[str]:
    """List the neighbouring syllables of Vietnamese."""
    return [f"{one}_{other}" for one, other in pairwise(map(roles.fold, syllables))]


def _pieces(run: str, length: int) -> list[str]:
    return [run[at : at + length] for at in range(len(run) - length + 1)]
