"""The `hctl demo` command, which shows a run and a batch in a scratch repository, with a daemon of its own."""

import shutil
import signal
import tempfile
from contextlib import closing
from pathlib import Path

import click

from harness_client.autostart import run_offline_step
from harness_client.cli import run_text
from harness_client.cli.daemon import stop_daemon
from harness_client.cli.diff import print_patch
from harness_client.cli.follow import MAY_STOP_A_RUN, follow, format_event
from harness_client.cli.invocation import Invocation, pass_invocation
from harness_client.cli.output import safe
from harness_client.demo.project import BATCH, TASK, create_project
from harness_protocol.batches import StartBatch
from harness_protocol.events import SubscribeEvents
from harness_protocol.paths import Places
from harness_protocol.runs import DiffRun, MergeRun, ShowRun, StartRun

_SCRIPTED = (
    "The agent in this demo is SCRIPTED: it uses no model, and is written to get the fix wrong once.\n"
    "The daemon, git and the tests are real, and live in a scratch folder.\n"
)
_STORY_OF_A_BATCH = ("phase.started", "base.moved", "merge.checking", "merge.landed", "merge.stopped")


@click.command()
@click.option(
    "--agent",
    type=click.Choice(["scripted", "claude"], case_sensitive=False),
    default="scripted",
    help="claude uses your Claude Code, at your cost.",
)
@click.option("--keep", is_flag=True, help="Keep the scratch folder afterwards.")
@pass_invocation
def demo(invocation: Invocation, agent: str, keep: bool) -> int:
    """Watch a run, and then a batch, on a scratch repository. It needs no API key.

    A scripted agent gets a fix wrong, is shown the failing test, and repairs it. Then three more tasks
    land through a conflict; with --agent claude or --json, those are left out. The demo has a daemon
    of its own, and leaves nothing running.

    \b
    Examples:
      hctl demo
      hctl demo --agent claude --keep
    """
    # These then raise KeyboardInterrupt, so that the scratch daemon is always stopped.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    folder = Path(tempfile.mkdtemp(prefix="hctl-demo-"))
    scratch = Invocation(str(folder / "project"), as_json=invocation.as_json, home=str(folder / "home"))
    try:
        create_project(folder / "project")
        if agent == "scripted":
            scratch.say(_SCRIPTED)
        _choose_process_if_need_be(scratch, folder / "home")
        status = _show_a_run(scratch, agent)
        if status == 0 and agent == "scripted" and not scratch.as_json:
            status = _show_a_batch(scratch)
        return status
    finally:
        stop_daemon(scratch)
        if keep:
            scratch.say(f"Kept. Explore it with: HARNESSD_HOME={folder}/home hctl -C {folder}/project logs")
        else:
            shutil.rmtree(folder, ignore_errors=True)


def _choose_process_if_need_be(scratch: Invocation, home: Path) -> None:
    """Let the demo run on a machine that has no sandbox, and say so. A real run would be BLOCKED there."""
    env = {**scratch.env, "HARNESSD_HOME": str(home)}
    problem = run_offline_step(Places(env), env, "runtimes", scratch.cwd)["problems"].get("checks")
    if problem:
        scratch.say(f"{safe(problem['message'])}\nSo this demo runs unconfined, under `process`.\n")
        home.mkdir(exist_ok=True)
        (home / "config.toml").write_text('[runtime]\nagents = "process"\nchecks = "process"\n')


def _show_a_run(scratch: Invocation, agent: str) -> int:
    started = scratch.call(StartRun(cwd=scratch.cwd, env=scratch.env, task=TASK, agent=agent))
    assert started.run, "the demo's project is not in dry-run mode"
    scratch.say(f'$ hctl run "{TASK}"')
    run = follow(scratch, started.run, after=0)
    if not scratch.as_json and run.outcome == "proved":
        scratch.say("$ hctl diff")
        print_patch(scratch.call(DiffRun(run=run.id)))
        scratch.say("")
        # The scratch folder is about to go, so the receipt must not point at it.
        run.worktree = None
        run.hint = 'In a repository of your own: hctl run "TASK", then hctl diff and hctl merge.'
    run_text.print_run(scratch, run)
    return run_text.EXIT_STATUSES.get(run.outcome, 1)


def _show_a_batch(scratch: Invocation) -> int:
    scratch.say("\n$ hctl merge")
    scratch.say(scratch.call(MergeRun(cwd=scratch.cwd, env=scratch.env)).reason or "")
    scratch.say(f"\n$ cat tonight.md\n{BATCH}$ hctl run --batch tonight.md --land")
    started = scratch.call(StartBatch(cwd=scratch.cwd, env=scratch.env, text=BATCH, land=True))
    titles = {run.id: run.title.split("`")[1] for run in started.runs}
    runs = started.runs
    with closing(scratch.client.stream(SubscribeEvents(cwd=scratch.cwd, after=0))) as events:
        for event in events:
            if event.run in titles and event.type in _STORY_OF_A_BATCH:
                click.echo(format_event(event, f"{titles[event.run]:<11}"))
            if event.type in MAY_STOP_A_RUN:
                runs = [scratch.call(ShowRun(run=run_id)) for run_id in titles]
            if all(run.outcome != "working" and run.cursor <= event.id for run in runs):
                break
    scratch.say("\nIn a repository of your own: hctl run --batch FILE --land, and in the morning hctl inbox.")
    return 0 if all(run.merged_commit for run in runs) else 1
