"""Gathers what is offered to a prompt, so that each statement comes after whatever has replaced or updated it."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from harness_protocol.recall import Hit
from harnessd.memory import passages, pieces, replacements
from harnessd.memory.knowledge import Knowledge
from harnessd.memory.packing import ContextPiece
from harnessd.memory.replacements import Replacement
from harnessd.memory.statements import kinds
from harnessd.memory.statements.prompts import Prompt
from harnessd.memory.statements.reading import read
from harnessd.memory.statements.statement import Keys, Statement, telling

_MAX_SEARCHES_FOR_NEWS = 10


@dataclass(frozen=True)
class Occasion:
    """Who is to be reminded, and of what."""

    query: str
    now: str
    branch: str = ""
    is_unasked: bool = False  # it is for a hook or a run
    wants_all_rules: bool = False  # it is the start of a conversation, or a run's turn
    given_ids: Collection[str] = ()  # what the conversation has had before
    # Whether a message, by its thread and seq, is still before the agent's eyes.
    is_in_sight: Callable[[str | None, int | None], bool] = lambda thread, seq: False


class LeftOut(Exception):
    """A hit is not offered. The message says why."""


class Offers:
    """The pieces that have been chosen so far, by id and in order. Does blocking I/O, through `knowledge`."""

    def __init__(self, knowledge: Knowledge, occasion: Occasion, prompt: Prompt) -> None:
        self._knowledge = knowledge
        self._occasion = occasion
        self._prompt = prompt
        self.pieces: dict[str, ContextPiece] = {}
        # The later messages and memories that already have a statement that they replace beside them.
        self._explained: set[str] = set()
        self._searches_left = _MAX_SEARCHES_FOR_NEWS

    def is_in_sight(self, hit: Hit) -> bool:
        return self._occasion.is_in_sight(hit.thread, hit.seq) or self._knowledge.is_loaded(hit)

    def add(self, hit: Hit, statements: Sequence[Statement]) -> None:
        """Offer these sentences of a hit, after what has replaced them."""
        is_unasked = self._occasion.is_unasked
        if is_unasked and statements and all(map(self._prompt.replaces, statements)):
            raise LeftOut("the prompt replaces it")
        chain = self._knowledge.replacements.chain(hit, statements)
        # An order to undo it, just given, needs the statement most of all.
        if not chain or (self.is_in_sight(chain[0].hit) and kinds.orders_a_change(chain[0].statement)):
            has_an_update = self._offer_updates(hit, statements)
            piece = self._piece(hit, statements)
            self.pieces[hit.id] = _marked_as_updated(piece) if has_an_update else piece
            return
        last = chain[-1]
        # As when "I committed it" is followed by "revert the commit". Neither tells anything today.
        is_undone = kinds.is_talk_of_the_moment(last.statement) and not last.statement.adopted
        if is_unasked and is_undone and not passages.is_the_users(hit):
            raise LeftOut(f"it was undone by {last.hit.id}")
        has_an_update = self._offer_updates(last.hit, replacements.with_its_sequel(last.hit, last.statement))
        self._offer_later(last, _marked_as_updated if has_an_update else None)
        for link in reversed(chain[:-1]):
            self._offer_later(link, _marked_as_replaced)
        successor = chain[0].hit
        # One earlier statement tells what the later one is about. More only mislead.
        if (
            is_unasked
            and hit.kind == "message"
            and (successor.id in self._explained or self.is_in_sight(successor))
        ):
            raise LeftOut(f"it was replaced by {successor.id}")
        self._explained.add(successor.id)
        if is_unasked and not passages.is_the_users(hit):
            statements = chain[0].replaced
        piece = self._piece(hit, statements)
        is_reinstated = len(chain) > 1 and telling(chain[-1].statement.adopted) & chain[0].replaced[0].choices
        self.pieces[hit.id] = piece if is_reinstated else _marked_as_replaced(piece, successor.id)

    def _offer_updates(self, hit: Hit, statements: Sequence[Statement], told: Keys = frozenset()) -> bool:
        """Put later news of the same tool first, and leave it to the agent what that means. False if there is none."""
        if hit.speaker or hit.role == "tool" or not self._searches_left:
            return False
        self._searches_left -= 1
        # The search has looked for the prompt's own subject.
        told |= self._prompt.keys.difference(*(statement.choices for statement in statements))
        updates = self._knowledge.replacements.news(hit, statements, self.is_in_sight, told)
        for update in updates:
            self._offer_update(update, _keys_of(statements))
        return bool(updates)

    def _offer_update(self, update: Replacement, earlier_keys: Keys) -> None:
        """What it brought in may have gone too."""
        said = replacements.with_its_sequel(update.hit, update.statement)
        chain = self._knowledge.replacements.chain(update.hit, said)
        if chain:
            self._offer_later(chain[-1], None)
            self._offer_later(update, _marked_as_replaced)
            return
        successors = replacements.successors_in(said)
        is_a_step = bool(successors) and self._offer_updates(update.hit, successors, earlier_keys)
        self._offer_later(update, _marked_as_updated if is_a_step else None)

    def _offer_later(self, later: Replacement, mark: Callable[[ContextPiece], ContextPiece] | None) -> None:
        hit = later.hit
        if self.is_in_sight(hit) or (
            hit.id in self.pieces and later.statement.text in self.pieces[hit.id].text
        ):
            return
        statements: Sequence[Statement] = read(hit.text)
        if self._occasion.is_unasked and not passages.is_short(hit):
            statements = replacements.with_its_sequel(hit, later.statement)
        piece = replace(self._piece(hit, statements), reason="it is later word on an earlier statement")
        self.pieces[hit.id] = mark(piece) if mark else piece

    def _piece(self, hit: Hit, statements: Sequence[Statement]) -> ContextPiece:
        piece = pieces.of_hit(hit, self._occasion.query, self._occasion.branch)
        is_whole = len(statements) == len(read(hit.text))
        if hit.kind == "memory" or (is_whole and (passages.is_short(hit) or not self._occasion.is_unasked)):
            return piece
        if hit.role == "tool":
            return piece
        text = passages.join(hit.text, statements)
        return replace(
            piece, text=text, origin={**piece.origin, "part": not is_whole}, focus=pieces.focus_at(0)
        )


def _keys_of(statements: Sequence[Statement]) -> Keys:
    return frozenset(key for statement in statements for key in statement.keys)


def _marked_as_updated(piece: ContextPiece) -> ContextPiece:
    return replace(piece, origin={**piece.origin, "update": "above"})


def _marked_as_replaced(piece: ContextPiece, successor: str = "a later statement") -> ContextPiece:
    reason = f"{piece.reason}, but it was replaced by {successor}"
    return replace(piece, origin={**piece.origin, "replaced": True}, reason=reason, replaced_by=successor)
