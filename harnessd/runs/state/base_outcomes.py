"""The cache of what checks do on a base, which every run and `hctl init` share."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import msgspec
from anyio import to_thread
from msgspec import structs

from harnessd.clock import Clock, rfc3339
from harnessd.execution.verdicts import CheckOutcome
from harnessd.projects.changes import ProjectForgotten
from harnessd.store.database import Store
from harnessd.store.transaction import Reader, Transaction, Verbatim, as_json

# A machine changes too, so no outcome is trusted for ever.
KEPT_FOR_S = 7 * 24 * 3600


@dataclass(frozen=True)
class StoredOutcomes:
    """The `OutcomeCache` that the `baselines` table holds."""

    store: Store
    clock: Clock

    async def load(self, keys: Collection[str]) -> dict[str, CheckOutcome]:
        oldest = rfc3339(self.clock.wall() - KEPT_FOR_S)

        def read_outcomes(db: Reader) -> dict[str, CheckOutcome]:
            sql = "SELECT outcome FROM baselines WHERE key = ? AND created_at > ?"
            found = {key: db.value(sql, key, oldest) for key in keys}
            return {key: msgspec.json.decode(text, type=CheckOutcome) for key, text in found.items() if text}

        return await self.store.read(read_outcomes)

    async def save(self, outcomes: Mapping[str, CheckOutcome]) -> None:
        texts = await to_thread.run_sync(lambda: {key: _encode(outcome) for key, outcome in outcomes.items()})

        def cache_baseline(db: Transaction) -> None:
            for key, text in texts.items():
                db.execute("INSERT OR REPLACE INTO baselines VALUES (?, ?, ?)", key, text, db.now)
            # Each tree that passes adds rows, so each takes some expired ones away.
            db.execute(
                "DELETE FROM baselines WHERE rowid IN (SELECT rowid FROM baselines ORDER BY rowid LIMIT ?) "
                "AND created_at <= ?",
                2 * len(texts),
                rfc3339(self.clock.wall() - KEPT_FOR_S),
            )

        await self.store.write(cache_baseline)


def empty_cache(db: Transaction) -> None:
    db.execute("DELETE FROM baselines")


def on_forgotten(db: Transaction, _forgotten: ProjectForgotten) -> None:
    """Empty the whole cache when a project is forgotten: its rows quote output, and do not say whose it is."""
    empty_cache(db)


def _encode(outcome: CheckOutcome) -> Verbatim:
    """Encode an outcome, less the details of its tests' failures and what was seen of one change."""
    tests = [test._replace(detail="") for test in outcome.tests]
    return as_json(structs.replace(outcome, tests=tests, sightings=[]))
