"""Synced appends from many clients, and what bulk indexing costs searches and appends."""

import itertools
import json
import selectors
import socket
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from benchmarks import corpus
from benchmarks.daemon import scratch_daemon
from benchmarks.figures import Figure, medians, p95
from harness_client import Client
from harness_protocol.paths import Places
from harness_protocol.recall import AddSource, ListSources, Search, WaitForIndex
from harness_protocol.threads import AppendMessage

CLIENTS = 32
ROUND_APPENDS = 6400
SEARCHED_CHUNKS, BULK_CHUNKS = 3000, 100_000
SAMPLES = 1000
_numbers = itertools.count()


def message() -> str:
    return f"Message {next(_numbers)}: the nightly invoice export failed on empty rows, so we retry it with a cap."


def bare_rate(path: Path) -> float:
    """Return the synced inserts a second of a plain SQLite loop."""
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE IF NOT EXISTS m (thread, text)"
        )
        began = time.perf_counter()
        for _ in range(ROUND_APPENDS):
            db.execute("INSERT INTO m VALUES ('thread', ?)", (message(),))
        return ROUND_APPENDS / (time.perf_counter() - began)


def socket_rate(env: dict[str, str], project: Path) -> float:
    """Return the appends a second through the socket. Each connection sends its next once the last is acknowledged."""

    def send(connection: socket.socket, method: str, **params: object) -> None:
        connection.sendall(
            json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode() + b"\n"
        )

    def append(connection: socket.socket) -> None:
        send(
            connection,
            "thread.append",
            cwd=str(project),
            thread=f"t{connection.fileno()}",
            role="user",
            text=message(),
        )

    with ExitStack() as stack:
        selector = stack.enter_context(selectors.DefaultSelector())
        connections = [stack.enter_context(socket.socket(socket.AF_UNIX)) for _ in range(CLIENTS)]
        for connection in connections:
            connection.connect(Places(env).recorded_socket())
            send(connection, "hello", protocol=1, client="bench")
            connection.recv(65536)
            selector.register(connection, selectors.EVENT_READ)
        began, answered = time.perf_counter(), 0
        for connection in connections:
            append(connection)
        while answered < ROUND_APPENDS:
            for key, _ in selector.select():
                reply = key.fileobj.recv(65536)
                assert b'"seq"' in reply, reply
                answered += 1
                if answered + CLIENTS <= ROUND_APPENDS:
                    append(key.fileobj)
        return ROUND_APPENDS / (time.perf_counter() - began)


def measure_appends(folder: Path) -> Iterator[Figure]:
    """Compare appends from many clients with a plain SQLite loop."""
    project = folder / "project"
    project.mkdir()
    with scratch_daemon(folder) as (env, daemon):

        def bare() -> float:
            # The daemon's backlog of indexing and embedding must not slow its rival.
            with ExitStack() as stack:
                daemon.suspend()
                stack.callback(daemon.resume)
                for indexer in daemon.children():
                    indexer.suspend()
                    stack.callback(indexer.resume)
                return bare_rate(folder / "bare.db")

        ours, theirs = medians(7, partial(socket_rate, env, project), bare)
    detail = f"{ours:,.0f} to {theirs:,.0f} a second"
    yield Figure("Synced appends from 32 clients, to a bare SQLite loop", ours / theirs, "x", detail)


def measure_contention(folder: Path) -> Iterator[Figure]:
    """Compare the latency of searches and appends during bulk indexing with that of an idle daemon."""
    searched, bulk, talk = (folder / name for name in ("searched", "bulk", "talk"))
    corpus.write(searched, SEARCHED_CHUNKS)
    corpus.write(bulk, BULK_CHUNKS)
    talk.mkdir()
    queries = iter(corpus.queries(bulk, 2 * SAMPLES))

    def timed(action: Callable[[], object]) -> float:
        began = time.perf_counter()
        action()
        return (time.perf_counter() - began) * 1000

    with scratch_daemon(folder) as (env, _), Client(home=env["HARNESSD_HOME"]) as client:

        def sample() -> tuple[float, float]:
            searches = [
                timed(lambda: client.call(Search(cwd=str(searched), query=next(queries))))
                for _ in range(SAMPLES)
            ]
            append = partial(AppendMessage, cwd=str(talk), thread="t", role="user")
            return p95(searches), p95(
                [timed(lambda: client.call(append(text=message()))) for _ in range(SAMPLES)]
            )

        client.call(AddSource(cwd=str(searched), path=str(searched)))
        client.call(WaitForIndex(cwd=str(searched), level="embedded"))
        idle = sample()
        client.call(AddSource(cwd=str(bulk), path=str(bulk), wait=False))
        busy = sample()
        assert client.call(ListSources(cwd=str(bulk))).sources[0].state == "indexing", (
            "the load ended too soon"
        )
    for name, quiet, loaded in zip(("Search", "Append"), idle, busy, strict=True):
        detail = f"{loaded:.2f} ms to {quiet:.2f} ms"
        yield Figure(f"{name} p95 during bulk indexing, to idle", loaded / quiet, "x", detail, at_most=2)
