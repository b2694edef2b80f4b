"""Finds the lines on which code uses a name."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Node

# The types of nodes, in any of our grammars, whose words are not code. What a string interpolates has its own nodes.
_IS_TEXT = re.compile(
    r"comment|string|_content$|^(?:jsx_text|text|regex_pattern|heredoc_body|hash_bang_line)$"
)
_COMMENT_LINE = re.compile(rb"\s*(?:#|//|/\*|\*|--|;;)")


def lines_using(name: str, text: str, root: "Node | None") -> Iterator[int]:
    """Yield the line, from 1, of each use of a name. Without a syntax tree, only lines of comment are left out."""
    source = text.encode(errors="replace")
    letter = rb"[\w\x80-\xff]"
    line = 1
    counted_to = 0
    for found in re.finditer(rb"(?<!%s)%s(?!%s)" % (letter, re.escape(name.encode()), letter), source):
        line += source.count(b"\n", counted_to, found.start())
        counted_to = found.start()
        if root is None:
            is_use = not _COMMENT_LINE.match(source, source.rfind(b"\n", 0, found.start()) + 1)
        else:
            is_use = _is_use(root.descendant_for_byte_range(*found.span()), found[0])
        if is_use:
            yield line


def _is_use(node: "Node | None", name: bytes) -> bool:
    if node is None or (node.is_named and _IS_TEXT.search(node.type)):
        return False
    # In some languages `$x` and `x?` are other names than `x`.
    return not node.type.endswith("identifier") or node.child_count > 0 or node.text == name
