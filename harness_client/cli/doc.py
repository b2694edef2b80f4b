"""The `hctl doc` group of commands, on session documents: Markdown files in which a person and an agent converse."""

import os
import sys
from collections.abc import Callable
from typing import Literal

import click

from harness_client.cli import files
from harness_client.cli.invocation import MAX_RECONNECTS, F, Invocation, Seconds, pass_invocation
from harness_client.cli.output import as_json, format_fields, safe, styled
from harness_protocol import documents as wire
from harness_protocol import user_text
from harness_protocol.errors import ErrorCode, HarnessError

_file_argument = click.argument("file", type=click.Path(dir_okay=False))
_socket_option = click.option(
    "--socket", metavar="PATH", help="The tmux server's socket, if not that of $TMUX or the default."
)


def _agent_options(function: F) -> F:
    """Add the options that choose who answers."""
    model = click.option("--model", metavar="NAME", help="In place of the document's or the agent's own.")
    agent = click.option("--agent", metavar="NAME", help="In place of the document's or the project's.")
    return agent(model(function))


def _absolute_path(invocation: Invocation, file: str) -> str:
    return os.path.join(invocation.cwd, file)


def _lines(*lines: str | None) -> Callable[[], str]:
    """Make the text form of a result from the lines that are not empty."""
    return lambda: safe("\n".join(filter(None, lines)))


@click.group()
def doc() -> None:
    """Talk to an agent in a Markdown file, while you go on typing.

    \b
    Examples:
      hctl doc new plan.md        then type below its boundary
      hctl doc send plan.md       the answer is merged in, and committed
      hctl doc watch plan.md      the same, at each save
    """


@doc.command()
@_file_argument
@click.option("--title", metavar="TEXT", help="By default, the file's name.")
@click.option("--inline", is_flag=True, help="Use `## User` and `## Assistant` headings, and no components.")
@_agent_options
@pass_invocation
def new(
    invocation: Invocation, file: str, title: str | None, inline: bool, agent: str | None, model: str | None
) -> None:
    """Write a new session document."""
    created = invocation.call(
        wire.NewDocument(
            path=_absolute_path(invocation, file), title=title, inline=inline, agent=agent, model=model
        )
    )
    where = "under `## User`" if inline else "below the boundary"
    invocation.print(
        created, _lines(f"Wrote {created.path}. Type a prompt {where}, and run `hctl doc send {file}`.")
    )


@doc.command()
@_file_argument
@_agent_options
@pass_invocation
def send(invocation: Invocation, file: str, agent: str | None, model: str | None) -> None:
    """Have an agent answer what is new. It reads the project, and changes nothing but the document."""
    sent = invocation.call(
        wire.SendDocument(path=_absolute_path(invocation, file), env=invocation.env, agent=agent, model=model)
    )
    summary = f"There is nothing new in {file}."
    if sent.outcome:
        summary = _describe_outcome(sent.outcome, "Answered")
    invocation.print(sent, _lines(*sent.preflight.warnings, summary))


@doc.command()
@_file_argument
@_agent_options
@click.option(
    "--settle",
    type=Seconds(0.05, 600),
    default=2,
    metavar="SECONDS",
    help="How long to wait after a save (default 2).",
)
@pass_invocation
def watch(invocation: Invocation, file: str, agent: str | None, model: str | None, settle: float) -> None:
    """Send the document whenever a saved edit settles, until Ctrl-C."""
    request = wire.WatchDocument(
        path=_absolute_path(invocation, file), env=invocation.env, agent=agent, model=model, settle_s=settle
    )
    colours = {"answered": "green", "failed": "red", "watching": "cyan"}
    crashes = 0
    while True:
        try:
            for happening in invocation.client.stream(request):
                if happening.kind == "answered":
                    crashes = 0
                invocation.print(happening, lambda: styled(safe(happening.text), colours.get(happening.kind)))  # noqa: B023
        except HarnessError as error:
            crashes += 1
            if error.code != ErrorCode.DISCONNECTED or crashes > MAX_RECONNECTS:
                raise
            invocation.disconnect()


@doc.command()
@_file_argument
@pass_invocation
def preflight(invocation: Invocation, file: str) -> None:
    """For an agent: print what is new, as JSON, and open a cycle for it."""
    click.echo(
        as_json(invocation.call(wire.RunPreflight(path=_absolute_path(invocation, file), env=invocation.env)))
    )


@doc.command()
@_file_argument
@click.option("--cycle", metavar="ID", help="The preflight that this answers. By default, the latest.")
@pass_invocation
def finalize(invocation: Invocation, file: str, cycle: str | None) -> None:
    """For an agent: merge the patch blocks on stdin into the document, and commit them."""
    if sys.stdin.isatty():
        raise click.UsageError("Give the response on stdin.")
    response = files.read(click.open_file("-", encoding=user_text.ENCODING), wire.MAX_RESPONSE_CHARS)
    done = invocation.call(
        wire.Finalize(
            path=_absolute_path(invocation, file), env=invocation.env, response=response, cycle=cycle
        )
    )
    invocation.print(
        done, _lines(_describe_outcome(done, "That was answered already" if done.is_repeat else "Answered"))
    )


@doc.command()
@_file_argument
@click.option("--response", is_flag=True, help="Print only the latest response, even one that was refused.")
@pass_invocation
def check(invocation: Invocation, file: str, response: bool) -> int:
    """Say where the document's cycle stands. The exit status is 1 if one is unfinished, or the file is damaged."""
    found = invocation.call(wire.CheckDocument(path=_absolute_path(invocation, file)))
    if response and not invocation.as_json:
        text = found.response or ""
        if sys.stdout.isatty():
            click.echo(safe(text), nl=False)
        else:
            click.echo(text.encode(), nl=False)
        return int(found.response is None)
    cycle = "none yet"
    if found.cycle:
        cycle = f"{found.cycle}, {found.state}"
    facts = [
        ("Cycle", cycle),
        ("Problem", found.problem),
        ("Next", found.hint),
        ("Editor", found.editor),
        ("Pane", found.pane),
    ]
    invocation.print(found, lambda: format_fields((label, safe(value or "")) for label, value in facts))
    return int(not found.is_sound)


@doc.command()
@_file_argument
@pass_invocation
def undo(invocation: Invocation, file: str) -> None:
    """Take the latest response out again. What you have written since stays."""
    done = invocation.call(wire.Undo(path=_absolute_path(invocation, file), env=invocation.env))
    invocation.print(done, _lines(_describe_outcome(done, "Undone")))


def _describe_outcome(done: wire.Outcome, verb: str) -> str:
    summary = f"{verb}."
    if done.commit:
        summary = f"{verb}, and committed as {done.commit[:8]}."
    return "\n".join([summary, *(f"Warning: {warning}" for warning in done.warnings)])


@doc.command()
@click.argument("action", type=click.Choice(["add", "gate", "done", "run"], case_sensitive=False))
@_file_argument
@click.argument("item")
@click.option("--agent", metavar="NAME", help="For `run`.")
@click.option("--model", metavar="MODEL", help="For `run`.")
@click.option("--max-attempts", type=click.IntRange(1, 100), metavar="N", help="For `run`.")
@click.option("--workflow", metavar="NAME", help="For `run`.")
@click.option(
    "--after", metavar="RUN", multiple=True, help="For `run`: start from this run's work. Repeatable."
)
@click.option("--next", "goes_first", is_flag=True, help="For `run`: go first in the queue.")
@click.option("--land", is_flag=True, help="For `run`: land it once it is proved.")
@click.option("--detach", is_flag=True, help="For `run`: return once it is recorded.")
@pass_invocation
def item(
    invocation: Invocation,
    action: Literal["add", "gate", "done", "run"],
    file: str,
    item: str,
    agent: str | None,
    model: str | None,
    max_attempts: int | None,
    workflow: str | None,
    after: tuple[str, ...],
    goes_first: bool,
    land: bool,
    detach: bool,
) -> int | None:
    """Add a backlog item, or gate, finish or run the one with the id ITEM.

    One that is run is marked done once that run has landed. `hctl run --batch FILE` queues all the open ones.

    \b
    Examples:
      hctl doc item add plan.md "Stream the export"
      hctl doc item run plan.md 3f2a
    """
    path = _absolute_path(invocation, file)
    if action == "run":
        from harness_client.cli.follow import announce_and_follow

        started = invocation.call(
            wire.RunItem(
                path=path,
                env=invocation.env,
                item=item,
                agent=agent,
                model=model,
                max_attempts=max_attempts,
                workflow=workflow,
                after=list(after),
                next=goes_first,
                land=land,
                detach=detach,
            )
        )
        return announce_and_follow(invocation, started, detach=detach)
    if agent or model or max_attempts or workflow or after or goes_first or land or detach:
        raise click.UsageError(f"`{action}` takes none of the options that are for `run`.")
    found = invocation.call(wire.ChangeItem(path=path, item=item, action=action))
    invocation.print(found, _lines(f"#{found.id} is {found.status}: {found.text}"))
    return None


@doc.command()
@_file_argument
@click.argument("component")
@click.argument("to", type=click.Path(dir_okay=False))
@pass_invocation
def move(invocation: Invocation, file: str, component: str, to: str) -> None:
    """Move what a component holds to the document TO. Of `exchange`, what has been answered moves."""
    moved = invocation.call(
        wire.MoveComponent(
            path=_absolute_path(invocation, file), component=component, to=_absolute_path(invocation, to)
        )
    )
    invocation.print(moved, _lines(f"Lines moved to {to}: {moved.lines}."))


@doc.command()
@_file_argument
@_socket_option
@click.option("--agent", metavar="NAME", help="The one to start, if the document has no pane.")
@click.option("--again", is_flag=True, help="Submit it even if it has been already.")
@pass_invocation
def route(invocation: Invocation, file: str, socket: str | None, agent: str | None, again: bool) -> None:
    """Have the agent in the document's tmux pane take up what is new. It starts one if need be."""
    socket = socket and _absolute_path(invocation, socket)
    pane = invocation.call(
        wire.RouteDocument(
            path=_absolute_path(invocation, file), env=invocation.env, socket=socket, agent=agent, again=again
        )
    )
    invocation.print(pane, _lines(_describe_pane(pane)))


@doc.command()
@_file_argument
@_socket_option
@click.option("--pane", metavar="ID", help="Such as %3. By default, the one that this runs in.")
@click.option("--force", is_flag=True, help="Take it from the document that has it.")
@pass_invocation
def claim(invocation: Invocation, file: str, socket: str | None, pane: str | None, force: bool) -> None:
    """Bind a tmux pane, in which an agent is running, to the document."""
    socket = socket and _absolute_path(invocation, socket)
    bound = invocation.call(
        wire.ClaimPane(
            path=_absolute_path(invocation, file), env=invocation.env, socket=socket, pane=pane, force=force
        )
    )
    invocation.print(bound, _lines(_describe_pane(bound)))


@doc.command()
@click.argument("columns", metavar="FILE...", nargs=-1, required=True, type=click.Path(dir_okay=False))
@_socket_option
@pass_invocation
def sync(invocation: Invocation, columns: tuple[str, ...], socket: str | None) -> int:
    """Show these documents' panes side by side, and stash the others alive. It exits with 1 if one is missing."""
    paths = [_absolute_path(invocation, file) for file in columns]
    socket = socket and _absolute_path(invocation, socket)
    found = invocation.call(wire.SyncPanes(columns=paths, env=invocation.env, socket=socket))
    invocation.print(found, _lines(*map(_describe_pane, found.panes)))
    return int(any(pane.action == "gone" for pane in found.panes))


def _describe_pane(pane: wire.Pane) -> str:
    what = ""
    if pane.action != "gone":
        what = f"{pane.action}, in the pane {pane.pane}."
    return f"{os.path.basename(pane.path)}: {what} {pane.warning or ''}".replace("  ", " ").strip()
