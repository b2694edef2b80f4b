"""Adds runs up. What was not measured stays unknown. Pure."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import accumulate

from harness_protocol.reports import Amount, Axis, Caches, Figures, Parallelism, PhaseFigures, Reuse, Spending
from harnessd.quality.facts import BASE, Child, RunFacts
from harnessd.workflow import usage
from harnessd.workflow.progress import PhaseRecord

_PERIODS = {"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}
# Times are recorded to the millisecond, so one phase may seem to overlap the next by as much.
_SLACK_S = 0.002

_Span = tuple[float, float]


def value_on(axis: Axis, run: RunFacts) -> str | None:
    value: str | None = (
        run.began.astimezone().strftime(_PERIODS[axis]) if axis in _PERIODS else getattr(run, axis)
    )
    return value


def grouped(runs: Sequence[RunFacts], by: Sequence[Axis]) -> list[Figures]:
    groups: dict[tuple[str | None, ...], list[RunFacts]] = defaultdict(list)
    for run in runs if by else ():
        groups[tuple(value_on(axis, run) for axis in by)].append(run)
    keys = sorted(groups, key=lambda key: [value or "" for value in key])
    return [figures(groups[key], dict(zip(by, key, strict=True))) for key in keys]


def figures(runs: Sequence[RunFacts], key: dict[str, str | None]) -> Figures:
    history, children = (
        [each for run in runs for each in run.history],
        [each for run in runs for each in run.children],
    )
    verdicts = [run.passed_at_first for run in runs if run.passed_at_first is not None]
    over = (run for run in runs if run.history and run.outcome not in ("working", "waiting"))
    times = [total for run in over if (total := amount(map(time_s, run.history)).total) is not None]
    return Figures(
        key=key,
        runs=len(runs),
        outcomes=dict(Counter(run.outcome for run in runs).most_common()),
        judged=len(verdicts),
        first_attempt_passes=sum(verdicts),
        failures=dict(Counter(each for run in runs for each in sorted(run.failures)).most_common()),
        median_time_s=round(statistics.median(times), 3) if times else None,
        spending=_spending(history, children),
        phases=_phases(history, children),
        parallelism=_parallelism(runs),
        caches=_caches(runs, history),
    )


def amount(parts: Iterable[float | None]) -> Amount:
    parts = list(parts)
    known = [part for part in parts if part is not None]
    at_least = round(sum(known), 6) if known else None
    unknown = len(parts) - len(known)
    return Amount(
        total=None if unknown else at_least, at_least=at_least, measured=len(known), unknown=unknown
    )


def time_s(record: PhaseRecord) -> float | None:
    """A phase's time is recorded at its end, so a pause or a crash loses it."""
    return record.duration_s if record.is_finished or record.duration_s else None


def _spending(history: Sequence[PhaseRecord], children: Sequence[Child]) -> Spending:
    turns = list(filter(usage.counts, history))
    return Spending(
        time_s=amount(map(time_s, history) if history else (child.duration_s for child in children)),
        input_tokens=amount(turn.input_tokens for turn in turns),
        output_tokens=amount(turn.output_tokens for turn in turns),
        cost_usd=amount(turn.cost_usd for turn in turns),
        cpu_s=amount(
            [*(child.cpu_s for child in children), *(None for each in history if each.status == "crashed")]
        ),
        peak_memory_bytes=max((child.peak_memory_bytes or 0 for child in children), default=0) or None,
    )


def _phases(history: Sequence[PhaseRecord], children: Sequence[Child]) -> list[PhaseFigures]:
    names = dict.fromkeys([*(record.name for record in history), *(child.phase for child in children)])
    found = []
    for name in sorted(names, key=lambda name: name == BASE):
        own = [record for record in history if record.name == name]
        spending = _spending(own, [child for child in children if child.phase == name])
        failed = sum(record.status == "failed" or bool(record.failure) for record in own)
        found.append(PhaseFigures(phase=name, attempts=len(own), failed=failed, spending=spending))
    return found


def _parallelism(runs: Sequence[RunFacts]) -> Parallelism:
    of_runs = [
        [
            (start := datetime.fromisoformat(each.started_at).timestamp(), start + each.duration_s - _SLACK_S)
            for each in run.history
            if each.duration_s > _SLACK_S
        ]
        for run in runs
    ]
    spans = [span for own in of_runs for span in own]
    busy_s = _length_s(_joined(spans))
    return Parallelism(
        mean=round(_length_s(spans) / busy_s, 2) if busy_s else None,
        peak_phases=_peak(spans),
        peak_runs=_peak([span for own in of_runs for span in _joined(own)]),
    )


def _joined(spans: Iterable[_Span]) -> list[_Span]:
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
    changes = sorted([*((start, 1) for start, _ in spans), *((end, -1) for _, end in spans)])
    return max(accumulate(step for _, step in changes), default=0)


def _caches(runs: Sequence[RunFacts], history: Sequence[PhaseRecord]) -> Caches:
    reused_s = [each for run in runs for each in run.reused_s]
    rankings = [each for run in runs for each in run.rankings]
    misses = sum(run.base_checks_run for run in runs)
    return Caches(
        result=Reuse(hits=len(reused_s), misses=misses, saved_s=amount(reused_s).at_least),
        context=Reuse(hits=sum(rankings), misses=len(rankings) - sum(rankings)),
        provider_prefix_tokens=amount(turn.cached_tokens for turn in history if usage.counts(turn)),
    )
