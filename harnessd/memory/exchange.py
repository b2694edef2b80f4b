"""Carries memories between a user's machines, where one project lies at different paths."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import structs

from harness_protocol.memories import Imported, ImportMemories, PortableMemory
from harnessd.memory import memories, threads
from harnessd.projects import project_records
from harnessd.store.transaction import Reader, Transaction


class ImportTarget(NamedTuple):
    """A project that imported memories can go to."""

    key: str
    path: str
    remote: str | None


def portable(db: Reader, number: int, project_path: str, remote: str | None) -> PortableMemory | None:
    """None if it has just been forgotten."""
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


def merge(db: Transaction, call: ImportMemories, here: str, homes: Sequence[ImportTarget]) -> Imported:
    """`homes` has each project that this machine knows, with the one to prefer first."""
    result = Imported()
    for memory in call.memories:
        if (key := _home(memory, homes, here if call.here else None)) is None:
            name = memory.remote or memory.project or "unknown"
            result.unmatched[name] = result.unmatched.get(name, 0) + 1
            continue
        owner = project_records.ensure_id(db, key)
        sql = "SELECT 1 FROM forgotten_revisions WHERE project = ? AND id = ?"
        if not call.restore_forgotten and any(db.value(sql, owner, r.id) for r in memory.revisions):
            result.forgotten += 1
            continue
        for revision in memory.revisions:
            db.execute("DELETE FROM forgotten_revisions WHERE project = ? AND id = ?", owner, revision.id)
        known = db.value("SELECT number FROM memories WHERE project = ? AND id = ?", owner, memory.id)
        rival = 0 if known else memories.with_topic(db, owner, memory.topic)
        own_revisions = {revision.id for revision in memories.history(db, rival)}
        if rival and own_revisions.isdisjoint(revision.id for revision in memory.revisions):
            result.conflicts.append(memory.topic or "")
        known = known or rival
        number = known or memories.create(db, owner, memory.id, memory.topic)
        if memory.origin_thread and not known:
            memories.set_origin(db, number, memory.origin_thread, memory.origin_seq)
        is_changed = memories.merge(
            db, number, [structs.replace(r, at=threads.utc(r.at)) for r in memory.revisions]
        )
        result.added += not known
        result.updated += bool(known) and is_changed
        result.unchanged += not is_changed
    return result


def _home(memory: PortableMemory, homes: Sequence[ImportTarget], fallback: str | None) -> str | None:
    if memory.scope == "personal":
        return project_records.PERSONAL
    # Without a remote, a path is all that there is to go by.
    matches = [
        home.key
        for home in homes
        if (home.remote == memory.remote if memory.remote else home.path == memory.project)
    ]
    return matches[0] if matches else fallback
