"""Weighs whether a message is worth putting into a prompt unasked. Pure.

The more a project holds, the more of it matches any prompt by chance. A word that one item in a hundred has is worth
ln(100), and the worths of shared words add up. Among N items and with a prompt of n words, chance alone reaches about
ln(N * n), so that is the bar. The user's own words get in below it, and what an agent wrote must clear it.
"""

import math
import re
import statistics
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

from harness_protocol.recall import Hit
from harnessd.memory import ranking, terms
from harnessd.memory.statements import common_words
from harnessd.memory.statements.prompts import Prompt

_BAR_FOR_THE_USER = -2.5
_BAR_FOR_AN_AGENT = 1.5
_BAR_FOR_A_QUESTION = -2.0
_FEW_ITEMS = 6
# Two links to one site share many words, which say nothing.
_LINK = re.compile(r"https?://\S+")
_EVERYDAY_WEIGHT = 0.3
# What each unit of similarity is worth, above the middle hit's.
_SIMILARITY_WORTH = 20
_LEAST_CHANCE_SIMILARITY = 0.2
# An answer to a question often lacks its words. It needs this share of the best hit's score.
_NEAR_THE_BEST = 0.65
# For a question, a message with this much is on the subject, even below the floor.
_HALF_COVERED = 0.45
_SOME_COVERAGE, _SOME_SIMILARITY = 0.15, 0.27


class Rarities(NamedTuple):
    """The worth of each of a query's terms, and the number of items that it was reckoned from."""

    by_term: Mapping[str, float]
    size: int
    words: float  # how many words the query has
    language: str


class Relevance:
    """Judges the hits of one search."""

    def __init__(self, query: str, prompt: Prompt, hits: Sequence[Hit], rarities: Rarities) -> None:
        self._prompt = prompt
        self._language = rarities.language
        self._is_filler = terms.is_filler(query)
        self._rarities = rarities.by_term
        self._worths = {
            term: worth * _EVERYDAY_WEIGHT if term in _everyday_terms() else worth
            for term, worth in rarities.by_term.items()
        }
        self._bar = math.log(rarities.size * max(1, rarities.words))
        self._least_telling = math.log(rarities.size / _FEW_ITEMS)
        if prompt.asks_a_fact:
            self._bar += _BAR_FOR_A_QUESTION
        similarities = [hit.similarity or 0.0 for hit in hits]
        self._chance_similarity = _LEAST_CHANCE_SIMILARITY
        if len(similarities) >= 8:
            self._chance_similarity = max(_LEAST_CHANCE_SIMILARITY, statistics.median(similarities))
        on_the_subject = [hit.score for hit in hits if hit.kind == "message" and self.is_on_the_subject(hit)]
        self._best_score = max(on_the_subject, default=math.inf)

    def is_on_the_subject(self, hit: Hit) -> bool:
        is_half_covered = hit.coverage >= _HALF_COVERED
        is_somewhat_both = hit.coverage >= _SOME_COVERAGE and (hit.similarity or 0.0) >= _SOME_SIMILARITY
        return self.is_above_the_floor(hit) or is_half_covered or is_somewhat_both

    def is_above_the_floor(self, hit: Hit) -> bool:
        return not self._is_filler and ranking.is_relevant(hit.kind, hit.coverage, hit.similarity)

    def may_answer_the_question(self, hit: Hit) -> bool:
        """Whether the prompt asks for a fact, some message is on its subject, and this one ranks nearly as high."""
        return (
            self._prompt.asks_a_fact
            and hit.kind == "message"
            and hit.score >= _NEAR_THE_BEST * self._best_score
        )

    def worth(self, text: str) -> float:
        """Add up the worths of the query's words that a text has."""
        return sum(self._worths[term] for term in self._shared(text))

    def is_telling(self, text: str) -> bool:
        """Whether the words that a text shares with the query are so rare that few items have them."""
        return sum(self._rarities[term] for term in self._shared(text)) >= self._least_telling

    def _shared(self, text: str) -> list[str]:
        return sorted(self._worths.keys() & set(terms.of_item(_LINK.sub(" ", text), self._language)))

    def is_beyond_chance(self, hit: Hit, passage: str, *, is_the_users: bool) -> bool:
        likeness = max(0.0, (hit.similarity or 0.0) - self._chance_similarity)
        bar = self._bar + (_BAR_FOR_THE_USER if is_the_users else _BAR_FOR_AN_AGENT)
        return self.worth(passage) + _SIMILARITY_WORTH * likeness >= bar


@cache
def _everyday_terms() -> frozenset[str]:
    return frozenset(terms.of_text(common_words.EVERYDAY_WORDS))
