"""Handlers of source.*, index.*, search, thread.timeline and context.build."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from anyio import to_thread

from harness_protocol import recall as wire
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.threads import ReadTimeline, Timeline
from harnessd.api.context import Context
from harnessd.memory import filters, memories, sources, timeline
from harnessd.memory.building import ContextBuilder, ContextRequest
from harnessd.memory.embedders import EmbeddingModel
from harnessd.memory.erasure import IndexEraser
from harnessd.memory.filters import Filters
from harnessd.memory.first_search import FirstSearchIndexer
from harnessd.memory.index.layout import ShardId
from harnessd.memory.index.manager import IndexManager
from harnessd.memory.search import Searcher, SearchRequest, project_roots, shards_of
from harnessd.memory.watermarks import IndexWaiter
from harnessd.projects import project_records
from harnessd.projects.project_records import Place
from harnessd.projects.quotas import ProjectQuotas
from harnessd.store.transaction import Reader, Transaction

_MAX_SKIPPED_FILES = 2000


async def add_source(context: Context, call: wire.AddSource) -> wire.Source:
    """Add a folder or a file to what the project searches, and perhaps wait until it is indexed."""
    daemon = context.daemon
    place = context.place
    where = await to_thread.run_sync(sources.resolve, place, call.path)
    await to_thread.run_sync(sources.require_usable, where, daemon.folders.state)
    daemon.disk.require_room("indexing a source")
    daemon.part(EmbeddingModel).start_loading()

    def add(db: Transaction) -> int:
        source = sources.add(db, place.project, where)
        sources.require_quota(db, source, daemon.part(ProjectQuotas).limits.chunks)
        return source

    shard = ShardId("chunk", await context.write_once(call, int, add))
    if call.wait:
        await daemon.part(IndexWaiter).catch_up([shard])
        source = await daemon.store.read(lambda db: sources.describe(db, shard.owner, None))
        if source.problem:
            raise HarnessError(
                ErrorCode.BLOCKED,
                f"The source cannot be read: {source.problem}.",
                "Fix that, and add it again.",
            )
    return await daemon.store.read(lambda db: _describe(db, daemon.part(IndexManager), shard))


async def list_sources(context: Context, call: wire.ListSources) -> wire.Sources:
    """List the project's sources, perhaps with the files that each has skipped."""
    indexes = context.daemon.part(IndexManager)
    project_key = context.place.project

    def describe_all(db: Reader) -> wire.Sources:
        found = []
        for shard in sources.shards(db, project_records.find_id(db, project_key)):
            source = _describe(db, indexes, shard)
            edition = indexes.view(db, shard).edition if call.skipped else None
            if edition:
                source.skipped_files = edition.catalog.skipped_files(edition.marker, _MAX_SKIPPED_FILES)
            found.append(source)
        return wire.Sources(sources=found)

    return await context.daemon.store.read(describe_all)


async def remove_source(context: Context, call: wire.RemoveSource) -> wire.Source:
    """Remove a source, and return once its index is erased."""
    # The folder that it is asked from may be the one that is gone.
    place = Place(project_records.UNKNOWN, call.cwd, call.cwd)
    if isinstance(context.located, tuple):
        place = context.place
    where = await to_thread.run_sync(sources.resolve, place, call.source)

    def remove(db: Transaction) -> wire.Source:
        source = sources.find(db, project_records.find_id(db, place.project), call.source, where)
        described = sources.describe(db, source, None)
        sources.remove(db, source)
        return described

    removed = await context.write_once(call, wire.Source, remove)
    await context.daemon.part(IndexEraser).finish()
    return removed


async def wait(context: Context, call: wire.WaitForIndex) -> wire.Watermarks:
    return await context.daemon.part(IndexWaiter).wait(context.place.project, call.thread, call.level)


async def reindex(context: Context, call: wire.Reindex) -> wire.Reindexed:
    """Rebuild the shards that this project sees or, without a folder, all shards."""
    daemon = context.daemon
    daemon.disk.require_room("a reindex")
    if call.cwd:
        keys = [context.place.project]
    else:
        keys = list((await daemon.store.read(project_records.keys_by_id)).values())

    async def rebuild() -> wire.Reindexed:
        shards = await daemon.store.read(lambda db: {shard for key in keys for shard in shards_of(db, key)})
        await daemon.part(IndexWaiter).catch_up(shards, afresh=True)
        await daemon.part(IndexEraser).remove_orphans()
        return wire.Reindexed(items=await daemon.part(IndexWaiter).count_indexed(list(shards)))

    return await context.once(call, wire.Reindexed, lambda _: rebuild())


async def search(context: Context, call: wire.Search) -> wire.Found:
    if call.all_projects and call.thread:
        message = "A thread is of one project, so it cannot be searched in all."
        raise HarnessError(ErrorCode.INVALID_PARAMS, message, "Leave out --all or --thread.")
    request = SearchRequest(
        context.place,
        call.query,
        call.limit,
        call.kinds,
        call.thread,
        call.scope,
        call.timeout_s,
        filters=await _read_filters(context, call, call.roles),
        all_projects=call.all_projects,
        with_titles=True,
    )
    if not request.admits("chunk"):
        return await context.daemon.part(Searcher).search(request)
    request = replace(request, place=await _index_code_for_an_agent(context, call.timeout_s))
    found = await context.daemon.part(Searcher).search(request)
    if not any(hit.kind == "chunk" for hit in found.hits):
        found.pending += await context.daemon.part(FirstSearchIndexer).find_gaps(request.place.project)
    return found


async def _index_code_for_an_agent(context: Context, timeout_s: float | None) -> Place:
    """Have the project's code indexed if this is an agent's first search. Return its place, which is then known."""
    indexer = context.daemon.part(FirstSearchIndexer)
    place = context.place
    if not await indexer.is_due(place.project, context.requester.run_id):
        return place
    if not (context.requester.is_confined or await context.is_from_an_agent()):
        return place
    return place._replace(project=await indexer.add(context.location, timeout_s) or place.project)


async def read_timeline(context: Context, call: ReadTimeline) -> Timeline:
    """List what was said and saved, in this project or in all."""
    place = context.place
    wanted = await _read_filters(context, call)

    def read(db: Reader) -> Timeline:
        if call.all_projects:
            roots = project_roots(db, place)
        else:
            roots = dict.fromkeys(memories.owners(db, place.project), place.root)
        return timeline.read(db, roots, wanted, call.limit, name_projects=call.all_projects)

    return await context.read_with_files(read)


async def _read_filters(
    context: Context, call: wire.Search | ReadTimeline, roles: Sequence[str] = ()
) -> Filters:
    """Read a request's filters, and refuse all projects to anyone but a person."""
    if call.all_projects and not await context.is_from_a_person():
        raise HarnessError(
            ErrorCode.FORBIDDEN, "An agent may look only in its own project.", "Leave out --all."
        )
    parse = partial(
        filters.parse,
        context.daemon.clock.wall(),
        None if call.all_projects else context.place,
        since=call.since,
        until=call.until,
        branch=call.branch,
        paths=call.paths,
        roles=roles,
    )
    # Only paths need the disk.
    if call.paths:
        return await context.daemon.interactive.run(parse)
    return parse()


async def build(context: Context, call: wire.BuildContext) -> wire.BuiltContext:
    """Build a context for a query, within a budget."""
    request = ContextRequest(
        context.place,
        call.query,
        call.budget_tokens,
        call.budget_bytes,
        call.thread,
        call.tokenizer,
        timeout_s=call.timeout_s,
    )
    return await context.daemon.part(ContextBuilder).build(request)


def _describe(db: Reader, indexes: IndexManager, shard: ShardId) -> wire.Source:
    """Describe a source, with the progress of its indexing and any failure to watch it."""
    source = sources.describe(db, shard.owner, indexes.progress.get(shard))
    source.problem = source.problem or indexes.watcher.problem
    return source


HANDLERS = (add_source, list_sources, remove_source, wait, reindex, search, read_timeline, build)
