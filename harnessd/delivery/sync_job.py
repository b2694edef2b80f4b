"""The outbox job that brings a run's remotes in line with it.

It is given only the run's id. It works out what is left to do, does one thing, and schedules itself again.
So a job that is repeated, late or merged with another does no harm.
"""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from anyio import to_thread

from harness_protocol.errors import HarnessError
from harness_protocol.runs import RunState
from harnessd.clock import Clock
from harnessd.config.settings import SettingsFile
from harnessd.config.values import seconds
from harnessd.delivery import (
    following,
    publishing,
    pull_requests,
    reconciling,
    restacking,
    sync_step,
    tracking,
)
from harnessd.delivery.remotes import Remotes, RemoteUnavailable, WaitForRateLimit
from harnessd.delivery.sync_step import SyncStep
from harnessd.delivery.upstream import GitRefused
from harnessd.runs.state import records, transitions
from harnessd.runs.worktrees.worktrees import Worktrees
from harnessd.store.database import Store
from harnessd.store.transaction import Transaction
from harnessd.work import outbox
from harnessd.work.dispatcher import Completion
from harnessd.work.outbox import Lease
from harnessd.workflow import states
from harnessd.workflow.states import Trigger
from harnessd.workspace.workspaces import Workspaces

_MAX_GIT_TRIES = 3
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Delivered:
    """A notice for whoever waits for a publication, which ends with no change of state."""


@dataclass(frozen=True)
class _Later:
    """An action that cannot be taken yet."""

    at: float  # the wall time at which to try again
    notice: str | None = None  # why, if the user has not been told


# One thing that the job may have to do. It returns the write that records it, when to try again, or None if it is
# not needed.
_Action = Callable[[SyncStep, Lease], Awaitable[Completion | _Later | None]]


@dataclass(frozen=True)
class SyncJob:
    """Performs the job `run.deliver`."""

    store: Store
    clock: Clock
    settings_file: SettingsFile
    worktrees: Worktrees
    workspaces: Workspaces
    remotes: Remotes

    async def perform(self, job: Lease) -> Completion:
        """Take the first action that is needed and possible, and return the write that records it."""
        run_id = str(job.run)
        step = await self._load_step(run_id)
        outcome: Completion | None = None
        waits: list[_Later] = []
        for action in self._actions_for(step):
            try:
                result = await action(step, job)
            except WaitForRateLimit as limit:
                result = _Later(limit.until, str(limit) if limit.is_just_reached else None)
            if isinstance(result, _Later):
                waits.append(result)
            elif result:
                outcome = result
                break

        def record_delivery(db: Transaction) -> None:
            for wait in waits:
                if wait.notice:
                    records.record_event(db, run_id, "delivery.delayed", wait.notice)
            if outcome:
                outcome(db)
                pull_requests.schedule_sync(db, run_id)
            elif waits:
                soonest = min(wait.at for wait in waits)
                pull_requests.schedule_sync(db, run_id, max(0.001, soonest - db.wall_time))
            transitions.release_client_env(db, run_id)
            db.announce(Delivered())

        return record_delivery

    async def _load_step(self, run_id: str) -> SyncStep:
        snapshot, sync_state, draft = await self.store.read(lambda db: sync_step.read(db, run_id))
        client_env = await to_thread.run_sync(self.worktrees.env_store.load, run_id)
        return SyncStep(
            self.store,
            self.workspaces,
            self.remotes,
            self.worktrees.git_runner,
            self.worktrees.folders,
            snapshot,
            sync_state,
            draft,
            client_env,
        )

    def _actions_for(self, step: SyncStep) -> list[_Action]:
        """List what may need doing, most urgent first. A run from a backup must first catch up with its remotes."""
        state = step.snapshot.run.state
        if step.sync_state.is_restored:
            if state == RunState.PAUSED:
                return []
            if step.draft and state in states.LIVE:
                return [self._reconcile]
        return [self._publish, self._update_issue, self._restack, self._follow]

    async def _reconcile(self, step: SyncStep, job: Lease) -> Completion | None:
        try:
            return await reconciling.reconcile(step)
        except HarnessError as error:
            if step.snapshot.run.state == RunState.READY_FOR_QA:
                return _block(step, error)
            # Any later change of state tries again.
            return None

    async def _publish(self, step: SyncStep, job: Lease) -> Completion | None:
        """Go on with a publication. A refusal blocks the run, and an outage has the outbox retry the job."""
        run = step.snapshot.run
        if not (run.is_publishing and run.state == RunState.READY_FOR_QA):
            return None
        try:
            return await publishing.publish(step)
        except (HarnessError, RemoteUnavailable) as error:
            may_retry_git = isinstance(error, GitRefused) and job.attempts + 1 < _MAX_GIT_TRIES
            if isinstance(error, HarnessError) and not may_retry_git:
                return _block(step, error)
            summary = f"{error} It will be tried again."

            def record_delay(db: Transaction) -> None:
                records.record_event(db, run.id, "delivery.delayed", summary)

            await self.store.write(record_delay)
            raise

    async def _update_issue(self, step: SyncStep, job: Lease) -> Completion | None:
        if not tracking.next_update(step):
            return None
        try:
            return await tracking.update_issue(step)
        except HarnessError as error:
            return tracking.give_up(step, f"{error.message} {error.hint}")
        except RemoteUnavailable as error:
            if job.attempts + 1 < outbox.MAX_ATTEMPTS:
                raise
            return tracking.give_up(step, str(error))

    async def _restack(self, step: SyncStep, job: Lease) -> Completion | None:
        """Keep a stacked pull request in step with the one below. What fails is tried again with the next poll."""
        try:
            return await restacking.next_step(step)
        except (RemoteUnavailable, HarnessError) as error:
            _log.warning("pull_not_restacked", extra={"run": job.run, "error": str(error)})
            return None

    async def _follow(self, step: SyncStep, job: Lease) -> Completion | _Later | None:
        """Poll the pull request, if that is due."""
        sync_state = step.sync_state
        now = self.clock.wall()
        if not following.is_followed(step.snapshot) or not sync_state.follow_until:
            return None
        if now > sync_state.follow_until or step.client_env is None:
            return _stop_following(step, "The pull request is no longer followed.")
        settings = await to_thread.run_sync(self.settings_file.current)
        interval_s = seconds(settings.remotes.poll)
        if now < sync_state.next_poll_at <= now + interval_s:
            return _Later(sync_state.next_poll_at)
        try:
            outcome = await following.poll(step)
        except (RemoteUnavailable, GitRefused) as error:
            # A machine that is offline for a night has nothing to report.
            _log.warning("pull_not_seen", extra={"run": job.run, "error": str(error)})
            outcome = None
        except HarnessError as error:
            return _stop_following(step, f"The pull request cannot be followed. {error.message} {error.hint}")

        def record_poll(db: Transaction) -> None:
            step.update_state(db, next_poll_at=db.wall_time + interval_s)
            if outcome:
                outcome(db)

        return record_poll


def _stop_following(step: SyncStep, why: str) -> Completion:
    def stop_following(db: Transaction) -> None:
        step.update_state(db, follow_until=0.0)
        step.warn(db, f"{why} To follow it again: `hctl pr {step.snapshot.run.id}`.")

    return stop_following


def _block(step: SyncStep, error: HarnessError) -> Completion:
    """Return the write that blocks the run, unless it has moved on meanwhile."""
    run_id = step.snapshot.run.id

    def block_publication(db: Transaction) -> None:
        latest = records.load(db, run_id)
        if latest.run.state == RunState.READY_FOR_QA and latest.artifacts == step.snapshot.artifacts:
            transitions.move(db, run_id, Trigger.BLOCK, error.message, error.hint)

    return block_publication
