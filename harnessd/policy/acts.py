"""The policy's vocabulary: operations, the acts that they hold, and the risk of each.

It is the same for every agent. Each adapter translates its host's tool calls into an `Operation`.
"""

import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from itertools import islice
from typing import Literal

from msgspec import Struct

MAX_GLOB_MATCHES = 2000
_NOT_FILES = ("/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/zero", "/dev/urandom")
# The sources of toolchains and dependencies, which agents read all the time and which hold nothing of the user's.
_LIBRARY_SOURCES = re.compile(
    r"^/usr/(?:local/)?(?:include|share/doc|go/src)/|/(?:site-packages|dist-packages|lib/python3[\d.]*)/"
    r"|/\.cargo/registry(?:/|$)|/\.rustup/toolchains/|/go/pkg/mod(?:/|$)"
)


class Operation(Struct, frozen=True):
    """One tool call of an agent."""

    action: Literal["read", "edit", "shell", "network", "tool"]
    # Paths, or else one command, URL or name of a tool.
    subjects: tuple[str, ...]
    # Where it runs: absolute, or from the worktree's root.
    folder: str = "."

    @property
    def subject(self) -> str:
        return ", ".join(self.subjects)


class Risk(StrEnum):
    """How much harm an act could do, in rising order."""

    NONE = "none"
    # Any program that is not known to be harmless, and any use of the network.
    ORDINARY = "ordinary"
    # The analysis cannot tell what would happen.
    UNCLEAR = "unclear"
    OUTSIDE = "outside"
    DESTRUCTIVE = "destructive"
    PRIVILEGED = "privileged"
    PUBLISHING = "publishing"
    # No rule and no approval allows it, outside a sandbox.
    FORBIDDEN = "forbidden"

    @property
    def is_serious(self) -> bool:
        """Whether it takes the user's own approval, or a rule of theirs that names it."""
        return self in (Risk.OUTSIDE, Risk.DESTRUCTIVE, Risk.PRIVILEGED, Risk.PUBLISHING)


@dataclass(frozen=True)
class Act:
    """One thing that an operation would do, such as editing one file or running one program."""

    # One of the actions that rules name: `ACTIONS` in config/rules.py.
    action: str
    # A path from the worktree's root, `read PATH` or `edit PATH` for one outside it, a host, a tool's
    # name or a command.
    subject: str
    risk: Risk
    # The words of the command that does it, if a command does.
    words: tuple[str, ...] = ()
    # A rule that allows a serious command must spell out this many of its first words.
    words_to_name: int = 1
    # Why it has this risk, for the user and the agent.
    remark: str = ""
    # The port that a fetch or a connection names. That of a command is not looked for.
    port: int | None = None


def unclear(why: str, words: tuple[str, ...] = ()) -> Act:
    """Make the act that stands for whatever the analysis could not follow."""
    return Act("shell", " ".join(words), Risk.UNCLEAR, words, remark=why)


@dataclass(frozen=True)
class AgentFolders:
    """An agent's worktree and home, and all that the policy asks of the file system.

    Each method takes a `path` as written in a command that runs in `folder`, and does blocking I/O.
    """

    # The worktree's absolute path, with no symlink in it.
    root: str
    home: str

    def resolve(self, folder: str, path: str) -> str:
        """Return the absolute path, with symlinks followed."""
        return os.path.realpath(os.path.join(self.root, folder, path))

    def relative(self, folder: str, path: str) -> str | None:
        """Return the path from the root, with symlinks followed, or None if it leads outside."""
        relative = os.path.relpath(self.resolve(folder, path), self.root)
        if relative.split(os.sep)[0] == os.pardir:
            return None
        return relative

    def expand_home(self, path: str) -> str:
        if path == "~" or path.startswith("~/"):
            return self.home + path[1:]
        return path

    def display_path(self, folder: str, path: str) -> str:
        """Return where a path leads: from the root if it is in the worktree, and otherwise absolute."""
        path = self.expand_home(path)
        return self.relative(folder, path) or self.resolve(folder, path)

    def exists(self, folder: str, path: str) -> bool:
        return os.path.lexists(os.path.join(self.root, folder, path))

    def expand_glob(self, folder: str, pattern: str) -> list[str]:
        """Return a glob's matches. There is one more than `MAX_GLOB_MATCHES` if some were left out."""
        matches = glob.iglob(pattern, root_dir=os.path.join(self.root, folder))
        return sorted(islice(matches, MAX_GLOB_MATCHES + 1))

    def list_tree(self, folder: str, path: str) -> list[str]:
        """Return a path in the worktree and the first files below it, since a rule may be about those."""
        if not path or not self.exists(folder, path) or self.relative(folder, path) in (None, "."):
            return []
        top = os.path.join(self.root, folder, path)
        return [path, *islice(_files_below(top), MAX_GLOB_MATCHES)]

    def acts_on_path(self, verb: str, folder: str, path: str) -> list[Act]:
        """Return the acts of reading or editing a path. `verb` is "read" or "edit"."""
        if path in _NOT_FILES:
            return []
        inside = self.relative(folder, path)
        if inside is None:
            resolved = self.resolve(folder, path)
            if verb == "read" and _LIBRARY_SOURCES.search(resolved):
                return [Act("outside", f"read {resolved}", Risk.NONE, remark="it reads a library's source")]
            return [Act("outside", f"{verb} {resolved}", Risk.OUTSIDE)]
        if verb == "edit" and ".git" in inside.lower().split(os.sep):
            return [Act(verb, inside, Risk.FORBIDDEN, remark="git's own files are never edited")]
        acts = [Act(verb, inside, Risk.NONE)]
        # A rule may be about a link's name, or about what it leads to.
        written = os.path.relpath(os.path.join(self.root, folder, path), self.root)
        if written != inside and not written.startswith(os.pardir):
            acts.append(Act(verb, written, Risk.NONE))
        return acts


def _files_below(top: str) -> Iterator[str]:
    """Yield the files in a folder and its subfolders. Symlinks are neither followed nor yielded."""
    if os.path.islink(top):
        return
    for parent, _, names in os.walk(top):
        for name in names:
            path = os.path.join(parent, name)
            if not os.path.islink(path):
                yield path
