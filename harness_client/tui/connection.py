"""The dashboard's connection. It starts the daemon only when it opens, or when the user says so."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress

import anyio
from watchfiles import awatch

from harness_client.async_client import AsyncClient
from harness_protocol.calls import Call, Result, Write
from harness_protocol.daemon import Status, SubscribeStatus
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.events import SubscribeEvents
from harness_protocol.paths import Places

_TIMEOUT_S = 60.0
# The record of a socket is written just before it listens, and a watch takes a moment to begin.
_SETTLE_S = 0.3


class DaemonConnection:
    """A connection that follows the daemon's status and events, and connects again when a daemon starts.

    `on_change` is called with what has changed: "connection", "events" or "status".
    """

    def __init__(self, env: Mapping[str, str], on_change: Callable[[str], object]) -> None:
        self.status: Status | None = None
        self.problem: HarnessError | None = None  # why it is not connected
        self._places = Places(env)
        self._home = env.get("HARNESSD_HOME")
        self._client: AsyncClient | None = None
        self._on_change = on_change
        self._may_start = True
        self._retry = anyio.Event()

    @property
    def client(self) -> AsyncClient:
        if self._client is None:
            raise HarnessError(ErrorCode.DISCONNECTED, "The daemon is not connected.", "Press s to start it.")
        return self._client

    @property
    def is_connected(self) -> bool:
        return self._client is not None

    async def call(self, call: Call[Result]) -> Result:
        call.timeout_s = _TIMEOUT_S
        if isinstance(call, Write):
            call.key = os.urandom(12).hex()
        return await self.client.call(call)

    def start_daemon(self) -> None:
        self._may_start = True
        self._retry.set()

    async def run(self) -> None:
        """Stay connected for as long as the dashboard is open."""
        while True:
            self._retry = anyio.Event()
            daemon_stamp = self._read_daemon_stamp()
            try:
                await self._follow_daemon()
            except* HarnessError as errors:
                self.problem = next(error for error in errors.exceptions if isinstance(error, HarnessError))
            self._client = None
            self._on_change("connection")
            if self.status is not None:
                daemon_stamp = self._connected_stamp
            # After LAGGED the daemon is still there, so connect again at once.
            if not self.problem or self.problem.code != ErrorCode.LAGGED:
                await self._wait_for_new_daemon(daemon_stamp)

    async def _follow_daemon(self) -> None:
        """Connect, and follow the status and the events until the connection fails."""
        may_start = self._may_start
        self._may_start = False
        self.status = None
        async with AsyncClient(name="top", home=self._home, autostart=may_start) as client:
            self._client = client
            self.problem = None
            self._connected_stamp = self._read_daemon_stamp()
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._follow_events, client)
                async with client.stream(SubscribeStatus()) as statuses:
                    async for status in statuses:
                        is_first = self.status is None
                        self.status = status
                        self._on_change("connection" if is_first else "status")

    async def _follow_events(self, client: AsyncClient) -> None:
        # The last event comes too, so that none falls between a first look and the subscription.
        async with client.stream(SubscribeEvents(last=1)) as events:
            async for _ in events:
                self._on_change("events")

    def _read_daemon_stamp(self) -> int | None:
        """Return the time of the socket's record, which each daemon writes anew when it starts."""
        with suppress(OSError):
            return os.stat(self._places.socket_record).st_mtime_ns
        return None

    async def _wait_for_new_daemon(self, daemon_stamp: int | None) -> None:
        """Wait until a daemon other than the one with this stamp starts, or the user asks for one."""
        retry = self._retry

        async def watch() -> None:
            with suppress(OSError):
                async for _ in awatch(
                    self._places.state,
                    watch_filter=None,
                    recursive=False,
                    stop_event=retry,
                    rust_timeout=0,
                    debounce=200,
                ):
                    if self._read_daemon_stamp() != daemon_stamp:
                        retry.set()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(watch)
            try:
                await anyio.sleep(_SETTLE_S)
                if self._read_daemon_stamp() == daemon_stamp:
                    await retry.wait()
            finally:
                # Cancellation alone does not reach the thread that watches.
                retry.set()
