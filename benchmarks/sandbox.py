"""What the sandbox adds to a real project's checks, beside the same checks under `process`."""

import json
import statistics
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from benchmarks.daemon import HCTL, elapsed_ms, scratch_daemon
from benchmarks.figures import Figure

ROUNDS = 5
_AGENT = "touch benchmarked"


@dataclass
class Rival:
    """A daemon with one runtime, and a finished run in its own clone of the project."""

    name: str
    env: dict[str, str]
    daemon: psutil.Process
    clone: Path
    wall_s: list[float] = field(default_factory=list)
    cpu_s: list[float] = field(default_factory=list)
    suite_s: list[float] = field(default_factory=list)  # the checks alone, as their evidence has it

    def verify(self, run_id: str) -> None:
        """Time the run's `setup` and checks in a clean checkout. The daemon's own work for them counts too."""
        cpu_before_s = self._cpu_so_far_s()
        self.wall_s.append(elapsed_ms(self.env, HCTL, "verify", run_id, cwd=self.clone) / 1000)
        self.cpu_s.append(self._cpu_so_far_s() - cpu_before_s)
        run = json.loads(
            subprocess.check_output([HCTL, "show", "--json", run_id], env=self.env, cwd=self.clone)
        )
        self.suite_s.append(sum(result["duration_s"] for result in run["evidence"]))

    def _cpu_so_far_s(self) -> float:
        times = self.daemon.cpu_times()
        return times.user + times.system + times.children_user + times.children_system


def measure(folder: Path, project: Path) -> Iterator[Figure]:
    """Time the checks of a repository in each sandbox that this machine has, and with none."""
    with ExitStack() as stack:
        rivals: dict[str, Rival] = {}
        for name in ("process", "default", "no-bubblewrap"):
            (folder / name).mkdir()
            env, daemon = stack.enter_context(scratch_daemon(folder / name))
            if name == "process":
                (folder / name / "state/config.toml").write_text('[runtime]\nchecks = "process"\n')
            elif name == "no-bubblewrap":
                env["PATH"] = _path_without_bubblewrap(env["PATH"], folder / name)
            clone = folder / name / "project"
            run_id, runtime = _first_run(project, clone, env)
            if all(rival.name != runtime for rival in rivals.values()):
                rivals[run_id] = Rival(runtime, env, daemon, clone)
        turns = list(rivals.items())
        for _ in range(ROUNDS):
            for run_id, rival in turns:
                rival.verify(run_id)
            turns.append(turns.pop(0))
    plain, *confined = rivals.values()
    for rival in confined:
        title = f"The checks of {project.name} under {rival.name}, to `process`"
        yield _ratio(f"{title}: the suite alone", rival.suite_s, plain.suite_s)
        yield _ratio(f"{title}: with `setup`, wall time", rival.wall_s, plain.wall_s)
        yield _ratio(f"{title}: with `setup`, CPU time", rival.cpu_s, plain.cpu_s)


def _first_run(project: Path, clone: Path, env: dict[str, str]) -> tuple[str, str]:
    """Take a new clone through a run, which fills its caches. Return the run's id and its checks' runtime."""
    subprocess.run(["git", "clone", "--quiet", project, clone], env=env, check=True)
    elapsed_ms(env, HCTL, "init", "--replace", "--no-trial", "--agent-command", _AGENT, cwd=clone)
    elapsed_ms(env, "sh", "-c", "git add -A && git commit -qm Configure", cwd=clone)
    run = json.loads(subprocess.check_output([HCTL, "run", "--json", "Add a file"], env=env, cwd=clone))
    runtime = run["evidence"][0]["runtime"]
    return run["id"], runtime.get("backend") or runtime["name"]


def _path_without_bubblewrap(path: str, folder: Path) -> str:
    """Return a PATH in which each folder that holds `bwrap` is replaced by links to its other programs."""
    entries = path.split(":")
    for index, entry in enumerate(entries):
        if Path(entry, "bwrap").exists():
            links = folder / f"programs-{index}"
            links.mkdir()
            for program in Path(entry).iterdir():
                if program.name != "bwrap":
                    (links / program.name).symlink_to(program)
            entries[index] = str(links)
    return ":".join(entries)


def _ratio(measure: str, confined_s: list[float], plain_s: list[float]) -> Figure:
    """Compare within each round, so that a change in the machine's load affects both alike."""
    ratios = sorted(one / other for one, other in zip(confined_s, plain_s, strict=True))
    times = f"{statistics.median(confined_s):.1f} s to {statistics.median(plain_s):.1f} s"
    detail = f"{times}; rounds from {ratios[0]:.2f}x to {ratios[-1]:.2f}x"
    return Figure(measure, statistics.median(ratios), "x", detail, at_most=1.1)
