"""The `hctl context` command, which packs what is known about a query into a budget, and accounts for it."""

import os

import click

from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.output import format_table, pluralize, safe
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
@pass_invocation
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
        _print_last_injections(invocation)
        return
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
        invocation.print(built, str)
        return
    click.echo(safe(built.text), nl=False)
    if built.text and not built.text.endswith("\n"):
        # Not on stdout, which must stay within the budget.
        click.echo(err=True)
    click.echo(safe(describe_account(built, budget)), err=True)
    if explain:
        click.echo(describe_reasons(built), err=True)
    warn_of_gaps(built.degraded, built.pending)


def _print_last_injections(invocation: Invocation) -> None:
    found = invocation.call(LastInjections(cwd=invocation.cwd))
    shown = [
        safe(f"The {injection.kind} for {injection.thread}, at {injection.at[:19]}Z:\n{injection.text}")
        for injection in found.injections
    ]
    invocation.print(found, lambda: "\n".join(shown).strip() or "Nothing has been injected in this project.")


def describe_account(built: BuiltContext, budget: int) -> str:
    """Say how much of the budget was used, what did not fit, and what changed since the last build."""
    counts = ", ".join(f"{len(getattr(built, name))} {name}" for name in _LISTS if getattr(built, name))
    lines = [f"{built.tokens:,} of {budget:,} tokens ({built.tokenizer}): {counts or 'nothing is relevant'}."]
    missing = sum(item.section == "protected" for item in built.omitted)
    if missing:
        lines.append(
            f"{pluralize(missing, 'protected item')} did not fit. Raise the budget, or see `hctl memory release`."
        )
    changes = built.changes
    if changes:
        added, changed, removed = len(changes.added), len(changes.changed), len(changes.removed)
        lines.append(f"Since this thread's last build: {added} added, {changed} changed, {removed} removed.")
    return "\n".join(lines)


def describe_reasons(built: BuiltContext) -> str:
    """List each item that was included or omitted, and why."""
    rows = [
        [name, item.section, safe(item.id), str(item.tokens or ""), safe(item.reason)]
        for name in _LISTS
        for item in getattr(built, name)
    ]
    return format_table(["", "SECTION", "ITEM", "TOKENS", "WHY"], rows, if_empty="")
