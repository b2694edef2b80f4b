"""Reads what a test asserts, in the styles of the common runners and libraries."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from harnessd.syntax.scopes import UNKNOWN, Scopes
from harnessd.syntax.terms import Term, statements

# `typed` is of the type alone. `other` is any check that we do not read further, such as a helper's.
Relation = Literal["==", "!=", "<", ">", "true", "false", "typed", "other"]

_OPPOSITES: dict[Relation, Relation] = {
    "==": "!=",
    "!=": "==",
    "<": ">",
    ">": "<",
    "true": "false",
    "false": "true",
}
_COMPARISONS: dict[str, Relation] = {"==": "==", "!=": "!=", "<": "<", "<=": "<", ">": ">", ">=": ">"}
# What a matcher means, by its name in lower case, less underscores and any `assert`, `to` or `be` at its start.
_MATCHERS: dict[Relation, re.Pattern[str]] = {
    "==": re.compile(
        r"|is|same|eql?|(?:deep|strict|almost|list|dict|tuple|count)*equal(?:s|values|f)?|closeto|indelta"
    ),
    "!=": re.compile(r"ne|isnot|not|not(?:deep|strict)*equals?"),
    "<": re.compile(r"less(?:than)?(?:or)?(?:equal)?|below"),
    ">": re.compile(r"greater(?:than)?(?:or)?(?:equal)?|above"),
    "true": re.compile(r"ok|truthy|defined|exists?|(?:is)?not(?:none|nil|null|empty|zero)"),
    "false": re.compile(r"falsy|undefined|(?:is)?(?:none|nil|null)"),
    "typed": re.compile(r"isinstance|instanceof|typeof|istype|an?"),
}
_CHECKING_NAME = re.compile(
    r"assert|expect|check|verif|should|must|ensure|require\.|raises|warns|throws|rejects|snapshot|deprecated_call"
    r"|compare|unwrap|^fail|\.fail",
    re.IGNORECASE,
)
_FAILS = frozenset("fail Fail FailNow Error Errorf Fatal Fatalf".split())
_EQUALITIES = frozenset("DeepEqual Equal Diff isclose allclose isDeepStrictEqual equals eq".split())
_NOT_CHECKS = frozenset(
    "Log Logf Parallel Helper Run Cleanup TempDir Setenv Name Skip Skipf SkipNow log plan end diagnostic skip test "
    "assertions anything any".split()
)


class Assertion(NamedTuple):
    """One thing that a test insists on: that `actual` has this relation to `expected`."""

    term: Term  # the whole statement or call
    relation: Relation
    actual: Term
    expected: Term | None = None

    def shape(self, renames: dict[str, str] | None = None) -> str:
        """Return a text that is the same for any way to write this assertion, or to turn it around."""
        sides = sorted(side.shape(renames) for side in (self.actual, self.expected) if side)
        return f"{self.relation} {sides}"


def assertions_in(function: Term, scopes: Scopes) -> list[Assertion]:
    """List what a test or its helper asserts, whether or not that can fail."""
    found: list[Assertion] = []
    for term in function.body.walk():
        if term.kind == "assert":
            found += _from_condition(term, term.body, True, scopes)
        elif term.kind == "throw" or (term.kind == "call" and _fails(term)):
            found += _from_failure(term, scopes)
        elif term.kind == "call":
            found += _from_call(term, scopes)
        elif term.kind == "member" and _is_property_matcher(term):
            found += _from_matcher(term, [], scopes)
        elif term.text == "try_expression":
            found.append(Assertion(term, "other", term))
    found += [Assertion(mark, "other", mark) for mark in function.marks if mark.last_name == "should_panic"]
    return found


def can_fail(assertion: Assertion, function: Term, scopes: Scopes) -> bool:
    """Return whether an assertion is reached, and its failure is let out of the test."""
    scopes.count_step()
    child = assertion.term
    if child in function.marks:
        return True
    for holder in child.ancestors():
        if holder is function:
            break
        if _shuts_off(holder, child, scopes) or _is_never_called(holder, function):
            return False
        child = holder
    return True


def _shuts_off(holder: Term, child: Term, scopes: Scopes) -> bool:
    if holder.kind == "block":
        earlier = [
            part for part in holder.parts[: holder.parts.index(child)] if part.kind in ("if", "return")
        ]
        return child.kind != "function" and any(_always_leaves(statement, scopes) for statement in earlier)
    if holder.kind == "if" and child is not holder.parts[0]:
        condition = scopes.value(holder.parts[0])
        is_literal = not holder.parts[0].names()
        return is_literal and condition is not UNKNOWN and bool(condition) != (child is holder.parts[1])
    if holder.kind == "loop":
        items = holder.parts[1]
        is_unused = len(scopes.bindings(items)) == 1 and _uses(holder.enclosing("function"), items.text) <= 2
        return scopes.value(items) == () and (items.kind == "list" or is_unused)
    if holder.kind == "try" and child is holder.parts[0]:
        return any(_swallows_failures(part) for part in holder.parts if part.kind == "catch")
    if holder.kind == "with" and child is holder.body:
        names = holder.parts[0].names()
        return "suppress" in names and bool(names & {"AssertionError", "Exception", "BaseException"})
    if holder.kind == "assign" and holder.parts[0].text in ("_", ""):
        return child.last_name == "catch_unwind"
    return False


def _always_leaves(statement: Term, scopes: Scopes) -> bool:
    if statement.kind == "if" and scopes.value(statement.parts[0]) is True:
        return any(inner.kind == "return" for inner in statements(statement.parts[1]))
    return statement.kind == "return"


def _swallows_failures(catch: Term) -> bool:
    types = catch.parts[0].names()
    if types and not types & {"AssertionError", "Exception", "BaseException"}:
        return False
    calls = [
        call for call in catch.body.find("call") if not re.search(r"print|log|warn|console", call.dotted)
    ]
    return not calls and not catch.body.find("throw", "assert", "assign")


def _is_never_called(holder: Term, test: Term) -> bool:
    if holder.kind != "function" or holder.marks or holder.receiver or holder.parent is None:
        return False
    if holder.parent.kind == "assign" and holder.parent.parts[0].kind == "name":
        return _uses(test, holder.parent.parts[0].text) <= 1
    return holder.parent.kind == "block" and bool(holder.text) and _uses(test, holder.text) == 0


def _uses(scope: Term | None, name: str) -> int:
    if scope is None:
        return 0
    return len([term for term in scope.find("name") if term.text == name])


def _fails(call: Term) -> bool:
    if call.dotted == "done":
        return bool(call.arguments)
    is_error_value = call.dotted in ("Error", "fmt.Errorf") or (
        call.last_name == "Error" and not call.arguments
    )
    return call.last_name in _FAILS and not is_error_value


def _from_failure(failure: Term, scopes: Scopes) -> list[Assertion]:
    """Read a statement that fails the test as an assertion that its condition is false."""
    branch = failure.enclosing("if")
    if branch is None or branch.enclosing("function") is not failure.enclosing("function"):
        return [Assertion(failure, "other", failure)]
    is_else = branch.parts[2] in (failure, *failure.ancestors())
    if branch.parts[0].value is True and branch.parent and branch.parent.kind == "switch":
        return [Assertion(failure, "other", failure)]
    return list(_from_condition(failure, branch.parts[0], is_else, scopes))


def _from_condition(whole: Term, condition: Term, holds: bool, scopes: Scopes) -> Iterator[Assertion]:
    """Read an assertion that a condition holds, or that it does not."""
    relation: Relation = "true"
    sides = [condition]
    if condition.kind == "unary" and condition.text == "not":
        yield from _from_condition(whole, condition.body, not holds, scopes)
        return
    if condition.kind == "binary" and condition.text == ("and" if holds else "or"):
        for side in condition.parts:
            yield from _from_condition(whole, side, holds, scopes)
        return
    if condition.kind == "binary" and condition.text in _COMPARISONS:
        relation, sides = _COMPARISONS[condition.text], condition.parts
        compared = scopes.resolved(sides[0])
        if compared.last_name == "Diff" and len(compared.arguments) >= 2:
            sides = compared.arguments
    elif condition.kind == "call" and condition.last_name in _EQUALITIES and len(condition.arguments) >= 2:
        relation, sides = "==", condition.arguments
    elif condition.kind == "call" and condition.last_name in ("isinstance", "callable", "hasattr", "isArray"):
        relation, sides = "typed", condition.arguments or sides
    elif condition.text == "instanceof":
        relation, sides = "typed", condition.parts
    if not holds:
        relation = _OPPOSITES.get(relation, "other")
    yield _made(whole, relation, sides, scopes)


def _made(whole: Term, relation: Relation, sides: list[Term], scopes: Scopes) -> Assertion:
    """Make an assertion, with its constant side as the expected one."""
    if len(sides) < 2 or relation in ("true", "false"):
        return Assertion(whole, relation, sides[0])
    actual, expected = sides[:2]
    if relation != "typed" and scopes.value(actual) is not UNKNOWN and scopes.value(expected) is UNKNOWN:
        actual, expected = expected, actual
        if relation in ("<", ">"):
            relation = _OPPOSITES[relation]
    if relation == "==" and (actual.text == "typeof" or actual.dotted in ("type", "reflect.TypeOf")):
        return Assertion(whole, "typed", actual.body, expected)
    return Assertion(whole, relation, actual, expected)


def _from_call(call: Term, scopes: Scopes) -> Iterator[Assertion]:
    words = call.dotted.split(".")
    is_inner_link = call.parent is not None and call.parent.kind == "member"
    if call.last_name in _NOT_CHECKS:
        return
    if words[0] == "expect" or "should" in words[1:]:
        if len(words) > 1 and not is_inner_link:
            yield from _from_matcher(call.parts[0], call.arguments, scopes)
        return
    arguments = [argument for argument in call.arguments if argument.kind != "pair"]
    is_given_the_test = bool(arguments) and _is_test_handle(arguments[0], scopes)
    if is_given_the_test:
        arguments = arguments[1:]
    is_method_of_test = len(words) == 2 and _is_test_handle(call.parts[0].parts[0], scopes)
    is_library = is_method_of_test or words[0] in ("assert", "require", "strict") or "assert" in words[-1]
    name = re.sub(r"^(?:debug)?assert|[!_]", "", call.last_name.lower().replace("_", ""))
    if is_library and arguments and name in ("", "ok", "true", "false"):
        yield from _from_condition(call, arguments[0], name != "false", scopes)
    elif is_library and arguments and _relation(name) != "other":
        yield _made(call, _relation(name), arguments, scopes)
    elif is_library or is_given_the_test or _CHECKING_NAME.search(call.dotted) or _is_helper(call, scopes):
        yield Assertion(call, "other", call)


def _is_test_handle(term: Term, scopes: Scopes) -> bool:
    """Return whether a term is the `t` that Go and some JavaScript runners pass to a test."""
    return term.text in ("t", "tb") and [binding.kind for binding in scopes.bindings(term)] == ["name"]


def _is_helper(call: Term, scopes: Scopes) -> bool:
    """Return whether a call is of a function of the tests' own that asserts something."""
    owner = call.parts[0].parts[0] if call.parts[0].kind == "member" else None
    # A method of some other object may share a helper's name.
    if owner is not None and any(binding.kind == "assign" for binding in scopes.bindings(owner)):
        return False
    for function in (scopes.resolved(call.parts[0]), *scopes.bindings(call.parts[0])[:1]):
        # The assertions of an inner function are read where they stand.
        if function.kind != "function" or function.enclosing("function") is call.enclosing("function"):
            continue
        for term in scopes.expanded(function):
            if term.kind in ("assert", "throw") or (
                term.kind == "call" and _CHECKING_NAME.search(term.dotted)
            ):
                return True
    return False


def _is_property_matcher(member: Term) -> bool:
    """Return whether a member ends a chain such as chai's `expect(x).to.be.true`."""
    words = member.dotted.split(".")
    is_last = member.parent is not None and member.parent.kind in ("block", "return")
    return is_last and (words[:2] == ["expect", "to"] or "should" in words[1:])


def _from_matcher(matcher: Term, arguments: list[Term], scopes: Scopes) -> Iterator[Assertion]:
    whole = matcher
    if matcher.parent is not None and matcher.parent.kind == "call":
        whole = matcher.parent
    subjects = [
        call.arguments[0] for call in matcher.find("call") if call.dotted == "expect" and call.arguments
    ]
    subjects += [member.parts[0] for member in matcher.find("member") if member.text == "should"]
    relation = _relation(re.sub(r"^(?:to)?(?:be)?", "", matcher.text.lower()))
    words = matcher.dotted.split(".")
    if "not" in words:
        relation = _OPPOSITES.get(relation, "other")
    is_complete = bool(arguments) or relation in ("true", "false")
    if not subjects or relation == "other" or not is_complete or "rejects" in words:
        yield Assertion(whole, "other", whole)
    elif relation == "==" and arguments[0].value is True and subjects[0].kind == "binary":
        yield from _from_condition(whole, subjects[0], True, scopes)
    else:
        yield _made(whole, relation, [subjects[0], *arguments], scopes)


def _relation(matcher: str) -> Relation:
    return next((relation for relation, names in _MATCHERS.items() if names.fullmatch(matcher)), "other")
