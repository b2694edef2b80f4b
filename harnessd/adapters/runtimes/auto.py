"""The `auto` runtime, which is the default: the best sandbox that works on this machine, and never none."""

import sys
from collections.abc import Mapping
from dataclasses import replace

from msgspec import structs

from harnessd.adapters.runtimes import bubblewrap, landlock, process, seatbelt
from harnessd.adapters.runtimes.availability import Unavailable
from harnessd.config.settings import RuntimeConfig
from harnessd.execution.runtimes import Role, Runtime

_ON_MACOS = 'For a closed network, set checks = "container" under [runtime] in your config.toml.'


def open_runtime(role: Role, config: RuntimeConfig, env: Mapping[str, str]) -> Runtime:
    """Try the back ends, best first. Raises Unavailable if none works."""
    if role == "person":
        return process.open_runtime(role, config, env)
    if sys.platform == "darwin":
        return _with_advice(seatbelt.open_back_end(config), _ON_MACOS)
    try:
        return bubblewrap.open_back_end(config, env)
    except Unavailable as error:
        no_bubblewrap = error
    try:
        return _with_advice(landlock.open_back_end(config), no_bubblewrap.fix)
    except Unavailable as no_landlock:
        reason = f"{no_bubblewrap.reason} As for Landlock, {no_landlock.reason}"
        raise Unavailable(reason, no_bubblewrap.fix) from None


def _with_advice(runtime: Runtime, advice: str) -> Runtime:
    return replace(runtime, used=structs.replace(runtime.used, to_close=advice))
