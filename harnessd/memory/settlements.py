"""The conflicts that the user has settled in a memory's favour. The later statement then no longer replaces it."""

from harness_protocol.recall import Hit
from harnessd.memory.caches import key_of
from harnessd.store.transaction import Reader, Transaction


def is_settled(db: Reader, memory: Hit, later: Hit) -> bool:
    sql = "SELECT 1 FROM settled_conflicts JOIN memories ON number = memory WHERE id = ? AND digest = ?"
    return bool(db.value(sql, memory.id, _digest(memory, later)))


def keep(db: Transaction, number: int, memory: Hit, later: Hit) -> None:
    db.execute("INSERT OR IGNORE INTO settled_conflicts VALUES (?, ?)", number, _digest(memory, later))


def _digest(memory: Hit, later: Hit) -> int:
    """Digest both texts, so that an edit of either opens the question again."""
    return int.from_bytes(key_of(memory.text, later.id, later.text)[:7])
