"""Adds up what agents have used. Pure."""

from collections.abc import Sequence
from typing import TypeVar

from harness_protocol.runs import Usage
from harnessd.runs.course import PhaseRecord

Number = TypeVar("Number", int, float)


def of_turn(turn: PhaseRecord) -> Usage:
    return total(
        [Usage(input_tokens=turn.input_tokens, output_tokens=turn.output_tokens, cost_usd=turn.cost_usd)]
    )


def of_run(history: Sequence[PhaseRecord]) -> Usage:
    """A turn that was cut short before it spent anything does not make the total unknown."""
    turns = [(record, of_turn(record)) for record in history if record.kind in ("agent", "reading")]
    return total(
        [u for turn, u in turns if turn.is_finished or u.input_tokens or u.output_tokens or u.cost_usd]
    )


def total(parts: Sequence[Usage]) -> Usage:
    cost_usd = _sum([part.cost_usd for part in parts])
    return Usage(
        input_tokens=_sum([part.input_tokens for part in parts]),
        output_tokens=_sum([part.output_tokens for part in parts]),
        cost_usd=cost_usd and round(cost_usd, 6),
    )


def _sum(parts: Sequence[Number | None]) -> Number | None:
    """One unknown part makes the total unknown."""
    known = [part for part in parts if part is not None]
    return sum(known) if known and len(known) == len(parts) else None
