"""The git directory that agents, checks and `setup` get in place of the user's. It all does blocking I/O.

A linked worktree shares its hooks, config, refs and stash with the user's checkout. So while children run, the
checkout is *lent*: its `.git` file leads to a private git directory, inside its entry in the repository. That borrows
the user's objects, includes their config, and starts with a copy of their refs and hooks. What a child changes stays
there, and no variable is involved, so a repository that a test makes is not affected.

When the children have ended, a lasting worktree is *taken back*. Its commits, HEAD, index and any unfinished operation
move to the entry, and it is an ordinary linked worktree again, in which a person sees their branches as they are now.

A sandboxed child can write the private directory. So we read it as data, and never run git with its config.
"""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from harness_protocol.repositories import PRIVATE_GIT_DIR
from harnessd.git import filter_state, trees, unresolved, worktree_links
from harnessd.git.copies import Copies
from harnessd.git.hooks import configured_folder
from harnessd.git.repository import GITLINK_MODE, Git, line_separated, nul_separated
from harnessd.git.worktree_links import replace_file

# A file of the entry, from just before the checkout is lent until it has been taken back. It holds `branch_tip`.
_LENT = "harnessd-lent"
_INCLUDE_USERS_CONFIG = b"[include]\n\tpath = ../../../config\n"
_CONFIG = f"""\
[include]
\tpath = {worktree_links.USERS_CONFIG}
[core]
\tbare = false
\tlogAllRefUpdates = true
\tsparseCheckout = false
\tsplitIndex = false
\tfsmonitor = false
[gc]
\tauto = 0
[maintenance]
\tauto = false
"""
_SHA256_CONFIG = "[core]\n\trepositoryFormatVersion = 1\n[extensions]\n\tobjectFormat = sha256\n"
_SHA256_CHARS = 64


@dataclass(frozen=True)
class OwnBranch:
    """The one branch of the user's repository that the children of a worktree may move."""

    name: str
    base: str  # the commit that it began at
    last_saved: str  # stands in for its tip, if someone has deleted it
    # Gives a ref to each of some commits that would be on none, once the branch is at the given tip.
    keep_commits: Callable[[Iterable[str], str], None]

    @property
    def ref(self) -> str:
        return f"refs/heads/{self.name}"


def is_lent(git: Git) -> bool:
    """Return whether a checkout leads to its private directory. Here and below, `git` is from
    `worktree_links.git_in`.
    """
    return (git.git_dir() / _LENT).exists() and worktree_links.linked_git_dir(git.cwd) != git.git_dir()


def proper_link(entry: Path) -> Path:
    """Return where the checkout's `.git` file should lead."""
    return entry / PRIVATE_GIT_DIR if (entry / _LENT).exists() else entry


def lend(project_git: Git, git: Git, root: Path, copies: Copies, branch_tip: str = "") -> None:
    """Point a checkout at its private directory, which is made or brought up to date.

    `root` is the user's checkout, and `branch_tip` the commit of the checkout's own branch, if it has one. Config,
    hooks and refs that earlier children added are still there.
    """
    entry = git.git_dir()
    private = entry / PRIVATE_GIT_DIR
    _make_safe(private, project_git.cwd)
    refs = project_git("for-each-ref", "--format=%(objectname) %(refname) %(symref)").splitlines()
    head = git.commit_of("HEAD")
    branch = git.current_branch()
    if not (private / "config").exists():
        _create(git, private, project_git.cwd, is_sha256=len(head or refs[0].split()[0]) == _SHA256_CHARS)
    replace_file(private / worktree_links.USERS_CONFIG, _INCLUDE_USERS_CONFIG)
    filter_state.copy(project_git, root, private)
    _write_refs(private, refs)
    head_line = f"ref: refs/heads/{branch}" if branch else str(head)
    replace_file(private / "HEAD", line_separated([head_line]))
    for name in ("shallow", "info/attributes", "info/grafts"):
        _mirror(project_git.cwd / name, private / name)
    replace_file(private / "info/exclude", _read(project_git.cwd / "info/exclude") + copies.ignore_rules())
    for index in [entry / "index", *entry.glob("sharedindex.*")]:
        _mirror(index, private / index.name)
    _copy_operation(entry, private, {})
    if (entry / "reftable").is_dir():
        for name in unresolved.OPERATION_REFS:
            commit = git.commit_of(name)
            if commit:
                replace_file(private / name, line_separated([commit]))
    (private / "logs/HEAD").unlink(missing_ok=True)
    replace_file(entry / _LENT, branch_tip.encode())
    worktree_links.point_checkout_at(git.cwd, private)


def point_head_at(private: Path, commit: str, branch: str | None) -> None:
    """Move a new private directory's HEAD and leave its index, so that what differs from the commit is staged."""
    head_line = commit
    if branch:
        head_line = f"ref: refs/heads/{branch}"
        replace_file(private / f"refs/heads/{branch}", line_separated([commit]))
    replace_file(private / "HEAD", line_separated([head_line]))


def take_back(project_git: Git, git: Git, branch: OwnBranch, copies: Copies) -> None:
    """Bring every commit that children made into the user's repository. Of their branches, only `branch` moves."""
    entry = git.git_dir()
    if not (entry / _LENT).exists():
        return
    private = entry / PRIVATE_GIT_DIR
    _make_safe(private, project_git.cwd)
    # The user's config and refs, with the objects of both directories. What it writes stays private.
    both = git.with_env(GIT_OBJECT_DIRECTORY=str(private / "objects"))
    head = _resolve(private, "HEAD")
    tip = _resolve(private, branch.ref)
    commits = _commits_named_in(both, private, [commit for commit in (head, tip) if commit])
    rewritten = trees.without_copies(both, commits, ["--glob=refs/*"], copies, branch.base)
    # The id that each of the children's commits has in the user's repository.
    imported = {commit: rewritten.get(commit, commit) for commit in commits}
    index_lines = _index_changes(git, both, private, copies)
    _import_objects(git, both, list(imported.values()), index_lines)
    _import_large_files(private, project_git.cwd)

    old_tip = project_git.commit_of(branch.ref) or branch.last_saved
    if is_lent(git):
        new_tip = old_tip
        if tip in imported and tip != (entry / _LENT).read_text():
            new_tip = imported[tip]
        new_head = imported.get(head or "")
        # If HEAD is ahead of the branch, it holds its commits for now, and saving the work puts them on the branch.
        holder = new_head if new_head and git.is_ancestor(new_tip, new_head) else new_tip
        branch.keep_commits({*imported.values(), old_tip}, holder)
        if new_tip != old_tip:
            git("update-ref", branch.ref, new_tip)
        _adopt_head(git, private, branch, new_head)
        _adopt_index(git, private, index_lines)
        _adopt_operation(git, private, branch.ref, rewritten)
        worktree_links.point_checkout_at(git.cwd, entry)
    else:
        # Someone has repaired the link meanwhile, so the entry is newer than the private directory.
        branch.keep_commits(imported.values(), old_tip)
    (entry / _LENT).unlink()


def _commits_named_in(both: Git, private: Path, tips: list[str]) -> list[str]:
    """List `tips` and the commits that the private reflog, stash, branches and unfinished operation name."""
    traces = [private / "logs/HEAD", private / "logs/refs/stash", *private.glob("refs/heads/**/*")]
    files = [path for path in traces if path.is_file()]
    named = unresolved.ids_in([*files, *unresolved.operation_files(private)])
    return [name for name, kind in both.object_types([*named, *tips]).items() if kind == "commit"]


def _adopt_head(git: Git, private: Path, branch: OwnBranch, new_head: str | None) -> None:
    """Put the entry's HEAD where the children left theirs. On any other branch than its own, it is detached."""
    is_on_branch = _read(private / "HEAD").split()[-1:] == [branch.ref.encode()]
    if new_head and not is_on_branch:
        git("update-ref", "--no-deref", "HEAD", new_head)
    elif git.current_branch() != branch.name:
        git("symbolic-ref", "HEAD", branch.ref)


def _create(git: Git, private: Path, common_dir: Path, *, is_sha256: bool) -> None:
    """Give a new private directory its config, and copies of the user's hooks."""
    chosen = configured_folder(git)
    hooks = common_dir / "hooks"
    config = _CONFIG
    if chosen and not chosen.resolve().is_relative_to(git.cwd.resolve()):
        # An installer would write in that folder of the user's. Otherwise it stays unset, as pre-commit demands.
        hooks = chosen
        quoted = re.sub(r'(["\\])', r"\\\1", str(private / "hooks"))
        config += f'[core]\n\thooksPath = "{quoted}"\n'
    (private / "hooks").mkdir(exist_ok=True)
    for hook in hooks.glob("*"):
        if hook.is_file() and hook.suffix != ".sample":
            _mirror(hook, private / "hooks" / hook.name)
    if is_sha256:
        config += _SHA256_CONFIG
    replace_file(private / "config", os.fsencode(config))


def _make_safe(private: Path, common_dir: Path) -> None:
    """Remove what would lead our reads and writes elsewhere, or stall them, and the locks of killed commands."""
    if private.is_symlink():
        private.unlink()
    for parent, folders, files in os.walk(private):
        for path in (Path(parent, name) for name in folders + files):
            if path.is_symlink() or not (path.is_dir() or (path.is_file() and path.suffix != ".lock")):
                path.unlink()
    (private / "refs").mkdir(parents=True, exist_ok=True)
    replace_file(private / "objects/info/alternates", line_separated([str(common_dir / "objects")]))


def _write_refs(private: Path, refs: list[str]) -> None:
    """Give the private directory the user's refs, as `git for-each-ref` prints them, less the stash and our own."""
    loose = {str(path.relative_to(private)) for path in private.glob("refs/**/*") if path.is_file()}
    packed = []
    for commit, name, target in (line.split(" ") for line in refs):
        if name == "refs/stash" or name.startswith("refs/harnessd/"):
            continue
        if target:
            replace_file(private / name, line_separated([f"ref: {target}"]))
            continue
        packed.append(f"{commit} {name}")
        if name in loose:
            (private / name).unlink()
    replace_file(private / "packed-refs", line_separated(packed))


def _resolve(private: Path, ref: str) -> str | None:
    """Read the id that HEAD, or a branch, has in the private directory."""
    text = _read(private / ref).strip()
    if ref == "HEAD" and text.startswith(b"ref: refs/") and b".." not in text:
        return _resolve(private, os.fsdecode(text.removeprefix(b"ref: ")))
    if not text:
        line = re.search(
            rb"^(\w+) %s$" % re.escape(os.fsencode(ref)), _read(private / "packed-refs"), re.MULTILINE
        )
        if line:
            text = line[1]
    if not unresolved.OBJECT_ID.fullmatch(text):
        return None
    return text.decode()


def _index_changes(git: Git, both: Git, private: Path, copies: Copies) -> list[str]:
    """Return lines for `git update-index --index-info` that make the entry's index like the private one.

    Copied files are left out. Each line is `MODE ID STAGE`, a tab and a path.
    """
    listing = both.with_env(GIT_INDEX_FILE=str(private / "index")).maybe("ls-files", "-z", "--stage")
    if listing is None or not (private / "index").exists():
        return []
    old = set(git.entries("ls-files", "-z", "--stage"))
    new = set(listing.split("\0")[:-1])
    paths = {_path_of(line) for line in old ^ new}
    if not paths:
        return []
    added = sorted(line for line in new if _path_of(line) in paths)
    present = both.object_types(line.split()[1] for line in added)
    for line in added:
        mode, blob = line.split()[:2]
        if mode != GITLINK_MODE and (blob not in present or blob in copies.secrets):
            paths.discard(_path_of(line))
    paths = {path for path in paths if not copies.covers(path)}
    # As long as the repository's ids, which may be SHA-1 or SHA-256.
    no_object = "0" * len(min(old | new).split()[1])
    removals = [f"0 {no_object} 0\t{path}" for path in sorted(paths)]
    return removals + [line for line in added if _path_of(line) in paths]


def _path_of(index_line: str) -> str:
    return index_line.partition("\t")[2]


def _adopt_index(git: Git, private: Path, index_lines: list[str]) -> None:
    """Make the entry's index like the private one."""
    if index_lines:
        git("update-index", "--replace", "-z", "--index-info", stdin=nul_separated(index_lines))
    if (private / "info/sparse-checkout").exists():
        # A file that a sparse checkout leaves out has not been deleted.
        tagged = git.with_env(GIT_INDEX_FILE=str(private / "index")).maybe("ls-files", "-t", "-z") or ""
        skipped = [entry[2:] for entry in tagged.split("\0") if entry.startswith("S")]
        git("update-index", "--skip-worktree", "-z", "--stdin", stdin=nul_separated(skipped))


def _import_objects(git: Git, both: Git, commits: list[str], index_lines: list[str]) -> None:
    """Copy to the user's repository the objects that these commits and index lines need, and that it lacks."""
    blobs = [line.split()[1] for line in index_lines if line.startswith(("100", "120"))]
    wanted = line_separated([*commits, *blobs])
    walk = (
        "rev-list",
        "--objects",
        "--no-object-names",
        "--missing=allow-promisor",
        "--stdin",
        "--not",
        "--glob=refs/*",
    )
    objects = both(*walk, stdin=wanted)
    if objects:
        unpack = partial(git, "unpack-objects", "-q")
        both.stream(
            lambda pack: unpack(stdin=pack),
            *("pack-objects", "--quiet", "--local", "--window=0", "--stdout"),
            stdin=line_separated([objects]),
        )
        # No ref of the user's repository may ever lead to a missing object.
        git(*walk, "--quiet", stdin=wanted)


def _import_large_files(private: Path, common_dir: Path) -> None:
    """Move to the user's repository the content that Git LFS has stored for the children's commits."""
    for file in private.glob("lfs/objects/*/*/*"):
        destination = common_dir / file.relative_to(private)
        if file.is_file() and not destination.exists():
            destination.parent.mkdir(parents=True, exist_ok=True)
            file.rename(destination)


def _adopt_operation(git: Git, private: Path, branch_ref: str, rewritten: Mapping[str, str]) -> None:
    """Move an unfinished merge, rebase or the like to the entry, so that a person can go on with it."""
    entry = git.git_dir()
    _copy_operation(private, entry, rewritten)
    # Continuing a rebase moves the branches that it names, and here those would be the user's own.
    (entry / "rebase-merge/update-refs").unlink(missing_ok=True)
    for name in entry.glob("rebase-*/head-name"):
        if name.read_bytes().strip() != branch_ref.encode():
            name.write_text("detached HEAD\n")
    if (entry / "reftable").is_dir():
        for ref in unresolved.OPERATION_REFS:
            commit = _read(entry / ref).decode(errors="replace").strip()
            (entry / ref).unlink(missing_ok=True)
            if commit:
                git("update-ref", "--", ref, commit)
            else:
                git("update-ref", "-d", ref)


def _copy_operation(source: Path, destination: Path, rewritten: Mapping[str, str]) -> None:
    """Make the unfinished operation of one git directory, if there is any, that of another."""
    for file in list(unresolved.operation_files(destination)):
        top = destination / file.relative_to(destination).parts[0]
        if top.is_dir():
            shutil.rmtree(top)
        else:
            top.unlink(missing_ok=True)
    for file in unresolved.operation_files(source):
        content = file.read_bytes()
        for old, new in rewritten.items():
            content = content.replace(old.encode(), new.encode())
        replace_file(destination / file.relative_to(source), content)


def _mirror(source: Path, destination: Path) -> None:
    """Make `destination` a copy of a file, or remove it if there is no such file."""
    destination.unlink(missing_ok=True)
    if source.is_file():
        destination.parent.mkdir(exist_ok=True)
        shutil.copy2(source, destination)


def _read(path: Path) -> bytes:
    """Read a file, which counts as empty if it is missing."""
    with suppress(FileNotFoundError, IsADirectoryError, NotADirectoryError):
        return path.read_bytes()
    return b""
