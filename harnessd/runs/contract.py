"""The contract: all that a run must do and may spend, read from the user's checkout and then frozen."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct, structs

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.redaction import redact
from harness_protocol.runs import Instruction, Mode
from harnessd.config import toml_file
from harnessd.config.detection import Detected, Machine, detect
from harnessd.config.detection.formatters import detect_formatters
from harnessd.config.project import (
    BUILT_IN_AGENTS,
    FILE_NAME,
    AgentDefinition,
    Check,
    ProjectConfig,
    find_config,
    load_config,
)
from harnessd.execution import environment
from harnessd.runs.workflow import Workflow, load_workflow


class Choices(Struct, kw_only=True):
    """What the command line set. It wins over harness.toml, in later revisions and retries too."""

    agent: str | None = None
    workflow: str | None = None
    mode: Mode | None = None
    checks: list[str] = []
    must_pass: list[str] = []


class Contract(Struct, kw_only=True):
    """The task is redacted, as recorded text is. Commands are kept exactly, since they are to be run.

    `instructed_after` is the id of the last phase that began before the latest instruction, or else 0.
    """

    task: str
    revision: int = 1
    config: ProjectConfig
    checks_from: str
    workflow: Workflow
    choices: Choices
    instructions: list[Instruction] = []
    instructed_after: int = 0


def freeze(task: str, root: Path, choices: Choices, env: Mapping[str, str]) -> Contract:
    config, checks_from = read_checks(root, choices.checks, env)
    config_path = str(root / FILE_NAME)
    named_in = "--agent" if choices.agent else config_path
    agent, definition = _agent(config, choices.agent or config.agent, named_in, "agent")
    agents = {agent: definition} | dict(
        _agent(config, name, config_path, "fallback") for name in config.fallback
    )
    config = structs.replace(
        config,
        agent=agent,
        fallback=list(agents)[1:],
        agents=agents,
        formatters=detect_formatters(root) if config.formatters is None else config.formatters,
        workflow=choices.workflow or config.workflow,
        mode=choices.mode or config.mode,
    )
    if choices.must_pass and not any(check.has_reports for check in config.checks.values()):
        raise HarnessError(
            ErrorCode.INVALID_PARAMS,
            "--must-pass needs a result for each test, and no check writes a JUnit report.",
            'Have one write it to {junit}, as in --check "pytest --junitxml={junit}".',
        )
    workflow = load_workflow(config.workflow, root, "--workflow" if choices.workflow else config_path)
    return Contract(
        task=redact(task), config=config, checks_from=checks_from, workflow=workflow, choices=choices
    )


def read_checks(root: Path, commands: Sequence[str], env: Mapping[str, str]) -> tuple[ProjectConfig, str]:
    """The project's config with the checks that apply, and where those come from."""
    path = find_config(root)
    config = load_config(path) if path else ProjectConfig()
    if path and commands:
        return structs.replace(config, checks=_named(commands)), "--check"
    if config.checks:
        return config, FILE_NAME
    found = discover_checks(root, commands, env)
    config = structs.replace(
        config, checks=found.checks, setup=config.setup or found.setup, caches=config.caches or found.caches
    )
    return config, "--check" if commands else "detected"


def discover_checks(root: Path, commands: Sequence[str], env: Mapping[str, str]) -> Detected:
    """The given commands, or else what the project's files suggest."""

    python = environment.python_command(env)
    machine = Machine(python, lambda: environment.has_pytest(python, env), env.get("PATH", ""))
    detected = detect(root, machine)
    if commands:
        # A detected setup is wanted only by commands that use the tool which it sets up.
        tools = {str(check.run).split()[0] for check in detected.checks.values()}
        words = {"npm" if word == "npx" else word for command in commands for word in command.split()}
        return Detected(_named(commands), detected.setup if tools & words else None)
    if not detected.checks:
        raise HarnessError(
            ErrorCode.NO_CHECKS,
            f"No check was found in {root}, so nothing could be proved.",
            'Name one with --check "COMMAND", or add a [checks.tests] table with `run` to harness.toml.',
        )
    return detected


def _named(commands: Sequence[str]) -> dict[str, Check]:
    if not all(command.strip() for command in commands):
        raise HarnessError(
            ErrorCode.INVALID_PARAMS, "A check is empty.", 'Give a command, as in --check "make test".'
        )
    if len(commands) == 1:
        return {"check": Check(run=commands[0])}
    return {f"check-{number}": Check(run=command) for number, command in enumerate(commands, start=1)}


def _agent(config: ProjectConfig, wanted: str, named_in: str, key: str) -> tuple[str, AgentDefinition]:
    wanted = wanted.strip()
    own = {name.lower() for name in config.agents}
    known = {name: agent for name, agent in BUILT_IN_AGENTS.items() if name not in own} | config.agents
    matches = [wanted] if wanted in known else [name for name in known if name.lower() == wanted.lower()]
    if len(matches) != 1:
        fix = f"{toml_file.did_you_mean(wanted, list(known))} Or define it in harness.toml, as [agents.{wanted}]."
        raise toml_file.invalid(named_in, key, f"is {wanted!r}, which is not a known agent", fix)
    return matches[0], known[matches[0]]
