"""A scrub leaves nothing of a deleted row, changes no other, and lets writes go on."""

import random
import sqlite3
from contextlib import closing

import anyio
import pytest

from harnessd.store import scrubbing

SECRET = b"FORGOTTEN"


class Notes:
    """A table with long rows and long keys, and what it should hold."""

    def __init__(self, path, seed, auto_vacuum):
        self.random = random.Random(seed)
        self.kept = {}
        self.db = sqlite3.connect(path, isolation_level=None)
        self.db.executescript(
            f"""PRAGMA page_size = 1024; PRAGMA auto_vacuum = {auto_vacuum}; PRAGMA journal_mode = WAL;
            PRAGMA secure_delete = OFF; PRAGMA synchronous = OFF;
            CREATE TABLE notes (id INTEGER PRIMARY KEY, text TEXT); CREATE INDEX by_text ON notes (text)"""
        )

    def write(self, count, words):
        self.db.execute("BEGIN")
        for _ in range(count):
            number = self.random.randrange(1000)
            text = f"{self.random.random()} " + self.random.choice(words) * self.random.choice(
                [1, 5, 30, 400]
            )
            self.kept[number] = text[: self.random.randint(40, 5000)]
            self.db.execute("INSERT OR REPLACE INTO notes VALUES (?, ?)", (number, self.kept[number]))
        self.db.execute("COMMIT")

    def forget(self):
        self.db.execute("DELETE FROM notes WHERE instr(text, ?)", [SECRET.decode()])
        self.kept = {number: text for number, text in self.kept.items() if SECRET.decode() not in text}


@pytest.mark.parametrize(("seed", "auto_vacuum"), [(1, 2), (2, 2), (3, 2), (4, 0)])
def test_nothing_deleted_stays_though_writes_move_pages_meanwhile(tmp_path, monkeypatch, seed, auto_vacuum):
    monkeypatch.setattr(scrubbing, "_STEP_S", 0)
    monkeypatch.setattr(scrubbing.os, "fsync", lambda file: None)
    path = tmp_path / "notes.db"
    notes = Notes(path, seed, auto_vacuum)
    notes.write(600, [SECRET.decode(), "remembered"])
    notes.forget()
    notes.db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    assert SECRET in path.read_bytes()

    scrubber = scrubbing.Scrubber(notes.db, path)
    scrubber.begin()
    while not scrubber.step():
        if notes.random.random() < 0.1:
            notes.write(2, ["later"])
        if notes.random.random() < 0.01:
            notes.db.executescript("PRAGMA incremental_vacuum(5)")
    scrubber.end()
    notes.write(200, ["afterwards"])
    notes.db.close()
    scrubber.close()

    assert SECRET not in path.read_bytes()
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert dict(db.execute("SELECT * FROM notes")) == notes.kept


@pytest.mark.anyio
async def test_writes_are_committed_during_a_scrub(store, monkeypatch):
    monkeypatch.setattr(scrubbing, "_STEP_S", 0)
    await store.write(lambda db: db.execute("CREATE TABLE counted (number)"))
    written = 0

    async def scrub():
        await store.scrub()
        tasks.cancel_scope.cancel()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(scrub)
        while True:
            await store.write(lambda db: db.execute("INSERT INTO counted VALUES (1)"))
            written += 1

    assert written > 20
    assert await store.read(lambda db: db.value("PRAGMA integrity_check")) == "ok"
