"""The grammars in which definitions are found, and what each calls them. Each is loaded on its first use."""

import posixpath
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from harnessd.syntax import trees

if TYPE_CHECKING:
    from tree_sitter import Node


class Grammar(NamedTuple):
    """A tree-sitter grammar. `kinds` has the kind of definition that a node of each type makes."""

    language: str
    kinds: Mapping[str, str]
    function: str = "language"


def _kinds(**types_by_kind: str) -> dict[str, str]:
    return {
        node_type: kind.rstrip("_") for kind, types in types_by_kind.items() for node_type in types.split()
    }


_SCRIPT_KINDS = _kinds(
    class_="class_declaration abstract_class_declaration",
    function="""function_declaration generator_function_declaration function_signature method_definition
        method_signature abstract_method_signature""",
    interface="interface_declaration",
    type="type_alias_declaration",
    enum="enum_declaration",
    namespace="internal_module",
    variable="variable_declarator assignment_expression pair field_definition public_field_definition",
)
_C_KINDS = _kinds(
    class_="class_specifier",
    struct="struct_specifier union_specifier",
    enum="enum_specifier",
    type="type_definition alias_declaration concept_definition",
    namespace="namespace_definition",
    function="function_definition",
    macro="preproc_def preproc_function_def",
    variable="declaration field_declaration",
)
_PYTHON = Grammar(
    "python",
    _kinds(
        class_="class_definition",
        function="function_definition",
        type="type_alias_statement",
        variable="assignment",
    ),
)
_GO = Grammar(
    "go",
    _kinds(
        function="function_declaration method_elem",
        method="method_declaration",
        type="type_spec type_alias",
        variable="const_spec var_spec",
    ),
)
_RUST = Grammar(
    "rust",
    _kinds(
        function="function_item function_signature_item",
        struct="struct_item union_item",
        enum="enum_item",
        trait="trait_item",
        type="type_item",
        impl="impl_item",
        namespace="mod_item",
        macro="macro_definition",
        variable="const_item static_item",
    ),
)
_JAVA_AND_C_SHARP_KINDS = _kinds(
    class_="class_declaration record_declaration",
    struct="struct_declaration",
    interface="interface_declaration annotation_type_declaration",
    enum="enum_declaration",
    type="delegate_declaration",
    namespace="namespace_declaration",
    function="method_declaration constructor_declaration",
    variable="property_declaration variable_declarator",
)
_PHP = Grammar(
    "php",
    _kinds(
        class_="class_declaration",
        interface="interface_declaration",
        trait="trait_declaration",
        enum="enum_declaration",
        function="function_definition method_declaration",
        variable="const_element",
    ),
    "language_php",
)
_RUBY = Grammar(
    "ruby", _kinds(class_="class", module="module", function="method singleton_method", variable="assignment")
)
# In Elixir a definition is a call, so these are the names of what is called.
_ELIXIR = Grammar(
    "elixir",
    _kinds(
        module="defmodule",
        interface="defprotocol",
        impl="defimpl",
        function="def defp defdelegate defguard defguardp",
        macro="defmacro defmacrop",
    ),
)
_GRAMMARS = {
    ending: grammar
    for endings, grammar in {
        ".py .pyi": _PYTHON,
        ".js .mjs .cjs .jsx": Grammar("javascript", _SCRIPT_KINDS),
        ".ts .mts .cts": Grammar("typescript", _SCRIPT_KINDS, "language_typescript"),
        ".tsx": Grammar("typescript", _SCRIPT_KINDS, "language_tsx"),
        ".go": _GO,
        ".rs": _RUST,
        ".java": Grammar("java", _JAVA_AND_C_SHARP_KINDS),
        ".cs": Grammar("c_sharp", _JAVA_AND_C_SHARP_KINDS),
        ".c": Grammar("c", _C_KINDS),
        ".h .cc .cpp .cxx .hh .hpp .hxx": Grammar("cpp", _C_KINDS),
        ".php": _PHP,
        ".rb .rake": _RUBY,
        ".ex .exs": _ELIXIR,
        ".sh .bash": Grammar("bash", _kinds(function="function_definition")),
    }.items()
    for ending in endings.split()
}

# A macro that stands for a specifier, as in `class MY_API Widget` or `MY_INLINE int f()`, or for a whole line.
_SPECIFIER_MACRO = re.compile(
    rb"""(?: ^[ \t]* | \b(?:class|struct|static|inline|explicit|friend|extern)[ ] | >[ ] )
    ( (?:[A-Z][A-Z0-9]*_[A-Z0-9_]+[ ]){0,3} [A-Z][A-Z0-9]*_[A-Z0-9_]+ )
    (?= [ \t]*\r?$ | [ ]\w+[ <:*&] | [ ]\w+\r?$ )""",
    re.MULTILINE | re.VERBOSE,
)


def of_path(path: str) -> Grammar | None:
    return _GRAMMARS.get(posixpath.splitext(path)[1].lower())


def parse(grammar: Grammar, text: str) -> "Node":
    """Return the root of a text's syntax tree. Macros that would derail the grammars of C and C++ are blanked."""
    source = text.encode(errors="replace")
    if grammar.language in ("c", "cpp"):
        source = _SPECIFIER_MACRO.sub(lambda found: found[0].replace(found[1], b" " * len(found[1])), source)
    return trees.parse_with(f"tree_sitter_{grammar.language}", grammar.function, source)
