"""The `hctl eval` group of commands, which runs a manifest of tasks, and shows and compares the scores."""

import os

import click
import msgspec

from harness_client.cli import eval_text, files
from harness_client.cli.invocation import Invocation, Seconds, pass_invocation
from harness_client.cli.output import format_table, pluralize, safe
from harness_client.cli.recall_text import limit_option
from harness_client.cli.run_argument import run_argument
from harness_client.cli.usage_errors import unknown_command_error
from harness_protocol import evals as wire
from harness_protocol.errors import ErrorCode, HarnessError

_MAX_RESULT_CHARS = 14_000_000
_id_argument = click.argument("eval_id", metavar="[ID]", required=False)


class _RunsByDefault(click.Group):
    """A group that inserts `run` when the arguments name none of its commands."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        names_a_command = bool(args) and (args[0] in self.commands or args[0] in ctx.help_option_names)
        if names_a_command or ctx.resilient_parsing:
            return super().parse_args(ctx, args)
        return super().parse_args(ctx, ["run", *args])


@click.group("eval", cls=_RunsByDefault)
def eval_() -> None:
    """Run a manifest of tasks, score it, and compare.

    With no command, `run` is meant. The usual manifest is .harness/eval.toml.

    \b
    Examples:
      hctl eval add 3f2a           make a task of a finished run
      hctl eval --baseline bare    beside the same agent with no harness
      hctl eval --baseline last    fail if the score has fallen
    """


@eval_.command()
@click.argument("manifest", required=False, type=click.Path(dir_okay=False))
@click.option(
    "--baseline", metavar="WHAT", help="bare, last, an eval's id, or a file from `hctl eval show --json`."
)
@click.option("--proposal", metavar="ID", help="Try this proposal, with the active version as the baseline.")
@click.option("--detach", is_flag=True, help="Return once it is recorded.")
@click.option("--dry-run", is_flag=True, help="Check the manifest and the baseline, and start nothing.")
@pass_invocation
def run(
    invocation: Invocation,
    manifest: str | None,
    baseline: str | None,
    proposal: str | None,
    detach: bool,
    dry_run: bool,
) -> int:
    """Run an eval, and follow it. The exit status is 1 unless it passes. Ctrl-C detaches."""
    if manifest and manifest.isalpha() and not os.path.exists(manifest):
        if manifest in eval_.commands:
            raise click.UsageError(f"Options go after the command, as in: hctl eval {manifest} --json")
        raise unknown_command_error("hctl eval", manifest, list(eval_.commands))
    request = wire.StartEval(
        cwd=invocation.cwd,
        env=invocation.env,
        manifest=manifest and os.path.join(invocation.cwd, manifest),
        proposal=proposal,
        dry_run=dry_run,
    )
    if baseline and _names_a_file(baseline):
        request.earlier = _read_result(os.path.join(invocation.cwd, baseline))
    else:
        request.baseline = baseline
    started = invocation.call(request)
    if detach or dry_run:
        invocation.print(started, lambda: eval_text.describe(started))
        return 0
    invocation.say(
        f"Started eval {started.id}. Trials: {started.trials_total}. Ctrl-C detaches; `hctl eval wait` follows it."
    )
    return _follow(invocation, started.id, None)


def _names_a_file(baseline: str) -> bool:
    word = baseline.strip().lower()
    return word not in ("bare", "last") and (not word.isalnum() or os.path.isfile(baseline))


def _read_result(path: str) -> wire.Eval:
    """Read the output of `hctl eval show --json`. Its trials are dropped, since a baseline needs only scores."""
    try:
        with files.TEXT_FILE.convert(path, None, None) as file:
            result = msgspec.json.decode(files.read(file, _MAX_RESULT_CHARS), type=wire.Eval)
    except (msgspec.DecodeError, RecursionError) as error:
        message = f"{path} cannot be read as an eval's result: {error}."
        raise HarnessError(
            ErrorCode.INVALID_PARAMS, message, "Make one: hctl eval show ID --json > FILE"
        ) from None
    return result


def _follow(invocation: Invocation, eval_id: str | None, timeout_s: float | None) -> int:
    """Wait for an eval to end, print it, and return the exit status."""
    try:
        found = invocation.call(wire.WaitForEval(cwd=invocation.cwd, id=eval_id, timeout_s=timeout_s))
    except HarnessError as error:
        if error.code == ErrorCode.DEADLINE:
            error.message = "The eval is not over yet."
            error.hint = "It goes on. Wait again: hctl eval wait"
        raise
    invocation.print(found, lambda: eval_text.describe(found))
    return int(found.state != "passed")


@eval_.command()
@_id_argument
@click.option(
    "--timeout", type=Seconds(0, 1e9), metavar="SECONDS", help="Give up after this long, with status 5."
)
@pass_invocation
def wait(invocation: Invocation, eval_id: str | None, timeout: float | None) -> int:
    """Follow an eval, by default the latest, to its end."""
    return _follow(invocation, eval_id, timeout)


@eval_.command()
@_id_argument
@pass_invocation
def show(invocation: Invocation, eval_id: str | None) -> None:
    """Show an eval's scores, and each criterion that did not pass."""
    found = invocation.call(wire.ShowEval(cwd=invocation.cwd, id=eval_id))
    invocation.print(found, lambda: eval_text.describe(found))


@eval_.command()
@limit_option(20, 200)
@pass_invocation
def ls(invocation: Invocation, limit: int) -> None:
    """List this project's evals."""
    found = invocation.call(wire.ListEvals(cwd=invocation.cwd, limit=limit))
    header = ["ID", "STATE", "TRIALS", "SCORE", "BASELINE", "MANIFEST"]
    rows = [eval_text.summary_row(result) for result in found.evals]
    invocation.print(
        found, lambda: format_table(header, rows, if_empty="There are no evals yet. See `hctl eval --help`.")
    )


@eval_.command()
@_id_argument
@pass_invocation
def cancel(invocation: Invocation, eval_id: str | None) -> None:
    """Stop an eval, and the run that it has under way."""
    found = invocation.call(wire.CancelEval(cwd=invocation.cwd, id=eval_id))
    invocation.print(
        found,
        lambda: (
            f"Eval {found.id} is stopped, after {found.trials_done} of {pluralize(found.trials_total, 'trial')}."
        ),
    )


@eval_.command()
@run_argument
@click.option(
    "--manifest", type=click.Path(dir_okay=False), metavar="FILE", help="In place of .harness/eval.toml."
)
@click.option("--name", metavar="NAME", help="The task's name. By default, its first words and the run's id.")
@pass_invocation
def add(invocation: Invocation, run: str | None, manifest: str | None, name: str | None) -> None:
    """Make a task of a finished run. Its checks grade it, with the tests that the run added."""
    path = manifest and os.path.join(invocation.cwd, manifest)
    added = invocation.call(wire.AddTask(cwd=invocation.cwd, run=run, manifest=path, name=name))
    lines = [
        f"Added the task {added.task} to {added.manifest}.",
        *(f"Warning: {warning}" for warning in added.warnings),
    ]
    invocation.print(added, lambda: safe("\n".join(lines)))
