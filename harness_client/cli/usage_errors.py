"""Turns a command line that cannot be run into an error that says what was probably meant."""

import difflib
from collections.abc import Sequence

import click

from harness_protocol.errors import ErrorCode, HarnessError

# Each pair holds words that other tools use, and our commands for them. The first that the group has is offered.
_SYNONYMS = (
    (("list", "runs", "ps"), ("ls",)),
    (("show", "get", "view", "cat", "info"), ("show", "get", "resolve", "status", "ls")),
    (("rm", "remove", "delete", "forget", "drop"), ("rm", "forget", "drop")),
    (("add", "new", "create"), ("add", "new")),
    (("stop", "abort", "kill"), ("cancel",)),
    (("start",), ("run",)),
    (("continue",), ("resume",)),
    (("check", "validate"), ("check", "validate", "verify")),
)


def unknown_command_error(path: str, word: str, known: Sequence[str]) -> HarnessError:
    """Make the error for a command that does not exist. `path` is its group's, such as `hctl memory`."""
    lower = word.lower()
    candidates = [name for words, names in _SYNONYMS if lower in words for name in names if name in known]
    if lower == "help" or (lower == "version" and " " not in path):
        candidates.append(f"--{lower}")
    if not candidates:
        candidates = difflib.get_close_matches(lower, known, n=1)
    message = f"No such command {word!r}."
    if candidates:
        message += f" Did you mean `{path} {candidates[0]}`?"
    return HarnessError(ErrorCode.INVALID_PARAMS, message, f"See `{path} --help`.")


def convert_usage_error(error: click.UsageError) -> HarnessError:
    """Convert one of click's usage errors into ours, with a hint that fits the mistake."""
    path = error.ctx.command_path if error.ctx else "hctl"
    message = error.format_message()
    hint = f"See `{path} --help`."
    if isinstance(error, click.NoSuchOption) and error.ctx and isinstance(error.ctx.command, click.Group):
        examples = {"--json": "--json", "-C": "-C DIR"}
        if error.option_name in examples:
            message = f"{error.option_name} goes after the command."
            hint = f"As in: {path} COMMAND {examples[error.option_name]}"
    elif isinstance(error, click.NoSuchOption) and error.option_name in ("--yes", "-y"):
        # Click would offer a look-alike, such as --always.
        message = "No such option '--yes'."
    elif message.startswith("Got unexpected extra argument"):
        if error.ctx and any("--run" in param.opts for param in error.ctx.command.params):
            hint = f"Name the run with --run. {hint}"
        else:
            hint = f"Put a text of several words in quotes. {hint}"
    return HarnessError(ErrorCode.INVALID_PARAMS, message, hint)
