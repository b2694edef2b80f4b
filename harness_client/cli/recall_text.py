"""Options, questions and warnings that the commands on memory, search and context share."""

from collections.abc import Callable, Sequence

import click

from harness_client.cli import files
from harness_client.cli.invocation import F, Invocation
from harness_client.cli.output import pluralize, safe, styled
from harness_protocol import user_text
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.memories import MAX_MEMORY_CHARS
from harness_protocol.recall import Pending
from harness_protocol.threads import ReadThread


def scope_option(function: F) -> F:
    """Add `--scope`."""
    choices = click.Choice(["project", "personal"], case_sensitive=False)
    return click.option(
        "--scope", type=choices, help="The project's memories, or your own in every project."
    )(function)


def filter_options(function: F) -> F:
    """Add the filters that `search` and `timeline` share."""
    options = [
        click.option(
            "--since", metavar="WHEN", help="From this on: 7d, yesterday, 2026-05-08 (UTC), or a time."
        ),
        click.option("--until", metavar="WHEN", help="Up to this. A date counts whole."),
        click.option("--branch", metavar="NAME", help="Only what was said on this branch."),
        click.option(
            "--path",
            "paths",
            multiple=True,
            metavar="GLOB",
            help="Only what is about these files. Repeatable.",
        ),
        click.option(
            "--all", "-a", "all_projects", is_flag=True, help="Cover every project. Not for agents."
        ),
    ]
    for option in reversed(options):
        function = option(function)
    return function


def limit_option(default: int, most: int) -> Callable[[F], F]:
    """Add `--limit`, which takes a number from 1 to `most`."""
    help_text = f"Show at most N (default {default})."
    return click.option(
        "--limit", "-n", type=click.IntRange(1, most), default=default, metavar="N", help=help_text
    )


def text_or_stdin(text: str) -> str:
    """Return the text or, if it is `-`, what stdin holds."""
    if text == "-":
        return files.read(click.open_file("-", encoding=user_text.ENCODING), MAX_MEMORY_CHARS)
    return text


def warn_of_gaps(degraded: str | None, pending: Sequence[Pending]) -> None:
    """Warn on stderr of what a search could not use: the embedder, or items that are not indexed yet."""
    notes = []
    if degraded:
        notes.append(f"Searched by words alone, since {degraded}.")
    for gap in pending:
        subject = "Note"
        if gap.count:
            subject = pluralize(gap.count, f"{gap.kind} item")
        notes.append(f"{subject}: {gap.reason}.")
    for note in notes:
        click.echo(styled(safe(note), "yellow"), err=True)


def require_thread(invocation: Invocation, thread: str) -> None:
    """Raise NOT_FOUND for a thread with no messages. The daemon calls it empty, but a person has probably mistyped
    it.
    """
    if not invocation.call(ReadThread(cwd=invocation.cwd, thread=thread, limit=1)).messages:
        raise HarnessError(
            ErrorCode.NOT_FOUND, f"This project has no thread {thread!r}.", "See `hctl thread ls`."
        )


def confirm(invocation: Invocation, question: str, *, yes: bool) -> None:
    """Ask a yes-or-no question if a person is there and has not given `--yes`. Raise CANCELLED on a no."""
    if invocation.can_ask and not yes and not click.confirm(safe(question)):
        raise HarnessError(ErrorCode.CANCELLED, "Nothing was changed.", "It stays as it was.")


yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
