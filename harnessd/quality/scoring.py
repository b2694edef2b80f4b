"""Turns grades into scores, and scores into a verdict. Pure."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from msgspec import structs

from harness_protocol.evals import Grade, Scores, Spread, Trial
from harness_protocol.runs import Usage

NOT_APPLICABLE = "not_applicable"
PASSES_ON_THE_BASE = "It passes, but earns nothing: it passes on the base too."
MAX_FALL_POINTS = 5
_POINTS = {"pass": 1.0, "partial": 0.5}
_MAX_VETOES = 50


def applies(grade: Grade) -> bool:
    """Whether a grade counts. One that is not applicable for no stated reason does, and scores nothing."""
    return not (grade.status == NOT_APPLICABLE and (grade.reason or "").strip())


def dimensions(grades: Iterable[Grade]) -> dict[str, float]:
    """Score each dimension from 0 to 100. One to which no criterion applies is left out."""
    points: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for grade in filter(applies, grades):
        points[grade.dimension].append((100 * _POINTS.get(grade.status, 0), grade.weight))
    return {name: _mean(own) for name, own in points.items()}


def total(grades: Iterable[Grade], weights: Mapping[str, float]) -> float | None:
    """The weighted mean of the dimensions' scores, or None if no criterion applies."""
    found = [(score, weights[name]) for name, score in dimensions(grades).items()]
    return _mean(found) if found else None


def scores(trials: Sequence[Trial], weights: Mapping[str, float]) -> Scores:
    """Score one arm. Each repetition is scored over all its tasks, and the spread is that of the repetitions."""
    numbers = sorted({trial.repetition for trial in trials})
    repetitions = [[trial for trial in trials if trial.repetition == number] for number in numbers]
    graded = [[grade for trial in repetition for grade in trial.grades] for repetition in repetitions]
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
    times_s = []
    tokens = []
    costs_usd = []
    for repetition in repetitions:
        usages = [trial.usage or Usage() for trial in repetition]
        times_s.append([trial.time_s for trial in repetition])
        tokens.append([count for usage in usages for count in (usage.input_tokens, usage.output_tokens)])
        costs_usd.append([usage.cost_usd for usage in usages])
    return Scores(
        total=_spread(total(grades, weights) for grades in graded),
        dimensions={name: spread for name, spread in by_dimension.items() if spread},
        tasks={name: spread for name, spread in by_task.items() if spread},
        vetoes=vetoes[:_MAX_VETOES],
        time_s=_spread_of_sums(times_s),
        tokens=_spread_of_sums(tokens),
        cost_usd=_spread_of_sums(costs_usd),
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


def reasons_to_fail(ours: Scores, baseline: Scores | None) -> list[str]:
    """List the reasons why an eval fails. One with none has passed."""
    if ours.total is None:
        return ["No criterion applied, so nothing was measured."]
    compared = []
    if baseline and baseline.total:
        compared.append(("The total", baseline.total, ours.total))
    # A single dimension would only repeat the total.
    if baseline and len(ours.dimensions) > 1:
        for name, before in baseline.dimensions.items():
            if name in ours.dimensions:
                compared.append((f"The dimension {name}", before, ours.dimensions[name]))
    found = list(ours.vetoes)
    for what, before, now in compared:
        if round(before.median - now.median, 4) > MAX_FALL_POINTS:
            found.append(
                f"{what} fell from {before.median:.1f} to {now.median:.1f}, by over {MAX_FALL_POINTS} points."
            )
    if not found and not ours.total.max:
        found.append("No criterion was met in any trial.")
    return found


def differences(ours: Mapping[str, str], theirs: Mapping[str, str]) -> list[str]:
    """List the names of the inputs in which two evals differ."""
    return sorted(name for name in ours.keys() | theirs.keys() if ours.get(name) != theirs.get(name))


def _mean(weighted: Sequence[tuple[float, float]]) -> float:
    return statistics.fmean(*zip(*weighted, strict=True))


def _spread(values: Iterable[float | None]) -> Spread | None:
    known = [value for value in values if value is not None]
    if not known:
        return None
    return Spread(
        min=round(min(known), 6), median=round(statistics.median(known), 6), max=round(max(known), 6)
    )


def _spread_of_sums(repetitions: Sequence[Sequence[float | None]]) -> Spread | None:
    """The spread of each repetition's sum. It is unknown if any part is."""
    if any(part is None for parts in repetitions for part in parts):
        return None
    return _spread(sum(part for part in parts if part) for parts in repetitions)
