"""The terms in which the policy thinks, whichever agent is at work."""

import glob
import os
from dataclasses import dataclass
from enum import StrEnum
from itertools import islice
from typing import Literal

from msgspec import Struct

MAX_GLOB_MATCHES = 2000
_NOT_FILES = ("/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/zero", "/dev/urandom")


class Operation(Struct, frozen=True):
    """One tool call. Its subjects are paths, or else one command, URL or name of a tool."""

    action: Literal["read", "edit", "shell", "network", "tool"]
    subjects: tuple[str, ...]
    folder: str = "."

    @property
    def subject(self) -> str:
        return ", ".join(self.subjects)


class Risk(StrEnum):
    NONE = "none"
    ORDINARY = "ordinary"
    UNCLEAR = "unclear"
    OUTSIDE = "outside"
    DESTRUCTIVE = "destructive"
    PRIVILEGED = "privileged"
    PUBLISHING = "publishing"
    FORBIDDEN = "forbidden"

    @property
    def is_serious(self) -> bool:
        return self in (Risk.OUTSIDE, Risk.DESTRUCTIVE, Risk.PRIVILEGED, Risk.PUBLISHING)


@dataclass(frozen=True)
class Act:
    """One thing that an operation would do. If a command does it, `words` are that command's.

    `subject` is a path from the worktree's root, `read PATH` or `edit PATH` for one outside it, a host, a
    tool's name or a command. A rule that allows a serious command must spell out its first `words_to_name` words.
    """

    action: str
    subject: str
    risk: Risk
    words: tuple[str, ...] = ()
    words_to_name: int = 1
    remark: str = ""


@dataclass(frozen=True)
class AgentFolders:
    """All that the policy asks of the file system. `root` has no symlink in it."""

    root: str
    home: str

    def resolve(self, folder: str, path: str) -> str:
        return os.path.realpath(os.path.join(self.root, folder, path))

    def relative(self, folder: str, path: str) -> str | None:
        """The path from the root, once symlinks are followed; None if it leads outside."""
        relative = os.path.relpath(self.resolve(folder, path), self.root)
        return None if relative.split(os.sep)[0] == os.pardir else relative

    def display_path(self, folder: str, path: str) -> str:
        path = f"{self.home}{path[1:]}" if f"{path}/".startswith("~/") else path
        return self.relative(folder, path) or self.resolve(folder, path)

    def exists(self, folder: str, path: str) -> bool:
        return os.path.lexists(os.path.join(self.root, folder, path))

    def expand(self, folder: str, pattern: str) -> list[str]:
        matches = glob.iglob(pattern, root_dir=os.path.join(self.root, folder))
        return sorted(islice(matches, MAX_GLOB_MATCHES + 1))

    def under(self, folder: str, path: str) -> list[str]:
        """A path in the worktree and the first files below it, for the rules that are about those."""
        if not path or not self.exists(folder, path) or self.relative(folder, path) in (None, "."):
            return []
        start = os.path.join(self.root, folder)
        walk = () if os.path.islink(top := os.path.join(start, path)) else os.walk(top)
        below = (os.path.join(inner, name) for inner, _, names in walk for name in names)
        return [path, *islice((each for each in below if not os.path.islink(each)), MAX_GLOB_MATCHES)]

    def acts_on_path(self, verb: str, folder: str, path: str) -> list[Act]:
        """What it is to read or edit a path."""
        if path in _NOT_FILES:
            return []
        if (inside := self.relative(folder, path)) is None:
            return [Act("outside", f"{verb} {self.resolve(folder, path)}", Risk.OUTSIDE)]
        if verb == "edit" and ".git" in inside.lower().split(os.sep):
            return [Act(verb, inside, Risk.FORBIDDEN, remark="git's own files are never edited")]
        # A rule may be about the link's name, or about what it leads to.
        written = os.path.relpath(os.path.join(self.root, folder, path), self.root)
        names = dict.fromkeys([inside] if written.startswith(os.pardir) else [inside, written])
        return [Act(verb, name, Risk.NONE) for name in names]


def unclear(why: str, words: tuple[str, ...] = ()) -> Act:
    return Act("shell", " ".join(words), Risk.UNCLEAR, words, remark=why)
