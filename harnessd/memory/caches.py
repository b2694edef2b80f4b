"""Caches that are bounded in bytes. Nothing that is in them can change an answer."""

import hashlib
import sqlite3
import threading
import zlib
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from weakref import WeakValueDictionary

from harness_protocol.daemon import CacheUse

_OVERHEAD_BYTES = 200


def key_of(*parts: object) -> bytes:
    """Make a short cache key from any values that have a stable `repr`."""
    return hashlib.blake2b(repr(parts).encode(errors="replace"), digest_size=16).digest()


class MemoryCache:
    """A cache in memory, from which the least recently used value goes first. Any thread may use it."""

    def __init__(self, limit_bytes: int) -> None:
        self.use = CacheUse(bytes=0, limit_bytes=limit_bytes, hits=0, misses=0)
        self._values: OrderedDict[bytes, bytes] = OrderedDict()
        self._lock = threading.Lock()
        self._key_locks: WeakValueDictionary[bytes, threading.Lock] = WeakValueDictionary()

    def __contains__(self, key: bytes) -> bool:
        return key in self._values

    def get(self, key: bytes, compute: Callable[[], bytes]) -> bytes:
        """Return the value for a key, and compute and keep it if it is missing.

        If another thread is computing it, wait for that.
        """
        with self._lock:
            key_lock = self._key_locks.setdefault(key, threading.Lock())
        with key_lock:
            return self._get(key, compute)

    def _get(self, key: bytes, compute: Callable[[], bytes]) -> bytes:
        with self._lock:
            if key in self._values:
                self.use.hits += 1
                self._values.move_to_end(key)
                return self._values[key]
            self.use.misses += 1
        value = compute()
        with self._lock:
            if key not in self._values:
                self._values[key] = value
                self.use.bytes += len(value) + _OVERHEAD_BYTES
            while self.use.bytes > self.use.limit_bytes:
                self.use.bytes -= len(self._values.popitem(last=False)[1]) + _OVERHEAD_BYTES
        return value

    def clear(self) -> None:
        with self._lock:
            self._values.clear()
            self.use.bytes = 0


class SearchCaches(NamedTuple):
    """The caches of searches. They hold users' text, or what is derived from it, and so are cleared by an erasure."""

    rankings: MemoryCache
    query_vectors: MemoryCache

    def clear(self) -> None:
        self.rankings.clear()
        self.query_vectors.clear()


class EmbeddingCache:
    """A SQLite file of vectors by the digest of model and text, so that a rebuild embeds only what is new.

    The oldest go first. Only one thread uses it. A file that cannot be used is deleted.
    """

    def __init__(self, path: Path, limit_bytes: int) -> None:
        self.use = CacheUse(bytes=0, limit_bytes=limit_bytes, hits=0, misses=0)
        self._path = path

    def get(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """Return the vectors that are cached for these keys, and intact."""
        found = {}
        with suppress(sqlite3.Error, OSError), self._opened() as db:
            sql = f"SELECT key, checksum, vector FROM vectors WHERE key IN ({','.join('?' * len(keys))})"
            found = {
                key: vector
                for key, checksum, vector in db.execute(sql, keys)
                if zlib.crc32(vector) == checksum
            }
        self.use.hits += len(found)
        return found

    def put(self, vectors: Mapping[bytes, tuple[str, bytes]]) -> None:
        """Keep vectors by their keys. Each comes with the owner under which `erase` finds it."""
        self.use.misses += len(vectors)
        rows = [(key, owner, zlib.crc32(vector), vector) for key, (owner, vector) in vectors.items()]
        with suppress(sqlite3.Error, OSError), self._opened() as db:
            db.executemany("INSERT OR REPLACE INTO vectors VALUES (NULL, ?, ?, ?, ?)", rows)
            size = """SELECT (page_count - freelist_count) * page_size
                FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
            oldest = "DELETE FROM vectors WHERE id IN (SELECT id FROM vectors ORDER BY id LIMIT 64)"
            while db.execute(size).fetchone()[0] > self.use.limit_bytes and db.execute(oldest).rowcount:
                pass

    def erase(self, owners: Sequence[str]) -> None:
        if self._path.exists():
            with suppress(sqlite3.Error), self._opened() as db:
                db.executemany("DELETE FROM vectors WHERE owner = ?", [(owner,) for owner in owners])

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        try:
            if not self.use.limit_bytes:
                raise sqlite3.DatabaseError("the cache is off")
            self._path.touch(0o600)
            with closing(sqlite3.connect(self._path)) as db:
                db.executescript(
                    """PRAGMA journal_mode = MEMORY; PRAGMA auto_vacuum = FULL; PRAGMA synchronous = OFF;
                    PRAGMA secure_delete = ON; PRAGMA cache_size = -512;
                    CREATE TABLE IF NOT EXISTS vectors (
                        id INTEGER PRIMARY KEY, key BLOB UNIQUE, owner TEXT, checksum INTEGER, vector BLOB
                    ) STRICT;"""
                )
                with db:
                    yield db
            self.use.bytes = self._path.stat().st_size
        except sqlite3.Error:
            self._path.unlink(missing_ok=True)
            self.use.bytes = 0
            raise
