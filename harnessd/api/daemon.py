"""Handlers of ping, status, settings, metrics and daemon.*."""

import os
import shutil
import sqlite3

import anyio
import msgspec

from harness_protocol.calls import Empty, StreamEnd
from harness_protocol.daemon import (
    CheckIntegrity,
    GetMetrics,
    GetStatus,
    Integrity,
    Metrics,
    Ping,
    SettingsInUse,
    ShowSettings,
    Status,
    StopDaemon,
    Stopping,
    SubscribeStatus,
)
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.redaction import redact_json
from harnessd.api import health, metrics
from harnessd.api.context import Context
from harnessd.memory import language_use
from harnessd.memory.embedders import EmbeddingModel
from harnessd.store.transaction import Reader

_STATUS_EVERY_S = 0.25


async def ping(context: Context, call: Ping) -> Empty:
    return Empty()


async def status(context: Context, call: GetStatus) -> Status:
    return await health.status(context.daemon)


async def subscribe(context: Context, call: SubscribeStatus) -> StreamEnd:
    """Send the status now, and again whenever it may have changed, at most four times a second."""
    while True:
        changed = context.daemon.status_changed.upcoming()
        context.outlet.item(await health.status(context.daemon))
        await context.outlet.drained()
        await anyio.sleep(_STATUS_EVERY_S)
        await changed.wait()


async def show_settings(context: Context, call: ShowSettings) -> SettingsInUse:
    settings_file = context.daemon.settings_file
    settings = await context.daemon.interactive.run(settings_file.current)
    return SettingsInUse(path=str(settings_file.path), values=redact_json(msgspec.to_builtins(settings)))


async def check(context: Context, call: CheckIntegrity) -> Integrity:
    """Run SQLite's quick check of the database, and measure it and the disk."""
    is_english_only = context.daemon.part(EmbeddingModel).is_english_only

    def inspect(db: Reader) -> Integrity:
        try:
            faults = [row[0] for row in db.rows("PRAGMA quick_check(10)") if row[0] != "ok"]
        except sqlite3.DatabaseError as error:
            faults = [str(error)]
        size = db.value("PRAGMA page_count") * db.value("PRAGMA page_size")
        free = shutil.disk_usage(context.daemon.folders.state).free
        unread = language_use.share_not_english(db) if is_english_only and not faults else 0.0
        return Integrity(faults=faults, database_bytes=size, free_disk_bytes=free, unread_share=unread)

    return await context.daemon.bulk.read(context.daemon.store, inspect)


async def show_metrics(context: Context, call: GetMetrics) -> Metrics:
    return Metrics(text=(await metrics.text(context.daemon)).decode())


async def stop(context: Context, call: StopDaemon) -> Stopping:
    """Begin to stop the daemon. An interactive agent may ask for that, but a run may not."""
    if context.is_from_a_run:
        message = "A process that belongs to a run may not stop the daemon."
        raise HarnessError(
            ErrorCode.FORBIDDEN, message, "This is for a person to do, from a terminal of their own."
        )
    context.daemon.stop()
    return Stopping(pid=os.getpid())


HANDLERS = (ping, status, subscribe, show_settings, check, show_metrics, stop)
