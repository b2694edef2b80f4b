"""Suggests which memories to protect or release. It changes none."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness_protocol.memories import Memory
from harness_protocol.proposals import Suggestion
from harnessd.memory import memories, tokens
from harnessd.memory.anchors import WorkTree
from harnessd.projects.project_records import Place
from harnessd.runs.state import past_events, records
from harnessd.store.transaction import Reader

_RECENT_RUNS = 20
_MIN_RUNS = 3


def suggest(db: Reader, place: Place, git_dir: Path | None, budget_tokens: int) -> list[Suggestion]:
    """List the suggestions, releases first. Does blocking I/O, to read the code that memories are about."""
    owners = memories.owners(db, place.project)
    tree = WorkTree(place.root)
    run_ids = records.ids_created_between(db, git_dir)[:_RECENT_RUNS] if git_dir else []
    uses: Counter[str] = Counter()
    for run_id in run_ids:
        uses.update(
            {
                item
                for built in past_events.payloads(db, run_id, "context.built")
                for item in built["included"]
            }
        )
    to_protect = []
    sql = "SELECT number FROM memories WHERE project IN (?, ?) AND id = ? AND NOT protected"
    for item, count in uses.most_common():
        if count < max(_MIN_RUNS, len(run_ids) / 2):
            break
        number = db.value(sql, *owners, item)
        if not number:
            continue
        memory = memories.describe(db, number, tree)
        if not memory.stale:
            reason = f"It was recalled for {count} of the last {len(run_ids)} runs."
            to_protect.append(_suggestion("protect", memory, reason))
    protected = [memories.describe(db, number, tree) for number in memories.protected(db, owners)]
    return [*_to_release(protected, budget_tokens), *to_protect]


def _to_release(protected: Sequence[Memory], budget_tokens: int) -> Iterator[Suggestion]:
    """Suggest releasing the stale memories, and then the largest until the rest fit in half the budget."""
    for memory in protected:
        if memory.stale:
            yield _suggestion(
                "release", memory, f"It leads every context, and is stale: {memory.stale_reason}."
            )
    current = [memory for memory in protected if not memory.stale]
    sizes = {memory.id: tokens.estimate(memory.text) for memory in current}
    total = sum(sizes.values())
    left = total
    for memory in sorted(current, key=lambda memory: -sizes[memory.id]):
        if budget_tokens and left > budget_tokens / 2:
            left -= sizes[memory.id]
            reason = f"Protected memories take {total:,} of a run's {budget_tokens:,} tokens of context"
            yield _suggestion("release", memory, f"{reason}, and this one {sizes[memory.id]:,}.")


def _suggestion(action: str, memory: Memory, reason: str) -> Suggestion:
    return Suggestion(action=action, id=memory.id, text=memory.text[:300], reason=reason)
