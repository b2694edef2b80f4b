"""Turns memories, messages and search hits into the pieces that `packing` fits into a context."""

import re
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Literal

from harness_protocol.recall import Hit
from harnessd.memory import memories, threads
from harnessd.memory.anchors import WorkTree
from harnessd.memory.packing import ContextPiece
from harnessd.memory.paths_in_play import Work, memories_not_to_send
from harnessd.memory.statements.learning import Rule
from harnessd.store.transaction import Reader

# A sentence or a line, of at most 120 characters.
_PASSAGE = re.compile(r"[^\n]{1,120}?(?:\n|\. |$)|[^\n]{1,120}")


def focus_at(offset: int) -> Callable[[], int]:
    """Make the `focus` of a piece whose most telling part is known already."""
    return lambda: offset


def from_protected_memories(db: Reader, owners: memories.Owners, work: Work) -> Iterator[ContextPiece]:
    """Yield the protected memories that apply to some work, oldest first. Does blocking I/O, to see which are stale."""
    tree = WorkTree(work.place.root)
    elsewhere = memories_not_to_send(db, owners, work)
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


def of_hit(hit: Hit, query: str, branch: str = "") -> ContextPiece:
    """Make the piece of a hit. It names the branch that it was said on, unless that is `branch`."""
    origin = _origin_of(hit)
    if hit.branch not in (branch, "main", "master"):
        origin["branch"] = hit.branch
    focus = cache(partial(_find_best_passage, hit.text, query))
    return ContextPiece(
        hit.id, hit.kind, "recalled", hit.text, origin, describe_match(hit), hit.stale_reason, focus
    )


def of_rule(rule: Rule) -> ContextPiece:
    said = len({(found.thread, found.seq) for found in rule.evidence})
    origin = {"role": "user", "date": rule.evidence[-1].at[:10], "said": said > 1 and f"{said} times"}
    return ContextPiece(rule.id, "rule", "recalled", rule.text, origin, "it is a learned rule")


def _find_best_passage(text: str, query: str) -> int:
    """Return where the sentence with most of the query's words begins."""
    from harnessd.memory import terms

    wanted = set(terms.of_query(query))
    passages = _PASSAGE.finditer(text)
    best = max(passages, key=lambda found: len(wanted.intersection(terms.of_text(found[0]))), default=None)
    return best.start() if best else 0


def describe_match(hit: Hit) -> str:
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
        "as": hit.said_as if hit.said_as in ("scripted", "choice", "plan", "report", "summary") else None,
        "speaker": hit.speaker,
        "date": (hit.at or "")[:10],
        "part": hit.is_part,
    }
