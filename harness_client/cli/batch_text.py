"""Formats what became of a batch file, and the runs that `hctl wait --all` waited for."""

from harness_client.cli.output import first_line, format_table, join_nonempty, pluralize
from harness_client.cli.run_text import describe_plan, describe_usage, format_state, next_step
from harness_protocol.batches import BatchItem, BatchStarted
from harness_protocol.runs import Run

_MAX_ROWS = 50
_MAX_SHOWN_DEPTH = 8


def describe_batch(started: BatchStarted, *, lands: bool) -> str:
    """The plan that the runs share, a row for each item, and the next step."""
    new = sum(item.is_new for item in started.items)
    counts = [f"{'Would queue' if started.is_dry_run else 'Queued'} {pluralize(new, 'run')}"]
    if new < len(started.items):
        counts.append(f"{len(started.items) - new:,} sent before")
    if started.ticked:
        counts.append(f"{started.ticked:,} ticked")
    heading = f"{'; '.join(counts)}."
    if started.is_dry_run:
        heading = f"Dry run: nothing was changed. {heading}"
    if started.plan:
        heading += f"\n{describe_plan(started.plan, with_route=started.is_dry_run)}"
    return join_nonempty(
        "\n\n", [heading, _list_items(started), _describe_budget(started), _next_steps(started, lands=lands)]
    )


def _list_items(started: BatchStarted) -> str:
    if not started.items:
        return ""
    runs = {run.id: run for run in started.runs}
    depths: list[int] = []
    rows = []
    for item in started.items:
        depths.append(0 if item.after is None else depths[item.after] + 1)
        title = "  " * min(depths[-1], _MAX_SHOWN_DEPTH) + first_line(item.title, 70)
        rows.append([str(item.line), item.run or "-", _describe_item(item, runs.get(item.run or "")), title])
    header = ["LINE", "RUN", "STATE", "TASK"]
    # A dry run is there to show how the whole file was read.
    return format_table(header, rows, if_empty="") if started.is_dry_run else _first_rows(header, rows)


def _describe_item(item: BatchItem, run: Run | None) -> str:
    if item.is_new:
        return format_state(run) if run and run.outcome == "waiting" else "new"
    return format_state(run) if run else "sent before"


def _describe_budget(started: BatchStarted) -> str:
    limits = []
    if started.max_cost_usd:
        limits.append(f"${started.max_cost_usd:g}")
    if started.max_tokens:
        limits.append(f"{started.max_tokens:,} tokens")
    if not limits:
        return ""
    used = describe_usage(started.usage, "")
    return f"Budget of the batch: {', '.join(limits)}." + (f" Used so far: {used}." if used else "")


def _next_steps(started: BatchStarted, *, lands: bool) -> str:
    steps = []
    ended = [run for run in started.runs if run.state in ("FAILED", "CANCELLED")]
    if ended:
        steps.append(f"A run that has ended is not started again. For that: `hctl retry {ended[0].id}`.")
    ready = [run for run in started.runs if run.state == "READY_FOR_QA" and run.outcome == "proved"]
    if ready and lands:
        steps.append("Land those that were ready before with `hctl merge --all --resolve`.")
    if any(run.outcome == "working" for run in started.runs):
        if lands:
            steps.append("Each lands once it is proved.")
        steps.append("Follow them with `hctl wait --all`, or see `hctl inbox` later.")
    return next_step(" ".join(steps)) if steps else ""


def describe_stopped(runs: list[Run]) -> str:
    """A row for each run, those that are not proved first, and what to do about the first of them."""
    if not runs:
        return "No run is working."
    unproved = [run for run in runs if run.outcome != "proved"]
    proved = [run for run in runs if run.outcome == "proved"]
    rows = [[run.id, format_state(run), first_line(run.title, 70)] for run in [*unproved, *proved]]
    landed = sum(bool(run.merged_commit) for run in runs)
    summary = f"{len(proved):,} of {pluralize(len(runs), 'run')} proved, and {landed:,} landed."
    closing = None
    if any(run.state != "COMPLETE" for run in runs):
        closing = next_step("`hctl inbox` has the next step of each.")
    table = _first_rows(["RUN", "STATE", "TASK"], rows)
    return join_nonempty("\n", [f"{table}\n\n{summary}", closing])


def _first_rows(header: list[str], rows: list[list[str]]) -> str:
    table = format_table(header, rows[:_MAX_ROWS], if_empty="")
    if len(rows) > _MAX_ROWS:
        table += f"\n... and {len(rows) - _MAX_ROWS:,} more; --json has them all."
    return table
