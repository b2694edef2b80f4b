"""The indexer process: requests on stdin, reports on stdout, one JSON object a line.

Reading, cutting and analysing text is Python's work, and would hold the daemon's GIL. Out here it has a low
priority, and its memory goes when it does.
"""

import os
import queue
import signal
import sys
import threading
from pathlib import Path

import msgspec

from harnessd.memory.index import editions, layout, thread_priority
from harnessd.memory.index.layout import IndexDamaged, IndexingReport, IndexingRequest


def main() -> None:
    """Run batches, one at a time, until the daemon closes stdin."""
    os.umask(0o077)
    os.nice(thread_priority.LOW)
    # It stays in the daemon's session, since Linux weighs priorities only within one. The daemon ends it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_read_requests, args=(requests,), daemon=True).start()
    # A priority cannot be raised again, so the batches that may wait have a thread of their own.
    unhurried = thread_priority.one_thread("unhurried", thread_priority.LOWEST)
    while True:
        request = msgspec.json.decode(requests.get(), type=IndexingRequest)
        try:
            if request.may_wait:
                report = unhurried.submit(_run_batch, request).result()
            else:
                report = _run_batch(request)
        except Exception as error:
            report = IndexingReport(error=f"{type(error).__name__}: {error}")
        report.is_final = True
        _send(report)


def _read_requests(requests: queue.SimpleQueue[bytes]) -> None:
    for line in sys.stdin.buffer:
        requests.put(line)
    # The daemon has gone. An edition that is cut short is never seen.
    os._exit(0)


def _run_batch(request: IndexingRequest) -> IndexingReport:
    """Run one batch. A damaged shard is deleted, and started afresh."""
    folder = layout.shard_folder(Path(request.state_folder), request.shard)

    def update() -> IndexingReport:
        if request.shard.kind == "chunk":
            return editions.update_source(request, folder, _send)
        return editions.update_records(request, folder)

    try:
        return update()
    except IndexDamaged:
        layout.delete(folder)
        return update()


def _send(report: IndexingReport) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(report) + b"\n")
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
