"""Weighs the terms of a query. Pure.

In English a model judges the meaning, and every word but a stop word counts alike. In other languages the words must
often do alone, so each counts for as much as it tells of the subject.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from harnessd.memory import terms
from harnessd.memory.languages import roles, stemming, word_pieces
from harnessd.memory.languages.detection import ENGLISH
from harnessd.memory.languages.roles import Role, Word

_BY_ROLE = {Role.SUBJECT: 1.0, Role.WORK: 0.5, Role.PLAIN: 0.1}
# What a lone character or syllable counts for, where most words have two.
_HALF_A_WORD = 0.3
# Enough to order a search's hits, and too little to make one relevant.
_TRACE = 0.03
# In Thai, Korean and katakana.
_LETTERS_IN_A_WORD = 6
_PIECES_IN_A_WORD = 2.5
_IS_UNSPACED = re.compile(f"[{roles.UNSPACED}]").match
_IS_HAN = re.compile(f"[{roles.HAN}]").match


class Weight(NamedTuple):
    """How much a term counts, in words.

    The two differ where terms overlap: four Chinese characters make three pairs, but only two words.
    """

    in_an_item: float  # towards the score of an item that has it
    in_the_query: float  # towards the score at which an item covers the whole query


_ONE_WORD = Weight(1.0, 1.0)


def weigh(query: str, language: str) -> dict[str, Weight]:
    """Return a query's terms, in order."""
    plain = terms.of_query(query)
    if language == ENGLISH:
        return dict.fromkeys(plain, _ONE_WORD)
    words = roles.words_of(query, language)
    weights: dict[str, Weight] = {}
    for term, weight in _of_syllables(words) if language == "vi" else _of_words(words, language):
        weights[term] = max(weight, weights.get(term, weight))
    # A word list may have cut through a word, and a query may have nothing but function words.
    traces = [term for term in plain if not weights or _IS_UNSPACED(term)]
    return weights | {term: Weight(_TRACE, 0.0) for term in traces if term not in weights}


def _of_words(words: Sequence[Word], language: str) -> Iterator[tuple[str, Weight]]:
    for word in words:
        if (
            word.role == Role.FUNCTION
            or terms.is_stop_word(word.text)
            or stemming.is_stop_word(word.text, language)
        ):
            continue
        weight = _BY_ROLE[word.role]
        if _IS_UNSPACED(word.text):
            yield from _of_unspaced(word.text, weight)
        else:
            found = terms.of_text(word.text)
            # An identifier is one word, however many parts it has.
            for position, term in enumerate(found):
                share = weight / max(1, len(found) - 1) if position else weight
                yield term, Weight(share, share / min(2, len(found)))


def _of_unspaced(run: str, weight: float) -> Iterator[tuple[str, Weight]]:
    if len(run) == 1:
        yield run, Weight(_HALF_A_WORD * weight, _HALF_A_WORD * weight)
        return
    pieces = word_pieces.telling(run)
    if _IS_HAN(run):
        words = len(run) / 2
        pieces_in_a_word = 1.0
    else:
        words = max(1.0, len(run) / _LETTERS_IN_A_WORD)
        pieces_in_a_word = min(len(pieces) / words, _PIECES_IN_A_WORD)
    for piece in pieces:
        yield piece, Weight(weight / pieces_in_a_word, weight * words / len(pieces))


def _of_syllables(words: Sequence[Word]) -> Iterator[tuple[str, Weight]]:
    """Weigh Vietnamese, where two syllables together tell far more than either does."""
    for word in words:
        if word.role != Role.FUNCTION:
            weight = _BY_ROLE[word.role]
            # A name from code is a whole word.
            is_a_name = word.text.isascii() and len(word.text) > 5
            for term in terms.of_text(word.text):
                yield term, Weight(weight if is_a_name else weight / 5, weight if is_a_name else weight / 2)
    for one, other in pairwise(words):
        if one.role == other.role == Role.SUBJECT:
            for term in word_pieces.syllable_pairs([one.text, other.text]):
                yield term, Weight(0.8, 0.0)
