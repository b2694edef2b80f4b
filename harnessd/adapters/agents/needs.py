"""Gathers what an agent's program needs in a sandbox: its variables, its provider's hosts, and its files."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from harnessd.adapters.agents.logins import LentLogin
from harnessd.config import hosts
from harnessd.execution.environment import home_of
from harnessd.execution.sandbox import scripts, variables
from harnessd.execution.sandbox.policy import Access
from harnessd.execution.variable_patterns import is_named

_MAX_FOLDER_ENTRIES = 1000


@dataclass
class Needs:
    """How one process of an agent is to be started. Its adapter adds to this, step by step."""

    env: dict[str, str]
    access: Access = field(default_factory=Access)
    logins: list[LentLogin] = field(default_factory=list)

    def reach(self, *addresses: object) -> None:
        """Let it reach some hosts or URLs. Whatever is neither is left out."""
        texts = [address for address in addresses if isinstance(address, str) and "*" not in address]
        self.access |= Access(hosts=hosts.entries_for(texts))

    def read(self, *paths: Path) -> None:
        self.access |= Access(readable=paths)

    def write(self, *paths: Path) -> None:
        self.access |= Access(writable=paths)

    def run(self, command: Iterable[object]) -> None:
        """Let it read the program and the script of a command from the user's settings. Does blocking I/O."""
        self.read(*scripts.files_run_by([str(word) for word in command], home_of(self.env)))

    def pass_on(self, *patterns: str) -> None:
        """Give it these variables, even if they hold credentials."""
        self.access |= Access(pass_env=patterns)

    def pass_settings(self, *patterns: str) -> None:
        """Give it those of these variables that hold no credential, which a strict runtime would withhold too."""
        ordinary = variables.passed_variables(self.env, (), is_strict=False)
        self.pass_on(
            *(
                name
                for name, value in ordinary.items()
                if is_named(name, patterns) and value == self.env[name]
            )
        )

    def set(self, values: Mapping[str, str]) -> None:
        """Give it variables of our own."""
        self.env |= values
        self.pass_on(*values)

    def expand(self, text: str) -> str:
        """Fill in each `${NAME}` and `${NAME:-default}` of a text."""
        return re.sub(
            r"\$\{(\w+)(?::-([^}]*))?\}", lambda found: self.env.get(found[1]) or found[2] or "", text
        )


def with_linked_entries(*folders: Path) -> list[Path]:
    """List folders, and where the links directly in them lead, as to a skill among dotfiles. Does blocking I/O."""
    paths = list(folders)
    for folder in folders:
        with suppress(OSError), os.scandir(folder) as entries:
            links = [entry for entry in islice(entries, _MAX_FOLDER_ENTRIES) if entry.is_symlink()]
            paths += [Path(os.path.realpath(link)) for link in links]
    return paths
