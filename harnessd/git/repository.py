"""Runs git commands and reads their answers, through the class `Git`.

Every call does blocking I/O, and so belongs on a thread.
"""

import os
import signal
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Literal, NamedTuple, Protocol, Self, TypeVar

from harness_protocol import repositories
from harness_protocol.errors import ErrorCode, HarnessError

T = TypeVar("T")

# git takes a larger file for binary, and so never holds it in memory to compare or to store it.
BIG_FILE_BYTES = 16 * 1024 * 1024
# The mode of a tree's entry for a submodule or a nested repository.
GITLINK_MODE = "160000"
_REDIRECTING = frozenset(
    [
        "GIT_DIR",
        "GIT_WORK_TREE",
        "GIT_INDEX_FILE",
        "GIT_COMMON_DIR",
        "GIT_PREFIX",
        "GIT_OBJECT_DIRECTORY",
        "GIT_NAMESPACE",
        "GIT_LITERAL_PATHSPECS",
        "NOTIFY_SOCKET",
        "LISTEN_PID",
        "LISTEN_FDS",
        "LISTEN_FDNAMES",
        "WATCHDOG_PID",
        "WATCHDOG_USEC",
    ]
)


class GitResult(NamedTuple):
    """How a git command ended, and what it printed."""

    status: int
    output: bytes
    errors: str

    @property
    def text(self) -> str:
        return os.fsdecode(self.output).removesuffix("\n")


class GitProgram(Protocol):
    """Runs git with no hooks, no prompts and no background maintenance.

    A `reader` is given the output as a stream, and the result then holds none.
    """

    def __call__(
        self,
        args: Sequence[str],
        cwd: Path,
        env: Mapping[str, str],
        stdin: bytes | IO[bytes],
        reader: Callable[[IO[bytes]], object] | None = None,
    ) -> GitResult: ...


class Checkout(NamedTuple):
    """A work tree of the user's, and the repository that it belongs to."""

    root: Path
    git_dir: Path  # git's common directory, which is the same for all worktrees of a repository


class Saved(NamedTuple):
    """A commit and its tree, by their ids."""

    commit: str
    tree: str


class TreeEntry(NamedTuple):
    """A file in a tree: its mode, and the id of its content."""

    mode: str
    id: str

    @property
    def is_gitlink(self) -> bool:
        return self.mode == GITLINK_MODE


class Change(NamedTuple):
    """One file that differs between two trees."""

    path: str
    old: TreeEntry | None  # None for a file that was added
    new: TreeEntry | None  # None for a file that was deleted


@dataclass(frozen=True)
class Git:
    """Runs git in one folder, with one environment."""

    program: GitProgram
    cwd: Path
    env: Mapping[str, str]

    def __call__(self, *args: str, stdin: bytes | IO[bytes] = b"") -> str:
        """Run a command and return its output, less the last line break. Raises GIT_FAILED."""
        result = self.attempt(*args, stdin=stdin)
        if result.status:
            raise self._failure(args, result)
        return result.text

    def stream(self, reader: Callable[[IO[bytes]], T], *args: str, stdin: bytes = b"") -> T:
        """Run a command whose output may be of any size. `reader` may stop before the end of it."""
        values: list[T] = []
        result = self.program(args, self.cwd, self.env, stdin, lambda output: values.append(reader(output)))
        if result.status not in (0, -signal.SIGPIPE):
            raise self._failure(args, result)
        return values[0]

    def _failure(self, args: Sequence[str], result: GitResult) -> HarnessError:
        if not self.cwd.exists():
            return HarnessError(
                ErrorCode.GIT_FAILED,
                f"{self.cwd} no longer exists.",
                "If the repository has moved, run `hctl ls` in its new folder, and its runs follow it.",
            )
        command = next(word for word in args if word[0] != "-" and "=" not in word)
        return HarnessError(
            ErrorCode.GIT_FAILED,
            f"git {command} failed in {self.cwd}: {result.errors[-2000:]}",
            "Fix what git reports.",
        )

    def attempt(self, *args: str, stdin: bytes | IO[bytes] = b"") -> GitResult:
        """Run a command, and return its result whether or not it failed."""
        return self.program(args, self.cwd, self.env, stdin)

    def maybe(self, *args: str) -> str | None:
        """Run a command and return its output, or None if it failed."""
        result = self.attempt(*args)
        if result.status:
            return None
        return result.text

    def entries(self, *args: str) -> list[str]:
        """Run a command that has `-z`, and return the entries that it prints."""
        return self(*args).split("\0")[:-1]

    def at(self, folder: Path) -> Self:
        """Return git in the work tree whose root is `folder`."""
        # If the folder has lost its .git, git must fail rather than find a repository further up.
        env = {name: value for name, value in self.env.items() if name not in ("GIT_DIR", "GIT_WORK_TREE")}
        return replace(self, cwd=folder, env=env).with_env(GIT_CEILING_DIRECTORIES=str(folder.parent))

    def with_env(self, **variables: str) -> Self:
        return replace(self, env={**self.env, **variables})

    def commit_of(self, revision: str) -> str | None:
        """Return the id of the commit that a revision names, or None if it names none."""
        return self.maybe("rev-parse", "--quiet", "--verify", "--end-of-options", f"{revision}^{{commit}}")

    def tree_of(self, commit: str) -> str:
        return self("rev-parse", f"{commit}^{{tree}}")

    def commit_and_tree(self, revision: str) -> Saved | None:
        """Return the commit that a revision names and its tree, or None if it names no commit."""
        options = ("--max-count=1", "--no-commit-header", "--format=%H %T", "--end-of-options")
        ids = self.maybe("rev-list", *options, f"{revision}^{{commit}}", "--")
        return Saved(*ids.split()) if ids else None

    def is_ancestor(self, older: str, newer: str) -> bool:
        return older == newer or self.maybe("merge-base", "--is-ancestor", older, newer) is not None

    def object_types(self, names: Iterable[str]) -> dict[str, str]:
        """Return the type of each of these objects, by its id. Those that the repository lacks are left out."""
        answer = self("cat-file", "--batch-check=%(objectname) %(objecttype)", stdin=line_separated(names))
        types = dict(line.split() for line in answer.splitlines())
        return {name: kind for name, kind in types.items() if kind != "missing"}

    def git_dir(self) -> Path:
        """Return the folder with this work tree's own HEAD and index."""
        return Path(self.env.get("GIT_DIR") or self("rev-parse", "--absolute-git-dir"))

    def current_branch(self) -> str | None:
        """Return the branch that is checked out, or None for a detached HEAD."""
        ref = self.maybe("symbolic-ref", "--quiet", "HEAD")
        if ref is None:
            return None
        return ref.removeprefix("refs/heads/")

    def subjects(self, commit: str, count: int) -> list[str]:
        """List the subjects of the latest commits up to this one, less the merges."""
        options = ("-z", "--no-merges", "--no-show-signature", "--format=%s", f"--max-count={count}")
        return self.entries("log", *options, commit, "--")

    def changed_paths(self, old: str, new: str, *options: str) -> list[str]:
        """List the paths that differ between two commits or trees. `options` are for `git diff-tree`."""
        return self.entries("diff-tree", "-r", "-z", "--name-only", "--no-renames", *options, old, new)

    def changes(self, old: str, new: str) -> list[Change]:
        """List the files that differ between two commits or trees. A rename is a deletion and an addition."""
        fields = self.entries("diff-tree", "-r", "-z", "--raw", "--no-renames", "--no-abbrev", old, new)
        changes = []
        for facts, path in zip(fields[::2], fields[1::2], strict=True):
            old_mode, new_mode, old_id, new_id, status = facts[1:].split()
            if status == "A":
                changes.append(Change(path, None, TreeEntry(new_mode, new_id)))
            elif status == "D":
                changes.append(Change(path, TreeEntry(old_mode, old_id), None))
            else:
                changes.append(Change(path, TreeEntry(old_mode, old_id), TreeEntry(new_mode, new_id)))
        return changes

    def uncommitted_paths(self, untracked: Literal["all", "normal", "no"] = "all") -> list[str]:
        """List the paths that `git status` shows."""
        status = self.entries("status", "--porcelain", "-z", "--no-renames", f"--untracked-files={untracked}")
        return [entry[3:] for entry in status]

    def locate(self) -> Checkout:
        """Return the checkout that this folder is in. Raises NOT_FOUND unless git will work there.

        `repositories.locate` finds the project, as it does for the hook and for memory. git only vouches for the work
        tree, since it may distrust the folder's owner, and `core.worktree` may put the root elsewhere.
        """
        # A bare repository among a project's files must never be taken for a project.
        result = self.attempt("-c", "safe.bareRepository=explicit", "rev-parse", "--show-toplevel")
        git_dir = ""
        if result.status == 0:
            git_dir = repositories.locate(str(self.cwd)).git_dir
        if not git_dir:
            raise HarnessError(
                ErrorCode.NOT_FOUND,
                f"{self.cwd} is not in a git work tree. git says: {result.errors.removeprefix('fatal: ')}",
                "Run this in a repository, or name one with `hctl -C DIR`. `git init` makes a new one.",
            )
        if any("\n" in path or printable(path) != path for path in (result.text, git_dir)):
            raise HarnessError(
                ErrorCode.INVALID_PARAMS,
                "The repository's path has a line break or is not UTF-8.",
                "Rename it.",
            )
        return Checkout(Path(result.text), Path(git_dir))


def without_redirection(env: Mapping[str, str]) -> dict[str, str]:
    """Drop the variables that would point git at another checkout, or a child at a service manager."""
    return {name: value for name, value in env.items() if name not in _REDIRECTING}


def nul_separated(items: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(item) + b"\0" for item in items)


def line_separated(items: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(item) + b"\n" for item in items)


def printable(text: str) -> str:
    """Make a file's name fit for the wire, which takes only valid UTF-8."""
    return os.fsencode(text).decode(errors="replace")


def listed(paths: Sequence[str], most: int = 8) -> str:
    """Join the first few names with commas, for a message, and count the rest."""
    text = printable(", ".join(paths[:most]))
    if len(paths) > most:
        text += f", and {len(paths) - most} more"
    return text
