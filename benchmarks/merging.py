"""How often the suite runs, and how long it takes, to land eight runs that merge cleanly."""

import json
import subprocess
from collections.abc import Iterator
from pathlib import Path

from benchmarks.daemon import HCTL, elapsed_ms, scratch_daemon
from benchmarks.figures import Figure

RUNS = 8
SUITE_S = 3
SETTINGS = f"""
agent = "touch"
measure = false
agents.touch.command = ["sh", "-c", "touch $HARNESS_RUN"]
checks.tests.run = "sleep {SUITE_S}"
"""


def measure(folder: Path) -> Iterator[Figure]:
    """Land the runs on a branch that has moved, so that none of them has been checked with it."""
    with scratch_daemon(folder) as (env, _):
        project = folder / "project"
        project.mkdir()

        def shell(command: str) -> str:
            return subprocess.check_output(
                command, shell=True, cwd=project, env=env | {"HCTL": HCTL}, text=True
            )

        (project / "harness.toml").write_text(SETTINGS)
        shell("git init -qb main && git add -A && git commit -qm Start")
        started = [
            json.loads(shell(f'"$HCTL" run "Task {number}" --detach --json 2>/dev/null'))
            for number in range(RUNS)
        ]
        for run in started:
            shell(f'"$HCTL" wait {run["id"]}')
        shell("touch moved && git add moved && git commit -qm Move")
        landing_s = elapsed_ms(env, HCTL, "merge", "--all", cwd=project) / 1000
        assert int(shell("git rev-list --count main")) == RUNS + 2
        events = [
            json.loads(line)
            for run in started
            for line in shell(f'"$HCTL" events {run["id"]} --json').splitlines()
        ]
    suites = sum(
        event["type"] == "child.finished" and event["payload"]["phase"] == "merge" for event in events
    )
    assert suites, "the merged tree was not checked"
    detail = f"{landing_s:.1f} s in all, with a suite of {SUITE_S} s"
    yield Figure("Runs of the suite, to land eight clean runs", suites, "", detail, at_most=2)
