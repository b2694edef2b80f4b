"""The one way in which a run changes its state.

`move` writes the row and its event, and publishes a `Transition`. Features subscribe to that in `app/features.py`,
and what they write, such as an outbox job, is committed with the change or not at all. After the commit, the
engine hears of it through `StateChanged`.
"""

from dataclasses import dataclass

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import RunState
from harnessd.clock import rfc3339
from harnessd.runs.state import artifacts, dependencies, evidence, records
from harnessd.runs.state.snapshot import RunRecord, RunSnapshot
from harnessd.store.transaction import Origin, Reader, Transaction
from harnessd.work import outbox
from harnessd.workflow import states
from harnessd.workflow.artifact_kinds import BLOCKERS, Blocker
from harnessd.workflow.states import Trigger

# What an attached run waits for while it is IMPLEMENTING.
ATTACHED_HINT = "Do the work, and then ask for its proof: the `verify` tool, or `hctl attach verify`."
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
class Transition:
    """A change of a run's state, published inside the transaction that makes it."""

    before: RunSnapshot
    trigger: Trigger
    state: RunState
    # The run has stopped by itself, so its user may not know.
    is_news: bool

    @property
    def run_id(self) -> str:
        return self.before.run.id


@dataclass(frozen=True)
class StateChanged:
    """A change of a run's state, announced once it is committed."""

    run_id: str
    state: RunState
    is_driven: bool
    heads_merge_queue: bool


@dataclass(frozen=True)
class PhasesInterrupted:
    """Announced when a working run is to drop the phases that are under way, and plan its next step anew."""

    run_id: str


@dataclass(frozen=True)
class CameToRest:
    """Published when a ready run may have stopped working with no change of state, as when it has been published."""

    run_id: str


@dataclass(frozen=True)
class ClientEnvReleased:
    """Announced when a run no longer needs the environment of the client that started it."""

    run_id: str


def move(
    db: Transaction,
    run_id: str,
    trigger: Trigger,
    reason: str | None = None,
    fix: str = "",
    resumes_at: float | None = None,
) -> None:
    """Change a run's state, or raise CONFLICT if it cannot take the trigger.

    `fix` is what a person must do before the state's usual next step. A pause ends itself at `resumes_at`.
    """
    before = records.load(db, run_id)
    run = before.run
    require(run, trigger)
    state, resume_state = states.advance(states.Position(run.state, run.resume_state), trigger)
    records.update(
        db,
        run_id,
        state=state,
        resume_state=resume_state,
        reason=reason,
        hint=_hint(run, state, fix, resumes_at),
        resumes_at=resumes_at,
        takeover_tree=None,
    )
    if state not in states.ATTENDED:
        records.interrupt_running_phases(db, run_id)
    _record_event(db, before, trigger, state, reason, resumes_at)
    if state == RunState.BLOCKED:
        artifacts.save(db, before, BLOCKERS, [Blocker(reason=reason or "", fix=fix)])

    has_stopped = state not in states.WORKING and state != RunState.COMPLETE and not resumes_at
    # The merge queue tells what becomes of a run that it is to land.
    if state == RunState.READY_FOR_QA and run.queue_status in ("queued", "updating"):
        has_stopped = False
    is_news = has_stopped and db.origin == Origin() and not run.is_trial and not run.is_sidelined
    db.publish(Transition(before, trigger, state, is_news))
    is_driven = states.is_driven(state, is_attached=run.is_attached)
    # A subscriber may just have taken it from there.
    heads_merge_queue = run.queue_status == "updating" and records.get(db, run_id).queue_status == "updating"
    db.announce(StateChanged(run_id, state, is_driven, heads_merge_queue))
    release_client_env(db, run_id)


def interrupt_phases(db: Transaction, snapshot: RunSnapshot) -> None:
    """Cut a run's running phases short, as a pause does. But the run goes on at once, and keeps its slot."""
    if any(record.status == "running" for record in snapshot.history):
        records.interrupt_running_phases(db, snapshot.run.id)
        db.announce(PhasesInterrupted(snapshot.run.id))


def _hint(run: RunRecord, state: RunState, fix: str, resumes_at: float | None) -> str | None:
    if resumes_at:
        return f"It goes on by itself. To try sooner: `hctl resume {run.id}`."
    next_step = _NEXT_STEPS.get(state, "").format(id=run.id, branch=run.branch)
    return f"{fix} {next_step}".strip() or None


def _record_event(
    db: Transaction,
    before: RunSnapshot,
    trigger: Trigger,
    state: RunState,
    reason: str | None,
    resumes_at: float | None,
) -> None:
    run = before.run
    results = evidence.latest_for_tree(
        before, evidence.list_recorded(db, run.id), run.merged_tree or run.tree
    )
    records.record_event(
        db,
        run.id,
        "run.state_changed",
        f"{state}: {reason}" if reason else state,
        previous=run.state,
        state=state,
        trigger=trigger,
        reason=reason,
        resumes_at=resumes_at and rfc3339(resumes_at),
        contract_hash=run.contract_hash,
        evidence=[result.id for result in results if result.status in ("passed", "failed")],
    )


def require(run: RunRecord, trigger: Trigger) -> None:
    """Raise CONFLICT unless the run can take the trigger now."""
    if run.landing and trigger != Trigger.COMPLETE:
        raise HarnessError(ErrorCode.CONFLICT, f"Run {run.id} is being merged.", f"See `hctl show {run.id}`.")
    if trigger not in states.TABLE[run.state]:
        raise wrong_state(run, "merge" if trigger == Trigger.COMPLETE else trigger)


def wrong_state(run: RunRecord, verb: str) -> HarnessError:
    """The error for a command that makes no sense in the run's present state."""
    state = str(run.state)
    if run.is_publishing and run.state == RunState.READY_FOR_QA:
        state = "being published"
    elif run.is_following and run.state == RunState.READY_FOR_QA:
        state = "waiting for the work that it comes after"
    elif run.candidacy == "competing":
        state += ", and waits to be ranked"
    elif run.is_working and run.state == RunState.READY_FOR_QA:
        state = "in the merge queue"
    hint = run.hint or "Start a new run with `hctl run`."
    if run.is_working:
        hint = f"Follow it with `hctl wait {run.id}`."
    return HarnessError(ErrorCode.CONFLICT, f"Cannot {verb} run {run.id}: it is {state}.", hint)


def block_for_job(db: Transaction, event: outbox.Quarantined) -> None:
    """Block the run of a quarantined job, unless it is over or is waiting for a person already."""
    job = event.job
    if job.run is None:
        return
    run = records.get(db, job.run)
    reason = f"Outbox job {job.id} ({job.kind}) is quarantined: {job.error}"
    records.record_event(db, run.id, "job.quarantined", reason, job=job.id)
    if Trigger.BLOCK in states.TABLE[run.state] and not run.landing:
        move(db, run.id, Trigger.BLOCK, reason, f"Fix the cause, and run `hctl outbox retry {job.id}`.")


def partition(run_id: str) -> str:
    """The outbox partition for jobs on a run's worktree."""
    return f"run:{run_id}"


def client_env_partition(run_id: str) -> str:
    """The outbox partition for jobs that need the client's environment, which is kept while it has any."""
    return f"deliver:{run_id}"


def needs_client_env(db: Reader, run_id: str) -> bool:
    """Whether a run may yet start a child, or call a remote, with no further command."""
    sql = "SELECT state, is_attached, candidacy FROM runs WHERE id = ?"
    for state, is_attached, candidacy in db.rows(sql, run_id):
        if candidacy == "competing":
            return True
        if state in states.INTERRUPTED or states.is_driven(state, is_attached=is_attached):
            return True
        if state == RunState.READY_FOR_QA and records.get(db, run_id).queue_status not in (None, "stopped"):
            return True
    return dependencies.may_follow(db, run_id) or outbox.has_jobs(db, client_env_partition(run_id))


def release_client_env(db: Transaction, run_id: str) -> None:
    """Have the client's environment deleted after the commit, if the run no longer needs it."""
    # A run may pass through READY_FOR_QA, and go on, within one transaction.
    db.notices[:] = [
        notice for notice in db.notices if type(notice) is not ClientEnvReleased or notice.run_id != run_id
    ]
    if not needs_client_env(db, run_id):
        db.announce(ClientEnvReleased(run_id))
