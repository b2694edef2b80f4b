"""The `hctl revise` command, which adds an instruction to a run's task."""

import click

from harness_client.cli.follow import follow_to_the_end, print_without_following
from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.options import detach_option, timeout_option
from harness_client.cli.retry import as_typed_option
from harness_client.cli.run import TextCommand
from harness_client.cli.run_argument import complete_run
from harness_client.cli.several_runs import change_each, only
from harness_protocol.errors import HarnessError
from harness_protocol.runs import ReviseRun, Run, ShowRun

_USAGE = 'Say what to change, in quotes: hctl revise [RUN]... "TEXT".'


@click.command(cls=TextCommand)
@click.argument("words", nargs=-1, metavar="[RUN]... TEXT", shell_complete=complete_run)
@click.option(
    "--now", is_flag=True, help="Interrupt the turn. Its work so far stays, and no attempt is spent."
)
@detach_option
@timeout_option
@as_typed_option
@pass_invocation
def revise(
    invocation: Invocation,
    words: tuple[str, ...],
    now: bool,
    detach: bool,
    timeout: float | None,
    as_typed: tuple[str, ...],
) -> int:
    """Tell a run's agent what to change.

    A ready run goes on, on the same branch and in the same conversation, with fresh attempts. A working
    run hears it at the agent's next turn or, with --now, at once. For a failed or cancelled run, this
    starts a linked retry. Several runs get the same text.

    \b
    Examples:
      hctl revise 3f2a "Use a dataclass for that"
      hctl revise --now 3f2a "Stop: leave the schema alone"
      hctl revise --detach "Add a test for the empty list"
    """
    if not words or _names_a_run(invocation, words[-1]):
        raise click.UsageError(_USAGE)
    *runs, text = words
    # More likely a text without its quotes than a mistyped id.
    if "" in runs or (len(runs) > 1 and not any(_names_a_run(invocation, word) for word in runs[1:])):
        raise click.UsageError(_USAGE)

    def revise_run(named: str | None) -> Run:
        request = ReviseRun(
            cwd=invocation.cwd,
            env=invocation.env,
            run=named,
            text=text,
            now=now,
            detach=detach,
            as_typed=list(as_typed),
        )
        run = invocation.call(request)
        if run.retry_of and run.revision == 1:
            invocation.say(f"Run {run.retry_of} has ended, so run {run.id} goes on from its branch.")
        return run

    if len(runs) > 1:
        return change_each(
            invocation, runs, lambda run: revise_run(run.id), follows=not detach, timeout_s=timeout
        )
    run = revise_run(only(runs))
    if detach:
        return print_without_following(invocation, run)
    return follow_to_the_end(invocation, run, run.revision_cursor, timeout)


def _names_a_run(invocation: Invocation, word: str) -> bool:
    try:
        return " " not in word and bool(invocation.call(ShowRun(run=word)))
    except HarnessError:
        return False
