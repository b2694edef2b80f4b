"""Lists the statements of a source file: the pieces of code of which one can ask whether a test runs them.

A compound statement stands for its head alone, such as the condition of an `if`. An expression that is a function's
whole body, or the value of a Rust block or match arm, counts as a statement too.
"""

from bisect import bisect_left
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple

from harnessd.syntax.trees import Language, line_of, text_of

if TYPE_CHECKING:
    from tree_sitter import Node

# Where a statement stands, which decides how other code can be made to run just before it.
Position = Literal[
    "listed",  # in a list of statements
    "alone",  # where only one is allowed, as after `else`
    "expression",  # the body of an arrow function
    "head",  # a compound statement of Python's, before which nothing fits on its line
    "constant",  # the compiler works it out, so it is never seen to run
]

FUNCTIONS = frozenset(
    """function_definition function_declaration generator_function_declaration function_expression arrow_function
    generator_function method_definition method_declaration func_literal function_item closure_expression""".split()
)
_BLOCKS = (
    "module",
    "program",
    "source_file",
    "block",
    "statement_block",
    "statement_list",
    "declaration_list",
)
# These say nothing of what the code does.
_IGNORED = (
    "comment",
    "line_comment",
    "block_comment",
    "type",
    "type_annotation",
    "decorator",
    "attribute_item",
)
_PYTHON_SIMPLE = ("expression", "return", "raise", "assert", "delete", "break", "continue")
_PYTHON_HEADS = ("if_statement", "elif_clause", "while_statement", "for_statement", "with_statement")
_JAVASCRIPT_BODIES = ("else_clause", "if_statement", "for_statement", "for_in_statement", "while_statement")
_NOT_RUN = (
    "import_statement",
    "empty_statement",
    "try_statement",
    "labeled_statement",
    "fallthrough_statement",
)
_NESTING = ("binary_", "boolean_", "unary_", "not_", "call")
_LAYOUT = ("(", ")", ",", ";", "{", "}", '"', "'", "\\\n", "const", "let", "var")


class Function(NamedTuple):
    """A function that has a name, or the top level of a file, whose name is empty."""

    name: str = ""
    node: "Node | None" = None


@dataclass(eq=False)
class Statement:
    """One statement, less the statements inside it."""

    node: "Node"
    position: Position
    function: Function  # the nearest around it that has a name
    is_in_function: bool  # named or not
    parts: "list[Node]" = field(default_factory=list)  # its own nodes, in the order of the text

    @property
    def line(self) -> int:
        return line_of(self.node)

    @cached_property
    def leaves(self) -> "list[Node]":
        """Its tokens, less those that a formatter may change."""
        leaves = (part for part in self.parts if not part.child_count or part.type == "string_content")
        return [leaf for leaf in leaves if leaf.type not in (*_LAYOUT, "string_start", "string_end")]

    @property
    def lines(self) -> frozenset[int]:
        """The lines that its tokens are on."""
        return frozenset(
            line for leaf in self.leaves for line in range(line_of(leaf), leaf.end_point.row + 2)
        )

    @property
    def grouping(self) -> tuple[tuple[str, int], ...]:
        """How its operators and calls nest, which its words do not tell without their brackets."""
        starts = [leaf.start_byte for leaf in self.leaves]
        nested = (part for part in self.parts if part.type.startswith(_NESTING))
        return tuple((part.type, bisect_left(starts, part.end_byte)) for part in nested)

    @cached_property
    def words(self) -> tuple[str, ...]:
        return tuple(map(text_of, self.leaves))


class _Place(NamedTuple):
    """What lies around a node."""

    statement: Statement | None = None
    function: Function = Function()
    is_in_function: bool = False
    is_constant: bool = False


def statements(language: Language, root: "Node") -> list[Statement]:
    """List a file's statements, in the order of the text. Imports and definitions are none."""
    found = []
    pending = [(child, root, _Place()) for child in reversed(root.children)]
    while pending:
        node, parent, place = pending.pop()
        if node.type in _IGNORED and node.is_named:
            continue
        if node.type == ":" and parent.type == "assignment":
            continue
        position = _POSITIONS[language](node, parent) if node.is_named else None
        if position:
            if place.is_constant:
                position = "constant"
            found.append(Statement(node, position, place.function, place.is_in_function))
            place = place._replace(statement=found[-1], is_constant=position == "constant")
        elif parent.type in _BLOCKS:
            place = place._replace(statement=None)
        if place.statement:
            place.statement.parts.append(node)
        if node.type in FUNCTIONS:
            place = _inside_function(node, parent, place)
        pending += [(child, node, place) for child in reversed(node.children)]
    return found


def _inside_function(node: "Node", parent: "Node", place: _Place) -> _Place:
    name = node.child_by_field_name("name")
    if name is None and parent.type in ("variable_declarator", "pair", "assignment_expression"):
        name = parent.named_children[0]
    function = place.function
    if name is not None:
        function = Function(text_of(name)[:80], node)
    is_constant = any(
        child.type == "function_modifiers" and "const" in text_of(child) for child in node.children
    )
    return _Place(place.statement, function, True, is_constant)


def _in_python(node: "Node", parent: "Node") -> Position | None:
    if node.type in _PYTHON_HEADS:
        return "head"
    if parent.type not in _BLOCKS or node.type.removesuffix("_statement") not in _PYTHON_SIMPLE:
        return None
    if node.type == "expression_statement":
        inner = node.named_children[0]
        is_annotation = inner.type == "assignment" and inner.child_by_field_name("right") is None
        if is_annotation or inner.type in ("string", "concatenated_string", "ellipsis"):
            return None
    return "listed"


def _in_javascript(node: "Node", parent: "Node") -> Position | None:
    if parent.type == "arrow_function" and node.type != "statement_block":
        return "expression" if node == parent.child_by_field_name("body") else None
    is_variable = node.type in ("lexical_declaration", "variable_declaration")
    if node.type in _NOT_RUN or not (is_variable or node.type.endswith("_statement")):
        return None
    if node.type == "export_statement":
        inner = node.child_by_field_name("declaration") or node.child_by_field_name("value")
        if inner is None or inner.type not in ("lexical_declaration", "variable_declaration", "object"):
            return None
    # Nothing may come before a directive, or before the call of a base class's constructor.
    if node.type == "expression_statement" and text_of(node).startswith(('"use ', "'use ", "super(")):
        return None
    if parent.type in (*_BLOCKS, "switch_case", "switch_default"):
        return "listed"
    if parent.type in _JAVASCRIPT_BODIES and not is_variable:
        is_body = parent.type in ("else_clause", "if_statement") or node == parent.child_by_field_name("body")
        return "alone" if is_body else None
    return None


def _in_go(node: "Node", parent: "Node") -> Position | None:
    if parent.type == "source_file" and node.type in ("const_declaration", "var_declaration"):
        return "constant"
    if parent.type == "statement_list" and node.type not in (*_NOT_RUN, "type_declaration", "block"):
        return "listed"
    if parent.type == node.type == "if_statement":
        return "alone"
    return None


def _in_rust(node: "Node", parent: "Node") -> Position | None:
    if node.type in ("const_item", "static_item"):
        return "constant"
    if parent.type == "else_clause" and node.type == "if_expression":
        return "alone"
    if parent.type == "match_arm" and node.type != "block" and node == parent.child_by_field_name("value"):
        return "alone"
    is_item = node.type.endswith("_item") or node.type in ("use_declaration", "macro_definition", "label")
    if parent.type != "block" or is_item or node.type in _NOT_RUN:
        return None
    # An attribute, such as `#[cfg(unix)]`, would apply to whatever was put between it and its statement.
    before = node.prev_named_sibling
    if before is not None and before.type == "attribute_item":
        return None
    return "listed"


_POSITIONS = {"python": _in_python, "javascript": _in_javascript, "go": _in_go, "rust": _in_rust}
