"""Prepares a checkout: gives it its files, and runs its install and `setup` there, with the hosts that they need."""

from dataclasses import replace
from typing import NamedTuple

import anyio
from anyio import to_thread

from harness_protocol.events import digest
from harnessd.config.hosts import LOCALHOST, Address
from harnessd.config.project import ProjectConfig
from harnessd.config.values import Command, Duration
from harnessd.execution import processes
from harnessd.execution.sandbox.policy import Access
from harnessd.git import checkouts
from harnessd.git.copies import Copies
from harnessd.git.repository import Git
from harnessd.workspace import caches, copied_files, learned_hosts, private_git
from harnessd.workspace.learned_hosts import LearnedHosts
from harnessd.workspace.maker import WorkspaceMaker
from harnessd.workspace.spec import WorkspaceSpec
from harnessd.workspace.teardowns import Teardowns
from harnessd.workspace.workspace import Workspace

# Each takes two of the sockets that a sandbox can hand over.
_MAX_OFFERED_PORTS = 100
_MAX_LEARNED_HOSTS = 200


class _Step(NamedTuple):
    """The install or `setup`."""

    name: str
    command: Command
    timeout: Duration


def check_out(
    maker: WorkspaceMaker,
    teardowns: Teardowns,
    spec: WorkspaceSpec,
    workspace: Workspace,
    commit: str,
    cache: caches.BuildCache | None,
) -> Git:
    """Fill a workspace's folder with a commit's files, the caches and the copied files. Does blocking I/O."""
    config = spec.config
    root = spec.checkout.root
    project_git = maker.project_git(spec)
    teardowns.record(spec, workspace, config.teardown, is_temporary=True)
    git = checkouts.add(project_git, workspace.path, root, "--detach", commit)
    if cache and config.caches:
        cache.drop_if_outdated(git, commit)
        cache.bring_in(config.caches)
    copied = checkouts.to_copy(project_git, root, spec.base, config.copy, config.withheld)
    copied_files.copy_in(root, workspace.path, copied)
    private_git.lend(project_git, git, root, Copies(git, copied))
    return git


async def install(
    maker: WorkspaceMaker, teardowns: Teardowns, spec: WorkspaceSpec, workspace: Workspace
) -> None:
    """Run the command of `[install]` in a workspace. It is for the package `installs`. Raises as `set_up` does."""
    settings = spec.config.install
    assert settings, "the caller has looked"
    await _run_step(maker, teardowns, spec, workspace, _Step("install", settings.run, settings.timeout))


async def set_up(
    maker: WorkspaceMaker, teardowns: Teardowns, spec: WorkspaceSpec, workspace: Workspace
) -> None:
    """Run the project's `setup`, if it has one.

    Raises BLOCKED on any failure: nothing can be learned about code in a broken environment.
    """
    config = spec.config
    if config.setup:
        await _run_step(maker, teardowns, spec, workspace, _Step("setup", config.setup, config.setup_timeout))
    elif not config.install:
        # What an earlier `setup` needed is allowed no longer.
        await to_thread.run_sync(maker.folders.learned_hosts(spec.checkout.git_dir).unlink, True)


async def _run_step(
    maker: WorkspaceMaker, teardowns: Teardowns, spec: WorkspaceSpec, workspace: Workspace, step: _Step
) -> None:
    """Run the install or `setup`. If it lacked a host that can be learned, it runs once more."""
    finished = await workspace.run_setup(*step)
    diagnosis = finished.report.diagnosis
    # An attempt on a port of this machine leaves no trace, so any failure may be one.
    if diagnosis and diagnosis.policy.network == "hosts" and (finished.status or diagnosis.refused_hosts):
        learned = await _learn_hosts(maker, teardowns, spec)
        if not set(learned) <= set(diagnosis.policy.hosts):
            if step.name == "setup":
                await teardowns.run(workspace.path, workspace.env)
            finished = await workspace.run_setup(*step)
    if finished.status != 0:
        raise await to_thread.run_sync(workspace.describe_failed_setup, step.name, step.command, finished)


def _steps(config: ProjectConfig) -> list[_Step]:
    steps = []
    if config.install:
        steps.append(_Step("install", config.install.run, config.install.timeout))
    if config.setup:
        steps.append(_Step("setup", config.setup, config.setup_timeout))
    return steps


async def _learn_hosts(maker: WorkspaceMaker, teardowns: Teardowns, spec: WorkspaceSpec) -> list[str]:
    """Return the hosts that the install and `setup` reach on the user's own commit. learned_hosts.py explains it."""
    git_dir = spec.checkout.git_dir
    users_git = maker.git_runner.at(spec.checkout.root, spec.client_env.env)
    agents_branches = await maker.listener.branches_of_owners(git_dir)
    commit = await to_thread.run_sync(
        learned_hosts.first_of_users_own, users_git, [spec.base, "HEAD"], agents_branches
    )
    async with maker.locks.hold(maker.folders.learned_hosts(git_dir)):
        known = await to_thread.run_sync(learned_hosts.load, maker.folders, git_dir)
        source = digest([commit, *(step.command for step in _steps(spec.config))])
        if commit is None or known.source == source:
            return known.hosts
        reached, has_passed = await _watch_setup(maker, teardowns, spec, commit)
        learned = LearnedHosts(source, reached)
        if not has_passed:
            learned = LearnedHosts(hosts=sorted({*known.hosts, *reached}))
        await to_thread.run_sync(learned_hosts.save, maker.folders, git_dir, learned)
    if spec.owner and not set(learned.hosts) <= set(known.hosts):
        await maker.listener.hosts_learned(spec.owner, learned.hosts, commit)
    return learned.hosts


async def _watch_setup(
    maker: WorkspaceMaker, teardowns: Teardowns, spec: WorkspaceSpec, commit: str
) -> tuple[list[str], bool]:
    """Run both from nothing, with every host allowed. Return those that they reached, and whether they passed."""
    reached: set[str] = set()

    async def note_host(address: Address, is_allowed: bool) -> bool:
        if len(reached) < _MAX_LEARNED_HOSTS:
            reached.add(address.entry)
        return True

    folder, home = maker.folders.checkout_for_learning(spec.checkout.git_dir)
    ports = await to_thread.run_sync(processes.listening_ports)
    local_servers = [Address(LOCALHOST, port).entry for port in ports[:_MAX_OFFERED_PORTS]]
    workspace = replace(
        await maker.in_folder(spec, folder, 0, "learning-"), private_home=home, gets_downloads=False
    )
    # The checkout whose `setup` was refused still holds its own number, and perhaps what it started.
    workspace = workspace.with_variables(HARNESS_SLOT=str(2 * maker.slots.size + spec.slot))
    watched = replace(workspace.with_access(Access(hosts=local_servers)), judge_host=note_host)
    try:
        await to_thread.run_sync(checkouts.delete, home)
        await to_thread.run_sync(check_out, maker, teardowns, spec, workspace, commit, None)
        for step in _steps(spec.config):
            finished = await watched.run_setup(*step)
            if finished.status != 0:
                break
    finally:
        with anyio.CancelScope(shield=True):
            await teardowns.run(folder, workspace.env, more_hosts=sorted(reached))
            await teardowns.release(folder, workspace.env)
            await to_thread.run_sync(checkouts.delete, home)
    return sorted(reached), finished.status == 0
