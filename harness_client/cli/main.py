"""The command line: finds the command, and turns errors into messages and exit statuses."""

import errno
import os
import sys
from contextlib import suppress
from importlib import import_module

import click

from harness_client.cli import output
from harness_client.cli.invocation import Invocation, folder_option
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.version import VERSION

# Every command, under its heading in `hctl --help`.
SECTIONS = {
    "Start": ("demo", "init", "setup", "doctor", "status", "top", "completion"),
    "Runs": (
        "run",
        "ls",
        "show",
        "logs",
        "diff",
        "wait",
        "verify",
        "revise",
        "takeover",
        "pause",
        "resume",
        "cancel",
        "dismiss",
        "retry",
        "update",
        "pick",
        "merge",
        "pr",
        "export",
        "import",
        "attach",
    ),
    "Decisions": ("inbox", "approve", "reject", "answer", "policy", "trust"),
    "Context": (
        "search",
        "outline",
        "refs",
        "timeline",
        "context",
        "memory",
        "thread",
        "source",
        "capture",
        "project",
    ),
    "Definitions": ("workflow", "spec", "agent", "skill", "profile"),
    "Documents": ("doc",),
    "Quality": ("report", "eval"),
    "Operation": (
        "daemon",
        "outbox",
        "events",
        "consumer",
        "metrics",
        "backup",
        "restore",
        "erase",
        "reindex",
        "gc",
    ),
    "For agents": ("mcp", "hook"),
}
_INTERRUPTED = 130
_BROKEN_PIPE = 141
# 2 is bad input, 4 is no usable daemon, and 5 is a timeout. Any other error exits with 1.
_EXIT_STATUSES: dict[str, int] = {
    ErrorCode.INVALID_PARAMS: 2,
    ErrorCode.INVALID_CONFIG: 2,
    ErrorCode.TOO_LARGE: 2,
    ErrorCode.BUSY: 4,
    ErrorCode.DISCONNECTED: 4,
    ErrorCode.NOT_RUNNING: 4,
    ErrorCode.SHUTTING_DOWN: 4,
    ErrorCode.UNREACHABLE: 4,
    ErrorCode.UNSUPPORTED_PROTOCOL: 4,
    ErrorCode.UNUSABLE_STATE: 4,
    ErrorCode.DEADLINE: 5,
}


class _LazyGroup(click.Group):
    """The top-level group. It imports a command's module only when that command is needed."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for names in SECTIONS.values() for name in names]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        name = f"{cmd_name}_" if cmd_name in ("import", "eval") else cmd_name
        command: click.Command = getattr(import_module(f"harness_client.cli.{name}"), name)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if not ctx.resilient_parsing:
            _require_command("hctl", args[0], self.list_commands(ctx))
        name, command, rest = super().resolve_command(ctx, args)
        # `eval` takes a manifest where the others take a command.
        if isinstance(command, click.Group) and rest and name != "eval" and not ctx.resilient_parsing:
            _require_command(f"hctl {name}", rest[0], command.list_commands(ctx))
        return name, command, rest

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in SECTIONS.items():
            commands = filter(None, (self.get_command(ctx, name) for name in names))
            with formatter.section(title):
                formatter.write_dl(
                    [(f"{command.name:<10}", command.get_short_help_str(66)) for command in commands]
                )


def _require_command(path: str, word: str, known: list[str]) -> None:
    if word not in known and not word.startswith("-"):
        from harness_client.cli.usage_errors import unknown_command_error

        raise unknown_command_error(path, word, known)


@click.group(
    cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]}, invoke_without_command=True
)
@folder_option
@click.version_option(VERSION, message="hctl %(version)s")
@click.pass_context
def hctl(ctx: click.Context) -> None:
    """Hand a task to a coding agent, and get back a branch that passed your checks.

    \b
    Examples:
      hctl demo                             see a whole run, with no API key
      hctl run "Fix the off-by-one"         run a task in this repository
      hctl diff RUN && hctl merge RUN       review the result, and land it
    """
    if ctx.invoked_subcommand is None and sys.stdout.isatty():
        from harness_client.cli.status import print_overview

        print_overview(Invocation(".", as_json=False))
    elif ctx.invoked_subcommand is None:
        click.echo(ctx.get_help())


def main() -> None:
    """Run the command line, and exit with its status."""
    try:
        status = _run()
        sys.stdout.flush()
    except BrokenPipeError:
        status = _BROKEN_PIPE
    except OSError as error:
        status = _report_system_error(error)
    # Tearing the interpreter down would add a tenth to the time of a short command.
    with suppress(OSError):
        sys.stderr.flush()
    os._exit(status)


def _run() -> int:
    """Run the command, print any error, and return the exit status."""
    try:
        return int(hctl.main(prog_name="hctl", standalone_mode=False) or 0)
    except SystemExit as ending:
        # click turns a broken pipe into 1, which is the status of a failed run.
        if isinstance(ending.__context__, BrokenPipeError):
            return _BROKEN_PIPE
        raise
    except click.Abort:
        return _INTERRUPTED
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.UsageError as error:
        from harness_client.cli.usage_errors import convert_usage_error

        return _report(convert_usage_error(error))
    except HarnessError as error:
        return _report(error)


def _report_system_error(error: OSError) -> int:
    """Print an OSError. It goes to stderr even with `--json`, since it may be stdout that failed."""
    hint = "Check the path and its permissions, and try again."
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        hint = "Free some space, or write elsewhere. `hctl gc` frees what the daemon can."
    what = error.filename or "Input or output failed"
    with suppress(OSError):
        click.echo(output.safe(f"error: {what}: {error.strerror or error}.\nhint: {hint}"), err=True)
    return 1


def _report(error: HarnessError) -> int:
    """Print an error as JSON or text, and return its exit status."""
    options = sys.argv
    if "--" in options:
        options = options[: options.index("--")]
    if "--json" in options:
        import json

        click.echo(json.dumps({"error": error.as_json()}))
    else:
        click.echo(f"{output.styled('error:', 'red')} {output.safe(error.message)}", err=True)
        click.echo(f"{output.styled('hint:', 'cyan')} {output.safe(error.hint)}", err=True)
    return _EXIT_STATUSES.get(error.code, 1)
