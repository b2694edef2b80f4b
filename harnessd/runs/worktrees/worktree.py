"""A run's worktree, and the guard that all its work passes.

People and agents merge, rebase and check out old commits here, so nothing about its git state is assumed.
`save` and `remove` drop no commit and no file. `save` and `resolved_tree` say when the work is unresolved.
Everything here does blocking I/O, and can be repeated after a crash.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct

from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.config.project import ProjectConfig
from harnessd.git import checkouts, filter_state, trees, unresolved, worktree_links
from harnessd.git.copies import Copies
from harnessd.git.repository import Change, Git, Saved, listed
from harnessd.git.trees import commit_as_daemon
from harnessd.git.unresolved import UnresolvedWork
from harnessd.runs.state.snapshot import RunRecord
from harnessd.runs.worktrees import kept_refs, remakeable, run_branch
from harnessd.runs.worktrees.loans import BranchLoan
from harnessd.runs.worktrees.run_branch import RepositoryGone
from harnessd.workspace import caches, copied_files, private_git
from harnessd.workspace.folders import Folders, read_file
from harnessd.workspace.installs import worktree_record

_LOCK_FILES = (
    *("uv.lock", "poetry.lock", "pdm.lock", "Pipfile.lock", "requirements*.txt", "package-lock.json"),
    *("pnpm-lock.yaml", "yarn.lock", "bun.lock", "Cargo.lock", "go.sum", "Gemfile.lock", "composer.lock"),
)
# Past this, a folder that setup made is an environment or a build, and all that appears in it is left out.
_MAX_SETUP_FILES_IN_A_FOLDER = 200
_SPARE_NOTES = "harnessd-notes.json"


class WorktreeNotes(Struct, kw_only=True):
    """Notes on the files in a worktree that are no part of the work. Losing the notes loses no file."""

    copied: list[str] = []
    made_by_setup: list[str] = []
    caches: list[str] = []
    setup_digest: str | None = None
    untracked_before_setup: list[str] | None = None
    was_clean_before_setup: bool = False


class Saving(NamedTuple):
    """What `Worktree.save` did. `tree` is that of the files, which the branch may lack if they are `unresolved`."""

    branch: Saved
    tree: str
    unresolved: UnresolvedWork | None


class Worktree:
    """The git worktree of one run. It is made when an agent or a person first needs it."""

    def __init__(self, project_git: Git, run: RunRecord, folders: Folders) -> None:
        self.project_git = project_git
        self.path = folders.worktree(run.id)
        self._run = run
        self._folders = folders
        self._notes_file = folders.file(run.id, "worktree.json")
        # This exists while the worktree is being made or deleted, so that half of one is never taken for work.
        self._incomplete = self.path.with_name(f".{run.id}.incomplete")
        self._cache = folders.cache(Path(run.git_dir), "worktree")
        self.loan = BranchLoan(project_git, lambda: self.git, run, folders)

    @property
    def exists(self) -> bool:
        return self.path.is_dir() and not self._incomplete.exists()

    @property
    def made_by_setup(self) -> list[str]:
        return self._notes().made_by_setup

    @property
    def git(self) -> Git:
        """git in the worktree, with the user's config and refs. It repairs the links if either end has moved."""
        entry = worktree_links.find_entry(self.project_git.cwd, self.path)
        if entry is None:
            entry = self._register_again()
        if (self.path / ".git").is_dir():
            raise HarnessError(
                ErrorCode.GIT_FAILED,
                f"{self.path} is no longer a worktree of {self._run.root}.",
                "Move its .git folder out of it.",
            )
        link = worktree_links.linked_git_dir(self.path)
        if link is None or not link.is_relative_to(entry):
            worktree_links.point_checkout_at(self.path, private_git.proper_link(entry))
        return worktree_links.git_in(self.project_git, self.path, entry)

    def ensure(self, config: ProjectConfig) -> None:
        """Make the worktree if it is not there, and bring in the files of `copy`."""
        run = self._run
        root = Path(run.root)
        if not self.exists:
            tip = self._branch_tip()
            self._incomplete.touch()
            self._notes_file.unlink(missing_ok=True)
            run_branch.move(self.project_git, run, tip.commit)
            # Locked, so that the user's `git worktree prune` cannot take it.
            checkouts.add(self.project_git, self.path, root, "--lock", run.branch)
            cache = caches.BuildCache(self._cache, self.path)
            cache.bring_in(config.caches)
            notes = WorktreeNotes(caches=cache.patterns)
        else:
            # The user may have unlocked their repository since.
            filter_state.copy(self.project_git, root, self.git.git_dir())
            notes = self._notes()
        paths = checkouts.to_copy(self.project_git, root, run.base, config.copy, config.withheld)
        notes.copied = sorted({*notes.copied, *paths})
        self._write_notes(notes)
        self._incomplete.unlink(missing_ok=True)
        copied_files.copy_in(root, self.path, paths)

    def lend_to_children(self) -> None:
        """Give the worktree a private git directory. Call this before any child runs in it; see `private_git`."""
        if not self.exists:
            return
        git = self.git
        copies = self._copies(git)
        self._take_back(git, copies)
        copies.reveal()
        private_git.lend(self.project_git, git, Path(self._run.root), copies, self._branch_tip().commit)

    def _take_back(self, git: Git, copies: Copies) -> None:
        run = self._run
        branch = private_git.OwnBranch(
            run.branch, run.base, run.head, partial(kept_refs.keep_commits, git, run)
        )
        private_git.take_back(self.project_git, git, branch, copies)

    def take_back_from_children(self) -> None:
        """Undo `lend_to_children`, once they have ended, and keep their commits. It does nothing if it is not lent."""
        if self.exists:
            git = self.git
            copies = self._copies(git)
            self._take_back(git, copies)
            copies.hide()

    def begin_setup(self, command: str, *, force: bool) -> bool:
        """Note the files that are there before setup. Return False if it has run with this command and lock files."""
        notes = self._notes()
        if not force and notes.setup_digest == self._setup_digest(command):
            return False
        if notes.untracked_before_setup is None:
            notes.untracked_before_setup = self._untracked("--directory", "--no-empty-directory")
            notes.was_clean_before_setup = self.present_tree() == self._run.base_tree
            self._write_notes(notes)
        return True

    def end_setup(self, command: str | None) -> None:
        """Note the files that setup made, which are no part of the work. `command` is None if it did not succeed."""
        notes = self._notes()
        if notes.untracked_before_setup is None:
            return
        if notes.was_clean_before_setup:
            # What setup alone changes would let an agent that does nothing seem to have worked.
            self.git("read-tree", "--reset", "-u", self._run.base_tree)
        made = set(self._untracked("--directory", "--no-empty-directory")) - set(notes.untracked_before_setup)
        for folder in [path for path in made if path.endswith("/")]:
            # However small an environment is, what an agent installs there is no part of the work either.
            if any((self.path / folder / sign).exists() for sign in ("pyvenv.cfg", "conda-meta")):
                continue
            files = self._untracked("--", f":(literal){folder}")
            if len(files) <= _MAX_SETUP_FILES_IN_A_FOLDER:
                made = made - {folder} | set(files)
        notes.made_by_setup = sorted(made.union(notes.made_by_setup))
        notes.untracked_before_setup = None
        notes.setup_digest = command and self._setup_digest(command)
        self._write_notes(notes)

    def present_tree(self) -> str:
        """The tree that `save` would commit now, or that ending a loan would."""
        if self.loan.is_open or not self.exists:
            return self.loan.borrowed_tree() or self._branch_tip().tree
        with self._staged(self.git) as (tree, _):
            return tree

    def unfinished_operation(self, *, may_conclude_merge: bool = False) -> UnresolvedWork | None:
        """The git operation that is unfinished, if any: the quick half of `resolved_tree`, which reads no tree."""
        git = self._git_unless_lent()
        if git is None:
            return None
        return unresolved.in_work_tree(git, may_conclude_merge=may_conclude_merge)

    def is_merging(self) -> bool:
        return self.exists and bool(_merging(self.git))

    def resolved_tree(self, *, may_conclude_merge: bool = False) -> str:
        """As `present_tree`, but it raises UnresolvedWork for what must be neither proved nor landed.

        `may_conclude_merge` is for a caller that goes on to `save`, which commits a merge with no conflicts left.
        """
        problem = self.unfinished_operation(may_conclude_merge=may_conclude_merge)
        if problem:
            raise problem
        tree = self.present_tree()
        problem = self._markers_in(tree) or self._copied_content()
        if problem:
            raise problem
        return tree

    def save(self, message: str, *, is_final: bool = True) -> Saving:
        """Commit the worktree's files onto the run's branch, wherever HEAD has been left.

        In the middle of a git operation they are only kept, on another ref, and the worktree stays as it is.
        The same goes for a save that is not `is_final`, if someone has left the branch to look at another commit.
        """
        if self.loan.is_open or not self.exists:
            return self._save_branch_alone()
        self.take_back_from_children()
        git = self.git
        run = self._run
        tip = self._branch_tip()
        head = git.commit_of("HEAD")
        is_on_branch = git.current_branch() == run.branch
        problem = unresolved.in_work_tree(git, may_conclude_merge=is_final)
        is_only_looking = False
        if head and not is_on_branch:
            problem = problem or self._problem_off_branch(head)
            is_only_looking = (
                not is_final and tip.commit != run.base and not git.is_ancestor(tip.commit, head)
            )
        with self._staged(git) as (tree, index):
            if problem or is_only_looking:
                kept_refs.keep_files(git, run, tree, head, tip.commit)
                run_branch.move(self.project_git, run, tip.commit)
                return Saving(tip, tree, problem)
            commit = self._commit(git, tree, tip, head, message)
            run_branch.move(
                self.project_git, run, commit, [tip.commit, *filter(None, [head]), *_merging(git)]
            )
            # This also clears the lock that a killed `git add` leaves.
            shutil.copy2(index, git.git_dir() / "index.lock")
            os.replace(git.git_dir() / "index.lock", git.git_dir() / "index")
        if not is_on_branch:
            git("symbolic-ref", "HEAD", f"refs/heads/{run.branch}")
        if _merging(git):
            git("merge", "--quit")
        return Saving(Saved(commit, tree), tree, self._markers_in(tree) or self._copied_content())

    def fork_point(self, work: Saved) -> str:
        """The commit to which some work is a change: the base, or a later one of the target's that it has merged."""
        if self._run.is_attached:
            # What its agent commits is on the target already, and is still its work.
            return self._run.base
        return run_branch.last_shared_commit(self.project_git, self._run, work.commit)

    def can_be_written(self) -> bool:
        """Whether the work is in a folder of ours, and not in the user's own checkout."""
        return not self._run.is_attached and self.exists and not self.loan.is_open

    def apply(self, work: Saved, changes: Sequence[Change]) -> None:
        """Change the files of work that has just been saved. It fails if someone has edited one of them since."""
        wanted = trees.altered(self.project_git, work.commit, {change.path: change.new for change in changes})
        self.git.attempt("update-index", "-q", "--refresh")
        self.git("read-tree", "-m", "-u", work.tree, wanted.tree)

    def remove(self) -> None:
        """Delete the worktree, after `save`. What the branch lacks is kept on other refs, but ignored files go."""
        if self.exists:
            self.take_back_from_children()
            git = self.git
            tip = self._branch_tip().commit
            with self._staged(git) as (tree, index):
                unsaved = self._nested_work(git.with_env(GIT_INDEX_FILE=str(index)))
                if unsaved:
                    raise HarnessError(
                        ErrorCode.CONFLICT,
                        f"{self.path} has work in a nested repository, which its branch cannot hold: "
                        f"{listed(unsaved)}.",
                        "Move that work somewhere safe.",
                    )
                kept_refs.keep_files(git, self._run, tree, git.commit_of("HEAD"), tip)
            # The worktree's own reflog and state go with it, and may be all that leads to a commit.
            visited = (git.maybe("rev-list", "--walk-reflogs", "HEAD", "--") or "").split()
            named = git.object_types(unresolved.ids_in(list(unresolved.operation_files(git.git_dir()))))
            visited += [name for name, kind in named.items() if kind == "commit"]
            kept_refs.keep_commits(git, self._run, visited, tip)
            caches.BuildCache(self._cache, self.path, self._notes().caches).put_away()
        self._incomplete.touch()
        checkouts.remove(self.project_git, self.path)
        self._notes_file.unlink(missing_ok=True)
        self._incomplete.unlink()
        self.project_git("update-ref", "-d", kept_refs.pin(self._run.id))

    def free_installs(self, untouched_since: float) -> list[str]:
        """Delete the environments and builds that git ignores, and return their paths. The next turn makes them."""
        git = self._git_unless_lent()
        folders = remakeable.find(git, untouched_since) if git else []
        notes = self._notes()
        folders = [
            folder
            for folder in folders
            if not any((self.path / copied).is_relative_to(folder) for copied in notes.copied)
        ]
        if git and folders:
            worktree_record.forget(git)
            notes.setup_digest = None
            self._write_notes(notes)
        for folder in folders:
            checkouts.delete(folder)
        return [str(folder.relative_to(self.path)) for folder in folders]

    def rescue(self) -> Path | None:
        """In place of `remove`, when the repository is gone: move the files aside, as they may be the only copy."""
        if not self.exists:
            checkouts.delete(self.path)
            self._incomplete.unlink(missing_ok=True)
            return None
        destination = self._folders.rescued(self._run.id)
        destination.parent.mkdir(mode=0o700, exist_ok=True)
        shutil.move(self.path, destination)
        if (destination / ".git").is_file():
            (destination / ".git").unlink()
        return destination

    def nested_work(self) -> list[str]:
        """Submodules and other repositories in the worktree that differ from the base."""
        return self._nested_work(self.git)

    def _nested_work(self, git: Git) -> list[str]:
        changed = git.entries(
            "diff", "--raw", "-z", "--no-renames", "--ignore-submodules=none", self._run.base, "--"
        )
        pairs = zip(changed[::2], changed[1::2], strict=True)
        return [
            path
            for facts, path in pairs
            if facts.split()[1] == "160000" and (self.path / path / ".git").exists()
        ]

    def _commit(self, git: Git, tree: str, tip: Saved, head: str | None, message: str) -> str:
        """The commit that has this tree, made only if there is none. Commits made in the worktree lead to it."""
        run = self._run
        parent = run_branch.next_parent(self.project_git, run, tip.commit, head)
        if parent != run.head:
            copies = self._copies(git)
            known = [run.head, "--exclude=harness[/-]*", "--branches", "--remotes"]
            parent = trees.without_copies(git, [parent], known, copies, run.base).get(parent, parent)
        merged = [commit for commit in _merging(git) if not git.is_ancestor(commit, parent)]
        parent_tree = tip.tree if parent == tip.commit else git.tree_of(parent)
        if parent_tree == tree and not merged:
            return parent
        return commit_as_daemon(git, tree, [parent, *merged], message)

    def _save_branch_alone(self) -> Saving:
        tip = self._branch_tip()
        if not self.loan.is_open:
            run_branch.move(self.project_git, self._run, tip.commit)
        return Saving(tip, tip.tree, self._markers_in(tip.tree))

    def _problem_off_branch(self, head: str) -> UnresolvedWork | None:
        """Why files that are off the run's branch cannot be put on it."""
        run = self._run
        for checkout in run_branch.checkouts_of(self.project_git):
            if checkout.branch == run.branch and not checkout.is_missing:
                return UnresolvedWork(
                    f"{checkout.path} has the run's branch, {run.branch}.",
                    f"Switch to another branch there, and then run `git switch {run.branch}` in {self.path}.",
                )
        # Its files would undo the user's own commits.
        if not self.project_git.is_ancestor(run.base, head) and self.project_git.maybe(
            "merge-base", run.base, head
        ):
            return UnresolvedWork(
                f"{self.path} is on the commit {head[:8]}, which lacks the run's base.",
                f"Return to the run's branch there: `git switch {run.branch}`.",
            )
        return None

    def _markers_in(self, tree: str) -> UnresolvedWork | None:
        run = self._run
        # What an attached run's agent commits is on the target already, and is still its work.
        target = None if run.is_attached else run.target
        return unresolved.in_tree(self.project_git, tree, run.base_parent or run.base, target)

    def _copied_content(self) -> UnresolvedWork | None:
        git = self._git_unless_lent()
        if git is None:
            return None
        return unresolved.copied_content(self._copies(git))

    def _git_unless_lent(self) -> Git | None:
        """None if there is no worktree, or if children or the user's own checkout have the work just now."""
        if self.loan.is_open or not self.exists:
            return None
        git = self.git
        return None if private_git.is_lent(git) else git

    def _branch_tip(self) -> Saved:
        tip = run_branch.tip(self.project_git, self._run)
        if tip:
            return tip
        raise RepositoryGone(self._run, self.path if self.exists else None)

    def _register_again(self) -> Path:
        """Make the repository's lost entry for the worktree anew. A fresh clone, with no refs of the run, fails."""
        run = self._run
        tip = self.project_git.commit_of(f"refs/heads/{run.branch}") or self.project_git.commit_of(
            kept_refs.pin(run.id)
        )
        if tip is None:
            raise RepositoryGone(run, self.path)
        return checkouts.register(self.project_git, self.path, Path(run.root), tip)

    def _staged(self, git: Git) -> AbstractContextManager[tuple[str, Path]]:
        """The tree of the work as it is now, and the temporary index that holds it."""
        notes = self._notes()
        left_out = notes.made_by_setup + caches.matching_folders(self.path, notes.caches)
        base = self._base_of_left_out(git, notes.copied + left_out)
        return trees.staged(git, base, self._copies(git), left_out, with_hidden_edits=True)

    def _base_of_left_out(self, git: Git, paths: Sequence[str]) -> str:
        """The commit whose version of these paths counts, since they are no part of the work."""
        if not paths:
            return self._run.base
        # The target may have begun to track one of them, and must not lose it to the run.
        return run_branch.last_shared_commit(git, self._run, "HEAD", *_merging(git))

    def _copies(self, git: Git) -> Copies:
        return Copies(git, self._notes().copied, Path(self._run.root))

    def _notes(self) -> WorktreeNotes:
        entry = worktree_links.find_entry(self.project_git.cwd, self.path)
        for file in [self._notes_file, *([entry / _SPARE_NOTES] if entry else [])]:
            with suppress(ValueError, msgspec.ValidationError):
                notes = read_file(file, WorktreeNotes)
                if notes:
                    return notes
        if not self.exists:
            return WorktreeNotes()
        return WorktreeNotes(
            copied=checkouts.to_copy(self.project_git, self.path, self._run.base, self._run.outside_git)
        )

    def _write_notes(self, notes: WorktreeNotes) -> None:
        self._folders.write(self._notes_file, notes)
        spare = json.dumps(msgspec.to_builtins(notes)).encode()
        worktree_links.replace_file(self.git.git_dir() / _SPARE_NOTES, spare)

    def _untracked(self, *options: str) -> list[str]:
        return self.git.entries("ls-files", "-z", "--others", "--exclude-standard", *options)

    def _setup_digest(self, command: str) -> str:
        digest = hashlib.sha256(command.encode())
        for path in sorted(
            path
            for name in _LOCK_FILES
            for at in ("", "*/", "[!.]*/[!.]*/")
            for path in self.path.glob(at + name)
        ):
            if path.is_file():
                digest.update(os.fsencode(path))
                with path.open("rb") as file:
                    hashlib.file_digest(file, lambda: digest)
        return digest.hexdigest()


def _merging(git: Git) -> list[str]:
    """The commits that an unfinished merge brings in."""
    merge_head = git.git_dir() / "MERGE_HEAD"
    return merge_head.read_text().split() if merge_head.exists() else []
