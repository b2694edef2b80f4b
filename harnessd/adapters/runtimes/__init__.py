"""The runtimes that a machine can choose for its agents and its checks.

Each is a module with a function `open_runtime`. "A runtime" in docs/architecture.md says how to add one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.adapters.runtimes.availability import Unavailable
from harnessd.config.settings import RuntimeConfig, RuntimeName
from harnessd.execution.runtimes import Role, Runtime, RuntimeOpener


def open_chosen_runtime(
    runtimes: Mapping[RuntimeName, RuntimeOpener],
    hidden: Sequence[Path],
    role: Role,
    config: RuntimeConfig,
    env: Mapping[str, str],
) -> Runtime:
    """Open the runtime that the settings name for a role. Raises BLOCKED, and never falls back to another.

    `hidden` are the daemon's own folders, which no isolated child may see.
    """
    name = config.agents if role == "agents" else config.checks
    try:
        return replace(runtimes[name](role, config, env), hidden=hidden)
    except Unavailable as error:
        key = "agents" if role == "agents" else "checks"
        if name == "auto":
            raise HarnessError(
                ErrorCode.BLOCKED,
                f"No sandbox works on this machine: {error.reason}",
                f'{error.fix} Or, to run with all your own rights, set agents = "process" and checks = "process" '
                "under [runtime] in your config.toml.",
            ) from None
        raise HarnessError(
            ErrorCode.BLOCKED,
            f"The {name} runtime, which this machine has chosen for {key}, is not available: {error.reason}",
            f"{error.fix} Or set another, as `{key}` under [runtime] in your config.toml.",
        ) from None
