"""Makes mutants: small wrong versions of a statement, which a test of that statement should notice.

They are meant to give a wrong result, and to keep its type. A mutant that crashes would be noticed by a test that
asserts nothing, and one that only moves a boundary is too often no different from the original.
"""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from harnessd.syntax import side_paths
from harnessd.syntax.statements import FUNCTIONS, Statement
from harnessd.syntax.trees import Language, is_typescript, line_of, text_of

if TYPE_CHECKING:
    from tree_sitter import Node

_SWAPS = {
    "==": "!=",
    "!=": "==",
    "===": "!==",
    "!==": "===",
    "<": ">=",
    "<=": ">",
    ">": "<=",
    ">=": "<",
    "is": "is not",
    "is not": "is",
    "in": "not in",
    "not in": "in",
    "and": "or",
    "or": "and",
    "&&": "||",
    "||": "&&",
    "+": "-",
    "-": "+",
    "*": "+",
    "/": "*",
    "//": "*",
    "+=": "-=",
    "-=": "+=",
    "*=": "+=",
}
_OPERATIONS = (
    *(
        "binary_operator",
        "boolean_operator",
        "comparison_operator",
        "augmented_assignment",
        "binary_expression",
    ),
    *("augmented_assignment_expression", "assignment_statement", "compound_assignment_expr"),
)
_CHOICES = ("if_statement", "elif_clause", "if_expression", "ternary_expression", "conditional_expression")
_NUMBERS = ("integer", "float", "number", "int_literal", "float_literal", "integer_literal")
_STRING_CONTENTS = ("string_content", "string_fragment", "interpreted_string_literal_content")
_BOOLEANS = {"True": "False", "False": "True", "true": "false", "false": "true"}
_CALLS = ("call", "call_expression", "await", "await_expression", "try_expression")
_UPDATES = (
    "augmented_assignment",
    "augmented_assignment_expression",
    "compound_assignment_expr",
    "update_expression",
)
_ASSIGNMENTS = ("assignment", "assignment_expression")
_EMPTY = ("None", "null", "undefined", "nil", "this", "self", "NotImplemented")
# The arguments of these are messages, or sizes that only affect speed.
_ARID_CALLEE = re.compile(
    r"(?:Error|Exception|Warning|Errorf|errors\.New|expect|with_capacity|\Amake|\AErr)\Z"
)
# A wrong version of a function that calls one of these could do harm outside its checkout.
_DESTRUCTIVE = re.compile(
    r"(?a)\b(?:rmtree|RemoveAll|remove_dir_all|rimraf|rm(?:Sync)?|killpg|[kK]ill)\(|\brm -"
)

# Functions that give a different value of the same type, for the languages in which we cannot see the type.
_PYTHON_WRONG = (
    "(lambda v: (not v) if v is True or v is False else v + 1 if isinstance(v, (int, float))"
    " else v + 'x' if isinstance(v, str) else v + b'x' if isinstance(v, bytes)"
    " else (v[:-1] if v else [0]) if v.__class__ is [].__class__ else v[::-1] if v.__class__ is ().__class__"
    " else ({} if v else {0: 0}) if v.__class__ is {}.__class__ else 0 if v is None else None)"
)
_JAVASCRIPT_WRONG = (
    "(function (v%s) { return typeof v === 'boolean' ? !v : typeof v === 'number' ? v + 1"
    " : typeof v === 'string' ? v + 'x' : Array.isArray(v) ? (v.length ? v.slice(0, -1) : [0]) : v ? {} : 1 })"
)
# The same by the type that a function declares.
_WRONG_BY_TYPE = {
    "go": {
        r"bool": "!(%s)",
        r"u?int\d*|float\d+|byte|rune|time\.Duration": "(%s) + 1",
        r"string": '(%s) + "x"',
        r"\[\].*": "(%s)[:0]",
    },
    "rust": {
        r"bool": "!(%s)",
        r"[iu](?:\d+|size)": "(%s) ^ 1",
        r"f32|f64": "(%s) + 1.0",
        r"String": '{ let v: String = %s; v + "x" }',
        r"&(?:'\w+ )?str": '{ let _: &str = %s; "x" }',
        r"Option<.*": "Option::filter(%s, |_| false)",
        r"Vec<.*": "{ let mut v: Vec<_> = %s; v.pop(); v }",
    },
}


class Mutation(NamedTuple):
    """The replacement of one node's text."""

    node: "Node"
    text: str
    description: str  # completes "The tests still pass with ..."
    # Whether it nearly always changes a result. If not, to survive the tests says little about them.
    is_telling: bool = True

    @property
    def line(self) -> int:
        return line_of(self.node)


def mutations(path: str, language: Language, statement: Statement) -> list[Mutation]:
    """List the mutations of a statement, the most telling first."""
    scope = statement.function.node or statement.node
    if side_paths.is_incidental(statement) or _DESTRUCTIVE.search(text_of(scope)):
        return []
    # A loop with a wrong condition seldom ends.
    if statement.words[:1] in (("while",), ("loop",), ("assert",)):
        return []
    if language != "python" and statement.words[:1] == ("for",):
        return []
    if statement.words[:1] in (("raise",), ("throw",)):
        return [_removed(language, statement.node)]
    parts = _less_arid(statement.parts)
    found = [
        *_negations(language, parts),
        *_swaps(language, parts),
        *_wrong_values(path, language, statement),
        *_removals(language, statement),
        *_constants(parts),
    ]
    return sorted(found, key=lambda mutation: not mutation.is_telling)


def _less_arid(parts: "list[Node]") -> "list[Node]":
    kept = []
    arid_until = 0
    for part in parts:
        callee = part.child_by_field_name("function") or part.child_by_field_name("constructor")
        if part.start_byte >= arid_until:
            kept.append(part)
            if callee is not None and _ARID_CALLEE.search(text_of(callee)):
                arid_until = part.end_byte
    return kept


def _condition_of(node: "Node") -> "Node | None":
    if node.type not in _CHOICES:
        return None
    if node.type == "conditional_expression":
        return node.named_children[1]
    condition = node.child_by_field_name("condition")
    if condition is None or condition.type in ("let_condition", "let_chain"):
        return None
    if condition.type == "parenthesized_expression":
        return condition.named_children[0]
    return condition


def _negations(language: Language, parts: "list[Node]") -> Iterator[Mutation]:
    operator = "not " if language == "python" else "!"
    for condition in filter(None, map(_condition_of, parts)):
        yield Mutation(condition, f"{operator}({text_of(condition)})", "the condition negated")


def _swaps(language: Language, parts: "list[Node]") -> Iterator[Mutation]:
    conditions = list(map(_condition_of, parts))
    for part in parts:
        if part.type not in _OPERATIONS or part.child_count != 3:
            continue
        operator = part.children[1]
        old = operator.type
        is_logical = old in ("and", "or", "&&", "||")
        if old not in _SWAPS or (old == "in" and language != "python"):
            continue
        # To swap the comparison that is a whole condition is only to negate it again.
        if part in conditions and not is_logical:
            continue
        if old[0] in "+*" and re.search(r"""["'`]|\A\[|\]\Z""", text_of(part)):
            continue
        yield Mutation(operator, _SWAPS[old], f"`{_SWAPS[old]}` for `{old}`", is_telling=not is_logical)


def _wrong_values(path: str, language: Language, statement: Statement) -> Iterator[Mutation]:
    """Alter what a statement returns or, where no compiler will object, what it assigns."""
    value = _returned(language, statement)
    if language in _WRONG_BY_TYPE:
        declared = _result_type(statement.node)
        for pattern, form in _WRONG_BY_TYPE[language].items():
            if value is not None and text_of(value) not in _EMPTY and re.fullmatch(pattern, declared):
                yield Mutation(value, form % text_of(value), "a wrong result")
        return
    description = "a wrong result"
    # A callback often returns the value of a call that nobody wants.
    is_telling = value is not None and (language == "python" or value.type not in (*_CALLS, *_ASSIGNMENTS))
    if value is None and statement.is_in_function:
        description = "a wrong value assigned"
        assignments = (
            part for part in statement.parts if part.type in (*_ASSIGNMENTS, "variable_declarator")
        )
        value = next((part.named_children[-1] for part in assignments if "=" in text_of(part)), None)
    if value is None or text_of(value) in (*_EMPTY, *_BOOLEANS) or value.type in (*FUNCTIONS, *_ASSIGNMENTS):
        return
    wrong = _PYTHON_WRONG
    if language == "javascript":
        wrong = _JAVASCRIPT_WRONG % (": any" if is_typescript(path) else "")
    yield Mutation(value, f"{wrong}(({text_of(value)}))", description, is_telling)


def _returned(language: Language, statement: Statement) -> "Node | None":
    """Return the expression whose value a statement returns. Of several, it is the first."""
    node = statement.node
    if statement.position == "expression":
        return node
    if node.type == "expression_statement" and node.named_children:
        node = node.named_children[0]
    if node.type in ("return_statement", "return_expression", "yield", "yield_expression"):
        value = next((child for child in node.named_children if child.type != "comment"), None)
        if value is not None and language == "go":
            return value.named_children[0]
        return value
    block = statement.node.parent
    if language != "rust" or block is None or block.parent is None or block.parent.type != "function_item":
        return None
    is_last = statement.node.next_named_sibling is None
    if is_last and not text_of(statement.node).endswith(";"):
        return node
    return None


def _result_type(node: "Node") -> str:
    function = next((each for each in side_paths.ancestors(node) if each.type in FUNCTIONS), node)
    declared = function.child_by_field_name("result") or function.child_by_field_name("return_type")
    if declared is not None and declared.type == "parameter_list" and declared.named_children:
        declared = declared.named_children[0].child_by_field_name("type")
    return "" if declared is None else text_of(declared)


def _removals(language: Language, statement: Statement) -> Iterator[Mutation]:
    """Leave out a statement that is there for its effect."""
    node = statement.node
    if not statement.is_in_function or (language == "rust" and not text_of(node).endswith(";")):
        return
    if node.type == "expression_statement":
        inner = node.named_children[0]
        # Without the first assignment to a variable, the code would only crash.
        sets_a_field = inner.type in _ASSIGNMENTS and inner.named_children[0].type != "identifier"
        has_effect = sets_a_field or inner.type in (*_CALLS, *_UPDATES)
        if language == "rust":
            has_effect = has_effect or inner.type in _ASSIGNMENTS
    else:
        has_effect = node.type in (
            "assignment_statement",
            "inc_statement",
            "dec_statement",
            "continue_statement",
        )
    if has_effect:
        yield _removed(language, node)


def _removed(language: Language, node: "Node") -> Mutation:
    # Go and Rust would object to a variable that is no longer used.
    text = {"python": "pass", "javascript": "{}"}.get(language, f"if false {{ {text_of(node)} }}")
    is_printing = text_of(node).startswith(("print(", "console.", "fmt.Print", "fmt.Fprint"))
    return Mutation(node, text, "the statement left out", is_telling=not is_printing)


def _constants(parts: "list[Node]") -> Iterator[Mutation]:
    for part in parts:
        if part.type in ("true", "false"):
            old = text_of(part)
            yield Mutation(part, _BOOLEANS[old], f"`{_BOOLEANS[old]}` for `{old}`", _is_result(part))
        elif part.type in _NUMBERS and re.fullmatch(r"(?:0|[1-9]\d{0,15})(?:\.\d+)?", text_of(part)):
            whole, point, fraction = text_of(part).partition(".")
            new = f"{int(whole) + 1}{point}{fraction}"
            yield Mutation(part, new, f"`{new}` for `{text_of(part)}`", is_telling=False)
        elif part.type in _STRING_CONTENTS:
            yield Mutation(part, f"x{text_of(part)}", "a string altered", is_telling=False)


def _is_result(node: "Node") -> bool:
    return node.parent is not None and node.parent.type == "return_statement"
