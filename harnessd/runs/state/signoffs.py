"""A workflow's gates: what a person must approve before a run goes on, publishes, or is accepted."""

from harness_protocol.runs import RunState
from harnessd.runs.state import approvals, records, transitions
from harnessd.runs.state.approvals import GATE, PUBLICATION, QA
from harnessd.runs.state.records import RunSnapshot
from harnessd.store.transaction import Transaction
from harnessd.workflow.artifact_kinds import PULL_REQUEST
from harnessd.workflow.states import Trigger


def request(db: Transaction, snapshot: RunSnapshot, name: str) -> str:
    """The id of the pending approval for a phase's gate, as things stand."""
    run, gate = snapshot.run, snapshot.progress.gate(name)
    assert gate
    sql = "SELECT id FROM approvals WHERE run = ? AND digest = ? AND status = 'pending'"
    if approval_id := db.value(sql, run.id, gate):
        return str(approval_id)
    kind = {PULL_REQUEST: PUBLICATION, "qa": QA}.get(snapshot.workflow.phases[name].kind, GATE)
    subject = _subject(snapshot, name)
    approval_id = approvals.insert(db, run.id, kind, gate, subject=subject)
    records.record_event(db, run.id, "approval.requested", subject, approval=approval_id, digest=gate)
    return approval_id


def ask(db: Transaction, snapshot: RunSnapshot, name: str) -> None:
    run_id, approval_id = snapshot.run.id, request(db, snapshot, name)
    approve = f"`hctl approve {run_id} --id {approval_id}`"
    if snapshot.workflow.phases[name].kind == PULL_REQUEST:
        fix = f"Read it with `hctl pr {run_id}`, which also takes --branch. To publish it: {approve}."
        transitions.move(
            db, run_id, Trigger.ASK_AUTHORIZATION, "The pull request is ready to be published.", fix
        )
    else:
        made = [each for each in snapshot.progress.required_outputs(name) if each in snapshot.artifacts]
        fix = f"Read it with `hctl spec show {made[0]} --run {run_id}`. " if made else ""
        reason = f"The phase {name} has a gate, which only a person opens."
        transitions.move(db, run_id, Trigger.ASK_APPROVAL, reason, f"{fix}To go on: {approve}.")


def _subject(snapshot: RunSnapshot, name: str) -> str:
    heads, tree = snapshot.artifacts, (snapshot.passed_tree or "")[:12]
    made = [
        f"{each} (revision {heads[each].revision})"
        for each in snapshot.progress.required_outputs(name)
        if each in heads
    ]
    return {
        PULL_REQUEST: f"Push the tree {tree}, and publish its pull request",
        "qa": f"The tree {tree} has passed QA",
        "production": f"The commit {(snapshot.run.merged_commit or '')[:12]} works in production",
    }.get(
        snapshot.workflow.phases[name].kind, f"Go on from {name}" + f", with {', '.join(made)}" * bool(made)
    )


def grant(db: Transaction, snapshot: RunSnapshot, approval_id: str, kind: str) -> None:
    """For a publication, the outbox does the rest once the run is READY_FOR_QA."""
    approvals.decide(db, snapshot, approval_id, "approved", None)
    if kind == PUBLICATION:
        records.update(db, snapshot.run.id, is_publishing=True)


def hint_when_ready(snapshot: RunSnapshot, qa_approval: str | None) -> str | None:
    """What a run that is READY_FOR_QA waits for, if that is more than `hctl merge`."""
    run, pull = snapshot.run, snapshot.run.pull_request
    if run.state != RunState.READY_FOR_QA or run.is_publishing:
        return None
    is_open = pull and pull.status == "open"
    verb = "See the failed checks of" if pull and pull.checks == "failed" else "Merge"
    landing = f"{verb} {pull.url}." if pull and is_open else None
    if not snapshot.workflow.of_kind("qa"):
        return landing and f'{landing} For changes: `hctl revise {run.id} "WHAT"`.'
    landing = (
        None
        if run.merged_commit or (pull and pull.status == "merged")
        else landing or f"Land it with `hctl pr {run.id}` or `hctl merge {run.id}`."
    )
    verdict = (
        f'After QA: `hctl approve {run.id} --id {qa_approval}`, or `hctl reject {run.id} --reason "WHY"`.'
    )
    return " ".join(filter(None, [verdict if qa_approval else "QA has passed.", landing]))
