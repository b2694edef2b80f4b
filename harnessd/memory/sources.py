"""Sources, as the database holds them. A source is a folder or a file that a project searches."""

import os
import tempfile
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.recall import Source
from harnessd.memory.index import jobs
from harnessd.memory.index.layout import IndexingReport, ShardId
from harnessd.projects import project_records
from harnessd.projects.project_records import Place
from harnessd.projects.quotas import over_quota
from harnessd.store.transaction import Reader, Transaction, Verbatim, as_json

MAX_SOURCES = 32
# The limits of a source that no person has asked for.
MAX_AUTOMATIC_FILES = 20_000
MAX_AUTOMATIC_CHUNKS = 100_000


class SourcePath(NamedTuple):
    """Where a source lies."""

    name: Verbatim  # the path from the work tree's root, or the whole path if it lies outside
    path: Verbatim


def resolve(place: Place, written: str) -> SourcePath:
    """Resolve a path as a person wrote it. Does blocking I/O."""
    path = Path(os.path.realpath(os.path.join(place.cwd, written)))
    if path.is_relative_to(place.root):
        name = path.relative_to(place.root)
    else:
        name = path
    return SourcePath(Verbatim(name), Verbatim(path))


def require_usable(where: SourcePath, state_folder: Path) -> None:
    """Raise unless a path exists and may be a source. Does blocking I/O."""
    path = Path(where.path)
    if not (path.is_dir() or path.is_file()):
        raise HarnessError(ErrorCode.NOT_FOUND, f"There is no folder or file {path}.", "Check the path.")
    if path == path.parent or path.is_relative_to(state_folder.resolve()) or ".git" in path.parts:
        hint = "Name a folder of your own, such as the project's."
        raise HarnessError(ErrorCode.INVALID_PARAMS, f"{path} cannot be a source.", hint)


def is_more_than_a_project(folder: str) -> bool:
    """Whether a folder is the user's home or the temporary folder, or holds one of them. Does blocking I/O."""
    crowded = (os.path.expanduser("~"), tempfile.gettempdir(), "/tmp")
    return any(Path(os.path.realpath(each)).is_relative_to(folder) for each in crowded)


def add(db: Transaction, project_key: str, where: SourcePath, *, is_automatic: bool = False) -> int:
    """Add a source, and return its id. One that is added again from another worktree follows that worktree."""
    project = project_records.ensure_id(db, project_key)
    source: int = db.value(
        """INSERT INTO sources (id, project, name, path, is_automatic) VALUES (?, ?, ?, ?, ?)
        ON CONFLICT (project, name) DO UPDATE SET path = excluded.path, is_automatic = excluded.is_automatic
        RETURNING id""",
        project_records.new_id(),
        project,
        *where,
        is_automatic,
    )
    if len(shards(db, project)) > MAX_SOURCES:
        message = f"A project may have {MAX_SOURCES} sources."
        raise HarnessError(ErrorCode.TOO_LARGE, message, "Add a folder that holds several of them instead.")
    jobs.request_indexing(db, ShardId("chunk", source))
    return source


def is_automatic(db: Reader, source: int) -> bool:
    return bool(db.value("SELECT is_automatic FROM sources WHERE id = ?", source))


def _has_one_inside(db: Reader, project: int) -> bool:
    return bool(db.value("SELECT 1 FROM sources WHERE project = ? AND name NOT LIKE '/%'", project))


def is_undecided(db: Reader, project: int) -> bool:
    """Whether no source lies inside a project, and none ever has."""
    left_out = db.value("SELECT code_left_out FROM projects WHERE id = ?", project)
    return not left_out and not _has_one_inside(db, project)


def is_too_large_unasked(db: Reader, project: int) -> bool:
    left_out = db.value("SELECT code_left_out FROM projects WHERE id = ?", project)
    return left_out == "too large" and not _has_one_inside(db, project)


def chunks_left(db: Reader, source: int, max_chunks: int) -> int:
    """Return how much of the project's quota of chunks its other sources leave to this one."""
    sql = """SELECT total(chunks) FROM sources
        WHERE id != ?1 AND project = (SELECT project FROM sources WHERE id = ?1)"""
    return max_chunks - int(db.value(sql, source))


def require_quota(db: Reader, source: int, max_chunks: int) -> None:
    if chunks_left(db, source, max_chunks) <= 0:
        raise over_quota("chunks", "chunks", max_chunks, "see `hctl source ls` for what it holds")


def is_in_another_tree(db: Reader, source: int, root: str) -> bool:
    """Whether a source is indexed from another work tree than the one at `root`."""
    rows = db.rows("SELECT name, path FROM sources WHERE id = ?", source)
    return any(os.path.normpath(os.path.join(root, name)) != path for name, path in rows)


def find(db: Reader, project: int, written: str, where: SourcePath) -> int:
    """Return the id of the source that a person names by its id or its path.

    It is one of this project's or else, since nobody can go to a folder that is gone, any source whose folder is
    gone.
    """
    sql = "SELECT id FROM sources WHERE project = ? AND (printf('%x', id) = ? OR name = ? OR path = ?)"
    own = db.value(sql, project, written.lower(), *where)
    if own:
        return int(own)
    sql = "SELECT id, path FROM sources WHERE printf('%x', id) = ? OR path = ?"
    for source, path in db.rows(sql, written.lower(), where.path):
        if not os.path.exists(path):
            return int(source)
    raise HarnessError(
        ErrorCode.NOT_FOUND, f"{written!r} is not a source of this project.", "See `hctl source ls`."
    )


def remove(db: Transaction, source: int, why: Literal["removed", "too large"] = "removed") -> None:
    """Remove a source. If it lay inside its project, no agent's search adds one again."""
    sql = """UPDATE projects SET code_left_out = ?
        WHERE id = (SELECT project FROM sources WHERE id = ? AND name NOT LIKE '/%')"""
    db.execute(sql, why, source)
    db.execute("DELETE FROM sources WHERE id = ?", source)
    jobs.request_erasure(db, ShardId("chunk", source), [])


def shards(db: Reader, project: int | None = None) -> list[ShardId]:
    sql = "SELECT id FROM sources WHERE project = coalesce(?, project) ORDER BY name"
    return [ShardId("chunk", row[0]) for row in db.rows(sql, project)]


def location_of(db: Reader, source: int) -> SourcePath | None:
    rows = db.rows("SELECT name, path FROM sources WHERE id = ?", source)
    return SourcePath(*rows[0]) if rows else None


def record_scan(db: Transaction, source: int, report: IndexingReport) -> None:
    """Record what the indexer found in a source, or why it could not read it."""
    if report.is_too_large and is_automatic(db, source):
        remove(db, source, "too large")
        return
    db.update("sources", source, problem=report.problem)
    if not report.problem:
        sql = "UPDATE sources SET edition = max(1, edition + ?), files = ?, chunks = ?, skipped = ? WHERE id = ?"
        db.execute(sql, report.is_changed, report.files, report.chunks, as_json(report.skipped), source)


def describe(db: Reader, source: int, progress: IndexingReport | None) -> Source:
    """Describe a source for clients. `progress` is the indexer's latest report, while it works on the source."""
    rows = db.rows("SELECT * FROM sources WHERE id = ?", source)
    if not rows:
        raise HarnessError(ErrorCode.NOT_FOUND, "That source has been removed.", "See `hctl source ls`.")
    row = rows[0]
    has_been_read = row["edition"] or row["problem"]
    files = progress or IndexingReport()
    return Source(
        **{name: row[name] for name in ("path", "edition", "files", "chunks", "problem")},
        id=f"{source:x}",
        state="ready" if has_been_read and not progress else "indexing",
        skipped=msgspec.json.decode(row["skipped"]),
        files_done=files.files_done,
        files_total=files.files_total,
    )
