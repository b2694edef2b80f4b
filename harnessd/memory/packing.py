"""Packs pieces of text into a budget of tokens and bytes. Pure.

Protected pieces go first, each whole or not at all. The latest messages then get up to half of what is left, the
recalled pieces come next, and older messages take the rest. `markup` has the layouts.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from harness_protocol.recall import ContextItem
from harnessd.memory import markup
from harnessd.memory.tokens import Counter

_CUT = "[...]"
# A shorter cut is a scrap.
_MIN_USEFUL_CHARS = 100
# Few tokens are longer, so no more than this for each is ever counted.
MAX_CHARS_PER_TOKEN = 16
_MAX_NAMED_OMISSIONS = 20
_NO_ROOM = "the budget has no room for it"


class Size(NamedTuple):
    """An amount of text, or of room for it, in both of the units that a budget has."""

    tokens: float
    bytes: float

    def less(self, other: "Size") -> "Size":
        return Size(self.tokens - other.tokens, self.bytes - other.bytes)

    def plus(self, other: "Size") -> "Size":
        return Size(self.tokens + other.tokens, self.bytes + other.bytes)

    def half(self) -> "Size":
        return Size(self.tokens / 2, self.bytes / 2)

    def holds(self, other: "Size") -> bool:
        return other.tokens <= self.tokens and other.bytes <= self.bytes


@dataclass(frozen=True)
class ContextPiece:
    """A memory, a message or a chunk that may go into a context."""

    id: str
    kind: str
    section: str  # protected, recent or recalled
    text: str
    origin: Mapping[str, object]  # the attributes of its wrapper
    reason: str  # why it was chosen
    stale_reason: str | None = None
    focus: Callable[[], int] = lambda: 0  # the offset of the part to keep, if it must be cut
    replaced_by: str | None = None

    def listed(self, reason: str, tokens: float = 0) -> ContextItem:
        """Return the entry by which a client is told of this piece."""
        return ContextItem(
            id=self.id, kind=self.kind, section=self.section, tokens=int(tokens), reason=reason
        )


class PlacedPiece(NamedTuple):
    """A piece that fits, whole or cut, as it appears in the context."""

    piece: ContextPiece
    rendered: str
    size: Size
    kept_chars: int


@dataclass
class PackedContext:
    """The text of a context, with what is in it and what did not fit."""

    text: str = ""
    tokens: int = 0
    placed: list[PlacedPiece] = field(default_factory=list)
    omitted: list[ContextItem] = field(default_factory=list)
    missing_protected: list[ContextPiece] = field(default_factory=list)


def pack(
    protected: Sequence[ContextPiece],
    recent: Sequence[ContextPiece],
    recalled: Sequence[ContextPiece],
    budget: Size,
    count: Counter,
    *,
    in_lines: bool = False,
) -> PackedContext:
    """Pack as much as fits the budget. `recent` is newest first, and `recalled` best first."""
    opening = markup.OPENING_WITH_RULES if any(piece.kind == "rule" for piece in recalled) else markup.OPENING
    render = markup.as_a_line if in_lines else markup.in_tags
    room = budget
    while True:
        packed = _Packer(room, count, opening, render).pack(protected, recent, recalled)
        if not packed.text or budget.holds(Size(packed.tokens, len(packed.text.encode()))):
            return packed
        # A real tokenizer can count the whole as more than its parts.
        room = Size(room.tokens - max(1, packed.tokens - budget.tokens), room.bytes)


class _Packer:
    """One try at filling a budget."""

    def __init__(
        self, budget: Size, count: Counter, opening: str, render: Callable[[ContextPiece, str], str]
    ) -> None:
        self._opening = opening
        self._render = render
        self._budget = budget
        self._count = count
        self._room = budget.less(self._size(opening + markup.CLOSING))
        self._placed: dict[str, PlacedPiece] = {}

    def pack(
        self,
        protected: Sequence[ContextPiece],
        recent: Sequence[ContextPiece],
        recalled: Sequence[ContextPiece],
    ) -> PackedContext:
        notice = self._place_protected(protected)
        protected_ids = {piece.id for piece in protected}
        recent = [piece for piece in recent if piece.id not in protected_ids]
        recalled = [piece for piece in recalled if piece.id not in protected_ids]
        nothing = Size(0, 0)
        self._place_recent(recent, reserve=self._room.half() if recalled else nothing)
        for piece in recalled:
            if piece.id not in self._placed:
                # In lines, the last of the room is not worth a fragment.
                is_worth_cutting = self._render is markup.in_tags or not self._placed
                self._place(
                    piece, self._room, may_cut=is_worth_cutting and piece.kind not in ("memory", "rule")
                )
        self._place_recent(recent, reserve=nothing)

        # What changes least comes first, so that a provider's cache of the prompt's start is of use.
        first = self._list_placed(protected)
        rest = self._list_placed([*reversed(recent), *recalled])
        if first or rest:
            parts = [*(entry.rendered for entry in first), notice, *(entry.rendered for entry in rest)]
            text = self._opening + "".join(parts) + markup.CLOSING
        else:
            text = self._text_when_nothing_fits(protected)
        omitted = {
            piece.id: piece.listed(_NO_ROOM)
            for piece in [*protected, *recalled, *recent]
            if piece.id not in self._placed
        }
        missing = [piece for piece in protected if piece.id in omitted]
        return PackedContext(
            text, self._count(text) if text else 0, first + rest, list(omitted.values()), missing
        )

    def _list_placed(self, pieces: Sequence[ContextPiece]) -> list[PlacedPiece]:
        """List those of the pieces that were placed. A message that is both recent and recalled counts as only one."""
        return [
            self._placed[piece.id]
            for piece in pieces
            if piece.id in self._placed and self._placed[piece.id].piece is piece
        ]

    def _size(self, text: str) -> Size:
        return Size(self._count(text), len(text.encode()))

    def _place_protected(self, pieces: Sequence[ContextPiece]) -> str:
        """Place the protected pieces, and return a notice of those that do not fit.

        None is ever cut, since half a rule can mean its opposite.
        """
        room_before = self._room
        if all(self._place(piece, self._room, may_cut=False) for piece in pieces):
            return ""
        # Start again, with room held back for the notice.
        reserve = self._size(markup.notice_of_missing(pieces, 2))
        self._placed = {}
        self._room = room_before.less(reserve)
        missing = [piece for piece in pieces if not self._place(piece, self._room, may_cut=False)]
        self._room = self._room.plus(reserve)
        notice = self._longest_notice(missing, self._room, lambda text: text) or markup.notice_of_missing(
            missing, 0
        )
        self._room = self._room.less(self._size(notice))
        return notice

    def _longest_notice(self, missing: Sequence[ContextPiece], room: Size, wrap: Callable[[str], str]) -> str:
        notices = (
            wrap(markup.notice_of_missing(missing, named))
            for named in range(min(len(missing), _MAX_NAMED_OMISSIONS), -1, -1)
        )
        return next((notice for notice in notices if room.holds(self._size(notice))), "")

    def _text_when_nothing_fits(self, protected: Sequence[ContextPiece]) -> str:
        """Say that protected pieces were left out, at whatever length the budget allows."""
        if not protected:
            return ""
        shortest = f"[{len(protected)} protected omitted]"
        wrapped = self._longest_notice(
            protected, self._budget, lambda text: f"<harness-context>\n{text}{markup.CLOSING}"
        )
        if wrapped:
            return wrapped
        if self._budget.holds(self._size(shortest)):
            return shortest
        return ""

    def _place_recent(self, pieces: Sequence[ContextPiece], reserve: Size) -> None:
        """Place messages, newest first. Stop at the first that does not fit, so that there is no gap."""
        for piece in pieces:
            room = self._room.less(reserve)
            earlier = self._placed.get(piece.id)
            if earlier and earlier.piece is piece:
                continue
            if earlier and earlier.kept_chars == len(piece.text):
                # It was recalled, and moves to its place in the conversation.
                self._placed[piece.id] = earlier._replace(piece=piece)
            elif not earlier:
                # One huge message, such as a log, must not take the room of all before it.
                share = room if piece is pieces[-1] else room.half()
                if not (self._place(piece, room, may_cut=False) or self._place(piece, share, may_cut=True)):
                    return

    def _place(self, piece: ContextPiece, room: Size, *, may_cut: bool) -> bool:
        """Place a piece within `room`, and return whether it fitted."""
        placed = None
        max_chars = int(min(len(piece.text), room.bytes, room.tokens * MAX_CHARS_PER_TOKEN))
        if max_chars == len(piece.text):
            placed = self._try_length(piece, max_chars, room)
        if not placed and may_cut and max_chars >= _MIN_USEFUL_CHARS:
            placed = self._cut_to_fit(piece, max_chars, room)
        if not placed:
            return False
        self._placed[piece.id] = placed
        self._room = self._room.less(placed.size)
        return True

    def _cut_to_fit(self, piece: ContextPiece, max_chars: int, room: Size) -> PlacedPiece | None:
        """Find the longest cut that fits, to within a twentieth, by bisection."""
        min_chars = _MIN_USEFUL_CHARS
        best = self._try_length(piece, min_chars, room)
        while best and max_chars - min_chars > min_chars // 20:
            middle = (min_chars + max_chars) // 2
            longer = self._try_length(piece, middle, room)
            if longer:
                best = longer
                min_chars = middle
            else:
                max_chars = middle
        return best

    def _try_length(self, piece: ContextPiece, chars: int, room: Size) -> PlacedPiece | None:
        """Render so many characters of a piece, from just before its focus. None if that does not fit."""
        start = 0
        if chars < len(piece.text):
            start = max(0, min(piece.focus() - chars // 8, len(piece.text) - chars))
        text = piece.text[start : start + chars]
        if start > 0:
            text = _CUT + text
        if start + chars < len(piece.text):
            text += _CUT
        rendered = self._render(piece, text)
        size = self._size(rendered)
        if room.holds(size):
            return PlacedPiece(piece, rendered, size, chars)
        return None
