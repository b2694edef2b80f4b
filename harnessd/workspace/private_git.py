"""The git directory that agents, checks and `setup` get in place of the user's. It all does blocking I/O.

A linked worktree shares its hooks, config, refs and stash with the user's checkout. So while children run, the
checkout is *lent*: its `.git` file leads to a private git directory, inside its entry in the repository. That borrows
the user's objects, includes their config, and starts with a copy of their refs and hooks. What a child changes stays
there, and no variable is involved, so a repository that a test makes is not affected.

When the children have ended, a run's worktree is *taken back*. Its commits, HEAD, index and any unfinished operation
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
from harnessd.git.repository import Git, line_separated, nul_separated
from harnessd.git.worktree_links import replace_file

# A file of the entry, from just before the checkout is lent until it has been taken back. It holds `branch_tip`.
_LENT = "harnessd-lent"
_CONFIG = """\
[include]
\tpath = ../../../config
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


def is_lent(git: Git) -> bool:
    """`git`, here and below, comes from `worktree_links.git_in`."""
    return (git.git_dir() / _LENT).exists() and worktree_links.linked_git_dir(git.cwd) != git.git_dir()


def proper_link(entry: Path) -> Path:
    """Where the checkout's `.git` file should lead."""
    return entry / PRIVATE_GIT_DIR if (entry / _LENT).exists() else entry


def lend(project: Git, git: Git, root: Path, copies: Copies, branch_tip: str = "") -> None:
    """`root` is the user's checkout, and `branch_tip` the commit of the run's branch, if the checkout is a run's.

    Config, hooks and refs that earlier children added are still there.
    """
    entry = git.git_dir()
    private = entry / PRIVATE_GIT_DIR
    _make_safe(private, project.cwd)
    refs = project("for-each-ref", "--format=%(objectname) %(refname) %(symref)").splitlines()
    head, branch = git.commit_of("HEAD"), git.current_branch()
    if not (private / "config").exists():
        _create(git, private, project.cwd, is_sha256=len(head or refs[0].split()[0]) == _SHA256_CHARS)
    filter_state.copy(project, root, private)
    _write_refs(private, refs)
    replace_file(private / "HEAD", line_separated([f"ref: refs/heads/{branch}" if branch else str(head)]))
    for name in ("shallow", "info/attributes", "info/grafts"):
        _mirror(project.cwd / name, private / name)
    replace_file(private / "info/exclude", _read(project.cwd / "info/exclude") + copies.ignore_rules())
    for index in [entry / "index", *entry.glob("sharedindex.*")]:
        _mirror(index, private / index.name)
    _copy_operation(entry, private, {})
    if (entry / "reftable").is_dir():
        for name in unresolved.OPERATION_REFS:
            if commit := git.commit_of(name):
                replace_file(private / name, line_separated([commit]))
    (private / "logs/HEAD").unlink(missing_ok=True)
    replace_file(entry / _LENT, branch_tip.encode())
    worktree_links.point_checkout_at(git.cwd, private)


def take_back(project: Git, git: Git, branch: OwnBranch, copies: Copies) -> None:
    """Bring every commit that children made into the user's repository. Of their branches, only the run's moves."""
    entry = git.git_dir()
    if not (entry / _LENT).exists():
        return
    private = entry / PRIVATE_GIT_DIR
    _make_safe(private, project.cwd)
    # The user's config and refs, with the objects of both. What it writes stays private.
    both = git.with_env(GIT_OBJECT_DIRECTORY=str(private / "objects"))
    branch_ref = f"refs/heads/{branch.name}"
    head, tip = _resolve(private, "HEAD"), _resolve(private, branch_ref)
    traces = [private / "logs/HEAD", private / "logs/refs/stash", *private.glob("refs/heads/**/*")]
    named = unresolved.ids_in([*filter(Path.is_file, traces), *unresolved.operation_files(private)])
    types = both.object_types([*named, *filter(None, [head, tip])])
    commits = [name for name, kind in types.items() if kind == "commit"]
    rewritten = trees.without_copies(both, commits, ["--glob=refs/*"], copies, branch.base)
    imported = {commit: rewritten.get(commit, commit) for commit in commits}
    index_lines = _index_changes(git, both, private, copies)
    _import_objects(git, both, list(imported.values()), index_lines)
    _import_large_files(private, project.cwd)

    old_tip = project.commit_of(branch_ref) or branch.last_saved
    new_tip, new_head = old_tip, imported.get(head or "")
    if tip in imported and tip != (entry / _LENT).read_text():
        new_tip = imported[tip]
    # If someone has repaired the link meanwhile, the entry is newer than the private directory.
    if not is_lent(git):
        branch.keep_commits(imported.values(), old_tip)
    else:
        is_on_branch = new_head is None or _read(private / "HEAD").split()[-1:] == [branch_ref.encode()]
        others = {*imported.values(), old_tip}
        if new_head and git.is_ancestor(new_tip, new_head):
            # HEAD holds these for now, and saving the work puts them on the branch.
            branch.keep_commits(others, new_head)
        else:
            branch.keep_commits(others, new_tip)
        if new_tip != old_tip:
            git("update-ref", branch_ref, new_tip)
        if not is_on_branch:
            git("update-ref", "--no-deref", "HEAD", str(new_head))
        elif git.current_branch() != branch.name:
            git("symbolic-ref", "HEAD", branch_ref)
        _adopt_index(git, private, index_lines)
        _adopt_operation(git, private, branch_ref, rewritten)
        worktree_links.point_checkout_at(git.cwd, entry)
    (entry / _LENT).unlink()


def _create(git: Git, private: Path, common_dir: Path, *, is_sha256: bool) -> None:
    # The last value is the one with which the daemon turns hooks off.
    chosen = git.entries("config", "-z", "--type=path", "--get-all", "core.hooksPath")[:-1]
    hooks, config = common_dir / "hooks", _CONFIG
    if chosen and not (git.cwd / chosen[-1]).resolve().is_relative_to(git.cwd.resolve()):
        # An installer would write in that folder of the user's. Otherwise it stays unset, as pre-commit demands.
        hooks = git.cwd / chosen[-1]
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
    """`refs` are the user's, as `git for-each-ref` prints them."""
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
    """The id that HEAD, or a branch, has in the private directory."""
    text = _read(private / ref).strip()
    if ref == "HEAD" and text.startswith(b"ref: refs/") and b".." not in text:
        return _resolve(private, os.fsdecode(text.removeprefix(b"ref: ")))
    if not text:
        line = re.search(
            rb"^(\w+) %s$" % re.escape(os.fsencode(ref)), _read(private / "packed-refs"), re.MULTILINE
        )
        text = line[1] if line else b""
    return text.decode() if unresolved.OBJECT_ID.fullmatch(text) else None


def _index_changes(git: Git, both: Git, private: Path, copies: Copies) -> list[str]:
    """Lines for `git update-index --index-info` that make the entry's index like the private one, less copied files."""
    theirs = both.with_env(GIT_INDEX_FILE=str(private / "index")).maybe("ls-files", "-z", "--stage")
    if theirs is None or not (private / "index").exists():
        return []
    old, new = set(git.entries("ls-files", "-z", "--stage")), set(theirs.split("\0")[:-1])
    paths = {line.partition("\t")[2] for line in old ^ new}
    added = sorted(line for line in new if line.partition("\t")[2] in paths)
    present = both.object_types(line.split()[1] for line in added) if added else {}
    lines = []
    for line in added:
        mode, blob = line.split()[:2]
        if mode != "160000" and (blob not in present or blob in copies.secrets):
            paths.discard(line.partition("\t")[2])
        else:
            lines.append(line)
    paths = {path for path in paths if not copies.covers(path)}
    no_object = "0" * len(next(iter(old | new), "0 0").split()[1])
    removals = [f"0 {no_object} 0\t{path}" for path in sorted(paths)]
    return removals + [line for line in lines if line.partition("\t")[2] in paths]


def _adopt_index(git: Git, private: Path, index_lines: list[str]) -> None:
    if index_lines:
        git("update-index", "--replace", "-z", "--index-info", stdin=nul_separated(index_lines))
    if (private / "info/sparse-checkout").exists():
        # A file that a sparse checkout leaves out has not been deleted.
        tagged = git.with_env(GIT_INDEX_FILE=str(private / "index")).maybe("ls-files", "-t", "-z") or ""
        skipped = [entry[2:] for entry in tagged.split("\0") if entry.startswith("S")]
        git("update-index", "--skip-worktree", "-z", "--stdin", stdin=nul_separated(skipped))


def _import_objects(git: Git, both: Git, commits: list[str], index_lines: list[str]) -> None:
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
    if objects := both(*walk, stdin=wanted):
        unpack = partial(git, "unpack-objects", "-q")
        both.stream(
            lambda pack: unpack(stdin=pack),
            *("pack-objects", "--quiet", "--local", "--window=0", "--stdout"),
            stdin=line_separated([objects]),
        )
        # No ref of the user's repository may ever lead to a missing object.
        git(*walk, "--quiet", stdin=wanted)


def _import_large_files(private: Path, common_dir: Path) -> None:
    """Git LFS keeps the content of the children's commits beside their objects."""
    for file in private.glob("lfs/objects/*/*/*"):
        destination = common_dir / file.relative_to(private)
        if file.is_file() and not destination.exists():
            destination.parent.mkdir(parents=True, exist_ok=True)
            file.rename(destination)


def _adopt_operation(git: Git, private: Path, branch_ref: str, rewritten: Mapping[str, str]) -> None:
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
            git("update-ref", *(["--", ref, commit] if commit else ["-d", ref]))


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
    destination.unlink(missing_ok=True)
    if source.is_file():
        destination.parent.mkdir(exist_ok=True)
        shutil.copy2(source, destination)


def _read(path: Path) -> bytes:
    with suppress(FileNotFoundError, IsADirectoryError, NotADirectoryError):
        return path.read_bytes()
    return b""
