"""Follows a published pull request: into repair if its checks or reviewers object, or else to its merge.

GitHub cannot call this machine, so it is polled. Its claim that a pull request is merged is checked against git.
"""

from typing import NamedTuple

from anyio import to_thread
from msgspec import structs

from harness_protocol.artifacts import ReviewFinding
from harness_protocol.remotes import PullRequest
from harness_protocol.runs import RunState
from harnessd.delivery.remotes import Forge, RemoteChecks, RemotePull
from harnessd.delivery.sync_step import SyncStep
from harnessd.execution import excerpts
from harnessd.git.repository import Saved, listed
from harnessd.git.trees import merge_tree
from harnessd.runs.state import artifacts, closing, records, transitions
from harnessd.runs.state.snapshot import RunSnapshot
from harnessd.store.transaction import Transaction
from harnessd.work.dispatcher import Completion
from harnessd.workflow.artifact_kinds import FEEDBACK, PULL_REQUEST
from harnessd.workflow.planner import Ask
from harnessd.workflow.states import Trigger

_MAX_FINDINGS = 40
_MAX_LOGS = 5
_MAX_FINDING_CHARS = 4000
_MAX_NOTICES_KEPT = 50


class _Feedback(NamedTuple):
    """What a pull request's checks and reviewers have said."""

    checks: str  # the overall status of the checks
    findings: dict[str, ReviewFinding]  # what has not gone to repair yet, by id
    notices: list[str]  # what the user should know


def is_followed(snapshot: RunSnapshot) -> bool:
    """Whether the run has an open pull request, and is waiting for a person about that very one."""
    run = snapshot.run
    pull = run.pull_request
    if not pull or pull.status != "open" or PULL_REQUEST not in snapshot.artifacts:
        return False
    if run.merged_commit or run.is_publishing:
        return False
    phase = snapshot.workflow.publishing_phases[0]
    if run.state == RunState.AWAITING_AUTHORIZATION:
        return snapshot.next_step() == Ask(phase)
    if run.state == RunState.BLOCKED:
        return snapshot.progress.failure(phase) is not None
    return run.state == RunState.READY_FOR_QA


async def poll(step: SyncStep) -> Completion:
    """Ask GitHub about the pull request once, and return the write that acts on the answer."""
    snapshot = step.snapshot
    pull = snapshot.run.pull_request
    assert pull and pull.number
    git = step.git_runner.at(snapshot.run.git_dir)
    published_tree = await to_thread.run_sync(git.maybe, "rev-parse", f"{pull.commit}^{{tree}}")
    is_current = published_tree == snapshot.passed_tree
    feedback = _Feedback(pull.checks, {}, [])
    async with step.github() as github:
        found = await github.pull(pull.repository, pull.number)
        if found.status == "open" and is_current and snapshot.run.state == RunState.READY_FOR_QA:
            feedback = await _read_feedback(step, github, pull, found)
    doubt = None
    if found.status == "merged":
        doubt = await to_thread.run_sync(_doubt_about_merge, step, pull, found)
    updated = structs.replace(pull, status=found.status, checks=feedback.checks)

    def record_poll(db: Transaction) -> None:
        latest = records.load(db, snapshot.run.id)
        has_moved_on = latest.run.pull != snapshot.run.pull or latest.history != snapshot.history
        if not is_followed(latest) or latest.run.landing or has_moved_on:
            return
        if updated.status != pull.status:
            step.record_pull(db, updated, f"The pull request is {updated.status}: {found.url}")
        elif updated != pull:
            step.record_pull(db, updated, f"The pull request has its checks {feedback.checks}: {found.url}")
        _warn_once(db, step, feedback.notices)
        if doubt:
            target = step.draft.below.target if step.draft and step.draft.below else found.base
            fix = f"Pull {target}; `hctl merge {latest.run.id}` then checks what it holds, and adds what it lacks."
            step.warn(db, f"{doubt} The run and its worktree are kept. {fix}")
        elif found.status == "merged":
            _record_merge(db, step, found, is_current)
        elif feedback.findings:
            step.update_state(db, sent_to_repair=[*step.sync_state.sent_to_repair, *feedback.findings])
            _send_to_repair(db, latest, list(feedback.findings.values()))

    return record_poll


def _warn_once(db: Transaction, step: SyncStep, notices: list[str]) -> None:
    """Warn of those notices that the user has not been shown."""
    unshown = [notice for notice in notices if notice not in step.sync_state.shown_notices]
    if unshown:
        step.update_state(db, shown_notices=[*step.sync_state.shown_notices, *unshown][-_MAX_NOTICES_KEPT:])
        step.warn(db, " ".join(unshown))


def _record_merge(db: Transaction, step: SyncStep, found: RemotePull, is_current: bool) -> None:
    """Record a merge on GitHub. Work that was done since the merged commit goes on from it, as a change of its own."""
    run = step.snapshot.run
    tree = step.snapshot.passed_tree
    commit = str(found.merge_commit)
    reason = f"Merged into {found.base} as {commit[:8]}: {found.url}"
    if is_current and run.state == RunState.READY_FOR_QA:
        closing.record_merge(db, run.id, Saved(commit, str(tree)), reason)
        return
    records.update(db, run.id, merged_commit=commit, merged_tree=tree, merged_head=run.head)
    if not is_current:
        records.update(
            db, run.id, merged_head=step.sync_state.published_work or run.base, recheck="then_repair"
        )
        reason += ", without the run's latest work"
    if run.state == RunState.AWAITING_AUTHORIZATION:
        transitions.move(db, run.id, Trigger.DECIDE, reason)
    else:
        transitions.move(db, run.id, Trigger.VERIFY, reason)


async def _read_feedback(step: SyncStep, github: Forge, pull: PullRequest, found: RemotePull) -> _Feedback:
    """Turn the failed checks and requested changes that have not gone to repair yet into findings."""
    remote_checks = await github.checks(pull.repository, found.head)
    handled_ids = set(step.sync_state.sent_to_repair)
    findings = {}
    failed = [
        check for check in remote_checks.checks if check.status == "failed" and check.id not in handled_ids
    ]
    for position, check in enumerate(failed[:_MAX_FINDINGS]):
        log = ""
        if check.job and position < _MAX_LOGS:
            log = await github.log(pull.repository, check.job)
        details = check.details[: _MAX_FINDING_CHARS // 4]
        excerpt = excerpts.from_output(log, 3 * _MAX_FINDING_CHARS // 4)
        findings[check.id] = _finding(
            f"The check {check.name} failed", "the pull request's checks", f"{details}\n{excerpt}"
        )
    requested = await github.requested_changes(pull.repository, found, handled_ids)
    for change in requested.changes[: _MAX_FINDINGS - len(findings)]:
        findings[change.id] = _finding(f"A comment by {change.author}", change.location, change.text)
    status = _overall_status(remote_checks)
    notices = [*remote_checks.notices, *requested.notices]
    if status == "stopped":
        stopped = {
            f"{check.name} ({check.details})" for check in remote_checks.checks if check.status == "stopped"
        }
        notices.append(
            f"Checks of {found.head[:8]} ended without a verdict: {listed(sorted(stopped))}. "
            f"Approve them or run them again: {found.url}/checks"
        )
    return _Feedback(status, findings, notices)


def _overall_status(remote_checks: RemoteChecks) -> str:
    """The worst status among the checks. They have not passed while some cannot be read."""
    statuses = {check.status for check in remote_checks.checks}
    for status in ("failed", "pending", "stopped"):
        if status in statuses:
            return status
    if remote_checks.notices:
        return "unknown"
    if statuses:
        return "passed"
    return "none"


def _finding(title: str, location: str, text: str) -> ReviewFinding:
    return ReviewFinding(
        title=title[:200],
        severity="major",
        confidence="high",
        location=location[:300],
        evidence=text.strip()[:_MAX_FINDING_CHARS] or "It says no more.",
        status="confirmed",
    )


def _send_to_repair(db: Transaction, snapshot: RunSnapshot, findings: list[ReviewFinding]) -> None:
    """Save the findings for the agent, and send the run back to work."""
    phase = snapshot.workflow.publishing_phases[0]
    titles = list(dict.fromkeys(finding.title for finding in findings))
    problem = f"The pull request needs more work: {listed(titles, 5)}."
    artifacts.save(db, snapshot, FEEDBACK, findings, phase, by="github", tree=snapshot.passed_tree)
    records.record_phase(db, snapshot, phase, problem=problem)
    transitions.move(db, snapshot.run.id, Trigger.REJECT, problem)


def _doubt_about_merge(step: SyncStep, pull: PullRequest, found: RemotePull) -> str | None:
    """Say why git does not show that our commit, and nothing else with it, was merged. Does blocking I/O."""
    remote = step.upstream()
    git = remote.git
    merged = found.merge_commit
    below = step.draft and step.draft.below
    if below and found.base == below.branch:
        return f"The pull request was merged into the one below it, {below.url}, and not into {below.target}."
    tip = remote.fetch_tip(found.base)
    if not (merged and tip and git.is_ancestor(merged, tip)):
        return f"GitHub says that the pull request is merged, but {found.base} on {remote.name} lacks that commit."
    if found.head == pull.commit:
        return None
    # Its branch was updated or rebased, which is sound if that brought in nothing but the base.
    expected = merge_tree(git, f"{merged}^", pull.commit)
    if not expected.status and expected.text.partition("\0")[0] == git.tree_of(merged):
        return None
    return "The pull request was merged with changes that this run has not checked."
