"""The output of children, as redacted files of bounded size: one folder for a run, and one file for a child.

Writing to a `Log` only adds to a buffer, so it can be done on the event loop. A task beside the writer redacts what
has gathered and stores it, on a thread. The buffer is bounded, since a log keeps only the start and the end.
"""

import codecs
import re
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
from anyio import to_thread

from harness_protocol.paths import make_private_folder, open_private
from harness_protocol.redaction import StreamRedactor
from harness_protocol.runs import LogPiece

HEAD_BYTES = 2 * 1024 * 1024
TAIL_BYTES = 512 * 1024
# Ends the name of a log that only a person may read.
HIDDEN = ".hidden"
# The folder, among a run's logs, of those that hold what its agents were sent.
PROMPTS = "prompts"
_PIECE_BYTES = 64 * 1024
# Two logs that are opened at once must not get one number.
_NUMBERING = threading.Lock()


class Log:
    """The log of one child. It keeps the start and the end of the output, whatever its size."""

    def __init__(self, file: "_LogFile", on_write: Callable[[], object]) -> None:
        self.path = file.path
        self._file = file
        self._on_write = on_write
        self._total_bytes = 0
        self._unstored = bytearray()  # of the first HEAD_BYTES
        self._tail = bytearray()  # the last TAIL_BYTES of what came after them
        self._has_news = anyio.Event()

    def write(self, data: bytes) -> None:
        room = max(0, HEAD_BYTES - self._total_bytes)
        if self._total_bytes <= HEAD_BYTES:
            self._has_news.set()
        self._total_bytes += len(data)
        self._unstored += memoryview(data)[:room]
        self._tail += memoryview(data)[room:]
        del self._tail[:-TAIL_BYTES]

    def line(self, text: str) -> None:
        self.write(text.encode(errors="replace") + b"\n")

    async def _keep_storing(self) -> None:
        while True:
            await self._has_news.wait()
            self._has_news = anyio.Event()
            await self._store()

    async def _store(self) -> None:
        head = bytes(self._unstored)
        self._unstored.clear()
        with anyio.CancelScope(shield=True):
            await to_thread.run_sync(self._file.add_to_head, head, self._total_bytes > HEAD_BYTES)
        self._on_write()

    async def _close(self) -> None:
        omitted_bytes = self._total_bytes - HEAD_BYTES - TAIL_BYTES
        with anyio.CancelScope(shield=True):
            try:
                if self._has_news.is_set():
                    await self._store()
            finally:
                await to_thread.run_sync(self._file.finish, bytes(self._tail), omitted_bytes)
        self._on_write()


class _LogFile:
    """The file of a log, into which output is redacted. Everything here does blocking I/O."""

    def __init__(self, folder: Path, name: str) -> None:
        make_private_folder(folder.parent)
        make_private_folder(folder)
        with _NUMBERING:
            number = max(_logs_by_number(folder), default=0) + 1
            self.path = folder / f"{number:03}-{re.sub(r'[^A-Za-z0-9.-]', '_', name)}.log"
            self._file = open(self.path, "xb", opener=open_private)  # noqa: SIM115
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._redactor = StreamRedactor()

    def add_to_head(self, data: bytes, is_last: bool) -> None:
        self._append(self._redactor.feed(self._decoder.decode(data)))
        if is_last:
            self._append("[This log is full. The end of the output will follow once it is over.]\n")

    def finish(self, tail: bytes, omitted_bytes: int) -> None:
        with self._file:
            if omitted_bytes > 0:
                # Both cut edges lose their partial line, which could hold half a secret.
                self._redactor = StreamRedactor()
                self._decoder.reset()
                self._append(f"\n[about {omitted_bytes:,} bytes of output are left out here]\n")
                tail = tail[tail.find(b"\n") + 1 :]
            self._append(self._redactor.feed(self._decoder.decode(tail, final=True)) + self._redactor.flush())

    def _append(self, text: str) -> None:
        if text:
            self._file.write(text.encode())
            self._file.flush()


@asynccontextmanager
async def open_log(folder: Path, name: str, on_write: Callable[[], object]) -> AsyncIterator[Log]:
    """Open the next log of a folder. It is whole once the block ends, and a failure to store it ends the block."""
    log = Log(await to_thread.run_sync(_LogFile, folder, name), on_write)
    try:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(log._keep_storing)
            yield log
            tasks.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        # The block's own exception, or the disk's, as if there were no task beside it.
        error = group.exceptions[0]
        raise error from error.__cause__
    finally:
        await log._close()


def read_logs(folder: Path, cursor: str, with_hidden: bool = False) -> LogPiece | None:
    """Read the next piece of a folder's logs, if there is any. Does blocking I/O.

    `cursor` lists how far each log has been read, as in `1:200,2:55`.
    """
    offsets = {int(number): int(offset) for number, offset in re.findall(r"(\d+):(\d+)", cursor)}
    for number, path in sorted(_logs_by_number(folder).items()):
        offset = offsets.get(number, 0)
        if path.stat().st_size <= offset or (path.stem.endswith(HIDDEN) and not with_hidden):
            continue
        with path.open("rb") as file:
            file.seek(offset)
            text, used_bytes = codecs.utf_8_decode(file.read(_PIECE_BYTES), "replace", False)
        if used_bytes:
            offsets[number] = offset + used_bytes
            cursor = ",".join(f"{number}:{offset}" for number, offset in offsets.items())
            return LogPiece(log=path.stem, text=text, cursor=cursor)
    return None


def _logs_by_number(folder: Path) -> dict[int, Path]:
    return {int(path.name.partition("-")[0]): path for path in folder.glob("[0-9][0-9][0-9]*-*.log")}
