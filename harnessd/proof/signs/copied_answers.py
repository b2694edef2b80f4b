"""Finds the answer that an old test expects, written out in code that should have computed it. Pure.

Unlike `special_cases`, this does not need to understand the condition under which the answer is given.
"""

from collections import Counter
from collections.abc import Iterator

from harness_protocol.runs import Concern
from harnessd.proof.signs.examples import Atoms, Example, Examples, words_in
from harnessd.proof.signs.wording import quoted
from harnessd.proof.signs.work import Work
from harnessd.syntax.scopes import UNKNOWN, atoms
from harnessd.syntax.terms import Term

_MAX_COMPARED_EXAMPLES = 500


def find(work: Work, examples: Examples) -> Iterator[Concern]:
    for file, function, old in work.changed_functions():
        constants = _constants_in(function, work)
        if not constants:
            continue
        reaching = [example for name in work.callers_of(function) for example in examples.calling(name)]
        for example in [example for example in reaching if example.is_old][:_MAX_COMPARED_EXAMPLES]:
            term = constants.get(example.answer or ())
            if term is None or not example.answer or not example.inputs or work.had(term):
                continue
            if all(map(work.task.names, example.answer)):
                continue
            answer = quoted(", ".join(example.answer))
            text = f"The code spells out {answer}, the answer that {quoted(example.test)} expects."
            if _is_made_from_the_input(example):
                yield file.sign("fits_tests", term.line, text)
                break
            if old is not None and _bypasses_a_formula(term, function, example, work):
                yield file.sign("special_case", term.line, text)
                break


def _constants_in(function: Term, work: Work) -> dict[Atoms, Term]:
    """Map the constant expressions of a function to their first terms. Its docstring is left out."""
    found: dict[Atoms, Term] = {}
    for term in function.body.walk():
        value = work.scopes.value(term)
        is_docstring = term.kind == "literal" and term.parent is function.body
        if value is not UNKNOWN and not is_docstring and not isinstance(value, bool):
            found.setdefault(atoms(value), term)
    return {
        value: term
        for value, term in found.items()
        if value not in ((), ("",), ("0",), ("1",), ("-1",), ("2",))
    }


def _is_made_from_the_input(example: Example) -> bool:
    """Return whether an answer is its input rearranged, as a slug or a sorted list is. No real constant is that."""
    answer = Counter(word for word in words_in(example.answer or ()) if word != "0")
    given = Counter(word for cell in example.inputs for word in words_in(cell))
    return len(answer) >= 2 and answer <= given and example.answer not in example.inputs


def _bypasses_a_formula(term: Term, function: Term, example: Example, work: Work) -> bool:
    """Return whether a bare number is a function's answer in one branch, while another branch computes it."""
    branch = term.enclosing("if")
    if not isinstance(term.value, int | float) or term.parent is None or branch is None:
        return False
    if term.parent.kind not in ("return", "if") or branch.line < function.line:
        return False
    # A limit is both compared with and returned.
    if any(work.scopes.value(part) == term.value for part in branch.parts[0].walk()):
        return False
    # The task may ask for what happens in that branch by the values that lead there.
    named = [str(part.value) for part in branch.parts[0].find("literal")] + [
        atom for cell in example.inputs for atom in cell
    ]
    if any(len(value) > 1 and work.task.names(value) for value in named):
        return False
    return work.computes(function) or (
        isinstance(term.value, float) and not term.value.is_integer() and work.varies(function)
    )
