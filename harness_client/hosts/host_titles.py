"""Finds the title that a host has given a conversation. A hook loads this, so it imports next to nothing.

Claude Code writes titles into the transcript, and Codex into an index beside its transcripts. The latest counts.
"""

from __future__ import annotations

import json
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

MAX_CHARS = 1000
_READ_BYTES = 4 * 1024 * 1024
_MAX_ROWS = 20
# The user's own goes before the one that a model wrote.
_CLAUDE_ROWS = {"custom-title": "customTitle", "ai-title": "aiTitle"}
_CODEX_INDEX = "session_index.jsonl"
_CODEX_FOLDERS = ("sessions", "archived_sessions")
# What OpenCode calls a conversation until it has a title.
_PLACEHOLDERS = ("New session - ", "Child session - ")


def find(host: str, transcript_path: Any, conversation: str) -> str:
    """Return the title of the conversation that has this transcript, or "". Only a file's end is read."""
    if not isinstance(transcript_path, str):
        return ""
    if host == "claude":
        return _of_claude(_read_end(transcript_path, _READ_BYTES))
    if host == "codex":
        return _of_codex(transcript_path, conversation)
    return ""


def usable(title: Any) -> str:
    """Return a host's value as a title, or "" if it is none."""
    if not isinstance(title, str) or title.startswith(_PLACEHOLDERS) or len(title) > MAX_CHARS:
        return ""
    return title.encode(errors="replace").decode().strip()


def _of_claude(data: bytes) -> str:
    for kind, field in _CLAUDE_ROWS.items():
        for row in _last_rows(data, kind):
            if row.get("type") == kind and usable(row.get(field)):
                return usable(row[field])
    # Older versions wrote a summary, which may be that of another conversation's message.
    for row in _last_rows(data, "leafUuid"):
        leaf = str(row.get("leafUuid"))
        if row.get("type") == "summary" and any(
            other.get("uuid") == leaf for other in _last_rows(data, leaf)
        ):
            return usable(row.get("summary"))
    return ""


def _of_codex(transcript_path: str, conversation: str) -> str:
    folder, name = os.path.split(transcript_path)
    while name and name not in _CODEX_FOLDERS:
        folder, name = os.path.split(folder)
    if not name:
        return ""
    for row in _last_rows(_read_end(os.path.join(folder, _CODEX_INDEX), _READ_BYTES), conversation):
        if row.get("id") == conversation:
            return usable(row.get("thread_name"))
    return ""


def _read_end(path: str, max_bytes: int) -> bytes:
    if not os.path.isfile(path):
        return b""
    try:
        with open(path, "rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - max_bytes))
            return file.read(max_bytes)
    except OSError:
        return b""


def _last_rows(data: bytes, word: str) -> Iterator[dict[str, Any]]:
    """Yield the last few JSON lines that have this word as a string, the latest first."""
    marker = json.dumps(word).encode()
    before = len(data)
    for _ in range(_MAX_ROWS):
        found = data.rfind(marker, 0, before)
        if found < 0:
            return
        before = data.rfind(b"\n", 0, found) + 1
        end = data.find(b"\n", found)
        try:
            row = json.loads(data[before : end if end >= 0 else None])
        except (ValueError, RecursionError):
            continue
        if isinstance(row, dict):
            yield row
