"""Answers a request with a run's receipt. Only a person gets what its hidden checks did."""

from functools import partial

from harness_protocol.runs import Run
from harnessd.api.context import Context
from harnessd.runs.views import revealing
from harnessd.runs.views.run_views import RunViews


async def show(context: Context, run_id: str) -> Run:
    return await for_requester(context, await context.daemon.part(RunViews).show(run_id))


async def for_requester(context: Context, receipt: Run) -> Run:
    if revealing.has_hidden_checks(receipt) and await context.may_see_hidden_checks():
        return await context.daemon.store.read(partial(revealing.reveal, receipt=receipt))
    return receipt
