"""Speaks systemd's protocols for a service: socket activation, readiness and the watchdog."""

import os
import socket
from collections.abc import MutableMapping
from contextlib import suppress

import anyio

from harness_protocol.errors import HarnessError
from harness_protocol.frames import error_frame

_FIRST_DESCRIPTOR = 3
_MAX_REFUSALS = 512
_VARIABLES = ("NOTIFY_SOCKET", "LISTEN_PID", "LISTEN_FDS", "LISTEN_FDNAMES", "WATCHDOG_PID", "WATCHDOG_USEC")


class ServiceManager:
    """The systemd that started the daemon. Without systemd's variables, it does nothing.

    It takes those variables out of `environ`, so that no child speaks for the daemon.
    """

    def __init__(self, environ: MutableMapping[str, str]) -> None:
        given = {name: environ.pop(name) for name in _VARIABLES if name in environ}
        pid = str(os.getpid())
        self._address = given.get("NOTIFY_SOCKET", "")
        if self._address.startswith("@"):
            # That stands for the abstract namespace.
            self._address = f"\0{self._address[1:]}"
        self._watchdog_s = 0.0
        if given.get("WATCHDOG_PID", pid) == pid and given.get("WATCHDOG_USEC", "").isdecimal():
            self._watchdog_s = int(given["WATCHDOG_USEC"]) / 1e6
        self.socket: socket.socket | None = None
        if given.get("LISTEN_PID") == pid and given.get("LISTEN_FDS", "0") != "0":
            self.socket = socket.socket(fileno=_FIRST_DESCRIPTOR)
            self.socket.set_inheritable(False)

    def tell(self, message: str) -> None:
        """Send a notification, such as READY=1."""
        if self._address:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel, suppress(OSError):
                channel.setblocking(False)
                channel.sendto(message.encode(), self._address)

    async def keep_watchdog(self) -> None:
        """Send signs of life. They come from the event loop, so that they stop if that hangs."""
        while self._watchdog_s:
            self.tell("WATCHDOG=1")
            await anyio.sleep(self._watchdog_s / 2)

    def refuse_waiting(self, error: HarnessError) -> None:
        """Tell the clients whose connections started the daemon why it could not start."""
        if self.socket:
            self.socket.setblocking(False)
            with suppress(OSError):
                for _ in range(_MAX_REFUSALS):
                    with self.socket.accept()[0] as connection, suppress(OSError):
                        connection.settimeout(0.1)
                        connection.sendall(error_frame(None, error))
                        # Closing with its greeting unread would reset the connection.
                        connection.recv(65536)
