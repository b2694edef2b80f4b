"""The backlog's items, which go to `review` once gated and to `done` once done."""

import hashlib
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import count
from typing import NamedTuple

from harnessd.documents.text.structure import Document, Malformed

# The components that hold items.
BACKLOG = "backlog"
REVIEW = "review"
DONE = "done"
# What an item's box may hold.
OPEN = " "
GATED = "/"
FINISHED = "x"
_BULLET = r"(?:[-*+]|\d{1,9}[.)])\s+"
_ITEM = re.compile(rf"{_BULLET}\[([ /xX])\]\s+(?:\[#([\w-]+)\] *)?(.*)")
_OPEN_BOX = re.compile(rf"\s*{_BULLET}\[[ /]?\]\s*(\S.*)")
_DONE_ITEM = re.compile(r"[-*] \d{4}-\d\d-\d\d +\[#([\w-]+)\] *(.*)")


class Item(NamedTuple):
    """One line of a backlog, such as `- [ ] [#a1b2] Text`."""

    id: str | None
    mark: str
    text: str
    home: str  # the component that it is in
    place: range  # includes the indented lines under it


def of(document: Document) -> list[Item]:
    """List a document's items, done ones included."""
    return [item for home in (BACKLOG, REVIEW, DONE) for item in _items_in(document, home)]


def _items_in(document: Document, home: str) -> Iterator[Item]:
    component = document.component(home)
    if not component:
        return
    pattern = _DONE_ITEM if home == DONE else _ITEM
    for n in component.body:
        match = pattern.fullmatch(document.lines[n])
        if not match or n in document.code:
            continue
        end = n + 1
        while end < component.body.stop and document.lines[end].startswith((" ", "\t")):
            end += 1
        item_id, text = match.groups()[-2:]
        mark = FINISHED if home == DONE else match[1].lower()
        yield Item(item_id and item_id.lower(), mark, text.strip(), home, range(n, end))


def find(document: Document, item_id: str) -> Item:
    """Find an item by its id, as a person may type it. Raises Malformed."""
    wanted = item_id.strip("[#] ").lower()
    found = of(document)
    for item in found:
        if item.id == wanted:
            return item
    known = [item.id for item in found if item.id and item.home != DONE]
    others = f"The open ones are: {', '.join(known[:20])}." if known else "None is open."
    raise Malformed(f"There is no item #{wanted}. {others}")


def as_task(document: Document, item: Item) -> str:
    """An item's words, and the lines under it."""
    return "\n".join([item.text, *(document.lines[number].strip() for number in item.place[1:])])


def still_open(document: Document) -> list[Item]:
    return [item for item in _items_in(document, BACKLOG) if item.mark == OPEN and item.text]


def require_kept(before: Document, after: Document) -> None:
    """Raise Malformed if an agent's response invents an id, or drops an item that is not done."""
    old = of(before)
    new = of(after)
    old_ids = {item.id for item in old}
    for item in new:
        if item.id and item.id not in old_ids:
            raise Malformed(
                f"The response names the item #{item.id}, which does not exist. A new item has no id."
            )
    new_ids = {item.id for item in new}
    new_texts = {item.text for item in new}
    lost = []
    for item in old:
        if item.id:
            is_kept = item.id in new_ids
        else:
            is_kept = item.text in new_texts
        if item.mark != FINISHED and not is_kept:
            lost.append(item.text)
    # A box that is indented, or mistyped, is still the user's open work.
    listed = "\n".join(_lines_of(after, (BACKLOG, REVIEW, DONE)))
    for line in _lines_of(before, (BACKLOG, REVIEW)):
        box = _OPEN_BOX.fullmatch(line.rstrip())
        if box and not _ITEM.fullmatch(line) and box[1] not in listed:
            lost.append(box[1])
    if lost:
        raise Malformed(f"The response would drop the open item {lost[0]!r}. Keep it, or mark it [x].")


def _lines_of(document: Document, homes: Sequence[str]) -> list[str]:
    components = [document.component(home) for home in homes]
    return [line for component in components if component for line in document.body_of(component)]


def tidied(document: Document, today: str, only: Collection[str] | None = None) -> Document:
    """Give each item an id, and move it to where its mark says. `only` holds the lines that may be touched."""
    found = of(document)
    used = {item.id for item in found}
    lines = list(document.lines)
    gone: set[int] = set()
    arriving: dict[str, list[str]] = {}
    for item in found:
        is_spared = only is not None and lines[item.place.start] not in only
        if item.home == DONE or not item.text or is_spared or item.place.start in gone:
            continue
        item_id = item.id or _new_id(item.text, used)
        used.add(item_id)
        home = {OPEN: item.home, GATED: REVIEW, FINISHED: DONE}[item.mark]
        status = today if home == DONE else f"[{item.mark}]"
        entry = f"{status} [#{item_id}] {item.text}"
        if home != item.home:
            # The id alone does not make it the same item, since a line may have been copied and reworded.
            twins = [other for other in found if (other.id, other.text) == (item_id, item.text)]
            details = [lines[n] for n in item.place[1:]]
            gone.update(item.place)
            leaving = [twin for twin in twins if twin.home not in (home, item.home, DONE)]
            gone.update(n for twin in leaving for n in twin.place)
            details += [lines[n] for twin in leaving for n in twin.place[1:] if lines[n] not in details]
            is_there = any(
                twin.home == home and {lines[n] for n in twin.place} >= {*details} for twin in twins
            )
            arrivals = arriving.setdefault(home, [])
            if not is_there:
                arrivals += [f"- {entry}", *details]
        elif not item.id:
            bullet = lines[item.place.start].partition("[")[0]
            lines[item.place.start] = bullet + entry
    if gone or lines != document.lines:
        document = Document([line for n, line in enumerate(lines) if n not in gone])
    for home, moved in arriving.items():
        document = appended(document, home, moved)
    return document


def appended(document: Document, name: str, lines: Sequence[str]) -> Document:
    """Add lines to a component. A missing one is made: at the end or, if inline, before the conversation."""
    component = document.component(name)
    if component:
        return document.with_lines(range(component.body.stop, component.body.stop), lines)
    block = [f"<!-- agent:{name} -->", *lines, f"<!-- /agent:{name} -->"]
    if document.is_inline:
        start = document.conversation.body.start
        return document.with_lines(range(start, start), [*block, ""])
    return Document([*document.lines, "", *block])


def added(document: Document, text: str) -> tuple[Document, str]:
    """Add an item, and also return its id. One that is open already, with these words, is not added again."""
    found = of(document)
    for item in found:
        if item.id and item.text == text and item.home != DONE:
            return document, item.id
    item_id = _new_id(text, {item.id for item in found})
    return appended(document, BACKLOG, [f"- [ ] [#{item_id}] {text}"]), item_id


def marked(document: Document, item_id: str, mark: str, today: str) -> Document:
    """Set an item's mark, and move it accordingly. One that is done stays so."""
    item = find(document, item_id)
    if item.home == DONE:
        return document
    line = f"- [{mark}] [#{item.id}] {item.text}"
    return tidied(document.with_lines(item.place[:1], [line]), today, only=[line])


def _new_id(text: str, used: Collection[str | None]) -> str:
    """Derive an unused id from an item's words, so that it is the same in the file and in the commit."""
    ids = (hashlib.sha256(f"{number} {text}".encode()).hexdigest()[:4] for number in count())
    return next(candidate for candidate in ids if candidate not in used)
