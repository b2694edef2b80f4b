"""The daemon's status, and what in it calls for a person."""

import os
import sqlite3
from contextlib import suppress
from pathlib import Path

from harness_protocol import version
from harness_protocol.daemon import Pools, Status
from harnessd.api.daemon_parts import Daemon
from harnessd.bridge import consumers
from harnessd.memory import conversations
from harnessd.memory.caches import SearchCaches
from harnessd.memory.embedders import EmbeddingModel
from harnessd.memory.index.embedding import EmbeddingWorker
from harnessd.projects.project_records import KnownFolders
from harnessd.projects.quotas import ProjectQuotas
from harnessd.runs.state import records
from harnessd.store import damage
from harnessd.store.transaction import Reader
from harnessd.upkeep.disk_keeper import DiskKeeper
from harnessd.work import outbox
from harnessd.work.disk import Disk
from harnessd.workflow import states


def _identify_installation() -> tuple[int, int] | None:
    """Return a value that changes when harnessd is installed again."""
    with suppress(OSError):
        found = os.stat(version.__file__)
        return found.st_ino, found.st_mtime_ns
    return None


_RUNNING_INSTALLATION = _identify_installation()


async def status(daemon: Daemon) -> Status:
    """Gather the daemon's status."""
    # These belong to the event loop, so they are taken before the read goes to its thread.
    pools = Pools(interactive=daemon.interactive.occupancy(), bulk=daemon.bulk.occupancy())
    slots = daemon.slots.occupancy()
    quota_warnings = [
        f"Messages of {daemon.part(KnownFolders).path_of(key)} are not being kept. "
        "Raise quotas.messages_mb in config.toml."
        for key in daemon.part(ProjectQuotas).exceeded
    ]

    def read_status(db: Reader) -> Status:
        runs = records.count_by_state(db)
        return Status(
            pid=os.getpid(),
            version=version.VERSION,
            socket=daemon.socket_path(),
            state_folder=str(daemon.folders.state),
            started_at=daemon.started_at,
            sqlite_version=sqlite3.sqlite_version,
            pools=pools,
            slots=slots,
            outbox=outbox.counts(db, daemon.clock.wall()),
            runs={state.value: count for state, count in runs.items() if state in states.LIVE},
            embedder=daemon.part(EmbeddingModel).status,
            caches={
                "results": daemon.part(SearchCaches).rankings.use,
                "query_embeddings": daemon.part(SearchCaches).query_vectors.use,
                "embeddings": daemon.part(EmbeddingWorker).cache.use,
            },
            captured_at=conversations.last_captures(db),
            warnings=[
                *daemon.startup_notes.warnings,
                *_file_warnings(daemon.store.path, daemon.disk),
                *quota_warnings,
                *daemon.settings_file.warnings(),
                *_consumer_warnings(db),
            ],
            free_disk_bytes=daemon.disk.free_bytes,
            database_bytes=daemon.store.file_bytes(),
            disk=daemon.part(DiskKeeper).use,
            metrics_url=daemon.startup_notes.metrics_url,
        )

    return await daemon.store.read(read_status)


def _file_warnings(database: Path, disk: Disk) -> list[str]:
    """List what is wrong with the installation, the database or the disk. Does blocking I/O."""
    warnings = []
    if _identify_installation() != _RUNNING_INSTALLATION:
        warnings.append(
            "The daemon is older than the harnessd that is now installed. Restart it: hctl daemon stop"
        )
    if damage.is_suspected(database):
        warnings.append(f"{database} is damaged. {damage.restore_advice(database)}")
    if disk.is_low:
        warnings.append(
            f"{disk.shortage}, so imports and the indexing of sources have stopped. See `hctl gc`."
        )
    return warnings


def _consumer_warnings(db: Reader) -> list[str]:
    return [
        f"The consumer {name} is paused, or has dead letters. See `hctl consumer ls`."
        for name in consumers.list_troubled(db)
    ]
