"""Reads the conversations that Claude Code, Codex and OpenCode have stored.

It keeps what a hook would have kept: typed prompts, final answers and summaries of tool calls. The formats are the
hosts' own and may change, so a row that is not understood is counted and skipped.
"""

import hashlib
import json
import os
import shlex
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from harness_client.hosts import events
from harness_protocol import hosts
from harness_protocol.calls import Cwd
from harness_protocol.conversations import ConversationId, Host, Row

_ROW_ERRORS = (AttributeError, LookupError, TypeError, ValueError, OverflowError, RecursionError)
_MAX_LINE_BYTES = 32 * 1024 * 1024
_IDENTITY = msgspec.json.Decoder(tuple[ConversationId, Cwd, str])


@dataclass
class Transcript:
    """One conversation, as it is built up row by row. `unreadable` counts the rows that were skipped."""

    conversation: str = ""
    cwd: str = ""
    branch: str = ""
    rows: list[Row] = field(default_factory=list)
    unreadable: int = 0
    _has_answer_last: bool = False

    def identify(self, conversation: Any, cwd: Any, branch: Any) -> None:
        """Set the conversation's id, folder and branch.

        They are validated here, where a bad value costs one row. In the daemon it would cost the whole
        conversation.
        """
        facts = conversation, self.cwd or cwd, branch or ""
        if facts != (self.conversation, self.cwd, self.branch):
            self.conversation, self.cwd, self.branch = _IDENTITY.decode(msgspec.json.encode(facts))

    def add(self, row_id: str, role: Any, text: str, at: str | None, output: str = "") -> None:
        """Add a message, unless it is blank or a prompt that no person typed."""
        if role not in ("user", "assistant", "tool"):
            raise ValueError(role)
        if role != "user":
            self.note_work()
        if text.strip() and (role != "user" or events.is_typed(text)):
            self.rows.append(
                Row(
                    id=_short_hash(row_id),
                    role=role,
                    text=_clean_text(text),
                    output=_clean_text(output),
                    at=_parse_time(at),
                )
            )
        self._has_answer_last = role == "assistant" and bool(text.strip())

    def note_work(self) -> None:
        """Note that the agent went on working. What it said just before was then not its answer, and is dropped."""
        if self._has_answer_last:
            self.rows.pop()
        self._has_answer_last = False

    def note_unreadable(self) -> None:
        """Count a row that was not understood. It may have been a prompt, so the message before it stays an answer."""
        self.unreadable += 1
        self._has_answer_last = False

    def add_call(self, row_id: str, call: tuple[str, str] | None, at: str | None) -> None:
        headline, output = call or ("", "")
        self.add(row_id, "tool", headline, at, output)


@dataclass(frozen=True)
class StoredConversation:
    """A conversation that a host has stored, not yet read. `origin` identifies it, and `stamp` changes when it
    does.
    """

    host: Host
    origin: str
    stamp: str
    changed_at: float
    read: Callable[[], Transcript]


def find(host: Host, env: Mapping[str, str]) -> list[StoredConversation]:
    """List a host's stored conversations, oldest first. Those of subagents are left out."""
    if host == "opencode":
        return _find_opencode(hosts.opencode_database(env))
    if host == "claude":
        pattern = "projects/*/*.jsonl"
        add_row = _add_claude_row
    else:
        pattern = "*sessions/**/*.jsonl"
        add_row = _add_codex_row
    found = []
    for path in hosts.config_folder(host, env).glob(pattern):
        with suppress(OSError):
            facts = path.stat()
            stamp = f"{facts.st_mtime_ns}:{facts.st_size}"
            found.append(
                StoredConversation(
                    host,
                    _short_hash(f"{host}:{path}"),
                    stamp,
                    facts.st_mtime,
                    partial(_read_lines, path, add_row),
                )
            )
    return sorted(found, key=lambda stored: stored.changed_at)


def _read_lines(path: Path, add_row: Callable[[Transcript, Any, dict[str, Any]], None]) -> Transcript:
    """Read a JSONL transcript. `add_row` gets each row, with a dictionary in which it may keep state."""
    transcript = Transcript()
    memo: dict[str, Any] = {}
    with path.open("rb") as file:
        for line in filter(bytes.strip, iter(partial(file.readline, _MAX_LINE_BYTES), b"")):
            try:
                add_row(transcript, json.loads(line), memo)
            except _ROW_ERRORS:
                transcript.note_unreadable()
            # Skip the rest of a line that is too long.
            while len(line) == _MAX_LINE_BYTES and not line.endswith(b"\n"):
                line = file.readline(_MAX_LINE_BYTES)
    return transcript


def _add_claude_row(transcript: Transcript, row: Any, memo: dict[str, Any]) -> None:
    """Add one row of a Claude Code transcript. `memo` holds the tool calls that await their results."""
    is_aside = any(
        row.get(mark) for mark in ("isMeta", "isSidechain", "isCompactSummary", "isApiErrorMessage")
    )
    if row.get("type") not in ("user", "assistant") or is_aside:
        return
    transcript.identify(row["sessionId"], row.get("cwd"), row.get("gitBranch"))
    content = row["message"]["content"]
    at = row.get("timestamp")
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    text = _join_text_blocks(blocks)
    if text:
        transcript.add(row["uuid"], row["type"], text, at)
    for block in blocks:
        if block["type"] == "tool_use":
            transcript.note_work()
            memo[block["id"]] = block["name"], block["input"]
        elif block["type"] == "tool_result" and block["tool_use_id"] in memo:
            result = block.get("content") or ""
            output = result if isinstance(result, str) else _join_text_blocks(result)
            tool, arguments = memo.pop(block["tool_use_id"])
            call = events.summarize_tool_call(
                tool, arguments, output, row["cwd"], has_failed=bool(block.get("is_error"))
            )
            transcript.add_call(block["tool_use_id"], call, at)


def _add_codex_row(transcript: Transcript, row: Any, memo: dict[str, Any]) -> None:
    """Add one row of a Codex transcript."""
    facts = row.get("payload") or {}
    at = row.get("timestamp")
    if row.get("type") == "session_meta" and not transcript.conversation:
        transcript.identify(facts["id"], facts["cwd"], (facts.get("git") or {}).get("branch"))
        memo["is_subagent"] = isinstance(facts.get("source"), dict)
    if row.get("type") != "event_msg" or facts.get("type") != "item_completed" or memo.get("is_subagent"):
        return
    item = facts["item"]
    row_id = f"{facts.get('turn_id')}:{item['id']}"
    match item["type"]:
        case "UserMessage":
            transcript.add(row_id, "user", _join_text_blocks(item["content"]), at)
        case "AgentMessage":
            transcript.add(row_id, "assistant", _join_text_blocks(item["content"]), at)
        case "CommandExecution":
            words = item["command"]
            command = words[-1] if words[1:-1] in (["-c"], ["-lc"]) else shlex.join(words)
            call = events.summarize_tool_call(
                "bash", {"command": command}, item.get("aggregated_output"), "", has_failed=False
            )
            transcript.add_call(row_id, call, at)
        case "FileChange" if item.get("status") == "completed":
            transcript.add_call(
                row_id, (events.summarize_edit(list(item["changes"]), transcript.cwd), ""), at
            )


def _find_opencode(database: Path) -> list[StoredConversation]:
    if not database.exists():
        return []
    sql = """SELECT id, directory, (SELECT max(time_updated) || ':' || count(*) FROM part WHERE session_id = session.id)
        FROM session WHERE parent_id IS NULL ORDER BY time_created"""
    return [
        StoredConversation(
            "opencode",
            _short_hash(f"opencode:{session}"),
            stamp,
            int(stamp.partition(":")[0]) / 1000,
            partial(_read_opencode, database, session, folder),
        )
        for session, folder, stamp in _query(database, sql)
        if stamp
    ]


def _read_opencode(database: Path, session: str, folder: str) -> Transcript:
    sql = """SELECT CAST(message.data AS BLOB), CAST(part.data AS BLOB)
        FROM part JOIN message ON message.id = message_id
        WHERE part.session_id = ? ORDER BY message.time_created, message.id, part.id"""
    transcript = Transcript(session, folder)
    for message_json, part_json in _query(database, sql, session):
        try:
            message = json.loads(message_json)
            part = json.loads(part_json)
            at = datetime.fromtimestamp(message["time"]["created"] / 1000, UTC).isoformat()
            # A fork copies its parent's parts under new ids, so a part is identified by its time and content.
            part_id = ascii([at, part.get("callID") or part.get("text")])
            if part["type"] == "text" and not (part.get("synthetic") or message.get("summary") is True):
                is_whole = message["role"] == "user" or "end" in part.get("time", {"end": 0})
                transcript.add(part_id, message["role"], part["text"] if is_whole else "", at)
            elif part["type"] == "tool" and part["state"]["status"] == "completed":
                state = part["state"]
                call = events.summarize_tool_call(
                    part["tool"], state["input"], state.get("output"), folder, has_failed=False
                )
                transcript.add_call(part_id, call, at)
        except _ROW_ERRORS:
            transcript.note_unreadable()
    return transcript


def _query(database: Path, sql: str, *values: str) -> Iterator[Any]:
    """Query OpenCode's database, read-only. Read only its conversations' tables: others hold credentials."""
    try:
        with closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)) as connection:
            yield from connection.execute(sql, values)
    except sqlite3.Error as error:
        raise OSError(f"{database}: {error}") from None


def _join_text_blocks(blocks: list[Any]) -> str:
    return "\n".join(block["text"] for block in blocks if block["type"].lower() == "text")


def _short_hash(name: str) -> str:
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:24]


def _clean_text(text: str) -> str:
    return events.truncate(text).encode(errors="replace").decode()


def _parse_time(written: str | None) -> str | None:
    try:
        return datetime.fromisoformat(written or "").isoformat()
    except ValueError:
        return None
