"""Adds up what agents have used. Pure."""

from collections.abc import Sequence
from typing import TypeVar

from harness_protocol.runs import Usage
from harnessd.workflow.progress import PhaseRecord

Number = TypeVar("Number", int, float)


def of_turn(turn: PhaseRecord) -> Usage:
    return total([Usage(**{name: getattr(turn, name) for name in Usage.__struct_fields__})])


def counts(record: PhaseRecord) -> bool:
    """Whether a record is part of a total. A turn that was cut short before it spent anything is not."""
    has_spent = record.input_tokens or record.output_tokens or record.cost_usd
    return record.traits.is_agent_turn and bool(record.is_finished or has_spent)


def of_run(history: Sequence[PhaseRecord]) -> Usage:
    return total([of_turn(record) for record in history if counts(record)])


def total(parts: Sequence[Usage]) -> Usage:
    """Add up each figure. It is unknown if it is for any part."""
    cost_usd = _sum([part.cost_usd for part in parts])
    return Usage(
        input_tokens=_sum([part.input_tokens for part in parts]),
        output_tokens=_sum([part.output_tokens for part in parts]),
        cost_usd=cost_usd and round(cost_usd, 6),
        cached_tokens=_sum([part.cached_tokens for part in parts]),
    )


def _sum(parts: Sequence[Number | None]) -> Number | None:
    known = [part for part in parts if part is not None]
    return sum(known) if known and len(known) == len(parts) else None
