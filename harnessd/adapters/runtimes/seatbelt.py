"""The back end on macOS: Seatbelt, through the library nono, whose makers test its profile there. We have not run it.

nono can close the network only together with the loopback servers that tests start, so the network is left open.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from harness_protocol.projects import RuntimeUsed
from harnessd.adapters.runtimes import entering
from harnessd.config.settings import RuntimeConfig
from harnessd.execution.children import Launch, Meter
from harnessd.execution.runtimes import Runtime
from harnessd.execution.sandbox.policy import Network, SandboxPolicy

_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/opt", "/etc", "/dev", "/Applications", "/nix/store", "/run/current-system"),
    # Not all of /System, under whose Volumes lies the user's data.
    *("/System/Library", "/System/Cryptexes", "/System/Volumes/Preboot/Cryptexes"),
    *("/Library/Apple", "/Library/Developer", "/Library/Frameworks", "/Library/Java", "/Library/Preferences"),
    *("/Library/Fonts", "/Library/Perl", "/Library/Python", "/Library/Ruby"),
    *("/var/db/timezone", "/var/db/dyld", "/var/db/xcode_select_link", "/var/select", "/var/run/resolv.conf"),
)
_DEVICES = ("/dev/null", "/dev/zero", "/dev/tty", "/dev/ptmx", "/dev/dtracehelper", "/dev/fd")
_RULES = (
    # Programs look at the folders above their own, and at links such as /tmp and /var on the way.
    "(allow file-read-metadata)",
    # Python's multiprocessing, and tests that open a terminal of their own.
    "(allow ipc-posix-sem*)",
    "(allow ipc-posix-shm*)",
    '(allow file-read* file-write* (regex #"^/dev/ttys[0-9]+$"))',
)
_LACKS = (
    "the network",
    "Unix sockets and system services, some of which can run commands unconfined",
    "the sizes and times of your files",
    "your terminals and shared memory",
    "memory and the number of processes",
)
_FIX = "Install harnessd again, so that it has the package nono-py, and start the daemon outside any other sandbox."


@dataclass(frozen=True)
class Seatbelt:
    """The `Isolation` of Seatbelt."""

    networks: Sequence[Network] = ("open",)
    has_private_tmp: bool = False
    has_open_sockets: bool = True

    @property
    def system_paths(self) -> list[Path]:
        return [Path(path) for path in _SYSTEM]

    def enclose(self, launch: Launch, policy: SandboxPolicy) -> Launch:
        readable = [str(path) for path in policy.readable]
        writable = [*map(str, policy.writable), *_DEVICES]
        steps = (readable, writable, [*_RULES, *nesting_rules(policy)])
        return replace(
            launch, argv=entering.command_for(launch, policy, needs_packages=True, nono=steps), env={}
        )

    def correct_meter(self, meter: Meter, policy: SandboxPolicy) -> None:
        """Do nothing: the child is the supervisor's descendant, so its figures are right."""


def open_back_end(config: RuntimeConfig) -> Runtime:
    """See that Seatbelt works here. Raises Unavailable."""
    isolation = Seatbelt()
    entering.prove(isolation, _FIX)
    used = RuntimeUsed(name="sandbox", assurance="isolated", backend="seatbelt", lacks=list(_LACKS))
    return Runtime(used, config, isolation)


def nesting_rules(policy: SandboxPolicy) -> list[str]:
    """Write the rules by which an inner path overrides an outer one. In a profile, the last rule that matches wins."""
    hidden = [*policy.hidden, *policy.substitutes]
    rules = []
    for path in sorted(
        {*policy.readable, *policy.writable, *hidden}, key=lambda path: (len(path.parts), path)
    ):
        where = f"(subpath {json.dumps(str(path), ensure_ascii=False)})"
        if path in hidden:
            if policy.can_read(path.parent):
                rules.append(f"(deny file-read* file-write* {where})")
                rules.append(f"(allow file-read-metadata {where})")
        elif path in policy.writable:
            rules.append(f"(allow file-read* file-write* {where})")
        else:
            rules.append(f"(allow file-read* {where})")
            if policy.can_write(path.parent):
                rules.append(f"(deny file-write* {where})")
    return rules
