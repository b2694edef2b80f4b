"""Evidence: the result of one check, as the database holds it.

It is bound to a tree and a contract when it is written. Whether it still holds is worked out on reading.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec
from msgspec import structs

from harness_protocol.projects import Evidence
from harnessd.execution import concealing
from harnessd.execution.verdicts import without_running
from harnessd.runs.state import records
from harnessd.runs.state.snapshot import RunSnapshot
from harnessd.store.transaction import Reader, Transaction, as_json

# "work" is a tree of the run's own branch, and "merge" that tree merged with a target that has moved.
Purpose = Literal["work", "merge", "production"]


class Recorded(NamedTuple):
    """A piece of evidence, and what it was gathered for."""

    purpose: Purpose
    evidence: Evidence


def record(db: Transaction, run_id: str, purpose: Purpose, evidence: Evidence) -> None:
    """Store the result of a check, with its event. Whoever reads either gets a hidden check's concealed."""
    evidence_id = db.insert(
        "evidence",
        run=run_id,
        purpose=purpose,
        tree=evidence.tree,
        contract_hash=evidence.contract_hash,
        result=as_json(concealing.for_storage(evidence)),
        created_at=db.now,
    )
    shown = structs.replace(concealing.evidence(evidence), id=evidence_id, excerpt=None)
    records.record_event(db, run_id, "check.finished", summarize(shown), purpose=purpose, evidence=shown)


def summarize(evidence: Evidence) -> str:
    """The result of a check in one line."""
    facts = []
    if evidence.reason:
        facts.append(evidence.reason)
    elif evidence.tests:
        facts.append(f"{evidence.tests.passed} passed")
    if evidence.flaky:
        facts.append("FLAKY: only on a retry")
    if evidence.known_failures:
        facts.append(f"known failures tolerated: {len(evidence.known_failures)}")
    if evidence.duration_s is not None:
        facts.append(f"{evidence.duration_s:.1f} s")
    subject = "The check" if evidence.check == "check" else f"Check {evidence.check}"
    return f"{subject} {evidence.status.replace('_', ' ')} ({', '.join(facts)})"


def describe_failure(failure: Evidence) -> str:
    return f"The check `{failure.check}` failed: {failure.reason}."


def list_recorded(db: Reader, run_id: str, *, in_production: bool = False) -> list[Recorded]:
    """A run's evidence, newest first: that of the contract's checks, or that of production's."""
    sql = "SELECT id, purpose, result FROM evidence WHERE run = ? AND (purpose = 'production') = ? ORDER BY id DESC"
    return [
        Recorded(purpose, structs.replace(msgspec.json.decode(result, type=Evidence), id=evidence_id))
        for evidence_id, purpose, result in db.rows(sql, run_id, in_production)
    ]


def latest_from_production(db: Reader, run_id: str) -> list[Evidence]:
    """The latest result of each production check that has run."""
    oldest_first = reversed(list_recorded(db, run_id, in_production=True))
    return list({result.check: result for _, result in oldest_first}.values())


def latest_for_tree(snapshot: RunSnapshot, recorded: Sequence[Recorded], tree: str | None) -> list[Evidence]:
    """The latest result of each check, as it stands for `tree`. An unknown tree matches nothing."""
    results = []
    for name, check in snapshot.contract.all_checks.items():
        candidates = [entry for entry in recorded if entry.evidence.check == name]
        binding = (tree, snapshot.run.contract_hash)
        fresh = next(
            (result for _, result in candidates if (result.tree, result.contract_hash) == binding), None
        )
        earlier = next((result for purpose, result in candidates if purpose == "work"), None)
        if fresh:
            results.append(fresh)
        elif earlier:
            changed = "work" if earlier.tree != tree else "contract"
            reason = f"{earlier.status.replace('_', ' ')}, but the {changed} has changed since"
            results.append(structs.replace(earlier, status="stale", reason=reason, excerpt=None))
        else:
            results.append(without_running(name, check, "unverified"))
    return results


def proves(results: Sequence[Evidence]) -> bool:
    """Whether every check that applies has passed, and there is at least one."""
    return {result.status for result in results} - {"not_applicable"} == {"passed"}


def revealed(db: Reader, run_id: str, evidence_id: int | None) -> Evidence | None:
    """One piece of evidence with what its hidden check did, if this daemon gathered it."""
    stored = db.value("SELECT result FROM evidence WHERE id = ? AND run = ?", evidence_id, run_id)
    if not stored:
        return None
    return structs.replace(concealing.revealed(msgspec.json.decode(stored)), id=evidence_id)


def revealed_on_base(db: Reader, run_id: str) -> list[Evidence] | None:
    """The evidence on a run's base, with what hidden checks did. None for an imported run."""
    stored = db.value("SELECT base_evidence FROM runs WHERE id = ?", run_id)
    if not stored:
        return None
    return [concealing.revealed(result) for result in msgspec.json.decode(stored)]
