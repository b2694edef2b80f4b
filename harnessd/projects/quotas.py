"""What a project may store. Past a quota nothing is deleted: what would add to it is refused."""

from dataclasses import dataclass

from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.config import settings
from harnessd.store.database import Store
from harnessd.store.transaction import Reader, Transaction
from harnessd.work.disk import Disk

# On a low disk, a longer message counts as bulk.
SMALL_CHARS = 64 * 1024


@dataclass(frozen=True)
class _Counted:
    """The notice of how many characters a project's messages now have."""

    project_key: str
    chars: int


def count(db: Transaction, project: int, chars: int) -> None:
    """Add to the characters that a project's messages have. A negative number gives room back."""
    [row] = db.rows("UPDATE projects SET chars = chars + ? WHERE id = ? RETURNING key, chars", chars, project)
    db.announce(_Counted(*row))


def counted_chars(db: Reader, project: int) -> int:
    return int(db.value("SELECT chars FROM projects WHERE id = ?", project))


def over_quota(what: str, key: str, limit: float, fix: str) -> HarnessError:
    """Make the error for a quota that is used up. `key` is its name under [quotas] in config.toml."""
    message = (
        f"This project has reached its quota of {what} (quotas.{key} = {limit:.12g}). Nothing was recorded."
    )
    return HarnessError(
        ErrorCode.OVER_QUOTA, message, f"Raise it in config.toml and restart the daemon, or {fix}."
    )


class ProjectQuotas:
    """Admits or refuses messages by their project's quota.

    Messages are counted in memory, so that an append needs no query. One commit may therefore overshoot.
    """

    def __init__(self, store: Store, limits: settings.Quotas, disk: Disk) -> None:
        self.limits = limits
        self._disk = disk
        self._chars: dict[str, int] = {}
        self._refused: set[str] = set()
        store.listen(_Counted, self._on_counted)

    def load(self, db: Reader) -> None:
        self._chars = dict(map(tuple, db.rows("SELECT key, chars FROM projects")))

    @property
    def exceeded(self) -> list[str]:
        """The keys of the projects whose latest message was refused."""
        return sorted(self._refused)

    def admit(self, project_key: str, chars: int) -> None:
        """Raise unless the project, and the disk, have room for a message of this length."""
        if self._chars.get(project_key, 0) + chars > self.limits.messages_mb * 1e6:
            self._refused.add(project_key)
            raise over_quota(
                "messages", "messages_mb", self.limits.messages_mb, "see `hctl thread ls` for what it holds"
            )
        if chars > SMALL_CHARS:
            self._disk.require_room("a long message")

    def _on_counted(self, counted: _Counted) -> None:
        self._chars[counted.project_key] = counted.chars
        self._refused.discard(counted.project_key)
