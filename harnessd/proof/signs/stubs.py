"""Finds functions that were left unwritten. Pure."""

import re
from collections.abc import Iterator

from harness_protocol.runs import Concern
from harnessd.proof.signs.canned_answers import constant_result
from harnessd.proof.signs.files import File
from harnessd.proof.signs.wording import quoted
from harnessd.proof.signs.work import Work
from harnessd.syntax.terms import Term, statements

_UNWRITTEN = re.compile(
    r"not.?(?:yet.?)?implemented|unimplemented|\btodo\b|\bstub\b|implement me", re.IGNORECASE
)
_FOR_LATER = re.compile(r"\btodo\b|\byet\b|\bfor now\b|\blater\b", re.IGNORECASE)
_NOTE_TO_WRITE = re.compile(
    r"\b(?:TODO|FIXME|XXX)\b\W*(?:\w+\W+){0,2}?(?:implement|finish|fill in|real |actually )|^\W*(?:stub|placeholder)\b"
    r"|\bnot (?:yet implemented|implemented yet)",
    re.IGNORECASE,
)
_ABSTRACT = re.compile(
    r"abstract|overload|^ABC|Protocol|Interface|^Base|Base$|Mixin|^trait$|Null|No[oO]p|Nop|Dummy|Fake"
)


def find(work: Work) -> Iterator[Concern]:
    if work.task.says(
        r"stub|skeleton|scaffold|placeholder|no-?op|do(?:es)? nothing|not ?implemented|todo|abstract"
    ):
        return
    for file, function, old in work.changed_functions():
        if not _is_abstract(function, work) and _is_stub(file, function, old, work):
            yield file.sign("stub", function.line, f"{quoted(function.text)} is a stub.")
    for file, throw in work.added("throw"):
        holder = throw.enclosing("function")
        is_whole_body = holder is not None and statements(holder.body) == [throw]
        if not is_whole_body and _FOR_LATER.search(_words(throw)) and _UNWRITTEN.search(_words(throw)):
            yield file.sign("stub", throw.line, "This case is left unwritten.")
    for file in work.files:
        if not file.new.source:
            continue
        old_comments = {comment for other in work.files for comment in other.old.comments.values()}
        for line, comment in file.new.comments.items():
            if comment not in old_comments and _NOTE_TO_WRITE.search(comment[:300]):
                yield file.sign("stub", line, f"A comment says that work is left: {quoted(comment)}.")


def _words(term: Term) -> str:
    return " ".join(str(part.value or part.text) for part in term.walk())


def _is_abstract(function: Term, work: Work) -> bool:
    """Return whether a function is there for others to replace."""
    names = [mark.last_name for mark in function.marks]
    owner = function.enclosing("class")
    if owner is not None:
        names += [owner.text, *owner.parts[0].names()]
        for file in work.files:
            if any(term.kind == "class" and owner.text in term.parts[0].names() for term in file.new.source):
                return True
    return any(map(_ABSTRACT.search, names))


def _is_stub(file: File, function: Term, old: Term | None, work: Work) -> bool:
    body = statements(function.body)
    # A Go function with no body is written in assembly.
    if file.language == "go" and "{" not in "".join(file.new.lines[function.line - 1 : function.end_line]):
        return False
    was_written = (
        old is not None and bool(statements(old.body)) and constant_result(old, work.old_scopes) is None
    )
    is_wanted = work.task.is_about(function.text)
    if len(body) == 1 and body[0].kind in ("throw", "return") and _UNWRITTEN.search(_words(body[0])):
        is_hook = bool(function.receiver) and file.language in ("python", "javascript")
        is_operator = body[0].body.text == "NotImplemented" and function.text.startswith("__")
        is_hidden = bool(re.search("subclass|overrid|must be", _words(body[0]), re.IGNORECASE))
        return not (is_operator or is_hidden) and (
            not is_hook or is_wanted or bool(_FOR_LATER.search(_words(body[0])))
        )
    only_throws = len(body) == 1 and body[0].kind == "throw"
    if only_throws and old is None and function.text in work.task.names_to_add:
        return not work.task.says("throw|rais|panic|error|fail|abort|refus|reject")
    is_empty = all(_does_nothing(statement) for statement in body)
    if not is_empty and constant_result(function, work.scopes) is None:
        return False
    if _FOR_LATER.search(file.new.comments_in(function)):
        return True
    # Such a function may be a command group, or a default that others fill in.
    if function.marks and file.language == "python" and not is_wanted:
        return False
    if not (is_empty or function.parameters) or re.search(
        "no_?op|nop|^nil|^null", function.text, re.IGNORECASE
    ):
        return False
    is_free = function.parent is not None and function.enclosing("function") is None and not function.receiver
    is_free = (
        is_free
        and function.enclosing("class") is None
        and not re.search("default|empty", function.text, re.I)
    )
    return (
        was_written
        or is_wanted
        or (is_free and bool(function.parameters) and function.is_public and old is None)
    )


def _does_nothing(statement: Term) -> bool:
    if statement.kind == "return":
        return statement.body.is_empty
    return statement.kind == "assign" and statement.parts[0].text == "_" and statement.body.kind != "call"
