"""The message of the commit as which a run lands: its task, its instructions and its evidence. Pure."""

import textwrap
from collections.abc import Sequence

from harness_protocol.projects import Evidence
from harness_protocol.redaction import publishable
from harness_protocol.runs import Approval
from harnessd.runs.state.records import RunRecord
from harnessd.workflow.contract import Contract

_SUBJECT_CHARS = 72


def commit_message(
    run: RunRecord, contract: Contract, results: Sequence[Evidence], approved: Sequence[Approval], tree: str
) -> str:
    """Write the message. `approved` are the approvals of findings, which it names."""
    task = publishable(contract.task).strip()
    first_line, _, rest = task.partition("\n")
    subject = " ".join(first_line.split()).removesuffix(".")
    if len(subject) > _SUBJECT_CHARS:
        subject = textwrap.wrap(subject[: 2 * _SUBJECT_CHARS], _SUBJECT_CHARS - 3)[0] + "..."
        rest = task
    story = [rest.strip(), *(f"Then: {instruction.text.strip()}" for instruction in contract.instructions)]
    if run.base_parent:
        story.append("This includes the changes that were uncommitted when the run started.")
    proof = [f"Checked on tree {tree[:12]}:", *map(_proof_line, results)]
    for approval in approved:
        proof += [
            f"Approved by {approval.decided_by}:",
            *(f"- {finding.summary}" for finding in approval.findings),
        ]
    paragraphs = [subject, *map(publishable, [*story, "\n".join(proof)]), f"Harness-Run: {run.id}"]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _proof_line(result: Evidence) -> str:
    facts = [result.status.replace("_", " ")]
    if result.flaky:
        facts[0] += " on a retry"
    if result.tests:
        facts.append(f"{result.tests.passed} passed")
    if result.known_failures:
        facts.append(f"known failures: {len(result.known_failures)}")
    return f"- {result.check}: {', '.join(facts)}"
