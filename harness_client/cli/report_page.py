"""A report as one HTML page, which loads nothing and runs no script."""

from collections.abc import Iterator
from html import escape

from harness_client.cli import report_text
from harness_client.cli.charts import Bar, chart
from harness_client.cli.output import first_line
from harness_client.cli.report_text import Table, count, dollars, label, seconds, shown
from harness_protocol.reports import Amount, Report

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
    bounds = (("since", report.since), ("until", report.until))
    period = "".join(f", {word} {moment.astimezone():%Y-%m-%d %H:%M}" for word, moment in bounds if moment)
    parts = [_HEAD, f"<p>Runs: {report.total.runs:,}{period}.</p>"]
    if report.total.runs:
        parts += [*_charts(report), *map(_table, report_text.tables(report))]
    return "\n".join([*parts, *(f"<p>{escape(note)}</p>" for note in report_text.notes(report)), "</html>\n"])


def _charts(report: Report) -> Iterator[str]:
    groups, failures = report.groups or [report.total], report.total.failures
    outcomes = [
        Bar(
            label(each),
            {name: each.outcomes[name] for name in _OUTCOMES if name in each.outcomes},
            str(each.runs),
        )
        for each in groups
    ]
    yield chart("Outcomes", outcomes, _OUTCOMES)
    passes = [
        Bar(
            label(each),
            {"": each.first_attempt_passes / each.judged},
            f"{each.first_attempt_passes} of {each.judged}",
        )
        if each.judged
        else Bar(label(each), {}, "none was checked")
        for each in groups
    ]
    yield chart("Passed at the first attempt", passes, top=1)
    if failures:
        yield chart("Runs, by what went wrong", [Bar(name, {"": n}, str(n)) for name, n in failures.items()])
    times = [
        Bar(
            label(group),
            {
                first_line(each.phase, 40): each.spending.time_s.at_least or 0
                for each in group.phases
                if each.attempts
            },
            shown(group.spending.time_s, seconds),
        )
        for group in groups
    ]
    yield chart("Time, by phase", times)
    for title, field, form in (("Input tokens", "input_tokens", count), ("Cost", "cost_usd", dollars)):
        amounts: list[Amount] = [getattr(each.spending, field) for each in groups]
        bars = [
            Bar(label(group), {"": amount.at_least} if amount.at_least else {}, shown(amount, form))
            for group, amount in zip(groups, amounts, strict=True)
        ]
        yield chart(title, bars)


def _table(table: Table) -> str:
    def row(tag: str, cells: list[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    rows = [row("th", table.header), *(row("td", cells) for cells in table.rows)]
    return "\n".join([f"<h2>{table.title}</h2>", "<table>", *rows, "</table>"])
