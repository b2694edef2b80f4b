"""The `hctl timeline` command, which lists a project's conversations, runs and memories by day."""

from itertools import groupby
from typing import Any

import click

from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.output import first_line, join_nonempty, one_line, pluralize, styled
from harness_client.cli.recall_text import filter_options, limit_option
from harness_protocol.threads import ReadTimeline, Timeline, TimelineEntry

_SHOWN_FILES = 3


@click.command()
@limit_option(30, 1000)
@filter_options
@pass_invocation
def timeline(invocation: Invocation, limit: int, paths: tuple[str, ...], **filters: Any) -> None:
    """List conversations, runs and saved memories, the latest first.

    Times are UTC. Read an entry with `hctl thread show` or `hctl memory get`.

    \b
    Examples:
      hctl timeline --since 7d
      hctl timeline --branch fix-export --path src/export
    """
    result = invocation.call(ReadTimeline(cwd=invocation.cwd, limit=limit, paths=list(paths), **filters))
    if paths or filters["since"] or filters["until"] or filters["branch"]:
        if_empty = "Nothing passes these filters."
    else:
        if_empty = (
            "Nothing is recorded yet. `hctl setup` captures conversations, and `hctl thread import` old ones."
        )
    invocation.print(result, lambda: _describe(result) or if_empty)


def _describe(result: Timeline) -> str:
    parts = []
    for day, entries in groupby(result.entries, key=lambda entry: entry.at[:10]):
        parts.append("\n".join([styled(day, bold=True), *map(_describe_entry, entries)]))
    if result.omitted:
        parts.append(f"{result.omitted:,} earlier; raise --limit, or give --until.")
    return "\n\n".join(parts)


def _describe_entry(entry: TimelineEntry) -> str:
    facts: list[str | None] = [entry.project]
    if entry.kind == "memory":
        facts.append(f"memory {entry.id}")
    else:
        facts += [entry.id, pluralize(entry.messages, "message")]
    if entry.started_at[:10] != entry.at[:10]:
        facts.append(f"since {entry.started_at[:10]}")
    if entry.branches:
        facts.append(f"on {' and '.join(entry.branches)}")
    if entry.files:
        facts.append(f"edited {' '.join(entry.files[:_SHOWN_FILES])}")
    if entry.files[_SHOWN_FILES:]:
        facts.append("and more")
    details = styled(one_line(join_nonempty(", ", facts)), dim=True)
    return f"  {entry.at[11:16]}  {first_line(entry.title, 100)}\n         {details}"
