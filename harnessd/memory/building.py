"""Builds a context: gathers what is protected, recent and relevant, and packs it into a budget."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import anyio
import msgspec

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.memories import Scope
from harness_protocol.recall import BuiltContext, Changes, ContextItem, Found, Hit
from harness_protocol.repositories import branch_of
from harnessd.memory import memories, packing, pieces, recalling, threads, tokens
from harnessd.memory.caches import key_of
from harnessd.memory.host_loading import LoadedFiles
from harnessd.memory.knowledge import Knowledge, KnowledgeSource
from harnessd.memory.offering import Occasion
from harnessd.memory.packing import ContextPiece, PackedContext, Size
from harnessd.memory.paths_in_play import Work
from harnessd.memory.recalling import Recalled
from harnessd.memory.search import Searcher, SearchRequest
from harnessd.memory.statements.prompts import read_prompt
from harnessd.projects import project_records
from harnessd.projects.project_records import Place
from harnessd.store.database import Store
from harnessd.store.transaction import Reader, Transaction, exact_json
from harnessd.store.writer import unless_the_disk_is_full
from harnessd.work.pools import Pool

# The search asks for one hit for each so many tokens of the budget, within these bounds.
_TOKENS_PER_HIT = 150
_MIN_HITS = 20
_MAX_HITS = 200
# No message's wrapper is smaller.
_MIN_TOKENS_PER_MESSAGE = 15
_MAX_BYTES = 12 * 1024 * 1024


@dataclass(frozen=True)
class ContextRequest:
    """What a context is to be about, and how large it may be."""

    place: Place
    query: str
    budget_tokens: int
    budget_bytes: int | None = None
    thread: str | None = None
    tokenizer: str | None = None
    before_seq: int | None = None  # take the thread as it was before this message
    timeout_s: float | None = None
    scope: Scope | None = None
    is_wanted: Callable[[Hit], bool] = lambda hit: True
    on_ranked: Callable[[bool], object] = lambda is_cached: None
    changed: Sequence[str] = ()  # the files that a run has changed
    is_for_a_run: bool = False  # it gets all learned rules, and only the sentences that matter
    host: str | None = None  # that of the agent in a run or a one-shot turn, which loads some files itself

    @cached_property
    def work(self) -> Work:
        loaded = LoadedFiles(self.host, self.place, is_run=True) if self.host else None
        return Work(self.place, self.query, self.thread, self.changed, loaded)


class ContextBuilder:
    """Builds contexts. A newer build for a thread cancels an older one that is still under way."""

    def __init__(
        self,
        store: Store,
        interactive: Pool,
        searcher: Searcher,
        knowledge: KnowledgeSource,
        default_tokenizer: str | None,
        load_tokenizer: Callable[[str], tokens.Counter],
    ) -> None:
        self._store = store
        self._interactive = interactive
        self._searcher = searcher
        self._knowledge = knowledge
        self._default_tokenizer = default_tokenizer
        self._load_tokenizer = load_tokenizer
        # By project key and thread.
        self._under_way: dict[tuple[str, str], anyio.CancelScope] = {}

    async def build(self, request: ContextRequest) -> BuiltContext:
        if request.thread is None:
            return await self._build(request)
        key = (request.place.project, request.thread)
        if key in self._under_way:
            self._under_way[key].cancel()
        with anyio.CancelScope() as scope:
            self._under_way[key] = scope
            try:
                return await self._build(request)
            finally:
                if self._under_way.get(key) is scope:
                    del self._under_way[key]
        raise HarnessError(
            ErrorCode.SUPERSEDED, "A newer build for this thread took this one's place.", "Use that one."
        )

    async def require_tokenizer(self, name: str | None) -> None:
        """Raise if a tokenizer cannot be loaded."""
        await self._interactive.run(partial(self._choose_tokenizer, name))

    def _choose_tokenizer(self, requested: str | None) -> tuple[str, tokens.Counter]:
        """Return the name of the tokenizer that applies, and its counter. Loading it does blocking I/O."""
        name = requested or self._default_tokenizer or tokens.ESTIMATE
        if name == tokens.ESTIMATE:
            return name, tokens.estimate
        return name, self._load_tokenizer(name)

    async def _build(self, request: ContextRequest) -> BuiltContext:
        limit = min(_MAX_HITS, max(_MIN_HITS, request.budget_tokens // _TOKENS_PER_HIT))
        without_tool_lines = request.is_for_a_run and not read_prompt(request.query).asks_for_tool_lines
        found = await self._searcher.search(
            SearchRequest(
                request.place,
                request.query,
                limit,
                scope=request.scope,
                timeout_s=request.timeout_s,
                on_ranked=request.on_ranked,
                work=request.work,
                without_tool_lines=without_tool_lines,
            )
        )

        def assemble(db: Reader) -> tuple[BuiltContext, dict[str, str]]:
            return _assemble(db, self._knowledge, request, found, *self._choose_tokenizer(request.tokenizer))

        built, digests = await self._interactive.read(self._store, assemble)

        def remember_build(db: Transaction) -> Changes | None:
            key = project_records.ensure_id(db, request.place.project), request.thread
            last = db.value("SELECT items FROM builds WHERE project = ? AND thread = ?", *key)
            db.execute(
                "INSERT OR REPLACE INTO builds VALUES (?, ?, ?)", *key, exact_json(list(digests.items()))
            )
            if not last:
                return None
            return _compare_builds(dict(msgspec.json.decode(last)), digests)

        if request.thread is not None:
            with unless_the_disk_is_full():
                built.changes = await self._store.write(remember_build)
        return built


def _compare_builds(old: dict[str, str], new: dict[str, str]) -> Changes:
    """Compare two builds, each given as the digests of its items by their ids."""
    return Changes(
        added=[item for item in new if item not in old],
        changed=[item for item in new if item in old and old[item] != new[item]],
        removed=[item for item in old if item not in new],
    )


def _assemble(
    db: Reader,
    source: KnowledgeSource,
    request: ContextRequest,
    found: Found,
    tokenizer: str,
    count: tokens.Counter,
) -> tuple[BuiltContext, dict[str, str]]:
    """Pack a context. Return it with the digest of each item in it, by the item's id."""
    owners = memories.owners(db, request.place.project, request.scope)
    if request.before_seq is None:
        last_seq = threads.NO_END
    else:
        last_seq = request.before_seq - 1
    spans = threads.lineage(db, threads.find(db, owners.project, request.thread or ""), last_seq)
    protected = [
        *pieces.from_protected_memories(db, owners, request.work),
        *reversed(list(pieces.from_messages(db, spans, "protected"))),
    ]
    recent = list(_take_what_could_fit(pieces.from_messages(db, spans, "recent"), request.budget_tokens))
    chosen = _recall(db, source, request, spans, found.hits)
    recalled = [*chosen.rules, *chosen.pieces]
    recent = _focus_on_matches(recent, recalled)
    if request.budget_bytes is None:
        budget_bytes = math.inf
    else:
        budget_bytes = request.budget_bytes
    budget = Size(request.budget_tokens, min(_MAX_BYTES, budget_bytes))
    packed = packing.pack(protected, recent, recalled, budget, count)
    listed = {entry.piece.id for entry in packed.placed} | {item.id for item in packed.omitted}
    omitted = _list_omitted(packed, recent) + [item for item in chosen.omitted if item.id not in listed]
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


def _recall(
    db: Reader,
    source: KnowledgeSource,
    request: ContextRequest,
    spans: list[threads.ThreadSpan],
    hits: list[Hit],
) -> Recalled:
    ends = {threads.describe(db, span.thread).name: span.last_seq for span in spans}

    def is_visible(hit: Hit) -> bool:
        """What a thread's ancestors said after it was forked from them is not its past."""
        return request.is_wanted(hit) and (hit.seq or 0) <= ends.get(hit.thread or "", threads.NO_END)

    place = request.place
    knowledge = Knowledge(source, db, place, scope=request.scope, work=request.work, is_visible=is_visible)
    is_for_a_run = request.is_for_a_run
    occasion = Occasion(
        request.query, db.now, branch_of(place.root), is_unasked=is_for_a_run, wants_all_rules=is_for_a_run
    )
    return recalling.recall(knowledge, occasion, list(filter(is_visible, hits)))


def _take_what_could_fit(messages: Iterator[ContextPiece], budget_tokens: int) -> Iterator[ContextPiece]:
    """Yield as many messages as could possibly fit, and one more, so that a long thread is never read whole."""
    room: float = budget_tokens
    for message in messages:
        yield message
        if room < 0:
            return
        room -= _MIN_TOKENS_PER_MESSAGE + min(len(message.text) / packing.MAX_CHARS_PER_TOKEN, room / 4)


def _focus_on_matches(recent: Sequence[ContextPiece], recalled: Sequence[ContextPiece]) -> list[ContextPiece]:
    """Have each recent message that also matches the query cut around its match, if it must be cut."""
    matches = {piece.id: piece for piece in recalled}
    focused = []
    for piece in recent:
        if piece.id in matches:
            match = matches[piece.id]
            offset = max(0, piece.text.find(match.text)) + match.focus()
            focused.append(replace(piece, focus=pieces.focus_at(offset)))
        else:
            focused.append(piece)
    return focused


def _list_omitted(packed: PackedContext, recent: Sequence[ContextPiece]) -> list[ContextItem]:
    """List what did not fit, with one entry for all of the thread's older messages."""
    older = [item for item in packed.omitted if item.section == "recent"]
    if older:
        has_read_the_first_message = recent[-1].id.endswith("#1")
        if len(older) > 1 or not has_read_the_first_message:
            older[0].reason += ", nor for the thread's older messages"
    return [item for item in packed.omitted if item.section != "recent"] + older[:1]
