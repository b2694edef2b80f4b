"""What becomes of a run whose agent gives up, or finds nothing to change."""

from harnessd.runs.state import approvals, gates, records, transitions
from harnessd.runs.state.snapshot import RunSnapshot
from harnessd.store.transaction import Transaction
from harnessd.workflow.progress import PhaseRecord
from harnessd.workflow.states import Trigger

_MAX_REASON_CHARS = 2000


def hear(db: Transaction, snapshot: RunSnapshot, turn: PhaseRecord) -> None:
    """Fail the run if the agent gave up in `turn`, and otherwise put its finding to a person."""
    run = records.get(db, snapshot.run.id)
    conclusion = turn.conclusion
    reason = conclusion.text[-_MAX_REASON_CHARS:] or "It gave no reason."
    if conclusion.outcome == "gave up":
        transitions.move(db, run.id, Trigger.FAIL, f"The agent gave up: {reason}")
        return
    subject = "Nothing needs to change, so the run ends with nothing to merge"
    if run.tree != run.base_tree or snapshot.last_verdict:
        subject = "Nothing more needs to change, so the work is checked as it is"
    approval_id = gates.request_by_digest(db, run.id, approvals.GATE, turn.no_change_digest, subject)
    fix = f"To accept that: `hctl approve {run.id} --id {approval_id}`."
    transitions.move(db, run.id, Trigger.ASK_APPROVAL, f"The agent finds nothing to change: {reason}", fix)


def ends_the_run(snapshot: RunSnapshot, tree: str) -> bool:
    """Whether a person's approval now would accept "no change" in a run that has no work. `tree` is its worktree's."""
    return bool(snapshot.declining_turn) and tree == snapshot.run.base_tree and not snapshot.last_verdict


def complete(db: Transaction, run_id: str) -> None:
    transitions.move(db, run_id, Trigger.ACCEPT_NO_CHANGE, "Nothing needed to change, so nothing was merged.")
