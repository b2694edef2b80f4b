"""Asks the user's package managers which registries they are set to. It does blocking I/O."""

from collections.abc import Mapping
from pathlib import Path

from harnessd.config import hosts

_VARIABLES = ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "NPM_CONFIG_REGISTRY", "GOPROXY")


def configured(users_checkout: Path, env: Mapping[str, str]) -> list[str]:
    """Return the entries of `hosts` for a project's registries. The tools are never asked in an agent's work."""
    values = [value for name, value in env.items() if name.upper() in _VARIABLES]
    words = [word for value in values for word in value.replace(",", " ").split()]
    return hosts.entries_for(word for word in words if "://" in word)
