"""The `harnessd` executable."""

import argparse
import faulthandler
import gc
import json
import os
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import NoReturn

from harness_protocol import process_limits
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.paths import Places, open_private
from harness_protocol.version import VERSION
from harnessd import inheritance

_INTERRUPTED = 130


def main() -> None:
    """Run the daemon in the foreground or the background, or take one step of a recovery."""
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
    parser.add_argument("--detached", action="store_true", help=argparse.SUPPRESS)
    # `hctl restore` and `doctor` take these steps, since no client opens a database.
    parser.add_argument("--recover", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    try:
        if arguments.recover:
            _recover(*arguments.recover)
        elif arguments.detach and not arguments.detached:
            _detach()
        else:
            _run(is_detached=arguments.detached)
    except KeyboardInterrupt:
        os._exit(_INTERRUPTED)


def _detach() -> NoReturn:
    """Start the daemon as a new program that has our output, and exit.

    A fork with no exec would not do: on macOS, system frameworks crash after one.
    """
    command = [sys.executable, "-P", "-m", "harnessd", "--detach", "--detached"]
    _daemon = subprocess.Popen(command, env=os.environ, stdin=subprocess.DEVNULL, start_new_session=True)
    os._exit(0)


def _run(*, is_detached: bool) -> NoReturn:
    """Serve until stopped, report any failure to start, and exit."""
    places = Places()
    # numpy's own threads would only compete with the pools', and each costs memory.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    inheritance.reset()
    if is_detached:
        inheritance.use_every_processor()
    faulthandler.enable()
    try:
        _serve(places, _release_starter if is_detached else _say_ready)
    except* (HarnessError, OSError) as group:
        error = _first_error(group)
        with suppress(OSError):
            if is_detached:
                print(json.dumps({"error": error.as_json()}), flush=True)
            else:
                print(f"harnessd: {error.message}\n{error.hint}", file=sys.stderr, flush=True)
        os._exit(_exit_status(error))
    # Everything is closed. Python's own exit would wait for any thread that hangs in an embedder.
    os._exit(0)


def _exit_status(error: HarnessError) -> int:
    # launchd restarts a job after every status but 0. These last until a person acts.
    is_lasting = error.code in (ErrorCode.INVALID_CONFIG, ErrorCode.UNUSABLE_STATE)
    if is_lasting and os.environ.get("XPC_SERVICE_NAME", "").startswith("local.harnessd"):
        return 0
    if error.code == ErrorCode.INVALID_CONFIG:
        return 2
    return 1


def _serve(places: Places, on_ready: Callable[[Places, str], None]) -> None:
    # Imported late, so that `--detach` is quick. Importing makes no garbage to collect.
    gc.disable()
    import anyio

    from harnessd.app.lifecycle import App, running
    from harnessd.server.lock import CHECK_SOCKET
    from harnessd.server.manager import ServiceManager

    gc.freeze()
    gc.enable()
    manager = ServiceManager(os.environ)

    async def handle_signals(signals: AsyncIterator[signal.Signals], app: App) -> None:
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
                tasks.start_soon(handle_signals, signals, app)
                on_ready(places, app.listener.path)
                await app.stopped.wait()
                tasks.cancel_scope.cancel()

    try:
        anyio.run(serve, backend_options={"use_uvloop": True})
    except* (HarnessError, OSError) as group:
        manager.refuse_waiting(_first_error(group))
        raise


def _recover(step: str, file: str) -> None:
    """Take one step of `hctl restore` or `hctl doctor`, and print its result as JSON."""
    from pathlib import Path

    import msgspec

    from harnessd import recovery
    from harnessd.server import lock
    from harnessd.server.logfile import logging_to

    places = Places()
    state = Path(places.state)
    result: dict[str, object] = {}
    try:
        if step == "inspect":
            result = {"backup": recovery.inspect(Path(file))}
        elif step.startswith("examine"):
            faults = recovery.examine(places, Path(file), is_running=step == "examine-running")
            result = {"faults": [fault.as_json() for fault in faults]}
        elif step == "runtimes":
            from harnessd.app.runtime_report import report_runtimes

            result = report_runtimes(places, file)
        elif step == "stage":
            result = {"kept": str(recovery.stage(Path(file), state))}
        else:
            with lock.own(state), logging_to(Path(places.daemon_log), "info"):
                recovery.swap_in(state, Path(places.database))
    except (HarnessError, OSError) as error:
        result = {"error": _first_error(error).as_json()}
    print(msgspec.json.encode(result).decode())


def _say_ready(places: Places, socket_path: str) -> None:
    print(f"harnessd {VERSION} listens on {socket_path}, and logs to {places.daemon_log}", file=sys.stderr)


def _release_starter(places: Places, socket_path: str) -> None:
    """Tell the client that started the daemon that it is ready, and close the pipes to that client.

    The client reads until these descriptors close. From then on they get only a fatal fault's traceback.
    """
    with suppress(OSError):
        process_limits.record(places)
    with suppress(BrokenPipeError):
        os.write(1, json.dumps({"pid": os.getpid(), "socket": socket_path}).encode() + b"\n")
    fatal_log = os.path.join(os.path.dirname(places.daemon_log), "fatal.log")
    with open(os.devnull, "rb") as nothing, open(fatal_log, "ab", opener=open_private) as fatal:
        os.dup2(nothing.fileno(), 0)
        os.dup2(fatal.fileno(), 1)
        os.dup2(fatal.fileno(), 2)


def _first_error(error: BaseException) -> HarnessError:
    """Return the first error of a group, as one for a person."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, HarnessError):
        return error
    fix = "Check that the state folder is there, is yours and has room."
    return HarnessError(ErrorCode.UNUSABLE_STATE, f"The daemon cannot go on: {error}.", fix)


if __name__ == "__main__":
    main()
