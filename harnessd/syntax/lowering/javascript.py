"""Lowers JavaScript and TypeScript."""

from typing import TYPE_CHECKING

from harnessd.syntax.lowering.common import Lowering, unescaped
from harnessd.syntax.terms import Term
from harnessd.syntax.trees import text_of, walk

if TYPE_CHECKING:
    from tree_sitter import Node


class JavaScriptLowering(Lowering):
    NAMES = {
        *("identifier", "this", "shorthand_property_identifier", "shorthand_property_identifier_pattern"),
        *("property_identifier", "private_property_identifier", "type_identifier", "import"),
    }
    NUMBERS = {"number"}
    KEYWORDS = {"true": True, "false": False, "null": None, "undefined": None}
    LISTS = {"array", "object", "array_pattern", "object_pattern"}
    BLOCKS = {
        "statement_block",
        "class_body",
        "lexical_declaration",
        "variable_declaration",
        "empty_statement",
    }
    WRAPPERS = {
        *(
            "expression_statement",
            "parenthesized_expression",
            "await_expression",
            "as_expression",
            "decorator",
        ),
        *(
            "non_null_expression",
            "satisfies_expression",
            "else_clause",
            "finally_clause",
            "template_substitution",
        ),
        *("computed_property_name", "assignment_pattern"),
    }
    DROPPED = {"type_annotation", "type_arguments", "type_parameters", "accessibility_modifier"}
    BY_FIELDS = {
        "subscript_expression": ("index", ("object", "index")),
        "if_statement": ("if", ("condition", "consequence", "alternative")),
        "ternary_expression": ("if", ("condition", "consequence", "alternative")),
        "for_in_statement": ("loop", ("left", "right", "body")),
        "while_statement": ("loop", ("left", "condition", "body")),
    }

    def on_string(self, node: "Node") -> Term:
        return self.literal(node, unescaped(text_of(node)[1:-1]))

    def on_regex(self, node: "Node") -> Term:
        pattern = self.literal(node, self.word(node, "pattern"))
        return self.make("call", node, [self.make("name", node, text="RegExp"), pattern])

    def on_template_string(self, node: "Node") -> Term:
        if all(child.type != "template_substitution" for child in node.named_children):
            return self.on_string(node)
        pieces = []
        for child in node.named_children:
            if child.type == "template_substitution":
                pieces.append(self.lower(child))
            else:
                pieces.append(self.literal(child, unescaped(text_of(child))))
        return self.make("template", node, pieces)

    def on_member_expression(self, node: "Node") -> Term:
        return self.member(node, "object", "property")

    def on_call_expression(self, node: "Node") -> Term:
        return self.call(node)

    def on_new_expression(self, node: "Node") -> Term:
        return self.call(node, "constructor")

    def on_pair(self, node: "Node") -> Term:
        key = node.child_by_field_name("key")
        value = self.field(node, "value")
        if key is not None and key.type == "property_identifier":
            pair = self.make("pair", node, [self.literal(key, text_of(key)), value])
        else:
            pair = self.make("pair", node, [self.field(node, "key"), value])
        if value.kind == "function":
            value.text = str(pair.parts[0].value or "")
            value.receiver = "this"
            value.is_public = True
        return pair

    def on_unary_expression(self, node: "Node") -> Term:
        return self.unary(node, self.word(node, "operator"), self.field(node, "argument"))

    def on_update_expression(self, node: "Node") -> Term:
        operator = self.word(node, "operator")[:1] + "="
        return self.make("assign", node, [self.field(node, "argument"), self.literal(node, 1)], operator)

    def on_assignment_expression(self, node: "Node") -> Term:
        term = self.assign(node, "=")
        target, value = term.parts
        term.is_public = "exports" in target.dotted.split(".")
        if value.kind == "function":
            value.text = value.text or target.last_name
            value.is_public = target.kind == "member"
            if "prototype" in target.dotted.split("."):
                value.receiver = "this"
        return term

    def on_augmented_assignment_expression(self, node: "Node") -> Term:
        return self.assign(node, self.word(node, "operator"))

    def on_variable_declarator(self, node: "Node") -> Term:
        term = self.assign(node, "let", "name", "value")
        target, value = term.parts
        if value.kind == "function":
            value.text = target.last_name
        return term

    on_public_field_definition = on_variable_declarator

    def on_field_definition(self, node: "Node") -> Term:
        return self.assign(node, "let", "property", "value")

    def on_switch_statement(self, node: "Node") -> Term:
        subject = node.child_by_field_name("value")
        if self.word(node, "value") == "(true)":
            subject = None
        cases = []
        patterns = []
        for clause in self.children(node.child_by_field_name("body")):
            body = [self.lower(child) for child in clause.children_by_field_name("body")]
            if clause.type == "switch_case":
                patterns.append(self.field(clause, "value"))
            else:
                patterns = []
            if body:
                cases.append(self.case(clause, subject, patterns, self.make("block", clause, body)))
                patterns = []
        return self.make("switch", node, cases)

    def on_for_statement(self, node: "Node") -> Term:
        heading = [self.field(node, name) for name in ("initializer", "condition", "increment")]
        parts = [self.make("block", node), self.make("other", node, heading), self.field(node, "body")]
        return self.make("loop", node, parts)

    def on_try_statement(self, node: "Node") -> Term:
        return self.make("try", node, self.each(node))

    def on_catch_clause(self, node: "Node") -> Term:
        parts = [self.make("block", node), self.field(node, "body")]
        return self.make("catch", node, parts, self.word(node, "parameter"))

    def on_return_statement(self, node: "Node") -> Term:
        return self.make("return", node, [self.first(node)])

    def on_throw_statement(self, node: "Node") -> Term:
        return self.make("throw", node, [self.first(node)])

    def on_function_declaration(self, node: "Node") -> Term:
        parameters = self.each(node.child_by_field_name("parameters"))
        if node.child_by_field_name("parameter") is not None:
            parameters = [self.field(node, "parameter")]
        return self.function(node, self.word(node, "name"), parameters, self.field(node, "body"))

    on_function_expression = on_arrow_function = on_function_declaration
    on_generator_function = on_generator_function_declaration = on_function_declaration

    def on_method_definition(self, node: "Node") -> Term:
        term = self.on_function_declaration(node)
        term.receiver = "this"
        term.is_public = not term.text.startswith(("_", "#")) and text_of(node.children[0]) != "private"
        return term

    def on_required_parameter(self, node: "Node") -> Term:
        return self.field(node, "pattern")

    on_optional_parameter = on_required_parameter

    def on_class_declaration(self, node: "Node") -> Term:
        bases = [self.lower(child) for child in node.named_children if child.type == "class_heritage"]
        parts = [self.make("list", node, bases), self.field(node, "body")]
        return self.make("class", node, parts, self.word(node, "name"))

    on_class = on_abstract_class_declaration = on_class_declaration

    def on_export_statement(self, node: "Node") -> Term:
        block = self.block(node)
        for term in block.parts:
            for declared in term.parts if term.kind == "block" else [term]:
                declared.is_public = True
                if declared.kind == "assign":
                    declared.body.is_public = True
        return block

    def on_import_statement(self, node: "Node") -> Term:
        names = []
        for child in walk(node):
            if child.type == "import_specifier":
                original = self.word(child, "name")
                names.append(self.imported(child, self.word(child, "alias") or original, original))
            elif child.type in ("import_clause", "namespace_import"):
                whole = [name for name in child.named_children if name.type == "identifier"]
                names += [self.imported(name, text_of(name), "") for name in whole]
        return self.make("import", node, names, self.word(node, "source")[1:-1])
