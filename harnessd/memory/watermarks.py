"""How far recording, indexing and embedding have come, and waiting for them."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import partial
from typing import Literal, NamedTuple

import anyio

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.recall import Watermarks
from harnessd.memory import sources, threads
from harnessd.memory.embedders import Embedder
from harnessd.memory.index import items, jobs
from harnessd.memory.index.layout import ShardId
from harnessd.memory.index.manager import IndexPriority
from harnessd.memory.search import shards_of
from harnessd.memory.service import MemoryService
from harnessd.memory.threads import ThreadSpan
from harnessd.projects import project_records
from harnessd.store.transaction import Reader
from harnessd.work import outbox

Level = Literal["recorded", "indexed", "embedded"]

_RETRY_MODEL_S = 3.0


class _Goal(NamedTuple):
    """`spans` are a thread's messages as they are now. Without a thread, it is None."""

    shards: list[ShardId]
    spans: list[ThreadSpan] | None


async def wait(
    memory_service: MemoryService, project_key: str, thread: str | None, level: Level
) -> Watermarks:
    def find_goal(db: Reader) -> _Goal:
        if thread is None:
            return _Goal(shards_of(db, project_key), None)
        project = project_records.find_id(db, project_key)
        if not (found := threads.find(db, project, thread)):
            return _Goal([], [])
        return _Goal(
            [ShardId("message", project)], threads.lineage(db, found, threads.describe(db, found).seq)
        )

    goal = await memory_service.store.read(find_goal)
    if level == "embedded":
        memory_service.model.want(_RETRY_MODEL_S)
    if level != "recorded":
        priorities = [
            IndexPriority(shard, span.thread)
            for shard in goal.shards
            for span in goal.spans or [ThreadSpan(0, 0)]
        ]
        with memory_service.indexes.prioritize(priorities):
            await _until_indexed(memory_service, goal)
            if level == "embedded" and memory_service.model.status.state != "off":
                await _until_embedded(memory_service, goal)
    return await memory_service.look(lambda db: _marks(memory_service, db, goal))


async def count_indexed(memory_service: MemoryService, shards: list[ShardId]) -> int:
    return (await memory_service.look(lambda db: _marks(memory_service, db, _Goal(shards, None)))).indexed


async def catch_up(
    memory_service: MemoryService, shards: Collection[ShardId], *, afresh: bool = False
) -> None:
    """Return once all that these shards should hold is searchable."""
    indexes = memory_service.indexes
    ticket = indexes.ticket()

    async def is_done() -> bool:
        return all(indexes.has_caught_up(shard, ticket) for shard in shards)

    with indexes.prioritize(list(map(IndexPriority, shards))):
        await indexes.request(shards, afresh=afresh)
        await _until(memory_service, shards, is_done)


async def _until(
    memory_service: MemoryService, shards: Collection[ShardId], is_done: Callable[[], Awaitable[bool]]
) -> None:
    while True:
        advanced = memory_service.indexes.advanced.upcoming()
        if await is_done():
            return
        if trouble := await memory_service.store.read(
            lambda db: outbox.trouble(db, list(map(jobs.partition, shards)))
        ):
            raise HarnessError(
                ErrorCode.BLOCKED, f"Indexing keeps failing: {trouble}", "See `hctl outbox ls`."
            )
        await advanced.wait()


async def _until_indexed(memory_service: MemoryService, goal: _Goal) -> None:
    indexes, store = memory_service.indexes, memory_service.store
    recorded = [shard for shard in goal.shards if shard.kind != "chunk"]
    lasts = await store.read(lambda db: {shard: items.last_record(db, shard) for shard in recorded})

    def behind(db: Reader) -> list[ShardId]:
        if goal.spans is not None:
            marks = _marks(memory_service, db, goal)
            return recorded if marks.indexed < marks.recorded else []
        # What was last may have been forgotten since.
        return [
            s for s in recorded if indexes.view(db, s).marker.floor < min(lasts[s], items.last_record(db, s))
        ]

    async def is_done() -> bool:
        shards = await memory_service.look(behind)
        await indexes.request(shards)
        return not shards

    await _until(memory_service, recorded, is_done)
    await catch_up(memory_service, [shard for shard in goal.shards if shard.kind == "chunk"])


async def _until_embedded(memory_service: MemoryService, goal: _Goal) -> None:
    indexes, model = memory_service.indexes, memory_service.model
    counts: dict[str, int] = {}

    def lacking(db: Reader, embedder: Embedder) -> tuple[bool, list[ShardId]]:
        """Whether any vector is missing, and the shards that are lost."""
        is_lacking, lost = False, []
        for shard in goal.shards:
            if edition := indexes.view(db, shard).edition:
                count = counts.setdefault(edition.generation.folder.name, edition.marker.count)
                with indexes.catching_damage(shard):
                    is_lacking |= bool(edition.unembedded(embedder, goal.spans)[:count].any())
            elif shard.kind != "chunk" or not sources.describe(db, shard.owner, None).problem:
                lost.append(shard)
        return is_lacking, lost

    while True:
        advanced = indexes.advanced.upcoming()
        if not (loaded := model.loaded):
            model.want(_RETRY_MODEL_S)
            with anyio.move_on_after(_RETRY_MODEL_S):
                await model.changed.upcoming().wait()
            continue
        is_lacking, lost = await memory_service.look(partial(lacking, embedder=loaded.embedder))
        if lost:
            await catch_up(memory_service, lost)
        elif not is_lacking:
            return
        else:
            indexes.maybe_unembedded.update(goal.shards)
            await memory_service.embedding.request()
            await advanced.wait()


def _marks(memory_service: MemoryService, db: Reader, goal: _Goal) -> Watermarks:
    recorded = indexed = embedded = 0
    for shard in goal.shards:
        own = (0, 0, 0)
        with memory_service.indexes.catching_damage(shard):
            own = (
                _of_shard(memory_service, db, shard)
                if goal.spans is None
                else _of_thread(memory_service, db, shard, goal.spans)
            )
        recorded, indexed, embedded = recorded + own[0], indexed + own[1], embedded + own[2]
    recorded = goal.spans[-1].last_seq if goal.spans else recorded
    return Watermarks(
        recorded=recorded, indexed=indexed, embedded=embedded, embedder=memory_service.model.status
    )


def _of_thread(
    memory_service: MemoryService, db: Reader, shard: ShardId, spans: Sequence[ThreadSpan]
) -> tuple[int, int, int]:
    recorded = indexed = spans[-1].last_seq
    if not (edition := memory_service.indexes.view(db, shard).edition):
        return recorded, 0, 0
    start = 0
    for thread, last_seq in spans:
        if (reached := max(start, edition.catalog.last_seq(thread, edition.marker))) < last_seq:
            indexed = min(indexed, reached)
        start = max(start, last_seq)
    model = memory_service.model.loaded
    if not model:
        return recorded, indexed, 0
    missing = edition.catalog.entries(edition.unembedded(model.embedder, spans).nonzero()[0][:1000].tolist())
    return recorded, indexed, min([indexed, *(entry.seq - 1 for entry in missing)])


def _of_shard(memory_service: MemoryService, db: Reader, shard: ShardId) -> tuple[int, int, int]:
    edition, model = memory_service.indexes.view(db, shard).edition, memory_service.model.loaded
    if shard.kind == "chunk":
        recorded = indexed = int(edition.live.sum()) if edition else 0
    else:
        table, order = ("messages", "number") if shard.kind == "message" else ("memories", "changed")
        sql = f"SELECT count(*), count(*) FILTER (WHERE {order} <= ?) FROM {table} WHERE project = ?"
        [(recorded, indexed)] = db.rows(sql, edition.marker.floor if edition else 0, shard.owner)
    return (
        recorded,
        indexed,
        max(0, indexed - edition.count_unembedded(model.embedder)) if edition and model else 0,
    )
