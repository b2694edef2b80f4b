"""Begins a queued run when its turn has come: it takes its base then, and not when it was asked for."""

from dataclasses import dataclass

from anyio import to_thread

from harnessd.git.repository import Saved
from harnessd.runs.engine import following
from harnessd.runs.engine.following import Family, Intake, Update
from harnessd.runs.state import batches, records, run_queue, usage_limits
from harnessd.runs.state.run_queue import HoldReason
from harnessd.runs.state.snapshot import RunRecord
from harnessd.runs.worktrees import joining
from harnessd.runs.worktrees.worktree import Worktree
from harnessd.runs.worktrees.worktrees import Worktrees
from harnessd.store.database import Store
from harnessd.store.transaction import Transaction
from harnessd.workflow import fallback, planner


@dataclass(frozen=True)
class _Start:
    """Where a run begins. `base` is None if it keeps the one that it has."""

    base: Saved | None
    intake: Intake


@dataclass(frozen=True)
class Beginner:
    """Decides whether a run that has been given a slot can begin, and from which commit."""

    store: Store
    worktrees: Worktrees
    max_worktrees: int

    async def begin(self, run_id: str) -> bool:
        """Return whether the run has begun. If not, it has been held or paused. The caller holds its lock."""
        # A round is repeated only if a parent was proved anew during it.
        while True:
            run = await self.store.read(lambda db: records.get(db, run_id))
            if run.has_begun or run.hold or not run.is_driven:
                return run.has_begun
            await self._try_to_begin(run_id)

    async def _try_to_begin(self, run_id: str) -> None:
        family = await self.store.read(lambda db: following.read_family(db, run_id))
        start = _Start(None, Intake())
        if family.parents or (family.run.batch and not family.entry.is_base_named):
            start = await to_thread.run_sync(lambda: _choose_start(self.worktrees.of(family.run), family))

        def begin_run(db: Transaction) -> None:
            now = following.read_family(db, run_id)
            if now.run.hold or not now.run.is_driven or not now.has_the_same_parents(family):
                return
            wait = batches.over_budget(db, now.run.batch) or self._over_quota(db, now.run)
            if wait:
                run_queue.hold(db, run_id, wait)
            elif not _pause_at_a_limit(db, run_id):
                _record_start(db, now, start)

        await self.store.write(begin_run)

    def _over_quota(self, db: Transaction, run: RunRecord) -> HoldReason | None:
        if records.count_worktrees(db, run.checkout.git_dir) < self.max_worktrees:
            return None
        return HoldReason(
            "quota",
            f"Held: this project has all the worktrees that it may (quotas.worktrees = {self.max_worktrees}).",
            "Merge some runs, or cancel some and run `hctl gc`. This run then begins by itself.",
        )


def _pause_at_a_limit(db: Transaction, run_id: str) -> bool:
    """Pause a run whose first turn no agent could take, before it has a base that would grow old."""
    snapshot = records.load(db, run_id)
    limits = usage_limits.in_force(db, snapshot, db.wall_time)
    phase = planner.phase_of(snapshot.next_step())
    if not limits or not phase or not snapshot.workflow.phase(phase).traits.is_agent_turn:
        return False
    choice = fallback.choose(*snapshot.candidate_agents(phase), limits, db.wall_time)
    if isinstance(choice, str):
        return False
    usage_limits.pause(db, run_id, choice)
    return True


def _choose_start(worktree: Worktree, family: Family) -> _Start:
    """Does blocking I/O."""
    run = family.run
    git = worktree.project_git
    if _has_own_work(worktree, run):
        return _Start(None, following.plan_intake(git, family))
    tip = joining.target_tip(git, family.target)
    commits = joining.commits_of_parents(git, family.parents, tip)
    if not commits and tip and not family.entry.is_base_named:
        commits = [tip]
    if commits in ([], [run.base]):
        return _Start(None, Intake())
    joined = joining.join(git, run.id, commits)
    joining.clear_branch(git, run, joined.base.commit)
    steps = [
        Update(commit, "it comes after that work too", joining.fork_point(git, joined.base.commit, commit))
        for commit in joined.conflicting
    ]
    return _Start(joined.base, Intake(steps, is_tangled=bool(steps)))


def _has_own_work(worktree: Worktree, run: RunRecord) -> bool:
    """Whether it goes on from an earlier try, or a person has taken it over."""
    if run.head != run.base or worktree.exists or worktree.loan.is_open:
        return True
    return worktree.project_git.commit_of(f"refs/heads/{run.branch}") not in (None, run.head)


def _record_start(db: Transaction, family: Family, start: _Start) -> None:
    run = family.run
    base = start.base
    if base:
        records.update(
            db,
            run.id,
            base=base.commit,
            base_tree=base.tree,
            base_parent=None,
            head=base.commit,
            tree=base.tree,
        )
        source = f"the present tip of {family.target}"
        if family.parents:
            source = f"after {', '.join(parent.id for parent in family.parents)}"
        summary = f"Starting from {base.commit[:8]}, {source}"
        records.record_event(db, run.id, "base.moved", summary, base=base.commit)
    following.record_intake(db, family, start.intake)
    run_queue.mark_begun(db, run.id)
