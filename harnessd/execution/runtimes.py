"""Where a child runs: as a plain process, in a sandbox or in a container.

A runtime that isolates implements `Isolation`, in adapters/runtimes, whose `__init__.py` says how to add one.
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

Role = Literal["agents", "checks"]

# An isolated child makes this file in its scratch folder. Without it, the runtime failed, not the command.
STARTED = "started"


@dataclass(frozen=True)
class Mount:
    """A file or folder of this machine, `source`, which an isolated child sees at `target`."""

    target: Path
    source: Path
    is_writable: bool = False


@dataclass(frozen=True)
class View:
    """All of the machine that an isolated child sees. Outer mounts come first, and `scratch` is among them."""

    mounts: Sequence[Mount]
    has_network: bool
    scratch: Path


class Isolation(Protocol):
    """What a runtime does to confine a child. Its methods do blocking I/O."""

    def tools(self, launch: Launch, home: Path) -> list[Path]:
        """List what of this machine the child must be able to read in order to run at all."""
        ...

    def enclose(self, launch: Launch, view: View) -> Launch:
        """Return the command that runs `launch` within the view."""
        ...

    def correct_meter(self, meter: Meter, view: View) -> None:
        """Replace the supervisor's figures, if they were not the child's."""
        ...


@dataclass(frozen=True)
class Runtime:
    """A runtime that has been probed, and is ready for use."""

    used: RuntimeUsed  # what evidence says of it
    config: RuntimeConfig
    isolation: Isolation | None = None  # None for a plain process
    hidden: Sequence[Path] = ()  # the daemon's own folders, which no isolated child sees

    def make_scratch_folder(self, private_home: Path) -> "TemporaryDirectory[str]":
        """Make a temporary folder that a child can be given. Does blocking I/O."""
        # /tmp has a short path that needs no quoting. But on macOS a container engine runs in a virtual
        # machine, and Colima's shares only the home folder.
        parent = Path("/tmp")
        if self.used.image:
            parent = private_home.parent
            make_private_folder(parent)
        return TemporaryDirectory(prefix="harness-", dir=parent, ignore_cleanup_errors=True)


# Probes a runtime, and returns it ready for a role. It does blocking I/O, and raises an error if it is unavailable.
RuntimeOpener = Callable[[Role, RuntimeConfig, Mapping[str, str]], Runtime]
