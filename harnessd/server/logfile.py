"""The daemon's log: one redacted JSON object a line, in rotated private files."""

import json
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import TextIOWrapper
from logging.handlers import RotatingFileHandler
from pathlib import Path

from harness_protocol.paths import make_private_folder, open_private
from harness_protocol.redaction import redact_json
from harnessd.clock import rfc3339

MAX_FILE_BYTES = 5 * 1024 * 1024
OLD_FILES = 3
_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message"}


class _JsonLines(logging.Formatter):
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
    def _open(self) -> TextIOWrapper:
        return open(self.baseFilename, "a", encoding="utf-8", opener=open_private)

    def handleError(self, record: logging.LogRecord) -> None:  # noqa: N802
        """A full disk loses the entry, and is reported by the write that it fails."""
        if not isinstance(sys.exception(), OSError):
            super().handleError(record)


@contextmanager
def logging_to(path: Path, level: str) -> Iterator[None]:
    make_private_folder(path.parent)
    handler = _PrivateFiles(path, maxBytes=MAX_FILE_BYTES, backupCount=OLD_FILES)
    handler.setFormatter(_JsonLines())
    loggers = [logging.getLogger("harnessd"), logging.getLogger("asyncio")]
    loggers[0].setLevel(level.upper())
    for logger in loggers:
        logger.addHandler(handler)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
        with suppress(OSError):
            handler.close()
