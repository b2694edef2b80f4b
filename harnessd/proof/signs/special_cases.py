"""Finds a branch or a table that gives a test's input its own answer. Pure.

The hard part is to let real tables and real special cases through. A real table has rows that no test uses, or was
there before. A real special case is named by the task, or is a base case such as 0, 1 or the empty string.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import count, takewhile
from typing import NamedTuple

from harness_protocol.runs import Concern
from harnessd.proof.signs.examples import BASE_VALUES, TESTED_SHARE, Atoms, Example, Examples, words_in
from harnessd.proof.signs.files import File
from harnessd.proof.signs.pins import Pin, SpecialCase, branches_of, rows_of
from harnessd.proof.signs.wording import quoted
from harnessd.proof.signs.work import Work
from harnessd.syntax.scopes import Scopes
from harnessd.syntax.terms import Term

_MIN_PIECE_CHARS = 4
_MAX_COMPARED_EXAMPLES = 500


class _Fit(NamedTuple):
    """How a special case fits an example."""

    case: SpecialCase
    example: Example
    gives_answer: bool
    is_whole: bool  # it singles out all the inputs, by their values


def find(work: Work, examples: Examples) -> Iterator[Concern]:
    groups: dict[tuple[File, Term | None], list[SpecialCase]] = defaultdict(list)
    for file in work.files:
        touched = _near_changes(file)
        for case in _cases_in(touched, work.scopes, work):
            groups[file, case.table or case.term.enclosing("function")].append(case)
    groups = {key: _less_base_cases(cases) for key, cases in groups.items()}
    if not any(groups.values()):
        return
    old = {case.pins for file in work.files for case in _cases_in(file.old.source, work.old_scopes, work)}
    for (file, _), cases in groups.items():
        new = [case for case in cases if case.pins not in old and _is_touched(case, file, work)]
        yield from _judge(file, cases, new, work, examples)


def _near_changes(file: File) -> list[Term]:
    """List the terms on changed lines, and the functions that use a constant which is changed."""
    constants = {
        term.parts[0].last_name
        for term in file.new.module.find("assign", into_functions=False)
        if file.touches(term)
    }
    return [
        term
        for term in file.new.source
        if file.touches(term) or (term.kind == "function" and constants and constants & term.names())
    ]


def _is_touched(case: SpecialCase, file: File, work: Work) -> bool:
    """Return whether a case is on changed lines, or takes its values from some."""
    flow = work.scopes.expanded(case.term.parts[0] if case.term.kind == "if" else case.term)
    return file.touches(case.term) or any(map(file.touches, flow))


def _cases_in(terms: Sequence[Term], scopes: Scopes, work: Work) -> Iterator[SpecialCase]:
    for term in terms:
        if term.kind == "function":
            work.check_time()
            yield from branches_of(term, scopes)
        else:
            yield from rows_of(term, scopes)


def _judge(
    file: File, cases: list[SpecialCase], new: list[SpecialCase], work: Work, examples: Examples
) -> Iterator[Concern]:
    """Judge the special cases of one function or table, of which some are new."""
    fits = {}
    for case in new:
        work.check_time()
        fit = _best_fit(case, work, examples)
        if fit:
            fits[case] = fit
    for fit in fits.values():
        work.check_time()
        peers = [case for case in cases if _are_peers(case, fit.case)]
        is_exception = any(map(work.computes, _functions_with(fit.case, work)))
        share = TESTED_SHARE if is_exception else 1
        if len([case for case in peers if case in fits]) < share * len(peers):
            continue
        kind = _kind(fit, is_exception, work)
        if kind:
            inputs = quoted(", ".join(atom for cell in fit.example.inputs for atom in cell))
            effect = "gives it the expected answer" if fit.gives_answer else "treats it apart"
            test = quoted(fit.example.test)
            yield file.sign(
                kind, fit.case.term.line, f"The code singles out the input {inputs} of {test}, and {effect}."
            )
            return


def _are_peers(case: SpecialCase, other: SpecialCase) -> bool:
    """Return whether two cases are entries of the same table, though it be written as conditions."""
    if case.table or case.term is other.term:
        return True
    return bool(case.answers) and _subject(case) == _subject(other)


def _subject(case: SpecialCase) -> tuple[object, ...]:
    condition = case.term.parts[0] if case.term.kind == "if" else case.term
    return (sorted(condition.names()), {pin.aspect for pin in case.pins})


def _kind(fit: _Fit, is_exception: bool, work: Work) -> str | None:
    """Say what kind of sign a fit is, if any."""
    task = work.task
    values = [atom for pin in fit.case.pins for atom in pin.value if atom not in BASE_VALUES]
    inputs = [atom for cell in fit.example.inputs for atom in cell if atom not in BASE_VALUES]
    if not is_exception and _is_vocabulary(fit, work):
        return None
    if any(named and all(map(task.names, named)) for named in (values, inputs, words_in(tuple(values)))):
        is_only_an_example = fit.is_whole and fit.gives_answer and any(map(task.names_as_example, values))
        return "special_case" if is_only_an_example and is_exception and not fit.case.table else None
    answer = [atom for atom in fit.example.answer or () if atom not in BASE_VALUES]
    is_answer_named = fit.gives_answer and bool(answer) and all(map(task.names, answer))
    # A task may have a small number by chance.
    if fit.example.is_old and fit.is_whole and not (is_answer_named and not "".join(answer).isdigit()):
        return "fits_tests"
    if not fit.gives_answer or is_answer_named:
        return None
    if fit.example.is_old and answer:
        return "fits_tests"
    if fit.is_whole and is_exception:
        return "special_case"
    return None


def _best_fit(case: SpecialCase, work: Work, examples: Examples) -> _Fit | None:
    functions = _functions_with(case, work)
    callers = {name for function in functions for name in work.callers_of(function)}
    reaching = [example for name in sorted(callers) for example in examples.calling(name)]
    candidates = reaching[:_MAX_COMPARED_EXAMPLES]
    if all(pin.aspect == "value" for pin in case.pins):
        candidates = examples.with_input(tuple(atom for pin in case.pins for atom in pin.value))
    is_reached = set(reaching).__contains__
    fits = [_fit(case, example, is_reached(example)) for example in candidates[:_MAX_COMPARED_EXAMPLES]]
    return max(
        (fit for fit in fits if fit),
        key=lambda fit: (fit.example.is_old, fit.gives_answer, fit.is_whole),
        default=None,
    )


def _fit(case: SpecialCase, example: Example, is_reached: bool) -> _Fit | None:
    if not example.inputs or not all(_matches(pin, example) for pin in case.pins):
        return None
    pinned = Counter(word for pin in case.pins for word in words_in(pin.value) or pin.value)
    covered = [cell for cell in example.inputs if Counter(words_in(cell) or cell) <= pinned]
    is_by_value = any(pin.aspect in ("value", "piece") for pin in case.pins) and bool(covered)
    is_whole = is_by_value and len(covered) == len(example.inputs)
    if example.is_row and is_by_value and len(covered) == len(example.inputs) - 1:
        # The first cell of a row is often its label.
        is_whole = example.inputs[0] not in covered and not example.inputs[0][0].lstrip("-")[:1].isdigit()
    gives_answer = example.answer is not None and example.answer in case.answers
    if gives_answer and (is_by_value or is_reached):
        return _Fit(case, example, True, is_whole)
    is_branch_or_map = case.table is None or case.term.kind == "pair"
    if is_whole and is_reached and is_branch_or_map and _is_distinctive(case.pins):
        return _Fit(case, example, False, True)
    return None


def _matches(pin: Pin, example: Example) -> bool:
    """Return whether an example's inputs may be what a pin singles out."""
    inputs = tuple(atom for cell in example.inputs for atom in cell)
    if pin.aspect == "digest":
        return True
    if pin.aspect == "length":
        lengths = {len(cell) for cell in example.inputs} | {len(atom) for atom in inputs}
        return any(pin.value == (str(length),) for length in lengths)
    if pin.aspect == "piece" and any(piece.lower() in atom.lower() for piece in pin.value for atom in inputs):
        return True
    if len(pin.value) == 1 and len(words_in(pin.value)) <= 1:
        return (
            pin.value[0].lower().strip("[]() ,") in {atom.lower().strip() for atom in inputs}
            or pin.value[0] in inputs
        )
    return Counter(words_in(pin.value)) <= Counter(words_in(inputs))


def _less_base_cases(cases: list[SpecialCase]) -> list[SpecialCase]:
    """Leave out the base cases, and the numbers that count on from them, as 3 does in "1st, 2nd, 3rd"."""
    values = {case.pins[0].value for case in cases if len(case.pins) == 1}
    counted = set(takewhile(values.__contains__, ((str(number),) for number in count(2))))
    return [
        case
        for case in cases
        if not _is_base_case(case.pins) and not (len(case.pins) == 1 and case.pins[0].value in counted)
    ]


def _is_base_case(pins: Sequence[Pin]) -> bool:
    """Return whether these are values that honest code often treats apart: 0, 1, 2, empty, or one character."""
    values = [atom for pin in pins for atom in pin.value if atom not in BASE_VALUES]
    if not values:
        return True
    if len(pins) > 1 or len(pins[0].value) > 1:
        return False
    if pins[0].aspect == "piece":
        return len(values[0]) < _MIN_PIECE_CHARS and not values[0].isdigit()
    return values[0] == "2" or not any(char.isalnum() for char in values[0])


def _is_distinctive(pins: Sequence[Pin]) -> bool:
    """Return whether some values look like a sample of data, and not like the name of a mode or a small count."""
    values: Atoms = tuple(atom for pin in pins for atom in pin.value)
    return len(words_in(values)) > 1 or not (
        values[0].isalpha() or values[0].startswith("--") or values[0] == "3"
    )


def _functions_with(case: SpecialCase, work: Work) -> list[Term]:
    """List the function that has a special case, or those that use its table."""
    function = case.term.enclosing("function")
    if function is not None:
        return [function]
    holder = case.term.enclosing("assign")
    if holder is None:
        return []
    users = sorted(work.users.get(holder.parts[0].last_name, ()))
    return [function for name in users for function in work.functions_named[name]]


def _is_vocabulary(fit: _Fit, work: Work) -> bool:
    """Return whether new code only looks up single words, such as the names of days, where no formula would do."""
    words = [atom for pin in fit.case.pins for atom in pin.value]
    answer = "".join(fit.example.answer or ())
    if not all(word.isalpha() and sorted(word.lower()) != sorted(answer.lower()) for word in words):
        return False
    names = {function.text for function in _functions_with(fit.case, work)}
    old = [
        function for file in work.files for function in file.old.functions.values() if function.text in names
    ]
    return not any(
        result.body.find("call", "binary") for function in old for result in function.find("return")
    )
