"""Puts back into a receipt what its hidden checks did. It is the one way to those, and only for a person's request."""

from msgspec import structs

from harness_protocol.projects import Evidence
from harness_protocol.runs import Run
from harnessd.runs.state import evidence
from harnessd.store.transaction import Reader


def has_hidden_checks(receipt: Run) -> bool:
    return any(result.hidden for result in (*receipt.evidence, *receipt.production))


def reveal(db: Reader, receipt: Run) -> Run:
    """Return a receipt with the commands and the output of its hidden checks."""

    def whole(result: Evidence) -> Evidence:
        found = evidence.revealed(db, receipt.id, result.id) if result.hidden else None
        if found is None:
            return result
        if result.status == "stale":
            return structs.replace(found, status="stale", reason=result.reason, excerpt=None)
        return found

    return structs.replace(
        receipt,
        evidence=[whole(result) for result in receipt.evidence],
        production=[whole(result) for result in receipt.production],
        base_evidence=evidence.revealed_on_base(db, receipt.id) or receipt.base_evidence,
    )
