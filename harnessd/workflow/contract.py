"""The contract: all that a run must do and may spend, read from the user's checkout and then frozen."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

from msgspec import Struct, structs

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.redaction import redact
from harness_protocol.remotes import Issue
from harness_protocol.runs import Instruction, Mode
from harnessd.config import subfolders
from harnessd.config.detection import Detected, Machine, detect
from harnessd.config.detection.formatters import detect_formatters
from harnessd.config.project import FILE_NAME, Check, ProjectConfig, find_config
from harnessd.config.values import in_folder
from harnessd.execution import environment
from harnessd.registry import casting
from harnessd.registry.casting import Choice, Player
from harnessd.registry.catalog import Catalog
from harnessd.registry.personas import Persona
from harnessd.workflow import loader
from harnessd.workflow.definition import Workflow


class Choices(Struct, kw_only=True):
    """What the command line set. It wins over harness.toml, in later revisions and retries too.

    `subfolder` is where the project lies in its repository, as found from where the command was typed.
    """

    agent: str | None = None
    workflow: str | None = None
    mode: Mode | None = None
    checks: list[str] = []
    must_pass: list[str] = []
    profile: str | None = None
    subfolder: str = subfolders.ROOT


class AgentChoice(Struct):
    agent: str
    model: str | None = None


class Ticket(Struct, kw_only=True):
    """An issue as it was when its run started. `text` is a stranger's: it is shown to agents, and nothing more.

    `states` holds the tracker's own id for each stage to which the issue may be moved.
    `host` is the GitHub server that it is on.
    """

    issue: Issue
    id: str
    host: str = ""
    text: str
    states: dict[str, str] = {}
    warnings: list[str] = []

    @property
    def task(self) -> str:
        return f"{self.issue.key}: {self.issue.title}"


class Contract(Struct, kw_only=True):
    """The task is redacted, as recorded text is. Commands are kept exactly, since they are to be run.

    `instructed_after` is the id of the last phase that began before the latest instruction, or else 0.
    If it `is_bare`, the agent is told the task and nothing else, as it would be with no harness.
    """

    task: str
    revision: int = 1
    config: ProjectConfig
    checks_from: str
    workflow: Workflow
    choices: Choices
    instructions: list[Instruction] = []
    instructed_after: int = 0
    cast: dict[str, AgentChoice] = {}
    personas: dict[str, Persona] = {}
    ticket: Ticket | None = None
    is_bare: bool = False

    def casting(self, phase: str) -> AgentChoice:
        return self.cast.get(phase) or AgentChoice(self.config.agent)

    @property
    def model(self) -> str | None:
        """That of whoever begins the work, unless it is left to their host."""
        casting = self.casting(self.workflow.agent_phases()[0])
        return casting.model or self.config.agents[casting.agent].model


def freeze(task: str, catalog: Catalog, choices: Choices, env: Mapping[str, str]) -> Contract:
    # A retry or a reload knows the project's folder from its choices, and a new run from its catalog.
    if choices.subfolder != subfolders.ROOT:
        catalog = replace(catalog, subfolder=choices.subfolder)
    choices = structs.replace(choices, subfolder=catalog.subfolder)
    folder = catalog.root / catalog.subfolder
    config_path = str(folder / FILE_NAME)
    config, checks_from = read_checks(catalog, choices.checks, env)
    if config.formatters is None:
        config.formatters = [in_folder(catalog.subfolder, each) for each in detect_formatters(folder)]
    workflow_name = choices.workflow or config.workflow
    found = loader.find(workflow_name, catalog, "--workflow" if choices.workflow else config_path)
    workflow = loader.load(found.path, config.review)
    for phase in (workflow.phases[name] for name in workflow.of_kind("production")):
        # With nothing to run, only a person can say that production is sound.
        phase.gates = phase.gates if config.production else ["approval"]
    cast, players = _cast(catalog, config, workflow, choices)
    fallback = [casting.player(catalog, config, name, config_path, "fallback") for name in config.fallback]
    config = structs.replace(
        config,
        agent=players[0].name,
        fallback=list(dict.fromkeys(player.name for player in fallback if player.name != players[0].name)),
        agents={player.name: player.program for player in (*players, *fallback)},
        workflow=workflow_name,
        mode=choices.mode or config.mode,
    )
    if choices.must_pass and not any(check.has_reports for check in config.checks.values()):
        raise HarnessError(
            ErrorCode.INVALID_PARAMS,
            "--must-pass needs a result for each test, and no check writes a JUnit report.",
            'Have one write it to {junit}, as in --check "pytest --junitxml={junit}".',
        )
    return Contract(
        task=redact(task),
        config=config,
        checks_from=checks_from,
        workflow=workflow,
        choices=choices,
        cast=cast,
        personas={player.name: player.persona for player in (*players, *fallback) if player.persona},
    )


def _cast(
    catalog: Catalog, config: ProjectConfig, workflow: Workflow, choices: Choices
) -> tuple[dict[str, AgentChoice], list[Player]]:
    """Who takes each phase. The first player begins the work."""
    phases = workflow.agent_phases()
    known = casting.all_profiles(catalog, config, choices.profile)
    cast, players = {}, []
    for phase in phases:
        choice = casting.for_phase(known, config, phase, phases[0])
        choice = Choice(choices.agent, None, "", "--agent") if choices.agent else choice
        # An agent that a phase names is there to differ from the author, whoever that is.
        if (own := workflow.phase(phase)).agent:
            choice = Choice(own.agent, own.model, "", f"The phase {phase}")
        elif own.model and not choices.agent:
            choice = replace(choice, model=own.model)
        named_in = choice.named_in
        if named_in == FILE_NAME:
            named_in = str(catalog.root / catalog.subfolder / FILE_NAME)
        players.append(casting.player(catalog, config, choice.agent, named_in))
        cast[phase] = AgentChoice(players[-1].name, choice.model)
    return cast, players


def read_checks(
    catalog: Catalog, commands: Sequence[str], env: Mapping[str, str]
) -> tuple[ProjectConfig, str]:
    """The project's config with the checks that apply, and where those come from."""
    config = catalog.config()
    if config.checks and not commands:
        return config, FILE_NAME
    if commands and find_config(catalog.root / catalog.subfolder):
        found = Detected(_named(commands))
    else:
        found = discover_checks(catalog, commands, env)
    own = ProjectConfig(checks=found.checks, setup=found.setup, caches=found.caches)
    own = subfolders.from_root(own, catalog.subfolder)
    config = structs.replace(
        config, checks=own.checks, setup=config.setup or own.setup, caches=config.caches or own.caches
    )
    return config, "--check" if commands else "detected"


def discover_checks(catalog: Catalog, commands: Sequence[str], env: Mapping[str, str]) -> Detected:
    """The given commands, or else what the project's files suggest. Paths are from the project's folder."""
    root = catalog.root / catalog.subfolder
    python = environment.python_command(env)
    has_pytest = cache(lambda: environment.has_pytest(python, env))
    detected = detect(root, Machine(python, has_pytest, env.get("PATH", "")), catalog.committed_files(root))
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
