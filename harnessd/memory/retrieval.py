"""Finds a query's candidates in the shards that it may see, and ranks them. It blocks."""

import heapq
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
from msgspec import Struct

from harnessd.memory import cues, ranking, terms
from harnessd.memory.cues import Period
from harnessd.memory.embedders import LoadedEmbedder
from harnessd.memory.index import lexical
from harnessd.memory.index.catalog import ItemFacts, ItemText
from harnessd.memory.index.layout import IndexDamaged, ShardId
from harnessd.memory.index.shard import Edition, ShardView
from harnessd.memory.index.vectors import Floats
from harnessd.memory.ranking import Candidate, QueryIntent
from harnessd.memory.threads import ThreadSpan

_CANDIDATES = 100
_SEEDS = 30
_IN_A_PERIOD = 60
_MAX_DURING = 2000
_MAX_ROUNDS = 4
_MAX_READ_TERMS = 512
_MAX_USED_TERMS = 32
# A long prompt is covered by an item that has this many of its rarest words.
_COVERED_TERMS = 8
# Rarity is reckoned as if there were this many more items, or in a small project no word would be rare.
_UNSEEN_ITEMS = 100
# The rarity of a word that one item in fifty has. A query of one commoner word covers nothing in full.
_LEAST_TELLING = 3.9
_TITLE_WEIGHT = 0.5
_SPEAKER_WEIGHT = 0.1
_MIN_SIMILARITY = 0.15
_K1, _B = 1.2, 0.75
_USUAL_LENGTH = 40
_DAY_S = 86400


class RankedItem(Struct):
    shard: ShardId
    entry: ItemFacts
    text: ItemText
    path: str
    score: float
    coverage: float
    similarity: float | None
    duplicates: int


class DamagedShard(Exception):
    def __init__(self, shard: ShardId, damage: IndexDamaged) -> None:
        self.shard, self.damage = shard, damage


@dataclass(frozen=True)
class RetrievalQuery:
    """`spans` keeps to some messages. `embed` gives the vector of a wording of the query."""

    query: str
    limit: int
    spans: Sequence[ThreadSpan] | None
    periods: Sequence[Period]
    model: LoadedEmbedder | None
    embed: Callable[[str], Floats]


@dataclass
class _ShardSearch:
    """One shard's share of a search. Items of the overlay have negative numbers."""

    view: ShardView
    vector: Floats | None = None
    lexical: dict[int, float] = field(default_factory=dict)
    similarities: dict[int, float] = field(default_factory=dict)
    definers: Collection[int] = ()
    in_period: Collection[int] = ()
    is_cut_off: bool = False


@contextmanager
def _reading(view: ShardView) -> Iterator[None]:
    try:
        with lexical.raising_damage():
            yield
    except IndexDamaged as damage:
        raise DamagedShard(view.shard, damage) from damage


def retrieve(views: Sequence[ShardView], question: RetrievalQuery) -> list[RankedItem]:
    return _Retrieval(views, question).run()


class _Retrieval:
    def __init__(self, views: Sequence[ShardView], question: RetrievalQuery) -> None:
        self._question = question
        self._probes = {view.shard: _ShardSearch(view) for view in views}
        self._depth = max(_CANDIDATES, 2 * question.limit)
        wanted = terms.of_query(question.query)[:_MAX_READ_TERMS]
        counts, speakers = dict.fromkeys(wanted, 0), set()
        size = _UNSEEN_ITEMS
        for view in views:
            with _reading(view):
                size += len(view.overlay) + (view.edition.lexical_reader.size if view.edition else 0)
                speakers |= _count(view, counts)
        rarities = {
            term: math.log(1 + (size - count + 0.5) / (count + 0.5)) for term, count in counts.items()
        }
        present = (term for term in wanted if counts[term] or term in speakers)
        self._rarities = {
            term: rarities[term] for term in heapq.nlargest(_MAX_USED_TERMS, present, rarities.__getitem__)
        }
        # A name that is the whole query is what is looked for, and not who said it.
        self._names = speakers if len(speakers) < len(wanted) else set()
        self._whole = sum(
            heapq.nlargest(_COVERED_TERMS, (rarities[term] for term in wanted if term not in self._names))
        )
        self._intent = QueryIntent(counts, speakers, question.periods, cues.asks_when(question.query))

    def run(self) -> list[RankedItem]:
        if not self._intent.terms:
            return []
        for probe in self._probes.values():
            with _reading(probe.view):
                self._search_overlay(probe)
                if edition := probe.view.edition:
                    self._search_words(probe, edition, ())
                    self._search_meaning(probe, edition)
        ranked = self._rank()
        # Copies of one text, or the parts of one huge message, may have crowded everything else out.
        for _ in range(_MAX_ROUNDS):
            cut_off = [probe for probe in self._probes.values() if probe.is_cut_off]
            if not cut_off or sum(candidate.lexical > 0 for candidate in ranked) >= self._question.limit:
                break
            for probe in cut_off:
                with _reading(probe.view):
                    assert probe.view.edition
                    self._search_words(probe, probe.view.edition, [c.entry.unit for c in ranked if c.lexical])
            ranked = self._rank()
        return self._with_texts(ranked[: self._question.limit])

    def _weights(self, shard: ShardId) -> dict[tuple[str, str], float]:
        weights = {}
        for term, rarity in self._rarities.items():
            is_name = shard.kind == "message" and term in self._names
            weights["text", term] = rarity * (_SPEAKER_WEIGHT if is_name else 1)
            if shard.kind != "message":
                weights["title", term] = rarity * _TITLE_WEIGHT
            elif term in self._intent.speakers and not is_name:
                weights["title", term] = _SPEAKER_WEIGHT
        return weights

    def _search_overlay(self, probe: _ShardSearch) -> None:
        overlay, spans = probe.view.overlay, self._question.spans
        weights = {
            term: weight for (name, term), weight in self._weights(probe.view.shard).items() if name == "text"
        }
        usual = (sum(recent.length for recent in overlay) + _USUAL_LENGTH) / (len(overlay) + 1)
        for place, (item, counts, length) in enumerate(overlay):
            if (shared := counts.keys() & weights.keys()) and _is_within(spans, item.grp, item.seq):
                damping = _K1 * (1 - _B + _B * length / usual)
                probe.lexical[~place] = sum(
                    weights[t] * (_K1 + 1) * counts[t] / (counts[t] + damping) for t in sorted(shared)
                )

    def _search_words(self, probe: _ShardSearch, edition: Edition, without_units: Collection[int]) -> None:
        shard, question = probe.view.shard, self._question
        limit = self._depth * (2 if shard.kind == "message" else 1)
        found = edition.lexical_reader.search(self._weights(shard), limit, question.spans, without_units)
        probe.lexical |= found
        probe.is_cut_off = len(found) == limit
        if shard.kind == "chunk" and (symbols := cues.symbols_in(question.query)):
            probe.definers = edition.lexical_reader.search(
                {("names", symbol): 1.0 for symbol in symbols}, _SEEDS
            ).keys()

    def _search_meaning(self, probe: _ShardSearch, edition: Edition) -> None:
        question, is_talk = self._question, probe.view.shard.kind == "message"
        if not question.model or not (vectors := edition.generation.vectors(question.model.embedder)).count:
            return
        probe.vector = question.embed(
            terms.without(question.query, self._names) if is_talk else question.query
        )
        allowed = edition.within(question.spans)
        found = vectors.nearest(probe.vector, allowed, self._depth)
        if is_talk and question.periods:
            during = np.zeros_like(allowed)
            for start, end in question.periods:
                during[
                    edition.catalog.during(start - _DAY_S, end + 7 * _DAY_S, _MAX_DURING, edition.marker)
                ] = True
            probe.in_period = timely = vectors.nearest(probe.vector, allowed & during, _IN_A_PERIOD)
            found |= timely
        self._note(probe, found)

    def _note(self, probe: _ShardSearch, cosines: Mapping[int, float]) -> None:
        zero = self._question.model.zero if self._question.model else 0.0
        probe.similarities |= {number: (cosine - zero) / (1 - zero) for number, cosine in cosines.items()}

    def _measure(self, probe: _ShardSearch, numbers: Collection[int]) -> None:
        """Give these items their similarities too."""
        if probe.vector is not None and probe.view.edition and (model := self._question.model):
            wanted = [number for number in numbers if number >= 0 and number not in probe.similarities]
            self._note(
                probe,
                probe.view.edition.generation.vectors(model.embedder).similarities(probe.vector, wanted),
            )

    def _mean_similarity(self) -> float:
        total, count = 0.0, _UNSEEN_ITEMS
        for probe in self._probes.values():
            if probe.vector is not None and probe.view.edition and (model := self._question.model):
                vectors = probe.view.edition.generation.vectors(model.embedder)
                total += (
                    vectors.count * (vectors.mean_similarity(probe.vector) - model.zero) / (1 - model.zero)
                )
                count += vectors.count
        return total / count

    def _rank(self) -> list[Candidate]:
        probes = self._probes.values()
        for probe in probes:
            with _reading(probe.view):
                self._measure(probe, [*probe.lexical, *probe.definers])
        fused = ranking.fusion(
            max((score for probe in probes for score in probe.lexical.values()), default=1.0),
            max((score for probe in probes for score in probe.similarities.values()), default=0.0),
            self._mean_similarity(),
        )
        candidates = []
        for probe in probes:
            with _reading(probe.view):
                candidates += self._candidates(probe, fused)
        return ranking.rank(candidates, self._intent)

    def _candidates(
        self, probe: _ShardSearch, fused: Callable[[float, float | None], float]
    ) -> list[Candidate]:
        view, lexical, similarities = probe.view, probe.lexical, probe.similarities
        numbers = {*lexical, *(number for number, score in similarities.items() if score >= _MIN_SIMILARITY)}
        entries = [_entry_of(view, number) for number in numbers if number < 0]
        paths: dict[int, str] = {}
        if edition := view.edition:
            indexed = [number for number in numbers.union(probe.definers, probe.in_period) if number >= 0]
            stored = edition.catalog.entries(indexed)
            if view.shard.kind == "message" and probe.vector is not None:
                seeds = heapq.nlargest(
                    _SEEDS, indexed, lambda n: (fused(lexical.get(n, 0.0), similarities.get(n)), n)
                )
                near = edition.catalog.neighbours(seeds, ranking.REACH, edition.marker)
                near = [entry for entry in near if _is_within(self._question.spans, entry.grp, entry.seq)]
                self._measure(probe, [entry.number for entry in near])
                stored = list({*stored, *(entry for entry in near if entry.number in similarities)})
            elif view.shard.kind == "memory":
                revised = {recent.item.grp for recent in view.overlay}
                stored = [entry for entry in stored if entry.grp not in revised]
            elif view.shard.kind == "chunk":
                paths = edition.catalog.paths({entry.grp for entry in stored})
            entries += stored
        candidates = []
        for entry in sorted(entries):
            words, meaning = lexical.get(entry.number, 0.0), similarities.get(entry.number)
            path, defines = paths.get(entry.grp, ""), entry.number in probe.definers
            candidates.append(
                Candidate(view.shard, entry, words, meaning, path, defines, fused(words, meaning))
            )
        return [candidate for candidate in candidates if candidate.entry.chars]

    def _with_texts(self, candidates: Sequence[Candidate]) -> list[RankedItem]:
        texts: dict[tuple[ShardId, int], ItemText] = {}
        for shard, probe in self._probes.items():
            numbers = [candidate.entry.number for candidate in candidates if candidate.shard == shard]
            for number in (number for number in numbers if number < 0):
                item = probe.view.overlay[~number].item
                texts[shard, number] = ItemText(item.start_line, item.end_line, item.lead, item.text)
            if probe.view.edition and (indexed := [number for number in numbers if number >= 0]):
                with _reading(probe.view):
                    texts |= {
                        (shard, number): text
                        for number, text in probe.view.edition.catalog.texts(indexed).items()
                    }
        return [
            RankedItem(
                c.shard,
                c.entry,
                texts[c.shard, c.entry.number],
                c.path,
                round(c.score, 4),
                round(min(1.0, c.lexical / max(self._whole, _LEAST_TELLING)), 3),
                c.similarity and round(c.similarity, 3),
                c.duplicates,
            )
            for c in candidates
        ]


def _count(view: ShardView, counts: dict[str, int]) -> set[str]:
    """Add a shard's frequencies to `counts`, and return those of its terms that name a speaker there."""
    titles = set()
    for item, held, _ in view.overlay:
        titles.add(item.title)
        for term in held.keys() & counts.keys():
            counts[term] += 1
    if view.edition:
        for term in counts:
            counts[term] += view.edition.lexical_reader.frequency(term)
    if view.shard.kind != "message":
        return set()
    recent = set(terms.of_text(" ".join(titles)))
    return {
        t
        for t in counts
        if t in recent or (view.edition and view.edition.lexical_reader.frequency(t, "title"))
    }


def _is_within(spans: Sequence[ThreadSpan] | None, thread: int, seq: int) -> bool:
    return spans is None or any(thread == span.thread and seq <= span.last_seq for span in spans)


def _entry_of(view: ShardView, number: int) -> ItemFacts:
    item = view.overlay[~number].item
    return ItemFacts(
        number, item.start_line, item.grp, item.seq, item.unit, item.at, item.chars, item.traits, item.title
    )
