"""The run state machine: one table, with no I/O.

A run moves along its main line. Five states interrupt it; each remembers where the run stopped and
returns there. Only a person interrupts an interruption, and that keeps the place. Three states are final.
"""

from enum import Enum, StrEnum
from typing import NamedTuple

from harness_protocol.runs import RunState as S


class Trigger(StrEnum):
    """What makes a run change its state."""

    PLAN = "plan"
    IMPLEMENT = "implement"
    VERIFY = "verify"
    PROVE = "prove"
    ACCEPT = "accept"
    COMPLETE = "complete"
    REJECT = "reject"
    REVISE = "revise"
    TAKE_OVER = "take_over"
    ASK_QUESTIONS = "ask_questions"
    ANSWER = "answer"
    ASK_APPROVAL = "ask_approval"
    ASK_AUTHORIZATION = "ask_authorization"
    DECIDE = "decide"
    ACCEPT_NO_CHANGE = "accept_no_change"
    PAUSE = "pause"
    BLOCK = "block"
    RESUME = "resume"
    FAIL = "fail"
    CANCEL = "cancel"


class Return(Enum):
    """A target in the table that stands for the state in which the run was interrupted."""

    WHERE_IT_STOPPED = "where it stopped"


class Position(NamedTuple):
    """A run's state and, while it is interrupted, the state to which it will return."""

    state: S
    resume_state: S | None = None


class IllegalTransition(Exception):
    """The table has no entry for a trigger in a state."""

    def __init__(self, state: S, trigger: Trigger) -> None:
        super().__init__(f"a run that is {state} cannot take `{trigger}`")


T = Trigger
_ENDINGS = {T.FAIL: S.FAILED, T.CANCEL: S.CANCELLED}
_INTERRUPTIONS = {
    T.ASK_APPROVAL: S.AWAITING_HUMAN_APPROVAL,
    T.ASK_AUTHORIZATION: S.AWAITING_AUTHORIZATION,
    T.PAUSE: S.PAUSED,
    T.BLOCK: S.BLOCKED,
}

_AT_WORK = {T.ASK_QUESTIONS: S.CLARIFYING, **_INTERRUPTIONS, **_ENDINGS}

TABLE: dict[S, dict[Trigger, S | Return]] = {
    S.CLARIFYING: {T.PLAN: S.PLANNED, T.ANSWER: Return.WHERE_IT_STOPPED, T.PAUSE: S.PAUSED, **_ENDINGS},
    S.PLANNED: {T.IMPLEMENT: S.IMPLEMENTING, T.VERIFY: S.VERIFYING, **_AT_WORK},
    S.IMPLEMENTING: {T.VERIFY: S.VERIFYING, **_AT_WORK},
    S.VERIFYING: {
        T.IMPLEMENT: S.IMPLEMENTING,
        T.PROVE: S.READY_FOR_QA,
        T.ACCEPT_NO_CHANGE: S.COMPLETE,
        **_AT_WORK,
    },
    S.READY_FOR_QA: {
        T.VERIFY: S.VERIFYING,
        T.REJECT: S.VERIFYING,
        T.REVISE: S.IMPLEMENTING,
        T.TAKE_OVER: S.PAUSED,
        T.ASK_QUESTIONS: S.CLARIFYING,
        T.ACCEPT: S.PRODUCTION_VALIDATING,
        T.COMPLETE: S.COMPLETE,
        T.BLOCK: S.BLOCKED,
        T.CANCEL: S.CANCELLED,
    },
    S.PRODUCTION_VALIDATING: {T.REJECT: S.VERIFYING, T.COMPLETE: S.COMPLETE, **_INTERRUPTIONS, **_ENDINGS},
    S.AWAITING_HUMAN_APPROVAL: {
        T.DECIDE: Return.WHERE_IT_STOPPED,
        T.ACCEPT_NO_CHANGE: S.COMPLETE,
        T.VERIFY: S.VERIFYING,
        T.REJECT: S.VERIFYING,
        T.REVISE: S.IMPLEMENTING,
        T.TAKE_OVER: S.PAUSED,
        **_ENDINGS,
    },
    S.AWAITING_AUTHORIZATION: {T.DECIDE: Return.WHERE_IT_STOPPED, T.PAUSE: S.PAUSED, **_ENDINGS},
    S.PAUSED: {T.RESUME: Return.WHERE_IT_STOPPED, T.VERIFY: S.VERIFYING, **_ENDINGS},
    S.BLOCKED: {T.RESUME: Return.WHERE_IT_STOPPED, T.VERIFY: S.VERIFYING, T.TAKE_OVER: S.PAUSED, **_ENDINGS},
    S.COMPLETE: {},
    S.FAILED: {},
    S.CANCELLED: {},
}

FINAL = frozenset(state for state, exits in TABLE.items() if not exits)
LIVE = frozenset(TABLE) - FINAL
INTERRUPTED = frozenset({S.CLARIFYING, *_INTERRUPTIONS.values()})
# The engine drives a run in these states.
WORKING = frozenset({S.PLANNED, S.IMPLEMENTING, S.VERIFYING, S.PRODUCTION_VALIDATING})
# An agent that has asked may be kept waiting for a while. In any other state, a run has no slot and no process.
ATTENDED = WORKING | {S.AWAITING_AUTHORIZATION}


def is_driven(state: S, *, is_attached: bool) -> bool:
    """Whether the engine drives a run in this state. An attached run's own agent does the implementing."""
    return state in WORKING and not (is_attached and state == S.IMPLEMENTING)


def accepting(trigger: Trigger) -> frozenset[S]:
    """The states in which a run can take a trigger."""
    return frozenset(state for state, exits in TABLE.items() if trigger in exits)


def advance(position: Position, trigger: Trigger) -> Position:
    """The position after a trigger. Raises IllegalTransition."""
    target = TABLE[position.state].get(trigger)
    if isinstance(target, Return):
        target = position.resume_state
    if target is None:
        raise IllegalTransition(position.state, trigger)
    if target in INTERRUPTED:
        return Position(target, position.resume_state or position.state)
    return Position(target)
