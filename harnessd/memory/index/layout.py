"""Where shards lie, and what the daemon and an indexer tell each other. It imports nothing heavy."""

import shutil
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from harness_protocol.recall import Kind

# Raise it when terms, chunks or the files of a shard change their meaning. Older shards are then rebuilt.
FORMAT = 4
_PUBLISHED = "published"


class ShardId(NamedTuple):
    """The name of a shard."""

    kind: Kind
    owner: int  # the id of a project or, for chunks, of a source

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


class IndexingRequest(Struct, kw_only=True):
    """What the daemon asks of an indexer: one batch of work on one shard."""

    shard: ShardId
    state_folder: str
    database: str
    urgent: list[int] = []  # threads that go first
    # The rest is for a source.
    path: str = ""
    name: str = ""
    may_wait: bool = False  # nobody is waiting for it
    afresh: bool = False  # start a new generation
    max_chunks: int | None = None
    max_files: int | None = None


class IndexingReport(Struct, kw_only=True, omit_defaults=True):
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
    ignored: list[str] = []  # the entries of those folders that git ignores; a folder's ends in a slash
    problem: str | None = None  # why the source cannot be indexed, for the user
    is_too_large: bool = False  # whether that is the problem
    error: str | None = None  # why the indexer failed


def shard_folder(state: Path, shard: ShardId) -> Path:
    return state / "index" / shard.name


def generations(folder: Path) -> list[Path]:
    """List a shard's generations, oldest first. A new one is built beside the one in use."""
    return sorted((path for path in folder.glob("*") if path.name.isdigit()), key=lambda path: int(path.name))


def published(folder: Path) -> Path | None:
    """Return the generation that is in use: the newest one that is whole."""
    return next((path for path in reversed(generations(folder)) if (path / _PUBLISHED).exists()), None)


def publish(generation: Path) -> None:
    (generation / _PUBLISHED).touch()


def delete(folder: Path) -> None:
    """Delete a generation, a shard or the whole index.

    The files that mark a generation as published go first, so that what a crash leaves is never taken for an index.
    """
    for mark in (folder / _PUBLISHED, *folder.glob(f"*/{_PUBLISHED}")):
        mark.unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)
