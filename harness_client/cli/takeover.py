"""The `hctl takeover` command, which pauses a run, so that the user can work on it by hand."""

import shlex
import signal
import subprocess
from collections.abc import Mapping, Sequence

import click
import msgspec

from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.output import safe
from harness_client.cli.run_argument import run_argument
from harness_client.cli.run_text import format_state, next_step
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import ShowRun, Takeover, TakeOverRun


@click.command()
@run_argument
@click.option("--conversation", is_flag=True, help="Open the agent's own conversation, not a shell.")
@click.option("--here", is_flag=True, help="Check the run's branch out in your own checkout.")
@pass_invocation
def takeover(invocation: Invocation, run: str | None, conversation: bool, here: bool) -> None:
    """Pause a run, and work on it yourself.

    On a terminal it opens a shell in the run's worktree. Afterwards, `hctl resume` commits your edits and
    checks them; after --here, it also puts your checkout back on its own branch.

    \b
    Examples:
      hctl takeover 3f2a
      hctl takeover --conversation
      hctl takeover --here
    """
    if conversation and here:
        raise click.UsageError(
            "The agent's conversation belongs to its worktree, so it cannot go with --here."
        )
    taken = invocation.call(TakeOverRun(cwd=invocation.cwd, env=invocation.env, run=run, here=here))
    found = taken.run
    is_in_worktree = taken.folder == found.worktree
    where = f"{taken.folder} is now on {found.branch}"
    if is_in_worktree:
        where = f"Its worktree is {taken.folder}"
    # The result's environment is not printed, since it may hold the caller's credentials.
    shown = msgspec.structs.asdict(found) | {"folder": taken.folder, "conversation": taken.conversation}
    invocation.print(shown, lambda: f"Run {found.id} is {format_state(found)}. {safe(where)}.")
    if conversation and not taken.conversation:
        invocation.say(f"The agent `{found.agent}` has no conversation to open.")
    elif conversation and taken.conversation and not invocation.can_ask:
        invocation.say(f"To open its conversation, run there: {shlex.join(taken.conversation)}")
    if invocation.can_ask and is_in_worktree:
        _open_in_worktree(invocation, taken, taken.conversation if conversation else None)
    if not invocation.as_json and invocation.call(ShowRun(run=found.id)).state == "PAUSED":
        click.echo(
            next_step(f"When you are done, `hctl resume {found.id}` commits your edits and checks them.")
        )


def _open_in_worktree(invocation: Invocation, taken: Takeover, command: list[str] | None) -> None:
    """Run a command, or else the user's shell, in the run's worktree, and wait for it to end."""
    if command is None:
        command = [taken.env.get("SHELL") or "/bin/sh"]
        invocation.say("Opening a shell there. Leave it with `exit`.")
    invocation.disconnect()
    run_in_terminal(command, taken.folder, taken.env)


def run_in_terminal(command: Sequence[str], folder: str, env: Mapping[str, str]) -> None:
    """Give a program of the user's the terminal, and wait for it to end. Does blocking I/O."""
    # Ctrl-C is for the program. A handler, unlike SIG_IGN, is not inherited.
    previous = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        subprocess.run(command, cwd=folder, env=env, check=False)
    except OSError as error:
        raise HarnessError(
            ErrorCode.NOT_FOUND,
            f"{command[0]} cannot be started: {error.strerror}.",
            f"Go there yourself: {folder}",
        ) from error
    finally:
        signal.signal(signal.SIGINT, previous)
