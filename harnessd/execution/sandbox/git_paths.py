"""What a confined child gets of the user's repository. It does blocking I/O.

The daemon runs git outside any sandbox, so a child must not be able to redirect it or give it hooks. It reads the
user's git directory, less any credential in its config, and writes only a private one: see workspace/private_git.py.
"""

import os
from dataclasses import dataclass, field
from pathlib import Path

from harness_protocol.redaction import redact
from harness_protocol.repositories import PRIVATE_GIT_DIR
from harnessd.execution.sandbox.variables import without_passwords
from harnessd.git import worktree_links


@dataclass
class GitPaths:
    """The parts of a `SandboxPolicy` that concern git."""

    readable: list[Path]
    writable: list[Path] = field(default_factory=list)
    substitutes: dict[Path, Path] = field(default_factory=dict)


def grant(checkout: Path, git_dir: Path, scratch: Path) -> GitPaths:
    """Decide on git's paths, and write in `scratch` a clean copy of each config that holds a credential."""
    paths = GitPaths(readable=[git_dir, checkout / ".git"])
    main_config = git_dir / "config"
    for config in filter(Path.is_file, [main_config, *git_dir.glob("modules/*/config")]):
        text = os.fsdecode(config.read_bytes())
        cleaned = _without_credentials(text)
        if cleaned != text:
            copy = scratch / f"git-config-{len(paths.substitutes)}"
            copy.write_bytes(os.fsencode(cleaned))
            paths.substitutes[config] = copy
    private = worktree_links.linked_git_dir(checkout)
    if private and private.name == PRIVATE_GIT_DIR and private.parent.parent == git_dir / "worktrees":
        paths.writable.append(private)
        if main_config in paths.substitutes:
            # Where the user's file can only be hidden, git would stop at including it.
            content = paths.substitutes[main_config].read_bytes()
            worktree_links.replace_file(private / worktree_links.USERS_CONFIG, content)
    return paths


def _without_credentials(config: str) -> str:
    lines = without_passwords(config).splitlines(keepends=True)
    return "".join(line for line in lines if redact(line) == line and "extraheader" not in line.lower())
