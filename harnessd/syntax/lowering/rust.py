"""Lowers Rust."""

from typing import TYPE_CHECKING

from harnessd.syntax.lowering.common import Lowering, returning, unescaped
from harnessd.syntax.terms import Term
from harnessd.syntax.trees import parse, text_of, walk

if TYPE_CHECKING:
    from tree_sitter import Node

_PANICS = ("panic!", "todo!", "unimplemented!", "unreachable!", "bail!")
_MAX_MACRO_DEPTH = 8


class RustLowering(Lowering):
    NAMES = {"identifier", "self", "type_identifier", "field_identifier", "primitive_type", "crate", "super"}
    NUMBERS = {"integer_literal", "float_literal"}
    LISTS = {"array_expression", "tuple_expression", "tuple_pattern", "slice_pattern", "unit_expression"}
    BLOCKS = {"block", "declaration_list", "empty_statement"}
    WRAPPERS = {
        *("expression_statement", "parenthesized_expression", "reference_expression", "type_cast_expression"),
        *("await_expression", "else_clause", "unsafe_block", "generic_function", "generic_type", "parameter"),
        *("reference_pattern", "mut_pattern", "attribute_item", "inner_attribute_item"),
    }
    DROPPED = {"mutable_specifier", "type_arguments", "lifetime"}
    BY_FIELDS = {
        "if_expression": ("if", ("condition", "consequence", "alternative")),
        "for_expression": ("loop", ("pattern", "value", "body")),
        "while_expression": ("loop", ("pattern", "condition", "body")),
    }

    def __init__(self, root: "Node") -> None:
        super().__init__(root)
        self._macro_depth = 0

    def block(self, node: "Node") -> Term:
        """Lower a block. Attributes become the marks of what follows them."""
        parts = []
        marks = []
        for child in self.children(node):
            term = self.lower(child)
            if child.type == "attribute_item":
                marks.append(term)
            else:
                term.marks, marks = marks, []
                parts.append(term)
        return self.make("block", node, parts)

    def on_attribute(self, node: "Node") -> Term:
        """Lower an attribute as a call, whose one argument is the text after its name, less the spaces."""
        name = self.first(node)
        rest = "".join((self.word(node, "arguments") or self.word(node, "value")).split())
        return self.make("call", node, [name, self.literal(node, rest)])

    def on_boolean_literal(self, node: "Node") -> Term:
        return self.literal(node, text_of(node) == "true")

    def on_string_literal(self, node: "Node") -> Term:
        return self.literal(node, unescaped(text_of(node).lstrip("bc")[1:-1]))

    on_char_literal = on_string_literal

    def on_raw_string_literal(self, node: "Node") -> Term:
        return self.literal(node, text_of(node).lstrip("bcr").strip("#")[1:-1])

    def on_field_expression(self, node: "Node") -> Term:
        return self.member(node, "value", "field")

    def on_scoped_identifier(self, node: "Node") -> Term:
        return self.member(node, "path", "name")

    def on_index_expression(self, node: "Node") -> Term:
        parts = self.each(node)
        return self.make("index" if len(parts) == 2 else "other", node, parts)

    def on_call_expression(self, node: "Node") -> Term:
        return self.call(node)

    def on_tuple_struct_pattern(self, node: "Node") -> Term:
        return self.make("call", node, self.each(node))

    def on_struct_expression(self, node: "Node") -> Term:
        return self.make("list", node, self.each(node.child_by_field_name("body")), self.word(node, "name"))

    def on_field_initializer(self, node: "Node") -> Term:
        return self.keyed(node, self.word(node, "field"), self.field(node, "value"))

    def on_macro_invocation(self, node: "Node") -> Term:
        name = self.word(node, "macro").rpartition("::")[2] + "!"
        arguments = self._macro_arguments(node.children[-1])
        if name == "vec!":
            return self.make("list", node, arguments)
        if name == "matches!" and len(arguments) == 2:
            return self.binary(node, "in", arguments[0], self.make("list", node, _alternatives(arguments[1])))
        call = self.make("call", node, [self.make("name", node, text=name), *arguments])
        if name in _PANICS:
            return self.make("throw", node, [call])
        return call

    def _macro_arguments(self, tokens: "Node") -> list[Term]:
        """Read a macro's tokens as a list of expressions if they are one, and else as they come."""
        if self._macro_depth >= _MAX_MACRO_DEPTH:
            return self.each(tokens)
        root = parse("macro.rs", f"const A: A = [{text_of(tokens)[1:-1]}];")
        array = root.children[0].child_by_field_name("value")
        if root.has_error or array is None:
            return [self.make("other", tokens, self.each(tokens), "tokens")]
        self._macro_depth += 1
        self.line_offset += tokens.start_point.row
        arguments = self.each(array)
        self.line_offset -= tokens.start_point.row
        self._macro_depth -= 1
        return arguments

    def on_macro_definition(self, node: "Node") -> Term:
        return self.make("other", node, self.each(node), "macro_definition")

    def on_unary_expression(self, node: "Node") -> Term:
        return self.unary(node, text_of(node.children[0]), self.first(node))

    on_negative_literal = on_unary_expression

    def on_let_declaration(self, node: "Node") -> Term:
        term = self.assign(node, "let", "pattern", "value")
        if node.child_by_field_name("alternative") is None:
            return term
        parts = [self.make("other", node), self.field(node, "alternative"), self.make("block", node)]
        return self.make("block", node, [term, self.make("if", node, parts)])

    def on_const_item(self, node: "Node") -> Term:
        return self._with_visibility(node, self.assign(node, "let", "name", "value"))

    on_static_item = on_const_item

    def on_assignment_expression(self, node: "Node") -> Term:
        return self.assign(node, self.word(node, "operator") or "=")

    on_compound_assignment_expr = on_assignment_expression

    def on_let_condition(self, node: "Node") -> Term:
        return self.binary(node, "==", self.field(node, "value"), self.field(node, "pattern"))

    def on_match_expression(self, node: "Node") -> Term:
        cases = []
        for arm in self.children(node.child_by_field_name("body")):
            pattern = arm.child_by_field_name("pattern")
            if pattern is None:
                continue
            patterns = []
            if pattern.children and text_of(pattern.children[0]) != "_":
                patterns = _alternatives(self.first(pattern))
            case = self.case(arm, node.child_by_field_name("value"), patterns, self.field(arm, "value"))
            if pattern.child_by_field_name("condition") is not None:
                case.parts[0] = self.binary(arm, "and", case.parts[0], self.field(pattern, "condition"))
            cases.append(case)
        return self.make("switch", node, cases)

    def on_return_expression(self, node: "Node") -> Term:
        return self.make("return", node, [self.first(node)])

    def on_function_item(self, node: "Node") -> Term:
        declared = self.children(node.child_by_field_name("parameters"))
        parameters = [self.lower(child) for child in declared if child.type != "self_parameter"]
        body = self.field(node, "body")
        if node.child_by_field_name("return_type") is not None:
            body = _with_last_value_returned(body)
        term = self.function(node, self.word(node, "name"), parameters, body)
        if len(parameters) < len(declared):
            term.receiver = "self"
        return self._with_visibility(node, term)

    on_closure_expression = on_function_item

    def on_impl_item(self, node: "Node") -> Term:
        bases = []
        if node.child_by_field_name("trait") is not None:
            bases = [self.field(node, "trait")]
        parts = [self.make("list", node, bases), self.field(node, "body")]
        return self.make("class", node, parts, self.word(node, "type").partition("<")[0])

    def on_struct_item(self, node: "Node") -> Term:
        bases = []
        if node.type == "trait_item":
            bases = [self.make("name", node, text="trait")]
        parts = [self.make("list", node, bases), self.field(node, "body")]
        return self._with_visibility(node, self.make("class", node, parts, self.word(node, "name")))

    on_enum_item = on_trait_item = on_struct_item

    def on_mod_item(self, node: "Node") -> Term:
        return self.make("block", node, self.field(node, "body").parts, self.word(node, "name"))

    def on_use_declaration(self, node: "Node") -> Term:
        names = []
        for child in walk(node):
            if child.type == "use_as_clause":
                original = self.word(child, "path").rpartition("::")[2]
                names.append(self.imported(child, self.word(child, "alias"), original))
            elif child.type == "identifier":
                names.append(self.imported(child, text_of(child), text_of(child)))
        return self.make("import", node, names)

    def _with_visibility(self, node: "Node", term: Term) -> Term:
        term.is_public = text_of(node.children[0]) == "pub"
        return term


def _alternatives(pattern: Term) -> list[Term]:
    """Split a pattern at each `|`."""
    if pattern.text in ("or_pattern", "|"):
        return [alternative for part in pattern.parts for alternative in _alternatives(part)]
    return [pattern]


def _with_last_value_returned(term: Term) -> Term:
    """Make a `return` of each expression whose value is the function's."""
    if term.kind == "block":
        if term.parts and term.body.is_empty:
            term.parts.pop()
        if term.parts:
            term.parts[-1] = _with_last_value_returned(term.body)
    elif term.kind == "if":
        term.parts[1:] = map(_with_last_value_returned, term.parts[1:])
    elif term.kind == "switch":
        term.parts = [_with_last_value_returned(case) for case in term.parts]
    elif term.kind not in ("return", "throw", "loop", "assign"):
        return returning(term)
    return term
