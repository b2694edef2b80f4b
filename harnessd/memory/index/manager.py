"""Keeps the shards up to date through the outbox, and open for searching."""

import itertools
import logging
import threading
from collections import Counter, OrderedDict
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import anyio
import msgspec
from anyio import to_thread

from harness_protocol.errors import HarnessError
from harness_protocol.paths import make_private_folder
from harnessd.memory import sources
from harnessd.memory.index import jobs, layout
from harnessd.memory.index.indexers import IndexerPool
from harnessd.memory.index.layout import IndexDamaged, IndexingReport, IndexingRequest, ShardId
from harnessd.memory.watching import SourceWatcher
from harnessd.store.database import Store
from harnessd.store.transaction import Reader, Transaction
from harnessd.work.disk import Disk
from harnessd.work.dispatcher import Completion, Postponed
from harnessd.work.outbox import Lease
from harnessd.work.waiting import KeyedLocks, Signal

if TYPE_CHECKING:
    from harnessd.memory.index.shard import Shard, ShardView

# A commit of the lexical index costs far more than an item, so writes are gathered for this long.
_GATHER_S = 0.25
# Starting an indexer costs more still, and hooks write a message at a time. The overlay has them meanwhile.
_COLD_GATHER_S = 3.0
# A folder that never rests, such as one with a log that git does not ignore, is read for at most a fifth of the time.
_RESCAN_FACTOR = 4
_MAX_PAUSE_S = 5.0
_MAX_OPEN_SHARDS = 64
_log = logging.getLogger(__name__)


class IndexPriority(NamedTuple):
    """What someone is waiting for: a whole shard, or one thread of it."""

    shard: ShardId
    thread: int = 0


@dataclass(frozen=True)
class _Indexed:
    """The notice that a batch of indexing has been recorded."""

    shard: ShardId
    moment: int
    has_more: bool


class IndexManager:
    """Runs the index's jobs, and keeps the most recently searched shards open."""

    def __init__(self, store: Store, state: Path, spare_workers: int, disk: Disk, max_chunks: int) -> None:
        """Up to `spare_workers` of the bulk pool may be kept waiting for writes to gather."""
        self._spare_workers = spare_workers
        self._gathering = 0
        # Fires after each batch, and when someone begins to wait.
        self.advanced = Signal()
        self.priorities: Counter[IndexPriority] = Counter()
        # The latest report for each source that is being indexed.
        self.progress: dict[ShardId, IndexingReport] = {}
        # Shards that may have items without a vector.
        self.maybe_unembedded: set[ShardId] = set()
        self.watcher = SourceWatcher(self.request)
        self.state = state.resolve()
        self._store = store
        self.disk = disk
        self._max_chunks = max_chunks
        self._indexers = IndexerPool()
        self._locks = KeyedLocks()
        self._open: OrderedDict[ShardId, Shard] = OrderedDict()
        self._opening = threading.Lock()
        self._damaged: set[ShardId] = set()
        self._afresh: set[ShardId] = set()
        self._not_before: dict[ShardId, float] = {}
        self._moments = itertools.count(1)
        self._caught_up: dict[ShardId, int] = {}
        store.listen(_Indexed, self._on_indexed)

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._indexers.run)
            tasks.start_soon(self.watcher.run)
            # Their files may have changed while no daemon was watching.
            with suppress(HarnessError):
                await self.request(await self._store.read(sources.shards))

    def shard(self, shard_id: ShardId) -> "Shard":
        """Open a shard. Any thread may call this and `view`.

        They import numpy and tantivy, which an idle daemon does without.
        """
        from harnessd.memory.index.shard import Shard

        with self._opening:
            if shard_id not in self._open:
                self._open[shard_id] = Shard(shard_id, layout.shard_folder(self.state, shard_id))
                self.maybe_unembedded.add(shard_id)
            self._open.move_to_end(shard_id)
            if len(self._open) > _MAX_OPEN_SHARDS:
                self._open.popitem(last=False)
            return self._open[shard_id]

    def view(self, db: Reader, shard_id: ShardId) -> "ShardView":
        """Take a view of a shard for one search. A damaged one has no edition until it is rebuilt."""
        with self.catching_damage(shard_id):
            return self.shard(shard_id).view(db, is_damaged=shard_id in self._damaged)
        return self.shard(shard_id).view(db, is_damaged=True)

    @contextmanager
    def catching_damage(self, shard_id: ShardId) -> Iterator[None]:
        """Mark the shard as corrupt if the block finds it damaged, and go on after the block."""
        from harnessd.memory.index.lexical import raising_damage

        try:
            with raising_damage():
                yield
        except IndexDamaged as damage:
            self.mark_corrupt(shard_id, damage)

    def mark_corrupt(self, shard_id: ShardId, damage: IndexDamaged) -> None:
        """Stop using a shard's files. Its next job deletes them and builds it again."""
        _log.warning("index_damaged", extra={"shard": shard_id.name, "problem": str(damage)})
        self._damaged.add(shard_id)

    async def request(self, shards: Collection[ShardId], *, afresh: bool = False) -> None:
        """Enqueue a job for each of these shards. With `afresh`, they are rebuilt."""

        def request_indexing(db: Transaction) -> None:
            for shard in shards:
                jobs.request_indexing(db, shard)

        if afresh:
            self._afresh.update(shards)
        if shards:
            await self._store.write(request_indexing)

    def next_moment(self) -> int:
        """Return a number that stands for now, for `has_caught_up`. Each is greater than the last."""
        return next(self._moments)

    def has_caught_up(self, shard: ShardId, moment: int) -> bool:
        """Whether a batch that began after this moment has left nothing to do."""
        return self._caught_up.get(shard, 0) > moment

    @contextmanager
    def prioritize(self, priorities: Collection[IndexPriority]) -> Iterator[None]:
        """Have these shards or threads go first, with no pause for gathering, while the block waits."""
        self.priorities.update(priorities)
        self.advanced.fire()
        try:
            yield
        finally:
            self.priorities -= Counter(priorities)

    async def drop(self, shard: ShardId) -> None:
        """Delete a shard's files, and stop watching its source."""
        async with self._locks.hold(shard):
            await self._delete(shard)
        self.watcher.watch(shard, ())

    async def update(self, job: Lease) -> Completion | None:
        """Do the outbox job that indexes one batch of a shard. If more is left, it enqueues the next."""
        shard = msgspec.json.decode(job.payload, type=ShardId)
        if shard.kind == "chunk" and self.disk.is_low:
            raise Postponed(f"{self.disk.shortage}.")
        # One that was claimed before has waited long enough.
        await self._gather_writes(shard, may_linger=job.token == 1 and shard.kind != "chunk")
        moment = self.next_moment()
        started_at = anyio.current_time()
        try:
            async with self._locks.hold(shard):
                report = await self._run_batch(shard)
        except Exception:
            self.progress.pop(shard, None)
            self.advanced.fire()
            raise
        if not report.has_more:
            now = anyio.current_time()
            pause_s = _GATHER_S
            if shard.kind == "chunk":
                pause_s = min(_MAX_PAUSE_S, _RESCAN_FACTOR * (now - started_at))
            self._not_before[shard] = now + pause_s

        def record_batch(db: Transaction) -> None:
            if report.has_more:
                jobs.request_indexing(db, shard)
            elif shard.kind == "chunk":
                sources.record_scan(db, shard.owner, report)
            db.announce(_Indexed(shard, moment, report.has_more))

        return record_batch

    async def _gather_writes(self, shard: ShardId, *, may_linger: bool) -> None:
        """Let writes gather, and let a flood of them have the processor, unless someone is waiting for the index."""
        now = anyio.current_time()
        until = self._not_before.pop(shard, now)
        if may_linger and not self._indexers.is_warm and self._gathering < self._spare_workers:
            until = max(until, now + _COLD_GATHER_S)
        self._gathering += 1
        try:
            await self._pause(until, now + _MAX_PAUSE_S)
        finally:
            self._gathering -= 1

    async def _pause(self, until: float, latest: float) -> None:
        """Wait until a time and, up to `latest`, while writes flood in. Any priority ends the wait."""
        while not self.priorities and anyio.current_time() < latest:
            if anyio.current_time() >= until:
                if not self._store.is_flooded:
                    return
                until = anyio.current_time() + _GATHER_S
            with anyio.CancelScope(deadline=until):
                await self.advanced.upcoming().wait()

    async def _run_batch(self, shard: ShardId) -> IndexingReport:
        request = await self._make_request(shard)
        if request is None:
            return IndexingReport()
        # A source keeps its old generation in use while it is rebuilt. Other shards have their overlay for that.
        if shard in self._damaged or (shard in self._afresh and not request.afresh):
            await self._delete(shard)
        self._afresh.discard(shard)
        await to_thread.run_sync(make_private_folder, self.state / "index")
        report = await self._indexers.run_batch(
            request, lambda progress: self.progress.update({shard: progress})
        )
        if report.has_more and shard.kind == "chunk":
            self.progress[shard] = report
        elif report.folders:
            self.watcher.watch(shard, report.folders, report.ignored)
        opened = self._open.get(shard)
        if opened:
            with self.catching_damage(shard):
                await to_thread.run_sync(opened.refresh)
        self.maybe_unembedded.add(shard)
        return report

    async def _make_request(self, shard: ShardId) -> IndexingRequest | None:
        """Make the request for a shard's next batch. None for a source that has been removed."""
        urgent = [
            priority.thread for priority in self.priorities if priority.shard == shard and priority.thread
        ]
        request = IndexingRequest(
            shard=shard, state_folder=str(self.state), database=str(self._store.path), urgent=urgent
        )
        if shard.kind == "chunk":
            where = await self._store.read(lambda db: sources.location_of(db, shard.owner))
            if where is None:
                return None
            request.name = where.name
            request.path = where.path
            request.may_wait = IndexPriority(shard) not in self.priorities
            request.afresh = shard in self._afresh
            request.max_chunks = await self._store.read(
                lambda db: sources.chunks_left(db, shard.owner, self._max_chunks)
            )
            if await self._store.read(lambda db: sources.is_automatic(db, shard.owner)):
                request.max_chunks = min(request.max_chunks, sources.MAX_AUTOMATIC_CHUNKS)
                request.max_files = sources.MAX_AUTOMATIC_FILES
        return request

    async def _delete(self, shard: ShardId) -> None:
        await to_thread.run_sync(layout.delete, layout.shard_folder(self.state, shard))
        with self._opening, suppress(KeyError):
            del self._open[shard]
        self._damaged.discard(shard)

    def _on_indexed(self, notice: _Indexed) -> None:
        if not notice.has_more:
            self._caught_up[notice.shard] = notice.moment
            self.progress.pop(notice.shard, None)
        self.advanced.fire()
