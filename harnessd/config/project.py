"""The settings of a project, as its harness.toml holds them, and their validation.

Each Struct is one table of the file, and docs/configuration.md describes every key. A run stores these
Structs as JSON in its contract, so their fields cannot be renamed.
"""

import graphlib
import re
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, field

from harness_protocol.runs import Mode
from harnessd.config import hosts, rules, runner_names, shell_steps, toml_file
from harnessd.config.patterns import matcher
from harnessd.config.profiles import Profiles
from harnessd.config.rules import PolicyConfig
from harnessd.config.values import Command, Duration, Words, as_text, in_folder

FILE_NAME = "harness.toml"
JUNIT_MARK = shell_steps.JUNIT_MARK
GIT_HOOKS = ("pre-commit", "commit-msg", "pre-push")
_MAX_CHECKS = 1000
# The time to match a pattern can grow as a power of the number of its wildcards.
_MAX_WILDCARDS = 8


class Check(Struct, kw_only=True):
    """A command that must pass before a run is done: a [checks.NAME] or [production.NAME] table."""

    run: Command
    timeout: Duration = "10m"
    cwd: str = "."
    # If the change touches none of these patterns, the check does not apply.
    paths: Words = []
    # Checks that must pass first, in the same checkout.
    needs: Words = []
    # Globs for the JUnit reports that the command writes to places of its own.
    reports: Words = []
    retries: Annotated[int, Meta(ge=0, le=10, description="a whole number from 0 to 10")] = 0
    known_failures: Words = []
    # Unset rather than false, so that stored digests of checks without it still match.
    allow_no_tests: bool | UnsetType = UNSET
    network: bool = False
    pass_env: Words = []
    # Further hosts that it may reach in a sandbox. Unset for the same reason.
    hosts: Words | UnsetType = UNSET
    # Whether agents learn only that it failed, and the untracked paths that only its checkout gets. Likewise unset.
    hidden: bool | UnsetType = UNSET
    files: Words | UnsetType = UNSET
    # Whether a linter that fails on the base too fails only for new problems. Likewise unset.
    only_new_problems: bool | UnsetType = UNSET

    @property
    def has_reports(self) -> bool:
        """Whether the command promises JUnit reports."""
        return bool(self.reports) or JUNIT_MARK in as_text(self.run)

    @property
    def may_list_tests(self) -> bool:
        """Whether it may give a result for each test: through a report, or from a runner that is known."""
        return self.has_reports or runner_names.may_start_runner(as_text(self.run))

    @property
    def shell_line(self) -> str:
        """The check as someone at the project's root would type it."""
        return in_folder(self.cwd, self.run)


class Install(Struct, kw_only=True):
    """The command that installs a project's dependencies, whose result is kept: the [install] table."""

    run: Command
    # Patterns of the files that say what is to be installed.
    inputs: Words
    timeout: Duration = "20m"


class AgentDefinition(Struct, kw_only=True):
    """How to start an agent: an [agents.NAME] table."""

    # With a `host`, the program to use in place of the host's usual one.
    command: Command | None = None
    host: Literal["command", "claude", "codex", "opencode", "acp"] = "command"
    model: str | None = None
    # Only for an ACP agent: the mode of its session.
    mode: str | None = None
    # The variables and the folders that it needs under an isolating runtime.
    pass_env: Words = []
    folders: Words = []
    # Further hosts that it may reach in a sandbox. A command or ACP agent has the whole network until this is set.
    hosts: Words | UnsetType = UNSET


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
    """Who reviews a run's work, and how: the [review] table."""

    # These two take every review.
    agent: str | None = None
    model: str | None = None
    # These replace the lenses through which the workflow reviews the code.
    lenses: dict[str, Lens] = {}
    max_lines: Annotated[int, Meta(ge=1, le=10**6, description="a whole number, such as 400")] = 400


class GitHubConfig(Struct, kw_only=True):
    """Where pull requests go: the [github] table."""

    # The remote on whose repository pull requests are opened. By default, `upstream` in a fork, and else `origin`.
    remote: str | None = None
    # The remote to which their branches are pushed. By default, git's own settings decide.
    push_remote: str | None = None
    # Needed only if the remote's URL does not show it.
    repository: Annotated[str, Meta(pattern=r"^[\w-]+/[\w.-]+$", description='"OWNER/NAME"')] | None = None
    base: str | None = None


class LinearConfig(Struct, kw_only=True):
    """The names that a Linear team gives to the states of a ticket: the [linear] table."""

    working_state: str | None = None
    qa_state: str | None = None
    done_state: str | None = None


class ProjectConfig(Struct, kw_only=True):
    """A whole harness.toml. With no file, the defaults hold."""

    agent: str = "claude"
    # Agents that take over when this one reaches a usage limit.
    fallback: Words = []
    workflow: str = "quick"
    mode: Mode = "safe"
    # Whether a second reader judges the change. Unset means that it does for the built-in agents.
    judge: bool | UnsetType = UNSET
    # Whether the tests are run on altered copies of a change. Unset means that they are.
    measure: bool | UnsetType = UNSET
    max_attempts: Annotated[int, Meta(ge=1, le=100, description="a whole number from 1 to 100")] = 3
    # The most turns for fitting proved work to what an update has brought in.
    max_resolutions: Annotated[int, Meta(ge=1, le=100, description="a whole number from 1 to 100")] = 3
    max_time: Duration = "2h"
    max_cost_usd: Annotated[float, Meta(gt=0, le=1e6, description="dollars, such as 5.0")] | None = None
    max_tokens: (
        Annotated[int, Meta(ge=1, le=10**12, description="a whole number, such as 2000000")] | None
    ) = None
    max_silence: Duration = "30m"
    context_tokens: Annotated[int, Meta(ge=0, le=200_000, description="a whole number from 0 to 200000")] = (
        4000
    )
    # Unset rather than None, so that stored digests of contracts without it still match.
    install: Install | UnsetType = UNSET
    setup: Command | None = None
    setup_timeout: Duration = "20m"
    teardown: Command | None = None
    teardown_timeout: Duration = "2m"
    # Untracked files that each new checkout gets from the user's.
    copy: Words = []
    # Untracked paths that no agent gets, and that stay out of git. The `files` of the checks are added on loading.
    withheld: Words = []
    # Build folders that move from one checkout to the next.
    caches: Words = []
    parallel_checks: Annotated[int, Meta(ge=1, le=64, description="a whole number from 1 to 64")] = 1
    # Additions to the built-in patterns of protected files and of tests.
    protect: Words = []
    test_files: Words = []
    # The variables and the hosts that every child gets in a sandbox.
    pass_env: Words = []
    hosts: Words = []
    # The repository's hooks that are run. Unset means all of GIT_HOOKS.
    git_hooks: Words | UnsetType = UNSET
    # None means that they are detected.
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

    @property
    def outside_git(self) -> list[str]:
        """The patterns of the user's files that git must never store."""
        return [*self.copy, *self.withheld]

    def withheld_paths(self, root: Path) -> list[Path]:
        """List what `withheld` matches in the user's checkout. Does blocking I/O."""
        return [path for pattern in self.withheld for path in root.glob(pattern)]

    @property
    def hooks_to_run(self) -> list[str]:
        return list(GIT_HOOKS) if self.git_hooks is UNSET else self.git_hooks


def find_config(root: Path) -> Path | None:
    """Return the harness.toml in a folder, if there is one, in any letter case as on macOS."""
    if not root.is_dir():
        return None
    return max((path for path in root.iterdir() if path.name.lower() == FILE_NAME), default=None)


def load_config(path: Path) -> ProjectConfig:
    """Read and validate a harness.toml. Raises INVALID_CONFIG. Does blocking I/O."""
    config = toml_file.load(path, ProjectConfig)
    for name, agent in config.agents.items():
        _validate_agent(path, name, agent)
    rules.validate(path, config.policy)
    hosts.validate(path, "hosts", config.hosts)
    _require_inside(path, "copy", config.copy)
    _require_inside(path, "caches", config.caches)
    if config.install:
        _require_patterns(path, "install.inputs", config.install.inputs)
    _require_patterns(path, "protect", config.protect)
    _require_patterns(path, "test_files", config.test_files)
    for name in config.hooks_to_run:
        if name not in GIT_HOOKS:
            fix = f"Choose from {', '.join(GIT_HOOKS)}."
            raise toml_file.invalid(path, "git_hooks", f"cannot hold {name!r}", fix)
    _validate_checks(path, "checks", config.checks)
    _validate_checks(path, "production", config.production)
    _require_inside(path, "withheld", config.withheld)
    for check in (*config.checks.values(), *config.production.values()):
        config.withheld += check.files or []
    return config


def _validate_agent(path: Path, name: str, agent: AgentDefinition) -> None:
    """Validate an [agents.NAME] table, and fill in its host if NAME is that of a built-in agent."""
    key = f"agents.{name}"
    if agent.host == "command" and name.lower() in BUILT_IN_AGENTS and not agent.command:
        agent.host = BUILT_IN_AGENTS[name.lower()].host
    if agent.host in ("command", "acp") and not agent.command:
        fix = 'Add command = ["./my-agent"], or set `host` to "claude", "codex" or "opencode".'
        raise toml_file.invalid(path, f"{key}.command", "is missing", fix)
    if agent.host != "command" and isinstance(agent.command, str):
        fix = 'Write it as a list, such as ["/opt/claude/bin/claude"].'
        raise toml_file.invalid(path, f"{key}.command", "must be a list when `host` is set", fix)
    if agent.mode and agent.host != "acp":
        raise toml_file.invalid(path, f"{key}.mode", 'is only for host = "acp"', "Leave it out.")
    toml_file.require_absolute(path, f"{key}.folders", agent.folders)
    hosts.validate(path, f"{key}.hosts", agent.hosts or [])


def _validate_checks(path: Path, table: str, checks: dict[str, Check]) -> None:
    """Validate the checks of one table, and normalize their `cwd` and `known_failures` in place."""
    if len(checks) > _MAX_CHECKS:
        raise toml_file.invalid(path, table, f"has more than {_MAX_CHECKS:,} checks", "Join some of them.")
    for name, check in checks.items():
        key = f"{table}.{name}"
        check.cwd = str(PurePosixPath(check.cwd.strip()))
        if check.cwd != ".":
            _require_inside(path, f"{key}.cwd", [check.cwd])
        _require_inside(path, f"{key}.reports", check.reports)
        _require_patterns(path, f"{key}.paths", check.paths)
        hosts.validate(path, f"{key}.hosts", check.hosts or [])
        _require_inside(path, f"{key}.files", check.files or [])
        if check.files and not check.hidden:
            fix = "Add `hidden = true`, or list them under `copy`."
            raise toml_file.invalid(path, f"{key}.files", "is only for a hidden check", fix)
        check.known_failures = [test.strip() for test in check.known_failures]
        if check.known_failures:
            _validate_known_failures(path, key, check)
        for needed in check.needs:
            if needed not in checks:
                fix = toml_file.did_you_mean(needed, list(checks))
                raise toml_file.invalid(path, f"{key}.needs", f"holds {needed!r}, which is not a check", fix)
            if checks[needed].hidden:
                fix = "Move what both need to a check that is not hidden."
                raise toml_file.invalid(path, f"{key}.needs", f"holds {needed!r}, which is hidden", fix)
    try:
        graphlib.TopologicalSorter({name: check.needs for name, check in checks.items()}).prepare()
    except graphlib.CycleError as error:
        raise toml_file.cycle(path, error) from None


def _validate_known_failures(path: Path, key: str, check: Check) -> None:
    """Raise unless the known failures can be told from every other way in which the check could fail."""
    if not check.may_list_tests:
        fix = f"Have `run` write a JUnit report to {JUNIT_MARK}, or name its files in `reports`."
        raise toml_file.invalid(path, f"{key}.known_failures", "needs a result for each test", fix)
    hidden = shell_steps.step_hidden_by_tests(shell_steps.split_steps(as_text(check.run)))
    if hidden:
        problem = f"has `{hidden[:80]}` after its tests, where `known_failures` would hide a failure"
        raise toml_file.invalid(path, f"{key}.run", problem, shell_steps.SPLIT_THE_CHECK)


def _require_inside(path: Path, key: str, entries: list[str]) -> None:
    """Raise unless each entry is a path or glob that stays inside the project and out of .git."""
    for entry in map(PurePosixPath, entries):
        is_malformed = "\0" in str(entry) or any("**" in part and part != "**" for part in entry.parts)
        if is_malformed or entry.is_absolute() or not entry.parts or {"..", ".git"} & set(entry.parts):
            fix = 'Give a relative path inside the project, such as "web/build" or "packages/*/build".'
            raise toml_file.invalid(path, key, f"cannot hold {str(entry)!r}", fix)


def _require_patterns(path: Path, key: str, patterns: list[str]) -> None:
    """Raise unless each pattern is a .gitignore pattern that can match a file, and do so quickly."""
    for pattern in patterns:
        if len(re.findall(r"\*+", pattern)) > _MAX_WILDCARDS:
            problem = f"cannot hold {pattern[:80]!r}, which has more than {_MAX_WILDCARDS} wildcards"
            raise toml_file.invalid(path, key, problem, "Write it as several simpler patterns.")
        if not _is_usable_pattern(pattern):
            fix = 'Write it as in .gitignore, from the root, with `/` and no braces: "web/**", "*.sql" or "!docs".'
            raise toml_file.invalid(path, key, f"cannot hold {pattern!r}", fix)


def _is_usable_pattern(pattern: str) -> bool:
    try:
        matcher([pattern])
    except ValueError:
        return False
    # git accepts `..`, Windows separators and braces, but they match nothing that the user meant.
    return ".." not in pattern.split("/") and not re.search(r"\\\w|\{.*,.*\}", pattern)
