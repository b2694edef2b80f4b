"""Costs that must not grow with a project or with use, each at a usual size and at ten times it."""

import json
import sqlite3
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from benchmarks.daemon import HCTL, elapsed_ms, scratch_daemon
from benchmarks.figures import Figure
from harness_client import Client
from harness_protocol.threads import AppendMessage, ListThreads

CASES = 10_000
RUNS = 40
SOURCES = 3
FILES = 5_000
READY_RUNS = 3
DATABASE_MB = 51
UNMERGED_RUNS = 3
INSTALL_MB = 20
# Longer than the daemon's timer, and than it gathers changes to a source.
REST_S = 6
# Messages of 1 kB on average, in the thread of the first message.
_BALLAST = """
WITH RECURSIVE counted (n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM counted WHERE n <= ?)
INSERT INTO messages (project, number, thread, seq, role, at, protected, chars, text)
SELECT project, n, thread, n, role, at, 0, size * 2, hex(randomblob(size))
FROM (SELECT n, iif(n % 10, 150, 2700) AS size FROM counted), (SELECT * FROM messages ORDER BY id LIMIT 1)
"""
SETTINGS = """
agent = "touch"
measure = false
agents.touch.command = ["sh", "-c", "touch $HARNESS_RUN"]
checks.tests.run = "{check}"
"""


def measure(folder: Path) -> Iterator[Figure]:
    for part in (
        measure_reports,
        measure_memory,
        measure_scans,
        measure_listing,
        measure_forgetting,
        measure_disk,
    ):
        yield from part(folder)


def measure_reports(folder: Path) -> Iterator[Figure]:
    for cases in (CASES, 10 * CASES):
        wait_ms = _longest_wait_ms(folder / f"report-{cases}", cases)
        yield Figure(f"The longest wait of a request, during a report of {cases:,} tests", wait_ms, " ms")


def measure_memory(folder: Path) -> Iterator[Figure]:
    resident_mb = []
    project = _make_project(folder / "memory", {})
    with scratch_daemon(project.parent) as (env, daemon):
        _commit(project, env)
        for number in range(1, 10 * RUNS + 1):
            elapsed_ms(env, HCTL, "run", "Add a file", cwd=project)
            elapsed_ms(env, HCTL, "merge", cwd=project)
            if number in (RUNS, 10 * RUNS):
                time.sleep(REST_S)
                resident_mb.append(daemon.memory_info().rss / 1e6)
    few, many = resident_mb
    name = f"Resident memory after {10 * RUNS} runs, to that after {RUNS}"
    yield Figure(name, many / few, "x", f"{many:.1f} MB to {few:.1f} MB", at_most=1.15)


def measure_scans(folder: Path) -> Iterator[Figure]:
    for sources in (SOURCES, 10 * SOURCES):
        for_folder, for_log = _count_scans(folder / f"sources-{sources}", sources)
        yield Figure(f"Scans after a `mkdir` in one of {sources} sources", for_folder, "", at_most=2)
        yield Figure(f"Scans after ten writes to an ignored log, with {sources} sources", for_log, "")


def measure_listing(folder: Path) -> Iterator[Figure]:
    small, large = (_listing_ms(folder / f"files-{files}", files) for files in (FILES, 10 * FILES))
    name = f"`hctl ls` with ready runs of {10 * FILES:,} files, to {FILES:,}"
    yield Figure(name, large / small, "x", f"{large:.0f} ms to {small:.0f} ms", at_most=1.3)


def measure_forgetting(folder: Path) -> Iterator[Figure]:
    for size_mb in (DATABASE_MB, 10 * DATABASE_MB):
        wait_ms, took_s = _wait_while_forgetting(folder / f"database-{size_mb}", size_mb)
        name = f"The longest wait of a write, while forgetting in {size_mb} MB"
        yield Figure(name, wait_ms, " ms", f"forgetting took {took_s:.1f} s", at_most=1000)


def measure_disk(folder: Path) -> Iterator[Figure]:
    project = _make_project(folder / "disk", {".gitignore": "node_modules/\n"})
    install = f"mkdir node_modules && head -c {INSTALL_MB}000000 /dev/zero > node_modules/library"
    (project / "harness.toml").write_text(f'setup = "{install}"\n' + (project / "harness.toml").read_text())
    kept_mb = []
    with scratch_daemon(project.parent) as (env, _):
        _commit(project, env)
        for number in range(1, 10 * UNMERGED_RUNS + 1):
            elapsed_ms(env, HCTL, "run", "Add a file", cwd=project)
            if number in (UNMERGED_RUNS, 10 * UNMERGED_RUNS):
                time.sleep(5 * REST_S)
                status = json.loads(subprocess.check_output([HCTL, "status", "--json"], env=env))
                kept_mb.append(status["disk"]["worktree_bytes"] / 1e6)
    few, many = kept_mb
    name = f"Worktrees of {10 * UNMERGED_RUNS} unmerged runs on the disk, to those of {UNMERGED_RUNS}"
    yield Figure(name, many / few, "x", f"{many:.0f} MB to {few:.0f} MB", at_most=1.15)


def _wait_while_forgetting(folder: Path, size_mb: int) -> tuple[float, float]:
    """Return the longest append during a `thread forget`, and how long that took."""
    project = _make_project(folder, {})
    (folder / "other").mkdir()
    with scratch_daemon(folder) as (env, _), Client(home=env["HARNESSD_HOME"]) as client:
        _commit(project, env)
        client.call(AppendMessage(cwd=str(folder / "other"), thread="ballast", role="user", text="Ballast"))
        client.call(
            AppendMessage(cwd=str(project), thread="unwanted", role="user", text="To be forgotten. " * 9)
        )
    with closing(sqlite3.connect(folder / "state/harness.db")) as db, db:
        db.execute(_BALLAST, [size_mb * 1000])
    longest_s = 0.0
    with scratch_daemon(folder) as (env, _), Client(home=env["HARNESSD_HOME"]) as client:
        append = AppendMessage(cwd=str(project), thread="busy", role="user", text="A message")
        client.call(append)
        began = time.perf_counter()
        command = [HCTL, "thread", "forget", "unwanted", "--yes"]
        with subprocess.Popen(command, env=env, cwd=project, stdout=subprocess.DEVNULL) as forgetting:
            while forgetting.poll() is None:
                started = time.perf_counter()
                client.call(append)
                longest_s = max(longest_s, time.perf_counter() - started)
                time.sleep(0.01)
    assert forgetting.returncode == 0, "the thread was not forgotten"
    return longest_s * 1000, time.perf_counter() - began


def _longest_wait_ms(folder: Path, cases: int) -> float:
    lines = (f'<testcase classname="suite{number // 50}" name="test_{number}"/>' for number in range(cases))
    report = f"<testsuite>{''.join(lines)}</testsuite>"
    project = _make_project(folder, {"report.xml": report}, check="cp report.xml {junit}")
    longest_s = 0.0
    with scratch_daemon(folder) as (env, _), Client(home=env["HARNESSD_HOME"]) as client:
        _commit(project, env)
        request = ListThreads(cwd=str(project))
        client.call(request)
        with subprocess.Popen(
            [HCTL, "run", "Add a file"], env=env, cwd=project, stdout=subprocess.DEVNULL
        ) as run:
            while run.poll() is None:
                started = time.perf_counter()
                client.call(request)
                longest_s = max(longest_s, time.perf_counter() - started)
                time.sleep(0.01)
    assert run.returncode == 0, "the run was not proved"
    return longest_s * 1000


def _count_scans(folder: Path, sources: int) -> tuple[int, int]:
    files = {f"source{number}/notes.txt": "A note.\n" for number in range(sources)}
    project = _make_project(folder, files | {".gitignore": "*.log\n", "source0/server.log": ""})

    def count_jobs() -> int:
        time.sleep(REST_S)
        with closing(sqlite3.connect(f"{(folder / 'state/harness.db').as_uri()}?mode=ro", uri=True)) as db:
            return int(db.execute("SELECT seq FROM sqlite_sequence WHERE name = 'outbox'").fetchone()[0])

    with scratch_daemon(folder) as (env, _):
        _commit(project, env)
        for number in range(sources):
            elapsed_ms(env, HCTL, "source", "add", f"source{number}", cwd=project)
        at_first = count_jobs()
        (project / "source0/new").mkdir()
        after_folder = count_jobs()
        for number in range(10):
            (project / "source0/server.log").write_text(f"Request {number}\n")
            time.sleep(0.6)
        return after_folder - at_first, count_jobs() - after_folder


def _listing_ms(folder: Path, files: int) -> float:
    project = _make_project(folder, {f"src/{number // 20}/{number}.txt": "" for number in range(files)})
    with scratch_daemon(folder) as (env, _):
        _commit(project, env)
        for _ in range(READY_RUNS):
            elapsed_ms(env, HCTL, "run", "Add a file", cwd=project)
        elapsed_ms(env, HCTL, "ls", cwd=project)
        return statistics.median(elapsed_ms(env, HCTL, "ls", cwd=project) for _ in range(9))


def _make_project(folder: Path, files: dict[str, str], check: str = "true") -> Path:
    """Write a project's files, and the settings of a daemon with no model."""
    (folder / "state").mkdir(mode=0o700, parents=True)
    (folder / "state/config.toml").write_text('embedder = "none"\n')
    project = folder / "project"
    for name, text in (files | {"harness.toml": SETTINGS.format(check=check)}).items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)
    return project


def _commit(project: Path, env: dict[str, str]) -> None:
    elapsed_ms(env, "sh", "-c", "git init -qb main && git add -A && git commit -qm Start", cwd=project)
