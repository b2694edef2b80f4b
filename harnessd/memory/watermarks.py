"""Measures how far recording, indexing and embedding have come, and waits for them."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import partial
from typing import Literal, NamedTuple

import anyio

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.recall import Watermarks
from harnessd.memory import sources, threads
from harnessd.memory.embedders import Embedder, EmbeddingModel
from harnessd.memory.index import items, jobs
from harnessd.memory.index.embedding import EmbeddingWorker
from harnessd.memory.index.layout import ShardId
from harnessd.memory.index.manager import IndexManager, IndexPriority
from harnessd.memory.search import shards_of
from harnessd.memory.threads import ThreadSpan
from harnessd.projects import project_records
from harnessd.store.database import Store
from harnessd.store.transaction import Reader
from harnessd.work import outbox
from harnessd.work.pools import Pool

Level = Literal["recorded", "indexed", "embedded"]

_RETRY_MODEL_S = 3.0


class _Goal(NamedTuple):
    """What is waited for."""

    shards: list[ShardId]
    spans: list[ThreadSpan] | None  # a thread's messages as they are now, or None for the whole shards


class _Counts(NamedTuple):
    """The watermarks of one shard, or of one thread."""

    recorded: int = 0
    indexed: int = 0
    embedded: int = 0


class IndexWaiter:
    """Waits for shards to be indexed or embedded, and has them go first meanwhile."""

    def __init__(
        self,
        store: Store,
        interactive: Pool,
        indexes: IndexManager,
        model: EmbeddingModel,
        embedding: EmbeddingWorker,
    ) -> None:
        self._store = store
        self._interactive = interactive
        self._indexes = indexes
        self._model = model
        self._embedding = embedding

    async def wait(self, project_key: str, thread: str | None, level: Level) -> Watermarks:
        """Wait until what a project, or one of its threads, holds now has reached a level."""
        goal = await self._store.read(lambda db: _find_goal(db, project_key, thread))
        if level == "embedded":
            self._model.start_loading(_RETRY_MODEL_S)
        if level != "recorded":
            thread_ids = [span.thread for span in goal.spans or []] or [0]
            priorities = [
                IndexPriority(shard, thread_id) for shard in goal.shards for thread_id in thread_ids
            ]
            with self._indexes.prioritize(priorities):
                await self._wait_until_indexed(goal)
                if level == "embedded" and self._model.status.state != "off":
                    await self._wait_until_embedded(goal)
        return await self._interactive.read(self._store, partial(self._measure, goal=goal))

    async def count_indexed(self, shards: list[ShardId]) -> int:
        marks = await self._interactive.read(self._store, partial(self._measure, goal=_Goal(shards, None)))
        return marks.indexed

    async def catch_up(self, shards: Collection[ShardId], *, afresh: bool = False) -> None:
        """Return once all that these shards should hold is searchable. With `afresh`, they are rebuilt."""
        moment = self._indexes.next_moment()

        async def is_done() -> bool:
            return all(self._indexes.has_caught_up(shard, moment) for shard in shards)

        with self._indexes.prioritize(list(map(IndexPriority, shards))):
            await self._indexes.request(shards, afresh=afresh)
            await self._wait_until(shards, is_done)

    async def _wait_until(self, shards: Collection[ShardId], is_done: Callable[[], Awaitable[bool]]) -> None:
        """Ask `is_done` after each batch of indexing. Raise if the jobs of these shards keep failing."""
        partitions = [jobs.partition(shard) for shard in shards]
        while True:
            advanced = self._indexes.advanced.upcoming()
            if await is_done():
                return
            error = await self._store.read(lambda db: outbox.find_lasting_error(db, partitions))
            if error:
                raise HarnessError(
                    ErrorCode.BLOCKED, f"Indexing keeps failing: {error}", "See `hctl outbox ls`."
                )
            await advanced.wait()

    async def _wait_until_indexed(self, goal: _Goal) -> None:
        of_records = [shard for shard in goal.shards if shard.kind != "chunk"]
        last_records = await self._store.read(
            lambda db: {shard: items.last_record(db, shard) for shard in of_records}
        )

        def is_behind(db: Reader, shard: ShardId) -> bool:
            if goal.spans is not None:
                marks = self._measure(db, goal)
                return marks.indexed < marks.recorded
            # What was last may have been forgotten since.
            wanted = min(last_records[shard], items.last_record(db, shard))
            return self._indexes.view(db, shard).marker.floor < wanted

        async def is_done() -> bool:
            behind = await self._interactive.read(
                self._store, lambda db: [shard for shard in of_records if is_behind(db, shard)]
            )
            await self._indexes.request(behind)
            return not behind

        await self._wait_until(of_records, is_done)
        await self.catch_up([shard for shard in goal.shards if shard.kind == "chunk"])

    async def _wait_until_embedded(self, goal: _Goal) -> None:
        indexes = self._indexes
        # The items of each generation when it was first looked at. Later ones are not waited for.
        item_counts: dict[str, int] = {}

        def inspect(db: Reader, embedder: Embedder) -> tuple[bool, list[ShardId]]:
            """Return whether any vector is missing, and the shards that have no edition."""
            lacks_vectors = False
            lost = []
            for shard in goal.shards:
                edition = indexes.view(db, shard).edition
                if edition:
                    count = item_counts.setdefault(edition.generation.folder.name, edition.marker.count)
                    with indexes.catching_damage(shard):
                        if edition.unembedded(embedder, goal.spans)[:count].any():
                            lacks_vectors = True
                elif shard.kind != "chunk" or not sources.describe(db, shard.owner, None).problem:
                    lost.append(shard)
            return lacks_vectors, lost

        while True:
            advanced = indexes.advanced.upcoming()
            loaded = self._model.loaded
            if not loaded:
                self._model.start_loading(_RETRY_MODEL_S)
                with anyio.move_on_after(_RETRY_MODEL_S):
                    await self._model.changed.upcoming().wait()
                continue
            lacks_vectors, lost = await self._interactive.read(
                self._store, partial(inspect, embedder=loaded.embedder)
            )
            if lost:
                await self.catch_up(lost)
            elif not lacks_vectors:
                return
            else:
                indexes.maybe_unembedded.update(goal.shards)
                await self._embedding.request()
                await advanced.wait()

    def _measure(self, db: Reader, goal: _Goal) -> Watermarks:
        """Sum the watermarks of the goal's shards. A damaged shard counts for nothing."""
        counts = []
        for shard in goal.shards:
            with self._indexes.catching_damage(shard):
                if goal.spans is None:
                    counts.append(self._measure_shard(db, shard))
                else:
                    counts.append(self._measure_thread(db, shard, goal.spans))
        recorded = sum(count.recorded for count in counts)
        if goal.spans:
            recorded = goal.spans[-1].last_seq
        return Watermarks(
            recorded=recorded,
            indexed=sum(count.indexed for count in counts),
            embedded=sum(count.embedded for count in counts),
            embedder=self._model.status,
        )

    def _measure_thread(self, db: Reader, shard: ShardId, spans: Sequence[ThreadSpan]) -> _Counts:
        """Return the seqs up to which a thread, with what it inherits, is recorded, indexed and embedded."""
        recorded = indexed = spans[-1].last_seq
        edition = self._indexes.view(db, shard).edition
        if not edition:
            return _Counts(recorded)
        start = 0
        for thread, last_seq in spans:
            reached = max(start, edition.catalog.last_seq(thread, edition.marker))
            if reached < last_seq:
                indexed = min(indexed, reached)
            start = max(start, last_seq)
        model = self._model.loaded
        if not model:
            return _Counts(recorded, indexed)
        first_missing = edition.unembedded(model.embedder, spans).nonzero()[0][:1000].tolist()
        embedded = min([indexed, *(entry.seq - 1 for entry in edition.catalog.entries(first_missing))])
        return _Counts(recorded, indexed, embedded)

    def _measure_shard(self, db: Reader, shard: ShardId) -> _Counts:
        """Count a shard's messages, memories or chunks."""
        edition = self._indexes.view(db, shard).edition
        if shard.kind == "chunk":
            recorded = indexed = int(edition.live.sum()) if edition else 0
        else:
            if shard.kind == "message":
                table, order = ("messages", "number")
            else:
                table, order = ("memories", "changed")
            sql = f"SELECT count(*), count(*) FILTER (WHERE {order} <= ?) FROM {table} WHERE project = ?"
            [(recorded, indexed)] = db.rows(sql, edition.marker.floor if edition else 0, shard.owner)
        model = self._model.loaded
        if not (edition and model):
            return _Counts(recorded, indexed)
        return _Counts(recorded, indexed, max(0, indexed - edition.count_unembedded(model.embedder)))


def _find_goal(db: Reader, project_key: str, thread_name: str | None) -> _Goal:
    if thread_name is None:
        return _Goal(shards_of(db, project_key), None)
    project = project_records.find_id(db, project_key)
    thread = threads.find(db, project, thread_name)
    if not thread:
        return _Goal([], [])
    return _Goal([ShardId("message", project)], threads.lineage(db, thread, threads.describe(db, thread).seq))
