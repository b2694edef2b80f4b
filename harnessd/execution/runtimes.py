"""Where a child runs: as a plain process, in a sandbox or in a container.

A runtime that confines implements `Isolation`, in adapters/runtimes. docs/architecture.md says how to add one.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, Protocol

from harness_protocol.paths import make_private_folder
from harness_protocol.projects import RuntimeUsed
from harnessd.config.settings import RuntimeConfig
from harnessd.execution.children import Launch, Meter
from harnessd.execution.sandbox.policy import Network, SandboxPolicy

# Who a runtime is for. A `person` runs checks in their own work tree, which only their own choice confines.
Role = Literal["agents", "checks", "person"]

# A confined child makes this file in its scratch folder. Without it, the runtime failed, not the command.
STARTED = "started"


class Isolation(Protocol):
    """A back end that confines a child. Its methods do blocking I/O."""

    @property
    def networks(self) -> Sequence[Network]:
        """The kinds of network that it can give. Where it lacks the one that is wanted, the network is open."""
        ...

    @property
    def system_paths(self) -> Sequence[Path] | None:
        """What a child must read to run this machine's programs. None if it runs those of an image."""
        ...

    @property
    def has_private_tmp(self) -> bool:
        """Whether /tmp is the child's own. Otherwise it cannot use /tmp, and TMPDIR names another folder."""
        ...

    @property
    def has_open_sockets(self) -> bool:
        """Whether a child can connect to the user's Unix sockets."""
        ...

    def enclose(self, launch: Launch, policy: SandboxPolicy) -> Launch:
        """Return the command that runs `launch` under a policy."""
        ...

    def correct_meter(self, meter: Meter, policy: SandboxPolicy) -> None:
        """Replace the supervisor's figures, if they were not the child's."""
        ...


@dataclass(frozen=True)
class Runtime:
    """A runtime that has been tried, and is ready for use."""

    used: RuntimeUsed  # what evidence says of it
    config: RuntimeConfig
    isolation: Isolation | None = None  # None for a plain process
    hidden: Sequence[Path] = ()  # the daemon's own folders, which no confined child sees
    # `sandbox` and `container` are stricter than `auto`: only named variables pass, and checks get no registry.
    is_strict: bool = False

    def make_scratch_folder(self, private_home: Path) -> "TemporaryDirectory[str]":
        """Make a temporary folder that a child can be given. Does blocking I/O."""
        # /tmp has a short path that needs no quoting. But on macOS a container engine runs in a virtual
        # machine, and Colima's shares only the home folder.
        parent = Path("/tmp")
        if self.used.image:
            parent = private_home.parent
            make_private_folder(parent)
        return TemporaryDirectory(prefix="harness-", dir=parent, ignore_cleanup_errors=True)


# Tries a runtime, and returns it ready for a role. It does blocking I/O, and raises an error if it is unavailable.
RuntimeOpener = Callable[[Role, RuntimeConfig, Mapping[str, str]], Runtime]
