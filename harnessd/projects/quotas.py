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
    project_key: str
    chars: int


def count(db: Transaction, project: int, chars: int) -> None:
    [row] = db.rows("UPDATE projects SET chars = chars + ? WHERE id = ? RETURNING key, chars", chars, project)
    db.announce(_Counted(*row))


def over_quota(what: str, key: str, limit: float, fix: str) -> HarnessError:
    message = (
        f"This project has reached its quota of {what} (quotas.{key} = {limit:.12g}). Nothing was recorded."
    )
    return HarnessError(
        ErrorCode.OVER_QUOTA, message, f"Raise it in config.toml and restart the daemon, or {fix}."
    )


class ProjectQuotas:
    """Messages are counted in memory, so that an append reads nothing more. One commit may overshoot."""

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
        """The projects whose latest message was refused."""
        return sorted(self._refused)

    def admit(self, project_key: str, chars: int) -> None:
        if self._chars.get(project_key, 0) + chars > self.limits.messages_mb * 1e6:
            self._refused.add(project_key)
            raise over_quota(
                "messages", "messages_mb", self.limits.messages_mb, "see `hctl thread ls` for what it holds"
            )
        if chars > SMALL_CHARS:
            self._disk.require_room("a long message")

    def chunks_left(self, db: Reader, source: int) -> int:
        """What the project's other sources leave to this one."""
        sql = """SELECT total(chunks) FROM sources
            WHERE id != ?1 AND project = (SELECT project FROM sources WHERE id = ?1)"""
        return self.limits.chunks - int(db.value(sql, source))

    def admit_source(self, db: Reader, source: int) -> None:
        if self.chunks_left(db, source) <= 0:
            raise over_quota("chunks", "chunks", self.limits.chunks, "see `hctl source ls` for what it holds")

    def _on_counted(self, counted: _Counted) -> None:
        self._chars[counted.project_key] = counted.chars
        self._refused.discard(counted.project_key)
