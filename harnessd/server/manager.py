"""What systemd hands to a service, and what it expects back."""

import os
import socket
from collections.abc import MutableMapping
from contextlib import suppress

import anyio

from harness_protocol.errors import HarnessError
from harness_protocol.frames import error_frame

_FIRST_DESCRIPTOR = 3
_MAX_REFUSALS = 512


class ServiceManager:
    """It takes its variables out of `environ`, so that no child speaks for the daemon. Without them it does nothing."""

    def __init__(self, environ: MutableMapping[str, str]) -> None:
        names = (
            "NOTIFY_SOCKET",
            "LISTEN_PID",
            "LISTEN_FDS",
            "LISTEN_FDNAMES",
            "WATCHDOG_PID",
            "WATCHDOG_USEC",
        )
        given, pid = {name: environ.pop(name) for name in names if name in environ}, str(os.getpid())
        self._address = given.get("NOTIFY_SOCKET", "")
        is_watched = given.get("WATCHDOG_PID", pid) == pid and given.get("WATCHDOG_USEC", "").isdecimal()
        self._watchdog_s = int(given["WATCHDOG_USEC"]) / 1e6 if is_watched else 0
        self.socket: socket.socket | None = None
        if given.get("LISTEN_PID") == pid and given.get("LISTEN_FDS", "0") != "0":
            self.socket = socket.socket(fileno=_FIRST_DESCRIPTOR)
            self.socket.set_inheritable(False)

    def tell(self, message: str) -> None:
        if self._address:
            address = f"\0{self._address[1:]}" if self._address.startswith("@") else self._address
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel, suppress(OSError):
                channel.setblocking(False)
                channel.sendto(message.encode(), address)

    async def keep_watchdog(self) -> None:
        """From the event loop, whose life is what it stands for."""
        while self._watchdog_s:
            self.tell("WATCHDOG=1")
            await anyio.sleep(self._watchdog_s / 2)

    def refuse_waiting(self, error: HarnessError) -> None:
        """Those whose connection started the daemon would otherwise never learn why it could not."""
        if self.socket:
            self.socket.setblocking(False)
            with suppress(OSError):
                for _ in range(_MAX_REFUSALS):
                    with self.socket.accept()[0] as connection, suppress(OSError):
                        connection.settimeout(0.1)
                        connection.sendall(error_frame(None, error))
                        # Closing with its greeting unread would reset the connection.
                        connection.recv(65536)
