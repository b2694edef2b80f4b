"""Searches from a statement, for what was said later; and finds the messages that may make rules.

It reads the same shards as any search, by the terms in `index/statement_terms`. Does blocking I/O.
"""

import heapq
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import cached_property

from harness_protocol.recall import Hit
from harnessd.memory import search, withdrawals
from harnessd.memory.anchors import WorkTree
from harnessd.memory.cues import Trait
from harnessd.memory.index import statement_terms
from harnessd.memory.index.catalog import ItemFacts
from harnessd.memory.index.items import IndexItem
from harnessd.memory.index.layout import ShardId
from harnessd.memory.index.manager import IndexManager
from harnessd.memory.index.selection import Selection
from harnessd.memory.index.shard import ShardView
from harnessd.memory.query_weights import weigh_query
from harnessd.memory.relevance import Rarities
from harnessd.memory.retrieval import RankedItem, overlay_facts, read_texts
from harnessd.memory.statements.statement import Keys
from harnessd.store.transaction import Reader

_CANDIDATES = 60
_MAX_READ = 8
_OVERLAY_CHARS_OF_THE_USER = 80_000
_OVERLAY_CHARS_OF_OTHERS = 30_000
_MAX_UNCOMMON = 12
_MAX_WEIGHED_TERMS = 200
# The latest so many of standing instructions count, and as many corrections.
_MAX_RULE_MESSAGES = 1000


class StatementSearch:
    """The shards of messages and memories that one request sees, on one snapshot of the database."""

    def __init__(self, db: Reader, indexes: IndexManager, views: Sequence[ShardView], tree: WorkTree) -> None:
        self._db = db
        self._indexes = indexes
        self._views = views
        self._tree = tree
        self._overlays: dict[ShardId, list[tuple[int, frozenset[str]]]] = {}
        self._hits: dict[tuple[object, int], Hit | None] = {}

    def changes_since(self, at: str, keys: Keys) -> list[Hit]:
        """List messages and memories from a time on that may replace a statement with these words."""
        return self._since(at, statement_terms.of_changes(keys))

    def mentions_since(self, at: str, keys: Keys) -> list[Hit]:
        """List the user's statements and the memories from a time on that have any of these words."""
        return self._since(at, statement_terms.of_mentions(keys))

    def _since(self, at: str, weights: dict[str, float]) -> list[Hit]:
        since = int(datetime.fromisoformat(at).timestamp())
        hits = []
        for view in self._views:
            with self._indexes.catching_damage(view.shard):
                later = [
                    (score, entry)
                    for score, entry in self._find(view, weights)
                    if entry.at >= since and self._is_standing(view, entry)
                ]
                # The user's words first, or an agent's many answers would crowd them out.
                best = heapq.nlargest(_MAX_READ, later, key=lambda found: (_rank(*found), found[1].at))
                hits += self._as_hits(view, [entry for _, entry in best])
        return hits

    def common_among(self, keys: Keys) -> Keys:
        """Return those of these words that many messages have in a sentence with a change, a negation or a value."""
        return frozenset(key for key, count in self._count(keys).items() if count > _MAX_UNCOMMON)

    def count_mentions(self, keys: Keys) -> Counter[str]:
        """Count, for each of these words, the messages that `mentions_since` could find by it."""
        counts = self._count(frozenset(statement_terms.of_mentions(keys)))
        return Counter({key: counts[statement_terms.of_mention(key)] for key in keys})

    def _count(self, terms: frozenset[str]) -> Counter[str]:
        counts: Counter[str] = Counter()
        for view in self._message_views():
            with self._indexes.catching_damage(view.shard):
                for _, item_terms in self._overlay(view):
                    counts.update(terms & item_terms)
                if view.edition:
                    reader = view.edition.lexical_reader
                    counts.update({term: reader.frequency(term, statement_terms.FIELD) for term in terms})
        return counts

    def rarities(self, query: str) -> Rarities:
        """Reckon how rare each of a query's terms is among the messages."""
        weighed = weigh_query(
            self._message_views(), query, lambda view: self._indexes.catching_damage(view.shard)
        )
        words = sum(weight.in_the_query for weight in weighed.words.values())
        worths = weighed.weights(_MAX_WEIGHED_TERMS, also=weighed.words)
        return Rarities(worths, weighed.size, min(words, _MAX_WEIGHED_TERMS), weighed.language)

    def version_of_rules(self) -> list[object]:
        """Return a value that changes whenever `rule_messages` may."""
        version: list[object] = []
        for view in self._message_views():
            with self._indexes.catching_damage(view.shard):
                version += [(item.grp, item.seq, item.unit) for item in self._overlay_rule_messages(view)]
                if view.edition:
                    reader = view.edition.lexical_reader
                    marks = statement_terms.STANDING, statement_terms.CORRECTION
                    version += [reader.frequency(mark, statement_terms.FIELD) for mark in marks]
                    version.append(view.edition.generation.folder)
        return version

    def rule_messages(self) -> set[tuple[int, int]]:
        """Return the thread and seq of the messages that may make a rule."""
        messages: set[tuple[int, int]] = set()
        for view in self._message_views():
            with self._indexes.catching_damage(view.shard):
                messages.update((item.grp, item.seq) for item in self._overlay_rule_messages(view))
                for mark in (statement_terms.STANDING, statement_terms.CORRECTION):
                    if view.edition:
                        numbers = view.edition.lexical_reader.latest(
                            statement_terms.FIELD, mark, _MAX_RULE_MESSAGES
                        )
                        messages.update(
                            (entry.grp, entry.seq) for entry in view.edition.catalog.entries(numbers)
                        )
        return messages

    def _find(self, view: ShardView, weights: dict[str, float]) -> Iterator[tuple[float, ItemFacts]]:
        """Yield the items that have some of these terms, with their scores."""
        for index, item_terms in self._overlay(view):
            shared = item_terms.intersection(weights)
            if shared:
                yield sum(weights[term] for term in shared), overlay_facts(view, ~index)
        if view.edition:
            by_field = {(statement_terms.FIELD, term): weight for term, weight in weights.items()}
            scores = view.edition.lexical_reader.search(by_field, _CANDIDATES)
            if scores:
                for entry in view.edition.catalog.entries(list(scores)):
                    yield scores[entry.number], entry

    def _overlay(self, view: ShardView) -> list[tuple[int, frozenset[str]]]:
        if view.shard not in self._overlays:
            self._overlays[view.shard] = list(_read_overlay(view))
        return self._overlays[view.shard]

    def _is_standing(self, view: ShardView, entry: ItemFacts) -> bool:
        return view.shard.kind != "message" or self._not_withdrawn.allows(entry.grp, entry.seq)

    @cached_property
    def _not_withdrawn(self) -> Selection:
        return Selection(without=withdrawals.of_project(self._db, self._message_views()[0].shard.owner))

    def _overlay_rule_messages(self, view: ShardView) -> list[IndexItem]:
        marks = {statement_terms.STANDING, statement_terms.CORRECTION}
        return [view.overlay[index].item for index, item_terms in self._overlay(view) if marks & item_terms]

    def _message_views(self) -> list[ShardView]:
        return [view for view in self._views if view.shard.kind == "message"]

    def _as_hits(self, view: ShardView, entries: Sequence[ItemFacts]) -> list[Hit]:
        unread = [entry for entry in entries if (view.shard, entry.number) not in self._hits]
        texts = read_texts(view, [entry.number for entry in unread])
        for entry in unread:
            item = RankedItem(view.shard, entry, texts[entry.number], "", 0.0, 0.0, None, 0)
            self._hits[view.shard, entry.number] = search.make_hit(self._db, item, self._tree)
        return [hit for entry in entries if (hit := self._hits[view.shard, entry.number])]


def _rank(score: float, entry: ItemFacts) -> float:
    if entry.traits & Trait.IS_THE_USERS.value:
        return 2 * score
    return score


def _read_overlay(view: ShardView) -> Iterator[tuple[int, frozenset[str]]]:
    """Yield the index and the statement terms of the items that are not indexed yet, the latest first.

    Just after an import there are too many to read while a prompt waits, so the older ones count only once indexed.
    """
    room = {True: _OVERLAY_CHARS_OF_THE_USER, False: _OVERLAY_CHARS_OF_OTHERS}
    for index in reversed(range(len(view.overlay))):
        item = view.overlay[index].item
        is_the_users = bool(item.traits & Trait.IS_THE_USERS.value) and item.chars == len(item.text)
        if not item.traits & Trait.IS_MACHINE_MADE.value and room[is_the_users] > 0:
            room[is_the_users] -= len(item.text)
            yield index, statement_terms.of_item(item.text, item.traits)
