import shutil
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count
from pathlib import Path
from threading import Event

import pytest

from harness_protocol.errors import HarnessError
from harness_protocol.threads import AppendMessage
from harnessd import recovery
from harnessd.store import backups, schema
from tests.support.waiting import until
from tests.support.world import FIX


def append(world, text, thread="chat"):
    with world.client() as client:
        return client.call(AppendMessage(cwd=str(world.repo), thread=thread, role="user", text=text)).seq


@pytest.mark.thorough
def test_a_backup_under_load_is_restored_with_its_runs_paused_and_nothing_lost(world):
    world.settings("")
    run = world.project(f"{world.gate('turn')}; {FIX}").run("--detach")
    world.reached("turn")
    world.hctl("memory", "add", "The zebra was before")
    world.hctl("consumer", "add", "log", "--", "true")
    file, stop = world.scratch / "a backup.db", Event()
    with ThreadPoolExecutor() as pool:
        writing = pool.submit(
            lambda: next(n for n in count() if append(world, f"Line {n}") and stop.is_set())
        )
        acknowledged = append(world, "The last before")
        made = world.json("backup", str(file))
        stop.set()
        writing.result()
    assert made["messages"] >= acknowledged and file.stat().st_mode & 0o777 == 0o600
    for other in (world.repo / "value.txt", world.home / "harness.db-wal", world.home / "restored.db"):
        assert world.error("backup", str(other))["code"] == "CONFLICT"
    world.hctl("memory", "add", "The zebra came after")
    assert len(world.json("search", "zebra")["hits"]) == 2

    (world.scratch / "cut.db").write_bytes(file.read_bytes()[:-5000])
    for unsound in (world.scratch / "cut.db", world.repo / "value.txt"):
        assert "not a sound backup" in world.error("restore", str(unsound), "--yes")["message"]
    assert world.error("restore", str(file), status=2) and world.hctl("daemon", "status")
    kept = Path(world.json("restore", str(file), "--yes")["replaced"])

    world.hctl("daemon", "status", status=4)
    assert backups.verify(kept / "harness.db").memories == 2
    assert [hit["text"] for hit in world.json("search", "zebra")["hits"]] == ["The zebra was before"]
    assert (
        world.json("show")["state"] == "PAUSED" and world.json("consumer", "ls")["consumers"][0]["is_paused"]
    )
    world.open("turn")
    world.hctl("resume", run["id"])
    assert world.json("wait")["state"] == "READY_FOR_QA"


@pytest.mark.thorough
@pytest.mark.parametrize("is_merged", [False, True])
def test_a_restored_run_holds_its_effects_and_then_finds_what_it_had_published(world, remotes, is_merged):
    world.project()
    remotes.adopt().run()
    remotes.faults.append(("GET .*/pulls ", 401, {}, {}))
    (remotes.github.bare / "hooks/pre-receive").symlink_to("/bin/false")
    world.hctl("pr", "--hash", world.json("pr", status=3)["digest"], status=3)
    world.hctl("backup", str(world.scratch / "backup.db"))
    (remotes.github.bare / "hooks/pre-receive").unlink()
    remotes.faults.clear()
    world.hctl("resume")
    world.hctl("wait")
    world.hctl("daemon", "stop")
    if is_merged:
        remotes.github.merge()
        remotes.github.git("branch", "-D", remotes.github.pulls[0]["head"]["ref"])

    world.hctl("restore", str(world.scratch / "backup.db"), "--yes")
    remotes.exchanges.clear()
    assert world.json("show")["state"] == "PAUSED"
    until(lambda: not any(job["run"] for job in world.json("outbox", "ls")["jobs"]), "the outbox")
    assert not remotes.exchanges
    world.hctl("resume")
    world.run_when("COMPLETE" if is_merged else lambda run: run["pull_request"]["status"] == "open")
    assert len(remotes.github.pulls) == 1 and not remotes.sent("POST", "pulls")


@pytest.mark.thorough
def test_a_restore_that_was_cut_short_is_finished_by_the_next_daemon(world):
    world.settings("")
    world.project().hctl("memory", "add", "Before")
    world.hctl("backup", str(world.scratch / "backup.db"))
    world.hctl("memory", "add", "After")
    world.kill_daemon()
    kept = recovery.stage(world.scratch / "backup.db", world.home)
    kept.mkdir(parents=True)
    (world.home / "harness.db-wal").rename(kept / "harness.db-wal")

    assert [memory["text"] for memory in world.json("memory", "ls")["memories"]] == ["Before"]
    assert backups.verify(kept / "harness.db").memories == 2


def test_a_migration_is_preceded_by_a_backup(tmp_path):
    migrations = schema.shipped_migrations()
    with closing(schema.open_for_writing(tmp_path / "harness.db", migrations[:2])) as old:
        old.executescript("""INSERT INTO projects VALUES (1, '/p'); INSERT INTO threads VALUES (1, 1, 't', NULL, 0, '');
            INSERT INTO messages VALUES (1, 1, 1, 1, 1, 'user', NULL, '', 0, NULL, 5, NULL, 'Hello')""")
    assert not (tmp_path / "backups").exists()
    with closing(schema.open_for_writing(tmp_path / "harness.db", migrations)) as new:
        assert new.execute("SELECT chars FROM projects").fetchone()[0] == 5
    [copy] = (tmp_path / "backups").iterdir()
    assert (backups.verify(copy).schema, backups.verify(copy).messages) == (2, 1)
    with closing(sqlite3.connect(copy)) as newer:
        newer.execute("PRAGMA user_version = 999")
    with pytest.raises(HarnessError, match="newer"):
        recovery.inspect(copy)


@pytest.mark.thorough
def test_past_a_quota_more_is_refused_and_nothing_is_deleted(world):
    world.settings("[quotas]\nmessages_mb = 0.01\nworktrees = 1\nchunks = 1")
    world.project(files={"docs/a.md": "Some text"}).hctl("source", "add", "docs")
    append(world, "x " * 4000, "old")
    with pytest.raises(HarnessError, match=r"quotas\.messages_mb"):
        append(world, "y " * 4000)
    assert "quotas.messages_mb" in world.json("status")["warnings"][0]
    world.hctl("thread", "forget", "old", "--yes")
    assert append(world, "y " * 4000) == 1 and not world.json("status")["warnings"]

    assert (
        world.error("source", "add", ".")["code"] == "OVER_QUOTA"
        and len(world.json("source", "ls")["sources"]) == 1
    )
    world.write({"docs/b.md": "More text"})
    assert "quotas.chunks" in world.error("source", "add", "docs")["message"]
    world.run()
    assert world.error("run", "Another")["code"] == "OVER_QUOTA"


@pytest.mark.thorough
def test_on_a_low_disk_bulk_ingestion_stops_and_the_rest_goes_on(world):
    world.settings("")
    world.project().hctl("source", "add", ".")
    world.hctl("daemon", "stop")
    world.settings("low_disk_mb = 1e11")
    world.write({"new.txt": "a walrus"})

    assert "low_disk_mb" in world.json("status")["warnings"][0]
    assert world.error("source", "add", ".")["code"] == world.error("reindex")["code"] == "DISK_FULL"
    with pytest.raises(HarnessError, match="long message"):
        append(world, "x " * 50_000)
    append(world, "A walrus was seen")
    [held] = until(
        lambda: [job for job in world.json("outbox", "ls")["jobs"] if job["error"]], "the source's job"
    )
    assert (held["state"], held["attempts"]) == ("pending", 0)
    assert {hit["text"].strip() for hit in world.json("search", "walrus broken")["hits"]} == {
        "A walrus was seen",
        "broken",
    }


@pytest.mark.outside
def test_on_a_full_disk_nothing_is_acknowledged_and_it_recovers_without_a_restart(world):
    world.project().settings("low_disk_mb = 0")
    mount = f"mount -t tmpfs -o size=40m,mode=700 tmpfs {world.home} && echo mounted && exec cat"
    with subprocess.Popen(["unshare", "-rm", "sh", "-c", mount], stdin=-1, stdout=-1) as holder:
        assert holder.stdout.readline() == b"mounted\n"
        world.prefix = [
            "nsenter",
            f"--target={holder.pid}",
            "--user",
            "--mount",
            "--preserve-credentials",
            f"--wd={world.repo}",
        ]
        inside = Path(f"/proc/{holder.pid}/root{world.home}")
        shutil.copy(world.home / "config.toml", inside)
        try:
            world.hctl("memory", "add", "An okapi, before")
            pid = world.json("status")["pid"]
            subprocess.run(["dd", "if=/dev/zero", f"of={inside / 'filler'}", "bs=4k"], capture_output=True)

            assert world.error("memory", "add", "An okapi, during " + "it " * 3000)["code"] == "DISK_FULL"
            assert world.error("run", "Fix it")["code"] == "DISK_FULL"
            assert (
                len(world.json("memory", "ls")["memories"]) == len(world.json("search", "okapi")["hits"]) == 1
            )
            (inside / "filler").unlink()
            world.hctl("memory", "add", "An okapi, after")
            assert world.run()["state"] == "READY_FOR_QA"
            until(lambda: not world.json("outbox", "ls")["jobs"], "the outbox to drain", pause_s=0.5)
            assert (len(world.json("search", "okapi")["hits"]), world.json("status")["pid"]) == (2, pid)
        finally:
            world.hctl("daemon", "stop")
