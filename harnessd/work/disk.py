"""How much room the state folder's disk has."""

import shutil
import time
from pathlib import Path

from harness_protocol.errors import ErrorCode, HarnessError

_FULL_BYTES = 16_000_000
_CACHE_S = 0.5


class Disk:
    """The free space of the state folder's disk. Below `low_bytes`, bulk ingestion stops."""

    def __init__(self, folder: Path, low_bytes: float) -> None:
        self._folder = folder
        self._low_bytes = low_bytes
        self._free_bytes = 0
        self._read_at = -_CACHE_S

    @property
    def free_bytes(self) -> int:
        """The free space, as it was at most half a second ago."""
        now = time.monotonic()
        if now - self._read_at >= _CACHE_S:
            self._free_bytes = shutil.disk_usage(self._folder).free
            self._read_at = now
        return self._free_bytes

    @property
    def is_low(self) -> bool:
        return self.free_bytes < self._low_bytes

    @property
    def is_full(self) -> bool:
        """Whether the disk is full or nearly so. A write that failed may have given back what it took."""
        return shutil.disk_usage(self._folder).free < _FULL_BYTES

    @property
    def shortage(self) -> str:
        return (
            f"Only {self.free_bytes / 1e6:,.0f} MB of disk is free (low_disk_mb = {self._low_bytes / 1e6:g})"
        )

    def require_room(self, what: str) -> None:
        """Refuse bulk ingestion while the disk is low. `what` names it in the error."""
        if self.is_low:
            message = f"{self.shortage}, so {what} is refused. Search and small writes go on."
            raise HarnessError(
                ErrorCode.DISK_FULL, message, "Free some space; `hctl gc --dry-run` shows what it could."
            )
