"""What `hctl status` and a trivial run cost beside their peers, and what an idle daemon costs."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import psutil

from benchmarks.figures import Figure, medians

HCTL = str(Path(sys.executable).with_name("hctl"))
IDLE_S = 30
_NETWORK = ("HF_", "SSL_CERT_", "REQUESTS_CA", "NODE_EXTRA_CA", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
# A run's git work as someone would script it: the agent's worktree, a commit, and a clean checkout of each end.
BY_HAND = """
set -e
git worktree add -q -b "by-hand-$$" "../work-$$"
git worktree add -q --detach ../clean; (cd ../clean; env true); git worktree remove ../clean
(cd "../work-$$"; touch new; git add -A; git commit -qm Work)
git worktree add -q --detach ../clean "by-hand-$$"; (cd ../clean; env true); git worktree remove ../clean
"$0" status
"""


@contextmanager
def scratch_daemon(folder: Path, hctl: str = HCTL) -> Iterator[tuple[dict[str, str], psutil.Process]]:
    """Start a daemon in `folder`. Give its process, and an environment that leads to it and lets Python cache
    bytecode.
    """
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "HARNESSD_HOME": str(folder / "state")}
    # The model is downloaded, and kept, as this user's own daemon would.
    env |= {name: value for name, value in os.environ.items() if name.upper().startswith(_NETWORK)}
    env.setdefault("HF_HOME", str(Path.home() / ".cache/huggingface"))
    if (Path.home() / ".rustup").is_dir():
        env["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))
    (folder / ".gitconfig").write_text("[user]\nname = Bench\nemail = bench@localhost\n")
    try:
        yield (
            env,
            psutil.Process(json.loads(subprocess.check_output([hctl, "status", "--json"], env=env))["pid"]),
        )
    finally:
        subprocess.run([hctl, "daemon", "stop"], env=env, check=True, stdout=subprocess.DEVNULL)


def elapsed_ms(env: dict[str, str], *argv: str, cwd: Path | None = None) -> float:
    """Run a command, and return how long it took."""
    started = time.perf_counter()
    subprocess.run(argv, env=env, cwd=cwd, check=True, stdout=subprocess.DEVNULL)
    return (time.perf_counter() - started) * 1000


def make_project(folder: Path, env: dict[str, str]) -> Path:
    """Create a repository with a trivial agent and a trivial check."""
    project = folder / "project"
    project.mkdir()
    (project / "harness.toml").write_text(
        'agent = "touch"\n[agents.touch]\ncommand = ["touch", "new"]\n[checks.tests]\nrun = ["true"]\n'
    )
    elapsed_ms(env, "sh", "-c", "git init -qb main && git add -A && git commit -qm Start", cwd=project)
    return project


def measure_status(folder: Path) -> Iterator[Figure]:
    """Time `hctl status` against a bare start of Python."""
    with scratch_daemon(folder) as (env, _):
        status, bare = medians(
            60,
            partial(elapsed_ms, env, HCTL, "status"),
            partial(elapsed_ms, env, sys.executable, "-c", "pass"),
        )
    yield Figure(
        "`hctl status`, to a bare Python start",
        status / bare,
        "x",
        f"{status:.0f} ms to {bare:.1f} ms",
        at_most=7,
    )


def measure_run(folder: Path) -> Iterator[Figure]:
    """Time a trivial run against a shell script that does the same git work."""
    with scratch_daemon(folder) as (env, _):
        project = make_project(folder, env)

        def from_a_new_base(*argv: str) -> float:
            # So that no run finds its base in the cache.
            elapsed_ms(env, "sh", "-c", "echo $$ >> log; git add -A; git commit -qm Next", cwd=project)
            return elapsed_ms(env, *argv, cwd=project)

        run, script = medians(
            30,
            partial(from_a_new_base, HCTL, "run", "Add a file"),
            partial(from_a_new_base, "sh", "-c", BY_HAND, HCTL),
        )
    yield Figure(
        "A trivial run, to a shell script", run / script, "x", f"{run:.0f} ms to {script:.0f} ms", at_most=3
    )


def measure_idle(folder: Path) -> Iterator[Figure]:
    """Measure the memory and CPU of a daemon that is idle after one run."""
    with scratch_daemon(folder) as (env, daemon):
        # Idle after real work, not fresh from its start.
        elapsed_ms(env, HCTL, "run", "Add a file", cwd=make_project(folder, env))
        before_s = sum(daemon.cpu_times()[:2])
        time.sleep(IDLE_S)
        share = (sum(daemon.cpu_times()[:2]) - before_s) / IDLE_S
        yield Figure("Idle daemon, resident memory", daemon.memory_info().rss / 1e6, " MB", at_most=60)
        # Rounded, since a difference of floats can put exactly three ticks over the target.
        yield Figure(
            "Idle daemon, share of a core", round(share * 100, 6), "%", f"over {IDLE_S} s", at_most=0.1
        )
