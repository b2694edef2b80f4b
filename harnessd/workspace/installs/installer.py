"""Gives each checkout its install: a copy of a kept one if that fits its tree, and otherwise one of its own."""

import logging
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import anyio
from anyio import to_thread

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.paths import make_private_folder
from harnessd.config.patterns import matcher
from harnessd.config.project import Install
from harnessd.config.values import as_text
from harnessd.execution.sandbox.policy import Access
from harnessd.git.repository import Git
from harnessd.work.waiting import Signal
from harnessd.workspace import learned_hosts, preparation
from harnessd.workspace.installs import fit, homes, kept, keys, making, relocation, trees, worktree_record
from harnessd.workspace.installs.kept import KeptInstall
from harnessd.workspace.installs.relocation import CannotBeKept
from harnessd.workspace.installs.worktree_record import WorktreeRecord
from harnessd.workspace.maker import WorkspaceMaker
from harnessd.workspace.spec import WorkspaceSpec
from harnessd.workspace.teardowns import Teardowns
from harnessd.workspace.workspace import Workspace

_log = logging.getLogger(__name__)

# Spares wait this long, so that the command for which a checkout was made starts first.
_HEAD_START_S = 1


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
        # Those that have been used since their spares were last made, by their folders.
        self._wanting_spares: dict[Path, KeptInstall] = {}
        self._loans: list[_Loan] = []  # to clean checkouts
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
        if loan:
            installed = self._on_loan(spec, install, workspace, loan)
        else:
            installed = self._of_its_own(spec, workspace)
        async with installed:
            yield

    @asynccontextmanager
    async def _on_loan(
        self, spec: WorkspaceSpec, install: Install, workspace: Workspace, loan: _Loan
    ) -> AsyncIterator[None]:
        """Finish a clean checkout that has been given a copy, and take the copy back afterwards."""
        self._loans.append(loan)
        try:
            # `uv run` builds the project again in each new checkout, with a back end from its cache or a registry.
            if _uses_uv(install):
                await self._copy_downloads(spec, workspace)
                if await workspace.reach(Access()) != await workspace.reach(Access(installs=True)):
                    await preparation.install(self._maker, self._teardowns, spec, workspace)
            yield
        finally:
            with anyio.CancelScope(shield=True):
                await to_thread.run_sync(_take_back, loan, workspace)
            self._loans.remove(loan)
            self._want_spares(loan.install)

    @asynccontextmanager
    async def _of_its_own(self, spec: WorkspaceSpec, workspace: Workspace) -> AsyncIterator[None]:
        """Run the command in a clean checkout, and afterwards leave nothing of that in the lane's home."""
        added: list[str] = []
        added_to_home: list[str] = []
        try:
            await self._copy_downloads(spec, workspace)
            try:
                added = await self._run_in_place(spec, workspace)
            finally:
                if workspace.is_isolated:
                    with anyio.CancelScope(shield=True), suppress(OSError):
                        added_to_home = await to_thread.run_sync(
                            homes.written_by_child, workspace.private_home
                        )
            yield
        finally:
            installs = self._folders.installs(spec.checkout.git_dir)
            with anyio.CancelScope(shield=True), suppress(OSError):
                await to_thread.run_sync(_throw_away, workspace.private_home, added_to_home, installs)
                await to_thread.run_sync(_throw_away, workspace.path, added, installs)
            self._changed.fire()

    async def is_due(self, spec: WorkspaceSpec, worktree: Git, tree: str) -> bool:
        """Return whether a worktree lacks its install, or has one of other inputs or another toolchain."""

        def is_installed(install: Install) -> bool:
            record = worktree_record.load(worktree)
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
        earlier = await to_thread.run_sync(worktree_record.load, worktree)
        await to_thread.run_sync(worktree_record.forget, worktree)
        # The tool itself knows best how to bring an earlier install up to date.
        loan = None if earlier else await self._lend(spec, install, key, workspace, tree)
        if loan:
            added = loan.install.manifest.added
            await to_thread.run_sync(kept.discard, loan.copy)
            self._want_spares(loan.install)
        elif earlier:
            added = await self._run_in_place(spec, workspace, earlier.added)
        else:
            await self._copy_downloads(spec, workspace)
            added = await self._run_in_place(spec, workspace)
        await to_thread.run_sync(worktree_record.save, worktree, WorktreeRecord(key, tree, added))

    async def keep_spares(self) -> None:
        """Make and restore spare copies, and hold all that is kept within its limit, until the daemon stops."""
        while True:
            changed = self._changed.upcoming()
            try:
                while await self._make_next_spare():
                    pass
                await to_thread.run_sync(kept.empty_trash, self._folders, abandon_on_cancel=True)
            except trees.FAILURES as error:
                _log.warning("spare_install_not_made", exc_info=error)
                self._wanting_spares.clear()
            await changed.wait()
            await anyio.sleep(_HEAD_START_S)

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
        except (CannotBeKept, OSError, RecursionError) as reason:
            async with workspace.open_log("install-not-kept") as log:
                log.line(f"This checkout installs for itself, since no install could be kept: {reason}.")
            return None
        return _Loan(found, copy)

    async def _find_or_make(
        self, spec: WorkspaceSpec, install: Install, key: str, tree: str
    ) -> KeptInstall | None:
        git_dir = spec.checkout.git_dir
        git = self._maker.project_git(spec)

        limit_bytes = await self._limit_bytes()
        if not limit_bytes:
            return None

        def find(wanted: str) -> KeptInstall | None:
            for each in kept.find(self._folders, git_dir, key):
                has_room_now = 0 < each.manifest.too_large_bytes <= limit_bytes
                if not has_room_now and _fits(git, install, each, wanted):
                    each.mark_used()
                    return each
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

    async def _copy_downloads(self, spec: WorkspaceSpec, workspace: Workspace) -> None:
        if workspace.is_isolated:
            installs = self._folders.installs(spec.checkout.git_dir)
            async with self._maker.locks.hold(installs):
                with suppress(OSError):
                    await to_thread.run_sync(homes.copy_downloads, installs, workspace.private_home)

    async def _run_in_place(
        self, spec: WorkspaceSpec, workspace: Workspace, earlier: Sequence[str] = ()
    ) -> list[str]:
        """Run the command in the checkout itself. Return what it added, and what remains of an `earlier` run's."""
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


def _uses_uv(install: Install) -> bool:
    return "uv" in as_text(install.run).split()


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


def _throw_away(root: Path, added: Sequence[str], installs: Path) -> None:
    """Move an install out of a checkout or a home, to be deleted in the background. That can take seconds."""
    make_private_folder(installs)
    folder = kept.new_name(installs, "busy")
    trees.move_out(root, added, folder)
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
    except trees.FAILURES:
        kept.discard(loan.copy)
