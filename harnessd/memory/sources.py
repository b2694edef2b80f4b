"""Sources, as the database holds them."""

import os
from pathlib import Path
from typing import NamedTuple

import msgspec

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.recall import Source
from harnessd.memory.index import jobs
from harnessd.memory.index.layout import BatchReport, ShardId
from harnessd.projects import project_records
from harnessd.projects.project_records import Place
from harnessd.projects.quotas import over_quota
from harnessd.store.transaction import Reader, Transaction, Verbatim, as_json

MAX_SOURCES = 32


class SourcePath(NamedTuple):
    """`name` is the path from the project's root, if it lies inside."""

    name: Verbatim
    path: Verbatim


def resolve(place: Place, written: str) -> SourcePath:
    path = Path(os.path.realpath(os.path.join(place.cwd, written)))
    name = path.relative_to(place.root) if path.is_relative_to(place.root) else path
    return SourcePath(Verbatim(name), Verbatim(path))


def require_usable(where: SourcePath, state_folder: Path) -> None:
    path = Path(where.path)
    if not (path.is_dir() or path.is_file()):
        raise HarnessError(ErrorCode.NOT_FOUND, f"There is no folder or file {path}.", "Check the path.")
    if path == path.parent or path.is_relative_to(state_folder.resolve()) or ".git" in path.parts:
        hint = "Name a folder of your own, such as the project's."
        raise HarnessError(ErrorCode.INVALID_PARAMS, f"{path} cannot be a source.", hint)


def add(db: Transaction, project_key: str, where: SourcePath) -> int:
    """Added again from another worktree, a source follows that one."""
    project = project_records.ensure_id(db, project_key)
    source: int = db.value(
        """INSERT INTO sources (id, project, name, path) VALUES (?, ?, ?, ?)
        ON CONFLICT (project, name) DO UPDATE SET path = excluded.path RETURNING id""",
        project_records.new_id(),
        project,
        *where,
    )
    if len(shards(db, project)) > MAX_SOURCES:
        message = f"A project may have {MAX_SOURCES} sources."
        raise HarnessError(ErrorCode.TOO_LARGE, message, "Add a folder that holds several of them instead.")
    jobs.request_indexing(db, ShardId("chunk", source))
    return source


def chunks_left(db: Reader, source: int, max_chunks: int) -> int:
    """Return how much of the project's quota of chunks its other sources leave to this one."""
    sql = """SELECT total(chunks) FROM sources
        WHERE id != ?1 AND project = (SELECT project FROM sources WHERE id = ?1)"""
    return max_chunks - int(db.value(sql, source))


def require_quota(db: Reader, source: int, max_chunks: int) -> None:
    if chunks_left(db, source, max_chunks) <= 0:
        raise over_quota("chunks", "chunks", max_chunks, "see `hctl source ls` for what it holds")


def is_in_another_tree(db: Reader, source: int, root: str) -> bool:
    rows = db.rows("SELECT name, path FROM sources WHERE id = ?", source)
    return any(os.path.normpath(os.path.join(root, name)) != path for name, path in rows)


def find(db: Reader, project: int, written: str, where: SourcePath) -> int:
    """One of this project's or else, since nobody can go to a folder that is gone, any such source."""
    sql = "SELECT id FROM sources WHERE project = ? AND (printf('%x', id) = ? OR name = ? OR path = ?)"
    if source := db.value(sql, project, written.lower(), *where):
        return int(source)
    sql = "SELECT id, path FROM sources WHERE printf('%x', id) = ? OR path = ?"
    for source, path in db.rows(sql, written.lower(), where.path):
        if not os.path.exists(path):
            return int(source)
    raise HarnessError(
        ErrorCode.NOT_FOUND, f"{written!r} is not a source of this project.", "See `hctl source ls`."
    )


def remove(db: Transaction, source: int) -> None:
    db.execute("DELETE FROM sources WHERE id = ?", source)
    jobs.request_erasure(db, ShardId("chunk", source), [])


def shards(db: Reader, project: int | None = None) -> list[ShardId]:
    sql = "SELECT id FROM sources WHERE project = coalesce(?, project) ORDER BY name"
    return [ShardId("chunk", row[0]) for row in db.rows(sql, project)]


def location_of(db: Reader, source: int) -> SourcePath | None:
    return next(
        (SourcePath(*row) for row in db.rows("SELECT name, path FROM sources WHERE id = ?", source)), None
    )


def record_scan(db: Transaction, source: int, report: BatchReport) -> None:
    db.update("sources", source, problem=report.problem)
    if not report.problem:
        sql = "UPDATE sources SET edition = max(1, edition + ?), files = ?, chunks = ?, skipped = ? WHERE id = ?"
        db.execute(sql, report.is_changed, report.files, report.chunks, as_json(report.skipped), source)


def describe(db: Reader, source: int, progress: BatchReport | None) -> Source:
    for row in db.rows("SELECT * FROM sources WHERE id = ?", source):
        return Source(
            **{name: row[name] for name in ("path", "edition", "files", "chunks", "problem")},
            id=f"{source:x}",
            state="indexing" if progress or not (row["edition"] or row["problem"]) else "ready",
            skipped=msgspec.json.decode(row["skipped"]),
            files_done=progress.files_done if progress else 0,
            files_total=progress.files_total if progress else 0,
        )
    raise HarnessError(ErrorCode.NOT_FOUND, "That source has been removed.", "See `hctl source ls`.")
