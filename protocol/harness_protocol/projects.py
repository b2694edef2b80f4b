"""Methods on projects and their checkouts, and the evidence that checks produce."""

from typing import Annotated

from msgspec import Meta, Struct

from harness_protocol.calls import Call, Cwd, Environment, Write

CheckCommands = Annotated[
    list[Annotated[str, Meta(max_length=65_536, pattern=r"^[^\x00]*$")]], Meta(max_length=64)
]
TestIds = Annotated[
    list[Annotated[str, Meta(max_length=4096, pattern=r"^\s*[^\s\x00][^\x00]*$")]], Meta(max_length=1000)
]
ProjectName = Annotated[str, Meta(max_length=4096, pattern=r"^\s*[^\s\x00][^\x00]*$")]


class CheckSummary(Struct, kw_only=True):
    """A check's name and command."""

    name: str
    command: str


class Counts(Struct, kw_only=True):
    """Test results from a check's JUnit reports."""

    passed: int
    failed: int
    skipped: int


class RuntimeUsed(Struct, kw_only=True):
    """Where a command ran. `name` is process, sandbox or container.

    `assurance` is unisolated, isolated or isolated_and_pinned. `digest` is the id of the container's image.
    A sandbox's `backend` is bubblewrap, landlock or seatbelt. It `lacks` the walls that it cannot enforce, and
    `to_close` says how to get those. Without the whole `network`, the command could reach only the `hosts`.
    """

    name: str
    assurance: str
    network: bool = True
    image: str | None = None
    digest: str | None = None
    backend: str | None = None
    lacks: list[str] = []
    to_close: str | None = None
    hosts: list[str] = []


class Refusal(Struct, frozen=True):
    """Something that the sandbox kept from a command that then failed. `what` completes "The sandbox refused".

    Setting `key` to `value` allows it. `line` is that setting as TOML, and `where` says where it goes.
    """

    what: str
    key: str
    value: str | bool
    line: str
    where: str


class Location(Struct, kw_only=True):
    """A line that a failure names. `path` is from the repository's root, and `line` counts from 1."""

    path: str
    line: int
    message: str


class MachineLoad(Struct, kw_only=True):
    """How busy the whole machine was. `cpu_busy` and `free_memory` are shares, from 0 to 1.

    `cpu_busy` is the mean over the time in question. The others are from its end, `load_average` for one minute.
    """

    cores: int
    cpu_busy: float
    load_average: float
    free_memory: float


class Evidence(Struct, kw_only=True):
    """The result of a check on one git tree.

    `status` is passed, failed, stale, unverified or not_applicable. `failures` are the failed tests that
    count, and `known_failures` those that were tolerated. A `flaky` check passed only on a retry.
    `named_tests` says how the tests that criteria name fared: passed, failed or skipped.
    A failed check has up to 20 `locations`, in files that its checkout held. It has `refusals` if the sandbox is
    why it failed. Of a `hidden` check, there is only the status, unless a person asks `run.show` for more.
    `load` is the machine's while the check ran.
    """

    check: str
    status: str
    command: str
    id: int | None = None
    tree: str | None = None
    contract_hash: str | None = None
    exit_status: int | None = None
    tests: Counts | None = None
    duration_s: float | None = None
    log: str | None = None
    reason: str | None = None
    excerpt: str | None = None
    failures: list[str] = []
    known_failures: list[str] = []
    flaky: bool = False
    flaky_tests: list[str] = []
    runtime: RuntimeUsed | None = None
    cpu_s: float | None = None
    peak_memory_bytes: int | None = None
    named_tests: dict[str, str] = {}
    locations: list[Location] = []
    refusals: list[Refusal] = []
    hidden: bool = False
    load: MachineLoad | None = None


class Initialized(Struct, kw_only=True):
    """A new harness.toml. `evidence` is from the trial of its checks, or else `trial_problem` says why there is
    none. `refusals` are what the sandbox kept from the trial, and `learned_hosts` what its `setup` reached.
    """

    path: str
    text: str
    checks: list[CheckSummary]
    evidence: list[Evidence] = []
    trial_problem: str | None = None
    backup: str | None = None
    refusals: list[Refusal] = []
    learned_hosts: list[str] = []


class InitProject(Write[Initialized], kw_only=True):
    """Detect the project's checks and write harness.toml. `force` replaces one, and keeps a backup.

    `trial` first runs the checks in a clean checkout, sends progress, and offers their failures in a comment.
    `known_failures` are the tests to tolerate, by check. `dry_run` writes nothing. `hosts` and `pass_env` become those
    settings, and `network` names the checks that get the whole network.
    """

    method = "project.init"
    human_only = True

    cwd: Cwd
    env: Environment
    agent_command: Annotated[str, Meta(max_length=65_536, pattern=r"^\s*[^\s\x00][^\x00]*$")] | None = None
    checks: CheckCommands = []
    force: bool = False
    trial: bool = False
    known_failures: dict[str, TestIds] = {}
    dry_run: bool = False
    hosts: list[str] = []
    pass_env: list[str] = []
    network: list[str] = []


class Verification(Struct, kw_only=True):
    """The result of running checks in the caller's own work tree. The evidence is stale if that changed meanwhile."""

    passed: bool
    tree: str
    checks_from: str
    evidence: list[Evidence]


class VerifyProject(Write[Verification], kw_only=True):
    """Run the project's checks in the caller's work tree, as it is. Sends progress."""

    method = "project.verify"
    human_only = True

    cwd: Cwd
    env: Environment
    checks: CheckCommands = []


class ProjectFolder(Struct, kw_only=True):
    """A repository or a plain folder, where it was last seen. `remote` is the address that its clones share."""

    path: str
    exists: bool
    remote: str | None


class Project(Struct, kw_only=True):
    """Folders that share one memory, and how much is kept for them. `path` is null if every folder is gone."""

    id: str
    path: str | None
    folders: list[ProjectFolder]
    is_current: bool
    memories: int
    threads: int
    sources: int
    runs: int


class Projects(Struct, kw_only=True):
    """A list of projects."""

    projects: list[Project]


class ListProjects(Call[Projects], kw_only=True):
    """List every project. The one at `cwd` has `is_current` set."""

    method = "project.list"

    cwd: Cwd | None = None


class LinkProject(Write[Project], kw_only=True):
    """Join the folder at `cwd`, with all that it has stored, to `project`: an id, a path or a folder's name."""

    method = "project.link"
    human_only = True

    cwd: Cwd
    project: ProjectName


class ForgetProject(Write[Project], kw_only=True):
    """Erase all that is kept of `project`, or else of the one at `cwd`. `dry_run` only returns the one that is
    meant.
    """

    method = "project.forget"
    human_only = True

    cwd: Cwd
    project: ProjectName | None = None
    dry_run: bool = False
