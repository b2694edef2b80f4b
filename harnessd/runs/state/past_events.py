"""Reads back what a run's events have recorded."""

from typing import Any

import msgspec

from harness_protocol.policy import Ruling
from harnessd.store.event_types import EventType
from harnessd.store.transaction import Reader


def payloads(db: Reader, run_id: str, event_type: EventType) -> list[dict[str, Any]]:
    """The payload of each of a run's events of one type, oldest first, less those that were erased."""
    sql = "SELECT payload FROM events WHERE run = ? AND type = ? AND payload IS NOT NULL ORDER BY id"
    return [msgspec.json.decode(row["payload"]) for row in db.rows(sql, run_id, event_type)]


def denied_operations(db: Reader, run_id: str, limit: int) -> list[Ruling]:
    """The latest operations that the policy denied the run's agents: each once, oldest first."""
    sql = """SELECT payload, max(id) AS id FROM events WHERE run = ? AND type = 'tool.denied' AND payload NOT NULL
        GROUP BY json_extract(payload, '$.action', '$.subject') ORDER BY id DESC LIMIT ?"""
    newest_first = db.rows(sql, run_id, limit)
    return [msgspec.json.decode(row["payload"], type=Ruling) for row in reversed(newest_first)]
