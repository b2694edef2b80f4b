"""Moves a target to a tree that has passed, with one commit for each run.

The commits are recorded as the runs' `landing` before the branch is moved, and the branch moves once, to the last.
So after a crash `settle` can see whether the branch has them, and finish or abandon the merge of all alike.
"""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass

import anyio
from anyio import to_thread

from harnessd.git.repository import Git, Saved
from harnessd.runs.merge import landing
from harnessd.runs.merge.commit_message import commit_message
from harnessd.runs.merge.landing import Target
from harnessd.runs.phases.git_hooks import LandingHooks
from harnessd.runs.state import approvals, closing, evidence, gates, merge_queue, records
from harnessd.runs.state.merge_queue import QueueEntry
from harnessd.runs.state.snapshot import RunRecord, RunSnapshot
from harnessd.runs.worktrees.worktrees import Worktrees
from harnessd.store.database import Store
from harnessd.store.transaction import Reader, Transaction, Verbatim
from harnessd.workspace.client_env import ClientEnv
from harnessd.workspace.git_hooks import Staging
from harnessd.workspace.workspaces import Workspaces

_SUBJECTS_FOR_STYLE = 30


@dataclass(frozen=True)
class Arrival:
    """A run that is lined up to land. `merged` holds the target, the work of the runs before it, and its own."""

    entry: QueueEntry
    snapshot: RunSnapshot
    client_env: ClientEnv
    project_git: Git
    work: Saved
    merged: Saved

    @property
    def run(self) -> RunRecord:
        return self.snapshot.run

    def is_current(self, db: Reader) -> bool:
        """Whether the run and its entry are still as they were when it was lined up."""
        run = records.get(db, self.run.id)
        entry = merge_queue.find(db, self.run.id)
        if entry is None or entry.status not in ("queued", "waiting") or entry.branch != self.entry.branch:
            return False
        return (run.state, run.contract_hash, run.head) == (
            self.run.state,
            self.run.contract_hash,
            self.work.commit,
        )


@dataclass(frozen=True)
class Lander:
    """Makes the commits of a merge, and lands them."""

    store: Store
    worktrees: Worktrees
    workspaces: Workspaces

    async def make_commit(self, arrival: Arrival, target: Target, parent: str, checked_tree: str) -> str:
        """Make a run's commit on `parent`, as the user. Return `parent` itself if that has the run's work already."""
        git = arrival.project_git
        snapshot = arrival.snapshot
        tree = arrival.merged.tree
        if tree == await to_thread.run_sync(git.tree_of, parent):
            return parent
        message = (arrival.client_env.commit_message or "").strip()
        if message and not arrival.entry.is_automatic:
            message += "\n"
        else:
            recorded = await self.store.read(lambda db: evidence.list_recorded(db, snapshot.run.id))
            decisions = await self.store.read(
                lambda db: approvals.list_for_tree(db, snapshot, arrival.work.tree)
            )
            approved = [
                approval for approval in decisions if approval.status == "approved" and approval.findings
            ]
            results = evidence.latest_for_tree(snapshot, recorded, checked_tree)
            subjects = await to_thread.run_sync(git.subjects, target.commit, _SUBJECTS_FOR_STYLE)
            message = commit_message(snapshot, results, approved, checked_tree, subjects)
        message = await self._as_the_hook_leaves_it(message, arrival, target, parent)
        parents = [parent]
        if arrival.entry.keep_commits:
            parents.append(arrival.work.commit)
        return await to_thread.run_sync(
            landing.commit_as_user, git, arrival.run, target, tree, parents, message
        )

    async def _as_the_hook_leaves_it(
        self, message: str, arrival: Arrival, target: Target, parent: str
    ) -> str:
        run = arrival.run
        # An attached run's agent may have committed to the target.
        trusted = run.base if run.is_attached else target.commit
        hooks = LandingHooks(self.store, self.workspaces, arrival.snapshot, arrival.client_env.env, trusted)
        staging = Staging(commit=arrival.merged.commit, head=parent, branch=target.branch)
        way_on = f'Give another with `hctl merge {run.id} --message "TEXT"`'
        return await hooks.commit_message(message, staging, way_on)

    async def land(self, arrivals: Sequence[Arrival], commits: Sequence[str], target: Target) -> bool:
        """Move the target to the last of the runs' commits. Return False if a person has changed one of the runs."""
        last = arrivals[-1]
        run_ids = [arrival.run.id for arrival in arrivals]

        def intend_merge(db: Transaction) -> bool:
            if not all(arrival.is_current(db) for arrival in arrivals):
                return False
            for arrival, commit in zip(arrivals, commits, strict=True):
                run_id = arrival.run.id
                records.update(db, run_id, landing=commit, target=target.branch and Verbatim(target.branch))
                merge_queue.mark_checked(db, run_id, last.merged.tree)
                summary = f"Landing {commit[:8]} on {target.name}"
                records.record_event(
                    db, run_id, "merge.intended", summary, commit=commit, tree=arrival.merged.tree
                )
            return True

        def complete_merge(db: Transaction) -> None:
            for run_id, commit in zip(run_ids, commits, strict=True):
                _record_landed(db, run_id, Saved(commit, last.merged.tree))

        async with AsyncExitStack() as stack:
            for run_id in run_ids:
                await stack.enter_async_context(self.worktrees.lock(run_id))
            stack.enter_context(anyio.CancelScope(shield=True))
            if not await self.store.write(intend_merge):
                return False
            try:
                await to_thread.run_sync(landing.land, last.project_git, last.run, target, commits[-1])
            except Exception:
                await self.settle(run_ids)
                raise
            await self.store.write(complete_merge)
        return True

    async def recover(self) -> None:
        """At start-up, settle the merges that the last daemon left unfinished."""
        await self.settle(await self.store.read(records.ids_being_merged))

    async def settle(self, run_ids: Sequence[str]) -> None:
        """Settle a merge that was cut short. The target either has a run's commit, or was never touched."""
        runs = await self.store.read(lambda db: [records.get(db, run_id) for run_id in run_ids])
        landed = await to_thread.run_sync(lambda: [self._find_landed(run) for run in runs])

        def resolve_merge(db: Transaction) -> None:
            for run, commit in zip(runs, landed, strict=True):
                entry = merge_queue.find(db, run.id)
                if commit and entry and entry.checked_tree:
                    _record_landed(db, run.id, Saved(commit.commit, entry.checked_tree))
                elif commit:
                    _record_landed(db, run.id, commit)
                else:
                    records.update(db, run.id, landing=None)
                    records.record_event(
                        db, run.id, "merge.abandoned", "The merge did not land; nothing was changed"
                    )

        if runs:
            await self.store.write(resolve_merge)

    def _find_landed(self, run: RunRecord) -> Saved | None:
        project_git = self.worktrees.of(run).project_git
        if run.landing and landing.has_landed(project_git, run, run.landing):
            return Saved(run.landing, project_git.tree_of(run.landing))
        return None


def _record_landed(db: Transaction, run_id: str, landed: Saved) -> None:
    """Record the merge. A person who merges a run has thereby decided its QA."""
    snapshot = records.load(db, run_id)
    for name in snapshot.workflow.qa_phases:
        if snapshot.progress.is_gated(name):
            gates.grant(db, snapshot, gates.request(db, snapshot, name), approvals.QA)
    target = snapshot.run.target or "the detached HEAD"
    closing.record_merge(db, run_id, landed, f"Merged into {target} as {landed.commit[:8]}.")
