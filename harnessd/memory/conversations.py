"""The records of interactive conversations. A message is kept once, whether a hook or a transcript brings it.

Hooks and transcripts share no ids. So each captured message leaves a hash of its text, which its row of the
transcript uses up in place of adding the message again. A report or a summary reaches us by several ways, and is kept
once in each conversation.
"""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec import Struct

from harness_protocol import capture
from harness_protocol.conversations import ROLES, ImportConversation, ReportEvent, Row, SaidAs
from harness_protocol.errors import HarnessError
from harness_protocol.repositories import branch_of
from harness_protocol.threads import AppendMessage
from harnessd.memory import threads, titles
from harnessd.memory.threads import MessageDraft
from harnessd.projects import project_records
from harnessd.projects.project_records import Place
from harnessd.projects.quotas import SMALL_CHARS, ProjectQuotas
from harnessd.registry import uses
from harnessd.store.transaction import Reader, Transaction, Verbatim

_ROLES = {"prompt": "user", "tool": "tool", "answer": "assistant"}
_USUALLY_SAID_AS: dict[str, SaidAs] = {"user": "typed", "assistant": "answer", "tool": "tool"}
_KEPT_ONCE = ("report", "summary")
_BEGINNING_CHARS = 60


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


class RowDraft(NamedTuple):
    """A row, and the redacted message that is made of it."""

    row: Row
    draft: MessageDraft


class CapturedEvent(NamedTuple):
    """A hook's report, made ready for the writer. Rows of which nothing may be kept are left out."""

    report: ReportEvent
    project_key: str
    branch: str
    missed: list[RowDraft]  # from the transcript
    said: list[RowDraft]  # from the event itself
    text: str  # the event's own message, redacted
    is_from_an_agent: bool = False  # another agent started this one, and writes its prompts


def thread_of(call: ReportEvent | ImportConversation) -> str:
    return f"{call.host}:{call.conversation}"


def prepare(report: ReportEvent, place: Place) -> CapturedEvent:
    """Redact a report. If it does not tell its branch, finding that does blocking I/O."""
    branch = branch_of(place.root) if report.branch is None else report.branch
    remarks = [
        Row(id=report.id, role=ROLES[remark.said_as], text=remark.text, at=report.at, said_as=remark.said_as)
        for remark in report.said
    ]
    own = []
    if report.event in _ROLES:
        fields = {"id": report.id, "text": report.text, "output": report.output, "at": report.at}
        own = draft_rows(
            report, [msgspec.convert(fields | {"role": _ROLES[report.event]}, Row)], place.project
        )
    missed = []
    for row in report.missed:
        # A time that cannot be read costs its row, and not the prompt that it came with.
        with suppress(HarnessError):
            missed += draft_rows(report, [row], place.project)
    said = draft_rows(report, remarks, place.project) + own
    return CapturedEvent(report, place.project, branch, missed, said, own[0].draft.text if own else "")


def within_quota(captured: CapturedEvent, quotas: ProjectQuotas) -> CapturedEvent:
    """Drop a report's messages if its project is over quota. A hook can tell nobody of that, so the status does."""
    chars = sum(draft.chars for _, draft in captured.said + captured.missed)
    try:
        quotas.admit(captured.project_key, min(chars, SMALL_CHARS))
    except HarnessError:
        return captured._replace(missed=[], said=[])
    return captured


def draft_rows(
    call: ReportEvent | ImportConversation, rows: Sequence[Row], project_key: str
) -> list[RowDraft]:
    """Make a message of each row of which anything may be kept."""
    drafts = [_draft_of(call, row, project_key) for row in rows]
    return [RowDraft(row, draft) for row, draft in zip(rows, drafts, strict=True) if draft]


def _draft_of(call: ReportEvent | ImportConversation, row: Row, project_key: str) -> MessageDraft | None:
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
    if not _is_first(db, "report", report.id):
        return None
    missed = []
    if captured.missed:
        missed = _new_rows(db, report, captured.project_key, captured.missed)
    said = [each for each in captured.said if not _is_repeated(db, each)]
    spoke_at = None
    if missed or said:
        spoke_at = threads.utc(report.at) if report.at else db.now
        kept = missed + said
        if captured.is_from_an_agent:
            kept = [_as_an_agents(each) for each in kept]
        elif report.is_scripted:
            kept = [each._replace(row=msgspec.structs.replace(each.row, is_scripted=True)) for each in kept]
        _append(db, kept, captured.branch)
        for each in said:
            db.execute("INSERT INTO captures VALUES (?, ?, ?)", *_marks_of(each), spoke_at)
        db.execute("INSERT OR REPLACE INTO last_captures VALUES (?, ?)", report.host, db.now)
    _take_title(db, report, captured.project_key)
    key = _ensure(db, captured.project_key, thread_of(report), captured.branch, spoke_at)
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


def take_rows(db: Transaction, call: ImportConversation, project_key: str, rows: Sequence[RowDraft]) -> int:
    """Record the messages of a transcript that are new, and return how many."""
    _correct_scripted(db, call, project_key, rows)
    new = _new_rows(db, call, project_key, rows)
    if new:
        _append(db, new, call.branch)
        _ensure(db, project_key, thread_of(call), call.branch, new[-1].draft.at or db.now)
    _take_title(db, call, project_key)
    if call.origin and call.stamp:
        db.execute("INSERT OR REPLACE INTO import_stamps VALUES (?, ?)", call.origin, call.stamp)
    return len(new)


def _correct_scripted(
    db: Transaction, call: ImportConversation, project_key: str, rows: Sequence[RowDraft]
) -> None:
    """Mark the scripted prompts that an earlier version, or a hook that could not tell, has kept as typed."""
    scripted = {draft.text for row, draft in rows if _said_as(row) == "scripted"}
    typed = {draft.text for row, draft in rows if _said_as(row) == "typed"}
    thread = threads.find(db, project_records.find_id(db, project_key), thread_of(call))
    sql = """UPDATE message_kinds SET said_as = 'scripted' WHERE thread = ?1 AND said_as = 'typed'
        AND seq IN (SELECT seq FROM messages WHERE thread = ?1 AND text = ?2)"""
    for text in scripted - typed:
        db.execute(sql, thread, Verbatim(text))


def _take_title(db: Transaction, call: ReportEvent | ImportConversation, project_key: str) -> None:
    """Keep the host's title, unless it may tell of what was private, or was said while capture was off.

    Hosts repeat a title. Each is taken once, so that one which was erased or forgotten does not come back.
    """
    name = thread_of(call)
    if call.has_private_part:
        _is_first(db, "private", name)
    if not call.title or db.value("SELECT 1 FROM marks WHERE mark = ?", _mark("private", name)):
        return
    thread = threads.find(db, project_records.find_id(db, project_key), name)
    title = titles.shorten(capture.cleaned(call.title))
    if not thread or not title or not _is_first(db, "title", name, title):
        return
    # The conversation may have begun some time before its first message that was kept.
    sql = "SELECT strftime('%Y-%m-%dT%H:%M:%fZ', min(at), '-1 day'), max(at) FROM messages WHERE thread = ?"
    [(earliest, latest)] = db.rows(sql, thread)
    gaps = _gaps(db, project_key, call.cwd)
    if latest and not any(since <= latest and earliest <= until for since, until in gaps):
        db.execute("INSERT OR REPLACE INTO thread_titles VALUES (?, ?)", thread, title)


def project_of(db: Reader, call: ImportConversation) -> str | None:
    """Return the key of the project in which a conversation has been recorded before, if any."""
    sql = "SELECT key FROM conversations JOIN projects ON id = project WHERE thread = ?"
    key: str | None = db.value(sql, thread_of(call))
    return key


def _new_rows(
    db: Transaction, call: ReportEvent | ImportConversation, project_key: str, rows: Sequence[RowDraft]
) -> list[RowDraft]:
    """Choose the rows of a transcript that are to be added, and remember them as taken."""
    gaps = _gaps(db, project_key, call.cwd)
    thread = threads.find(db, project_records.find_id(db, project_key), thread_of(call))
    new = []
    for each in _unseen_rows(db, call.host, thread, rows):
        is_in_a_gap = any(since <= (each.draft.at or "") <= until for since, until in gaps)
        if _is_first(db, call.host, each.row.id) and not is_in_a_gap and not _is_repeated(db, each):
            new.append(each)
    return new


def _unseen_rows(db: Transaction, host: str, thread: int, rows: Sequence[RowDraft]) -> Iterator[RowDraft]:
    """Yield the rows that neither a hook nor an import has brought, but none from a part that the thread has lost.

    A transcript may begin with messages that were taken and are not in its thread: they have been forgotten, or are
    a fork's copy of its parent's. The decisions among those, which an earlier version may have left out, are then
    not wanted either. They are the rows that have `said_as`.
    """
    is_seen = []
    for each in rows:
        was_taken = bool(db.value("SELECT 1 FROM marks WHERE mark = ?", _mark(host, each.row.id)))
        is_seen.append(was_taken or (_was_captured(db, each) and _is_first(db, host, each.row.id)))
    if all(is_seen):
        return
    is_lost = False
    wanted_from = len(rows)
    for position, (row, draft) in enumerate(rows):
        if is_seen[position] and not row.said_as and not _holds(db, thread, draft):
            is_lost = True
        elif not row.said_as and (is_seen[position] or is_lost):
            wanted_from = position
            break
    for position, each in enumerate(rows):
        if not is_seen[position] and not (is_lost and position < wanted_from and each.row.said_as):
            yield each


def _holds(db: Reader, thread: int, draft: MessageDraft) -> bool:
    """Whether a thread has a message that begins as this one does, or has that beginning inside a wrapper."""
    sql = "SELECT 1 FROM messages WHERE thread = ? AND role = ? AND instr(text, ?)"
    return bool(db.value(sql, thread, draft.role, Verbatim(draft.text.partition("\n")[0][:_BEGINNING_CHARS])))


def _is_repeated(db: Transaction, each: RowDraft) -> bool:
    """Whether it is a report or a summary that its conversation has had before. If not, it has had it now."""
    if each.row.said_as not in _KEPT_ONCE:
        return False
    return not _is_first(db, "said", each.draft.thread, "".join(each.draft.text.split()))


def _as_an_agents(each: RowDraft) -> RowDraft:
    """Take the user's name off a prompt that another agent wrote."""
    if _said_as(each.row) not in ("typed", "scripted"):
        return each
    row = msgspec.structs.replace(each.row, said_as="report")
    return RowDraft(row, each.draft._replace(role=Verbatim(ROLES["report"])))


def _said_as(row: Row) -> SaidAs:
    said_as = row.said_as or _USUALLY_SAID_AS[row.role]
    if said_as == "typed" and row.is_scripted:
        return "scripted"
    return said_as


def _append(db: Transaction, rows: Sequence[RowDraft], branch: str) -> None:
    """Append messages of one thread, each with what it was said as, and its own branch or else this one."""
    first = rows[0].draft
    seqs = threads.append(db, [draft for _, draft in rows])
    thread = threads.find(db, project_records.find_id(db, first.project_key), first.thread)
    kinds = [(_said_as(row), row.branch or branch) for row, _ in rows]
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


def _was_captured(db: Transaction, each: RowDraft) -> bool:
    """Whether a hook has recorded this message already. A match is used up.

    It may be in this thread or, since a fork's transcript repeats its parent's, in another at about that time.
    """
    sql = """DELETE FROM captures WHERE rowid = (SELECT rowid FROM captures WHERE text = ?1
        AND (thread = ?2 OR abs(julianday(at) - julianday(?3)) * 24 < 1) ORDER BY thread = ?2 DESC LIMIT 1)"""
    return bool(db.execute(sql, *_marks_of(each), each.draft.at))


def _marks_of(each: RowDraft) -> tuple[int, int]:
    """Hash a message's text and its thread.

    A hook and a transcript agree on a tool call, but not on its output or on white space, so those are left out.
    """
    row, draft = each
    kind = row.said_as if row.said_as in _KEPT_ONCE else draft.role
    if draft.role == "tool":
        text = draft.text.partition("\n")[0]
    else:
        text = draft.text
    return _mark(draft.thread.partition(":")[0], kind, "".join(text.split())), _mark(draft.thread)


def _mark(*parts: str) -> int:
    return int.from_bytes(hashlib.sha256("\0".join(parts).encode()).digest()[:8], signed=True)
