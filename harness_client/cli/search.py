"""The `hctl search` command, which searches a project's threads, memories and sources."""

import re
import textwrap
from typing import Any

import click

from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.output import join_nonempty, safe, styled
from harness_client.cli.recall_text import (
    filter_options,
    limit_option,
    require_thread,
    scope_option,
    warn_of_gaps,
)
from harness_protocol.memories import Scope
from harness_protocol.recall import Hit, Kind, Role, Search

_SHOWN_LINES = 5
_SHOWN_CHARS = 400


@click.command()
@click.argument("query", nargs=-1, required=True)
@limit_option(10, 1000)
@click.option(
    "--kind",
    "kinds",
    type=click.Choice(["message", "memory", "chunk"], case_sensitive=False),
    multiple=True,
    help="Search only these. Repeatable.",
)
@click.option("--thread", metavar="NAME", help="Search only this thread.")
@scope_option
@click.option(
    "--role",
    "roles",
    type=click.Choice(["user", "assistant", "tool", "system"], case_sensitive=False),
    multiple=True,
    help="Only messages of this role. Repeatable.",
)
@filter_options
@click.option("--full", is_flag=True, help="Print each hit whole.")
@pass_invocation
def search(
    invocation: Invocation,
    query: tuple[str, ...],
    limit: int,
    kinds: tuple[Kind, ...],
    thread: str | None,
    scope: Scope | None,
    full: bool,
    roles: tuple[Role, ...],
    paths: tuple[str, ...],
    **filters: Any,
) -> None:
    """Search this project's threads, memories and sources.

    The query is plain text, with no operators. Your personal memories are searched too.

    \b
    Examples:
      hctl search why did the nightly export fail
      hctl search computeRetryBudget --kind chunk
      hctl search caching --role user --since 30d --path packages/web
    """
    text = " ".join(query)
    found = invocation.call(
        Search(
            cwd=invocation.cwd,
            query=text,
            limit=limit,
            kinds=list(kinds),
            thread=thread,
            scope=scope,
            roles=list(roles),
            paths=list(paths),
            **filters,
        )
    )
    if thread and not found.hits:
        require_thread(invocation, thread)
    # Rough stems, used only to choose which lines of a hit to show.
    stems = {word[:5] for word in re.findall(r"\w{3,}|[^\x00-\x7f]+", text.casefold())}
    if any(gap.count for gap in found.pending):
        advice = "The index is still being built, so try again shortly."
    elif roles or paths or filters["since"] or filters["until"] or filters["branch"]:
        advice = "Leave out the filters to search everything."
    elif scope or kinds or thread:
        advice = "Leave out --scope, --kind and --thread to search everything."
    else:
        advice = "Try other words. `hctl source ls` shows which files are indexed."
    invocation.print(
        found,
        lambda: (
            "\n\n".join(describe_hit(hit, stems, full) for hit in found.hits)
            or f"Nothing was found. {advice}"
        ),
    )
    if not invocation.as_json:
        warn_of_gaps(found.degraded, found.pending)


def describe_hit(hit: Hit, stems: set[str], full: bool) -> str:
    """Format a hit as a heading and its text. Unless `full`, only the lines around the best match are shown."""
    lines = hit.text.rstrip("\r\n").split("\n")
    first = 0
    if not full:
        matches = [sum(stem in line.casefold() for stem in stems) for line in lines]
        best = matches.index(max(matches))
        first = max(0, min(best - 1, len(lines) - _SHOWN_LINES))
        lines = lines[first : first + _SHOWN_LINES]
    shown = [safe(line.rstrip("\r")) for line in lines]
    if not full:
        shown = [_cut_around_match(line, stems) for line in textwrap.dedent("\n".join(shown)).split("\n")]
    if hit.start_line:
        numbered = enumerate(shown, hit.start_line + first)
        shown = [f"{styled(f'{number:>4}', dim=True)}  {line}" for number, line in numbered]
    return "\n  ".join([_make_heading(hit), *shown])


def _make_heading(hit: Hit) -> str:
    facts: list[str | None] = [hit.kind]
    if hit.scope == "personal":
        facts.append("personal")
    facts += [hit.topic, hit.speaker or hit.role, (hit.at or "")[:10], hit.about]
    if hit.branch:
        facts.append(f"on {hit.branch}")
    if hit.title and hit.title.removesuffix("...") not in hit.text:
        facts.append(f'in "{hit.title}"')
    if hit.project:
        facts.append(f"of {hit.project}")
    if hit.paths:
        facts.append(f"for {' '.join(hit.paths)}")
    if hit.expires_at:
        facts.append(f"until {hit.expires_at[:10]}")
    if hit.is_part:
        facts.append("a part")
    if hit.duplicates:
        facts.append(f"{hit.duplicates} more like it")
    heading = (
        styled(safe(hit.id), "cyan", bold=True) + "  " + styled(safe(join_nonempty(", ", facts)), dim=True)
    )
    if hit.stale:
        heading += styled(f"  stale: {safe(hit.stale_reason or '')}", "yellow")
    return heading


def _cut_around_match(line: str, stems: set[str]) -> str:
    """Cut a long line down to the part around its first match."""
    found = re.search("|".join(map(re.escape, sorted(stems))), line, re.IGNORECASE)
    match_at = found.start() if found else 0
    start = max(0, min(match_at - _SHOWN_CHARS // 4, len(line) - _SHOWN_CHARS))
    part = line[start : start + _SHOWN_CHARS]
    if start > 0:
        part = "..." + part
    if start + _SHOWN_CHARS < len(line):
        part += "..."
    return part
