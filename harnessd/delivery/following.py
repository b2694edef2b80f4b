"""Follows a published pull request: into repair, or to its merge. GitHub cannot call this machine, so it is asked."""

from typing import NamedTuple

from anyio import to_thread
from msgspec import structs

from harness_protocol.artifacts import ReviewFinding
from harness_protocol.remotes import PullRequest
from harness_protocol.runs import RunState
from harnessd.config.values import seconds
from harnessd.delivery.remotes import Forge, RemoteChecks, RemotePull
from harnessd.delivery.sync_step import SyncStep
from harnessd.execution import excerpts
from harnessd.git.repository import Saved, listed
from harnessd.git.trees import merge_tree
from harnessd.runs.state import artifacts, closing, records, transitions
from harnessd.runs.state.records import RunSnapshot
from harnessd.store.transaction import Transaction
from harnessd.work.dispatcher import Completion
from harnessd.workflow.artifact_kinds import FEEDBACK, PULL_REQUEST
from harnessd.workflow.planner import Ask
from harnessd.workflow.states import Trigger

_MAX_FINDINGS, _MAX_LOGS, _MAX_FINDING_CHARS = 40, 5, 4000
_MAX_NOTICES_KEPT = 50


class _Feedback(NamedTuple):
    """How a pull request's checks stand, what has not gone to repair yet by id, and what the user should know."""

    checks: str
    findings: dict[str, ReviewFinding]
    notices: list[str]


def is_followed(snapshot: RunSnapshot) -> bool:
    """While the run waits for a person about this very pull request."""
    run, pull = snapshot.run, snapshot.run.pull_request
    if not pull or pull.status != "open" or PULL_REQUEST not in snapshot.artifacts:
        return False
    if run.merged_commit or run.is_publishing:
        return False
    name = snapshot.workflow.of_kind(PULL_REQUEST)[0]
    is_about_it = {
        RunState.READY_FOR_QA: True,
        RunState.AWAITING_AUTHORIZATION: snapshot.next_step() == Ask(name),
        RunState.BLOCKED: snapshot.progress.failure(name) is not None,
    }
    return is_about_it.get(run.state, False)


async def look(step: SyncStep) -> Completion:
    snapshot, pull = step.snapshot, step.snapshot.run.pull_request
    assert pull and pull.number
    git = step.remotes.services.git(snapshot.run.project)
    is_current = (
        await to_thread.run_sync(git.maybe, "rev-parse", f"{pull.commit}^{{tree}}") == snapshot.passed_tree
    )
    checks, findings, notices = _Feedback(pull.checks, {}, [])
    async with step.github() as github:
        found = await github.pull(pull.repository, pull.number)
        if found.status == "open" and is_current and snapshot.run.state == RunState.READY_FOR_QA:
            checks, findings, notices = await _feedback(step, github, pull, found)
    doubt = await to_thread.run_sync(_doubt, step, pull, found) if found.status == "merged" else None
    seen = structs.replace(pull, status=found.status, checks=checks)

    def record_look(db: Transaction) -> None:
        now = records.load(db, snapshot.run.id)
        if (
            not is_followed(now)
            or now.run.landing
            or (now.run.pull, now.history) != (snapshot.run.pull, snapshot.history)
        ):
            return
        if seen != pull:
            news = f"is {seen.status}" if seen.status != pull.status else f"has its checks {checks}"
            step.record_pull(db, seen, f"The pull request {news}: {found.url}")
        _tell_once(db, step, notices)
        if doubt:
            fix = f"Pull {found.base}; `hctl merge {now.run.id}` then checks what it holds, and adds what it lacks."
            step.warn(db, f"{doubt} The run and its worktree are kept. {fix}")
        elif found.status == "merged":
            _take_merge(db, step, found, is_current)
        elif findings:
            step.note(db, heard=[*step.sync_state.heard, *findings])
            _send_to_repair(db, now, list(findings.values()))

    return record_look


def _tell_once(db: Transaction, step: SyncStep, notices: list[str]) -> None:
    news = [notice for notice in notices if notice not in step.sync_state.told]
    if news:
        step.note(db, told=[*step.sync_state.told, *news][-_MAX_NOTICES_KEPT:])
        step.warn(db, " ".join(news))


def _take_merge(db: Transaction, step: SyncStep, found: RemotePull, is_current: bool) -> None:
    """Work that was done since the merged commit goes on from it, as a change of its own."""
    run, commit = step.snapshot.run, str(found.merge_commit)
    reason = f"Merged into {found.base} as {commit[:8]}: {found.url}"
    if is_current and run.state == RunState.READY_FOR_QA:
        return closing.record_merge(db, run.id, Saved(commit, str(step.snapshot.passed_tree)), reason)
    head = run.head if is_current else step.sync_state.work or run.base
    records.update(db, run.id, merged_commit=commit, merged_tree=step.snapshot.passed_tree, merged_head=head)
    if not is_current:
        records.update(db, run.id, recheck="then_repair")
        reason += ", without the run's latest work"
    is_asking = run.state == RunState.AWAITING_AUTHORIZATION
    return transitions.move(db, run.id, Trigger.DECIDE if is_asking else Trigger.VERIFY, reason)


async def interval_s(step: SyncStep) -> float:
    return seconds((await to_thread.run_sync(step.remotes.services.settings)).remotes.poll)


async def _feedback(step: SyncStep, github: Forge, pull: PullRequest, found: RemotePull) -> _Feedback:
    read, heard = await github.checks(pull.repository, found.head), set(step.sync_state.heard)
    findings = {}
    failed = [check for check in read.checks if check.status == "failed" and check.id not in heard]
    for place, check in enumerate(failed[:_MAX_FINDINGS]):
        log = await github.log(pull.repository, check.job) if check.job and place < _MAX_LOGS else ""
        said = f"{check.details[: _MAX_FINDING_CHARS // 4]}\n{excerpts.from_output(log, 3 * _MAX_FINDING_CHARS // 4)}"
        findings[check.id] = _finding(f"The check {check.name} failed", "the pull request's checks", said)
    asked = await github.remarks(pull.repository, found, heard)
    for remark in asked.remarks[: _MAX_FINDINGS - len(findings)]:
        findings[remark.id] = _finding(f"A comment by {remark.author}", remark.location, remark.text)
    standing, notices = _standing(read), [*read.notices, *asked.notices]
    if standing == "stopped":
        stopped = sorted(
            {f"{check.name} ({check.details})" for check in read.checks if check.status == "stopped"}
        )
        notices.append(
            f"Checks of {found.head[:8]} ended without a verdict: {listed(stopped)}. "
            f"Approve them or run them again: {found.url}/checks"
        )
    return _Feedback(standing, findings, notices)


def _standing(read: RemoteChecks) -> str:
    """The worst status among the checks. They have not passed while some cannot be read."""
    statuses = {check.status for check in read.checks}
    for status in ("failed", "pending", "stopped"):
        if status in statuses:
            return status
    if read.notices:
        return "unknown"
    return "passed" if statuses else "none"


def _finding(title: str, location: str, said: str) -> ReviewFinding:
    return ReviewFinding(
        title=title[:200],
        severity="major",
        confidence="high",
        location=location[:300],
        evidence=said.strip()[:_MAX_FINDING_CHARS] or "It says no more.",
        status="confirmed",
    )


def _send_to_repair(db: Transaction, snapshot: RunSnapshot, findings: list[ReviewFinding]) -> None:
    name, titles = (
        snapshot.workflow.of_kind(PULL_REQUEST)[0],
        list(dict.fromkeys(each.title for each in findings)),
    )
    problem = f"The pull request needs more work: {listed(titles, 5)}."
    artifacts.save(db, snapshot, FEEDBACK, findings, name, by="github", tree=snapshot.passed_tree)
    records.record_phase(db, snapshot, name, problem=problem)
    transitions.move(db, snapshot.run.id, Trigger.REJECT, problem)


def _doubt(step: SyncStep, pull: PullRequest, found: RemotePull) -> str | None:
    """Why the remote itself does not show that our commit is merged, and nothing else with it. Blocks."""
    remote, merged = step.upstream(), found.merge_commit
    git, tip = remote.git, remote.fetched_tip(found.base)
    if not (merged and tip and git.is_ancestor(merged, tip)):
        return f"GitHub says that the pull request is merged, but {found.base} on {remote.name} lacks that commit."
    if found.head == pull.commit:
        return None
    # Its branch was updated or rebased, which is sound if that brought in nothing but the base.
    expected = merge_tree(git, f"{merged}^", pull.commit)
    if not expected.status and expected.text.partition("\0")[0] == git.tree_of(merged):
        return None
    return "The pull request was merged with changes that this run has not checked."
