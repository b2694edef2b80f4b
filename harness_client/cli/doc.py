import os
import sys
from collections.abc import Callable

import click

from harness_client.cli import files
from harness_client.cli.invocation import MAX_RECONNECTS, F, Invocation, Seconds, invoked
from harness_client.cli.output import as_json, fields, safe, styled
from harness_protocol import documents as wire
from harness_protocol.errors import ErrorCode, HarnessError

_file_argument = click.argument("file", type=click.Path(dir_okay=False))
_socket_option = click.option(
    "--socket", metavar="PATH", help="The tmux server's socket, if not that of $TMUX or the default."
)


def _voice_options(function: F) -> F:
    function = click.option("--model", metavar="NAME", help="In place of the document's or the agent's own.")(
        function
    )
    return click.option("--agent", metavar="NAME", help="In place of the document's or the project's.")(
        function
    )


def _path(invocation: Invocation, file: str) -> str:
    return os.path.join(invocation.cwd, file)


def _lines(*lines: str | None) -> Callable[[], str]:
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
@_voice_options
@invoked
def new(
    invocation: Invocation, file: str, title: str | None, inline: bool, agent: str | None, model: str | None
) -> None:
    """Write a new session document."""
    made = invocation.call(
        wire.NewDocument(path=_path(invocation, file), title=title, inline=inline, agent=agent, model=model)
    )
    where = "under `## User`" if inline else "below the boundary"
    invocation.print(
        made, _lines(f"Wrote {made.path}. Type a prompt {where}, and run `hctl doc send {file}`.")
    )


@doc.command()
@_file_argument
@_voice_options
@invoked
def send(invocation: Invocation, file: str, agent: str | None, model: str | None) -> None:
    """Have an agent answer what is new. It reads the project, and changes nothing but the document."""
    sent = invocation.call(
        wire.SendDocument(path=_path(invocation, file), env=invocation.env, agent=agent, model=model)
    )
    said = _outcome(sent.outcome, "Answered") if sent.outcome else f"There is nothing new in {file}."
    invocation.print(sent, _lines(*sent.preflight.warnings, said))


@doc.command()
@_file_argument
@_voice_options
@click.option(
    "--settle",
    type=Seconds(0.05, 600),
    default=2,
    metavar="SECONDS",
    help="How long a save must stand (default 2).",
)
@invoked
def watch(invocation: Invocation, file: str, agent: str | None, model: str | None, settle: float) -> None:
    """Send the document whenever a saved edit settles, until Ctrl-C."""
    request = wire.WatchDocument(
        path=_path(invocation, file), env=invocation.env, agent=agent, model=model, settle_s=settle
    )
    colours, crashes = {"answered": "green", "failed": "red", "watching": "cyan"}, 0
    while True:
        try:
            for news in invocation.client.stream(request):
                crashes *= news.kind != "answered"
                invocation.print(news, lambda: styled(safe(news.text), colours.get(news.kind)))  # noqa: B023
        except HarnessError as error:
            if error.code != ErrorCode.DISCONNECTED or (crashes := crashes + 1) > MAX_RECONNECTS:
                raise
            invocation.disconnect()


@doc.command()
@_file_argument
@invoked
def preflight(invocation: Invocation, file: str) -> None:
    """For an agent: print what is new, as JSON, and open a cycle for it."""
    click.echo(as_json(invocation.call(wire.RunPreflight(path=_path(invocation, file), env=invocation.env))))


@doc.command()
@_file_argument
@click.option("--cycle", metavar="ID", help="The preflight that this answers. By default, the latest.")
@invoked
def finalize(invocation: Invocation, file: str, cycle: str | None) -> None:
    """For an agent: merge the patch blocks on stdin into the document, and commit them."""
    if sys.stdin.isatty():
        raise click.UsageError("Give the response on stdin.")
    response = files.read(click.open_file("-", encoding="utf-8-sig"), wire.MAX_RESPONSE_CHARS)
    done = invocation.call(
        wire.Finalize(path=_path(invocation, file), env=invocation.env, response=response, cycle=cycle)
    )
    invocation.print(
        done, _lines(_outcome(done, "That was answered already" if done.is_repeat else "Answered"))
    )


@doc.command()
@_file_argument
@click.option("--response", is_flag=True, help="Print only the latest response, even one that was refused.")
@invoked
def check(invocation: Invocation, file: str, response: bool) -> int:
    """Say where the document's cycle stands. The exit status is 1 if one is unfinished, or the file is damaged."""
    found = invocation.call(wire.CheckDocument(path=_path(invocation, file)))
    if response and not invocation.as_json:
        click.echo(
            safe(found.response or "") if sys.stdout.isatty() else (found.response or "").encode(), nl=False
        )
        return int(found.response is None)
    facts = [
        ("Cycle", f"{found.cycle}, {found.state}" if found.cycle else "none yet"),
        *(("Problem", found.problem), ("Next", found.hint), ("Editor", found.editor), ("Pane", found.pane)),
    ]
    invocation.print(found, lambda: fields((label, safe(value or "")) for label, value in facts))
    return int(not found.is_sound)


@doc.command()
@_file_argument
@invoked
def undo(invocation: Invocation, file: str) -> None:
    """Take the latest response out again. What you have written since stays."""
    done = invocation.call(wire.Undo(path=_path(invocation, file), env=invocation.env))
    invocation.print(done, _lines(_outcome(done, "Undone")))


def _outcome(done: wire.Outcome, verb: str) -> str:
    committed = f", and committed as {done.commit[:8]}." if done.commit else "."
    return "\n".join([verb + committed, *(f"Warning: {warning}" for warning in done.warnings)])


@doc.command()
@click.argument("action", type=click.Choice(["add", "gate", "done", "run"], case_sensitive=False))
@_file_argument
@click.argument("item")
@click.option("--agent", metavar="NAME", help="For `run`.")
@click.option("--workflow", metavar="NAME", help="For `run`.")
@click.option("--detach", is_flag=True, help="For `run`: return once it is recorded.")
@invoked
def item(
    invocation: Invocation,
    action: str,
    file: str,
    item: str,
    agent: str | None,
    workflow: str | None,
    detach: bool,
) -> int | None:
    """Add a backlog item, or gate, finish or run the one with the id ITEM.

    One that is run is marked done once that run is proved.

    \b
    Examples:
      hctl doc item add plan.md "Stream the export"
      hctl doc item run plan.md 3f2a
    """
    path, env = _path(invocation, file), invocation.env
    if action == "run":
        from harness_client.cli.follow import announce_and_follow

        started = invocation.call(
            wire.RunItem(path=path, env=env, item=item, agent=agent, workflow=workflow, detach=detach)
        )
        return announce_and_follow(invocation, started, detach=detach)
    if agent or workflow or detach:
        raise click.UsageError("--agent, --workflow and --detach are for `run`.")
    change = wire.ChangeItem(
        path=path, item=item, action="add" if action == "add" else "gate" if action == "gate" else "done"
    )
    found = invocation.call(change)
    invocation.print(found, _lines(f"#{found.id} is {found.status}: {found.text}"))
    return None


@doc.command()
@_file_argument
@click.argument("component")
@click.argument("to", type=click.Path(dir_okay=False))
@invoked
def move(invocation: Invocation, file: str, component: str, to: str) -> None:
    """Move what a component holds to the document TO. Of `exchange`, what has been answered moves."""
    moved = invocation.call(
        wire.MoveComponent(path=_path(invocation, file), component=component, to=_path(invocation, to))
    )
    invocation.print(moved, _lines(f"Lines moved to {to}: {moved.lines}."))


@doc.command()
@_file_argument
@_socket_option
@click.option("--agent", metavar="NAME", help="The one to start, if the document has no pane.")
@click.option("--again", is_flag=True, help="Submit it even if it has been already.")
@invoked
def route(invocation: Invocation, file: str, socket: str | None, agent: str | None, again: bool) -> None:
    """Have the agent in the document's tmux pane take up what is new. It starts one if need be."""
    socket = socket and _path(invocation, socket)
    pane = invocation.call(
        wire.RouteDocument(
            path=_path(invocation, file), env=invocation.env, socket=socket, agent=agent, again=again
        )
    )
    invocation.print(pane, _lines(_pane(pane)))


@doc.command()
@_file_argument
@_socket_option
@click.option("--pane", metavar="ID", help="Such as %3. By default, the one that this runs in.")
@click.option("--force", is_flag=True, help="Take it from the document that has it.")
@invoked
def claim(invocation: Invocation, file: str, socket: str | None, pane: str | None, force: bool) -> None:
    """Bind a tmux pane, in which an agent is running, to the document."""
    socket = socket and _path(invocation, socket)
    bound = invocation.call(
        wire.ClaimPane(
            path=_path(invocation, file), env=invocation.env, socket=socket, pane=pane, force=force
        )
    )
    invocation.print(bound, _lines(_pane(bound)))


@doc.command()
@click.argument("columns", metavar="FILE...", nargs=-1, required=True, type=click.Path(dir_okay=False))
@_socket_option
@invoked
def sync(invocation: Invocation, columns: tuple[str, ...], socket: str | None) -> int:
    """Show these documents' panes side by side, and stash the others alive. It exits with 1 if one is missing."""
    paths, socket = [_path(invocation, each) for each in columns], socket and _path(invocation, socket)
    found = invocation.call(wire.SyncPanes(columns=paths, env=invocation.env, socket=socket))
    invocation.print(found, _lines(*map(_pane, found.panes)))
    return int(any(pane.action == "gone" for pane in found.panes))


def _pane(pane: wire.Pane) -> str:
    what = "" if pane.action == "gone" else f"{pane.action}, in the pane {pane.pane}."
    return f"{os.path.basename(pane.path)}: {what} {pane.warning or ''}".replace("  ", " ").strip()
