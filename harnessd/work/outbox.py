"""The outbox: effects that must happen, kept as rows until they have.

A job is inserted in the transaction of the change that calls for it, so neither can exist without the other. This
module holds the rules, as functions of a transaction; `dispatcher` runs the jobs.

Each job belongs to a partition, whose jobs run one at a time and in order. They form a list through `successor`,
and only its head can be claimed. A job is in one of these states:

| State | Means |
|---|---|
| behind | An earlier job of its partition has not finished |
| ready | It can be claimed |
| leased | A worker has it |
| delayed | It has failed or was put off, and is ready again at `due_at` |
| quarantined | It has used up its attempts, and holds up its partition until a person retries or drops it |

A worker may die, or only seem dead, so an effect can run more than once. But each claim raises the job's token, and
only the present token can settle the job, so it completes once. A completed job is deleted.

A lease ends at a time on the awake clock, which means nothing to the next daemon. So each start of the daemon is a
new epoch, and takes back all leases of earlier ones at once.
"""

import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from harness_protocol.daemon import OutboxCounts
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.redaction import redact
from harness_protocol.upkeep import Job
from harness_protocol.version import VERSION
from harnessd.store.transaction import Reader, Transaction, Verbatim, exact_json

MAX_ATTEMPTS = 8
# Counted apart from failures: a crash interrupts every leased job, and at most one of them is to blame.
MAX_INTERRUPTIONS = 25
MAX_BACKOFF_S = 300.0

_JOBS = """SELECT * FROM (
    SELECT id, kind, partition, run, attempts, error, created_at,
        CASE WHEN state IN ('leased', 'quarantined') THEN state ELSE 'pending' END AS state
    FROM outbox)"""


class Lease(NamedTuple):
    """A claimed job, as its handler gets it."""

    id: int
    token: int  # how often the job has been claimed, this time included
    partition: str
    kind: str
    payload: str  # JSON
    run: str | None
    attempts: int  # how often it has failed


@dataclass(frozen=True)
class Quarantined:
    """Published when a job has used up its attempts, and waits for a person."""

    job: Job


@dataclass(frozen=True)
class Claimable:
    """A notice that there may be a job to claim."""


def backoff_s(failures: int) -> float:
    """Return how long to wait after so many failures: half a second, and three times as long after each."""
    return min(MAX_BACKOFF_S, 0.5 * 3.0 ** (failures - 1))


def enqueue(
    db: Transaction, partition: str, kind: str, payload: object = None, run: str | None = None
) -> int:
    """Add a job at the end of its partition, and return its id."""
    tail = _tail(db, partition)
    job_id = db.insert(
        "outbox",
        partition=Verbatim(partition),
        kind=kind,
        payload=exact_json(payload),
        run=run,
        state="behind" if tail else "ready",
        created_at=db.now,
    )
    if tail:
        db.update("outbox", tail, successor=job_id)
    db.announce(Claimable())
    return job_id


def enqueue_unless_waiting(db: Transaction, partition: str, kind: str, payload: object = None) -> None:
    """Add a job, unless the partition has one that has not started.

    It is for a partition whose jobs are all alike, and each do whatever there is to do when they start.
    """
    if _tail_state(db, partition) in (None, "leased"):
        enqueue(db, partition, kind, payload)


def schedule(db: Transaction, partition: str, kind: str, run: str | None, delay_s: float = 0.0) -> None:
    """Like `enqueue_unless_waiting`, for a job that may be put off. Without a delay, one that is put off is due now.

    A delay over MAX_BACKOFF_S is cut short, so a job that must wait longer looks at the time itself.
    """
    if not delay_s:
        sql = """UPDATE outbox SET state = 'ready', attempts = iif(state = 'delayed', attempts, 0), interruptions = 0
            WHERE state IN ('delayed', 'quarantined') AND partition = ?"""
        db.execute(sql, Verbatim(partition))
        db.announce(Claimable())
    tail = _tail_state(db, partition)
    if tail in (None, "leased"):
        job_id = enqueue(db, partition, kind, run=run)
        if delay_s and tail is None:
            db.update("outbox", job_id, state="delayed", due_at=db.wall_time + min(delay_s, MAX_BACKOFF_S))


def has_jobs(db: Reader, partition: str) -> bool:
    return bool(_tail(db, partition))


def begin_epoch(db: Transaction) -> int:
    return db.insert("epochs", version=VERSION, started_at=db.now)


def claim(db: Transaction, epoch: int, lease_until: float, limit: int) -> list[Lease]:
    """Lease up to `limit` jobs that are ready or due, oldest first."""
    db.execute("UPDATE outbox SET state = 'ready' WHERE state = 'delayed' AND due_at <= ?", db.wall_time)
    # A job that is due further ahead than any backoff was delayed before the wall clock was set back.
    db.execute(
        "UPDATE outbox SET state = 'ready' WHERE state = 'delayed' AND due_at > ?",
        db.wall_time + MAX_BACKOFF_S,
    )
    rows = db.rows(
        """UPDATE outbox SET state = 'leased', token = token + 1, epoch = ?, lease_until = ?
        WHERE id IN (SELECT id FROM outbox WHERE state = 'ready' ORDER BY id LIMIT ?)
        RETURNING id, token, partition, kind, payload, run, attempts""",
        epoch,
        lease_until,
        limit,
    )
    return sorted(map(Lease._make, rows))


def renew(db: Transaction, leases: Iterable[Lease], lease_until: float) -> None:
    for lease in leases:
        _update_held(db, lease, "lease_until = ?", lease_until)


def reclaim(db: Transaction, epoch: int, awake_time: float, blameless: Collection[str] = ()) -> list[Job]:
    """Take back lapsed leases and those of other epochs. Return the jobs that this quarantines.

    A daemon's death does not count against the `blameless` kinds.
    """
    for kind in blameless:
        db.execute(
            "UPDATE outbox SET state = 'ready' WHERE state = 'leased' AND epoch != ? AND kind = ?",
            epoch,
            kind,
        )
    rows = db.rows(
        """UPDATE outbox SET
            interruptions = interruptions + 1,
            state = iif(interruptions + 1 < ?1, 'ready', 'quarantined'),
            error = iif(interruptions + 1 < ?1, error, 'The job was interrupted too many times.')
        WHERE state = 'leased' AND (epoch != ?2 OR lease_until < ?3) RETURNING id, state""",
        MAX_INTERRUPTIONS,
        epoch,
        awake_time,
    )
    return [get(db, row["id"]) for row in rows if row["state"] == "quarantined"]


def release(db: Transaction, lease: Lease) -> None:
    """Hand back a job that was not finished, at no cost to it."""
    _update_held(db, lease, "state = 'ready'")


def complete(db: Transaction, *leases: Lease) -> int:
    """Delete finished jobs, and return how many of their leases were still valid.

    For a lease that was not, the caller must record nothing: another worker has the job.
    """
    held = """id IN (SELECT job.id FROM json_each(?) AS lease CROSS JOIN outbox AS job
        ON job.id = json_extract(lease.value, '$[0]') AND job.token = json_extract(lease.value, '$[1]')
        WHERE job.state = 'leased')"""
    return _remove_heads(db, held, Verbatim(json.dumps([(lease.id, lease.token) for lease in leases])))


def fail(db: Transaction, lease: Lease, error: str) -> Job | None:
    """Delay the job for another attempt, or quarantine it and return it."""
    failures = lease.attempts + 1
    state = "delayed" if failures < MAX_ATTEMPTS else "quarantined"
    due_at = db.wall_time + backoff_s(failures)
    held = _update_held(
        db, lease, "state = ?, attempts = ?, due_at = ?, error = ?", state, failures, due_at, redact(error)
    )
    if held and state == "quarantined":
        return get(db, lease.id)
    return None


def postpone(db: Transaction, lease: Lease, delay_s: float, why: str) -> None:
    """Put a job off without counting a failure, as when the disk is full."""
    _update_held(db, lease, "state = 'delayed', due_at = ?, error = ?", db.wall_time + delay_s, redact(why))


def retry(db: Transaction, job_id: int) -> Job:
    """Give a quarantined job all of its attempts again."""
    _require_quarantined(db, job_id)
    db.update("outbox", job_id, state="ready", attempts=0, interruptions=0)
    db.announce(Claimable())
    return get(db, job_id)


def drop(db: Transaction, job_id: int) -> Job:
    """Delete a quarantined job, so that its partition goes on."""
    job = _require_quarantined(db, job_id)
    _remove_heads(db, "id = ?", job_id)
    db.announce(Claimable())
    return job


def delete_partitions_of(db: Transaction, run_id: str) -> None:
    """Delete every job of a run that is being erased. Its partitions are named `KIND:ID`."""
    db.execute("DELETE FROM outbox WHERE partition GLOB '*:' || ?", run_id)


def get(db: Reader, job_id: int) -> Job:
    """Read one job, or raise NOT_FOUND."""
    found = db.records(Job, f"{_JOBS} WHERE id = ?", job_id)
    if not found:
        raise HarnessError(
            ErrorCode.NOT_FOUND, f"The outbox has no job {job_id}.", "List its jobs: hctl outbox ls"
        )
    return found[0]


def jobs(db: Reader, state: str | None, after: int, limit: int) -> list[Job]:
    sql = f"{_JOBS} WHERE id > ? AND state = coalesce(?, state) ORDER BY id LIMIT ?"
    return db.records(Job, sql, after, state, limit)


def is_progressing(db: Reader, partition: str) -> bool:
    """Whether the partition has a job that is running or about to."""
    stuck = """SELECT 1 FROM outbox WHERE state = 'delayed' AND partition = ?1
        UNION ALL SELECT 1 FROM outbox WHERE state = 'quarantined' AND partition = ?1"""
    return bool(_tail(db, partition)) and not db.value(stuck, Verbatim(partition))


def find_lasting_error(db: Reader, partitions: Sequence[str]) -> str | None:
    """The error of a job in these partitions that has failed more than once, or is quarantined."""
    sql = """SELECT error FROM outbox WHERE (attempts > 1 OR state = 'quarantined')
        AND partition IN (SELECT value FROM json_each(?))"""
    error: str | None = db.value(sql, exact_json(partitions))
    return error


def partitions_with(db: Reader, kind: str, *, failed: bool = False) -> list[str]:
    """List the partitions that have a job of this kind. With `failed`, only a job with an error counts."""
    sql = "SELECT DISTINCT partition FROM outbox WHERE kind = ? AND (error IS NOT NULL OR NOT ?)"
    return [row[0] for row in db.rows(sql, kind, failed)]


def next_due_at(db: Reader) -> float | None:
    due_at: float | None = db.value("SELECT min(due_at) FROM outbox WHERE state = 'delayed'")
    return due_at


def lag_s(db: Reader, kind: str, wall_time: float) -> float:
    """Return the age of the oldest job of a kind."""
    oldest = db.value("SELECT created_at FROM outbox WHERE kind = ? ORDER BY id LIMIT 1", kind)
    return _age_s(oldest, wall_time)


def _age_s(since: str | None, wall_time: float) -> float:
    if not since:
        return 0.0
    return max(0.0, round(wall_time - datetime.fromisoformat(since).timestamp(), 3))


def counts(db: Reader, wall_time: float) -> OutboxCounts:
    """Count the jobs by state, and measure how long the oldest has waited."""
    [(total, leased, quarantined)] = db.rows(
        """SELECT count(*), count(*) FILTER (WHERE state = 'leased'),
            count(*) FILTER (WHERE state = 'quarantined') FROM outbox"""
    )
    # A job that was put off on purpose is not late.
    oldest = db.value(
        """SELECT created_at FROM outbox WHERE state != 'quarantined' AND (state != 'delayed' OR attempts)
        ORDER BY id LIMIT 1"""
    )
    return OutboxCounts(
        pending=total - leased - quarantined,
        leased=leased,
        quarantined=quarantined,
        lag_s=_age_s(oldest, wall_time),
    )


def _update_held(db: Transaction, lease: Lease, assignments: str, *values: object) -> bool:
    """Update a job if its lease is still valid, and return whether it was."""
    sql = f"UPDATE outbox SET {assignments} WHERE id = ? AND token = ? AND state = 'leased'"
    return bool(db.execute(sql, *values, lease.id, lease.token))


def _tail(db: Reader, partition: str) -> int | None:
    """Return the id of a partition's last job."""
    sql = "SELECT id FROM outbox WHERE partition = ? AND successor IS NULL"
    tail: int | None = db.value(sql, Verbatim(partition))
    return tail


def _tail_state(db: Reader, partition: str) -> str | None:
    sql = "SELECT state FROM outbox WHERE partition = ? AND successor IS NULL"
    state: str | None = db.value(sql, Verbatim(partition))
    return state


def _remove_heads(db: Transaction, condition: str, *values: object) -> int:
    """Delete jobs that head their partitions, and make their successors ready."""
    successors = f"SELECT successor FROM outbox WHERE {condition}"
    db.execute(f"UPDATE outbox SET state = 'ready' WHERE id IN ({successors})", *values)
    return db.execute(f"DELETE FROM outbox WHERE {condition}", *values)


def _require_quarantined(db: Reader, job_id: int) -> Job:
    job = get(db, job_id)
    if job.state != "quarantined":
        raise HarnessError(
            ErrorCode.CONFLICT,
            f"Job {job_id} is {job.state}, not quarantined.",
            "The daemon is still working on it. Watch it: hctl outbox ls",
        )
    return job
