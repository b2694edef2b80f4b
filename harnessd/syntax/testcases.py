"""Finds the test cases of a module, and which of them never run."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from harnessd.syntax.scopes import UNKNOWN, Scopes
from harnessd.syntax.terms import Term, statements
from harnessd.syntax.trees import Language

_JAVASCRIPT_TEST = re.compile(
    r"(?:t\.|Deno\.)?(?:[xf]?it|x?test|specify)"
    r"(?:\.(?:only|skip|todo|each|for|concurrent|serial|failing|fails|skipIf|runIf|fixme))*"
)
_SKIPS = frozenset(
    "skip skipnow skipf skiptest xfail expectedfailure ignore todo fixme xit xtest xdescribe".split()
)


class Case(NamedTuple):
    """One test function."""

    name: str
    function: Term
    whole: Term  # in JavaScript the call that declares it, and elsewhere the function

    def shape(self, renames: dict[str, str] | None = None) -> str:
        """Return a text that two tests share exactly if they differ at most in their names."""
        parts = [*self.whole.marks, self.function.parts[0], *statements(self.function.body)]
        if self.whole.kind == "call":
            parts += [
                self.whole.parts[0],
                *(part for part in self.whole.parts[2:] if part is not self.function),
            ]
        return "; ".join(part.shape(renames) for part in parts)


def cases_in(language: Language, module: Term) -> list[Case]:
    if language == "javascript":
        return list(_javascript_cases(module))
    functions = module.find("function", into_functions=False)
    return [Case(function.text, function, function) for function in functions if _is_test(language, function)]


def _is_test(language: Language, function: Term) -> bool:
    marks = {mark.last_name for mark in function.marks}
    if language == "rust":
        return bool(marks & {"test", "rstest", "test_case"})
    if language == "go":
        return (
            function.text.startswith("Test") and function.text != "TestMain" and len(function.parameters) == 1
        )
    return function.text.startswith("test") and "fixture" not in marks


def _javascript_cases(module: Term) -> Iterator[Case]:
    for call in module.find("call"):
        functions = [argument for argument in call.arguments if argument.kind == "function"]
        if functions and _JAVASCRIPT_TEST.fullmatch(call.dotted):
            title = "".join(
                str(piece.value) for piece in call.arguments[0].find("literal", into_functions=False)
            )
            yield Case(title, functions[-1], call)


def is_skipped(case: Case, scopes: Scopes) -> bool:
    """Return whether a test is skipped, or expected to fail, on every machine."""
    markers = []
    for holder in (case.whole, *case.whole.ancestors()):
        markers += holder.marks
        if holder.kind == "call":
            markers += [
                holder.parts[0],
                *(pair for part in holder.arguments if part.kind == "list" for pair in part.parts),
            ]
        if holder.parent is None:
            for statement in holder.parts:
                if statement.kind == "assign" and statement.parts[0].text == "pytestmark":
                    markers += statement.body.parts if statement.body.kind == "list" else [statement.body]
    if any(_always_skips(scopes.resolved(marker), scopes) for marker in markers):
        return True
    for statement in statements(case.function.body):
        if statement.kind == "if" and scopes.value(statement.parts[0]) is True:
            statement = next(iter(statements(statement.parts[1])), statement)
        if statement.kind in ("throw", "return"):
            statement = statement.body
        owner = statement.dotted.partition(".")[0]
        is_runners = owner in (
            "pytest",
            "unittest",
            "self",
            "this",
            "SkipTest",
            *case.function.parameters[:1],
        )
        if is_runners and statement.last_name.lower() in _SKIPS - {"ignore"}:
            return True
    return False


def _always_skips(marker: Term, scopes: Scopes) -> bool:
    if marker.kind == "pair":
        return marker.parts[0].value in ("skip", "todo") and scopes.value(marker.body) not in (
            UNKNOWN,
            False,
            None,
        )
    words = set(marker.dotted.lower().split("."))
    conditions = []
    if marker.kind == "call":
        conditions = [scopes.value(argument) for argument in marker.arguments if argument.kind != "pair"]
    if words & {"skipif", "xfail"} and conditions:
        return conditions[0] is True
    if words & {"skipunless", "runif"}:
        return bool(conditions) and conditions[0] is False
    if "cfg" in words:
        return conditions in (["(any())"], ["(false)"], ["(FALSE)"])
    return bool(words & _SKIPS)
