"""Lines up the runs at the front of one target's queue, each merged on top of those before it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from anyio import to_thread

from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.git.repository import Git, Saved
from harnessd.runs.merge import admission, landing
from harnessd.runs.merge.lander import Arrival
from harnessd.runs.merge.landing import Target
from harnessd.runs.merge.merged_tree import DoesNotFit, merge_into_target
from harnessd.runs.state import records
from harnessd.runs.state.merge_queue import QueueEntry
from harnessd.runs.state.snapshot import RunRecord, RunSnapshot
from harnessd.runs.worktrees.saving import save_resolved_work
from harnessd.runs.worktrees.worktree import Worktree
from harnessd.runs.worktrees.worktrees import Worktrees
from harnessd.store.database import Store
from harnessd.workspace.client_env import ClientEnv

_MAX_RUNS_AT_ONCE = 32
# The settings that decide what a run of the checks shows. Runs are checked together only if they agree on them.
_CHECKING_SETTINGS = (
    "checks", "install", "setup", "setup_timeout", "teardown", "copy", "withheld", "pass_env", "hosts",
    "git_hooks",
)  # fmt: skip


@dataclass
class Line:
    """The runs that can land together on `target`, and what keeps others from it."""

    target: Target | None = None
    arrivals: list[Arrival] = field(default_factory=list)
    refused: list[tuple[QueueEntry, HarnessError]] = field(default_factory=list)
    # Those that need an update, and may be given one, with the few words that say why.
    to_update: list[tuple[QueueEntry, str]] = field(default_factory=list)


@dataclass(frozen=True)
class LineBuilder:
    """Builds the line for one target. `updating` are the runs that are being fitted to it."""

    store: Store
    worktrees: Worktrees
    branch: str | None
    updating: Sequence[RunRecord]

    async def build(self, entries: Sequence[QueueEntry], *, one_by_one: bool) -> Line:
        """Line up the first of the entries. Whichever it neither takes nor refuses is left for a later round."""
        line = Line()
        not_fitting = 0
        for entry in entries:
            if len(line.arrivals) + not_fitting == _MAX_RUNS_AT_ONCE or (one_by_one and line.arrivals):
                break
            try:
                await self._consider(line, entry)
            except DoesNotFit as error:
                not_fitting += 1
                # Behind other runs, it is not yet known what it will have to fit.
                if line.arrivals:
                    continue
                if entry.resolves and line.target:
                    line.to_update.append((entry, f"it conflicts with {line.target.name}"))
                else:
                    line.refused.append((entry, error))
            except HarnessError as error:
                line.refused.append((entry, error))
        return line

    async def _consider(self, line: Line, entry: QueueEntry) -> None:
        snapshot = await self.store.read(lambda db: records.load(db, entry.id))
        run = snapshot.run
        admission.require_mergeable(run)
        await self.store.read(partial(admission.require_no_doubt, snapshot=snapshot, entry=entry))
        ahead = [arrival.run.id for arrival in line.arrivals]
        if await self.store.read(lambda db: admission.must_wait_for_parents(db, run, entry, ahead)):
            return
        if line.arrivals and not _can_be_checked_together(line.arrivals[0].snapshot, snapshot):
            return
        # Its landing could make the run at the head conflict a second time.
        must_follow_head = any(set(run.files).intersection(head.files) for head in self.updating)
        if must_follow_head and entry.resolves:
            return
        client_env = await to_thread.run_sync(self._load_client_env, run)
        project_git = self.worktrees.git_runner.at(run.git_dir, client_env.env)
        worktree = await self.worktrees.open(run)
        work = await self._proved_work(snapshot, worktree)
        if line.target is None:
            line.target = await to_thread.run_sync(landing.find_target, project_git, run, self.branch)
        target = line.target
        if entry.fails_on == target.commit and entry.broken_check:
            message = f"{target.name} fails the check `{entry.broken_check}` by itself. Nothing was merged."
            fix = f"Fix {target.name}, or leave that to this run's agent with `hctl update {run.id}`."
            raise landing.NotNow(ErrorCode.CHECKS_FAILED, message, fix)
        if entry.fails_on == target.commit:
            line.to_update.append((entry, f"it fails the checks together with {target.name}"))
            return
        if entry.keep_commits:
            await to_thread.run_sync(_require_base_on_target, project_git, run, target)
        if line.arrivals:
            target = replace(target, commit=line.arrivals[-1].merged.commit)
        merged = await to_thread.run_sync(merge_into_target, project_git, run, work, target, worktree.path)
        await to_thread.run_sync(landing.uncommitted_overlap, project_git, run, target, merged.tree)
        if not must_follow_head:
            line.arrivals.append(Arrival(entry, snapshot, client_env, project_git, work, merged))

    def _load_client_env(self, run: RunRecord) -> ClientEnv:
        client_env = self.worktrees.env_store.load(run.id)
        if client_env is None:
            message = "The environment with which this run was queued is gone. Nothing was merged."
            raise HarnessError(ErrorCode.BLOCKED, message, f"Run `hctl merge {run.id}` again.")
        return client_env

    async def _proved_work(self, snapshot: RunSnapshot, worktree: Worktree) -> Saved:
        """The commit of the run's work, if that is still what passed."""
        run = snapshot.run
        async with self.worktrees.lock(run.id):
            if await to_thread.run_sync(worktree.resolved_tree) == snapshot.passed_tree:
                work = await save_resolved_work(self.store, run, worktree, "Edits")
                if work.tree == snapshot.passed_tree:
                    return work
        raise HarnessError(
            ErrorCode.STALE,
            f"The evidence of run {run.id} is stale: its work has changed since it was checked. Nothing was merged.",
            f"Check it again with `hctl verify {run.id}`.",
        )


def _can_be_checked_together(first: RunSnapshot, second: RunSnapshot) -> bool:
    """A run that holds uncommitted files of the user's lands alone, since its merge takes those over."""
    if any(snapshot.run.base_parent or snapshot.run.is_attached for snapshot in (first, second)):
        return False
    return _checking_settings(first) == _checking_settings(second)


def _checking_settings(snapshot: RunSnapshot) -> list[object]:
    contract = snapshot.contract
    settings = [getattr(contract.config, name) for name in _CHECKING_SETTINGS]
    return [*settings, contract.has_pre_commit, contract.choices.subfolder, snapshot.run.root]


def _require_base_on_target(project_git: Git, run: RunRecord, target: Target) -> None:
    if not project_git.is_ancestor(run.base_parent or run.base, target.commit):
        raise HarnessError(
            ErrorCode.CONFLICT,
            f"{target.name} does not hold the run's base, so the run's commits would bring others with them.",
            "Merge without --keep-commits.",
        )
