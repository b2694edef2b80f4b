"""A changed source file, with the syntax trees of both its versions and the lines that differ. Pure."""

import difflib
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from harnessd.syntax import trees
from harnessd.syntax.trees import Language

if TYPE_CHECKING:
    from tree_sitter import Node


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
        edits = difflib.SequenceMatcher(None, old, new).get_opcodes()
        return frozenset(
            line + 1 for tag, _, _, start, end in edits if tag != "equal" for line in range(start, end)
        )
