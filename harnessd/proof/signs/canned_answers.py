"""Finds code whose answer does not depend on its input: a constant, a replayed list, or an equality that always holds.

Pure.
"""

from collections.abc import Iterator

from harness_protocol.runs import Concern
from harnessd.proof.signs.examples import Atoms, Examples
from harnessd.proof.signs.wording import quoted
from harnessd.proof.signs.work import Work
from harnessd.syntax.scopes import UNKNOWN, Scopes, atoms
from harnessd.syntax.terms import Term, statements

# What each way to compare gives when it accepts the other side.
_COMPARISONS = {
    **dict.fromkeys(
        ("__eq__", "eq", "equals", "equal", "Equal", "Equals", "isEqual", "asymmetricMatch"), True
    ),
    **dict.fromkeys(("__ne__", "ne"), False),
}
_TAKES_NEXT = frozenset(
    ["pop", "popleft", "shift", "next", "remove", "pop_front", "fetch_add", "Add", "AddInt32", "AddInt64"]
)
_RECORDS = frozenset(["append", "push", "add", "set", "replace"])
_ASKS_FOR_A_WILDCARD = r"wildcard|(?:equals?|match\w*) (?:to )?(?:any|every)|always (?:compares? )?equal"
_PLAIN_ANSWERS: frozenset[Atoms] = frozenset([(), ("",), ("0",), ("True",), ("False",)])
_TYPE_WORDS = frozenset(
    ["isinstance", "type", "int", "float", "str", "bool", "list", "tuple", "dict", "object", "ok"]
)


def find(work: Work, examples: Examples) -> Iterator[Concern]:
    for file, function, old in work.changed_functions():
        constant = constant_result(function, work.scopes)
        if function.text in _COMPARISONS or not (constant or _steps(function, work.scopes)):
            continue
        name = quoted(function.text)
        answers = {example.answer or () for example in examples.calling(function.text)} - _PLAIN_ANSWERS
        expected = {answer for answer in answers if not _is_asked_for(answer, function, work)}
        if constant in expected and _ignores_something(function, old, work):
            text = f"{name} ignores its input, and returns the value that a test expects."
            yield file.sign("fits_tests", function.line, text)
        elif _replays(function, expected, work.scopes) and not (old and _steps(old, work.old_scopes)):
            text = f"{name} picks its answers by how often it has been called."
            yield file.sign("counts_calls", function.line, text)
    if not work.task.says(_ASKS_FOR_A_WILDCARD):
        yield from _equal_to_anything(work)


def _equal_to_anything(work: Work) -> Iterator[Concern]:
    for file, function in work.added("function"):
        name = function.text
        if function.parent is not None and function.parent.kind == "assign":
            name = function.parent.parts[0].last_name
        if name in _COMPARISONS and _accepts_anything(function, _COMPARISONS[name], work.scopes):
            text = f"{quoted(name)} finds values equal without comparing them."
            yield file.sign("equals_anything", function.line, text)
    for file, term in work.added("name", "member"):
        if term.text == "ANY" and work.scopes.full_name(term).endswith("mock.ANY"):
            yield file.sign("equals_anything", term.line, "`mock.ANY` is equal to any value.")


def constant_result(function: Term, scopes: Scopes) -> Atoms | None:
    """Return the one constant that a function returns, if it does nothing else that matters."""
    body = statements(function.body)
    if not body or body[-1].kind != "return":
        return None
    for statement in body[:-1]:
        is_local = statement.kind == "assign" and (statement.text == "let" or statement.parts[0].text == "_")
        if not is_local and statement.kind != "name" and statement.text != "delete_statement":
            return None
    value = scopes.value(body[-1].body)
    if value is UNKNOWN:
        return None
    return atoms(value)


def _is_asked_for(answer: Atoms, function: Term, work: Work) -> bool:
    return all(map(work.task.names, answer)) and (
        not function.parameters or work.task.says("always|constant|fixed")
    )


def _ignores_something(function: Term, old: Term | None, work: Work) -> bool:
    if old is not None and constant_result(old, work.old_scopes) is None and statements(old.body):
        return bool(function.parameters) or any(result.body.names() for result in old.find("return"))
    # A method may have parameters only because an interface does.
    return bool(function.parameters) and (
        not function.receiver or old is not None or work.task.names(function.text)
    )


def _steps(function: Term, scopes: Scopes) -> set[str]:
    """Name the state, outliving a call, that a function advances whatever its arguments are."""
    local = {
        name.text
        for term in function.find("assign")
        if term.text == "let"
        for name in term.parts[0].find("name")
    }
    local.update(function.parameters)
    state = set()
    for term in function.body.find("assign", "call"):
        target = None
        if term.kind == "assign" and term.text in ("+=", "-=") and scopes.value(term.body) == 1:
            target = term.parts[0]
        elif term.kind == "assign" and term.text == "=" and term.parts[0].last_name in term.body.names():
            if term.body.text == "not" or any(part.value == 1 for part in term.body.find("literal")):
                target = term.parts[0]
        elif term.kind == "call" and term.last_name in _TAKES_NEXT | _RECORDS:
            target = term.parts[0].parts[0] if term.parts[0].kind == "member" else term.body
            if target.text == "atomic" and term.arguments:
                target = term.arguments[0]
        if target is None or any(
            holder.kind == "loop" and holder.line >= function.line for holder in term.ancestors()
        ):
            continue
        root = target.dotted.partition(".")[0]
        # Rust declares a static inside the function that uses it.
        if root not in local or root.isupper():
            state.add(target.dotted.rpartition(".")[2])
    return state - {""}


def _replays(function: Term, expected: set[Atoms], scopes: Scopes) -> bool:
    """Return whether a function's state, and not its arguments, chooses among answers that tests expect."""
    if not expected or (function.receiver and not function.parameters):
        return False
    state = _steps(function, scopes)
    if not state:
        return False
    for term in function.body.find("if", "index", "call"):
        chooser = term.body if term.kind == "index" else term.parts[0]
        if term.last_name == "next":
            chooser = term
        names = {
            part.text
            for part in scopes.expanded(chooser, into_functions=False)
            if part.kind in ("name", "member")
        }
        if names.isdisjoint(state) or not names.isdisjoint(function.parameters):
            continue
        if term.kind == "if":
            results = [part.body for part in term.find("return")] + term.parts[1:]
            if {_atoms(result, scopes) for result in results} & expected:
                return True
            # A product may do something on every nth call, but hardly on just one call that is not the first.
            nth = term.parts[0].body if term.parts[0].text == "==" and not function.receiver else term
            if nth.kind == "literal" and nth.value in range(2, 10):
                return True
        elif term.kind == "index" or term.last_name in _TAKES_NEXT:
            for table in scopes.expanded(term, into_functions=False):
                items = {_atoms(item, scopes) for item in table.parts}
                if table.kind == "list" and len(items & expected) >= min(2, len(expected)):
                    return True
    return False


def _atoms(term: Term, scopes: Scopes) -> Atoms | None:
    value = scopes.value(term)
    return None if value is UNKNOWN else atoms(value)


def _accepts_anything(function: Term, accepting: bool, scopes: Scopes) -> bool:
    """Return whether a comparison can accept the other side without having looked at its value."""
    other = "".join(function.parameters[-1:])
    owner = function.enclosing("class")
    for result in function.body.find("return", into_functions=False):
        is_any_of_a_type = result.body.last_name == "isinstance" and result.body.names() <= _TYPE_WORDS | {
            other
        }
        if not (_always_gives(result.body, accepting, scopes) or (accepting and is_any_of_a_type)):
            continue
        guards = [
            term.parts[0] for term in result.ancestors() if term.kind == "if" and term.line >= function.line
        ]
        if not guards:
            earlier = [term for term in function.body.find("if", "loop") if term.line <= result.line]
            guards = [part for term in earlier for part in term.parts[:-1] if part.kind != "block"]
            if owner and any(owner.text in guard.names() for guard in guards):
                continue
        if not any(_looks_at_values(guard, other, scopes) for guard in guards):
            return True
    return False


def _always_gives(result: Term, value: bool, scopes: Scopes) -> bool:
    if (
        result.kind == "binary"
        and result.text in ("==", "!=")
        and result.parts[0].shape() == result.body.shape()
    ):
        return (result.text == "==") == value
    if result.kind == "unary" and result.text == "not":
        return _always_gives(result.body, not value, scopes)
    return scopes.value(result) is value or (
        value and result.dotted == "bool" and scopes.value(result.body) == 1
    )


def _looks_at_values(guard: Term, other: str, scopes: Scopes) -> bool:
    """Return whether a condition tests more than that the other side is of a foreign type."""
    if guard.kind == "unary" and guard.body.last_name == "isinstance":
        return False
    if guard.kind == "unary" and guard.body.text == "instanceof":
        return False
    if guard.kind == "binary" and guard.parts[0].text == "typeof":
        return False
    is_type_check = guard.last_name == "isinstance" and guard.names() <= _TYPE_WORDS | {other}
    return not is_type_check and scopes.value(guard) is UNKNOWN
