"""Commits one text of one file, whatever else the user has changed or staged. It blocks."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from harness_protocol import user_text
from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.documents import disk
from harnessd.documents.text import lines
from harnessd.documents.text.structure import Document
from harnessd.git.repository import Git
from harnessd.runs.merge.landing import commit_in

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
    """`git` is in the file's folder. `mark` finds the commit again, if an earlier try `may_be_done`."""
    located = git.maybe("rev-parse", "--show-toplevel", "--absolute-git-dir")
    if located is None or git.maybe("check-ignore", "--quiet", "--", f"./{path.name}") is not None:
        return None
    root, git_dir = map(Path, located.split("\n"))
    if busy := next((verb for name, verb in _UNDER_WAY.items() if (git_dir / name).exists()), None):
        raise HarnessError(ErrorCode.CONFLICT, f"git is in the middle of a {busy}.", "Finish that first.")
    git, name = git.at(root).with_env(GIT_LITERAL_PATHSPECS="1"), str(path.relative_to(root))
    head = git.commit_of("HEAD")
    made = head and may_be_done and git("rev-list", "-1", "-F", f"--grep={mark}", head, "--", name)
    if made and made != head:
        return made
    # Both go through the path's filters, such as core.autocrlf.
    held = git.attempt("cat-file", "--filters", f"{head}:{name}").output if head else b""
    last, content = user_text.decode(held, "replace").replace("\r\n", "\n"), disk.read(path)
    text = choose(Document(lines.split(last)), Document(disk.decoded(path, content)))
    blob = git("hash-object", "-w", "--stdin", f"--path={name}", stdin=disk.encoded(text.lines, content))
    entry = (
        "update-index",
        "--add",
        "--cacheinfo",
        "100755" if os.stat(path).st_mode & 0o100 else "100644",
        blob,
        name,
    )
    if not made:
        with tempfile.TemporaryDirectory() as folder:
            apart = git.with_env(GIT_INDEX_FILE=os.path.join(folder, "index"))
            apart("read-tree", head or "--empty")
            apart(*entry)
            tree = apart("write-tree")
        made = (
            head
            if head and tree == git.tree_of(head)
            else commit_in(git, tree, [head] if head else [], f"{subject}\n\n{mark}\n")
        )
        git("update-ref", "-m", f"commit: {subject}", "HEAD", made, head or "")
    # Or the index would hold the undoing of this commit, ready for the next.
    git(*entry)
    return made
