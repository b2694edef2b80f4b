"""Evals: a manifest of tasks is run, graded, scored and compared with a baseline."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from harness_protocol.calls import Call, Cwd, Environment, Name, Write
from harness_protocol.runs import Usage

DEFAULT_MANIFEST = ".harness/eval.toml"


class Grade(Struct, kw_only=True):
    """The result of one criterion in one trial.

    `grader` is command or model. `status` is pass, partial, fail, unknown, unverified, stale or not_applicable.
    """

    criterion: str
    dimension: str
    weight: float
    critical: bool
    grader: str
    status: str
    reason: str | None = None


class Trial(Struct, kw_only=True):
    """One task, done once. `arm` is candidate or baseline, and `ending` the state in which its run stopped."""

    task: str
    arm: str
    repetition: int
    run: str | None = None
    ending: str | None = None
    grades: list[Grade] = []
    score: float | None = None
    time_s: float | None = None
    usage: Usage | None = None


class Spread(Struct, kw_only=True):
    """The least, median and greatest value over an eval's repetitions."""

    min: float
    median: float
    max: float


class Scores(Struct, kw_only=True):
    """The scores of an eval, in total, by dimension and by task.

    Scores are out of 100. Time, tokens and cost are for all tasks together, and null if any part is unknown.
    """

    total: Spread | None
    dimensions: dict[str, Spread]
    tasks: dict[str, Spread]
    vetoes: list[str] = []
    time_s: Spread | None = None
    tokens: Spread | None = None
    cost_usd: Spread | None = None


class Baseline(Struct, kw_only=True):
    """What an eval is compared with.

    `kind` is earlier (the result `id`), bare (the same agent with no harness) or active (beside a proposal).
    """

    kind: str
    id: str | None = None
    scores: Scores | None = None
    subject: dict[str, str] = {}


class Eval(Struct, kw_only=True):
    """One run of a manifest of tasks, with its scores.

    `state` is planned, running, passed, failed or stopped, and `reasons` explain the last two.

    Two results compare only if their `inputs` are equal. `subject` is what was measured, and may differ. `judge`
    names the model behind the grades whose grader is `model`.
    """

    format: Literal["harnessd.eval"] = "harnessd.eval"
    id: str
    manifest: str
    version: str
    state: str
    reasons: list[str] = []
    agent: str
    model: str | None
    judge: str | None
    repetitions: int
    inputs: dict[str, str]
    subject: dict[str, str]
    proposal: str | None = None
    scores: Scores | None = None
    baseline: Baseline | None = None
    trials: list[Trial] = []
    trials_done: int = 0
    trials_total: int = 0
    created_at: str


class StartEval(Write[Eval], kw_only=True):
    """Freeze a manifest, and start its trials. Their child processes get `env`.

    `baseline` is bare, last or an eval's id; or give an `earlier` result. A `proposal` is compared with the active
    version.
    """

    method = "eval.start"
    human_only = True

    cwd: Cwd
    env: Environment
    manifest: Cwd | None = None
    baseline: Name | None = None
    earlier: Eval | None = None
    proposal: Name | None = None
    dry_run: bool = False


class ShowEval(Call[Eval], kw_only=True):
    """Describe an eval. `id` may be a unique prefix; without it, the project's latest eval is meant."""

    method = "eval.show"

    cwd: Cwd
    id: Name | None = None


class WaitForEval(Call[Eval], kw_only=True):
    """Answer once an eval is over. Each finished trial comes as progress."""

    method = "eval.wait"

    cwd: Cwd
    id: Name | None = None


class CancelEval(Write[Eval], kw_only=True):
    """Stop an eval, and the run that it has under way."""

    method = "eval.cancel"
    human_only = True

    cwd: Cwd
    id: Name | None = None


class Evals(Struct, kw_only=True):
    """A list of evals."""

    evals: list[Eval]


class ListEvals(Call[Evals], kw_only=True):
    """List the project's evals, newest first, without their trials."""

    method = "eval.list"

    cwd: Cwd
    limit: Annotated[int, Meta(ge=1, le=200)] = 20


class AddedTask(Struct, kw_only=True):
    """A task that was added to a manifest."""

    manifest: str
    task: str
    warnings: list[str] = []


class AddTask(Write[AddedTask], kw_only=True):
    """Append a finished run to a manifest, as a task that its checks grade. The manifest is made if need be."""

    method = "eval.add"
    human_only = True

    cwd: Cwd
    run: Name | None = None
    manifest: Cwd | None = None
    name: Name | None = None
