"""Which runs come after which. A run starts from the proved work of its parents, and lands after them."""

from msgspec import Struct

from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.store.transaction import Reader, Transaction

_ANCESTORS = """WITH RECURSIVE above (id) AS (
    SELECT parent FROM dependencies WHERE run = ? UNION SELECT parent FROM dependencies JOIN above ON run = id
) SELECT id FROM above"""
# A run, those that it retries, and all their retries.
_TRIES = """WITH RECURSIVE
    earlier (id) AS (SELECT ? UNION SELECT retry_of FROM runs JOIN earlier USING (id) WHERE retry_of IS NOT NULL),
    tries (id) AS (SELECT id FROM earlier UNION SELECT runs.id FROM runs JOIN tries ON retry_of = tries.id)
    SELECT id, state FROM runs JOIN tries USING (id) ORDER BY number"""
_ENDED_UNPROVED = ("FAILED", "CANCELLED")


class ParentLink(Struct, kw_only=True):
    """A run's link to one parent, with the parent's work as the run last took it in."""

    parent: str
    seen_commit: str | None
    seen_tree: str | None
    seen_landed: bool


def parents(db: Reader, run_id: str) -> list[str]:
    """The runs that a run comes directly after, in the order in which they were named."""
    sql = "SELECT parent FROM dependencies WHERE run = ? ORDER BY rowid"
    return [parent for (parent,) in db.rows(sql, run_id)]


def children(db: Reader, run_id: str) -> list[str]:
    """The runs that come directly after a run, oldest first."""
    sql = "SELECT run FROM dependencies WHERE parent = ? ORDER BY rowid"
    return [child for (child,) in db.rows(sql, run_id)]


def ancestors(db: Reader, run_id: str) -> list[str]:
    """The runs that a run comes after, directly or through others."""
    return [ancestor for (ancestor,) in db.rows(_ANCESTORS, run_id)]


def of(db: Reader, run_id: str) -> list[ParentLink]:
    return db.records(ParentLink, "SELECT * FROM dependencies WHERE run = ? ORDER BY rowid", run_id)


def may_follow(db: Reader, run_id: str) -> bool:
    """Whether a run that has not landed may yet have to take in a parent's work."""
    sql = """SELECT 1 FROM dependencies JOIN runs ON id = run WHERE run = ? AND NOT seen_landed
        AND state = 'READY_FOR_QA' AND merged_commit IS NULL LIMIT 1"""
    return bool(db.value(sql, run_id))


def standing_for(db: Reader, run_id: str) -> str:
    """The run itself or, if it has ended unproved, the latest retry that goes on with its task."""
    tries: dict[str, str] = {row["id"]: row["state"] for row in db.rows(_TRIES, run_id)}
    if tries[run_id] not in _ENDED_UNPROVED:
        return run_id
    going_on = [other for other, state in tries.items() if state not in _ENDED_UNPROVED]
    return (going_on or list(tries))[-1]


def require_no_cycle(db: Reader, run_id: str, parent: str) -> None:
    if parent == run_id or (children(db, run_id) and run_id in ancestors(db, parent)):
        problem = "itself" if parent == run_id else f"run {parent}, which comes after it"
        raise HarnessError(
            ErrorCode.CONFLICT,
            f"Run {run_id} cannot come after {problem}: that is a cycle. Nothing was recorded.",
            "Keep the order that they were first sent in. To change it, reword the items, so that they are new.",
        )


def add(db: Transaction, run_id: str, parent: str) -> None:
    """Have a run come after another, unless that would make a cycle."""
    require_no_cycle(db, run_id, parent)
    db.execute("INSERT OR IGNORE INTO dependencies (run, parent) VALUES (?, ?)", run_id, parent)


def record_seen(db: Transaction, run_id: str, seen: ParentLink) -> None:
    sql = (
        "UPDATE dependencies SET seen_commit = ?, seen_tree = ?, seen_landed = ? WHERE run = ? AND parent = ?"
    )
    db.execute(sql, seen.seen_commit, seen.seen_tree, seen.seen_landed, run_id, seen.parent)


def inherit_parents(db: Transaction, run_id: str, source: str) -> None:
    """Have a run come after all that `source` comes after."""
    for parent in parents(db, source):
        add(db, run_id, parent)


def remove(db: Transaction, run_id: str, parent: str) -> None:
    db.execute("DELETE FROM dependencies WHERE run = ? AND parent = ?", run_id, parent)


def pass_children(db: Transaction, old_id: str, new_id: str) -> None:
    """Have the runs that come after one run come after another instead."""
    db.execute("UPDATE OR REPLACE dependencies SET parent = ? WHERE parent = ?", new_id, old_id)


def pass_to_retry(db: Transaction, old_id: str, new_id: str) -> None:
    """Give a retry the parents of the run that it retries, and the children of each try that ended unproved."""
    sql = """INSERT INTO dependencies SELECT ?, parent, seen_commit, seen_tree, seen_landed
        FROM dependencies WHERE run = ? ORDER BY rowid"""
    db.execute(sql, new_id, old_id)
    above = set(ancestors(db, new_id))
    for row in db.rows(_TRIES, old_id):
        if row["state"] in _ENDED_UNPROVED and row["id"] not in above:
            pass_children(db, row["id"], new_id)
