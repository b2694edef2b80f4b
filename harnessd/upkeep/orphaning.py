"""Tells whether the daemon's state folder, database or installation has been removed, so that it should stop."""

import os
import sys

import anyio
from anyio import to_thread

from harnessd.store.database import Store

# An upgrade removes the installation for a moment.
_REINSTALL_S = 2.0


async def what_is_gone(store: Store) -> str | None:
    """Name what is gone, or return None if all is there."""
    if await to_thread.run_sync(lambda: store.is_displaced):
        return "database"
    if not await to_thread.run_sync(_is_installed):
        await anyio.sleep(_REINSTALL_S)
        if not await to_thread.run_sync(_is_installed):
            return "installation"
    return None


def _is_installed() -> bool:
    return os.path.exists(__file__) and os.path.exists(sys.executable)
