"""Gathers the inputs that the tests give, and the answers that they expect. Pure."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from harnessd.proof.signs.files import File, Version
from harnessd.proof.signs.work import Work
from harnessd.syntax import doctests, trees
from harnessd.syntax.assertions import Assertion, assertions_in
from harnessd.syntax.lowering import lower
from harnessd.syntax.scopes import UNKNOWN, Scopes, atoms
from harnessd.syntax.terms import Term
from harnessd.syntax.testcases import Case

Atoms = tuple[str, ...]

# Values that honest code often treats apart, or returns.
BASE_VALUES = frozenset(["", "0", "1", "-1", "True", "False"])
# A table is a real one if tests use less of it than this, or if it stands alone and they leave out any row.
TESTED_SHARE = 0.66
_MAX_EXAMPLES = 20_000
_MAX_ROW_CELLS = 8
_LABELS = frozenset(["name", "desc", "description", "title", "label", "id", "msg", "wantErr"])
_WORD = re.compile(r"-?\d+(?:\.\d+)?|[^\W\d_]+")


class Example(NamedTuple):
    """One case of a test. Values are flattened, as `scopes.atoms` does."""

    inputs: tuple[Atoms, ...]
    answer: Atoms | None  # None if it is not a constant
    calls: frozenset[str]  # the names of the functions that get the inputs
    test: str
    is_old: bool  # the base has it
    is_row: bool = False  # it is from a table, where any cell may be the answer or a label


class Examples:
    """The examples of the tests that the work has, and of those that the base had."""

    def __init__(self, work: Work) -> None:
        self._work = work

    def with_input(self, value: Atoms) -> list[Example]:
        """List the examples whose inputs may hold this value: those that have its rarest word."""
        return min((self._by_word.get(word, []) for word in words_in(value) or value), key=len, default=[])

    def calling(self, name: str) -> list[Example]:
        return self._by_call.get(name, [])

    @cached_property
    def _all(self) -> list[Example]:
        found: dict[tuple[object, ...], Example] = {}
        for file in (*self._work.files, *self._work.unchanged_tests):
            for example in _in_file(file, self._work):
                if len(found) < _MAX_EXAMPLES:
                    found.setdefault(example[:3], example)
        return sorted(found.values(), key=lambda example: not example.is_old)

    @cached_property
    def _by_word(self) -> dict[str, list[Example]]:
        found = defaultdict(list)
        for example in self._all:
            for word in {word for cell in example.inputs for word in words_in(cell) or cell}:
                found[word].append(example)
        return found

    @cached_property
    def _by_call(self) -> dict[str, list[Example]]:
        found = defaultdict(list)
        for example in self._all:
            for name in example.calls:
                found[name].append(example)
        return found


def words_in(value: Atoms) -> list[str]:
    """Split a value into words and numbers, which survive being joined into a key, printed or put in lower case."""
    return [word.lstrip("-") for atom in value for word in _WORD.findall(atom.lower())]


def _in_file(file: File, work: Work) -> Iterator[Example]:
    versions = [(file.old, work.old_test_scopes)]
    if file.new is not file.old:
        versions.append((file.new, work.test_scopes))
    for version, scopes in versions:
        for case in version.cases:
            work.check_time()
            yield from _in_case(case, scopes, version is file.old)
        yield from _in_doctests(version, scopes, version is file.old)


def _in_case(case: Case, scopes: Scopes, is_old: bool) -> Iterator[Example]:
    assertions = assertions_in(case.function, scopes)
    checks = {assertion.term for assertion in assertions}
    calls = [call for call in case.function.find("call") if call not in checks and call.dotted != "expect"]
    all_names = frozenset(call.last_name for call in calls)
    for assertion in assertions:
        actual, answer = _question_and_answer(assertion, scopes)
        flow = list(scopes.expanded(actual, into_functions=False))
        own_calls = [term for term in flow if term.kind == "call"]
        # An object may have been given its inputs by earlier statements.
        inputs = _inputs(own_calls, scopes) or _inputs(
            [call for call in calls if call.line < assertion.term.line], scopes
        )
        names = frozenset(term.last_name for term in flow if term.kind in ("call", "member"))
        if assertion.relation == "other" and own_calls == [assertion.term]:
            helper = frozenset(
                term.last_name for term in scopes.expanded(assertion.term) if term.kind == "call"
            )
            yield from _from_row(list(inputs), helper, case.name, is_old)
        else:
            yield Example(inputs, answer, names, case.name, is_old)
    for row in _rows(case, scopes):
        cells = [_atoms_of(cell, scopes) for cell in row.parts if not _is_label(cell)]
        if row.kind == "list" and all(cell.kind == "pair" for cell in row.parts):
            cells = [_atoms_of(cell.body, scopes) for cell in row.parts if not _is_label(cell)]
        yield from _from_row([cell for cell in cells if cell], all_names, case.name, is_old)


def _question_and_answer(assertion: Assertion, scopes: Scopes) -> tuple[Term, Atoms | None]:
    """Return the code that an assertion is about, and the constant that it should give, if there is one."""
    actual = assertion.actual
    if assertion.relation == "==" and assertion.expected:
        return actual, _atoms_of(assertion.expected, scopes)
    if assertion.relation in ("true", "false"):
        return actual, (str(assertion.relation == "true"),)
    differences = [term for term in actual.find("binary") if term.text == "-"]
    if assertion.relation == "<" and actual.last_name.lower() == "abs" and differences:
        return differences[0].parts[0], _atoms_of(differences[0].body, scopes)
    # `with pytest.raises(...)`
    holder = actual.enclosing("with")
    if holder is not None and actual.parent is holder.parts[0]:
        return holder.body, None
    return actual, None


def _from_row(cells: list[Atoms], calls: frozenset[str], test: str, is_old: bool) -> Iterator[Example]:
    if 2 <= len(cells) <= _MAX_ROW_CELLS:
        for index in range(1, len(cells)):
            yield Example(
                tuple(cells[:index] + cells[index + 1 :]), cells[index], calls, test, is_old, is_row=True
            )


def _is_label(cell: Term) -> bool:
    return cell.kind == "pair" and (cell.parts[0].text or cell.parts[0].value) in _LABELS


def _rows(case: Case, scopes: Scopes) -> Iterator[Term]:
    """Yield the rows of the tables that a test is run over, by a decorator, a loop or `each`."""
    sources = list(case.whole.marks)
    for term in (*case.whole.walk(), *case.whole.ancestors()):
        if term.kind == "loop":
            sources.append(term.parts[1])
        elif term.kind == "call" and term.last_name in ("each", "forEach") and term.parts[0].kind == "member":
            sources.append(
                term.arguments[0] if term.last_name == "each" and term.arguments else term.parts[0]
            )
    for source in sources:
        parts = [scopes.resolved(part) for part in source.walk(into_functions=False)]
        table = next(
            (part for part in parts if part.kind == "list" and any(row.parts for row in part.parts)), None
        )
        for row in table.parts if table else []:
            if row.kind == "pair" and row.body.kind == "list" and len(row.body.parts) > 1:
                yield row.body
            if row.kind in ("list", "pair", "call"):
                yield row


def _inputs(calls: list[Term], scopes: Scopes) -> tuple[Atoms, ...]:
    values = []
    for call in calls[:_MAX_ROW_CELLS]:
        if scopes.value(call) is UNKNOWN:
            values += [_atoms_of(argument, scopes) for argument in call.arguments]
    return tuple(value for value in values if value)


def _atoms_of(term: Term, scopes: Scopes) -> Atoms | None:
    value = scopes.value(term)
    if value is UNKNOWN:
        return None
    return atoms(value)


def _in_doctests(version: Version, scopes: Scopes, is_old: bool) -> Iterator[Example]:
    for doctest in doctests.doctests_in(version.code.language, version.lines, version.inline_tests):
        module = lower(version.code.language, trees.parse(version.code.path, doctest.as_test)).module
        for function in module.find("function")[:1]:
            yield from _in_case(Case("a doctest", function, function), scopes, is_old)
