"""Keeps a run's issue in step with the run."""

from harness_protocol.runs import RunState
from harnessd.crash_points import crash_point
from harnessd.delivery.remotes import Stage
from harnessd.delivery.sync_step import SyncStep
from harnessd.runs.state import records
from harnessd.runs.state.snapshot import RunSnapshot
from harnessd.store.transaction import Transaction
from harnessd.work.dispatcher import Completion
from harnessd.workflow import states


def stage_of(snapshot: RunSnapshot) -> Stage | None:
    """The stage that the run's issue should be in, or None to leave it where it is."""
    run = snapshot.run
    state = run.resume_state or run.state
    if run.is_sidelined:
        return None if run.has_lost else "working"
    if state == RunState.COMPLETE and _is_delivered(snapshot):
        return "done"
    if state in (RunState.READY_FOR_QA, RunState.PRODUCTION_VALIDATING, RunState.COMPLETE):
        return None if run.is_publishing else "qa"
    if state in states.FINAL:
        return None
    return "working"


def _is_delivered(snapshot: RunSnapshot) -> bool:
    """Whether others can see a complete run's work. They cannot if it was only merged on this machine."""
    pull = snapshot.run.pull_request
    if pull:
        return pull.status == "merged"
    return bool(snapshot.workflow.production_phases)


def next_update(step: SyncStep) -> dict[str, str]:
    """The one change that the tracker should be told of next, as a field of `SyncState`. Empty if there is none."""
    snapshot = step.snapshot
    if not snapshot.contract.ticket:
        return {}
    pull = snapshot.run.pull_request
    if pull and pull.url and pull.url != step.sync_state.linked:
        return {"linked": pull.url}
    stage = stage_of(snapshot)
    if stage and stage != step.sync_state.stage:
        return {"stage": stage}
    return {}


async def update_issue(step: SyncStep) -> Completion:
    """Send the next update to the tracker, and return the write that records it."""
    snapshot = step.snapshot
    ticket = snapshot.contract.ticket
    assert ticket
    update = next_update(step)
    url = update.get("linked")
    stage = stage_of(snapshot)
    state_name = None
    # A GitHub issue is either open or closed, and the pull request's body refers to it.
    if ticket.issue.tracker != "github" or update == {"stage": "done"}:
        async with step.remotes.tracker(ticket.issue.tracker, ticket.host, step.env) as tracker:
            crash_point("tracker.update.before")
            if url:
                await tracker.link(ticket, url, step.draft.title if step.draft else url)
            elif stage:
                state_name = await tracker.move(ticket, stage)
            crash_point("tracker.update.after")

    def record_tracker_update(db: Transaction) -> None:
        step.update_state(db, **update)
        if state_name:
            summary = f"{ticket.issue.key} is {state_name}"
            records.record_event(db, snapshot.run.id, "issue.moved", summary, stage=stage)

    return record_tracker_update


def give_up(step: SyncStep, why: str) -> Completion:
    """Return the write that skips the next update, with a warning. The work does not wait for its tracker."""

    def record_tracker_failure(db: Transaction) -> None:
        step.update_state(db, **next_update(step))
        step.warn(db, f"{step.snapshot.run.issue} was not updated. {why}")

    return record_tracker_failure
