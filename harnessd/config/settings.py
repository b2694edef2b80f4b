"""The user's config.toml, read when the daemon starts."""

from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from harnessd.config import toml_file
from harnessd.config.values import Command

_Size = Annotated[int, Meta(ge=1, le=64, description="a whole number from 1 to 64")]


class PoolSizes(Struct, kw_only=True):
    interactive: _Size = 4
    bulk: _Size = 4


class Settings(Struct, kw_only=True):
    slots: _Size = 4
    pools: PoolSizes = field(default_factory=PoolSizes)
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    notify: Annotated[bool | Command, Meta(description="true, false or a command")] = True
    embedder: str | None = None


def load_settings(path: Path) -> Settings:
    return toml_file.load(path, Settings) if path.exists() else Settings()
