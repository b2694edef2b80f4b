"""The methods on many runs at once: `run.start_batch`, `run.cancel_batch` and `run.wait_all`."""

from dataclasses import replace
from pathlib import Path

from anyio import to_thread

from harness_protocol import batches as wire
from harness_protocol.runs import Runs, Usage
from harnessd.api.context import Context
from harnessd.api.run_starting import new_request, registering
from harnessd.documents import backlog_runs
from harnessd.documents.document_io import DocumentIO
from harnessd.runs.commands import batch
from harnessd.runs.commands import cancel_batch as cancelling
from harnessd.runs.commands.batch import BatchRequest, NewBatch
from harnessd.runs.commands.creation import RunCreator
from harnessd.runs.state import batches, merge_queue
from harnessd.runs.views import waiting_for_all
from harnessd.runs.views.run_views import RunViews
from harnessd.store.transaction import Commit, Reader
from harnessd.workflow import batch_file

# Ticked items cost little, but are not read without end.
_MAX_ITEMS = 10 * wire.MAX_BATCH_RUNS


async def start_batch(context: Context, call: wire.StartBatch) -> wire.BatchStarted:
    """Start a run for each item of a list, or of a session document's backlog."""
    daemon = context.daemon

    async def action(commit: Commit) -> NewBatch:
        request = BatchRequest(
            items=[],
            path=call.path,
            common=await new_request(context, call, task="", detach=True),
            base=call.base,
            include_dirty=call.include_dirty,
            max_cost_usd=call.max_cost_usd,
            max_tokens=call.max_tokens,
        )
        if await to_thread.run_sync(backlog_runs.is_a_session_document, call.text):
            request = await backlog_runs.with_backlog(daemon.part(DocumentIO), daemon.clock, request)
        else:
            items = await daemon.interactive.run(lambda: batch_file.parse(call.text, _MAX_ITEMS))
            request = replace(request, items=items)
        return await batch.start_batch(
            daemon.part(RunCreator), registering(context, commit), call.cwd, request
        )

    new = await context.once(call, NewBatch, action)
    started = wire.BatchStarted(
        runs=[],
        items=new.items,
        batch=new.batch,
        plan=new.plan,
        ticked=new.ticked,
        is_dry_run=new.is_dry_run,
        max_cost_usd=call.max_cost_usd,
        max_tokens=call.max_tokens,
        usage=Usage(),
    )
    if not new.is_dry_run:
        started.runs = await daemon.part(RunViews).show_briefly([item.run for item in new.items if item.run])
    await daemon.store.read(lambda db: _add_budget(db, started))
    return started


def _add_budget(db: Reader, started: wire.BatchStarted) -> None:
    if started.batch:
        stored = batches.get(db, started.batch)
        started.max_cost_usd = started.max_cost_usd or stored.max_cost_usd
        started.max_tokens = started.max_tokens or stored.max_tokens
        started.usage = batches.spent(db, started.batch)


async def cancel_batch(context: Context, call: wire.CancelBatch) -> Runs:
    daemon = context.daemon

    async def action(commit: Commit) -> list[str]:
        checkout = await daemon.git_runner.locate(call.cwd)
        name = batch.name_of(call.path, checkout.root)
        return await cancelling.cancel_batch(daemon.dispatcher, commit, checkout.git_dir, name)

    run_ids = await context.once(call, list[str], action)
    return Runs(runs=await daemon.part(RunViews).show_briefly(run_ids))


async def wait_for_all(context: Context, call: wire.WaitForAll) -> Runs:
    daemon = context.daemon
    git_dir: Path = (await daemon.git_runner.locate(call.cwd)).git_dir
    # The person may just have cleared the way for a run that waits to land.
    await daemon.store.write(merge_queue.look_again)
    return Runs(runs=await waiting_for_all.wait(daemon.part(RunViews), git_dir, context.outlet.progress))


HANDLERS = (start_batch, cancel_batch, wait_for_all)
