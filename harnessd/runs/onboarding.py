"""`hctl init`: writes a project's first harness.toml."""

import itertools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.projects import Initialized
from harnessd.config import template
from harnessd.config.project import FILE_NAME, AgentDefinition, ProjectConfig, find_config
from harnessd.execution import environment
from harnessd.runs.contract import discover_checks
from harnessd.runs.services import Services
from harnessd.runs.starting import summarize_checks


async def initialize(
    services: Services,
    cwd: str,
    agent_command: str | None,
    commands: Sequence[str],
    env: Mapping[str, str],
    *,
    force: bool,
) -> Initialized:
    root = (await services.locate(cwd, env)).root

    def write_config() -> Initialized:
        existing = find_config(root)
        if existing and not force:
            raise HarnessError(
                ErrorCode.CONFLICT,
                f"{existing} already exists.",
                "Edit it, or see what it makes of a task: hctl run --mode dry-run TASK",
            )
        found = discover_checks(root, commands, environment.for_run(env, root))
        config = ProjectConfig(checks=found.checks, setup=found.setup)
        if agent_command:
            config.agent, config.agents = "mine", {"mine": AgentDefinition(command=agent_command)}
        text = template.render(config)
        if existing:
            existing.rename(_backup_name(existing))
        (root / FILE_NAME).write_text(text, encoding="utf-8")
        return Initialized(path=str(root / FILE_NAME), text=text, checks=summarize_checks(config))

    return await services.interactive.run(write_config)


def _backup_name(path: Path) -> str:
    names = (f"{path}.bak{number or ''}" for number in itertools.count())
    return next(name for name in names if not os.path.lexists(name))
