"""The records of checkouts that are in use, each of which still needs its teardown, its removal, or both.

A record is on disk before `setup` starts, so that the next daemon can clean up after a crash. Everything here does
blocking I/O.
"""

from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct, field

from harnessd.config.values import Command, Duration
from harnessd.workspace.folders import Folders, read_file


class PendingTeardown(Struct, kw_only=True):
    """All that a later daemon needs in order to tear a workspace down. The names of its JSON fields are stored."""

    checkout: str
    git_dir: str
    private_home: str = field(name="home")
    owner: str | None = field(name="run")
    log_folder: str = field(name="logs")
    hosts: list[str] = []
    pass_env: list[str]
    is_temporary: bool  # whether the checkout is to be removed
    variables: dict[str, str]  # the HARNESS_* that `setup` had
    teardown: Command | None
    timeout: Duration


@dataclass(frozen=True)
class PendingTeardowns:
    """Keeps one record for each checkout, under the name of the checkout's folder."""

    folders: Folders

    def add(self, pending: PendingTeardown) -> None:
        self.folders.write(self._file(Path(pending.checkout)), pending)

    def find(self, checkout: Path) -> PendingTeardown | None:
        return read_file(self._file(checkout), PendingTeardown)

    def find_all(self) -> list[PendingTeardown]:
        files = sorted(self.folders.pending_teardowns.glob("*.json"))
        records = [read_file(file, PendingTeardown) for file in files]
        return [pending for pending in records if pending]

    def remove(self, checkout: Path) -> None:
        self._file(checkout).unlink(missing_ok=True)

    def _file(self, checkout: Path) -> Path:
        return self.folders.pending_teardowns / f"{checkout.name}.json"
