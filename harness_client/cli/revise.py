"""The `hctl revise` command, which adds an instruction to a run's task."""

import click

from harness_client.cli.follow import follow_to_the_end, print_without_following
from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.retry import as_typed_option
from harness_client.cli.run import TextCommand
from harness_client.cli.run_argument import complete_run
from harness_protocol.errors import HarnessError
from harness_protocol.runs import ReviseRun, ShowRun


@click.command(cls=TextCommand)
@click.argument("words", nargs=-1, metavar="[RUN] TEXT", shell_complete=complete_run)
@click.option(
    "--detach", is_flag=True, help="Return once the revision is recorded, and notify when the run stops."
)
@as_typed_option
@pass_invocation
def revise(invocation: Invocation, words: tuple[str, ...], detach: bool, as_typed: tuple[str, ...]) -> int:
    """Tell a run's agent what to change.

    A ready run goes on, on the same branch and in the same conversation, with fresh attempts. A working
    run hears it at the agent's next turn. For a failed or cancelled run, this starts a linked retry.

    \b
    Examples:
      hctl revise 3f2a "Use a dataclass for that"
      hctl revise --detach "Add a test for the empty list"
    """
    if len(words) not in (1, 2) or (len(words) == 1 and _names_a_run(invocation, words[0])):
        raise click.UsageError('Say what to change, in quotes: hctl revise [RUN] "TEXT".')
    named = words[0] if len(words) == 2 else None
    run = invocation.call(
        ReviseRun(
            cwd=invocation.cwd,
            env=invocation.env,
            run=named,
            text=words[-1],
            detach=detach,
            as_typed=list(as_typed),
        )
    )
    if run.retry_of and run.revision == 1:
        invocation.say(f"Run {run.retry_of} has ended, so run {run.id} goes on from its branch.")
    if detach:
        return print_without_following(invocation, run)
    return follow_to_the_end(invocation, run, run.revision_cursor)


def _names_a_run(invocation: Invocation, word: str) -> bool:
    try:
        return " " not in word and bool(invocation.call(ShowRun(run=word)))
    except HarnessError:
        return False
