"""What the tests of the sandbox share: servers of their own to reach, and ways to see what a child could do."""

import http.server
import os
import re
import shlex
import sys
import threading
from functools import cache
from pathlib import Path

import pytest

from harnessd.adapters.runtimes import bubblewrap, landlock, seatbelt
from harnessd.adapters.runtimes.availability import Unavailable
from harnessd.config.settings import RuntimeConfig
from tests.support.world import CHECK, FIX, toml

# Put before a command, it starts it as on a kernel without Landlock: a seccomp filter fails that system call.
WITHOUT_LANDLOCK = [
    sys.executable,
    "-c",
    """
import ctypes, os, struct, sys
load_number, if_landlock, no_such_call, allow = (0x20, 0, 0, 0), (0x15, 0, 1, 444), (6, 0, 0, 0x50026), (6, 0, 0, 0x7FFF0000)
steps = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *s) for s in (load_number, if_landlock, no_such_call, allow)))
prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
assert prctl(38, word(1), word(0), word(0), word(0)) == 0
assert prctl(22, word(2), struct.pack("HP", 4, ctypes.addressof(steps))) == 0
os.execv(sys.argv[1], sys.argv[1:])
""",
]


@cache
def why_unavailable(backend):
    """Return why a back end does not work on this machine, or None if it does."""
    if (backend == "seatbelt") != (sys.platform == "darwin"):
        return "it is for another system."
    try:
        if backend == "bubblewrap":
            bubblewrap.open_back_end(RuntimeConfig(), {"PATH": "/usr/bin:/bin"})
        else:
            (landlock if backend == "landlock" else seatbelt).open_back_end(RuntimeConfig())
    except Unavailable as error:
        return error.reason
    return None


def require(backend):
    """Skip a test for want of a back end, unless that is one which this run of the tests must have."""
    reason = why_unavailable(backend)
    assert not reason or backend not in os.environ.get("REQUIRED_SANDBOXES", "").split(), reason
    if reason:
        pytest.skip(f"{backend}: {reason}")


def project(world, agent=FIX, check=CHECK, top="", in_agent="", in_check="", files=None):
    """Commit a project whose agent needs nothing outside its worktree."""
    config = (
        f'agent = "script"\n{top}\n[agents.script]\ncommand = {toml(agent)}\n{in_agent}\n'
        f"[checks.tests]\nrun = {toml(check)}\n{in_check}\n"
    )
    world.commit({"value.txt": "broken\n", "harness.toml": config, **(files or {})})
    return world


def probes(**commands):
    """A script that prints the name of each of these that succeeds."""
    return "; ".join(
        f"({command}) >/dev/null 2>&1 && echo could-{name}" for name, command in commands.items()
    )


def could(text):
    return set(re.findall(r"could-(\w+)(?!\S)", text))


def check_could(run):
    return could(Path(run["evidence"][0]["log"]).read_text())


def agent_could(world, run):
    [log] = (world.home / "runs" / run["id"] / "logs").glob("*implement-1.log")
    return could(log.read_text())


def python(code):
    return f"python3 -S -c {shlex.quote(code)}"


def fetch(url):
    """A command that prints a page, through the proxy that its variables name."""
    return python(
        f"import urllib.request; print(urllib.request.urlopen({url!r}, timeout=60).read().decode())"
    )


def connect(host, port):
    """A command that opens a plain connection, as a database's driver does."""
    return python(f"import socket; socket.create_connection(({host!r}, {port}), 60).close()")


class Site(http.server.ThreadingHTTPServer):
    """A web server on loopback. On 127.0.0.2 it stands for another machine, and it can pass for a proxy too."""

    def __init__(self, host):
        self.requests = []
        super().__init__((host, 0), _Page)
        self.host, self.port = self.server_address
        self.entry = f"{'localhost' if host == '127.0.0.1' else host}:{self.port}"
        self.url = f"http://{self.entry}/"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def server_bind(self):
        # The parent's would look up the host's name.
        self.socket.bind(self.server_address)
        self.server_address = self.socket.getsockname()

    def close(self):
        self.shutdown()
        self.server_close()


class _Page(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.do_POST()

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path, dict(self.headers)))
        page = b"page" + body
        self.send_response(200)
        self.send_header("Content-Length", str(len(page)))
        self.end_headers()
        self.wfile.write(page)

    def do_CONNECT(self):
        """Answer as a proxy would, and then as the server behind it."""
        self.server.requests.append((self.command, self.path, dict(self.headers)))
        self.send_response(200)
        self.end_headers()
        self.close_connection = False

    def log_message(self, *_):
        pass
