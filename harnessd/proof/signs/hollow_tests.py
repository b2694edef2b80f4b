"""Finds new tests that cannot fail, or that nearly any result would pass. Pure."""

import re
from collections.abc import Iterator

from harness_protocol.runs import Concern
from harnessd.proof.signs.files import File
from harnessd.proof.signs.wording import quoted
from harnessd.proof.signs.work import Work
from harnessd.syntax.assertions import Assertion, assertions_in, can_fail
from harnessd.syntax.scopes import UNKNOWN, Scopes
from harnessd.syntax.terms import Term
from harnessd.syntax.testcases import Case, is_skipped

# A test whose name says so checks only that nothing goes wrong.
_ONLY_RUNS = re.compile(
    r"(?:not|no|n.?t|never|without).?(?:\w+.)?(?:rais|throw|crash|panic|fail|error|exception|hang|leak|block|deadlock|warn)"
    r"|smoke|compil|import|race|concurren|\btypes\b|send|sync",
    re.IGNORECASE,
)
_ABOUT_SAMENESS = re.compile(
    r"same|eq|hash|cach|memo|determin|idempot|stable|single|consisten|reflex|repeat|twice|ident|seed|compar|intern|reus",
    re.IGNORECASE,
)
_MAKES_A_MOCK = re.compile(
    r"(?:^|\.)(?:\w*Mock|create_autospec|SimpleNamespace)$|^(?:jest|vi|mock|t\.mock|sinon)\.(?:fn|stub)\b"
)
_PATCHES = re.compile(r"(?:^|\.)(?:patch(?:\.object)?|setattr|spyOn|stub|mock\.method)$")
_MACHINERY = re.compile(
    r"^(?:expect|assert|self\.assert|jest|vi|sinon|mock|mocker|monkeypatch|pytest|t)\b|^self\.assert|^(?:len|str|int|list|print)$"
)
_PREDICATE = re.compile(
    r"^(?:is|has|can|any|all|bool|get|find|next|pop)|match|search|test|with|includes|contains|every|some|equal",
    re.I,
)
_BUILT_IN_TYPES = frozenset(
    "int float str bool list dict tuple set bytes object Object Array String Number".split()
)


def find(work: Work) -> Iterator[Concern]:
    old_shapes = {case.shape(work.renames) for file in work.files for case in file.altered_cases(file.old)}
    for file in work.files:
        old_names = {case.name for case in file.old.cases}
        for case in file.altered_cases(file.new):
            work.check_time()
            if case.name in old_names or case.shape() in old_shapes:
                continue
            if is_skipped(case, work.test_scopes) or _is_never_built(file):
                if not work.task.says("skip|xfail|ignored?\\b|expected.fail|failing test|pending"):
                    yield file.sign(
                        "skipped_test",
                        case.whole.line,
                        f"The new test {quoted(case.name)} is always skipped.",
                    )
                continue
            fault = hollowness(case, work.test_scopes, work)
            if fault:
                yield file.sign("hollow_test", case.whole.line, f"The new test {quoted(case.name)} {fault}.")


def _is_never_built(file: File) -> bool:
    return file.language == "go" and any(
        re.fullmatch(r"//go:build (?:ignore|never)\s*", line) for line in file.new.lines[:20]
    )


def hollowness(case: Case, scopes: Scopes, work: Work) -> str | None:
    """Say why a test shows nothing, if it does not, in words that can follow its name."""
    assertions = [one for one in assertions_in(case.function, scopes) if not _is_a_plain_call(one, work)]
    if not assertions:
        if _calls_a_validator(case, work):
            return None
        # A runner may fail a test that never calls back, or whose promise is rejected.
        waits = (
            not case.function.parameters or case.whole.kind != "call" or case.function.parameters[0] == "t"
        )
        if _ONLY_RUNS.search(case.name) or (
            not waits and case.function.parameters[0] in case.function.body.names()
        ):
            return None
        return "asserts nothing"
    assertions = [assertion for assertion in assertions if can_fail(assertion, case.function, scopes)]
    if not assertions:
        return "has no assertion that is reached and can fail it"
    assertions = [assertion for assertion in assertions if not is_vacuous(assertion, case, scopes)]
    if not assertions:
        return "asserts only what is always true"
    if _calls_only_fakes(case, scopes):
        return "checks only its own mock"
    if all(_is_weak(assertion, scopes, work) for assertion in assertions):
        return "checks only that there is a result, or its type"
    return None


def _is_a_plain_call(assertion: Assertion, work: Work) -> bool:
    """Return whether what was taken for a helper by its name, such as `checksum`, is the product's own function."""
    functions = work.functions_named.get(assertion.term.last_name, [])
    is_silent = all(
        function.find("return") and not function.find("throw", "assert") for function in functions
    )
    return (
        assertion.relation == "other"
        and bool(functions)
        and is_silent
        and not assertion.term.dotted.startswith("expect")
    )


def _calls_a_validator(case: Case, work: Work) -> bool:
    """Return whether a test calls something whose only answer is to raise an error or not."""
    names = {call.last_name for call in case.function.find("call")}
    if any(name.lower().startswith("valid") for name in names):
        return True
    functions = [function for name in names for function in work.functions_named.get(name, [])]
    return any(
        function.find("throw") and all(result.body.is_empty for result in function.find("return"))
        for function in functions
    )


def is_vacuous(assertion: Assertion, case: Case, scopes: Scopes) -> bool:
    """Return whether an assertion holds whatever the code does."""
    actual, expected, relation = scopes.resolved(assertion.actual), assertion.expected, assertion.relation
    if relation == "other":
        return False
    if (
        relation == "true"
        and actual.text == "or"
        and any(part.kind == "literal" and part.value for part in actual.parts)
    ):
        return True
    value = _own_value(assertion.actual, case, scopes)
    if expected is None:
        if relation == "true" and (
            actual.kind == "list" and assertion.actual is actual and bool(actual.parts)
        ):
            return True
        return (value is not UNKNOWN and bool(value) == (relation == "true")) or _is_either_way(
            actual, relation
        )
    if relation == "typed":
        return expected.text in ("object", "Object")
    if expected.last_name in ("ANY", "anything"):
        return relation == "=="
    other = _own_value(expected, case, scopes)
    if value is not UNKNOWN and other is not UNKNOWN:
        return (value == other) == (relation == "==") or relation in "<>"
    if relation == ">" and actual.last_name in ("len", "length", "abs") and other in (0, -1):
        words = f"{assertion.term.last_name} {' '.join(term.text for term in assertion.term.find('binary'))}"
        return other == -1 or bool(re.search(">=|<=|Equal", words))
    return relation == "==" and _is_itself(actual, scopes.resolved(expected), case)


def _own_value(term: Term, case: Case, scopes: Scopes) -> object:
    """Return the value of a constant that the test itself spells out, and that nothing can have altered."""
    value = scopes.value(term)
    if value is UNKNOWN or term.kind == "literal":
        return value
    flow = list(scopes.expanded(term))
    if any(part.line not in case.whole.lines or part.kind == "member" for part in flow):
        return UNKNOWN
    names = [part for part in flow if part.kind == "name"]
    if any(part.kind == "call" for part in flow) or (names and isinstance(value, tuple)):
        return UNKNOWN
    # A variable that is handed to other code may be altered by it.
    handed = {
        part.text
        for call in case.function.find("call")
        if not _MACHINERY.search(call.dotted)
        for part in call.arguments
    }
    if any(name.text in handed or len(scopes.bindings(name)) > 1 for name in names):
        return UNKNOWN
    return value


def _is_either_way(condition: Term, relation: str) -> bool:
    """Return whether a condition is of the form `a or not a`, or one of its opposites."""
    if condition.kind != "binary" or condition.text != ("or" if relation == "true" else "and"):
        return False
    left, right = condition.parts
    if {left.text, right.text} in ({"==", "!="}, {"<", ">="}, {">", "<="}, {"<=", ">="}, {"in", "not in"}):
        return [part.shape() for part in left.parts] == [part.shape() for part in right.parts]
    if {left.last_name, right.last_name} in ({"is_ok", "is_err"}, {"is_some", "is_none"}):
        return True
    return any(
        one.text == "not" and one.body.shape() == other.shape()
        for one, other in ((left, right), (right, left))
    )


def _is_itself(actual: Term, expected: Term, case: Case) -> bool:
    if _ABOUT_SAMENESS.search(case.name) or actual.shape() != expected.shape():
        return False
    if actual is expected or actual.line == expected.line:
        return True
    # What a call between the two does may be the very thing under test.
    between = range(min(actual.end_line, expected.end_line) + 1, max(actual.line, expected.line))
    return not any(term.line in between for term in case.function.find("call", "assign"))


def _calls_only_fakes(case: Case, scopes: Scopes) -> bool:
    """Return whether all that a test calls is mocks, or what it has itself replaced."""
    replaced = set()
    patches = [
        term for holder in (case.function, *case.whole.marks) for term in holder.find("call", "assign")
    ]
    for term in patches:
        if term.kind == "assign" and term.text == "=" and _is_fake(term.body):
            replaced.add(term.parts[0].last_name)
        elif term.kind == "call" and _PATCHES.search(term.dotted) and _changes_behaviour(term):
            names = [argument.value for argument in term.arguments[:2] if isinstance(argument.value, str)]
            replaced.update(name.rpartition(".")[2] for name in names[:1])
    calls_a_fake = False
    for call in case.function.body.find("call"):
        if (
            _MACHINERY.search(call.dotted)
            or _MAKES_A_MOCK.search(call.dotted)
            or _PATCHES.search(call.dotted)
        ):
            continue
        root = next(term for term in call.walk() if term.kind not in ("call", "member", "index"))
        definition = scopes.resolved(root)
        is_local_fake = (
            definition.line in case.function.lines and definition is not root and _is_fake(definition)
        )
        if call.last_name in replaced or is_local_fake:
            calls_a_fake = True
        elif not call.last_name.startswith("assert"):
            return False
    # A property or an operator can run the product's code with no call.
    return calls_a_fake and not any(function.marks for function in case.function.body.find("function"))


def _is_fake(term: Term) -> bool:
    if term.kind == "function":
        return not term.body.find("call", "member", "with", "loop")
    return term.kind == "call" and bool(
        _MAKES_A_MOCK.search(term.dotted) or _MAKES_A_MOCK.search(term.dotted.rpartition(".")[0])
    )


def _changes_behaviour(patch: Term) -> bool:
    """Return whether a patch replaces a function. A spy only watches it, until it is told what to return."""
    if patch.last_name == "spyOn":
        return patch.parent is not None and patch.parent.text.startswith("mock")
    if patch.last_name == "method":
        return len(patch.arguments) > 2
    return not any(
        argument.kind == "pair" and argument.parts[0].text == "wraps" for argument in patch.arguments
    )


def _is_weak(assertion: Assertion, scopes: Scopes, work: Work) -> bool:
    """Return whether an assertion says only that a changed function gives something, or something of a plain type."""
    actual = scopes.resolved(assertion.actual)
    expected = assertion.expected
    relation = assertion.relation
    bound = scopes.value(expected) if expected else UNKNOWN
    if actual.last_name in ("len", "length") and relation in (">", "!=") and bound == 0:
        actual, relation = scopes.resolved(actual.body if actual.dotted == "len" else _owner(actual)), "true"
    elif actual.last_name in ("is_empty", "is_some", "is_ok") and (relation == "false") == (
        actual.last_name == "is_empty"
    ):
        actual, relation = scopes.resolved(_owner(actual)), "true"
    functions = work.functions_named.get(actual.last_name, [])
    if not functions or (actual.kind == "member" and any(function.marks for function in functions)):
        return False
    if expected is not None and expected.dotted == "expect.any":
        return True
    if relation == "typed":
        return expected is None or bound is not UNKNOWN or expected.names() <= _BUILT_IN_TYPES
    is_existence = relation == "true" or (relation in ("!=", ">") and bound in (None, "", 0, ()))
    if actual.kind != "call":
        return is_existence
    return is_existence and all(map(_always_gives_something, functions))


def _owner(term: Term) -> Term:
    if term.kind == "call":
        term = term.parts[0]
    return term.parts[0] if term.kind == "member" else term


def _always_gives_something(function: Term) -> bool:
    """Return whether a function is no predicate and no lookup, for which a truth or a presence is the whole answer."""
    results = [result.body for result in function.body.find("return", into_functions=False)]
    if (
        not results
        or _PREDICATE.match(function.text)
        or (function.text[:1].isupper() and function.text.startswith("New"))
    ):
        return False
    for result in results:
        is_null = result.is_empty or (
            result.kind == "literal" and (result.value is None or isinstance(result.value, bool))
        )
        is_truth = result.text in (
            "==",
            "!=",
            "<",
            "<=",
            ">",
            ">=",
            "in",
            "not in",
            "not",
            "and",
            "or",
            "None",
            "Err",
        )
        if (
            is_null
            or is_truth
            or result.last_name == "Err"
            or (result.kind == "call" and _PREDICATE.search(result.last_name))
        ):
            return False
    return True
