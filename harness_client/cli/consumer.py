"""The `hctl consumer` group of commands, which manages the commands that are fed the event log."""

import shlex

import click

from harness_client.cli.invocation import Invocation, Seconds, pass_invocation
from harness_client.cli.output import first_line, format_table
from harness_client.cli.recall_text import limit_option
from harness_protocol.consumers import (
    AddConsumer,
    Consumer,
    ListConsumers,
    ListDeadLetters,
    RemoveConsumer,
    ResumeConsumer,
)


@click.group()
def consumer() -> None:
    """Feed the event log to commands of your own.

    A consumer's command reads a batch of events on stdin, one JSON object a line, and exits with 0 once it has them.
    It gets each event at least once, in order, across restarts.

    \b
    Examples:
      hctl consumer add audit -- sh -c 'cat >> events.jsonl'
      hctl consumer add chat --type 'run.state_changed' --here -- ./post-to-chat
      hctl consumer replay audit --after 0
    """


@consumer.command()
@click.argument("name")
@click.argument("command", nargs=-1, required=True)
@click.option(
    "--type", "types", metavar="GLOB", multiple=True, help="Only such events, as in 'run.*'. Repeatable."
)
@click.option("--here", is_flag=True, help="Only this project's events.")
@click.option(
    "--after", type=click.IntRange(0), metavar="ID", help="Start after this event, not with new ones."
)
@click.option(
    "--tries",
    type=click.IntRange(1, 100),
    default=8,
    metavar="N",
    help="Tries before an event is a dead letter (default 8).",
)
@click.option(
    "--timeout",
    type=Seconds(0, 300, min_open=True),
    default=30,
    metavar="SECONDS",
    help="The time limit for each batch (default 30).",
)
@pass_invocation
def add(
    invocation: Invocation,
    name: str,
    command: tuple[str, ...],
    types: tuple[str, ...],
    here: bool,
    after: int | None,
    tries: int,
    timeout: float,
) -> None:
    """Add a consumer. Its COMMAND runs in this folder, with your PATH and none of your credentials."""
    added = invocation.call(
        AddConsumer(
            name=name,
            command=list(command),
            cwd=invocation.cwd,
            env=invocation.env,
            types=list(types),
            only_this_project=here,
            after=after,
            tries=tries,
            limit_s=timeout,
        )
    )
    invocation.print(added, lambda: _describe_position(added))


@consumer.command()
@pass_invocation
def ls(invocation: Invocation) -> None:
    """List the consumers, and how far behind each is."""
    found = invocation.call(ListConsumers())
    rows = [
        (
            entry.name,
            str(entry.cursor),
            str(entry.behind),
            str(entry.dead_letters),
            first_line(shlex.join(entry.command), 40),
            _describe_state(entry),
        )
        for entry in found.consumers
    ]
    header = ("NAME", "CURSOR", "BEHIND", "DEAD", "COMMAND", "STATE")
    invocation.print(
        found, lambda: format_table(header, rows, if_empty="There are none. See `hctl consumer --help`.")
    )


@consumer.command()
@click.argument("name")
@pass_invocation
def rm(invocation: Invocation, name: str) -> None:
    """Remove a consumer. The events stay."""
    removed = invocation.call(RemoveConsumer(name=name))
    invocation.print(removed, lambda: f"Removed {removed.name}, whose cursor was {removed.cursor}.")


@consumer.command()
@click.argument("name")
@click.option("--after", type=click.IntRange(0), metavar="ID", help="Move its cursor to this event.")
@click.option("--dead", is_flag=True, help="Give each of its dead letters one more try.")
@pass_invocation
def replay(invocation: Invocation, name: str, after: int | None, dead: bool) -> None:
    """Resume a consumer now, even if it is paused: from its own cursor, or from --after."""
    resumed = invocation.call(ResumeConsumer(name=name, after=after, dead_letters=dead))
    invocation.print(resumed, lambda: _describe_position(resumed))


@consumer.command("dead")
@click.argument("name")
@limit_option(100, 1000)
@pass_invocation
def dead_letters(invocation: Invocation, name: str, limit: int) -> None:
    """List the events that a consumer failed on at every try."""
    found = invocation.call(ListDeadLetters(name=name, limit=limit))
    rows = [
        (str(letter.event.id), letter.event.type, first_line(letter.error, 120))
        for letter in found.dead_letters
    ]
    text = "There are none."
    if rows:
        text = format_table(("EVENT", "TYPE", "ERROR"), rows)
        text += f"\nTo try them again: hctl consumer replay {name} --dead"
    invocation.print(found, lambda: text)


def _describe_position(found: Consumer) -> str:
    return f"{found.name} gets the events after {found.cursor}; {found.behind} are waiting. See `hctl consumer ls`."


def _describe_state(found: Consumer) -> str:
    if found.is_paused:
        return f"paused: `hctl consumer replay {found.name}`"
    if found.error:
        return f"last try: {first_line(found.error, 100)}"
    return "ok"
