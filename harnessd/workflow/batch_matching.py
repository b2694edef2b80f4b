"""Recognizes the items of a batch file that were sent before, however the file has been rearranged since. Pure.

An item is known by its words and by those of the items above it, since `Add tests` may stand under several.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from harness_protocol.events import digest
from harnessd.workflow.batch_file import ListItem

_DIGEST_CHARS = 24


class ItemKey(NamedTuple):
    """Digests of an item: of its place in the list's tree, of its own words, and of its parent's words."""

    place: str
    words: str
    parent_words: str | None


class SentItem(NamedTuple):
    """An item that has a run. After a retry, that is the latest run."""

    key: ItemKey
    run_id: str
    batch: str
    batch_name: str
    # It has not landed, nor been cancelled or dismissed.
    is_open: bool


def keys_of(items: Sequence[ListItem]) -> list[ItemKey]:
    """The key of each item. Line breaks and ticks do not count, and twins are told apart by their order."""
    keys: list[ItemKey] = []
    twins: Counter[tuple[str | None, str]] = Counter()
    for item in items:
        words = digest(item.text.split())[:_DIGEST_CHARS]
        above = parent_words = None
        if item.parent is not None:
            above, parent_words, _ = keys[item.parent]
        twins[above, words] += 1
        keys.append(ItemKey(digest([above, words, twins[above, words]])[:_DIGEST_CHARS], words, parent_words))
    return keys


def match(keys: Sequence[ItemKey], name: str, sent: Sequence[SentItem]) -> list[SentItem | None]:
    """For each key, the earlier item that it is. `sent` is oldest first, and `name` is the file's.

    A file is compared with the batches of its name, and with any that has one of its items still open.
    """
    places = {key.place for key in keys}
    related = {
        item.batch for item in sent if item.batch_name == name or (item.is_open and item.key.place in places)
    }
    by_place = {item.key.place: item for item in sent if item.batch in related}
    matches = [by_place.pop(key.place, None) for key in keys]

    unmatched: dict[str, list[SentItem]] = {}
    for item in by_place.values():
        unmatched.setdefault(item.key.words, []).append(item)
    in_the_file = {key.words for key in keys}
    for index, key in enumerate(keys):
        if matches[index]:
            continue
        for item in unmatched.get(key.words, []):
            if _has_moved(item.key, key, in_the_file):
                matches[index] = item
                unmatched[key.words].remove(item)
                break
    return matches


def _has_moved(old: ItemKey, new: ItemKey, in_the_file: set[str]) -> bool:
    """Whether the same words in another place are the same task. Under a parent that replaces theirs, they are not."""
    return new.parent_words is None or old.parent_words is None or old.parent_words in in_the_file
