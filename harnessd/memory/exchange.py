"""Carries memories between a user's machines, where one project lies at different paths."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from harness_protocol.memories import Imported, ImportMemories, PortableMemory
from harness_protocol.repositories import canonical_remote
from harnessd.git.runner import GitRunner
from harnessd.memory import memories, threads
from harnessd.projects import project_records
from harnessd.projects.project_records import FolderRecord, KnownFolders
from harnessd.projects.recognition import is_present
from harnessd.store.transaction import Reader, Transaction


class ImportTarget(NamedTuple):
    """A project that imported memories can go to."""

    key: str
    path: str
    remote: str | None


def find_remote(git_runner: GitRunner, folders: Sequence[FolderRecord]) -> str | None:
    """Find a project's `origin`, or else its first remote, as git expands it on this machine. Does blocking I/O."""
    for folder in filter(is_present, folders):
        git = git_runner.at(folder.path).at(Path(folder.path))
        names = (git.maybe("remote") or "").split()
        if not names:
            continue
        url = git.maybe("remote", "get-url", "--", "origin" if "origin" in names else names[0])
        if url:
            return canonical_remote(url)
    return next((folder.remote for folder in folders if folder.remote), None)


def list_targets(git_runner: GitRunner, known_folders: KnownFolders, here: str) -> list[ImportTarget]:
    """List the folders that are still there, with those of the project `here` first. Does blocking I/O."""
    folders = sorted(known_folders.all, key=lambda folder: folder.project != here)
    return [
        ImportTarget(
            folder.project, folder.path, find_remote(git_runner, known_folders.of_project(folder.project))
        )
        for folder in filter(is_present, folders)
    ]


def portable(db: Reader, number: int, project_path: str, remote: str | None) -> PortableMemory | None:
    """Return a memory as it is exported, with all of its revisions. None if it has just been forgotten."""
    for row in db.rows("SELECT id, topic, origin_thread, origin_seq FROM memories WHERE number = ?", number):
        return PortableMemory(
            format=1,
            scope="project" if project_path else "personal",
            project=project_path or None,
            remote=remote,
            revisions=memories.history(db, number),
            **dict(row),
        )
    return None


def merge(db: Transaction, call: ImportMemories, here: str, targets: Sequence[ImportTarget]) -> Imported:
    """Add imported memories to their projects. Of several `targets` that match, the first is taken."""
    result = Imported()
    for memory in call.memories:
        key = _choose_project(memory, targets)
        if key is None and call.here:
            key = here
        if key is None:
            name = memory.remote or memory.project or "unknown"
            result.unmatched[name] = result.unmatched.get(name, 0) + 1
            continue
        owner = project_records.ensure_id(db, key)
        sql = "SELECT 1 FROM forgotten_revisions WHERE project = ? AND id = ?"
        if not call.restore_forgotten and any(
            db.value(sql, owner, revision.id) for revision in memory.revisions
        ):
            result.forgotten += 1
        else:
            _merge_one(db, owner, memory, result)
    return result


def _merge_one(db: Transaction, owner: int, memory: PortableMemory, result: Imported) -> None:
    """Merge a memory into the one with its id or its topic, or else create it, and count it in `result`."""
    for revision in memory.revisions:
        db.execute("DELETE FROM forgotten_revisions WHERE project = ? AND id = ?", owner, revision.id)
    existing = db.value("SELECT number FROM memories WHERE project = ? AND id = ?", owner, memory.id)
    if not existing:
        existing = memories.with_topic(db, owner, memory.topic)
        own_revisions = {revision.id for revision in memories.history(db, existing)}
        if existing and own_revisions.isdisjoint(revision.id for revision in memory.revisions):
            result.conflicts.append(memory.topic or "")
    number = existing or memories.create(db, owner, memory.id, memory.topic)
    if memory.origin_thread and not existing:
        memories.set_origin(db, number, memory.origin_thread, memory.origin_seq)
    revisions = [
        structs.replace(
            revision,
            at=threads.utc(revision.at),
            expires_at=threads.utc(revision.expires_at) if revision.expires_at else None,
        )
        for revision in memory.revisions
    ]
    is_changed = memories.merge(db, number, revisions)
    if not existing:
        result.added += 1
    elif is_changed:
        result.updated += 1
    if not is_changed:
        result.unchanged += 1


def _choose_project(memory: PortableMemory, targets: Sequence[ImportTarget]) -> str | None:
    """Return the key of the project with the memory's remote. Without a remote, its path is all there is to go by."""
    if memory.scope == "personal":
        return project_records.PERSONAL
    for target in targets:
        if memory.remote and target.remote == memory.remote:
            return target.key
        if not memory.remote and target.path == memory.project:
            return target.key
    return None
