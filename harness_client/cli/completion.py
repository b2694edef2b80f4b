"""The `hctl completion` command, which prints a shell's completion script."""

import click
from click.shell_completion import get_completion_class

from harness_client.cli.invocation import Invocation, pass_invocation


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"], case_sensitive=False))
@pass_invocation
def completion(invocation: Invocation, shell: str) -> None:
    """Print the script that completes commands, flags and run ids.

    \b
    Examples:
      eval "$(hctl completion bash)"    # in ~/.bashrc; likewise for zsh
      hctl completion fish | source     # in ~/.config/fish/config.fish
    """
    completer = get_completion_class(shell)
    assert completer, "click ships all three"
    script = completer(click.get_current_context().find_root().command, {}, "hctl", "_HCTL_COMPLETE").source()
    invocation.print({"shell": shell, "script": script}, lambda: script)
