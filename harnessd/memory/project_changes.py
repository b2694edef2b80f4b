"""Has threads, memories and sources follow their project when it is moved, joined or forgotten."""

from harnessd.memory import memories, sources, threads
from harnessd.memory.index import jobs
from harnessd.memory.index.layout import ShardId
from harnessd.projects import project_records, quotas
from harnessd.projects.changes import (
    CaptureSwitched,
    FilesMoved,
    FolderLeftProject,
    ProjectForgotten,
    ProjectsJoined,
)
from harnessd.projects.project_records import is_inside
from harnessd.store.transaction import Transaction, Verbatim

# Tables with a project's id, whose rows need no more than that id changed when projects are joined.
_SIMPLE_TABLES = ("conversations", "builds", "injections", "forgotten_revisions", "host_notes")


def on_files_moved(db: Transaction, move: FilesMoved) -> None:
    """Give the sources inside the folder their new paths, and have them read again."""
    project = project_records.find_id(db, move.folder.project)
    for source, path in db.rows("SELECT id, path FROM sources WHERE project = ?", project):
        if is_inside(path, move.folder.path):
            db.update("sources", source, path=move.moved(path))
            jobs.request_indexing(db, ShardId("chunk", source))


def on_folder_left(db: Transaction, left: FolderLeftProject) -> None:
    """Have a folder that leaves a project take the sources inside it along."""
    for source, path in db.rows("SELECT id, path FROM sources WHERE project = ?", left.old_project_id):
        if is_inside(path, left.path):
            db.execute("UPDATE OR REPLACE sources SET project = ? WHERE id = ?", left.new_project_id, source)


def on_capture_switched(db: Transaction, switch: CaptureSwitched) -> None:
    """Record when capture is off in a folder, so that what is said meanwhile is never imported."""
    db.execute("UPDATE capture_gaps SET until = ? WHERE path = ? AND until IS NULL", db.now, switch.path)
    if not switch.is_on:
        db.insert("capture_gaps", path=switch.path, since=db.now)


def on_forgotten(db: Transaction, forgotten: ProjectForgotten) -> None:
    """Delete the project's threads, memories and sources, and have their indexes erased."""
    project = forgotten.id
    for shard in sources.shards(db, project):
        sources.remove(db, shard.owner)
    thread_ids = [row["id"] for row in db.rows("SELECT id FROM threads WHERE project = ?", project)]
    numbers = [row["number"] for row in db.rows("SELECT number FROM memories WHERE project = ?", project)]
    for table in ("messages", "threads", "memories", *_SIMPLE_TABLES):
        db.execute(f"DELETE FROM {table} WHERE project = ?", project)
    jobs.request_erasure(db, ShardId("message", project), thread_ids)
    jobs.request_erasure(db, ShardId("memory", project), numbers)


def on_joined(db: Transaction, joined: ProjectsJoined) -> None:
    """Give the absorbed project's threads, memories and sources to the kept one."""
    absorbed = joined.absorbed_id
    kept = joined.kept_id
    _join_threads(db, absorbed, kept)
    _join_memories(db, absorbed, kept)
    _join_sources(db, absorbed, kept)
    for table in _SIMPLE_TABLES:
        db.execute(f"UPDATE OR IGNORE {table} SET project = ? WHERE project = ?", kept, absorbed)
        db.execute(f"DELETE FROM {table} WHERE project = ?", absorbed)


def _join_threads(db: Transaction, absorbed: int, kept: int) -> None:
    moving = db.rows("SELECT id, name FROM threads WHERE project = ?", absorbed)
    if not moving:
        return
    for thread, name in moving:
        new_name = Verbatim(_free_thread_name(db, name, absorbed, kept))
        db.update("threads", thread, project=kept, name=new_name)
        sql = "UPDATE memories SET origin_thread = ? WHERE project = ? AND origin_thread = ?"
        db.execute(sql, new_name, absorbed, Verbatim(name))
    last_number = db.value("SELECT coalesce(max(number), 0) FROM messages WHERE project = ?", kept)
    sql = "UPDATE messages SET project = ?, number = number + ? WHERE project = ?"
    db.execute(sql, kept, last_number, absorbed)
    quotas.count(db, kept, quotas.counted_chars(db, absorbed))
    jobs.request_removal(db, ShardId("message", absorbed), [thread for thread, _ in moving])
    jobs.request_indexing(db, ShardId("message", kept))


def _free_thread_name(db: Transaction, name: str, absorbed: int, kept: int) -> str:
    """Put a number after a name that is taken, since a thread's messages cannot be put among another's."""
    if not threads.find(db, kept, name):
        return name
    number = 2
    while threads.find(db, kept, f"{name}-{number}") or threads.find(db, absorbed, f"{name}-{number}"):
        number += 1
    return f"{name}-{number}"


def _join_memories(db: Transaction, absorbed: int, kept: int) -> None:
    """Move the memories. Two with one id or one topic become one, as in an import: the latest revision wins."""
    moving = db.rows("SELECT * FROM memories WHERE project = ? ORDER BY changed", absorbed)
    for memory in moving:
        sql = "SELECT number FROM memories WHERE project = ? AND id = ?"
        twin = db.value(sql, kept, memory["id"]) or memories.with_topic(db, kept, memory["topic"])
        revisions = memories.history(db, memory["number"])
        db.execute("DELETE FROM memories WHERE number = ?", memory["number"])
        number = twin or memories.create(db, kept, memory["id"], memory["topic"])
        if memory["origin_thread"] and not twin:
            memories.set_origin(db, number, memory["origin_thread"], memory["origin_seq"])
        memories.merge(db, number, revisions)
    if moving:
        jobs.request_removal(db, ShardId("memory", absorbed), [memory["number"] for memory in moving])


def _join_sources(db: Transaction, absorbed: int, kept: int) -> None:
    """Move the sources. Of two with one name, the kept project's stays."""
    sql = """UPDATE projects SET code_left_out = (SELECT code_left_out FROM projects WHERE id = ?)
        WHERE id = ? AND code_left_out IS NULL"""
    db.execute(sql, absorbed, kept)
    db.execute("UPDATE OR IGNORE sources SET project = ? WHERE project = ?", kept, absorbed)
    for (twin,) in db.rows("DELETE FROM sources WHERE project = ? RETURNING id", absorbed):
        jobs.request_removal(db, ShardId("chunk", twin), [])
