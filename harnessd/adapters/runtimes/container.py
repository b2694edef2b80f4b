"""The `container` runtime: Docker or Podman makes a container for each child, from an image that is already here."""

import csv
import io
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from harness_protocol.projects import RuntimeUsed
from harnessd.adapters.runtimes import mounts
from harnessd.adapters.runtimes.availability import Unavailable, try_program
from harnessd.adapters.runtimes.mounts import Mount
from harnessd.config.settings import RuntimeConfig
from harnessd.execution.children import Launch, Meter
from harnessd.execution.environment import SHIM
from harnessd.execution.runtimes import STARTED, Role, Runtime
from harnessd.execution.sandbox.policy import Network, SandboxPolicy

# The engine, not the supervisor, is the parent of what is in a container, so the child measures itself.
_SCRIPT = f"""s=$1; shift; . "$s/env"; : > "$s/env"; : > "$s/{STARTED}" || exit
"$@"; status=$?
{{ times; cat /sys/fs/cgroup/memory.peak /sys/fs/cgroup/memory/memory.max_usage_in_bytes; }} > "$s/used" 2>&1
exit $status"""
_CONFINEMENT_OPTIONS = (
    *("--rm", "--interactive", "--pull=never", "--cap-drop=ALL", "--security-opt=no-new-privileges"),
    *("--read-only", "--tmpfs=/tmp:exec,mode=1777"),
)
# These describe this machine's programs, so the image's own values stay.
_IMAGE_VARIABLES = ("PATH", "SHELL", "VIRTUAL_ENV", "JAVA_HOME", "GOROOT", "RUSTUP_HOME", "PYENV_ROOT")


@dataclass(frozen=True)
class Container:
    """The `Isolation` of one engine and one image."""

    engine: Sequence[str]
    options: Sequence[str]
    digest: str  # of the image
    env: Mapping[str, str]  # for the engine itself, and not for the child
    networks: Sequence[Network] = ("open", "none")
    system_paths: None = None
    has_private_tmp: bool = True
    has_open_sockets: bool = False

    def enclose(self, launch: Launch, policy: SandboxPolicy) -> Launch:
        # In a file, since arguments and the engine's records can be read by others.
        exports = (
            f"export {name}={shlex.quote(value)}\n"
            for name, value in launch.env.items()
            if name.isascii() and name.isidentifier() and name not in _IMAGE_VARIABLES
        )
        (policy.scratch / "env").write_bytes(os.fsencode("".join(exports)))
        name = policy.scratch.name
        network = "host" if policy.network == "open" else "none"
        argv = [
            *(*self.engine, "run", *_CONFINEMENT_OPTIONS, f"--name={name}", f"--workdir={launch.cwd}"),
            f"--network={network}",
            *(_mount_option(_within_reach(mount, policy)) for mount in mounts.for_policy(policy)),
            *(*self.options, "--entrypoint=/bin/sh", self.digest),
            *("-c", _SCRIPT, "sh", str(policy.scratch), *launch.argv),
        ]
        return replace(
            launch, argv=argv, env=self.env, cleanup=[*self.engine, "rm", "--force", name], limits=None
        )

    def correct_meter(self, meter: Meter, policy: SandboxPolicy) -> None:
        """Take the figures that the script in the container wrote."""
        text = ""
        # The child could have put anything there.
        with suppress(OSError):
            descriptor = os.open(policy.scratch / "used", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            with open(descriptor, errors="replace") as file:
                text = file.read(1000)
        times = re.findall(r"(\d+)m ?(\d+(?:\.\d+)?)s", text)
        peak = re.search(r"(?m)^\d{1,18}$", text)
        meter.cpu_s = None
        if times:
            meter.cpu_s = round(sum(60 * int(minutes) + float(seconds) for minutes, seconds in times), 3)
        meter.peak_memory_bytes = int(peak[0]) if peak else None


def open_runtime(role: Role, config: RuntimeConfig, env: Mapping[str, str]) -> Runtime:
    """Find the engine, and pin the role's image by its digest. Raises Unavailable."""
    image = config.image
    if role == "agents" and config.agent_image:
        image = config.agent_image
    assert image, "config refuses a container without an image"
    engine = _find_engine(config, env)
    fix = f"Start {os.path.basename(engine[0])} if it is not running, and pull or build the image {image}."
    image_id = try_program([*engine, "image", "inspect", "--format={{.Id}}", "--", image], env, fix)
    digest = f"sha256:{image_id.removeprefix('sha256:')}"
    # Files in the checkout must stay the user's.
    options = [f"--user={os.getuid()}:{os.getgid()}"]
    if "podman" in try_program([*engine, "--version"], env, fix).lower():
        options.append("--stop-timeout=0")
        if os.getuid() != 0:
            options.append("--userns=keep-id")
    if config.max_memory_mb:
        options.append(f"--memory={config.max_memory_mb}m")
    if config.max_processes:
        options.append(f"--pids-limit={config.max_processes}")
    used = RuntimeUsed(name="container", assurance="isolated_and_pinned", image=image, digest=digest)
    container = Container(engine, [*options, *config.engine_options], digest, env)
    return Runtime(used, config, container, is_strict=True)


def _find_engine(config: RuntimeConfig, env: Mapping[str, str]) -> list[str]:
    """Return the command of the engine that the settings name, or else of Podman or Docker."""
    path = env.get("PATH", os.defpath)
    candidates = config.engine[:1] or ["podman", "docker"]
    for program in candidates:
        located = shutil.which(program, path=path)
        if located:
            return [located, *config.engine[1:]]
    raise Unavailable(f"there is no {' or '.join(candidates)} on your PATH.", "Install it.")


def _within_reach(mount: Mount, policy: SandboxPolicy) -> Mount:
    """Give a mount a source that the engine can use, even from a virtual machine that shares few folders."""
    if mount.source is None:
        # Not a tmpfs, which Podman fills with what it covers.
        return Mount(mount.target, Path(tempfile.mkdtemp(dir=policy.scratch)), is_writable=True)
    if mount.source != SHIM:
        return mount
    return Mount(mount.target, Path(shutil.copytree(SHIM, policy.scratch / "python-shim")))


def _mount_option(mount: Mount) -> str:
    """Write a `--mount` option, whose value is a line of CSV."""
    fields = ["type=bind", f"source={mount.source}", f"target={mount.target}"]
    if not mount.is_writable:
        fields.append("readonly")
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(fields)
    return f"--mount={line.getvalue()}"
