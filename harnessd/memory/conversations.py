"""The records of interactive conversations. A message is kept once, whether a hook or a transcript brings it.

Hooks and transcripts share no ids. So each captured message leaves a hash of its text, which a later import uses up
in place of adding the message again.
"""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec import Struct

from harness_protocol import capture
from harness_protocol.conversations import ROLES, ImportConversation, ReportEvent, Row, SaidAs
from harness_protocol.errors import HarnessError
from harness_protocol.repositories import branch_of
from harness_protocol.threads import AppendMessage
from harnessd.memory import threads
from harnessd.memory.threads import MessageDraft
from harnessd.projects import project_records
from harnessd.projects.project_records import Place
from harnessd.projects.quotas import SMALL_CHARS, ProjectQuotas
from harnessd.registry import uses
from harnessd.store.transaction import Reader, Transaction, Verbatim

_ROLES = {"prompt": "user", "tool": "tool", "answer": "assistant"}
_USUALLY_SAID_AS: dict[str, SaidAs] = {"user": "typed", "assistant": "answer", "tool": "tool"}


class Conversation(Struct):
    """A row of `conversations`: what the daemon knows of one conversation with an interactive agent."""

    project: int
    thread: str
    branch: str
    given: str  # JSON: the keys of the pieces that hooks have added to it
    compacted_seq: int  # the agent no longer has the messages up to this one
    owed: str | None  # how it started, while it has not got its briefing

    @property
    def given_keys(self) -> list[str]:
        return msgspec.json.decode(self.given, type=list[str])


class CapturedEvent(NamedTuple):
    """A hook's report, made ready for the writer."""

    report: ReportEvent
    project_key: str
    branch: str
    draft: MessageDraft | None  # None if nothing of it may be kept


def thread_of(call: ReportEvent | ImportConversation) -> str:
    return f"{call.host}:{call.conversation}"


def prepare(report: ReportEvent, place: Place) -> CapturedEvent:
    """Redact a report. If it does not tell its branch, finding that does blocking I/O."""
    branch = branch_of(place.root) if report.branch is None else report.branch
    draft = None
    if report.event in _ROLES:
        fields = {"id": report.id, "text": report.text, "output": report.output, "at": report.at}
        row = msgspec.convert(fields | {"role": _ROLES[report.event]}, Row)
        draft = draft_of(report, row, place.project)
    return CapturedEvent(report, place.project, branch, draft)


def within_quota(captured: CapturedEvent, quotas: ProjectQuotas) -> CapturedEvent:
    """Drop a report's message if its project is over quota. A hook can tell nobody of that, so the status does."""
    chars = min(captured.draft.chars, SMALL_CHARS) if captured.draft else 0
    try:
        quotas.admit(captured.project_key, chars)
    except HarnessError:
        return captured._replace(draft=None)
    return captured


def draft_of(call: ReportEvent | ImportConversation, row: Row, project_key: str) -> MessageDraft | None:
    """Make a message of what may be kept of a row. None if that is nothing."""
    if row.role == "tool":
        text = capture.concise(row.text, row.output)
    else:
        text = capture.cleaned(row.text)
    if not text:
        return None
    role = ROLES[_said_as(row)]
    message = AppendMessage(cwd=call.cwd, thread=thread_of(call), role=role, text=text, at=row.at)
    return threads.draft(message, project_key)


def record(db: Transaction, captured: CapturedEvent) -> Conversation | None:
    """Record a hook's report, and return its conversation. None if this report has been recorded before."""
    report = captured.report
    draft = captured.draft
    if not _is_first(db, "report", report.id):
        return None
    spoke_at = (draft.at or db.now) if draft else None
    key = _ensure(db, captured.project_key, thread_of(report), captured.branch, spoke_at)
    if draft:
        _append(db, [draft], [(_USUALLY_SAID_AS[draft.role], captured.branch)])
        db.execute("INSERT INTO captures VALUES (?, ?, ?)", *_marks_of(draft), spoke_at)
        db.execute("INSERT OR REPLACE INTO last_captures VALUES (?, ?)", report.host, db.now)
    if report.event == "start":
        db.execute("UPDATE conversations SET owed = ? WHERE project = ? AND thread = ?", report.source, *key)
    if report.event == "start" and report.source in ("compact", "clear"):
        thread = threads.find(db, *key)
        seq = threads.describe(db, thread).seq if thread else 0
        sql = "UPDATE conversations SET given = '[]', compacted_seq = ? WHERE project = ? AND thread = ?"
        db.execute(sql, seq, *key)
    if report.skill:
        uses.record(db, report.skill, captured.project_key, thread_of(report))
    return db.records(Conversation, "SELECT * FROM conversations WHERE project = ? AND thread = ?", *key)[0]


def take_rows(
    db: Transaction, call: ImportConversation, project_key: str, drafts: Sequence[MessageDraft | None]
) -> int:
    """Record the messages of a transcript that are new, and return how many. `drafts` go with `call.rows`."""
    gaps = _gaps(db, project_key, call.cwd)
    new = [
        (row, draft)
        for row, draft in zip(call.rows, drafts, strict=True)
        if draft
        and _is_first(db, call.host, row.id)
        and not _was_captured(db, draft)
        and not any(since <= (draft.at or "") <= until for since, until in gaps)
    ]
    if new:
        kinds = [(_said_as(row), row.branch or call.branch) for row, _ in new]
        _append(db, [draft for _, draft in new], kinds)
        _ensure(db, project_key, thread_of(call), call.branch, new[-1][1].at or db.now)
    if call.origin and call.stamp:
        db.execute("INSERT OR REPLACE INTO import_stamps VALUES (?, ?)", call.origin, call.stamp)
    return len(new)


def _said_as(row: Row) -> SaidAs:
    return row.said_as or _USUALLY_SAID_AS[row.role]


def _append(db: Transaction, drafts: Sequence[MessageDraft], kinds: Sequence[tuple[SaidAs, str]]) -> None:
    """Append messages of one thread, each with what it was said as and its branch."""
    seqs = threads.append(db, drafts)
    thread = threads.find(db, project_records.find_id(db, drafts[0].project_key), drafts[0].thread)
    db.insert_all("message_kinds", [(thread, seq, *kind) for seq, kind in zip(seqs, kinds, strict=True)])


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


def import_stamps(db: Reader) -> dict[str, str]:
    """Return, for each transcript, how it stood when it was last imported."""
    return dict(map(tuple, db.rows("SELECT origin, stamp FROM import_stamps")))


def last_captures(db: Reader) -> dict[str, str]:
    """Return when a message was last captured, by host."""
    return dict(map(tuple, db.rows("SELECT host, at FROM last_captures")))


def _ensure(
    db: Transaction, project_key: str, thread: str, branch: str, spoke_at: str | None
) -> tuple[int, str]:
    """Create or update a conversation's row, and return its key. The latest message decides its branch."""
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
    """Remember a name, and return whether it was new."""
    return bool(db.execute("INSERT OR IGNORE INTO marks VALUES (?)", _mark(*name)))


def _was_captured(db: Transaction, draft: MessageDraft) -> bool:
    """Whether a hook has recorded this message already. A match is used up.

    It may be in this thread or, since a fork's transcript repeats its parent's, in another at about that time.
    """
    sql = """DELETE FROM captures WHERE rowid = (SELECT rowid FROM captures WHERE text = ?1
        AND (thread = ?2 OR abs(julianday(at) - julianday(?3)) * 24 < 1) ORDER BY thread = ?2 DESC LIMIT 1)"""
    return bool(db.execute(sql, *_marks_of(draft), draft.at))


def _marks_of(draft: MessageDraft) -> tuple[int, int]:
    """Hash a message's text and its thread.

    A hook and a transcript agree on a tool call, but not on its output or on white space, so those are left out.
    """
    if draft.role == "tool":
        text = draft.text.partition("\n")[0]
    else:
        text = draft.text
    return _mark(draft.thread.partition(":")[0], draft.role, "".join(text.split())), _mark(draft.thread)


def _mark(*parts: str) -> int:
    return int.from_bytes(hashlib.sha256("\0".join(parts).encode()).digest()[:8], signed=True)
