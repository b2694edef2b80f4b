"""What a hook adds to a conversation: a briefing when it starts, recall at each prompt, and nothing twice."""

import msgspec

from harness_protocol.conversations import Injection
from harness_protocol.recall import Hit
from harnessd.memory import building, handoff, memories, packing, search, tokens
from harnessd.memory.caches import key_of
from harnessd.memory.conversations import Conversation
from harnessd.memory.packing import ContextPiece, PackedContext, Size
from harnessd.memory.service import MemoryService
from harnessd.projects.project_records import Place
from harnessd.store.transaction import Reader, Transaction, Verbatim, as_json, exact_json

# Hosts cut at 10,000 bytes or characters, without a word.
_BRIEFING = Size(3500, 9000)
_RECALL = Size(1200, 5000)
_HITS = 12
_MAX_QUERY_CHARS = 4000
_MAX_GIVEN = 2000
_SEARCH_S = 0.6


async def compose(
    memory_service: MemoryService, place: Place, conversation: Conversation, prompt: str
) -> PackedContext:
    """A briefing that is owed comes with the next prompt, if the start found no daemon."""
    has = set(conversation.has)
    hits: list[Hit] = []
    if prompt:
        ask = search.SearchRequest(place, prompt[:_MAX_QUERY_CHARS], _HITS, timeout_s=_SEARCH_S)
        hits = (await search.search(memory_service, ask)).hits

    def is_elsewhere(hit: Hit) -> bool:
        return hit.thread != conversation.thread or (hit.seq or 0) <= conversation.compacted_seq

    def pack(db: Reader) -> PackedContext:
        protected = building.protected_memories(db, memories.owners(db, place.project), place)
        recalled, _ = building.recalled_from(list(filter(is_elsewhere, hits)), prompt[:_MAX_QUERY_CHARS])
        sections = (protected, _handoff(db, conversation), recalled)
        protected_now, recent, recalled = ([p for p in pieces if _key(p) not in has] for pieces in sections)
        budget = _BRIEFING if conversation.owed else _RECALL
        return packing.pack(protected_now, recent, recalled, budget, tokens.estimate)

    return await memory_service.look(pack)


def remember(db: Transaction, conversation: Conversation, packed: PackedContext) -> None:
    given = [_key(entry.piece) for entry in packed.placed]
    # A protected memory that fits not even alone has been named once, and that is all that can be done.
    if not any(entry.piece.section == "protected" for entry in packed.placed):
        given += map(_key, packed.missing_protected)
    key = conversation.project, conversation.thread
    sql = "UPDATE conversations SET given = ?, owed = NULL WHERE project = ? AND thread = ?"
    db.execute(sql, exact_json([*conversation.has, *given][-_MAX_GIVEN:]), *key)
    if packed.text:
        kind, items = (
            "briefing" if conversation.owed else "recall",
            [entry.piece.id for entry in packed.placed],
        )
        sql = "INSERT OR REPLACE INTO injections VALUES (?, ?, ?, ?, ?, ?)"
        db.execute(sql, key[0], kind, key[1], db.now, as_json(items), Verbatim(packed.text))


def latest(db: Reader, project: int) -> list[Injection]:
    rows = db.rows("SELECT * FROM injections WHERE project = ? ORDER BY at", project)
    return [
        msgspec.convert(dict(row) | {"items": msgspec.json.decode(row["items"])}, Injection)
        for row in rows
        if row["thread"] == rows[-1]["thread"]
    ]


def _handoff(db: Reader, conversation: Conversation) -> list[ContextPiece]:
    """A resumed conversation has its past, and one that was cleared wants none."""
    source: str | None = None
    if conversation.owed == "compact":
        source = conversation.thread
    elif conversation.owed == "startup":
        source = handoff.latest_on_branch(db, conversation.project, conversation.branch, conversation.thread)
    return handoff.pieces(db, conversation.project, source) if source else []


def _key(piece: ContextPiece) -> str:
    """A memory that was revised, or another part of a long message, is news."""
    return f"{piece.id}@{key_of(piece.text).hex()[:8]}"
