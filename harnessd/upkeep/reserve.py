"""Room that is held back, so that the daemon can start and `hctl gc` can work on a full disk. Does blocking I/O."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from harness_protocol.paths import open_private

_NAME = "reserve"
_RESERVE_BYTES = 4_000_000
_NEEDED_BYTES = 1_000_000
_AMPLE_BYTES = 4 * _RESERVE_BYTES


def release_if_full(state: Path) -> None:
    """Give up the reserve. If an earlier start has used that up, give up files that nothing depends on."""
    for path in (state / _NAME, state / "index/embeddings.db", *state.glob("logs/daemon.log.*")):
        if shutil.disk_usage(state).free >= _NEEDED_BYTES:
            return
        path.unlink(missing_ok=True)


def refill(state: Path) -> None:
    """Write the reserve file, if it is missing and the disk has ample room."""
    path = state / _NAME
    if path.exists() and path.stat().st_size == _RESERVE_BYTES:
        return
    if shutil.disk_usage(state).free >= _AMPLE_BYTES:
        # Zeros would take no room on a file system that compresses.
        with suppress(OSError), open(path, "wb", opener=open_private) as file:
            file.write(os.urandom(_RESERVE_BYTES // 4) * 4)
