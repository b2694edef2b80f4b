"""The `hctl memory` group of commands, which saves, revises, lists and forgets memories."""

import os
import textwrap
from typing import Any

import click

from harness_client.cli.invocation import F, Invocation, pass_invocation
from harness_client.cli.memory_capsules import capsules, distill
from harness_client.cli.memory_exchange import export, import_
from harness_client.cli.memory_learning import conflicts, describe_conflicts, rules, settle
from harness_client.cli.output import first_line, format_fields, format_table, safe, styled
from harness_client.cli.recall_text import confirm, limit_option, scope_option, text_or_stdin, yes_option
from harness_protocol import memories as wire
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.learning import LearnedRule
from harness_protocol.memories import Memory, Scope
from harness_protocol.proposals import SuggestMemories

_id_argument = click.argument("name", metavar="ID")
_reason_option = click.option("--reason", metavar="TEXT", help="Why, for its history.")
_about_option = click.option(
    "--about", metavar="PATH[:FROM-TO]", help="Anchor it to this code, and mark it stale when that changes."
)
_paths_option = click.option(
    "--paths",
    multiple=True,
    metavar="GLOB...",
    help="Apply it only to work on these, written as in .gitignore.",
)
_expires_option = click.option(
    "--expires",
    metavar="DURATION",
    help="Stop using it after this long, such as 12h, 30d or 2w, or after a date.",
)


class _CommandWithPaths(click.Command):
    """A command whose `--paths` takes several words, as a shell gives them for an unquoted glob."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = [param for param in self.get_params(ctx) if isinstance(param, click.Option)]
        with_value = {name for option in options if not option.is_flag for name in option.opts}
        # The positions of the words that may be further globs. A text with spaces is none.
        further = []
        arguments = 0
        option = ""
        is_value = False
        for position, word in enumerate(args):
            if is_value:
                is_value = False
            elif word == "--":
                arguments += len(args) - position - 1
                break
            elif word.startswith("-") and word != "-":
                option = word.partition("=")[0]
                is_value = word in with_value
            elif option == "--paths" and word != "-" and (" " not in word or os.path.lexists(word)):
                further.append(position)
            else:
                option = ""
                arguments += 1
        required = sum(isinstance(param, click.Argument) and param.required for param in self.params)
        globs = further[: max(0, len(further) - max(0, required - arguments))]
        return super().parse_args(
            ctx, [f"--paths={word}" if position in globs else word for position, word in enumerate(args)]
        )


def _given(paths: tuple[str, ...]) -> list[str] | None:
    return list(paths) or None


def _saving_options(function: F) -> F:
    """Add the options that `add` and `promote` share."""
    topic = click.option(
        "--topic", metavar="KEY", help="Replace the memory with this topic, if there is one."
    )
    protect = click.option("--protect", is_flag=True, help="Put it first in every context.")
    return topic(
        scope_option(_about_option(_paths_option(_expires_option(protect(_reason_option(function))))))
    )


@click.group(commands=[capsules, distill, export, import_, conflicts, rules, settle])
def memory() -> None:
    """Save, revise and forget what agents should know.

    ID is a memory's id, a unique prefix of it, or its topic. TEXT may be `-`, for stdin.

    \b
    Examples:
      hctl memory add "Never edit generated/ by hand" --protect
      hctl memory add "Retries are capped here" --about src/http.py:40-62 --topic retries
      hctl memory add "Use the design tokens" --protect --paths 'packages/web/**'
      hctl memory add "Staging is frozen" --expires 3d
      hctl memory ls
    """


def _print_saved(invocation: Invocation, saved: Memory) -> None:
    remarks = [f"Saved memory {saved.id}."]
    if saved.revision > 1:
        remarks = [f"Saved memory {saved.id}, revision {saved.revision}."]
    if saved.protected:
        remarks.append("It is protected.")
    if saved.paths:
        remarks.append(f"It applies to {', '.join(saved.paths)}.")
    if saved.expired:
        remarks.append("It has expired, and is not used; --expires renews it.")
    elif saved.expires_at:
        remarks.append(f"It expires at {saved.expires_at[:19]}Z.")
    if "[REDACTED]" in saved.text:
        remarks.append("A secret in it was redacted.")
    if saved.stale:
        remarks.append(f"It is still stale, since {saved.stale_reason}; --about anchors it afresh.")
    invocation.print(saved, lambda: safe(" ".join(remarks)))


@memory.command(cls=_CommandWithPaths)
@click.argument("text")
@_saving_options
@pass_invocation
def add(
    invocation: Invocation, text: str, scope: Scope | None, paths: tuple[str, ...], **options: Any
) -> None:
    """Save a memory, for this project unless the scope is personal."""
    request = wire.AddMemory(
        cwd=invocation.cwd, text=text_or_stdin(text), scope=scope or "project", paths=_given(paths), **options
    )
    _print_saved(invocation, invocation.call(request))


@memory.command(cls=_CommandWithPaths)
@click.argument("thread")
@click.argument("seq", type=click.IntRange(1))
@click.option("--text", help="Save this wording, not the message's own.")
@_saving_options
@pass_invocation
def promote(invocation: Invocation, scope: Scope | None, paths: tuple[str, ...], **options: Any) -> None:
    """Save a thread's message as a memory that keeps its origin."""
    _print_saved(
        invocation,
        invocation.call(
            wire.PromoteMessage(cwd=invocation.cwd, scope=scope or "project", paths=_given(paths), **options)
        ),
    )


@memory.command(cls=_CommandWithPaths)
@_id_argument
@click.argument("text", required=False)
@_about_option
@_paths_option
@_expires_option
@_reason_option
@pass_invocation
def edit(invocation: Invocation, name: str, text: str | None, paths: tuple[str, ...], **options: Any) -> None:
    """Revise a memory's text, anchor, paths or expiry.

    `--about ""` removes the anchor, `--paths ""` the paths, and `--expires never` the expiry.
    """
    if text is None and not paths and options["about"] is None and options["expires"] is None:
        raise click.UsageError("Give the new TEXT, --about, --paths or --expires.")
    request = wire.EditMemory(
        cwd=invocation.cwd, id=name, text=text and text_or_stdin(text), paths=_given(paths), **options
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
        ("Paths", ", ".join(found.paths)),
        ("Expired" if found.expired else "Expires", found.expires_at and f"{found.expires_at[:19]}Z"),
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
    """List this project's memories and learned rules, and your personal memories."""
    result = invocation.call(wire.ListMemories(cwd=invocation.cwd, scope=scope, limit=limit))
    header = ["ID", "SCOPE", "", "TOPIC", "TEXT"]
    rows = [_make_row(found) for found in result.memories] + [_make_rule_row(rule) for rule in result.rules]
    text = format_table(header, rows, if_empty='There are no memories yet. Save one: hctl memory add "TEXT"')
    if result.omitted:
        text += f"\n{result.omitted} more; raise --limit."
    if result.conflicts:
        text += (
            f"\n\n{styled('These contradict each other.', 'yellow')}\n{describe_conflicts(result.conflicts)}"
        )
    invocation.print(result, lambda: text)


def _make_rule_row(rule: LearnedRule) -> list[str]:
    flags = "learned rule"
    if rule.state != "active":
        flags += f", {styled(rule.state, 'yellow')}"
    return [rule.id, "project", flags, "", first_line(rule.text, 70)]


def _make_row(found: Memory) -> list[str]:
    flags = []
    if found.protected:
        flags.append("protected")
    if found.stale:
        flags.append(styled("stale", "yellow"))
    if found.expired:
        flags.append(styled("expired", "yellow"))
    elif found.expires_at:
        flags.append(f"until {found.expires_at[:10]}")
    if found.paths:
        flags.append(f"for {first_line(', '.join(found.paths), 30)}")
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
    """Erase a memory and its history for good, from the disk too. Or drop a learned rule."""
    found = None
    if invocation.can_ask:
        # It may be a rule, of which nothing is erased.
        try:
            found = invocation.call(wire.GetMemory(cwd=invocation.cwd, id=name))
        except HarnessError as error:
            if error.code != ErrorCode.NOT_FOUND:
                raise
    if found:
        name = found.id
        confirm(invocation, f'Forget {name}, "{first_line(found.text, 60)}", for good?', yes=yes)
    gone = invocation.call(wire.ForgetMemory(cwd=invocation.cwd, id=name))
    text = f"Dropped the rule {gone.id}." if gone.was_a_rule else f"Forgot memory {gone.id}."
    if gone.origin_thread:
        text += f" The message that it came from is still in the thread {gone.origin_thread}."
    invocation.print(gone, lambda: safe(text))
