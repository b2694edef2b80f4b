"""Starts indexer processes as bulk workers need them, and ends those that have rested for a while."""

import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress

import anyio
import msgspec
from anyio.abc import Process
from anyio.streams.buffered import BufferedByteReceiveStream

from harnessd.memory.index.layout import IndexingReport, IndexingRequest
from harnessd.work.waiting import Signal

_REST_S = 3.0
_MAX_REPORT_BYTES = 64 * 1024 * 1024


class IndexerPool:
    """The indexer processes. There are never more than the bulk pool has workers."""

    def __init__(self) -> None:
        # The idle processes, each with the time at which it is to be ended.
        self._resting: dict[Process, float] = {}
        self._rested = Signal()

    @property
    def is_warm(self) -> bool:
        """Whether a batch could start without waiting for a new process."""
        return bool(self._resting)

    async def run(self) -> None:
        """End each process that has rested for long enough, and all of them when cancelled."""
        try:
            while True:
                rested = self._rested.upcoming()
                for process, until in list(self._resting.items()):
                    # A batch may have taken it while another was being ended.
                    if until <= anyio.current_time() and process in self._resting:
                        del self._resting[process]
                        await _end(process)
                with anyio.CancelScope(deadline=min(self._resting.values(), default=float("inf"))):
                    await rested.wait()
        finally:
            while self._resting:
                await _end(self._resting.popitem()[0])

    async def run_batch(
        self, request: IndexingRequest, on_progress: Callable[[IndexingReport], None]
    ) -> IndexingReport:
        """Have an indexer run one batch, and return its final report. One that fails is ended."""
        if self._resting:
            process = self._resting.popitem()[0]
        else:
            command = [sys.executable, "-P", "-m", "harnessd.memory.index.indexer"]
            process = await anyio.open_process(command, stderr=subprocess.DEVNULL, cwd="/")
        assert process.stdin and process.stdout
        try:
            await process.stdin.send(msgspec.json.encode(request) + b"\n")
            lines = BufferedByteReceiveStream(process.stdout)
            while True:
                report = msgspec.json.decode(
                    await lines.receive_until(b"\n", _MAX_REPORT_BYTES), type=IndexingReport
                )
                if report.is_final:
                    break
                on_progress(report)
            if report.error:
                raise RuntimeError(f"The indexer failed: {report.error}")
        except BaseException as error:
            await _end(process)
            if isinstance(error, anyio.IncompleteRead | anyio.BrokenResourceError):
                raise RuntimeError(f"The indexer died, with status {process.returncode}.") from None
            raise
        self._resting[process] = anyio.current_time() + _REST_S
        self._rested.fire()
        return report


async def _end(process: Process) -> None:
    with suppress(ProcessLookupError):
        process.kill()
    with anyio.move_on_after(5, shield=True):
        await process.aclose()
