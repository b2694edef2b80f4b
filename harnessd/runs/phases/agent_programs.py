"""Where an agent's program is, and what it may reach. This holds for a turn in a run and for one outside any."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from msgspec import UNSET, structs

from harnessd.config.project import AgentDefinition
from harnessd.execution import environment
from harnessd.execution.sandbox import refusals, scripts
from harnessd.execution.sandbox.policy import Access
from harnessd.registry.personas import Persona
from harnessd.workspace.agents import TurnFailure, TurnResult
from harnessd.workspace.workspace import ChildReport


def access_for(agent: AgentDefinition, persona: Persona | None, env: Mapping[str, str]) -> Access:
    """Return what an agent needs besides its checkout: its program, its own folders, and its persona's skills.

    Its adapter adds its login and its provider. Does blocking I/O.
    """
    home = environment.home_of(env)
    skill_folders = persona.folders if persona else ()
    return Access(
        has_network=agent.hosts is UNSET and agent.host in ("command", "acp"),
        hosts=agent.hosts or (),
        installs=True,
        pass_env=agent.pass_env,
        readable=[*map(Path, skill_folders), *scripts.files_run_by(agent.command or [], home)],
        writable=[environment.expand_home(folder, home) for folder in agent.folders],
    )


def blame_sandbox(result: TurnResult, reports: Sequence[ChildReport]) -> TurnResult:
    """If the sandbox is why an agent's program failed, make that a failure which costs no attempt.

    Does blocking I/O.
    """
    if not result.failure or not reports or result.failure.kind not in ("crash", "network", "auth", "outage"):
        return result
    report = reports[-1]
    if report.excess:
        ending, fix = report.excess
        return replace(result, failure=TurnFailure("outage", f"The agent {ending}.", fix))
    behind = report.refusals_behind(f"{report.last_errors}\n{result.failure.message}")
    found = [refusal for refusal in behind if refusal.key != refusals.NETWORK]
    if not found:
        return result
    message = f"{result.failure.message}\n{refusals.describe(found)}"
    return replace(result, failure=TurnFailure("outage", message, refusals.describe_fix(found)))


def with_program_located(agent: AgentDefinition, worktree: Path, root: Path) -> AgentDefinition:
    """Point a program such as ./my-agent at the user's checkout, if the worktree lacks it. Does blocking I/O."""
    command = agent.command or ""
    program = command[0] if isinstance(command, list) else re.split(r"[^\w./-]", command, maxsplit=1)[0]
    if os.sep not in program or (worktree / program).exists() or not (root / program).is_file():
        return agent
    if isinstance(command, list):
        return structs.replace(agent, command=[str(root / program), *command[1:]])
    return structs.replace(agent, command=shlex.quote(str(root / program)) + command.removeprefix(program))
