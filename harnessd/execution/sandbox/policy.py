"""What a confined child asks for, and what it is given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

# `open` is the user's whole network. `hosts` is the child's own loopback, and the named hosts through our proxy.
Network = Literal["open", "hosts", "none"]


@dataclass(frozen=True)
class Access:
    """What a child may reach besides its checkout. `|` joins two."""

    has_network: bool = False  # the whole of it
    pass_env: Sequence[str] = ()  # names of variables, in which `*` stands for anything
    readable: Sequence[Path] = ()
    writable: Sequence[Path] = ()
    hosts: Sequence[str] = ()  # as in config/hosts.py
    # Whether it is an agent or `setup`, which get the project's registries in any runtime.
    installs: bool = False
    hidden: Sequence[Path] = ()  # what it must not see, even inside a folder that it gets
    program: str | None = None  # what it is to run, if the command that starts it is only a wrapper

    def __or__(self, other: "Access") -> "Access":
        return Access(
            has_network=self.has_network or other.has_network,
            pass_env=[*self.pass_env, *other.pass_env],
            readable=[*self.readable, *other.readable],
            writable=[*self.writable, *other.writable],
            hosts=[*self.hosts, *other.hosts],
            installs=self.installs or other.installs,
            hidden=[*self.hidden, *other.hidden],
            program=other.program or self.program,
        )


class NetworkReach(NamedTuple):
    """The network that a child gets. It has `hosts` only if that is its kind."""

    network: Network
    hosts: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class SandboxPolicy:
    """All of the machine that a confined child can use. Where two paths are nested, the inner one decides."""

    readable: Sequence[Path]
    writable: Sequence[Path]
    hidden: Sequence[Path]
    # Files that hold a credential, each with a copy that does not. A back end that cannot swap them hides them.
    substitutes: Mapping[Path, Path] = field(default_factory=dict)
    network: Network
    hosts: Sequence[str] = ()
    home: Path  # the child's own, which is among the writable folders
    scratch: Path  # also writable. It lasts as long as the child, and holds `temporary`

    @property
    def temporary(self) -> Path:
        return self.scratch / "tmp"

    def can_read(self, path: Path) -> bool:
        return self._right_to(path) in ("read", "write")

    def can_write(self, path: Path) -> bool:
        return self._right_to(path) == "write"

    def _right_to(self, path: Path) -> Literal["read", "write"] | None:
        for place in (path, *path.parents):
            if place in self.hidden:
                return None
            if place in self.writable:
                return "write"
            if place in self.readable:
                return "read"
        return None
