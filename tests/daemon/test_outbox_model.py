"""The outbox on real SQLite, against a model that is simple enough to be obviously right."""

import tempfile
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from harness_protocol.errors import HarnessError
from harnessd.store import schema
from harnessd.store.transaction import Origin, Transaction
from harnessd.work import outbox

LEASE_S = 10


@dataclass
class ModelJob:
    partition: str
    state: str = "pending"
    due_at: float = 0
    lease_until: float = 0
    holder: object = None
    failures: int = 0
    interruptions: int = 0


class OutboxMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.now = 1000.0
        self.jobs = {}
        self.leases = []
        self.enqueued, self.ended = [], []
        self.open()

    def open(self):
        self.connection = schema.open_for_writing(Path(self.folder.name, "db"), schema.shipped_migrations())
        self.connection.execute("PRAGMA synchronous = OFF")
        self.epoch = outbox.begin_epoch(self.db)

    @property
    def db(self):
        return Transaction(self.connection, Origin(), self.now)

    def held(self, lease):
        job = self.jobs.get(lease.id)
        return job if job and job.state == "leased" and job.holder is lease else None

    def interrupt(self, lost, quarantined):
        for job in lost:
            job.interruptions += 1
            job.state = "quarantined" if job.interruptions >= outbox.MAX_INTERRUPTIONS else "pending"
        assert len(quarantined) == sum(job.state == "quarantined" for job in lost)

    def some_lease(self, back):
        return self.leases[-1 - back % len(self.leases)]

    @rule(partition=st.sampled_from("abc"))
    def enqueue(self, partition):
        job_id = outbox.enqueue(self.db, partition, "kind")
        self.jobs[job_id] = ModelJob(partition)
        self.enqueued.append((partition, job_id))

    @rule(limit=st.integers(0, 3))
    def claim(self, limit):
        heads = {job.partition: job_id for job_id, job in reversed(self.jobs.items())}
        due = [
            i
            for i in sorted(heads.values())
            if self.jobs[i].state == "pending" and self.jobs[i].due_at <= self.now
        ]
        leases = outbox.claim(self.db, self.epoch, self.now + LEASE_S, limit)
        assert [lease.id for lease in leases] == due[:limit]
        for lease in leases:
            job = self.jobs[lease.id]
            job.state, job.holder, job.lease_until = "leased", lease, self.now + LEASE_S
        self.leases += leases
        self.latest = leases

    @precondition(lambda self: self.leases)
    @rule(backs=st.lists(st.integers(0, 5), min_size=1, max_size=3))
    def complete(self, backs):
        leases = [self.some_lease(back) for back in backs]
        held = {lease.id for lease in leases if self.held(lease)}
        assert outbox.complete(self.db, *leases) == len(held)
        self.ended += [(self.jobs.pop(job_id).partition, job_id) for job_id in held]

    @precondition(lambda self: self.leases)
    @rule(back=st.integers(0, 5))
    def fail(self, back):
        lease = self.some_lease(back)
        quarantined = outbox.fail(self.db, lease, "oops")
        if job := self.held(lease):
            job.failures += 1
            job.due_at = self.now + outbox.backoff_s(job.failures)
            job.state = "quarantined" if job.failures >= outbox.MAX_ATTEMPTS else "pending"
        assert bool(quarantined) == bool(job and job.state == "quarantined")

    @precondition(lambda self: self.leases)
    @rule(back=st.integers(0, 5), release=st.booleans())
    def renew_or_release(self, back, release):
        lease = self.some_lease(back)
        job = self.held(lease) or ModelJob("stale")
        if release:
            outbox.release(self.db, lease)
            job.state = "pending"
        else:
            outbox.renew(self.db, [lease], self.now + LEASE_S)
            job.lease_until = self.now + LEASE_S

    @rule(seconds=st.sampled_from([0.25, 1, 6, 11, 400]))
    def pass_time(self, seconds):
        self.now += seconds
        lapsed = [job for job in self.jobs.values() if job.state == "leased" and job.lease_until < self.now]
        self.interrupt(lapsed, outbox.reclaim(self.db, self.epoch, self.now))

    @rule()
    def restart(self):
        self.connection.close()
        self.open()
        self.interrupt(
            [job for job in self.jobs.values() if job.state == "leased"],
            outbox.reclaim(self.db, self.epoch, 0),
        )

    @precondition(lambda self: self.jobs)
    @rule(pick=st.integers(0, 3), drop=st.booleans())
    def retry_or_drop(self, pick, drop):
        job_id = list(self.jobs)[pick % len(self.jobs)]
        act = outbox.drop if drop else outbox.retry
        if self.jobs[job_id].state != "quarantined":
            with pytest.raises(HarnessError, match="not quarantined"):
                act(self.db, job_id)
        elif act(self.db, job_id) and drop:
            self.ended.append((self.jobs.pop(job_id).partition, job_id))
        else:
            self.jobs[job_id] = ModelJob(self.jobs[job_id].partition)

    @invariant()
    def matches_the_model(self):
        stored = [(job.id, job.state, job.attempts) for job in outbox.jobs(self.db, None, 0, 1000)]
        assert stored == [(job_id, job.state, job.failures) for job_id, job in self.jobs.items()]
        counts, states = outbox.counts(self.db, self.now), [job.state for job in self.jobs.values()]
        assert [counts.pending, counts.leased, counts.quarantined] == [
            states.count(s) for s in ("pending", "leased", "quarantined")
        ]

    def teardown(self):
        """Once the faults stop, every job ends exactly once, and in its partition's order."""
        try:
            for _ in range(len(self.jobs)):
                self.pass_time(400)
                for pick, job in enumerate(list(self.jobs.values())):
                    if job.state == "quarantined":
                        self.retry_or_drop(pick, drop=False)
                self.claim(3)
                for back in range(len(self.latest)):
                    self.complete([back])
            assert sorted(self.ended, key=lambda ended: ended[0]) == sorted(self.enqueued)
        finally:
            self.connection.close()
            self.folder.cleanup()


@pytest.mark.parametrize("examples", [15, pytest.param(80, marks=pytest.mark.thorough)])
def test_the_outbox_behaves_like_its_model(examples, monkeypatch):
    # Low limits, so that short histories reach quarantine.
    monkeypatch.setattr(outbox, "MAX_ATTEMPTS", 2)
    monkeypatch.setattr(outbox, "MAX_INTERRUPTIONS", 3)
    run_state_machine_as_test(OutboxMachine, settings=settings(max_examples=examples, stateful_step_count=60))


@pytest.mark.parametrize("partitions", [1, 100, 100_000])
def test_a_job_costs_no_more_with_100k_pending_than_with_1k(tmp_path, partitions):
    """Counted in SQLite's own instructions, which no load on the machine can change."""

    def steps_for_a_job(pending):
        with closing(
            schema.open_for_writing(tmp_path / str(pending), schema.shipped_migrations())
        ) as connection:
            connection.execute(
                """WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i + 1 < ?1)
                INSERT INTO outbox (partition, successor, kind, payload, state, created_at)
                SELECT i % ?2, iif(i + ?2 < ?1, i + ?2 + 1, NULL), 'k', 'null', iif(i < ?2, 'ready', 'behind'), '' FROM n""",
                (pending, partitions),
            )
            db, steps = Transaction(connection, Origin(), 0), []
            connection.set_progress_handler(lambda: steps.append(1), 1)
            outbox.enqueue(db, "0", "k")
            outbox.reclaim(db, 1, 0)
            assert outbox.complete(db, *outbox.claim(db, 1, 1, limit=1)) and outbox.next_due_at(db) is None
            return len(steps)

    assert steps_for_a_job(100_000) == steps_for_a_job(1000) > 0
