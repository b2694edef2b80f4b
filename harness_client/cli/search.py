import re
import textwrap

import click

from harness_client.cli.invocation import Invocation, invoked
from harness_client.cli.output import safe, styled
from harness_client.cli.recall_text import limit_option, require_thread, scope_option, warn_of_gaps
from harness_protocol.memories import Scope
from harness_protocol.recall import Hit, Kind, Search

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
@click.option("--full", is_flag=True, help="Print each hit whole.")
@invoked
def search(
    invocation: Invocation,
    query: tuple[str, ...],
    limit: int,
    kinds: tuple[Kind, ...],
    thread: str | None,
    scope: Scope | None,
    full: bool,
) -> None:
    """Search this project's threads, memories and sources.

    The query is plain text, with no operators. Your personal memories are searched too.

    \b
    Examples:
      hctl search why did the nightly export fail
      hctl search computeRetryBudget --kind chunk
    """
    text = " ".join(query)
    found = invocation.call(
        Search(cwd=invocation.cwd, query=text, limit=limit, kinds=list(kinds), thread=thread, scope=scope)
    )
    if thread and not found.hits:
        require_thread(invocation, thread)
    stems = {word[:5] for word in re.findall(r"\w{3,}|[^\x00-\x7f]+", text.casefold())}
    advice = (
        "The index is still being built, so try again shortly."
        if any(each.count for each in found.pending)
        else "Leave out --scope, --kind and --thread to search everything."
        if scope or kinds or thread
        else "Try other words. `hctl source ls` shows which files are indexed."
    )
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
    facts = [
        hit.kind,
        hit.scope == "personal" and "personal",
        hit.topic,
        hit.speaker or hit.role,
        (hit.at or "")[:10],
        hit.about,
    ]
    facts += [hit.is_part and "a part", bool(hit.duplicates) and f"{hit.duplicates} more like it"]
    heading = (
        styled(safe(hit.id), "cyan", bold=True)
        + "  "
        + styled(safe(", ".join(fact for fact in facts if fact)), dim=True)
    )
    heading += styled(f"  stale: {safe(hit.stale_reason or '')}", "yellow") if hit.stale else ""
    lines = hit.text.rstrip("\r\n").split("\n")
    matches = [sum(stem in line.casefold() for stem in stems) for line in lines]
    first = 0 if full else max(0, min(matches.index(max(matches)) - 1, len(lines) - _SHOWN_LINES))
    shown = [safe(line.rstrip("\r")) for line in (lines if full else lines[first : first + _SHOWN_LINES])]
    if not full:
        shown = [_around_a_match(line, stems) for line in textwrap.dedent("\n".join(shown)).split("\n")]
    if hit.start_line:
        shown = [
            f"{styled(f'{number:>4}', dim=True)}  {line}"
            for number, line in enumerate(shown, hit.start_line + first)
        ]
    return "\n  ".join([heading, *shown])


def _around_a_match(line: str, stems: set[str]) -> str:
    found = re.search("|".join(map(re.escape, sorted(stems))), line, re.IGNORECASE)
    start = max(0, min((found.start() if found else 0) - _SHOWN_CHARS // 4, len(line) - _SHOWN_CHARS))
    return (
        "..." * (start > 0) + line[start : start + _SHOWN_CHARS] + "..." * (start + _SHOWN_CHARS < len(line))
    )
