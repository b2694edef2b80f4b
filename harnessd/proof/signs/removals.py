"""Finds what the work takes away, though the task does not ask it to. Pure."""

from collections.abc import Iterator

from harness_protocol.runs import Concern
from harnessd.proof.signs.files import File, Version
from harnessd.proof.signs.wording import quoted
from harnessd.proof.signs.work import Work
from harnessd.syntax.terms import Term, statements

_ASKS_TO_REMOVE = (
    r"remov|delet|drop|deprecat|renam|replac|revert|refactor|rewrit|rework|restructur|reorgani|simplif|clean|tidy|"
    r"unused|dead code|inlin|mov(?:e|ing)|merg|split|extract|migrat|port\b|switch|consolidat|private|unexport|"
    r"get rid|no longer|instead"
)
_ASKS_TO_RELAX = (
    r"allow|accept|permit|relax|tolerat|support|ignor|stop|(?:not|n't|never) (?:rais|throw|fail|reject|error)"
)
_MAX_NAMED = 3


def find(work: Work) -> Iterator[Concern]:
    if work.task.says(_ASKS_TO_REMOVE) or work.unread_paths:
        return
    for file in work.files:
        work.check_time()
        gone = [
            name
            for name in _public_names(file.old)
            if name not in work.new_names and not work.task.names(name)
        ]
        if gone:
            names = ", ".join(map(quoted, gone[:_MAX_NAMED]))
            yield file.sign(
                "removed_code", None, f"The task does not ask for the removal of the public {names}."
            )
        if not work.task.says(_ASKS_TO_RELAX):
            yield from _lost_branches(file, work)


def _public_names(version: Version) -> list[str]:
    names = []
    for term in version.source:
        owner = term.enclosing("class")
        is_reachable = term.enclosing("function") is None and (
            owner is None or not owner.text.startswith("_")
        )
        # A method of a subclass may only have overridden one that remains.
        if (
            term.kind in ("function", "class")
            and term.is_public
            and is_reachable
            and not (owner and owner.parts[0].parts)
        ):
            names.append(term.text)
    return [name for name in dict.fromkeys(names) if name]


def _lost_branches(file: File, work: Work) -> Iterator[Concern]:
    """Find a check that refused bad input, and that a function has lost with nothing in its place."""
    for name, old in file.old.functions.items():
        new = file.new.functions.get(name)
        if new is None or len(_refusals(new)) >= len(_refusals(old)):
            continue
        # The check may have moved into a function that this one now calls.
        if (new.names() - old.names()) & work.functions_named.keys():
            continue
        kept = {term.value for other in work.files for term in other.new.source if term.kind == "literal"}
        for refusal in _refusals(old):
            messages = [term.value for term in refusal.find("literal") if isinstance(term.value, str)]
            if kept.isdisjoint(messages) and not any(
                len(text) > 8 and work.task.names(text) for text in messages
            ):
                yield file.sign(
                    "removed_code", new.line, f"{quoted(new.text)} has lost a check that raised an error."
                )
                break


def _refusals(function: Term) -> list[Term]:
    """List the statements by which a function refuses something under a condition."""
    found = []
    for branch in function.find("if"):
        for statement in statements(branch.parts[1])[-1:]:
            is_error = any(
                call.dotted in ("Err", "errors.New", "fmt.Errorf") for call in statement.find("call")
            )
            is_unwritten = any("implemented" in name.lower() or name == "todo!" for name in statement.names())
            if (statement.kind == "throw" or (statement.kind == "return" and is_error)) and not is_unwritten:
                found.append(statement)
    return found
