"""Starts hctl, the daemon and its indexer by forking a server that has imported them, which is most of a start.

Each is a process of its own, with its own session, environment, folder, descriptors, user and network namespaces and
exit status. What differs from an exec: its parent is the server, /proc shows the server's command line and
environment, and a daemon's new database is a copy of one that the server has migrated.
"""

import atexit
import ctypes
import gc
import importlib
import inspect
import io
import marshal
import os
import pkgutil
import re
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, suppress
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import anyio
from anyio.abc import UNIXSocketStream

from harness_client import autostart

BIN = Path(sys.executable).parent
_MODULES = {
    (str(BIN / "hctl"),): "harness_client.entry",
    (str(BIN / "harnessd"),): "harnessd.__main__",
    autostart.DAEMON: "harnessd.__main__",
    (sys.executable, "-P", "-m", "harnessd.memory.index.indexer"): "harnessd.memory.index.indexer",
}
# None of them may start a thread, or read the environment, when it is imported.
_PRELOADED = """
    harnessd.app.lifecycle harnessd.server.manager harnessd.memory.retrieval harnessd.memory.index.shard
    harnessd.adapters.models.endpoint anyio._backends._asyncio httpcore httpx jsonschema psutil tomlkit
    tree_sitter tree_sitter_bash uvloop watchfiles yaml
    anyio._core._fileio anyio._core._signals encodings.utf_8_sig harnessd.app.runtime_report harnessd.recovery
""".split()
# Python reads these as it starts, so a process that is to have others cannot be forked.
_READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_")
_LOCALE = {"LANG": "C.UTF-8"}
_PLAIN_OPTIONS = {"cwd", "stdin", "stdout", "stderr", "text", "errors", "start_new_session"}
_MAX_ORDER_BYTES = 64 * 1024
# In the order in which they are entered.
_NAMESPACES = ("user", "net")
_NSENTER = re.compile(r"nsenter --target=(\d+) --user --net --preserve-credentials")


def start(argv, *, env, prefix=(), **options):
    """Like subprocess.Popen, to which it leaves whatever a fork would not do faithfully."""
    argv = list(map(os.fspath, argv))
    entering = _NSENTER.fullmatch(" ".join(map(os.fspath, prefix)))
    if _can_fork(argv, env) and options.keys() <= _PLAIN_OPTIONS and (entering or not prefix):
        return _Forked(argv, namespaces_of=entering[1] if entering else "self", env=env, **options)
    return subprocess.Popen([*prefix, *argv], env=env, **options)


def _can_fork(argv, env):
    return (
        sys.platform == "linux"
        and _program(argv)
        # A hook has a deadline, within which it must start too.
        and argv[1:2] != ["hook"]
        and {name: value for name, value in env.items() if name.startswith(_READ_AT_START)} == _LOCALE
        and len(marshal.dumps([argv, dict(env)])) < _MAX_ORDER_BYTES // 2
    )


def _program(argv):
    return next((words for words in _MODULES if tuple(argv[: len(words)]) == words), None)


class _Forked(subprocess.Popen):
    """The server sends the pid, and later the exit status."""

    _PARAMETERS = inspect.signature(subprocess.Popen._execute_child)

    def __init__(self, argv, *, namespaces_of, **options):
        self._namespaces = [f"/proc/{namespaces_of}/ns/{name}" for name in _NAMESPACES]
        super().__init__(argv, **options)

    def _execute_child(self, *arguments):
        given = SimpleNamespace(**self._PARAMETERS.bind(self, *arguments).arguments)
        streams = [given.p2cread, given.c2pwrite, given.errwrite]
        umask = int(Path("/proc/self/status").read_text().partition("Umask:")[2].split()[0], 8)
        order = marshal.dumps((given.args, dict(given.env), os.path.abspath(given.cwd or "."), umask))
        self._server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._server.connect(_server_address())
        with ExitStack() as opened:
            namespaces = [opened.enter_context(open(path, "rb")).fileno() for path in self._namespaces]
            streams = [n if fd == -1 else fd for n, fd in enumerate(streams)]
            socket.send_fds(self._server, [order], [*streams, *namespaces])
        self.pid = int(self._server.recv(32))
        self._close_pipe_fds(
            given.p2cread, given.p2cwrite, given.c2pread, given.c2pwrite, given.errread, given.errwrite
        )

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def wait(self, timeout=None):
        if self.returncode is None:
            if not select.select([self._server], [], [], timeout and max(timeout, 0))[0]:
                raise subprocess.TimeoutExpired(self.args, timeout)
            with self._server:
                self.returncode = int(self._server.recv(32))
        return self.returncode


@cache
def _server_address():
    if __name__ == "__main__":
        return sys.orig_argv[-1]
    address = os.path.join(tempfile.mkdtemp(prefix="forks-", dir="/tmp"), "socket")
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(address)
        listener.listen()
        server = subprocess.Popen(
            [sys.executable, "-P", __file__, address],
            stdin=subprocess.PIPE,
            stdout=listener,
            cwd="/",
            env=_LOCALE | {"OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,
        )
    atexit.register(server.communicate)
    return address


# The server


def _preload():
    from harness_client import cli

    gc.disable()
    commands = [each.name for each in pkgutil.iter_modules(cli.__path__, f"{cli.__name__}.")]
    for name in (*_MODULES.values(), *commands, *_PRELOADED):
        importlib.import_module(name)
    autostart.subprocess = SimpleNamespace(**vars(subprocess) | {"run": _run_daemon})
    sys.modules["harnessd.__main__"].subprocess = SimpleNamespace(**vars(subprocess) | {"Popen": start})
    anyio.open_process = partial(_open_process, anyio.open_process)
    _migrate_once()
    gc.freeze()
    gc.enable()
    assert len(os.listdir("/proc/self/task")) == 1, "an import has started a thread"


def _migrate_once():
    """Have each daemon that finds no database start from a copy of a new one. Any other is migrated as usual."""
    from harnessd.store import schema

    with tempfile.TemporaryDirectory() as folder:
        with closing(schema.open_for_writing(Path(folder, "new.db"), schema.shipped_migrations())):
            pass
        migrated = Path(folder, "new.db").read_bytes()
    stored_version = schema._stored_version

    def stored_version_of_copy(path):
        if not path.exists():
            # The daemon's own code makes the file, and so chooses its mode.
            stored_version(path)
            path.write_bytes(migrated)
        return stored_version(path)

    schema._stored_version = stored_version_of_copy


def _serve(address):
    """Returns only in a child, with its order. The listener is stdout, and the end of stdin means stop."""
    listener, waiting = socket.socket(fileno=os.dup(1)), {}
    wakeups, wakeup_sink = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(wakeup_sink)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while 0 not in (ready := select.select([0, wakeups, listener], [], [])[0]):
        if listener in ready:
            caller = listener.accept()[0]
            order, received, *_ = socket.recv_fds(caller, _MAX_ORDER_BYTES, 3 + len(_NAMESPACES))
            if order and not (pid := os.fork()):
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                for number, stream in enumerate(received[:3]):
                    os.dup2(stream, number)
                _enter(received[3:])
                for each in (listener, caller, *waiting.values()):
                    each.close()
                for each in (wakeups, wakeup_sink, *received):
                    os.close(each)
                return marshal.loads(order)
            for each in received:
                os.close(each)
            if order:
                waiting[pid] = caller
                with suppress(ConnectionError):
                    caller.send(b"%d" % pid)
        if wakeups in ready:
            os.read(wakeups, 4096)
        while waiting and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            with waiting.pop(ended[0]) as caller, suppress(ConnectionError):
                caller.send(b"%d" % os.waitstatus_to_exitcode(ended[1]))
    shutil.rmtree(os.path.dirname(address))
    os._exit(0)


def _enter(namespaces):
    """Enter the namespaces that the order came with. If that fails, the child must not go on."""
    for name, descriptor in zip(_NAMESPACES, namespaces, strict=True):
        wanted, ours = os.fstat(descriptor), f"/proc/self/ns/{name}"
        if not os.path.samestat(wanted, os.stat(ours)):
            ctypes.CDLL(None).setns(descriptor, 0)
        if not os.path.samestat(wanted, os.stat(ours)):
            raise OSError(f"cannot enter the {name} namespace")


def _become(argv, env, cwd, umask):
    os.setsid()
    os.chdir(cwd)
    os.umask(umask)
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        old = getattr(sys, name)
        binary = open(number, "wb" if number else "rb", closefd=False)  # noqa: SIM115
        new = io.TextIOWrapper(binary, old.encoding, old.errors, "\n", number == 2 or os.isatty(number))
        setattr(sys, name, new)
        setattr(sys, f"__{name}__", new)
    program = _program(argv)
    sys.argv = argv[len(program) - 1 :]
    if any(name.startswith("HARNESSD_CRASH_") for name in env):
        importlib.reload(sys.modules["harnessd.crash_points"])
    sys.exit(sys.modules[_MODULES[program]].main())


# What a forked process starts in its turn


def _run_daemon(argv, *, capture_output, timeout=None, **options):
    with start(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options) as process:
        out, err = process.communicate(timeout=timeout)
    return subprocess.CompletedProcess(argv, process.returncode, out, err)


async def _open_process(by_exec, argv, **options):
    """As much of anyio's process as the daemon asks of an indexer."""
    if not _can_fork(argv, os.environ):
        return await by_exec(argv, **options)
    ours, theirs = socket.socketpair()
    with theirs:
        process = start(argv, env=os.environ, stdin=theirs, stdout=theirs, **options)
    stream = await UNIXSocketStream.from_socket(ours)

    async def aclose():
        await stream.aclose()
        await anyio.to_thread.run_sync(process.wait)

    process.stdin, process.stdout, process.aclose = stream, stream, aclose
    return process


if __name__ == "__main__":
    _preload()
    _become(*_serve(sys.argv[1]))
