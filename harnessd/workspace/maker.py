"""Makes a `Workspace` in a folder: its environment, its sandbox's terms, its home and its logs."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Protocol

from anyio import to_thread

from harnessd.clock import Clock
from harnessd.config.project import Install
from harnessd.config.settings import SettingsFile
from harnessd.config.values import as_text
from harnessd.execution import environment
from harnessd.execution.children import Children
from harnessd.execution.runtimes import Role, Runtime, RuntimeOpener
from harnessd.execution.sandbox import registries
from harnessd.execution.sandbox.policy import Access
from harnessd.git.repository import Checkout, Git
from harnessd.git.runner import GitRunner
from harnessd.work.pools import Pool
from harnessd.work.waiting import KeyedLocks
from harnessd.workspace import learned_hosts
from harnessd.workspace.client_env import ClientEnvStore
from harnessd.workspace.folders import Folders
from harnessd.workspace.spec import WorkspaceSpec
from harnessd.workspace.workspace import ChildReport, Workspace


class WorkspaceListener(Protocol):
    """Hears what happens in the workspaces that have an owner."""

    async def child_finished(self, owner: str, report: ChildReport) -> None: ...

    async def teardown_failed(self, owner: str, problem: str) -> None: ...

    async def hosts_learned(self, owner: str, hosts: Sequence[str], commit: str) -> None: ...

    async def approved_hosts(self, git_dir: Path) -> Sequence[str]:
        """List the hosts that a person has allowed in a repository for good."""
        ...

    async def branches_of_owners(self, git_dir: Path) -> Collection[str]:
        """Name the branches of a repository that hold agents' work."""
        ...


@dataclass(frozen=True, kw_only=True)
class WorkspaceMaker:
    """Makes workspaces in folders that it neither prepares nor removes. `Workspaces` adds checkouts to it."""

    clock: Clock
    folders: Folders
    env_store: ClientEnvStore
    git_runner: GitRunner
    children: Children
    slots: Pool
    # For the checks and hooks of what is landing, which must not wait for a slot that an agent holds.
    landing_slots: Pool
    settings_file: SettingsFile
    runtime_opener: RuntimeOpener
    listener: WorkspaceListener
    on_log_write: Callable[[], object]
    locks: KeyedLocks = field(default_factory=KeyedLocks)

    def project_git(self, spec: WorkspaceSpec) -> Git:
        """Return git in the project's common directory, with the client's environment."""
        return self.git_runner.at(spec.checkout.git_dir, spec.client_env.env)

    async def open_runtime(self, role: Role, env: Mapping[str, str]) -> Runtime:
        """Return the runtime that config.toml names for agents or for checks. Raises BLOCKED if it is unavailable."""

        def open_runtime() -> Runtime:
            return self.runtime_opener(role, self.settings_file.current().runtime, env)

        return await to_thread.run_sync(open_runtime, abandon_on_cancel=True)

    async def in_folder(
        self, spec: WorkspaceSpec, folder: Path, lane: int | None = None, log_prefix: str = ""
    ) -> Workspace:
        """Make a workspace in a folder, which is left as it is. Checks hold a `lane`, and agents none."""
        # A slot has two numbers, since the base is checked while the agent works.
        if lane is None:
            slot_number = 2 * spec.slot
            private_home = await to_thread.run_sync(self.folders.agent_home, str(spec.owner))
        else:
            slot_number = 2 * spec.slot + 1
            private_home = self.folders.lane_home(spec.checkout.git_dir, lane)
        env = environment.in_checkout(spec.client_env.env, folder, spec.client_env.checkouts)
        if spec.config.install and folder != spec.checkout.root:
            env |= _without_hard_links(spec.config.install)
        approved = await self.listener.approved_hosts(spec.checkout.git_dir)
        withheld = []
        # A person's own checks run where those files are.
        if spec.config.withheld and folder != spec.checkout.root:
            withheld = await to_thread.run_sync(spec.config.withheld_paths, spec.checkout.root)
        return self.make(
            path=folder,
            git_dir=spec.checkout.git_dir,
            env={**env, **spec.variables, "HARNESS_SLOT": str(slot_number)},
            runtime=spec.runtime,
            access=Access(pass_env=spec.config.pass_env, hosts=spec.config.hosts, hidden=withheld),
            find_registries=partial(self.find_registries, spec.checkout, spec.client_env.env, approved),
            private_home=private_home,
            log_folder=spec.log_folder,
            log_prefix=log_prefix,
            owner=spec.owner,
        )

    def find_registries(
        self, checkout: Checkout, env: Mapping[str, str], approved: Sequence[str]
    ) -> list[str]:
        """List a project's own hosts: its tools' registries, those that `setup` needs, and the `approved` ones.

        Does blocking I/O.
        """
        root = checkout.root
        if self.folders.holds(root):
            # The client is in a worktree of ours, where an agent may have written the tools' settings.
            root = checkout.git_dir.parent
        configured = registries.configured(root, env)
        return [*configured, *learned_hosts.load(self.folders, checkout.git_dir).hosts, *approved]

    def make(
        self,
        *,
        path: Path,
        git_dir: Path,
        env: Mapping[str, str],
        runtime: Runtime,
        access: Access,
        find_registries: Callable[[], Sequence[str]] = tuple,
        private_home: Path,
        log_folder: Path,
        log_prefix: str = "",
        owner: str | None = None,
    ) -> Workspace:
        """Make a workspace from its bare facts. Every workspace is made here."""

        async def report_child(report: ChildReport) -> None:
            if owner:
                await self.listener.child_finished(owner, report)

        return Workspace(
            path=path,
            git_dir=git_dir,
            users_git=self.git_runner.at(git_dir, env),
            env=env,
            runtime=runtime,
            access=access,
            find_registries=find_registries,
            private_home=private_home,
            owner=owner,
            log_folder=log_folder,
            log_prefix=log_prefix,
            children=self.children,
            clock=self.clock,
            on_log_write=self.on_log_write,
            on_child_finished=report_child,
        )


def _without_hard_links(install: Install) -> dict[str, str]:
    """Return the variables that make uv and pnpm copy from their stores. To edit a hard link would alter those."""
    variables = {"UV_LINK_MODE": "copy"}
    # npm would complain of them.
    if "pnpm" in as_text(install.run):
        for program in ("npm", "pnpm"):
            variables[f"{program}_config_package_import_method"] = "clone-or-copy"
    return variables
