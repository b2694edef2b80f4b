import sqlite3
import threading
from contextlib import closing
from itertools import cycle

import anyio
import pytest

from harness_protocol.errors import HarnessError
from harnessd.store import schema, wal
from harnessd.store.transaction import Verbatim, as_json

pytestmark = pytest.mark.anyio

TOKEN = "ghp_" + "a1B2c3" * 6


@pytest.fixture
async def notes(store):
    await store.write(lambda db: db.execute("CREATE TABLE notes (text)"))
    return lambda: store.read(lambda db: [row["text"] for row in db.rows("SELECT text FROM notes")])


async def test_commits_are_synced_to_a_wal(store):
    pragmas = await store.write(
        lambda db: [db.value(f"PRAGMA {name}") for name in ("journal_mode", "synchronous")]
    )
    assert pragmas == ["wal", 2]


async def test_readers_that_always_overlap_do_not_let_the_wal_grow(store, notes, tmp_path, monkeypatch):
    monkeypatch.setattr(wal, "_WAIT_MS", 30_000)
    readers = [schema.open_for_reading(store.path) for _ in range(2)]
    stop, sizes = threading.Event(), []

    def enter(reader):
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM notes").fetchone()

    def relay():
        for leaving, entering in cycle([readers, readers[::-1]]):
            enter(entering)
            leaving.rollback()
            if stop.wait(0.001):
                return

    def write(db):
        sizes.append((tmp_path / "harness.db-wal").stat().st_size)
        db.execute("INSERT INTO notes VALUES (zeroblob(1000000))")

    enter(readers[0])
    (thread := threading.Thread(target=relay)).start()
    for _ in range(50):
        await store.write(write)
    stop.set()
    thread.join()
    for reader in readers:
        reader.close()
    assert wal.LIMIT_BYTES * 0.8 < max(sizes) <= wal.LIMIT_BYTES


async def test_writes_go_on_beside_a_long_reader_and_the_wal_shrinks_after_it(store, notes, monkeypatch):
    monkeypatch.setattr(wal, "_PAUSE_S", 0)
    file = store.path.with_name("harness.db-wal")
    with closing(schema.open_for_reading(store.path)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM notes").fetchone()
        await store.write(lambda db: db.execute("INSERT INTO notes VALUES (zeroblob(20000000))"))
        await store.write(lambda db: db.execute("UPDATE notes SET text = 'kept'"))
        assert file.stat().st_size > wal.LIMIT_BYTES
    for _ in range(2):
        await store.write(lambda db: db.insert("notes", text="later"))
    assert file.stat().st_size < 1_000_000 and await notes() == ["kept", "later", "later"]


async def test_waiting_writes_share_one_commit_and_fail_alone(store, notes, tmp_path):
    entered, release, visible, heard, failures = threading.Event(), threading.Event(), [], [], []
    store.listen(int, heard.append)

    def write(db, number):
        db.insert("notes", text=number)
        db.announce(number)
        with closing(schema.open_for_reading(tmp_path / "harness.db")) as outside:
            visible.append(outside.execute("SELECT count(*) FROM notes").fetchone()[0])
        if number == 7:
            raise ValueError

    async def submit(number):
        try:
            await store.write(lambda db: write(db, number))
        except ValueError:
            failures.append(number)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(store.write, lambda db: (entered.set(), release.wait()))
        await anyio.to_thread.run_sync(entered.wait)
        for number in range(20):
            tasks.start_soon(submit, number)
        await anyio.wait_all_tasks_blocked()
        release.set()
    assert visible == [0] * 20 and failures == [7]
    assert await notes() == heard == [number for number in range(20) if number != 7]


async def test_prose_is_redacted_on_its_way_in(store, notes):
    def write(db):
        db.insert("notes", text=f"use {TOKEN} here")
        db.execute("INSERT INTO notes VALUES (?)", as_json({"k": [TOKEN]}))
        db.insert("notes", text=Verbatim(f"curl {TOKEN}"))

    await store.write(write)
    assert await notes() == ["use [REDACTED] here", '{"k":["[REDACTED]"]}', f"curl {TOKEN}"]


async def test_a_full_disk_acknowledges_nothing_and_passes(store, notes):
    await store.write(lambda db: db.rows(f"PRAGMA max_page_count = {db.value('PRAGMA page_count')}"))
    with pytest.raises(HarnessError) as error:
        await store.write(lambda db: [db.insert("notes", text="x" * size) for size in (1, 100_000)])
    assert error.value.code == "DISK_FULL" and await notes() == []
    await store.write(lambda db: db.rows("PRAGMA max_page_count = 100000"))
    await store.write(lambda db: db.insert("notes", text="again"))
    assert await notes() == ["again"]


async def test_readers_cannot_write(store, notes):
    with pytest.raises(sqlite3.OperationalError, match="readonly"):
        await store.read(lambda db: db.rows("INSERT INTO notes VALUES (1)"))


def test_a_failed_migration_leaves_the_earlier_version_whole(tmp_path):
    path = tmp_path / "harness.db"
    first = (
        schema.shipped_migrations()[0]
        + "CREATE TABLE a (x); INSERT INTO a VALUES ('kept; with a semicolon');"
    )
    with pytest.raises(HarnessError, match="no such table"):
        schema.open_for_writing(path, [first, "CREATE TABLE b (x); DELETE FROM a; DROP TABLE nope;"])
    with closing(schema.open_for_writing(path, [first, "CREATE TABLE b (x);"])) as connection:
        assert connection.execute("PRAGMA user_version").fetchone()[0] == 2
        assert connection.execute("SELECT x FROM a").fetchone()[0] == "kept; with a semicolon"


def test_a_file_that_is_not_a_database_is_kept(tmp_path):
    path = tmp_path / "harness.db"
    path.write_text("precious, and not SQLite" * 100)
    with pytest.raises(HarnessError, match="not a database"):
        schema.open_for_writing(path, schema.shipped_migrations())
    assert path.read_text() == "precious, and not SQLite" * 100
