"""Phases, criteria, questions, findings and pull requests, for people."""

import textwrap
from collections.abc import Sequence

from harness_client.cli.output import fields, first_line, safe, some, styled, visible
from harness_protocol.artifacts import Link, PhaseStatus, Question, ReviewFinding, Trace
from harness_protocol.delivery import Proposal
from harness_protocol.remotes import PullRequest
from harness_protocol.runs import Run

_COLOURS = {
    **dict.fromkeys(("done", "verified", "passed"), "green"),
    **dict.fromkeys(("failed", "not_done", "missing", "confirmed"), "red"),
    **dict.fromkeys(("stale", "claimed", "unverified", "gated", "skipped", "stopped", "unknown"), "yellow"),
    **dict.fromkeys(("running", "ready"), "cyan"),
}


def status_word(status: str) -> str:
    return styled(safe(status).replace("_", " "), _COLOURS.get(status))


def describe_route(phases: Sequence[PhaseStatus]) -> str:
    """Nothing for a route as short as quick's, which the checks' own lines tell."""
    main = [each for each in phases if "/" not in each.phase]
    if {each.kind for each in main} <= {"agent", "checks", "pull-request"} and len(main) <= 3:
        return ""
    by_status: dict[str, list[str]] = {}
    for each in main:
        by_status.setdefault(each.status, []).append(safe(each.phase))
    return "\n".join(
        f"{status_word(status)}: "
        + textwrap.fill(", ".join(names), 80, subsequent_indent="  ", break_on_hyphens=False)
        for status, names in by_status.items()
    )


def describe_criteria(traces: Sequence[Trace]) -> str:
    lines = []
    for trace in traces:
        origin = f"{trace.phase or 'a person'} -> {trace.artifact}, revision {trace.revision}"
        lines.append(f"{safe(trace.id)} {status_word(trace.status)}: {first_line(trace.text, 200)}")
        lines.append(styled(safe(f"  stated by {origin}; gate: {trace.gate or 'hctl pr'}"), dim=True))
        lines += [f"  {_link(link)}" for link in trace.links] or ["  it names no check or test"]
    return "\n".join(lines)


def _link(link: Link) -> str:
    facts = [
        link.test and link.check and f"check {link.check}",
        link.evidence and f"evidence {link.evidence}",
    ]
    where = ", ".join(fact for fact in facts if isinstance(fact, str))
    what = link.test or f"check {link.check}"
    return f"{first_line(what, 150)}: {status_word(link.status)}" + (f" ({safe(where)})" if where else "")


def describe_findings(findings: Sequence[ReviewFinding]) -> str:
    lines = [
        f"{status_word(each.status)}, {each.severity}: {first_line(each.title, 100)} ({first_line(each.location, 60)})"
        for each in findings[:10]
    ]
    return "\n".join(lines + [f"and {len(findings) - 10} more"] * (len(findings) > 10))


def describe_question(question: Question) -> str:
    lines = [f"{styled(question.id, 'yellow', bold=True)} {visible(question.question)}"]
    for number, option in enumerate(question.options, 1):
        mark = styled(" (recommended)", "green") if option.label == question.recommended else ""
        lines.append(f"  {number}. {some([option.label])[0]}{mark}")
        lines += [textwrap.indent(visible(option.consequence), "     ")] if option.consequence else []
    lines += (
        [styled(textwrap.indent(f"Why: {visible(question.reason)}", "  "), dim=True)]
        if question.reason
        else []
    )
    return "\n".join(lines)


def describe_pull(pull: PullRequest) -> str:
    checks = f", its checks {status_word(pull.checks)}" * (pull.checks != "none")
    return f"{safe(pull.url or pull.branch)} ({safe(pull.status)}{checks})"


def is_awaiting_publication(run: Run) -> bool:
    return any((approval.kind, approval.status) == ("publication", "pending") for approval in run.approvals)


def describe_proposal(proposal: Proposal) -> str:
    draft = proposal.draft
    facts = [
        (
            "Push",
            visible(f"the tree {draft.tree[:12]} to {draft.branch}, on {draft.remote} ({draft.remote_url})"),
        ),
        ("Into", visible(f"{draft.base}, in {draft.repository}")),
        ("Title", visible(draft.title)),
        ("Warning", "\n".join(some(draft.warnings))),
        ("Hash", proposal.digest[:12]),
    ]
    body = textwrap.indent(visible(draft.body), "  | ", lambda _: True)
    return f"The pull request of run {draft.run}\n{fields(facts, '  ')}\n\n{body}"
