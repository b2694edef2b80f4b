"""The indexer process: orders on stdin, reports on stdout, one JSON object a line.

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

from harnessd.memory.index import editions, layout
from harnessd.memory.index.layout import BatchReport, BatchRequest, IndexDamaged

_NICENESS = 10


def main() -> None:
    os.umask(0o077)
    os.nice(_NICENESS)
    # It stays in the daemon's session, since Linux weighs priorities only within one. The daemon ends it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    orders: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_take_orders, args=(orders,), daemon=True).start()
    while True:
        order = msgspec.json.decode(orders.get(), type=BatchRequest)
        try:
            report = _run_batch(order)
        except Exception as error:
            report = BatchReport(error=f"{type(error).__name__}: {error}")
        report.is_final = True
        _tell(report)


def _take_orders(orders: queue.SimpleQueue[bytes]) -> None:
    for line in sys.stdin.buffer:
        orders.put(line)
    # The daemon has gone. An edition that is cut short is never seen.
    os._exit(0)


def _run_batch(order: BatchRequest) -> BatchReport:
    folder = layout.shard_folder(Path(order.state_folder), order.shard)

    def update() -> BatchReport:
        if order.shard.kind == "chunk":
            return editions.update_source(order, folder, _tell)
        return editions.update_records(order, folder)

    try:
        return update()
    except IndexDamaged:
        layout.delete(folder)
        return update()


def _tell(report: BatchReport) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(report) + b"\n")
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
