"""Measures how much of what the user writes is in another language than English."""

from harnessd.memory import memories
from harnessd.memory.languages import detection
from harnessd.store.transaction import Reader

_SAMPLE = 200
_MAX_SCANNED_MESSAGES = 20_000
_SAMPLE_CHARS = 600
# A few texts show no habit.
_LEAST_TEXTS = 3


def share_not_english(db: Reader) -> float:
    """Return that share of the latest memories and of the user's latest messages, in all projects."""
    rows = db.rows(
        f"SELECT substr(text, 1, ?) FROM {memories.LATEST} ORDER BY number DESC LIMIT ?",
        _SAMPLE_CHARS,
        _SAMPLE,
    )
    rows += db.rows(
        """SELECT substr(text, 1, ?) FROM messages
        WHERE id > (SELECT max(id) FROM messages) - ? AND role = 'user' ORDER BY id DESC LIMIT ?""",
        _SAMPLE_CHARS,
        _MAX_SCANNED_MESSAGES,
        _SAMPLE,
    )
    sure = [guess for guess in (detection.guess(text) for (text,) in rows) if guess.is_sure]
    not_english = len([guess for guess in sure if guess.is_not_english])
    if not_english < _LEAST_TEXTS:
        return 0.0
    return round(not_english / len(sure), 2)
