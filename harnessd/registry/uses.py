"""The record of which skills were used, where and by whom."""

from harness_protocol.registry import SkillUse
from harnessd.store.transaction import Reader, Transaction

_MAX_SHOWN = 20


def record(db: Transaction, skill: str, project_key: str, by: str, digest: str | None = None) -> None:
    """Record one use. `by` is a thread, as in claude:ID or run:ID. Only a run knows which version it had."""
    db.insert("skill_uses", skill=skill, project=project_key, by=by, digest=digest, at=db.now)


def of_skill(db: Reader, skill: str, project_key: str) -> tuple[int, list[SkillUse]]:
    """How often it was used in this project, and the latest times."""
    where = "FROM skill_uses WHERE skill = ? AND project = ?"
    latest = db.records(SkillUse, f"SELECT * {where} ORDER BY id DESC LIMIT {_MAX_SHOWN}", skill, project_key)
    return db.value(f"SELECT count(*) {where}", skill, project_key), latest
