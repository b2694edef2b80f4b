"""The `audit` phase: passes only if every acceptance criterion is verified by the run's evidence."""

from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.proof.criteria import shortfall
from harnessd.runs.phases.context import PhaseContext, PhaseResult
from harnessd.runs.state import criteria
from harnessd.workflow.artifact_kinds import AUDIT


async def perform(context: PhaseContext) -> PhaseResult:
    return await audit_tree(context, context.snapshot.passed_tree)


async def audit_tree(context: PhaseContext, tree: str | None) -> PhaseResult:
    """Audit one tree. The `checks` phase calls this too, if its gates include the audit."""
    traces = await context.store.read(lambda db: criteria.trace_for_tree(db, context.snapshot, tree))
    problem = shortfall(traces)
    blocked = None
    # No change to the work could verify a criterion that names nothing.
    if problem and not all(trace.links for trace in traces):
        command = f"hctl spec save criteria FILE --run {context.snapshot.run.id}"
        blocked = HarnessError(
            ErrorCode.BLOCKED, problem, f"Tie each criterion to a check or a test: `{command}`."
        )
    return PhaseResult(
        passed=not problem, tree=tree, problem=problem, blocked=blocked, artifacts={AUDIT: traces}
    )
