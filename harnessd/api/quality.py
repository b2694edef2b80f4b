"""Handlers for `report`, the `eval.*` and `proposal.*` methods, and `memory.suggest`."""

from contextlib import suppress
from pathlib import Path

from harness_protocol import evals as wire
from harness_protocol import proposals as learning
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.reports import MakeReport, Report
from harnessd.api.context import Context
from harnessd.api.registry import with_catalog
from harnessd.quality import evals, proposals, reports, suggestions, task_from_run
from harnessd.quality.drafts import ProposalDrafter
from harnessd.quality.evaluator import Evaluator
from harnessd.quality.launching import EvalLauncher
from harnessd.registry.catalog import Catalog
from harnessd.runs.state import records
from harnessd.runs.views.selection import RunSelector
from harnessd.store.transaction import Commit, Transaction


async def _git_dir(context: Context, cwd: str) -> Path:
    return (await context.daemon.git_runner.locate(cwd)).git_dir


async def _eval_id(context: Context, cwd: str, prefix: str | None) -> str:
    git_dir = await _git_dir(context, cwd)
    return await context.daemon.store.read(lambda db: evals.find(db, git_dir, prefix))


async def report(context: Context, call: MakeReport) -> Report:
    git_dir = await _git_dir(context, call.cwd) if call.cwd else None
    return await context.read_with_files(lambda db: reports.make(db, call, git_dir))


async def start(context: Context, call: wire.StartEval) -> wire.Eval:
    return await context.once(
        call, wire.Eval, lambda commit: context.daemon.part(EvalLauncher).start(commit, call)
    )


async def show(context: Context, call: wire.ShowEval) -> wire.Eval:
    eval_id = await _eval_id(context, call.cwd, call.id)
    return await context.daemon.store.read(lambda db: evals.show(db, eval_id))


async def wait(context: Context, call: wire.WaitForEval) -> wire.Eval:
    return await _wait_until_over(context, await _eval_id(context, call.cwd, call.id))


async def _wait_until_over(context: Context, eval_id: str) -> wire.Eval:
    """Report each trial that ends from now on, and return the eval once it is over and cleared up."""
    evaluator = context.daemon.part(Evaluator)
    reported = None
    while True:
        progressed = evaluator.progressed.upcoming()
        found = await context.daemon.store.read(lambda db: evals.show(db, eval_id))
        if reported is not None:
            for index in range(reported, found.trials_done):
                context.outlet.progress(_describe_trial(found, index))
        reported = found.trials_done
        if found.state != evals.RUNNING and not evaluator.is_working(eval_id):
            return found
        await progressed.wait()


def _describe_trial(found: wire.Eval, index: int) -> str:
    trial = found.trials[index]
    name = trial.task
    if found.baseline and trial.arm == "baseline":
        name += f", {found.baseline.kind}"
    score = "no score" if trial.score is None else f"{trial.score:.0f}"
    return f"{index + 1}/{found.trials_total} {name}: {score} (run {trial.run})"


async def cancel(context: Context, call: wire.CancelEval) -> wire.Eval:
    eval_id = await _eval_id(context, call.cwd, call.id)

    def cancel_eval(db: Transaction) -> str:
        if not evals.is_running(db, eval_id):
            raise HarnessError(ErrorCode.CONFLICT, f"Eval {eval_id} is over.", "See `hctl eval ls`.")
        evals.stop(db, eval_id, f"Cancelled by {db.origin.actor}.")
        return eval_id

    return await _wait_until_over(context, await context.write_once(call, str, cancel_eval))


async def ls(context: Context, call: wire.ListEvals) -> wire.Evals:
    git_dir = await _git_dir(context, call.cwd)
    return await context.daemon.store.read(
        lambda db: wire.Evals(
            evals=[evals.head_of(db, eval_id) for eval_id in evals.ids(db, git_dir, call.limit)]
        )
    )


async def add_task(context: Context, call: wire.AddTask) -> wire.AddedTask:
    """Add a finished run to a manifest, as a task."""
    daemon = context.daemon

    async def action(_: Commit) -> wire.AddedTask:
        run_id = await daemon.part(RunSelector).to_read(call.cwd, call.run)
        git_dir = await _git_dir(context, call.cwd)
        snapshot = await daemon.store.read(lambda db: records.load(db, run_id))
        if snapshot.run.checkout.git_dir != git_dir:
            message = f"Run {run_id} is of another project."
            raise HarnessError(ErrorCode.CONFLICT, message, f"Add it there: {snapshot.run.root}")

        def add(catalog: Catalog) -> wire.AddedTask:
            manifest = Path(call.manifest or catalog.root / wire.DEFAULT_MANIFEST)
            return task_from_run.add(daemon.git_runner.at(git_dir), snapshot, manifest, call.name)

        async with daemon.locks.hold(("manifest", git_dir)):
            return await with_catalog(context, call.cwd, add)

    return await context.once(call, wire.AddedTask, action)


async def _proposal(context: Context, cwd: str, prefix: str) -> proposals.ProposalRecord:
    git_dir = await _git_dir(context, cwd)
    return await context.daemon.store.read(lambda db: proposals.find(db, git_dir, prefix))


async def propose(context: Context, call: learning.Propose) -> learning.Proposal:
    """Have an agent draft a change to a skill or a workflow."""
    drafter = context.daemon.part(ProposalDrafter)
    proposal_id = await context.once(
        call, str, lambda commit: drafter.propose(commit, call, context.outlet.progress)
    )
    return (await _proposal(context, call.cwd, proposal_id)).describe()


async def list_proposals(context: Context, call: learning.ListProposals) -> learning.Proposals:
    git_dir = await _git_dir(context, call.cwd)
    prefix = call.id
    if prefix:
        found = [await context.daemon.store.read(lambda db: proposals.find(db, git_dir, prefix))]
    else:
        found = await context.daemon.store.read(lambda db: proposals.of_project(db, git_dir))
    return learning.Proposals(proposals=[proposal.describe() for proposal in found])


async def decide(context: Context, call: learning.DecideProposal) -> learning.Proposal:
    """Approve, reject or roll back a proposal."""

    async def action(commit: Commit) -> str:
        async with context.daemon.locks.hold("proposals"):
            proposal = await _proposal(context, call.cwd, call.id)
            await with_catalog(
                context, call.cwd, lambda catalog: proposals.carry_out(proposal, call.action, catalog)
            )
            return await commit(lambda db: proposals.record_decision(db, proposal, call.action))

    proposal_id = await context.once(call, str, action)
    return (await _proposal(context, call.cwd, proposal_id)).describe()


async def suggest(context: Context, call: learning.SuggestMemories) -> learning.Suggestions:
    """Suggest which memories to protect or release."""
    place = context.place
    git_dir = None
    # A folder outside git has memories, but no runs.
    with suppress(HarnessError):
        git_dir = await _git_dir(context, call.cwd)
    budget = await with_catalog(context, call.cwd, lambda catalog: catalog.config().context_tokens)
    found = await context.read_with_files(lambda db: suggestions.suggest(db, place, git_dir, budget))
    return learning.Suggestions(suggestions=found)


HANDLERS = (report, start, show, wait, cancel, ls, add_task, propose, list_proposals, decide, suggest)
