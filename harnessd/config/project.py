"""A project's harness.toml."""

import graphlib
import re
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, field

from harness_protocol.runs import Mode
from harnessd.config import rules, shell_steps, toml_file
from harnessd.config.patterns import matcher
from harnessd.config.profiles import Profiles
from harnessd.config.rules import PolicyConfig
from harnessd.config.values import Command, Duration, Words, as_text, in_folder

FILE_NAME = "harness.toml"
JUNIT_MARK = shell_steps.JUNIT_MARK
_MAX_CHECKS = 1000
# Matching a pattern can take time that grows as a power of their number.
_MAX_WILDCARDS = 8


class Check(Struct, kw_only=True):
    run: Command
    timeout: Duration = "10m"
    cwd: str = "."
    paths: Words = []
    needs: Words = []
    reports: Words = []
    retries: Annotated[int, Meta(ge=0, le=10, description="a whole number from 0 to 10")] = 0
    known_failures: Words = []
    # Unset rather than false, so that stored digests of checks without it still match.
    allow_no_tests: bool | UnsetType = UNSET
    network: bool = False
    pass_env: Words = []

    @property
    def has_reports(self) -> bool:
        return bool(self.reports) or JUNIT_MARK in as_text(self.run)

    @property
    def shell_line(self) -> str:
        """The check as someone at the project's root would type it."""
        return in_folder(self.cwd, self.run)


class AgentDefinition(Struct, kw_only=True):
    """With a `host`, `command` is the program to use in place of the host's usual one.

    `mode` is an ACP agent's. `pass_env` and `folders` are what it needs under an isolating runtime.
    """

    command: Command | None = None
    host: Literal["command", "claude", "codex", "opencode", "acp"] = "command"
    model: str | None = None
    mode: str | None = None
    pass_env: Words = []
    folders: Words = []


BUILT_IN_AGENTS = {
    "claude": AgentDefinition(host="claude"),
    "codex": AgentDefinition(host="codex"),
    "opencode": AgentDefinition(host="opencode"),
}


class Lens(Struct, kw_only=True):
    """One reviewer's point of view."""

    prompt: str
    agent: str | None = None
    model: str | None = None


class Review(Struct, kw_only=True):
    """`agent` and `model` take every review. `lenses` replace those by which the workflow reviews the code."""

    agent: str | None = None
    model: str | None = None
    lenses: dict[str, Lens] = {}
    max_lines: Annotated[int, Meta(ge=1, le=10**6, description="a whole number, such as 400")] = 400


class GitHubConfig(Struct, kw_only=True):
    """`repository` is needed only if the remote's URL does not show it."""

    remote: str = "origin"
    repository: Annotated[str, Meta(pattern=r"^[\w-]+/[\w.-]+$", description='"OWNER/NAME"')] | None = None
    base: str | None = None


class LinearConfig(Struct, kw_only=True):
    """Names of the team's states."""

    working_state: str | None = None
    qa_state: str | None = None
    done_state: str | None = None


class ProjectConfig(Struct, kw_only=True):
    agent: str = "claude"
    fallback: Words = []
    workflow: str = "quick"
    mode: Mode = "safe"
    max_attempts: Annotated[int, Meta(ge=1, le=100, description="a whole number from 1 to 100")] = 3
    max_time: Duration = "2h"
    max_cost_usd: Annotated[float, Meta(gt=0, le=1e6, description="dollars, such as 5.0")] | None = None
    max_tokens: (
        Annotated[int, Meta(ge=1, le=10**12, description="a whole number, such as 2000000")] | None
    ) = None
    max_silence: Duration = "30m"
    context_tokens: Annotated[int, Meta(ge=0, le=200_000, description="a whole number from 0 to 200000")] = (
        4000
    )
    setup: Command | None = None
    setup_timeout: Duration = "20m"
    teardown: Command | None = None
    teardown_timeout: Duration = "2m"
    copy: Words = []
    caches: Words = []
    parallel_checks: Annotated[int, Meta(ge=1, le=64, description="a whole number from 1 to 64")] = 1
    protect: Words = []
    test_files: Words = []
    pass_env: Words = []
    formatters: Words | None = None
    policy: PolicyConfig = field(default_factory=PolicyConfig)
    profile: str | None = None
    profiles: Profiles = {}
    checks: dict[str, Check] = {}
    production: dict[str, Check] = {}
    review: Review = field(default_factory=Review)
    github: GitHubConfig = field(default_factory=GitHubConfig)
    linear: LinearConfig = field(default_factory=LinearConfig)
    agents: dict[str, AgentDefinition] = {}


def find_config(root: Path) -> Path | None:
    """The name's letter case counts on Linux as little as it does on macOS."""
    if not root.is_dir():
        return None
    return max((path for path in root.iterdir() if path.name.lower() == FILE_NAME), default=None)


def load_config(path: Path) -> ProjectConfig:
    config = toml_file.load(path, ProjectConfig)
    for name, agent in config.agents.items():
        if agent.host == "command" and name.lower() in BUILT_IN_AGENTS and not agent.command:
            agent.host = BUILT_IN_AGENTS[name.lower()].host
        if agent.host in ("command", "acp") and not agent.command:
            fix = 'Add command = ["./my-agent"], or set `host` to "claude", "codex" or "opencode".'
            raise toml_file.invalid(path, f"agents.{name}.command", "is missing", fix)
        if agent.host != "command" and isinstance(agent.command, str):
            fix = 'Write it as a list, such as ["/opt/claude/bin/claude"].'
            raise toml_file.invalid(path, f"agents.{name}.command", "must be a list when `host` is set", fix)
        if agent.mode and agent.host != "acp":
            raise toml_file.invalid(path, f"agents.{name}.mode", 'is only for host = "acp"', "Leave it out.")
        toml_file.require_absolute(path, f"agents.{name}.folders", agent.folders)
    rules.validate(path, config.policy)
    _require_inside(path, "copy", config.copy)
    _require_inside(path, "caches", config.caches)
    _require_patterns(path, "protect", config.protect)
    _require_patterns(path, "test_files", config.test_files)
    _validate_checks(path, "checks", config.checks)
    _validate_checks(path, "production", config.production)
    return config


def _validate_checks(path: Path, table: str, checks: dict[str, Check]) -> None:
    if len(checks) > _MAX_CHECKS:
        raise toml_file.invalid(path, table, f"has more than {_MAX_CHECKS:,} checks", "Join some of them.")
    for name, check in checks.items():
        key = f"{table}.{name}"
        check.cwd = str(PurePosixPath(check.cwd.strip()))
        _require_inside(path, f"{key}.cwd", [check.cwd] if check.cwd != "." else [])
        _require_inside(path, f"{key}.reports", check.reports)
        _require_patterns(path, f"{key}.paths", check.paths)
        check.known_failures = [test.strip() for test in check.known_failures]
        if check.known_failures and not check.has_reports:
            fix = f"Have `run` write a JUnit report to {JUNIT_MARK}, or name its files in `reports`."
            raise toml_file.invalid(path, f"{key}.known_failures", "needs a result for each test", fix)
        if check.known_failures and (hidden := _step_hidden_by_tests(check)):
            problem = f"has `{hidden[:80]}` after its tests, where `known_failures` would hide a failure"
            raise toml_file.invalid(path, f"{key}.run", problem, shell_steps.SPLIT_THE_CHECK)
        for needed in check.needs:
            if needed not in checks:
                fix = toml_file.did_you_mean(needed, list(checks))
                raise toml_file.invalid(path, f"{key}.needs", f"holds {needed!r}, which is not a check", fix)
    try:
        graphlib.TopologicalSorter({name: check.needs for name, check in checks.items()}).prepare()
    except graphlib.CycleError as error:
        raise toml_file.cycle(path, error) from None


def _step_hidden_by_tests(check: Check) -> str | None:
    return shell_steps.step_hidden_by_tests(shell_steps.split_steps(as_text(check.run)))


def _require_inside(path: Path, key: str, entries: list[str]) -> None:
    for entry in map(PurePosixPath, entries):
        is_malformed = "\0" in str(entry) or any("**" in part and part != "**" for part in entry.parts)
        if is_malformed or entry.is_absolute() or not entry.parts or {"..", ".git"} & set(entry.parts):
            fix = 'Give a relative path inside the project, such as "web/build" or "packages/*/build".'
            raise toml_file.invalid(path, key, f"cannot hold {str(entry)!r}", fix)


def _require_patterns(path: Path, key: str, patterns: list[str]) -> None:
    for pattern in patterns:
        if len(re.findall(r"\*+", pattern)) > _MAX_WILDCARDS:
            problem = f"cannot hold {pattern[:80]!r}, which has more than {_MAX_WILDCARDS} wildcards"
            raise toml_file.invalid(path, key, problem, "Write it as several simpler patterns.")
        try:
            matcher([pattern])
            is_usable = ".." not in pattern.split("/") and not re.search(r"\\\w|\{.*,.*\}", pattern)
        except ValueError:
            is_usable = False
        if not is_usable:
            fix = 'Write it as in .gitignore, from the root, with `/` and no braces: "web/**", "*.sql" or "!docs".'
            raise toml_file.invalid(path, key, f"cannot hold {pattern!r}", fix)
