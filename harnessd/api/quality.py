"""report, eval.*, proposal.* and memory.suggest."""

from contextlib import suppress
from pathlib import Path

from harness_protocol import evals as wire
from harness_protocol import proposals as learning
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.reports import MakeReport, Report
from harnessd.api.context import Context
from harnessd.api.registry import with_catalog
from harnessd.quality import drafts, evals, launching, proposals, reports, suggestions, task_from_run
from harnessd.runs.state import records
from harnessd.store.transaction import Commit, Transaction


async def _project(context: Context, cwd: str) -> Path:
    return (await context.daemon.git_runner.locate(cwd)).project


async def _eval_id(context: Context, cwd: str, prefix: str | None) -> str:
    project = await _project(context, cwd)
    return await context.daemon.store.read(lambda db: evals.find(db, project, prefix))


async def report(context: Context, call: MakeReport) -> Report:
    project = await _project(context, call.cwd) if call.cwd else None
    return await context.read_with_files(lambda db: reports.make(db, call, project))


async def start(context: Context, call: wire.StartEval) -> wire.Eval:
    return await context.once(
        call, wire.Eval, lambda commit: launching.start(context.daemon.evaluator, commit, call)
    )


async def show(context: Context, call: wire.ShowEval) -> wire.Eval:
    eval_id = await _eval_id(context, call.cwd, call.id)
    return await context.daemon.store.read(lambda db: evals.show(db, eval_id))


async def wait(context: Context, call: wire.WaitForEval) -> wire.Eval:
    return await _when_over(context, await _eval_id(context, call.cwd, call.id))


async def _when_over(context: Context, eval_id: str) -> wire.Eval:
    evaluator, told = context.daemon.evaluator, None
    while True:
        progressed = evaluator.progressed.upcoming()
        found = await context.daemon.store.read(lambda db: evals.show(db, eval_id))
        for n, trial in list(enumerate(found.trials, 1))[
            found.trials_done if told is None else told : found.trials_done
        ]:
            arm = f", {found.baseline.kind}" if found.baseline and trial.arm == "baseline" else ""
            score = "no score" if trial.score is None else f"{trial.score:.0f}"
            context.outlet.progress(f"{n}/{found.trials_total} {trial.task}{arm}: {score} (run {trial.run})")
        told = found.trials_done
        if found.state != evals.RUNNING and not evaluator.is_working(eval_id):
            return found
        await progressed.wait()


async def cancel(context: Context, call: wire.CancelEval) -> wire.Eval:
    eval_id = await _eval_id(context, call.cwd, call.id)

    def cancel_eval(db: Transaction) -> str:
        if not evals.is_running(db, eval_id):
            raise HarnessError(ErrorCode.CONFLICT, f"Eval {eval_id} is over.", "See `hctl eval ls`.")
        evals.stop(db, eval_id, f"Cancelled by {db.origin.actor}.")
        return eval_id

    return await _when_over(context, await context.write_once(call, str, cancel_eval))


async def ls(context: Context, call: wire.ListEvals) -> wire.Evals:
    project = await _project(context, call.cwd)
    return await context.daemon.store.read(
        lambda db: wire.Evals(evals=[evals.head_of(db, each) for each in evals.ids(db, project, call.limit)])
    )


async def add_task(context: Context, call: wire.AddTask) -> wire.AddedTask:

    async def action(_: Commit) -> wire.AddedTask:
        run_id, project = (
            await context.daemon.run_selector.to_read(call.cwd, call.run),
            await _project(context, call.cwd),
        )
        snapshot = await context.daemon.store.read(lambda db: records.load(db, run_id))
        if snapshot.run.checkout.project != project:
            message = f"Run {run_id} is of another project."
            raise HarnessError(ErrorCode.CONFLICT, message, f"Add it there: {snapshot.run.root}")
        async with context.daemon.locks.hold(("manifest", project)):
            return await with_catalog(
                context,
                call.cwd,
                lambda catalog: task_from_run.add(
                    context.daemon.git_runner.at(project),
                    snapshot,
                    Path(call.manifest or catalog.root / wire.DEFAULT_MANIFEST),
                    call.name,
                ),
            )

    return await context.once(call, wire.AddedTask, action)


async def _proposal(context: Context, cwd: str, prefix: str) -> proposals.ProposalRecord:
    project = await _project(context, cwd)
    return await context.daemon.store.read(lambda db: proposals.find(db, project, prefix))


async def propose(context: Context, call: learning.Propose) -> learning.Proposal:
    evaluator, say = context.daemon.evaluator, context.outlet.progress
    proposal_id = await context.once(call, str, lambda commit: drafts.propose(evaluator, commit, call, say))
    return (await _proposal(context, call.cwd, proposal_id)).describe()


async def list_proposals(context: Context, call: learning.ListProposals) -> learning.Proposals:
    project = await _project(context, call.cwd)
    found = await context.daemon.store.read(
        lambda db: [proposals.find(db, project, call.id)] if call.id else proposals.of_project(db, project)
    )
    return learning.Proposals(proposals=[each.describe() for each in found])


async def decide(context: Context, call: learning.DecideProposal) -> learning.Proposal:
    async def action(commit: Commit) -> str:
        async with context.daemon.locks.hold("proposals"):
            proposal = await _proposal(context, call.cwd, call.id)
            await with_catalog(
                context, call.cwd, lambda catalog: proposals.carry_out(proposal, call.action, catalog)
            )
            return await commit(lambda db: proposals.record_decision(db, proposal, call.action))

    return (await _proposal(context, call.cwd, await context.once(call, str, action))).describe()


async def suggest(context: Context, call: learning.SuggestMemories) -> learning.Suggestions:
    place, project = context.place, None
    with suppress(HarnessError):
        project = await _project(context, call.cwd)
    budget = await with_catalog(context, call.cwd, lambda catalog: catalog.config().context_tokens)
    found = await context.read_with_files(lambda db: suggestions.suggest(db, place, project, budget))
    return learning.Suggestions(suggestions=found)


HANDLERS = (report, start, show, wait, cancel, ls, add_task, propose, list_proposals, decide, suggest)
