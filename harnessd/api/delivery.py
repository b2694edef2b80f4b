"""Handlers for `run.pr`, `run.export` and `run.import`."""

from functools import partial
from typing import Any

import msgspec

from harness_protocol import delivery as wire
from harness_protocol.remotes import Draft
from harness_protocol.runs import RunRead
from harnessd.api.context import Context
from harnessd.delivery import exports, proposing
from harnessd.runs.state.client_envs import RunEnvs
from harnessd.runs.views.run_views import RunViews
from harnessd.runs.views.selection import RunSelector
from harnessd.runs.worktrees.worktrees import Worktrees
from harnessd.store.transaction import Commit


async def propose(context: Context, call: wire.ProposePullRequest) -> wire.Proposal:
    """Draft a run's pull request, and authorize it if the call gives its digest."""
    daemon = context.daemon

    async def action(commit: Commit) -> Draft:
        run_id = await daemon.part(RunSelector).to_change(
            call.cwd, call.run, "publish", proposing.PROPOSABLE, only=proposing.is_proposable, usage="pr"
        )
        return await proposing.propose(
            daemon.store,
            daemon.part(Worktrees),
            daemon.part(RunEnvs),
            commit,
            run_id,
            call.env,
            call.branch,
            call.digest,
        )

    draft = await context.once(call, Draft, action)
    return await proposing.describe(daemon.store, daemon.part(RunViews), draft)


async def export(context: Context, call: wire.ExportRun) -> dict[str, Any]:
    """Export a run. One that was imported is given back as it came."""
    daemon = context.daemon
    document = await daemon.store.read(lambda db: exports.find_imported(db, call.run))
    if document:
        return document
    run_id = await daemon.part(RunSelector).to_read(call.cwd, call.run)
    return await exports.export(daemon.store, daemon.part(RunViews), run_id)


async def import_(context: Context, call: wire.ImportRun) -> wire.Imported:
    exported = await context.daemon.interactive.run(lambda: exports.verify(call.snapshot))
    import_run = partial(exports.import_run, document=call.snapshot, exported=exported, dry_run=call.dry_run)
    return await context.once(call, wire.Imported, lambda commit: commit(import_run))


async def imported(context: Context, call: RunRead[Any]) -> wire.RunExport | None:
    """Return the imported run that a call names, if it names one."""
    if not call.run:
        return None
    document = await context.daemon.store.read(lambda db: exports.find_imported(db, call.run))
    if not document:
        return None
    exported = msgspec.convert(document, wire.RunExport)
    exported.run = exports.as_imported(exported.run)
    return exported


HANDLERS = (propose, export, import_)
