"""Tells when a host was run by a program, as by `claude -p`, an SDK, `codex exec` or `opencode run`.

Such a prompt may hold anybody's text, such as an issue's, so it is kept as `scripted` and teaches no rule. A hook
loads this, so it imports next to nothing.
"""

from __future__ import annotations

import os

from harness_protocol import quick_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# `claude -p` is `sdk-cli`. The terminal, the editors and the desktop app have names of their own.
_CLAUDE_ENTRYPOINTS = ("sdk-", "mcp", "claude-code-github-action")
_MAX_HEADER_BYTES = 1024 * 1024
_END_BYTES = 256 * 1024


def is_claude_entrypoint(entrypoint: Any) -> bool:
    """Whether Claude Code is scripted, by the name that it gives to how it was started."""
    return isinstance(entrypoint, str) and entrypoint.startswith(_CLAUDE_ENTRYPOINTS)


def is_codex_turn(header: dict[str, Any], start: dict[str, Any]) -> bool:
    """Whether a turn is scripted, by its `task_started` event or else its conversation's `session_meta`.

    The event comes first, since a script may resume a person's conversation, and a person a script's.
    """
    originator = str(header.get("originator"))
    trigger = (start.get("turn_attribution") or {}).get("turn_trigger")
    if "_sdk" in originator:
        return True
    if trigger:
        return bool(trigger == "exec")
    return header.get("source") == "exec" or originator == "codex_exec"


def is_opencode_session(permission: Any) -> bool:
    """Whether a session's own rules are those of `opencode run`, which has nobody to put a question to."""
    return isinstance(permission, list) and any(
        isinstance(rule, dict) and rule.get("permission") == "question" and rule.get("action") == "deny"
        for rule in permission
    )


def is_event(host: str, payload: dict[str, Any]) -> bool:
    """Whether the host that runs this hook is scripted."""
    if host == "opencode":
        return bool(payload.get("is_run")) or is_opencode_session(payload.get("session_permission"))
    path = payload.get("transcript_path")
    if host == "codex":
        header, start = _read_rows(path, b'"task_started"')
        return is_codex_turn(header.get("payload") or {}, start.get("payload") or {})
    # Variables that name another conversation were inherited, and say nothing of this one.
    is_own = os.environ.get("CLAUDE_CODE_SESSION_ID") in (None, payload["session_id"])
    entrypoint = os.environ.get("CLAUDE_CODE_ENTRYPOINT") if is_own else None
    return is_claude_entrypoint(entrypoint or _read_rows(path, b'"entrypoint"')[1].get("entrypoint"))


def _read_rows(path: Any, marker: bytes) -> tuple[dict[str, Any], dict[str, Any]]:
    """Read a transcript's first row, and the last that has the marker. One that cannot be read is empty."""
    if not isinstance(path, str) or not os.path.isfile(path):
        return {}, {}
    try:
        with open(path, "rb") as file:
            first = file.readline(_MAX_HEADER_BYTES)
            file.seek(max(0, os.fstat(file.fileno()).st_size - _END_BYTES))
            before, found, after = file.read(_END_BYTES).rpartition(marker)
    except OSError:
        return {}, {}
    if not found:
        return _parse(first), {}
    return _parse(first), _parse(before.rpartition(b"\n")[2] + found + after.partition(b"\n")[0])


def _parse(line: bytes) -> dict[str, Any]:
    try:
        row = quick_json.loads(line)
    except ValueError:
        return {}
    return row if isinstance(row, dict) else {}
