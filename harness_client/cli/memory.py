import textwrap
from typing import Any

import click

from harness_client.cli.invocation import F, Invocation, invoked
from harness_client.cli.memory_exchange import export, import_
from harness_client.cli.output import fields, first_line, safe, styled, table
from harness_client.cli.recall_text import confirm, limit_option, scope_option, text_or_stdin, yes_option
from harness_protocol import memories as wire
from harness_protocol.memories import Memory, Scope
from harness_protocol.proposals import SuggestMemories

_id_argument = click.argument("name", metavar="ID")
_reason_option = click.option("--reason", metavar="TEXT", help="Why, for its history.")
_about_option = click.option(
    "--about", metavar="PATH[:FROM-TO]", help="Anchor it to this code, and mark it stale when that changes."
)


def _statement_options(function: F) -> F:
    topic = click.option(
        "--topic", metavar="KEY", help="Replace the memory with this topic, if there is one."
    )
    protect = click.option("--protect", is_flag=True, help="Put it first in every context.")
    return topic(scope_option(_about_option(protect(_reason_option(function)))))


@click.group(commands=[export, import_])
def memory() -> None:
    """Save, revise and forget what agents should know.

    ID is a memory's id, a unique prefix of it, or its topic. TEXT may be `-`, for stdin.

    \b
    Examples:
      hctl memory add "Never edit generated/ by hand" --protect
      hctl memory add "Retries are capped here" --about src/http.py:40-62 --topic retries
      hctl memory ls
    """


def _print_saved(invocation: Invocation, saved: Memory) -> None:
    remarks = [f"Saved memory {saved.id}" + (f", revision {saved.revision}." if saved.revision > 1 else ".")]
    remarks += ["It is protected."] * saved.protected + ["A secret in it was redacted."] * (
        "[REDACTED]" in saved.text
    )
    remarks += [f"It is still stale, since {saved.stale_reason}; --about anchors it afresh."] * saved.stale
    invocation.print(saved, lambda: safe(" ".join(remarks)))


@memory.command()
@click.argument("text")
@_statement_options
@invoked
def add(invocation: Invocation, text: str, scope: Scope | None, **options: Any) -> None:
    """Save a memory, for this project unless the scope is personal."""
    request = wire.AddMemory(
        cwd=invocation.cwd, text=text_or_stdin(text), scope=scope or "project", **options
    )
    _print_saved(invocation, invocation.call(request))


@memory.command()
@click.argument("thread")
@click.argument("seq", type=click.IntRange(1))
@click.option("--text", help="Save this wording, not the message's own.")
@_statement_options
@invoked
def promote(invocation: Invocation, scope: Scope | None, **options: Any) -> None:
    """Save a thread's message as a memory that keeps its origin."""
    _print_saved(
        invocation,
        invocation.call(wire.PromoteMessage(cwd=invocation.cwd, scope=scope or "project", **options)),
    )


@memory.command()
@_id_argument
@click.argument("text", required=False)
@_about_option
@_reason_option
@invoked
def edit(invocation: Invocation, name: str, text: str | None, about: str | None, reason: str | None) -> None:
    """Revise a memory's text or anchor. `--about ""` removes the anchor."""
    if text is None and about is None:
        raise click.UsageError("Give the new TEXT, or --about.")
    request = wire.EditMemory(
        cwd=invocation.cwd, id=name, text=text and text_or_stdin(text), about=about, reason=reason
    )
    _print_saved(invocation, invocation.call(request))


@memory.command()
@_id_argument
@_reason_option
@invoked
def protect(invocation: Invocation, name: str, reason: str | None) -> None:
    """Put a memory first in every context, whatever the query."""
    found = invocation.call(wire.ProtectMemory(cwd=invocation.cwd, id=name, reason=reason))
    invocation.print(found, lambda: f"Memory {found.id} is protected.")


@memory.command()
@_id_argument
@_reason_option
@invoked
def release(invocation: Invocation, name: str, reason: str | None) -> None:
    """End a memory's protection."""
    found = invocation.call(wire.ReleaseMemory(cwd=invocation.cwd, id=name, reason=reason))
    invocation.print(found, lambda: f"Memory {found.id} is now recalled only where it is relevant.")


@memory.command()
@_id_argument
@invoked
def get(invocation: Invocation, name: str) -> None:
    """Show a memory."""
    found = invocation.call(wire.GetMemory(cwd=invocation.cwd, id=name))
    facts = [
        ("Memory", f"{found.id}, revision {found.revision}"),
        ("Scope", found.scope + ", protected" * found.protected),
        ("Topic", found.topic),
        ("About", found.about),
        ("Stale", found.stale_reason),
        ("From", found.origin_thread and f"{found.origin_thread}#{found.origin_seq}"),
        ("Written", f"{found.updated_at[:19]}Z, by {found.by} through {found.via}"),
        ("Reason", found.reason),
    ]
    invocation.print(
        found, lambda: f"{fields((label, safe(value or '')) for label, value in facts)}\n\n{safe(found.text)}"
    )


@memory.command()
@invoked
def suggest(invocation: Invocation) -> None:
    """Say which memories to protect or release, and why. It changes none."""
    found = invocation.call(SuggestMemories(cwd=invocation.cwd))
    parts = [
        f"hctl memory {each.action} {each.id}\n  {first_line(each.text, 100)}\n  {safe(each.reason)}"
        for each in found.suggestions
    ]
    invocation.print(found, lambda: "\n\n".join(parts) or "There is nothing to suggest.")


@memory.command()
@scope_option
@limit_option(100, 10_000)
@invoked
def ls(invocation: Invocation, scope: Scope | None, limit: int) -> None:
    """List this project's memories and your personal ones."""
    result = invocation.call(wire.ListMemories(cwd=invocation.cwd, scope=scope, limit=limit))
    rows = [
        [
            found.id,
            found.scope,
            " ".join(["protected"] * found.protected + [styled("stale", "yellow")] * found.stale),
            first_line(found.topic or "", 24),
            first_line(found.text, 70),
        ]
        for found in result.memories
    ]
    more = f"\n{result.omitted} more; raise --limit." if result.omitted else ""
    none = 'There are no memories yet. Save one: hctl memory add "TEXT"'
    invocation.print(
        result, lambda: table(["ID", "SCOPE", "", "TOPIC", "TEXT"], rows) + more if rows else none
    )


@memory.command()
@_id_argument
@invoked
def history(invocation: Invocation, name: str) -> None:
    """List a memory's revisions, with who wrote each and why."""
    result = invocation.call(wire.MemoryHistory(cwd=invocation.cwd, id=name))
    parts = [
        styled(
            safe(
                f"{number}. {r.action}, {r.at[:19]}Z, by {r.by} through {r.via}{f': {r.reason}' * bool(r.reason)}"
            ),
            bold=True,
        )
        + f"\n{textwrap.indent(safe(r.text), '  ')}"
        for number, r in enumerate(result.revisions, 1)
    ]
    invocation.print(result, lambda: "\n".join(parts))


@memory.command()
@_id_argument
@yes_option
@invoked
def forget(invocation: Invocation, name: str, yes: bool) -> None:
    """Erase a memory and its history for good, from the disk too."""
    if invocation.can_ask:
        found = invocation.call(wire.GetMemory(cwd=invocation.cwd, id=name))
        name = found.id
        confirm(invocation, f'Forget {name}, "{first_line(found.text, 60)}", for good?', yes=yes)
    gone = invocation.call(wire.ForgetMemory(cwd=invocation.cwd, id=name))
    origin = f" The message that it came from is still in the thread {gone.origin_thread}." * bool(
        gone.origin_thread
    )
    invocation.print(gone, lambda: safe(f"Forgot memory {gone.id}.{origin}"))
