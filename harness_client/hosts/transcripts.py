"""Reads the conversations that Claude Code, Codex and OpenCode have stored.

It keeps what a hook would have kept. The formats are the hosts' own and may change, so a row that is not understood
is counted and skipped. Each host has a module that reads its rows.
"""

import json
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import msgspec

from harness_client.hosts import events, host_titles, opencode_transcript, scripted
from harness_client.hosts.claude_transcript import ClaudeReader
from harness_client.hosts.codex_transcript import CodexReader
from harness_client.hosts.collecting import ROW_ERRORS, Collector, short_hash
from harness_protocol import hosts
from harness_protocol.calls import Cwd
from harness_protocol.conversations import ConversationId, Host, Row
from harness_protocol.repositories import upwards

# Part of each stamp. Raise it when the readers keep more, so that the next import reads every transcript again.
_READERS_VERSION = 3
_MAX_LINE_BYTES = 32 * 1024 * 1024
_IDENTITY = msgspec.json.Decoder(tuple[ConversationId, Cwd, str])


class Transcript(Collector):
    """One conversation, read whole for an import."""

    title = ""  # the host's own

    def identify(self, conversation: Any, cwd: Any, branch: Any) -> None:
        """Validate the facts here, where a bad value costs one row. In the daemon it would cost the conversation."""
        facts = conversation, self.cwd or cwd or "/", branch or ""
        if facts != (self.conversation, self.cwd, self.branch):
            _IDENTITY.decode(msgspec.json.encode(facts))
            super().identify(conversation, cwd or "", branch)

    @cached_property
    def rows(self) -> list[Row]:
        return [
            Row(
                id=short_hash(message["id"]),
                role=message["role"],
                text=_clean_text(message["text"]),
                output=_clean_text(message.get("output", "")),
                at=_parse_time(message.get("at")),
                said_as=message.get("said_as"),
                branch=message.get("branch"),
                is_scripted=message.get("is_scripted", False),
            )
            for message in self.messages
        ]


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
        return _find_opencode(env)
    if host == "claude":
        pattern = "projects/*/*.jsonl"
        read = _read_claude
    else:
        pattern = "*sessions/**/*.json*"
        read = _read_codex
    found = []
    for path in hosts.config_folder(host, env).glob(pattern):
        with suppress(OSError):
            found.append(_describe_file(host, f"{host}:{path}", path, partial(read, path)))
    return sorted(found, key=lambda stored: stored.changed_at)


def _describe_file(host: Host, name: str, path: Path, read: Callable[[], Transcript]) -> StoredConversation:
    facts = path.stat()
    stamp = f"{_READERS_VERSION}:{facts.st_mtime_ns}:{facts.st_size}"
    return StoredConversation(host, short_hash(name), stamp, facts.st_mtime, read)


def _read_claude(path: Path) -> Transcript:
    transcript = Transcript()
    _read_lines(path, transcript, ClaudeReader(transcript).read)
    transcript.title = host_titles.find("claude", str(path), transcript.conversation)
    return transcript


def _read_codex(path: Path) -> Transcript:
    transcript = Transcript()
    if path.suffix != ".jsonl":
        transcript.unknown.add(f"a {path.suffix} file")
        return transcript
    _read_lines(path, transcript, CodexReader(transcript).read)
    if all(message["role"] == "tool" or "said_as" in message for message in transcript.messages):
        without_events = Transcript()
        _read_lines(path, without_events, CodexReader(without_events, has_events=False).read)
        if len(without_events.messages) > len(transcript.messages):
            transcript = without_events
    transcript.title = host_titles.find("codex", str(path), transcript.conversation)
    return transcript


def _read_lines(path: Path, transcript: Transcript, read_row: Callable[[Any], None]) -> None:
    with path.open("rb") as file:
        for line in filter(bytes.strip, iter(partial(file.readline, _MAX_LINE_BYTES), b"")):
            try:
                read_row(json.loads(line))
            except ROW_ERRORS:
                transcript.note_unreadable()
            # Skip the rest of a line that is too long.
            while len(line) == _MAX_LINE_BYTES and not line.endswith(b"\n"):
                line = file.readline(_MAX_LINE_BYTES)


def _find_opencode(env: Mapping[str, str]) -> list[StoredConversation]:
    """List the conversations in OpenCode's database or, from before it had one, in its folder of JSON files."""
    database = hosts.opencode_database(env)
    if not database.exists():
        paths = sorted(database.parent.glob("storage/session/*/*.json"))
        return [
            _describe_file(
                "opencode", f"opencode:{path.stem}", path, partial(_read_opencode_files, env, path)
            )
            for path in paths
        ]
    sql = """SELECT id, directory, (SELECT max(time_updated) || ':' || count(*) FROM part WHERE session_id = session.id)
        FROM session WHERE parent_id IS NULL ORDER BY time_created"""
    return [
        StoredConversation(
            "opencode",
            short_hash(f"opencode:{session}"),
            f"{_READERS_VERSION}:{stamp}",
            int(stamp.partition(":")[0]) / 1000,
            partial(_read_opencode_database, env, session, folder),
        )
        for session, folder, stamp in _query(database, sql)
        if stamp
    ]


def _read_opencode_database(env: Mapping[str, str], session: str, folder: str) -> Transcript:
    sql = """SELECT CAST(message.data AS BLOB), CAST(part.data AS BLOB)
        FROM part JOIN message ON message.id = message_id
        WHERE part.session_id = ? ORDER BY message.time_created, message.id, part.id"""
    database = hosts.opencode_database(env)
    transcript = Transcript(session, folder)
    # A title is not worth failing for, if this version keeps it elsewhere.
    with suppress(OSError):
        for (title,) in _query(database, "SELECT title FROM session WHERE id = ?", session):
            transcript.title = host_titles.usable(title)
    # Older versions have no such column.
    with suppress(OSError, ValueError):
        for (rules,) in _query(database, "SELECT permission FROM session WHERE id = ?", session):
            transcript.is_scripted = scripted.is_opencode_session(json.loads(rules or "[]"))
    return _read_opencode(env, transcript, _query(database, sql, session))


def _read_opencode_files(env: Mapping[str, str], path: Path) -> Transcript:
    transcript = Transcript()
    try:
        session = json.loads(path.read_bytes())
        if session.get("parentID"):
            return transcript
        transcript.identify(path.stem, session["directory"], "")
        transcript.title = host_titles.usable(session.get("title"))
        transcript.is_scripted = scripted.is_opencode_session(session.get("permission"))
    except ROW_ERRORS:
        transcript.note_unreadable()
        return transcript
    storage = path.parents[2]
    parts = (
        (message.read_bytes(), part.read_bytes())
        for message in sorted((storage / "message" / path.stem).glob("*.json"))
        for part in sorted((storage / "part" / message.stem).glob("*.json"))
    )
    return _read_opencode(env, transcript, parts)


def _read_opencode(
    env: Mapping[str, str], transcript: Transcript, parts: Iterable[tuple[bytes, bytes]]
) -> Transcript:
    """Read a conversation from the JSON of each of its parts, with that of the part's message."""
    folders = [hosts.config_folder("opencode", env)]
    if str(transcript.cwd).startswith("/"):
        folders += [Path(folder, ".opencode") for folder in upwards(transcript.cwd)]
    reader = opencode_transcript.OpenCodeReader(transcript, opencode_transcript.read_commands(folders))
    for message, part in parts:
        try:
            reader.read(json.loads(message), json.loads(part))
        except ROW_ERRORS:
            transcript.note_unreadable()
    return transcript


def _query(database: Path, sql: str, *values: str) -> Iterator[Any]:
    """Query OpenCode's database, read-only. Read only its conversations' tables: others hold credentials."""
    try:
        with closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)) as connection:
            yield from connection.execute(sql, values)
    except sqlite3.Error as error:
        raise OSError(f"{database}: {error}") from None


def _clean_text(text: str) -> str:
    return events.truncate(text).encode(errors="replace").decode()


def _parse_time(written: str | None) -> str | None:
    try:
        return datetime.fromisoformat(written or "").isoformat()
    except ValueError:
        return None
