"""Keeps a run's issue in step with the run."""

from harness_protocol.runs import RunState
from harnessd.crash_points import crash_point
from harnessd.delivery.remotes import Stage
from harnessd.delivery.sync_step import SyncStep
from harnessd.runs.state import records
from harnessd.runs.state.records import RunSnapshot
from harnessd.store.transaction import Transaction
from harnessd.work.dispatcher import Completion
from harnessd.workflow import states


def stage_of(snapshot: RunSnapshot) -> Stage | None:
    """Work that was only merged on this machine is not done, as far as anyone else can tell."""
    run, pull = snapshot.run, snapshot.run.pull_request
    state = run.resume_state or run.state
    if state == RunState.COMPLETE and (
        pull.status == "merged" if pull else snapshot.workflow.of_kind("production")
    ):
        return "done"
    if state in (RunState.READY_FOR_QA, RunState.PRODUCTION_VALIDATING, RunState.COMPLETE):
        return None if run.is_publishing else "qa"
    return None if state in states.FINAL else "working"


def owed(step: SyncStep) -> dict[str, str]:
    """The one change to the ledger that the tracker should be told of next, if any."""
    snapshot, pull = step.snapshot, step.snapshot.run.pull_request
    if snapshot.contract.ticket and pull and pull.url and pull.url != step.sync_state.linked:
        return {"linked": pull.url}
    stage = stage_of(snapshot)
    return {"stage": stage} if snapshot.contract.ticket and stage and stage != step.sync_state.stage else {}


async def tell(step: SyncStep) -> Completion:
    snapshot, change = step.snapshot, owed(step)
    ticket, stage, state = snapshot.contract.ticket, stage_of(snapshot), None
    assert ticket
    # A GitHub issue is either open or closed, and the pull request's body refers to it.
    if ticket.issue.tracker != "github" or change == {"stage": "done"}:
        async with step.remotes.tracker(ticket.issue.tracker, ticket.host, step.env) as tracker:
            crash_point("tracker.update.before")
            if url := change.get("linked"):
                await tracker.link(ticket, url, step.draft.title if step.draft else url)
            elif stage:
                state = await tracker.move(ticket, stage)
            crash_point("tracker.update.after")

    def record_tracker_update(db: Transaction) -> None:
        step.note(db, **change)
        if state:
            records.record_event(
                db, snapshot.run.id, "issue.moved", f"{ticket.issue.key} is {state}", stage=stage
            )

    return record_tracker_update


def give_up(step: SyncStep, why: str) -> Completion:
    """The work does not wait for its tracker."""

    def record_tracker_failure(db: Transaction) -> None:
        step.note(db, **owed(step))
        step.warn(db, f"{step.snapshot.run.issue} was not updated. {why}")

    return record_tracker_failure
