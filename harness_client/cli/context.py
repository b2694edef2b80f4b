import os
from collections import Counter

import click

from harness_client.cli.invocation import Invocation, invoked
from harness_client.cli.output import counted, safe, table
from harness_client.cli.recall_text import require_thread, warn_of_gaps
from harness_protocol.conversations import LastInjections
from harness_protocol.recall import BuildContext, BuiltContext

_LISTS = ("included", "truncated", "stale", "omitted")


@click.command()
@click.argument("query", nargs=-1)
@click.option(
    "--budget",
    type=click.IntRange(0),
    default=4000,
    metavar="TOKENS",
    help="At most this many (default 4000).",
)
@click.option(
    "--bytes", "budget_bytes", type=click.IntRange(0), metavar="N", help="And at most this many bytes."
)
@click.option("--thread", metavar="NAME", help="Add this thread's protected and latest messages.")
@click.option(
    "--tokenizer", metavar="NAME", help="Count with this Hugging Face tokenizer, or tokenizer.json."
)
@click.option("--explain", is_flag=True, help="List each item that was included or omitted, and why.")
@click.option("--last", is_flag=True, help="Show what the hooks last injected in this project.")
@invoked
def context(
    invocation: Invocation,
    query: tuple[str, ...],
    budget: int,
    budget_bytes: int | None,
    thread: str | None,
    tokenizer: str | None,
    explain: bool,
    last: bool,
) -> None:
    """Pack what is known about a query into a budget.

    The context goes to stdout, and an account of it to stderr.

    \b
    Examples:
      hctl context "how do we retry failed exports" --explain
      hctl context "next step" --thread design --budget 2000
      hctl context --last
    """
    if last == bool(query):
        raise click.UsageError("Give either a QUERY or --last.")
    if last:
        found = invocation.call(LastInjections(cwd=invocation.cwd))
        shown = [
            safe(f"The {each.kind} for {each.thread}, at {each.at[:19]}Z:\n{each.text}")
            for each in found.injections
        ]
        return invocation.print(
            found, lambda: "\n".join(shown).strip() or "Nothing has been injected in this project."
        )
    local = os.path.normpath(os.path.join(invocation.cwd, tokenizer or ""))
    if tokenizer and (tokenizer.startswith(".") or os.path.exists(local)):
        tokenizer = local
    if thread:
        require_thread(invocation, thread)
    built = invocation.call(
        BuildContext(
            cwd=invocation.cwd,
            query=" ".join(query),
            budget_tokens=budget,
            budget_bytes=budget_bytes,
            thread=thread,
            tokenizer=tokenizer,
        )
    )
    if invocation.as_json:
        return invocation.print(built, str)
    click.echo(safe(built.text), nl=False)
    if built.text and not built.text.endswith("\n"):
        # Not on stdout, which must stay within the budget.
        click.echo(err=True)
    click.echo(
        safe(describe_account(built, budget)) + (f"\n{describe_reasons(built)}" if explain else ""), err=True
    )
    return warn_of_gaps(built.degraded, built.pending)


def describe_account(built: BuiltContext, budget: int) -> str:
    counts = ", ".join(f"{len(getattr(built, name))} {name}" for name in _LISTS if getattr(built, name))
    lines = [f"{built.tokens:,} of {budget:,} tokens ({built.tokenizer}): {counts or 'nothing is relevant'}."]
    if missing := Counter(item.section for item in built.omitted)["protected"]:
        lines.append(
            f"{counted(missing, 'protected item')} did not fit. Raise the budget, or see `hctl memory release`."
        )
    if changes := built.changes:
        added, changed, removed = len(changes.added), len(changes.changed), len(changes.removed)
        lines.append(f"Since this thread's last build: {added} added, {changed} changed, {removed} removed.")
    return "\n".join(lines)


def describe_reasons(built: BuiltContext) -> str:
    rows = [
        [name, item.section, safe(item.id), str(item.tokens or ""), safe(item.reason)]
        for name in _LISTS
        for item in getattr(built, name)
    ]
    return table(["", "SECTION", "ITEM", "TOKENS", "WHY"], rows) if rows else ""
