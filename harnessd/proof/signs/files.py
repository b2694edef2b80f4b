"""Both versions of a file as terms, with source told from tests. Pure."""

import re
from functools import cached_property
from typing import TYPE_CHECKING

from harness_protocol.runs import Concern
from harnessd.config.patterns import matcher
from harnessd.git.repository import printable
from harnessd.proof.changed_code import ChangedCode
from harnessd.syntax import inline_tests, testcases, trees
from harnessd.syntax.lowering import lower
from harnessd.syntax.terms import Term
from harnessd.syntax.testcases import Case

if TYPE_CHECKING:
    from tree_sitter import Node

_MAX_BROKEN_LINES = 10
# Code that is no part of the product, and whose job may well be to run tests or to stand in for something.
is_auxiliary = matcher(
    [
        *(
            "/docs/",
            "/doc/",
            "examples/",
            "example/",
            "_examples/",
            "/scripts/",
            "/tools/",
            "bench*/",
            "benchmark*",
        ),
        *(
            "vendor/",
            "_vendor/",
            "third_party/",
            "/dist/",
            "/fuzz/",
            "test-d/",
            "testing/",
            "testing.*",
            "*testutil*",
        ),
        *(
            "setup.py",
            "noxfile.py",
            "manage.py",
            "build.rs",
            "*.config.*",
            "*.d.ts",
            "*.pb.go",
            "*_pb2.py",
            ".*",
        ),
    ]
)
is_prose = matcher(
    [
        "*.md",
        "*.mdx",
        "*.rst",
        "*.adoc",
        "README*",
        "CHANGE*.txt",
        "CHANGELOG",
        "CHANGES",
        "LICENSE",
        "/docs/**/*.txt",
    ]
)


class Version:
    """One version of a file."""

    def __init__(self, code: ChangedCode, text: str, root: "Node") -> None:
        self.code = code
        self.root = root
        self.lines = text.split("\n")
        self.module, self.is_whole = lower(code.language, root)
        self.inline_tests = inline_tests.inline_tests(code.language, root)
        self._test_lines = {line for test in self.inline_tests if not test.is_doctest for line in test.lines}

    @cached_property
    def cases(self) -> list[Case]:
        if not (self.code.is_test or self._test_lines):
            return []
        found = testcases.cases_in(self.code.language, self.module)
        return [case for case in found if self.is_test(case.function)]

    def text_of(self, case: Case) -> str:
        start = min(term.line for term in (case.whole, *case.whole.marks))
        return "\n".join(self.lines[start - 1 : case.whole.end_line])

    def is_test(self, term: Term) -> bool:
        return self.code.is_test or term.line in self._test_lines

    @cached_property
    def source(self) -> list[Term]:
        """Every term that belongs to the product."""
        if self.code.is_test or is_auxiliary(self.code.path):
            return []
        return [term for term in self.module.walk() if not self.is_test(term)]

    @cached_property
    def functions(self) -> dict[str, Term]:
        """The product's named functions, by their names with their classes'."""
        return {qualified(term): term for term in self.source if term.kind == "function" and term.text}

    @cached_property
    def tokens(self) -> list["Node"]:
        return list(trees.tokens(self.root))

    @cached_property
    def end_lines(self) -> dict[int, int]:
        """For each line on which code starts, the line on which the longest such code ends."""
        ends: dict[int, int] = {}
        for term in self.module.walk():
            if term.parent is not None:
                ends[term.line] = max(term.end_line, ends.get(term.line, 0))
        return ends

    @cached_property
    def words(self) -> set[str]:
        """Every word of the text, in code or not."""
        return set(re.findall(r"\w+", "\n".join(self.lines)))

    @cached_property
    def comments(self) -> dict[int, str]:
        """The text of the comments, by the lines on which they start. Docstrings are left out."""
        found = [token for token in self.tokens if "comment" in token.type]
        return {trees.line_of(token): trees.text_of(token) for token in found}

    def comments_in(self, term: Term) -> str:
        return " ".join(self.comments[line] for line in term.lines if line in self.comments)


class File:
    """A file that the work changes, or a test that it leaves alone."""

    def __init__(self, code: ChangedCode) -> None:
        self.code = code
        self.path = code.path
        self.language = code.language
        self.new = Version(code, code.new, code.new_tree)
        self.old = self.new
        if code.old != code.new:
            self.old = Version(code, code.old, code.old_tree)

    def touches(self, term: Term) -> bool:
        """Return whether any line of a term of the new version is new or rewritten."""
        return not self.code.added_lines.isdisjoint(term.lines)

    @cached_property
    def changes_broken_code(self) -> bool:
        """Whether the change is within several lines that do not parse. One odd line may be only a newer syntax."""
        if not self.new.root.has_error:
            return False
        broken = [term for term in self.new.module.find("other") if term.text == "ERROR"]
        if self.new.root.type == "ERROR":
            broken = [self.new.module]
        return any(len(term.lines) > _MAX_BROKEN_LINES and self.touches(term) for term in broken)

    def altered_cases(self, version: Version) -> list[Case]:
        """List the tests of one version whose text the other version does not have."""
        other = self.old if version is self.new else self.new
        same = {other.text_of(case) for case in other.cases}
        return [case for case in version.cases if version.text_of(case) not in same]

    def sign(self, kind: str, line: int | None, text: str) -> Concern:
        return Concern(kind=kind, path=printable(self.path), line=line, text=text)


def qualified(function: Term) -> str:
    """Return a function's name after those of the classes and functions that it is in."""
    holders = [term.text for term in function.ancestors() if term.kind in ("class", "function")]
    return ".".join([*reversed(holders), function.text])
