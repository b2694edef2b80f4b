"""How much room the state folder's disk has."""

import shutil
import time
from pathlib import Path

from harness_protocol.errors import ErrorCode, HarnessError

_FULL_BYTES = 16_000_000
_FRESH_S = 0.5


class Disk:
    def __init__(self, folder: Path, low_bytes: float) -> None:
        self._folder = folder
        self._low_bytes = low_bytes
        self._free_bytes, self._read_at = 0, -_FRESH_S

    @property
    def free_bytes(self) -> int:
        if (now := time.monotonic()) - self._read_at >= _FRESH_S:
            self._free_bytes, self._read_at = shutil.disk_usage(self._folder).free, now
        return self._free_bytes

    @property
    def is_low(self) -> bool:
        return self.free_bytes < self._low_bytes

    @property
    def is_full(self) -> bool:
        """Nearly so, since a write that failed may have given back what it took."""
        return shutil.disk_usage(self._folder).free < _FULL_BYTES

    @property
    def shortage(self) -> str:
        return (
            f"Only {self.free_bytes / 1e6:,.0f} MB of disk is free (low_disk_mb = {self._low_bytes / 1e6:g})"
        )

    def require_room(self, what: str) -> None:
        """For bulk ingestion, which stops first."""
        if self.is_low:
            message = f"{self.shortage}, so {what} is refused. Search and small writes go on."
            raise HarnessError(
                ErrorCode.DISK_FULL, message, "Free some space; `hctl gc --dry-run` shows what it could."
            )
