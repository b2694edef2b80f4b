"""Finds the hooks that git would run in the user's checkout. It does blocking I/O, and runs none."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from harnessd.git.repository import Git

_MAX_SCRIPT_BYTES = 256 * 1024
# The hook that `git lfs install` writes. The daemon uploads large files itself.
_ONLY_GIT_LFS = re.compile(r'#!/bin/sh\ncommand -v git-lfs .*\ngit lfs pre-push "\$@"\s*')


@dataclass(frozen=True)
class Hook:
    """One of the user's hooks."""

    root: Path  # their checkout
    path: Path  # what git would start, which may be a link

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def is_huskys(self) -> bool:
        """husky has a stub for every hook in `.husky/_`, which runs the script of that name one folder up."""
        return self.path.parent.name == "_" and (self.path.parent / "h").is_file()

    def in_work_tree(self, path: Path) -> str | None:
        """Return where a path leads, from the checkout's root, unless that is outside it or in git's directory."""
        real = Path(os.path.realpath(path))
        if not real.is_relative_to(self.root) or ".git" in real.relative_to(self.root).parts:
            return None
        return real.relative_to(self.root).as_posix()


def configured_folder(git: Git) -> Path | None:
    """Return the folder that `core.hooksPath` names for a checkout, if it is set."""
    # The last value is the one with which the daemon turns hooks off.
    chosen = git.entries("config", "-z", "--type=path", "--get-all", "core.hooksPath")[:-1]
    if not chosen:
        return None
    return git.cwd / chosen[-1]


def find(git: Git, name: str) -> Hook | None:
    """Find a hook of the checkout that `git` is in. One that is not executable, or has nothing to do, is none."""
    if not (git.cwd / ".git").exists():
        return None
    folder = configured_folder(git) or git.cwd / git("rev-parse", "--git-common-dir") / "hooks"
    hook = Hook(git.cwd.resolve(), Path(os.path.realpath(folder), name))
    if not hook.path.is_file() or not os.access(hook.path, os.X_OK):
        return None
    if hook.is_huskys and not (hook.path.parent.parent / name).is_file():
        return None
    if _ONLY_GIT_LFS.fullmatch(script_in(hook.path)):
        return None
    return hook


def script_in(path: Path) -> str:
    """Read a script. A missing file, or a compiled program, counts as empty."""
    if not path.is_file() or path.stat().st_size > _MAX_SCRIPT_BYTES:
        return ""
    text = os.fsdecode(path.read_bytes())
    return "" if "\0" in text else text
