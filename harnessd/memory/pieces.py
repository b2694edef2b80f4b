"""Turns memories, messages and search hits into the pieces that `packing` fits into a context."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Literal

from harness_protocol.recall import ContextItem, Hit
from harnessd.memory import memories, threads
from harnessd.memory.anchors import WorkTree
from harnessd.memory.packing import ContextPiece
from harnessd.memory.paths_in_play import Work, memories_elsewhere
from harnessd.store.transaction import Reader

# A sentence or a line, of at most 120 characters.
_PASSAGE = re.compile(r"[^\n]{1,120}?(?:\n|\. |$)|[^\n]{1,120}")


def focus_at(offset: int) -> Callable[[], int]:
    """Make the `focus` of a piece whose most telling part is known already."""
    return lambda: offset


def from_protected_memories(db: Reader, owners: memories.Owners, work: Work) -> Iterator[ContextPiece]:
    """Yield the protected memories that apply to some work, oldest first. Does blocking I/O, to see which are stale."""
    tree = WorkTree(work.place.root)
    elsewhere = memories_elsewhere(db, owners, work)
    for number in memories.protected(db, owners):
        if number in elsewhere:
            continue
        memory = memories.describe(db, number, tree)
        origin = {
            "protected": True,
            "scope": memory.scope,
            "topic": memory.topic,
            "about": memory.about,
            "paths": " ".join(memory.paths),
        }
        yield ContextPiece(
            memory.id, "memory", "protected", memory.text, origin, "it is protected", memory.stale_reason
        )


def from_messages(
    db: Reader, spans: list[threads.ThreadSpan], section: Literal["protected", "recent"]
) -> Iterator[ContextPiece]:
    """Yield a thread's messages, newest first. For the protected section, yield only the protected ones."""
    is_protected = section == "protected"
    if is_protected:
        reason = "it is protected"
    else:
        reason = "it is one of the thread's latest"
    for name, message in threads.newest_first(db, spans, only_protected=is_protected):
        text = threads.spoken(message)
        # Of a tool's output, the end tells most.
        focus = focus_at(len(text) if message.role == "tool" else 0)
        origin = {
            "protected": is_protected,
            "role": message.role,
            "speaker": message.speaker,
            "tool_call_id": message.tool_call_id,
        }
        yield ContextPiece(
            threads.message_id(name, message.seq), "message", section, text, origin, reason, focus=focus
        )


def from_hits(hits: Sequence[Hit], query: str) -> tuple[list[ContextPiece], list[ContextItem]]:
    """Return pieces for the hits that are relevant enough, and an entry that says why for each of the others."""
    if not hits:
        return [], []
    # Imported late, since they load tantivy.
    from harnessd.memory import ranking, terms

    query_terms = set(terms.of_query(query))
    is_filler = terms.is_filler(query)

    def find_best_passage(text: str) -> int:
        """Return where the passage with most of the query's words begins."""
        passages = _PASSAGE.finditer(text)
        best = max(
            passages, key=lambda found: len(query_terms.intersection(terms.of_text(found[0]))), default=None
        )
        return best.start() if best else 0

    relevant = []
    irrelevant = []
    # Someone chose to save a memory, and it is short. It must not lose its room to a long chunk.
    for hit in sorted(hits, key=lambda hit: hit.kind != "memory"):
        if is_filler:
            reason = "the query names no subject"
        else:
            reason = _describe_match(hit)
        focus = cache(partial(find_best_passage, hit.text))
        piece = ContextPiece(
            hit.id, hit.kind, "recalled", hit.text, _origin_of(hit), reason, hit.stale_reason, focus
        )
        if not is_filler and ranking.is_relevant(hit.kind, hit.coverage, hit.similarity):
            relevant.append(piece)
        else:
            irrelevant.append(piece.listed(f"it is below the relevance floor: {reason}"))
    # Of pieces with one id, the best is kept, in the place of the last.
    by_id = {piece.id: piece for piece in reversed(relevant)}
    return list(reversed(by_id.values())), irrelevant


def _describe_match(hit: Hit) -> str:
    description = f"it has {hit.coverage:.0%} of the query's words"
    if hit.similarity is not None:
        description += f", and a similarity of {hit.similarity:.2f}"
    return description


def _origin_of(hit: Hit) -> dict[str, object]:
    return {
        "scope": hit.scope,
        "topic": hit.topic,
        "about": hit.about,
        "paths": " ".join(hit.paths or []),
        "role": hit.role,
        "speaker": hit.speaker,
        "date": (hit.at or "")[:10],
        "part": hit.is_part,
    }
