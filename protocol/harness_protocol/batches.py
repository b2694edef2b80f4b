"""Methods on many runs at once: starting or cancelling a batch, and waiting for all."""

from typing import Annotated

from msgspec import Meta, Struct

from harness_protocol.calls import Call, Cwd, Environment, Name, Write
from harness_protocol.projects import CheckCommands, TestIds
from harness_protocol.runs import Attempts, Gates, Mode, Parents, Plan, Run, Runs, Usage

MAX_BATCH_CHARS = 2_000_000
MAX_BATCH_RUNS = 1000


class BatchItem(Struct, kw_only=True):
    """An item of a batch file that is not ticked. `title` is its first line.

    `after` is the index, in `items`, of the one that it is nested under. `is_new` is false if it was sent before.
    `run` is null only for a new item in a dry run.
    """

    line: int
    title: str
    after: int | None
    is_new: bool
    run: str | None


class BatchStarted(Struct, kw_only=True):
    """A batch's `items` and their `runs`, both in the file's order. Tasks are cut to one line, as in any list.

    `plan` is that of the first new item, and null if there is none. `ticked` counts the items that were skipped.
    The limits and `usage` are those of the whole batch. In a dry run, `runs` is empty.
    """

    runs: list[Run]
    items: list[BatchItem]
    batch: str | None
    plan: Plan | None
    ticked: int
    is_dry_run: bool
    max_cost_usd: float | None
    max_tokens: int | None
    usage: Usage


class StartBatch(Write[BatchStarted], kw_only=True):
    """Record a run for each item of a Markdown list, or none. An item that was sent before keeps its run.

    `path` is the file that `text` was read from, if any. Of a session document, only the backlog is read.
    `max_cost_usd` and `max_tokens` are for all the runs together. The other params are as for `run.start`.
    """

    method = "run.start_batch"
    human_only = True

    cwd: Cwd
    env: Environment
    text: Annotated[str, Meta(max_length=MAX_BATCH_CHARS, pattern=r"^[^\x00]*$")]
    path: Cwd | None = None
    agent: Name | None = None
    model: Name | None = None
    profile: Name | None = None
    workflow: Name | None = None
    mode: Mode | None = None
    checks: CheckCommands = []
    must_pass: TestIds = []
    max_attempts: Attempts | None = None
    gates: Gates = []
    base: Name | None = None
    include_dirty: bool = False
    after: Parents = []
    next: bool = False
    land: bool = False
    max_cost_usd: Annotated[float, Meta(gt=0, le=1e6)] | None = None
    max_tokens: Annotated[int, Meta(ge=1, le=10**12)] | None = None


class CancelBatch(Write[Runs], kw_only=True):
    """Cancel the runs that were started from the file at `path`, or else from no file, and have not landed.

    The result has those runs. Sending the list again starts their items anew.
    """

    method = "run.cancel_batch"
    human_only = True

    cwd: Cwd
    path: Cwd | None = None


class WaitForAll(Call[Runs], kw_only=True):
    """Answer once no run of the project at `cwd` is working, queued or landing. Sends progress.

    The result has, oldest first, the runs that have not ended, those that ended during the wait, the failures that
    nobody has dealt with, and the complete runs of the latest batch.
    """

    method = "run.wait_all"

    cwd: Cwd
