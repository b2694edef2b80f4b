"""Asks a program that speaks JSON-RPC on stdio a question, within a time limit."""

import json
import os
import signal
import subprocess
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

_TIMEOUT_S = 20.0


def converse(
    argv: Sequence[str], env: Mapping[str, str], cwd: str, calls: Sequence[tuple[str, object]]
) -> Any:
    """Start a program, send it these calls in order, and return the last one's result. Raises OSError.

    A method whose name ends in `initialized` is sent as a notification.
    """
    pipes: dict[str, Any] = {
        "stdin": subprocess.PIPE,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.DEVNULL,
    }
    with subprocess.Popen(argv, env=env, cwd=cwd, start_new_session=True, **pipes) as process:

        def end() -> None:
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)

        timer = threading.Timer(_TIMEOUT_S, end)
        timer.start()
        try:
            return [_call(process, number, *call) for number, call in enumerate(calls)][-1]
        finally:
            timer.cancel()
            end()


def _call(process: "subprocess.Popen[bytes]", number: int, method: str, params: object) -> Any:
    assert process.stdin and process.stdout
    is_notification = method.endswith("initialized")
    message = {"jsonrpc": "2.0", "method": method, "params": params}
    if not is_notification:
        message["id"] = number
    os.write(process.stdin.fileno(), json.dumps(message).encode() + b"\n")
    if is_notification:
        return None
    for line in process.stdout:
        with suppress(ValueError):
            match json.loads(line):
                case {"id": answered, "result": result} if answered == number:
                    return result
                case {"id": answered, "error": error} if answered == number:
                    raise OSError(f"it refused `{method}`: {error}")
    raise OSError(f"it did not answer `{method}`")
