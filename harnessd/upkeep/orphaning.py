"""Tells whether the daemon has lost what it stands on: its state folder, its database or its installation."""

import os
import sys

import anyio

from harnessd.store.database import Store

# An upgrade removes the installation for a moment.
_REINSTALL_S = 2.0


async def what_is_gone(store: Store) -> str | None:
    if store.is_displaced:
        return "database"
    if not _is_installed():
        await anyio.sleep(_REINSTALL_S)
        if not _is_installed():
            return "installation"
    return None


def _is_installed() -> bool:
    return os.path.exists(__file__) and os.path.exists(sys.executable)
