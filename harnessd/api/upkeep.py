"""Handlers of outbox.*, backup, erase and gc."""

from functools import partial
from pathlib import Path

import anyio

from harness_protocol.erasing import Erased, EraseValue
from harness_protocol.upkeep import (
    BackUp,
    Backup,
    Collected,
    CollectGarbage,
    DropJob,
    Job,
    Jobs,
    ListJobs,
    RetryJob,
)
from harnessd.api.context import Context
from harnessd.memory.erasure import IndexEraser
from harnessd.memory.spool import Spool
from harnessd.runs.commands.gc import collect_garbage
from harnessd.runs.state import transitions
from harnessd.runs.state.client_envs import RunEnvs
from harnessd.runs.worktrees.worktrees import Worktrees
from harnessd.store.transaction import Transaction
from harnessd.upkeep import reserve, value_erasure
from harnessd.upkeep.backup_erasure import BackupEditor
from harnessd.work import outbox


async def ls(context: Context, call: ListJobs) -> Jobs:
    jobs = await context.daemon.store.read(lambda db: outbox.jobs(db, call.state, call.after, call.limit))
    return Jobs(jobs=jobs)


async def retry(context: Context, call: RetryJob) -> Job:
    return await context.once(call, Job, lambda commit: commit(partial(outbox.retry, job_id=call.id)))


async def drop(context: Context, call: DropJob) -> Job:
    """Give up a quarantined job. Its run may then no longer need the client's environment."""

    def drop_job(db: Transaction) -> Job:
        job = outbox.drop(db, call.id)
        if job.run:
            transitions.release_client_env(db, job.run)
        return job

    return await context.once(call, Job, lambda commit: commit(drop_job))


async def gc(context: Context, call: CollectGarbage) -> Collected:
    """Free the disk of what is no longer needed."""
    state = context.daemon.folders.state
    # Saving a run's work, and recording that its worktree is gone, take room before any is freed.
    await anyio.to_thread.run_sync(reserve.release_if_full, state)
    collected = await context.once(
        call,
        Collected,
        lambda _: collect_garbage(
            context.daemon.store,
            context.daemon.part(Worktrees),
            context.daemon.part(IndexEraser),
            context.daemon.bulk,
            dry_run=call.dry_run,
        ),
    )
    await anyio.to_thread.run_sync(reserve.refill, state)
    return collected


async def erase(context: Context, call: EraseValue) -> Erased:
    """Mask a value wherever it is stored. The spool goes first, since it may hold the value too."""
    daemon = context.daemon
    await daemon.part(Spool).drain()
    return await value_erasure.erase(
        daemon.store,
        daemon.folders,
        daemon.part(RunEnvs).files,
        daemon.part(BackupEditor),
        daemon.part(IndexEraser),
        call.value,
    )


async def back_up(context: Context, call: BackUp) -> Backup:
    daemon = context.daemon
    path = Path(await anyio.Path(call.path).resolve())
    return await context.once(call, Backup, lambda _: daemon.bulk.run(partial(daemon.store.back_up, path)))


HANDLERS = (ls, retry, drop, gc, erase, back_up)
