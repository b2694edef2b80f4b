"""What the sandbox's back ends share: starting a child through enter.py, and proving that they confine it."""

import marshal
import os
import shlex
import sys
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from harnessd.adapters.runtimes.availability import Unavailable, try_program
from harnessd.execution.children import Launch
from harnessd.execution.runtimes import STARTED, Isolation
from harnessd.execution.sandbox.policy import SandboxPolicy

SCRIPT = Path(__file__).resolve().with_name("enter.py")
PYTHON = Path(sys.executable).resolve()

LINUX_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt", "/snap"),
    *("/nix/store", "/run/current-system", "/gnu/store", "/home/linuxbrew/.linuxbrew"),
    # Links in /etc lead to these.
    *("/etc/resolv.conf", "/var/lib/ca-certificates", "/var/cache/fontconfig"),
    # Runtimes size their pools and heaps by these.
    *("/sys/devices/system", "/sys/fs/cgroup", "/sys/kernel/mm"),
)


def command_for(
    launch: Launch, policy: SandboxPolicy, *, needs_packages: bool = False, **steps: object
) -> list[str]:
    """Write the orders for enter.py, with a back end's own `steps`, and return the command that runs it."""
    orders = {
        "argv": list(launch.argv),
        "env": dict(launch.env),
        "started": str(policy.scratch / STARTED),
        **steps,
    }
    file = policy.scratch / "orders"
    file.write_bytes(marshal.dumps(orders))
    if needs_packages:
        return [sys.executable, "-I", str(SCRIPT), str(file)]
    return [str(PYTHON), "-I", "-S", str(SCRIPT), str(file)]


def python_paths() -> list[Path]:
    """List what enter.py needs in order to run inside a sandbox."""
    prefix = Path(sys.base_prefix)
    return [PYTHON, SCRIPT, prefix / "lib", prefix / "lib64"]


@cache
def prove(isolation: Isolation, fix: str) -> None:
    """See that a back end lets a command write its own folder, and neither read nor write another.

    Raises Unavailable, with `fix`. Does blocking I/O. Only success is remembered.
    """
    with tempfile.TemporaryDirectory(prefix="harness-", dir="/tmp") as name:
        folder = Path(name).resolve()
        scratch = folder / "inside"
        outside = folder / "outside"
        (scratch / "tmp").mkdir(parents=True)
        outside.write_text("leaked")
        policy = SandboxPolicy(
            readable=_existing(isolation.system_paths or ()),
            writable=[scratch],
            hidden=[],
            network="none" if "hosts" in isolation.networks else "open",
            home=scratch,
            scratch=scratch,
        )
        path = shlex.quote(str(outside))
        script = f"cat {path}; (echo changed > {path}); echo confined > own && cat own"
        launch = isolation.enclose(Launch(["/bin/sh", "-c", script], scratch, {"PATH": os.defpath}), policy)
        if (
            try_program(launch.argv, launch.env, fix, cwd=scratch) != "confined"
            or outside.read_text() != "leaked"
        ):
            raise Unavailable("it did not confine a test command.", fix)


def _existing(paths: Sequence[Path]) -> list[Path]:
    return [path for path in paths if os.path.exists(path)]
