"""A project's harness.toml."""

from pathlib import Path, PurePosixPath
from typing import Annotated, Literal

from msgspec import Meta, Struct

from harness_protocol.runs import Mode
from harnessd.config import toml_file
from harnessd.config.values import Command, Duration, Words

FILE_NAME = "harness.toml"
JUNIT_MARK = "{junit}"


class Check(Struct, kw_only=True):
    run: Command
    timeout: Duration = "10m"
    known_failures: Words = []


class AgentDefinition(Struct, kw_only=True):
    """With a `host`, `command` is the program to use in place of the host's usual one."""

    command: Command | None = None
    host: Literal["command", "claude"] = "command"
    model: str | None = None


BUILT_IN_AGENTS = {"claude": AgentDefinition(host="claude")}


class ProjectConfig(Struct, kw_only=True):
    agent: str = "claude"
    workflow: str = "quick"
    mode: Mode = "safe"
    max_attempts: Annotated[int, Meta(ge=1, le=100, description="a whole number from 1 to 100")] = 3
    max_time: Duration = "2h"
    max_cost_usd: Annotated[float, Meta(gt=0, le=1e6, description="dollars, such as 5.0")] | None = None
    setup: Command | None = None
    setup_timeout: Duration = "20m"
    copy: Words = []
    checks: dict[str, Check] = {}
    agents: dict[str, AgentDefinition] = {}


def find_config(root: Path) -> Path | None:
    """The name's letter case counts on Linux as little as it does on macOS."""
    return max((path for path in root.iterdir() if path.name.lower() == FILE_NAME), default=None)


def load_config(path: Path) -> ProjectConfig:
    config = toml_file.load(path, ProjectConfig)
    for name, agent in config.agents.items():
        if agent.host == "command" and name in BUILT_IN_AGENTS and not agent.command:
            agent.host = BUILT_IN_AGENTS[name].host
        if agent.host == "command" and not agent.command:
            fix = 'Add command = ["./my-agent"], or host = "claude".'
            raise toml_file.invalid(path, f"agents.{name}.command", "is missing", fix)
        if agent.host != "command" and isinstance(agent.command, str):
            fix = 'Write it as a list, such as ["/opt/claude/bin/claude"].'
            raise toml_file.invalid(path, f"agents.{name}.command", "must be a list when `host` is set", fix)
    for pattern in map(PurePosixPath, config.copy):
        if pattern.is_absolute() or not pattern.parts or {"..", ".git"} & set(pattern.parts):
            fix = 'Name files inside the project, from its root, such as ".env".'
            raise toml_file.invalid(path, "copy", f"cannot hold {str(pattern)!r}", fix)
    return config
