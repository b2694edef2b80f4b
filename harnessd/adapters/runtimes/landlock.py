"""The back end that needs nothing installed: Landlock, with which a Linux process gives up rights to files.

It can only allow a folder with all that is in it, so a folder that holds something hidden is allowed entry by entry.
It filters TCP by port and not by address, so closing the network would also stop every test that starts a server.
The network is therefore left open.
"""

import ctypes
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from harness_protocol.projects import RuntimeUsed
from harnessd.adapters.runtimes import entering
from harnessd.adapters.runtimes.availability import Unavailable
from harnessd.config.settings import RuntimeConfig
from harnessd.execution.children import Launch, Meter
from harnessd.execution.runtimes import Runtime
from harnessd.execution.sandbox.policy import Network, SandboxPolicy

_CREATE_RULESET = 444
_ASK_FOR_VERSION = 1

# The kernel's bits for rights to files. Bits 4 to 12 are for making and removing entries of a folder.
_EXECUTE = 1 << 0
_WRITE_FILE = 1 << 1
_READ_FILE = 1 << 2
_LIST_FOLDER = 1 << 3
_MAKE_DEVICES = 1 << 6 | 1 << 11
_TRUNCATE = 1 << 14
_CONTROL_DEVICE = 1 << 15
_CONNECT_TO_SOCKET = 1 << 16
_READING = _EXECUTE | _READ_FILE | _LIST_FOLDER | _CONNECT_TO_SOCKET
# All that a rule may grant on something that is no folder.
_ON_A_FILE = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _CONTROL_DEVICE | _CONNECT_TO_SOCKET
_ABSTRACT_SOCKETS_AND_SIGNALS = 0b11

# Version 1 forbids every move of a file to another folder, which builds cannot do without.
_OLDEST_VERSION = 2
_TRUNCATE_VERSION = 3
_SCOPES_VERSION = 6
_SOCKETS_VERSION = 9
# How many bits of rights a kernel knows, from each version of the interface on.
_KNOWN_BITS = {_SOCKETS_VERSION: 17, 5: 16, _TRUNCATE_VERSION: 15, _OLDEST_VERSION: 14}

_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts", "shm")
_FIX = "Use Linux 5.19 or later, with `landlock` among its security modules."


@dataclass(frozen=True)
class Landlock:
    """The `Isolation` of Landlock, in one `version` of the kernel's interface."""

    version: int
    networks: Sequence[Network] = ("open",)
    has_private_tmp: bool = False

    @property
    def system_paths(self) -> list[Path]:
        # Landlock itself keeps a child from the variables, memory and files of other processes under /proc.
        return [Path(path) for path in (*entering.LINUX_SYSTEM, "/proc", "/sys", "/run/systemd/resolve")]

    @property
    def has_open_sockets(self) -> bool:
        return self.version < _SOCKETS_VERSION

    @property
    def lacks(self) -> list[str]:
        """What stays open, each in words that can follow "It leaves open"."""
        gaps = [
            "the network",
            "the names, modes and times of your files",
            "your terminals, shared memory and list of processes",
        ]
        if self.has_open_sockets:
            gaps.append(
                "Unix sockets, such as those of Docker, tmux and D-Bus, which can run commands unconfined"
            )
        if self.version < _SCOPES_VERSION:
            gaps.append("signals to your processes")
        if self.version < _TRUNCATE_VERSION:
            gaps.append("emptying your files")
        return gaps

    def enclose(self, launch: Launch, policy: SandboxPolicy) -> Launch:
        bits = next(bits for since, bits in _KNOWN_BITS.items() if self.version >= since)
        handled = (1 << bits) - 1
        writing = handled & ~_MAKE_DEVICES
        hidden = [*policy.hidden, *policy.substitutes]
        # Node, Bun and pytest list every folder above their own.
        rules = [("/", _LIST_FOLDER)]
        for paths, rights in (
            (policy.readable, _READING),
            ([*policy.writable, *(Path("/dev", name) for name in _DEVICES)], writing),
        ):
            for path in paths:
                for part in _around_hidden(path.resolve(), hidden):
                    mask = handled if part.is_dir() else handled & _ON_A_FILE
                    rules.append((str(part), rights & mask))
        scopes = _ABSTRACT_SOCKETS_AND_SIGNALS if self.version >= _SCOPES_VERSION else 0
        argv = entering.command_for(launch, policy, landlock=(handled, scopes, rules))
        return replace(launch, argv=argv, env={})

    def correct_meter(self, meter: Meter, policy: SandboxPolicy) -> None:
        """Do nothing: the child is the supervisor's descendant, so its figures are right."""


def open_back_end(config: RuntimeConfig) -> Runtime:
    """See that this kernel's Landlock works. Raises Unavailable."""
    version = kernel_version()
    if version < _OLDEST_VERSION:
        raise Unavailable("this kernel has no Landlock, or too old a one.", _FIX)
    isolation = Landlock(version)
    entering.prove(isolation, _FIX)
    used = RuntimeUsed(name="sandbox", assurance="isolated", backend="landlock", lacks=isolation.lacks)
    return Runtime(used, config, isolation)


def kernel_version() -> int:
    """Return the version of the kernel's Landlock interface, or a number below 1 if it has none."""
    if sys.platform != "linux":
        return 0
    arguments = map(ctypes.c_long, (_CREATE_RULESET, 0, 0, _ASK_FOR_VERSION))
    return int(ctypes.CDLL(None).syscall(*arguments))


def _around_hidden(path: Path, hidden: Sequence[Path]) -> Iterator[Path]:
    """Yield a path or, if something below it is hidden, the largest parts of it that hold nothing hidden."""
    if path in hidden:
        return
    below = [secret for secret in hidden if secret.is_relative_to(path)]
    if not below:
        yield path
        return
    with suppress(OSError):
        for name in os.listdir(path):
            # A rule on a link would open whatever it leads to.
            if not os.path.islink(path / name):
                yield from _around_hidden(path / name, below)
