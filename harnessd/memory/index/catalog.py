"""A shard's items by number, in a small database of its own. An indexer writes it, and the daemon reads it.

A row lives from the edition in which it was `born` until the one in which it `died`. So a reader keeps seeing its
own edition while the next is written, and what a crash left unpublished can be taken back.
"""

import json
import sqlite3
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from harnessd.memory.index.items import IndexItem
from harnessd.memory.index.layout import EditionMarker, IndexDamaged

_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS items (
    number INTEGER PRIMARY KEY, position INTEGER, grp INTEGER, seq INTEGER, unit INTEGER, at INTEGER, chars INTEGER,
    traits INTEGER, title TEXT, died INTEGER
);
CREATE INDEX IF NOT EXISTS items_in_order ON items (grp, position);
CREATE INDEX IF NOT EXISTS items_by_time ON items (at) WHERE at != 0;
CREATE INDEX IF NOT EXISTS dead_items ON items (died) WHERE died IS NOT NULL;
CREATE TABLE IF NOT EXISTS texts (
    number INTEGER PRIMARY KEY, start_line INTEGER, end_line INTEGER, lead TEXT, text TEXT
);
CREATE TABLE IF NOT EXISTS files (
    grp INTEGER PRIMARY KEY, path TEXT, stamp TEXT, digest INTEGER, skipped TEXT, born INTEGER, died INTEGER
);
"""
_ENTRY = "i.number, i.position, i.grp, i.seq, i.unit, i.at, i.chars, i.traits, i.title"
_EACH = "(SELECT value FROM json_each(?))"
_READER_CACHE_KIB = 512


class ItemFacts(NamedTuple):
    """What ranking knows of an item. `IndexItem` explains most of the fields."""

    number: int
    position: int  # counts the items of its group
    grp: int
    seq: int
    unit: int
    at: int
    chars: int
    traits: int
    title: str


class ItemText(NamedTuple):
    """An item's text, which is read only for hits and for embedding."""

    start_line: int
    end_line: int
    lead: str
    text: str


class FileRecord(NamedTuple):
    """A source's file as it was last indexed."""

    grp: int
    stamp: str  # changes when the file may have
    digest: int  # changes when its text has


class ItemCatalogWriter:
    """One transaction on a catalog, which makes the edition after `marker`."""

    def __init__(self, generation: Path, marker: EditionMarker) -> None:
        self.edition = marker.edition + 1
        self.count = marker.count
        self._db = db = sqlite3.connect(generation / "catalog.db", isolation_level=None)
        self._ends: dict[int, tuple[int, int]] = {}
        db.executescript(_SCHEMA + "BEGIN IMMEDIATE;")
        _require_edition(db, marker)
        # Take back what a crash left unpublished.
        for table in ("items", "texts"):
            db.execute(f"DELETE FROM {table} WHERE number >= ?", (marker.count,))
        db.execute("DELETE FROM files WHERE born > ?", (marker.edition,))
        for table in ("items", "files"):
            db.execute(f"UPDATE {table} SET died = NULL WHERE died > ?", (marker.edition,))

    def end_of(self, group: int) -> tuple[int, int]:
        """The last position and seq of a group."""
        if group not in self._ends:
            sql = "SELECT position, seq FROM items WHERE grp = ? ORDER BY position DESC LIMIT 1"
            self._ends[group] = self._db.execute(sql, (group,)).fetchone() or (0, 0)
        return self._ends[group]

    def add(self, item: IndexItem) -> int:
        """Add an item, and return its number."""
        number = self.count
        position = self.end_of(item.grp)[0] + 1
        facts = ItemFacts(
            number, position, item.grp, item.seq, item.unit, item.at, item.chars, item.traits, item.title
        )
        self._db.execute("INSERT INTO items VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, NULL)", facts)
        text = (number, item.start_line, item.end_line, item.lead, item.text)
        self._db.execute("INSERT INTO texts VALUES (?, ?, ?, ?, ?)", text)
        self._ends[item.grp] = position, item.seq
        self.count += 1
        return number

    def retire(self, group: int) -> None:
        """End the life of a group's items, and of its file, with this edition."""
        for table in ("items", "files"):
            self._db.execute(
                f"UPDATE {table} SET died = ? WHERE grp = ? AND died IS NULL", (self.edition, group)
            )

    def files(self) -> dict[str, FileRecord]:
        rows = self._db.execute("SELECT path, grp, stamp, digest FROM files WHERE died IS NULL")
        return {path: FileRecord(*facts) for path, *facts in rows}

    def add_file(self, path: str, stamp: str, digest: int, skipped: str | None) -> int:
        """Add a file, and return its group. `skipped` is why it is not indexed, if it is not."""
        sql = "INSERT INTO files VALUES (NULL, ?, ?, ?, ?, ?, NULL)"
        return self._db.execute(sql, (path, stamp, digest, skipped, self.edition)).lastrowid or 0

    def restamp(self, group: int, stamp: str) -> None:
        self._db.execute("UPDATE files SET stamp = ? WHERE grp = ?", (stamp, group))

    def count_files(self) -> dict[str, int]:
        """Count the files by the reason for skipping them, which is "" for the indexed ones."""
        return dict(
            self._db.execute(
                "SELECT coalesce(skipped, ''), count(*) FROM files WHERE died IS NULL GROUP BY 1"
            )
        )

    def count_dead(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM items WHERE died IS NOT NULL").fetchone()[0])

    def commit(self) -> None:
        self._db.execute(f"PRAGMA user_version = {self.edition}")
        self._db.execute("COMMIT")

    def close(self) -> None:
        self._db.close()


def _require_edition(db: sqlite3.Connection, marker: EditionMarker) -> None:
    if db.execute("PRAGMA user_version").fetchone()[0] < marker.edition:
        raise IndexDamaged("its catalog is behind its lexical index")


class ItemCatalog:
    """Reads a catalog. Any thread may use it.

    It stays readable after its files are deleted, and closes when the last reference to it goes.
    """

    def __init__(self, generation: Path) -> None:
        self._lock = threading.Lock()
        uri = f"{(generation / 'catalog.db').as_uri()}?mode=ro"
        self._db = sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)
        self._db.execute(f"PRAGMA cache_size = -{_READER_CACHE_KIB}")

    def __del__(self) -> None:
        if hasattr(self, "_db"):
            self._db.close()

    def require_edition(self, marker: EditionMarker) -> None:
        with self._lock:
            _require_edition(self._db, marker)

    def _rows(self, sql: str, *values: object) -> list[Any]:
        with self._lock:
            return self._db.execute(sql, values).fetchall()

    def _rows_as_json(self, columns: str, rest: str, *values: object) -> list[Any]:
        """Fetch rows as one JSON value. Each row that Python fetches gives up the GIL, and then waits for it."""
        rows: list[Any] = msgspec.json.decode(
            self._rows(f"SELECT json_group_array({columns}) {rest}", *values)[0][0]
        )
        return rows

    def entries(self, numbers: Sequence[int]) -> list[ItemFacts]:
        rows = self._rows_as_json(
            f"json_array({_ENTRY})", f"FROM items i WHERE number IN {_EACH}", json.dumps(numbers)
        )
        if len(rows) != len(numbers):
            raise IndexDamaged("its catalog lacks items")
        return list(map(ItemFacts._make, rows))

    def neighbours(self, numbers: Sequence[int], reach: int, marker: EditionMarker) -> list[ItemFacts]:
        """Return the items within `reach` positions of these in their groups, and these themselves."""
        rest = f"""FROM items seed JOIN items i ON i.grp = seed.grp
            AND i.position BETWEEN seed.position - {reach} AND seed.position + {reach}
            WHERE seed.number IN {_EACH} AND +i.number < ?"""
        rows = self._rows_as_json(f"DISTINCT json_array({_ENTRY})", rest, json.dumps(numbers), marker.count)
        return list(map(ItemFacts._make, rows))

    def texts(self, numbers: Sequence[int]) -> dict[int, ItemText]:
        rows = self._rows(f"SELECT * FROM texts WHERE number IN {_EACH}", json.dumps(numbers))
        if len(rows) != len(numbers):
            raise IndexDamaged("its catalog lacks texts")
        return {number: ItemText(*rest) for number, *rest in rows}

    def paths(self, groups: Iterable[int]) -> dict[int, str]:
        return dict(
            self._rows_as_json(
                "json_array(grp, path)", f"FROM files WHERE grp IN {_EACH}", json.dumps(list(groups))
            )
        )

    def files(self, marker: EditionMarker) -> dict[int, str]:
        """Return the path of each file of an edition, by its group."""
        rest = "FROM files WHERE born <= ?1 AND (died IS NULL OR died > ?1)"
        return dict(self._rows_as_json("json_array(grp, path)", rest, marker.edition))

    def skipped_files(self, marker: EditionMarker, limit: int) -> dict[str, str]:
        """Return why each skipped file was skipped, by its path."""
        sql = """SELECT path, skipped FROM files WHERE skipped NOT NULL
            AND born <= ?1 AND (died IS NULL OR died > ?1) ORDER BY path LIMIT ?2"""
        return dict(self._rows(sql, marker.edition, limit))

    def dead(self, marker: EditionMarker) -> list[int]:
        """List the numbers of the items that this edition no longer has."""
        return self._rows_as_json("number", "FROM items WHERE died <= ?", marker.edition)

    def of_group(self, group: int, last_seq: int, marker: EditionMarker) -> list[int]:
        return self._rows_as_json(
            "number", "FROM items WHERE grp = ? AND seq <= ? AND +number < ?", group, last_seq, marker.count
        )

    def of_groups(self, groups: Iterable[int], marker: EditionMarker) -> list[tuple[int, int, int]]:
        """List the number, group and seq of each item of these groups."""
        rest = f"FROM items WHERE grp IN {_EACH} AND +number < ?"
        return self._rows_as_json(
            "json_array(number, grp, seq)", rest, json.dumps(list(groups)), marker.count
        )

    def with_trait(self, trait: int, start: int, end: int) -> list[int]:
        """List the numbers from `start` and below `end` of the items that have a trait."""
        return self._rows_as_json(
            "number", "FROM items WHERE number >= ? AND number < ? AND traits & ?", start, end, trait
        )

    def last_seq(self, group: int, marker: EditionMarker) -> int:
        sql = "SELECT seq FROM items WHERE grp = ? AND +number < ? ORDER BY position DESC LIMIT 1"
        rows = self._rows(sql, group, marker.count)
        return int(rows[0][0]) if rows else 0

    def during(self, start: float, end: float, limit: int, marker: EditionMarker) -> list[int]:
        """List the numbers of items from between two times."""
        rest = "FROM (SELECT number FROM items WHERE at != 0 AND at BETWEEN ? AND ? AND +number < ? LIMIT ?)"
        return self._rows_as_json("number", rest, start, end, marker.count, limit)
