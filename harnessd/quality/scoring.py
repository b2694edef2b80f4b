"""Turns grades into scores, and scores into a verdict. Pure."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from msgspec import structs

from harness_protocol.evals import Grade, Scores, Spread, Trial
from harness_protocol.runs import Usage

NOT_APPLICABLE = "not_applicable"
PASSES_ON_THE_BASE = "It passes, but earns nothing: it passes on the base too."
MAX_FALL = 5
_POINTS = {"pass": 1.0, "partial": 0.5}
_MAX_VETOES = 50


def applies(grade: Grade) -> bool:
    """Without a reason, not applicable scores nothing, as anything unknown does."""
    return not (grade.status == NOT_APPLICABLE and (grade.reason or "").strip())


def dimensions(grades: Iterable[Grade]) -> dict[str, float]:
    """One to which no criterion applies is left out."""
    points: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for grade in filter(applies, grades):
        points[grade.dimension].append((100 * _POINTS.get(grade.status, 0), grade.weight))
    return {name: _mean(own) for name, own in points.items()}


def total(grades: Iterable[Grade], weights: Mapping[str, float]) -> float | None:
    found = [(score, weights[name]) for name, score in dimensions(grades).items()]
    return _mean(found) if found else None


def scores(trials: Sequence[Trial], weights: Mapping[str, float]) -> Scores:
    """Of one arm. Each repetition is scored over all its tasks."""
    rounds = [
        [each for each in trials if each.repetition == n]
        for n in sorted({each.repetition for each in trials})
    ]
    graded = [[grade for trial in own for grade in trial.grades] for own in rounds]
    by_dimension = {name: _spread(dimensions(grades).get(name) for grades in graded) for name in weights}
    by_task = {
        task: _spread(total(trial.grades, weights) for trial in trials if trial.task == task)
        for task in dict.fromkeys(trial.task for trial in trials)
    }
    vetoes = [
        f"{trial.task}, repetition {trial.repetition}: {grade.criterion} is critical, and is `{grade.status}`."
        for trial in trials
        for grade in trial.grades
        if grade.critical and applies(grade) and grade.status != "pass"
    ]
    used = [[trial.usage or Usage() for trial in own] for own in rounds]
    return Scores(
        total=_spread(total(grades, weights) for grades in graded),
        dimensions={name: spread for name, spread in by_dimension.items() if spread},
        tasks={name: spread for name, spread in by_task.items() if spread},
        vetoes=vetoes[:_MAX_VETOES],
        time_s=_sums([[trial.time_s for trial in own] for own in rounds]),
        tokens=_sums([[n for each in own for n in (each.input_tokens, each.output_tokens)] for own in used]),
        cost_usd=_sums([[each.cost_usd for each in own] for own in used]),
    )


def on_equal_terms(earlier: Sequence[Trial], ours: Sequence[Trial]) -> list[Trial]:
    """An earlier eval's trials, less any points for criteria that we found to pass on the base."""
    unearned = {
        (trial.task, grade.criterion)
        for trial in ours
        for grade in trial.grades
        if grade.reason == PASSES_ON_THE_BASE
    }

    def regraded(task: str, grade: Grade) -> Grade:
        if grade.status == "pass" and (task, grade.criterion) in unearned:
            return structs.replace(grade, status=NOT_APPLICABLE, reason=PASSES_ON_THE_BASE)
        return grade

    return [
        structs.replace(trial, grades=[regraded(trial.task, grade) for grade in trial.grades])
        for trial in earlier
    ]


def objections(ours: Scores, baseline: Scores | None) -> list[str]:
    """An eval with none has passed."""
    if ours.total is None:
        return ["No criterion applied, so nothing was measured."]
    pairs = [("The total", baseline.total, ours.total)] if baseline and baseline.total else []
    pairs += [
        (f"The dimension {name}", before, ours.dimensions[name])
        for name, before in (baseline.dimensions if baseline else {}).items()
        if name in ours.dimensions and len(ours.dimensions) > 1
    ]
    found = ours.vetoes + [
        f"{what} fell from {before.median:.1f} to {now.median:.1f}, by over {MAX_FALL} points."
        for what, before, now in pairs
        if round(before.median - now.median, 4) > MAX_FALL
    ]
    return found or ([] if ours.total.max else ["No criterion was met in any trial."])


def differences(ours: Mapping[str, str], theirs: Mapping[str, str]) -> list[str]:
    return sorted(name for name in ours.keys() | theirs.keys() if ours.get(name) != theirs.get(name))


def _mean(weighted: Sequence[tuple[float, float]]) -> float:
    return statistics.fmean(*zip(*weighted, strict=True))


def _spread(values: Iterable[float | None]) -> Spread | None:
    if not (known := [value for value in values if value is not None]):
        return None
    low, middle, high = (round(each(known), 6) for each in (min, statistics.median, max))
    return Spread(min=low, median=middle, max=high)


def _sums(rounds: Sequence[Sequence[float | None]]) -> Spread | None:
    if any(part is None for parts in rounds for part in parts):
        return None
    return _spread(sum(filter(None, parts)) for parts in rounds)
