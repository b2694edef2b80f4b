"""source.*, index.*, search and context.build."""

from harness_protocol import recall as wire
from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.api.context import Context
from harnessd.memory import building, erasure, search, sources, watermarks
from harnessd.memory.index.layout import ShardId
from harnessd.memory.service import Library
from harnessd.projects import project_records
from harnessd.projects.project_records import Place
from harnessd.store.transaction import Snapshot, Transaction

_MAX_SKIPPED_FILES = 2000


def _describe(library: Library, db: Snapshot, shard: ShardId) -> wire.Source:
    source = sources.describe(db, shard.owner, library.keeper.progress.get(shard))
    source.problem = source.problem or library.keeper.watcher.problem
    return source


async def add_source(context: Context, call: wire.AddSource) -> wire.Source:
    library, place = context.library, context.place
    where = sources.location(place, call.path)
    sources.require_fit(where, library.keeper.state)
    library.disk.require_room("indexing a source")
    library.model.want()

    def add(db: Transaction) -> int:
        library.quotas.admit_source(db, source := sources.add(db, place.project, where))
        return source

    shard = ShardId("chunk", await context.write_once(call, int, add))
    if call.wait:
        await watermarks.catch_up(library, [shard])
        if problem := (await library.store.read(lambda db: sources.describe(db, shard.owner, None))).problem:
            raise HarnessError(
                ErrorCode.BLOCKED, f"The source cannot be read: {problem}.", "Fix that, and add it again."
            )
    return await library.store.read(lambda db: _describe(library, db, shard))


async def list_sources(context: Context, call: wire.ListSources) -> wire.Sources:
    library, project = context.library, context.place.project

    def describe_all(db: Snapshot) -> wire.Sources:
        found = []
        for shard in sources.shards(db, project_records.find(db, project)):
            found.append(_describe(library, db, shard))
            if call.skipped and (edition := library.keeper.view(db, shard).edition):
                found[-1].skipped_files = edition.catalog.skipped_files(edition.marker, _MAX_SKIPPED_FILES)
        return wire.Sources(sources=found)

    return await library.store.read(describe_all)


async def remove_source(context: Context, call: wire.RemoveSource) -> wire.Source:
    # The folder that it is asked from may be the one that is gone.
    place = (
        context.place
        if isinstance(context.located, tuple)
        else Place(project_records.UNKNOWN, call.cwd, call.cwd)
    )
    where = sources.location(place, call.source)

    def remove(db: Transaction) -> wire.Source:
        source = sources.find(db, project_records.find(db, place.project), call.source, where)
        described = sources.describe(db, source, None)
        sources.remove(db, source)
        return described

    removed = await context.write_once(call, wire.Source, remove)
    await erasure.finish(context.library)
    return removed


async def wait(context: Context, call: wire.WaitForIndex) -> wire.Watermarks:
    return await watermarks.wait(context.library, context.place.project, call.thread, call.level)


async def reindex(context: Context, call: wire.Reindex) -> wire.Reindexed:
    library = context.library
    library.disk.require_room("a reindex")
    paths = (
        [context.place.project]
        if call.cwd
        else list((await library.store.read(project_records.known)).values())
    )

    async def rebuild() -> wire.Reindexed:
        shards = await library.store.read(
            lambda db: {shard for path in paths for shard in search.shards_of(db, path)}
        )
        await watermarks.catch_up(library, shards, afresh=True)
        await erasure.remove_orphans(library)
        return wire.Reindexed(items=await watermarks.count_indexed(library, list(shards)))

    return await context.once(call, wire.Reindexed, lambda _: rebuild())


async def find(context: Context, call: wire.Search) -> wire.Found:
    ask = search.Ask(
        context.place, call.query, call.limit, call.kinds, call.thread, call.scope, call.timeout_s
    )
    return await search.search(context.library, ask)


async def build(context: Context, call: wire.BuildContext) -> wire.BuiltContext:
    request = building.Request(
        context.place,
        call.query,
        call.budget_tokens,
        call.budget_bytes,
        call.thread,
        call.tokenizer,
        timeout_s=call.timeout_s,
    )
    return await building.build(context.library, request)


HANDLERS = (add_source, list_sources, remove_source, wait, reindex, find, build)
