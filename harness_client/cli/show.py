"""The `hctl show` command, which prints a run's receipt, or its timeline."""

from datetime import datetime

import click

from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.output import (
    first_line,
    format_duration,
    format_size,
    format_table,
    join_nonempty,
    safe,
    styled,
)
from harness_client.cli.run_argument import run_argument
from harness_client.cli.run_text import describe_usage, print_run
from harness_protocol.runs import ShowRun
from harness_protocol.timeline import ShowTimeline, Span, Timeline


@click.command()
@run_argument
@click.option("--full", is_flag=True, help="Add its branch, worktree, tree and definitions.")
@click.option("--timeline", is_flag=True, help="Show what happened when, with durations and cost.")
@click.option(
    "--hidden", is_flag=True, help="Add what hidden checks did. It is for people, and not for agents."
)
@pass_invocation
def show(invocation: Invocation, run: str | None, full: bool, timeline: bool, hidden: bool) -> None:
    """Show a run and its evidence.

    RUN is an id or a unique prefix, and defaults to the project's latest run.

    \b
    Examples:
      hctl show
      hctl show 3f2a --json
      hctl show --timeline
    """
    if timeline:
        trace = invocation.call(ShowTimeline(cwd=invocation.cwd, run=run))
        invocation.print(trace, lambda: describe_timeline(trace))
    else:
        print_run(
            invocation, invocation.call(ShowRun(cwd=invocation.cwd, run=run, hidden=hidden)), in_full=full
        )


def describe_timeline(trace: Timeline) -> str:
    """Format a timeline as a table, indented by depth."""
    rows = [
        (
            f"{datetime.fromisoformat(span.at).astimezone():%H:%M:%S}",
            _format_elapsed(span.duration_s),
            "  " * span.depth + span.kind,
            _describe_span(span),
        )
        for span in trace.spans
    ]
    heading = f"Run {trace.run}"
    if trace.is_cut:
        heading += " (its latest events only)"
    return f"{heading}\n{format_table(('AT', 'TOOK', 'KIND', 'WHAT'), rows)}\n\nUsage: {describe_usage(trace.usage)}"


def _format_elapsed(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 90:
        return f"{seconds:.2f}s"
    return format_duration(seconds)


def _describe_span(span: Span) -> str:
    facts = [safe(span.status or "")]
    if span.usage:
        facts.append(describe_usage(span.usage, unknown=""))
    if span.cpu_s is not None:
        facts.append(f"{span.cpu_s:.2f}s CPU")
    if span.peak_memory_bytes:
        facts.append(format_size(span.peak_memory_bytes))
    text = first_line(span.title, 100)
    details = join_nonempty(", ", facts)
    if details:
        text += styled(f"  ({details})", dim=True)
    return text
