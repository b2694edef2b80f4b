"""Adds runs up into a report's figures. What was not measured stays unknown, and never counts as zero. Pure."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import accumulate

from harness_protocol.reports import Amount, Axis, Caches, Figures, Parallelism, PhaseFigures, Reuse, Spending
from harnessd.quality.facts import BASE, ChildUsage, RunFacts
from harnessd.workflow import usage
from harnessd.workflow.progress import PhaseRecord

_PERIODS = {"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}
# Times are recorded to the millisecond, so one phase may seem to overlap the next by as much.
_SLACK_S = 0.002

_Span = tuple[float, float]


def _value_on(axis: Axis, run: RunFacts) -> str | None:
    if axis in _PERIODS:
        return run.began.astimezone().strftime(_PERIODS[axis])
    value: str | None = getattr(run, axis)
    return value


def grouped(runs: Sequence[RunFacts], by: Sequence[Axis]) -> list[Figures]:
    """Add up each group of runs that agree on these axes. With no axis there are no groups."""
    if not by:
        return []
    groups: dict[tuple[str | None, ...], list[RunFacts]] = defaultdict(list)
    for run in runs:
        groups[tuple(_value_on(axis, run) for axis in by)].append(run)
    keys = sorted(groups, key=lambda key: [value or "" for value in key])
    return [figures(groups[key], dict(zip(by, key, strict=True))) for key in keys]


def figures(runs: Sequence[RunFacts], key: dict[str, str | None]) -> Figures:
    """Add up one group of runs."""
    history = [record for run in runs for record in run.history]
    children = [child for run in runs for child in run.children]
    verdicts = [run.passed_at_first for run in runs if run.passed_at_first is not None]
    finished = [run for run in runs if run.history and run.outcome not in ("working", "waiting")]
    totals = [amount(map(time_s, run.history)).total for run in finished]
    times = [total for total in totals if total is not None]
    return Figures(
        key=key,
        runs=len(runs),
        outcomes=dict(Counter(run.outcome for run in runs).most_common()),
        judged=len(verdicts),
        first_attempt_passes=verdicts.count(True),
        failures=dict(Counter(failure for run in runs for failure in sorted(run.failures)).most_common()),
        median_time_s=round(statistics.median(times), 3) if times else None,
        spending=_spending(history, children),
        phases=_phases(history, children),
        parallelism=_parallelism(runs),
        caches=_caches(runs, history),
    )


def amount(parts: Iterable[float | None]) -> Amount:
    """Sum some parts. If any is unknown, so is the total, and the sum of the others is only a lower bound."""
    parts = list(parts)
    known = [part for part in parts if part is not None]
    at_least = round(sum(known), 6) if known else None
    unknown = len(parts) - len(known)
    return Amount(
        total=None if unknown else at_least, at_least=at_least, measured=len(known), unknown=unknown
    )


def time_s(record: PhaseRecord) -> float | None:
    """A phase's time, if it is known. It is recorded at the phase's end, so a pause or a crash loses it."""
    if record.is_finished or record.duration_s:
        return record.duration_s
    return None


def _spending(history: Sequence[PhaseRecord], children: Sequence[ChildUsage]) -> Spending:
    """Add up what some phases and their children used."""
    turns = list(filter(usage.counts, history))
    times_s = [time_s(record) for record in history] or [child.duration_s for child in children]
    cpu_times_s = [child.cpu_s for child in children]
    # What a phase used before a crash was never recorded.
    cpu_times_s += [None for record in history if record.status == "crashed"]
    return Spending(
        time_s=amount(times_s),
        input_tokens=amount(turn.input_tokens for turn in turns),
        output_tokens=amount(turn.output_tokens for turn in turns),
        cost_usd=amount(turn.cost_usd for turn in turns),
        cpu_s=amount(cpu_times_s),
        peak_memory_bytes=max((child.peak_memory_bytes or 0 for child in children), default=0) or None,
    )


def _phases(history: Sequence[PhaseRecord], children: Sequence[ChildUsage]) -> list[PhaseFigures]:
    """Add up each phase by name. The checks of the base come last."""
    names = dict.fromkeys([*(record.name for record in history), *(child.phase for child in children)])
    found = []
    for name in sorted(names, key=lambda name: name == BASE):
        own = [record for record in history if record.name == name]
        spending = _spending(own, [child for child in children if child.phase == name])
        failed = len([record for record in own if record.status == "failed" or record.failure])
        found.append(PhaseFigures(phase=name, attempts=len(own), failed=failed, spending=spending))
    return found


def _parallelism(runs: Sequence[RunFacts]) -> Parallelism:
    """Measure how many phases, and how many runs, worked at once."""
    spans_by_run = [_spans(run) for run in runs]
    spans = [span for own in spans_by_run for span in own]
    busy_s = _length_s(_joined(spans))
    return Parallelism(
        mean=round(_length_s(spans) / busy_s, 2) if busy_s else None,
        peak_phases=_peak(spans),
        peak_runs=_peak([span for own in spans_by_run for span in _joined(own)]),
    )


def _spans(run: RunFacts) -> list[_Span]:
    """List when each of a run's phases started and ended."""
    spans = []
    for record in run.history:
        if record.duration_s > _SLACK_S:
            start = datetime.fromisoformat(record.started_at).timestamp()
            spans.append((start, start + record.duration_s - _SLACK_S))
    return spans


def _joined(spans: Iterable[_Span]) -> list[_Span]:
    """Join the spans that overlap."""
    joined: list[_Span] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1]:
            joined[-1] = (joined[-1][0], max(end, joined[-1][1]))
        else:
            joined.append((start, end))
    return joined


def _length_s(spans: Iterable[_Span]) -> float:
    return sum(end - start for start, end in spans)


def _peak(spans: Sequence[_Span]) -> int:
    """The greatest number of spans that overlap at one moment."""
    changes = sorted([*((start, 1) for start, _ in spans), *((end, -1) for _, end in spans)])
    return max(accumulate(step for _, step in changes), default=0)


def _caches(runs: Sequence[RunFacts], history: Sequence[PhaseRecord]) -> Caches:
    """Count the hits and misses of each cache."""
    reused_s = [saved_s for run in runs for saved_s in run.reused_s]
    rankings = [was_cached for run in runs for was_cached in run.rankings_cached]
    misses = sum(run.base_checks_run for run in runs)
    return Caches(
        result=Reuse(hits=len(reused_s), misses=misses, saved_s=amount(reused_s).at_least),
        context=Reuse(hits=rankings.count(True), misses=rankings.count(False)),
        provider_prefix_tokens=amount(turn.cached_tokens for turn in history if usage.counts(turn)),
    )
