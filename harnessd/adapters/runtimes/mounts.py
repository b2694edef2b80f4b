"""Compiles a sandbox's policy into mounts, for bubblewrap and for containers. It does blocking I/O."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harnessd.execution.sandbox.policy import SandboxPolicy


@dataclass(frozen=True)
class Mount:
    """A file or folder of this machine, `source`, which a child sees at `target`. None is an empty folder."""

    target: Path
    source: Path | None
    is_writable: bool = False


def for_policy(policy: SandboxPolicy, own: Sequence[Mount] = ()) -> list[Mount]:
    """List a policy's mounts, outer ones first. `own` are the back end's, which the policy's may replace."""
    wanted = {mount.target: mount for mount in own}
    for path in policy.readable:
        wanted[path] = Mount(path, path.resolve())
    for path in policy.writable:
        wanted[path] = Mount(path, path.resolve(), is_writable=True)
    for path in policy.hidden:
        wanted[path] = Mount(path, None if path.is_dir() else Path(os.devnull))
    for path, copy in policy.substitutes.items():
        wanted[path] = Mount(path, copy)
    kept: dict[Path, Mount] = {}
    for mount in sorted(wanted.values(), key=lambda mount: len(mount.target.parts)):
        outer = next((kept[folder] for folder in mount.target.parents if folder in kept), None)
        if _is_needed(mount, outer, policy):
            kept[mount.target] = mount
    return list(kept.values())


def _is_needed(mount: Mount, outer: Mount | None, policy: SandboxPolicy) -> bool:
    """Return whether a mount changes what its nearest outer mount shows."""
    if outer is None or outer.source is None:
        return mount.target not in policy.hidden
    inside = outer.source / mount.target.relative_to(outer.target)
    if not os.path.lexists(inside):
        return True
    # The outer mount shows a link here, which cannot be mounted on. The policy names its real path too.
    if os.path.realpath(inside) != str(inside):
        return False
    return mount.source != inside or mount.is_writable != outer.is_writable
