"""Finds what a source file defines: its types, functions and variables, other than local variables."""

import re
from typing import TYPE_CHECKING, NamedTuple

from harnessd.syntax import grammars
from harnessd.syntax.grammars import Grammar
from harnessd.syntax.trees import line_of, text_of

if TYPE_CHECKING:
    from tree_sitter import Node

TYPE_KINDS = frozenset({"class", "struct", "interface", "trait", "enum", "type", "module"})
# These hold definitions, but their names are defined elsewhere, or in many places.
GROUPING_KINDS = frozenset({"impl", "namespace"})

_MAX_NAME_CHARS = 120
_MAX_DEPTH = 16
_SCRIPTS = ("javascript", "typescript")
_FUNCTION_VALUES = {"arrow_function", "function_expression", "generator_function"}
_LOCAL_SCOPES = {*_FUNCTION_VALUES, "func_literal", "lambda_expression", "static_initializer"}
# In these languages, whatever a block of statements declares is local.
_BLOCKS = {
    "java": "block",
    "c_sharp": "block",
    "c": "compound_statement",
    "cpp": "compound_statement",
    "ruby": "do_block",
}
_NEED_A_BODY = {"class_specifier", "struct_specifier", "union_specifier", "enum_specifier", "mod_item"}
# These belong to the definition below them.
_LEADING = {
    "comment",
    "line_comment",
    "block_comment",
    "documentation_comment",
    "decorator",
    "attribute_item",
}
_IMPORTS = re.compile(r"(?:await )?(?:require|import)\(")
_QUALIFIER = re.compile(r"::|[.\\]")
_TYPE_ARGUMENTS = re.compile(r"[<\[].*[>\]]", re.DOTALL)
_NAME = re.compile(r"[#~]?[\w$]+(?:(?:::|[.\\-])~?[\w$]+)*[?!=]?")


class Definition(NamedTuple):
    """Something that a file defines. Lines count from 1."""

    name: str  # as it is written, so perhaps qualified: `res.send`, `Plug.Conn`
    kind: str
    line: int  # that of its name
    start_line: int  # with the comments and decorators above it
    end_line: int
    within: tuple[str, ...] = ()  # the names of the definitions around it, outermost first

    @property
    def bare_name(self) -> str:
        return split_name(self.name)[-1]


class _Scope(NamedTuple):
    """Where a node lies."""

    within: tuple[str, ...] = ()
    kind: str = ""  # of the innermost definition
    is_local: bool = False


def split_name(name: str) -> list[str]:
    """Split a qualified name, such as `a.b` or `a::b`, into its parts."""
    return _QUALIFIER.split(name)


def in_file(path: str, text: str) -> list[Definition] | None:
    """List a file's definitions in the order of its text. None if there is no grammar for it."""
    grammar = grammars.of_path(path)
    if grammar is None:
        return None
    return in_tree(grammar, grammars.parse(grammar, text))


def in_tree(grammar: Grammar, root: "Node") -> list[Definition]:
    found = []
    # For the line after each comment or decorator, the line on which that starts.
    leads: dict[int, int] = {}
    pending = [(root, _Scope())]
    while pending:
        node, scope = pending.pop()
        node_type = node.type
        if node_type in _LEADING or (grammar.language == "elixir" and _is_elixir_attribute(node)):
            _note_lead(node, leads)
            continue
        if node_type == "template_parameter_list":
            leads[_last_line(node) + 1] = line_of(node)
            continue
        definition = _read(grammar, node, scope, leads)
        if definition:
            found.append(definition)
            is_code = definition.kind in ("function", "method", "macro", "variable")
            # Only in these languages are functions often defined inside others. After bad syntax, though, whole
            # types can end up in what looks like a function.
            if is_code and grammar.language not in _SCRIPTS and not node.has_error:
                continue
            scope = _Scope((*scope.within, definition.name), definition.kind, is_code)
        elif node_type in _LOCAL_SCOPES or node_type == _BLOCKS.get(grammar.language):
            scope = scope._replace(is_local=True)
        if len(scope.within) < _MAX_DEPTH:
            pending += [(child, scope) for child in reversed(node.named_children)]
    return found


def _is_elixir_attribute(node: "Node") -> bool:
    return node.type == "unary_operator" and text_of(node).startswith(
        ("@doc", "@spec", "@impl", "@deprecated")
    )


def _note_lead(node: "Node", leads: dict[int, int]) -> None:
    before = node.prev_sibling
    if before and _last_line(before) == line_of(node):
        return
    after = _last_line(node) + 1
    leads[after] = line_of(node)
    # Some styles leave a blank line under a documentation comment.
    following = node.next_sibling
    if following and line_of(following) == after + 1 and text_of(node).startswith("/**"):
        leads[after + 1] = line_of(node)


def _last_line(node: "Node") -> int:
    row, column = node.end_point
    # A node that takes in its line's end stops at the start of the next.
    return max(line_of(node), row + 1 if column else row)


def _read(grammar: Grammar, node: "Node", scope: _Scope, leads: dict[int, int]) -> Definition | None:
    """Return the definition that a node makes, if it makes one."""
    if grammar.language == "elixir":
        kind, name_node = _read_elixir_call(grammar, node)
    elif node.type in grammar.kinds:
        kind, name_node = _kind_of(grammar, node, scope), _name_of(node)
    else:
        return None
    if not kind or name_node is None:
        return None
    name = _TYPE_ARGUMENTS.sub("", text_of(name_node)[:_MAX_NAME_CHARS]).lstrip("&*")
    if not _NAME.fullmatch(name) or name == "module.exports":
        return None
    if kind == "function" and (scope.kind in TYPE_KINDS - {"module"} or scope.kind == "impl"):
        kind = "method"
    receiver = node.child_by_field_name("receiver")
    if receiver and grammar.language == "go":
        owner = re.findall(r"\w+", _TYPE_ARGUMENTS.sub("", text_of(receiver)))
        name = ".".join([*owner[-1:], name])
    start = line_of(node)
    while start in leads:
        start = leads[start]
    return Definition(name, kind, line_of(name_node), start, _last_line(node), scope.within)


def _kind_of(grammar: Grammar, node: "Node", scope: _Scope) -> str | None:
    """Return the kind of a node whose type can make a definition, or None if this one makes none."""
    kind = grammar.kinds[node.type]
    if node.type in _NEED_A_BODY and node.child_by_field_name("body") is None:
        return None
    if grammar.language == "ruby" and kind == "module" and _holds_only_types(node):
        return "namespace"
    # After a macro that it cannot read, the grammar of C++ takes a namespace for a function.
    if grammar.language == "cpp" and kind == "function" and _kind_of_c_declaration(node) != "function":
        return None
    if kind != "variable":
        return kind
    if grammar.language in ("c", "cpp"):
        return _kind_of_c_declaration(node)
    value = node.child_by_field_name("value") or node.child_by_field_name("right")
    if value and value.type in _FUNCTION_VALUES:
        return "function"
    if value and value.type == "class":
        return "class"
    if scope.is_local or node.type == "pair":
        return None
    if value and grammar.language in _SCRIPTS and _IMPORTS.match(text_of(value)):
        return None
    return kind


def _holds_only_types(module: "Node") -> bool:
    body = module.child_by_field_name("body")
    return body is not None and all(
        child.type in ("class", "module", "comment") for child in body.named_children
    )


def _kind_of_c_declaration(node: "Node") -> str | None:
    declarator = node.child_by_field_name("declarator")
    while declarator:
        if declarator.type == "function_declarator":
            return "function"
        declarator = _inner_declarator(declarator)
    declared_type = node.child_by_field_name("type")
    # In `struct point {...} origin;`, the type is what matters.
    if declared_type and declared_type.child_by_field_name("body"):
        return None
    return "variable"


def _inner_declarator(node: "Node") -> "Node | None":
    if node.type in ("reference_declarator", "parenthesized_declarator") and node.named_child_count:
        return node.named_children[-1]
    return node.child_by_field_name("declarator")


def _name_of(node: "Node") -> "Node | None":
    if node.type == "impl_item":
        return node.child_by_field_name("type")
    if node.type == "const_element":
        return node.named_child(0)
    for field in ("name", "left", "key", "property"):
        name = node.child_by_field_name(field)
        if name:
            return name
    name = None
    declarator = _inner_declarator(node)
    while declarator:
        name = declarator
        declarator = _inner_declarator(declarator)
    return name


def _read_elixir_call(grammar: Grammar, node: "Node") -> tuple[str | None, "Node | None"]:
    """Return the kind and the name of what a call such as `def` defines."""
    if node.type != "call" or node.named_child_count < 2:
        return None, None
    target, arguments, *_ = node.named_children
    kind = grammar.kinds.get(text_of(target))
    if not kind or not arguments.named_child_count:
        return None, None
    head: Node | None = arguments.named_children[0]
    # As in `def f(x) when x > 0`.
    while head and head.type == "binary_operator":
        head = head.child_by_field_name("left")
    if head and head.type == "call":
        head = head.child_by_field_name("target")
    return kind, head
