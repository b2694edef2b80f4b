"""run.pr, run.export and run.import."""

from functools import partial
from typing import Any

import msgspec

from harness_protocol import delivery as wire
from harness_protocol.remotes import Draft
from harness_protocol.runs import RunRead
from harnessd.api.context import Context
from harnessd.delivery import exports, proposing
from harnessd.store.transaction import Commit


async def propose(context: Context, call: wire.ProposePullRequest) -> wire.Proposal:
    services = context.services

    async def action(commit: Commit) -> Draft:
        run_id = await context.daemon.run_selector.to_change(
            call.cwd,
            call.run,
            "publish",
            proposing.PROPOSABLE,
            only=proposing.is_proposable,
            usage="pr",
        )
        return await proposing.propose(services, commit, run_id, call.env, call.branch, call.digest)

    return await proposing.proposal(services, await context.once(call, Draft, action))


async def export(context: Context, call: wire.ExportRun) -> dict[str, Any]:
    services = context.services
    return await context.daemon.store.read(partial(exports.find, run=call.run)) or await exports.export(
        services, await context.daemon.run_selector.to_read(call.cwd, call.run)
    )


async def import_(context: Context, call: wire.ImportRun) -> wire.Imported:
    exported = await context.daemon.interactive.run(lambda: exports.verified(call.snapshot))
    keep = partial(exports.keep, document=call.snapshot, snapshot=exported, dry_run=call.dry_run)
    return await context.once(call, wire.Imported, lambda commit: commit(keep))


async def imported(context: Context, call: RunRead[Any]) -> wire.RunExport | None:
    """If the call names an imported run."""
    if not call.run or not (document := await context.daemon.store.read(partial(exports.find, run=call.run))):
        return None
    exported = msgspec.convert(document, wire.RunExport)
    exported.run = exports.as_imported(exported.run)
    return exported


HANDLERS = (propose, export, import_)
