"""Methods that update runs, and that work the merge queue."""

from typing import Annotated

from msgspec import Meta

from harness_protocol.calls import Cwd, Environment, Name, Write
from harness_protocol.runs import Run, Runs, RunWrite


class MergeRuns(Write[Runs], kw_only=True):
    """Queue several runs at once, as `run.merge` does one. Answers once each has landed or stopped. Sends progress.

    With no `runs`, all the ready ones of the project at `cwd` are meant. Those that have landed have a `merged_commit`.
    """

    method = "run.merge_many"
    human_only = True

    env: Environment
    cwd: Cwd | None = None
    runs: Annotated[list[Name], Meta(max_length=1000)] = []
    into: Name | None = None
    keep_commits: bool = False
    resolve: bool = False
    dry_run: bool = False
    detach: bool = False


class WithdrawRun(RunWrite[Run], kw_only=True):
    """Take a run out of the merge queue, so that it does not land by itself."""

    method = "run.withdraw"


class UpdateRun(RunWrite[Run], kw_only=True):
    """Start bringing a run's target into its work. The agent resolves any conflict, and the run is proved again."""

    method = "run.update"

    env: Environment
