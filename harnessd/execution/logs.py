"""The output of children, as redacted files of bounded size: one folder for a run, one file for a child."""

import codecs
import re
from collections.abc import Callable
from pathlib import Path
from typing import Self

from harness_protocol.paths import make_private_folder, open_private
from harness_protocol.redaction import StreamRedactor
from harness_protocol.runs import LogPiece

HEAD_BYTES = 2 * 1024 * 1024
TAIL_BYTES = 512 * 1024
_PIECE_BYTES = 64 * 1024


class Log:
    """Keeps the start and the end of an output, whatever its size."""

    def __init__(self, folder: Path, name: str, on_write: Callable[[], None]) -> None:
        make_private_folder(folder.parent)
        make_private_folder(folder)
        number = max(_numbered(folder), default=0) + 1
        self.path = folder / f"{number:03}-{re.sub(r'[^A-Za-z0-9.-]', '_', name)}.log"
        self._file = open(self.path, "xb", opener=open_private)  # noqa: SIM115
        self._on_write = on_write
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._redactor = StreamRedactor()
        self._total_bytes = 0
        self._tail = bytearray()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._file:
            if (omitted_bytes := self._total_bytes - HEAD_BYTES - TAIL_BYTES) > 0:
                # Both cut edges lose their partial line, which could hold half a secret.
                self._redactor = StreamRedactor()
                self._decoder.reset()
                self._store(f"\n[about {omitted_bytes:,} bytes of output are left out here]\n")
                tail = self._tail[-TAIL_BYTES:]
                self._tail = tail[tail.find(b"\n") + 1 :]
            self._store(
                self._redactor.feed(self._decoder.decode(self._tail, final=True)) + self._redactor.flush()
            )

    def write(self, data: bytes) -> None:
        room = max(0, HEAD_BYTES - self._total_bytes)
        self._total_bytes += len(data)
        if room:
            self._store(self._redactor.feed(self._decoder.decode(data[:room])))
        if self._total_bytes - len(data) <= HEAD_BYTES < self._total_bytes:
            self._store("[This log is full. The end of the output will follow once it is over.]\n")
        self._tail += memoryview(data)[room:]
        del self._tail[:-TAIL_BYTES]

    def line(self, text: str) -> None:
        self.write(text.encode(errors="replace") + b"\n")

    def _store(self, text: str) -> None:
        if text:
            self._file.write(text.encode())
            self._file.flush()
            self._on_write()


def read_logs(folder: Path, cursor: str) -> LogPiece | None:
    """The next piece after `cursor`, which lists how far each log has been read, as in `1:200,2:55`."""
    offsets = {int(number): int(offset) for number, offset in re.findall(r"(\d+):(\d+)", cursor)}
    for number, path in sorted(_numbered(folder).items()):
        offset = offsets.get(number, 0)
        if path.stat().st_size <= offset:
            continue
        with path.open("rb") as file:
            file.seek(offset)
            text, used_bytes = codecs.utf_8_decode(file.read(_PIECE_BYTES), "replace", False)
        if used_bytes:
            offsets[number] = offset + used_bytes
            cursor = ",".join(f"{number}:{offset}" for number, offset in offsets.items())
            return LogPiece(log=path.stem, text=text, cursor=cursor)
    return None


def _numbered(folder: Path) -> dict[int, Path]:
    return {int(path.name.partition("-")[0]): path for path in folder.glob("[0-9][0-9][0-9]*-*.log")}
