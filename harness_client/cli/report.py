import re
from datetime import datetime, timedelta
from typing import get_args

import click

from harness_client.cli import files, report_text
from harness_client.cli.invocation import Invocation, invoked
from harness_client.cli.output import safe, styled, table
from harness_protocol.reports import Axis, MakeReport, Report

_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def _moment(_: click.Context, __: click.Parameter, text: str | None) -> datetime | None:
    try:
        if ago := re.fullmatch(r"(\d+) ?([mhdw])", (text or "").strip().lower()):
            return datetime.now().astimezone() - timedelta(**{_UNITS[ago[2]]: int(ago[1])})
        return datetime.fromisoformat(text.strip().upper()).astimezone() if text else None
    except (ValueError, OverflowError):
        raise click.BadParameter(
            "give a date, such as 2026-03-01, or a time ago, such as 12h, 7d or 4w."
        ) from None


def _axes(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> list[str]:
    axes = [word.strip().lower() for words in given for word in words.split(",")]
    if odd := next((axis for axis in axes if axis not in get_args(Axis)), None):
        raise click.BadParameter(f"{odd!r} is not one of: {', '.join(get_args(Axis))}.")
    return list(dict.fromkeys(filter(None, axes))) or ["agent", "model", "workflow"]


@click.command()
@click.option(
    "--by",
    multiple=True,
    metavar="AXIS",
    callback=_axes,
    help="Any of agent, model and workflow (the default), day, week and month.",
)
@click.option(
    "--since",
    metavar="WHEN",
    callback=_moment,
    help="Runs that began on this date or later, or in the last 7d.",
)
@click.option("--until", metavar="WHEN", callback=_moment, help="Runs that began before this.")
@click.option("--agent", metavar="NAME", help="Only this agent's runs.")
@click.option("--model", metavar="NAME", help="Only this model's runs.")
@click.option("--workflow", metavar="NAME", help="Only this workflow's runs.")
@click.option("--all", "-a", "everywhere", is_flag=True, help="Cover every project, not only this one.")
@click.option(
    "--html", "page", type=click.Path(dir_okay=False), metavar="FILE", help="Write one page with charts."
)
@invoked
def report(
    invocation: Invocation,
    by: list[Axis],
    since: datetime | None,
    until: datetime | None,
    agent: str | None,
    model: str | None,
    workflow: str | None,
    everywhere: bool,
    page: str | None,
) -> None:
    """Show how runs have fared, and what they used.

    \b
    Examples:
      hctl report --since 7d
      hctl report --by agent,week --html report.html
    """
    if since and until and since >= until:
        raise click.UsageError("--since must be earlier than --until, as in: --since 14d --until 7d")
    cwd = None if everywhere else invocation.cwd
    request = MakeReport(
        cwd=cwd, by=by, since=since, until=until, agent=agent, model=model, workflow=workflow
    )
    found = invocation.call(request)
    if page is None:
        return invocation.print(found, lambda: _as_text(found))
    from harness_client.cli import report_page

    content = report_page.render(found).encode()
    if page == "-":
        return click.echo(content, nl=False)
    files.write_export(page, content, re.escape(report_page.OPENING))
    return invocation.print({"path": page}, lambda: safe(f"Wrote {page}."))


def _as_text(found: Report) -> str:
    if not found.total.runs:
        return 'No run matches. Widen the period, add --all, or start one: hctl run "TASK"'
    parts = [
        f"{styled(each.title, bold=True)}\n{table(each.header, each.rows)}"
        for each in report_text.tables(found)
    ]
    return "\n\n".join([*parts, *report_text.notes(found)])
