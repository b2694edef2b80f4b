"""The `audit` phase: passes only if all that the acceptance criteria name has passed. A person judges the rest."""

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
    return PhaseResult(passed=not problem, tree=tree, problem=problem, artifacts={AUDIT: traces})
