"""Parses a source file with tree-sitter, and walks the result."""

import importlib
from collections.abc import Iterator
from functools import cache
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    import tree_sitter
    from tree_sitter import Node

# TypeScript counts as JavaScript: its grammar names the nodes that they share alike.
Language = Literal["python", "javascript", "go", "rust"]


class _Grammar(NamedTuple):
    language: Language
    module: str
    function: str = "language"


_JAVASCRIPT = _Grammar("javascript", "tree_sitter_javascript")
_TYPESCRIPT = _Grammar("javascript", "tree_sitter_typescript", "language_typescript")
_GRAMMARS = {
    ".py": _Grammar("python", "tree_sitter_python"),
    **dict.fromkeys((".js", ".mjs", ".cjs", ".jsx"), _JAVASCRIPT),
    **dict.fromkeys((".ts", ".mts", ".cts"), _TYPESCRIPT),
    ".tsx": _Grammar("javascript", "tree_sitter_typescript", "language_tsx"),
    ".go": _Grammar("go", "tree_sitter_go"),
    ".rs": _Grammar("rust", "tree_sitter_rust"),
}


def language_of(path: str) -> Language | None:
    """Return a file's language by its extension, or None if we have no grammar for it."""
    grammar = _GRAMMARS.get(PurePosixPath(path).suffix.lower())
    return grammar.language if grammar else None


def parse(path: str, text: str) -> "Node":
    """Return the root of the syntax tree of a file that has a language. Bad syntax gives nodes of the type ERROR."""
    grammar = _GRAMMARS[PurePosixPath(path).suffix.lower()]
    return parse_with(grammar.module, grammar.function, text.encode(errors="replace"))


def parse_with(module: str, function: str, source: bytes) -> "Node":
    """Parse with the grammar that a module's function gives."""
    # Imported late, so that the daemon starts sooner.
    import tree_sitter

    # A parser is not safe to share between threads, and is cheap to make.
    return tree_sitter.Parser(_load(module, function)).parse(source).root_node


@cache
def _load(module: str, function: str) -> "tree_sitter.Language":
    import tree_sitter

    return tree_sitter.Language(getattr(importlib.import_module(module), function)())


def walk(root: "Node") -> Iterator["Node"]:
    """Yield a node and all below it, in the order of the text. It does not recurse, so any depth is safe."""
    pending = [root]
    while pending:
        node = pending.pop()
        yield node
        pending.extend(reversed(node.children))


def text_of(node: "Node") -> str:
    return (node.text or b"").decode(errors="replace")


def line_of(node: "Node") -> int:
    """Return the line on which a node starts, counted from 1."""
    return node.start_point.row + 1


def is_typescript(path: str) -> bool:
    return _GRAMMARS[PurePosixPath(path).suffix.lower()].module == _TYPESCRIPT.module


def is_comment(node: "Node") -> bool:
    """Return whether a node is a comment, or a string that stands alone as a docstring does."""
    if node.type == "expression_statement" and node.child_count == 1:
        return (
            node.children[0].type == "string"
            and node.children[0].child_count > 0
            and _is_python(node.children[0])
        )
    return node.type in ("comment", "line_comment", "block_comment")


def _is_python(string: "Node") -> bool:
    return string.children[0].type == "string_start"


def tokens(root: "Node") -> Iterator["Node"]:
    """Yield the words of a file in order. A comment, a docstring or the content of a string is one word."""
    pending = [root]
    while pending:
        node = pending.pop()
        if node.child_count and not is_comment(node) and node.type != "string_content":
            pending.extend(reversed(node.children))
        elif node.end_byte > node.start_byte:
            yield node
