"""Lowers Python."""

from typing import TYPE_CHECKING

from harnessd.syntax.lowering.common import Lowering, unescaped
from harnessd.syntax.terms import Term
from harnessd.syntax.trees import text_of

if TYPE_CHECKING:
    from tree_sitter import Node


class PythonLowering(Lowering):
    NAMES = {"identifier"}
    NUMBERS = {"integer", "float"}
    KEYWORDS = {"true": True, "false": False, "none": None, "ellipsis": None}
    LISTS = {
        *("list", "tuple", "set", "dictionary", "expression_list", "pattern_list", "tuple_pattern"),
        *("list_pattern", "with_clause", "argument_list"),
    }
    BLOCKS = {"block", "pass_statement"}
    WRAPPERS = {
        *("expression_statement", "parenthesized_expression", "await", "decorator", "else_clause"),
        *("finally_clause", "with_item", "as_pattern_target", "if_clause", "interpolation"),
    }
    DROPPED = {"type", "line_continuation", "keyword_separator", "positional_separator"}
    BY_FIELDS = {
        "pair": ("pair", ("key", "value")),
        "subscript": ("index", ("value", "subscript")),
        "for_statement": ("loop", ("left", "right", "body")),
        "for_in_clause": ("loop", ("left", "right", "body")),
        "while_statement": ("loop", ("left", "condition", "body")),
    }

    def __init__(self, root: "Node") -> None:
        super().__init__(root)
        # The names that a `global` or `nonlocal` has named so far. To assign to one declares nothing.
        self._outer_names: set[str] = set()

    def on_global_statement(self, node: "Node") -> Term:
        self._outer_names.update(map(text_of, self.children(node)))
        return self.make("block", node)

    on_nonlocal_statement = on_global_statement

    def on_string(self, node: "Node") -> Term:
        is_raw = "r" in text_of(node.children[0]).lower()
        pieces = []
        for child in node.named_children:
            if child.type == "interpolation":
                pieces.append(self.lower(child))
            elif child.type == "string_content":
                pieces.append(self.literal(node, text_of(child) if is_raw else unescaped(text_of(child))))
        if len(pieces) == 1 and isinstance(pieces[0].value, str):
            return pieces[0]
        if not pieces:
            return self.literal(node, "")
        return self.make("template", node, pieces)

    def on_concatenated_string(self, node: "Node") -> Term:
        return self.make("template", node, self.each(node))

    def on_attribute(self, node: "Node") -> Term:
        return self.member(node, "object", "attribute")

    def on_dotted_name(self, node: "Node") -> Term:
        return self.make("name", node, text=text_of(node).rpartition(".")[2])

    def on_call(self, node: "Node") -> Term:
        arguments = node.child_by_field_name("arguments")
        if arguments is not None and arguments.type == "generator_expression":
            return self.make("call", node, [self.field(node, "function"), self.lower(arguments)])
        return self.call(node)

    def on_keyword_argument(self, node: "Node") -> Term:
        return self.keyed(node, self.word(node, "name"), self.field(node, "value"))

    def on_binary_operator(self, node: "Node") -> Term:
        return self.on_binary_expression(node)

    on_boolean_operator = on_binary_operator

    def on_comparison_operator(self, node: "Node") -> Term:
        """Lower a comparison. `a < b < c` becomes `a < b and b < c`, and a longer chain is left as it is."""
        operands = self.children(node)
        operators = [" ".join(text_of(word).split()) for word in node.children_by_field_name("operators")]
        if len(operands) not in (2, 3) or len(operators) != len(operands) - 1:
            return self.make("other", node, self.each(node), " ".join(operators))
        first = self.binary(node, operators[0], self.lower(operands[0]), self.lower(operands[1]))
        if len(operands) == 2:
            return first
        middle = self.lower(operands[1])
        return self.binary(
            node, "and", first, self.binary(node, operators[1], middle, self.lower(operands[2]))
        )

    def on_not_operator(self, node: "Node") -> Term:
        return self.unary(node, "not", self.field(node, "argument"))

    def on_unary_operator(self, node: "Node") -> Term:
        return self.unary(node, self.word(node, "operator"), self.field(node, "argument"))

    def on_assignment(self, node: "Node") -> Term:
        target = self.word(node, "left")
        is_declared = target not in self._outer_names and "." not in target and "[" not in target
        term = self.assign(node, "let" if is_declared else "=")
        term.is_public = not target.startswith("_")
        return term

    def on_named_expression(self, node: "Node") -> Term:
        return self.assign(node, "let", "name", "value")

    def on_augmented_assignment(self, node: "Node") -> Term:
        return self.assign(node, self.word(node, "operator"))

    def on_as_pattern(self, node: "Node") -> Term:
        return self.make("assign", node, [self.field(node, "alias"), self.first(node)], "let")

    def on_if_statement(self, node: "Node") -> Term:
        """Lower an `if`. One with `elif` becomes a switch, so that a long chain is not deep."""
        clauses = node.children_by_field_name("alternative")
        if all(clause.type == "else_clause" for clause in clauses):
            fields = ("condition", "consequence", "alternative")
            return self.make("if", node, [self.field(node, name) for name in fields])
        cases = []
        for clause in (node, *clauses):
            if clause.type == "else_clause":
                cases.append(self.case(clause, None, [], self.lower(clause)))
            else:
                condition = self.field(clause, "condition")
                cases.append(self.case(clause, None, [condition], self.field(clause, "consequence")))
        return self.make("switch", node, cases)

    def on_conditional_expression(self, node: "Node") -> Term:
        parts = self.each(node)
        if len(parts) != 3:
            return self.make("other", node, parts)
        return self.make("if", node, [parts[1], parts[0], parts[2]])

    def on_match_statement(self, node: "Node") -> Term:
        subject = node.child_by_field_name("subject")
        cases = []
        for clause in self.children(node.child_by_field_name("body")):
            patterns = [self.lower(child) for child in clause.named_children if child.type == "case_pattern"]
            if len(patterns) > 1:
                patterns = [self.make("list", clause, patterns)]
            elif patterns and patterns[0].text == "union_pattern":
                patterns = patterns[0].parts
            elif patterns and patterns[0].is_empty:
                patterns = []
            case = self.case(clause, subject, patterns, self.field(clause, "consequence"))
            if clause.child_by_field_name("guard") is not None:
                case.parts[0] = self.binary(clause, "and", case.parts[0], self.field(clause, "guard"))
            cases.append(case)
        return self.make("switch", node, cases)

    def on_case_pattern(self, node: "Node") -> Term:
        if text_of(node).startswith("-"):
            return self.unary(node, "-", self.first(node))
        return self.first(node)

    def on_try_statement(self, node: "Node") -> Term:
        return self.make("try", node, self.each(node))

    def on_except_clause(self, node: "Node") -> Term:
        types = self.field(node, "value")
        name = ""
        if types.kind == "assign":
            name, types = types.parts[0].text, types.parts[1]
        bodies = [self.lower(child) for child in node.named_children if child.type == "block"]
        return self.make("catch", node, [types, self.make("block", node, bodies)], name)

    def on_with_statement(self, node: "Node") -> Term:
        return self.make("with", node, [self.first(node), self.field(node, "body")])

    def on_return_statement(self, node: "Node") -> Term:
        return self.make("return", node, [self.first(node)])

    def on_raise_statement(self, node: "Node") -> Term:
        return self.make("throw", node, [self.first(node)])

    def on_assert_statement(self, node: "Node") -> Term:
        return self.make("assert", node, [self.first(node)])

    def on_decorated_definition(self, node: "Node") -> Term:
        definition = self.field(node, "definition")
        definition.marks = [self.lower(child) for child in node.named_children if child.type == "decorator"]
        return definition

    def on_function_definition(self, node: "Node") -> Term:
        parameters = self.each(node.child_by_field_name("parameters"))
        receiver = ""
        if parameters and parameters[0].text in ("self", "cls"):
            receiver = parameters.pop(0).text
        term = self.function(node, self.word(node, "name"), parameters, self.field(node, "body"))
        term.receiver = receiver
        term.is_public = not term.text.startswith("_")
        return term

    on_lambda = on_function_definition

    def on_typed_parameter(self, node: "Node") -> Term:
        return self.first(node)

    def on_default_parameter(self, node: "Node") -> Term:
        parameter = self.field(node, "name")
        parameter.marks = [self.field(node, "value")]
        return parameter

    on_typed_default_parameter = on_default_parameter

    def on_class_definition(self, node: "Node") -> Term:
        parts = [self.field(node, "superclasses"), self.field(node, "body")]
        term = self.make("class", node, parts, self.word(node, "name"))
        term.is_public = not term.text.startswith("_")
        return term

    def on_import_statement(self, node: "Node") -> Term:
        imports = []
        for name in node.children_by_field_name("name"):
            module = self.word(name, "name") or text_of(name)
            local = self.word(name, "alias") or module.partition(".")[0]
            imports.append(self.make("import", node, [self.imported(node, local, "")], module))
        return self.make("block", node, imports)

    def on_import_from_statement(self, node: "Node") -> Term:
        names = []
        for name in node.children_by_field_name("name"):
            original = self.word(name, "name") or text_of(name)
            names.append(self.imported(name, self.word(name, "alias") or original, original))
        return self.make("import", node, names, self.word(node, "module_name"))
