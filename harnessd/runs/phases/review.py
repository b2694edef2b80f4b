"""The `review` phase: weighs what its lenses have found. Only a finding can come of it, never an approval.

Each lens is an agent's turn, and a phase of its own that has run before this one. A finding that comes with a command
to reproduce it is confirmed if that command fails, and refuted if it passes. One without is confirmed only if it is
both grave and certain, and is otherwise only noted.
"""

from collections.abc import Sequence

from anyio import to_thread
from msgspec import structs

from harness_protocol.artifacts import ReviewFinding
from harnessd.config.project import Check
from harnessd.execution import excerpts
from harnessd.execution.sandbox.policy import Access
from harnessd.git.repository import listed
from harnessd.policy.acts import Operation
from harnessd.runs.phases.context import PhaseContext, PhaseResult
from harnessd.runs.phases.policy_gate import Parked, PolicyGate, PolicyGates
from harnessd.runs.state import artifacts
from harnessd.runs.state.snapshot import RunSnapshot
from harnessd.store.transaction import Reader
from harnessd.workspace.agents import ToolUse
from harnessd.workspace.checks import run_check
from harnessd.workspace.walls import wall_for
from harnessd.workspace.workspace import Workspace

MAX_REPRODUCTIONS = 20
_SEVERITIES = ("critical", "major", "minor")
_OUTPUT_CHARS = 1000


async def perform(gates: PolicyGates, context: PhaseContext) -> PhaseResult:
    """Settle the status of each finding. The phase fails if any is confirmed."""
    name = context.step.phase
    findings = await context.store.read(lambda db: _gather_findings(db, context))
    # A review of a plan or a spec has no code to try a command on.
    if name in context.snapshot.workflow.after_proof:
        try:
            await _reproduce_all(gates, context, findings)
        except Parked:
            return PhaseResult(is_cut_short=True)
    for finding in findings:
        if not finding.status:
            is_weighty = finding.severity != "minor" and finding.confidence == "high"
            finding.status = "confirmed" if is_weighty else "noted"
    if findings or _lenses_that_reported(context):
        await context.tell("review.finished", f"Findings of {name}: {_count_by_status(findings)}")
    made = {context.phase.outputs[0]: findings}
    confirmed = [finding.title for finding in findings if finding.status == "confirmed"]
    if confirmed:
        problem = f"Fix what {name} has confirmed: {listed(confirmed, 5)}."
        return PhaseResult(passed=False, problem=problem, artifacts=made)
    return PhaseResult(artifacts=made)


def standing(db: Reader, snapshot: RunSnapshot) -> list[ReviewFinding]:
    """List the findings of each review's latest round, less those that were refuted."""
    findings: list[ReviewFinding] = []
    for name in snapshot.workflow.review_phases:
        findings += artifacts.load_value(db, snapshot, name.lower()) or []
    return [finding for finding in findings if finding.status != "refuted"]


def _gather_findings(db: Reader, context: PhaseContext) -> list[ReviewFinding]:
    """List what the lenses reported, gravest first and each only once.

    A finding that was reproduced earlier is tried again even if no lens repeats it, unless the contract has changed.
    """
    snapshot = context.snapshot
    name = context.phase.outputs[0]
    found = []
    if name in snapshot.artifacts and snapshot.artifacts[name].contract_hash == snapshot.run.contract_hash:
        for earlier in artifacts.load_value(db, snapshot, name):
            if earlier.exit_status and earlier.status == "confirmed":
                found.append(structs.replace(earlier, status="", basis=""))
    for lens in _lenses_that_reported(context):
        reported = artifacts.load_value(db, snapshot, lens.lower())
        found += [structs.replace(finding, lens=lens.partition("/")[2]) for finding in reported]
    found.sort(key=lambda finding: (_SEVERITIES.index(finding.severity), finding.confidence != "high"))
    distinct: dict[object, ReviewFinding] = {}
    for finding in found:
        finding.reproduction = (finding.reproduction or "").strip() or None
        distinct.setdefault(finding.reproduction or (finding.location, finding.title), finding)
    return list(distinct.values())


def _lenses_that_reported(context: PhaseContext) -> list[str]:
    """All of them, but for a second reader that gave no verdict on this tree."""
    snapshot = context.snapshot
    if not context.phase.second_reader:
        return context.phase.needs
    reports = {lens: snapshot.artifacts.get(lens.lower()) for lens in context.phase.needs}
    return [lens for lens, report in reports.items() if report and report.tree == snapshot.passed_tree]


async def _reproduce_all(
    gates: PolicyGates, context: PhaseContext, findings: Sequence[ReviewFinding]
) -> None:
    """Run the reproductions that the policy allows, in a clean checkout of the work. Raises Parked."""
    testable = [finding for finding in findings if finding.reproduction][:MAX_REPRODUCTIONS]
    # All are judged before a lane of the checks is taken, since a person may have to be asked.
    allowed = [finding for finding in testable if await _is_allowed(gates, context, finding)]
    if not allowed:
        return
    head = context.snapshot.run.head
    async with context.workspaces.clean_checkout(context.spec, head, f"{context.label}-") as workspace:
        for finding in allowed:
            await _reproduce(workspace, finding)


async def _is_allowed(gates: PolicyGates, context: PhaseContext, finding: ReviewFinding) -> bool:
    """Put a reproduction to the policy, as if its lens's agent had asked to run it. A refusal is noted on it."""
    agent = context.snapshot.contract.agent_for(f"{context.step.phase}/{finding.lens}").agent
    worktree = await to_thread.run_sync(context.workspaces.folders.worktree, context.snapshot.run.id)
    # It runs as a check does, for which no answer can open a host.
    wall = wall_for(context.spec.runtime, Access(has_network=True), ())
    gate = PolicyGate(gates, context, agent, worktree, wall)
    operation = Operation("shell", (finding.reproduction or "",))
    # What has run once was allowed, or approved, then.
    if finding.exit_status is not None and (await gate.judge(operation)).is_askable:
        return True
    refusal = await gate.permit(ToolUse(f"reproduction {finding.title}", "reproduction", operation))
    finding.exit_status = None
    finding.basis = "Its reproduction was not allowed to run." if refusal else ""
    return not refusal


async def _reproduce(workspace: Workspace, finding: ReviewFinding) -> None:
    outcome = await run_check(workspace, "reproduction", Check(run=finding.reproduction or "", timeout="5m"))
    if not outcome.could_start or outcome.status is None:
        finding.exit_status = None
        finding.basis = f"Its reproduction shows nothing: it {outcome.ending}."
        return
    finding.exit_status = outcome.status
    finding.basis = f"Its reproduction {outcome.ending}."
    if outcome.status == 0:
        finding.status = "refuted"
        return
    finding.status = "confirmed"
    output = excerpts.from_output(outcome.output_excerpt, _OUTPUT_CHARS)
    finding.basis = f"{finding.basis}\n{output}".strip()


def _count_by_status(findings: Sequence[ReviewFinding]) -> str:
    if not findings:
        return "none"
    statuses = [finding.status for finding in findings]
    return ", ".join(f"{statuses.count(status)} {status}" for status in ("confirmed", "refuted", "noted"))
