"""Lets the daemon reach a server on a sandbox's private loopback: `python -I -S relay.py SOCKET PORT`.

It runs inside the sandbox, and joins each connection to a Unix socket with one to the port. It returns once it
listens, and goes on in the background until the sandbox ends.
"""

import os
import socket
import sys
import threading
from contextlib import suppress

_MAX_CONNECTIONS = 32
_CHUNK_BYTES = 64 * 1024


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(_CHUNK_BYTES):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


def _join(client: socket.socket, port: int, slots: threading.Semaphore) -> None:
    with suppress(OSError), client, socket.create_connection(("127.0.0.1", port)) as server:
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        requests = threading.Thread(target=_copy, args=(client, server))
        requests.start()
        _copy(server, client)
        requests.join()
    slots.release()


def main() -> None:
    path, port = sys.argv[1:]
    listening = socket.socket(socket.AF_UNIX)
    listening.bind(path)
    listening.listen()
    if os.fork():
        return
    slots = threading.Semaphore(_MAX_CONNECTIONS)
    while slots.acquire():
        threading.Thread(target=_join, args=(listening.accept()[0], int(port), slots)).start()


if __name__ == "__main__":
    main()
