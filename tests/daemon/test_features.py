"""The tables that must name the same things do, so that one which is forgotten fails here and not in a run."""

from typing import get_args, get_type_hints

from harnessd.app import features
from harnessd.config.project import AgentDefinition
from harnessd.config.settings import RuntimeName
from harnessd.workflow.definition import Phase
from harnessd.workflow.phase_kinds import READING, TRAITS, KindName
from tools.generate import ROOT


def is_in_a_table(name, page):
    rows = [line for line in (ROOT / "docs" / page).read_text().splitlines() if line.startswith("| ")]
    return any(f"`{name}`" in row.split("|")[1] for row in rows)


def test_each_kind_of_phase_has_traits_a_performer_and_a_row_in_the_manual(embedded):
    assert set(TRAITS) == {*get_args(KindName), READING}
    performed = {name for name, traits in TRAITS.items() if traits.is_performed}
    assert set(features.phase_kinds(embedded.daemon)) == performed
    for traits in TRAITS.values():
        assert set(traits.keys) <= set(Phase.__struct_fields__)
    for name in get_args(KindName):
        assert is_in_a_table(name, "workflows.md"), name


def test_each_runtime_has_an_opener_and_a_row_in_the_manual():
    assert set(features.RUNTIMES) == set(get_args(RuntimeName))
    for name in features.RUNTIMES:
        assert is_in_a_table(name, "security.md"), name


def test_each_host_has_an_adapter():
    assert set(features.AGENTS) == set(get_args(get_type_hints(AgentDefinition)["host"]))
