"""The protocol spoken by hand, as a client in another language would."""

import json
import socket
from pathlib import Path


class Wire:
    def __init__(self, home, *, hello=True):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(60)
        self.socket.connect((Path(home) / "socket-path").read_text().strip())
        self._lines = self.socket.makefile("rb")
        if hello:
            assert "result" in self.call("hello", protocol=1, client="wire")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._lines.close()
        self.socket.close()

    def send(self, request_id, method, /, **params):
        frame = {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}
        self.socket.sendall(json.dumps(frame).encode() + b"\n")

    def read(self):
        line = self._lines.readline()
        return json.loads(line) if line else None

    def call(self, method, /, **params):
        self.send("call", method, **params)
        while "id" not in (reply := self.read()):
            pass
        return reply


def code(reply):
    assert reply["error"]["message"] and reply["error"]["data"]["hint"]
    return reply["error"]["data"]["code"]
