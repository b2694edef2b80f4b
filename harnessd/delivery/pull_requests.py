"""The table `pull_requests`, and the subscribers through which delivery follows a run."""

import msgspec

from harness_protocol.remotes import PullRequest
from harness_protocol.runs import RunState
from harnessd.runs.state import approvals, records, transitions
from harnessd.runs.state.candidates import CandidateChosen
from harnessd.runs.state.gates import GateApproved
from harnessd.runs.state.records import RunCreated
from harnessd.runs.state.transitions import Transition
from harnessd.store.transaction import Transaction
from harnessd.work import outbox
from harnessd.workflow.artifact_kinds import PULL_REQUEST

SYNC_JOB = "run.deliver"


def save(db: Transaction, run_id: str, pull: PullRequest) -> None:
    sql = "INSERT INTO pull_requests (run, pull) VALUES (?1, ?2) ON CONFLICT (run) DO UPDATE SET pull = ?2"
    db.execute(sql, run_id, msgspec.json.encode(pull).decode())
    records.touch(db, run_id)


def set_publishing(db: Transaction, run_id: str, *, is_publishing: bool) -> None:
    """Say whether the run has an authorized draft that is not on the remote yet."""
    sql = """INSERT INTO pull_requests (run, is_publishing) VALUES (?1, ?2)
        ON CONFLICT (run) DO UPDATE SET is_publishing = ?2"""
    db.execute(sql, run_id, is_publishing)
    records.touch(db, run_id)
    if not is_publishing:
        db.publish(transitions.CameToRest(run_id))


def schedule_sync(db: Transaction, run_id: str, delay_s: float = 0.0) -> None:
    """Have the run's pull request and issue brought in line with it."""
    outbox.schedule(db, transitions.client_env_partition(run_id), SYNC_JOB, run_id, delay_s)


def sync_after_transition(db: Transaction, transition: Transition) -> None:
    """Schedule the sync job, if the run has an issue, a pull request or a draft of one."""
    run = transition.before.run
    # A job that blocked its run must stay as it is, until a person has looked.
    if transition.state == RunState.BLOCKED and (run.is_publishing or not run.pull):
        return
    if run.issue or run.pull or PULL_REQUEST in transition.before.artifacts:
        schedule_sync(db, run.id)


def sync_after_choice(db: Transaction, event: CandidateChosen) -> None:
    """From now on, the chosen candidate moves its group's issue."""
    if records.get(db, event.run_id).issue:
        schedule_sync(db, event.run_id)


def publish_when_approved(db: Transaction, event: GateApproved) -> None:
    """Mark an approved draft for publication. The sync job does the rest, once the run is READY_FOR_QA."""
    if event.kind == approvals.PUBLICATION:
        set_publishing(db, event.run_id, is_publishing=True)


def inherit_on_retry(db: Transaction, event: RunCreated) -> None:
    """Give a retry the pull request of the run before it."""
    sql = "INSERT INTO pull_requests (run, pull) SELECT ?, pull FROM pull_requests WHERE run = ?"
    db.execute(sql, event.run_id, event.retry_of)
