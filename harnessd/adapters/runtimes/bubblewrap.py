"""The strongest back end of the sandbox: bubblewrap, in whose namespaces nothing exists but what the policy names."""

import os
import pwd
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from harness_protocol.projects import RuntimeUsed
from harnessd.adapters.runtimes import entering, mounts
from harnessd.adapters.runtimes.availability import Unavailable
from harnessd.config import hosts
from harnessd.config.settings import RuntimeConfig
from harnessd.execution.children import Launch, Meter
from harnessd.execution.runtimes import Role, Runtime
from harnessd.execution.sandbox.policy import Network, SandboxPolicy
from harnessd.execution.sandbox.proxy import HANDOVER_SOCKET

_CONFINEMENT_OPTIONS = ("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL")
INSTALL = "Install bubblewrap, as with `sudo apt install bubblewrap`."
_ALLOW_NAMESPACES = (
    "Allow bubblewrap to make user namespaces. On Ubuntu 24.04, install `apparmor-profiles`, and load "
    "its `bwrap-userns-restrict`."
)


@dataclass(frozen=True)
class Bubblewrap:
    """The `Isolation` of bubblewrap, whose path is `program`."""

    program: str
    networks: Sequence[Network] = ("open", "hosts")
    has_private_tmp: bool = True
    has_open_sockets: bool = False

    @property
    def system_paths(self) -> list[Path]:
        return [*map(Path, entering.LINUX_SYSTEM), *entering.python_paths()]

    def enclose(self, launch: Launch, policy: SandboxPolicy) -> Launch:
        argv = [self.program, *_CONFINEMENT_OPTIONS, "--proc", "/proc", "--dev", "/dev"]
        if policy.network == "open":
            argv.append("--share-net")
        policy = replace(policy, substitutes={**policy.substitutes, **_passwd_with_home(policy)})
        masks = []
        for mount in mounts.for_policy(policy, _temporary_mounts(policy)):
            if mount.source is None:
                argv += ["--tmpfs", str(mount.target)]
                masks.append(mount.target)
            elif str(mount.source) == os.devnull:
                argv += ["--dev-bind", os.devnull, str(mount.target)]
            else:
                argv += ["--bind" if mount.is_writable else "--ro-bind", str(mount.source), str(mount.target)]
        # Last, since mount points are made in them.
        for folder in (*masks, "/"):
            argv += ["--remount-ro", str(folder)]
        steps = {}
        if policy.network == "hosts":
            steps["proxy"] = (str(policy.scratch / HANDOVER_SOCKET), hosts.local_ports(policy.hosts))
        argv += [
            "--chdir",
            str(launch.cwd),
            *entering.command_for(launch, policy, needs_packages=False, **steps),
        ]
        return replace(launch, argv=argv, env={})

    def correct_meter(self, meter: Meter, policy: SandboxPolicy) -> None:
        """Do nothing: the child is the supervisor's descendant, so its figures are right."""


def open_runtime(role: Role, config: RuntimeConfig, env: Mapping[str, str]) -> Runtime:
    """Open the `sandbox` runtime, which is bubblewrap with the strict rules. Raises Unavailable."""
    return replace(open_back_end(config, env), is_strict=True)


def open_back_end(config: RuntimeConfig, env: Mapping[str, str]) -> Runtime:
    """Find bubblewrap, and see that it works here. Raises Unavailable."""
    program = shutil.which("bwrap", path=env.get("PATH", os.defpath))
    if not program:
        raise Unavailable("bubblewrap's `bwrap` is not on your PATH.", INSTALL)
    isolation = Bubblewrap(os.path.abspath(program))
    entering.prove(isolation, _ALLOW_NAMESPACES)
    return Runtime(RuntimeUsed(name="sandbox", assurance="isolated", backend="bubblewrap"), config, isolation)


def _temporary_mounts(policy: SandboxPolicy) -> list[mounts.Mount]:
    """Put the child's temporary folders in its scratch folder. In memory, they would escape its limit."""
    found = [mounts.Mount(Path("/tmp"), policy.temporary, is_writable=True)]
    for target, name in (("/var/tmp", "var-tmp"), ("/dev/shm", "shm")):
        (policy.scratch / name).mkdir()
        found.append(mounts.Mount(Path(target), policy.scratch / name, is_writable=True))
    return found


def _passwd_with_home(policy: SandboxPolicy) -> dict[Path, Path]:
    """Substitute an /etc/passwd that names the child's own home, since Java and ssh ignore HOME."""
    passwd = Path("/etc/passwd")
    with suppress(KeyError, OSError):
        user = pwd.getpwuid(os.getuid())
        if not set(str(policy.home)) & {":", "\n"}:
            line = f"{user.pw_name}:x:{user.pw_uid}:{user.pw_gid}::{policy.home}:{user.pw_shell}\n"
            (policy.scratch / "passwd").write_bytes(os.fsencode(line) + passwd.read_bytes())
            return {passwd.resolve(): policy.scratch / "passwd"}
    return {}
