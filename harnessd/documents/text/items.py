"""The backlog's items, which go to `review` once gated and to `done` once done."""

import hashlib
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import count, takewhile
from typing import NamedTuple

from harnessd.documents.text.structure import Document, Malformed

BACKLOG, REVIEW, DONE = "backlog", "review", "done"
OPEN, GATED, FINISHED = " ", "/", "x"
_BULLET = r"(?:[-*+]|\d{1,9}[.)])\s+"
_ITEM = re.compile(rf"{_BULLET}\[([ /xX])\]\s+(?:\[#([\w-]+)\] *)?(.*)")
_OPEN_BOX = re.compile(rf"\s*{_BULLET}\[[ /]?\]\s*(\S.*)")
_DONE = re.compile(r"[-*] \d{4}-\d\d-\d\d +\[#([\w-]+)\] *(.*)")


class Item(NamedTuple):
    """`place` includes the indented lines under it."""

    id: str | None
    mark: str
    text: str
    home: str
    place: range


def of(document: Document) -> list[Item]:
    return [item for home in (BACKLOG, REVIEW, DONE) for item in _in(document, home)]


def _in(document: Document, home: str) -> Iterator[Item]:
    body = component.body if (component := document.component(home)) else range(0)
    for n in (n for n in body if n not in document.code):
        line = document.lines[n]
        if found := _DONE.fullmatch(line) if home == DONE else _ITEM.fullmatch(line):
            under = takewhile(lambda k: document.lines[k].startswith((" ", "\t")), range(n + 1, body.stop))
            mark, item_id, text = (FINISHED, *found.groups()) if home == DONE else found.groups()
            yield Item(
                item_id and item_id.lower(),
                mark.lower(),
                text.strip(),
                home,
                range(n, max(under, default=n) + 1),
            )


def find(document: Document, item_id: str) -> Item:
    wanted = item_id.strip("[#] ").lower()
    if item := next((item for item in of(document) if item.id == wanted), None):
        return item
    known = [item.id for item in of(document) if item.id and item.home != DONE]
    others = f"The open ones are: {', '.join(known[:20])}." if known else "None is open."
    raise Malformed(f"There is no item #{wanted}. {others}")


def require_kept(before: Document, after: Document) -> None:
    """For what an agent has made of the items."""
    old, new = of(before), of(after)
    old_ids, new_ids, texts = (
        {item.id for item in old},
        {item.id for item in new},
        {item.text for item in new},
    )
    if unknown := [item.id for item in new if item.id and item.id not in old_ids]:
        raise Malformed(
            f"The response names the item #{unknown[0]}, which does not exist. A new item has no id."
        )
    lost = [
        item.text
        for item in old
        if item.mark != FINISHED and (item.id not in new_ids if item.id else item.text not in texts)
    ]
    # A box that is indented, or mistyped, is still the user's open work.
    listed = "\n".join(_listed(after, (BACKLOG, REVIEW, DONE)))
    for line in _listed(before, (BACKLOG, REVIEW)):
        if not _ITEM.fullmatch(line) and (box := _OPEN_BOX.fullmatch(line.rstrip())) and box[1] not in listed:
            lost.append(box[1])
    if lost:
        raise Malformed(f"The response would drop the open item {lost[0]!r}. Keep it, or mark it [x].")


def _listed(document: Document, homes: Sequence[str]) -> list[str]:
    return [line for each in filter(None, map(document.component, homes)) for line in document.body_of(each)]


def tidied(document: Document, today: str, only: Collection[str] | None = None) -> Document:
    """With ids given, and each item where its mark says. `only` holds the lines that may be touched."""
    found = of(document)
    used, lines = {item.id for item in found}, list(document.lines)
    gone: set[int] = set()
    arriving: dict[str, list[str]] = {}
    for item in found:
        is_spared = only is not None and lines[item.place.start] not in only
        if item.home == DONE or not item.text or is_spared or item.place.start in gone:
            continue
        item_id = item.id or _new_id(item.text, used)
        used.add(item_id)
        home = {OPEN: item.home, GATED: REVIEW, FINISHED: DONE}[item.mark]
        line = f"- {today if home == DONE else f'[{item.mark}]'} [#{item_id}] {item.text}"
        if home != item.home:
            # The id alone does not make it the same item, since a line may have been copied and reworded.
            twins = [other for other in found if (other.id, other.text) == (item_id, item.text)]
            leaving = [item, *(each for each in twins if each.home not in (home, item.home, DONE))]
            gone.update(n for each in leaving for n in each.place)
            details = [lines[n] for n in item.place[1:]]
            details += [lines[n] for each in leaving[1:] for n in each.place[1:] if lines[n] not in details]
            is_there = any(
                each.home == home and {lines[n] for n in each.place} >= {*details} for each in twins
            )
            arriving.setdefault(home, []).extend([] if is_there else [line, *details])
        elif not item.id:
            lines[item.place.start] = lines[item.place.start].partition("[")[0] + line.removeprefix("- ")
    document = (
        Document([line for n, line in enumerate(lines) if n not in gone])
        if lines != document.lines or gone
        else document
    )
    for home, moved in arriving.items():
        document = appended(document, home, moved)
    return document


def appended(document: Document, name: str, lines: Sequence[str]) -> Document:
    """A component that is missing is added: at the end or, in an inline document, before the conversation."""
    if component := document.component(name):
        return document.with_lines(range(component.body.stop, component.body.stop), lines)
    added = [f"<!-- agent:{name} -->", *lines, f"<!-- /agent:{name} -->"]
    end = document.talk.body.start if document.is_inline else len(document.lines)
    return document.with_lines(range(end, end), [*added, ""] if document.is_inline else ["", *added])


def added(document: Document, text: str) -> tuple[Document, str]:
    """One that is open already, with these words, is not added again."""
    found = of(document)
    if same := next((item.id for item in found if item.text == text and item.home != DONE and item.id), None):
        return document, same
    item_id = _new_id(text, {item.id for item in found})
    return appended(document, BACKLOG, [f"- [ ] [#{item_id}] {text}"]), item_id


def marked(document: Document, item_id: str, mark: str, today: str) -> Document:
    item = find(document, item_id)
    if item.home == DONE:
        return document
    line = f"- [{mark}] [#{item.id}] {item.text}"
    return tidied(document.with_lines(item.place[:1], [line]), today, only=[line])


def _new_id(text: str, used: Collection[str | None]) -> str:
    """From its words, so that it is the same in the file and in the commit."""
    ids = (hashlib.sha256(f"{number} {text}".encode()).hexdigest()[:4] for number in count())
    return next(each for each in ids if each not in used)
