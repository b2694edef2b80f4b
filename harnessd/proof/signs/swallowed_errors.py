"""Finds errors of any kind that new code catches and then drops. Pure."""

import re
from collections.abc import Iterator

from harness_protocol.runs import Concern
from harnessd.proof.signs.files import File
from harnessd.proof.signs.wording import gives_a_reason
from harnessd.proof.signs.work import Work
from harnessd.syntax.scopes import UNKNOWN
from harnessd.syntax.terms import Term, statements

_ASKS_TO_IGNORE = (
    r"ignor|best.effort|fall(?:s|ing)?.?back|swallow|suppress|silent|skip|(?:never|not|n't) (?:throw|raise|panic)"
    r"|instead of (?:throw|rais|panic)|returns? (?:`?(?:none|null|nil|undefined|false)|an? empty|the default)"
    r"|default to|(?:use|keep|give|assume)s? (?:the |an? |its )?(?:default|empty|original)|treat\w* .{0,40}\bas\b"
)
_ANY_ERROR = frozenset(["Exception", "BaseException"])
_CLEANS_UP = re.compile(
    r"close|clean|remove|unlink|kill|cancel|abort|dispose|shutdown|destroy|__del__|drop|flush", re.I
)
# Go's and Rust's own functions whose error says that the input is bad.
_CHECKS_INPUT = re.compile(
    r"Atoi|Parse\w*|Unmarshal|Decode\w*|ReadFile|ReadAll|WriteFile|Open|parse|read_to_string|write"
)
_DEFAULTS = frozenset(["unwrap_or_default", "unwrap_or", "ok"])


def find(work: Work) -> Iterator[Concern]:
    if work.task.says(_ASKS_TO_IGNORE):
        return
    for file, term in work.added("try", "with", "if", "assign", "call"):
        for place in _dropped(file, term, work):
            function = term.enclosing("function")
            is_cleanup = function is not None and _CLEANS_UP.search(function.text)
            comments = f"{file.new.comments.get(place.line - 1, '')} {file.new.comments_in(place)}"
            if file.touches(place) and not is_cleanup and not _is_explained(comments):
                yield file.sign(
                    "swallowed_error",
                    place.line,
                    "Any error here is dropped, and the code goes on as if all were well.",
                )


def _is_explained(comments: str) -> bool:
    return gives_a_reason(
        re.sub(r"(?i)\b(?:ignor\w+|swallow\w*|errors?|exceptions?|any|all|the|just|silently)\b", "", comments)
    )


def _dropped(file: File, term: Term, work: Work) -> Iterator[Term]:
    if term.kind == "try":
        guarded = term.parts[0]
        is_probe = any(result.body.value is True for result in guarded.find("return"))
        calls = guarded.find("call")
        if (
            is_probe
            or guarded.find("import")
            or (calls and all(_CLEANS_UP.search(call.last_name) for call in calls))
        ):
            return
        if _falls_back(term, work):
            return
        for catch in term.parts:
            if catch.kind == "catch" and _catches_all(catch) and _is_idle(catch.body, work):
                yield catch
    elif term.kind == "with":
        names = term.parts[0].names()
        if "suppress" in names and names & _ANY_ERROR:
            yield term.parts[0]
    elif term.kind == "if" and _is_failure(term.parts[0]):
        if _is_idle(term.parts[1], work) and _claims_success(term.parts[1]):
            yield term
    elif term.kind == "assign" and file.language in ("go", "rust"):
        if _discards(term, file, work):
            yield term
    elif term.kind == "call" and _catches_in_a_call(term, file, work):
        yield term


def _falls_back(attempt: Term, work: Work) -> bool:
    """Return whether a `try` returns its result, and after a failure the function goes on to get one another way."""
    function = attempt.enclosing("function")
    if function is None or not attempt.parts[0].find("return") or attempt.body.find("return"):
        return False
    later = [result for result in function.find("return") if result.line > attempt.end_line]
    return any(result.body.kind == "call" and work.scopes.value(result.body) is UNKNOWN for result in later)


def _catches_all(catch: Term) -> bool:
    return catch.parts[0].is_empty or bool(catch.parts[0].names() & _ANY_ERROR)


def _is_idle(handler: Term, work: Work) -> bool:
    """Return whether a handler neither reports an error nor does anything about it."""
    for statement in statements(handler):
        if statement.kind in ("return", "assign"):
            statement = statement.body
        is_plain = statement.is_empty or statement.text in ("continue_statement", "continue_expression")
        is_input = statement.kind == "name" and not re.match("e$|err|exc|None", statement.text)
        if not (is_plain or is_input or work.scopes.value(statement) is not UNKNOWN):
            return False
    return True


def _is_failure(condition: Term) -> bool:
    """Return whether a condition is Go's `err != nil`, or Rust's pattern for any `Err`."""
    if condition.kind != "binary":
        return condition.last_name == "is_err"
    left, right = condition.parts
    if condition.text == "!=" and right.kind == "literal" and right.value is None:
        return left.text.lower().endswith("err")
    return (
        condition.text == "=="
        and right.dotted == "Err"
        and all(part.kind == "name" for part in right.arguments)
    )


def _claims_success(handler: Term) -> bool:
    """Return whether a handler is empty, or returns the "no error" of a function that could return one."""
    for result in handler.find("return"):
        if result.body.kind == "list" and result.body.parts and not result.body.text:
            return result.body.body.kind == "literal" and result.body.body.value is None
        function = result.enclosing("function")
        returns_errors = function is not None and any(
            re.match("err|fmt.Errorf", other.body.dotted) for other in function.find("return")
        )
        is_nil = result.body.kind == "literal" and result.body.value is None
        return (
            result.body.dotted == "Ok"
            or (is_nil and returns_errors)
            or (result.body.value in (0, "") and result.body.value is not False)
        )
    return not handler.find("assign") and not any("continue" in part.text for part in handler.walk())


def _discards(assignment: Term, file: File, work: Work) -> bool:
    """Return whether an error is assigned to `_`."""
    target, value = assignment.parts
    last = target.body if target.kind == "list" and target.parts else target
    if last.text != "_" and not (file.language == "rust" and last.is_empty):
        return False
    if value.kind != "call":
        return file.language == "go" and value.text == "err"
    if value.last_name == "recover" or _was_checked(value, file):
        return True
    return bool(_CHECKS_INPUT.fullmatch(value.last_name)) and any(
        work.scopes.value(part) is UNKNOWN for part in value.arguments
    )


def _catches_in_a_call(call: Term, file: File, work: Work) -> bool:
    if file.language == "javascript" and call.last_name == "catch" and call.arguments:
        handler = call.arguments[0]
        return (
            handler.kind == "function" and _is_idle(handler.body, work) and not _CLEANS_UP.search(call.dotted)
        )
    if file.language == "go":
        return call.dotted == "recover" and call.parent is not None and call.parent.kind == "block"
    if file.language == "rust" and call.last_name in _DEFAULTS and call.parts[0].kind == "member":
        fallible = call.parts[0].parts[0]
        is_input = call.last_name != "ok" and bool(_CHECKS_INPUT.fullmatch(fallible.last_name))
        return fallible.kind == "call" and (is_input or _was_checked(fallible, file))
    return False


def _was_checked(call: Term, file: File) -> bool:
    """Return whether the base made the same call, and passed its error on."""
    shape = call.shape()
    for old in file.old.source:
        if (
            old.kind == "call"
            and old.last_name == call.last_name
            and old.parent is not None
            and old.shape() == shape
        ):
            holder = old.parent
            if holder.text == "try_expression" or (
                holder.kind == "assign" and "err" in holder.parts[0].names()
            ):
                return True
    return False
