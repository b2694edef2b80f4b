"""`search`: takes a view of each shard in scope, retrieves or recalls a ranking, and makes hits of it."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import anyio
import msgspec

from harness_protocol.memories import Scope
from harness_protocol.recall import Found, Hit, Kind, Pending
from harnessd.memory import cues, memories, sources, threads
from harnessd.memory.anchors import WorkTree
from harnessd.memory.caches import key_of
from harnessd.memory.embedders import LoadedEmbedder
from harnessd.memory.index.layout import FORMAT, ShardId
from harnessd.memory.index.manager import IndexPriority
from harnessd.memory.service import MemoryService
from harnessd.projects.project_records import Place
from harnessd.store.transaction import Reader
from harnessd.store.writer import unless_the_disk_is_full

if TYPE_CHECKING:
    from harnessd.memory.index.shard import ShardView
    from harnessd.memory.index.vectors import Floats
    from harnessd.memory.retrieval import RankedItem

# How long a search waits for more writes than the overlay holds, or for a lost source to be read again.
_PATIENCE_S = 5.0
_MAX_EMBEDDED_CHARS = 2000


@dataclass(frozen=True)
class SearchRequest:
    """`on_ranked` is told whether each ranking came from the cache."""

    place: Place
    query: str
    limit: int
    kinds: Sequence[Kind] = ()
    thread: str | None = None
    scope: Scope | None = None
    timeout_s: float | None = None
    on_ranked: Callable[[bool], object] = bool


@dataclass
class _Attempt:
    """`lost` shards have no edition, and `behind` ones lack something that the search should have seen."""

    is_empty: bool = False
    hits: list[Hit] = field(default_factory=list)
    pending: list[Pending] = field(default_factory=list)
    seen: set[ShardId] = field(default_factory=set)
    lost: set[ShardId] = field(default_factory=set)
    behind: set[ShardId] = field(default_factory=set)


class _EmbedderFailed(Exception):
    pass


async def search(memory_service: MemoryService, ask: SearchRequest) -> Found:
    model, indexes = memory_service.model, memory_service.indexes
    if model.status.state not in ("ready", "off") and await memory_service.store.read(
        lambda db: bool(_in_scope(db, ask))
    ):
        model.want()
        with anyio.move_on_after(ask.timeout_s):
            await model.settle()
    attempt = await _attempt(memory_service, ask)
    with unless_the_disk_is_full():
        await indexes.request([shard for shard in attempt.lost if shard not in indexes.progress])
        await memory_service.embedding.request()
    memory_service.lagging.difference_update(attempt.seen - attempt.behind)
    if awaited := attempt.behind - memory_service.lagging:
        ticket = indexes.ticket()
        with (
            indexes.prioritize(list(map(IndexPriority, awaited))),
            anyio.move_on_after(min(_PATIENCE_S, (ask.timeout_s or 1e9) / 2)),
            unless_the_disk_is_full(),
        ):
            await indexes.request(awaited)
            while not all(indexes.has_caught_up(shard, ticket) for shard in awaited):
                await indexes.advanced.upcoming().wait()
        attempt = await _attempt(memory_service, ask)
        memory_service.lagging.update(attempt.behind)
    return Found(
        hits=attempt.hits,
        mode="hybrid" if model.loaded else "lexical",
        degraded=None if attempt.is_empty else model.degraded,
        pending=attempt.pending,
    )


async def _attempt(memory_service: MemoryService, ask: SearchRequest) -> _Attempt:
    async def using(model: LoadedEmbedder | None) -> _Attempt:
        return await memory_service.look(_Search(memory_service, ask, model).run)

    try:
        return await using(memory_service.model.loaded)
    except _EmbedderFailed as failure:
        memory_service.model.fail(failure)
        return await using(None)


def shards_of(db: Reader, project_key: str, scope: Scope | None = None) -> list[ShardId]:
    """Those that hold anything."""
    project, personal = memories.owners(db, project_key, scope)
    has = "SELECT 1 FROM {} WHERE project = ? LIMIT 1"
    own = [ShardId("message", project)] if db.value(has.format("messages"), project) else []
    own += [
        ShardId("memory", owner) for owner in (project, personal) if db.value(has.format("memories"), owner)
    ]
    return own + sources.shards(db, project)


def _in_scope(db: Reader, ask: SearchRequest) -> list[ShardId]:
    kinds = {"message"} if ask.thread else {"message", "memory", "chunk"}
    return [
        s
        for s in shards_of(db, ask.place.project, ask.scope)
        if s.kind in kinds and s.kind in (ask.kinds or kinds)
    ]


class _Search:
    def __init__(
        self, memory_service: MemoryService, ask: SearchRequest, model: LoadedEmbedder | None
    ) -> None:
        self._library = memory_service
        self._ask = ask
        self._model = model

    def run(self, db: Reader) -> _Attempt:
        ask, indexes = self._ask, self._library.indexes
        if not (shards := _in_scope(db, ask)):
            return _Attempt(is_empty=True)
        from harnessd.memory.retrieval import DamagedShard

        spans = threads.lineage(db, threads.find(db, shards[0].owner, ask.thread)) if ask.thread else None
        # Each failure takes one shard's edition out of the next try.
        for tries_left in reversed(range(len(shards) + 1)):
            views = [indexes.view(db, shard) for shard in shards]
            try:
                ranked = self._ranking(views, spans)
                break
            except DamagedShard as found:
                if not tries_left:
                    raise
                indexes.mark_corrupt(found.shard, found.damage)
        tree = WorkTree(ask.place.root)
        attempt = _Attempt(hits=[hit for each in ranked if (hit := _hit(db, each, tree))], seen=set(shards))
        for view in views:
            self._account_for(db, view, attempt)
        attempt.pending = _summed(attempt.pending)
        return attempt

    def _ranking(
        self, views: Sequence["ShardView"], spans: Sequence[threads.ThreadSpan] | None
    ) -> list["RankedItem"]:
        from harnessd.memory.retrieval import RankedItem, RetrievalQuery, retrieve

        ask, model = self._ask, self._model
        periods = cues.periods_in(ask.query, self._library.clock.wall())
        snapshot = []
        for view in views:
            with self._library.indexes.catching_damage(view.shard):
                generation = view.edition and view.edition.generation
                vectors = generation and model and generation.vectors(model.embedder).version
                snapshot.append(
                    (
                        view.shard,
                        generation and generation.folder.name,
                        view.marker.edition,
                        view.last_record,
                        vectors,
                    )
                )
        configuration = (FORMAT, model and model.embedder.identity)
        question = RetrievalQuery(ask.query, ask.limit, spans, periods, model, self._embed)
        key = key_of(configuration, snapshot, spans, periods, ask.limit, ask.query)
        ask.on_ranked(key in self._library.results)
        encoded = self._library.results.get(key, lambda: msgspec.msgpack.encode(retrieve(views, question)))
        return msgspec.msgpack.decode(encoded, type=list[RankedItem])

    def _embed(self, query: str) -> "Floats":
        import numpy as np

        assert self._model
        embedder, text = self._model.embedder, " ".join(query[:_MAX_EMBEDDED_CHARS].split()) or "."

        def embed() -> bytes:
            try:
                return embedder.embed([text], is_query=True).tobytes()
            except Exception as error:
                raise _EmbedderFailed(error) from error

        return np.frombuffer(
            self._library.query_vectors.get(key_of(embedder.identity, text), embed), np.float32
        )

    def _account_for(self, db: Reader, view: "ShardView", attempt: _Attempt) -> None:
        shard, edition = view.shard, view.edition
        if edition is None:
            attempt.lost.add(shard)
        if view.beyond:
            attempt.behind.add(shard)
            attempt.pending.append(
                Pending(kind=shard.kind, count=view.beyond, reason="not indexed yet, and so not searched")
            )
        if shard.kind == "chunk" and edition is None:
            source = sources.describe(db, shard.owner, None)
            attempt.behind.update([shard] if source.edition and not source.problem else [])
            reason = f"the source {source.path} is not indexed{f': {source.problem}' if source.problem else ' yet'}"
            attempt.pending.append(Pending(kind=shard.kind, count=None, reason=reason))
        if self._model:
            with self._library.indexes.catching_damage(shard):
                if count := len(view.overlay) + (
                    edition.count_unembedded(self._model.embedder) if edition else 0
                ):
                    reason = "not embedded yet, and so found only by words"
                    attempt.pending.append(Pending(kind=shard.kind, count=count, reason=reason))


def _summed(pending: Sequence[Pending]) -> list[Pending]:
    totals: Counter[tuple[str, str]] = Counter()
    for each in pending:
        totals[each.kind, each.reason] += each.count or 0
    return [
        Pending(kind=kind, count=count or None, reason=reason) for (kind, reason), count in totals.items()
    ]


def _hit(db: Reader, ranked: "RankedItem", tree: WorkTree) -> Hit | None:
    """None for what has just been forgotten."""
    entry, text = ranked.entry, ranked.text
    hit = Hit(
        id=f"{ranked.path}:{text.start_line}-{text.end_line}",
        kind=ranked.shard.kind,
        text=text.text,
        score=ranked.score,
        coverage=ranked.coverage,
        similarity=ranked.similarity,
        duplicates=ranked.duplicates,
    )
    if hit.kind == "chunk":
        hit.path, hit.start_line, hit.end_line = ranked.path, text.start_line, text.end_line
        if sources.is_in_another_tree(db, ranked.shard.owner, tree.root) and not tree.holds(
            hit.path, hit.text
        ):
            hit.stale, hit.stale_reason = True, "it is from another work tree, and differs in this one"
        return hit
    if hit.kind == "memory" and db.value("SELECT 1 FROM memories WHERE number = ?", entry.grp):
        memory = memories.describe(db, entry.grp, tree)
        for name in ("id", "text", "scope", "topic", "about", "stale", "stale_reason"):
            setattr(hit, name, getattr(memory, name))
        hit.at = memory.updated_at
        return hit
    sql = """SELECT t.name, m.role, m.speaker, m.at FROM messages m JOIN threads t ON t.id = m.thread
        WHERE m.thread = ? AND m.seq = ?"""
    if hit.kind != "message" or not (rows := db.rows(sql, entry.grp, entry.seq)):
        return None
    hit.thread, hit.role, hit.speaker, hit.at = rows[0]
    hit.id, hit.seq = threads.message_id(rows[0]["name"], entry.seq), entry.seq
    hit.is_part = len(text.text) < entry.chars
    return hit
