"""Evals and their trials, as the database holds them."""

from pathlib import Path

import msgspec
from msgspec import Struct, structs

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.evals import Eval, Trial
from harnessd.quality import scoring
from harnessd.quality.plans import BASELINE, CANDIDATE, Plan
from harnessd.store import events
from harnessd.store.event_types import EventType
from harnessd.store.transaction import Reader, Transaction, Verbatim, as_json

RUNNING = "running"


class Progressed:
    """An eval has begun, finished a trial, or ended."""


class TrialRecord(Struct, kw_only=True):
    id: int
    task: str
    arm: str
    repetition: int
    run: str | None
    ending: str | None
    doubt: str | None
    result: str | None

    @property
    def trial(self) -> Trial:
        if self.result:
            return msgspec.json.decode(self.result, type=Trial)
        return Trial(
            task=self.task, arm=self.arm, repetition=self.repetition, run=self.run, ending=self.ending
        )


def schedule(plan: Plan) -> list[Trial]:
    """The arms take turns, and take turns at going first, so that a change in the provider hits both."""
    return [
        Trial(task=name, arm=arm, repetition=repetition)
        for repetition in range(1, plan.repetitions + 1)
        for name, task in plan.tasks.items()
        for arm in sorted(task.contracts, reverse=repetition % 2 == 1)
    ]


def create(db: Transaction, head: Eval, plan: Plan) -> None:
    db.insert(
        "evals",
        id=head.id,
        project=Path(plan.project),
        proposal=head.proposal,
        state=RUNNING,
        head=as_json(structs.replace(head, state=RUNNING, trials=[], created_at=db.now)),
        plan=Verbatim(msgspec.json.encode(plan).decode()),
    )
    for each in head.trials:
        db.insert("trials", eval=head.id, task=Verbatim(each.task), arm=each.arm, repetition=each.repetition)
    _tell(db, head.id, "eval.started", f"Eval {head.id} began, with {len(head.trials)} trials")


def find(db: Reader, project: Path, prefix: str | None) -> str:
    """Without a prefix, the latest."""
    start = (prefix or "").strip().lower()
    sql = "SELECT id FROM evals WHERE project = ? AND substr(id, 1, ?) = ? ORDER BY number DESC LIMIT ?"
    match [row[0] for row in db.rows(sql, project, len(start), start, 5 if prefix else 1)]:
        case [eval_id]:
            return str(eval_id)
        case []:
            message = f"This project has no eval {prefix!r}." if prefix else "This project has no evals yet."
            raise HarnessError(ErrorCode.NOT_FOUND, message, "See `hctl eval ls`, and `hctl eval --help`.")
        case several:
            message = f"Several evals start with {prefix!r}: {', '.join(several)}."
            raise HarnessError(ErrorCode.INVALID_PARAMS, message, "Give more of the id.")


def ids(db: Reader, project: Path, limit: int = -1) -> list[str]:
    sql = "SELECT id FROM evals WHERE project = ? ORDER BY number DESC LIMIT ?"
    return [row[0] for row in db.rows(sql, project, limit)]


def head_of(db: Reader, eval_id: str) -> Eval:
    head = msgspec.json.decode(db.value("SELECT head FROM evals WHERE id = ?", eval_id), type=Eval)
    head.trials_done = db.value("SELECT count(result) FROM trials WHERE eval = ?", eval_id)
    return head


def show(db: Reader, eval_id: str) -> Eval:
    return structs.replace(head_of(db, eval_id), trials=[each.trial for each in trials_of(db, eval_id)])


def plan_of(db: Reader, eval_id: str) -> Plan:
    return msgspec.json.decode(db.value("SELECT plan FROM evals WHERE id = ?", eval_id), type=Plan)


def trials_of(db: Reader, eval_id: str) -> list[TrialRecord]:
    return db.records(TrialRecord, "SELECT * FROM trials WHERE eval = ? ORDER BY id", eval_id)


def is_running(db: Reader, eval_id: str) -> bool:
    return bool(db.value("SELECT state = ? FROM evals WHERE id = ?", RUNNING, eval_id))


def conclude(db: Transaction, eval_id: str, plan: Plan) -> None:
    head = show(db, eval_id)
    ours, theirs = ([each for each in head.trials if each.arm == arm] for arm in (CANDIDATE, BASELINE))
    head.scores = scoring.scores(ours, plan.weights)
    theirs = theirs or scoring.on_equal_terms(plan.earlier_trials, ours)
    if head.baseline and theirs:
        head.baseline.scores = scoring.scores(theirs, plan.weights)
    head.reasons = scoring.objections(head.scores, head.baseline.scores if head.baseline else None)
    _end(db, head, "failed" if head.reasons else "passed")


def stop(db: Transaction, eval_id: str, reason: str) -> None:
    """It gets no scores: those of some of its tasks would compare with nothing."""
    _end(db, structs.replace(head_of(db, eval_id), reasons=[reason]), "stopped")


def _end(db: Transaction, head: Eval, state: str) -> None:
    if is_running(db, head.id):
        db.update("evals", head.id, state=state, head=as_json(structs.replace(head, state=state, trials=[])))
        _tell(
            db,
            head.id,
            "eval.finished",
            " ".join([f"Eval {head.id} {state}.", *head.reasons[:1]]),
            state=state,
        )


def _tell(db: Transaction, eval_id: str, event_type: EventType, summary: str, **facts: object) -> None:
    project = Path(db.value("SELECT project FROM evals WHERE id = ?", eval_id))
    events.append(db, events.Scope(None, project), event_type, None, summary=summary, eval=eval_id, **facts)
    db.announce(Progressed())
