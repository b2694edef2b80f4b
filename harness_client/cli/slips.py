"""What a person probably meant by a command line that cannot be run."""

import difflib
from collections.abc import Sequence

import click

from harness_protocol.errors import ErrorCode, HarnessError

# Words of other tools, and of our other groups. The first that the group has is offered.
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


def unknown_command(path: str, word: str, known: Sequence[str]) -> HarnessError:
    """`path` is the group's, such as `hctl memory`."""
    lower = word.lower()
    meant = [name for words, names in _SYNONYMS if lower in words for name in names if name in known]
    meant += [f"--{lower}"] * (lower == "help" or (lower == "version" and " " not in path))
    meant = meant or difflib.get_close_matches(lower, known, n=1)
    guess = f" Did you mean `{path} {meant[0]}`?" if meant else ""
    return HarnessError(
        ErrorCode.INVALID_PARAMS, f"No such command {word!r}.{guess}", f"See `{path} --help`."
    )


def wrong_usage(error: click.UsageError) -> HarnessError:
    path, message = error.ctx.command_path if error.ctx else "hctl", error.format_message()
    hint = f"See `{path} --help`."
    if isinstance(error, click.NoSuchOption) and error.ctx and isinstance(error.ctx.command, click.Group):
        if error.option_name in ("--json", "-C"):
            message = f"{error.option_name} goes after the command."
            hint = f"As in: {path} COMMAND {error.option_name}{' DIR' * (error.option_name == '-C')}"
    elif isinstance(error, click.NoSuchOption) and error.option_name == "--yes":
        # Click would offer a look-alike, such as --always.
        message = "No such option '--yes'."
    elif message.startswith("Got unexpected extra argument"):
        flags = [flag for param in error.ctx.command.params for flag in param.opts] if error.ctx else []
        advice = "Name the run with --run." if "--run" in flags else "Put a text of several words in quotes."
        hint = f"{advice} {hint}"
    return HarnessError(ErrorCode.INVALID_PARAMS, message, hint)
