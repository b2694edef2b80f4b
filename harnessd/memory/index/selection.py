"""Says which of a shard's items a search may find. It applies before the best are taken."""

from collections.abc import Mapping
from typing import NamedTuple

# Seqs by group, which is a thread, a memory or a file. None stands for all of a group.
Items = Mapping[int, frozenset[int] | None]


class Selection(NamedTuple):
    """The items in `only`, or all if that is None, less those in `without`."""

    only: Items | None = None
    without: Items = {}
    without_tool_lines: bool = False

    def allows(self, group: int, seq: int) -> bool:
        return (self.only is None or _holds(self.only, group, seq)) and not _holds(self.without, group, seq)


EVERYTHING = Selection()


def _holds(items: Items, group: int, seq: int) -> bool:
    if group not in items:
        return False
    seqs = items[group]
    return seqs is None or seq in seqs
