"""Runs one of the user's git hooks in a clean checkout, under the runtime of the checks.

The hook gets a new private git directory, so nothing that `setup` did to git can sway it. HEAD and the index there are
as git would have them. The files that make up the hook are the base's or the user's, whatever the commit has.
"""

import os
import shlex
import shutil
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import anyio
from anyio import to_thread

from harness_protocol.repositories import PRIVATE_GIT_DIR
from harnessd.config.project import Check
from harnessd.execution import hook_failures
from harnessd.execution.sandbox.policy import Access
from harnessd.execution.verdicts import CheckOutcome
from harnessd.git import checkouts, hooks, trees, worktree_links
from harnessd.git.copies import Copies
from harnessd.git.hooks import Hook
from harnessd.git.repository import Change
from harnessd.workspace import copied_files, pre_commit_store, private_git
from harnessd.workspace.checks import run_check
from harnessd.workspace.spec import WorkspaceSpec
from harnessd.workspace.workspace import Workspace

# The settings of the programs that manage hooks, as in .gitignore.
MANAGER_FILES = (
    *(".pre-commit-config.y*ml", "prek.toml", "lefthook*.*ml", "lefthook*.json", ".lefthook*", ".husky/"),
    *(".huskyrc*", "husky.config.*", ".lintstagedrc*", "lint-staged.config.*", ".nano-staged.*"),
    *(".simple-git-hooks.*", "simple-git-hooks.*", "commitlint.config.*", ".commitlintrc*", ".gitlint"),
    ".overcommit.yml",
)
# A push is a job of the outbox, which has ten minutes in all.
TIMEOUT = "8m"
# As deep as .git/hooks, since a hook may find the checkout's root from its own path.
_COPIED_HOOKS = ".harness-git/hooks"
_MAX_HOOK_FILES = 500
_MAX_MESSAGE_BYTES = 1024 * 1024


@dataclass(frozen=True, kw_only=True)
class Staging:
    """What a hook is to see."""

    commit: str  # its files are in the checkout and in the index
    head: str
    branch: str | None  # None for a detached HEAD
    undone: Sequence[Change] = ()  # the commit's changes to the hook's own files, which the hook does not see


class HookCheckout:
    """A clean checkout in which a hook can be run. `hook_checkout` makes one."""

    def __init__(self, spec: WorkspaceSpec, workspace: Workspace, hook: Hook) -> None:
        self._spec = spec
        self._workspace = replace(workspace, restore=None)
        self._hook = hook
        self._path = workspace.path
        self._project_git = workspace.users_git
        entry = worktree_links.find_entry(workspace.git_dir, workspace.path)
        assert entry, "it has just been checked out"
        self._git = worktree_links.git_in(self._project_git, workspace.path, entry)
        self.private = entry / PRIVATE_GIT_DIR
        copied = checkouts.to_copy(
            self._project_git, spec.checkout.root, spec.base, spec.config.copy, spec.config.withheld
        )
        self._copies = Copies(self._git, copied, spec.checkout.root)
        self._staged = ""  # the commit whose files the hook was given
        self._written: list[Path] = []  # the user's files that were put in the checkout

    async def run(
        self, staging: Staging, arguments: Sequence[str] = (), *, stdin: str = "", message: str | None = None
    ) -> CheckOutcome | None:
        """Run the hook, or return None if only the commit has it. A `message` goes in a file, which it is given."""
        program = await to_thread.run_sync(self._prepare, staging)
        if program is None:
            return None
        if message is not None:
            arguments = [str(self.private / "COMMIT_EDITMSG")]
            await anyio.Path(arguments[0]).write_bytes(message.encode())
        command = shlex.join([f"./{program}", *arguments])
        if stdin:
            command = f"printf %s {shlex.quote(stdin)} | {command}"
        # The user's own environment is not on a run's PATH, and the checkout's takes its place.
        command = f'[ -d .venv/bin ] && PATH="$PWD/.venv/bin:$PATH"; {command}'
        workspace = self._workspace.with_variables(GIT_EDITOR=":", GIT_LFS_SKIP_PUSH="1")
        async with workspace.scratch_folder() as scratch:
            if workspace.is_isolated:
                lent = await to_thread.run_sync(pre_commit_store.lend, workspace.env, self._path, scratch)
                if lent:
                    workspace = workspace.with_access(Access(readable=lent, writable=[scratch]))
                    command = f"export PRE_COMMIT_HOME={shlex.quote(str(scratch))}; {command}"
            check = Check(run=command, timeout=TIMEOUT, allow_no_tests=True)
            outcome = await run_check(workspace, self._hook.name, check)
        if hook_failures.lacks_program(outcome):
            outcome.could_start = False
        return outcome

    def message(self) -> str:
        """Read the message as the hook has left it, less the blank lines that git would drop. Does blocking I/O."""
        file = self.private / "COMMIT_EDITMSG"
        if file.is_symlink() or not file.is_file() or file.stat().st_size > _MAX_MESSAGE_BYTES:
            return ""
        return self._project_git.attempt("stripspace", stdin=file.read_bytes()).output.decode(
            errors="replace"
        )

    def rewritten(self, staging: Staging) -> list[Change]:
        """List what the hook did to the change's files, and to any that it staged. Does blocking I/O."""
        git = self._git
        ours = set(git.entries("ls-files", "-z", "--stage"))
        listing = None
        if (self.private / "index").is_file():
            listing = git.with_env(GIT_INDEX_FILE=str(self.private / "index")).maybe(
                "ls-files", "-z", "--stage"
            )
        theirs = set(listing.split("\0")[:-1]) if listing else ours
        wanted = {line.partition("\t")[2] for line in ours ^ theirs}
        wanted.update(git.changed_paths(staging.head, self._staged))
        wanted.difference_update(change.path for change in staging.undone)
        litter = set(git.entries("ls-files", "-z", "--others", "--exclude-standard")) - wanted
        with trees.staged(git, self._staged, self._copies, sorted(litter), with_hidden_edits=True) as (
            tree,
            _,
        ):
            return [change for change in git.changes(self._staged, tree) if change.path in wanted]

    def _prepare(self, staging: Staging) -> str | None:
        """Stage the commit, and put the hook in place. Returns its path from the checkout's root."""
        self._staged = staging.commit
        if staging.undone:
            old = {change.path: change.old for change in staging.undone}
            self._staged = trees.altered(self._project_git, staging.commit, old).commit
        self.check_out(self._staged)
        checkouts.delete(self.private)
        private_git.lend(self._project_git, self._git, self._spec.checkout.root, self._copies)
        private_git.point_head_at(self.private, staging.head, staging.branch)

        hook = self._hook
        not_the_users = {*self._git.entries("ls-files", "-z"), *(change.path for change in staging.undone)}
        for source in _untracked_parts(hook):
            path = hook.in_work_tree(source.parent)
            if path and source.relative_to(hook.root).as_posix() not in not_the_users:
                self._put(source, self._path / path / source.name)
        folder = hook.in_work_tree(hook.path.parent)
        if folder is None:
            folder = _COPIED_HOOKS
            for source in _files_under(hook.path.parent):
                destination = self._path / folder / source.relative_to(hook.path.parent)
                target = hook.in_work_tree(source)
                self._put(self._path / target if target in not_the_users else source, destination)
            self._put(None, self._path / folder / "../.gitignore")
        program = self._path / folder / hook.name
        if not program.is_file():
            return None
        return f"{folder}/{hook.name}"

    def _put(self, source: Path | None, destination: Path) -> None:
        """Copy a file of the user's, or link to one of the checkout's. With no source, write a rule to ignore all."""
        destination = Path(os.path.normpath(destination))
        copied_files.make_room(self._path, destination)
        self._written.append(destination)
        if source is None:
            destination.write_text("*\n")
        elif source.is_relative_to(self._path):
            destination.symlink_to(source)
        else:
            shutil.copy(source, destination)
            script = hooks.script_in(destination)
            if f"{self._hook.root}/" in script:
                # An installer writes the path of the user's own .venv or node_modules into a hook.
                destination.chmod(destination.stat().st_mode | 0o200)
                destination.write_bytes(os.fsencode(script.replace(f"{self._hook.root}/", f"{self._path}/")))

    def check_out(self, commit: str) -> None:
        """Put a commit's files in the checkout, and take the user's out. Does blocking I/O."""
        for path in self._written:
            if path.parent.resolve() == path.parent and not path.is_dir():
                path.unlink(missing_ok=True)
        self._written = []
        self._git("checkout", "--quiet", "--force", "--detach", commit)


def _files_under(folder: Path) -> Iterator[Path]:
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".sample")
    return islice(files, _MAX_HOOK_FILES)


def _untracked_parts(hook: Hook) -> list[Path]:
    """List the files of the user's work tree that a hook may need, and that git may not have."""
    files = [path for pattern in MANAGER_FILES for path in hook.root.glob(pattern) if path.is_file()]
    folder = hook.in_work_tree(hook.path.parent)
    if folder == ".":
        files.append(hook.path)
    elif folder:
        files += _files_under(hook.path.parent.parent if hook.is_huskys else hook.path.parent)
    return files


@asynccontextmanager
async def hook_checkout(
    spec: WorkspaceSpec, workspace: Workspace, hook: Hook, commit: str
) -> AsyncIterator[HookCheckout]:
    """Lend a clean checkout of `commit` to a hook. Afterwards it is fit for checks again."""
    checkout = await to_thread.run_sync(HookCheckout, spec, workspace, hook)
    set_aside = checkout.private.with_suffix(".aside")

    def put_back() -> None:
        checkout.check_out(commit)
        checkouts.delete(checkout.private)
        set_aside.rename(checkout.private)

    await anyio.Path(checkout.private).rename(set_aside)
    try:
        yield checkout
    finally:
        with anyio.CancelScope(shield=True):
            await to_thread.run_sync(put_back)
