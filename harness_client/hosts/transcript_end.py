"""Finds, near the end of a transcript, what a host tells no hook of.

Claude Code runs no hook when a call is refused or a plan moves to a fresh conversation, and Codex gives no hook its
plans or summaries. The rows have the ids that an import gives them, so the daemon keeps each once, however often it
is sent. Most transcripts have none, and then nothing is parsed or imported.
"""

from __future__ import annotations

import os

from harness_protocol import quick_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The user waits for the hook of a prompt, which need only cover a turn that was interrupted.
PROMPT_BYTES = 64 * 1024
TURN_BYTES = 4 * 1024 * 1024
_MAX_ROWS = 50
_MISSED_KINDS = {"claude": ("typed", "choice", "plan"), "codex": ("plan", "summary")}
# For each host: words that show that there may be something to find, and words of the other rows that are then needed.
_MARKERS = {
    "claude": (
        (
            b"the user said:",
            b"reason for the rejection",
            b'"user_reject"',
            b'"queued_command"',
            b'"remove"',
            b"Implement the following plan:",
            b'},{"type":"text"',
        ),
        (b'"queue-operation"',),
    ),
    "codex": ((b'"Plan"', b'"compacted"'), (b'"UserMessage"', b'"user_message"')),
}


def find_missed(host: str, path: Any, max_bytes: int) -> list[dict[str, Any]]:
    """Return those messages in a transcript's last bytes that may have had no hook, as the fields of rows."""
    if host not in _MARKERS or not isinstance(path, str) or not os.path.isfile(path):
        return []
    try:
        with open(path, "rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - max_bytes))
            end = file.read(max_bytes)
    except OSError:
        return []
    signs, companions = _MARKERS[host]
    lines = _find_lines(end, signs)
    if not lines:
        return []
    lines |= _find_lines(end, companions)
    return _read(host, [lines[start] for start in sorted(lines)])[-_MAX_ROWS:]


def _find_lines(data: bytes, markers: tuple[bytes, ...]) -> dict[int, bytes]:
    """Find the whole lines that have any of the markers, by their offsets."""
    lines = {}
    for marker in markers:
        found = data.find(marker)
        while found >= 0:
            start = data.rfind(b"\n", 0, found) + 1
            end = data.find(b"\n", found)
            if end < 0:
                end = len(data)
            lines[start] = data[start:end]
            found = data.find(marker, end)
    return lines


def _read(host: str, lines: list[bytes]) -> list[dict[str, Any]]:
    from harness_client.hosts import collecting

    collector = collecting.Collector()
    if host == "claude":
        from harness_client.hosts.claude_transcript import ClaudeReader

        read = ClaudeReader(collector).read
    else:
        from harness_client.hosts.codex_transcript import CodexReader

        read = CodexReader(collector).read
    for line in lines:
        try:
            read(quick_json.loads(line))
        except collecting.ROW_ERRORS:
            continue
    missed = [message for message in collector.messages if message.get("said_as") in _MISSED_KINDS[host]]
    return [message | {"id": collecting.short_hash(message["id"])} for message in missed]
