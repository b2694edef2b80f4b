"""Formats an eval and its scores for people."""

import os
from collections.abc import Callable, Iterator

from harness_client.cli.output import first_few, first_line, format_fields, format_table, safe, styled
from harness_client.cli.report_text import UNKNOWN, count, dollars, seconds
from harness_protocol.evals import Eval, Scores, Spread

_COLOURS = {"passed": "green", "failed": "red", "stopped": "yellow"}
_BASELINES = {"bare": "the same agent with no harness", "active": "the active version"}


def summary_row(found: Eval) -> list[str]:
    """Make an eval's row in `hctl eval ls`."""
    baseline = "-"
    if found.baseline:
        baseline = f"{_median(found.baseline.scores)} ({found.baseline.id or found.baseline.kind})"
    return [
        found.id,
        styled(found.state, _COLOURS.get(found.state)),
        f"{found.trials_done}/{found.trials_total}",
        _median(found.scores),
        baseline,
        first_line(f"{os.path.basename(found.manifest)}, version {found.version}", 60),
    ]


def describe(found: Eval) -> str:
    """Describe an eval in full: its facts, its scores beside the baseline's, and each criterion that did not pass."""
    parts = [_describe_facts(found)]
    if found.scores:
        theirs = found.baseline.scores if found.baseline else None
        header = ["", "MIN", "MEDIAN", "MAX"]
        if theirs:
            header += ["BASELINE", "CHANGE"]
        parts.append(format_table(header, [row[: len(header)] for row in _score_rows(found.scores, theirs)]))
    not_passed = list(_list_not_passed(found))
    if not_passed:
        parts.append("\n".join([styled("Not passed", bold=True), *first_few(not_passed, 20)]))
    return "\n\n".join(parts)


def _describe_facts(found: Eval) -> str:
    state = f"{found.id}, {styled(found.state, _COLOURS.get(found.state), bold=True)}"
    if found.state == "planned":
        state = "nothing was started"
    agent = found.agent
    if found.model:
        agent += f", with {found.model}"
    trials = f"{found.trials_done} of {found.trials_total} done"
    if found.scores or found.state == "planned":
        trials = str(found.trials_total)
    return format_fields(
        [
            ("Eval", state),
            ("Why", "\n".join(first_few(found.reasons))),
            ("Manifest", safe(f"{found.manifest}, version {found.version}")),
            ("Agent", safe(agent)),
            ("Judge", found.judge and safe(f"{found.judge}. Its grades are a model's opinion")),
            ("Proposal", found.proposal),
            ("Baseline", _describe_baseline(found)),
            ("Trials", trials),
            ("Next", _next_step(found)),
        ]
    )


def _median(scores: Scores | None) -> str:
    if scores and scores.total:
        return f"{scores.total.median:.1f}"
    return "-"


def _describe_baseline(found: Eval) -> str | None:
    baseline = found.baseline
    if baseline is None:
        return None
    text = _BASELINES.get(baseline.kind, f"eval {baseline.id}")
    if baseline.kind == "earlier":
        names = found.subject.keys() | baseline.subject.keys()
        changed = sorted(name for name in names if found.subject.get(name) != baseline.subject.get(name))
        text += f". Changed since: {', '.join(changed) or 'nothing in the harness'}"
    return safe(text)


def _next_step(found: Eval) -> str | None:
    if found.state == "running":
        return f"Follow it with `hctl eval wait {found.id}`."
    if found.proposal and found.state == "passed":
        return f"Make it active with `hctl skill approve {found.proposal}`."
    return None


def _score_rows(ours: Scores, theirs: Scores | None) -> Iterator[list[str]]:
    theirs = theirs or Scores(total=None, dimensions={}, tasks={})
    points = "{:.1f}".format
    yield _score_row("Total", ours.total, theirs.total, points)
    for name, spread in ours.dimensions.items():
        yield _score_row(f"  {name}", spread, theirs.dimensions.get(name), points)
    for name, spread in ours.tasks.items():
        yield _score_row(f"Task {name}", spread, theirs.tasks.get(name), points)
    yield _score_row("Time", ours.time_s, theirs.time_s, seconds)
    yield _score_row("Tokens", ours.tokens, theirs.tokens, count)
    yield _score_row("Cost", ours.cost_usd, theirs.cost_usd, dollars)


def _score_row(
    title: str, ours: Spread | None, theirs: Spread | None, format_value: Callable[[float], str]
) -> list[str]:
    """Make the cells of one measure: title, least, median, greatest, the baseline's median, and the change."""
    cells = ["", UNKNOWN, ""]
    if ours:
        cells = [format_value(ours.min), format_value(ours.median), format_value(ours.max)]
    baseline = UNKNOWN
    if theirs:
        baseline = format_value(theirs.median)
    change = ""
    if ours and theirs:
        difference = ours.median - theirs.median
        sign = "-" if difference < 0 else "+"
        change = sign + format_value(abs(difference))
    return [safe(title), *cells, baseline, change]


def _list_not_passed(found: Eval) -> Iterator[str]:
    """Yield a line for each criterion that the candidate did not pass."""
    for trial in found.trials:
        if trial.arm != "candidate":
            continue
        for grade in trial.grades:
            if grade.status in ("pass", "not_applicable"):
                continue
            line = f"{trial.task}, run {trial.run}: {grade.criterion} is `{grade.status}`"
            if grade.grader == "model":
                line += " (model-judged)"
            yield f"{line}. {first_line(grade.reason or '', 100)}".strip()
