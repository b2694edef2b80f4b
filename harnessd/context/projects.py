"""Projects, as the database knows them."""

import os
import secrets
import time
from functools import lru_cache

from harness_protocol.repositories import locate
from harnessd.store.transaction import Snapshot, Transaction, Verbatim

# The path under which personal memories are kept.
PERSONAL = ""
_TRUSTED_FOR_S = 0.01


def project_at(cwd: str) -> str:
    """For a stream of requests: the folder is looked at again only every so many milliseconds."""
    return _project_at(cwd, time.monotonic() // _TRUSTED_FOR_S)


@lru_cache(maxsize=256)
def _project_at(cwd: str, _period: float) -> str:
    return locate(cwd).project


def find(db: Snapshot, path: str) -> int:
    """0, which owns nothing, for a project that has stored nothing."""
    return int(db.value("SELECT id FROM projects WHERE path = ?", stored(path)) or 0)


def ensure(db: Transaction, path: str) -> int:
    return find(db, path) or db.insert("projects", id=new_id(), path=stored(path))


def new_id() -> int:
    return secrets.randbits(47) | 1 << 47


def known(db: Snapshot) -> dict[int, str]:
    return dict(map(tuple, db.rows("SELECT id, path FROM projects ORDER BY path")))


def stored(path: str) -> Verbatim:
    return Verbatim(path if path.isascii() else os.fsencode(path).decode(errors="backslashreplace"))
