"""The `hctl status` command, and the overview that a bare `hctl` shows."""

import re

import click

from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.output import format_duration, format_fields, format_size, safe, styled
from harness_protocol.daemon import GetStatus, Occupancy, Status
from harness_protocol.version import VERSION

_SEARCH = {
    "off": "by words alone (embedder = none)",
    "unused": "{0} is loaded on first use",
    "downloading": "by words alone, while {0} is downloading",
    "loading": "by words alone, while {0} is loading",
    "ready": "by words and meaning, with {0}",
    "unavailable": "by words alone, since {0} is unavailable: {1}",
}


@click.command()
@pass_invocation
def status(invocation: Invocation) -> None:
    """Show the daemon, its runs and its backlog.

    \b
    Examples:
      hctl status
      hctl status --json
    """
    print_status(invocation, invocation.call(GetStatus(timeout_s=30)))


def print_status(invocation: Invocation, health: Status) -> None:
    health.warnings = list_warnings(health)
    invocation.print(health, lambda: describe_status(health))


def list_warnings(health: Status) -> list[str]:
    """Return the daemon's warnings, led by one if its version differs from this client's."""
    if health.version == VERSION:
        return health.warnings
    if _parse_version(health.version) > _parse_version(VERSION):
        return [
            f"This hctl ({VERSION}) is older than the daemon ({health.version}). Upgrade it.",
            *health.warnings,
        ]
    older = f"The daemon ({health.version}) is older than this hctl ({VERSION}). Restart it: hctl daemon stop"
    return [older, *(warning for warning in health.warnings if "is older" not in warning)]


def _parse_version(version: str) -> list[int]:
    return list(map(int, re.findall(r"\d+", version)))


def describe_status(health: Status) -> str:
    """Format the daemon's health for people."""
    backlog = health.outbox
    model = health.embedder
    outbox = f"{backlog.pending} pending, {backlog.leased} leased, {backlog.quarantined} quarantined"
    if backlog.lag_s >= 1:
        outbox += f"; {format_duration(backlog.lag_s)} behind"
    if backlog.quarantined:
        outbox += " (see `hctl outbox ls`)"
    runs = ", ".join(f"{count} {state}" for state, count in health.runs.items())
    interactive = _describe_occupancy(health.pools.interactive)
    bulk = _describe_occupancy(health.pools.bulk)
    captured = ", ".join(f"{host} at {at[:19]}Z" for host, at in health.captured_at.items())
    return format_fields(
        [
            ("Daemon", f"harnessd {health.version}, pid {health.pid}, since {health.started_at[:19]}Z"),
            ("Socket", safe(health.socket)),
            ("Runs", runs or "none unfinished"),
            ("Slots", _describe_occupancy(health.slots)),
            ("Pools", f"interactive {interactive}; bulk {bulk}"),
            ("Outbox", outbox),
            ("Search", safe(_SEARCH.get(model.state, model.state).format(model.name, model.problem))),
            ("Captured", captured or "nothing yet"),
            ("Disk", _describe_disk(health)),
            ("Metrics", health.metrics_url),
            *(("Warning", styled(safe(warning), "yellow")) for warning in health.warnings),
        ]
    )


def print_overview(invocation: Invocation) -> None:
    """Print the status and a suggested next step, as a bare `hctl` does."""
    from harness_client.cli.run_text import next_step
    from harness_protocol.decisions import ReadInbox

    health = invocation.call(GetStatus(timeout_s=30))
    print_status(invocation, health)
    inbox = invocation.call(ReadInbox())
    waiting = len(inbox.items) + inbox.omitted
    if waiting:
        subject = "1 run waits" if waiting == 1 else f"{waiting} runs wait"
        step = f"{subject} for you: `hctl inbox --all`, or `hctl top --all`."
    elif health.runs:
        step = "Nothing waits for you. Watch the runs with `hctl top`."
    else:
        step = 'Hand over a task with `hctl run "TASK"`, or see one with `hctl demo`.'
        if not health.captured_at:
            step += " `hctl setup` connects your own agents."
    click.echo(f"\n{next_step(step)}\nAll commands: hctl --help")


def _describe_disk(health: Status) -> str:
    sizes = {"database": health.database_bytes}
    if use := health.disk:
        sizes |= {
            f"{use.worktrees} worktree{'' if use.worktrees == 1 else 's'}": use.worktree_bytes,
            "caches": use.cache_bytes,
            "logs": use.run_bytes,
            "indexes": use.index_bytes,
            "backups": use.backup_bytes,
        }
    return ", ".join(f"{name} {format_size(size)}" for name, size in sizes.items() if size)


def _describe_occupancy(pool: Occupancy) -> str:
    text = f"{pool.busy} of {pool.size} busy"
    if pool.waiting:
        text += f", {pool.waiting} waiting"
    return text
