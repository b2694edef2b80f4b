"""Finds a query's candidates in the shards that it may see, and ranks them. Does blocking I/O.

Each shard is searched three ways: its overlay and its lexical index by words, and its vectors by meaning. The
rarity of a word is summed over all shards of the search, which makes their scores comparable.
"""

import heapq
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
from msgspec import Struct

from harnessd.memory import cues, ranking, symbol_terms, terms
from harnessd.memory.cues import Period, Trait
from harnessd.memory.embedders import LoadedEmbedder
from harnessd.memory.index import lexical
from harnessd.memory.index.catalog import ItemFacts, ItemText
from harnessd.memory.index.items import IndexItem
from harnessd.memory.index.layout import IndexDamaged, ShardId
from harnessd.memory.index.selection import EVERYTHING, Selection
from harnessd.memory.index.shard import Edition, ShardView
from harnessd.memory.index.vectors import Floats, Mask
from harnessd.memory.languages.detection import ENGLISH
from harnessd.memory.query_weights import UNSEEN_ITEMS, weigh_query
from harnessd.memory.ranking import PossibleHit, QueryIntent
from harnessd.memory.threads import ThreadSpan

# How many candidates each way of searching takes from a shard, at least.
_CANDIDATES = 100
# How many of the best messages bring their neighbours along.
_SEEDS = 30
# If the query names a date, so many messages are chosen by meaning, among up to so many from that time.
_IN_A_PERIOD = 60
_MAX_DURING = 2000
_MAX_ROUNDS = 4
_MAX_USED_TERMS = 32
_TITLE_WEIGHT = 0.5
_SPEAKER_WEIGHT = 0.1
_MIN_SIMILARITY = 0.15
# The parameters of BM25, as tantivy has them, and the length in terms that is assumed for a small overlay.
_K1 = 1.2
_B = 0.75
_USUAL_LENGTH = 40
_DAY_S = 86400

# Joins a lexical score and a similarity into one score.
_Fusion = Callable[[float, float | None], float]


class RankedItem(Struct):
    """One result of a ranking, as it is cached. `coverage` is the share of the query's words that it has."""

    shard: ShardId
    entry: ItemFacts
    text: ItemText
    path: str
    score: float
    coverage: float
    similarity: float | None
    duplicates: int


class DamagedShard(Exception):
    """One shard of a search was found damaged."""

    def __init__(self, shard: ShardId, damage: IndexDamaged) -> None:
        self.shard = shard
        self.damage = damage


@dataclass(frozen=True)
class RetrievalQuery:
    """A query, with what is needed to run it."""

    query: str
    limit: int
    spans: Sequence[ThreadSpan] | None  # if given, only these messages are searched
    periods: Sequence[Period]
    model: LoadedEmbedder | None
    embed: Callable[[str], Floats]  # gives the vector for a wording of the query
    selections: Mapping[ShardId, Selection] = field(
        default_factory=dict
    )  # a shard with none is searched whole


@dataclass
class _ShardSearch:
    """What has been found in one shard, by item number. The overlay's item at index i has the number ~i."""

    view: ShardView
    selection: Selection
    selected: Mask | None = None  # the edition's items that the selection allows; None for all
    vector: Floats | None = None  # the query's
    lexical: dict[int, float] = field(default_factory=dict)
    similarities: dict[int, float] = field(default_factory=dict)
    definers: dict[int, float] = field(
        default_factory=dict
    )  # what chunks gain for defining a symbol of the query
    in_period: Collection[int] = ()  # messages from the time that the query names
    is_cut_off: bool = False  # whether more items have the query's words than were taken


@contextmanager
def _reading(view: ShardView) -> Iterator[None]:
    """Name the shard in any damage that the block meets."""
    try:
        with lexical.raising_damage():
            yield
    except IndexDamaged as damage:
        raise DamagedShard(view.shard, damage) from damage


def retrieve(views: Sequence[ShardView], request: RetrievalQuery) -> list[RankedItem]:
    return _Retrieval(views, request).run()


class _Retrieval:
    """The state of one search over several shards."""

    def __init__(self, views: Sequence[ShardView], request: RetrievalQuery) -> None:
        self._request = request
        self._searches = {
            view.shard: _ShardSearch(view, request.selections.get(view.shard, EVERYTHING)) for view in views
        }
        self._depth = max(_CANDIDATES, 2 * request.limit)
        self._query = query = weigh_query(views, request.query, _reading)
        speakers: set[str] = set()
        for view in views:
            with _reading(view):
                speakers |= _find_speakers(view, list(query.words))
        self._rarities = query.weights(_MAX_USED_TERMS, speakers)
        # A name that is the whole query is what is looked for, and not who said it.
        self._names = speakers if len(speakers) < len(query.words) else set()
        self._full_coverage = query.full_coverage(self._names)
        self._intent = QueryIntent(
            request.query, query.words, speakers, request.periods, cues.asks_when(request.query)
        )

    def run(self) -> list[RankedItem]:
        if not self._intent.terms:
            return []
        for search in self._searches.values():
            with _reading(search.view):
                self._search_overlay(search)
                if search.view.edition:
                    search.selected = search.view.edition.selected(search.selection)
                    self._search_words(search, search.view.edition, ())
                    self._search_meaning(search, search.view.edition)
        ranked = self._rank()
        # Copies of one text, or the parts of one huge message, may have crowded everything else out.
        for _ in range(_MAX_ROUNDS):
            cut_off = [search for search in self._searches.values() if search.is_cut_off]
            found_units = [candidate.entry.unit for candidate in ranked if candidate.lexical]
            if not cut_off or len(found_units) >= self._request.limit:
                break
            for search in cut_off:
                with _reading(search.view):
                    assert search.view.edition
                    self._search_words(search, search.view.edition, found_units)
            ranked = self._rank()
        return self._with_texts(ranked[: self._request.limit])

    def _may_find(self, search: _ShardSearch, item: IndexItem | ItemFacts) -> bool:
        if search.selection.without_tool_lines and item.traits & Trait.IS_A_TOOL_LINE.value:
            return False
        return _is_within(self._request.spans, item.grp, item.seq) and search.selection.allows(
            item.grp, item.seq
        )

    def _weights(self, shard: ShardId) -> dict[tuple[str, str], float]:
        """Weigh the query's terms for one shard, by field and term. A message's title is its speaker."""
        weights = {}
        for term, rarity in self._rarities.items():
            weights["text", term] = rarity
            if shard.kind != "message":
                weights["title", term] = rarity * _TITLE_WEIGHT
            elif term in self._names:
                weights["text", term] = rarity * _SPEAKER_WEIGHT
            elif term in self._intent.speakers:
                weights["title", term] = _SPEAKER_WEIGHT
        return weights

    def _search_overlay(self, search: _ShardSearch) -> None:
        """Score the items that are not indexed yet by BM25, as the lexical index would."""
        overlay = search.view.overlay
        weights = {
            term: weight
            for (name, term), weight in self._weights(search.view.shard).items()
            if name == "text"
        }
        mean_length = (sum(recent.length for recent in overlay) + _USUAL_LENGTH) / (len(overlay) + 1)
        for index, (item, counts, length) in enumerate(overlay):
            shared = counts.keys() & weights.keys()
            if shared and self._may_find(search, item):
                damping = _K1 * (1 - _B + _B * length / mean_length)
                search.lexical[~index] = sum(
                    weights[term] * (_K1 + 1) * counts[term] / (counts[term] + damping)
                    for term in sorted(shared)
                )

    def _search_words(self, search: _ShardSearch, edition: Edition, without_units: Collection[int]) -> None:
        shard = search.view.shard
        reader = edition.lexical_reader
        limit = 2 * self._depth if shard.kind == "message" else self._depth
        found = reader.search(
            self._weights(shard), limit, self._request.spans, without_units, search.selected
        )
        search.lexical |= found
        search.is_cut_off = len(found) == limit
        if shard.kind == "chunk":
            gains = symbol_terms.of_query(self._request.query)
            search.definers = reader.sum_gains("names", gains, self._depth, search.selected)

    def _search_meaning(self, search: _ShardSearch, edition: Edition) -> None:
        request = self._request
        if not request.model or not (
            request.model.is_multilingual or self._is_english_for(search.view.shard)
        ):
            return
        vectors = edition.generation.vectors(request.model.embedder)
        if not vectors.count:
            return
        has_messages = search.view.shard.kind == "message"
        if has_messages:
            wording = terms.without(request.query, self._names)
        else:
            wording = request.query
        search.vector = request.embed(wording)
        allowed = edition.within(request.spans)
        if search.selected is not None:
            allowed = allowed & search.selected
        cosines = vectors.nearest(search.vector, allowed, self._depth)
        if has_messages and request.periods:
            during = np.zeros_like(allowed)
            for start, end in request.periods:
                during[
                    edition.catalog.during(start - _DAY_S, end + 7 * _DAY_S, _MAX_DURING, edition.marker)
                ] = True
            in_period = vectors.nearest(search.vector, allowed & during, _IN_A_PERIOD)
            search.in_period = in_period
            cosines |= in_period
        _add_similarities(search, cosines, request.model.zero)

    def _is_english_for(self, shard: ShardId) -> bool:
        """Whether the query is English. In a search of code, one of no clear language is taken for names from it."""
        if shard.kind == "chunk":
            return not self._query.is_surely_not_english
        return self._query.language == ENGLISH

    def _measure(self, search: _ShardSearch, numbers: Collection[int]) -> None:
        """Give these items their similarities too."""
        model = self._request.model
        if model and search.vector is not None and search.view.edition:
            wanted = [number for number in numbers if number >= 0 and number not in search.similarities]
            vectors = search.view.edition.generation.vectors(model.embedder)
            _add_similarities(search, vectors.similarities(search.vector, wanted), model.zero)

    def _mean_similarity(self) -> float:
        """Return the query's mean similarity to all items, which is what a match must rise above."""
        model = self._request.model
        total = 0.0
        count = UNSEEN_ITEMS
        for search in self._searches.values():
            if model and search.vector is not None and search.view.edition:
                vectors = search.view.edition.generation.vectors(model.embedder)
                total += (
                    vectors.count * (vectors.mean_similarity(search.vector) - model.zero) / (1 - model.zero)
                )
                count += vectors.count
        return total / count

    def _rank(self) -> list[PossibleHit]:
        searches = self._searches.values()
        for search in searches:
            with _reading(search.view):
                self._measure(search, [*search.lexical, *search.definers])
        fused = ranking.fusion(
            max((score for search in searches for score in search.lexical.values()), default=1.0),
            max((score for search in searches for score in search.similarities.values()), default=0.0),
            self._mean_similarity(),
        )
        candidates = []
        for search in searches:
            with _reading(search.view):
                candidates += self._candidates(search, fused)
        return ranking.rank(candidates, self._intent)

    def _candidates(self, search: _ShardSearch, fused: _Fusion) -> list[PossibleHit]:
        """Make candidates of all that was found in a shard."""
        view = search.view
        similar = (
            number for number, similarity in search.similarities.items() if similarity >= _MIN_SIMILARITY
        )
        numbers = {*search.lexical, *similar}
        entries = [overlay_facts(view, number) for number in numbers if number < 0]
        paths: dict[int, str] = {}
        if view.edition:
            indexed = [number for number in numbers.union(search.definers, search.in_period) if number >= 0]
            stored = view.edition.catalog.entries(indexed)
            if view.shard.kind == "message" and search.vector is not None:
                stored = list({*stored, *self._find_neighbours(search, view.edition, indexed, fused)})
            elif view.shard.kind == "memory":
                revised = {recent.item.grp for recent in view.overlay}
                stored = [entry for entry in stored if entry.grp not in revised]
            elif view.shard.kind == "chunk":
                paths = view.edition.catalog.paths({entry.grp for entry in stored})
            entries += stored
        model = self._request.model
        candidates = []
        for entry in sorted(entries):
            words = search.lexical.get(entry.number, 0.0)
            meaning = search.similarities.get(entry.number)
            defines = search.definers.get(entry.number, 0.0)
            if model and not model.is_multilingual and entry.traits & Trait.IS_NOT_ENGLISH.value:
                # To an English model, all texts in another language look alike.
                meaning = None
                if not words and not defines:
                    continue
            if entry.chars:
                path = paths.get(entry.grp, "")
                candidates.append(
                    PossibleHit(view.shard, entry, words, meaning, path, defines, fused(words, meaning))
                )
        return candidates

    def _find_neighbours(
        self, search: _ShardSearch, edition: Edition, numbers: list[int], fused: _Fusion
    ) -> list[ItemFacts]:
        """Find the embedded messages around the best of these. An answer often lacks the words of its question."""

        def match_of(number: int) -> tuple[float, int]:
            return fused(search.lexical.get(number, 0.0), search.similarities.get(number)), number

        seeds = heapq.nlargest(_SEEDS, numbers, match_of)
        near = edition.catalog.neighbours(seeds, ranking.REACH, edition.marker)
        near = [entry for entry in near if self._may_find(search, entry)]
        self._measure(search, [entry.number for entry in near])
        return [entry for entry in near if entry.number in search.similarities]

    def _reported_similarity(self, candidate: PossibleHit) -> float | None:
        """Return the similarity by which the relevance floor judges a hit."""
        model = self._request.model
        vector = self._searches[candidate.shard].vector
        similarity = candidate.similarity
        if similarity is None or model is None or vector is None:
            return None
        is_english = (
            self._is_english_for(candidate.shard) and not candidate.entry.traits & Trait.IS_NOT_ENGLISH.value
        )
        if not is_english:
            to_empty_talk = (float((model.empty_talk @ vector).max()) - model.zero) / (1 - model.zero)
            similarity = ranking.similarity_beyond_chance(similarity, to_empty_talk)
        return similarity and round(similarity, 3)

    def _with_texts(self, candidates: Sequence[PossibleHit]) -> list[RankedItem]:
        texts = {
            shard: read_texts(
                search.view, [candidate.entry.number for candidate in candidates if candidate.shard == shard]
            )
            for shard, search in self._searches.items()
        }
        return [
            RankedItem(
                shard=candidate.shard,
                entry=candidate.entry,
                text=texts[candidate.shard][candidate.entry.number],
                path=candidate.path,
                score=round(candidate.score, 4),
                coverage=round(min(1.0, candidate.lexical / self._full_coverage), 3),
                similarity=self._reported_similarity(candidate),
                duplicates=candidate.duplicates,
            )
            for candidate in candidates
        ]


def _add_similarities(search: _ShardSearch, cosines: Mapping[int, float], zero: float) -> None:
    search.similarities |= {number: (cosine - zero) / (1 - zero) for number, cosine in cosines.items()}


def read_texts(view: ShardView, numbers: Sequence[int]) -> dict[int, ItemText]:
    texts = {}
    for number in numbers:
        if number < 0:
            item = view.overlay[~number].item
            texts[number] = ItemText(item.start_line, item.end_line, item.lead, item.text)
    indexed = [number for number in numbers if number >= 0]
    if view.edition and indexed:
        with _reading(view):
            texts |= view.edition.catalog.texts(indexed)
    return texts


def _find_speakers(view: ShardView, query_terms: Sequence[str]) -> set[str]:
    """Return those of the query's terms that name a speaker in this shard."""
    if view.shard.kind != "message":
        return set()
    in_overlay = terms.of_text(" ".join({recent.item.title for recent in view.overlay}))
    speakers = set(query_terms).intersection(in_overlay)
    if view.edition:
        speakers.update(term for term in query_terms if view.edition.lexical_reader.frequency(term, "title"))
    return speakers


def _is_within(spans: Sequence[ThreadSpan] | None, thread: int, seq: int) -> bool:
    return spans is None or any(thread == span.thread and seq <= span.last_seq for span in spans)


def overlay_facts(view: ShardView, number: int) -> ItemFacts:
    item = view.overlay[~number].item
    return ItemFacts(
        number, item.start_line, item.grp, item.seq, item.unit, item.at, item.chars, item.traits, item.title
    )
