"""Where a child runs: as a plain process, in a sandbox or in a container. Adapters implement it."""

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
    def tools(self, launch: Launch, home: Path) -> list[Path]:
        """What of this machine the child must be able to read in order to run at all. Blocks."""
        ...

    def enclose(self, launch: Launch, view: View) -> Launch:
        """The command that runs `launch` within the view. Blocks."""
        ...

    def correct_meter(self, meter: Meter, view: View) -> None:
        """Replace the supervisor's figures, if they were not the child's. Blocks."""
        ...


@dataclass(frozen=True)
class Runtime:
    """`hidden` are the daemon's own folders, which no isolated child sees."""

    used: RuntimeUsed
    config: RuntimeConfig
    isolation: Isolation | None = None
    hidden: Sequence[Path] = ()

    def make_scratch_folder(self, private_home: Path) -> "TemporaryDirectory[str]":
        """A new folder that a child can be given. Does blocking I/O."""
        # /tmp has a short path that needs no quoting. But on macOS a container engine runs in a virtual
        # machine, and Colima's shares only the home folder.
        parent = Path("/tmp")
        if self.used.image:
            parent = private_home.parent
            make_private_folder(parent)
        return TemporaryDirectory(prefix="harness-", dir=parent, ignore_cleanup_errors=True)


# It blocks, and raises BLOCKED if the runtime is not available.
RuntimeOpener = Callable[[Role, RuntimeConfig, Mapping[str, str]], Runtime]
