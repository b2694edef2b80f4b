"""Methods by which a person answers a run, and finds the runs that wait for one."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from harness_protocol.artifacts import Question
from harness_protocol.calls import Call, Cwd, Environment, Name, Write
from harness_protocol.news import BatchReport, Cost, Landed
from harness_protocol.runs import Approval, Concern, Run, RunState, RunWrite, Text, Usage


class ApproveRun(RunWrite[Run], kw_only=True):
    """Grant the approval `id`. With `dry_run`, no id is needed, and it only returns the run that is meant.

    An operation is allowed once, for the rest of the run, or always in its project, as `scope` says. What follows a
    gate, such as production checks, runs with `env` if that is given.
    """

    method = "run.approve"

    id: Name | None = None
    scope: Literal["once", "run", "always"] = "once"
    dry_run: bool = False
    env: Environment = {}


class RejectRun(RunWrite[Run], kw_only=True):
    """Send a run that is ready, or awaits approval, back to its agent with a reason and fresh budgets.

    For a run that awaits authorization, it refuses only that operation, and the reason may be left out.
    """

    method = "run.reject"

    env: Environment
    reason: Text = ""
    id: Name | None = None


class AnswerRun(RunWrite[Run], kw_only=True):
    """Answer a run's questions. `answers` maps a question's id to an option's number or label, or to any other
    text.

    `recommended` takes the recommendation for the other questions. `dry_run` only returns the run that is meant.
    """

    method = "run.answer"

    answers: dict[Name, Annotated[str, Meta(max_length=10_000, pattern=r"^[^\x00]*$")]] = {}
    recommended: bool = False
    dry_run: bool = False


class InboxItem(Struct, kw_only=True):
    """A run that waits for a person. `approval` is the pending one, and the fields from `title` on are the run's.

    `holds` are the runs that cannot begin until this one has been seen to. They have no items of their own.
    """

    run: str
    project: str
    task: str
    state: RunState
    reason: str | None
    hint: str | None
    approval: Approval | None
    since: str
    holds: list[str] = []
    title: str = ""
    outcome: str = ""
    usage: Usage = field(default_factory=Usage)
    questions: list[Question] = []
    concerns: list[Concern] = []
    landing: str | None = None
    behind: int = 0
    conflicts: list[str] = []
    hold: str | None = None


class Inbox(Struct, kw_only=True):
    """The runs that wait for a person, in `items`, and what has happened without one.

    `omitted` counts the waiting runs of other projects, and those past the first 50. `landed` has the last 50 of the
    `landed_count` runs that landed in a recent batch, or with nobody following. `working` counts those that go on by
    themselves, and `limited` those of them that wait for a usage limit; `limit` is the reason of the first to go on.
    `cost` is that of all these.
    """

    items: list[InboxItem]
    omitted: int
    landed: list[Landed] = []
    landed_count: int = 0
    batches: list[BatchReport] = []
    working: int = 0
    cost: Cost = field(default_factory=Cost)
    limited: int = 0
    limit: str | None = None


class ReadInbox(Call[Inbox], kw_only=True):
    """List what waits for a person, approvals first, and what has landed: in the project at `cwd`, or else in all."""

    method = "run.inbox"

    cwd: Cwd | None = None


class ClearInbox(Write[Inbox], kw_only=True):
    """Take what has landed or was cancelled out of the inbox, and return what is left."""

    method = "run.clear_inbox"
    human_only = True

    cwd: Cwd | None = None


class DismissRun(RunWrite[Run], kw_only=True):
    """Take a failed run out of the inbox."""

    method = "run.dismiss"
    human_only = True


class PickRun(RunWrite[Run], kw_only=True):
    """Choose one candidate of a `best_of` group, in place of any other. Refused once that has landed."""

    method = "run.pick"

    env: Environment


class DetachRun(RunWrite[Run], kw_only=True):
    """Say that nobody is there to answer a run's questions or, with `detach` false, that somebody is."""

    method = "run.detach"

    detach: bool = True
