"""Describes to the policy how a child would be confined. Pure."""

from collections.abc import Sequence

from harnessd.execution.runtimes import Runtime
from harnessd.execution.sandbox import planning
from harnessd.execution.sandbox.policy import Access
from harnessd.policy.wall import Wall


def wall_for(runtime: Runtime, access: Access, registries: Sequence[str]) -> Wall | None:
    """Return the wall around a child that has `access`, or None if it is a plain process."""
    if runtime.isolation is None:
        return None
    network = planning.network_for(runtime, access)
    hosts: Sequence[str] | None = None
    if network == "hosts":
        hosts = planning.hosts_for(runtime, access, registries)
    elif network == "none":
        hosts = []
    return Wall(hosts, runtime.isolation.has_open_sockets)
