"""`hctl merge`: lands a run, but only a tree that has passed the checks."""

from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass

import anyio
from anyio import to_thread

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.projects import Evidence
from harness_protocol.runs import Approval, RunState
from harnessd.git.repository import Saved
from harnessd.runs.commands import steering
from harnessd.runs.merge import landing
from harnessd.runs.merge.landing import Target
from harnessd.runs.phases.commit_checks import check_merged_commit
from harnessd.runs.services import Services
from harnessd.runs.state import approvals, client_envs, closing, evidence, records, signoffs, transitions
from harnessd.runs.state.records import RunRecord, RunSnapshot
from harnessd.runs.worktrees.saving import save_resolved_work
from harnessd.store.transaction import Commit, Reader, Transaction, Verbatim
from harnessd.workflow import states

_MAX_TARGET_MOVES = 3
_MAX_STACKED_RUNS = 1000


@dataclass(frozen=True)
class MergeOptions:
    env: Mapping[str, str]
    into: str | None
    message: str | None
    keep_commits: bool


async def merge(
    services: Services, commit: Commit, run_id: str, options: MergeOptions, say: Callable[[str], None]
) -> str:
    run = await services.store.read(lambda db: records.get(db, run_id))
    if not _is_merged(run):
        # Before the lock too, which a working run holds for as long as it works.
        _require_mergeable(run)
        with services.activities.interruptible(run_id):
            async with services.locks.hold(("merge", run.project)), services.locks.hold(run_id):
                await resolve_landing(services, run_id)
                snapshot = await services.store.read(lambda db: records.load(db, run_id))
                if not _is_merged(snapshot.run):
                    await _Merge(services, commit, snapshot, options, say).perform()
        run = await services.store.read(lambda db: records.get(db, run_id))
        if not run.merged_commit:
            raise transitions.wrong_state(run, "merge")
    await _require_held(services, run, options)
    await steering.settled(services, run_id)
    return run_id


async def _require_held(services: Services, run: RunRecord, options: MergeOptions) -> None:
    """Success means that the branch holds the work, also for a run that was merged earlier, or elsewhere."""
    branch = options.into or run.target
    # A pull request is merged on the remote, which the user may not have pulled yet.
    if not branch or not run.merged_commit or (run.pull and not options.into):
        return
    if not await to_thread.run_sync(landing.holds_run, services.git(run.project, options.env), run, branch):
        raise HarnessError(
            ErrorCode.CONFLICT,
            f"Run {run.id} was merged into {run.target or 'a detached HEAD'} as {run.merged_commit[:8]}, "
            f"which {branch} does not hold. Nothing was merged.",
            f"To have it there, run `git cherry-pick {run.merged_commit[:12]}` on {branch}.",
        )


def _destination(db: Reader, run: RunRecord) -> str | None:
    """The branch that a run lands on unless told otherwise. That of another run stands for where that run lands."""
    branch = run.target
    for _ in range(_MAX_STACKED_RUNS):
        below = records.on_branch(db, run.project, branch)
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


async def recover(services: Services) -> None:
    for row in await services.store.read(lambda db: db.rows("SELECT id FROM runs WHERE landing IS NOT NULL")):
        await resolve_landing(services, row["id"])


async def resolve_landing(services: Services, run_id: str) -> None:
    """Settle a merge that was cut short. The target either has its commit, or was never touched."""
    run = await services.store.read(lambda db: records.get(db, run_id))
    if (intended := run.landing) is None:
        return
    project = services.worktree(run).project
    tree = await to_thread.run_sync(
        lambda: project.tree_of(intended) if landing.has_landed(project, run, intended) else None
    )

    def resolve_merge(db: Transaction) -> None:
        if tree:
            _complete(db, run_id, Saved(intended, tree))
        else:
            records.update(db, run_id, landing=None)
            records.record_event(db, run_id, "merge.abandoned", "The merge did not land; nothing was changed")

    await services.store.write(resolve_merge)


def _is_merged(run: RunRecord) -> bool:
    return run.state in (RunState.COMPLETE, RunState.PRODUCTION_VALIDATING)


def _require_mergeable(run: RunRecord) -> None:
    if run.state != RunState.READY_FOR_QA or run.is_publishing:
        raise transitions.wrong_state(run, "merge")
    if run.merged_commit:
        message = f"Run {run.id} is merged already, as {run.merged_commit[:8]}."
        raise HarnessError(
            ErrorCode.CONFLICT, message, f"It waits for your verdict on QA: see `hctl show {run.id}`."
        )


def _complete(db: Transaction, run_id: str, landed: Saved) -> None:
    """A person who merges a run has decided its QA."""
    snapshot = records.load(db, run_id)
    for name in filter(snapshot.progress.is_gated, snapshot.workflow.of_kind("qa")):
        signoffs.grant(db, snapshot, signoffs.request(db, snapshot, name), approvals.QA)
    target = snapshot.run.target or "the detached HEAD"
    closing.record_merge(db, run_id, landed, f"Merged into {target} as {landed.commit[:8]}.")


class _Merge:
    def __init__(
        self,
        services: Services,
        commit: Commit,
        snapshot: RunSnapshot,
        options: MergeOptions,
        say: Callable[[str], None],
    ) -> None:
        self._services = services
        self._commit = commit
        self._dossier = snapshot
        self._run: RunRecord = snapshot.run
        self._options = options
        self._say = say
        self._worktree = services.worktree(snapshot.run)
        self._project = services.git(snapshot.run.project, options.env)

    async def perform(self) -> None:
        run = self._run
        _require_mergeable(run)
        work = await self._proved_work()
        target = await self._find_target()
        search = ("rev-list", "-1", "-F", f"--grep=Harness-Run: {run.id}", f"{run.base}..{target.commit}")
        if earlier := await to_thread.run_sync(self._project.maybe, *search):
            self._say(f"{target.name} has had this run merged before, as {earlier[:8]}")
        for _ in range(_MAX_TARGET_MOVES):
            merged = await to_thread.run_sync(
                landing.merged, self._project, run, work, target, self._worktree.path
            )
            await to_thread.run_sync(landing.uncommitted_overlap, self._project, run, target, merged.tree)
            results = await self._prove(merged, target)
            checked, target = target, await self._find_target()
            if target == checked:
                return await self._land(work, merged.tree, target, results)
        raise HarnessError(
            ErrorCode.CONFLICT,
            f"{target.name} moved each time that the merged tree was being checked. Nothing was merged.",
            f"Run `hctl merge {run.id}` again when it is still.",
        )

    async def _find_target(self) -> Target:
        branch = self._options.into or await self._services.store.read(lambda db: _destination(db, self._run))
        return await to_thread.run_sync(landing.find_target, self._project, self._run, branch)

    async def _standing(self, tree: str) -> list[Evidence]:
        recorded = await self._services.store.read(lambda db: evidence.of_run(db, self._run.id))
        return evidence.standing(self._dossier, recorded, tree)

    async def _proved_work(self) -> Saved:
        run = self._run
        tree = await to_thread.run_sync(self._worktree.resolved_tree)
        if tree == self._dossier.passed_tree:
            work = await save_resolved_work(self._services.store, run, self._worktree, "Edits")
            if work.tree == tree:
                return work
        raise HarnessError(
            ErrorCode.STALE,
            f"The evidence of run {run.id} is stale: its work has changed since it was checked. Nothing was merged.",
            f"Check it again with `hctl verify {run.id}`.",
        )

    async def _prove(self, merged: Saved, target: Target) -> list[Evidence]:
        services, snapshot, run = self._services, self._dossier, self._run
        if evidence.proves(results := await self._standing(merged.tree)):
            return results
        if target.commit == run.base_parent:
            self._say(
                "You have dropped some of the included changes, so the tree without them is checked first"
            )
        elif await to_thread.run_sync(self._project.is_ancestor, run.base_parent or run.base, target.commit):
            self._say(f"{target.name} has moved, so the merged tree is checked first")
        else:
            self._say(
                f"{target.name} does not hold the run's base. Only the run's own change is merged, and checked first"
            )
        client_env = await to_thread.run_sync(client_envs.client_env_for, run.checkout, self._options.env)
        await check_merged_commit(
            services.store, services.workspaces, snapshot, client_env, merged, self._say
        )
        results = await self._standing(merged.tree)
        for result in results:
            self._say(evidence.summary(result))
        if failure := next((result for result in results if result.status == "failed"), None):
            raise HarnessError(
                ErrorCode.CHECKS_FAILED,
                f"Merged with {target.name}, the work fails the check `{failure.check}`. Nothing was merged.\n"
                f"{failure.excerpt or ''}".strip(),
                f"Run `git merge {target.branch or target.commit}` in {self._worktree.path}. Then run "
                f"`hctl verify {run.id}` and, to have the agent repair it, `hctl resume {run.id}`.",
            )
        return results

    async def _land(self, work: Saved, tree: str, target: Target, results: list[Evidence]) -> None:
        run, services = self._run, self._services
        decisions = await services.store.read(lambda db: approvals.as_of(db, self._dossier, work.tree))
        approved = [approval for approval in decisions if approval.status == "approved" and approval.findings]
        new = await to_thread.run_sync(self._make_commit, work, tree, target, results, approved)

        def intend_merge(db: Transaction) -> None:
            _require_mergeable(records.get(db, run.id))
            records.update(db, run.id, landing=new, target=target.branch and Verbatim(target.branch))
            records.record_event(
                db, run.id, "merge.intended", f"Landing {new[:8]} on {target.name}", commit=new, tree=tree
            )

        def complete_merge(db: Transaction) -> str:
            _complete(db, run.id, Saved(new, tree))
            return run.id

        await anyio.lowlevel.checkpoint_if_cancelled()
        async with AsyncExitStack() as stack:
            # Production checks and the tracker come after the merge.
            if run.issue or run.pull or self._dossier.workflow.of_kind("production"):
                client_env = await client_envs.successor(services, run, self._options.env)
                await stack.enter_async_context(client_envs.lending(services, run.id, client_env))
            stack.enter_context(anyio.CancelScope(shield=True))
            await services.store.write(intend_merge)
            try:
                await to_thread.run_sync(landing.land, self._project, run, target, new)
            except Exception:
                await resolve_landing(services, run.id)
                raise
            await self._commit(complete_merge)

    def _make_commit(
        self, work: Saved, tree: str, target: Target, results: list[Evidence], approved: list[Approval]
    ) -> str:
        run, project, options = self._run, self._project, self._options
        if tree == project.tree_of(target.commit):
            return target.commit
        if options.keep_commits and not project.is_ancestor(run.base_parent or run.base, target.commit):
            raise HarnessError(
                ErrorCode.CONFLICT,
                f"{target.name} does not hold the run's base, so the run's commits would bring others with them.",
                "Merge without --keep-commits.",
            )
        parents = [target.commit, work.commit] if options.keep_commits else [target.commit]
        chosen = (options.message or "").strip()
        message = (
            f"{chosen}\n"
            if chosen
            else landing.commit_message(run, self._dossier.contract, results, approved, tree)
        )
        return landing.commit_as_user(project, run, target, tree, parents, message)
