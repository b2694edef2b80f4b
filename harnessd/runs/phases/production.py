"""The `production` phase: run the frozen contract's production checks, in a clean checkout of what was merged."""

from anyio import to_thread
from msgspec import structs

from harnessd.runs.phases.commit_checks import EvidenceRecorder
from harnessd.runs.phases.context import PhaseContext, PhaseResult
from harnessd.runs.state import evidence
from harnessd.workspace.suite import Suite


async def perform(context: PhaseContext) -> PhaseResult:
    """Run the production checks, and record their evidence. With none, the phase passes."""
    run = context.snapshot.run
    assert run.merged_commit, "only merged work is accepted"
    spec = context.spec.with_variables(HARNESS_COMMIT=run.merged_commit)
    # They are about another machine, so they have the network in any runtime.
    checks = {name: structs.replace(check, network=True) for name, check in spec.config.production.items()}
    if not checks:
        return PhaseResult()
    tree = await to_thread.run_sync(context.workspaces.project_git(spec).tree_of, run.merged_commit)
    recorder = EvidenceRecorder(context.store, run, "production", tree)
    async with context.workspaces.clean_checkout(spec, run.merged_commit, f"{context.label}-") as workspace:
        results = await Suite(checks).run(workspace, list(checks), recorder.record)
    if results.unstartable:
        raise results.unstartable
    failures = [
        evidence.describe_failure(result) for result in results.evidence.values() if result.status == "failed"
    ]
    if failures:
        return PhaseResult(passed=False, problem=f"In production: {' '.join(failures)}")
    return PhaseResult()
