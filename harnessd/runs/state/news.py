"""What is news to the user: the runs of recent batches, and those that landed with nobody following.

Reading it changes nothing. A run that has ended stops being news when the user clears it, after a week, or when
they send a batch more than half a day later.
"""

import json
from collections import Counter
from collections.abc import Collection, Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from harness_protocol.news import BatchReport, Cost
from harness_protocol.runs import RunState
from harnessd.clock import rfc3339
from harnessd.runs.state import batches, records
from harnessd.store.transaction import Reader, Transaction
from harnessd.workflow import states

_MAX_AGE_S = 7 * 86_400
# Whoever adds to a list in the evening still wants to hear, in the morning, of what had landed by then.
_SAME_NIGHT_S = 12 * 3600


class NewsRow(NamedTuple):
    """A run that is news."""

    id: str
    root: str
    batch: str | None
    state: str
    merged_commit: str | None


def read(db: Reader, git_dir: Path | None, wall_time: float) -> list[NewsRow]:
    """The news of one project or of all, in the order of each run's last change."""
    scope = f"git_dir IN ({records.WITH_PREDECESSORS})" if git_dir else "?2 IS NULL"
    sql = f"""SELECT git_dir, max(created_at) FROM runs JOIN queue ON run = id
        WHERE batch IS NOT NULL AND retry_of IS NULL AND created_at >= ?1 AND {scope} GROUP BY git_dir"""
    oldest = rfc3339(wall_time - _MAX_AGE_S)
    since = {
        repository: rfc3339(datetime.fromisoformat(sent_at).timestamp() - _SAME_NIGHT_S)
        for repository, sent_at in db.rows(sql, oldest, git_dir)
    }
    sql = f"""SELECT id, root, batch, state, merged_commit, git_dir, updated_at FROM runs LEFT JOIN queue ON run = id
        WHERE (batch IS NOT NULL OR landed_unseen) AND {scope}
        AND NOT (is_dismissed AND state IN ('COMPLETE', 'CANCELLED'))
        AND (updated_at >= ?1 OR state NOT IN ('COMPLETE', 'FAILED', 'CANCELLED'))
        AND NOT EXISTS (SELECT 1 FROM runs AS later WHERE later.retry_of = runs.id) ORDER BY updated_at, number"""
    return [
        NewsRow(*row[:5])
        for row in db.rows(sql, oldest, git_dir)
        if row["state"] not in states.FINAL or row["updated_at"] >= since.get(row["git_dir"], "")
    ]


def report_batches(db: Reader, rows: Sequence[NewsRow]) -> list[BatchReport]:
    """Count the runs of each batch among `rows`."""
    by_batch: dict[str, list[NewsRow]] = {}
    for row in rows:
        if row.batch:
            by_batch.setdefault(row.batch, []).append(row)
    if not by_batch:
        return []
    held = records.ids_held(db)
    needing_nobody = records.ids_needing_nobody(db)
    return [
        BatchReport(
            id=batch_id,
            name=batches.get(db, batch_id).name,
            project=members[0].root,
            cost=cost_of(db, [row.id for row in members]),
            **Counter(_counted_as(row, held, needing_nobody) for row in members),
        )
        for batch_id, members in by_batch.items()
    ]


def _counted_as(row: NewsRow, held: Collection[str], needing_nobody: Collection[str]) -> str:
    """The field of `BatchReport` that counts a run."""
    if row.state == RunState.FAILED:
        return "failed"
    if row.merged_commit:
        return "landed"
    if row.state == RunState.COMPLETE:
        return "unchanged"
    if row.state == RunState.CANCELLED:
        return "cancelled"
    if row.id in held:
        return "held"
    if row.state in states.WORKING or row.id in needing_nobody:
        return "working"
    return "ready" if row.state == RunState.READY_FOR_QA else "waiting"


def cost_of(db: Reader, run_ids: Collection[str]) -> Cost:
    """What runs have cost, with those that they retry and their fellow candidates. Turns count as in `usage.counts`."""
    sql = """WITH RECURSIVE named (id) AS (SELECT value FROM json_each(?)),
        tries (id) AS (
            SELECT id FROM named
            UNION SELECT run FROM candidates WHERE first_run IN (SELECT first_run FROM candidates WHERE run IN named)
            UNION SELECT retry_of FROM runs JOIN tries USING (id) WHERE retry_of IS NOT NULL
        )
        SELECT total(cost_usd), count(DISTINCT iif(cost_usd IS NULL, run, NULL)),
            total(input_tokens + output_tokens), count(*) - count(input_tokens + output_tokens)
        FROM phases WHERE run IN tries AND agent IS NOT NULL
        AND (status IN ('passed', 'failed') OR input_tokens OR output_tokens OR cost_usd)"""
    [(known_usd, unknown_runs, tokens, turns_without_tokens)] = db.rows(sql, json.dumps(list(run_ids)))
    known_usd = round(known_usd, 6)
    return Cost(
        usd=None if unknown_runs else known_usd,
        known_usd=known_usd,
        unknown_runs=unknown_runs,
        tokens=None if turns_without_tokens else int(tokens),
    )


def set_landed_unseen(db: Transaction, run_id: str, *, is_unseen: bool) -> None:
    db.execute(
        "UPDATE runs SET landed_unseen = ? WHERE id = ? AND merged_commit IS NOT NULL", is_unseen, run_id
    )


def clear(db: Transaction, git_dir: Path | None) -> int:
    """Take the runs that are over, other than failures, out of the news. Return how many there were."""
    over = [
        row for row in read(db, git_dir, db.wall_time) if row.state in (RunState.COMPLETE, RunState.CANCELLED)
    ]
    for row in over:
        records.mark_dismissed(db, row.id)
    return len(over)
