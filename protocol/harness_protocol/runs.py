"""Methods on runs, and the `Run` that most of them return."""

from enum import StrEnum
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from harness_protocol.artifacts import Envelope, PhaseStatus, Question, ReviewFinding, Trace
from harness_protocol.calls import Call, Cwd, Environment, Name, Result, Stream, Write
from harness_protocol.candidates import MAX_CANDIDATES, Candidacy, Candidate
from harness_protocol.policy import Ruling
from harness_protocol.projects import CheckCommands, CheckSummary, Evidence, TestIds
from harness_protocol.remotes import Issue, PullRequest

MAX_TASK_CHARS = 200_000

Mode = Literal["safe", "yolo", "dry-run"]
Text = Annotated[str, Meta(max_length=MAX_TASK_CHARS, pattern=r"^[^\x00]*$")]
Attempts = Annotated[int, Meta(ge=1, le=100)]
Gates = Annotated[list[Literal["plan"]], Meta(max_length=10)]
Parents = Annotated[list[Name], Meta(max_length=100)]


class RunState(StrEnum):
    """The state of a run. docs/architecture.md shows the transitions."""

    CLARIFYING = "CLARIFYING"
    PLANNED = "PLANNED"
    IMPLEMENTING = "IMPLEMENTING"
    VERIFYING = "VERIFYING"
    READY_FOR_QA = "READY_FOR_QA"
    PRODUCTION_VALIDATING = "PRODUCTION_VALIDATING"
    AWAITING_HUMAN_APPROVAL = "AWAITING_HUMAN_APPROVAL"
    AWAITING_AUTHORIZATION = "AWAITING_AUTHORIZATION"
    PAUSED = "PAUSED"
    BLOCKED = "BLOCKED"
    COMPLETE = "COMPLETE"
    FAILED = "FAILED"
    CANCELLED = "CANCELLED"


class Usage(Struct, kw_only=True):
    """What a turn, or a whole run, has used. Null means unknown. Input tokens include the `cached_tokens`."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    cached_tokens: int | None = None


class Finding(Struct, kw_only=True):
    """A reason to doubt a pass. `kind` is one of those in docs/proof.md, such as weakened_tests or fits_tests.

    Long lists and diffs are cut short, but `digest` covers the whole of what was found.
    """

    kind: str
    summary: str
    digest: str
    tests: list[str] = []
    paths: list[str] = []
    diff: str | None = None


class Concern(Struct, kw_only=True):
    """Something that makes the proof doubtful, and does not hold the run. `line` is in the work's version of `path`."""

    kind: str
    path: str | None = None
    line: int | None = None
    text: str


class Approval(Struct, kw_only=True):
    """A decision that a person has made, or is asked to make.

    `kind` is tampering, authorization, gate, publication or qa. `status` is pending, approved, rejected or
    stale. One for tampering holds for any checked tree whose findings have this `digest`. An authorization is for
    the operation in `request`, and its `scope` is once, run or always. The others are for what `subject` says.
    """

    id: str
    kind: str
    status: str
    digest: str = ""
    findings: list[Finding] = []
    decided_by: str | None = None
    decided_at: str | None = None
    reason: str | None = None
    request: Ruling | None = None
    scope: str | None = None
    subject: str | None = None


class AgentTurn(Struct, kw_only=True):
    """One turn of an agent in a run.

    `failure` is auth, rate_limit, usage_limit, outage, timeout, crash or refusal. `output` is set if the phase has
    a schema for it, and the agent's answer fits that.
    """

    phase: str
    attempt: int
    agent: str
    usage: Usage
    duration_s: float
    answer: str | None = None
    output: Any = None
    failure: str | None = None


class NewTest(Struct, kw_only=True):
    """A test that the run added, as it fared on the base's code.

    `on_base` is failed (so it shows the change), passed, or not_loaded (which proves nothing).
    """

    check: str
    id: str
    on_base: str


class Instruction(Struct, kw_only=True):
    """What a person added to the task. `kind` is revision or rejection."""

    kind: str
    text: str
    by: str


class Used(Struct, kw_only=True):
    """The definition of an agent or a skill, as a run's contract froze it."""

    kind: str
    name: str
    digest: str
    version: str | None = None


class ConflictResolution(Struct, kw_only=True):
    """How a run's work was fitted to the commit `onto`, which an update brought in.

    `conflicts` is empty if the two merged cleanly, and failed together. `files` and `patch` are what was then changed
    in git's own merge; `patch` is null if it is long. `summary` is the agent's account.
    """

    onto: str
    reason: str
    conflicts: list[str]
    files: list[str]
    patch: str | None = None
    summary: str | None = None


class Run(Struct, kw_only=True):
    """A run as it is now. `hctl show` prints it as the receipt.

    `outcome` is working, waiting (for a person or, in an attached run, for its agent), proved, or unproved (failed,
    cancelled or stale). A run that waits for an agent's limit to reset is PAUSED but working, until `resumes_at`.

    `tree` is the present tree of the run's work, and `cursor` is the id of its latest event. `revision` counts its
    contracts, and the events since the latest one begin after `revision_cursor`.

    `title` is the one that it was given, or the agent's name for the change, or else the task's first line.
    `summary` is the agent's last answer,
    which nothing has checked. `files` are the first 1,000 paths that the saved work changes. `judged` is the second
    reader's verdict on the present tree: passed, failed, or null if there is none.

    `shown` says whether some test or check was seen to depend on what the change does, and is null before the proof.
    `shown_by` names those, and `not_shown` says in sentences what none was seen to depend on. `undone_tasks` are
    those of the plan that the agent, once it has worked, has not reported as done.

    `landing` is null unless the run is in the merge queue. It is queued, updating (to fit the target), waiting (for
    something of the user's) or stopped; `reason` says why. A ready run that is queued is working. `behind` counts the
    target's commits that a ready run lacks, and `conflicts` are the paths in which it would not merge.

    `after` are the runs that it comes directly after, and `batch` is the id of its batch. `hold` says why a run that
    has not begun may not: parents (it is working), or stopped_parent, quota or budget (it is waiting). `plan` is the
    text that a person is asked to approve before any code is written.

    `candidates` are the runs of its `best_of` group, itself included, best first. `candidacy` is its own standing.

    `approvals` are newest first. `turns` and `denied` hold the latest 50. `questions` are those that await an
    answer. `findings` are those of the latest reviews, less the refuted ones. `caveats` say what the search for
    tampering could not cover.
    """

    id: str
    task: str
    state: RunState
    outcome: str
    phase: str | None
    attempt: int
    max_attempts: int
    reason: str | None
    hint: str | None
    agent: str
    workflow: str
    mode: str
    project: str
    branch: str
    worktree: str | None
    target: str | None
    base: str
    tree: str | None
    contract_hash: str
    evidence: list[Evidence]
    approvals: list[Approval]
    usage: Usage
    retry_of: str | None
    merged_commit: str | None
    created_at: str
    updated_at: str
    cursor: int
    revision: int = 1
    revision_cursor: int = 0
    instructions: list[Instruction] = []
    must_pass: list[str] = []
    includes_dirty: bool = False
    base_evidence: list[Evidence] = []
    new_tests: list[NewTest] = []
    caveats: list[str] = []
    turns: list[AgentTurn] = []
    denied: list[Ruling] = []
    resumes_at: str | None = None
    is_attached: bool = False
    definitions: list[Used] = []
    issue: Issue | None = None
    phases: list[PhaseStatus] = []
    artifacts: list[Envelope] = []
    questions: list[Question] = []
    criteria: list[Trace] = []
    findings: list[ReviewFinding] = []
    pull_request: PullRequest | None = None
    production: list[Evidence] = []
    warnings: list[str] = []
    is_imported: bool = False
    title: str = ""
    summary: str | None = None
    files: list[str] = []
    judged: str | None = None
    shown: bool | None = None
    shown_by: list[str] = []
    not_shown: list[str] = []
    concerns: list[Concern] = []
    undone_tasks: list[str] = []
    after: list[str] = []
    batch: str | None = None
    hold: str | None = None
    plan: str | None = None
    candidacy: Candidacy | None = None
    candidates: list[Candidate] = []
    landing: str | None = None
    lands_by_itself: bool = False
    behind: int = 0
    conflicts: list[str] = []
    resolutions: list[ConflictResolution] = []


class RouteStep(Struct, kw_only=True):
    """A phase of the workflow. `repair` names the phase that runs when this one fails."""

    phase: str
    kind: str
    repair: str | None


class Plan(Struct, kw_only=True):
    """What a run will do. `checks_from` is harness.toml, --check or detected.

    `uncommitted` names up to 1,000 of the user's uncommitted paths, which the base holds if `includes_dirty`.
    A run that comes `after` others takes its real base from them, when it begins. With `takes_tip`, it takes
    its target's tip then.
    `candidates` names the agent of each run that `best_of` starts.
    """

    task: str
    project: str
    base: str
    target: str | None
    agent: str
    workflow: str
    mode: str
    route: list[RouteStep]
    install: str | None = None
    setup: str | None
    copy: list[str]
    checks: list[CheckSummary]
    checks_from: str
    max_attempts: int
    max_time_s: float
    max_cost_usd: float | None
    must_pass: list[str] = []
    uncommitted: list[str] = []
    includes_dirty: bool = False
    fallback: list[str] = []
    max_tokens: int | None = None
    warnings: list[str] = []
    issue: Issue | None = None
    model: str | None = None
    after: list[str] = []
    takes_tip: bool = False
    candidates: list[str] = []


class Started(Struct, kw_only=True):
    """A new run and its plan. `run` is null in dry-run mode."""

    plan: Plan
    run: Run | None


class StartRun(Write[Started], kw_only=True):
    """Freeze a contract and record a run. Its children get `env`, which never enters the database.

    A run notifies when it stops with no client following it or, with `detach`, in any case.
    `issue` is a GitHub or Linear issue, by URL or key. With one, `task` may be empty.

    It begins once the runs in `after` are proved, from their work. With `next`, it goes first in the queue.
    With `land`, the merge queue lands the run once it is proved beyond doubt.

    `best_of` starts that many candidates, among which `agents` take turns. The result has the first of them.
    """

    method = "run.start"
    human_only = True

    cwd: Cwd
    env: Environment
    task: Text = ""
    issue: Name | None = None
    agent: Name | None = None
    workflow: Name | None = None
    mode: Mode | None = None
    checks: CheckCommands = []
    base: Name | None = None
    must_pass: TestIds = []
    include_dirty: bool = False
    detach: bool = False
    profile: Name | None = None
    title: Name | None = None
    model: Name | None = None
    max_attempts: Attempts | None = None
    gates: Gates = []
    after: Parents = []
    next: bool = False
    land: bool = False
    best_of: Annotated[int, Meta(ge=2, le=MAX_CANDIDATES)] | None = None
    agents: Annotated[list[Name], Meta(max_length=100)] = []


class Runs(Struct, kw_only=True):
    """A list of runs."""

    runs: list[Run]


class ListRuns(Call[Runs], kw_only=True):
    """List runs, newest first: those of the project at `cwd`, or else all. Tasks are cut to one line."""

    method = "run.list"

    cwd: Cwd | None = None
    limit: Annotated[int, Meta(ge=1, le=1000)] = 20


class RunRead(Call[Result], kw_only=True):
    """The params that all reads of one run share.

    `run` is an id or a unique prefix. Without it, the latest run of the project at `cwd` is meant.
    """

    cwd: Cwd | None = None
    run: Name | None = None


class RunWrite(Write[Result], kw_only=True):
    """The params that all writes to one run share.

    `run` may be left out if the method suits only one run of the project at `cwd`.
    """

    human_only = True

    cwd: Cwd | None = None
    run: Name | None = None


class ShowRun(RunRead[Run], kw_only=True):
    """Describe a run. Staleness is computed now. With `hidden`, a person also gets what its hidden checks did."""

    method = "run.show"

    hidden: bool = False


class WaitForRun(RunRead[Run], kw_only=True):
    """Answer once the run needs a person, is ready for QA or has ended."""

    method = "run.wait"


class FileChange(Struct, kw_only=True):
    """The lines that a run added to and removed from one file. The counts are null for a binary file."""

    path: str
    added: int | None
    removed: int | None


class Diff(Struct, kw_only=True):
    """A run's changes: its present tree against its base, or against the target's last commit that was merged in.

    `patch` is null if it is over 2 MiB.
    """

    run: str
    base: str
    tree: str
    files: list[FileChange]
    patch: str | None


class DiffRun(RunRead[Diff], kw_only=True):
    """Show what a run has changed, uncommitted work included."""

    method = "run.diff"


class LogPiece(Struct, kw_only=True):
    """Output of an agent, a check or setup. To resume after this piece, pass `cursor` as `after`."""

    log: str
    text: str
    cursor: str


class ReadLogs(Stream[LogPiece], kw_only=True):
    """Send a run's logs and, with `follow`, new output for as long as the run works.

    With `prompts`, it sends what the agents were sent instead. A cursor holds for only one of the two.
    With `hidden`, a person also gets the output of hidden checks.
    """

    method = "run.logs"

    cwd: Cwd | None = None
    run: Name | None = None
    follow: bool = False
    prompts: bool = False
    hidden: bool = False
    after: Annotated[str, Meta(pattern=r"^(\d{1,9}:\d{1,12}(,|$))*$", max_length=1_000_000)] = ""


class PauseRun(RunWrite[Run], kw_only=True):
    """Stop the run's processes and commit its work. An interrupted turn is repeated on resume."""

    method = "run.pause"


class ResumeRun(RunWrite[Run], kw_only=True):
    """Continue a paused or blocked run, first checking a person's edits.

    `reload` makes a contract revision from harness.toml as it is now.
    """

    method = "run.resume"

    env: Environment
    reload: bool = False


class CancelRun(RunWrite[Run], kw_only=True):
    """End a run and its processes. Its work stays on its branch."""

    method = "run.cancel"


# A run's task or instructions once more, for those that are recorded with a secret masked.
AsTyped = Annotated[list[Text], Meta(max_length=100)]


class RetryRun(RunWrite[Started], kw_only=True):
    """Start a linked run from the branch of a failed or cancelled one, with the present harness.toml."""

    method = "run.retry"

    env: Environment
    agent: Name | None = None
    model: Name | None = None
    max_attempts: Attempts | None = None
    next: bool = False
    land: bool = False
    detach: bool = False
    as_typed: AsTyped = []


ObjectId = Annotated[str, Meta(pattern=r"^[0-9a-f]{40,64}$")]


class DiffComment(Struct, kw_only=True):
    """A comment on the `patch` that `run.diff` gave with this `base` and `tree`.

    It is about the rows from `row` to `last_row`, counted from 1. On a heading, it is about the whole file.
    """

    base: ObjectId
    tree: ObjectId
    row: Annotated[int, Meta(ge=1)]
    last_row: int | None = None
    text: Annotated[str, Meta(min_length=1, max_length=20_000)]


class ReviseRun(RunWrite[Run], kw_only=True):
    """Add to a run's task, with fresh budgets. For a failed or cancelled run, the result is a linked retry.

    `comments` follow the text, each with its path, its line and a quotation. With them, `text` may be empty.
    `now` interrupts the turn or the checks that are under way.
    """

    method = "run.revise"

    env: Environment
    text: Text = ""
    comments: Annotated[list[DiffComment], Meta(max_length=500)] = []
    now: bool = False
    detach: bool = False
    as_typed: AsTyped = []


class Takeover(Struct, kw_only=True):
    """Where a person can work on a run. `env` is the caller's, less the variables that point at their own checkout."""

    run: Run
    folder: str
    env: dict[str, str]
    conversation: list[str] | None


class TakeOverRun(RunWrite[Takeover], kw_only=True):
    """Pause a run so that a person can work on it. `here` checks its branch out in the checkout at `cwd`.

    The result's `conversation` is the command that opens the agent's own conversation, if it has one.
    """

    method = "run.takeover"

    env: Environment
    here: bool = False


class VerifyRun(RunWrite[Run], kw_only=True):
    """Start checking a run's present tree again. If that fails, the run pauses; no agent is started."""

    method = "run.verify"

    env: Environment


class MergeRun(RunWrite[Run], kw_only=True):
    """Put a proved run into the merge queue, and answer once it has landed. Sends progress.

    The queue goes on if the request ends. With `resolve`, the agent fits the work to the target if need be.
    `dry_run` only returns the run that is meant. With `detach`, it answers once the run is queued.
    """

    method = "run.merge"

    env: Environment
    into: Name | None = None
    message: Text | None = None
    keep_commits: bool = False
    dry_run: bool = False
    resolve: bool = False
    detach: bool = False
