"""The `hctl memory` group of commands, which saves, revises, lists and forgets memories."""

import textwrap
from typing import Any

import click

from harness_client.cli.invocation import F, Invocation, pass_invocation
from harness_client.cli.memory_exchange import export, import_
from harness_client.cli.output import first_line, format_fields, format_table, safe, styled
from harness_client.cli.recall_text import confirm, limit_option, scope_option, text_or_stdin, yes_option
from harness_protocol import memories as wire
from harness_protocol.memories import Memory, Scope
from harness_protocol.proposals import SuggestMemories

_id_argument = click.argument("name", metavar="ID")
_reason_option = click.option("--reason", metavar="TEXT", help="Why, for its history.")
_about_option = click.option(
    "--about", metavar="PATH[:FROM-TO]", help="Anchor it to this code, and mark it stale when that changes."
)


def _saving_options(function: F) -> F:
    """Add the options that `add` and `promote` share."""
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
    remarks = [f"Saved memory {saved.id}."]
    if saved.revision > 1:
        remarks = [f"Saved memory {saved.id}, revision {saved.revision}."]
    if saved.protected:
        remarks.append("It is protected.")
    if "[REDACTED]" in saved.text:
        remarks.append("A secret in it was redacted.")
    if saved.stale:
        remarks.append(f"It is still stale, since {saved.stale_reason}; --about anchors it afresh.")
    invocation.print(saved, lambda: safe(" ".join(remarks)))


@memory.command()
@click.argument("text")
@_saving_options
@pass_invocation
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
@_saving_options
@pass_invocation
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
@pass_invocation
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
@pass_invocation
def protect(invocation: Invocation, name: str, reason: str | None) -> None:
    """Put a memory first in every context, whatever the query."""
    found = invocation.call(wire.ProtectMemory(cwd=invocation.cwd, id=name, reason=reason))
    invocation.print(found, lambda: f"Memory {found.id} is protected.")


@memory.command()
@_id_argument
@_reason_option
@pass_invocation
def release(invocation: Invocation, name: str, reason: str | None) -> None:
    """End a memory's protection."""
    found = invocation.call(wire.ReleaseMemory(cwd=invocation.cwd, id=name, reason=reason))
    invocation.print(found, lambda: f"Memory {found.id} is now recalled only where it is relevant.")


@memory.command()
@_id_argument
@pass_invocation
def get(invocation: Invocation, name: str) -> None:
    """Show a memory."""
    found = invocation.call(wire.GetMemory(cwd=invocation.cwd, id=name))
    scope = found.scope
    if found.protected:
        scope += ", protected"
    facts = [
        ("Memory", f"{found.id}, revision {found.revision}"),
        ("Scope", scope),
        ("Topic", found.topic),
        ("About", found.about),
        ("Stale", found.stale_reason),
        ("From", found.origin_thread and f"{found.origin_thread}#{found.origin_seq}"),
        ("Written", f"{found.updated_at[:19]}Z, by {found.by} through {found.via}"),
        ("Reason", found.reason),
    ]
    invocation.print(
        found,
        lambda: (
            f"{format_fields((label, safe(value or '')) for label, value in facts)}\n\n{safe(found.text)}"
        ),
    )


@memory.command()
@pass_invocation
def suggest(invocation: Invocation) -> None:
    """Say which memories to protect or release, and why. It changes none."""
    found = invocation.call(SuggestMemories(cwd=invocation.cwd))
    parts = []
    for suggestion in found.suggestions:
        command = f"hctl memory {suggestion.action} {suggestion.id}"
        parts.append(f"{command}\n  {first_line(suggestion.text, 100)}\n  {safe(suggestion.reason)}")
    invocation.print(found, lambda: "\n\n".join(parts) or "There is nothing to suggest.")


@memory.command()
@scope_option
@limit_option(100, 10_000)
@pass_invocation
def ls(invocation: Invocation, scope: Scope | None, limit: int) -> None:
    """List this project's memories and your personal ones."""
    result = invocation.call(wire.ListMemories(cwd=invocation.cwd, scope=scope, limit=limit))
    header = ["ID", "SCOPE", "", "TOPIC", "TEXT"]
    rows = [_make_row(found) for found in result.memories]
    text = format_table(header, rows, if_empty='There are no memories yet. Save one: hctl memory add "TEXT"')
    if result.omitted:
        text += f"\n{result.omitted} more; raise --limit."
    invocation.print(result, lambda: text)


def _make_row(found: Memory) -> list[str]:
    flags = []
    if found.protected:
        flags.append("protected")
    if found.stale:
        flags.append(styled("stale", "yellow"))
    return [
        found.id,
        found.scope,
        " ".join(flags),
        first_line(found.topic or "", 24),
        first_line(found.text, 70),
    ]


@memory.command()
@_id_argument
@pass_invocation
def history(invocation: Invocation, name: str) -> None:
    """List a memory's revisions, with who wrote each and why."""
    result = invocation.call(wire.MemoryHistory(cwd=invocation.cwd, id=name))
    parts = []
    for number, revision in enumerate(result.revisions, 1):
        heading = f"{number}. {revision.action}, {revision.at[:19]}Z, by {revision.by} through {revision.via}"
        if revision.reason:
            heading += f": {revision.reason}"
        parts += [styled(safe(heading), bold=True), textwrap.indent(safe(revision.text), "  ")]
    invocation.print(result, lambda: "\n".join(parts))


@memory.command()
@_id_argument
@yes_option
@pass_invocation
def forget(invocation: Invocation, name: str, yes: bool) -> None:
    """Erase a memory and its history for good, from the disk too."""
    if invocation.can_ask:
        found = invocation.call(wire.GetMemory(cwd=invocation.cwd, id=name))
        name = found.id
        confirm(invocation, f'Forget {name}, "{first_line(found.text, 60)}", for good?', yes=yes)
    gone = invocation.call(wire.ForgetMemory(cwd=invocation.cwd, id=name))
    text = f"Forgot memory {gone.id}."
    if gone.origin_thread:
        text += f" The message that it came from is still in the thread {gone.origin_thread}."
    invocation.print(gone, lambda: safe(text))
