"""The daemon's task that ranks each group once all its candidates have stopped.

It keeps nothing of its own: whether a group is due is read from its runs, so a new daemon simply looks again. It is no
outbox job, since running the candidates' tests on each other may take longer than a job may.
"""

import logging

import anyio

from harnessd.candidates import choosing
from harnessd.candidates.comparing import CandidateComparer
from harnessd.runs.state import candidates
from harnessd.runs.state.activity import RunActivity
from harnessd.runs.state.snapshot import RunRecord
from harnessd.store.database import Store
from harnessd.store.transaction import Reader, Transaction
from harnessd.work.outbox import backoff_s

# After so many faults, a group is ranked without running any test.
_MAX_TRIES_WITH_TESTS = 3
_log = logging.getLogger(__name__)


class Chooser:
    """Compares the groups that are due, and records each choice."""

    def __init__(self, store: Store, comparer: CandidateComparer, activity: RunActivity) -> None:
        self._store = store
        self._comparer = comparer
        self._activity = activity
        # The groups that are being compared, by their first run.
        self._under_way: dict[str, anyio.CancelScope] = {}

    async def run(self) -> None:
        """Work until cancelled. A comparison is dropped if a candidate goes on meanwhile, or a person picks one."""
        async with anyio.create_task_group() as tasks:
            while True:
                changed = self._activity.changed.upcoming()
                due = await self._store.read(_due_groups)
                for first_run, scope in self._under_way.items():
                    if first_run not in due:
                        scope.cancel()
                for first_run in due - self._under_way.keys():
                    self._under_way[first_run] = anyio.CancelScope()
                    tasks.start_soon(self._choose_until_done, first_run)
                await changed.wait()

    async def _choose_until_done(self, first_run: str) -> None:
        failures = 0
        with self._under_way[first_run]:
            while True:
                try:
                    await self._choose(first_run, runs_tests=failures < _MAX_TRIES_WITH_TESTS)
                    break
                except Exception:
                    _log.exception("cannot_rank_candidates", extra={"run": first_run})
                    failures += 1
                    await anyio.sleep(backoff_s(min(failures, 10)))
        del self._under_way[first_run]
        self._activity.announce_change()

    async def _choose(self, first_run: str, *, runs_tests: bool) -> None:
        group = await self._store.read(lambda db: candidates.group_of(db, first_run))
        if not _is_due(group):
            return
        ranked = await self._comparer.compare([member.id for member in group], runs_tests=runs_tests)

        def choose_candidate(db: Transaction) -> None:
            latest = candidates.group_of(db, first_run)
            if _is_due(latest) and _what_was_compared(latest) == _what_was_compared(group):
                choosing.record_ranking(db, ranked)

        await self._store.write(choose_candidate)


def _due_groups(db: Reader) -> set[str]:
    return {
        first_run
        for first_run in candidates.competing_groups(db)
        if _is_due(candidates.group_of(db, first_run))
    }


def _is_due(group: list[RunRecord]) -> bool:
    return bool(group) and all(
        member.candidacy == "competing" and not member.has_work_of_its_own for member in group
    )


def _what_was_compared(group: list[RunRecord]) -> list[tuple[str, ...]]:
    return [(member.id, member.state, member.tree, member.contract_hash) for member in group]
