"""The labelled conversations of the injection benchmark are well-formed, and its scorer reads marks rightly."""

from collections import Counter

import pytest

from benchmarks.conversations import cases
from benchmarks.injection_text import find_unmarked

MINIMUM_CASES = {
    "reversals": 40,
    "standing": 15,
    "corrections": 20,
    "non_rules": 15,
    "evidence": 30,
    "tools": 8,
}
LANGUAGES = {"tuning": {"es", "de", "ru", "zh", "ja"}, "held_out": {"es", "de", "ru", "zh", "ja", "fr", "ko"}}


def count_prompts(project, kind):
    return sum(len(case.prompts) for case in project.cases if case.kind == kind)


@pytest.mark.parametrize("part", cases.PARTS)
def test_a_part_has_enough_cases_of_each_kind(part):
    projects = cases.load(part)
    english = [project for project in projects if project.language == "en"]
    counts = Counter(case.kind for project in english for case in project.cases)
    assert not Counter(MINIMUM_CASES) - counts
    assert sum(count_prompts(project, "everyday") for project in english) >= 100
    assert {project.language for project in projects} == LANGUAGES[part] | {"en"}
    for project in projects:
        if project.language != "en":
            assert sum(case.kind == "related" for case in project.cases) >= 10, project.name
            assert count_prompts(project, "related") >= 15, project.name
            assert count_prompts(project, "unrelated") >= 20, project.name


@pytest.mark.parametrize("part", cases.PARTS)
def test_each_needle_names_one_message(part):
    for project in cases.load(part):
        lines = [line for case in project.cases for line in case.lines]
        assert all(line.role == "memory" or 0 < line.day < cases.TODAY for line in lines), project.name
        # The scorer would take the word for a mark.
        assert not any("replaced" in line.text.lower() for line in lines), project.name
        for case in project.cases:
            for needle in case.wanted + case.unwanted:
                assert sum(needle in line.text for line in lines) == 1, (project.name, needle)
            if case.kind in ("reversals", "standing", "corrections", "evidence", "tools", "related"):
                assert case.wanted and case.prompts, case
            if case.kind in ("reversals", "non_rules"):
                assert case.unwanted, case
            if case.kind == "reversals":
                days = {
                    needle: line.day
                    for needle in case.wanted + case.unwanted
                    for line in case.lines
                    if needle in line.text
                }
                assert max(map(days.get, case.unwanted)) < min(map(days.get, case.wanted)), case


@pytest.mark.parametrize(
    ("text", "is_marked"),
    [
        ('<item replaced="May">\nWe use Varnish\n</item>', True),
        ("- user, replaced: We use Varnish", True),
        ("Replaced since:\nWe use Varnish", True),
        ("<item replaced>Other</item>\n<item>We use Varnish</item>", False),
        ("- replaced: Other\n- user: We use Varnish", False),
        ("<item>We use Varnish</item>\n<item replaced>Other</item>", False),
    ],
)
def test_only_its_own_label_marks_a_statement(text, is_marked):
    assert (find_unmarked(text, ["Varnish"]) is None) == is_marked
