"""`hctl init`: writes a project's first harness.toml, after trying its checks."""

import itertools
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from anyio import to_thread

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.projects import Evidence, Initialized, InitProject, Refusal
from harnessd.config import hosts, subfolders, template
from harnessd.config.project import FILE_NAME, AgentDefinition, ProjectConfig, find_config
from harnessd.execution import environment
from harnessd.execution.sandbox.refusals import SandboxRefused
from harnessd.git.repository import Checkout, Saved
from harnessd.proof.baseline import Baseline
from harnessd.registry.catalog import Catalog
from harnessd.registry.catalogs import Catalogs
from harnessd.runs.commands.creation import summarize_checks
from harnessd.runs.state.base_outcomes import StoredOutcomes
from harnessd.store.database import Store
from harnessd.workflow.freezing import discover_checks
from harnessd.workspace import learned_hosts
from harnessd.workspace.client_env import client_env_for
from harnessd.workspace.workspaces import Workspaces


async def init(
    store: Store, workspaces: Workspaces, catalogs: Catalogs, call: InitProject, say: Callable[[str], None]
) -> Initialized:
    """Detect a project's checks, try them on HEAD, and write its harness.toml."""
    checkout = await workspaces.git_runner.locate(call.cwd, call.env)
    catalog = await to_thread.run_sync(_catalog, catalogs, checkout.root, call.cwd)
    root = checkout.root / catalog.subfolder
    config = await to_thread.run_sync(_draft, catalog, call)
    results: list[Evidence] = []
    refusals: list[Refusal] = []
    problem = None
    if call.trial:
        try:
            tried = subfolders.from_root(config, catalog.subfolder)
            results = await _try_checks(store, workspaces, checkout, tried, call, say)
        except HarnessError as error:
            if error.code != ErrorCode.BLOCKED:
                raise
            problem = error.message
            if isinstance(error, SandboxRefused):
                refusals = error.refusals
    text = template.render(config, results, refusals)
    refusals = list(dict.fromkeys([*refusals, *(each for result in results for each in result.refusals)]))
    learned = await to_thread.run_sync(learned_hosts.load, workspaces.folders, checkout.git_dir)

    def write_config() -> str | None:
        existing = _replaceable(root, call)
        kept = str(existing.rename(_backup_name(existing))) if existing else None
        (root / FILE_NAME).write_text(text, encoding="utf-8")
        return kept

    backup = None if call.dry_run else await to_thread.run_sync(write_config)
    return Initialized(
        path=str(root / FILE_NAME),
        text=text,
        checks=summarize_checks(config.checks),
        evidence=results,
        trial_problem=problem,
        backup=backup,
        refusals=refusals,
        learned_hosts=learned.hosts,
    )


def _catalog(catalogs: Catalogs, root: Path, cwd: str) -> Catalog:
    """A project may get a harness.toml of its own, though a folder above it has one."""
    return replace(catalogs.of(root), subfolder=subfolders.folder_for_init(root, cwd))


def _draft(catalog: Catalog, call: InitProject) -> ProjectConfig:
    _replaceable(catalog.root / catalog.subfolder, call)
    found = discover_checks(catalog, call.checks, environment.for_run(call.env, catalog.root))
    hosts.validate(catalog.root / catalog.subfolder / FILE_NAME, "hosts", call.hosts)
    config = ProjectConfig(
        checks=found.checks,
        install=found.install,
        setup=found.setup,
        caches=found.caches,
        hosts=call.hosts,
        pass_env=call.pass_env,
    )
    for name in call.network:
        if name not in config.checks:
            raise HarnessError(
                ErrorCode.INVALID_PARAMS,
                f"`network` names {name!r}, which is not a check.",
                "Use the names that a trial gives.",
            )
        config.checks[name].network = True
    if call.agent_command:
        config.agent = "mine"
        config.agents = {"mine": AgentDefinition(command=call.agent_command)}
    for name, tests in call.known_failures.items():
        if name not in config.checks or not config.checks[name].may_list_tests:
            raise HarnessError(
                ErrorCode.INVALID_PARAMS,
                f"`known_failures` names {name!r}, which is not a check with a result for each test.",
                "Use the names that a trial gives.",
            )
        config.checks[name].known_failures = tests
    return config


async def _try_checks(
    store: Store,
    workspaces: Workspaces,
    checkout: Checkout,
    config: ProjectConfig,
    call: InitProject,
    say: Callable[[str], None],
) -> list[Evidence]:
    """Run the checks in a clean checkout of HEAD. The outcomes are cached, so the first run need not check its base."""
    git = workspaces.git_runner.at(checkout.root, call.env)
    head = await to_thread.run_sync(git.commit_of, "HEAD")
    if head is None:
        raise HarnessError(ErrorCode.BLOCKED, "The repository has no commits yet.", "Make the first.")
    base = Baseline(
        StoredOutcomes(store, workspaces.clock),
        workspaces,
        Saved(head, await to_thread.run_sync(git.tree_of, head)),
    )
    client_env = await to_thread.run_sync(client_env_for, checkout, call.env)
    say(
        f"Trying {', '.join(config.checks)} in a clean checkout of {head[:8]}. Ctrl-C stops; --no-trial skips this."
    )
    async with workspaces.spec_without_owner(checkout, config, client_env, say, head) as spec:
        await base.obtain(spec, config.checks, fresh=True)
        return await to_thread.run_sync(base.evidence, spec)


def _replaceable(root: Path, call: InitProject) -> Path | None:
    """The harness.toml that is there already, if the client has said that it may be replaced."""
    existing = find_config(root)
    if existing and not call.force:
        raise HarnessError(
            ErrorCode.CONFLICT,
            f"{existing} already exists.",
            "Edit it, or pass --replace, which keeps a backup. To try it: hctl run --dry-run TASK",
        )
    return existing


def _backup_name(path: Path) -> str:
    names = (f"{path}.bak{number or ''}" for number in itertools.count())
    return next(name for name in names if not os.path.lexists(name))
