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
from harnessd.memory.index.manager import Wish
from harnessd.memory.search import shards_of
from harnessd.memory.service import Library
from harnessd.memory.threads import Span
from harnessd.projects import project_records
from harnessd.store.transaction import Snapshot
from harnessd.work import outbox

Level = Literal["recorded", "indexed", "embedded"]

_RETRY_MODEL_S = 3.0


class _Goal(NamedTuple):
    """`spans` are a thread's messages as they are now. Without a thread, it is None."""

    shards: list[ShardId]
    spans: list[Span] | None


async def wait(library: Library, project_path: str, thread: str | None, level: Level) -> Watermarks:
    def find_goal(db: Snapshot) -> _Goal:
        if thread is None:
            return _Goal(shards_of(db, project_path), None)
        project = project_records.find(db, project_path)
        if not (found := threads.find(db, project, thread)):
            return _Goal([], [])
        return _Goal(
            [ShardId("message", project)], threads.lineage(db, found, threads.describe(db, found).seq)
        )

    goal = await library.store.read(find_goal)
    if level == "embedded":
        library.model.want(_RETRY_MODEL_S)
    if level != "recorded":
        wishes = [Wish(shard, span.thread) for shard in goal.shards for span in goal.spans or [Span(0, 0)]]
        with library.keeper.wishing(wishes):
            await _until_indexed(library, goal)
            if level == "embedded" and library.model.status.state != "off":
                await _until_embedded(library, goal)
    return await library.look(lambda db: _marks(library, db, goal))


async def count_indexed(library: Library, shards: list[ShardId]) -> int:
    return (await library.look(lambda db: _marks(library, db, _Goal(shards, None)))).indexed


async def catch_up(library: Library, shards: Collection[ShardId], *, afresh: bool = False) -> None:
    """Return once all that these shards should hold is searchable."""
    keeper = library.keeper
    ticket = keeper.ticket()

    async def is_done() -> bool:
        return all(keeper.has_caught_up(shard, ticket) for shard in shards)

    with keeper.wishing(list(map(Wish, shards))):
        await keeper.request(shards, afresh=afresh)
        await _until(library, shards, is_done)


async def _until(
    library: Library, shards: Collection[ShardId], is_done: Callable[[], Awaitable[bool]]
) -> None:
    while True:
        advanced = library.keeper.advanced.upcoming()
        if await is_done():
            return
        if trouble := await library.store.read(
            lambda db: outbox.trouble(db, list(map(jobs.partition, shards)))
        ):
            raise HarnessError(
                ErrorCode.BLOCKED, f"Indexing keeps failing: {trouble}", "See `hctl outbox ls`."
            )
        await advanced.wait()


async def _until_indexed(library: Library, goal: _Goal) -> None:
    keeper, store = library.keeper, library.store
    recorded = [shard for shard in goal.shards if shard.kind != "chunk"]
    lasts = await store.read(lambda db: {shard: items.last_record(db, shard) for shard in recorded})

    def behind(db: Snapshot) -> list[ShardId]:
        if goal.spans is not None:
            marks = _marks(library, db, goal)
            return recorded if marks.indexed < marks.recorded else []
        # What was last may have been forgotten since.
        return [
            s for s in recorded if keeper.view(db, s).marker.floor < min(lasts[s], items.last_record(db, s))
        ]

    async def is_done() -> bool:
        shards = await library.look(behind)
        await keeper.request(shards)
        return not shards

    await _until(library, recorded, is_done)
    await catch_up(library, [shard for shard in goal.shards if shard.kind == "chunk"])


async def _until_embedded(library: Library, goal: _Goal) -> None:
    keeper, model = library.keeper, library.model
    counts: dict[str, int] = {}

    def lacking(db: Snapshot, embedder: Embedder) -> tuple[bool, list[ShardId]]:
        """Whether any vector is missing, and the shards that are lost."""
        is_lacking, lost = False, []
        for shard in goal.shards:
            if edition := keeper.view(db, shard).edition:
                count = counts.setdefault(edition.generation.folder.name, edition.marker.count)
                with keeper.noticing(shard):
                    is_lacking |= bool(edition.unembedded(embedder, goal.spans)[:count].any())
            elif shard.kind != "chunk" or not sources.describe(db, shard.owner, None).problem:
                lost.append(shard)
        return is_lacking, lost

    while True:
        advanced = keeper.advanced.upcoming()
        if not (loaded := model.loaded):
            model.want(_RETRY_MODEL_S)
            with anyio.move_on_after(_RETRY_MODEL_S):
                await model.changed.upcoming().wait()
            continue
        is_lacking, lost = await library.look(partial(lacking, embedder=loaded.embedder))
        if lost:
            await catch_up(library, lost)
        elif not is_lacking:
            return
        else:
            keeper.stirred.update(goal.shards)
            await library.embedding.request()
            await advanced.wait()


def _marks(library: Library, db: Snapshot, goal: _Goal) -> Watermarks:
    recorded = indexed = embedded = 0
    for shard in goal.shards:
        own = (0, 0, 0)
        with library.keeper.noticing(shard):
            own = (
                _of_shard(library, db, shard)
                if goal.spans is None
                else _of_thread(library, db, shard, goal.spans)
            )
        recorded, indexed, embedded = recorded + own[0], indexed + own[1], embedded + own[2]
    recorded = goal.spans[-1].last_seq if goal.spans else recorded
    return Watermarks(recorded=recorded, indexed=indexed, embedded=embedded, embedder=library.model.status)


def _of_thread(library: Library, db: Snapshot, shard: ShardId, spans: Sequence[Span]) -> tuple[int, int, int]:
    recorded = indexed = spans[-1].last_seq
    if not (edition := library.keeper.view(db, shard).edition):
        return recorded, 0, 0
    start = 0
    for thread, last_seq in spans:
        if (reached := max(start, edition.catalog.last_seq(thread, edition.marker))) < last_seq:
            indexed = min(indexed, reached)
        start = max(start, last_seq)
    model = library.model.loaded
    if not model:
        return recorded, indexed, 0
    missing = edition.catalog.entries(edition.unembedded(model.embedder, spans).nonzero()[0][:1000].tolist())
    return recorded, indexed, min([indexed, *(entry.seq - 1 for entry in missing)])


def _of_shard(library: Library, db: Snapshot, shard: ShardId) -> tuple[int, int, int]:
    edition, model = library.keeper.view(db, shard).edition, library.model.loaded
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
