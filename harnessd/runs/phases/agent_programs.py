"""Where an agent's program is, and what it may reach. This holds for a turn in a run and for one outside any."""

import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from msgspec import structs

from harnessd.config.project import AgentDefinition
from harnessd.execution import environment
from harnessd.execution.isolation import Access
from harnessd.registry.personas import Persona


def access_for(agent: AgentDefinition, persona: Persona | None, env: Mapping[str, str]) -> Access:
    """Return what an agent needs besides its checkout: its provider, its own folders, and its persona's skills."""
    home = environment.home_of(env)
    skill_folders = persona.folders if persona else ()
    return Access(
        has_network=True,
        pass_env=agent.pass_env,
        readable=[Path(folder) for folder in skill_folders],
        writable=[environment.expand_home(folder, home) for folder in agent.folders],
    )


def with_program_located(agent: AgentDefinition, worktree: Path, root: Path) -> AgentDefinition:
    """Point a program such as ./my-agent at the user's checkout, if the worktree lacks it. Does blocking I/O."""
    command = agent.command or ""
    program = command[0] if isinstance(command, list) else re.split(r"[^\w./-]", command, maxsplit=1)[0]
    if os.sep not in program or (worktree / program).exists() or not (root / program).is_file():
        return agent
    if isinstance(command, list):
        return structs.replace(agent, command=[str(root / program), *command[1:]])
    return structs.replace(agent, command=shlex.quote(str(root / program)) + command.removeprefix(program))
