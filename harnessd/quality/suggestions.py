"""Which memories may be worth protecting or releasing. It changes none."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness_protocol.memories import Memory
from harness_protocol.proposals import Suggestion
from harnessd.memory import memories, tokens
from harnessd.memory.anchors import WorkTree
from harnessd.projects.project_records import Place
from harnessd.quality import facts
from harnessd.store.transaction import Reader

_RECENT_RUNS, _LEAST_RUNS = 20, 3


def suggest(db: Reader, place: Place, project: Path | None, budget_tokens: int) -> list[Suggestion]:
    """Blocks, while it reads the code that memories are about."""
    owners, tree = memories.owners(db, place.project), WorkTree(place.root)
    run_ids = facts.run_ids(db, project)[:_RECENT_RUNS] if project else []
    uses = Counter(
        item
        for run_id in run_ids
        for item in {
            item for built in facts.payloads(db, run_id, "context.built") for item in built["included"]
        }
    )
    sql = "SELECT number FROM memories WHERE project IN (?, ?) AND id = ? AND NOT protected"
    often = [item for item, count in uses.most_common() if count >= max(_LEAST_RUNS, len(run_ids) / 2)]
    found = [
        _suggestion("protect", memory, f"It was recalled for {uses[item]} of the last {len(run_ids)} runs.")
        for item in often
        if (number := db.value(sql, *owners, item))
        and not (memory := memories.describe(db, number, tree)).stale
    ]
    protected = [memories.describe(db, number, tree) for number in memories.protected(db, owners)]
    return [*_to_release(protected, budget_tokens), *found]


def _to_release(protected: Sequence[Memory], budget_tokens: int) -> Iterator[Suggestion]:
    for memory in (each for each in protected if each.stale):
        yield _suggestion("release", memory, f"It leads every context, and is stale: {memory.stale_reason}.")
    sizes = {memory.id: tokens.estimate(memory.text) for memory in protected if not memory.stale}
    total = left = sum(sizes.values())
    for memory in sorted((each for each in protected if not each.stale), key=lambda each: -sizes[each.id]):
        if budget_tokens and left > budget_tokens / 2:
            left -= sizes[memory.id]
            reason = f"Protected memories take {total:,} of a run's {budget_tokens:,} tokens of context"
            yield _suggestion("release", memory, f"{reason}, and this one {sizes[memory.id]:,}.")


def _suggestion(action: str, memory: Memory, reason: str) -> Suggestion:
    return Suggestion(action=action, id=memory.id, text=memory.text[:300], reason=reason)
