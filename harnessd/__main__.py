"""The `harnessd` executable."""

import argparse
import faulthandler
import gc
import json
import os
import resource
import signal
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import suppress

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.paths import Places, open_private
from harness_protocol.version import VERSION

_WANTED_DESCRIPTORS = 4096


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="harnessd",
        description="The daemon behind hctl, which starts it when needed. SIGTERM drains and stops it.",
    )
    parser.add_argument("--version", action="version", version=f"harnessd {VERSION}")
    parser.add_argument(
        "--detach",
        action="store_true",
        help="go into the background; print one line of JSON when ready or unable to start",
    )
    # `hctl restore` and `doctor` take these steps, since no client opens a database.
    parser.add_argument("--recover", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.recover:
        return _recover(*arguments.recover)
    detach = arguments.detach
    if detach and os.fork():
        os._exit(0)
    if detach:
        os.setsid()
    places = Places()
    # numpy's own threads would only compete with the pools', and each costs memory.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.chdir("/")
    _raise_descriptor_limit()
    faulthandler.enable()
    try:
        _serve(places, _let_go_of_the_caller if detach else _say_ready)
    except* HarnessError as group:
        error = _only(group)
        if detach:
            print(json.dumps({"error": error.as_json()}), flush=True)
        else:
            print(f"harnessd: {error.message}\n{error.hint}", file=sys.stderr)
        raise SystemExit(2 if error.code == ErrorCode.INVALID_CONFIG else 1) from None
    # Everything is closed. Python's own exit would wait for any thread that hangs in an embedder.
    os._exit(0)


def _serve(places: Places, on_ready: Callable[[Places, str], None]) -> None:
    # Imported after the fork, which is safe only while there are no threads. Importing makes no garbage to collect.
    gc.disable()
    import anyio

    from harnessd.app import App, running
    from harnessd.server.lock import CHECK_SOCKET
    from harnessd.server.manager import Manager

    gc.freeze()
    gc.enable()
    manager = Manager(os.environ)

    async def obey(signals: AsyncIterator[signal.Signals], app: App) -> None:
        async for number in signals:
            if number == CHECK_SOCKET:
                await app.listener.restore_socket()
            else:
                app.listener.stop()

    async def serve() -> None:
        with anyio.open_signal_receiver(
            signal.SIGTERM, signal.SIGINT, signal.SIGHUP, CHECK_SOCKET
        ) as signals:
            async with running(places, manager=manager) as app, anyio.create_task_group() as tasks:
                tasks.start_soon(obey, signals, app)
                on_ready(places, app.listener.path)
                await app.stopped.wait()
                tasks.cancel_scope.cancel()

    try:
        anyio.run(serve, backend_options={"use_uvloop": True})
    except* HarnessError as group:
        manager.refuse_waiting(_only(group))
        raise


def _recover(step: str, file: str) -> None:
    from pathlib import Path

    import msgspec

    from harnessd import recovery
    from harnessd.server import lock
    from harnessd.server.logfile import logging_to

    places = Places()
    state, result = Path(places.state), dict[str, object]()
    try:
        if step == "inspect":
            result = {"backup": recovery.inspect(Path(file))}
        elif step.startswith("examine"):
            faults = recovery.examine(places, Path(file), is_running=step == "examine-running")
            result = {"faults": [fault.as_json() for fault in faults]}
        elif step == "stage":
            result = {"kept": str(recovery.stage(Path(file), state))}
        else:
            with lock.own(state), logging_to(Path(places.daemon_log), "info"):
                recovery.swap_in(state, Path(places.database))
    except HarnessError as error:
        result = {"error": error.as_json()}
    print(msgspec.json.encode(result).decode())


def _say_ready(places: Places, socket_path: str) -> None:
    print(f"harnessd {VERSION} listens on {socket_path}, and logs to {places.daemon_log}", file=sys.stderr)


def _let_go_of_the_caller(places: Places, socket_path: str) -> None:
    """The caller reads until these descriptors close. From then on they get only a fatal fault's traceback."""
    with suppress(BrokenPipeError):
        os.write(1, json.dumps({"pid": os.getpid(), "socket": socket_path}).encode() + b"\n")
    fatal_log = os.path.join(os.path.dirname(places.daemon_log), "fatal.log")
    with open(os.devnull, "rb") as nothing, open(fatal_log, "ab", opener=open_private) as fatal:
        os.dup2(nothing.fileno(), 0)
        os.dup2(fatal.fileno(), 1)
        os.dup2(fatal.fileno(), 2)


def _raise_descriptor_limit() -> None:
    """macOS starts processes with 256, which is fewer than the clients that may connect."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _WANTED_DESCRIPTORS:
        wanted = _WANTED_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _WANTED_DESCRIPTORS)
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _only(error: BaseException) -> HarnessError:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    assert isinstance(error, HarnessError)
    return error


if __name__ == "__main__":
    main()
