"""An agent's proposals to reword criteria. Each becomes a question, since only a person may move the goal. Pure."""

from collections.abc import Mapping, Sequence
from typing import Any

from harness_protocol.artifacts import Criterion, Option, Question
from harnessd.config.project import Check
from harnessd.workflow import artifact_schemas, artifact_validation
from harnessd.workflow.artifact_kinds import CRITERIA, Unfit

# The key under which an answer in JSON has them.
AMENDMENTS = "amendments"
AMEND = "Amend it"
_KEEP = "Keep it"


def schema() -> dict[str, Any]:
    description = (
        "Usually none. A criterion that is wrong or cannot be met, as it should read, under its present id. "
        "The user is asked, with your `message` as the reason."
    )
    return artifact_schemas.schema_of(CRITERIA) | {"description": description}


def as_questions(
    data: Any, present: Sequence[Criterion], checks: Mapping[str, Check], reason: str
) -> list[Question]:
    """Make a question, with no id yet, of each proposal that differs from the present criterion. Raises Unfit."""
    by_id = {criterion.id: criterion for criterion in present}
    questions = []
    for proposed in artifact_validation.accepted(CRITERIA, data, [], checks):
        if proposed.id not in by_id:
            raise Unfit(f"{proposed.id} is none of the criteria")
        if proposed != by_id[proposed.id]:
            options = [
                Option(label=AMEND, consequence=_describe(proposed)),
                Option(label=_KEEP, consequence=_describe(by_id[proposed.id])),
            ]
            text = f"The agent proposes to amend {proposed.id}. {reason}".strip()
            questions.append(Question(question=text, options=options, recommended=_KEEP, amendment=proposed))
    return questions


def _describe(criterion: Criterion) -> str:
    evidence = ", ".join([*criterion.checks, *criterion.tests])
    if not evidence:
        return f"{criterion.text} (judged by you)"
    return f"{criterion.text} (shown by {evidence})"
