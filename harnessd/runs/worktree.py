"""A run's worktree and branch. Everything here blocks, and can be repeated after a crash."""

import hashlib
import os
import shutil
from pathlib import Path

from msgspec import Struct

from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.config.project import ProjectConfig
from harnessd.runs import caches, checkouts, snapshots, states
from harnessd.runs.folders import Folders, read_file
from harnessd.runs.git import Git, Saved, listed
from harnessd.runs.loans import Loans
from harnessd.runs.records import RunRecord
from harnessd.runs.snapshots import commit_as_daemon

_LOCK_FILES = (
    *("uv.lock", "poetry.lock", "pdm.lock", "Pipfile.lock", "requirements*.txt", "package-lock.json"),
    *("pnpm-lock.yaml", "yarn.lock", "bun.lock", "Cargo.lock", "go.sum", "Gemfile.lock", "composer.lock"),
)
# Past this, a folder that setup made is an environment or a build, and all that appears in it is left out.
_MAX_SETUP_FILES_IN_A_FOLDER = 200


class _Notes(Struct, kw_only=True):
    """Exists once the worktree is whole. Neither copied files nor what setup made belong to the work."""

    copied: list[str] = []
    made_by_setup: list[str] = []
    caches: list[str] = []
    setup_digest: str | None = None
    untracked_before_setup: list[str] | None = None
    was_clean_before_setup: bool = False


class Worktree:
    def __init__(self, project: Git, run: RunRecord, folders: Folders) -> None:
        self.project = project
        self.path = folders.worktree(run.id)
        self.git = project.at(self.path)
        self._run = run
        self._folders = folders
        self._ref = f"refs/heads/{run.branch}"
        # Keeps the latest snapshot from `git gc`, whatever is done to the branch.
        self._pin = f"refs/harnessd/{run.id}"
        self._notes_file = folders.file(run.id, "worktree.json")
        self._cache = folders.cache(Path(run.project), "worktree")
        self.loan = Loans(project, self.git, run, folders)

    @property
    def exists(self) -> bool:
        return self._notes_file.exists() and self.path.is_dir()

    @property
    def made_by_setup(self) -> list[str]:
        return self._notes().made_by_setup

    def ensure(self, config: ProjectConfig) -> None:
        root, is_new = Path(self._run.root), not self.exists
        if is_new:
            self._notes_file.unlink(missing_ok=True)
            how = (
                [self._run.branch]
                if self.project.commit_of(self._ref)
                else ["-b", self._run.branch, self._run.head]
            )
            # Locked, so that the user's `git worktree prune` cannot take it.
            checkouts.add(self.project, self.path, root, "--lock", *how)
        notes = self._notes()
        paths = checkouts.to_copy(self.project, root, self._run.base, config.copy)
        if is_new:
            notes.caches = caches.untracked(self.path, config.caches)
            caches.bring_in(self._cache, self.path, notes.caches)
        if is_new or not set(paths) <= set(notes.copied):
            notes.copied = sorted({*notes.copied, *paths})
            self._folders.write(self._notes_file, notes)
        checkouts.copy_in(root, self.path, paths)

    def begin_setup(self, command: str, *, force: bool) -> bool:
        """False if setup has already run with this command and these lock files."""
        notes = self._notes()
        if not force and notes.setup_digest == self._setup_digest(command):
            return False
        if notes.untracked_before_setup is None:
            notes.untracked_before_setup = self._untracked("--directory", "--no-empty-directory")
            notes.was_clean_before_setup = self.present_tree() == self._run.base_tree
            self._folders.write(self._notes_file, notes)
        return True

    def end_setup(self, command: str | None) -> None:
        """`command` is None if setup did not succeed."""
        notes = self._notes()
        if notes.untracked_before_setup is None:
            return
        if notes.was_clean_before_setup:
            # What setup alone changes would let an agent that does nothing seem to have worked.
            self.git("checkout", "--quiet", "--force", "HEAD")
        made = set(self._untracked("--directory", "--no-empty-directory")) - set(notes.untracked_before_setup)
        for folder in [path for path in made if path.endswith("/")]:
            files = self._untracked("--", f":(literal){folder}")
            if len(files) <= _MAX_SETUP_FILES_IN_A_FOLDER:
                made = made - {folder} | set(files)
        notes.made_by_setup = sorted(made.union(notes.made_by_setup))
        notes.untracked_before_setup = None
        notes.setup_digest = command and self._setup_digest(command)
        self._folders.write(self._notes_file, notes)

    def present_tree(self) -> str:
        """The tree that `save` would commit now, or that ending a loan would."""
        if self.loan.is_open or not self.exists:
            return self.loan.borrowed_tree() or self._on_branch().tree
        with snapshots.staged(self.git, self._git_dir(), self._run.base, self._left_out()) as (tree, _):
            return tree

    def save(self, message: str) -> Saved:
        """Commit what is in the worktree onto the run's branch, wherever the agent has left HEAD."""
        if self.loan.is_open or not self.exists:
            return self._on_branch()
        if not (self.path / ".git").exists():
            self.project.attempt("worktree", "repair")
        git_dir = self._git_dir()
        with snapshots.staged(self.git, git_dir, self._run.base, self._left_out()) as (tree, index):
            parents = self._parents(git_dir)
            parent_tree = self._run.tree if parents == [self._run.head] else self.git.tree_of(parents[0])
            is_new = len(parents) > 1 or parent_tree != tree
            commit = commit_as_daemon(self.git, tree, parents, message) if is_new else parents[0]
            self.git(
                "update-ref",
                "--stdin",
                stdin=f"update {self._ref} {commit}\nupdate {self._pin} {commit}\n".encode(),
            )
            # This also clears the lock that a killed `git add` of the agent's leaves.
            shutil.copy2(index, git_dir / "index.lock")
            os.replace(git_dir / "index.lock", git_dir / "index")
        if (git_dir / "HEAD").read_bytes() != f"ref: {self._ref}\n".encode():
            self.git("symbolic-ref", "HEAD", self._ref)
        if (git_dir / "MERGE_HEAD").exists():
            self.git("merge", "--quit")
        return Saved(commit, tree)

    def require_resolved(self) -> None:
        """`save` would conclude a merge, markers and all. A file that is mended need not have been staged."""
        if self.loan.is_open or not self.exists or not (self._git_dir() / "MERGE_HEAD").exists():
            return
        unmerged = self.git.entries("diff", "-z", "--name-only", "--diff-filter=U")
        marked = self.git.attempt("grep", "-z", "-l", "-E", "^(<{7}|>{7}) ").text.split("\0")
        if left := sorted(set(unmerged).intersection(marked)):
            raise HarnessError(
                ErrorCode.CONFLICT,
                f"The merge in {self.path} still has conflict markers, in: {listed(left)}.",
                "Resolve them, and try again. If they are meant to stay, `git add` the file.",
            )

    def remove(self) -> None:
        """Call `save` first. Ignored files go with the worktree; the branch stays."""
        if self.exists and (unsaved := self.nested_work()):
            raise HarnessError(
                ErrorCode.CONFLICT,
                f"{self.path} has work in a nested repository, which its branch cannot hold: {listed(unsaved)}.",
                "Move that work somewhere safe.",
            )
        if self.exists and self.loan.is_open and (unsaved := self.git.uncommitted_paths("no")):
            raise HarnessError(
                ErrorCode.CONFLICT,
                f"{self.path} was edited while your checkout had its branch: {listed(unsaved)}.",
                "Move that work somewhere safe.",
            )
        caches.put_away(self.path, self._cache, self._notes().caches)
        # The notes go first, so that a half-deleted worktree is never taken for the run's work.
        self._notes_file.unlink(missing_ok=True)
        checkouts.remove(self.project, self.path)
        self.project("update-ref", "-d", self._pin)

    def _on_branch(self) -> Saved:
        commit = self.project.commit_of(self._ref) or self._run.head
        return Saved(commit, self.project.tree_of(commit))

    def _parents(self, git_dir: Path) -> list[str]:
        """The agent's own commits are kept if they grow from the base and hold no copied file."""
        run = self._run
        head = self.git.commit_of("HEAD")
        if head is None or (head != run.head and not self._is_fit_parent(head)):
            head = run.head
        merging = self.git.commit_of("MERGE_HEAD") if (git_dir / "MERGE_HEAD").exists() else None
        return [head, merging] if merging and not self.git.is_ancestor(merging, head) else [head]

    def _is_fit_parent(self, commit: str) -> bool:
        base, copied = self._run.base, self._notes().copied
        if not self.git.is_ancestor(base, commit):
            return False
        literal = self.git.with_env(GIT_LITERAL_PATHSPECS="1")
        return not copied or not literal(
            "rev-list", "--full-history", "-1", f"{base}..{commit}", "--", *copied
        )

    def nested_work(self) -> list[str]:
        """Submodules and other repositories in the worktree that differ from the base."""
        changed = self.git.entries(
            "diff", "--raw", "-z", "--no-renames", "--ignore-submodules=none", self._run.base
        )
        pairs = zip(changed[::2], changed[1::2], strict=True)
        return [
            path
            for facts, path in pairs
            if facts.split()[1] == "160000" and (self.path / path / ".git").exists()
        ]

    def _git_dir(self) -> Path:
        self.project.require_present()
        link = self.path / ".git"
        git_dir = self.path / os.fsdecode(link.read_bytes() if link.is_file() else b"").removeprefix(
            "gitdir: "
        ).rstrip("\n")
        if not git_dir.resolve().is_relative_to(self.project.cwd):
            raise HarnessError(
                ErrorCode.GIT_FAILED,
                f"{self.path} is no longer a worktree of {self._run.root}.",
                "Move any .git folder out of it, and run `git worktree repair` in your checkout.",
            )
        return git_dir

    def _notes(self) -> _Notes:
        return read_file(self._notes_file, _Notes) or _Notes()

    def _left_out(self) -> list[str]:
        notes = self._notes()
        return notes.copied + notes.made_by_setup + caches.present(self.path, notes.caches)

    def _untracked(self, *options: str) -> list[str]:
        return self.git.entries("ls-files", "-z", "--others", "--exclude-standard", *options)

    def _setup_digest(self, command: str) -> str:
        digest = hashlib.sha256(command.encode())
        for path in sorted(
            path for name in _LOCK_FILES for at in ("", "*/") for path in self.path.glob(at + name)
        ):
            if path.is_file():
                digest.update(os.fsencode(path) + path.read_bytes())
        return digest.hexdigest()


class UsersWorktree(Worktree):
    """An attached run has no worktree of its own. It only reads the user's, and only until it ends."""

    def leave_out(self, paths: list[str]) -> None:
        self._folders.write(self._notes_file, _Notes(copied=paths))

    def ensure(self, config: ProjectConfig) -> None:
        raise AssertionError("no agent of ours works in an attached run")

    def present_tree(self) -> str:
        root = Path(self._run.root)
        if self._run.state in states.FINAL or not (root / ".git").exists():
            return self._on_branch().tree
        return snapshots.tree_of_checkout(self.project.at(root), self._notes().copied)

    def require_resolved(self) -> None:
        """A merge in the user's own checkout is never concluded here."""

    def save(self, message: str) -> Saved:
        saved, tree = self._on_branch(), self.present_tree()
        if tree != saved.tree:
            saved = Saved(commit_as_daemon(self.project, tree, [saved.commit], message), tree)
        updates = f"update {self._ref} {saved.commit}\nupdate {self._pin} {saved.commit}\n"
        self.project("update-ref", "--stdin", stdin=updates.encode())
        return saved

    def remove(self) -> None:
        self.project("update-ref", "-d", self._pin)
