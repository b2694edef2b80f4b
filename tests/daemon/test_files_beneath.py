"""The daemon's files are replaced, damaged or removed, and it neither loses a write nor hides the loss."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import harnessd
from harnessd.store import backups
from harnessd.upkeep.daily_backups import KEPT, DailyBackups
from tests.support.waiting import is_alive, until

pytestmark = pytest.mark.thorough
DAY_S = 24 * 3600


def texts(world):
    return {memory["text"] for memory in world.json("memory", "ls")["memories"]}


def follow_the_hint(world, error):
    world.hctl(*shlex.split(error["hint"].split("`")[1])[1:], "--yes")


@pytest.mark.parametrize(
    "how", ["all swapped", "only the database swapped", "removed", "only the WAL removed"]
)
def test_no_acknowledged_write_is_lost_when_the_files_are_replaced(world, recall, how):
    world.hctl("memory", "add", "Before the copy")
    daemon, files = world.daemon(), sorted(world.home.glob("harness.db*"))
    subprocess.run(["cp", *files, world.scratch], check=True)
    world.hctl("memory", "add", "After the copy")
    for file in {"only the database swapped": files[:1], "only the WAL removed": files[2:]}.get(how, files):
        if "swapped" in how:
            (world.scratch / file.name).replace(file)
        else:
            file.unlink()

    refusal = world.hctl("memory", "add", "During", status=None)
    until(lambda: not is_alive(daemon), "the daemon to stop")

    assert texts(world) == {"Before the copy", "After the copy"} | (
        {"During"} if not refusal.returncode else set()
    )
    assert "replaced or removed" in " ".join(world.json("status")["warnings"])


@pytest.mark.parametrize("pattern", ["harness.db*", "harness.db-wal"])
def test_a_file_that_is_overwritten_in_place_gets_no_further_write_and_is_reported(world, recall, pattern):
    world.hctl("memory", "add", "Before the copy")
    daemon, files = world.daemon(), sorted({world.home / "harness.db", *world.home.glob(pattern)})
    subprocess.run(["cp", *files, world.scratch], check=True)
    world.hctl("memory", "add", "After the copy")
    subprocess.run(["cp", *(world.scratch / file.name for file in files), world.home], check=True)

    refusal = world.hctl("memory", "add", "During", status=None)
    until(lambda: not is_alive(daemon), "the daemon to stop")

    assert texts(world) == {"Before the copy"} | ({"During"} if not refusal.returncode else set())
    assert "wrote over" in " ".join(world.json("status")["warnings"])


@pytest.mark.parametrize("how", ["emptied", "missing"])
def test_an_emptied_store_is_not_taken_for_a_first_start(world, recall, how):
    world.hctl("memory", "add", "An okapi")
    world.hctl("daemon", "stop")
    database = world.home / "harness.db"
    database.write_bytes(b"") if how == "emptied" else database.unlink()

    error = world.error("memory", "ls", status=4)

    assert how in error["message"]
    follow_the_hint(world, error)
    assert texts(world) == {"An okapi"}


@pytest.mark.parametrize("table", ["sqlite_schema", "epochs", "outbox", "runs_by_state", "revisions"])
def test_damage_is_named_with_the_restore_that_repairs_it(world, recall, table):
    world.hctl("memory", "add", "An okapi")
    world.hctl("daemon", "stop")
    [(size,)] = world.sql("PRAGMA page_size")
    [(page,)] = world.sql("SELECT rootpage FROM sqlite_schema WHERE name = ?", table) or [(1,)]
    with open(world.home / "harness.db", "r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xa5" * size)

    error = world.error("memory", "ls", status=4)

    assert "is damaged" in error["message"]
    follow_the_hint(world, error)
    assert texts(world) == {"An okapi"} and not world.json("status")["warnings"]
    # Background work that met the damage was right to log an error.
    (world.home / "logs/daemon.log").write_text("")


def test_a_backup_is_made_each_day_that_has_a_change_and_a_week_of_them_is_kept(world, embedded, clocks):
    world.commit({"README": "A project.\n"})
    warnings = []
    daemon = embedded.daemon
    schedule = DailyBackups(daemon.store, daemon.clock, daemon.disk, daemon.locks, warnings)
    own = world.home / "backups/mine.db"
    for day in range(1, KEPT + 3):
        embedded.write(lambda db: db.insert("documents", path=f"/{db.wall_time}"))
        embedded.call(schedule.make_if_due)
        embedded.call(schedule.make_if_due)
        if day == 1:
            world.hctl("backup", own)
        assert backups.time_of(backups.daily(world.home)[-1]) > clocks.clock.wall() - DAY_S / 2
        clocks.wall_offset_s += DAY_S + 1

    kept = backups.daily(world.home)
    assert len(kept) == KEPT and all(map(backups.verify, kept)) and own.exists() and not warnings


def test_a_failed_daily_backup_is_a_warning_until_one_is_made(world, embedded, clocks):
    warnings = []
    daemon = embedded.daemon
    schedule = DailyBackups(daemon.store, daemon.clock, daemon.disk, daemon.locks, warnings)
    embedded.write(lambda db: db.insert("documents", path="/talk.md"))
    shutil.rmtree(folder := world.home / "backups", ignore_errors=True)
    folder.write_text("in the way")

    embedded.call(schedule.make_if_due)
    assert len(warnings) == 1 and "daily backup failed" in warnings[0]

    folder.unlink()
    clocks.wall_offset_s += 3601
    embedded.call(schedule.make_if_due)
    assert not warnings and backups.daily(world.home)


def test_a_daemon_whose_state_folder_is_removed_exits_and_spares_its_successor(world, recall):
    orphan = world.daemon()
    world.home.rename(world.scratch / "removed")
    shutil.rmtree(world.scratch / "removed")
    successor = world.daemon()

    until(lambda: not is_alive(orphan), "the orphan to exit")

    assert world.json("daemon", "status")["pid"] == successor.pid != orphan.pid


@pytest.mark.real_start
def test_a_daemon_whose_installation_is_removed_exits(world):
    installed = world.scratch / "site-packages"
    shutil.copytree(Path(harnessd.__file__).parent, installed / "harnessd")
    env = world.env | {"PYTHONPATH": str(installed)}
    subprocess.run(
        [sys.executable, "-P", "-m", "harnessd", "--detach"], env=env, capture_output=True, check=True
    )
    orphan = psutil.Process(world.json("daemon", "status")["pid"])

    shutil.rmtree(installed)

    until(lambda: not is_alive(orphan), "the orphan to exit")
