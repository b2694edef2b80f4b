"""The kinds of sign that work is wrong though its checks pass, and what each does to a run. Pure.

Whatever notices a sign gives a `Concern` of one of these kinds. One that is nearly always a fake becomes a finding,
which holds the run for a person. The rest stay concerns, which the receipt shows.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from harness_protocol.events import digest
from harness_protocol.runs import Concern, Finding
from harnessd.proof.changed_files import MAX_LISTED


@dataclass(frozen=True, kw_only=True)
class Kind:
    """What follows from a sign of one kind."""

    # It is nearly always a fake, and so holds the run.
    holds: bool = False
    # What to ask of the agent, if it can put this right. Such a sign goes back to it once. A fake has no remedy,
    # since to tell its author what gave it away is to ask for a better one.
    remedy: str | None = None


KINDS = {
    "hollow_test": Kind(
        remedy="Make each such test assert what the code does, so that it fails if the code is wrong."
    ),
    "untested": Kind(
        remedy="Add a test that runs these lines and checks the result, or remove them if nothing needs them."
    ),
}


def findings_among(signs: Sequence[Concern]) -> list[Finding]:
    """Make a finding of each sign that holds the run. An approval outlasts edits that only move its line."""
    return [
        Finding(
            kind=sign.kind,
            summary=describe(sign),
            digest=digest([sign.path, sign.text]),
            paths=[sign.path] if sign.path else [],
        )
        for sign in signs
        if KINDS[sign.kind].holds
    ][:MAX_LISTED]


def concerns_among(signs: Sequence[Concern]) -> list[Concern]:
    return [sign for sign in signs if not KINDS[sign.kind].holds][:MAX_LISTED]


def describe(sign: Concern) -> str:
    """Say what was seen, after its place."""
    if sign.path and sign.line:
        return f"{sign.path}:{sign.line}: {sign.text}"
    if sign.path:
        return f"{sign.path}: {sign.text}"
    return sign.text
