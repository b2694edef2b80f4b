"""Turns: a prompt and its one answer, for programs that make their own model calls.

A turn is prepared, perhaps retried, and then committed or aborted.
"""

import secrets
from typing import NamedTuple

from msgspec import structs

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.threads import PrepareTurn, Turn
from harnessd.memory import threads
from harnessd.memory.threads import MessageDraft
from harnessd.projects import project_records
from harnessd.store.transaction import Reader, Transaction, as_json


class TurnRecord(NamedTuple):
    """A turn, with its thread's id and what its context is built with."""

    turn: Turn
    thread: int
    budget_tokens: int
    budget_bytes: int | None
    tokenizer: str | None


def prepare(db: Transaction, project_key: str, call: PrepareTurn, prompt: MessageDraft) -> str:
    """Record a prompt, open a turn for it, and return the turn's id."""
    [seq] = threads.append(db, [prompt])
    turn_id = secrets.token_hex(8)
    db.insert(
        "turns",
        id=turn_id,
        thread=threads.find(db, project_records.find_id(db, project_key), prompt.thread),
        state="prepared",
        attempt=1,
        seq=seq,
        budget_tokens=call.budget_tokens,
        budget_bytes=call.budget_bytes,
        tokenizer=call.tokenizer,
    )
    return turn_id


def get(db: Reader, project_key: str, turn_id: str) -> TurnRecord:
    """Read one of the project's turns, or raise NOT_FOUND."""
    sql = "SELECT u.*, t.name FROM turns u JOIN threads t ON t.id = u.thread WHERE u.id = ? AND t.project = ?"
    for row in db.rows(sql, turn_id, project_records.find_id(db, project_key)):
        turn = Turn(
            thread=row["name"], **{name: row[name] for name in ("id", "state", "attempt", "seq", "reply_seq")}
        )
        return TurnRecord(turn, row["thread"], row["budget_tokens"], row["budget_bytes"], row["tokenizer"])
    raise HarnessError(ErrorCode.NOT_FOUND, f"This project has no turn {turn_id!r}.", "Prepare a new one.")


def retry(db: Transaction, project_key: str, turn_id: str, budget_tokens: int | None) -> str:
    """Count another attempt at an open turn, with a new budget if one is given."""
    stored = get(db, project_key, turn_id)
    _require_prepared(stored.turn)
    if budget_tokens is None:
        budget_tokens = stored.budget_tokens
    db.update("turns", turn_id, attempt=stored.turn.attempt + 1, budget_tokens=budget_tokens)
    return turn_id


def commit(db: Transaction, project_key: str, turn_id: str, answer: MessageDraft) -> Turn:
    """Record a turn's answer. Committing the same answer again changes nothing."""
    turn, thread, *_ = get(db, project_key, turn_id)
    earlier = turn.reply_seq and threads.message_at(db, thread, turn.reply_seq)
    if earlier and (earlier.text, as_json(earlier.tool_calls)) == (answer.text, answer.tool_calls or "[]"):
        return turn
    _require_prepared(turn)
    [seq] = threads.append(db, [answer])
    db.update("turns", turn_id, state="committed", reply_seq=seq)
    return structs.replace(turn, state="committed", reply_seq=seq)


def abort(db: Transaction, project_key: str, turn_id: str) -> Turn:
    """Close a turn without an answer. Its prompt stays in the thread."""
    turn = get(db, project_key, turn_id).turn
    if turn.state != "aborted":
        _require_prepared(turn)
        db.update("turns", turn_id, state="aborted")
    return structs.replace(turn, state="aborted")


def _require_prepared(turn: Turn) -> None:
    if turn.state != "prepared":
        raise HarnessError(
            ErrorCode.CONFLICT, f"Turn {turn.id} is already {turn.state}.", "Prepare a new one."
        )
