"""Orders the candidates of a search. Pure.

A candidate's `base` is how well it matches the query, by words and by meaning. Its `score` adds what its kind's
structure says: the messages around it, or the file that it is in. docs/memory.md explains each signal, and
docs/benchmarks.md how they were weighted.
"""

import math
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from harnessd.memory import file_roles, terms
from harnessd.memory.cues import WORDING, Period, Trait
from harnessd.memory.index.catalog import ItemFacts
from harnessd.memory.index.layout import ShardId

# How many messages before and after a match count as its neighbours.
REACH = 2
_VECTOR_SHARE = 0.45
# So that the best of many poor similarities does not count as a perfect one.
_MIN_SIMILARITY_RANGE = 0.25
_MEMORY_BONUS = 0.1
_SOME_SIMILARITY = 0.2
_CHANCE_IN_OTHER_LANGUAGES = 0.35

# The weights for messages.
_ANSWERS_A_MATCH = 0.33  # of the match of a question just before it
_BY_DISTANCE = {1: 0.18, -2: 0.14, 2: 0.14}  # of a neighbour's match, by the difference of their seqs
_THREAD = 0.7  # of the best match in its thread
_SPEAKER = 0.47  # the query names who said it
_PERIOD = 0.9  # the query names when it was said
_LOG_LENGTH = 0.11
_LONG_ENOUGH_CHARS = 400
_ONLY_ASKS = -0.12  # it ends with a question
_TELLS_A_TIME = 0.11
_TELLS_WHEN_ASKED = 0.31  # it tells a time, and the query asks for one

# The weights for chunks. Those for the symbols that a query names are in `symbol_terms`.
_DEFINES_A_FUNCTION = 0.08
_DEFINES_A_TYPE = 0.14
_FILE = 0.9  # of its file's match, as a share of the best file's
_FILE_NAME = 0.42  # of the share of its file name's words that the query has
_FILE_DECAY = 0.6  # each further chunk of one file counts for this much of the one before
_BEST_OF_A_FILE = 5  # so many chunks make up the score of their file
_MIN_ABBREVIATION_CHARS = 3
# Factors for kinds of files, unless the query asks for that kind.
_NOT_CODE = 0.85
_ASIDE = 0.68
_INTERNAL = 0.92
_BY_FOLDER = {
    **dict.fromkeys("test tests __tests__ spec specs test_suite testdata fixtures".split(), _ASIDE),
    **dict.fromkeys("example examples sample samples bench benches benchmark benchmarks".split(), _ASIDE),
    **dict.fromkeys("vendor third_party compat legacy deprecated".split(), _ASIDE),
    **dict.fromkeys(("internal", "private"), _INTERNAL),
}
_MARKS_A_TEST = re.compile(r"/test_|[._](?:test|spec)\.|Tests?[./]")
_ASKS_FOR_PROSE = frozenset(terms.of_text("doc documentation readme guide changelog"))


@dataclass(slots=True)
class PossibleHit:
    """An item that may become a hit."""

    shard: ShardId
    entry: ItemFacts
    lexical: float = 0.0  # BM25
    similarity: float | None = None  # with the model's zero taken out; None without a vector
    path: str = ""  # a chunk's file
    defines: float = 0.0  # what it gains for defining symbols that the query names
    base: float = 0.0
    score: float = 0.0
    duplicates: int = 0  # how many other items have the same text


@dataclass(frozen=True)
class QueryIntent:
    """What ranking knows of the query."""

    text: str
    terms: Collection[str]
    speakers: Collection[str]  # those of the terms that name a speaker
    periods: Sequence[Period]
    asks_when: bool


def fusion(
    best_lexical: float, best_similarity: float, mean_similarity: float
) -> Callable[[float, float | None], float]:
    """Make the function that joins an item's two scores into its `base`, from 0 to 1.

    An item with no vector stands on its words alone, and so loses nothing.
    """
    span = max(best_similarity - mean_similarity, _MIN_SIMILARITY_RANGE)

    def fused(lexical: float, similarity: float | None) -> float:
        words = lexical / best_lexical if lexical else 0.0
        if similarity is None:
            return words
        return (1 - _VECTOR_SHARE) * words + _VECTOR_SHARE * max(0.0, similarity - mean_similarity) / span

    return fused


def rank(candidates: Sequence[PossibleHit], intent: QueryIntent) -> list[PossibleHit]:
    """Return the candidates best first, with one for each text.

    Structure orders the candidates of one kind. Between kinds, only the match itself counts, so each kind's
    scores are scaled to its best `base`.
    """
    for kind, score in (("message", _score_messages), ("memory", _score_memories), ("chunk", _score_chunks)):
        of_kind = [candidate for candidate in candidates if candidate.shard.kind == kind]
        if not of_kind:
            continue
        score(of_kind, intent)
        best = max(candidate.base for candidate in of_kind)
        if kind == "memory":
            best += _MEMORY_BONUS
        scale = best / max(1e-9, *(candidate.score for candidate in of_kind))
        for candidate in of_kind:
            candidate.score *= scale
    return _merge_duplicates(sorted(candidates, key=_order))


def _merge_duplicates(ordered: Sequence[PossibleHit]) -> list[PossibleHit]:
    """Keep the first candidate for each text, and count the others in its `duplicates`."""
    kept: dict[int, PossibleHit] = {}
    for candidate in ordered:
        first = kept.setdefault(candidate.entry.unit, candidate)
        if first is candidate:
            continue
        if candidate.shard.kind == "memory" and first.shard.kind != "memory":
            # The memory takes the other's place, since only it can tell that the text is stale.
            candidate.score = first.score
            candidate.duplicates = first.duplicates + 1
            kept[candidate.entry.unit] = candidate
        elif not _are_parts_of_one_record(first, candidate):
            first.duplicates += 1
    return list(kept.values())


def _are_parts_of_one_record(one: PossibleHit, other: PossibleHit) -> bool:
    if one.shard != other.shard or one.shard.kind == "chunk":
        return False
    return one.entry.grp == other.entry.grp and one.entry.seq == other.entry.seq


def _order(candidate: PossibleHit) -> tuple[float, int, str, int, int]:
    """Return the key that sorts the best first and, of equals, the latest."""
    entry = candidate.entry
    return -round(candidate.score, 6), -entry.at, candidate.path, -entry.seq, entry.position


def _score_memories(candidates: Sequence[PossibleHit], intent: QueryIntent) -> None:
    for candidate in candidates:
        candidate.score = candidate.base


def _score_messages(candidates: Sequence[PossibleHit], intent: QueryIntent) -> None:
    """Score each message by its own match, that of the messages around it, its length and its wording."""
    # The best match of each message, of each one with a question, and of each thread.
    bases: dict[tuple[int, int], float] = {}
    questions: dict[tuple[int, int], float] = {}
    threads: dict[int, float] = {}
    for candidate in sorted(candidates, key=lambda candidate: candidate.base):
        entry = candidate.entry
        threads[entry.grp] = bases[entry.grp, entry.seq] = candidate.base
        if entry.traits & Trait.HAS_A_QUESTION.value:
            questions[entry.grp, entry.seq] = candidate.base
    speakers = {candidate.entry.title for candidate in candidates}
    named_speakers = {
        speaker for speaker in speakers if any(term in intent.speakers for term in terms.of_text(speaker))
    }
    by_traits = [_weigh_traits(Trait(bits), intent) for bits in range(WORDING + 1)]

    best_match = candidates[0]
    best_key = (-1.0, 0, 0)
    for candidate in candidates:
        _, _, thread, seq, _, at, chars, traits, speaker = candidate.entry
        own = candidate.base
        if speaker in named_speakers:
            own += _SPEAKER
        if intent.periods:
            own += _PERIOD * max(period.nearness(at) for period in intent.periods)
        around = _THREAD * threads[thread] + _ANSWERS_A_MATCH * questions.get((thread, seq - 1), 0.0)
        for distance, weight in _BY_DISTANCE.items():
            around += weight * bases.get((thread, seq + distance), 0.0)
        length = _LOG_LENGTH * math.log1p(min(chars, _LONG_ENOUGH_CHARS) / 20)
        candidate.score = max(0.0, own + around + length + by_traits[traits & WORDING])
        if (own, at, seq) > best_key:
            best_match = candidate
            best_key = (own, at, seq)
    # Whatever its neighbours gain from it, the best match itself comes first.
    best_match.score = 1.001 * max(candidate.score for candidate in candidates)


def _weigh_traits(traits: Trait, intent: QueryIntent) -> float:
    weight = 0.0
    if Trait.TELLS_A_TIME in traits:
        weight += _TELLS_A_TIME
        if intent.asks_when:
            weight += _TELLS_WHEN_ASKED
    if Trait.ENDS_WITH_A_QUESTION in traits:
        weight += _ONLY_ASKS
    return weight


def _score_chunks(candidates: Sequence[PossibleHit], intent: QueryIntent) -> None:
    """Score each chunk by its own match and its file's. Further chunks of one file count for less and less."""
    by_file: Mapping[str, list[PossibleHit]] = defaultdict(list)
    for candidate in sorted(candidates, key=_own_score, reverse=True):
        by_file[candidate.path].append(candidate)
    file_matches = {
        path: sum(chunk.base * _FILE_DECAY**place for place, chunk in enumerate(chunks[:_BEST_OF_A_FILE]))
        for path, chunks in by_file.items()
    }
    best_file_match = max(1e-9, *file_matches.values())
    naming = _Naming(intent)
    for path, chunks in by_file.items():
        facts = _analyse_path(path)
        file_score = _FILE * file_matches[path] / best_file_match + _FILE_NAME * naming.share_of(facts)
        weight = math.prod(factor for factor, asking in facts.factors if asking.isdisjoint(intent.terms))
        seen: set[int] = set()
        for chunk in chunks:
            chunk.score = weight * (_own_score(chunk) + file_score) * _FILE_DECAY ** len(seen)
            seen.add(chunk.entry.unit)


def _own_score(chunk: PossibleHit) -> float:
    score = chunk.base + chunk.defines
    if chunk.entry.traits & Trait.DEFINES_A_TYPE.value:
        return score + _DEFINES_A_TYPE
    if chunk.entry.traits & Trait.DEFINES_A_FUNCTION.value:
        return score + _DEFINES_A_FUNCTION
    return score


class _PathFacts(NamedTuple):
    """What ranking reads from a file's path."""

    whole_name: str  # the term of its name, run together
    name_parts: Sequence[str]
    factors: Sequence[tuple[float, frozenset[str]]]  # each with the terms that ask for such a file


@lru_cache(maxsize=4096)
def _analyse_path(path: str) -> _PathFacts:
    folder, name = posixpath.split(posixpath.splitext(path)[0])
    if name in ("__init__", "index", "mod"):
        name = posixpath.basename(folder)
    # For each factor, the first part of the path that calls for it.
    marks: dict[float, str] = {}
    for part in path.split("/")[:-1]:
        if part in _BY_FOLDER:
            marks.setdefault(_BY_FOLDER[part], part)
    if _ASIDE not in marks:
        test_mark = _MARKS_A_TEST.search(f"/{path}")
        if test_mark:
            marks[_ASIDE] = test_mark[0]
    factors = [(factor, _terms_of(mark)) for factor, mark in marks.items()]
    if not file_roles.is_code(path):
        factors.append((_NOT_CODE, _ASKS_FOR_PROSE))
    whole = terms.of_text(re.sub(r"\W", "", name))
    return _PathFacts(whole[0] if whole else "", terms.of_parts(name), factors)


@lru_cache(maxsize=64)
def _terms_of(mark: str) -> frozenset[str]:
    return frozenset(terms.of_text(mark))


class _Naming:
    """Tells how much of a file's name a query has, also where one of them abbreviates or joins words."""

    def __init__(self, intent: QueryIntent) -> None:
        self._terms = intent.terms
        self._joined = {*intent.terms, *terms.of_neighbours(intent.text)}
        self._long_terms = tuple(term for term in intent.terms if len(term) >= _MIN_ABBREVIATION_CHARS)
        self._starts = {
            term[:end] for term in self._long_terms for end in range(_MIN_ABBREVIATION_CHARS, len(term))
        }

    def share_of(self, path: _PathFacts) -> float:
        if path.whole_name in self._joined:
            return 1.0
        named = [
            part
            for part in path.name_parts
            if part in self._terms or part in self._starts or part.startswith(self._long_terms)
        ]
        return len(named) / max(1, len(path.name_parts))


def is_relevant(kind: str, coverage: float, similarity: float | None) -> bool:
    """Whether a hit may be put into a prompt unasked. It takes many of the words, the meaning, or some of both."""
    if similarity is None:
        # Among many chunks, some share a word or two with any query.
        return coverage >= (0.6 if kind == "chunk" else 0.25)
    return coverage >= 0.6 or similarity >= 0.4 or (coverage >= 0.2 and similarity >= _SOME_SIMILARITY)


def similarity_beyond_chance(similarity: float, to_empty_talk: float) -> float | None:
    """Put a multilingual model's similarity, where a text is not English, on the scale that `is_relevant` expects.

    Unrelated texts are more alike there, and above all when the query is like talk about nothing. Shared words are
    also surer than the model, so a low similarity does not count against a hit: it is None.
    """
    chance = min(0.9, max(_CHANCE_IN_OTHER_LANGUAGES, to_empty_talk))
    rescaled = (similarity - chance) / (1 - chance)
    return rescaled if rescaled >= _SOME_SIMILARITY else None
