"""The `hctl run` command, which starts a run, and follows it."""

import math
import os
import re
import sys
from typing import Any, TextIO

import click

from harness_client.cli import files
from harness_client.cli.batch_text import describe_batch
from harness_client.cli.follow import announce_and_follow
from harness_client.cli.follow_candidates import announce_candidates
from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.options import detach_option, land_option, timeout_option
from harness_client.cli.output import pluralize
from harness_protocol.batches import MAX_BATCH_CHARS, CancelBatch, StartBatch
from harness_protocol.candidates import MAX_CANDIDATES
from harness_protocol.runs import MAX_TASK_CHARS, Mode, StartRun


class TextCommand(click.Command):
    """A command whose text argument may start with a dash, as in "-v is ignored".

    Such a word is told from an option by the space in it.
    """

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options_with_value = {
            name for param in self.params if not getattr(param, "is_flag", True) for name in param.opts
        }
        if "--" not in args:
            for index, word in enumerate(args):
                if re.match(r"-[^=]*\s", word) and not (index and args[index - 1] in options_with_value):
                    args = [*args[:index], *args[index + 1 :], "--", word]
                    break
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            raise click.UsageError(
                f"{error.format_message()} If that is your text, put `--` before it.", ctx
            ) from None


model_option = click.option(
    "--model", metavar="MODEL", help="The agent's model, in place of the configured one."
)
max_attempts_option = click.option(
    "--max-attempts",
    type=click.IntRange(1, 100),
    metavar="N",
    help="In place of the project's `max_attempts`.",
)
next_option = click.option("--next", "goes_first", is_flag=True, help="Go first in the queue.")


@click.command(cls=TextCommand)
@click.argument("task", required=False)
@click.option(
    "--task-file",
    type=files.TEXT_FILE,
    metavar="FILE",
    help="Read the task from this file; - is stdin.",
)
@click.option(
    "--batch",
    type=files.TEXT_FILE,
    metavar="FILE",
    help="Queue a run for each item of this Markdown list, and detach; - is stdin.",
)
@click.option("--cancel", is_flag=True, help="With --batch: cancel all the file's runs that have not landed.")
@click.option(
    "--issue", metavar="ISSUE", help="A GitHub or Linear issue: its URL, 12, OWNER/NAME#12 or ENG-12."
)
@click.option(
    "--agent",
    "named_agents",
    metavar="NAME",
    multiple=True,
    help="claude, codex, opencode, a name under [agents], or a definition. With --best-of, several.",
)
@click.option(
    "--best-of",
    type=click.IntRange(1, MAX_CANDIDATES),
    default=1,
    metavar="N",
    help="Run N candidates side by side, and choose one by its evidence.",
)
@model_option
@click.option("--profile", metavar="NAME", help="The profile that names each phase's agent and model.")
@click.option("--workflow", metavar="NAME", help="quick, sdd, deliver, one of yours, or a file.")
@click.option(
    "--mode",
    type=click.Choice(["safe", "yolo", "dry-run"], case_sensitive=False),
    help="dry-run prints the route and changes nothing.",
)
@click.option("--dry-run", is_flag=True, help="The same as --mode dry-run.")
@click.option(
    "--check",
    "checks",
    metavar="CMD",
    multiple=True,
    help="Use this check in place of the project's. Repeatable.",
)
@click.option(
    "--must-pass",
    metavar="TEST",
    multiple=True,
    help="This test must pass, even if it is a known failure. Repeatable.",
)
@click.option(
    "--include-dirty", is_flag=True, help="Start from your files as they are, uncommitted changes too."
)
@click.option("--base", metavar="REF", help="Start from this commit, not from HEAD.")
@click.option("--title", metavar="TEXT", help="Its name in lists, and its commit's subject.")
@max_attempts_option
@click.option(
    "--gate",
    type=click.Choice(["plan"], case_sensitive=False),
    help="Have the plan shown for your approval before any code is written.",
)
@click.option(
    "--after", metavar="RUN", multiple=True, help="Start from this run's work, once it is proved. Repeatable."
)
@next_option
@click.option(
    "--budget-usd",
    type=click.FloatRange(0, 1e6, min_open=True),
    metavar="DOLLARS",
    help="With --batch: the most that all its runs may cost together.",
)
@click.option(
    "--budget-tokens",
    type=click.IntRange(1, 10**12),
    metavar="N",
    help="With --batch: the most tokens that all its runs may use together.",
)
@land_option
@detach_option
@timeout_option
@pass_invocation
def run(
    invocation: Invocation,
    task: str | None,
    task_file: TextIO | None,
    batch: TextIO | None,
    cancel: bool,
    issue: str | None,
    named_agents: tuple[str, ...],
    best_of: int,
    model: str | None,
    profile: str | None,
    workflow: str | None,
    mode: Mode | None,
    dry_run: bool,
    checks: tuple[str, ...],
    must_pass: tuple[str, ...],
    include_dirty: bool,
    base: str | None,
    title: str | None,
    max_attempts: int | None,
    gate: str | None,
    after: tuple[str, ...],
    goes_first: bool,
    budget_usd: float | None,
    budget_tokens: int | None,
    land: bool,
    detach: bool,
    timeout: float | None,
) -> int:
    """Have an agent do a task on a new branch, and prove it.

    The agent works in a worktree of its own, so your checkout stays as it is. After each turn the checks
    run in a clean checkout, and failures go back to the agent. Ctrl-C detaches; the run goes on.

    \b
    Examples:
      hctl run "Fix the off-by-one in pagination"
      hctl run --check "make test" --detach "Add a --limit flag"
      hctl run --include-dirty --must-pass tests/test_api.py::test_limit --task-file task.md
      hctl run --issue ENG-12 --workflow deliver
      hctl run --after 3f2a --land "Use the new parser in the importer"
      hctl run --batch tonight.md --land --budget-usd 20
      hctl run --batch tonight.md --cancel
      hctl run --best-of 3 --agent claude,codex "Accept durations such as 1h30m"
      hctl run --dry-run "Upgrade the parser"
    """
    if cancel:
        if not batch or task is not None or dry_run or mode == "dry-run":
            raise click.UsageError("--cancel needs --batch FILE, and takes no TASK or --dry-run.")
        return _cancel_batch(invocation, batch)
    agents = [name.strip() for names in named_agents for name in names.split(",")]
    if len(agents) > 1 and best_of == 1:
        raise click.UsageError(f"Several agents need a candidate each: add --best-of {len(agents)}.")
    shared: dict[str, Any] = {
        "cwd": invocation.cwd,
        "env": invocation.env,
        "agent": agents[0] if agents else None,
        "model": model,
        "profile": profile,
        "workflow": workflow,
        "mode": "dry-run" if dry_run else mode,
        "checks": list(checks),
        "base": base,
        "must_pass": list(must_pass),
        "include_dirty": include_dirty,
        "max_attempts": max_attempts,
        "gates": [gate] if gate else [],
        "after": list(after),
        "next": goes_first,
        "land": land,
    }
    if batch:
        if task is not None or task_file or issue or title:
            raise click.UsageError(
                "--batch has the tasks, so it takes no TASK, --task-file, --issue or --title."
            )
        if best_of > 1:
            raise click.UsageError("--best-of is for one task, and cannot go with --batch.")
        if timeout is not None:
            raise click.UsageError("A batch is not followed. Use `hctl wait --all --timeout SECONDS`.")
        if budget_usd and math.isnan(budget_usd):
            raise click.UsageError("--budget-usd is not a number.")
        request = StartBatch(
            text=files.read(batch, MAX_BATCH_CHARS),
            path=_path_of(batch),
            max_cost_usd=budget_usd,
            max_tokens=budget_tokens,
            **shared,
        )
        queued = invocation.call(request)
        invocation.print(queued, lambda: describe_batch(queued, lands=land))
        return 0
    if budget_usd or budget_tokens:
        raise click.UsageError(
            "A budget is for a --batch. One run is bound by max_cost_usd and max_tokens in harness.toml."
        )
    task = _read_task(task, task_file, issue)
    if best_of > 1:
        shared |= {"best_of": best_of, "agents": agents}
    started = invocation.call(StartRun(task=task, issue=issue, title=title or None, detach=detach, **shared))
    if started.run and started.run.candidates:
        return announce_candidates(invocation, started.plan, started.run, detach=detach, timeout_s=timeout)
    return announce_and_follow(invocation, started, detach=detach, timeout_s=timeout)


def _cancel_batch(invocation: Invocation, file: TextIO) -> int:
    cancelled = invocation.call(CancelBatch(cwd=invocation.cwd, path=_path_of(file)))
    text = "All its runs have landed or ended already."
    if cancelled.runs:
        text = (
            f"Cancelled {pluralize(len(cancelled.runs), 'run')}. Any work stays on their branches.\n"
            "Send the list again to start them anew."
        )
    invocation.print(cancelled, lambda: text)
    return 0


def _path_of(file: TextIO) -> str | None:
    """None for stdin, or for a pipe, whose name means nothing the next time."""
    if file.fileno() == sys.stdin.fileno() or not os.path.isfile(file.name):
        return None
    return os.path.realpath(file.name)


def _read_task(task: str | None, file: TextIO | None, issue: str | None) -> str:
    """Return the task from the one place where it was given. With only an issue, it is empty."""
    if (task is not None and file) or (task is None and not file and issue is None):
        raise click.UsageError(
            "Give the task either as TASK, with --task-file, with --issue, or with --batch."
        )
    if file:
        return files.read(file, MAX_TASK_CHARS).strip()
    return task or ""
