"""The writes that decide which candidate of a group counts, and the subscribers that keep the group in step."""

from collections.abc import Sequence

from msgspec import structs

from harness_protocol.candidates import Candidacy, Candidate
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import RunState
from harnessd.candidates import ranking
from harnessd.runs.engine import cleanup, notifications
from harnessd.runs.phases import run_memory
from harnessd.runs.state import (
    approvals,
    candidates,
    dependencies,
    merge_queue,
    records,
    run_queue,
    transitions,
)
from harnessd.runs.state.candidates import CandidateChosen
from harnessd.runs.state.gates import GateApproved
from harnessd.runs.state.records import RunCreated
from harnessd.runs.state.snapshot import RunRecord
from harnessd.runs.state.transitions import Transition
from harnessd.store.transaction import Reader, Transaction
from harnessd.work import outbox
from harnessd.workflow import states
from harnessd.workflow.states import Trigger


def record_ranking(db: Transaction, ranked: Sequence[Candidate]) -> None:
    """Save a group's ranking, and choose its best. If that is not proved, it only leads."""
    for facts in ranked:
        candidates.save_facts(db, facts)
    best = ranked[0]
    if ranking.is_proved(best):
        _put_first(db, best.id, "chosen", f"Chose {best.id}. {best.why}")
    else:
        _put_first(db, best.id, "leading", str(best.why))
    run = records.get(db, best.id)
    # Until now, it has told nobody that it stopped.
    if not run.is_working and run.state not in (RunState.CANCELLED, RunState.COMPLETE):
        notifications.request(db, run.id)
    _release_client_envs(db, run.id)


def pick(db: Transaction, run_id: str) -> str:
    """Make a candidate the chosen one, on a person's word. Doing it again changes nothing."""
    run = records.get(db, run_id)
    if run.candidacy is None:
        message = f"Run {run_id} is no candidate: it was not started with --best-of."
        raise HarnessError(ErrorCode.CONFLICT, message, f"See `hctl show {run_id}`.")
    if run.candidacy == "chosen":
        return run_id
    if run.candidacy == "discarded":
        candidates.require_may_land(db, run)
    for member in candidates.group_of(db, run_id):
        if member.candidacy == "chosen":
            _require_replaceable(db, member)
    for facts in candidates.listing(db, run_id):
        if facts.id == run_id:
            candidates.save_facts(db, structs.replace(facts, why=f"Picked by {db.origin.actor}."))
    _put_first(db, run_id, "chosen", f"{db.origin.actor} picked {run_id}.")
    _release_client_envs(db, run_id)
    return run_id


def _require_replaceable(db: Reader, chosen: RunRecord) -> None:
    """Raise CONFLICT if the chosen run's work has left, or is leaving, its own branch."""
    if chosen.merged_commit or chosen.landing:
        message = f"Run {chosen.id} has landed, and only one candidate can."
        raise HarnessError(ErrorCode.CONFLICT, message, f"See `hctl show {chosen.id}`.")
    pull = chosen.pull_request
    is_published = chosen.is_publishing or (pull is not None and pull.status != "closed")
    if is_published and chosen.state in states.LIVE:
        where = f": {pull.url}" if pull and pull.url else "."
        message = f"Run {chosen.id} has a pull request, and only one candidate can land{where}"
        raise HarnessError(
            ErrorCode.CONFLICT, message, f"Close that first, or end the run: `hctl cancel {chosen.id}`."
        )


def _put_first(db: Transaction, run_id: str, candidacy: Candidacy, summary: str) -> None:
    """Have one run stand for its group: in the inbox, in memory, in the merge queue, and for runs that come after."""
    group = candidates.group_of(db, run_id)
    for member in group:
        if member.id != run_id:
            _pass_over(db, member, run_id)
    candidates.set_candidacy(db, run_id, candidacy)
    for member in group:
        records.record_event(db, member.id, "candidate.chosen", summary, chosen=run_id)
    run = records.get(db, run_id)
    if run.state in run_memory.RECORDED_IN:
        run_memory.leave_record(db, run_id)
    if candidacy == "chosen" and candidates.lands(db, run_id):
        merge_queue.add_automatic(db, run_id)
    db.publish(CandidateChosen(run_id))
    run_queue.review(db, [run_id, *dependencies.children(db, run_id)])
    db.announce(CandidateChosen(run_id))


def _pass_over(db: Transaction, run: RunRecord, successor: str) -> None:
    candidates.set_candidacy(db, run.id, "passed_over")
    if not run.is_sidelined:
        run_memory.forget_record(db, run.id)
    if run.queue_status:
        merge_queue.withdraw(db, run.id)
    dependencies.pass_children(db, run.id, successor)


def _release_client_envs(db: Transaction, run_id: str) -> None:
    for member in candidates.group_of(db, run_id):
        transitions.release_client_env(db, member.id)


def follow_transition(db: Transaction, transition: Transition) -> None:
    """Clear the losers away when the chosen run is done. Reopen a group with no proved run when one goes on."""
    run = transition.before.run
    if run.candidacy is None:
        return
    if not run.is_sidelined and transition.state in (RunState.COMPLETE, RunState.PRODUCTION_VALIDATING):
        _discard_others(db, run.id)
    elif transition.state in states.WORKING and run.candidacy in ("leading", "passed_over"):
        _reopen_if_undecided(db, run.id)


def _reopen_if_undecided(db: Transaction, run_id: str) -> None:
    group = candidates.group_of(db, run_id)
    for leader in group:
        if leader.candidacy == "leading":
            run_memory.forget_record(db, leader.id)
            for member in group:
                candidates.set_candidacy(db, member.id, "competing")
            run_queue.review(db, dependencies.children(db, leader.id))


def _discard_others(db: Transaction, winner: str) -> None:
    """End the other candidates, and remove their worktrees. Their work stays on their branches."""
    candidates.set_candidacy(db, winner, "chosen")
    for member in candidates.group_of(db, winner):
        if member.id == winner or member.candidacy == "discarded":
            continue
        candidates.set_candidacy(db, member.id, "discarded")
        if member.state in states.LIVE:
            transitions.move(
                db, member.id, Trigger.CANCEL, f"Run {winner} was chosen for its task, and is done."
            )
        outbox.enqueue(db, transitions.partition(member.id), cleanup.REMOVE_WORKTREE_JOB, run=member.id)


def join_on_retry(db: Transaction, created: RunCreated) -> None:
    """Have the retry of a candidate join its group: as the chosen run's heir, or else to compete."""
    if created.retry_of is None:
        return
    old = records.get(db, created.retry_of)
    if old.candidacy is None:
        return
    is_decided = any(member.candidacy == "chosen" for member in candidates.group_of(db, old.id))
    if is_decided:
        candidates.require_may_land(db, old)
    candidates.add(db, created.run_id, old.id, lands=candidates.lands(db, old.id))
    if is_decided:
        _put_first(db, created.run_id, "chosen", f"{created.run_id} goes on with the work of {old.id}.")
    else:
        _reopen_if_undecided(db, old.id)


def refuse_publication(db: Transaction, event: GateApproved) -> None:
    """Keep a person from approving the pull request of a candidate that is not the chosen one."""
    if event.kind == approvals.PUBLICATION:
        candidates.require_may_land(db, records.get(db, event.run_id))
