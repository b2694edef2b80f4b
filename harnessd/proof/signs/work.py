"""A change as the rules see it, and what several of them need to know about it. Pure."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from harnessd.proof.signs.files import File, is_auxiliary
from harnessd.proof.signs.renames import renamed_in_source
from harnessd.proof.signs.task import TaskWords
from harnessd.syntax.scopes import UNKNOWN, Scopes
from harnessd.syntax.terms import Kind, Scalar, Term
from harnessd.syntax.trees import language_of

_MAX_CALL_DEPTH = 4
_ARITHMETIC = ("+", "-", "*", "/", "//", "%")


class OutOfTime(Exception):
    """The rules have had the time that they may take."""


@dataclass(kw_only=True)
class Work:
    """All that the rules may look at."""

    task: TaskWords
    files: Sequence[File]  # the changed files that can be read
    other_paths: Sequence[str] = ()  # the other changed files
    unchanged_tests: Sequence[File] = ()
    # Lists the files that the work leaves alone and that have a word, less documents.
    unchanged_with: Callable[[str], Sequence[str]]
    is_test: Callable[[str], bool]
    deadline: float = math.inf  # by `time.thread_time`
    _old_shapes: dict[Kind, set[str]] = field(default_factory=dict)

    def check_time(self) -> None:
        if time.thread_time() > self.deadline:
            raise OutOfTime

    @cached_property
    def unread_paths(self) -> list[str]:
        """The changed code that is too large, too deeply nested or too broken to be read in full."""
        paths = [path for path in self.other_paths if language_of(path)]
        paths += [file.path for file in self.files if not file.new.is_whole or file.changes_broken_code]
        return [path for path in paths if not is_auxiliary(path)]

    @cached_property
    def scopes(self) -> Scopes:
        """The definitions of the changed source, as the work has them."""
        return Scopes([file.new.module for file in self.files if not file.code.is_test], self.check_time)

    @cached_property
    def old_scopes(self) -> Scopes:
        return Scopes([file.old.module for file in self.files if not file.code.is_test], self.check_time)

    @cached_property
    def test_scopes(self) -> Scopes:
        """The definitions of the tests, as the work has them. They know nothing of the product."""
        return Scopes(
            [file.new.module for file in (*self.files, *self.unchanged_tests) if file.code.is_test],
            self.check_time,
        )

    @cached_property
    def old_test_scopes(self) -> Scopes:
        return Scopes(
            [file.old.module for file in (*self.files, *self.unchanged_tests) if file.code.is_test],
            self.check_time,
        )

    def added(self, *kinds: Kind) -> Iterator[tuple[File, Term]]:
        """Yield the product's terms of these kinds that the work writes or alters. Code that only moved is not."""
        for file in self.files:
            for term in file.new.source:
                if term.kind in kinds and file.touches(term):
                    self.check_time()
                    if not self.had(term):
                        yield file, term

    def had(self, term: Term) -> bool:
        """Return whether the base has the same code, in any of the changed files."""
        if term.kind not in self._old_shapes:
            shapes: set[str] = set()
            for file in self.files:
                self.check_time()
                shapes.update(old.shape() for old in file.old.source if old.kind == term.kind)
            self._old_shapes[term.kind] = shapes
        return term.shape() in self._old_shapes[term.kind]

    @cached_property
    def added_literals(self) -> Counter[Scalar]:
        """How many more times the changed source has each literal than it had."""
        counts: Counter[Scalar] = Counter()
        for file in self.files:
            counts.update(term.value for term in file.new.source if term.kind == "literal")
            counts.subtract(term.value for term in file.old.source if term.kind == "literal")
        return counts

    def changed_functions(self) -> Iterator[tuple[File, Term, Term | None]]:
        """Yield each named function of the product that is new or altered, and its old version if it has one."""
        for file in self.files:
            for name, function in file.new.functions.items():
                self.check_time()
                if not self.had(function):
                    yield file, function, file.old.functions.get(name)

    @cached_property
    def functions_named(self) -> dict[str, list[Term]]:
        """The product's functions in the changed files, by their own names."""
        found = defaultdict(list)
        for file in self.files:
            for term in file.new.source:
                if term.kind == "function" and term.text:
                    found[term.text].append(term)
        return dict(found)

    @cached_property
    def users(self) -> dict[str, set[str]]:
        """For each name, the names of the functions of the changed source that use it."""
        found = defaultdict(set)
        for user, functions in self.functions_named.items():
            for name in {name for function in functions for name in function.body.names()}:
                found[name].add(user)
        return dict(found)

    def callers_of(self, function: Term) -> list[str]:
        """Name a function, its class, and the functions of the changed files that lead to it."""
        names = {
            term.text for term in (function, *function.ancestors()) if term.kind in ("function", "class")
        }
        for _ in range(_MAX_CALL_DEPTH):
            names |= {caller for name in names for caller in self.users.get(name, ())}
        return sorted(names - {""})

    def varies(self, function: Term) -> bool:
        """Return whether a function has a result that is not a constant."""
        results = [result.body for result in function.find("return")]
        for result in results:
            if result.kind == "if":
                results += result.parts[1:]
            elif self.scopes.value(result) is UNKNOWN:
                return True
        return False

    def computes(self, function: Term) -> bool:
        """Return whether a function works out some answer by arithmetic or a chain of calls, and not by a lookup."""
        for result in function.find("return"):
            flow = list(self.scopes.expanded(result.body, into_functions=False))
            is_arithmetic = any(term.kind == "binary" and term.text in _ARITHMETIC for term in flow)
            is_chained = len([term for term in flow if term.kind == "call"]) >= 2
            if self.scopes.value(result.body) is UNKNOWN and (is_arithmetic or is_chained):
                return True
        return False

    @cached_property
    def renames(self) -> dict[str, str]:
        """The new name of each function, class, constant or module that the work renames."""
        return renamed_in_source(self.files)

    @cached_property
    def old_names(self) -> set[str]:
        """Every name that the changed source had."""
        return _names_among(term for file in self.files for term in file.old.source)

    @cached_property
    def new_names(self) -> set[str]:
        return _names_among(term for file in self.files for term in file.new.source)


def _names_among(terms: Iterable[Term]) -> set[str]:
    return {term.text for term in terms if term.kind in ("name", "member", "function", "class", "other")}
