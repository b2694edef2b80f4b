"""Records interactive conversations, whether a hook reports them or a transcript holds them, and each message once."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec import Struct

from harness_protocol import capture
from harness_protocol.conversations import ImportConversation, ReportEvent, Row
from harness_protocol.repositories import branch_of
from harness_protocol.threads import AppendMessage
from harnessd.memory import threads
from harnessd.memory.threads import MessageDraft
from harnessd.projects import project_records
from harnessd.projects.project_records import Place
from harnessd.store.transaction import Reader, Transaction, Verbatim

_ROLES = {"prompt": "user", "tool": "tool", "answer": "assistant"}


class Conversation(Struct):
    project: int
    thread: str
    branch: str
    given: str
    compacted_seq: int
    owed: str | None

    @property
    def has(self) -> list[str]:
        return msgspec.json.decode(self.given, type=list[str])


class CapturedEvent(NamedTuple):
    """A report, made ready for the writer. It has no `draft` if nothing of it may be kept."""

    report: ReportEvent
    project_key: str
    branch: str
    draft: MessageDraft | None


def thread_of(call: ReportEvent | ImportConversation) -> str:
    return f"{call.host}:{call.conversation}"


def prepare(report: ReportEvent, place: Place) -> CapturedEvent:
    """Blocks, for a long text."""
    role = _ROLES.get(report.event)
    row = role and msgspec.convert(
        {"id": report.id, "role": role, "text": report.text, "output": report.output, "at": report.at}, Row
    )
    branch = branch_of(place.root) if report.branch is None else report.branch
    return CapturedEvent(report, place.project, branch, draft_of(report, row, place.project) if row else None)


def draft_of(call: ReportEvent | ImportConversation, row: Row, project_key: str) -> MessageDraft | None:
    text = capture.concise(row.text, row.output) if row.role == "tool" else capture.cleaned(row.text)
    message = AppendMessage(cwd=call.cwd, thread=thread_of(call), role=row.role, text=text, at=row.at)
    return threads.draft(message, project_key) if text else None


def record(db: Transaction, captured: CapturedEvent) -> Conversation | None:
    """None if this report has been recorded before."""
    report, draft = captured.report, captured.draft
    if not _is_first(db, "report", report.id):
        return None
    key = _ensure(
        db, captured.project_key, thread_of(report), captured.branch, draft and (draft.at or db.now)
    )
    if draft:
        threads.append(db, [draft])
        db.execute("INSERT INTO captures VALUES (?, ?, ?)", *_marks_of(draft), draft.at or db.now)
        db.execute("INSERT OR REPLACE INTO last_captures VALUES (?, ?)", report.host, db.now)
    if report.event == "start":
        db.execute("UPDATE conversations SET owed = ? WHERE project = ? AND thread = ?", report.source, *key)
    if report.event == "start" and report.source in ("compact", "clear"):
        thread = threads.find(db, *key)
        seq = threads.describe(db, thread).seq if thread else 0
        db.execute(
            "UPDATE conversations SET given = '[]', compacted_seq = ? WHERE project = ? AND thread = ?",
            seq,
            *key,
        )
    return db.records(Conversation, "SELECT * FROM conversations WHERE project = ? AND thread = ?", *key)[0]


def take_rows(
    db: Transaction, call: ImportConversation, project_key: str, drafts: Sequence[MessageDraft | None]
) -> int:
    """The result is how many were new. `drafts` are those of the call's rows."""
    gaps = _gaps(db, project_key, call.cwd)
    new = [
        draft
        for row, draft in zip(call.rows, drafts, strict=True)
        if draft
        and _is_first(db, call.host, row.id)
        and not _was_captured(db, draft)
        and not any(since <= (draft.at or "") <= until for since, until in gaps)
    ]
    if new:
        threads.append(db, new)
        _ensure(db, project_key, thread_of(call), call.branch, new[-1].at or db.now)
    if call.origin and call.stamp:
        db.execute("INSERT OR REPLACE INTO import_stamps VALUES (?, ?)", call.origin, call.stamp)
    return len(new)


def _gaps(db: Reader, project_key: str, cwd: str) -> list[tuple[str, str]]:
    """The times at which capture was off at `cwd`, or for any folder that the project has or had."""
    sql = """SELECT DISTINCT since, coalesce(capture_gaps.until, '9') FROM capture_gaps JOIN (
            SELECT ?2 AS folder UNION SELECT path FROM project_folders WHERE project = ?1
            UNION SELECT path FROM former_paths WHERE project = ?1
        ) ON instr(folder || '/', rtrim(path, '/') || '/') = 1"""
    return [
        (since, until)
        for since, until in db.rows(sql, project_records.storable(project_key), project_records.storable(cwd))
    ]


def note_switch(db: Transaction, folder: str, *, is_on: bool) -> None:
    path = project_records.storable(folder)
    db.execute("UPDATE capture_gaps SET until = ? WHERE path = ? AND until IS NULL", db.now, path)
    if not is_on:
        db.insert("capture_gaps", path=path, since=db.now)


def last_captures(db: Reader) -> dict[str, str]:
    return dict(map(tuple, db.rows("SELECT host, at FROM last_captures")))


def _ensure(
    db: Transaction, project_key: str, thread: str, branch: str, spoke_at: str | None
) -> tuple[int, str]:
    project = project_records.ensure_id(db, project_key)
    db.execute(
        """INSERT INTO conversations (project, thread, branch, spoke_at) VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE
        SET branch = excluded.branch, spoke_at = excluded.spoke_at WHERE excluded.spoke_at >= coalesce(spoke_at, '')""",
        project,
        thread,
        Verbatim(branch),
        spoke_at,
    )
    return project, thread


def _is_first(db: Transaction, *name: str) -> bool:
    return bool(db.execute("INSERT OR IGNORE INTO marks VALUES (?)", _mark(*name)))


def _was_captured(db: Transaction, draft: MessageDraft) -> bool:
    """In this thread or, since a fork's transcript repeats its parent's, in another at about that time."""
    sql = """DELETE FROM captures WHERE rowid = (SELECT rowid FROM captures WHERE text = ?1
        AND (thread = ?2 OR abs(julianday(at) - julianday(?3)) * 24 < 1) ORDER BY thread = ?2 DESC LIMIT 1)"""
    return bool(db.execute(sql, *_marks_of(draft), draft.at))


def _marks_of(draft: MessageDraft) -> tuple[int, int]:
    """A hook and a transcript agree on a call, but not on its output or on white space."""
    text = draft.text.partition("\n")[0] if draft.role == "tool" else draft.text
    return _mark(draft.thread.partition(":")[0], draft.role, "".join(text.split())), _mark(draft.thread)


def _mark(*parts: str) -> int:
    return int.from_bytes(hashlib.sha256("\0".join(parts).encode()).digest()[:8], signed=True)
