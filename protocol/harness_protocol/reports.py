"""The method that adds up the outcomes of runs, and what they used."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from harness_protocol.calls import Call, Cwd, Name

Axis = Literal["agent", "model", "workflow", "day", "week", "month"]
Moment = Annotated[datetime, Meta(tz=True)]


class Amount(Struct, kw_only=True):
    """A sum of which some parts may be unknown.

    `measured` and `unknown` count the parts. `total` is null if any is unknown; `at_least` adds up the measured
    ones.
    """

    total: float | None
    at_least: float | None
    measured: int
    unknown: int


class Spending(Struct, kw_only=True):
    """The time, tokens, money, CPU and memory that runs used.

    Time leaves out waiting. CPU and memory are those of child processes, and the peak is that of a single process.
    """

    time_s: Amount
    input_tokens: Amount
    output_tokens: Amount
    cost_usd: Amount
    cpu_s: Amount
    peak_memory_bytes: int | None


class PhaseFigures(Struct, kw_only=True):
    """The totals of one phase. The phase `base` stands for the checks of the base, which run beside other phases."""

    phase: str
    attempts: int
    failed: int
    spending: Spending


class Parallelism(Struct, kw_only=True):
    """How much ran at once. `mean` is the mean number of working phases, over the time in which any worked."""

    mean: float | None
    peak_phases: int
    peak_runs: int


class Reuse(Struct, kw_only=True):
    """The hits and misses of a cache. `saved_s` is null unless it was measured."""

    hits: int
    misses: int
    saved_s: float | None = None


class Caches(Struct, kw_only=True):
    """The use of each cache.

    `result` counts checks of a base, and `context` the rankings behind a prompt's context.

    `provider_prefix_tokens` are the input tokens that providers say they had cached.
    """

    result: Reuse
    context: Reuse
    provider_prefix_tokens: Amount


class Figures(Struct, kw_only=True):
    """The totals of one group of runs.

    `key` has a value for each axis; a null model is the host's own choice.

    `outcomes` and `failures` count runs. `judged` runs are those whose checks have given a verdict.
    """

    key: dict[str, str | None]
    runs: int
    outcomes: dict[str, int]
    judged: int
    first_attempt_passes: int
    failures: dict[str, int]
    median_time_s: float | None
    spending: Spending
    phases: list[PhaseFigures]
    parallelism: Parallelism
    caches: Caches


class Report(Struct, kw_only=True):
    """The totals of a period's runs, by group.

    `omitted` counts the older runs of a period that has over 5,000.
    """

    by: list[str]
    since: datetime | None
    until: datetime | None
    groups: list[Figures]
    total: Figures
    omitted: int


class MakeReport(Call[Report], kw_only=True):
    """Add up the runs that began in a period: those of the project at `cwd`, or else all. An eval's are left out."""

    method = "report"

    cwd: Cwd | None = None
    by: Annotated[list[Axis], Meta(max_length=6)] = []
    since: Moment | None = None
    until: Moment | None = None
    agent: Name | None = None
    model: Name | None = None
    workflow: Name | None = None
