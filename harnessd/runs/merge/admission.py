"""Decides from the database alone where a queued run is to land, and whether it may do so now."""

from collections.abc import Collection

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.proof_text import describe_concern
from harness_protocol.runs import RunState
from harnessd.runs.merge.landing import NotNow
from harnessd.runs.state import approvals, dependencies, merge_queue, records, transitions
from harnessd.runs.state.merge_queue import QueueEntry
from harnessd.runs.state.snapshot import RunRecord, RunSnapshot
from harnessd.store.transaction import Reader, Transaction
from harnessd.workflow import states

_MAX_STACKED_RUNS = 1000


def is_merged(run: RunRecord) -> bool:
    return run.state in (RunState.COMPLETE, RunState.PRODUCTION_VALIDATING)


def require_mergeable(run: RunRecord) -> None:
    if run.state != RunState.READY_FOR_QA or run.is_publishing:
        raise transitions.wrong_state(run, "merge")
    if run.merged_commit:
        message = f"Run {run.id} is merged already, as {run.merged_commit[:8]}."
        raise HarnessError(
            ErrorCode.CONFLICT, message, f"It waits for your verdict on QA: see `hctl show {run.id}`."
        )


def runs_below(db: Reader, run: RunRecord) -> list[RunRecord]:
    """The run from whose branch this one was started, the one from whose branch that was, and so on."""
    below: list[RunRecord] = []
    while len(below) < _MAX_STACKED_RUNS and (found := records.on_branch(db, run.git_dir, run.target)):
        below.append(found)
        run = found
    return below


def default_branch(db: Reader, run: RunRecord) -> str | None:
    """The branch that a run lands on unless told otherwise. That of another run stands for where that run lands."""
    return [run, *runs_below(db, run)][-1].target


def _must_land_first(db: Reader, run: RunRecord, entry: QueueEntry) -> list[RunRecord]:
    """The runs that must land before this one. A person may land a run whose parent never will."""
    parents = [records.get(db, parent) for parent in dependencies.parents(db, run.id)]
    if not entry.branch:
        parents += runs_below(db, run)
    return [
        parent
        for parent in parents
        if not (parent.merged_commit or is_merged(parent))
        and (entry.is_automatic or parent.state not in states.FINAL)
        and parent.branch != entry.branch
    ]


def must_wait_for_parents(
    db: Reader, run: RunRecord, entry: QueueEntry, landing_first: Collection[str]
) -> bool:
    """Whether a parent is still on its way. Raises NotNow if one will not land without a person."""
    parents = [parent for parent in _must_land_first(db, run, entry) if parent.id not in landing_first]
    for parent in parents:
        if parent.queue_status in ("queued", "updating") and parent.is_working:
            continue
        fix = f"Merge that first: `hctl merge {parent.id}`."
        if parent.state != RunState.READY_FOR_QA:
            fix = f"See to that first: `hctl show {parent.id}`."
        message = f"Run {run.id} builds on run {parent.id}, which is not merged. Nothing was merged."
        if entry.is_automatic:
            raise NotNow(ErrorCode.CONFLICT, message, fix)
        fix += f" Or make this run part of it: `hctl merge {run.id} --into {parent.branch}`."
        raise HarnessError(ErrorCode.CONFLICT, message, fix)
    return bool(parents)


def require_no_doubt(db: Reader, snapshot: RunSnapshot, entry: QueueEntry) -> None:
    """Raise unless the work may land with no further look by a person."""
    doubt = _doubt(db, snapshot, entry)
    if doubt:
        run_id = snapshot.run.id
        raise HarnessError(
            ErrorCode.BLOCKED,
            f"It was not landed for you, since {doubt}",
            f"Read it with `hctl show {run_id}`. Then land it with `hctl merge {run_id} --resolve`, or revise it.",
        )


def stop_for_approved_findings(db: Transaction, run_id: str) -> None:
    """Stop the automatic entry of a run whose findings were just approved, so that the answer does not say it lands."""
    snapshot = records.load(db, run_id)
    entry = merge_queue.find(db, run_id)
    if entry is None or not entry.is_automatic or snapshot.run.state != RunState.READY_FOR_QA:
        return
    inspection = approvals.find_inspection(db, snapshot.run, snapshot.passed_tree)
    if inspection and inspection.findings:
        message = "It was not landed for you, since it has a finding, which you have approved."
        fix = f"Land it with `hctl merge {run_id} --resolve`."
        merge_queue.hold(db, run_id, "stopped", HarnessError(ErrorCode.BLOCKED, message, fix))


def _doubt(db: Reader, snapshot: RunSnapshot, entry: QueueEntry) -> str | None:
    inspection = approvals.find_inspection(db, snapshot.run, snapshot.passed_tree)
    if inspection is None:
        return None
    unseen = entry.unseen(inspection.concerns)
    if unseen:
        return f"it has a concern: {describe_concern(unseen[0])}"
    if not entry.is_automatic:
        return None
    workflow = snapshot.workflow
    if inspection.findings:
        return f"it has a finding: {inspection.findings[0].summary}"
    if (
        any(phase.second_reader for phase in workflow.phases.values())
        and snapshot.progress.judged != "passed"
    ):
        return "the second reader gave no verdict."
    if not all(snapshot.progress.is_done(name) for name in workflow.qa_phases):
        return "it awaits your verdict on QA."
    if snapshot.run.pull:
        return "it has a pull request."
    return None
