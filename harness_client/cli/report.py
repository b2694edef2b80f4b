"""The `hctl report` command, which shows how runs have fared and what they used, as tables or as an HTML page."""

import re
from datetime import datetime, timedelta
from typing import get_args

import click

from harness_client.cli import files, report_text
from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.output import format_table, safe, styled
from harness_protocol.reports import Axis, MakeReport, Report

_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def _parse_moment(_: click.Context, __: click.Parameter, text: str | None) -> datetime | None:
    """Parse `--since` or `--until`: a date, or a time ago."""
    if not text:
        return None
    try:
        ago = re.fullmatch(r"(\d+) ?([mhdw])", text.strip().lower())
        if ago:
            return datetime.now().astimezone() - timedelta(**{_UNITS[ago[2]]: int(ago[1])})
        return datetime.fromisoformat(text.strip().upper()).astimezone()
    except (ValueError, OverflowError):
        raise click.BadParameter(
            "give a date, such as 2026-03-01, or a time ago, such as 12h, 7d or 4w."
        ) from None


def _parse_axes(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> list[str]:
    """Parse `--by`, which may be repeated or hold a list with commas."""
    axes = [word.strip().lower() for words in given for word in words.split(",")]
    unknown = next((axis for axis in axes if axis not in get_args(Axis)), None)
    if unknown:
        raise click.BadParameter(f"{unknown!r} is not one of: {', '.join(get_args(Axis))}.")
    return list(dict.fromkeys(filter(None, axes))) or ["agent", "model", "workflow"]


@click.command()
@click.option(
    "--by",
    multiple=True,
    metavar="AXIS",
    callback=_parse_axes,
    help="Any of agent, model and workflow (the default), day, week and month.",
)
@click.option(
    "--since",
    metavar="WHEN",
    callback=_parse_moment,
    help="Runs that began on this date or later, or in the last 7d.",
)
@click.option("--until", metavar="WHEN", callback=_parse_moment, help="Runs that began before this.")
@click.option("--agent", metavar="NAME", help="Only this agent's runs.")
@click.option("--model", metavar="NAME", help="Only this model's runs.")
@click.option("--workflow", metavar="NAME", help="Only this workflow's runs.")
@click.option("--all", "-a", "everywhere", is_flag=True, help="Cover every project, not only this one.")
@click.option(
    "--html", "page", type=click.Path(dir_okay=False), metavar="FILE", help="Write one page with charts."
)
@pass_invocation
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
        invocation.print(found, lambda: _as_text(found))
        return
    from harness_client.cli import report_page

    content = report_page.render(found).encode()
    if page == "-":
        click.echo(content, nl=False)
        return
    files.write_export(page, content, re.escape(report_page.OPENING))
    invocation.print({"path": page}, lambda: safe(f"Wrote {page}."))


def _as_text(found: Report) -> str:
    if not found.total.runs:
        return 'No run matches. Widen the period, add --all, or start one: hctl run "TASK"'
    parts = [
        f"{styled(section.title, bold=True)}\n{format_table(section.header, section.rows)}"
        for section in report_text.tables(found)
    ]
    return "\n\n".join([*parts, *report_text.notes(found)])
