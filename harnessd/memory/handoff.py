"""Chooses what a new conversation is told of earlier ones, from their capsules. No model is asked.

It gets the capsule of the latest conversation on its branch that was more than an aside, and the work that others
left open and nobody has finished since. On a branch that has had none, it gets those of the project. What has been
replaced since it was said is left out, and what replaced it is given.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import groupby
from typing import NamedTuple

from msgspec import structs

from harness_protocol.capsules import Capsule, CapsuleItem
from harness_protocol.threads import Message
from harnessd.memory import passages, replacements, threads
from harnessd.memory.capsules import open_work, records
from harnessd.memory.capsules.extraction import UNANSWERED, shorten
from harnessd.memory.capsules.records import ConversationRef
from harnessd.memory.conversations import Conversation
from harnessd.memory.knowledge import Knowledge
from harnessd.memory.packing import ContextPiece
from harnessd.memory.replacements import Replacement
from harnessd.memory.statements import kinds, passing_state
from harnessd.memory.statements.reading import read
from harnessd.memory.statements.statement import Statement
from harnessd.store.transaction import Reader, Transaction

_CONVERSATIONS_READ = 6
_MAX_WITH_OPEN_WORK = 2
_MAX_SLIGHT_MESSAGES = 3
_DAY_S = 86_400
# Open work is taken as given up once others have gone on for so long without it.
_OPEN_WORK_HOLDS_S = 30 * _DAY_S
# For so long, what was pushed or passing still holds, and finished work elsewhere is worth knowing on a new branch.
_RECENT_S = _DAY_S / 2
_MAX_BYTES = 4500
_MAX_REPLACEMENT_CHARS = 300
# In the order in which they are given room.
_KINDS = ("open", "objective", "constraint", "decision", "progress")


class _Source(NamedTuple):
    conversation: ConversationRef
    capsule: Capsule

    @property
    def is_aside(self) -> bool:
        return all(item.kind not in ("objective", "open") for item in self.capsule.items)

    @property
    def is_slight(self) -> bool:
        """Whether it was one exchange, or little more, and left nothing open. It must not hide the one before."""
        return self.capsule.through_seq <= _MAX_SLIGHT_MESSAGES and all(
            item.kind != "open" for item in self.capsule.items
        )


@dataclass
class Handoff:
    """The pieces to give, the most important first, and the capsules that had to be made for them, by thread."""

    pieces: list[ContextPiece] = field(default_factory=list)
    made: dict[int, Capsule] = field(default_factory=dict)

    def store(self, db: Transaction) -> None:
        for thread, capsule in self.made.items():
            records.store(db, thread, capsule)


def prepare(db: Reader, knowledge: Knowledge, conversation: Conversation, rules: Sequence[str]) -> Handoff:
    """Make the handoff that a conversation is owed. Does blocking I/O, through `knowledge`.

    After a compaction that is its own capsule. A resumed conversation has its past, and a cleared one wants none.
    `rules` are the sentences that it is given as learned rules, which are not repeated.
    """
    if conversation.owed == "compact":
        own = records.find_conversation(db, conversation.project, conversation.thread)
        sources = [_Source(own, records.current(db, own))] if own else []
        chosen = [(source, source.capsule.items) for source in sources]
    elif conversation.owed == "startup":
        sources = _read_sources(db, conversation.project, conversation.branch, conversation.thread)
        chosen = list(_choose(sources, conversation.branch, db.now))
    else:
        return Handoff()
    writer = _PieceWriter(db, knowledge, conversation.branch, rules)
    for source, items in chosen:
        writer.add(source.conversation, items)
    made = {source.conversation.thread: source.capsule for source in sources if not source.capsule.version}
    return Handoff(writer.pieces(), made)


def find_main_conversation(db: Reader, project: int, branch: str) -> ConversationRef | None:
    """Return the conversation that a new one on this branch would take over from, or else the latest."""
    sources = _read_sources(db, project, branch, "")
    ranked = sorted(
        sources, key=lambda source: (source.is_aside, source.conversation.branch != branch, source.is_slight)
    )
    return ranked[0].conversation if ranked else None


def _read_sources(db: Reader, project: int, branch: str, besides: str) -> list[_Source]:
    """Read the capsules of the latest conversations on a branch and in the project, the latest first."""
    found = {
        *records.latest_conversations(db, project, 2 * _CONVERSATIONS_READ, branch),
        *records.latest_conversations(db, project, _CONVERSATIONS_READ),
    }
    latest_first = sorted(found, key=lambda each: (each.spoke_at, each.thread), reverse=True)
    return [_Source(each, records.current(db, each)) for each in latest_first if each.name != besides]


def _choose(sources: Sequence[_Source], branch: str, now: str) -> Iterator[tuple[_Source, list[CapsuleItem]]]:
    """Yield the conversations to hand on, the latest first, each with those of its items that are to be given."""
    working = [source for source in sources if not source.is_aside]
    # A transcript that does not tell its branch may have been on this one.
    candidates = [source for source in working if source.conversation.branch in (branch, "")]
    is_new_branch = all(source.is_slight for source in candidates)
    if is_new_branch:
        candidates = working
    wants_a_whole_one = True
    with_open_work = 0
    for position, source in enumerate(candidates):
        spoke_at = source.conversation.spoke_at
        still_open = _still_open(source, sources[: sources.index(source)])
        is_here = source.conversation.branch in (branch, "")
        if not wants_a_whole_one:
            # The user has done other work since, so they broke it off on purpose.
            still_open = [item for item in still_open if not item.text.startswith(UNANSWERED)]
        is_current = _age_s(spoke_at, candidates[0].conversation.spoke_at) < _OPEN_WORK_HOLDS_S
        is_worth_knowing = is_here or (is_current and still_open) or _age_s(spoke_at, now) < _RECENT_S
        # Of slight ones only the latest is given, and only on its own branch.
        is_passed_over = source.is_slight and (position > 0 or not is_here)
        if wants_a_whole_one and is_worth_knowing and not is_passed_over:
            wants_a_whole_one = source.is_slight
            yield source, _without_finished_work(source.capsule.items, still_open)
        elif still_open and is_current and with_open_work < _MAX_WITH_OPEN_WORK:
            with_open_work += 1
            objectives = [item for item in source.capsule.items if item.kind == "objective"]
            yield source, [*objectives[:1], *still_open]


def _still_open(source: _Source, later: Sequence[_Source]) -> list[CapsuleItem]:
    done = [item.text for other in later for item in other.capsule.items if item.kind == "done"]
    return [
        item
        for item in source.capsule.items
        if item.kind == "open" and not any(open_work.finishes(text, item.text) for text in done)
    ]


def _without_finished_work(
    items: Sequence[CapsuleItem], still_open: Sequence[CapsuleItem]
) -> list[CapsuleItem]:
    """Take out what has been finished since, also where the last answer tells of it."""
    finished = [item.text for item in items if item.kind == "open" and item not in still_open]
    kept = []
    for item in items:
        text = item.text
        for sentence in finished:
            text = text.replace(sentence, "")
        kept.append(structs.replace(item, text=text))
    return kept


def _is_a_plain_reversal(link: Replacement) -> bool:
    is_certain = any(phrase.is_certain for phrase in link.statement.dropped) or bool(link.statement.adopted)
    return link.hit.role != "assistant" and is_certain and passages.is_short(link.hit)


def _age_s(at: str, now: str) -> float:
    return (datetime.fromisoformat(now) - datetime.fromisoformat(at)).total_seconds()


class _PieceWriter:
    """Turns items into pieces, one for each message, after checking them against what was said later."""

    def __init__(self, db: Reader, knowledge: Knowledge, branch: str, rules: Sequence[str]) -> None:
        self._rules = rules
        self._db = db
        self._knowledge = knowledge
        self._branch = branch
        self._conversations: list[list[tuple[str, ContextPiece]]] = []  # the pieces of each, with their kinds
        self._replacements: dict[str, ContextPiece] = {}

    def add(self, conversation: ConversationRef, items: Sequence[CapsuleItem]) -> None:
        sql = "SELECT seq FROM withdrawn_messages WHERE thread = ?"
        withdrawn = {seq for (seq,) in self._db.rows(sql, conversation.thread)}
        given = [item for item in items if item.kind in _KINDS and item.seq not in withdrawn]
        pieces = []
        for seq, of_message in groupby(sorted(given, key=lambda item: item.seq), lambda item: item.seq):
            message = threads.message_at(self._db, conversation.thread, seq)
            piece = self._make_piece(conversation, message, list(of_message)) if message else None
            if piece:
                pieces.append(piece)
        self._conversations.append(pieces)

    def pieces(self) -> list[ContextPiece]:
        """Return what fits, the latest first. Room goes first to replacements, and then to open work."""
        by_kind = [
            piece
            for kind in _KINDS
            for pieces in self._conversations
            for its_kind, piece in reversed(pieces)
            if its_kind == kind
        ]
        room = _MAX_BYTES
        fitting: dict[str, ContextPiece] = {}
        for piece in [*self._replacements.values(), *by_kind]:
            size = len(piece.text.encode())
            present = fitting.get(piece.id)
            if size <= room and (present is None or present.text in piece.text):
                room -= size
                fitting[piece.id] = piece
        in_order = [piece.id for pieces in self._conversations for _, piece in reversed(pieces)]
        return [fitting[key] for key in dict.fromkeys([*self._replacements, *in_order]) if key in fitting]

    def _make_piece(
        self, conversation: ConversationRef, message: Message, items: list[CapsuleItem]
    ) -> tuple[str, ContextPiece] | None:
        message_id = threads.message_id(conversation.name, message.seq)
        if message_id in self._knowledge.lessons.dropped_messages:
            return None
        texts: dict[str, CapsuleItem] = {}
        for item in sorted(items, key=lambda item: len(item.text), reverse=True):
            text = self._what_still_holds(conversation, message, item)
            if text and not any(text in longer for longer in texts):
                texts[text] = item
        if not texts:
            return None
        kind = min((item.kind for item in texts.values()), key=_KINDS.index)
        text = "\n".join(sorted(texts, key=message.text.find))
        branch = message.branch or conversation.branch
        origin = {
            "role": message.role,
            "handoff": True,
            "as": {"open": "open work", "progress": None}.get(kind, kind),
            "distilled": any(item.is_distilled for item in texts.values()),
            "branch": branch if branch != self._branch else None,
            "date": message.at[:10],
            "from": message_id,
        }
        return kind, ContextPiece(message_id, "message", "recent", text, origin, "it is the handoff")

    def _what_still_holds(self, conversation: ConversationRef, message: Message, item: CapsuleItem) -> str:
        """Return an item's text, less the sentences that were replaced or tell the state of another time or branch."""
        is_of_the_moment = (
            conversation.branch in (self._branch, "") and _age_s(message.at, self._db.now) < _RECENT_S
        )
        if message.role == "tool":
            return item.text if is_of_the_moment or not item.text.startswith("$ ") else ""
        if item.text in self._rules or self._knowledge.is_loaded(item.text):
            return ""
        statements = read(item.text)
        outdated = self._find_replaced(conversation, message, statements)
        if item.kind == "progress" and not is_of_the_moment:
            outdated += [
                each
                for each in statements
                if passing_state.is_told_by(each) and not open_work.is_open(each.text)
            ]
        text = item.text
        for statement in outdated:
            text = text.replace(statement.text, "")
        return "\n".join(line for line in text.strip().splitlines() if any(map(str.isalpha, line)))

    def _find_replaced(
        self, conversation: ConversationRef, message: Message, statements: Sequence[Statement]
    ) -> list[Statement]:
        """Return the statements that something later replaces, and note the latest word on them for the handoff."""
        hit = replacements.unranked_hit(
            threads.message_id(conversation.name, message.seq),
            "message",
            message.text,
            thread=conversation.name,
            seq=message.seq,
            role=message.role,
            said_as=message.said_as,
            at=message.at,
        )
        chain = self._knowledge.replacements.chain(hit, statements)
        if not chain:
            return []
        last = chain[-1]
        is_the_users = message.role == "user" and message.said_as != "plan"
        was_decided = is_the_users and (
            message.said_as == "choice" or any(map(kinds.decides, chain[0].replaced))
        )
        # Among the many sentences of a request, a plan or an answer, some always seem to be replaced.
        rest = [statement for statement in statements if statement not in chain[0].replaced]
        if not was_decided and not _is_a_plain_reversal(chain[0]):
            return self._find_replaced(conversation, message, rest)
        if not self._knowledge.is_loaded(last.hit):
            text = " ".join(each.text for each in replacements.with_its_sequel(last.hit, last.statement))
            origin = {
                "role": last.hit.role,
                "handoff": True,
                "as": "decision",
                "date": (last.hit.at or "")[:10],
            }
            self._replacements[last.hit.id] = ContextPiece(
                last.hit.id,
                last.hit.kind,
                "recent",
                shorten(text, _MAX_REPLACEMENT_CHARS),
                origin,
                "it replaces a statement of the handoff",
            )
        return chain[0].replaced + self._find_replaced(conversation, message, rest)
