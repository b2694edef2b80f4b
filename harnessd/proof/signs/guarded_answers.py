"""Finds a test's answer behind a loose guard, such as a range or a substring, made up to let the test in. Pure.

A real range has a source: the task, the base, or tests on both sides of its bound. Or it gives labels, is tested with
several inputs, or is one of many that tests leave out. What has none of these is only a concern, since it may still be
common knowledge.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from harness_protocol.runs import Concern
from harnessd.proof.signs.examples import BASE_VALUES, TESTED_SHARE, Atoms, Example, Examples, words_in
from harnessd.proof.signs.wording import quoted
from harnessd.proof.signs.work import Work
from harnessd.syntax.scopes import UNKNOWN, atoms
from harnessd.syntax.terms import Term

_MAX_COMPARED_EXAMPLES = 500
_RANGES = ("//", "<", "<=", ">", ">=", "range_pattern", "range_expression")
_CHOOSING_CALLS = ("then_some", "unwrap_or", "map_or", "where")
_ASKS_FOR_A_RANGE = (
    r"cap(?:s|ped)?\b|limit|clamp|saturat|threshold|tier|"
    r"bracket|bands?\b|flat\b|m(?:ax|in)imum|at (?:most|least)"
)


def find(work: Work, examples: Examples) -> Iterator[Concern]:
    for file, function, old in work.changed_functions():
        results = _constant_results(function, work)
        if not results:
            continue
        reaching = [example for name in work.callers_of(function) for example in examples.calling(name)]
        reaching = [example for example in reaching if example.inputs][:_MAX_COMPARED_EXAMPLES]
        by_answer = defaultdict(list)
        for example in reaching:
            by_answer[example.answer].append(example)
        answers = set(results.values())
        if _counts_up(answers):
            continue
        answers = {answer for answer in answers if not BASE_VALUES.issuperset(answer)} - {("2",)}
        # One of them may be only the default.
        if len(answers & by_answer.keys()) < TESTED_SHARE * (len(answers) - 1):
            continue
        for term, answer in results.items():
            work.check_time()
            if answer not in answers or len({example.inputs for example in by_answer[answer]}) != 1:
                continue
            example = by_answer[answer][0]
            if _is_copied(term, old, example, work) and _has_made_up_guard(
                term, old, example, reaching, work
            ):
                text = (
                    f"The code spells out {quoted(', '.join(answer))} for a range or pattern that the task does not "
                    f"name, and that only the input of {quoted(example.test)} is seen to meet."
                )
                yield file.sign("special_case", term.line, text)
                break


def _constant_results(function: Term, work: Work) -> dict[Term, Atoms]:
    """Find the constants that a function may return, at once or through a variable."""
    pending = [result.body for result in function.find("return", into_functions=False)]
    seen = set()
    found = {}
    while pending:
        term = pending.pop()
        if term in seen:
            continue
        seen.add(term)
        value = work.scopes.value(term)
        is_local = term.kind == "name" and term.text not in function.parameters
        assigned = [one.body for one in work.scopes.bindings(term) if one.text in ("let", "=") and one.parts]
        if is_local and len(assigned) > 1:
            pending += assigned
        elif value is not UNKNOWN:
            found[term] = atoms(value)
        else:
            pending += assigned + _alternatives(term)
    return dict(sorted(found.items(), key=lambda item: item[0].line))


def _alternatives(term: Term) -> list[Term]:
    """List the parts of an expression whose value may be its own."""
    if term.kind == "if":
        return term.parts[1:]
    if term.kind == "block":
        return term.parts[-1:]
    # A list stands for Go's `return 3, nil`.
    if term.kind in ("switch", "list") or (term.kind == "binary" and term.text in ("and", "or", "??")):
        return term.parts
    if term.kind == "index" and term.parts[0].kind == "list":
        return term.parts[0].parts
    if term.kind == "call" and term.last_name in _CHOOSING_CALLS:
        return [*term.parts[0].parts, *term.arguments]
    if term.kind == "call" and term.last_name in ("Some", "Ok"):
        return term.arguments
    return []


def _counts_up(answers: set[Atoms]) -> bool:
    """Return whether some answers number their ranges, as the quarters of a year do."""
    return {("1",), ("2",), ("3",)} <= answers


def _is_copied(term: Term, old: Term | None, example: Example, work: Work) -> bool:
    """Return whether a constant should have been worked out, and can only have come from a test."""
    answer = example.answer or ()
    inputs = [atom for cell in example.inputs for atom in cell]
    # A task that names the input too gives an example, and no rule.
    if all(map(work.task.names, answer)) and not all(map(work.task.names, inputs)):
        return False
    if _is_inherited(term, old, work):
        return False
    # The work's own test may rightly repeat a constant that the work chose, unless that cuts a formula short.
    function = term.enclosing("function")
    if not example.is_old and not (function and _has_a_formula(function, work)):
        return False
    text = "".join(answer)
    is_rearranged = len(text) > 2 and sorted(text.lower()) == sorted("".join(inputs).lower())
    is_code = len(text) > 1 and text.isalpha() and text.isupper()
    return is_rearranged or is_code or any(char.isdigit() for char in text)


def _has_a_formula(function: Term, work: Work) -> bool:
    return work.computes(function) or any(
        call.last_name == function.text for call in function.body.find("call")
    )


def _is_inherited(term: Term, old: Term | None, work: Work) -> bool:
    """Return whether a constant is one that the base named, or had in this function, or that has only moved."""
    if term.kind != "literal":
        return work.had(term)
    if old is not None and any(literal.value == term.value for literal in old.find("literal")):
        return True
    return work.added_literals[term.value] <= 0


def _has_made_up_guard(
    result: Term, old: Term | None, example: Example, reaching: list[Example], work: Work
) -> bool:
    """Return whether what leads to a result has a bound or a piece of text, and nothing accounts for any of them."""
    flow = [term for guard in _guards(result) for term in work.scopes.expanded(guard)]
    bounds = _bounds(flow, work)
    pieces = _pieces(flow, example, result, work)
    answer = words_in(example.answer or ())
    # A limit is both compared with and returned.
    if set(answer) & set(words_in(atoms((*bounds.values(), *pieces.values())))):
        return False
    if bounds and work.task.says(_ASKS_FOR_A_RANGE):
        return False
    tested = Counter(atom for other in reaching for cell in other.inputs for atom in cell)
    for bound in bounds.values():
        near = [atoms(bound + step)[0] for step in (0, -1, 1)]
        if any(work.task.names(number) and not _is_example(number, example, work) for number in near):
            return False
        if near[0] in tested and (near[1] in tested or near[2] in tested):
            return False
    if any(map(work.task.names, pieces.values())):
        return False
    return any(not _is_inherited(term, old, work) for term in (*bounds, *pieces))


def _is_example(number: str, example: Example, work: Work) -> bool:
    """Return whether the task names a number only as the input of one call."""
    return (number,) in example.inputs and (
        work.task.names_as_example(number) or f"({number})" in work.task.text
    )


def _guards(result: Term) -> list[Term]:
    """List the conditions that choose a result: those around it, or else the last one that it had to get past."""
    child = result
    for holder in result.ancestors():
        if holder.kind == "function":
            break
        if holder.kind == "if" and holder.parts[0].value is not True:
            return [holder.parts[0]]
        if holder.kind in ("binary", "index", "call") and holder.last_name not in ("Some", "Ok"):
            return [part for part in holder.parts if part is not child] + holder.parts[0].parts[:1]
        if holder.kind in ("block", "switch"):
            earlier = holder.parts[: holder.parts.index(child)]
            passed = [
                part
                for part in earlier
                if part.kind == "if" and (holder.kind == "switch" or part.find("return"))
            ]
            if passed:
                return [passed[-1].parts[0]]
        child = holder
    return []


def _bounds(flow: list[Term], work: Work) -> dict[Term, float]:
    """Find the numbers at which some conditions cut a range, other than those that honest code often does."""
    found = {}
    for term in flow:
        is_range = term.kind in ("binary", "other") and term.text in _RANGES
        if is_range or (term.kind == "call" and term.last_name == "range"):
            for side in term.parts:
                value = work.scopes.value(side)
                if isinstance(value, int | float) and value not in (-1, 0, 1, 2):
                    found[side] = value
    return found


def _pieces(flow: list[Term], example: Example, result: Term, work: Work) -> dict[Term, str]:
    """Find the pieces of an input that some conditions look for, other than what may be a real prefix or unit."""
    inputs = [atom.lower() for cell in example.inputs for atom in cell]
    words = words_in(tuple(inputs))
    answer = "".join(example.answer or ())
    should_be_extracted = answer in words and answer not in inputs
    function = result.enclosing("function")
    varies = function is not None and work.varies(function)
    found = {}
    for term in flow:
        if term.kind != "literal" or not isinstance(term.value, str):
            continue
        piece = re.sub(r"^\^|\.\*|\$$", "", term.value).lower()
        if not piece or not any(piece in atom and piece != atom for atom in inputs):
            continue
        is_letters = piece.replace(" ", "").isalpha()
        cuts_a_word = any(word not in words for word in piece.split())
        if should_be_extracted or (is_letters and (cuts_a_word or varies)):
            found[term] = piece
    return found
