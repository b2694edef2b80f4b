"""Removes every trace of what was forgotten from the index. That is an outbox job, so a crash only delays it."""

import msgspec
from anyio import to_thread
from msgspec import Struct

from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.memory import sources
from harnessd.memory.caches import SearchCaches
from harnessd.memory.index import items, jobs, layout
from harnessd.memory.index.embedding import EmbeddingWorker
from harnessd.memory.index.layout import ShardId
from harnessd.memory.index.manager import IndexManager
from harnessd.projects import project_records
from harnessd.store.database import Store
from harnessd.store.transaction import Reader, Transaction
from harnessd.work import outbox
from harnessd.work.dispatcher import Completion, Dispatcher
from harnessd.work.outbox import Lease

FORGET_IN_BACKUPS = "backups.forget"
_MAX_WAIT_S = 600.0


class Forgotten(Struct, omit_defaults=True):
    """What the automatic backups must lose: a memory, some threads, or else all of a project.

    A job must not keep what is to be forgotten, so threads and folders are given by the digests of their names.
    """

    project: int
    memory: str | None = None
    threads: list[str] = []
    folders: list[str] = []


def request_for_backups(db: Transaction, forgotten: Forgotten) -> None:
    outbox.enqueue(db, "erase:backups", FORGET_IN_BACKUPS, forgotten)


class IndexEraser:
    """Deletes shards, and what caches hold of them."""

    def __init__(
        self,
        store: Store,
        dispatcher: Dispatcher,
        indexes: IndexManager,
        embedding: EmbeddingWorker,
        caches: SearchCaches,
    ) -> None:
        self._store = store
        self._dispatcher = dispatcher
        self._indexes = indexes
        self._embedding = embedding
        self._caches = caches

    async def remove_shard(self, job: Lease) -> None:
        """Do the outbox job that deletes a shard whose records have gone to another."""
        await self._drop_shard(job)

    async def erase(self, job: Lease) -> Completion:
        """Do the outbox job that erases forgotten records from a shard, and from the database's free pages."""
        # tantivy only marks what is deleted, and keeps its words. So the shard goes, and is built again.
        shard = await self._drop_shard(job)
        self._caches.clear()
        if shard.kind != "chunk":
            await self._store.scrub()

        def rebuild(db: Transaction) -> None:
            if shard.kind != "chunk" and items.last_record(db, shard):
                jobs.request_indexing(db, shard)

        return rebuild

    async def rebuild_sources(self) -> None:
        """Have every source indexed afresh, since its index keeps what its files used to hold."""
        shards = await self._store.read(sources.shards)
        for shard in shards:
            await self._indexes.drop(shard)
        await self._indexes.request(shards)
        self._caches.clear()

    async def finish(self) -> None:
        """Return once everything that has been forgotten is also erased, from the backups too."""
        partitions = await self._store.read(_unfinished_partitions)
        for partition in partitions:
            await self._dispatcher.wait_until_still(partition, _MAX_WAIT_S)
        if partitions & await self._store.read(lambda db: _unfinished_partitions(db, failed=True)):
            raise HarnessError(
                ErrorCode.BLOCKED,
                "It is forgotten, but its traces on the disk are not erased yet. That will be tried again.",
                "See why with `hctl outbox ls`.",
            )

    async def remove_orphans(self) -> None:
        """Delete the shards whose owners the database does not have, as after it was replaced."""
        index_folder = self._indexes.state / "index"
        folders = await to_thread.run_sync(lambda: list(index_folder.glob("*-*/")))
        owners = await self._store.read(_list_owners)
        for folder in folders:
            if folder.name.partition("-")[2] not in owners:
                await to_thread.run_sync(layout.delete, folder)

    async def _drop_shard(self, job: Lease) -> ShardId:
        shard, groups = msgspec.json.decode(job.payload, type=tuple[ShardId, list[int]])
        await self._indexes.drop(shard)
        await self._embedding.erase(shard, groups)
        return shard


def _unfinished_partitions(db: Reader, *, failed: bool = False) -> set[str]:
    kinds = (jobs.ERASE, FORGET_IN_BACKUPS)
    return {partition for kind in kinds for partition in outbox.partitions_with(db, kind, failed=failed)}


def _list_owners(db: Reader) -> set[str]:
    """List the ids of all projects and sources, as the names of shards' folders have them."""
    owners = [*project_records.keys_by_id(db), *(shard.owner for shard in sources.shards(db))]
    return {f"{owner:x}" for owner in owners}
