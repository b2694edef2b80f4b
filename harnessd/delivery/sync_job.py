"""The outbox job that brings a run's remotes in line with it.

It is told nothing but the run, works out what is owed, does one thing, and schedules itself again. So a job that is
repeated, late or merged with another does no harm.
"""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from harness_protocol.errors import HarnessError
from harness_protocol.runs import RunState
from harnessd.delivery import following, publishing, pull_requests, reconciling, sync_step, tracking
from harnessd.delivery.remotes import Remotes, Unavailable, WaitForRateLimit
from harnessd.delivery.sync_step import SyncStep
from harnessd.delivery.upstream import GitRefused
from harnessd.runs.state import records, transitions
from harnessd.store.transaction import Transaction
from harnessd.work import outbox
from harnessd.work.dispatcher import Completion
from harnessd.work.outbox import Lease
from harnessd.workflow import states
from harnessd.workflow.states import Trigger

_TRIES_OF_GIT = 3
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Delivered:
    """A notice for whoever waits for a publication, which ends with no change of state."""


@dataclass(frozen=True)
class _Later:
    at: float
    news: str | None = None


_Duty = Callable[[SyncStep, Lease], Awaitable[Completion | _Later | None]]


async def deliver(remotes: Remotes, job: Lease) -> Completion:
    services, run_id = remotes.services, str(job.run)
    facts = await services.store.read(lambda db: sync_step.read(db, run_id))
    client_env = services.env_store.load(run_id)
    step = SyncStep(remotes, *facts, client_env.env if client_env else None)
    outcome: Completion | None = None
    waits: list[_Later] = []
    duties: tuple[_Duty, ...] = (_publish, _track, _follow)
    if step.sync_state.is_restored and step.snapshot.run.state == RunState.PAUSED:
        duties = ()
    elif step.sync_state.is_restored and step.draft and step.snapshot.run.state in states.LIVE:
        duties = (_reconcile,)
    for duty in duties:
        result = await _unless_held(duty, step, job)
        if isinstance(result, _Later):
            waits.append(result)
        elif outcome := result:
            break

    def record_delivery(db: Transaction) -> None:
        for wait in waits:
            if wait.news:
                records.record_event(db, run_id, "delivery.delayed", wait.news)
        if outcome:
            outcome(db)
            pull_requests.schedule_sync(db, run_id)
        elif waits:
            pull_requests.schedule_sync(db, run_id, max(0.001, min(wait.at for wait in waits) - db.wall_time))
        transitions.release_client_env(db, run_id)
        db.announce(Delivered())

    return record_delivery


async def _unless_held(duty: _Duty, step: SyncStep, job: Lease) -> Completion | _Later | None:
    try:
        return await duty(step, job)
    except WaitForRateLimit as held:
        return _Later(held.until, str(held) if held.is_news else None)


async def _reconcile(step: SyncStep, job: Lease) -> Completion | None:
    try:
        return await reconciling.reconcile(step)
    except HarnessError as error:
        # Any later change of state tries again.
        return _block(step, error) if step.snapshot.run.state == RunState.READY_FOR_QA else None


async def _publish(step: SyncStep, job: Lease) -> Completion | None:
    run = step.snapshot.run
    if not (run.is_publishing and run.state == RunState.READY_FOR_QA):
        return None
    try:
        return await publishing.publish(step)
    except (HarnessError, Unavailable) as error:
        if isinstance(error, HarnessError) and not (
            isinstance(error, GitRefused) and job.attempts + 1 < _TRIES_OF_GIT
        ):
            return _block(step, error)
        summary = f"{error} It will be tried again."

        def record_delay(db: Transaction) -> None:
            records.record_event(db, run.id, "delivery.delayed", summary)

        await step.remotes.services.store.write(record_delay)
        raise


async def _track(step: SyncStep, job: Lease) -> Completion | None:
    if not tracking.owed(step):
        return None
    try:
        return await tracking.tell(step)
    except HarnessError as error:
        return tracking.give_up(step, f"{error.message} {error.hint}")
    except Unavailable as error:
        if job.attempts + 1 < outbox.MAX_ATTEMPTS:
            raise
        return tracking.give_up(step, str(error))


async def _follow(step: SyncStep, job: Lease) -> Completion | _Later | None:
    sync_state, now = step.sync_state, step.remotes.services.clock.wall()
    if not following.is_followed(step.snapshot) or not sync_state.follow_until:
        return None
    if now > sync_state.follow_until or step.lent is None:
        return _stop_following(step, "The pull request is no longer followed.")
    interval_s = await following.interval_s(step)
    if now < sync_state.look_at <= now + interval_s:
        return _Later(sync_state.look_at)
    try:
        outcome = await following.look(step)
    except (Unavailable, GitRefused) as error:
        # A machine that is offline for a night has nothing to report.
        _log.warning("pull_not_seen", extra={"run": job.run, "error": str(error)})
        outcome = None
    except HarnessError as error:
        return _stop_following(step, f"The pull request cannot be followed. {error.message} {error.hint}")

    def record_look(db: Transaction) -> None:
        step.note(db, look_at=db.wall_time + interval_s)
        if outcome:
            outcome(db)

    return record_look


def _stop_following(step: SyncStep, why: str) -> Completion:
    def stop_following(db: Transaction) -> None:
        step.note(db, follow_until=0.0)
        step.warn(db, f"{why} To follow it again: `hctl pr {step.snapshot.run.id}`.")

    return stop_following


def _block(step: SyncStep, error: HarnessError) -> Completion:
    run_id = step.snapshot.run.id

    def block_publication(db: Transaction) -> None:
        now = records.load(db, run_id)
        if now.run.state == RunState.READY_FOR_QA and now.artifacts == step.snapshot.artifacts:
            transitions.move(db, run_id, Trigger.BLOCK, error.message, error.hint)

    return block_publication
