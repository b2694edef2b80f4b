"""Drafts a run's pull request: as a phase of its workflow, or for `hctl pr`. Nothing here reaches a remote."""

from collections.abc import Mapping

from anyio import to_thread

from harness_protocol.delivery import Proposal
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.remotes import Draft
from harness_protocol.runs import RunState
from harnessd.config.patterns import matcher
from harnessd.config.project import FILE_NAME
from harnessd.delivery import description, github_hosts, pull_requests, upstream
from harnessd.delivery.description import Receipt
from harnessd.git.repository import Git
from harnessd.proof.criteria import shortfall
from harnessd.proof.tampering.protection import TEST_FILES
from harnessd.runs.phases import review
from harnessd.runs.phases.context import PhaseContext, PhaseResult
from harnessd.runs.services import Services
from harnessd.runs.state import (
    approvals,
    artifacts,
    closing,
    criteria,
    evidence,
    records,
    signoffs,
    transitions,
)
from harnessd.runs.state.records import RunSnapshot
from harnessd.store.transaction import Commit, Reader, Transaction
from harnessd.workflow import artifact_kinds
from harnessd.workflow.artifact_kinds import INTENT, PULL_REQUEST, Intent
from harnessd.workflow.states import Trigger

PROPOSABLE = (RunState.READY_FOR_QA, RunState.AWAITING_AUTHORIZATION, RunState.BLOCKED)
_MIN_HASH_CHARS = 12


def is_proposable(db: Reader, run_id: str) -> bool:
    run = records.get(db, run_id)
    if run.merged_commit or run.landing:
        return False
    if run.state == RunState.AWAITING_AUTHORIZATION:
        return approvals.find_kind(db, run, None) == approvals.PUBLICATION
    return run.state == RunState.READY_FOR_QA or (
        run.state == RunState.BLOCKED and run.is_publishing and run.resume_state == RunState.READY_FOR_QA
    )


async def propose(
    services: Services,
    commit: Commit,
    run_id: str,
    env: Mapping[str, str],
    branch: str | None,
    digest: str | None,
) -> Draft:
    """With a `digest`, authorize it too."""
    snapshot = await services.store.read(lambda db: _proposable(db, run_id))
    if (
        await services.interactive.run(services.worktree(snapshot.run, env).resolved_tree)
        != snapshot.passed_tree
    ):
        message = f"The evidence of run {run_id} is stale: its work has changed since it was checked."
        raise HarnessError(ErrorCode.STALE, message, f"Check it again with `hctl verify {run_id}`.")
    draft = await _draft(services, snapshot, env, branch)
    if digest is None:
        return draft
    actual, given = _digest(draft), digest.strip().lower()
    changed = HarnessError(
        ErrorCode.STALE,
        "The pull request is not the one that this hash stands for. Nothing was published.",
        f"Read it again with `hctl pr {run_id}`, and give the same --branch both times.",
    )
    if len(given) < _MIN_HASH_CHARS or not actual.startswith(given):
        raise changed

    def authorize_publication(db: Transaction) -> Draft:
        now = _proposable(db, run_id)
        if (now.passed_tree, now.run.contract_hash) != (draft.tree, draft.contract_hash):
            raise changed
        _authorize(db, now, draft)
        return draft

    if env:
        return await services.run_envs.commit_with(commit, snapshot.run, env, authorize_publication)
    return await commit(authorize_publication)


async def proposal(services: Services, draft: Draft) -> Proposal:
    snapshot, digest = await services.store.read(lambda db: records.load(db, draft.run)), _digest(draft)
    run = await services.run_views.show(draft.run)
    return Proposal(draft=draft, digest=digest, is_authorized=snapshot.decisions.get(digest, False), run=run)


def _digest(draft: Draft) -> str:
    return artifacts.make_content(PULL_REQUEST, draft).digest


def _proposable(db: Reader, run_id: str) -> RunSnapshot:
    snapshot = records.load(db, run_id)
    if snapshot.run.merged_commit:
        message = f"Run {run_id} is merged already, as {snapshot.run.merged_commit[:8]}."
        raise HarnessError(ErrorCode.CONFLICT, message, f"See `hctl show {run_id}`.")
    pull = snapshot.run.pull_request
    if (
        pull
        and pull.status == "merged"
        and pull.digest == snapshot.progress.gate(snapshot.workflow.of_kind(PULL_REQUEST)[0])
    ):
        message = f"The pull request of run {run_id} is merged already: {pull.url}"
        raise HarnessError(ErrorCode.CONFLICT, message, f"See `hctl show {run_id}`.")
    if not is_proposable(db, run_id):
        raise transitions.wrong_state(snapshot.run, "publish")
    return snapshot


def _authorize(db: Transaction, snapshot: RunSnapshot, draft: Draft) -> None:
    run = snapshot.run
    name = snapshot.workflow.with_pull_request().of_kind(PULL_REQUEST)[0]
    if name not in snapshot.workflow.phases or snapshot.progress.gate(name) != _digest(draft):
        artifacts.save(db, snapshot.with_pull_request(), PULL_REQUEST, draft, name, tree=draft.tree)
        snapshot = records.load(db, run.id)
    if not snapshot.progress.is_done(name):
        records.record_phase(db, snapshot, name)
    if not snapshot.decisions.get(_digest(draft)):
        signoffs.grant(db, snapshot, signoffs.request(db, snapshot, name), approvals.PUBLICATION)
    pull_requests.set_publishing(db, run.id, is_publishing=True)
    if run.state == RunState.BLOCKED:
        transitions.move(db, run.id, Trigger.RESUME)
    elif run.state == RunState.AWAITING_AUTHORIZATION:
        closing.continue_after_decision(db, run.id)
    pull_requests.schedule_sync(db, run.id)


async def _draft(
    services: Services, snapshot: RunSnapshot, env: Mapping[str, str], branch: str | None
) -> Draft:
    run, tree, config = snapshot.run, str(snapshot.passed_tree), snapshot.contract.config

    def read(db: Reader) -> tuple[Receipt, Intent | None, Draft | None]:
        receipt = Receipt(
            evidence.latest_for_tree(snapshot, evidence.list_recorded(db, run.id), tree),
            criteria.trace_for_tree(db, snapshot, tree),
            review.standing(db, snapshot),
            [each for each in approvals.list_for_tree(db, snapshot, tree) if each.status == "approved"],
        )
        return (
            receipt,
            artifacts.load_value(db, snapshot, INTENT),
            artifacts.load_value(db, snapshot, PULL_REQUEST),
        )

    receipt, stated, earlier = await services.store.read(read)
    if problem := shortfall(receipt.criteria):
        fix = f"See `hctl show {run.id}`. Meet them, or change them: `hctl spec save criteria FILE --run {run.id}`."
        raise HarnessError(ErrorCode.CHECKS_FAILED, problem, fix)

    def build() -> Draft:
        git, settings = (
            services.git(run.root, env),
            upstream.settings(run.checkout.root, snapshot.contract.choices.subfolder),
        )
        remote, pull = upstream.find(git, settings), run.pull_request
        if github_hosts.is_another_forge(remote.host):
            message = (
                f"The remote {remote.name} is on {remote.host}, and pull requests are made only on GitHub."
            )
            raise HarnessError(ErrorCode.NOT_FOUND, message, f"Use `hctl merge {run.id}`, and push that.")
        if not (base := settings.base or run.target):
            message = "The run started from a detached HEAD, so its pull request has no base."
            raise HarnessError(
                ErrorCode.NOT_FOUND, message, f'Set base = "BRANCH" under [github] in {FILE_NAME}.'
            )
        last = earlier or pull
        name = branch.strip() if branch else last.branch if last else run.branch
        _require_usable(git, snapshot, name, base)
        is_test = matcher([*TEST_FILES, *config.test_files])
        intent = stated or description.intent_from(
            snapshot.contract.task, git.changes(run.base, tree), is_test
        )
        draft = Draft(
            run=run.id,
            remote=remote.name,
            remote_url=remote.shown_url,
            repository=remote.repository,
            base=base,
            branch=name,
            tree=tree,
            contract_hash=run.contract_hash,
            title=description.title(intent),
            body=description.body(snapshot, intent, receipt),
            warnings=["It includes the changes that were uncommitted when the run started."]
            * bool(run.base_parent),
        )
        redacted: Draft = artifact_kinds.typed(PULL_REQUEST, artifacts.make_content(PULL_REQUEST, draft).data)
        return redacted

    return await to_thread.run_sync(build)


def _require_usable(git: Git, snapshot: RunSnapshot, branch: str, base: str) -> None:
    is_name = git.maybe("check-ref-format", f"refs/heads/{branch}") is not None
    if not is_name or branch in (base, "HEAD") or branch.startswith(("-", "refs/")):
        why = "is the pull request's base" if branch == base else "cannot be the name of a branch"
        raise HarnessError(ErrorCode.INVALID_PARAMS, f"{branch!r} {why}.", "Choose another with --branch.")
    if (pull := snapshot.run.pull_request) and pull.status == "open" and pull.branch != branch:
        message = f"The run's pull request is open, from the branch {pull.branch}: {pull.url}"
        raise HarnessError(ErrorCode.CONFLICT, message, "Leave out --branch, or close that one first.")


async def perform_phase(services: Services, context: PhaseContext) -> PhaseResult:
    """The `pull-request` phase: draft the pull request."""
    try:
        draft = await _draft(services, context.snapshot, context.client_env.env, None)
    except HarnessError as error:
        if error.code != ErrorCode.NOT_FOUND:
            raise
        # Such work can still be merged here.
        return PhaseResult(problem=f"No pull request was drafted. {error.message}")
    return PhaseResult(artifacts={PULL_REQUEST: draft})
