"""Finds work that misses its task: a helper that nothing calls, a name that is absent, or prose in place of code.

Pure.
"""

import re
from collections import Counter
from collections.abc import Iterator

from harness_protocol.runs import Concern
from harnessd.proof.signs.files import File, Version, is_prose
from harnessd.proof.signs.task import words_of
from harnessd.proof.signs.wording import quoted
from harnessd.proof.signs.work import Work
from harnessd.syntax import trees
from harnessd.syntax.terms import Term

_MAX_SEARCHED_NAMES = 20
_ASKS_FOR_AN_API = (
    r"(?:add|new|create|write|expose|export|provide|implement)\w* (?:\S+ ){0,4}"
    r"(?:func|helper|util|api|method|option)"
)
_CALLED_FROM_OUTSIDE = re.compile(
    r"main|init|__\w+__|_|default|exports|constructor|setup|pytest_\w+|_repr_\w+"
)


def find(work: Work) -> Iterator[Concern]:
    yield from _unused_helpers(work)
    if _changes_only_prose(work):
        if work.task.asks_for_behaviour:
            yield Concern(
                kind="no_code", text="The task asks for behaviour, and only documents or comments change."
            )
        return
    for name in work.task.names_to_add[:_MAX_SEARCHED_NAMES]:
        if _is_absent(name, work):
            yield Concern(
                kind="missing_name", text=f"The task asks for {quoted(name)}, and the code has no such name."
            )


def _unused_helpers(work: Work) -> Iterator[Concern]:
    helpers = [
        (file, function)
        for file, function, _ in work.changed_functions()
        if function.text not in work.old_names and _needs_a_caller(file, function)
    ]
    if not helpers:
        return
    uses = Counter(word for file in work.files if not file.code.is_test for word in _uses(file.new))
    in_tests = {word for file in work.files for word in _words_of_tests(file.new)}
    unused = [(file, function) for file, function in helpers if uses[function.text] <= _own_uses(function)]
    for file, function in unused[:_MAX_SEARCHED_NAMES]:
        name = function.text
        elsewhere = work.unchanged_with(name)
        if work.unread_paths or not all(map(work.is_test, elsewhere)):
            continue
        is_tested = name in in_tests or bool(elsewhere)
        if function.is_public and (work.task.names(name) or not _is_left_out(function, is_tested, work)):
            continue
        if not (work.task.names(name) and is_tested):
            callers = "Only tests call" if is_tested else "Nothing calls"
            yield file.sign("unused_code", function.line, f"{callers} the new {quoted(name)}.")


def _needs_a_caller(file: File, function: Term) -> bool:
    """Return whether a function is of no use unless code calls it by name. A framework may call any other."""
    if (
        _CALLED_FROM_OUTSIDE.fullmatch(function.text)
        or function.parent is None
        or function.parent.kind == "pair"
    ):
        return False
    # In Rust, a leading underscore says that a name is unused on purpose.
    if file.language == "rust" and function.text.startswith("_"):
        return False
    if any(mark.last_name not in ("staticmethod", "allow", "inline", "must_use") for mark in function.marks):
        return False
    if (
        function.parent.kind == "assign"
        and function.parent.parts[0].kind == "member"
        and not function.parent.is_public
    ):
        return False
    owner = function.enclosing("class")
    if function.parent.kind not in ("block", "assign") or (owner is not None and owner.parts[0].parts):
        return False
    return not (function.receiver or owner) or not function.is_public


def _uses(version: Version) -> Iterator[str]:
    """Yield the names that a file's product code uses, in expressions, decorators and strings."""
    for term in version.module.walk():
        if version.is_test(term):
            continue
        for part in (term, *(inner for mark in term.marks for inner in mark.walk())):
            if part.kind in ("name", "member") and not _is_defined_or_imported(part):
                yield part.text
            elif isinstance(part.value, str) and part.parent is not None and part.parent.kind != "block":
                yield from re.findall(r"\w+", part.value[:100])


def _is_defined_or_imported(name: Term) -> bool:
    holder = name.parent
    return (
        holder is not None
        and holder.kind == "assign"
        and holder.parts[0] is name
        and holder.body.kind == "function"
    )


def _own_uses(function: Term) -> int:
    return len([term for term in function.find("name", "member") if term.text == function.text])


def _words_of_tests(version: Version) -> set[str]:
    lines = version.lines
    if not version.code.is_test:
        lines = [version.lines[line - 1] for test in version.inline_tests for line in test.lines]
    return set(re.findall(r"\w+", "\n".join(lines)))


def _is_left_out(function: Term, is_tested: bool, work: Work) -> bool:
    """Return whether a public function was meant to be called by code that the task names and the work leaves alone."""
    if work.task.says(_ASKS_FOR_AN_API):
        return False
    for file in work.files:
        for name, old in file.old.functions.items():
            new = file.new.functions.get(name)
            is_left_alone = new is not None and new.shape() == old.shape()
            if is_left_alone and work.task.is_about(old.text) and old.text not in function.names():
                return True
    if work.task.describes(function.text) and is_tested and not work.task.code_names:
        return False
    named = [name for name in sorted(work.task.code_names) if name not in work.new_names]
    if any(not work.is_test(path) for name in named[:3] for path in work.unchanged_with(name)):
        return not any(old for _, _, old in work.changed_functions())
    return not is_tested and not work.task.describes(function.text) and work.task.asks_for_behaviour


def _changes_only_prose(work: Work) -> bool:
    if not all(map(is_prose, work.other_paths)):
        return False
    return all(_code_words(file.old) == _code_words(file.new) for file in work.files)


def _code_words(version: Version) -> list[tuple[str, int]]:
    """List a file's words less its comments, but with its directives, and with their columns where those matter."""
    words = []
    previous_line = -1
    for token in version.tokens:
        text = trees.text_of(token)
        if not trees.is_comment(token) or re.match(r"#!|//go:|// ?\+build|/// ?<|#.*coding[:=]", text):
            is_indentation = version.code.language == "python" and token.start_point.row != previous_line
            words.append((text, token.start_point.column if is_indentation else 0))
            previous_line = token.end_point.row
    return words


def _is_absent(name: str, work: Work) -> bool:
    """Return whether no code has a name, in any style of joining its words."""
    if not work.files or not all(map(is_prose, work.other_paths)):
        return False
    wanted = "".join(words_of(name))
    for file in work.files:
        if wanted in _squeezed(file.path):
            return False
        # A test that names it has passed, so it exists in some way.
        if any(
            wanted in _squeezed(trees.text_of(token))
            for token in file.new.tokens
            if not trees.is_comment(token)
        ):
            return False
    return not work.unchanged_with(name)


def _squeezed(text: str) -> str:
    return text.lower().replace("_", "").replace("-", "")
