"""The part of the daemon that hands out git. It is apart from `repository`, which the indexer's process loads too."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from harnessd.git.repository import Checkout, Git, GitProgram, without_redirection
from harnessd.work.pools import Pool


@dataclass(frozen=True)
class GitRunner:
    """Makes a `Git` for any folder."""

    program: GitProgram
    # The workers for git commands that a client is waiting on.
    interactive: Pool

    def at(self, cwd: Path | str, env: Mapping[str, str] = os.environ) -> Git:
        return Git(self.program, Path(cwd), without_redirection(env))

    async def locate(self, cwd: str, env: Mapping[str, str] = os.environ) -> Checkout:
        """The work tree that holds a folder, and its repository."""
        return await self.interactive.run(self.at(cwd, env).locate)
