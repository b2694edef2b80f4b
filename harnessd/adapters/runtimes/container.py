"""Docker or Podman: a new container for each child, from an image that is already on this machine."""

import csv
import io
import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from harnessd.adapters.runtimes.probes import Unavailable, ask
from harnessd.config.settings import RuntimeConfig
from harnessd.execution.children import Launch, Meter
from harnessd.execution.environment import SHIM
from harnessd.execution.runtimes import STARTED, Mount, View

# The engine, not the supervisor, is the parent of what is in a container, so the child measures itself.
_SCRIPT = f"""s=$1; shift; . "$s/env"; : > "$s/env"; : > "$s/{STARTED}" || exit
"$@"; status=$?
{{ times; cat /sys/fs/cgroup/memory.peak /sys/fs/cgroup/memory/memory.max_usage_in_bytes; }} > "$s/used" 2>&1
exit $status"""
_WALLS = (
    *("--rm", "--interactive", "--pull=never", "--cap-drop=ALL", "--security-opt=no-new-privileges"),
    *("--read-only", "--tmpfs=/tmp:exec,mode=1777"),
)
_THE_IMAGES_OWN = ("PATH", "SHELL", "VIRTUAL_ENV", "JAVA_HOME", "GOROOT", "RUSTUP_HOME", "PYENV_ROOT")


@dataclass(frozen=True)
class Container:
    """`env` is for the engine itself."""

    engine: Sequence[str]
    options: Sequence[str]
    digest: str
    env: Mapping[str, str]

    def tools(self, launch: Launch, home: Path) -> list[Path]:
        return []

    def enclose(self, launch: Launch, view: View) -> Launch:
        # In a file, since arguments and the engine's records can be read by others.
        exports = (
            f"export {name}={shlex.quote(value)}\n"
            for name, value in launch.env.items()
            if name.isascii() and name.isidentifier() and name not in _THE_IMAGES_OWN
        )
        (view.scratch / "env").write_bytes(os.fsencode("".join(exports)))
        name = view.scratch.name
        argv = [
            *(*self.engine, "run", *_WALLS, f"--name={name}", f"--workdir={launch.cwd}"),
            f"--network={'host' if view.has_network else 'none'}",
            *(_mount_option(_within_reach(mount, view)) for mount in view.mounts),
            *(*self.options, "--entrypoint=/bin/sh", self.digest),
            *("-c", _SCRIPT, "sh", str(view.scratch), *launch.argv),
        ]
        return Launch(argv, launch.cwd, self.env, launch.run, cleanup=[*self.engine, "rm", "--force", name])

    def correct_meter(self, meter: Meter, view: View) -> None:
        text = ""
        # The child could have put anything there.
        with suppress(OSError):
            descriptor = os.open(view.scratch / "used", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            with open(descriptor, errors="replace") as file:
                text = file.read(1000)
        times = re.findall(r"(\d+)m ?(\d+(?:\.\d+)?)s", text)
        peak = re.search(r"(?m)^\d{1,18}$", text)
        meter.cpu_s = round(sum(60 * int(m) + float(s) for m, s in times), 3) if times else None
        meter.peak_memory_bytes = int(peak[0]) if peak else None


def find(config: RuntimeConfig, image: str, env: Mapping[str, str]) -> Container:
    path = env.get("PATH", os.defpath)
    program, *flags = config.engine or ["podman" if shutil.which("podman", path=path) else "docker"]
    if not (located := shutil.which(program, path=path)):
        wanted = program if config.engine else "podman or docker"
        raise Unavailable(f"there is no {wanted} on your PATH.", "Install it.")
    engine = [located, *flags]
    fix = f"Start {program} if it is not running, and pull or build the image {image}."
    image_id = ask([*engine, "image", "inspect", "--format={{.Id}}", "--", image], env, fix)
    # Files in the checkout must stay the user's.
    owner = [f"--user={os.getuid()}:{os.getgid()}"]
    if "podman" in ask([*engine, "--version"], env, fix).lower():
        owner += ["--stop-timeout=0", *(["--userns=keep-id"] if os.getuid() else [])]
    return Container(
        engine, [*owner, *config.engine_options], f"sha256:{image_id.removeprefix('sha256:')}", env
    )


def _within_reach(mount: Mount, view: View) -> Mount:
    """We may be installed in a folder that the engine's virtual machine does not share, such as /opt."""
    if mount.source != SHIM:
        return mount
    return Mount(mount.target, Path(shutil.copytree(SHIM, view.scratch / "python-shim")))


def _mount_option(mount: Mount) -> str:
    fields = ["type=bind", f"source={mount.source}", f"target={mount.target}"]
    fields += [] if mount.is_writable else ["readonly"]
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(fields)
    return f"--mount={line.getvalue()}"
