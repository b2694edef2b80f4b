"""source.*, index.*, search and context.build."""

from harness_protocol import recall as wire
from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.api.context import Context
from harnessd.memory import building, erasure, search, sources, watermarks
from harnessd.memory.index.layout import ShardId
from harnessd.memory.service import MemoryService
from harnessd.projects import project_records
from harnessd.projects.project_records import Place
from harnessd.store.transaction import Reader, Transaction

_MAX_SKIPPED_FILES = 2000


def _describe(memory_service: MemoryService, db: Reader, shard: ShardId) -> wire.Source:
    source = sources.describe(db, shard.owner, memory_service.indexes.progress.get(shard))
    source.problem = source.problem or memory_service.indexes.watcher.problem
    return source


async def add_source(context: Context, call: wire.AddSource) -> wire.Source:
    memory_service, place = context.memory_service, context.place
    where = sources.location(place, call.path)
    sources.require_fit(where, memory_service.indexes.state)
    memory_service.disk.require_room("indexing a source")
    memory_service.model.want()

    def add(db: Transaction) -> int:
        memory_service.quotas.admit_source(db, source := sources.add(db, place.project, where))
        return source

    shard = ShardId("chunk", await context.write_once(call, int, add))
    if call.wait:
        await watermarks.catch_up(memory_service, [shard])
        if problem := (
            await memory_service.store.read(lambda db: sources.describe(db, shard.owner, None))
        ).problem:
            raise HarnessError(
                ErrorCode.BLOCKED, f"The source cannot be read: {problem}.", "Fix that, and add it again."
            )
    return await memory_service.store.read(lambda db: _describe(memory_service, db, shard))


async def list_sources(context: Context, call: wire.ListSources) -> wire.Sources:
    memory_service, project = context.memory_service, context.place.project

    def describe_all(db: Reader) -> wire.Sources:
        found = []
        for shard in sources.shards(db, project_records.find_id(db, project)):
            found.append(_describe(memory_service, db, shard))
            if call.skipped and (edition := memory_service.indexes.view(db, shard).edition):
                found[-1].skipped_files = edition.catalog.skipped_files(edition.marker, _MAX_SKIPPED_FILES)
        return wire.Sources(sources=found)

    return await memory_service.store.read(describe_all)


async def remove_source(context: Context, call: wire.RemoveSource) -> wire.Source:
    # The folder that it is asked from may be the one that is gone.
    place = (
        context.place
        if isinstance(context.located, tuple)
        else Place(project_records.UNKNOWN, call.cwd, call.cwd)
    )
    where = sources.location(place, call.source)

    def remove(db: Transaction) -> wire.Source:
        source = sources.find(db, project_records.find_id(db, place.project), call.source, where)
        described = sources.describe(db, source, None)
        sources.remove(db, source)
        return described

    removed = await context.write_once(call, wire.Source, remove)
    await erasure.finish(context.memory_service)
    return removed


async def wait(context: Context, call: wire.WaitForIndex) -> wire.Watermarks:
    return await watermarks.wait(context.memory_service, context.place.project, call.thread, call.level)


async def reindex(context: Context, call: wire.Reindex) -> wire.Reindexed:
    memory_service = context.memory_service
    memory_service.disk.require_room("a reindex")
    paths = (
        [context.place.project]
        if call.cwd
        else list((await memory_service.store.read(project_records.keys_by_id)).values())
    )

    async def rebuild() -> wire.Reindexed:
        shards = await memory_service.store.read(
            lambda db: {shard for path in paths for shard in search.shards_of(db, path)}
        )
        await watermarks.catch_up(memory_service, shards, afresh=True)
        await erasure.remove_orphans(memory_service)
        return wire.Reindexed(items=await watermarks.count_indexed(memory_service, list(shards)))

    return await context.once(call, wire.Reindexed, lambda _: rebuild())


async def find(context: Context, call: wire.Search) -> wire.Found:
    ask = search.SearchRequest(
        context.place, call.query, call.limit, call.kinds, call.thread, call.scope, call.timeout_s
    )
    return await search.search(context.memory_service, ask)


async def build(context: Context, call: wire.BuildContext) -> wire.BuiltContext:
    request = building.ContextRequest(
        context.place,
        call.query,
        call.budget_tokens,
        call.budget_bytes,
        call.thread,
        call.tokenizer,
        timeout_s=call.timeout_s,
    )
    return await building.build(context.memory_service, request)


HANDLERS = (add_source, list_sources, remove_source, wait, reindex, find, build)
