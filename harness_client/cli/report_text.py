"""A report's tables, as the terminal and the page both show them."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from harness_client.cli.output import duration, first_line, size
from harness_protocol.reports import Amount, Figures, Report, Reuse, Spending

UNKNOWN = "unknown"


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def label(group: Figures) -> str:
    # With none named, the agent chose its own, and we are not told which.
    named = (value or "unknown model" for value in group.key.values())
    return first_line(" / ".join(named), 70) or "all"


def seconds(value: float) -> str:
    return f"{value:.1f}s" if value < 10 else duration(value)


def dollars(value: float) -> str:
    return f"${value:,.2f}" if value >= 0.1 or not value else f"${value:.4f}"


def count(value: float) -> str:
    return f"{value:,.0f}"


def shown(amount: Amount, form: Callable[[float], str]) -> str:
    if amount.at_least is None:
        return UNKNOWN if amount.unknown else "-"
    return form(amount.at_least) + "+" * bool(amount.unknown)


def tables(report: Report) -> list[Table]:
    groups = report.groups + [report.total] * (len(report.groups) != 1)
    by = " / ".join(report.by).upper()
    spending = ["TIME", "TOKENS IN", "TOKENS OUT", "COST", "CPU", "PEAK MEMORY"]
    return [
        Table(
            "Outcomes",
            [by, "RUNS", "FIRST ATTEMPT", "MEDIAN TIME", "OUTCOMES", "FAILURES"],
            [[label(each), *_outcomes(each)] for each in groups],
        ),
        Table(
            "Phases",
            [by, "PHASE", "TRIES", "FAILED", *spending],
            [row for each in report.groups or groups for row in _phases(each)],
        ),
        Table(
            "Caches",
            [by, "RESULTS", "TIME SAVED", "CONTEXTS", "PROVIDER PREFIX"],
            [[label(each), *_caches(each)] for each in groups],
        ),
        Table(
            "Parallelism",
            [by, "MEAN PHASES", "PEAK PHASES", "PEAK RUNS"],
            [[label(each), *_parallelism(each)] for each in groups],
        ),
    ]


def notes(report: Report) -> list[str]:
    is_partial = any(cell.endswith("+") for table in tables(report) for row in table.rows for cell in row[1:])
    found = ["A + marks a sum of which some part is unknown."] * is_partial
    return found + [f"The {report.omitted:,} oldest runs are left out; name a period."] * bool(report.omitted)


def _outcomes(group: Figures) -> list[str]:
    passes, judged = group.first_attempt_passes, group.judged
    return [
        str(group.runs),
        f"{passes}/{judged} ({passes / judged:.0%})" if judged else "-",
        "-" if group.median_time_s is None else seconds(group.median_time_s),
        _counted(group.outcomes),
        _counted(group.failures),
    ]


def _counted(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{n} {name}" for name, n in counts.items()) or "-"


def _phases(group: Figures) -> list[list[str]]:
    rows = [
        [
            first_line(each.phase, 40),
            str(each.attempts or "-"),
            str(each.failed or "-"),
            *_spending(each.spending),
        ]
        for each in group.phases
    ]
    rows.append(["all", "", "", *_spending(group.spending)])
    return [[label(group) * (n == 0), *row] for n, row in enumerate(rows)]


def _spending(spent: Spending) -> list[str]:
    no_peak = UNKNOWN if spent.cpu_s.measured or spent.cpu_s.unknown else "-"
    return [
        shown(spent.time_s, seconds),
        shown(spent.input_tokens, count),
        shown(spent.output_tokens, count),
        shown(spent.cost_usd, dollars),
        shown(spent.cpu_s, seconds),
        size(spent.peak_memory_bytes) if spent.peak_memory_bytes else no_peak,
    ]


def _caches(group: Figures) -> list[str]:
    caches = group.caches
    saved = "-" if caches.result.saved_s is None else seconds(caches.result.saved_s)
    prefix = shown(caches.provider_prefix_tokens, lambda value: f"{count(value)} tokens")
    return [_reuse(caches.result), saved, _reuse(caches.context), prefix]


def _reuse(reuse: Reuse) -> str:
    return f"{reuse.hits}/{reuse.hits + reuse.misses} reused" if reuse.hits or reuse.misses else "-"


def _parallelism(group: Figures) -> list[str]:
    found = group.parallelism
    return (
        ["-"] * 3
        if found.mean is None
        else [f"{found.mean:.2f}", str(found.peak_phases), str(found.peak_runs)]
    )
