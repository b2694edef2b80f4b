"""The hook that agents run at each event: `hctl hook HOST`.

It reads the event on stdin, reports it to the daemon, and prints the context that comes back. If the daemon does
not answer, the report goes to the spool.

Whatever happens, it exits with 0 before its deadline, since any other ending could cost the user their prompt. It
runs at every prompt and tool call, so it loads only the standard library and as little of that as it can: hence
`_signal`, `_socket` and `quick_json`, and frames written by hand.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import os
import sys
import time

from harness_client.hosts import events
from harness_protocol import known_secrets, quick_json, user_text
from harness_protocol.paths import Places, open_private

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

HOLD_FLAG = "--hold"
# The daemon must answer early enough that there is still time to spool.
_ANSWER_S = 1.3
_DEADLINE_S = 1.7
_MAX_PAYLOAD_BYTES = 64 * 1024 * 1024
_HELLO = b'{"jsonrpc":"2.0","id":0,"method":"hello","params":{"protocol":1,"client":"hook"}}\n'


def main(arguments: list[str]) -> NoReturn:
    """Handle one event, and exit with 0."""
    started_at = time.monotonic()
    places = Places()
    _signal.signal(_signal.SIGALRM, lambda *_: os._exit(0))
    _signal.setitimer(_signal.ITIMER_REAL, _DEADLINE_S)
    try:
        # A run records its own agent.
        if "HARNESS_RUN" not in os.environ:
            _handle_event(places, arguments, started_at + _ANSWER_S)
    except Exception as error:
        _record_fault(places, error)
    finally:
        os._exit(0)


def _handle_event(places: Places, arguments: list[str], deadline: float) -> None:
    payload = quick_json.loads(user_text.decode(sys.stdin.buffer.read(_MAX_PAYLOAD_BYTES), errors="replace"))
    report = events.make_report(arguments[0].lower(), payload)
    if report is None:
        return
    # Only this process has the agent's variables, whose values a prompt or a tool's output may show.
    known_secrets.learn(known_secrets.in_variables(os.environ))
    report |= {
        field: known_secrets.mask(report[field]) for field in ("text", "output", "title") if field in report
    }
    for message in (*report.get("said", ()), *report.get("missed", ())):
        message["text"] = known_secrets.mask(message["text"])
    report |= {"id": os.urandom(12).hex(), "may_hold": HOLD_FLAG in arguments}
    try:
        reply = _send_report(places, report, deadline)
    except OSError as error:
        reply = {"is_absent": isinstance(error, FileNotFoundError | ConnectionRefusedError)}
    if reply.get("result"):
        _print_guidance(reply["result"], payload["hook_event_name"])
    elif reply.get("error", {}).get("data", {}).get("code") in ("INVALID_PARAMS", "NOT_FOUND"):
        raise ValueError(reply["error"]["message"])
    else:
        from harness_client import spool

        if spool.keep(places, report) and reply.get("is_absent") and report["event"] in ("start", "prompt"):
            spool.start_daemon()


def _print_guidance(guidance: dict[str, Any], event_name: str) -> None:
    """Print the daemon's answer in the format that the hosts read."""
    if guidance["hold"]:
        print(quick_json.dumps({"decision": "block", "reason": guidance["hold"]}), flush=True)
    elif guidance["context"]:
        context = {"hookEventName": event_name, "additionalContext": guidance["context"]}
        print(quick_json.dumps({"hookSpecificOutput": context}), flush=True)


def _send_report(places: Places, report: dict[str, Any], deadline: float) -> dict[str, Any]:
    """Send `hello` and the report together, and return the second reply. Raises OSError if none comes in time."""
    path = places.recorded_socket()
    if path is None or os.stat(path).st_uid != os.getuid():
        raise FileNotFoundError
    request = {"jsonrpc": "2.0", "id": 1, "method": "conversation.report", "params": report}
    connection = _socket.socket(_socket.AF_UNIX)
    connection.settimeout(max(deadline - time.monotonic(), 0.001))
    connection.connect(path)
    connection.sendall(
        _HELLO + quick_json.dumps(request, ensure_ascii=False).encode(errors="replace") + b"\n"
    )
    received = b""
    while received.count(b"\n") < 2:
        connection.settimeout(max(deadline - time.monotonic(), 0.001))
        data = connection.recv(65536)
        if not data:
            raise ConnectionResetError
        received += data
    return dict(quick_json.loads(received.split(b"\n")[1]))


def _record_fault(places: Places, error: Exception) -> None:
    """Record an error for `hctl doctor`. The payload is left out, since it may be private."""
    os.makedirs(places.state, 0o700, exist_ok=True)
    os.makedirs(os.path.dirname(places.hook_fault), 0o700, exist_ok=True)
    with open(places.hook_fault, "w", errors="replace", opener=open_private) as file:
        file.write(f"{type(error).__name__}: {str(error)[:300]}")
