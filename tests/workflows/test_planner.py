"""The planner's answer at the edges of a run's budgets, from histories that would take long to make."""

import pytest

from harnessd.workflow import loader, planner
from harnessd.workflow.budgets import Budgets
from harnessd.workflow.planner import Proved, Start, Stop
from harnessd.workflow.progress import PhaseRecord, WorkflowProgress

QUICK = loader.load(loader.shipped("quick"))
WORKED = ("implement", "passed", {"input_tokens": 900, "output_tokens": 100, "duration_s": 10.0})
PASSED = ("verify", "passed", {"tree": "t"})
SENT_BACK = ("verify", "passed", {"tree": "t", "problem": "Add a test."})
FAILED = ("verify", "failed", {"tree": "t"})


def next_step(*history, **limits):
    records = [
        PhaseRecord(
            id=number,
            name=name,
            kind=QUICK.phases[name].role,
            status=status,
            contract_hash="c",
            **{"attempt": 1} | facts,
        )
        for number, (name, status, facts) in enumerate(history, 1)
    ]
    budgets = Budgets(**{"attempts": 3, "time_s": 100.0, "cost_usd": None} | limits)
    return planner.next_step(WorkflowProgress(QUICK, records, "c"), budgets)


def test_no_repair_starts_once_the_tokens_are_spent():
    assert next_step(WORKED, FAILED, tokens=1001).phase == "repair"
    assert next_step(WORKED, FAILED, tokens=1000) == Stop("tokens")


def test_a_phase_that_keeps_killing_the_daemon_is_not_tried_for_ever():
    crashes = [("implement", "crashed", {})] * planner.MAX_CRASHES_IN_A_ROW
    assert next_step(*crashes[1:]) == Start("implement", 1)
    assert next_step(*crashes) == Stop("crashes")


def test_work_that_passed_is_not_failed_for_want_of_a_second_reading():
    assert next_step(WORKED, PASSED) == Start("judge/task", 1)
    assert next_step(WORKED, PASSED, time_s=10.0) == Proved()
    # This phase takes no turn. It runs again the reproductions of earlier findings.
    assert next_step(WORKED, PASSED, tokens=1000) == Start("judge", 1)


@pytest.mark.parametrize("short", [{"attempts": 1}, {"time_s": 19.0}, {"tokens": 1000}])
def test_work_goes_back_only_if_the_run_can_afford_it(short):
    assert next_step(WORKED, SENT_BACK).phase == "repair"
    assert next_step(WORKED, SENT_BACK, **short) == next_step(WORKED, PASSED, **short)


def test_work_goes_back_only_once():
    again = ("verify", "passed", {"tree": "u", "problem": "Add a test.", "attempt": 2})
    assert next_step(WORKED, SENT_BACK, ("repair", "passed", {"attempt": 2}), again).phase.startswith("judge")
