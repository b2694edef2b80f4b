"""An eval, for people."""

import os
from collections.abc import Callable, Iterator

from harness_client.cli.output import fields, first_line, safe, some, styled, table
from harness_client.cli.report_text import UNKNOWN, count, dollars, seconds
from harness_protocol.evals import Baseline, Eval, Scores, Spread

_COLOURS = {"passed": "green", "failed": "red", "stopped": "yellow"}
_BASELINES = {"bare": "the same agent with no harness", "active": "the active version"}


def row(found: Eval) -> list[str]:
    baseline = found.baseline
    return [
        found.id,
        styled(found.state, _COLOURS.get(found.state)),
        f"{found.trials_done}/{found.trials_total}",
        _median(found.scores),
        f"{_median(baseline.scores)} ({baseline.id or baseline.kind})" if baseline else "-",
        first_line(f"{os.path.basename(found.manifest)}, version {found.version}", 60),
    ]


def describe(found: Eval) -> str:
    is_planned, state = found.state == "planned", styled(found.state, _COLOURS.get(found.state), bold=True)
    facts = [
        ("Eval", "nothing was started" if is_planned else f"{found.id}, {state}"),
        ("Why", "\n".join(some(found.reasons))),
        ("Manifest", safe(f"{found.manifest}, version {found.version}")),
        ("Agent", safe(found.agent + f", with {found.model}" * bool(found.model))),
        ("Judge", found.judge and safe(f"{found.judge}. Its grades are a model's opinion")),
        ("Proposal", found.proposal),
        ("Baseline", _baseline(found, found.baseline) if found.baseline else None),
        (
            "Trials",
            str(found.trials_total)
            if found.scores or is_planned
            else f"{found.trials_done} of {found.trials_total} done",
        ),
        ("Next", _next_step(found)),
    ]
    parts = [fields(facts)]
    if found.scores:
        theirs = found.baseline.scores if found.baseline else None
        header = ["", "MIN", "MEDIAN", "MAX", *(["BASELINE", "CHANGE"] if theirs else [])]
        parts.append(table(header, [each[: len(header)] for each in _rows(found.scores, theirs)]))
    if lapses := list(_lapses(found)):
        parts.append("\n".join([styled("Not passed", bold=True), *some(lapses, 20)]))
    return "\n\n".join(parts)


def _median(scores: Scores | None) -> str:
    return f"{scores.total.median:.1f}" if scores and scores.total else "-"


def _baseline(found: Eval, baseline: Baseline) -> str:
    ours, theirs = found.subject, baseline.subject
    changed = sorted(name for name in ours.keys() | theirs.keys() if ours.get(name) != theirs.get(name))
    remark = f". Changed since: {', '.join(changed) or 'nothing in the harness'}" * (
        baseline.kind == "earlier"
    )
    return safe(_BASELINES.get(baseline.kind, f"eval {baseline.id}") + remark)


def _next_step(found: Eval) -> str | None:
    if found.state == "running":
        return f"Follow it with `hctl eval wait {found.id}`."
    return (
        f"Make it active with `hctl skill approve {found.proposal}`."
        if found.proposal and found.state == "passed"
        else None
    )


def _rows(ours: Scores, theirs: Scores | None) -> Iterator[list[str]]:
    theirs, points = theirs or Scores(total=None, dimensions={}, tasks={}), "{:.1f}".format
    yield _row("Total", ours.total, theirs.total, points)
    for name, spread in ours.dimensions.items():
        yield _row(f"  {name}", spread, theirs.dimensions.get(name), points)
    for name, spread in ours.tasks.items():
        yield _row(f"Task {name}", spread, theirs.tasks.get(name), points)
    yield _row("Time", ours.time_s, theirs.time_s, seconds)
    yield _row("Tokens", ours.tokens, theirs.tokens, count)
    yield _row("Cost", ours.cost_usd, theirs.cost_usd, dollars)


def _row(title: str, ours: Spread | None, theirs: Spread | None, form: Callable[[float], str]) -> list[str]:
    own = list(map(form, (ours.min, ours.median, ours.max))) if ours else ["", UNKNOWN, ""]
    change = ours.median - theirs.median if ours and theirs else None
    signed = "" if change is None else ("-" if change < 0 else "+") + form(abs(change))
    return [safe(title), *own, form(theirs.median) if theirs else UNKNOWN, signed]


def _lapses(found: Eval) -> Iterator[str]:
    for trial in (each for each in found.trials if each.arm == "candidate"):
        for grade in (each for each in trial.grades if each.status not in ("pass", "not_applicable")):
            by, why = " (model-judged)" * (grade.grader == "model"), first_line(grade.reason or "", 100)
            yield f"{trial.task}, run {trial.run}: {grade.criterion} is `{grade.status}`{by}. {why}".strip()
