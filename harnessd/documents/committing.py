"""Commits one text of one file, whatever else the user has changed or staged. It all does blocking I/O."""

import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from harness_protocol import user_text
from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.documents import disk
from harnessd.documents.text import lines
from harnessd.documents.text.structure import Document
from harnessd.git.repository import Git
from harnessd.runs.merge.landing import commit_in

# What git is in the middle of, by the file in its folder that shows it.
_UNDER_WAY = {
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
}

# Gives the text to commit, from that of HEAD, which is empty if it has none, and that of the file.
Chooser = Callable[[Document, Document], Document]


def commit(
    git: Git, path: Path, choose: Chooser, subject: str, mark: str, *, may_be_done: bool
) -> str | None:
    """Commit the text that `choose` gives, and return the commit. None if the file is outside git, or ignored.

    `git` is in the file's folder. `mark` goes into the message, and finds the commit again if an earlier try
    `may_be_done`.
    """
    located = git.maybe("rev-parse", "--show-toplevel", "--absolute-git-dir")
    if located is None or git.maybe("check-ignore", "--quiet", "--", f"./{path.name}") is not None:
        return None
    root, git_dir = map(Path, located.split("\n"))
    _require_nothing_under_way(git_dir)
    git = git.at(root).with_env(GIT_LITERAL_PATHSPECS="1")
    name = str(path.relative_to(root))
    head = git.commit_of("HEAD")
    revision = None
    if head and may_be_done:
        revision = git("rev-list", "-1", "-F", f"--grep={mark}", head, "--", name)
    if revision and revision != head:
        return revision
    blob = _store_text(git, head, path, name, choose)
    is_executable = os.stat(path).st_mode & 0o100
    mode = "100755" if is_executable else "100644"
    stage = ("update-index", "--add", "--cacheinfo", mode, blob, name)
    if not revision:
        revision = _commit_alone(git, head, stage, f"{subject}\n\n{mark}\n")
        git("update-ref", "-m", f"commit: {subject}", "HEAD", revision, head or "")
    # Otherwise the user's index would hold the undoing of this commit, ready for their next.
    git(*stage)
    return revision


def _require_nothing_under_way(git_dir: Path) -> None:
    for name, operation in _UNDER_WAY.items():
        if (git_dir / name).exists():
            raise HarnessError(
                ErrorCode.CONFLICT, f"git is in the middle of a {operation}.", "Finish that first."
            )


def _store_text(git: Git, head: str | None, path: Path, name: str, choose: Chooser) -> str:
    """Store the text to commit as a blob. Reading and writing go through the path's filters, such as autocrlf."""
    committed = ""
    if head:
        output = git.attempt("cat-file", "--filters", f"{head}:{name}").output
        committed = user_text.decode(output, "replace").replace("\r\n", "\n")
    content = disk.read(path)
    chosen = choose(Document(lines.split(committed)), Document(disk.decoded(path, content)))
    return git("hash-object", "-w", "--stdin", f"--path={name}", stdin=disk.encoded(chosen.lines, content))


def _commit_alone(git: Git, head: str | None, stage: Sequence[str], message: str) -> str:
    """Commit only what the command `stage` adds, through an index of its own. Gives `head` if nothing changes."""
    with tempfile.TemporaryDirectory() as folder:
        own_index = git.with_env(GIT_INDEX_FILE=os.path.join(folder, "index"))
        own_index("read-tree", head or "--empty")
        own_index(*stage)
        tree = own_index("write-tree")
    if not head:
        return commit_in(git, tree, [], message)
    if tree == git.tree_of(head):
        return head
    return commit_in(git, tree, [head], message)
