"""The kinds of artifact, and the shape of each one's data. Pure.

An artifact is something that a phase makes and later phases read, such as a plan or a list of criteria.
"""

import re
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from harness_protocol.artifacts import Criterion, Question, ReviewFinding, Trace
from harness_protocol.remotes import Draft

NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")

QUESTIONS = "questions"
ANSWERS = "answers"
DECISIONS = "decisions"
CRITERIA = "criteria"
TASKS = "tasks"
PROGRESS = "progress"
INTENT = "intent"
REPAIRS = "repairs"
BLOCKERS = "blockers"
AUDIT = "audit"
PULL_REQUEST = "pull-request"
FEEDBACK = "feedback"

# Each revision of these adds entries to the earlier ones.
ACCUMULATING = frozenset({QUESTIONS, ANSWERS, PROGRESS, REPAIRS, BLOCKERS})
# Only the daemon writes these.
DAEMONS_OWN = (ANSWERS, REPAIRS, BLOCKERS, AUDIT, PULL_REQUEST, FEEDBACK)
# The names that have a kind of their own.
KINDS = {name: name for name in (QUESTIONS, DECISIONS, CRITERIA, TASKS, PROGRESS, INTENT, *DAEMONS_OWN)} | {
    ANSWERS: DECISIONS,
    FEEDBACK: "findings",
}
_Filled = Annotated[str, Meta(pattern=r"\S")]


class Unfit(Exception):
    """Some data is not a valid artifact of its kind. The message says why."""


class DesignDecision(Struct, kw_only=True):
    """A choice that later work should keep to. It has a `question` if a person made it by answering one."""

    topic: _Filled
    decision: _Filled
    reason: str = ""
    question: str | None = None


class PlannedTask(Struct, kw_only=True):
    """One small step of the work, with an estimate of its size."""

    id: str = ""
    title: _Filled
    files: list[str] = []
    changed_lines: Annotated[int, Meta(ge=0)]


class Progress(Struct, kw_only=True):
    """What an agent says that it did in one turn."""

    summary: _Filled
    tasks_done: list[str] = []
    criteria_met: list[str] = []


class Intent(Struct, kw_only=True):
    """What the whole change does, for its pull request."""

    title: _Filled
    adds: list[str] = []
    changes: list[str] = []
    removes: list[str] = []
    tests: list[str] = []
    docs: list[str] = []


class Repair(Struct, kw_only=True):
    """A failure, and what the agent answered when it repaired that."""

    phase: str
    attempt: int
    cause: str
    answer: str


class Blocker(Struct, kw_only=True):
    """Why a run was blocked, and what a person was asked to do."""

    reason: str
    fix: str


# The type of each kind's data. A `document` has none, and `data` has the schema of its phase.
SHAPES: dict[str, Any] = {
    QUESTIONS: list[Question],
    DECISIONS: list[DesignDecision],
    CRITERIA: list[Criterion],
    TASKS: list[PlannedTask],
    PROGRESS: list[Progress],
    INTENT: Intent,
    "findings": list[ReviewFinding],
    REPAIRS: list[Repair],
    BLOCKERS: list[Blocker],
    AUDIT: list[Trace],
    PULL_REQUEST: Draft,
}


def typed(kind: str, data: Any) -> Any:
    """Convert JSON data to the types of its kind. Raises Unfit."""
    try:
        return msgspec.convert(data, SHAPES.get(kind, Any), strict=False)
    except msgspec.ValidationError as error:
        raise Unfit(str(error)) from None
