"""Reads the text of doctests, in Python and Rust."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from harnessd.syntax.inline_tests import InlineTest
from harnessd.syntax.trees import Language


class Doctest(NamedTuple):
    """One example of a docstring, or one fenced block of a doc comment."""

    line: int
    as_test: str  # a function of the same language that asserts the same
    is_run: bool


def doctests_in(language: Language, lines: Sequence[str], tests: Sequence[InlineTest]) -> Iterator[Doctest]:
    for test in tests:
        if test.is_doctest:
            text = [line.strip() for line in lines[test.lines.start - 1 : test.lines.stop - 1]]
            if language == "rust":
                yield _rust(test.lines.start, text)
            else:
                yield _python(test.lines.start, text)


def _rust(line: int, text: list[str]) -> Doctest:
    code = "\n".join(re.sub(r"^//[/!]\s*(?:# )?", "", comment) for comment in text[1:-1])
    return Doctest(
        line,
        f"fn doctest() {{\n{code}\n}}",
        not re.search("ignore|no_run|should_panic|compile_fail", text[0]),
    )


def _python(line: int, text: list[str]) -> Doctest:
    prompted = [row for row in text if row.startswith((">>>", "... "))]
    code = " ".join(re.sub(r"\s#.*", "", row[3:]).strip() for row in prompted)
    output = " ".join(row for row in text if row not in prompted).removesuffix('"""').removesuffix("'''")
    statement = code
    if output:
        # An output that is no literal, such as a traceback or a printed word, is compared as text.
        is_literal = re.fullmatch(r"-?[\d.]+|True|False|'[^']*'|\"[^\"]*\"|[\[({][^<>]*[\])}]", output)
        statement = f"assert ({code}) == {output if is_literal else repr(output)}"
    return Doctest(
        line, f"def doctest():\n    {statement}\n", not re.search(r"doctest:.*\+SKIP", " ".join(prompted))
    )
