"""`hctl merge`: puts runs into the merge queue, and follows them until each has landed or stopped."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from anyio import to_thread

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import RunState
from harnessd.git.repository import Git
from harnessd.runs.commands.stopping import wait_until_saved
from harnessd.runs.merge import landing
from harnessd.runs.merge.admission import is_merged, require_mergeable
from harnessd.runs.state import (
    approvals,
    candidates,
    dependencies,
    merge_queue,
    past_events,
    records,
    transitions,
)
from harnessd.runs.state.activity import RunActivity
from harnessd.runs.state.client_envs import RunEnvs
from harnessd.runs.state.snapshot import RunRecord
from harnessd.runs.worktrees.worktrees import Worktrees
from harnessd.store import events
from harnessd.store.database import Store
from harnessd.store.transaction import Commit, Reader, Transaction
from harnessd.work.dispatcher import Dispatcher
from harnessd.work.waiting import Signal
from harnessd.workflow import states

# The events that tell a follower how its merge is going.
_TOLD = ("merge.checking", "check.finished", "checks.queued", "base.moved", "phase.started")
_EVENTS_AT_ONCE = 200


@dataclass(frozen=True)
class MergeRequest:
    """What a client asks of a merge, and how to tell it of the progress."""

    env: Mapping[str, str]
    into: str | None
    message: str | None
    keep_commits: bool
    resolve: bool
    say: Callable[[str], None]


@dataclass(frozen=True)
class MergeCommand:
    """Queues runs for a person, and waits for what becomes of them."""

    store: Store
    worktrees: Worktrees
    run_envs: RunEnvs
    activity: RunActivity
    dispatcher: Dispatcher
    event_appended: Signal

    async def queue(self, commit: Commit, run_ids: Sequence[str], request: MergeRequest) -> list[str]:
        """Queue all at once those of the runs that can be merged. A single one that cannot is an error."""
        for run_id in run_ids:
            await self._wait_while_it_follows(run_id, request)
        runs = await self.store.read(lambda db: [records.get(db, run_id) for run_id in run_ids])
        if len(runs) == 1 and not _is_on_its_way(runs[0]):
            await self.store.read(lambda db: candidates.require_may_land(db, runs[0]))
            require_mergeable(runs[0])
        ready = [run for run in runs if _can_be_queued(run)]
        for run in ready:
            await self._remark_on_earlier_merge(run, request)

        def queue_merge(db: Transaction) -> list[str]:
            for run in ready:
                snapshot = records.load(db, run.id)
                inspection = approvals.find_inspection(db, snapshot.run, snapshot.passed_tree)
                if _can_be_queued(snapshot.run):
                    merge_queue.add(
                        db,
                        run.id,
                        resolves=request.resolve and not run.is_attached,
                        branch=request.into,
                        keep_commits=request.keep_commits,
                        concerns=inspection.concerns if inspection else [],
                    )
            return list(run_ids)

        async with AsyncExitStack() as stack:
            for run in ready:
                client_env = await self.run_envs.renewed(run, request.env)
                client_env.commit_message = request.message
                client_env.detach = False
                await stack.enter_async_context(self.run_envs.saving(run.id, client_env))
            return await commit(queue_merge)

    async def follow(self, run_ids: Sequence[str], after: int, say: Callable[[str], None]) -> None:
        """Tell of the runs' events after a cursor, until none is on its way, and the landed ones are cleared away."""
        with ExitStack() as stack:
            for run_id in run_ids:
                stack.enter_context(self.activity.following(run_id))
            while True:
                appended = self.event_appended.upcoming()
                runs, news, after = await self.store.read(
                    partial(_read_progress, run_ids=run_ids, after=after)
                )
                for line in news:
                    say(line)
                if not any(run.queue_status and run.is_working for run in runs):
                    break
                await appended.wait()
        for run in runs:
            if run.merged_commit:
                await wait_until_saved(self.dispatcher, run.id)

    async def require_landed(self, run_id: str, request: MergeRequest) -> None:
        """Raise unless the branch now holds the run's work."""
        run = await self.store.read(lambda db: records.get(db, run_id))
        entry = await self.store.read(lambda db: merge_queue.find(db, run_id))
        if run.merged_commit:
            project_git = self.worktrees.git_runner.at(run.git_dir, request.env)
            await to_thread.run_sync(_require_on_branch, project_git, run, request.into)
        elif is_merged(run):
            message = f"Run {run.id} needed no change, so there is nothing to merge."
            raise HarnessError(ErrorCode.CONFLICT, message, f"See `hctl show {run.id}`.")
        elif entry and entry.problem:
            raise entry.error
        elif run.state == RunState.READY_FOR_QA and not run.is_publishing:
            message = f"Run {run.id} was taken out of the merge queue. Nothing was merged."
            raise HarnessError(ErrorCode.CONFLICT, message, f"To land it after all: `hctl merge {run.id}`.")
        else:
            error = transitions.wrong_state(run, "merge")
            if entry and run.reason:
                error.message += f" {run.reason}"
            raise error

    async def _wait_while_it_follows(self, run_id: str, request: MergeRequest) -> None:
        """Landing a run sets its children going. One that is merged right after it is waited for, and not refused."""
        before = None
        while True:
            changed = self.activity.changed.upcoming()
            snapshot = await self.store.read(lambda db: records.load(db, run_id))
            if not await self.store.read(lambda db: _is_catching_up(db, run_id)):
                break
            if before is None:
                before = snapshot
                request.say(f"Run {run_id} is taking in the work that it comes after")
            await changed.wait()
        if before and not request.resolve and snapshot.last_turn != before.last_turn:
            raise HarnessError(
                ErrorCode.CONFLICT,
                f"The agent had to change run {run_id} to fit the work that it comes after. Nothing was merged.",
                f"Read that with `hctl show {run_id}`, and merge again.",
            )

    async def _remark_on_earlier_merge(self, run: RunRecord, request: MergeRequest) -> None:
        branch = request.into or run.target
        project_git = self.worktrees.git_runner.at(run.git_dir, request.env)
        search = (
            "rev-list",
            "-1",
            "-F",
            f"--grep=Harness-Run: {run.id}",
            f"{run.base}..refs/heads/{branch}",
            "--",
        )
        earlier = await to_thread.run_sync(project_git.maybe, *search) if branch else None
        if earlier:
            request.say(f"{branch} has had this run merged before, as {earlier[:8]}")


def all_ready(db: Reader, git_dir: Path) -> list[str]:
    """The runs that `--all` means, oldest first. One with a pull request is merged there."""
    among = [RunState.READY_FOR_QA, RunState.VERIFYING, RunState.IMPLEMENTING]
    runs = [records.get(db, run_id) for run_id in reversed(records.ids(db, among, git_dir))]
    ready = [run for run in runs if run.state == RunState.READY_FOR_QA or _is_catching_up(db, run.id)]
    return [run.id for run in ready if not run.merged_commit and not run.pull and not run.is_sidelined]


def _is_catching_up(db: Reader, run_id: str) -> bool:
    """Whether a run was proved, and is at work only to take in its parents' work."""
    run = records.get(db, run_id)
    if run.queue_status or not dependencies.parents(db, run_id):
        return False
    if not run.is_driven:
        return run.state == RunState.READY_FOR_QA and run.is_following
    changes = past_events.payloads(db, run_id, "run.state_changed")
    stops = [change for change in changes if change["state"] not in states.WORKING]
    if not stops:
        return False
    return (stops[-1]["state"], stops[-1]["contract_hash"]) == (RunState.READY_FOR_QA, run.contract_hash)


def withdraw(db: Transaction, run_id: str) -> str:
    """Take a run out of the queue, whether a person or `--land` put it there."""
    run = records.get(db, run_id)
    if run.landing or run.merged_commit:
        raise HarnessError(
            ErrorCode.CONFLICT, f"Run {run.id} has landed already.", f"See `hctl show {run.id}`."
        )
    if run.queue_status:
        merge_queue.withdraw(db, run_id)
    return run_id


def _can_be_queued(run: RunRecord) -> bool:
    return run.state == RunState.READY_FOR_QA and not (
        run.is_publishing or run.merged_commit or run.landing or run.is_sidelined
    )


def _is_on_its_way(run: RunRecord) -> bool:
    """Whether a run has landed, or is in the queue's hands, so that it need only be followed."""
    return is_merged(run) or (run.queue_status is not None and run.is_working)


def _read_progress(db: Reader, run_ids: Sequence[str], after: int) -> tuple[list[RunRecord], list[str], int]:
    """The runs, what there is to tell of them since a cursor, and the new cursor."""
    lines = []
    for run_id in run_ids:
        for event in events.page(db, events.Scope(run_id), after, _EVENTS_AT_ONCE):
            if event.type in _TOLD and event.payload:
                prefix = f"{run_id}: " if len(run_ids) > 1 else ""
                lines.append((event.id, prefix + event.payload["summary"]))
    runs = [records.get(db, run_id) for run_id in run_ids]
    return runs, [line for _, line in sorted(lines)], events.latest_id(db, events.Scope())


def _require_on_branch(project_git: Git, run: RunRecord, into: str | None) -> None:
    """A run that was merged earlier may have gone to another branch than the one that is named now."""
    branch = into or run.target
    # A pull request is merged on the remote, which the user may not have pulled yet.
    if not branch or not run.merged_commit or (run.pull and not into):
        return
    if not landing.holds_run(project_git, run, branch):
        raise HarnessError(
            ErrorCode.CONFLICT,
            f"Run {run.id} was merged into {run.target or 'a detached HEAD'} as {run.merged_commit[:8]}, "
            f"which {branch} does not hold. Nothing was merged.",
            f"To have it there, run `git cherry-pick {run.merged_commit[:12]}` on {branch}.",
        )
