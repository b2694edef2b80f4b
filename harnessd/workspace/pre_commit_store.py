"""Lends a sandboxed hook the repositories that the user's pre-commit has installed, so that it needs no network."""

import os
import sqlite3
from collections.abc import Mapping
from contextlib import closing, suppress
from itertools import pairwise
from pathlib import Path

from harnessd.config.detection.findings import text_of
from harnessd.execution.environment import home_of


def lend(env: Mapping[str, str], checkout: Path, store: Path) -> list[Path]:
    """Make the empty folder `store` a store that leads to the user's repositories, and list them. Does blocking I/O.

    Only those are lent that the checkout's settings name. The rest of the user's store holds patches of their work.
    """
    settings = text_of(checkout / ".pre-commit-config.yaml")
    caches = Path(env.get("XDG_CACHE_HOME") or home_of(env) / ".cache")
    users_store = Path(os.path.realpath(env.get("PRE_COMMIT_HOME") or caches / "pre-commit"))
    rows = []
    if settings and (users_store / "db.db").is_file():
        address = f"{(users_store / 'db.db').as_uri()}?mode=ro"
        with suppress(sqlite3.Error), closing(sqlite3.connect(address, uri=True)) as db:
            rows = db.execute("SELECT repo, ref, path FROM repos").fetchall()
    # A name is an address, and after a colon any further dependencies.
    rows = [
        (name, ref, path)
        for name, ref, path in rows
        if any(name == word or name.startswith(f"{word}:") for word in _addresses(settings))
        and Path(path).resolve().parent == users_store
    ]
    if rows:
        with closing(sqlite3.connect(store / "db.db")) as db, db:
            db.execute("CREATE TABLE repos (repo TEXT, ref TEXT, path TEXT, PRIMARY KEY (repo, ref))")
            db.executemany("INSERT INTO repos VALUES (?, ?, ?)", rows)
    return [Path(path) for _, _, path in rows]


def _addresses(settings: str) -> list[str]:
    return [word.strip("\"',") for key, word in pairwise(settings.split()) if key.endswith("repo:")]
