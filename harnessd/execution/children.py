"""Starts commands, each under a supervisor of its own, and moves their input and output.

`supervisor.py` explains the design.
"""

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
from harnessd.execution.limits import Limits

# Takes a piece of output. If it returns something to await, no more is read until that is done.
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
class ProjectBinding:
    """The project that an agent may ask the daemon about: the user's checkout of it, and the agent's own."""

    root: Path
    checkout: Path


@dataclass(frozen=True)
class AgentsSocket:
    """The daemon's socket for agents. With `home` as HARNESSD_HOME, a client connects to it."""

    home: Path
    path: Path


@dataclass(frozen=True)
class Launch:
    """A command to start."""

    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str]
    run: str | None = None  # the id of the run that it works for
    # A command that ends what is not among the descendants, such as a container, if this one has to be stopped.
    cleanup: Sequence[str] = ()
    limits: Limits | None = None
    # The daemon answers a confined command's processes only within their binding, and without one not at all.
    is_confined: bool = False
    binding: ProjectBinding | None = None


@dataclass(frozen=True)
class Descent:
    """Whether a process descends from a command of ours, and what holds for it then."""

    is_child: bool = False
    run: str | None = None
    is_confined: bool = False
    binding: ProjectBinding | None = None


@dataclass
class Meter:
    """What a command used: the CPU time of all its processes, and the memory of the largest."""

    cpu_s: float | None = None
    peak_memory_bytes: int | None = None
    exceeded: str | None = None  # "memory" or "processes", if the supervisor had to enforce that limit


def describe_exit(status: int) -> str:
    """Say how a command ended, in words that can follow its name."""
    if status < 0:
        return f"was killed by signal {-status}"
    return f"exited with status {status}"


class Children:
    """The part of the daemon that runs child processes. `records` is the folder that has a file for each live one."""

    def __init__(self, records: Path, registry: CollectorRegistry) -> None:
        make_private_folder(records)
        self._records = records
        self.agents_socket: AgentsSocket | None = None  # set by the listener, once it is bound
        self._supervisors: dict[int, Descent] = {}  # what holds for the descendants of each, by its pid
        self._started = Counter("harnessd_children", "Supervised processes started.", registry=registry)

    async def end_leftovers(self) -> None:
        """End whatever an earlier daemon left running."""

        def end_all() -> None:
            for record in list(self._records.iterdir()):
                survivors.end_survivors(record)

        await anyio.to_thread.run_sync(end_all)

    def descent_of(self, pid: int) -> Descent:
        """Trace a process to its supervisor. If it cannot be traced, it may be any one's. Does blocking I/O."""
        supervisors = dict(self._supervisors)
        if not supervisors:
            return Descent()
        lineage = processes.lineage(pid)
        for ancestor in lineage:
            if ancestor in supervisors:
                return supervisors[ancestor]
        if 0 < len(lineage) < processes.MAX_ANCESTORS:
            return Descent()
        # The kernel gives 0 for a process outside our namespaces, where no child of ours can be.
        may_be_confined = pid > 0 and any(descent.is_confined for descent in supervisors.values())
        return Descent(is_child=True, is_confined=may_be_confined)

    async def run(
        self,
        launch: Launch,
        on_output: Sink,
        on_errors: Sink | None = None,
        stdin: Stdin = b"",
        meter: Meter | None = None,
    ) -> int:
        """Run a command and return its exit status, which is negative for a signal. Raises Unstartable.

        stderr joins stdout unless `on_errors` is given. However this call ends, cancellation included, the command and
        all its descendants have ended first, and `meter` is filled in.
        """
        record = self._records / secrets.token_hex(12)
        answer = bytearray()
        with ExitStack() as ours:
            # The supervisor's ends are closed here as soon as it has them, or no stream would ever end.
            with ExitStack() as theirs:
                # Pipes of our own: uvloop's are sockets, on which `> /dev/stdout` fails.
                their_input, our_input = _pipe(theirs, ours)
                our_output, their_output = _pipe(ours, theirs)
                readers = [(our_output, on_output)]
                their_errors = their_output
                if on_errors:
                    our_errors, their_errors = _pipe(ours, theirs)
                    readers.append((our_errors, on_errors))
                control, their_control = socket.socketpair()
                ours.enter_context(control).setblocking(False)
                theirs.enter_context(their_control)
                crash_point("spawn.before")
                supervisor = await anyio.to_thread.run_sync(
                    _spawn_supervisor, their_control.fileno(), their_input, their_output, their_errors
                )
            self._supervisors[supervisor.pid] = Descent(True, launch.run, launch.is_confined, launch.binding)
            self._started.inc()
            try:
                await anyio.to_thread.run_sync(survivors.write_record, record, supervisor.pid, launch.cleanup)
                env = {**launch.env, survivors.MARK: record.name}
                limits = tuple(launch.limits or ())
                command = (list(launch.argv), str(launch.cwd), env, list(launch.cleanup), limits, str(record))
                await _write(control.fileno(), marshal.dumps(command))
                crash_point("spawn.after")
                await _move_data(control, answer, readers, lambda: _feed(our_input, stdin))
                crash_point("spawn.ended")
            finally:
                with anyio.CancelScope(shield=True):
                    await _stop(supervisor, control, answer, record)
                del self._supervisors[supervisor.pid]
                word, *numbers = answer.decode().split() or [""]
                if meter and word == "exit":
                    meter.cpu_s = float(numbers[1])
                    meter.peak_memory_bytes = int(numbers[2])
                    meter.exceeded = next(iter(numbers[3:]), None)
        if word == "unstartable":
            raise Unstartable(f"{launch.argv[0]}: {os.strerror(int(numbers[0]))}")
        if word == "exit":
            return int(numbers[0])
        # The supervisor itself was killed.
        return supervisor.returncode or 1


def _pipe(reader_owner: ExitStack, writer_owner: ExitStack) -> tuple[FileIO, FileIO]:
    """Make a pipe, each end of which is closed by its own stack."""
    read_end, write_end = os.pipe()
    reader = reader_owner.enter_context(FileIO(read_end, "r"))
    writer = writer_owner.enter_context(FileIO(write_end, "w"))
    return reader, writer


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


async def _move_data(
    control: socket.socket,
    answer: bytearray,
    readers: list[tuple[FileIO, Sink]],
    feed: Callable[[], Coroutine[None, None, None]],
) -> None:
    """Move input and output until the supervisor answers."""
    try:
        async with anyio.create_task_group() as feeding:
            feeding.start_soon(feed)
            async with anyio.create_task_group() as reading:
                for pipe, sink in readers:
                    reading.start_soon(_read, pipe.fileno(), sink)
                await _read(control.fileno(), answer.extend)
                # Only a process that escaped its supervisor could keep a pipe open.
                reading.cancel_scope.deadline = anyio.current_time() + _DRAIN_TIMEOUT_S
            feeding.cancel_scope.cancel()
    # Before Python 3.11.4, what `except*` raises is wrapped in a group again.
    except ExceptionGroup as group:
        failures, others = group.split(OSError)
        if failures is None or others:
            raise
        raise _first_leaf(failures) from None


def _first_leaf(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


async def _read(descriptor: int, sink: Sink) -> None:
    """Pass on all that comes from a pipe or a socket, until its end."""
    os.set_blocking(descriptor, False)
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
        pending = sink(data)
        if inspect.isawaitable(pending):
            await pending


async def _write(descriptor: int, data: bytes) -> None:
    """Write all of `data`, unless the child exits without reading it."""
    unsent = memoryview(data)
    with suppress(ConnectionError):
        while unsent:
            try:
                unsent = unsent[os.write(descriptor, unsent) :]
            except BlockingIOError:
                await anyio.wait_writable(descriptor)


async def _feed(pipe: FileIO, stdin: Stdin) -> None:
    """Write a command's input, and close it."""
    os.set_blocking(pipe.fileno(), False)
    with pipe:
        if isinstance(stdin, bytes):
            await _write(pipe.fileno(), stdin)
        else:
            async for data in stdin:
                await _write(pipe.fileno(), data)


async def _stop(
    supervisor: subprocess.Popen[bytes], control: socket.socket, answer: bytearray, record: Path
) -> None:
    """Have a supervisor stop its command if that still runs, then end any survivors, and reap it."""
    with suppress(OSError):
        control.shutdown(socket.SHUT_WR)
    with anyio.move_on_after(_STOP_TIMEOUT_S):
        await _read(control.fileno(), answer.extend)

    def reap() -> None:
        survivors.end_survivors(record, is_unreaped=True)
        supervisor.kill()
        supervisor.wait()

    await anyio.to_thread.run_sync(reap)
