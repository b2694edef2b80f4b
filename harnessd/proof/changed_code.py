"""A changed source file, with the syntax trees of both its versions and the lines that differ. Pure."""

import difflib
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from harnessd.syntax import trees
from harnessd.syntax.trees import Language

if TYPE_CHECKING:
    from tree_sitter import Node

# To align two texts can take time in proportion to the product of their lengths.
_MAX_ALIGNED_PAIRS = 3000 * 3000


@dataclass(frozen=True, kw_only=True)
class ChangedCode:
    """One file of a change, in a language that we can parse. A version that does not exist is empty."""

    path: str
    language: Language
    is_test: bool  # by its path. Any other file may still hold inline tests
    old: str
    new: str

    @cached_property
    def old_tree(self) -> "Node":
        return trees.parse(self.path, self.old)

    @cached_property
    def new_tree(self) -> "Node":
        return trees.parse(self.path, self.new)

    @cached_property
    def added_lines(self) -> frozenset[int]:
        """The lines of the new version, counted from 1, that are new or rewritten. Indentation does not count."""
        old, new = ([line.strip() for line in text.split("\n")] for text in (self.old, self.new))
        start = 0
        while start < min(len(old), len(new)) and old[start] == new[start]:
            start += 1
        old, new = old[start:], new[start:]
        while old and new and old[-1] == new[-1]:
            old.pop()
            new.pop()
        return frozenset(start + index + 1 for index in _added(old, new))


def _added(old: list[str], new: list[str]) -> list[int]:
    """List the indexes of the lines of `new` that `old` does not have."""
    if len(old) * len(new) <= _MAX_ALIGNED_PAIRS:
        edits = difflib.SequenceMatcher(None, old, new).get_opcodes()
        return [index for tag, _, _, start, end in edits if tag != "equal" for index in range(start, end)]
    unmatched = Counter(old)
    added = []
    for index, line in enumerate(new):
        unmatched[line] -= 1
        if unmatched[line] < 0:
            added.append(index)
    return added
