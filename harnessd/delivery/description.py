"""Writes a pull request's title and body, from the run's stated intent and its receipt. Pure.

Much of the text comes from an agent, so it is redacted, cut to size, and kept from acting as markup or a mention.
"""

import re
import textwrap
from collections.abc import Callable, Sequence
from typing import NamedTuple

from harness_protocol.artifacts import ReviewFinding, Trace
from harness_protocol.projects import Evidence
from harness_protocol.proof_text import NOT_SHOWN, describe_concern
from harness_protocol.redaction import publishable
from harness_protocol.runs import Approval
from harnessd.git.repository import Change, printable
from harnessd.proof.inspection import Inspection
from harnessd.runs.merge.commit_style import DOCS_PATH
from harnessd.runs.state.snapshot import RunSnapshot
from harnessd.workflow.artifact_kinds import Intent

_TITLE_CHARS = 120
_LINE_CHARS = 300
_SUMMARY_LINE_CHARS = 1000
_MAX_LINES = 20
_SECOND_READER: dict[str | None, str] = {
    "passed": "A second reader, which is a model, confirmed no fault.",
    "failed": "A second reader, which is a model, found a fault, and a person overruled it.",
}
_STACK = "**Stack:**"
_MOVED = "The change has since been moved onto a new base. The checks passed again, on the tree"
# GitHub takes 65,536.
_MAX_BODY_CHARS = 60_000
_MARKUP = re.compile(r"[\\<\[\]&]")
# What would notify somebody, become a link, or refer to an issue and so perhaps close it.
_REFERENCE = re.compile(
    r"(@(?=\w)|#(?=\d)|\bGH-(?=\d)|:(?=//)|\bwww(?=\.)|\b(?:clos|fix|resolv|complet|implement)\w*:? \w+-(?=\d))",
    re.I,
)


class ProofSummary(NamedTuple):
    """The parts of a run's receipt that its pull request shows."""

    evidence: Sequence[Evidence]
    criteria: Sequence[Trace]
    findings: Sequence[ReviewFinding]
    approvals: Sequence[Approval]
    inspection: Inspection
    undone_tasks: Sequence[str]


def intent_from(title: str, changes: Sequence[Change], is_test: Callable[[str], bool]) -> Intent:
    """Derive an intent from the changed files, for a run in which nobody has stated one."""
    intent = Intent(title=publishable(title).removesuffix("."))
    for path, old, new in changes:
        if not new:
            group = intent.removes
        elif is_test(path):
            group = intent.tests
        elif DOCS_PATH.search(path):
            group = intent.docs
        elif old:
            group = intent.changes
        else:
            group = intent.adds
        group.append(f"`{printable(path)}`")
    return intent


def title(intent: Intent) -> str:
    return _disable_references(_shorten(intent.title, _TITLE_CHARS))


def body(snapshot: RunSnapshot, intent: Intent, proof: ProofSummary) -> str:
    """Write the body. It holds no times, so that checking the same tree again gives the same text."""
    parts = []
    ticket = snapshot.contract.ticket
    if ticket:
        # Merging must not close an issue that has yet to pass QA or production.
        has_later_gates = snapshot.workflow.qa_phases or snapshot.workflow.production_phases
        verb = "Part of" if has_later_gates else "Closes"
        parts.append(f"{verb} {ticket.issue.key}")
    findings = [f"{finding.severity}, at {finding.location}: {finding.title}" for finding in proof.findings]
    approved = [finding.summary for approval in proof.approvals for finding in approval.findings]
    parts += [
        _summary(snapshot),
        _section("Adds", intent.adds),
        _section("Changes", intent.changes),
        _section("Removes", intent.removes),
        _section("Tests", intent.tests),
        _section("Docs", intent.docs),
        _section("Shown by", proof.inspection.shown_by),
        _section("Not shown", [NOT_SHOWN] if proof.inspection.shown is False else proof.inspection.not_shown),
        _section("Concerns", [describe_concern(concern) for concern in proof.inspection.concerns]),
        _section("Tasks not done", proof.undone_tasks),
        _section("Evidence", [_describe_evidence(result) for result in proof.evidence]),
        f"harnessd ran the checks in a clean checkout of the tree `{snapshot.passed_tree}`.",
        _SECOND_READER.get(snapshot.progress.judged, ""),
        _section("Criteria", [_describe_criterion(trace) for trace in proof.criteria]),
        _section("Noted in review", findings),
        _section("Approved by a person", approved),
    ]
    text = "\n\n".join(part for part in parts if part)[:_MAX_BODY_CHARS]
    return f"{text}\n\n{trailer(snapshot.run.id)}"


def with_place_in_stack(body: str, place: str) -> str:
    """Open a body with the paragraph that says where it stands in a stack, in place of any that it has."""
    if body.startswith(_STACK):
        body = body.partition("\n\n")[2]
    return f"{_STACK} {place}\n\n{body}"


def with_new_tree(body: str, tree: str) -> str:
    """Say, just above a body's trailer, that the change has been checked again on another base."""
    *paragraphs, last = [part for part in body.split("\n\n") if not part.startswith(_MOVED)]
    return "\n\n".join([*paragraphs, f"{_MOVED} `{tree}`.", last])


def trailer(run_id: str) -> str:
    """The line by which a run's commits and pull requests are recognized."""
    return f"Harness-Run: {run_id}"


def _summary(snapshot: RunSnapshot) -> str:
    """The agent's own account, as a quotation. An answer with no title may be any output, and is left out."""
    titled = snapshot.last_titled
    if titled is None or not titled.text:
        return ""
    lines = [line for line in publishable(titled.text).splitlines() if line.strip()][-_MAX_LINES:]
    quoted = "\n>\n".join(f"> {_escape(_shorten(line, _SUMMARY_LINE_CHARS))}" for line in lines)
    return f"## The agent's summary\n\n{quoted}"


def _section(name: str, lines: Sequence[str]) -> str:
    """A heading with a list under it, or nothing if the list is empty."""
    points = [_escape(_shorten(line, _LINE_CHARS)) for line in lines[:_MAX_LINES] if line.strip()]
    if len(lines) > _MAX_LINES:
        points.append(f"and {len(lines) - _MAX_LINES} more")
    if not points:
        return ""
    return f"## {name}\n\n" + "\n".join(f"- {point}" for point in points)


def _describe_evidence(result: Evidence) -> str:
    text = f"{result.check}: {result.status.replace('_', ' ')}"
    if result.flaky:
        text += " on a retry"
    if result.tests:
        text += f", {result.tests.passed} passed, {result.tests.skipped} skipped"
    if result.known_failures:
        text += f", known failures: {len(result.known_failures)}"
    return text


def _describe_criterion(trace: Trace) -> str:
    links = ", ".join(f"`{link.test or link.check}`" for link in trace.links)
    return f"{trace.id} {trace.status}: {trace.text} ({links})"


def _shorten(text: str, max_chars: int) -> str:
    """Redact a text, and make it one printable line."""
    text = publishable(text)[: 4 * max_chars]
    printable_text = "".join(char if char.isprintable() else " " for char in text)
    line = " ".join(printable_text.split())
    if len(line) <= max_chars:
        return line
    return textwrap.wrap(line, max_chars - 3)[0] + "..."


def _escape(line: str) -> str:
    """Have links, images and HTML shown as typed, since they could hide something from a reader. Code spans stay."""
    pieces = line.split("`")
    has_only_plain_spans = len(pieces) % 2 == 1 and all(pieces[1:-1])
    if not has_only_plain_spans:
        pieces = [line.replace("`", "'")]
    # Every second piece is outside a code span.
    pieces[::2] = [_MARKUP.sub(r"\\\g<0>", piece) for piece in pieces[::2]]
    return _disable_references("`".join(pieces))


def _disable_references(text: str) -> str:
    """Put an invisible word joiner into each mention, URL and issue number."""
    return _REFERENCE.sub("\\1\u2060", text)
