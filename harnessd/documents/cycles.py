"""The SQL on documents, their cycles and their responses. A cycle is the stored progress of one round."""

import os
import secrets
from collections.abc import Collection
from pathlib import Path

from msgspec import Struct

from harnessd.documents.text import lines
from harnessd.documents.text.structure import Document
from harnessd.store.transaction import Reader, Transaction, Verbatim

# The states in which a cycle still has to change the document or git.
UNFINISHED = ("stored", "written", "undoing")
# How many cycles are kept for each document.
MAX_KEPT = 20
# How often an agent is sent back to finish one cycle.
MAX_HOLDS = 3


class Cycle(Struct, kw_only=True):
    """A row of `cycles`."""

    number: int  # gives their order
    id: str
    path: str
    state: str  # open, stored, written, committed, undoing, undone or abandoned
    response: int | None  # its row in `responses`
    model: str | None
    day: str | None  # the date of the response
    revision: str | None  # the commit that ended it


def _stored(document: Document) -> Verbatim:
    return Verbatim(lines.joined(document.lines))


def baseline(db: Reader, path: Path) -> Document | None:
    """The document as of its last answer, if it has been seen before."""
    text = db.value("SELECT baseline FROM documents WHERE path = ?", path)
    if text is None:
        return None
    return Document(lines.split(text))


def update(db: Transaction, path: Path, column: str, value: str | Document | None) -> None:
    """Set one column of a document's row in `documents`."""
    sql = f"INSERT INTO documents (path, {column}) VALUES (?1, ?2) ON CONFLICT DO UPDATE SET {column} = ?2"
    db.execute(sql, path, _stored(value) if isinstance(value, Document) else value)


def adopt(db: Transaction, path: Path, first_baseline: Document) -> bool:
    """Give a document a baseline if it has none, and return whether it had none."""
    if db.value("SELECT baseline IS NOT NULL FROM documents WHERE path = ?", path):
        return False
    update(db, path, "baseline", first_baseline)
    return True


def list_cycles(db: Reader, path: Path) -> list[Cycle]:
    """List a document's cycles, newest first."""
    return db.records(Cycle, "SELECT * FROM cycles WHERE path = ? ORDER BY number DESC", path)


def latest(db: Reader, path: Path, states: Collection[str] | None = None) -> Cycle | None:
    """A document's newest cycle in one of these states, or by default in any but `abandoned`."""
    for cycle in list_cycles(db, path):
        if cycle.state != "abandoned" and (states is None or cycle.state in states):
            return cycle
    return None


def texts(db: Reader, cycle: Cycle) -> tuple[Document, Document, str]:
    """The baseline at its start, the document as the agent saw it, and the response."""
    [(before, seen)] = db.rows("SELECT baseline, seen FROM cycle_texts WHERE cycle = ?", cycle.id)
    return Document(lines.split(before)), Document(lines.split(seen)), response_of(db, cycle) or ""


def response_of(db: Reader, cycle: Cycle) -> str | None:
    text: str | None = db.value("SELECT text FROM responses WHERE id = ?", cycle.response)
    return text


def abandon(db: Transaction, path: Path) -> None:
    db.execute("UPDATE cycles SET state = 'abandoned' WHERE path = ? AND state = 'open'", path)


def begin(
    db: Transaction, path: Path, before: Document, seen: Document, agent_pid: int | None = None
) -> Cycle:
    """Open a cycle, in place of any that is open. `before` is the baseline, and `seen` what the agent is shown."""
    abandon(db, path)
    cycle_id = secrets.token_hex(4)
    while db.value("SELECT 1 FROM cycles WHERE id = ?", cycle_id):
        cycle_id = secrets.token_hex(4)
    db.insert("cycles", id=cycle_id, path=path, state="open", agent_pid=agent_pid)
    db.insert("cycle_texts", cycle=cycle_id, baseline=_stored(before), seen=_stored(seen))
    adopt(db, path, before)
    _prune(db, path)
    return list_cycles(db, path)[0]


def keep_response(db: Transaction, path: Path, text: str) -> int:
    return db.insert("responses", path=path, text=Verbatim(text))


def _prune(db: Transaction, path: Path) -> None:
    """Delete old cycles, which only serve recovery and undo. The rounds stay in the document, git and its thread."""
    for condition in ("state = 'abandoned'", "state != 'abandoned'"):
        older = f"""SELECT number FROM cycles WHERE path = ? AND {condition}
            ORDER BY number DESC LIMIT -1 OFFSET {MAX_KEPT}"""
        db.execute(f"DELETE FROM cycles WHERE number IN ({older})", path)
    sql = f"""DELETE FROM responses WHERE id NOT IN (SELECT response FROM cycles WHERE path = ?1 AND response)
        AND id IN (SELECT id FROM responses WHERE path = ?1 ORDER BY id DESC LIMIT -1 OFFSET {MAX_KEPT})"""
    db.execute(sql, path)


def thread_name(path: Path, root: str) -> str:
    """The thread that records a document's rounds."""
    return f"doc:{os.path.relpath(path, root)}"[:200]


def drop_copies(db: Transaction, paths: Collection[Path], quotations: Collection[str]) -> bool:
    """Drop the baseline and the rounds of these documents, and of each whose copies hold a quotation.

    A masked copy would differ from the user's file, and that would count as an edit. With none, the document is as
    one that is first seen. One in the middle of a write is left. The result says whether any was dropped.
    """
    # An old backup may be from before there were documents.
    if not db.value("SELECT 1 FROM sqlite_schema WHERE name = 'cycle_texts'"):
        return False
    holding = """SELECT path FROM documents WHERE instr(baseline, ?1)
        UNION SELECT path FROM responses WHERE instr(text, ?1)
        UNION SELECT path FROM cycles JOIN cycle_texts ON cycle = id WHERE instr(baseline, ?1) OR instr(seen, ?1)"""
    found = {Path(path) for text in quotations for (path,) in db.rows(holding, Verbatim(text))}
    rows = 0
    for path in {*paths, *found}:
        if not db.value("SELECT 1 FROM cycles WHERE path = ? AND state IN (?, ?, ?)", path, *UNFINISHED):
            rows += db.execute("DELETE FROM cycles WHERE path = ?", path)
            rows += db.execute("DELETE FROM responses WHERE path = ?", path)
            rows += db.execute(
                "UPDATE documents SET baseline = NULL WHERE path = ? AND baseline NOT NULL", path
            )
    return rows > 0


def left_open(db: Reader, agent_pid: int) -> tuple[str, str] | None:
    """The id and the path of a cycle that this agent has begun and not finished, unless it has been told enough."""
    sql = "SELECT id, path FROM cycles WHERE agent_pid = ? AND state IN ('open', 'stored', 'written') AND holds < ?"
    rows = db.rows(sql, agent_pid, MAX_HOLDS)
    if not rows:
        return None
    cycle_id, path = rows[0]
    return cycle_id, path
