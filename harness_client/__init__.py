"""The clients of the harnessd daemon. `Client` and `AsyncClient` are the public API: see docs/python.md.

Every front end here speaks to the daemon through its socket, and none imports it: `cli` (hctl), `tui` (the
dashboard), `mcp` (the MCP server), `hook.py` (the agents' hook) and `editors`.
"""

# Not imported from `typing`, which would add a tenth to the time of a hook.
TYPE_CHECKING = False

if TYPE_CHECKING:
    from harness_client.async_client import AsyncClient
    from harness_client.client import Client
    from harness_protocol.errors import HarnessError

__all__ = ["AsyncClient", "Client", "HarnessError"]

# Loaded on first use: anyio alone takes longer to import than a whole `hctl status`.
_MODULES = {
    "AsyncClient": "harness_client.async_client",
    "Client": "harness_client.client",
    "HarnessError": "harness_protocol.errors",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(_MODULES[name]), name)
