"""Methods on a project's checkout, and the evidence that checks produce."""

from typing import Annotated

from msgspec import Meta, Struct

from harness_protocol.calls import Cwd, Environment, Write

CheckCommands = Annotated[
    list[Annotated[str, Meta(max_length=65_536, pattern=r"^[^\x00]*$")]], Meta(max_length=64)
]


class CheckSummary(Struct, kw_only=True):
    name: str
    command: str


class Counts(Struct, kw_only=True):
    """Test results from a check's JUnit reports."""

    passed: int
    failed: int
    skipped: int


class Evidence(Struct, kw_only=True):
    """The result of a check on one git tree. `status` is passed, failed, stale or unverified."""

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
    known_failures: list[str] = []


class Initialized(Struct, kw_only=True):
    """The harness.toml that was written."""

    path: str
    text: str
    checks: list[CheckSummary]


class InitProject(Write[Initialized], kw_only=True):
    """Detect the project's checks and write harness.toml. `force` replaces one, and keeps a backup."""

    method = "project.init"
    human_only = True

    cwd: Cwd
    env: Environment
    agent_command: Annotated[str, Meta(max_length=65_536, pattern=r"^\s*[^\s\x00][^\x00]*$")] | None = None
    checks: CheckCommands = []
    force: bool = False


class Verification(Struct, kw_only=True):
    """Checks run in place. Their evidence is stale if the work tree changed meanwhile."""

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
