"""The SQL on evals and their trials. An eval's head is the `Eval` that clients see, without its trials."""

from pathlib import Path

import msgspec
from msgspec import Struct, structs

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.evals import Eval, Trial
from harnessd.quality import scoring
from harnessd.quality.plans import BASELINE, CANDIDATE, EvalPlan
from harnessd.store import events
from harnessd.store.event_types import EventType
from harnessd.store.transaction import Reader, Transaction, Verbatim, as_json

RUNNING = "running"


class Progressed:
    """The announcement that an eval has begun, finished a trial, or ended."""


class TrialRecord(Struct, kw_only=True):
    """A row of `trials`. It gains `run`, then `ending`, then `result`."""

    id: int
    task: str
    arm: str
    repetition: int
    run: str | None
    ending: str | None  # the state in which its run stopped
    doubt: str | None  # why a pass of the project's checks would prove nothing
    result: str | None  # the graded `Trial`, as JSON

    @property
    def trial(self) -> Trial:
        if self.result:
            return msgspec.json.decode(self.result, type=Trial)
        return Trial(
            task=self.task, arm=self.arm, repetition=self.repetition, run=self.run, ending=self.ending
        )


def schedule(plan: EvalPlan) -> list[Trial]:
    """List an eval's trials in order. The arms take turns at going first, so a change in the provider hits both."""
    return [
        Trial(task=name, arm=arm, repetition=repetition)
        for repetition in range(1, plan.repetitions + 1)
        for name, task in plan.tasks.items()
        for arm in sorted(task.contracts, reverse=repetition % 2 == 1)
    ]


def create(db: Transaction, head: Eval, plan: EvalPlan) -> None:
    """Store a planned eval as running, with a row for each trial."""
    db.insert(
        "evals",
        id=head.id,
        git_dir=Path(plan.git_dir),
        proposal=head.proposal,
        state=RUNNING,
        head=as_json(structs.replace(head, state=RUNNING, trials=[], created_at=db.now)),
        plan=Verbatim(msgspec.json.encode(plan).decode()),
    )
    for trial in head.trials:
        db.insert(
            "trials", eval=head.id, task=Verbatim(trial.task), arm=trial.arm, repetition=trial.repetition
        )
    _record_event(db, head.id, "eval.started", f"Eval {head.id} began, with {len(head.trials)} trials")


def find(db: Reader, git_dir: Path, prefix: str | None) -> str:
    """Find an eval's id by its prefix or, without one, the latest."""
    start = (prefix or "").strip().lower()
    sql = "SELECT id FROM evals WHERE git_dir = ? AND substr(id, 1, ?) = ? ORDER BY number DESC LIMIT ?"
    limit = 5 if prefix else 1
    matching_ids = [row[0] for row in db.rows(sql, git_dir, len(start), start, limit)]
    match matching_ids:
        case [eval_id]:
            return str(eval_id)
        case []:
            message = f"This project has no eval {prefix!r}." if prefix else "This project has no evals yet."
            raise HarnessError(ErrorCode.NOT_FOUND, message, "See `hctl eval ls`, and `hctl eval --help`.")
        case several:
            message = f"Several evals start with {prefix!r}: {', '.join(several)}."
            raise HarnessError(ErrorCode.INVALID_PARAMS, message, "Give more of the id.")


def ids(db: Reader, git_dir: Path, limit: int = -1) -> list[str]:
    sql = "SELECT id FROM evals WHERE git_dir = ? ORDER BY number DESC LIMIT ?"
    return [row[0] for row in db.rows(sql, git_dir, limit)]


def head_of(db: Reader, eval_id: str) -> Eval:
    """Load an eval without its trials."""
    head = msgspec.json.decode(db.value("SELECT head FROM evals WHERE id = ?", eval_id), type=Eval)
    head.trials_done = db.value("SELECT count(result) FROM trials WHERE eval = ?", eval_id)
    return head


def show(db: Reader, eval_id: str) -> Eval:
    """Load an eval with its trials."""
    return structs.replace(head_of(db, eval_id), trials=[record.trial for record in trials_of(db, eval_id)])


def plan_of(db: Reader, eval_id: str) -> EvalPlan:
    return msgspec.json.decode(db.value("SELECT plan FROM evals WHERE id = ?", eval_id), type=EvalPlan)


def trials_of(db: Reader, eval_id: str) -> list[TrialRecord]:
    return db.records(TrialRecord, "SELECT * FROM trials WHERE eval = ? ORDER BY id", eval_id)


def is_running(db: Reader, eval_id: str) -> bool:
    return bool(db.value("SELECT state = ? FROM evals WHERE id = ?", RUNNING, eval_id))


def running_ids(db: Reader) -> list[str]:
    return [row[0] for row in db.rows("SELECT id FROM evals WHERE state = ?", RUNNING)]


def conclude(db: Transaction, eval_id: str, plan: EvalPlan) -> None:
    """Score an eval whose trials are all graded, and end it as passed or failed."""
    head = show(db, eval_id)
    candidate = [trial for trial in head.trials if trial.arm == CANDIDATE]
    baseline = [trial for trial in head.trials if trial.arm == BASELINE]
    if not baseline:
        baseline = scoring.on_equal_terms(plan.earlier_trials, candidate)
    head.scores = scoring.scores(candidate, plan.weights)
    if head.baseline and baseline:
        head.baseline.scores = scoring.scores(baseline, plan.weights)
    head.reasons = scoring.reasons_to_fail(head.scores, head.baseline.scores if head.baseline else None)
    _end(db, head, "failed" if head.reasons else "passed")


def stop(db: Transaction, eval_id: str, reason: str) -> None:
    """End an eval early. It gets no scores, since those of only some of its tasks would compare with nothing."""
    _end(db, structs.replace(head_of(db, eval_id), reasons=[reason]), "stopped")


def _end(db: Transaction, head: Eval, state: str) -> None:
    if not is_running(db, head.id):
        return
    db.update("evals", head.id, state=state, head=as_json(structs.replace(head, state=state, trials=[])))
    summary = " ".join([f"Eval {head.id} {state}.", *head.reasons[:1]])
    _record_event(db, head.id, "eval.finished", summary, state=state)


def _record_event(
    db: Transaction, eval_id: str, event_type: EventType, summary: str, **facts: object
) -> None:
    git_dir = Path(db.value("SELECT git_dir FROM evals WHERE id = ?", eval_id))
    events.append(db, events.Scope(None, git_dir), event_type, None, summary=summary, eval=eval_id, **facts)
    db.announce(Progressed())
