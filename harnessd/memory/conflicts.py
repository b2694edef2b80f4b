"""Lists the memories that something later contradicts, and settles such conflicts. Does blocking I/O."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from harness_protocol import learning as wire
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.memories import Memory
from harness_protocol.recall import Hit
from harnessd.memory import memories, settlements
from harnessd.memory.knowledge import Knowledge
from harnessd.memory.replacements import unranked_hit
from harnessd.memory.statements.reading import read
from harnessd.store.transaction import Transaction

# So many memories are checked, the latest first.
MAX_CHECKED = 2000
_MAX_SHOWN_CHARS = 1000


class Conflict(NamedTuple):
    """A memory, and a later memory or word of the user's that contradicts it."""

    memory: Hit
    later: Hit
    later_sentence: str

    def described(self) -> wire.Conflict:
        later_text = self.later.text if self.later.kind == "memory" else self.later_sentence
        return wire.Conflict(
            earlier=_side(self.memory, self.memory.text), later=_side(self.later, later_text)
        )


def find(knowledge: Knowledge, listed: Sequence[Memory]) -> list[Conflict]:
    conflicts = []
    for memory in listed[:MAX_CHECKED]:
        if memory.expired:
            continue
        hit = unranked_hit(
            memory.id,
            "memory",
            memory.text,
            at=memory.updated_at,
            scope=memory.scope,
            paths=memory.paths,
        )
        replacements = knowledge.replacements.find(hit, read(memory.text))
        # A memory for certain paths is an exception to one for everywhere, and no contradiction.
        rivals = [
            one for one in replacements if one.hit.kind == "memory" and (one.hit.paths or []) == memory.paths
        ]
        said = [one for one in replacements if one.hit.role == "user"]
        conflicts += [Conflict(hit, one.hit, one.statement.text) for one in rivals + said]
    return conflicts


def settle(
    db: Transaction, project_key: str, conflicts: Sequence[Conflict], kept: Collection[str]
) -> wire.Settled:
    """Settle each conflict that has a side in `kept`. A memory that loses expires, and so keeps its history."""
    concerned = [
        conflict for conflict in conflicts if conflict.memory.id in kept or conflict.later.id in kept
    ]
    if not concerned:
        message = f"There is no conflict about {', '.join(kept)}."
        raise HarnessError(ErrorCode.NOT_FOUND, message, "See `hctl memory conflicts`.")
    expired = []
    for memory, later, _ in concerned:
        winner, loser = (memory, later) if memory.id in kept else (later, memory)
        if loser.kind == "memory" and loser.id not in kept:
            number = memories.find(db, project_key, loser.id)
            memories.revise(db, number, "edit", f"settled in favour of {winner.id}", expires_at=db.now)
            expired.append(loser.id)
        else:
            settlements.keep(db, memories.find(db, project_key, memory.id), memory, later)
    return wire.Settled(settled=len(concerned), expired=list(dict.fromkeys(expired)))


def _side(hit: Hit, text: str) -> wire.ConflictSide:
    return wire.ConflictSide(id=hit.id, kind=hit.kind, text=text[:_MAX_SHOWN_CHARS], at=hit.at or "")
