"""What a hook adds to a conversation: a briefing when it starts, recall at each prompt, and nothing twice.

The one exception is a learned rule. The briefing has it, and the first prompt that it bears on gets it again.
"""

from collections.abc import Iterable

import anyio
import msgspec

from harness_protocol.conversations import Injection
from harness_protocol.recall import Hit
from harnessd.memory import handoff, memories, packing, pieces, recalling, tokens
from harnessd.memory.caches import key_of
from harnessd.memory.conversations import Conversation
from harnessd.memory.handoff import Handoff
from harnessd.memory.host_loading import LoadedFiles
from harnessd.memory.knowledge import Knowledge, KnowledgeSource
from harnessd.memory.offering import Occasion
from harnessd.memory.packing import ContextPiece, PackedContext, Size
from harnessd.memory.paths_in_play import Work
from harnessd.memory.recalling import Recalled
from harnessd.memory.search import Searcher, SearchRequest
from harnessd.memory.statements.prompts import read_prompt
from harnessd.projects.project_records import Place
from harnessd.store.database import Store
from harnessd.store.transaction import Reader, Transaction, Verbatim, as_json, exact_json
from harnessd.work.pools import Pool

# Hosts cut at 10,000 bytes or characters, without a word.
_BRIEFING = Size(3500, 9000)
_RECALL = Size(1500, 5000)
_HITS = 12
_MAX_QUERY_CHARS = 4000
_MAX_GIVEN = 2000
_SEARCH_S = 0.6


class ContextInjector:
    """Chooses what a hook adds to a conversation, and remembers what that conversation has been given."""

    def __init__(
        self, store: Store, interactive: Pool, searcher: Searcher, knowledge: KnowledgeSource
    ) -> None:
        self._store = store
        self._interactive = interactive
        self._searcher = searcher
        self._knowledge = knowledge

    def expect(self, prompt: str) -> None:
        """Start on what needs only the prompt, so that it is done while the prompt is being recorded."""
        self._searcher.embed_ahead(prompt[:_MAX_QUERY_CHARS])

    async def inject(self, place: Place, conversation: Conversation, prompt: str) -> str:
        """Return the text to add. If this is cancelled, nothing counts as given.

        A briefing that is owed comes with the next prompt, if the conversation's start found no daemon.
        """
        query = prompt[:_MAX_QUERY_CHARS]
        loaded = LoadedFiles(conversation.thread.partition(":")[0], place)
        work = Work(place, prompt, conversation.thread, loaded=loaded)
        hits: list[Hit] = []
        if query:
            without_tool_lines = not read_prompt(query).asks_for_tool_lines
            request = SearchRequest(
                place,
                query,
                _HITS,
                timeout_s=_SEARCH_S,
                work=work,
                without_tool_lines=without_tool_lines,
                in_sight=(conversation.thread, conversation.compacted_seq),
            )
            hits = (await self._searcher.search(request)).hits

        def pack(db: Reader) -> tuple[PackedContext, list[str], Handoff]:
            knowledge = Knowledge(self._knowledge, db, place, work=work)
            recalled = recalling.recall(knowledge, _occasion(db, conversation, query), hits)
            handed_on = handoff.prepare(db, knowledge, conversation, [rule.text for rule in recalled.rules])
            return *_pack(db, work, conversation, recalled, handed_on), handed_on

        packed, keys, handed_on = await self._interactive.read(self._store, pack)

        def remember_injection(db: Transaction) -> None:
            handed_on.store(db)
            _remember(db, conversation, packed, keys)

        await anyio.lowlevel.checkpoint_if_cancelled()
        if packed.text or conversation.owed:
            # The user does not wait for the sync. Writes keep their order, so the next report finds this one done.
            self._store.start_write(remember_injection)
        return packed.text


def _occasion(db: Reader, conversation: Conversation, query: str) -> Occasion:
    def is_in_sight(thread: str | None, seq: int | None) -> bool:
        return thread == conversation.thread and (seq or 0) > conversation.compacted_seq

    return Occasion(
        query,
        db.now,
        conversation.branch,
        is_unasked=True,
        wants_all_rules=bool(conversation.owed),
        given_ids={key.rpartition("@")[0] for key in conversation.given_keys},
        is_in_sight=is_in_sight,
    )


def _pack(
    db: Reader, work: Work, conversation: Conversation, recalled: Recalled, handed_on: Handoff
) -> tuple[PackedContext, list[str]]:
    """Pack what the conversation has not been given. Return it with the keys of what it then has."""
    given = set(conversation.given_keys)

    def key_now(piece: ContextPiece) -> str:
        if piece.id in recalled.bearing_rule_ids:
            return f"{_key(piece)} again"
        return _key(piece)

    def only_new(candidates: Iterable[ContextPiece]) -> list[ContextPiece]:
        return [piece for piece in candidates if key_now(piece) not in given]

    # An earlier statement is sent only to explain the one that replaced it.
    known = {piece.id for piece in recalled.pieces if key_now(piece) in given}
    current = [
        piece for piece in recalled.pieces if piece.kind != "message" or piece.replaced_by not in known
    ]
    protected = pieces.from_protected_memories(db, memories.owners(db, work.place.project), work)
    packed = packing.pack(
        only_new(protected),
        only_new(handed_on.pieces),
        only_new([*recalled.rules, *current]),
        _BRIEFING if conversation.owed else _RECALL,
        tokens.estimate,
        in_lines=True,
    )
    return packed, [key_now(entry.piece) for entry in packed.placed]


def _remember(db: Transaction, conversation: Conversation, packed: PackedContext, keys: list[str]) -> None:
    """Record what a conversation has been given, and keep the text for `hctl context last`."""
    given = [*conversation.given_keys, *keys]
    # A protected memory that fits not even alone has been named once, and that is all that can be done.
    if not any(entry.piece.section == "protected" for entry in packed.placed):
        given += map(_key, packed.missing_protected)
    sql = "UPDATE conversations SET given = ?, owed = NULL WHERE project = ? AND thread = ?"
    db.execute(sql, exact_json(given[-_MAX_GIVEN:]), conversation.project, conversation.thread)
    if packed.text:
        kind = "briefing" if conversation.owed else "recall"
        items = as_json([entry.piece.id for entry in packed.placed])
        sql = "INSERT OR REPLACE INTO injections VALUES (?, ?, ?, ?, ?, ?)"
        db.execute(sql, conversation.project, kind, conversation.thread, db.now, items, Verbatim(packed.text))


def latest(db: Reader, project: int) -> list[Injection]:
    """Return the last briefing and recall of the project's conversation that most recently got either."""
    rows = db.rows("SELECT * FROM injections WHERE project = ? ORDER BY at", project)
    return [
        msgspec.convert(dict(row) | {"items": msgspec.json.decode(row["items"])}, Injection)
        for row in rows
        if row["thread"] == rows[-1]["thread"]
    ]


def _key(piece: ContextPiece) -> str:
    """Identify a piece by its id and its text, since a revised memory or another part of a message is news."""
    return f"{piece.id}@{key_of(piece.text).hex()[:8]}"
