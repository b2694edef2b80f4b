"""The daemon's status, and what in it calls for a person."""

import os
import sqlite3
from contextlib import suppress

from anyio import to_thread

from harness_protocol import version
from harness_protocol.daemon import Pools, Status
from harnessd.api.context import Daemon
from harnessd.memory import conversations
from harnessd.runs.state import records
from harnessd.store import damage
from harnessd.store.transaction import Reader
from harnessd.work import outbox
from harnessd.workflow import states


def _installation() -> tuple[int, int] | None:
    with suppress(OSError):
        found = os.stat(version.__file__)
        return found.st_ino, found.st_mtime_ns
    return None


_AS_LOADED = _installation()


async def status(daemon: Daemon) -> Status:
    services, memory_service = daemon.services, daemon.services.memory_service

    def read(db: Reader) -> Status:
        return Status(
            pid=os.getpid(),
            version=version.VERSION,
            socket=daemon.socket_path(),
            state_folder=str(services.folders.state),
            started_at=daemon.started_at,
            sqlite_version=sqlite3.sqlite_version,
            pools=pools,
            slots=slots,
            outbox=outbox.counts(db, services.clock.wall()),
            runs={
                state.value: count
                for state, count in records.count_by_state(db).items()
                if state in states.LIVE
            },
            embedder=memory_service.model.status,
            caches={
                "results": memory_service.results.use,
                "query_embeddings": memory_service.query_vectors.use,
                "embeddings": memory_service.embedding.cache.use,
            },
            captured_at=conversations.last_captures(db),
            warnings=[*warnings, *_of_consumers(db)],
            free_disk_bytes=memory_service.disk.free_bytes,
            metrics_url=daemon.notes.metrics_url,
        )

    pools = Pools(interactive=services.interactive.occupancy(), bulk=services.bulk.occupancy())
    slots, warnings = services.slots.occupancy(), _warnings(daemon)
    warnings += await to_thread.run_sync(services.settings_file.warnings)
    return await services.store.read(read)


def _warnings(daemon: Daemon) -> list[str]:
    memory_service, found = daemon.services.memory_service, list(daemon.notes.warnings)
    if _installation() != _AS_LOADED:
        found.append(
            "The daemon is older than the harnessd that is now installed. Restart it: hctl daemon stop"
        )
    if damage.is_suspected(memory_service.store.path):
        found.append(f"{memory_service.store.path} is damaged. {damage.way_back(memory_service.store.path)}")
    if memory_service.disk.is_low:
        found.append(
            f"{memory_service.disk.shortage}, so imports and the indexing of sources have stopped. See `hctl gc`."
        )
    return found + [
        f"Messages of {memory_service.folders.path_of(key)} are not being kept. "
        "Raise quotas.messages_mb in config.toml."
        for key in memory_service.quotas.exceeded
    ]


def _of_consumers(db: Reader) -> list[str]:
    sql = "SELECT name FROM consumers WHERE is_paused OR EXISTS (SELECT 1 FROM dead_letters WHERE consumer = name)"
    return [
        f"The consumer {name} is paused, or has dead letters. See `hctl consumer ls`."
        for (name,) in db.rows(sql)
    ]
