"""A report's tables, as the terminal and the page both show them."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from harness_client.cli.output import first_line, format_duration, format_size
from harness_protocol.reports import Amount, Figures, Report, Reuse, Spending

UNKNOWN = "unknown"


class ReportTable(NamedTuple):
    """A titled table of plain text."""

    title: str
    header: list[str]
    rows: list[list[str]]


def group_label(group: Figures) -> str:
    """Name a group of runs by its value on each axis."""
    # With none named, the agent chose its own, and we are not told which.
    named = (value or "unknown model" for value in group.key.values())
    return first_line(" / ".join(named), 70) or "all"


def seconds(value: float) -> str:
    if value < 10:
        return f"{value:.1f}s"
    return format_duration(value)


def dollars(value: float) -> str:
    if value >= 0.1 or not value:
        return f"${value:,.2f}"
    return f"${value:.4f}"


def count(value: float) -> str:
    return f"{value:,.0f}"


def format_amount(amount: Amount, format_value: Callable[[float], str]) -> str:
    """Format a sum. A + after it says that some of its parts are unknown."""
    if amount.at_least is None:
        return UNKNOWN if amount.unknown else "-"
    if amount.unknown:
        return format_value(amount.at_least) + "+"
    return format_value(amount.at_least)


def tables(report: Report) -> list[ReportTable]:
    """Make a report's four tables. Unless there is exactly one group, the total gets a row too."""
    groups = list(report.groups)
    if len(groups) != 1:
        groups.append(report.total)
    by = " / ".join(report.by).upper()
    spending = ["TIME", "TOKENS IN", "TOKENS OUT", "COST", "CPU", "PEAK MEMORY"]
    return [
        ReportTable(
            "Outcomes",
            [by, "RUNS", "FIRST ATTEMPT", "MEDIAN TIME", "OUTCOMES", "FAILURES"],
            [[group_label(group), *_outcome_cells(group)] for group in groups],
        ),
        ReportTable(
            "Phases",
            [by, "PHASE", "TRIES", "FAILED", *spending],
            [row for group in report.groups or groups for row in _phase_rows(group)],
        ),
        ReportTable(
            "Caches",
            [by, "RESULTS", "TIME SAVED", "CONTEXTS", "PROVIDER PREFIX"],
            [[group_label(group), *_cache_cells(group)] for group in groups],
        ),
        ReportTable(
            "Parallelism",
            [by, "MEAN PHASES", "PEAK PHASES", "PEAK RUNS"],
            [[group_label(group), *_parallelism_cells(group)] for group in groups],
        ),
    ]


def notes(report: Report) -> list[str]:
    """Return the footnotes that the tables need."""
    is_partial = any(cell.endswith("+") for table in tables(report) for row in table.rows for cell in row[1:])
    footnotes = []
    if is_partial:
        footnotes.append("A + marks a sum of which some part is unknown.")
    if report.omitted:
        footnotes.append(f"The {report.omitted:,} oldest runs are left out; name a period.")
    return footnotes


def _outcome_cells(group: Figures) -> list[str]:
    first_attempt = "-"
    if group.judged:
        passes = group.first_attempt_passes
        first_attempt = f"{passes}/{group.judged} ({passes / group.judged:.0%})"
    median = _optional_seconds(group.median_time_s)
    return [
        str(group.runs),
        first_attempt,
        median,
        _format_counts(group.outcomes),
        _format_counts(group.failures),
    ]


def _optional_seconds(value: float | None) -> str:
    if value is None:
        return "-"
    return seconds(value)


def _format_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{number} {name}" for name, number in counts.items()) or "-"


def _phase_rows(group: Figures) -> list[list[str]]:
    rows = [
        [
            first_line(phase.phase, 40),
            str(phase.attempts or "-"),
            str(phase.failed or "-"),
            *_spending_cells(phase.spending),
        ]
        for phase in group.phases
    ]
    rows.append(["all", "", "", *_spending_cells(group.spending)])
    first, *rest = rows
    return [[group_label(group), *first], *(["", *row] for row in rest)]


def _spending_cells(spent: Spending) -> list[str]:
    if spent.peak_memory_bytes:
        peak = format_size(spent.peak_memory_bytes)
    elif spent.cpu_s.measured or spent.cpu_s.unknown:
        peak = UNKNOWN
    else:
        peak = "-"
    return [
        format_amount(spent.time_s, seconds),
        format_amount(spent.input_tokens, count),
        format_amount(spent.output_tokens, count),
        format_amount(spent.cost_usd, dollars),
        format_amount(spent.cpu_s, seconds),
        peak,
    ]


def _cache_cells(group: Figures) -> list[str]:
    caches = group.caches
    saved = _optional_seconds(caches.result.saved_s)
    prefix = format_amount(caches.provider_prefix_tokens, lambda value: f"{count(value)} tokens")
    return [_format_reuse(caches.result), saved, _format_reuse(caches.context), prefix]


def _format_reuse(reuse: Reuse) -> str:
    if not reuse.hits and not reuse.misses:
        return "-"
    return f"{reuse.hits}/{reuse.hits + reuse.misses} reused"


def _parallelism_cells(group: Figures) -> list[str]:
    found = group.parallelism
    if found.mean is None:
        return ["-", "-", "-"]
    return [f"{found.mean:.2f}", str(found.peak_phases), str(found.peak_runs)]
