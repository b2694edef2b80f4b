"""`context.build`: gathers what is protected, recent and relevant, and packs it."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import anyio
import msgspec

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.memories import Scope
from harness_protocol.recall import BuiltContext, Changes, ContextItem, Found, Hit
from harness_protocol.threads import Message
from harnessd.memory import memories, packing, search, threads, tokens
from harnessd.memory.anchors import WorkTree
from harnessd.memory.caches import key_of
from harnessd.memory.packing import ContextPiece, PackedContext, Size
from harnessd.memory.service import MemoryService
from harnessd.projects import project_records
from harnessd.projects.project_records import Place
from harnessd.store.transaction import Reader, Transaction, exact_json
from harnessd.store.writer import unless_the_disk_is_full

_TOKENS_A_HIT = 150
_MIN_HITS, _MAX_HITS = 20, 200
# No message's wrapper is smaller, and no token much longer.
_LEAST_TOKENS_A_MESSAGE, _MOST_CHARS_A_TOKEN = 15, 16
_MAX_BYTES = 12 * 1024 * 1024


@dataclass(frozen=True)
class ContextRequest:
    """With `before_seq`, the thread is taken as it was before that message."""

    place: Place
    query: str
    budget_tokens: int
    budget_bytes: int | None = None
    thread: str | None = None
    tokenizer: str | None = None
    before_seq: int | None = None
    timeout_s: float | None = None
    scope: Scope | None = None
    is_wanted: Callable[[Hit], bool] = lambda hit: True
    on_ranked: Callable[[bool], object] = bool


async def build(memory_service: MemoryService, request: ContextRequest) -> BuiltContext:
    if request.thread is None:
        return await _build(memory_service, request)
    key = request.place.project, request.thread
    if older := memory_service.builds.get(key):
        older.cancel()
    with anyio.CancelScope() as scope:
        memory_service.builds[key] = scope
        try:
            return await _build(memory_service, request)
        finally:
            if memory_service.builds.get(key) is scope:
                del memory_service.builds[key]
    raise HarnessError(
        ErrorCode.SUPERSEDED, "A newer build for this thread took this one's place.", "Use that one."
    )


def counter(memory_service: MemoryService, tokenizer: str | None) -> tuple[str, tokens.Counter]:
    """With the name of the tokenizer that applies. Blocks, while that is loaded."""
    name = tokenizer or memory_service.tokenizer or tokens.ESTIMATE
    return name, tokens.estimate if name == tokens.ESTIMATE else memory_service.counter(name)


async def _build(memory_service: MemoryService, request: ContextRequest) -> BuiltContext:
    limit = min(_MAX_HITS, max(_MIN_HITS, request.budget_tokens // _TOKENS_A_HIT))
    found = await search.search(
        memory_service,
        search.SearchRequest(
            request.place,
            request.query,
            limit,
            scope=request.scope,
            timeout_s=request.timeout_s,
            on_ranked=request.on_ranked,
        ),
    )

    def assemble(db: Reader) -> tuple[BuiltContext, dict[str, str]]:
        return _assemble(db, request, found, *counter(memory_service, request.tokenizer))

    built, digests = await memory_service.look(assemble)

    def remember_build(db: Transaction) -> Changes | None:
        key = project_records.ensure_id(db, request.place.project), request.thread
        last = db.value("SELECT items FROM builds WHERE project = ? AND thread = ?", *key)
        db.execute("INSERT OR REPLACE INTO builds VALUES (?, ?, ?)", *key, exact_json(list(digests.items())))
        return _changes(dict(msgspec.json.decode(last)), digests) if last else None

    if request.thread is not None:
        with unless_the_disk_is_full():
            built.changes = await memory_service.store.write(remember_build)
    return built


def _changes(old: dict[str, str], new: dict[str, str]) -> Changes:
    return Changes(
        added=[item for item in new if item not in old],
        changed=[item for item in new if old.get(item, new[item]) != new[item]],
        removed=[item for item in old if item not in new],
    )


def _assemble(
    db: Reader, request: ContextRequest, found: Found, tokenizer: str, count: tokens.Counter
) -> tuple[BuiltContext, dict[str, str]]:
    owners = memories.owners(db, request.place.project, request.scope)
    last_seq = threads.NO_END if request.before_seq is None else request.before_seq - 1
    spans = threads.lineage(db, threads.find(db, owners.project, request.thread or ""), last_seq)
    protected = [
        *protected_memories(db, owners, request.place),
        *reversed(list(_messages(db, spans, "protected"))),
    ]
    recent = list(_within_reach(_messages(db, spans, "recent"), request.budget_tokens))
    ends = {threads.describe(db, span.thread).name: span.last_seq for span in spans}
    hits = [
        hit
        for hit in filter(request.is_wanted, found.hits)
        if (hit.seq or 0) <= ends.get(hit.thread or "", threads.NO_END)
    ]
    recalled, irrelevant = recalled_from(hits, request.query)
    recent = _focused(recent, recalled)
    budget = Size(
        request.budget_tokens,
        min(_MAX_BYTES, math.inf if request.budget_bytes is None else request.budget_bytes),
    )
    packed = packing.pack(protected, recent, recalled, budget, count)
    listed = {entry.piece.id for entry in packed.placed} | {item.id for item in packed.omitted}
    omitted = _with_one_for_older_messages(packed, recent) + [
        item for item in irrelevant if item.id not in listed
    ]
    built = BuiltContext(
        text=packed.text,
        tokens=packed.tokens,
        bytes=len(packed.text.encode()),
        tokenizer=tokenizer,
        included=[piece.listed(piece.reason, size.tokens) for piece, _, size, _ in packed.placed],
        truncated=[
            piece.listed(f"only {kept:,} of its {len(piece.text):,} characters fit", size.tokens)
            for piece, _, size, kept in packed.placed
            if kept < len(piece.text)
        ],
        stale=[
            piece.listed(piece.stale_reason, size.tokens)
            for piece, _, size, _ in packed.placed
            if piece.stale_reason
        ],
        omitted=omitted,
        pending=found.pending,
        changes=None,
        mode=found.mode,
        degraded=found.degraded,
    )
    return built, {entry.piece.id: key_of(entry.rendered).hex()[:12] for entry in packed.placed}


def _focused(recent: Sequence[ContextPiece], recalled: Sequence[ContextPiece]) -> list[ContextPiece]:
    """A recent message that also matches the query is cut around its match."""
    matches = {piece.id: piece for piece in recalled}
    return [
        replace(piece, focus=partial(int, max(0, piece.text.find(match.text)) + match.focus()))
        if (match := matches.get(piece.id))
        else piece
        for piece in recent
    ]


def _with_one_for_older_messages(packed: PackedContext, recent: Sequence[ContextPiece]) -> list[ContextItem]:
    older = [item for item in packed.omitted if item.section == "recent"]
    if older:
        older[0].reason += ", nor for the thread's older messages" * (
            len(older) > 1 or not recent[-1].id.endswith("#1")
        )
    return [item for item in packed.omitted if item.section != "recent"] + older[:1]


def protected_memories(db: Reader, owners: memories.Owners, place: Place) -> Iterator[ContextPiece]:
    tree = WorkTree(place.root)
    for memory in (memories.describe(db, number, tree) for number in memories.protected(db, owners)):
        origin = {"protected": "yes", "scope": memory.scope, "topic": memory.topic, "about": memory.about}
        yield ContextPiece(
            memory.id, "memory", "protected", memory.text, origin, "it is protected", memory.stale_reason
        )


def _messages(db: Reader, spans: list[threads.ThreadSpan], section: str) -> Iterator[ContextPiece]:
    is_protected = section == "protected"
    for name, message in threads.newest_first(db, spans, only_protected=is_protected):
        text, reason = (
            threads.spoken(message),
            "it is protected" if is_protected else "it is one of the thread's latest",
        )
        # Of a tool's output, the end tells most.
        focus = len(text) if message.role == "tool" else 0
        origin = {"protected": "yes" * is_protected, **_origin(message), "tool_call_id": message.tool_call_id}
        yield ContextPiece(
            threads.message_id(name, message.seq),
            "message",
            section,
            text,
            origin,
            reason,
            focus=partial(int, focus),
        )


def _origin(message: Message | Hit) -> dict[str, object]:
    return {"role": message.role, "speaker": message.speaker}


def _within_reach(pieces: Iterator[ContextPiece], budget_tokens: int) -> Iterator[ContextPiece]:
    """As many as could possibly fit, and one more."""
    room: float = budget_tokens
    for piece in pieces:
        yield piece
        if room < 0:
            return
        room -= _LEAST_TOKENS_A_MESSAGE + min(len(piece.text) / _MOST_CHARS_A_TOKEN, room / 4)


def recalled_from(hits: Sequence[Hit], query: str) -> tuple[list[ContextPiece], list[ContextItem]]:
    if not hits:
        return [], []
    from harnessd.memory import ranking, terms

    wanted, is_filler = set(terms.of_query(query)), terms.is_filler(query)
    pieces, irrelevant = [], []

    def best_stretch(text: str) -> int:
        """Where the sentence or line with most of the query's words begins."""
        stretches = re.finditer(r"[^\n]{1,120}?(?:\n|\. |$)|[^\n]{1,120}", text)
        best = max(stretches, key=lambda part: len(wanted.intersection(terms.of_text(part[0]))), default=None)
        return best.start() if best else 0

    # Someone chose to save a memory, and it is short. It must not lose its room to a long chunk.
    for hit in sorted(hits, key=lambda hit: hit.kind != "memory"):
        match = f"it has {hit.coverage:.0%} of the query's words"
        match += "" if hit.similarity is None else f", and a similarity of {hit.similarity:.2f}"
        match = "the query names no subject" if is_filler else match
        origin = {
            "scope": hit.scope,
            "topic": hit.topic,
            "about": hit.about,
            **_origin(hit),
            "date": (hit.at or "")[:10],
        }
        origin["part"] = "yes" * hit.is_part
        piece = ContextPiece(
            hit.id,
            hit.kind,
            "recalled",
            hit.text,
            origin,
            match,
            hit.stale_reason,
            cache(partial(best_stretch, hit.text)),
        )
        if not is_filler and ranking.is_relevant(hit.kind, hit.coverage, hit.similarity):
            pieces.append(piece)
        else:
            irrelevant.append(piece.listed(f"it is below the relevance floor: {match}"))
    return list({piece.id: piece for piece in reversed(pieces)}.values())[::-1], irrelevant
