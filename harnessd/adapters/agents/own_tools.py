"""Gives an agent harnessd's own tools: the read-only MCP server, and `hctl` inside a sandbox.

Both talk to the agents' socket, on which a connection is bound to the agent's project. See api/confinement.py.
"""

import os
import sys
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

from harnessd.execution.children import Launch, ProjectBinding
from harnessd.execution.sandbox.policy import Access
from harnessd.workspace.agents import TurnRequest

SERVER_NAME = "harnessd"
# `hctl` imports from the folders of these: our own two, and the one that holds the libraries.
_PACKAGES = ("harness_client", "harness_protocol")
_A_LIBRARY = "msgspec"
_PARTS_OF_A_PYTHON = ("bin", "lib", "lib64", "pyvenv.cfg")


@dataclass(frozen=True)
class McpServer:
    """How a host starts our MCP server."""

    argv: list[str]
    env: dict[str, str]


def tool_name(server: str, tool: str) -> str:
    """Name a tool of an MCP server for the policy, as Claude Code does."""
    return f"mcp__{server}__{tool}"


def mcp_server(turn: TurnRequest) -> McpServer | None:
    """Return our MCP server for a turn, if it is to have one."""
    socket = turn.workspace.children.agents_socket
    if socket is None or not _has_tools(turn):
        return None
    # -E and -P keep the project's own modules from standing in for ours.
    argv = [sys.executable, "-E", "-P", "-m", "harness_client.entry", "mcp"]
    return McpServer(argv, {"HARNESSD_HOME": str(socket.home)})


def with_tools(turn: TurnRequest, launch: Launch, access: Access) -> tuple[Launch, Access]:
    """Return an agent's command and access, with what our tools need. Does blocking I/O."""
    socket = turn.workspace.children.agents_socket
    if socket is None or turn.project is None or not _has_tools(turn):
        return launch, access
    launch = replace(launch, binding=ProjectBinding(turn.project, turn.worktree))
    if not turn.workspace.is_isolated:
        return launch, access
    needed = Access(
        pass_env=["HARNESSD_HOME"], readable=[*own_installation(), socket.home], writable=[socket.path]
    )
    return replace(launch, env={**launch.env, "HARNESSD_HOME": str(socket.home)}), access | needed


def own_installation() -> list[Path]:
    """List what a child must read in order to run the daemon's Python, and `hctl`. Does blocking I/O."""
    paths = [Path(prefix, part) for prefix in (sys.prefix, sys.base_prefix) for part in _PARTS_OF_A_PYTHON]
    paths += [_folder_of(package) for package in _PACKAGES]
    paths.append(_folder_of(_A_LIBRARY).parent)
    return [path for path in dict.fromkeys(paths) if os.path.exists(path)]


def _folder_of(package: str) -> Path:
    spec = find_spec(package)
    assert spec and spec.origin, "it is installed with the daemon"
    return Path(spec.origin).parent


def _has_tools(turn: TurnRequest) -> bool:
    """A container has only its image's programs, and so no `hctl`."""
    return turn.project is not None and not turn.workspace.runtime.used.image
