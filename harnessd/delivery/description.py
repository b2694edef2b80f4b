"""A pull request's title and body, from structured intent and the receipt. Pure."""

import re
import textwrap
from collections.abc import Callable, Sequence
from typing import NamedTuple

from harness_protocol.artifacts import ReviewFinding, Trace
from harness_protocol.projects import Evidence
from harness_protocol.redaction import publishable
from harness_protocol.runs import Approval
from harnessd.git.repository import Change, printable
from harnessd.runs.state.records import RunSnapshot
from harnessd.workflow.artifact_kinds import Intent

_TITLE_CHARS, _LINE_CHARS, _MAX_LINES = 120, 300, 20
# GitHub takes 65,536.
_MAX_BODY_CHARS = 60_000
_MARKUP = re.compile(r"[\\<\[\]&]")
# What would notify somebody, become a link, or refer to an issue and so perhaps close it.
_REFERENCE = re.compile(
    r"(@(?=\w)|#(?=\d)|\bGH-(?=\d)|:(?=//)|\bwww(?=\.)|\b(?:clos|fix|resolv|complet|implement)\w*:? \w+-(?=\d))",
    re.I,
)
_DOCS = re.compile(r"(^|/)docs?/|\.(md|mdx|rst|adoc)$", re.I)


class Receipt(NamedTuple):
    evidence: Sequence[Evidence]
    criteria: Sequence[Trace]
    findings: Sequence[ReviewFinding]
    approvals: Sequence[Approval]


def intent_from(task: str, changes: Sequence[Change], is_test: Callable[[str], bool]) -> Intent:
    """For a run in which nobody has stated one."""
    intent = Intent(title=publishable(task).strip().partition("\n")[0].removesuffix("."))
    for path, old, new in changes:
        plain = intent.removes if not new else intent.changes if old else intent.adds
        group = intent.tests if is_test(path) else intent.docs if _DOCS.search(path) else plain
        (group if new else plain).append(f"`{printable(path)}`")
    return intent


def title(intent: Intent) -> str:
    return _inert(_shortened(intent.title, _TITLE_CHARS))


def body(snapshot: RunSnapshot, intent: Intent, receipt: Receipt) -> str:
    """It holds no times, so that checking the same tree again gives the same text."""
    run, ticket = snapshot.run, snapshot.contract.ticket
    proof = f"harnessd ran the checks in a clean checkout of the tree `{snapshot.passed_tree}`."
    proposed = {
        name.capitalize(): getattr(intent, name) for name in ("adds", "changes", "removes", "tests", "docs")
    }
    shown = {
        "Criteria": [f"{each.id} {each.status}: {each.text} ({_ties(each)})" for each in receipt.criteria],
        "Noted in review": [
            f"{each.severity}, at {each.location}: {each.title}" for each in receipt.findings
        ],
        "Approved changes to the checks": [f.summary for each in receipt.approvals for f in each.findings],
    }
    parts = [_section(name, lines) for name, lines in proposed.items()]
    parts += [_section("Evidence", list(map(_proof, receipt.evidence))), proof]
    parts += [_section(name, lines) for name, lines in shown.items()]
    if ticket:
        # Merging must not close an issue that has yet to pass QA or production.
        verb = "Part of" if snapshot.workflow.of_kind("qa", "production") else "Closes"
        parts.insert(0, f"{verb} {ticket.issue.key}")
    text = "\n\n".join(filter(None, parts))[:_MAX_BODY_CHARS]
    return f"{text}\n\n{trailer(run.id)}"


def trailer(run_id: str) -> str:
    return f"Harness-Run: {run_id}"


def _section(name: str, lines: Sequence[str]) -> str:
    points = [_as_text(_shortened(line, _LINE_CHARS)) for line in lines[:_MAX_LINES] if line.strip()]
    points += [f"and {len(lines) - _MAX_LINES} more"] * (len(lines) > _MAX_LINES)
    return f"## {name}\n\n" + "\n".join(f"- {point}" for point in points) if points else ""


def _proof(result: Evidence) -> str:
    facts = [result.status.replace("_", " ") + " on a retry" * result.flaky]
    facts += [f"{result.tests.passed} passed, {result.tests.skipped} skipped"] if result.tests else []
    facts += [f"known failures: {len(result.known_failures)}"] if result.known_failures else []
    return f"{result.check}: {', '.join(facts)}"


def _ties(trace: Trace) -> str:
    return ", ".join(f"`{link.test or link.check}`" for link in trace.links)


def _shortened(text: str, most: int) -> str:
    text = publishable(text)[: 4 * most]
    line = " ".join("".join(each if each.isprintable() else " " for each in text).split())
    return line if len(line) <= most else textwrap.wrap(line, most - 3)[0] + "..."


def _as_text(line: str) -> str:
    """Code spans stay. Links, images and HTML, which could hide something from a reader, are shown as typed."""
    pieces = line.split("`")
    if len(pieces) % 2 == 0 or not all(pieces[1:-1]):
        pieces = [line.replace("`", "'")]
    return _inert(
        "`".join(piece if n % 2 else _MARKUP.sub(r"\\\g<0>", piece) for n, piece in enumerate(pieces))
    )


def _inert(text: str) -> str:
    return _REFERENCE.sub("\\1\u2060", text)
