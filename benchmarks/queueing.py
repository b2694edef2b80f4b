"""What a queue of 1,000 runs costs: to accept, to list, and to start the daemon with."""

import subprocess
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks.daemon import HCTL, elapsed_ms, scratch_daemon
from benchmarks.figures import Figure, medians

MANY = 1000
FEW = 10
# The first run holds the one slot for good, so that the others only wait.
SETTINGS = """
agent = "idle"
agents.idle.command = ["sleep", "3600"]
checks.tests.run = ["true"]
"""


class _Queue:
    """A daemon of its own, with some runs that wait behind one that works."""

    def __init__(self, stack: ExitStack, folder: Path, count: int) -> None:
        self._project = folder / "project"
        self._project.mkdir(parents=True)
        (folder / "state").mkdir(mode=0o700)
        (folder / "state/config.toml").write_text('slots = 1\nembedder = "none"\n')
        self._env, _ = stack.enter_context(scratch_daemon(folder))
        (self._project / "harness.toml").write_text(SETTINGS)
        script = "git init -qb main && git add -A && git commit -qm Start"
        subprocess.run(script, shell=True, cwd=self._project, env=self._env, check=True)
        self.hctl_ms("run", "Hold the slot", "--detach")
        batch = folder / "batch.md"
        # Every fourth is nested, and so waits for its parent and not for a slot.
        batch.write_text("".join(f"{'  ' * (number % 4 == 3)}- Task {number}\n" for number in range(count)))
        self.accepted_ms = self.hctl_ms("run", "--batch", str(batch))

    def hctl_ms(self, *args: str) -> float:
        return elapsed_ms(self._env, HCTL, *args, cwd=self._project)

    def restart_ms(self) -> float:
        self.hctl_ms("daemon", "stop")
        return self.hctl_ms("ls")


def measure(folder: Path) -> Iterator[Figure]:
    """Time the same commands against a long queue and a short one, in turn."""
    with ExitStack() as stack:
        long = _Queue(stack, folder / "long", MANY)
        short = _Queue(stack, folder / "short", FEW)
        yield Figure("Accepting a batch of 1,000", long.accepted_ms / 1000, " s")
        for command in ("ls", "inbox"):
            many, few = medians(30, partial(long.hctl_ms, command), partial(short.hctl_ms, command))
            detail = f"{many:.0f} ms to {few:.0f} ms"
            yield Figure(
                f"`hctl {command}` with 1,000 queued runs, to ten", many / few, "x", detail, at_most=2
            )
        many, few = medians(5, long.restart_ms, short.restart_ms)
        yield Figure(
            "A restart with 1,000 queued runs, to ten", many / few, "x", f"{many:.0f} ms to {few:.0f} ms"
        )
