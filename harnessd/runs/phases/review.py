"""The `review` phase: weighs what its lenses have found. Only a finding can come of it, never an approval."""

from msgspec import structs

from harness_protocol.artifacts import ReviewFinding
from harnessd.config.project import Check
from harnessd.execution import excerpts
from harnessd.git.repository import listed
from harnessd.policy.acts import Operation
from harnessd.runs.phases.context import PhaseContext, PhaseKind, PhaseResult
from harnessd.runs.phases.policy_gate import Gate, Parked
from harnessd.runs.state import artifacts
from harnessd.runs.state.records import RunSnapshot
from harnessd.store.transaction import Reader
from harnessd.workspace.agents import ToolCall
from harnessd.workspace.checks import Bench

MAX_REPRODUCTIONS = 20
_SEVERITIES = ("critical", "major", "minor")
_OUTPUT_CHARS = 1000


async def review(context: PhaseContext) -> PhaseResult:
    name, is_of_the_work = (
        context.phase.outputs[0],
        context.step.phase in context.snapshot.workflow.after_proof,
    )
    findings = await context.services.store.read(lambda db: _reported(db, context))
    testable = [each for each in findings if each.reproduction and is_of_the_work][:MAX_REPRODUCTIONS]
    try:
        allowed = [each for each in testable if await _is_allowed(context, each)]
    except Parked:
        return PhaseResult(is_cut_short=True)
    if allowed:
        async with context.site.clean_checkout(
            context.snapshot.run.head, f"{context.step.phase}-{context.step.attempt}-"
        ) as bench:
            for finding in allowed:
                await _reproduce(bench, finding)
    for finding in (each for each in findings if not each.status):
        is_weighty = finding.severity != "minor" and finding.confidence == "high"
        finding.status = "confirmed" if is_weighty else "noted"
    confirmed = [finding.title for finding in findings if finding.status == "confirmed"]
    counts = [
        f"{sum(f.status == status for f in findings)} {status}"
        for status in ("confirmed", "refuted", "noted")
    ]
    await context.tell(
        "review.finished", f"Findings of {context.step.phase}: {', '.join(counts) if findings else 'none'}"
    )
    problem = f"Mend what {context.step.phase} has confirmed: {listed(confirmed, 5)}." if confirmed else None
    return PhaseResult(passed=not confirmed, problem=problem, artifacts={name: findings})


def _reported(db: Reader, context: PhaseContext) -> list[ReviewFinding]:
    """Gravest first. One that was reproduced is tried again, even if no lens repeats it, unless a person has spoken."""
    snapshot, name = context.snapshot, context.phase.outputs[0]
    is_same_contract = (
        name in snapshot.artifacts and snapshot.artifacts[name].contract_hash == snapshot.run.contract_hash
    )
    earlier = artifacts.value_of(db, snapshot, name) if is_same_contract else []
    found = [
        structs.replace(each, status="", basis="")
        for each in earlier
        if each.exit_status and each.status == "confirmed"
    ]
    for lens in context.phase.needs:
        reports = artifacts.value_of(db, snapshot, lens.lower())
        found += [structs.replace(each, lens=lens.partition("/")[2]) for each in reports]
    distinct: dict[object, ReviewFinding] = {}
    for each in sorted(found, key=lambda each: (_SEVERITIES.index(each.severity), each.confidence != "high")):
        each.reproduction = (each.reproduction or "").strip() or None
        distinct.setdefault(each.reproduction or (each.location, each.title), each)
    return list(distinct.values())


async def _is_allowed(context: PhaseContext, finding: ReviewFinding) -> bool:
    """It is judged as its lens's agent would be, before any of the checks' lanes is taken: a person may be asked."""
    agent = context.snapshot.contract.casting(f"{context.step.phase}/{finding.lens}").agent
    gate = Gate(context, agent, context.services.folders.worktree(context.snapshot.run.id))
    operation = Operation("shell", (finding.reproduction or "",))
    # What has run once was allowed, or approved, then.
    if finding.exit_status is not None and (await gate.judge(operation)).is_askable:
        return True
    is_refused = await gate.permit(ToolCall(f"reproduction {finding.title}", "reproduction", operation))
    finding.basis, finding.exit_status = (
        "Its reproduction was not allowed to run." if is_refused else "",
        None,
    )
    return not is_refused


async def _reproduce(bench: Bench, finding: ReviewFinding) -> None:
    outcome = await bench.check("reproduction", Check(run=finding.reproduction or "", timeout="5m"))
    if not outcome.could_start or outcome.status is None:
        finding.basis, finding.exit_status = f"Its reproduction shows nothing: it {outcome.ending}.", None
        return
    finding.status, finding.exit_status = "confirmed" if outcome.status else "refuted", outcome.status
    output = excerpts.from_output(outcome.output_excerpt, _OUTPUT_CHARS) if outcome.status else ""
    finding.basis = f"Its reproduction {outcome.ending}.\n{output}".strip()


def standing(db: Reader, snapshot: RunSnapshot) -> list[ReviewFinding]:
    """Of each review's latest round."""
    rounds = (
        artifacts.value_of(db, snapshot, name.lower()) or [] for name in snapshot.workflow.of_kind("review")
    )
    return [finding for findings in rounds for finding in findings if finding.status != "refuted"]


REVIEW = PhaseKind(None, review)
