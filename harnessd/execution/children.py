"""Starts commands under a supervisor, and talks to them."""

import inspect
import marshal
import os
import secrets
import socket
import subprocess
import sys
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from io import FileIO
from pathlib import Path

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream
from prometheus_client import CollectorRegistry, Counter

from harness_protocol.paths import make_private_folder
from harnessd.crash_points import crash_point
from harnessd.execution import processes, survivors

# If it returns something to await, no more is read until that is done.
Sink = Callable[[bytes], object]
Stdin = MemoryObjectReceiveStream[bytes] | bytes

# What a shell exits with when it cannot start a command.
CANNOT_EXECUTE = 126
COMMAND_NOT_FOUND = 127

_SUPERVISOR = str(Path(__file__).with_name("supervisor.py"))
_READ_BYTES = 256 * 1024
_STOP_TIMEOUT_S = 30.0
_DRAIN_TIMEOUT_S = 2.0


class Unstartable(Exception):
    """The program is missing, or cannot be executed."""


@dataclass(frozen=True)
class Launch:
    """`cleanup` ends what is not among the command's descendants, if the command has to be stopped."""

    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str]
    run: str | None = None
    cleanup: Sequence[str] = ()


@dataclass
class Meter:
    """What a command used: the CPU time of all its processes, and the memory of the largest."""

    cpu_s: float | None = None
    peak_memory_bytes: int | None = None


def describe_exit(status: int) -> str:
    return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"


class Children:
    def __init__(self, records: Path, registry: CollectorRegistry) -> None:
        make_private_folder(records)
        self._records = records
        self._supervisors: dict[int, str | None] = {}
        self._started = Counter("harnessd_children", "Supervised processes started.", registry=registry)

    async def end_leftovers(self) -> None:
        """End whatever an earlier daemon left running."""
        for record in list(self._records.iterdir()):
            await anyio.to_thread.run_sync(survivors.end_survivors, record)

    def includes(self, pid: int) -> bool:
        """Whether a process descends from one of ours. One that cannot be traced might."""
        if not self._supervisors:
            return False
        lineage = processes.lineage(pid)
        return not lineage or any(ancestor in self._supervisors for ancestor in lineage)

    def run_of(self, pid: int) -> str | None:
        """The run that a process works for."""
        lineage = processes.lineage(pid) if self._supervisors else []
        return next(filter(None, map(self._supervisors.get, lineage)), None)

    async def run(
        self,
        launch: Launch,
        on_output: Sink,
        on_errors: Sink | None = None,
        stdin: Stdin = b"",
        meter: Meter | None = None,
    ) -> int:
        """Run a command and return its exit status, which is negative for a signal.

        stderr joins stdout unless `on_errors` is given. However this call ends, cancellation included,
        the command and all its descendants have ended first, and `meter` is filled in.
        """
        record = self._records / secrets.token_hex(12)
        report = bytearray()
        with ExitStack() as ours:
            with ExitStack() as theirs:
                # Pipes of our own: uvloop's are sockets, on which `> /dev/stdout` fails.
                their_input, our_input = _pipe(theirs, ours)
                our_output, their_output = _pipe(ours, theirs)
                our_errors, their_errors = _pipe(ours, theirs) if on_errors else (None, their_output)
                control, their_control = socket.socketpair()
                ours.enter_context(control).setblocking(False)
                theirs.enter_context(their_control)
                crash_point("spawn.before")
                supervisor = _spawn_supervisor(
                    their_control.fileno(), their_input, their_output, their_errors
                )
            self._supervisors[supervisor.pid] = launch.run
            self._started.inc()
            try:
                if identity := processes.identify(supervisor.pid):
                    survivors.write_record(record, identity, launch.cleanup)
                env = {**launch.env, survivors.MARK: record.name}
                order = (list(launch.argv), str(launch.cwd), env, list(launch.cleanup), str(record))
                await _write(control.fileno(), marshal.dumps(order))
                crash_point("spawn.after")
                readers = [(our_output, on_output)] + (
                    [(our_errors, on_errors)] if our_errors and on_errors else []
                )
                await _converse(control, report, readers, lambda: _feed(our_input, stdin))
                crash_point("spawn.ended")
            finally:
                with anyio.CancelScope(shield=True):
                    await _stop(supervisor, control, report, record)
                del self._supervisors[supervisor.pid]
                word, *numbers = report.decode().split() or [""]
                if meter and word == "exit":
                    meter.cpu_s, meter.peak_memory_bytes = float(numbers[1]), int(numbers[2])
        if word == "unstartable":
            raise Unstartable(f"{launch.argv[0]}: {os.strerror(int(numbers[0]))}")
        return int(numbers[0]) if numbers else supervisor.returncode or 1


def _pipe(reader_owner: ExitStack, writer_owner: ExitStack) -> tuple[FileIO, FileIO]:
    read_end, write_end = os.pipe()
    return reader_owner.enter_context(FileIO(read_end, "r")), writer_owner.enter_context(
        FileIO(write_end, "w")
    )


def _spawn_supervisor(control: int, stdin: FileIO, stdout: FileIO, stderr: FileIO) -> subprocess.Popen[bytes]:
    # The child's own environment goes over the socket, so that it cannot affect this Python.
    return subprocess.Popen(
        [sys.executable, "-I", "-S", _SUPERVISOR, str(control)],
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        pass_fds=[control],
        cwd="/",
        start_new_session=True,
    )


async def _converse(
    control: socket.socket,
    report: bytearray,
    readers: list[tuple[FileIO, Sink]],
    feed: Callable[[], Coroutine[None, None, None]],
) -> None:
    """Move input and output until the supervisor reports."""
    try:
        async with anyio.create_task_group() as feeding:
            feeding.start_soon(feed)
            async with anyio.create_task_group() as reading:
                for pipe, sink in readers:
                    reading.start_soon(_read, pipe.fileno(), sink)
                await _read(control.fileno(), report.extend)
                # Only a process that escaped its supervisor could keep a pipe open.
                reading.cancel_scope.deadline = anyio.current_time() + _DRAIN_TIMEOUT_S
            feeding.cancel_scope.cancel()
    except* OSError as group:
        raise _first_leaf(group) from None


def _first_leaf(error: BaseException) -> BaseException:
    return _first_leaf(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


async def _read(descriptor: int, sink: Sink) -> None:
    while True:
        await anyio.wait_readable(descriptor)
        try:
            data = os.read(descriptor, _READ_BYTES)
        except BlockingIOError:
            continue
        except ConnectionResetError:
            return
        if not data:
            return
        if inspect.isawaitable(pending := sink(data)):
            await pending


async def _write(descriptor: int, data: bytes) -> None:
    """A child may exit without reading its input."""
    unsent = memoryview(data)
    with suppress(ConnectionError):
        while unsent:
            try:
                unsent = unsent[os.write(descriptor, unsent) :]
            except BlockingIOError:
                await anyio.wait_writable(descriptor)


async def _feed(pipe: FileIO, stdin: Stdin) -> None:
    os.set_blocking(pipe.fileno(), False)
    with pipe:
        if isinstance(stdin, bytes):
            await _write(pipe.fileno(), stdin)
        else:
            async for data in stdin:
                await _write(pipe.fileno(), data)


async def _stop(
    supervisor: subprocess.Popen[bytes], control: socket.socket, report: bytearray, record: Path
) -> None:
    with suppress(OSError):
        control.shutdown(socket.SHUT_WR)
    with anyio.move_on_after(_STOP_TIMEOUT_S):
        await _read(control.fileno(), report.extend)

    def reap() -> None:
        survivors.end_survivors(record, is_unreaped=True)
        supervisor.kill()
        supervisor.wait()

    await anyio.to_thread.run_sync(reap)
