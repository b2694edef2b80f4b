"""Which runs come after which. A run starts from the proved work of its parents, and lands after them."""

from harnessd.store.transaction import Reader, Transaction


def parents(db: Reader, run_id: str) -> list[str]:
    """The runs that a run comes directly after, in the order in which they were named."""
    sql = "SELECT parent FROM dependencies WHERE run = ? ORDER BY rowid"
    return [parent for (parent,) in db.rows(sql, run_id)]


def children(db: Reader, run_id: str) -> list[str]:
    """The runs that come directly after a run, oldest first."""
    sql = "SELECT run FROM dependencies WHERE parent = ? ORDER BY rowid"
    return [child for (child,) in db.rows(sql, run_id)]


def add(db: Transaction, run_id: str, parent: str) -> None:
    """Have a run come after another."""
    db.execute("INSERT OR IGNORE INTO dependencies VALUES (?, ?)", run_id, parent)
