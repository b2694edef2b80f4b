"""Makes the daemon's own trees and commits, without touching any checkout's index. It does blocking I/O."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from harnessd.git.copies import Copies, is_within
from harnessd.git.repository import Git, GitResult, Saved, TreeEntry, line_separated, nul_separated

# Running the tests leaves these behind, in projects that have not thought to ignore them.
_PYTHON_LEFTOVERS = re.compile(r"(^|/)(__pycache__|\.pytest_cache)/")
_IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "harnessd"), ("EMAIL", "harnessd@localhost"))
}
# The headers of a commit that no longer hold once its tree or parents are changed.
_REWRITTEN_HEADERS = re.compile(rb"^(tree|parent|gpgsig|gpgsig-sha256|mergetag) .*\n( .*\n)*", re.MULTILINE)


def commit_as_daemon(git: Git, tree: str, parents: Sequence[str], message: str) -> str:
    """Make an unsigned commit under the daemon's name, and return its id. No ref moves."""
    options = [word for parent in parents for word in ("-p", parent)]
    return git.with_env(**_IDENTITY)("commit-tree", "--no-gpg-sign", *options, tree, stdin=message.encode())


def merge_tree(project_git: Git, ours: str, from_the_user: str) -> GitResult:
    """Merge two commits with no checkout. The output has the tree and then each conflicting path, ended by NULs.

    With no checkout, git reads no `.gitattributes`. So it is told which conflicting files `ours` marks `merge=union`,
    as changelogs often are. Other drivers are programs, which must not run on an agent's work outside a sandbox.
    """
    command = ("merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", ours, from_the_user)
    result = project_git.attempt(*command)
    conflicts = result.text.split("\0")[1:-1]
    unions = _merged_by_union(project_git, ours, conflicts) if conflicts else []
    if not unions:
        return result
    with tempfile.NamedTemporaryFile(prefix="harness-attributes-") as attributes:
        attributes.writelines(_as_pattern(path) + b" merge=union\n" for path in unions)
        attributes.flush()
        return project_git.attempt("-c", f"core.attributesFile={attributes.name}", *command)


def _merged_by_union(project_git: Git, commit: str, paths: Sequence[str]) -> list[str]:
    # `check-attr` demands a work tree, though it reads only the index.
    with index_of(project_git, commit) as git, tempfile.TemporaryDirectory(prefix="harness-empty-") as empty:
        git = git.with_env(GIT_DIR=str(project_git.git_dir()), GIT_WORK_TREE=empty)
        output = git("check-attr", "--cached", "-z", "--stdin", "merge", stdin=nul_separated(paths))
    fields = output.split("\0")
    return [path for path, driver in zip(fields[::3], fields[2::3], strict=False) if driver == "union"]


def _as_pattern(path: str) -> bytes:
    """A pattern of git's attributes that matches only this path, quoted so that any byte may be in it."""
    pattern = b"/" + re.sub(rb"[\\*?[]", rb"\\\g<0>", os.fsencode(path))
    return b'"' + b"".join(b"\\%03o" % byte for byte in pattern) + b'"'


@contextmanager
def index_of(git: Git, tree: str) -> Iterator[Git]:
    """Give git with a temporary index that holds this tree."""
    with tempfile.TemporaryDirectory(prefix="harness-index-") as folder:
        git = git.with_env(GIT_INDEX_FILE=str(Path(folder, "index")))
        git("read-tree", tree)
        yield git


def altered(project_git: Git, commit: str, entries: Mapping[str, TreeEntry | None]) -> Saved:
    """Make a commit on top of another, with these files set or, for None, removed."""
    tree = _altered_tree(project_git, commit, entries)
    return Saved(commit_as_daemon(project_git, tree, [commit], "A trial"), tree)


def _altered_tree(project_git: Git, commit: str, entries: Mapping[str, TreeEntry | None]) -> str:
    absent = TreeEntry("0", "0" * len(commit))
    # Removals go first, so that a folder can take the place of a file.
    ordered = sorted(entries.items(), key=lambda item: item[1] is not None)
    lines = (f"{' '.join(entry or absent)}\t{path}" for path, entry in ordered)
    with index_of(project_git, commit) as git:
        git("update-index", "--replace", "-z", "--index-info", stdin=nul_separated(lines))
        return git("write-tree")


def without_copies(
    git: Git, tips: Sequence[str], known: Sequence[str], copies: Copies, base: str
) -> dict[str, str]:
    """Rewrite the commits that lead to `tips` with no copied file in them. Returns the new id of each that changed.

    `known` are arguments of `git rev-list` for the commits that stay as they are. Authors, dates and messages stay.
    """
    if not copies.paths or not tips:
        return {}
    order = ("--reverse", "--topo-order", "--parents")
    history = git("rev-list", *order, "--stdin", "--not", *known, stdin=line_separated(tips))
    commits = {commit: parents for commit, *parents in map(str.split, history.splitlines())}
    # A merge may bring in a commit of the user's that tracks such a path.
    boundary = {parent for parents in commits.values() for parent in parents if parent not in commits}
    from_the_user = {change for commit in boundary - {base} for change in git.changes(base, commit)}
    rewritten: dict[str, str] = {}
    for commit, parents in commits.items():
        undone = {
            change.path: change.old
            for change in git.changes(base, commit)
            if change.new
            and change not in from_the_user
            and (copies.covers(change.path) or change.new.id in copies.secrets)
        }
        if not undone and not rewritten.keys() & parents:
            continue
        new_parents = [rewritten.get(parent, parent) for parent in parents]
        rewritten[commit] = _rewrite_commit(git, commit, _altered_tree(git, commit, undone), new_parents)
    return rewritten


def _rewrite_commit(git: Git, commit: str, tree: str, parents: Sequence[str]) -> str:
    """Store a commit again with another tree and other parents, and with no signature. Returns its new id."""
    headers, _, message = git.attempt("cat-file", "commit", commit).output.partition(b"\n\n")
    links = [f"tree {tree}", *(f"parent {parent}" for parent in parents)]
    content = line_separated(links) + _REWRITTEN_HEADERS.sub(b"", headers + b"\n") + b"\n" + message
    return git("hash-object", "-w", "-t", "commit", "--stdin", stdin=content)


@contextmanager
def staged(
    git: Git, base: str | None, copies: Copies, left_out: Sequence[str], *, with_hidden_edits: bool
) -> Iterator[tuple[str, Path]]:
    """Give the tree of all that is in the work tree, and a temporary index that holds it.

    The paths of `copies` and `left_out` stay as they are in `base`, and git never reads them. Nor does it store a
    copied file under another name. Hidden edits are those to files marked assume-unchanged or skip-worktree.
    """
    excluded = {path.removesuffix("/") for path in (*copies.paths, *left_out)}

    def is_excluded(path: str) -> bool:
        return is_within(path, excluded) or bool(_PYTHON_LEFTOVERS.search(path))

    with tempfile.TemporaryDirectory(prefix="harness-index-") as folder:
        index = Path(folder, "index")
        # Starting from the real index keeps files that are tracked but ignored. Its mtime matters to git.
        with suppress(FileNotFoundError):
            shutil.copy2(git.git_dir() / "index", index)
        git = git.with_env(GIT_INDEX_FILE=str(index))
        tagged = git.entries("ls-files", "-v", "-z")
        if with_hidden_edits:
            _reveal_hidden_edits(git, tagged)
        indexed = list(dict.fromkeys(entry[2:] for entry in tagged if is_excluded(entry[2:])))
        _update_index(git, indexed, "--force-remove")
        untracked = git.entries("ls-files", "-z", "--others", "--exclude-standard")
        # A nested repository is listed with a slash.
        new = [path.removesuffix("/") for path in untracked if not is_excluded(path)]
        duplicates = []
        if copies.secrets:
            duplicates = copies.duplicates([*new, *git.entries("ls-files", "-z", "--modified")])
        git("add", "--update", "--sparse", "--", *(f":(exclude,literal){path}" for path in duplicates))
        _update_index(git, sorted(set(new) - set(duplicates)), "--add", "--remove", "--replace")
        # A tracked duplicate keeps its entry, and `unresolved.copied_content` tells of it.
        as_in_base = [*indexed, *set(new).intersection(duplicates)]
        if base and as_in_base:
            pathspecs = nul_separated(f":(literal){path}" for path in as_in_base)
            git("reset", "--quiet", base, "--pathspec-from-file=-", "--pathspec-file-nul", stdin=pathspecs)
        yield git("write-tree"), index


def tree_of_checkout(git: Git, copied: Sequence[str], left_out: Sequence[str] = ()) -> str:
    """Return the tree of a user's checkout as it is now. An edit that they have hidden from git is no part of it."""
    head = git.commit_of("HEAD")
    with staged(git, head, Copies(git, copied), left_out, with_hidden_edits=False) as (tree, _):
        return tree


def _reveal_hidden_edits(git: Git, tagged: Sequence[str]) -> None:
    """Clear assume-unchanged and skip-worktree in the index. `tagged` is what `git ls-files -v` prints."""
    assumed = [entry[2:] for entry in tagged if entry[0].islower()]
    # In a sparse checkout, a skipped file that is absent has not been deleted.
    skipped = [entry[2:] for entry in tagged if entry[0] in "Ss" and os.path.lexists(git.cwd / entry[2:])]
    _update_index(git, assumed, "--no-assume-unchanged")
    _update_index(git, skipped, "--no-skip-worktree")


def _update_index(git: Git, paths: Sequence[str], *options: str) -> None:
    if paths:
        git("update-index", *options, "-z", "--stdin", stdin=nul_separated(paths))
