"""What a run costs on a real project, beside what its user would do by hand. docs/benchmarks.md has the method."""

import json
import re
import statistics
import subprocess
import time
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from benchmarks.daemon import HCTL, elapsed_ms, scratch_daemon
from benchmarks.figures import Figure

TASKS = 10
ROUNDS = 3
# It applies the commit that its task names, and tells when it began and ended.
_AGENT = """
began=$(date +%s.%N)
commit=$(grep -o 'Apply [0-9a-f]\\{40\\}' | head -1 | cut -c7-)
git diff "$commit^" "$commit" | git apply
echo "Worked from $began to $(date +%s.%N)"
"""
_QUIET_CPU_S = 0.1
_MAX_REST_S = 300


class Timing(NamedTuple):
    """The seconds that one task took, by hand and in a run."""

    install: float
    suite: float
    to_start: float
    to_verdict: float
    to_receipt: float


@dataclass(frozen=True)
class Bench:
    """A clone of a project at its base, with a daemon."""

    clone: Path
    env: dict[str, str]
    daemon: psutil.Process
    install: str
    checks: list[str]

    def shell(self, script: str, cwd: Path | None = None) -> float:
        """Run a script, and return its seconds."""
        return elapsed_ms(self.env, "sh", "-ec", f"exec 2>&1\n{script}", cwd=cwd or self.clone) / 1000

    def hctl(self, *arguments: str) -> str:
        done = subprocess.run(
            [HCTL, *arguments], env=self.env, cwd=self.clone, capture_output=True, text=True
        )
        assert done.returncode == 0, f"hctl {arguments[0]}: {done.stdout[-2000:]}{done.stderr[-2000:]}"
        return done.stdout

    def rest(self) -> None:
        """Wait until the daemon's background work is done, so that it slows neither side."""
        for _ in range(_MAX_REST_S // 2):
            before = sum(self.daemon.cpu_times()[:4])
            time.sleep(2)
            if sum(self.daemon.cpu_times()[:4]) - before < _QUIET_CPU_S and not self.daemon.children():
                return

    def time_task(self, commit: str) -> Timing:
        self.rest()
        install_s = self.shell(f"git worktree add -q --detach ../by-hand; cd ../by-hand; {self.install}")
        self.shell("git worktree remove --force ../by-hand")
        self.shell(f"git diff {commit}^ {commit} | git apply")
        suite_s = sum(map(self.shell, self.checks))
        self.shell(f"git diff {commit}^ {commit} | git apply --reverse")

        asked = time.time()
        run = json.loads(self.hctl("run", "--json", f"Apply {commit}"))
        receipt = time.time()
        began, ended = map(float, re.findall(r"\d+\.\d+", run["summary"]))
        verdict = _time_of_verdict(self.hctl("events", "--json", run["id"]))
        self.hctl("cancel", run["id"])
        return Timing(install_s, suite_s, began - asked, verdict - ended, receipt - ended)

    def time_batch(self, commits: Sequence[str]) -> float:
        self.rest()
        tasks = self.clone.with_name("tasks.md")
        tasks.write_text("".join(f"- Apply {commit}\n" for commit in commits))
        began = time.perf_counter()
        self.hctl("run", "--batch", str(tasks), "--land")
        self.hctl("wait", "--all")
        took_s = time.perf_counter() - began
        self.shell(f"git diff --quiet {commits[-1]} HEAD -- . ':!harness.toml'")
        return took_s


def measure(folder: Path, projects: Sequence[Path], *, with_batch: bool = True) -> Iterator[Figure]:
    for project in projects:
        (folder / project.name).mkdir()
        with scratch_daemon(folder / project.name) as (env, daemon):
            bench, commits = _set_up(project.resolve(), folder / project.name / "project", env, daemon)
            timings = [bench.time_task(commit) for commit in commits[:ROUNDS]]
            yield from _figures_of_a_run(project.name, timings)
            if with_batch:
                suite_s = statistics.median(timing.suite for timing in timings)
                batch_s = bench.time_batch(commits)
                name = f"{project.name}: {TASKS} tasks from batch to landed, in suites"
                yield Figure(name, batch_s / suite_s, "x", f"{batch_s:.0f} s", at_most=28)


def _set_up(
    project: Path, clone: Path, env: dict[str, str], daemon: psutil.Process
) -> tuple[Bench, list[str]]:
    """Clone a project at its base, and warm both the clone and the daemon. Return its tasks too."""
    subprocess.run(["git", "clone", "--quiet", project, clone], env=env, check=True)
    listing = ["git", "rev-list", "--reverse", f"-{TASKS}", "HEAD"]
    commits = subprocess.check_output(listing, cwd=clone, env=env, text=True).split()
    settings = (clone / "harness.toml").read_text()
    config = tomllib.loads(settings)
    checks = [check["run"] for check in config["checks"].values()]
    bench = Bench(clone, env, daemon, config.get("install", {}).get("run", "true"), checks)
    bench.shell(f"git reset -q --hard HEAD~{TASKS}")
    agent = f'agent = "instant"\nagents.instant.command = {json.dumps(["sh", "-c", _AGENT])}\n'
    (clone / "harness.toml").write_text(agent + settings)
    bench.shell(f"git commit -qam 'Name the agent'; {bench.install}")
    for check in checks:
        bench.shell(check)
    first = json.loads(bench.hctl("run", "--json", f"Apply {commits[-1]}"))
    bench.hctl("cancel", first["id"])
    return bench, commits


def _time_of_verdict(events_json: str) -> float:
    """Return when a run's checks had passed."""
    events: list[dict[str, Any]] = [json.loads(line) for line in events_json.splitlines()]
    finished = [event["time"] for event in events if event["type"] == "checks.decided"]
    return datetime.fromisoformat(finished[-1]).timestamp()


def _figures_of_a_run(name: str, timings: Sequence[Timing]) -> Iterator[Figure]:
    middle = Timing(*map(statistics.median, zip(*timings, strict=True)))
    detail = f"a worktree and an install take {middle.install:.1f} s"
    limit_s = round(max(1, middle.install / 5), 2)
    yield Figure(
        f"{name}: from `hctl run` to the agent's start", middle.to_start, " s", detail, at_most=limit_s
    )
    for title, seconds, limit in (
        ("from the agent's finish to the verdict", [timing.to_verdict for timing in timings], 1.3),
        ("to the whole receipt", [timing.to_receipt for timing in timings], 2.5),
    ):
        ratio = statistics.median(took / timing.suite for took, timing in zip(seconds, timings, strict=True))
        detail = f"{statistics.median(seconds):.1f} s to {middle.suite:.1f} s"
        yield Figure(f"{name}: {title}, in suites", ratio, "x", detail, at_most=limit)
