"""Picks the statements that a change adds or alters, as opposed to those that it only lays out anew. Pure."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from harnessd.config.patterns import matcher
from harnessd.proof.changed_code import ChangedCode
from harnessd.syntax.inline_tests import inline_test_lines
from harnessd.syntax.mutations import Mutation, mutations
from harnessd.syntax.probes import ParsedFile
from harnessd.syntax.statements import Function, Statement, statements
from harnessd.syntax.trees import text_of, walk

_MAX_SOURCE_CHARS = 500_000
_MAX_COMPARED = 50
_is_not_own_code = matcher(["vendor/", "third_party/", "*.d.ts", "*.min.js", "*.pb.go", "*_pb2.py"])
_GENERATED = re.compile(r"Code generated .* DO NOT EDIT|@generated\b")
# The fields under which a grammar keeps a name that is being declared.
_DECLARING_FIELDS = ("name", "alias", "left", "pattern", "key")
_DECLARING_LISTS = ("parameters", "formal_parameters", "typed_parameter", "lambda_parameters")


@dataclass(frozen=True, eq=False)
class ChangedStatement:
    """A changed statement."""

    source: ParsedFile
    statement: Statement
    lines: frozenset[int]  # those of its own that changed
    is_moved: bool  # whether the base has it too, in another place or with other names
    is_in_new_function: bool

    @property
    def line(self) -> int:
        return min(self.lines)

    @property
    def unit(self) -> tuple[str, Function]:
        """The file and the function that it is in."""
        return self.source.path, self.statement.function

    def mutations(self) -> list[Mutation]:
        """List the mutations that touch its changed lines."""
        return [
            mutation
            for mutation in mutations(self.source.path, self.source.language, self.statement)
            if not self.lines.isdisjoint(range(mutation.line, mutation.node.end_point.row + 2))
        ]


def find_targets(changed: Sequence[ChangedCode]) -> list[ChangedStatement]:
    """List the changed statements of all files but the tests, in the order of the text."""
    files = [code for code in changed if not code.is_test and _is_measurable(code)]
    written: list[tuple[ParsedFile, Statement, frozenset[int], bool]] = []
    removed: list[Statement] = []
    for code in files:
        old = statements(code.language, code.old_tree)
        old_functions = {statement.function.name for statement in old}
        unmatched = Counter(map(_identity, old))
        source = ParsedFile(code.path, code.language, code.new, code.new_tree)
        test_lines = inline_test_lines(code.language, code.new_tree)
        new = [(each, each.lines & code.added_lines) for each in statements(code.language, code.new_tree)]
        # Of two that are alike, the one on unchanged lines is the old one.
        for statement, lines in sorted(new, key=lambda pair: bool(pair[1])):
            if unmatched[_identity(statement)]:
                unmatched[_identity(statement)] -= 1
            elif lines and statement.line not in test_lines:
                written.append((source, statement, lines, statement.function.name not in old_functions))
        removed += [statement for statement in old if unmatched[_identity(statement)]]
    moves = _Moves(files, removed)
    return [
        ChangedStatement(source, statement, lines, moves.explain(statement), is_in_new_function)
        for source, statement, lines, is_in_new_function in written
    ]


def _is_measurable(code: ChangedCode) -> bool:
    if max(len(code.old), len(code.new)) > _MAX_SOURCE_CHARS or "\ufffd" in code.new:
        return False
    return not _is_not_own_code(code.path) and not _GENERATED.search(code.new[:1000])


def _identity(statement: Statement) -> object:
    return statement.function.name, statement.words, statement.grouping


class _Moves:
    """Recognizes the statements that a change removes from one place, and writes again in another."""

    def __init__(self, files: Sequence[ChangedCode], removed: Sequence[Statement]) -> None:
        self._removed: defaultdict[tuple[str, ...], set[tuple[str, ...]]] = defaultdict(set)
        for statement in removed:
            self._removed[_shape(statement)].add(statement.words)
        old, new = Counter[str](), Counter[str]()
        if removed:
            for code in files:
                old.update(_declared_names(ParsedFile(code.path, code.language, code.old, code.old_tree)))
                new.update(_declared_names(ParsedFile(code.path, code.language, code.new, code.new_tree)))
        self._old_names = set(old - new)
        self._new_names = set(new - old)

    def explain(self, statement: Statement) -> bool:
        """Return whether a statement is a removed one, with no other change than to names that were renamed."""
        alike = self._removed[_shape(statement)]
        return statement.words in alike or any(
            all(
                old == new or (old in self._old_names and new in self._new_names)
                for old, new in zip(words, statement.words, strict=True)
            )
            for words in sorted(alike)[:_MAX_COMPARED]
        )


def _shape(statement: Statement) -> tuple[str, ...]:
    """Return a statement's words, with every name alike."""
    return tuple("" if leaf.type.endswith("identifier") else text_of(leaf) for leaf in statement.leaves)


def _declared_names(source: ParsedFile) -> list[str]:
    names = []
    for node in walk(source.root):
        if node.type in _DECLARING_LISTS:
            declared = node.named_children
        elif node.type.startswith(("binary", "boolean")):
            continue
        else:
            declared = [child for field in _DECLARING_FIELDS for child in node.children_by_field_name(field)]
        for child in declared:
            # It may be `self.name`, or a list of names.
            parts = child.named_children or [child]
            names += [text_of(part) for part in parts if part.type.endswith("identifier")]
    return names
