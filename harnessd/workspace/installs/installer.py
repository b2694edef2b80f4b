"""Gives each checkout its install: a copy of a kept one if that fits its tree, and otherwise one of its own."""

import json
import logging
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import anyio
import msgspec
from anyio import to_thread
from msgspec import Struct

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.paths import make_private_folder
from harnessd.config.patterns import matcher
from harnessd.config.project import Install
from harnessd.config.values import as_text
from harnessd.execution.sandbox.policy import Access
from harnessd.git import worktree_links
from harnessd.git.repository import Git
from harnessd.work.waiting import Signal
from harnessd.workspace import learned_hosts, preparation
from harnessd.workspace.folders import read_file
from harnessd.workspace.installs import fit, homes, kept, keys, making, relocation, trees
from harnessd.workspace.installs.kept import KeptInstall
from harnessd.workspace.installs.relocation import CannotBeKept
from harnessd.workspace.maker import WorkspaceMaker
from harnessd.workspace.spec import WorkspaceSpec
from harnessd.workspace.teardowns import Teardowns
from harnessd.workspace.workspace import Workspace

_log = logging.getLogger(__name__)

# In a worktree's entry in the repository, so that it goes with the worktree.
_RECORD = "harnessd-install.json"


class _WorktreeRecord(Struct):
    """What was last installed in a worktree."""

    key: str
    tree: str
    added: list[str]


@dataclass(frozen=True)
class _Loan:
    """A copy whose files are in a checkout."""

    install: KeptInstall
    copy: Path


class Installer:
    """The part of the daemon that installs a project's dependencies in its checkouts."""

    def __init__(self, maker: WorkspaceMaker, teardowns: Teardowns) -> None:
        self._maker = maker
        self._teardowns = teardowns
        self._folders = maker.folders
        # Those that have been used since their spares were last made, and the clean checkouts that have a copy of each.
        self._wanting_spares: dict[Path, KeptInstall] = {}
        self._loans: list[_Loan] = []
        self._changed = Signal()

    @asynccontextmanager
    async def in_clean_checkout(
        self, spec: WorkspaceSpec, workspace: Workspace, commit: str
    ) -> AsyncIterator[None]:
        """Install in a clean checkout of a commit, for the length of a block. Raises BLOCKED if that fails."""
        install = spec.config.install
        if not install:
            yield
            return
        key = await to_thread.run_sync(keys.key_for, spec, install, self._maker.project_git(spec))
        loan = await self._lend(spec, install, key, workspace, commit)
        if loan is None:
            added = await self._install_afresh(spec, workspace)
            try:
                yield
            finally:
                with anyio.CancelScope(shield=True), suppress(OSError):
                    installs = self._folders.installs(spec.checkout.git_dir)
                    await to_thread.run_sync(_throw_away, workspace.path, added, installs)
                self._changed.fire()
            return
        self._loans.append(loan)
        try:
            if await _must_build_while_it_can(install, workspace):
                await preparation.install(self._maker, self._teardowns, spec, workspace)
            yield
        finally:
            with anyio.CancelScope(shield=True):
                await to_thread.run_sync(_take_back, loan, workspace)
            self._loans.remove(loan)
            self._want_spares(loan.install)

    async def is_due(self, spec: WorkspaceSpec, worktree: Git, tree: str) -> bool:
        """Return whether a worktree lacks its install, or has one of other inputs or another toolchain."""

        def is_installed(install: Install) -> bool:
            record = _intact_record(worktree)
            project_git = self._maker.project_git(spec)
            if record is None or record.key != keys.key_for(spec, install, project_git):
                return False
            return _has_same_inputs(project_git, install, record.tree, tree)

        install = spec.config.install
        return bool(install and not await to_thread.run_sync(is_installed, install))

    async def in_worktree(self, spec: WorkspaceSpec, workspace: Workspace, worktree: Git, tree: str) -> None:
        """Install in a worktree whose files are `tree`. Raises BLOCKED if that fails."""
        install = spec.config.install
        assert install, "it is due only if there is one"
        key = await to_thread.run_sync(keys.key_for, spec, install, self._maker.project_git(spec))
        earlier = await to_thread.run_sync(_intact_record, worktree)
        record_file = await to_thread.run_sync(lambda: worktree.git_dir() / _RECORD)
        await anyio.Path(record_file).unlink(missing_ok=True)
        # The tool itself knows best how to bring an earlier install up to date.
        loan = None if earlier else await self._lend(spec, install, key, workspace, tree)
        if loan:
            added = loan.install.manifest.added
            await to_thread.run_sync(kept.discard, loan.copy)
            self._want_spares(loan.install)
        else:
            added = await self._install_afresh(spec, workspace, earlier.added if earlier else [])
        record = json.dumps(msgspec.to_builtins(_WorktreeRecord(key, tree, added))).encode()
        await to_thread.run_sync(worktree_links.replace_file, record_file, record)

    async def keep_spares(self) -> None:
        """Make and restore spare copies, and hold all that is kept within its limit, until the daemon stops."""
        while True:
            changed = self._changed.upcoming()
            try:
                while await self._make_next_spare():
                    pass
                await to_thread.run_sync(kept.empty_trash, self._folders, abandon_on_cancel=True)
            except OSError as error:
                _log.warning("spare_install_not_made", exc_info=error)
                self._wanting_spares.clear()
            await changed.wait()

    async def _make_next_spare(self) -> bool:
        """Make one spare copy if any is wanted, and return whether more may be."""
        allowed = await to_thread.run_sync(kept.trim, self._folders, await self._limit_bytes())
        if not self._wanting_spares:
            return False
        _, install = self._wanting_spares.popitem()
        # A clean checkout will give its copy back, and to restore that is far cheaper than to make another.
        on_loan = min(1, len([loan for loan in self._loans if loan.install.folder == install.folder]))

        def make_spare() -> bool:
            ready = len(install.copies("ready"))
            wanted = allowed.get(install.folder, 0)
            if not install.copies("used"):
                wanted -= on_loan
            if ready >= wanted or not kept.has_room_for_copy(install):
                return False
            install.put(install.make_copy(), "ready")
            return True

        async with self._maker.locks.hold(install.folder):
            if await to_thread.run_sync(make_spare):
                self._wanting_spares[install.folder] = install
        return True

    def _want_spares(self, install: KeptInstall) -> None:
        self._wanting_spares[install.folder] = install
        self._changed.fire()

    async def _limit_bytes(self) -> int:
        settings = await to_thread.run_sync(self._maker.settings_file.current)
        return int(settings.caches.installs_mb * 1e6)

    async def _lend(
        self, spec: WorkspaceSpec, install: Install, key: str, workspace: Workspace, tree: str
    ) -> _Loan | None:
        """Move a copy into a checkout, if a kept install fits its tree or one can be made that does."""
        try:
            found = await self._find_or_make(spec, install, key, tree)
            if found is None:
                return None
            if found.manifest.problem:
                raise CannotBeKept(found.manifest.problem)
            copy = await to_thread.run_sync(found.claim, "ready")
            if copy is None:
                # A spare that is being made will be ready sooner than a new one.
                async with self._maker.locks.hold(found.folder):
                    copy = await to_thread.run_sync(lambda: found.claim("ready") or found.make_copy())
            with anyio.CancelScope(shield=True):
                await to_thread.run_sync(_move_in, found, copy, workspace)
        except (CannotBeKept, OSError) as reason:
            async with workspace.open_log("install-not-kept") as log:
                log.line(f"This checkout installs for itself, since no install could be kept: {reason}.")
            return None
        return _Loan(found, copy)

    async def _find_or_make(
        self, spec: WorkspaceSpec, install: Install, key: str, tree: str
    ) -> KeptInstall | None:
        git_dir = spec.checkout.git_dir
        git = self._maker.project_git(spec)

        def find(wanted: str) -> KeptInstall | None:
            for each in kept.find(self._folders, git_dir, key):
                if _fits(git, install, each, wanted):
                    each.mark_used()
                    return each
            return None

        limit_bytes = await self._limit_bytes()
        if not limit_bytes:
            return None
        found = await to_thread.run_sync(find, tree)
        if found:
            return found
        users_git = self._maker.git_runner.at(spec.checkout.root, spec.client_env.env)
        agents_branches = await self._maker.listener.branches_of_owners(git_dir)

        def commit_to_install() -> str | None:
            commits = filter(None, map(users_git.commit_of, [spec.base, "HEAD"]))
            alike = [commit for commit in commits if _has_same_inputs(git, install, commit, tree)]
            commit = learned_hosts.first_of_users_own(users_git, alike, agents_branches)
            return None if commit is None or find(commit) else commit

        # Of many runs that start together, one installs.
        async with self._maker.locks.hold(self._folders.installs(git_dir)):
            commit = await to_thread.run_sync(commit_to_install)
            if commit:
                try:
                    await making.make(self._maker, self._teardowns, spec, key, commit, limit_bytes)
                except HarnessError as error:
                    # Another tree may hold the fix.
                    is_same_tree = await to_thread.run_sync(_changes, git, commit, tree) == {}
                    if is_same_tree or error.code != ErrorCode.BLOCKED:
                        raise
                finally:
                    self._changed.fire()
            return await to_thread.run_sync(find, tree)

    async def _install_afresh(
        self, spec: WorkspaceSpec, workspace: Workspace, earlier: Sequence[str] = ()
    ) -> list[str]:
        """Run the command in the checkout itself. Return what it added, and what remains of an `earlier` run's."""
        if workspace.is_isolated and not earlier:
            installs = self._folders.installs(spec.checkout.git_dir)
            async with self._maker.locks.hold(installs):
                with suppress(OSError):
                    await to_thread.run_sync(homes.copy_downloads, installs, workspace.private_home)
        before = await to_thread.run_sync(trees.paths_in, workspace.path)
        await preparation.install(self._maker, self._teardowns, spec, workspace)

        def unshare_added() -> list[str]:
            remaining = [path for path in earlier if os.path.lexists(workspace.path / path)]
            added = [*remaining, *trees.added_to(workspace.path, before)]
            for folder in filter(trees.is_real_folder, (workspace.path / path for path in added)):
                for entry in trees.walk(folder):
                    with suppress(PermissionError):
                        trees.unshare(entry)
            return added

        return await to_thread.run_sync(unshare_added)


async def _must_build_while_it_can(install: Install, workspace: Workspace) -> bool:
    """`uv run` builds the project again in each new checkout. If checks have no registry, the command must."""
    if "uv" not in as_text(install.run).split():
        return False
    return await workspace.reach(Access()) != await workspace.reach(Access(installs=True))


def _changes(git: Git, old: str, new: str) -> dict[str, str] | None:
    """Return git's letter for each path that differs between two trees, or None if one of them is gone."""
    listing = git.maybe("diff-tree", "-r", "-z", "--no-renames", "--name-status", f"{old}^{{tree}}", new)
    if listing is None:
        return None
    words = listing.split("\0")[:-1]
    return dict(zip(words[1::2], words[::2], strict=True))


def _has_same_inputs(git: Git, install: Install, old: str, new: str) -> bool:
    changes = _changes(git, old, new)
    return changes is not None and not any(map(matcher(install.inputs), changes))


def _fits(git: Git, install: Install, candidate: KeptInstall, tree: str) -> bool:
    manifest = candidate.manifest
    changes = _changes(git, manifest.commit, tree)
    if changes is None or any(keys.identity(path) != was for path, was in manifest.outside.items()):
        return False
    new = [path for path, letter in changes.items() if letter == "A"]
    return fit.fits(
        fit.Footprint(manifest.read, manifest.sources, manifest.added), install.inputs, list(changes), new
    )


def _intact_record(worktree: Git) -> _WorktreeRecord | None:
    """Return the record of a worktree's install, unless some of what it added has been removed."""
    with suppress(ValueError):
        record = read_file(worktree.git_dir() / _RECORD, _WorktreeRecord)
        if record and all(os.path.lexists(worktree.cwd / path) for path in record.added):
            return record
    return None


def _move_in(install: KeptInstall, copy: Path, workspace: Workspace) -> None:
    """Correct a copy's paths, and move its files into a checkout and its home."""
    manifest, home = install.manifest, workspace.private_home
    moves = {manifest.checkout: str(workspace.path), manifest.home: str(home)}
    try:
        for path in manifest.to_relocate:
            relocation.relocate(copy / "files" / path, moves)
        if manifest.added_to_home:
            make_private_folder(home)
            # Whatever earlier children left in those folders goes.
            trees.move_out(home, manifest.added_to_home, copy / "replaced")
            kept.discard(copy / "replaced")
            trees.move_into(copy / "files/home", home)
        trees.move_into(copy / "files/checkout", workspace.path)
    except BaseException:
        with suppress(OSError):
            trees.move_out(workspace.path, manifest.added, copy / "abandoned")
        kept.discard(copy)
        raise


def _throw_away(checkout: Path, added: Sequence[str], installs: Path) -> None:
    """Move an install out of a checkout, to be deleted in the background. That can take seconds."""
    make_private_folder(installs)
    folder = kept.new_name(installs, "busy")
    trees.move_out(checkout, added, folder)
    kept.discard(folder)


def _take_back(loan: _Loan, workspace: Workspace) -> None:
    """Move a copy's files out of a checkout that is no longer needed, to be restored for another."""
    manifest, files = loan.install.manifest, loan.copy / "files"
    try:
        trees.remove(files)
        files.mkdir()
        trees.move_out(workspace.path, manifest.added, files / "checkout")
        trees.move_out(workspace.private_home, manifest.added_to_home, files / "home")
        loan.install.put(loan.copy, "used")
    except OSError:
        kept.discard(loan.copy)
