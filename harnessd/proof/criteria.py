"""Traces each criterion to its evidence, and audits a run by them."""

from collections.abc import Sequence

from harness_protocol.artifacts import Criterion, Link, Trace
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.projects import Evidence
from harnessd.runs.phases.context import PhaseContext, PhaseKind, PhaseResult
from harnessd.runs.state import artifacts, evidence
from harnessd.runs.state.records import RunSnapshot
from harnessd.store.transaction import Reader
from harnessd.workflow.artifact_kinds import AUDIT, CRITERIA, PROGRESS
from harnessd.workflow.states import Trigger


def stated(db: Reader, snapshot: RunSnapshot) -> list[Criterion]:
    return artifacts.value_of(db, snapshot, CRITERIA) or []


def claimed(db: Reader, snapshot: RunSnapshot) -> set[str]:
    entries = artifacts.value_of(db, snapshot, PROGRESS) or []
    return {name.strip().upper() for entry in entries for name in entry.criteria_met}


def traced(
    snapshot: RunSnapshot, criteria: Sequence[Criterion], claims: set[str], results: Sequence[Evidence]
) -> list[Trace]:
    """`results` is the evidence as it stands. Pure."""
    traces = []
    for criterion in criteria:
        head = snapshot.artifacts[CRITERIA]
        links = [_to_check(name, results) for name in criterion.checks]
        links += [_to_test(test, results) for test in criterion.tests]
        found = {link.status for link in links}
        if "failed" in found:
            status = "not_done"
        elif found and found <= {"passed", "stale"}:
            status = (
                "stale" if "stale" in found or snapshot.progress.staleness(CRITERIA, None) else "verified"
            )
        elif criterion.id in claims:
            status = "claimed"
        else:
            status = "unverified" if snapshot.last_turn or snapshot.last_verdict else "not_done"
        facts = {"phase": head.phase, "gate": snapshot.workflow.auditor}
        traces.append(
            Trace(
                id=criterion.id,
                text=criterion.text,
                status=status,
                artifact=CRITERIA,
                revision=head.revision,
                links=links,
                **facts,
            )
        )
    return traces


def _to_check(name: str, results: Sequence[Evidence]) -> Link:
    result = next((result for result in results if result.check == name), None)
    return Link(
        check=name,
        test=None,
        status=result.status if result else "missing",
        evidence=result.id if result else None,
    )


def _to_test(test: str, results: Sequence[Evidence]) -> Link:
    links = [
        Link(
            check=r.check,
            test=test,
            status="stale" if r.status == "stale" else r.named_tests[test],
            evidence=r.id,
        )
        for r in results
        if test in r.named_tests
    ]
    is_reported = any(result.tests and result.status != "stale" for result in results)
    absent = Link(check=None, test=test, status="missing" if is_reported else "unverified", evidence=None)
    return min(
        links, key=lambda link: ["failed", "stale", "passed", "skipped"].index(link.status), default=absent
    )


def on_tree(db: Reader, snapshot: RunSnapshot, tree: str | None) -> list[Trace]:
    results = evidence.standing(snapshot, evidence.of_run(db, snapshot.run.id), tree)
    return traced(snapshot, stated(db, snapshot), claimed(db, snapshot), results)


def shortfall(traces: Sequence[Trace]) -> str | None:
    """Why the audit fails."""

    def described(trace: Trace) -> str:
        unmet = [
            f"{link.test or link.check} is {link.status}" for link in trace.links if link.status != "passed"
        ]
        why = ", ".join(unmet) or ("its spec has changed" if trace.links else "it names no check or test")
        return f"{trace.id} is {trace.status.replace('_', ' ')} ({why})"

    unmet = [described(trace) for trace in traces if trace.status != "verified"]
    return f"Only a verified criterion passes the audit: {'; '.join(unmet)}." if unmet else None


async def audit_of(context: PhaseContext, tree: str | None) -> PhaseResult:
    traces = await context.services.store.read(lambda db: on_tree(db, context.snapshot, tree))
    problem, blocked = shortfall(traces), None
    # No change to the work could mend this.
    if problem and not all(trace.links for trace in traces):
        fix = f"Tie each criterion to a check or a test: `hctl spec save criteria FILE --run {context.snapshot.run.id}`."
        blocked = HarnessError(ErrorCode.BLOCKED, problem, fix)
    return PhaseResult(
        passed=not problem, tree=tree, problem=problem, blocked=blocked, artifacts={AUDIT: traces}
    )


AUDITING = PhaseKind(Trigger.VERIFY, lambda context: audit_of(context, context.snapshot.passed_tree))
