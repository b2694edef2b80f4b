"""Handlers for the `workflow.*` and `spec.*` methods, on workflows and on the artifacts of runs."""

from functools import partial

from harness_protocol import specs as wire
from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.api.context import Context
from harnessd.api.delivery import imported
from harnessd.api.registry import with_catalog
from harnessd.registry.frontmatter import MalformedText
from harnessd.runs.commands import attach, spec_save
from harnessd.runs.state import artifacts, records
from harnessd.runs.state.client_envs import RunEnvs
from harnessd.runs.views import specs, workflow_views
from harnessd.runs.views.run_views import RunViews
from harnessd.runs.views.selection import RunSelector
from harnessd.runs.worktrees.worktrees import Worktrees
from harnessd.store.transaction import Commit, Transaction
from harnessd.workflow import artifact_files, states


async def list_workflows(context: Context, call: wire.ListWorkflows) -> wire.Workflows:
    return await with_catalog(context, call.cwd, workflow_views.list_workflows)


async def show_workflow(context: Context, call: wire.ShowWorkflow) -> wire.WorkflowInfo:
    return await with_catalog(context, call.cwd, partial(workflow_views.show, name=call.name))


async def status(context: Context, call: wire.ShowSpecStatus) -> wire.SpecStatus:
    """Show which artifacts a run has, and which it waits for."""
    exported = await imported(context, call)
    if exported:
        return specs.status(exported.run, None)
    run_id = await context.daemon.part(RunSelector).to_read(call.cwd, call.run)
    snapshot = await context.daemon.store.read(lambda db: records.load(db, run_id))
    return specs.status(await context.daemon.part(RunViews).show(run_id), snapshot.workflow)


async def show(context: Context, call: wire.ShowArtifact) -> wire.Shown:
    """Show one artifact of a run, or of an imported one."""
    name = call.name.strip().lower()
    exported = await imported(context, call)
    if exported:
        return specs.show(
            exported.run,
            [artifact for artifact in exported.artifacts if artifact.name == name],
            name,
            call.revision,
        )
    return await _shown(
        context, await context.daemon.part(RunSelector).to_read(call.cwd, call.run), name, call.revision
    )


async def save(context: Context, call: wire.SaveArtifact) -> wire.Shown:
    """Save a person's or an attached agent's text as an artifact."""
    is_by_agent = await context.is_from_an_agent()
    if context.is_from_a_run:
        message = "A run's own processes cannot save an artifact."
        raise HarnessError(ErrorCode.FORBIDDEN, message, "Give it in your final answer, as the prompt says.")
    try:
        submission = await context.daemon.interactive.run(lambda: artifact_files.read(call.text))
    except MalformedText as error:
        raise spec_save.unusable(call.name or "an artifact", error) from None
    exported = submission.exported
    name = call.name or ""
    named_run = call.run
    if exported and not call.name:
        # An exported artifact says what it is, and which run it is from.
        name = exported.name
        named_run = call.run or exported.run
    name = name.strip().lower()
    if not name:
        message = "This is neither a run's snapshot nor an exported artifact."
        raise HarnessError(
            ErrorCode.INVALID_PARAMS, message, "To save any other text: hctl spec save NAME FILE"
        )

    async def action(commit: Commit) -> str:
        run_id = await _target(context, call, named_run or None)
        run = await context.daemon.store.read(lambda db: records.get(db, run_id))

        def save_artifact(db: Transaction) -> str:
            spec_save.save(db, run_id, name, submission, is_by_agent=is_by_agent)
            return run_id

        if call.env:
            return await context.daemon.part(RunEnvs).commit_with(commit, run, call.env, save_artifact)
        return await commit(save_artifact)

    return await _shown(context, await context.once(call, str, action), name)


async def _target(context: Context, call: wire.SaveArtifact, run: str | None) -> str:
    """Return the id of the run to save to. An agent can save only to its own attached run."""
    if not await context.is_from_an_agent():
        return await context.daemon.part(RunSelector).to_change(
            call.cwd, run, "save to", states.LIVE, usage="spec save NAME FILE --run"
        )
    attached = await attach.require_current(
        context.daemon.store, context.daemon.part(Worktrees), call.cwd or "/"
    )
    own = attached.run.id
    if run and not own.startswith(run.strip().lower()):
        message = "An agent can save only to the attached run of its work tree."
        raise HarnessError(ErrorCode.FORBIDDEN, message, "Ask the user to save it.")
    return own


async def _shown(context: Context, run_id: str, name: str, revision: int | None = None) -> wire.Shown:
    history = await context.daemon.store.read(lambda db: artifacts.revisions(db, run_id, name))
    run = await context.daemon.part(RunViews).show(run_id)
    return await context.daemon.interactive.run(lambda: specs.show(run, history, name, revision))


HANDLERS = (list_workflows, show_workflow, status, show, save)
