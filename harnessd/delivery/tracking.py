"""Keeps a run's issue in step with the run."""

from harness_protocol.runs import RunState
from harnessd.crash_points import crash_point
from harnessd.delivery.remotes import Stage
from harnessd.delivery.sync_step import Errand
from harnessd.runs.state import records
from harnessd.runs.state.records import Dossier
from harnessd.store.transaction import Transaction
from harnessd.work.dispatcher import Completion
from harnessd.workflow import states


def stage_of(dossier: Dossier) -> Stage | None:
    """Work that was only merged on this machine is not done, as far as anyone else can tell."""
    run, pull = dossier.run, dossier.run.pull_request
    state = run.resume_state or run.state
    if state == RunState.COMPLETE and (
        pull.status == "merged" if pull else dossier.workflow.of_kind("production")
    ):
        return "done"
    if state in (RunState.READY_FOR_QA, RunState.PRODUCTION_VALIDATING, RunState.COMPLETE):
        return None if run.is_publishing else "qa"
    return None if state in states.FINAL else "working"


def owed(errand: Errand) -> dict[str, str]:
    """The one change to the ledger that the tracker should be told of next, if any."""
    dossier, pull = errand.dossier, errand.dossier.run.pull_request
    if dossier.contract.ticket and pull and pull.url and pull.url != errand.ledger.linked:
        return {"linked": pull.url}
    stage = stage_of(dossier)
    return {"stage": stage} if dossier.contract.ticket and stage and stage != errand.ledger.stage else {}


async def tell(errand: Errand) -> Completion:
    dossier, change = errand.dossier, owed(errand)
    ticket, stage, state = dossier.contract.ticket, stage_of(dossier), None
    assert ticket
    # A GitHub issue is either open or closed, and the pull request's body refers to it.
    if ticket.issue.tracker != "github" or change == {"stage": "done"}:
        async with errand.remotes.tracker(ticket.issue.tracker, ticket.host, errand.env) as tracker:
            crash_point("tracker.update.before")
            if url := change.get("linked"):
                await tracker.link(ticket, url, errand.draft.title if errand.draft else url)
            elif stage:
                state = await tracker.move(ticket, stage)
            crash_point("tracker.update.after")

    def record_tracker_update(db: Transaction) -> None:
        errand.note(db, **change)
        if state:
            records.record_event(
                db, dossier.run.id, "issue.moved", f"{ticket.issue.key} is {state}", stage=stage
            )

    return record_tracker_update


def give_up(errand: Errand, why: str) -> Completion:
    """The work does not wait for its tracker."""

    def record_tracker_failure(db: Transaction) -> None:
        errand.note(db, **owed(errand))
        errand.warn(db, f"{errand.dossier.run.issue} was not updated. {why}")

    return record_tracker_failure
