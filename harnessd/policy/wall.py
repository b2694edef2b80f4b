"""What the policy knows of the sandbox or the container that an agent works in. Pure.

The operating system decides what a confined command can touch. So the policy lets it run, understood or not, and asks
only about what the wall does not settle: a host beyond it, a service that would act outside it, and publishing.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from harnessd.config import hosts
from harnessd.policy.acts import Act, Risk
from harnessd.policy.arguments import host_of

# A URL among their arguments is one that they connect to. Any other program is asked about only once it connects.
_FETCHERS = ("curl", "wget", "http", "https")
# They ask a service outside the sandbox to run commands.
_CLIENTS_OF_SERVICES = (
    *("docker", "docker-compose", "podman", "systemctl", "systemd-run"),
    *("launchctl", "osascript", "tmux", "screen"),
)


@dataclass(frozen=True)
class Wall:
    """The confinement of one agent."""

    # The entries of `hosts` that it may reach, or None if it has the whole network.
    hosts: Sequence[str] | None = None
    # Whether it can connect to the user's Unix sockets.
    has_open_sockets: bool = False

    def why_to_ask(self, act: Act) -> str | None:
        """Say how an act crosses the wall or publishes, or return None if it stays inside."""
        if act.risk == Risk.PUBLISHING:
            return "it publishes, or acts on another machine"
        if self.is_beyond(act):
            return f"{act.subject} is not among the hosts that it may reach"
        if self.has_open_sockets and _program_of(act) in _CLIENTS_OF_SERVICES:
            return "it asks a service outside the sandbox to act"
        return None

    def is_beyond(self, act: Act) -> bool:
        """Return whether an act is sure to connect to a host that the agent may not reach."""
        if act.action != "network" or self.hosts is None:
            return False
        urls = [word for word in act.words if word.startswith(("http://", "https://"))]
        if act.words and (_program_of(act) not in _FETCHERS or act.subject not in map(host_of, urls)):
            return False
        address = hosts.address_of(act.subject)
        if address is None or address.is_local:
            return False
        if act.words:
            # A command's port is judged when it connects.
            return not hosts.allows(map(hosts.without_port, self.hosts), address)
        ports = [act.port] if act.port else hosts.DEFAULT_PORTS.values()
        return not any(hosts.allows(self.hosts, hosts.Address(address.host, port)) for port in ports)


def _program_of(act: Act) -> str:
    if not act.words:
        return ""
    return os.path.basename(act.words[0])
