"""The one way in which a run changes state: the row, its event and its follow-up in one transaction."""

from dataclasses import dataclass

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import RunState
from harnessd.clock import rfc3339
from harnessd.runs.phases import run_memory
from harnessd.runs.state import artifacts, evidence, records
from harnessd.runs.state.records import RunRecord
from harnessd.store.event_types import EventType
from harnessd.store.transaction import Origin, Reader, Transaction
from harnessd.work import outbox
from harnessd.workflow import states
from harnessd.workflow.artifact_kinds import BLOCKERS, PULL_REQUEST, Blocker
from harnessd.workflow.states import Trigger

SAVE_WORK = "run.save_work"
REMOVE_WORKTREE = "run.remove_worktree"
NOTIFY = "run.notify"
FINISH_ITEM = "run.finish_item"
DELIVER = "run.deliver"
DELIVERY_WARNING: EventType = "delivery.warning"

_FOLLOW_UPS = {RunState.PAUSED: SAVE_WORK, RunState.CANCELLED: SAVE_WORK, RunState.COMPLETE: REMOVE_WORKTREE}
_NEXT_STEPS = {
    RunState.CLARIFYING: "Decide with `hctl answer {id}`: on a terminal, or with QUESTION=ANSWER or --recommended.",
    RunState.READY_FOR_QA: "Review it with `hctl diff {id}`, and land it with `hctl merge {id}`.",
    RunState.AWAITING_HUMAN_APPROVAL: 'Or send it back: `hctl reject {id} --reason "WHY"`.',
    RunState.AWAITING_AUTHORIZATION: "Or refuse: `hctl reject {id}`.",
    RunState.PAUSED: "Continue with `hctl resume {id}`.",
    RunState.BLOCKED: "Then run `hctl resume {id}`, with --reload if you changed harness.toml.",
    RunState.FAILED: "Read `hctl logs {id}`. Any work is on {branch}; `hctl retry {id}` goes on from it.",
    RunState.CANCELLED: "Any work is on {branch}; `hctl retry {id}` goes on from it.",
}


@dataclass(frozen=True)
class StateChanged:
    """It `is_news` if the run has stopped by itself."""

    run_id: str
    state: RunState
    is_news: bool
    is_driven: bool


@dataclass(frozen=True)
class ClientEnvReleased:
    run_id: str


def partition(run_id: str) -> str:
    return f"run:{run_id}"


def deliver(db: Transaction, run_id: str, delay_s: float = 0.0) -> None:
    """Have the run's remotes brought in line with it."""
    outbox.schedule(db, f"deliver:{run_id}", DELIVER, run_id, delay_s)


def needs_client_env(db: Reader, run_id: str) -> bool:
    """Whether a run may yet start a child, or call a remote, with no further command."""
    for state, is_attached in db.rows("SELECT state, is_attached FROM runs WHERE id = ?", run_id):
        if state in states.INTERRUPTED or states.is_driven(state, is_attached=is_attached):
            return True
    return outbox.has_jobs(db, f"deliver:{run_id}")


def release_client_env(db: Transaction, run_id: str) -> None:
    # A run may pass through READY_FOR_QA, and go on, within one transaction.
    db.notices[:] = [notice for notice in db.notices if notice != ClientEnvReleased(run_id)]
    if not needs_client_env(db, run_id):
        db.announce(ClientEnvReleased(run_id))


def move(
    db: Transaction,
    run_id: str,
    trigger: Trigger,
    reason: str | None = None,
    fix: str = "",
    resumes_at: float | None = None,
) -> None:
    """`fix` is what a person must do before the state's usual next step. A pause ends itself at `resumes_at`."""
    snapshot = records.load(db, run_id)
    run = snapshot.run
    require(run, trigger)
    state, resume_state = states.advance(states.Position(run.state, run.resume_state), trigger)
    hint = f"{fix} {_NEXT_STEPS.get(state, '').format(id=run_id, branch=run.branch)}".strip() or None
    if resumes_at:
        hint = f"It goes on by itself. To try sooner: `hctl resume {run_id}`."
    records.update(
        db, run_id, state=state, resume_state=resume_state, reason=reason, hint=hint, resumes_at=resumes_at
    )
    if run.takeover_tree:
        records.update(db, run_id, takeover_tree=None)
    if state not in states.ATTENDED:
        db.execute("UPDATE phases SET status = 'interrupted' WHERE run = ? AND status = 'running'", run_id)
    standing = evidence.standing(snapshot, evidence.of_run(db, run_id), run.merged_tree or run.tree)
    records.record_event(
        db,
        run_id,
        "run.state_changed",
        f"{state}: {reason}" if reason else state,
        previous=run.state,
        state=state,
        trigger=trigger,
        reason=reason,
        resumes_at=resumes_at and rfc3339(resumes_at),
        contract_hash=run.contract_hash,
        evidence=[result.id for result in standing if result.status in ("passed", "failed")],
    )
    if state in run_memory.RECORDED_IN and trigger != Trigger.RESUME and not run.eval:
        run_memory.leave_record(db, run_id)
    if kind := _FOLLOW_UPS.get(state):
        outbox.enqueue(db, partition(run_id), kind, run=run_id)
    if trigger == Trigger.PROVE and run.item:
        outbox.enqueue(db, f"item:{run_id}", FINISH_ITEM, run_id)
    if state == RunState.BLOCKED:
        artifacts.save(db, snapshot, BLOCKERS, [Blocker(reason=reason or "", fix=fix)])
    # A job that blocked its run must stay as it is, until a person has looked.
    is_held = state == RunState.BLOCKED and (run.is_publishing or not run.pull)
    if not is_held and (run.issue or run.pull or PULL_REQUEST in snapshot.artifacts):
        deliver(db, run_id)
    is_news = state not in states.WORKING | {RunState.COMPLETE} and db.origin == Origin() and not resumes_at
    if is_news := is_news and not run.eval:
        # In a partition of its own, so that a slow command holds up nothing of the run's.
        outbox.enqueue(db, f"notify:{run_id}", NOTIFY, run_id)
    db.announce(StateChanged(run_id, state, is_news, states.is_driven(state, is_attached=run.is_attached)))
    release_client_env(db, run_id)


def require(run: RunRecord, trigger: Trigger) -> None:
    if run.landing and trigger != Trigger.COMPLETE:
        raise HarnessError(ErrorCode.CONFLICT, f"Run {run.id} is being merged.", f"See `hctl show {run.id}`.")
    if trigger not in states.TABLE[run.state]:
        raise wrong_state(run, "merge" if trigger == Trigger.COMPLETE else trigger)


def wrong_state(run: RunRecord, verb: str) -> HarnessError:
    state = "being published" if run.is_publishing and run.state == RunState.READY_FOR_QA else run.state
    follow = f"Follow it with `hctl wait {run.id}`." if run.is_working else None
    return HarnessError(
        ErrorCode.CONFLICT,
        f"Cannot {verb} run {run.id}: it is {state}.",
        follow or run.hint or "Start a new run with `hctl run`.",
    )


def block_for_job(db: Transaction, event: outbox.Quarantined) -> None:
    """A quarantined job blocks its run, unless that is over or is waiting for a person already."""
    job = event.job
    if job.run is None:
        return
    run = records.get(db, job.run)
    reason = f"Outbox job {job.id} ({job.kind}) is quarantined: {job.error}"
    records.record_event(db, run.id, "job.quarantined", reason, job=job.id)
    if Trigger.BLOCK in states.TABLE[run.state] and not run.landing:
        move(db, run.id, Trigger.BLOCK, reason, f"Fix the cause, and run `hctl outbox retry {job.id}`.")
