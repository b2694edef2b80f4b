"""The message of the commit as which a run lands: what the change does, with its evidence in trailers. Pure.

It says nothing of how the run was steered. `hctl show` has that, for the run that the last trailer names.
"""

import re
import textwrap
from collections.abc import Sequence

from harness_protocol.escapes import without_escapes
from harness_protocol.projects import Evidence
from harness_protocol.redaction import publishable
from harness_protocol.runs import Approval
from harnessd.runs.merge import commit_style
from harnessd.runs.state.snapshot import RunSnapshot

_WIDTH = 72
_MAX_SUMMARY_CHARS = 2000
# What a forge takes for an order: to credit someone, to sign in their name, or to close an issue.
_TRAILER = re.compile(r"(?:[\w-]+-by|harness-\w+):", re.IGNORECASE)
_CLOSING = re.compile(
    r"\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):? +(?=[\w./-]*#\d|https?://)", re.IGNORECASE
)


def commit_message(
    snapshot: RunSnapshot,
    results: Sequence[Evidence],
    approved: Sequence[Approval],
    tree: str,
    earlier_subjects: Sequence[str],
) -> str:
    """Write the message. `approved` are the approvals of findings, which it names."""
    run = snapshot.run
    title, body = _title_and_body(snapshot)
    title = snapshot.contract.choices.title or title
    subject = commit_style.styled(title, earlier_subjects, run.files)
    if len(subject) > _WIDTH:
        subject = textwrap.wrap(subject[: 2 * _WIDTH], _WIDTH - 3)[0] + "..."
        body = f"{textwrap.fill(title, _WIDTH)}\n\n{body}".strip()
    paragraphs = [subject, body]
    if run.base_parent:
        paragraphs.append("This includes changes that were uncommitted when the work began.")
    trailers = [f"Harness-Checked: tree {tree[:12]}; {'; '.join(map(_describe_result, results))}"]
    for approval in approved:
        trailers += [
            f"Harness-Finding: Approved by {approval.decided_by}: {' '.join(finding.summary.split())}"
            for finding in approval.findings
        ]
    paragraphs.append(publishable("\n".join(trailers)) + f"\nHarness-Run: {run.id}")
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _title_and_body(snapshot: RunSnapshot) -> tuple[str, str]:
    """The agent's title and summary. The answer of one that gave no title may be any output, so the task stands in."""
    titled = snapshot.last_titled
    if titled and titled.title:
        return _as_plain_text(titled.title), _as_body(_as_plain_text(titled.text))
    first_line, _, rest = publishable(snapshot.contract.task).strip().partition("\n")
    return " ".join(first_line.split()), rest.strip()


def _as_plain_text(said: str) -> str:
    """An agent's words, less what would act on a terminal or a forge."""
    text = _CLOSING.sub("See ", without_escapes(publishable(said)))
    return "".join(char for char in text if char.isprintable() or char in "\n\t")


def _as_body(summary: str) -> str:
    """The summary's last paragraphs, wrapped. What comes before them in a long answer is usually a log."""
    paragraphs = re.split(r"\n\s*\n", summary.strip())
    while paragraphs and sum(map(len, paragraphs)) > _MAX_SUMMARY_CHARS:
        del paragraphs[0]
    lines = [line for line in "\n\n".join(paragraphs).splitlines() if not _TRAILER.match(line)]
    return "\n".join(map(_wrap, lines)).strip()


def _wrap(line: str) -> str:
    if line.startswith(("    ", "\t")):
        return line
    indent = "  " if line.startswith(("- ", "* ")) else ""
    return textwrap.fill(
        line, _WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def _describe_result(result: Evidence) -> str:
    facts = [result.status.replace("_", " ")]
    if result.flaky:
        facts[0] += " on a retry"
    if result.tests:
        facts.append(f"{result.tests.passed} passed")
    if result.known_failures:
        facts.append(f"known failures: {len(result.known_failures)}")
    return f"{result.check}: {', '.join(facts)}"
