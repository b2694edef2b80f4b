"""Tells the statements that good tests often leave alone: logging, caches, guards and code for other platforms."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING

from harnessd.syntax.statements import Statement
from harnessd.syntax.trees import text_of

if TYPE_CHECKING:
    from tree_sitter import Node

_INCIDENTAL_CALL = re.compile(
    r"(?:await |defer )?(?:[\w.]+\.)?(?:_*(?:log|logger|logging|slog|tracing|warnings|metrics|stats)(?:\.|::)"
    r"|console\.(?!log)|(?:debug|trace|info|warn|error|eprintln|debug_assert\w*|deprecate|sleep|close|flush"
    r"|(?:r?un|r)?lock|reserve|shrink_to_fit|grow)!?\()",
    re.IGNORECASE,
)
_INCIDENTAL_NAME = re.compile(
    r"cache|memo(?!ry)|timeout|capacity|^__\w+__$|^_*version$|^TypeVar$|^require$", re.IGNORECASE
)
_FAILS = re.compile(
    r"(?:raise|throw|assert)\b|(?:panic|unreachable|bail|assert\w*)!?\(|(?:return )?Err\("
    r"|return\b.*\b(?:err|Err\w+|errors\.\w+\(.*|fmt\.Errorf\(.*|new \w*Error\(.*)\Z",
    re.DOTALL,
)
_GIVES_UP = re.compile(
    r"(?:break|continue|return)?\s*(?:None|null|undefined|nil|NotImplemented|\[\]|\{\}|\(\)|\"\"|''|Ok\(\(\)\))?;?"
)
_RARE_CONDITION = re.compile(
    r"\berr(?:or)? != nil|\A\(?err(?:or)?\)?\Z|\bErr\(|TYPE_CHECKING|__name__|require\.main|import\.meta\.main"
    r"|\b(?:sys|process)\.(?:platform|version\w*|implementation)|\bos\.name|\bplatform\.|runtime\.GO|cfg!"
    r"|\Anot isinstance\(|\A\(!\(\w+ instanceof |\Aself is other\Z"
    r"|typeof (?:window|document|process|self|define)"
    r"|(?i:(?:\b|_|is)(?:win(?:32)?|windows|macos|darwin|pypy|debug|verbose)\b)"
)
_RARE_FUNCTIONS = (
    "main __repr__ __hash__ __ne__ __del__ __dir__ hash fmt String GoString Error Unwrap".split()
)
_NOT_COVERED = re.compile(r"pragma: no ?cover|(?:istanbul|[cv]8) ignore")
_ARMS = ("match_arm", "case_clause", "switch_case", "expression_case")
_HEAD_CHARS = 300


def is_incidental(statement: Statement) -> bool:
    """Return whether a statement could be wrong with no effect on any result, as one that logs or caches could."""
    if _INCIDENTAL_CALL.match(text_of(statement.node)[:_HEAD_CHARS]):
        return True
    names = [text_of(leaf) for leaf in statement.leaves if leaf.type.endswith("identifier")]
    if "return" in statement.words or statement.position == "expression":
        return False
    # The first names are those of what it sets or calls.
    return any(_INCIDENTAL_NAME.search(name) for name in names[:2])


def is_defensive(statement: Statement) -> bool:
    """Return whether a statement only refuses or gives up, or is there for errors or for another platform."""
    text = text_of(statement.node)[:_HEAD_CHARS]
    if _FAILS.match(text) or _GIVES_UP.fullmatch(text) or statement.function.name in _RARE_FUNCTIONS:
        return True
    return any(map(_is_rarely_entered, ancestors(statement.node)))


def is_table_row(statement: Statement) -> bool:
    """Return whether a statement only gives a constant, in one arm of a `match` or a `switch`."""
    names = [text_of(leaf) for leaf in statement.leaves if leaf.type.endswith("identifier")]
    is_in_an_arm = any(node.type in _ARMS for node in islice(ancestors(statement.node), 4))
    return is_in_an_arm and all(name[:1].isupper() for name in names)


def ancestors(node: "Node") -> Iterator["Node"]:
    """Yield a node, and then each that holds it."""
    current: Node | None = node
    while current is not None:
        yield current
        current = current.parent


def _is_rarely_entered(node: "Node") -> bool:
    if node.type in ("except_clause", "catch_clause"):
        return True
    condition = node.child_by_field_name("condition")
    if node.type == "match_arm":
        condition = node.child_by_field_name("pattern")
    if condition is not None and _RARE_CONDITION.search(text_of(condition)):
        return True
    if node.parent is None:
        return False
    if _NOT_COVERED.search(text_of(node).partition("\n")[0]):
        return True
    before = node.prev_named_sibling
    while before is not None and before.type in ("attribute_item", "line_comment"):
        if text_of(before).startswith("#[cfg("):
            return True
        before = before.prev_named_sibling
    return False
