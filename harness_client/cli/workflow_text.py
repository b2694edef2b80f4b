"""Formats phases, criteria, questions, findings and pull requests for people."""

import textwrap
from collections.abc import Sequence

from harness_client.cli.output import first_few, first_line, format_fields, one_line, safe, styled, visible
from harness_protocol.artifacts import Link, PhaseStatus, Question, ReviewFinding, Trace
from harness_protocol.delivery import Proposal
from harness_protocol.remotes import PullRequest
from harness_protocol.runs import Run

_COLOURS = {
    **dict.fromkeys(("done", "verified", "accepted", "passed"), "green"),
    **dict.fromkeys(("failed", "not_done", "missing", "confirmed"), "red"),
    **dict.fromkeys(("stale", "claimed", "unverified", "gated", "skipped", "stopped", "unknown"), "yellow"),
    **dict.fromkeys(("running", "ready"), "cyan"),
}


def format_status(status: str) -> str:
    """Format a status in its colour."""
    return styled(safe(status).replace("_", " "), _COLOURS.get(status))


def describe_route(phases: Sequence[PhaseStatus]) -> str:
    """List a run's phases by status. It is empty for a route as short as quick's, where the checks' lines say it
    all.
    """
    main = [phase for phase in phases if "/" not in phase.phase and not phase.is_second_reader]
    if {phase.kind for phase in main} <= {"agent", "checks", "pull-request"} and len(main) <= 3:
        return ""
    by_status: dict[str, list[str]] = {}
    for phase in main:
        by_status.setdefault(phase.status, []).append(safe(phase.phase))
    return "\n".join(
        f"{format_status(status)}: "
        + textwrap.fill(", ".join(names), 80, subsequent_indent="  ", break_on_hyphens=False)
        for status, names in by_status.items()
    )


def describe_criteria(traces: Sequence[Trace]) -> str:
    """List each criterion, where it was stated, and the checks and tests that show it is met."""
    lines = []
    for trace in traces:
        origin = f"{trace.phase or 'a person'} -> {trace.artifact}, revision {trace.revision}"
        lines.append(f"{safe(trace.id)} {format_status(trace.status)}: {first_line(trace.text, 200)}")
        lines.append(styled(safe(f"  stated by {origin}; gate: {trace.gate or 'hctl pr'}"), dim=True))
        lines += [f"  {_describe_link(link)}" for link in trace.links] or ["  it names no check or test"]
    return "\n".join(lines)


def _describe_link(link: Link) -> str:
    sources = []
    if link.test and link.check:
        sources.append(f"check {link.check}")
    if link.evidence:
        sources.append(f"evidence {link.evidence}")
    subject = link.test or f"check {link.check}"
    text = f"{first_line(subject, 150)}: {format_status(link.status)}"
    if sources:
        text += f" ({safe(', '.join(sources))})"
    return text


def describe_findings(findings: Sequence[ReviewFinding]) -> str:
    """List the first ten findings of a review, one on each line."""
    lines = []
    for finding in findings[:10]:
        summary = f"{first_line(finding.title, 100)} ({first_line(finding.location, 60)})"
        lines.append(f"{format_status(finding.status)}, {finding.severity}: {summary}")
    if len(findings) > 10:
        lines.append(f"and {len(findings) - 10} more")
    return "\n".join(lines)


def describe_question(question: Question) -> str:
    """Format a question with its numbered options, and the reason for the recommended one."""
    lines = [f"{styled(question.id, 'yellow', bold=True)} {visible(question.question)}"]
    for number, option in enumerate(question.options, 1):
        line = f"  {number}. {one_line(option.label)}"
        if option.label == question.recommended:
            line += styled(" (recommended)", "green")
        lines.append(line)
        if option.consequence:
            lines.append(textwrap.indent(visible(option.consequence), "     "))
    if question.reason:
        lines.append(styled(textwrap.indent(f"Why: {visible(question.reason)}", "  "), dim=True))
    return "\n".join(lines)


def describe_pull(pull: PullRequest | None) -> str:
    """Give a pull request's address and status, or "" if there is none."""
    if pull is None:
        return ""
    status = safe(pull.status)
    if pull.checks != "none":
        status += f", its checks {format_status(pull.checks)}"
    return f"{safe(pull.url or pull.branch)} ({status})"


def is_awaiting_publication(run: Run) -> bool:
    return any((approval.kind, approval.status) == ("publication", "pending") for approval in run.approvals)


def describe_proposal(proposal: Proposal) -> str:
    """Show a pull request's draft in full, with the hash that authorizes it."""
    draft = proposal.draft
    place = draft.fork or draft
    stack = None
    if draft.below:
        stack = visible(
            f"on top of {draft.below.url}\nWhen that changes or is merged, this one follows without asking again,\n"
            "unless its own change has to be altered."
        )
    facts = [
        (
            "Push",
            visible(f"the tree {draft.tree[:12]} to {draft.branch}, on {place.remote} ({place.remote_url})"),
        ),
        ("Into", visible(f"{draft.base}, in {draft.repository}")),
        ("Stack", stack),
        ("Title", visible(draft.title)),
        ("Warning", "\n".join(first_few(draft.warnings))),
        ("Hash", proposal.digest[:12]),
    ]
    body = textwrap.indent(visible(draft.body), "  | ", lambda _: True)
    return f"The pull request of run {draft.run}\n{format_fields(facts, '  ')}\n\n{body}"
