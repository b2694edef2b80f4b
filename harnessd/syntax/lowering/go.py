"""Lowers Go."""

from typing import TYPE_CHECKING

from harnessd.syntax.lowering.common import Lowering, unescaped
from harnessd.syntax.terms import Term
from harnessd.syntax.trees import text_of

if TYPE_CHECKING:
    from tree_sitter import Node


class GoLowering(Lowering):
    NAMES = {"identifier", "field_identifier", "type_identifier", "package_identifier"}
    NUMBERS = {"int_literal", "float_literal"}
    KEYWORDS = {"true": True, "false": False, "nil": None}
    LISTS = {"literal_value"}
    BLOCKS = {
        *("block", "statement_list", "var_declaration", "const_declaration", "var_spec_list"),
        *("import_declaration", "import_spec_list", "type_declaration"),
    }
    WRAPPERS = {"expression_statement", "parenthesized_expression", "literal_element"}
    DROPPED = {"package_clause", "type_arguments"}
    BY_FIELDS = {"index_expression": ("index", ("operand", "index"))}

    def on_interpreted_string_literal(self, node: "Node") -> Term:
        return self.literal(node, unescaped(text_of(node)[1:-1]))

    on_rune_literal = on_interpreted_string_literal

    def on_raw_string_literal(self, node: "Node") -> Term:
        return self.literal(node, text_of(node)[1:-1])

    def on_expression_list(self, node: "Node") -> Term:
        return self._one_or_list(node, self.each(node))

    def _one_or_list(self, node: "Node", terms: list[Term]) -> Term:
        if len(terms) == 1:
            return terms[0]
        return self.make("list", node, terms)

    def on_composite_literal(self, node: "Node") -> Term:
        term = self.make("list", node, self.each(node.child_by_field_name("body")))
        if self.word(node, "type").isidentifier():
            term.text = self.word(node, "type")
        return term

    def on_keyed_element(self, node: "Node") -> Term:
        key = self.field(node, "key")
        if key.kind == "name":
            return self.keyed(node, key.text, self.field(node, "value"))
        return self.make("pair", node, [key, self.field(node, "value")])

    def on_selector_expression(self, node: "Node") -> Term:
        return self.member(node, "operand", "field")

    def on_call_expression(self, node: "Node") -> Term:
        call = self.call(node)
        if call.dotted == "panic":
            return self.make("throw", node, [call])
        return call

    def on_type_conversion_expression(self, node: "Node") -> Term:
        return self.field(node, "operand")

    def on_unary_expression(self, node: "Node") -> Term:
        return self.unary(node, self.word(node, "operator"), self.field(node, "operand"))

    def on_short_var_declaration(self, node: "Node") -> Term:
        return self.assign(node, "let")

    def on_assignment_statement(self, node: "Node") -> Term:
        return self.assign(node, self.word(node, "operator"))

    def on_inc_statement(self, node: "Node") -> Term:
        return self.make("assign", node, [self.first(node), self.literal(node, 1)], text_of(node)[-1] + "=")

    on_dec_statement = on_inc_statement

    def on_var_spec(self, node: "Node") -> Term:
        names = [self.lower(name) for name in node.children_by_field_name("name") if name.is_named]
        term = self.make("assign", node, [self._one_or_list(node, names), self.field(node, "value")], "let")
        term.is_public = text_of(node)[:1].isupper()
        return term

    on_const_spec = on_var_spec

    def on_if_statement(self, node: "Node") -> Term:
        fields = ("condition", "consequence", "alternative")
        return self._after_initializer(
            node, self.make("if", node, [self.field(node, name) for name in fields])
        )

    def on_expression_switch_statement(self, node: "Node") -> Term:
        cases = []
        for clause in node.named_children:
            if clause.type in ("expression_case", "default_case"):
                patterns = self.each(clause.child_by_field_name("value"))
                body = [
                    self.lower(child) for child in self.children(clause) if child.type != "expression_list"
                ]
                subject = node.child_by_field_name("value")
                cases.append(self.case(clause, subject, patterns, self.make("block", clause, body)))
        return self._after_initializer(node, self.make("switch", node, cases))

    def _after_initializer(self, node: "Node", statement: Term) -> Term:
        if node.child_by_field_name("initializer") is None:
            return statement
        return self.make("block", node, [self.field(node, "initializer"), statement])

    def on_for_statement(self, node: "Node") -> Term:
        heading = [child for child in self.children(node) if child.type != "block"]
        if heading and heading[0].type == "range_clause":
            parts = [self.field(heading[0], "left"), self.field(heading[0], "right")]
        else:
            parts = [self.make("block", node), self.make("other", node, map(self.lower, heading))]
        return self.make("loop", node, [*parts, self.field(node, "body")])

    def on_return_statement(self, node: "Node") -> Term:
        return self.make("return", node, [self.first(node)])

    def on_function_declaration(self, node: "Node") -> Term:
        parameters = self._parameters(node, "parameters")
        term = self.function(node, self.word(node, "name"), parameters, self.field(node, "body"))
        term.is_public = term.text[:1].isupper()
        if node.type == "method_declaration":
            term.receiver = next((name.text for name in self._parameters(node, "receiver")), "_")
        return term

    on_method_declaration = on_func_literal = on_function_declaration

    def _parameters(self, node: "Node", field: str) -> list[Term]:
        names = []
        for declaration in self.children(node.child_by_field_name(field)):
            named = [self.lower(name) for name in declaration.children_by_field_name("name") if name.is_named]
            names += named or [self.make("name", declaration, text="_")]
        return names

    def on_type_spec(self, node: "Node") -> Term:
        parts = [self.make("list", node), self.field(node, "type")]
        term = self.make("class", node, parts, self.word(node, "name"))
        term.is_public = term.text[:1].isupper()
        return term

    def on_import_spec(self, node: "Node") -> Term:
        module = self.word(node, "path")[1:-1]
        local = self.word(node, "name") or module.rpartition("/")[2]
        return self.make("import", node, [self.imported(node, local, "")], module)
