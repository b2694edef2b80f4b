"""A report as one HTML page, which loads nothing and runs no script."""

from collections.abc import Iterator
from html import escape

from harness_client.cli import report_text
from harness_client.cli.charts import Bar, chart
from harness_client.cli.output import first_line
from harness_client.cli.report_text import ReportTable, count, dollars, format_amount, group_label, seconds
from harness_protocol.reports import Amount, Figures, Report

OPENING = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="generator" content="hctl report">"""
_HEAD = f"""{OPENING}
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Agent runs</title>
<style>
body {{ font: 14px/1.5 sans-serif; color: #222; background: #fff; max-width: 70em; margin: 2em auto; padding: 0 1em }}
svg {{ display: block; max-width: 100%; margin: 1.5em 0 }}
table {{ border-collapse: collapse; font-variant-numeric: tabular-nums }}
th, td {{ text-align: left; padding: .25em 1.2em .25em 0; border-bottom: 1px solid #ddd }}
th {{ color: #666; font-size: 11px }}
</style>
<h1>Agent runs</h1>"""
_OUTCOMES = {
    "complete": "#1e7d46",
    "ready": "#6cc08b",
    "working": "#3b7dd8",
    "waiting": "#e0b31e",
    "failed": "#cf4436",
    "cancelled": "#a0a0a0",
}


def render(report: Report) -> str:
    """Return the whole page: charts, then the tables that the terminal shows too."""
    bounds = (("since", report.since), ("until", report.until))
    period = "".join(f", {word} {moment.astimezone():%Y-%m-%d %H:%M}" for word, moment in bounds if moment)
    parts = [_HEAD, f"<p>Runs: {report.total.runs:,}{period}.</p>"]
    if report.total.runs:
        parts += [*_draw_charts(report), *map(_render_table, report_text.tables(report))]
    return "\n".join([*parts, *(f"<p>{escape(note)}</p>" for note in report_text.notes(report)), "</html>\n"])


def _draw_charts(report: Report) -> Iterator[str]:
    groups = report.groups or [report.total]
    failures = report.total.failures
    outcomes = [
        Bar(
            group_label(group),
            {name: group.outcomes[name] for name in _OUTCOMES if name in group.outcomes},
            str(group.runs),
        )
        for group in groups
    ]
    yield chart("Outcomes", outcomes, _OUTCOMES)
    yield chart("Passed at the first attempt", [_first_attempt_bar(group) for group in groups], top=1)
    if failures:
        yield chart(
            "Runs, by what went wrong", [Bar(name, {"": runs}, str(runs)) for name, runs in failures.items()]
        )
    times = [
        Bar(
            group_label(group),
            {
                first_line(phase.phase, 40): phase.spending.time_s.at_least or 0
                for phase in group.phases
                if phase.attempts
            },
            format_amount(group.spending.time_s, seconds),
        )
        for group in groups
    ]
    yield chart("Time, by phase", times)
    for title, field, format_value in (
        ("Input tokens", "input_tokens", count),
        ("Cost", "cost_usd", dollars),
    ):
        amounts: list[Amount] = [getattr(group.spending, field) for group in groups]
        bars = [
            Bar(
                group_label(group),
                {"": amount.at_least} if amount.at_least else {},
                format_amount(amount, format_value),
            )
            for group, amount in zip(groups, amounts, strict=True)
        ]
        yield chart(title, bars)


def _first_attempt_bar(group: Figures) -> Bar:
    if not group.judged:
        return Bar(group_label(group), {}, "none was checked")
    passes = group.first_attempt_passes
    return Bar(group_label(group), {"": passes / group.judged}, f"{passes} of {group.judged}")


def _render_table(table: ReportTable) -> str:
    def row(tag: str, cells: list[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    rows = [row("th", table.header), *(row("td", cells) for cells in table.rows)]
    return "\n".join([f"<h2>{table.title}</h2>", "<table>", *rows, "</table>"])
