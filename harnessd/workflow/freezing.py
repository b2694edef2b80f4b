"""Makes a contract from the user's checkout and the command line. It does blocking I/O."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from msgspec import UNSET, structs

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.redaction import redact
from harnessd.config import runner_names, subfolders
from harnessd.config.detection import Detected, Machine, detect
from harnessd.config.detection.formatters import detect_formatters
from harnessd.config.project import BUILT_IN_AGENTS, FILE_NAME, Check, ProjectConfig, find_config
from harnessd.config.values import in_folder
from harnessd.execution import check_scripts, environment
from harnessd.git import hooks
from harnessd.git.repository import Git
from harnessd.registry import choosing
from harnessd.registry.catalog import Catalog
from harnessd.registry.choosing import NamedAgent, ResolvedAgent
from harnessd.workflow import loader
from harnessd.workflow.contract import AgentChoice, Choices, Contract
from harnessd.workflow.definition import Workflow
from harnessd.workflow.plan_gate import with_plan_gate


def freeze(task: str, catalog: Catalog, choices: Choices, env: Mapping[str, str]) -> Contract:
    """Make the contract of a new run, which later edits of the checkout then cannot change."""
    # A retry or a reload knows the project's folder from its choices, and a new run from its catalog.
    if choices.subfolder != subfolders.ROOT:
        catalog = replace(catalog, subfolder=choices.subfolder)
    choices = structs.replace(choices, subfolder=catalog.subfolder)
    folder = catalog.root / catalog.subfolder
    config_path = str(folder / FILE_NAME)
    config, checks_from = read_checks(catalog, choices.checks, env)
    if config.formatters is None:
        config.formatters = [in_folder(catalog.subfolder, command) for command in detect_formatters(folder)]
    workflow_name = choices.workflow or config.workflow
    found = loader.find(workflow_name, catalog, "--workflow" if choices.workflow else config_path)
    workflow = loader.load(found.path, config.review)
    if not _wants_second_reader(catalog, config, workflow, choices):
        workflow = workflow.without_second_reader()
    if "plan" in choices.gates:
        workflow = with_plan_gate(workflow)
    if not config.production:
        # With nothing to run, only a person can say that production is sound.
        for name in workflow.production_phases:
            workflow.phases[name].gates = ["approval"]
    agent_by_phase, resolved_agents = _choose_agents(catalog, config, workflow, choices)
    fallback = [
        choosing.find_agent(catalog, config, name, config_path, "fallback") for name in config.fallback
    ]
    config = structs.replace(
        config,
        agent=resolved_agents[0].name,
        fallback=list(
            dict.fromkeys(resolved.name for resolved in fallback if resolved.name != resolved_agents[0].name)
        ),
        agents={resolved.name: resolved.program for resolved in (*resolved_agents, *fallback)},
        workflow=workflow_name,
        mode=choices.mode or config.mode,
        max_attempts=choices.max_attempts or config.max_attempts,
    )
    if choices.must_pass and not any(_lists_tests(check, catalog.root) for check in config.checks.values()):
        raise HarnessError(
            ErrorCode.INVALID_PARAMS,
            "--must-pass needs a result for each test, and no check starts a known runner or writes a JUnit report.",
            'Have one write it to {junit}, as in --check "ctest --output-junit {junit}".',
        )
    return Contract(
        task=redact(task),
        config=config,
        checks_from=checks_from,
        workflow=workflow,
        choices=choices,
        agent_by_phase=agent_by_phase,
        personas={
            resolved.name: resolved.persona for resolved in (*resolved_agents, *fallback) if resolved.persona
        },
    )


def has_pre_commit(config: ProjectConfig, users_git: Git) -> bool:
    """Return whether a run is to pass the pre-commit hook of the user's checkout."""
    return "pre-commit" in config.hooks_to_run and hooks.find(users_git, "pre-commit") is not None


def _lists_tests(check: Check, root: Path) -> bool:
    """Return whether a check will give a result for each test, going by the scripts that it calls."""
    script = "\n".join(step.text for step in check_scripts.steps_behind(check, root))
    return check.has_reports or bool(runner_names.toolchains_in(script))


def _wants_second_reader(
    catalog: Catalog, config: ProjectConfig, workflow: Workflow, choices: Choices
) -> bool:
    """By default only the built-in agents get one, since a `command` agent may be a script that can judge nothing."""
    if choices.judge is not None:
        return choices.judge
    if config.judge is not UNSET:
        return config.judge
    _, [author, *_] = _choose_agents(catalog, config, workflow.without_second_reader(), choices)
    return author.program.host in BUILT_IN_AGENTS


def _choose_agents(
    catalog: Catalog, config: ProjectConfig, workflow: Workflow, choices: Choices
) -> tuple[dict[str, AgentChoice], list[ResolvedAgent]]:
    """Who takes each phase, and those agents in the same order. The first begins the work."""
    phases = workflow.agent_phases()
    known = choosing.all_profiles(catalog, config, choices.profile)
    agent_by_phase, resolved_agents = {}, []
    for phase in phases:
        choice = choosing.for_phase(known, config, phase, phases[0])
        if choices.agent:
            choice = NamedAgent(choices.agent, None, "", "--agent")
        own = workflow.phase(phase)
        # An agent that a phase names is there to differ from the author, whoever that is.
        if own.agent:
            choice = NamedAgent(own.agent, own.model, "", f"The phase {phase}")
        elif choices.model:
            choice = replace(choice, model=choices.model)
        elif own.model and not choices.agent:
            choice = replace(choice, model=own.model)
        named_in = choice.named_in
        if named_in == FILE_NAME:
            named_in = str(catalog.root / catalog.subfolder / FILE_NAME)
        resolved_agents.append(choosing.find_agent(catalog, config, choice.agent, named_in))
        agent_by_phase[phase] = AgentChoice(resolved_agents[-1].name, choice.model)
    return agent_by_phase, resolved_agents


def read_checks(
    catalog: Catalog, commands: Sequence[str], env: Mapping[str, str]
) -> tuple[ProjectConfig, str]:
    """The project's config with the checks that apply, and where those come from."""
    config = catalog.config()
    if config.checks and not commands:
        return config, FILE_NAME
    if commands and find_config(catalog.root / catalog.subfolder):
        found = Detected(_as_checks(commands))
    else:
        found = discover_checks(catalog, commands, env)
    own = ProjectConfig(checks=found.checks, install=found.install, setup=found.setup, caches=found.caches)
    own = subfolders.from_root(own, catalog.subfolder)
    config = structs.replace(config, checks=own.checks, caches=config.caches or own.caches)
    if not config.install and not config.setup:
        config = structs.replace(config, install=own.install, setup=own.setup)
    return config, "--check" if commands else "detected"


def discover_checks(catalog: Catalog, commands: Sequence[str], env: Mapping[str, str]) -> Detected:
    """The given commands, or else what the project's files suggest. Paths are from the project's folder."""
    root = catalog.root / catalog.subfolder
    python = environment.python_command(env)
    has_pytest = cache(lambda: environment.can_import(python, "pytest", env))
    has_pip = cache(lambda: environment.can_import(python, "pip", env))
    machine = Machine(python, has_pytest, env.get("PATH", ""), has_pip)
    detected = detect(root, machine, catalog.committed_files(root))
    if commands:
        # A detected install or setup is wanted only by commands that use the tool which it sets up.
        tools = {str(check.run).split()[0] for check in detected.checks.values()}
        words = {"npm" if word == "npx" else word for command in commands for word in command.split()}
        if tools & words:
            return Detected(_as_checks(commands), detected.setup, install=detected.install)
        return Detected(_as_checks(commands))
    if not detected.checks:
        raise HarnessError(
            ErrorCode.NO_CHECKS,
            f"No check was found in {root}, so nothing could be proved.",
            'Name one with --check "COMMAND", or add a [checks.tests] table with `run` to harness.toml.',
        )
    return detected


def _as_checks(commands: Sequence[str]) -> dict[str, Check]:
    """Checks for the commands of --check."""
    if not all(command.strip() for command in commands):
        raise HarnessError(
            ErrorCode.INVALID_PARAMS, "A check is empty.", 'Give a command, as in --check "make test".'
        )
    if len(commands) == 1:
        return {"check": Check(run=commands[0])}
    return {f"check-{number}": Check(run=command) for number, command in enumerate(commands, start=1)}
