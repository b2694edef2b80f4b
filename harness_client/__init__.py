"""Typed clients for the harnessd daemon. See docs/python.md."""

# Not typing's own, whose import would add a tenth to the time of a hook.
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
