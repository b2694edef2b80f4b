"""Lands a run on its target branch, but only a tree that has passed the checks.

The merged tree is computed without touching any checkout. If it is not the tree that passed, because the target
has moved, it is checked first. The commit is then recorded as the run's `landing` before the branch is moved, so
that after a crash `settle_landing` can see whether the branch has it, and finish or abandon the merge.
"""

from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass

import anyio
from anyio import to_thread

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.projects import Evidence
from harness_protocol.runs import Approval, RunState
from harnessd.git.repository import Saved
from harnessd.runs.merge import landing
from harnessd.runs.merge.commit_message import commit_message
from harnessd.runs.merge.landing import Target
from harnessd.runs.merge.merged_tree import merge_into_target
from harnessd.runs.phases.commit_checks import check_merged_commit
from harnessd.runs.phases.git_hooks import LandingHooks
from harnessd.runs.state import approvals, closing, evidence, gates, records, transitions
from harnessd.runs.state.client_envs import RunEnvs
from harnessd.runs.state.snapshot import RunRecord, RunSnapshot
from harnessd.runs.worktrees.saving import save_resolved_work
from harnessd.runs.worktrees.worktree import Worktree
from harnessd.runs.worktrees.worktrees import Worktrees
from harnessd.store.database import Store
from harnessd.store.transaction import Commit, Reader, Transaction, Verbatim
from harnessd.workflow import states
from harnessd.workspace.client_env import client_env_for
from harnessd.workspace.git_hooks import Staging
from harnessd.workspace.workspaces import Workspaces

_MAX_TARGET_MOVES = 3
_MAX_STACKED_RUNS = 1000
_SUBJECTS_FOR_STYLE = 30


@dataclass(frozen=True)
class MergeRequest:
    """What a client asks of a merge, and how to tell it of the progress."""

    env: Mapping[str, str]
    into: str | None
    message: str | None
    keep_commits: bool
    say: Callable[[str], None]


@dataclass(frozen=True)
class Merger:
    """Merges runs, one at a time for each repository."""

    store: Store
    worktrees: Worktrees
    workspaces: Workspaces
    run_envs: RunEnvs

    async def merge(self, commit: Commit, run: RunRecord, request: MergeRequest) -> None:
        """Land a run, unless it has landed meanwhile."""
        # Before the lock too, which a working run holds for as long as it works.
        _require_mergeable(run)
        async with self.worktrees.locks.hold(("merge", run.git_dir)), self.worktrees.lock(run.id):
            await self.settle_landing(run.id)
            snapshot = await self.store.read(lambda db: records.load(db, run.id))
            if not is_merged(snapshot.run):
                worktree = await self.worktrees.open(snapshot.run)
                await _OneMerge(self, snapshot, worktree, request).perform(commit)

    async def recover(self) -> None:
        """At start-up, settle the merges that the last daemon left unfinished."""
        for run_id in await self.store.read(records.ids_being_merged):
            await self.settle_landing(run_id)

    async def settle_landing(self, run_id: str) -> None:
        """Settle a merge that was cut short. The target either has its commit, or was never touched."""
        run = await self.store.read(lambda db: records.get(db, run_id))
        intended = run.landing
        if intended is None:
            return

        def landed_tree() -> str | None:
            project_git = self.worktrees.of(run).project_git
            return project_git.tree_of(intended) if landing.has_landed(project_git, run, intended) else None

        tree = await to_thread.run_sync(landed_tree)

        def resolve_merge(db: Transaction) -> None:
            if tree:
                _record_landed(db, run_id, Saved(intended, tree))
            else:
                records.update(db, run_id, landing=None)
                records.record_event(
                    db, run_id, "merge.abandoned", "The merge did not land; nothing was changed"
                )

        await self.store.write(resolve_merge)


def is_merged(run: RunRecord) -> bool:
    return run.state in (RunState.COMPLETE, RunState.PRODUCTION_VALIDATING)


class _OneMerge:
    """The steps of one merge. Its user holds the run's lock and the repository's."""

    def __init__(
        self, merger: Merger, snapshot: RunSnapshot, worktree: Worktree, request: MergeRequest
    ) -> None:
        self._merger = merger
        self._store = merger.store
        self._snapshot = snapshot
        self._run = snapshot.run
        self._worktree = worktree
        self._request = request
        self._project_git = merger.worktrees.git_runner.at(snapshot.run.git_dir, request.env)

    async def perform(self, commit: Commit) -> None:
        run = self._run
        _require_mergeable(run)
        work = await self._proved_work()
        target = await self._find_target()
        await self._remark_on_earlier_merge(target)
        for _ in range(_MAX_TARGET_MOVES):
            merged = await to_thread.run_sync(
                merge_into_target, self._project_git, run, work, target, self._worktree.path
            )
            await to_thread.run_sync(landing.uncommitted_overlap, self._project_git, run, target, merged.tree)
            results = await self._prove(merged, target)
            checked_target = target
            target = await self._find_target()
            if target == checked_target:
                await self._land(commit, work, merged, target, results)
                return
        raise HarnessError(
            ErrorCode.CONFLICT,
            f"{target.name} moved each time that the merged tree was being checked. Nothing was merged.",
            f"Run `hctl merge {run.id}` again when it is still.",
        )

    async def _proved_work(self) -> Saved:
        """The commit of the run's work, if that is still what passed."""
        run = self._run
        tree = await to_thread.run_sync(self._worktree.resolved_tree)
        if tree == self._snapshot.passed_tree:
            work = await save_resolved_work(self._store, run, self._worktree, "Edits")
            if work.tree == tree:
                return work
        raise HarnessError(
            ErrorCode.STALE,
            f"The evidence of run {run.id} is stale: its work has changed since it was checked. Nothing was merged.",
            f"Check it again with `hctl verify {run.id}`.",
        )

    async def _find_target(self) -> Target:
        branch = self._request.into or await self._store.read(lambda db: _default_branch(db, self._run))
        return await to_thread.run_sync(landing.find_target, self._project_git, self._run, branch)

    async def _remark_on_earlier_merge(self, target: Target) -> None:
        run = self._run
        search = ("rev-list", "-1", "-F", f"--grep=Harness-Run: {run.id}", f"{run.base}..{target.commit}")
        earlier = await to_thread.run_sync(self._project_git.maybe, *search)
        if earlier:
            self._request.say(f"{target.name} has had this run merged before, as {earlier[:8]}")

    async def _evidence_for(self, tree: str) -> list[Evidence]:
        recorded = await self._store.read(lambda db: evidence.list_recorded(db, self._run.id))
        return evidence.latest_for_tree(self._snapshot, recorded, tree)

    async def _prove(self, merged: Saved, target: Target) -> list[Evidence]:
        """Return the evidence that the merged tree passes. The checks are run if there is none yet."""
        run = self._run
        say = self._request.say
        results = await self._evidence_for(merged.tree)
        if evidence.proves(results):
            return results
        say(await to_thread.run_sync(self._why_it_is_checked, target))
        client_env = await to_thread.run_sync(client_env_for, run.checkout, self._request.env)
        await check_merged_commit(
            self._store, self._merger.workspaces, self._snapshot, client_env, merged, target.commit, say
        )
        results = await self._evidence_for(merged.tree)
        for result in results:
            say(evidence.summarize(result))
        for result in results:
            if result.status == "failed":
                raise HarnessError(
                    ErrorCode.CHECKS_FAILED,
                    f"Merged with {target.name}, the work fails the check `{result.check}`. Nothing was merged.\n"
                    f"{result.excerpt or ''}".strip(),
                    f"Run `git merge {target.branch or target.commit}` in {self._worktree.path}. Then run "
                    f"`hctl verify {run.id}` and, to have the agent repair it, `hctl resume {run.id}`.",
                )
        return results

    def _why_it_is_checked(self, target: Target) -> str:
        if target.commit == self._run.base_parent:
            return "You have dropped some of the included changes, so the tree without them is checked first"
        if self._holds_base(target):
            return f"{target.name} has moved, so the merged tree is checked first"
        return f"{target.name} does not hold the run's base. Only the run's own change is merged, and checked first"

    def _holds_base(self, target: Target) -> bool:
        return self._project_git.is_ancestor(self._run.base_parent or self._run.base, target.commit)

    async def _land(
        self, commit: Commit, work: Saved, merged: Saved, target: Target, results: list[Evidence]
    ) -> None:
        run = self._run
        tree = merged.tree
        decisions = await self._store.read(lambda db: approvals.list_for_tree(db, self._snapshot, work.tree))
        approved = [approval for approval in decisions if approval.status == "approved" and approval.findings]
        new_commit = await self._make_commit(work, merged, target, results, approved)

        def intend_merge(db: Transaction) -> None:
            _require_mergeable(records.get(db, run.id))
            records.update(db, run.id, landing=new_commit, target=target.branch and Verbatim(target.branch))
            summary = f"Landing {new_commit[:8]} on {target.name}"
            records.record_event(db, run.id, "merge.intended", summary, commit=new_commit, tree=tree)

        def complete_merge(db: Transaction) -> str:
            _record_landed(db, run.id, Saved(new_commit, tree))
            return run.id

        await anyio.lowlevel.checkpoint_if_cancelled()
        async with AsyncExitStack() as stack:
            if self._snapshot.goes_on_after_merge:
                run_envs = self._merger.run_envs
                client_env = await run_envs.renewed(run, self._request.env)
                await stack.enter_async_context(run_envs.saving(run.id, client_env))
            stack.enter_context(anyio.CancelScope(shield=True))
            await self._store.write(intend_merge)
            try:
                await to_thread.run_sync(landing.land, self._project_git, run, target, new_commit)
            except Exception:
                await self._merger.settle_landing(run.id)
                raise
            await commit(complete_merge)

    async def _make_commit(
        self, work: Saved, merged: Saved, target: Target, results: list[Evidence], approved: list[Approval]
    ) -> str:
        git = self._project_git
        if merged.tree == await to_thread.run_sync(git.tree_of, target.commit):
            return target.commit
        parents = [target.commit]
        if self._request.keep_commits:
            if not await to_thread.run_sync(self._holds_base, target):
                raise HarnessError(
                    ErrorCode.CONFLICT,
                    f"{target.name} does not hold the run's base, so the run's commits would bring others with them.",
                    "Merge without --keep-commits.",
                )
            parents.append(work.commit)
        message = (self._request.message or "").strip()
        if message:
            message += "\n"
        else:
            subjects = await to_thread.run_sync(git.subjects, target.commit, _SUBJECTS_FOR_STYLE)
            message = commit_message(self._snapshot, results, approved, merged.tree, subjects)
        message = await self._as_the_hook_leaves_it(message, merged, target)
        return await to_thread.run_sync(
            landing.commit_as_user, git, self._run, target, merged.tree, parents, message
        )

    async def _as_the_hook_leaves_it(self, message: str, merged: Saved, target: Target) -> str:
        run = self._run
        request = self._request
        # An attached run's agent may have committed to the target.
        trusted = run.base if run.is_attached else target.commit
        hooks = LandingHooks(
            self._store, self._merger.workspaces, self._snapshot, request.env, trusted, request.say
        )
        staging = Staging(commit=merged.commit, head=target.commit, branch=target.branch)
        way_on = f'Give another with `hctl merge {run.id} --message "TEXT"`'
        return await hooks.commit_message(message, staging, way_on)


def _default_branch(db: Reader, run: RunRecord) -> str | None:
    """The branch that a run lands on unless told otherwise. That of another run stands for where that run lands."""
    branch = run.target
    for _ in range(_MAX_STACKED_RUNS):
        below = records.on_branch(db, run.git_dir, branch)
        if below is None:
            break
        if not below.merged_commit and below.state not in states.FINAL:
            raise HarnessError(
                ErrorCode.CONFLICT,
                f"Run {run.id} builds on run {below.id}, which is not merged. Nothing was merged.",
                f"Merge that first: `hctl merge {below.id}`. Or make this run part of it: "
                f"`hctl merge {run.id} --into {below.branch}`.",
            )
        branch = below.target
    return branch


def _require_mergeable(run: RunRecord) -> None:
    if run.state != RunState.READY_FOR_QA or run.is_publishing:
        raise transitions.wrong_state(run, "merge")
    if run.merged_commit:
        message = f"Run {run.id} is merged already, as {run.merged_commit[:8]}."
        raise HarnessError(
            ErrorCode.CONFLICT, message, f"It waits for your verdict on QA: see `hctl show {run.id}`."
        )


def _record_landed(db: Transaction, run_id: str, landed: Saved) -> None:
    """Record the merge. A person who merges a run has thereby decided its QA."""
    snapshot = records.load(db, run_id)
    for name in snapshot.workflow.qa_phases:
        if snapshot.progress.is_gated(name):
            gates.grant(db, snapshot, gates.request(db, snapshot, name), approvals.QA)
    target = snapshot.run.target or "the detached HEAD"
    closing.record_merge(db, run_id, landed, f"Merged into {target} as {landed.commit[:8]}.")
