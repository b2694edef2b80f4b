"""What an agent or a person gives for an artifact is refused, with the reason, unless it can be acted on."""

import pytest

from harnessd.config.project import Check
from harnessd.workflow import amendments
from harnessd.workflow.artifact_kinds import Unfit
from harnessd.workflow.artifact_validation import accepted
from tests.support.playbook import CRITERIA, QUESTION

CHECKS = {"tests": Check(run="true")}


@pytest.mark.parametrize(
    ("kind", "data", "said"),
    [
        ("criteria", [], "no criterion"),
        ("criteria", [{"text": "A", "check": "tests"}], "`check` is not one of its keys"),
        ("criteria", [{"text": "A", "checks": ["lint"]}], "the checks are tests"),
        ("criteria", [{"text": "A", "checks": ["tests"], "id": "a b"}], "not an id"),
        ("criteria", [{"text": text, "checks": ["tests"], "id": "A"} for text in "AB"], "same id"),
        ("criteria", "A", "array"),
        ("questions", QUESTION | {"options": [{"label": "fixed"}]}, "at least two"),
        ("questions", QUESTION | {"options": [{"label": "fixed"}, {"label": "Fixed "}]}, "same label"),
        ("questions", QUESTION | {"recommended": "other"}, "not the label of an option"),
    ],
)
def test_unfit_data_is_refused(kind, data, said):
    with pytest.raises(Unfit, match=said):
        accepted(kind, data, [], CHECKS)


def test_only_a_criterion_that_exists_can_be_amended():
    present = accepted("criteria", CRITERIA, [], CHECKS)
    with pytest.raises(Unfit, match="AC-9 is none"):
        amendments.as_questions([{"id": "AC-9", "text": "B", "checks": ["tests"]}], present, CHECKS, "")
