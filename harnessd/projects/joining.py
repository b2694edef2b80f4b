"""Makes two projects one. Nothing that either remembers is lost."""

from harnessd.memory import memories, threads
from harnessd.memory.index import jobs
from harnessd.memory.index.layout import ShardId
from harnessd.projects import project_records, quotas
from harnessd.projects.project_records import storable
from harnessd.store.transaction import Transaction, Verbatim


def join(db: Transaction, absorbed_key: str, kept_key: str) -> None:
    """Give one project's folders, memories, threads and sources to another, and delete it."""
    absorbed, kept = project_records.find_id(db, absorbed_key), project_records.find_id(db, kept_key)
    if absorbed in (0, kept):
        return
    _join_threads(db, absorbed, kept)
    _join_memories(db, absorbed, kept)
    _join_sources(db, absorbed, kept)
    for table in ("conversations", "builds", "injections", "forgotten_revisions"):
        db.execute(f"UPDATE OR IGNORE {table} SET project = ? WHERE project = ?", kept, absorbed)
        db.execute(f"DELETE FROM {table} WHERE project = ?", absorbed)
    for table in ("project_folders", "former_paths", "skill_uses"):
        sql = f"UPDATE {table} SET project = ? WHERE project = ?"
        db.execute(sql, storable(kept_key), storable(absorbed_key))
    db.execute("DELETE FROM projects WHERE id = ?", absorbed)


def _join_threads(db: Transaction, absorbed: int, kept: int) -> None:
    """A thread whose name is taken gets a number after it, since its messages cannot be put among another's."""
    own = db.rows("SELECT id, name FROM threads WHERE project = ?", absorbed)
    for thread, name in own:
        free_name, number = name, 1
        while threads.find(db, kept, free_name) or (number > 1 and threads.find(db, absorbed, free_name)):
            number += 1
            free_name = f"{name}-{number}"
        db.update("threads", thread, project=kept, name=Verbatim(free_name))
        sql = "UPDATE memories SET origin_thread = ? WHERE project = ? AND origin_thread = ?"
        db.execute(sql, Verbatim(free_name), absorbed, Verbatim(name))
    if not own:
        return
    last_number = db.value("SELECT coalesce(max(number), 0) FROM messages WHERE project = ?", kept)
    sql = "UPDATE messages SET project = ?, number = number + ? WHERE project = ?"
    db.execute(sql, kept, last_number, absorbed)
    quotas.count(db, kept, db.value("SELECT chars FROM projects WHERE id = ?", absorbed))
    jobs.request_removal(db, ShardId("message", absorbed), [thread for thread, _ in own])
    jobs.request_indexing(db, ShardId("message", kept))


def _join_memories(db: Transaction, absorbed: int, kept: int) -> None:
    """Two memories with one id or one topic become one, as in an import: the latest revision wins."""
    own = db.rows("SELECT * FROM memories WHERE project = ? ORDER BY changed", absorbed)
    for memory in own:
        sql = "SELECT number FROM memories WHERE project = ? AND id = ?"
        twin = db.value(sql, kept, memory["id"]) or memories.with_topic(db, kept, memory["topic"])
        revisions = memories.history(db, memory["number"])
        db.execute("DELETE FROM memories WHERE number = ?", memory["number"])
        number = twin or memories.create(db, kept, memory["id"], memory["topic"])
        if memory["origin_thread"] and not twin:
            memories.set_origin(db, number, memory["origin_thread"], memory["origin_seq"])
        memories.merge(db, number, revisions)
    if own:
        jobs.request_removal(db, ShardId("memory", absorbed), [memory["number"] for memory in own])


def _join_sources(db: Transaction, absorbed: int, kept: int) -> None:
    db.execute("UPDATE OR IGNORE sources SET project = ? WHERE project = ?", kept, absorbed)
    for (twin,) in db.rows("DELETE FROM sources WHERE project = ? RETURNING id", absorbed):
        jobs.request_removal(db, ShardId("chunk", twin), [])
