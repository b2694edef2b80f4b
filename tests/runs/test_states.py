from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness_protocol.runs import RunState
from harnessd.workflow import loader, planner
from harnessd.workflow.budgets import Budgets
from harnessd.workflow.planner import Proved, Start, Stop, next_step
from harnessd.workflow.progress import PhaseRecord, WorkflowProgress
from harnessd.workflow.states import FINAL, INTERRUPTED, IllegalTransition, Position, Trigger, advance

QUICK = loader.load(loader.shipped("quick")).without_second_reader()

# Written out apart from the table. A dot is refused, and `back` is where the run stopped.
EXPECTED = """
        plan implement verify prove accept complete reject revise take_over ask_questions answer ask_approval ask_authorization decide pause block resume fail cancel accept_no_change
CLAR    PLAN .         .      .     .      .        .      .      .         .             back   .            .                 .      PAUS  .     .      FAIL CANC   .
PLAN    .    IMPL      VERI   .     .      .        .      .      .         CLAR          .      APPR         AUTH              .      PAUS  BLOC  .      FAIL CANC   .
IMPL    .    .         VERI   .     .      .        .      .      .         CLAR          .      APPR         AUTH              .      PAUS  BLOC  .      FAIL CANC   .
VERI    .    IMPL      .      READ  .      .        .      .      .         CLAR          .      APPR         AUTH              .      PAUS  BLOC  .      FAIL CANC   COMP
READ    .    .         VERI   .     PROD   COMP     VERI   IMPL   PAUS      CLAR          .      .            .                 .      .     BLOC  .      .    CANC   .
PROD    .    .         .      .     .      COMP     VERI   .      .         .             .      APPR         AUTH              .      PAUS  BLOC  .      FAIL CANC   .
APPR    .    .         VERI   .     .      .        VERI   IMPL   PAUS      .             .      .            .                 back   .     .     .      FAIL CANC   COMP
AUTH    .    .         .      .     .      .        .      .      .         .             .      .            .                 back   PAUS  .     .      FAIL CANC   .
PAUS    .    .         VERI   .     .      .        .      .      .         .             .      .            .                 .      .     .     back   FAIL CANC   .
BLOC    .    .         VERI   .     .      .        .      .      PAUS      .             .      .            .                 .      .     .     back   FAIL CANC   .
COMP    .    .         .      .     .      .        .      .      .         .             .      .            .                 .      .     .     .      .    .      .
FAIL    .    .         .      .     .      .        .      .      .         .             .      .            .                 .      .     .     .      .    .      .
CANC    .    .         .      .     .      .        .      .      .         .             .      .            .                 .      .     .     .      .    .      .
"""
HEADER, *ROWS = (line.split() for line in EXPECTED.strip().splitlines())
STATES = {state.rpartition("_")[2][:4] if "AWAIT" in state else state[:4]: state for state in RunState}
GRID = {
    (STATES[row[0]], trigger): cell for row in ROWS for trigger, cell in zip(HEADER, row[1:], strict=True)
}


@pytest.mark.parametrize(("state", "trigger"), list(product(RunState, Trigger)))
def test_every_state_and_event_pair(state, trigger):
    position = Position(state, RunState.IMPLEMENTING if state in INTERRUPTED else None)
    if (cell := GRID[state, trigger]) == ".":
        with pytest.raises(IllegalTransition, match=f"{state}.*{trigger}"):
            advance(position, trigger)
    else:
        target = RunState.IMPLEMENTING if cell == "back" else STATES[cell]
        assert advance(position, trigger) == (
            target,
            (position.resume_state or state) if target in INTERRUPTED else None,
        )


def reachable(start, avoiding=()):
    found = [start]
    for position, trigger in ((position, trigger) for position in found for trigger in Trigger):
        if (
            trigger not in avoiding
            and GRID[position.state, trigger] != "."
            and (trigger != Trigger.ANSWER or position.resume_state)
            and advance(position, trigger) not in found
        ):
            found.append(advance(position, trigger))
    return found


def test_every_state_can_be_reached_and_left_but_none_is_ready_without_a_proof():
    start = Position(RunState.CLARIFYING)
    assert {position.state for position in reachable(start)} == set(RunState)
    assert all(FINAL & {later.state for later in reachable(position)} for position in reachable(start))
    unproved = {position.state for position in reachable(start, [Trigger.PROVE, Trigger.ACCEPT_NO_CHANGE])}
    assert set(RunState) - unproved == {
        RunState.READY_FOR_QA,
        RunState.PRODUCTION_VALIDATING,
        RunState.COMPLETE,
    }


@given(
    st.integers(1, 5),
    st.lists(
        st.tuples(st.sampled_from(["passed", "failed", "crashed", "interrupted"]), st.sampled_from("abcdefg"))
    ),
)
def test_whatever_happens_a_run_stays_in_budget_and_is_proved_only_by_its_last_checks(attempts, fates):
    workflow, history = QUICK, []
    fates += [("failed", str(number)) for number in range(2 * attempts + 1)]
    while isinstance(
        step := next_step(WorkflowProgress(workflow, history, "c"), Budgets(attempts, 60, None)), Start
    ):
        status, tree = fates.pop(0)
        kind = workflow.phases[step.phase].kind
        status = "passed" if (kind, status) == ("agent", "failed") else status
        history.append(
            PhaseRecord(
                id=len(history) + 1,
                name=step.phase,
                kind=kind,
                attempt=step.attempt,
                contract_hash="c",
                status=status,
                tree=tree,
            )
        )
    turns = [record.attempt for record in history if record.kind == "agent" and record.is_finished]
    assert turns == list(range(1, len(turns) + 1)) and len(turns) <= attempts
    assert isinstance(step, Proved) == ((history[-1].name, history[-1].status) == ("verify", "passed"))
    if isinstance(step, Proved):
        assert next_step(
            WorkflowProgress(workflow, history, "revised"), Budgets(attempts, 60, None)
        ) == Start("verify", len(turns))


def test_a_run_that_keeps_crashing_the_daemon_is_stopped():
    crash = PhaseRecord(id=1, name="implement", kind="agent", attempt=1, contract_hash="c", status="crashed")

    def after(count):
        return next_step(WorkflowProgress(QUICK, [crash] * count, "c"), Budgets(3, 60, None))

    assert after(planner.MAX_CRASHES_IN_A_ROW - 1) == Start("implement", 1)
    assert after(planner.MAX_CRASHES_IN_A_ROW) == Stop("crashes")
