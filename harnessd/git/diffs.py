"""Compares two trees, in flat memory whatever the size of their files. It all does blocking I/O."""

from typing import IO

from harness_protocol.runs import Diff, FileChange
from harnessd.git.repository import BIG_FILE_BYTES, Git, TreeEntry, line_separated, printable
from harnessd.git.unresolved import SNIFFED_BYTES

_MAX_PATCH_BYTES = 2 * 1024 * 1024
_MAX_LISTED_FILES = 10_000
_CHUNK_BYTES = 1024 * 1024


def between(project_git: Git, run_id: str, base: str, tree: str) -> Diff:
    """Compare a tree with a base. The patch is left out if it is too large, but the files are always listed."""
    command = ("diff-tree", "-r", base, tree)
    files = {}
    for entry in project_git.entries(*command, "-z", "--numstat", "--no-renames")[:_MAX_LISTED_FILES]:
        added, removed, path = entry.split("\t", 2)
        files[path] = FileChange(path=printable(path), added=_count(added), removed=_count(removed))
    has_big_text = _count_big_texts(project_git, base, tree, files)
    # A patch has at least two bytes for each changed line, so a huge one need not be made at all.
    lines = sum(file.added or 0 for file in files.values())
    lines += sum(file.removed or 0 for file in files.values())
    patch = None
    if not has_big_text and 2 * lines <= _MAX_PATCH_BYTES:
        start = project_git.stream(
            lambda output: output.read(_MAX_PATCH_BYTES + 1), *command, "--patch", "--find-renames"
        )
        text = start.decode(errors="replace")
        if len(text.encode()) <= _MAX_PATCH_BYTES:
            patch = text
    return Diff(run=run_id, base=base, tree=tree, files=list(files.values()), patch=patch)


def _count(field: str) -> int | None:
    """Read a number of `--numstat`, which prints `-` for a binary file."""
    return int(field) if field.isdigit() else None


def _count_big_texts(project_git: Git, base: str, tree: str, files: dict[str, FileChange]) -> bool:
    """Count the lines of added and deleted texts that are too big for git. Returns whether any text is that big."""
    uncounted = {path for path, file in files.items() if file.added is None}
    if not uncounted:
        return False
    changes = [change for change in project_git.changes(base, tree) if change.path in uncounted]
    blobs = [
        entry.id for change in changes for entry in (change.old, change.new) if entry and not entry.is_gitlink
    ]
    sizes = project_git("cat-file", "--batch-check=%(objectsize)", stdin=line_separated(blobs)).split()
    big = {blob for blob, size in zip(blobs, sizes, strict=True) if int(size) > BIG_FILE_BYTES}

    def lines_of(entry: TreeEntry | None) -> int | None:
        if entry is None:
            return 0
        return project_git.stream(_count_lines, "cat-file", "blob", entry.id)

    found = False
    for change in changes:
        if not any(entry and entry.id in big for entry in (change.old, change.new)):
            continue
        removed = lines_of(change.old)
        added = lines_of(change.new)
        if removed is None or added is None:
            continue
        found = True
        if not (change.old and change.new):
            files[change.path].added = added
            files[change.path].removed = removed
    return found


def _count_lines(content: IO[bytes]) -> int | None:
    """Count the lines of a text, or return None if it is binary."""
    chunk = content.read(SNIFFED_BYTES)
    if b"\0" in chunk:
        return None
    lines = 0
    is_line_open = False
    while chunk:
        lines += chunk.count(b"\n")
        is_line_open = not chunk.endswith(b"\n")
        chunk = content.read(_CHUNK_BYTES)
    if is_line_open:
        lines += 1
    return lines
