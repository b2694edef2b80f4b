from datetime import datetime

import click

from harness_client.cli.invocation import Invocation, invoked
from harness_client.cli.output import duration, first_line, safe, size, styled, table
from harness_client.cli.run_text import describe_usage, print_run, run_argument
from harness_protocol.runs import ShowRun
from harness_protocol.timeline import ShowTimeline, Span, Timeline


@click.command()
@run_argument
@click.option("--timeline", is_flag=True, help="Show what happened when, with durations and cost.")
@invoked
def show(invocation: Invocation, run: str | None, timeline: bool) -> None:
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
        print_run(invocation, invocation.call(ShowRun(cwd=invocation.cwd, run=run)))


def describe_timeline(trace: Timeline) -> str:
    rows = [
        (
            f"{datetime.fromisoformat(span.at).astimezone():%H:%M:%S}",
            _took(span.duration_s),
            "  " * span.depth + span.kind,
            _what(span),
        )
        for span in trace.spans
    ]
    heading = f"Run {trace.run}" + " (its latest events only)" * trace.is_cut
    return f"{heading}\n{table(('AT', 'TOOK', 'KIND', 'WHAT'), rows)}\n\nUsage: {describe_usage(trace.usage)}"


def _took(seconds: float | None) -> str:
    return "" if seconds is None else f"{seconds:.2f}s" if seconds < 90 else duration(seconds)


def _what(span: Span) -> str:
    facts = [
        span.status and safe(span.status),
        span.usage and describe_usage(span.usage, unknown=""),
        span.cpu_s is not None and f"{span.cpu_s:.2f}s CPU",
        span.peak_memory_bytes and size(span.peak_memory_bytes),
    ]
    details = ", ".join(fact for fact in facts if isinstance(fact, str) and fact)
    return first_line(span.title, 100) + (styled(f"  ({details})", dim=True) if details else "")
