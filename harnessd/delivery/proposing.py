"""Drafts a run's pull request, as a phase of its workflow or for `hctl pr`. Nothing here reaches a remote.

A person authorizes a draft by its digest, so that exactly what they have read is published.
"""

from collections.abc import Mapping

from anyio import to_thread

from harness_protocol.delivery import Proposal
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.remotes import Draft, Fork
from harness_protocol.runs import RunState
from harnessd.config.patterns import matcher
from harnessd.config.project import FILE_NAME
from harnessd.delivery import description, github_hosts, publishing, pull_requests, stacks, upstream
from harnessd.delivery.description import ProofSummary
from harnessd.git.repository import Git
from harnessd.proof.criteria import shortfall
from harnessd.proof.inspection import Inspection
from harnessd.proof.tampering.protection import TEST_FILES
from harnessd.runs.phases import review
from harnessd.runs.phases.context import PhaseContext, PhaseResult
from harnessd.runs.state import (
    approvals,
    artifacts,
    candidates,
    closing,
    criteria,
    evidence,
    gates,
    records,
    transitions,
)
from harnessd.runs.state.client_envs import RunEnvs
from harnessd.runs.state.snapshot import RunSnapshot
from harnessd.runs.views.run_views import RunViews
from harnessd.runs.worktrees.worktrees import Worktrees
from harnessd.store.database import Store
from harnessd.store.transaction import Commit, Reader, Transaction
from harnessd.workflow import artifact_kinds
from harnessd.workflow.artifact_kinds import INTENT, PULL_REQUEST, Intent
from harnessd.workflow.states import Trigger

PROPOSABLE = (RunState.READY_FOR_QA, RunState.AWAITING_AUTHORIZATION, RunState.BLOCKED)
_MIN_HASH_CHARS = 12


def is_proposable(db: Reader, run_id: str) -> bool:
    """Whether the run is proved and unmerged, and waits for nothing but its publication."""
    run = records.get(db, run_id)
    if run.merged_commit or run.landing:
        return False
    if run.state == RunState.AWAITING_AUTHORIZATION:
        return approvals.find_kind(db, run, None) == approvals.PUBLICATION
    if run.state == RunState.BLOCKED:
        return run.is_publishing and run.resume_state == RunState.READY_FOR_QA
    return run.state == RunState.READY_FOR_QA


async def propose(
    store: Store,
    worktrees: Worktrees,
    run_envs: RunEnvs,
    commit: Commit,
    run_id: str,
    env: Mapping[str, str],
    branch: str | None,
    digest: str | None,
) -> Draft:
    """Draft a run's pull request. If the draft's `digest` is given, authorize its publication too."""
    snapshot = await store.read(lambda db: _load_proposable(db, run_id))
    tree = await worktrees.look(snapshot.run, lambda worktree: worktree.resolved_tree(), env)
    if tree != snapshot.passed_tree:
        message = f"The evidence of run {run_id} is stale: its work has changed since it was checked."
        raise HarnessError(ErrorCode.STALE, message, f"Check it again with `hctl verify {run_id}`.")
    draft = await _draft(store, worktrees.git_runner.at(snapshot.run.root, env), snapshot, branch)
    if digest is None:
        return draft
    given = digest.strip().lower()
    draft_has_changed = HarnessError(
        ErrorCode.STALE,
        "The pull request is not the one that this hash stands for. Nothing was published.",
        f"Read it again with `hctl pr {run_id}`, and give the same --branch both times.",
    )
    if len(given) < _MIN_HASH_CHARS or not _digest(draft).startswith(given):
        raise draft_has_changed

    def authorize_publication(db: Transaction) -> Draft:
        latest = _load_proposable(db, run_id)
        if latest.passed_tree != draft.tree or latest.run.contract_hash != draft.contract_hash:
            raise draft_has_changed
        authorize(db, latest, draft)
        return draft

    if env:
        return await run_envs.commit_with(commit, snapshot.run, env, authorize_publication)
    return await commit(authorize_publication)


async def describe(store: Store, run_views: RunViews, draft: Draft) -> Proposal:
    """Show a draft as clients see it: with its digest, whether it is authorized, and its run."""
    snapshot = await store.read(lambda db: records.load(db, draft.run))
    digest = _digest(draft)
    run = await run_views.show(draft.run)
    return Proposal(draft=draft, digest=digest, is_authorized=snapshot.decisions.get(digest, False), run=run)


def _digest(draft: Draft) -> str:
    return artifacts.make_content(PULL_REQUEST, draft).digest


def _load_proposable(db: Reader, run_id: str) -> RunSnapshot:
    """Load a run, and raise if no pull request can be proposed for it."""
    snapshot = records.load(db, run_id)
    candidates.require_may_land(db, snapshot.run)
    if snapshot.run.merged_commit:
        message = f"Run {run_id} is merged already, as {snapshot.run.merged_commit[:8]}."
        raise HarnessError(ErrorCode.CONFLICT, message, f"See `hctl show {run_id}`.")
    pull = snapshot.run.pull_request
    if pull and pull.status == "merged":
        phase = snapshot.workflow.publishing_phases[0]
        if pull.digest == snapshot.progress.gate(phase):
            message = f"The pull request of run {run_id} is merged already: {pull.url}"
            raise HarnessError(ErrorCode.CONFLICT, message, f"See `hctl show {run_id}`.")
    if not is_proposable(db, run_id):
        raise transitions.wrong_state(snapshot.run, "publish")
    return snapshot


def authorize(db: Transaction, snapshot: RunSnapshot, draft: Draft) -> None:
    """Save and approve a draft, and schedule its publication. A workflow with no such phase gains one."""
    run = snapshot.run
    name = snapshot.workflow.with_pull_request().publishing_phases[0]
    earlier = snapshot.progress.latest.get(name)
    if earlier and earlier.problem and run.reason:
        # The phase could draft nothing then, and the run still says so.
        records.update(db, run.id, reason=run.reason.replace(earlier.problem, "").strip() or None)
    if name not in snapshot.workflow.phases or snapshot.progress.gate(name) != _digest(draft):
        artifacts.save(db, snapshot.with_pull_request(), PULL_REQUEST, draft, name, tree=draft.tree)
        snapshot = records.load(db, run.id)
    if not snapshot.progress.is_done(name):
        records.record_phase(db, snapshot, name)
    if not snapshot.decisions.get(_digest(draft)):
        gates.grant(db, snapshot, gates.request(db, snapshot, name), approvals.PUBLICATION)
    pull_requests.set_publishing(db, run.id, is_publishing=True)
    if run.state == RunState.BLOCKED:
        transitions.move(db, run.id, Trigger.RESUME)
    elif run.state == RunState.AWAITING_AUTHORIZATION:
        closing.continue_after_decision(db, run.id)
    pull_requests.schedule_sync(db, run.id)


async def _draft(store: Store, git: Git, snapshot: RunSnapshot, branch: str | None) -> Draft:
    """Draft the pull request for the tree that passed. `git` is in the user's checkout."""
    run_id = snapshot.run.id
    tree = str(snapshot.passed_tree)

    def read(db: Reader) -> tuple[ProofSummary, Intent | None, Draft | None]:
        proof = ProofSummary(
            evidence.latest_for_tree(snapshot, evidence.list_recorded(db, run_id), tree),
            criteria.trace_for_tree(db, snapshot, tree),
            review.standing(db, snapshot),
            [
                approval
                for approval in approvals.list_for_tree(db, snapshot, tree)
                if approval.status == "approved"
            ],
            approvals.find_inspection(db, snapshot.run, tree) or Inspection(),
            criteria.load_undone_tasks(db, snapshot),
        )
        return (
            proof,
            artifacts.load_value(db, snapshot, INTENT),
            artifacts.load_value(db, snapshot, PULL_REQUEST),
        )

    proof, intent, earlier_draft = await store.read(read)
    problem = shortfall(proof.criteria)
    if problem:
        fix = f"See `hctl show {run_id}`. Meet them, or change them: `hctl spec save criteria FILE --run {run_id}`."
        raise HarnessError(ErrorCode.CHECKS_FAILED, problem, fix)
    branch = _choose_branch(snapshot, earlier_draft, branch)
    stack = await store.read(lambda db: stacks.read(db, run_id))
    draft = await to_thread.run_sync(_build_draft, git, snapshot, proof, intent, branch)
    return await to_thread.run_sync(stacks.place, git, stack, snapshot.run, draft)


def _choose_branch(snapshot: RunSnapshot, earlier_draft: Draft | None, given: str | None) -> str:
    if given:
        return given.strip()
    earlier = earlier_draft or snapshot.run.pull_request
    if earlier:
        return earlier.branch
    return snapshot.run.branch


def _build_draft(
    git: Git, snapshot: RunSnapshot, proof: ProofSummary, intent: Intent | None, branch: str
) -> Draft:
    """Find the remote and the base, and write the text. Does blocking I/O."""
    run = snapshot.run
    contract = snapshot.contract
    tree = str(snapshot.passed_tree)
    settings = upstream.load_settings(run.checkout.root, contract.choices.subfolder)
    remote, fork = upstream.find_with_fork(git, settings, [name for name in (branch, run.target) if name])
    if github_hosts.is_another_forge(remote.host):
        message = f"The remote {remote.name} is on {remote.host}, and pull requests are made only on GitHub."
        raise HarnessError(ErrorCode.NOT_FOUND, message, f"Use `hctl merge {run.id}`, and push that.")
    base = settings.base or run.target
    if not base:
        message = "The run started from a detached HEAD, so its pull request has no base."
        raise HarnessError(
            ErrorCode.NOT_FOUND, message, f'Set base = "BRANCH" under [github] in {FILE_NAME}.'
        )
    _require_usable_branch(git, branch, base)
    if intent is None:
        is_test = matcher([*TEST_FILES, *contract.config.test_files])
        intent = description.intent_from(snapshot.title, git.changes(run.base, tree), is_test)
    warnings = []
    if run.base_parent:
        warnings.append("It includes the changes that were uncommitted when the run started.")
    draft = Draft(
        run=run.id,
        remote=remote.name,
        remote_url=remote.shown_url,
        repository=remote.repository,
        base=base,
        branch=branch,
        tree=tree,
        contract_hash=run.contract_hash,
        title=description.title(intent),
        body=description.body(snapshot, intent, proof),
        warnings=warnings,
    )
    if fork:
        draft.fork = Fork(remote=fork.name, remote_url=fork.shown_url, repository=fork.repository)
    _require_no_other_open_pull(snapshot, draft)
    redacted: Draft = artifact_kinds.typed(PULL_REQUEST, artifacts.make_content(PULL_REQUEST, draft).data)
    return redacted


def _require_usable_branch(git: Git, branch: str, base: str) -> None:
    fix = "Choose another with --branch."
    if branch == base:
        raise HarnessError(ErrorCode.INVALID_PARAMS, f"{branch!r} is the pull request's base.", fix)
    is_valid_ref = git.maybe("check-ref-format", f"refs/heads/{branch}") is not None
    if not is_valid_ref or branch == "HEAD" or branch.startswith(("-", "refs/")):
        raise HarnessError(ErrorCode.INVALID_PARAMS, f"{branch!r} cannot be the name of a branch.", fix)


def _require_no_other_open_pull(snapshot: RunSnapshot, draft: Draft) -> None:
    pull = snapshot.run.pull_request
    if not pull or pull.status != "open" or publishing.is_from_same_branch(pull, draft):
        return
    holder = pull.fork or pull.repository
    message = f"The run's pull request is open, from the branch {pull.branch} of {holder}: {pull.url}"
    way_back = "Leave out --branch"
    if pull.branch == draft.branch:
        way_back = f"Name its remotes with `remote` and `push_remote` under [github] in {FILE_NAME}"
    raise HarnessError(ErrorCode.CONFLICT, message, f"{way_back}, or close that one first.")


async def perform_phase(context: PhaseContext) -> PhaseResult:
    """The `pull-request` phase: draft the pull request. One that only moves with its stack needs nobody."""
    snapshot = context.snapshot
    git = context.worktrees.git_runner.at(snapshot.run.root, context.client_env.env)
    carried = await stacks.carry_over(context.store, git, snapshot)
    if carried:

        def authorize_carried_draft(db: Transaction) -> None:
            subject = "Publish the same change on its stack's new base"
            kind = approvals.PUBLICATION
            approval_id = gates.request_by_digest(db, snapshot.run.id, kind, _digest(carried), subject)
            gates.grant(db, snapshot, approval_id, kind)

        await context.store.write(authorize_carried_draft)
        return PhaseResult(artifacts={PULL_REQUEST: carried})
    try:
        draft = await _draft(context.store, git, snapshot, None)
    except stacks.NotStackable as error:
        return PhaseResult(problem=f"No pull request was drafted. {error.message} {error.hint}")
    except HarnessError as error:
        if error.code != ErrorCode.NOT_FOUND:
            raise
        # Such work can still be merged here.
        return PhaseResult(problem=f"No pull request was drafted. {error.message}")
    return PhaseResult(artifacts={PULL_REQUEST: draft})
