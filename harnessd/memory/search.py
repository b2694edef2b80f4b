"""Searches: takes a view of each shard in scope, ranks what it holds, and turns the ranking into hits.

A ranking is cached under everything that it depends on, so a cached one is never out of date. Whether a hit is stale
depends on the user's files, and is therefore worked out after the cache.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, partial
from typing import TYPE_CHECKING

import anyio
import msgspec

from harness_protocol.memories import Scope
from harness_protocol.recall import Found, Hit, Kind, Pending
from harnessd.clock import Clock
from harnessd.memory import (
    cues,
    filters,
    memories,
    path_globs,
    paths_in_play,
    sources,
    threads,
    titles,
    withdrawals,
)
from harnessd.memory.anchors import WorkTree
from harnessd.memory.caches import SearchCaches, key_of
from harnessd.memory.embedders import Embedder, EmbedderFailed, EmbeddingModel, LoadedEmbedder
from harnessd.memory.filters import Filters
from harnessd.memory.index.embedding import EmbeddingWorker
from harnessd.memory.index.layout import FORMAT, ShardId
from harnessd.memory.index.manager import IndexManager, IndexPriority
from harnessd.memory.index.selection import Items, Selection
from harnessd.memory.paths_in_play import Work
from harnessd.projects import project_records
from harnessd.projects.project_records import Place
from harnessd.projects.recognition import is_present
from harnessd.store.database import Store
from harnessd.store.transaction import Reader
from harnessd.store.writer import unless_the_disk_is_full
from harnessd.work.pools import Pool

# These modules load numpy and tantivy, which an idle daemon does without.
if TYPE_CHECKING:
    from harnessd.memory.index.shard import ShardView
    from harnessd.memory.index.vectors import Floats
    from harnessd.memory.retrieval import RankedItem

# How long a search waits for more writes than the overlay holds, or for a lost source to be read again.
_CATCH_UP_WAIT_S = 5.0
_MAX_EMBEDDED_CHARS = 2000


@dataclass(frozen=True)
class SearchRequest:
    """What to search for, and where."""

    place: Place
    query: str
    limit: int
    kinds: Sequence[Kind] = ()  # empty for all kinds
    thread: str | None = None
    scope: Scope | None = None
    timeout_s: float | None = None
    # It is told, for each ranking, whether that came from the cache.
    on_ranked: Callable[[bool], object] = lambda is_cached: None
    work: Work | None = None  # if given, a memory with paths is found only if they are in play
    without_tool_lines: bool = False
    # A thread and a seq. The asker has its later messages already, and they would take the best places.
    in_sight: tuple[str, int] | None = None
    filters: Filters = field(default_factory=Filters)
    all_projects: bool = False
    with_titles: bool = False  # a hook has no use for them, nor the time

    def admits(self, kind: Kind) -> bool:
        """Whether it can find items of a kind."""
        if self.thread and kind != "message":
            return False
        if self.scope == "personal" and kind != "memory":
            return False
        return (not self.kinds or kind in self.kinds) and self.filters.admits(kind)


@dataclass
class _PassResult:
    """What one pass over the shards found, and what it could not see."""

    is_empty: bool = False  # no shard is in scope
    hits: list[Hit] = field(default_factory=list)
    pending: list[Pending] = field(default_factory=list)
    seen: set[ShardId] = field(default_factory=set)
    lost: set[ShardId] = field(default_factory=set)  # these have no edition
    behind: set[ShardId] = field(default_factory=set)  # these lack something that the search should have seen


class Searcher:
    """Answers searches. It waits a little for a model that is loading, or an index that is behind."""

    def __init__(
        self,
        store: Store,
        clock: Clock,
        interactive: Pool,
        indexes: IndexManager,
        model: EmbeddingModel,
        embedding: EmbeddingWorker,
        caches: SearchCaches,
    ) -> None:
        self._store = store
        self._clock = clock
        self._interactive = interactive
        self._indexes = indexes
        self._model = model
        self._embedding = embedding
        self._caches = caches
        # Shards that a search has waited for in vain. Others do not wait for them, until they have caught up.
        self._lagging: set[ShardId] = set()
        self._ahead_thread = ThreadPoolExecutor(1, "query-embedding")
        self._ahead: Future[bytes] | None = None

    def embed_ahead(self, query: str) -> None:
        """Start to embed a query that is about to be searched for, unless another is being embedded so.

        A failure is left for the search to meet.
        """
        model = self._model.loaded
        if model and (self._ahead is None or self._ahead.done()):
            self._ahead = self._ahead_thread.submit(_query_vector, model.embedder, self._caches, query)

    async def search(self, request: SearchRequest) -> Found:
        await self._load_model(request)
        result = await self._search_once(request)
        with unless_the_disk_is_full():
            await self._indexes.request(
                [shard for shard in result.lost if shard not in self._indexes.progress]
            )
            await self._embedding.request()
        self._lagging -= result.seen - result.behind
        worth_waiting_for = result.behind - self._lagging
        if worth_waiting_for:
            await self._wait_for_indexing(worth_waiting_for, request.timeout_s)
            result = await self._search_once(request)
            self._lagging |= result.behind
        return Found(
            hits=result.hits,
            mode="hybrid" if self._model.loaded else "lexical",
            degraded=None if result.is_empty else self._model.degraded,
            pending=result.pending,
        )

    async def _load_model(self, request: SearchRequest) -> None:
        """Have the model loaded, unless there is nothing to search."""
        if self._model.status.state in ("ready", "off"):
            return
        if await self._store.read(lambda db: _shards_in_scope(db, request)):
            self._model.start_loading()
            with anyio.move_on_after(request.timeout_s):
                await self._model.wait_while_loading()

    async def _wait_for_indexing(self, shards: set[ShardId], timeout_s: float | None) -> None:
        """Wait for shards to catch up, but leave half of the request's time for the search itself."""
        wait_s = _CATCH_UP_WAIT_S
        if timeout_s:
            wait_s = min(wait_s, timeout_s / 2)
        indexes = self._indexes
        moment = indexes.next_moment()
        with (
            indexes.prioritize(list(map(IndexPriority, shards))),
            anyio.move_on_after(wait_s),
            unless_the_disk_is_full(),
        ):
            await indexes.request(shards)
            while not all(indexes.has_caught_up(shard, moment) for shard in shards):
                await indexes.advanced.upcoming().wait()

    async def _search_once(self, request: SearchRequest) -> _PassResult:
        """Search the shards as they are now. If the embedder fails, search by words alone."""

        async def search_with(model: LoadedEmbedder | None) -> _PassResult:
            search_pass = _SearchPass(request, self._indexes, self._caches, model, self._clock)
            return await self._interactive.read(self._store, search_pass.run)

        try:
            return await search_with(self._model.loaded)
        except EmbedderFailed as failure:
            self._model.fail(failure)
            return await search_with(None)


def shards_of(db: Reader, project_key: str, scope: Scope | None = None) -> list[ShardId]:
    """List the shards that a project can see, less those of messages and memories that hold nothing."""
    project, personal = memories.owners(db, project_key, scope)
    shards = []
    if db.value("SELECT 1 FROM messages WHERE project = ? LIMIT 1", project):
        shards.append(ShardId("message", project))
    for owner in (project, personal):
        if db.value("SELECT 1 FROM memories WHERE project = ? LIMIT 1", owner):
            shards.append(ShardId("memory", owner))
    return shards + sources.shards(db, project)


def _shards_in_scope(db: Reader, request: SearchRequest) -> list[ShardId]:
    keys = [request.place.project]
    if request.all_projects:
        keys += [key for key in project_records.keys_by_id(db).values() if key != project_records.PERSONAL]
    shards = list(dict.fromkeys(shard for key in keys for shard in shards_of(db, key, request.scope)))
    return [shard for shard in shards if request.admits(shard.kind)]


def project_roots(db: Reader, place: Place) -> dict[int, str]:
    """Return a folder of each project by its id: the caller's own, and of another one that is still there if any is.

    The caller's stands for the personal memories too. Does blocking I/O.
    """
    roots = {}
    for project, key in project_records.keys_by_id(db).items():
        if key in (place.project, project_records.PERSONAL):
            roots[project] = place.root
        else:
            folders = project_records.list_folders(db, key)
            paths = [folder.last_path for folder in (*filter(is_present, folders), *folders)]
            roots[project] = next(iter(paths), "")
    return roots


@dataclass(frozen=True)
class _SearchPass:
    """One pass over the shards, on one snapshot of the database. Does blocking I/O."""

    request: SearchRequest
    indexes: IndexManager
    caches: SearchCaches
    model: LoadedEmbedder | None
    clock: Clock

    def run(self, db: Reader) -> _PassResult:
        shards = _shards_in_scope(db, self.request)
        if not shards:
            return _PassResult(is_empty=True)
        from harnessd.memory.retrieval import DamagedShard

        spans = None
        if self.request.thread:
            spans = threads.lineage(db, threads.find(db, shards[0].owner, self.request.thread))
        roots = self._find_roots(db, shards)
        # Each failure takes one shard's edition out of the next try.
        for tries_left in reversed(range(len(shards) + 1)):
            views = [self.indexes.view(db, shard) for shard in shards]
            try:
                ranking = self._rank(
                    views, spans, {view.shard: self._select(db, view, roots[view.shard]) for view in views}
                )
                break
            except DamagedShard as found:
                if not tries_left:
                    raise
                self.indexes.mark_corrupt(found.shard, found.damage)
        result = _PassResult(hits=self._make_hits(db, ranking, roots), seen=set(shards))
        for view in views:
            self._note_what_is_missing(db, view, result)
        result.pending = _sum_by_reason(result.pending)
        return result

    def _find_roots(self, db: Reader, shards: Sequence[ShardId]) -> dict[ShardId, str]:
        """Return the work tree against which each shard's paths are read."""
        if not self.request.all_projects:
            return dict.fromkeys(shards, self.request.place.root)
        by_project = project_roots(db, self.request.place)
        roots = {}
        for shard in shards:
            project = shard.owner
            if shard.kind == "chunk":
                project = db.value("SELECT project FROM sources WHERE id = ?", shard.owner)
            roots[shard] = by_project[project]
        return roots

    def _hidden_messages(self, db: Reader, project: int) -> Items:
        withdrawn = withdrawals.of_project(db, project)
        if self.request.in_sight is None:
            return withdrawn
        name, after = self.request.in_sight
        sql = """SELECT t.id, max(m.seq) FROM threads t JOIN messages m ON m.thread = t.id
            WHERE t.project = ? AND t.name = ?"""
        [(thread, last_seq)] = db.rows(sql, project, name)
        if thread is None:
            return withdrawn
        return withdrawn | {thread: withdrawn.get(thread, frozenset()).union(range(after + 1, last_seq + 1))}

    def _select(self, db: Reader, view: "ShardView", root: str) -> Selection:
        """Choose what may be found in a shard."""
        wanted = self.request.filters
        owner = view.shard.owner
        only: Items | None = None
        if view.shard.kind == "message":
            if wanted.is_set:
                only = filters.messages(db, owner, root, wanted)
            return Selection(only, self._hidden_messages(db, owner), self.request.without_tool_lines)
        if view.shard.kind == "memory":
            if wanted.is_set:
                only = dict.fromkeys(filters.memory_numbers(db, owner, root, wanted))
            hidden = memories.expired(db, memories.Owners(owner, 0))
            if self.request.work:
                hidden |= paths_in_play.memories_not_to_send(db, memories.Owners(owner, 0), self.request.work)
            return Selection(only, dict.fromkeys(sorted(hidden)))
        if wanted.globs:
            files = {}
            with self.indexes.catching_damage(view.shard):
                if view.edition:
                    files = view.edition.catalog.files(view.marker)
            only = dict.fromkeys(
                group for group, path in files.items() if path_globs.applies(wanted.globs, [path])
            )
        return Selection(only)

    def _make_hits(self, db: Reader, ranking: Sequence["RankedItem"], roots: dict[ShardId, str]) -> list[Hit]:
        trees = {root: WorkTree(root) for root in roots.values()}
        title_of = cache(partial(titles.of_thread, db))
        hits = []
        for ranked in ranking:
            hit = make_hit(db, ranked, trees[roots[ranked.shard]])
            if hit is None:
                continue
            if self.request.all_projects and hit.scope != "personal":
                hit.project = roots[ranked.shard]
            if self.request.with_titles and hit.kind == "message":
                hit.title = title_of(ranked.entry.grp)
            hits.append(hit)
        return hits

    def _rank(
        self,
        views: Sequence["ShardView"],
        spans: Sequence[threads.ThreadSpan] | None,
        selections: dict[ShardId, Selection],
    ) -> list["RankedItem"]:
        """Rank the views' items, or take the ranking from the cache."""
        from harnessd.memory.retrieval import RankedItem, RetrievalQuery, retrieve

        request = self.request
        periods = cues.periods_in(request.query, self.clock.wall())
        versions = []
        for view in views:
            with self.indexes.catching_damage(view.shard):
                versions.append(view.version(self.model))
        configuration = (FORMAT, self.model and self.model.embedder.identity)
        key = key_of(configuration, versions, spans, selections, periods, request.limit, request.query)
        request.on_ranked(key in self.caches.rankings)
        query = RetrievalQuery(
            request.query, request.limit, spans, periods, self.model, self._embed, selections
        )
        encoded = self.caches.rankings.get(key, lambda: msgspec.msgpack.encode(retrieve(views, query)))
        return msgspec.msgpack.decode(encoded, type=list[RankedItem])

    def _embed(self, query: str) -> "Floats":
        import numpy as np

        assert self.model
        return np.frombuffer(_query_vector(self.model.embedder, self.caches, query), np.float32)

    def _note_what_is_missing(self, db: Reader, view: "ShardView", result: _PassResult) -> None:
        """Add to the result what this shard has not indexed or embedded yet."""
        shard = view.shard
        if view.edition is None:
            result.lost.add(shard)
        if view.unseen_records:
            result.behind.add(shard)
            reason = "not indexed yet, and so not searched"
            result.pending.append(Pending(kind=shard.kind, count=view.unseen_records, reason=reason))
        if shard.kind == "chunk" and view.edition is None:
            source = sources.describe(db, shard.owner, None)
            reason = f"the source {source.path} is not indexed yet"
            if source.problem:
                reason = f"the source {source.path} is not indexed: {source.problem}"
            elif source.edition:
                result.behind.add(shard)
            result.pending.append(Pending(kind=shard.kind, count=None, reason=reason))
        if self.model:
            with self.indexes.catching_damage(shard):
                count = len(view.overlay)
                if view.edition:
                    count += view.edition.count_unembedded(self.model.embedder)
                if count:
                    reason = "not embedded yet, and so found only by words"
                    result.pending.append(Pending(kind=shard.kind, count=count, reason=reason))


def _query_vector(embedder: Embedder, caches: SearchCaches, query: str) -> bytes:
    """Embed a query, or take its vector from the cache."""
    text = " ".join(query[:_MAX_EMBEDDED_CHARS].split()) or "."

    def embed() -> bytes:
        try:
            return embedder.embed([text], is_query=True).tobytes()
        except Exception as error:
            raise EmbedderFailed(error) from error

    return caches.query_vectors.get(key_of(embedder.identity, text), embed)


def _sum_by_reason(pending: Sequence[Pending]) -> list[Pending]:
    totals: Counter[tuple[str, str]] = Counter()
    for entry in pending:
        totals[entry.kind, entry.reason] += entry.count or 0
    return [
        Pending(kind=kind, count=count or None, reason=reason) for (kind, reason), count in totals.items()
    ]


def make_hit(db: Reader, ranked: "RankedItem", tree: WorkTree) -> Hit | None:
    """Complete a ranked item from the database and the work tree. None if it has just been forgotten."""
    text = ranked.text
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
        return _complete_chunk(db, hit, ranked, tree)
    if hit.kind == "memory":
        return _complete_memory(db, hit, ranked.entry.grp, tree)
    return _complete_message(db, hit, ranked)


def _complete_chunk(db: Reader, hit: Hit, ranked: "RankedItem", tree: WorkTree) -> Hit:
    hit.path = ranked.path
    hit.start_line = ranked.text.start_line
    hit.end_line = ranked.text.end_line
    if sources.is_in_another_tree(db, ranked.shard.owner, tree.root) and not tree.holds(hit.path, hit.text):
        hit.stale = True
        hit.stale_reason = "it is from another work tree, and differs in this one"
    return hit


def _complete_memory(db: Reader, hit: Hit, number: int, tree: WorkTree) -> Hit | None:
    if not db.value("SELECT 1 FROM memories WHERE number = ?", number):
        return None
    memory = memories.describe(db, number, tree)
    for name in ("id", "text", "scope", "topic", "about", "stale", "stale_reason", "expires_at"):
        setattr(hit, name, getattr(memory, name))
    hit.at = memory.updated_at
    hit.paths = memory.paths or None
    return hit


def _complete_message(db: Reader, hit: Hit, ranked: "RankedItem") -> Hit | None:
    entry = ranked.entry
    sql = """SELECT t.name, m.role, m.speaker, m.at, k.said_as, nullif(k.branch, '')
        FROM messages m JOIN threads t ON t.id = m.thread LEFT JOIN message_kinds k USING (thread, seq)
        WHERE m.thread = ? AND m.seq = ?"""
    rows = db.rows(sql, entry.grp, entry.seq)
    if not rows:
        return None
    hit.thread, hit.role, hit.speaker, hit.at, hit.said_as, hit.branch = rows[0]
    hit.id = threads.message_id(rows[0]["name"], entry.seq)
    hit.seq = entry.seq
    hit.is_part = len(ranked.text.text) < entry.chars
    return hit
