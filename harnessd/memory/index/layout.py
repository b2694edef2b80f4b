"""Where shards lie, and what the daemon and an indexer tell each other. It imports nothing heavy."""

import shutil
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from harness_protocol.recall import Kind

# Raise it when terms, chunks or the files of a shard change their meaning. Older shards are then rebuilt.
FORMAT = 2
_PUBLISHED = "published"


class ShardId(NamedTuple):
    """`owner` is a project or, for chunks, a source."""

    kind: Kind
    owner: int

    @property
    def name(self) -> str:
        return f"{self.kind}-{self.owner:x}"


class IndexDamaged(Exception):
    """A shard's files are missing, corrupt or of another format."""


class EditionMarker(Struct, frozen=True):
    """An edition of a shard. It is stored in the lexical index, whose commit therefore publishes it.

    Its items are numbered below `count`. Every record up to `floor`, in the database's order, is in it.
    """

    edition: int = 0
    count: int = 0
    floor: int = 0
    format: int = FORMAT


class BatchRequest(Struct, kw_only=True):
    """One batch for an indexer. `urgent` threads go first. `afresh` starts a source's next generation."""

    shard: ShardId
    state_folder: str
    database: str
    urgent: list[int] = []
    path: str = ""
    name: str = ""
    afresh: bool = False
    max_chunks: int | None = None


class BatchReport(Struct, kw_only=True, omit_defaults=True):
    """An indexer's progress and, with `is_final`, the outcome of its batch. `folders` are those to watch."""

    is_final: bool = False
    has_more: bool = False
    is_changed: bool = False
    files_done: int = 0
    files_total: int = 0
    files: int = 0
    chunks: int = 0
    skipped: dict[str, int] = {}
    folders: list[str] = []
    problem: str | None = None
    error: str | None = None


def shard_folder(state: Path, shard: ShardId) -> Path:
    return state / "index" / shard.name


def generations(folder: Path) -> list[Path]:
    """Oldest first. A new one is built beside the one in use, and takes its place once it is whole."""
    return sorted((path for path in folder.glob("*") if path.name.isdigit()), key=lambda path: int(path.name))


def published(folder: Path) -> Path | None:
    return next((path for path in reversed(generations(folder)) if (path / _PUBLISHED).exists()), None)


def publish(generation: Path) -> None:
    (generation / _PUBLISHED).touch()


def delete(folder: Path) -> None:
    """The marks go first, so that what a crash leaves is never taken for an index."""
    for mark in (folder / _PUBLISHED, *folder.glob(f"*/{_PUBLISHED}")):
        mark.unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)
