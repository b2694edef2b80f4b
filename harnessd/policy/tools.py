"""Decides what an agent may do: read and edit inside its worktree, and run the project's checks."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from harnessd.policy.commands import is_check, plain_form


@dataclass(frozen=True)
class ToolUse:
    """A tool call in terms that every agent shares. `subject` is a path, a command or a tool's name."""

    action: Literal["read", "edit", "shell", "other"]
    subject: str


@dataclass(frozen=True)
class Permissions:
    worktree: Path
    check_commands: tuple[str, ...]

    def denial(self, use: ToolUse) -> str | None:
        """The reason to give the agent, or None if the call is allowed."""
        if use.action == "shell":
            if is_check(use.subject, self.check_commands, self._inside):
                return None
            allowed = ", ".join(f"`{plain_form(command)}`" for command in self.check_commands)
            return (
                f"Only the project's checks may be run: {allowed}. You may narrow one to certain tests. "
                "Use your file tools to read, search and edit."
            )
        if use.action == "other":
            return f"The tool {use.subject} is not available in this run. Read, edit, and run the checks."
        if (inside := self._inside(use.subject)) is None:
            return f"{use.subject} is outside this run's worktree, {self.worktree}."
        if use.action == "edit" and ".git" in (part.lower() for part in inside.parts):
            return "git's own files may not be edited. Your work is committed for you."
        return None

    def _inside(self, path: str) -> Path | None:
        """The path from the worktree's root, once symlinks are followed; None if it leads outside."""
        if "\0" in path or path.startswith("~"):
            return None
        root = os.path.realpath(self.worktree)
        resolved = Path(os.path.realpath(os.path.join(root, path)))
        return resolved.relative_to(root) if resolved.is_relative_to(root) else None
