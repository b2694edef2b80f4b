"""The daemon's log: one redacted JSON object a line, in rotated private files."""

import json
import logging
import queue
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import TextIOWrapper
from logging.handlers import QueueHandler, QueueListener, RotatingFileHandler
from pathlib import Path
from typing import cast

from harness_protocol.paths import make_private_folder, open_private
from harness_protocol.redaction import redact_json
from harnessd.clock import rfc3339

MAX_FILE_BYTES = 5 * 1024 * 1024
OLD_FILES = 3
_MAX_WAITING_ENTRIES = 10_000
_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message"}


class _JsonLines(logging.Formatter):
    """Formats an entry as one redacted JSON object, with its `extra` fields."""

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": rfc3339(record.created),
            "level": record.levelname.lower(),
            "action": record.getMessage(),
        }
        entry |= {name: value for name, value in vars(record).items() if name not in _STANDARD_FIELDS}
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(redact_json(json.loads(json.dumps(entry, default=str))))


class _PrivateFiles(RotatingFileHandler):
    """Writes rotated files that only their owner can read."""

    def _open(self) -> TextIOWrapper:
        return open(self.baseFilename, "a", encoding="utf-8", opener=open_private)

    def handleError(self, record: logging.LogRecord) -> None:  # noqa: N802
        """Drop an entry that cannot be written. A full disk is reported by the request that it fails."""
        if not isinstance(sys.exception(), OSError):
            super().handleError(record)


class _Queueing(QueueHandler):
    """Formats an entry, and leaves writing it to another thread, so that the event loop never waits for the disk."""

    def enqueue(self, record: logging.LogRecord) -> None:
        # With a disk that hangs, later entries are lost, and memory stays bounded.
        if cast("queue.SimpleQueue[logging.LogRecord]", self.queue).qsize() < _MAX_WAITING_ENTRIES:
            super().enqueue(record)


@contextmanager
def logging_to(path: Path, level: str) -> Iterator[None]:
    """Send the daemon's and asyncio's log entries to a file. All have been written when the block is left."""
    make_private_folder(path.parent)
    files = _PrivateFiles(path, maxBytes=MAX_FILE_BYTES, backupCount=OLD_FILES)
    entries: queue.SimpleQueue[logging.LogRecord] = queue.SimpleQueue()
    handler = _Queueing(entries)
    handler.setFormatter(_JsonLines())
    writer = QueueListener(entries, files)
    writer.start()
    logging.getLogger("harnessd").setLevel(level.upper())
    loggers = [logging.getLogger("harnessd"), logging.getLogger("asyncio")]
    for logger in loggers:
        logger.addHandler(handler)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
        writer.stop()
        with suppress(OSError):
            files.close()
