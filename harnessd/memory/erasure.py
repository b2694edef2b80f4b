"""Removes every trace of what was forgotten. It is an outbox job, so a crash only delays it."""

from pathlib import Path

import msgspec
from anyio import to_thread
from msgspec import Struct

from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.memory import sources
from harnessd.memory.index import items, jobs, layout
from harnessd.memory.index.layout import ShardId
from harnessd.memory.service import MemoryService
from harnessd.projects import project_records
from harnessd.store.transaction import Reader, Transaction
from harnessd.work import outbox
from harnessd.work.dispatcher import Completion
from harnessd.work.outbox import Lease

FORGET_IN_BACKUPS = "backups.forget"
_PATIENCE_S = 600.0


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


async def remove_shard(memory_service: MemoryService, job: Lease) -> None:
    shard, groups = msgspec.json.decode(job.payload, type=tuple[ShardId, list[int]])
    await memory_service.indexes.drop(shard)
    await memory_service.embedding.erase(shard, groups)


async def erase(memory_service: MemoryService, job: Lease) -> Completion:
    shard, groups = msgspec.json.decode(job.payload, type=tuple[ShardId, list[int]])
    # tantivy only marks what is deleted, and keeps its words. So the shard goes, and is built again.
    await memory_service.indexes.drop(shard)
    await memory_service.embedding.erase(shard, groups)
    memory_service.results.clear()
    memory_service.query_vectors.clear()
    if shard.kind != "chunk":
        await memory_service.store.scrub()

    def rebuild(db: Transaction) -> None:
        if shard.kind != "chunk" and items.last_record(db, shard):
            jobs.request_indexing(db, shard)

    return rebuild


async def finish(memory_service: MemoryService) -> None:
    """Return once everything that has been forgotten is also erased."""

    def unfinished(db: Reader, *, failed: bool = False) -> set[str]:
        kinds = (jobs.ERASE, FORGET_IN_BACKUPS)
        return {partition for kind in kinds for partition in outbox.partitions_with(db, kind, failed=failed)}

    partitions = await memory_service.store.read(unfinished)
    for partition in partitions:
        await memory_service.dispatcher.wait_until_still(partition, _PATIENCE_S)
    if partitions & await memory_service.store.read(lambda db: unfinished(db, failed=True)):
        raise HarnessError(
            ErrorCode.BLOCKED,
            "It is forgotten, but its traces on the disk are not erased yet. That will be tried again.",
            "See why with `hctl outbox ls`.",
        )


async def remove_orphans(memory_service: MemoryService) -> None:
    """Shards that belong to a database which is no longer there."""
    folders: list[Path] = await to_thread.run_sync(
        lambda: list((memory_service.indexes.state / "index").glob("*-*/"))
    )
    owners = await memory_service.store.read(
        lambda db: {*project_records.keys_by_id(db), *(s.owner for s in sources.shards(db))}
    )
    for folder in folders:
        if folder.name.partition("-")[2] not in {f"{owner:x}" for owner in owners}:
            await to_thread.run_sync(layout.delete, folder)
