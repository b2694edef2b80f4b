"""Finds what makes work unfit to prove or to land: an unfinished git operation, conflict markers, a copied secret.

Everything here does blocking I/O.
"""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.git import trees
from harnessd.git.copies import Copies
from harnessd.git.repository import Git, line_separated, listed, nul_separated

# What git keeps in a work tree's git directory during each operation. The first that matches names it.
_OPERATIONS = {
    "rebase-merge": "a rebase",
    "rebase-apply/applying": "`git am`",
    "rebase-apply": "a rebase",
    "CHERRY_PICK_HEAD": "a cherry-pick",
    "REVERT_HEAD": "a revert",
    "sequencer": "a cherry-pick or a revert",
    "BISECT_LOG": "a bisect",
    "MERGE_AUTOSTASH": "a merge that has set changes aside",
    "MERGE_HEAD": "a merge",
}
# With the reftable format, these two are refs and not files.
OPERATION_REFS = ("CHERRY_PICK_HEAD", "REVERT_HEAD")
_OPERATION_FILES = re.compile(
    r"MERGE_[A-Z]+|BISECT_[A-Z_]+|(CHERRY_PICK|REVERT|REBASE|ORIG)_HEAD|SQUASH_MSG|rebase-(merge|apply)|sequencer"
)
OBJECT_ID = re.compile(rb"\b(?:[0-9a-f]{64}|[0-9a-f]{40})\b")
_MARKER = re.compile(rb"\n(<{7,64}|>{7,64})(?=[ \r\n])")
_LONGEST_MARKER_BYTES = 66
_USUAL_MARKER_SIZE = 7
_CHUNK_BYTES = 1024 * 1024
# git calls a file binary if it has a NUL this near its start.
SNIFFED_BYTES = 8000


class UnresolvedWork(HarnessError):
    """The error for work that a person, or the agent, must put in order first."""

    def __init__(self, message: str, hint: str) -> None:
        super().__init__(ErrorCode.CONFLICT, message, hint)


def operation(git: Git) -> str | None:
    """Name the operation that this work tree is in the middle of, if there is one."""
    git_dir = git.git_dir()
    has_reftable = (git_dir / "reftable").is_dir()
    for name, description in _OPERATIONS.items():
        if (git_dir / name).exists() or (has_reftable and name in OPERATION_REFS and git.commit_of(name)):
            return description
    return None


def operation_files(git_dir: Path) -> Iterator[Path]:
    """Yield the files in which git keeps the state of an unfinished operation."""
    for path in git_dir.iterdir():
        if _OPERATION_FILES.fullmatch(path.name):
            candidates = path.rglob("*") if path.is_dir() else [path]
            yield from (file for file in candidates if file.is_file())


def ids_in(files: Sequence[Path]) -> set[str]:
    """Return every object id that these files name, such as the commit of an autostash."""
    ids: set[str] = set()
    for path in files:
        with path.open("rb") as file:
            ids.update(found.decode() for found in OBJECT_ID.findall(file.read(8 * _CHUNK_BYTES)))
    return ids


def in_work_tree(git: Git, *, may_conclude_merge: bool = False) -> UnresolvedWork | None:
    """Find an unfinished operation, or the conflicts that one has left.

    With `may_conclude_merge`, a merge counts as finished once its conflicts are, even if nothing is staged.
    """
    under_way = operation(git)
    if under_way and not (may_conclude_merge and under_way == _OPERATIONS["MERGE_HEAD"]):
        return UnresolvedWork(
            f"{git.cwd} is in the middle of {under_way}.", "Finish it first; `git status` there says how."
        )
    return conflicts(git)


def conflicts(git: Git) -> UnresolvedWork | None:
    """Find the files that git has left unmerged, unless their markers have been edited away."""
    modes: dict[str, dict[str, str]] = {}
    for entry in git.entries("ls-files", "-z", "--unmerged"):
        facts, path = entry.split("\t", 1)
        mode, _, stage = facts.split()
        modes.setdefault(path, {})[stage] = mode
    if not modes:
        return None
    merge_attributes = _read_attribute(git, "merge", list(modes))
    marked = []
    undecided = []
    for path, mode_by_stage in modes.items():
        if not os.path.lexists(git.cwd / path):
            continue
        markers = _markers_of_unmerged(git, path, mode_by_stage, merge_attributes[path])
        if markers is None:
            undecided.append(path)
        elif markers:
            marked.append(path)
    if marked:
        return UnresolvedWork(
            f"{git.cwd} still has conflict markers, in: {listed(marked)}.", "Resolve them, and try again."
        )
    if undecided:
        return UnresolvedWork(
            f"{git.cwd} still has conflicts, in: {listed(undecided)}.",
            "Settle each, and stage it; `git status` there says how.",
        )
    return None


def _markers_of_unmerged(
    git: Git, path: str, mode_by_stage: dict[str, str], merge_attribute: str
) -> Counter[bytes] | None:
    """Count the markers in an unmerged file, or return None if having none would not show it to be resolved.

    git writes no markers for a deleted, binary or linked file, so only staging such a file shows a decision.
    """
    file = git.cwd / path
    # Stages 2 and 3 are the two sides, and the modes of regular files start with 100.
    is_file_on_both_sides = all(mode_by_stage.get(stage, "").startswith("100") for stage in ("2", "3"))
    if not is_file_on_both_sides or merge_attribute in ("unset", "binary"):
        return None
    if file.is_symlink() or not file.is_file() or _has_custom_filter(git, path):
        return None
    with file.open("rb") as content:
        return _count_markers(content, file.stat().st_size)


def copied_content(copies: Copies) -> UnresolvedWork | None:
    """Find tracked files that now equal a copied file. git must not store that content, so the work would lack it."""
    if not copies.secrets:
        return None
    modified = copies.git.entries("ls-files", "-z", "--modified")
    duplicates = copies.duplicates(path for path in modified if not copies.covers(path))
    if not duplicates:
        return None
    return UnresolvedWork(
        f"The content of a file of `copy`, which must stay out of git, is in: {listed(duplicates)}.",
        "Take the private values out. If there are none, make the two files differ: edits to a copied file never land.",
    )


def in_tree(project_git: Git, tree: str, origin: str, target: str | None) -> UnresolvedWork | None:
    """Find conflict markers in a tree that are neither in the commit `origin`, nor on the branch `target`."""
    changes = project_git.changes(origin, tree)
    blobs = {change.path: change.new.id for change in changes if change.new and not change.new.is_gitlink}
    found = {
        path: markers
        for path, markers in zip(blobs, _markers_of(project_git, list(blobs.values())), strict=True)
        if markers
    }
    if not found:
        return None
    # A file that has markers on purpose may have been edited, renamed, or merged in from the target.
    deleted = [change.old.id for change in changes if change.old and not change.new]
    renamed = _markers_of(project_git, deleted)
    versions = [origin]
    if target:
        versions.append(f"refs/heads/{target}")
    with trees.index_of(project_git, tree) as indexed:
        # git demands a work tree, though with --cached it reads none.
        indexed = indexed.with_env(GIT_DIR=str(project_git.cwd), GIT_WORK_TREE=str(project_git.cwd))
        sizes = _read_attribute(indexed, "conflict-marker-size", list(found), "--cached")
    marked = []
    for path, markers in found.items():
        size = int(sizes[path]) if sizes[path].isdecimal() else _USUAL_MARKER_SIZE
        earlier = [
            project_git.maybe("rev-parse", "--quiet", "--verify", f"{version}:{path}") for version in versions
        ]
        for known in [*renamed, *_markers_of(project_git, [blob for blob in earlier if blob])]:
            markers = Counter({kind: count for kind, count in markers.items() if count > known[kind]})
        if markers[b"<" * size] or markers[b">" * size]:
            marked.append(path)
    if not marked:
        return None
    return UnresolvedWork(
        f"The work has conflict markers, in: {listed(marked)}.",
        "Resolve them. If a file is meant to hold such lines, give it `conflict-marker-size=32` in .gitattributes.",
    )


def _read_attribute(git: Git, name: str, paths: Sequence[str], *options: str) -> dict[str, str]:
    """Return the value of one of git's attributes for each path."""
    fields = git("check-attr", *options, "-z", "--stdin", name, stdin=nul_separated(paths)).split("\0")[:-1]
    return dict(zip(fields[::3], fields[2::3], strict=True))


def _has_custom_filter(git: Git, path: str) -> bool:
    """Return whether a file has a filter. git merges what that stores, such as ciphertext, and may leave no markers."""
    return _read_attribute(git, "filter", [path])[path] not in ("unspecified", "unset")


def _markers_of(project_git: Git, objects: Sequence[str]) -> list[Counter[bytes]]:
    """Count the marker lines of each object, in flat memory."""

    def read_objects(output: IO[bytes]) -> list[Counter[bytes]]:
        found: list[Counter[bytes]] = []
        for header in iter(output.readline, b""):
            size = header.split()[-1]
            if size == b"missing":
                found.append(Counter())
                continue
            found.append(_count_markers(output, int(size)) or Counter())
            output.read(1)
        return found

    if not objects:
        return []
    return project_git.stream(read_objects, "cat-file", "--batch", stdin=line_separated(objects))


def _count_markers(file: IO[bytes], size: int) -> Counter[bytes] | None:
    """Read `size` bytes, and count the lines that start like a conflict marker. None if the file is binary."""
    markers: Counter[bytes] = Counter()
    is_binary = False
    left = size
    # The end of the last chunk, in which a marker may have begun.
    tail = b"\n"
    while chunk := file.read(min(left, _CHUNK_BYTES)):
        if left == size:
            is_binary = b"\0" in chunk[:SNIFFED_BYTES]
        left -= len(chunk)
        if is_binary:
            continue
        text = tail + chunk
        if not left:
            text += b"\n"
        # A marker that ended within the last chunk has been counted.
        markers.update(match[1] for match in _MARKER.finditer(text) if match.end() >= len(tail))
        tail = text[-_LONGEST_MARKER_BYTES:]
    if is_binary:
        return None
    return markers
