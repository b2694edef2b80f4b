"""Puts back into a receipt what its hidden checks did. It is the one way to those, and only for a person's request."""

import json

from msgspec import structs

from harness_protocol.projects import Evidence
from harness_protocol.runs import Run
from harnessd.execution import concealing
from harnessd.store.transaction import Reader


def has_hidden_checks(receipt: Run) -> bool:
    return any(result.hidden for result in (*receipt.evidence, *receipt.production))


def reveal(db: Reader, receipt: Run) -> Run:
    """Return a receipt with the commands and the output of its hidden checks."""

    def whole(result: Evidence) -> Evidence:
        stored = db.value("SELECT result FROM evidence WHERE id = ? AND run = ?", result.id, receipt.id)
        if not result.hidden or not stored:
            return result
        found = structs.replace(concealing.revealed(json.loads(stored)), id=result.id)
        if result.status == "stale":
            return structs.replace(found, status="stale", reason=result.reason, excerpt=None)
        return found

    on_base = db.value("SELECT base_evidence FROM runs WHERE id = ?", receipt.id)
    return structs.replace(
        receipt,
        evidence=[whole(result) for result in receipt.evidence],
        production=[whole(result) for result in receipt.production],
        # An imported run has no row.
        base_evidence=list(map(concealing.revealed, json.loads(on_base)))
        if on_base
        else receipt.base_evidence,
    )
