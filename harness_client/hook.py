"""`hctl hook HOST`. Whatever happens, it exits with 0 in time: any other ending could cost the user their prompt."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import json
import os
import sys
import time

from harness_client.hosts import events
from harness_protocol import known_secrets
from harness_protocol.paths import Places, open_private

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

HOLD_FLAG = "--hold"
_ANSWER_S, _DEADLINE_S = 1.3, 1.7
_MAX_PAYLOAD_BYTES = 64 * 1024 * 1024
_HELLO = b'{"jsonrpc":"2.0","id":0,"method":"hello","params":{"protocol":1,"client":"hook"}}\n'


def main(arguments: list[str]) -> NoReturn:
    started_at, places = time.monotonic(), Places()
    _signal.signal(_signal.SIGALRM, lambda *_: os._exit(0))
    _signal.setitimer(_signal.ITIMER_REAL, _DEADLINE_S)
    try:
        # A run records its own agent.
        if "HARNESS_RUN" not in os.environ:
            _handle(places, arguments, started_at + _ANSWER_S)
    except Exception as error:
        _note_fault(places, error)
    finally:
        os._exit(0)


def _handle(places: Places, arguments: list[str], deadline: float) -> None:
    payload = json.loads(
        sys.stdin.buffer.read(_MAX_PAYLOAD_BYTES).decode(errors="replace").removeprefix("\ufeff")
    )
    if (report := events.report_of(arguments[0].lower(), payload)) is None:
        return
    # Only this process has the agent's variables, whose values a prompt or a tool's output may show.
    known_secrets.learn(known_secrets.in_variables(os.environ))
    report |= {field: known_secrets.mask(report[field]) for field in ("text", "output") if field in report}
    report |= {"id": os.urandom(12).hex(), "may_hold": HOLD_FLAG in arguments}
    try:
        reply = _ask(places, report, deadline)
    except OSError as error:
        reply = {"is_absent": isinstance(error, FileNotFoundError | ConnectionRefusedError)}
    if guidance := reply.get("result"):
        if guidance["hold"]:
            print(json.dumps({"decision": "block", "reason": guidance["hold"]}), flush=True)
        elif guidance["context"]:
            context = {"hookEventName": payload["hook_event_name"], "additionalContext": guidance["context"]}
            print(json.dumps({"hookSpecificOutput": context}), flush=True)
    elif reply.get("error", {}).get("data", {}).get("code") in ("INVALID_PARAMS", "NOT_FOUND"):
        raise ValueError(reply["error"]["message"])
    else:
        from harness_client import spool

        if spool.keep(places, report) and reply.get("is_absent") and report["event"] in ("start", "prompt"):
            spool.summon_daemon()


def _ask(places: Places, report: dict[str, Any], deadline: float) -> dict[str, Any]:
    path = places.recorded_socket()
    if path is None or os.stat(path).st_uid != os.getuid():
        raise FileNotFoundError
    request = {"jsonrpc": "2.0", "id": 1, "method": "conversation.report", "params": report}
    connection, received = _socket.socket(_socket.AF_UNIX), b""
    connection.settimeout(max(deadline - time.monotonic(), 0.001))
    connection.connect(path)
    connection.sendall(_HELLO + json.dumps(request, ensure_ascii=False).encode(errors="replace") + b"\n")
    while received.count(b"\n") < 2:
        connection.settimeout(max(deadline - time.monotonic(), 0.001))
        if not (data := connection.recv(65536)):
            raise ConnectionResetError
        received += data
    return dict(json.loads(received.split(b"\n")[1]))


def _note_fault(places: Places, error: Exception) -> None:
    """For `hctl doctor`. Never the payload, which may be private."""
    os.makedirs(places.state, 0o700, exist_ok=True)
    os.makedirs(os.path.dirname(places.hook_fault), 0o700, exist_ok=True)
    with open(places.hook_fault, "w", errors="replace", opener=open_private) as file:
        file.write(f"{type(error).__name__}: {str(error)[:300]}")
