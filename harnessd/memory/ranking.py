"""Orders candidates. Pure. docs/memory.md explains each signal, and docs/benchmarks.md how they were weighted."""

import math
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from harnessd.memory import terms
from harnessd.memory.cues import Period, Trait
from harnessd.memory.index.catalog import ItemFacts
from harnessd.memory.index.layout import ShardId

REACH = 2
_VECTOR_SHARE = 0.45
# So that the best of many poor similarities does not count as a perfect one.
_MIN_SIMILARITY_RANGE = 0.25
_MEMORY_BONUS = 0.1

_ANSWERS_A_MATCH = 0.33
_BY_DISTANCE = {1: 0.18, -2: 0.14, 2: 0.14}
_THREAD = 0.7
_SPEAKER = 0.47
_PERIOD = 0.9
_LOG_LENGTH = 0.11
_LONG_ENOUGH_CHARS = 400
_ONLY_ASKS = -0.12
_TELLS_A_TIME = 0.11
_TELLS_WHEN_ASKED = 0.31

_DEFINES = 0.5
_FILE_NAME = 0.45
_FILE_DECAY = 0.6
_BEST_OF_A_FILE = 5
_ASIDE = 0.7
_IS_ASIDE = re.compile(
    r"(?:^|/)(?:tests?|__tests__|examples?|fixtures|vendor)/|(?:^|/)test_|[._](?:test|spec)\."
)


@dataclass(slots=True)
class Candidate:
    """`similarity` has the model's zero taken out, and is None without a vector. An overlay's has no number."""

    shard: ShardId
    entry: ItemFacts
    lexical: float = 0.0
    similarity: float | None = None
    path: str = ""
    defines: bool = False
    base: float = 0.0
    score: float = 0.0
    duplicates: int = 0


@dataclass(frozen=True)
class QueryIntent:
    """`speakers` are those of the query's terms that name one."""

    terms: Collection[str]
    speakers: Collection[str]
    periods: Sequence[Period]
    asks_when: bool


def fusion(
    best_lexical: float, best_similarity: float, mean_similarity: float
) -> Callable[[float, float | None], float]:
    """Both scores go to 0..1. An item with no vector stands on its words alone, and so loses nothing."""
    span = max(best_similarity - mean_similarity, _MIN_SIMILARITY_RANGE)

    def fused(lexical: float, similarity: float | None) -> float:
        words = lexical / best_lexical if lexical else 0.0
        if similarity is None:
            return words
        return (1 - _VECTOR_SHARE) * words + _VECTOR_SHARE * max(0.0, similarity - mean_similarity) / span

    return fused


def rank(candidates: Sequence[Candidate], intent: QueryIntent) -> list[Candidate]:
    """Best first, with one candidate for each text. Structure orders each kind; the match itself orders kinds."""
    for kind, score in (("message", _score_messages), ("memory", _score_memories), ("chunk", _score_chunks)):
        if own := [candidate for candidate in candidates if candidate.shard.kind == kind]:
            score(own, intent)
            best = max(candidate.base for candidate in own) + _MEMORY_BONUS * (kind == "memory")
            scale = best / max(1e-9, *(candidate.score for candidate in own))
            for candidate in own:
                candidate.score *= scale
    kept: dict[int, Candidate] = {}
    for candidate in sorted(candidates, key=_order):
        first = kept.setdefault(candidate.entry.unit, candidate)
        if candidate.shard.kind == "memory" != first.shard.kind:
            # Only the memory can tell that the text is stale.
            candidate.score, candidate.duplicates = first.score, first.duplicates
            kept[candidate.entry.unit], first, candidate = candidate, candidate, first
        is_copy = first.entry[2:4] != candidate.entry[2:4] or first.shard != candidate.shard
        first.duplicates += is_copy or (first is not candidate and candidate.shard.kind == "chunk")
    return list(kept.values())


def _order(candidate: Candidate) -> tuple[float, int, str, int, int]:
    """Of equals, the latest comes first."""
    entry = candidate.entry
    return -round(candidate.score, 6), -entry.at, candidate.path, -entry.seq, entry.position


def _score_memories(candidates: Sequence[Candidate], intent: QueryIntent) -> None:
    for candidate in candidates:
        candidate.score = candidate.base


def _score_messages(candidates: Sequence[Candidate], intent: QueryIntent) -> None:
    bases: dict[tuple[int, int], float] = {}
    questions: dict[tuple[int, int], float] = {}
    threads: dict[int, float] = {}
    for candidate in sorted(candidates, key=lambda candidate: candidate.base):
        entry = candidate.entry
        threads[entry.grp] = bases[entry.grp, entry.seq] = candidate.base
        if entry.traits & Trait.HAS_A_QUESTION.value:
            questions[entry.grp, entry.seq] = candidate.base
    named = {
        title
        for title in {c.entry.title for c in candidates}
        if any(t in intent.speakers for t in terms.of_text(title))
    }
    by_traits = [
        _ONLY_ASKS * (Trait.ENDS_WITH_A_QUESTION in traits)
        + (_TELLS_A_TIME + _TELLS_WHEN_ASKED * intent.asks_when) * (Trait.TELLS_A_TIME in traits)
        for traits in map(Trait, range(2 ** len(Trait)))
    ]
    direct, best_direct = candidates[0], (-1.0, 0, 0)
    for candidate in candidates:
        _, _, thread, seq, _, at, chars, traits, speaker = candidate.entry
        own = candidate.base + _SPEAKER * (speaker in named)
        if intent.periods:
            own += _PERIOD * max(period.nearness(at) for period in intent.periods)
        around = _THREAD * threads[thread] + _ANSWERS_A_MATCH * questions.get((thread, seq - 1), 0.0)
        for distance, weight in _BY_DISTANCE.items():
            around += weight * bases.get((thread, seq + distance), 0.0)
        length = _LOG_LENGTH * math.log1p(min(chars, _LONG_ENOUGH_CHARS) / 20)
        candidate.score = max(0.0, own + around + length + by_traits[traits])
        if (own, at, seq) > best_direct:
            direct, best_direct = candidate, (own, at, seq)
    # Whatever its neighbours gain from it, the best match itself comes first.
    direct.score = 1.001 * max(candidate.score for candidate in candidates)


def _score_chunks(candidates: Sequence[Candidate], intent: QueryIntent) -> None:
    by_file: Mapping[str, list[Candidate]] = defaultdict(list)
    for candidate in sorted(candidates, key=lambda candidate: -candidate.base - _DEFINES * candidate.defines):
        by_file[candidate.path].append(candidate)
    priors = {
        path: sum(chunk.base * _FILE_DECAY**place for place, chunk in enumerate(chunks[:_BEST_OF_A_FILE]))
        for path, chunks in by_file.items()
    }
    best_prior = max(1e-9, *priors.values())
    for path, chunks in by_file.items():
        name, aside = _read_path(path)
        shared = priors[path] / best_prior + _FILE_NAME * sum(term in intent.terms for term in name) / max(
            1, len(name)
        )
        weight = _ASIDE if aside and not any(term in intent.terms for term in aside) else 1.0
        seen: set[int] = set()
        for chunk in chunks:
            chunk.score = weight * (chunk.base + _DEFINES * chunk.defines + shared) * _FILE_DECAY ** len(seen)
            seen.add(chunk.entry.unit)


@lru_cache(maxsize=4096)
def _read_path(path: str) -> tuple[list[str], list[str]]:
    """The terms of a file's name, and of what marks it as a test, an example or the like."""
    folder, name = posixpath.split(posixpath.splitext(path)[0])
    words = terms.of_text(
        re.sub(r"[_-]", " ", posixpath.basename(folder) if name in ("__init__", "index", "mod") else name)
    )
    aside = _IS_ASIDE.search(path)
    return words, terms.of_text(aside[0]) if aside else []


def is_relevant(kind: str, coverage: float, similarity: float | None) -> bool:
    """The floor for what is put into a prompt unasked. It takes many of the words, or the meaning, or some of both."""
    if similarity is None:
        # Among many chunks, some share a word or two with any query.
        return coverage >= (0.6 if kind == "chunk" else 0.25)
    return coverage >= 0.6 or similarity >= 0.4 or (coverage >= 0.2 and similarity >= 0.2)
