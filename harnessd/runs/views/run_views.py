"""Shows, lists, diffs and waits for runs. It joins what is stored with the worktree as it is now."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from anyio import to_thread

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import Diff, Run, RunState
from harnessd.runs.merge import admission
from harnessd.runs.merge.standing import Standing, Standings
from harnessd.runs.state import parent_work, records
from harnessd.runs.state.activity import RunActivity
from harnessd.runs.state.snapshot import RunRecord, RunSnapshot
from harnessd.runs.views import receipt
from harnessd.runs.worktrees import work_diff
from harnessd.runs.worktrees.worktree import Worktree
from harnessd.runs.worktrees.worktrees import Worktrees
from harnessd.store.database import Store


@dataclass(frozen=True)
class RunViews:
    """The read-only commands on runs."""

    store: Store
    worktrees: Worktrees
    activity: RunActivity
    standings: Standings = field(default_factory=Standings)

    async def show(self, run_id: str, *, brief: bool = False) -> Run:
        """A run's receipt. A `brief` one cuts long texts, and reads the worktree only if a pass depends on that."""
        stored = await self.store.read(lambda db: receipt.read(db, run_id, brief=brief))
        return await self._build(stored, brief=brief)

    async def show_briefly(self, run_ids: Sequence[str]) -> list[Run]:
        """The brief receipts of many runs, which are read at one moment."""
        stored = await self.store.read(lambda db: [receipt.read(db, each, brief=True) for each in run_ids])
        return [await self._build(each, brief=True) for each in stored]

    async def _build(self, stored: receipt.StoredRun, *, brief: bool) -> Run:
        snapshot = stored.snapshot
        run = snapshot.run
        tree: str | None = run.merged_tree or run.tree
        problem = None
        shows_evidence = stored.evidence and not brief and not run.merged_commit
        if shows_evidence or receipt.rests_on_a_pass(snapshot):
            tree, problem = await self.worktrees.look(run, lambda worktree: _present_tree(worktree, snapshot))
        folder = None
        # A lone run that waits only for a slot names the folder that it is about to have.
        if run.has_begun or run.takeover_tree or not (run.hold or run.batch or run.resumes_at):
            folder = await to_thread.run_sync(self._folder_of, run)
        view = receipt.build(stored, tree, folder, self.activity.queued.get(run.id))
        if run.state == RunState.READY_FOR_QA and not run.merged_commit:
            # Without its parents' work, the target says nothing of whether a run's own change fits.
            unlanded = await self.store.read(lambda db: parent_work.unlanded_parents(db, run.id))
            if not unlanded:
                receipt.add_standing(view, await self._standing(run))
            elif view.outcome == "proved" and view.hint == run.hint:
                view.hint = (
                    f"Review it with `hctl diff {run.id}`. It lands after what it is built on: "
                    f"`hctl merge {' '.join(unlanded)} {run.id}`."
                )
        if problem:
            receipt.mark_unproved(view, problem.message, problem.hint)
        if brief:
            receipt.shorten(view)
        return view

    async def listing(self, git_dir: Path | None, limit: int) -> list[Run]:
        """The latest runs of one project or of all, in brief."""
        run_ids = await self.store.read(lambda db: records.ids(db, git_dir=git_dir, limit=limit))
        return await self.show_briefly(run_ids)

    async def is_working(self, run_id: str) -> bool:
        return (await self.store.read(lambda db: records.get(db, run_id))).is_working

    async def wait(self, run_id: str) -> Run:
        """Return a run's receipt once it has stopped."""
        with self.activity.following(run_id):
            while True:
                changed = self.activity.changed.upcoming()
                if not await self.is_working(run_id):
                    view = await self.show(run_id)
                    if view.outcome != "working":
                        return view
                await changed.wait()

    async def diff(self, run_id: str, of_tree: str | None = None) -> Diff:
        """What a run has changed: in `of_tree`, or else in its work as it is now."""
        run = await self.store.read(lambda db: records.get(db, run_id))
        return await self.worktrees.git_runner.interactive.run(
            lambda: work_diff.diff_work(self.worktrees, run, of_tree)
        )

    async def _standing(self, run: RunRecord) -> Standing:
        branch = await self.store.read(lambda db: admission.default_branch(db, run))
        # What an attached run's agent commits is on the target already.
        if branch is None or run.is_attached:
            return Standing()
        return await self.worktrees.look(
            run, lambda worktree: self.standings.of(worktree.project_git, run, branch)
        )

    def _folder_of(self, run: RunRecord) -> str | None:
        if run.worktree_removed:
            return None
        if run.is_attached:
            return run.root
        return str(self.worktrees.folders.worktree(run.id))


def _present_tree(worktree: Worktree, snapshot: RunSnapshot) -> tuple[str | None, HarnessError | None]:
    """The tree of a run's work, if it can be read, and what keeps it from being landed as it is."""
    try:
        tree = worktree.present_tree()
        if receipt.rests_on_a_pass(snapshot):
            return tree, worktree.unfinished_operation()
    except HarnessError as error:
        if error.code != ErrorCode.GIT_FAILED:
            raise
        error.message = f"The work cannot be read: {error.message}"
        return None, error
    return tree, None
