"""Weighs a query's words against the shards that it is for: how rare each is, and in which forms they have it."""

import heapq
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import islice

from harnessd.memory import query_terms
from harnessd.memory.cues import Trait
from harnessd.memory.index.shard import ShardView
from harnessd.memory.languages import detection, stemming
from harnessd.memory.languages.detection import ENGLISH
from harnessd.memory.query_terms import Weight

# Rarity is reckoned as if there were this many more items, or in a small project no word would be rare.
UNSEEN_ITEMS = 100
_MAX_READ_TERMS = 512
_MAX_TERMS_WITH_FORMS = 24
_MAX_FORMS = 8
# A long prompt is covered by an item that has this many of its rarest words.
_COVERED_TERMS = 8
# The rarity of a word that one item in fifty has. A query of one commoner word covers nothing in full.
_LEAST_TELLING = 3.9
# Other languages have no table of irregular forms, and often no model. So n words are covered by n to this power.
_COVERED_POWER = 0.65
# With this share of items in other languages, a query that shows no language is not taken for English.
_OFTEN_NOT_ENGLISH = 0.25

# Makes the context in which a shard is read, which deals with any damage.
Guard = Callable[[ShardView], AbstractContextManager[object]]


@dataclass(frozen=True)
class WeighedQuery:
    """A query's terms, and what some shards hold of them."""

    language: str
    is_surely_not_english: bool
    words: Mapping[str, Weight]  # by term
    forms: Mapping[str, Mapping[str, float]]  # a term's other forms, each with its likeness
    counts: Mapping[str, int]  # how many items have a term, in any of its forms
    size: int  # how many items there are

    def rarity(self, term: str) -> float:
        """Return BM25's weight of one of the query's terms."""
        count = min(self.counts[term], self.size)
        return math.log(1 + (self.size - count + 0.5) / (count + 0.5))

    def weights(self, limit: int, also: Collection[str] = ()) -> dict[str, float]:
        """Weigh the best of the terms that some item has, or that are in `also`, and their forms."""
        present = {
            term: self.rarity(term) * weight.in_an_item
            for term, weight in self.words.items()
            if self.counts[term] or term in also
        }
        weights = {term: present[term] for term in heapq.nlargest(limit, present, present.__getitem__)}
        for term in list(weights):
            for form, likeness in self.forms.get(term, {}).items():
                weights.setdefault(form, likeness * present[term])
        return weights

    def full_coverage(self, without: Collection[str]) -> float:
        """Return the lexical score at which an item covers the query in full."""
        score = words = 0.0
        for term in sorted(self.words.keys() - without, key=lambda term: (-self.rarity(term), term)):
            if words < _COVERED_TERMS:
                score += self.rarity(term) * self.words[term].in_the_query
                words += self.words[term].in_the_query
        if self.language != ENGLISH and words > 1:
            score *= words**_COVERED_POWER / words
        return max(score, _LEAST_TELLING)


def weigh_query(views: Sequence[ShardView], query: str, guard: Guard) -> WeighedQuery:
    """Does blocking I/O."""
    guess = detection.guess(query)
    language = _choose_language(guess, views)
    words = dict(islice(query_terms.weigh(query, language).items(), _MAX_READ_TERMS))
    forms = _find_forms(views, words, language, guard)
    counts = dict.fromkeys([*words, *(form for found in forms.values() for form in found)], 0)
    for view in views:
        with guard(view):
            _add_frequencies(view, counts)
    totals = {term: sum(counts[form] for form in (term, *forms.get(term, ()))) for term in words}
    size = UNSEEN_ITEMS + sum(map(_count_items, views))
    return WeighedQuery(language, guess.is_not_english, words, forms, totals, size)


def _choose_language(guess: detection.Guess, views: Sequence[ShardView]) -> str:
    """Choose the language in which to read a query. If it is too short to tell, the project's own words decide."""
    if guess.is_sure:
        return guess.language
    written = [view for view in views if view.shard.kind != "chunk"]
    if sum(map(_count_not_english, written)) <= _OFTEN_NOT_ENGLISH * sum(map(_count_items, written)):
        return ENGLISH
    return detection.UNLISTED if guess.language == ENGLISH else guess.language


def _find_forms(
    views: Sequence[ShardView], words: Mapping[str, Weight], language: str, guard: Guard
) -> dict[str, dict[str, float]]:
    """Find the other forms that the shards have of a query's weightiest terms, each with its likeness."""
    if language == ENGLISH:
        return {}
    weightiest = heapq.nlargest(_MAX_TERMS_WITH_FORMS, words, words.__getitem__)
    starts = {term: tuple(stemming.starts_of_forms(term, language)) for term in weightiest}
    all_starts = tuple({start for found in starts.values() for start in found})
    if not all_starts:
        return {}
    known: set[str] = set()
    for view in views:
        in_overlay = {term for recent in view.overlay for term in recent.terms}
        known.update(term for term in in_overlay if term.startswith(all_starts))
        with guard(view):
            # The names in code are English, and their likeness to a word of the query is chance.
            if view.edition and (view.shard.kind != "chunk" or view.edition.lexical_reader.not_english):
                for start in all_starts:
                    known.update(view.edition.lexical_reader.terms_starting(start))
    others = sorted(known - words.keys())
    forms = {}
    for term in weightiest:
        alike = {
            other: stemming.likeness(term, other, language)
            for other in others
            if other.startswith(starts[term])
        }
        best = heapq.nlargest(_MAX_FORMS, alike, alike.__getitem__)
        forms[term] = {form: alike[form] for form in best if alike[form]}
    return forms


def _count_items(view: ShardView) -> int:
    if view.edition:
        return len(view.overlay) + view.edition.lexical_reader.size
    return len(view.overlay)


def _count_not_english(view: ShardView) -> int:
    count = len([recent for recent in view.overlay if recent.item.traits & Trait.IS_NOT_ENGLISH.value])
    if view.edition:
        count += view.edition.lexical_reader.not_english
    return count


def _add_frequencies(view: ShardView, counts: dict[str, int]) -> None:
    """Add, to each term's count, the number of the shard's items that have it."""
    for recent in view.overlay:
        for term in recent.terms.keys() & counts.keys():
            counts[term] += 1
    if view.edition:
        for term in counts:
            counts[term] += view.edition.lexical_reader.frequency(term)
