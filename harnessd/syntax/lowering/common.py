"""What the lowerings of all languages share."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, ClassVar

from harnessd.syntax.terms import Kind, Scalar, Term
from harnessd.syntax.trees import text_of

if TYPE_CHECKING:
    from tree_sitter import Node

# Rules recurse over terms, so their depth has to stay well within Python's stack.
_MAX_DEPTH = 100
_MAX_NUMBER_CHARS = 80
_OPERATORS = {"===": "==", "!==": "!=", "is": "==", "is not": "!=", "&&": "and", "||": "or", "!": "not"}
_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|.)", re.DOTALL)
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r", "0": "\0", "\n": "", "\\": "\\", '"': '"', "'": "'"}
_NUMBER_SUFFIX = re.compile(r"(?:[iu](?:\d+|size)|n)$")


class Lowering:
    """Lowers one file. A node of the type `x` goes to the method `on_x`, unless one of the tables lists it."""

    NAMES: ClassVar[set[str]] = set()
    NUMBERS: ClassVar[set[str]] = set()
    KEYWORDS: ClassVar[dict[str, Scalar]] = {}
    LISTS: ClassVar[set[str]] = set()
    BLOCKS: ClassVar[set[str]] = set()
    # Nodes that stand for their first child.
    WRAPPERS: ClassVar[set[str]] = set()
    DROPPED: ClassVar[set[str]] = set()
    # Nodes whose parts are just some of their fields.
    BY_FIELDS: ClassVar[dict[str, tuple[Kind, tuple[str, ...]]]] = {}

    def __init__(self, root: "Node") -> None:
        # Each case of a switch gets a copy of its subject, so nested subjects could multiply without end.
        self._terms_left = 1000 + 5 * root.descendant_count
        self.is_whole = True
        self.line_offset = 0
        self._depth = 0

    def lower(self, node: "Node") -> Term:
        self._terms_left -= 1
        if self._depth >= _MAX_DEPTH or self._terms_left < 0:
            self.is_whole = False
            return self.make("other", node, text="too deep")
        self._depth += 1
        term = self._lower(node)
        self._depth -= 1
        return term

    def _lower(self, node: "Node") -> Term:
        kind = node.type
        if kind in self.NAMES:
            return self.make("name", node, text=text_of(node))
        if kind in self.NUMBERS:
            return self.literal(node, _number(text_of(node)))
        if kind in self.KEYWORDS:
            return self.literal(node, self.KEYWORDS[kind])
        if kind in self.LISTS:
            return self.make("list", node, self.each(node))
        if kind in self.BLOCKS:
            return self.block(node)
        if kind in self.WRAPPERS:
            return self.first(node)
        if kind in self.BY_FIELDS:
            term_kind, fields = self.BY_FIELDS[kind]
            return self.make(term_kind, node, [self.field(node, name) for name in fields])
        handler = getattr(self, f"on_{kind}", None)
        if handler is None:
            return self.make("other", node, self.each(node), kind)
        term: Term = handler(node)
        return term

    def make(self, kind: Kind, node: "Node", parts: Iterable[Term] = (), text: str = "") -> Term:
        first = node.start_point.row + 1 + self.line_offset
        return Term(kind, text, list(parts), first, node.end_point.row + 1 + self.line_offset)

    def literal(self, node: "Node", value: Scalar) -> Term:
        term = self.make("literal", node)
        term.value = value
        return term

    def children(self, node: "Node | None") -> list["Node"]:
        if node is None:
            return []
        return [
            child
            for child in node.named_children
            if "comment" not in child.type and child.type not in self.DROPPED
        ]

    def each(self, node: "Node | None") -> list[Term]:
        return [self.lower(child) for child in self.children(node)]

    def block(self, node: "Node") -> Term:
        return self.make("block", node, self.each(node))

    def first(self, node: "Node") -> Term:
        """Lower a node's first child. What is absent becomes an empty block, here and in `field`."""
        for child in self.children(node):
            return self.lower(child)
        return self.make("block", node)

    def field(self, node: "Node", name: str) -> Term:
        child = node.child_by_field_name(name)
        if child is None:
            return self.make("block", node)
        return self.lower(child)

    def word(self, node: "Node", name: str) -> str:
        """Return the text of a field, or ""."""
        child = node.child_by_field_name(name)
        if child is None:
            return ""
        return text_of(child)

    def member(self, node: "Node", owner: str, name: str) -> Term:
        return self.make("member", node, [self.field(node, owner)], self.word(node, name))

    def call(self, node: "Node", callee: str = "function") -> Term:
        arguments = self.each(node.child_by_field_name("arguments"))
        return self.make("call", node, [self.field(node, callee), *arguments])

    def binary(self, node: "Node", operator: str, left: Term, right: Term) -> Term:
        return self.make("binary", node, [left, right], _OPERATORS.get(operator, operator))

    def on_binary_expression(self, node: "Node") -> Term:
        return self.binary(
            node, self.word(node, "operator"), self.field(node, "left"), self.field(node, "right")
        )

    def unary(self, node: "Node", operator: str, operand: Term) -> Term:
        if operator in ("&", "*", "+"):
            return operand
        if operator == "-" and isinstance(operand.value, int | float):
            return self.literal(node, -operand.value)
        return self.make("unary", node, [operand], _OPERATORS.get(operator, operator))

    def assign(self, node: "Node", operator: str, target: str = "left", value: str = "right") -> Term:
        return self.make("assign", node, [self.field(node, target), self.field(node, value)], operator)

    def keyed(self, node: "Node", key: str, value: Term) -> Term:
        """Make a pair whose key is a field's or an argument's name."""
        return self.make("pair", node, [self.make("other", node, text=key), value])

    def imported(self, node: "Node", local: str, original: str) -> Term:
        return self.keyed(node, local, self.make("name", node, text=original))

    def function(self, node: "Node", name: str, parameters: Iterable[Term], body: Term) -> Term:
        """Make a function. A body that is an expression is returned."""
        if body.kind != "block":
            body = Term("block", "", [returning(body)], body.line, body.end_line)
        return self.make("function", node, [self.make("list", node, parameters), body], name)

    def case(self, node: "Node", subject: "Node | None", patterns: list[Term], body: Term) -> Term:
        """Make one case of a switch. With no pattern it is the default. With no subject, patterns are conditions."""
        if not patterns:
            condition = self.literal(node, True)
        elif subject is None:
            condition = patterns[0]
        elif len(patterns) == 1:
            condition = self.binary(node, "==", self.lower(subject), patterns[0])
        else:
            condition = self.binary(node, "in", self.lower(subject), self.make("list", node, patterns))
        return self.make("if", node, [condition, body, self.make("block", node)])


def returning(value: Term) -> Term:
    return Term("return", "", [value], value.line, value.end_line)


def unescaped(text: str) -> str:
    def character(escape: re.Match[str]) -> str:
        if len(escape[1]) > 1:
            return chr(int(escape[1][1:], 16))
        return _ESCAPED.get(escape[1], escape[0])

    return _ESCAPE.sub(character, text)


def _number(text: str) -> Scalar:
    """Read a number. One that Python cannot read stays text."""
    digits = _NUMBER_SUFFIX.sub("", text[:_MAX_NUMBER_CHARS].replace("_", ""))
    try:
        return int(digits, 0)
    except ValueError:
        pass
    try:
        return float(digits.removesuffix("f32").removesuffix("f64"))
    except ValueError:
        return text
