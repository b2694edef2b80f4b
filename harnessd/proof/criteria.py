"""Traces each acceptance criterion to the evidence for it. Pure.

A criterion names checks and tests. It is verified only if all of them passed on the present work, and the change bears
on one of them: a test that would pass whatever was done verifies nothing. An agent's word makes a criterion no more
than claimed. One that no evidence can verify is put to a person, as a finding, and is accepted if they approve.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from harness_protocol.artifacts import Criterion, Link, Trace
from harness_protocol.events import digest
from harness_protocol.projects import Evidence
from harness_protocol.runs import Finding
from harnessd.config.project import Check
from harnessd.execution.junit import TestResult
from harnessd.execution.verdicts import is_listed
from harnessd.proof.sign_kinds import UNJUDGED_CRITERION

_WORST_FIRST = ("failed", "stale", "passed", "skipped")


@dataclass(frozen=True, kw_only=True)
class CriteriaFacts:
    """What a trace says of a set of criteria, besides the evidence."""

    artifact: str  # the name of the artifact that holds them
    revision: int
    phase: str | None  # the phase that wrote them, or None for a person
    gate: str | None  # the phase that audits them
    is_stale: bool  # whether the spec that they rest on has changed since
    has_work_begun: bool
    claimed: Collection[str]  # the ids of those that the agent says it has met
    # The ids of those on whose evidence the change does not bear. None if the work was not inspected.
    unshown: Collection[str] | None
    is_approved: bool  # whether a person has approved the findings, and with them those criteria


def trace(criterion: Criterion, facts: CriteriaFacts, results: Sequence[Evidence]) -> Trace:
    """Link a criterion to `results`, which is the evidence as it stands."""
    links = [_link_to_check(name, results) for name in criterion.checks]
    links += [_link_to_test(test, results) for test in criterion.tests]
    return Trace(
        id=criterion.id,
        text=criterion.text,
        status=_status(criterion, links, facts),
        artifact=facts.artifact,
        revision=facts.revision,
        links=links,
        phase=facts.phase,
        gate=facts.gate,
    )


def shortfall(traces: Sequence[Trace]) -> str | None:
    """Say why an audit of these traces fails, or return None if all that is left is for a person to judge."""
    unmet = [
        _describe_unmet(trace)
        for trace in traces
        if trace.status == "stale" or any(link.status != "passed" for link in trace.links)
    ]
    if not unmet:
        return None
    return f"Only a verified criterion passes the audit: {'; '.join(unmet)}."


def is_shown(
    criterion: Criterion, checks: Mapping[str, Check], bears_on: Mapping[str, Sequence[str]]
) -> bool:
    """Whether the change bears on a check or a test that a criterion names. `bears_on` is as in `Inspection`."""
    if any(name in bears_on for name in criterion.checks):
        return True
    return any(
        is_listed(TestResult(test, "passed"), checks[name], criterion.tests)
        for name, tests in bears_on.items()
        for test in tests
    )


def put_to_a_person(criterion: Criterion, tree: str) -> Finding:
    """Make the finding for a criterion that no evidence verifies. What a person says of it holds for that tree."""
    why = "the change bears on nothing that it names"
    if not criterion.checks and not criterion.tests:
        why = "it names no check or test"
    summary = f"Judge for yourself whether {criterion.id} is met, since {why}: {criterion.text}"
    return Finding(kind=UNJUDGED_CRITERION, summary=summary, digest=digest([criterion.text, tree]))


def _status(
    criterion: Criterion, links: Sequence[Link], facts: CriteriaFacts
) -> Literal["verified", "accepted", "stale", "claimed", "unverified", "not_done"]:
    statuses = {link.status for link in links}
    if "failed" in statuses:
        return "not_done"
    if statuses and statuses <= {"passed", "stale"} and ("stale" in statuses or facts.is_stale):
        return "stale"
    if statuses <= {"passed"} and facts.unshown is not None:
        if links and criterion.id not in facts.unshown:
            return "verified"
        if criterion.id in facts.unshown and facts.is_approved:
            return "accepted"
    if criterion.id in facts.claimed:
        return "claimed"
    if facts.has_work_begun:
        return "unverified"
    return "not_done"


def _link_to_check(name: str, results: Sequence[Evidence]) -> Link:
    for result in results:
        if result.check == name:
            return Link(check=name, test=None, status=result.status, evidence=result.id)
    return Link(check=name, test=None, status="missing", evidence=None)


def _link_to_test(test: str, results: Sequence[Evidence]) -> Link:
    """Link a test to the check in which it fared worst."""
    links = []
    for result in results:
        if test in result.named_tests:
            status = "stale" if result.status == "stale" else result.named_tests[test]
            links.append(Link(check=result.check, test=test, status=status, evidence=result.id))
    if links:
        return min(links, key=lambda link: _WORST_FIRST.index(link.status))
    if any(result.tests and result.status != "stale" for result in results):
        return Link(check=None, test=test, status="missing", evidence=None)
    return Link(check=None, test=test, status="unverified", evidence=None)


def _describe_unmet(trace: Trace) -> str:
    unmet = [f"{link.test or link.check} is {link.status}" for link in trace.links if link.status != "passed"]
    why = ", ".join(unmet) or "its spec has changed"
    return f"{trace.id} is {trace.status.replace('_', ' ')} ({why})"
