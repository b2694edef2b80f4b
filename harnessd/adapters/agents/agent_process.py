"""An agent's process, for as long as a turn talks to it in lines."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import msgspec
from anyio import to_thread

from harness_protocol.framing import LineSplitter
from harness_protocol.redaction import redact
from harnessd.adapters.agents import logins, own_tools
from harnessd.adapters.agents.needs import Needs
from harnessd.execution import excerpts, symptoms
from harnessd.execution.children import Launch, Unstartable, describe_exit
from harnessd.execution.sandbox.policy import Access
from harnessd.workspace.agents import TurnFailure, TurnRequest, TurnResult

_MAX_BUFFERED_LINES = 256
MAX_LINE_BYTES = 32 * 1024 * 1024
_STDERR_TAIL_BYTES = 2000
_INTERRUPT_TIMEOUT_S = 2.0
_EXIT_TIMEOUT_S = 3.0
_UNKNOWN_ARGUMENT = re.compile(
    r"unknown (?:option|argument|command)|argument '[^']*' is invalid|unrecognized subcommand|unexpected argument",
    re.IGNORECASE,
)


class AgentGone(Exception):
    """The process has ended, or has said something from which the turn cannot go on.

    The text completes a sentence that starts with the agent's name.
    """


class NotInstalled(AgentGone):
    """What was started could not find or run the agent's program."""


class AgentProcess:
    """Sends JSON lines to an agent's program, and receives its lines. Its stderr goes to the turn's log."""

    def __init__(self, turn: TurnRequest) -> None:
        # A turn that is cut short runs this first, so that the agent can save its conversation and count its cost.
        self.interrupt: Callable[[], Awaitable[object]] | None = None
        self.ended = anyio.Event()
        self._turn = turn
        self._to_child, self._stdin = anyio.create_memory_object_stream[bytes](_MAX_BUFFERED_LINES)
        self._from_child, self._lines = anyio.create_memory_object_stream[bytes](_MAX_BUFFERED_LINES)
        self._splitter = LineSplitter(MAX_LINE_BYTES)
        # Shielded, so that the process outlives a cancelled turn for long enough to be interrupted.
        self._scope = anyio.CancelScope(shield=True)
        self._stderr_tail = b""
        self._status = 0
        self._error: Exception | None = None

    async def send(self, message: object) -> None:
        with suppress(anyio.BrokenResourceError):
            await self._to_child.send(msgspec.json.encode(message) + b"\n")

    async def line(self) -> bytes:
        """Return the next line. Raises AgentGone, or whatever kept the process from running."""
        try:
            return await self._lines.receive()
        except anyio.EndOfStream:
            raise self.cause_of_death() from None

    async def receive(self) -> Any:
        """Return the next message. Lines that are not JSON go to the log."""
        while True:
            line = await self.line()
            try:
                return msgspec.json.decode(line)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                self._take_errors(line + b"\n")

    def cause_of_death(self) -> Exception:
        """Return the error to raise once the process has ended, with the last lines of its stderr."""
        if self._error:
            return self._error
        lines = self._stderr_tail.decode(errors="replace").splitlines()
        if len(self._stderr_tail) == _STDERR_TAIL_BYTES:
            # The first line may have been cut, and with it a secret.
            lines = lines[1:]
        said = excerpts.from_output(redact("\n".join(lines[-5:])), 500).strip()
        ending = describe_exit(self._status)
        if said:
            ending += f" ({said})"
        if symptoms.could_not_start(self._status, said):
            return NotInstalled(ending)
        return AgentGone(ending)

    async def serve(self, launch: Launch, access: Access) -> None:
        """Run the program until it ends, or until `close` ends it."""
        turn = self._turn
        try:
            with self._scope, self._stdin:
                self._status = await turn.workspace.run(
                    turn.name, launch, access, self._take_output, self._take_errors, self._stdin
                )
        except Exception as error:
            self._error = error
        finally:
            self._from_child.close()
            self.ended.set()

    async def close(self, *, is_cut_short: bool, exits_by_itself: bool) -> None:
        """Interrupt the agent if its turn is cut short, close its input, and have it stopped."""
        try:
            if is_cut_short and self.interrupt:
                with anyio.move_on_after(_INTERRUPT_TIMEOUT_S), suppress(AgentGone):
                    await self.interrupt()
        finally:
            self._to_child.close()
            self._lines.close()
            if exits_by_itself:
                self._scope.deadline = anyio.current_time() + _EXIT_TIMEOUT_S
            else:
                self._scope.cancel()

    async def _take_output(self, data: bytes) -> None:
        self._turn.monitor.heartbeat()
        with suppress(anyio.BrokenResourceError):
            for line in filter(None, self._splitter.feed(data)):
                await self._from_child.send(line)

    def _take_errors(self, data: bytes) -> None:
        self._turn.log.write(data)
        self._stderr_tail = (self._stderr_tail + data)[-_STDERR_TAIL_BYTES:]


@asynccontextmanager
async def started(
    turn: TurnRequest, argv: Sequence[str], needs: Needs, *, exits_by_itself: bool = True
) -> AsyncIterator[AgentProcess]:
    """Run an agent's program for as long as the block lasts.

    One that `exits_by_itself` does so when its input ends, and is given a moment for that.
    """
    launch, access = await to_thread.run_sync(
        own_tools.with_tools, turn, Launch(argv, turn.worktree, needs.env), needs.access
    )
    process = AgentProcess(turn)
    is_cut_short = True
    try:
        async with logins.kept_in_sync(needs.logins), anyio.create_task_group() as tasks:
            tasks.start_soon(process.serve, launch, access)
            try:
                yield process
                is_cut_short = False
            finally:
                with anyio.CancelScope(shield=True):
                    await process.close(is_cut_short=is_cut_short, exits_by_itself=exits_by_itself)
    except ExceptionGroup as group:
        raise group.exceptions[0] from None


def after_death(title: str, gone: AgentGone, *, has_begun: bool) -> TurnResult:
    """Return the result of a turn whose agent is gone. Raises Unstartable if its program is missing."""
    if has_begun:
        return TurnResult(failure=TurnFailure("crash", f"Before it had finished, {title} {gone}."))
    if isinstance(gone, NotInstalled):
        raise Unstartable(f"{title} {gone}")
    if _UNKNOWN_ARGUMENT.search(str(gone)):
        message = f"This version of {title} is too old: it {gone}."
        return TurnResult(
            failure=TurnFailure("outage", message, "Update it. `hctl doctor` checks its version.")
        )
    fix = "See that it works in your terminal. `hctl doctor` checks its version."
    return TurnResult(failure=TurnFailure("outage", f"Before it began a conversation, {title} {gone}.", fix))
