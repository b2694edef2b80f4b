"""Messages that were taken back. They keep their place in their thread, and are never searched or recalled."""

from collections import defaultdict

from harness_protocol.redaction import REDACTED
from harnessd.store.transaction import Reader, Transaction

_MAX_READ_ANSWERS = 100
# So many of the project's messages on each side of an answer may be a hook's copy of it.
_COPY_REACH = 20
# A shorter text may be the same as another by chance.
_MIN_COPIED_CHARS = 20
_COMPARED_CHARS = 100


def of_project(db: Reader, project: int) -> dict[int, frozenset[int]]:
    """Return the seqs of a project's withdrawn messages, by thread."""
    sql = "SELECT thread, seq FROM withdrawn_messages CROSS JOIN threads ON id = thread WHERE project = ?"
    seqs = defaultdict(set)
    for thread, seq in db.rows(sql, project):
        seqs[thread].add(seq)
    return {thread: frozenset(found) for thread, found in seqs.items()}


def withdraw_answer(db: Transaction, thread: int, text: str) -> None:
    """Withdraw a thread's latest answer with this text, and what hooks captured of it. There may be none."""
    sql = f"""SELECT project, number, seq, text FROM messages LEFT JOIN withdrawn_messages w USING (thread, seq)
        WHERE thread = ? AND role = 'assistant' AND w.seq IS NULL ORDER BY seq DESC LIMIT {_MAX_READ_ANSWERS}"""
    for project, number, seq, stored in db.rows(sql, thread):
        if _is_same(stored, text):
            db.execute("INSERT INTO withdrawn_messages VALUES (?, ?)", thread, seq)
            _withdraw_copies(db, project, number, stored)
            return


def _is_same(stored: str, text: str) -> bool:
    """Whether this is the stored text. A secret that was known when it was stored may be unknown now."""
    if REDACTED not in stored:
        return stored == text
    parts = stored.split(REDACTED)
    return text.startswith(parts[0]) and text.endswith(parts[-1]) and all(part in text for part in parts)


def _withdraw_copies(db: Transaction, project: int, number: int, answer: str) -> None:
    """An interactive agent passes its answer to `hctl doc` in a command, and may repeat it as its last words."""
    start = " ".join(answer.split())[:_COMPARED_CHARS]
    sql = """SELECT thread, seq, role, text FROM messages JOIN message_kinds USING (thread, seq)
        WHERE project = ? AND number BETWEEN ? AND ? AND role != 'user'"""
    for thread, seq, role, text in db.rows(sql, project, number - _COPY_REACH, number + _COPY_REACH):
        if role == "tool":
            is_telling = "hctl doc" in text
        else:
            is_telling = len(start) >= _MIN_COPIED_CHARS
        if is_telling and start in " ".join(text.split()):
            db.execute("INSERT OR IGNORE INTO withdrawn_messages VALUES (?, ?)", thread, seq)
