"""Finds what has replaced a message or a memory, so that a statement never arrives without its correction."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from harness_protocol.recall import Hit
from harnessd.memory.statements import kinds, replacing, sentences
from harnessd.memory.statements.cue_phrases import Cue
from harnessd.memory.statements.reading import Keys, Statement, read, telling

_MAX_CHAIN = 4
_MAX_SEARCHED_KEYS = 24


class Replacement(NamedTuple):
    """A later message or memory, its sentence that replaces others, and those."""

    hit: Hit
    statement: Statement
    replaced: list[Statement]


class ReplacementFinder:
    """Compares statements with the later ones that `changes_since` finds. `may_replace` can rule a pair out."""

    def __init__(
        self, changes_since: Callable[[str, Keys], list[Hit]], may_replace: Callable[[Hit, Hit], bool]
    ) -> None:
        self._changes_since = changes_since
        self._may_replace = may_replace

    def find(self, hit: Hit, statements: Sequence[Statement]) -> list[Replacement]:
        """List all that replaces any of a hit's statements: first what the user or a memory says, the latest first."""
        keys = telling(frozenset(key for statement in statements for key in statement.keys))
        if not keys or not hit.at:
            return []
        found: list[Replacement] = []
        for later in self._changes_since(hit.at, frozenset(sorted(keys)[:_MAX_SEARCHED_KEYS])):
            if _is_later(later, hit) and _has_the_standing(later, hit) and self._may_replace(later, hit):
                found += _compare(later, hit, statements)
        return sorted(found, key=lambda one: (one.hit.role != "assistant", one.hit.at), reverse=True)

    def chain(self, hit: Hit, statements: Sequence[Statement]) -> list[Replacement]:
        """Return what replaces a hit's statements, then what replaces that, and so on."""
        chain: list[Replacement] = []
        while len(chain) < _MAX_CHAIN:
            found = self.find(hit, statements)
            if not found:
                break
            chain.append(found[0])
            hit = found[0].hit
            statements = with_its_sequel(hit, found[0].statement)
        return chain


def with_its_sequel(hit: Hit, statement: Statement) -> list[Statement]:
    """Add the next sentence if that names the successor, as in "Varnish is gone. Use the CDN."."""
    following = [other for other in read(hit.text) if other.sentence.start > statement.sentence.start]
    if following and not statement.adopted and not following[0].is_question:
        return [statement, following[0]]
    return [statement]


def _is_later(one: Hit, other: Hit) -> bool:
    if one.thread and one.thread == other.thread and one.at == other.at:
        return (one.seq or 0) > (other.seq or 0)
    return (one.at or "") > (other.at or "") and one.id != other.id


def _has_the_standing(later: Hit, earlier: Hit) -> bool:
    """A memory for everywhere replaces none for certain paths, nor a personal one the project's."""
    if later.kind != "memory":
        return True
    if earlier.paths and later.paths != earlier.paths:
        return False
    return later.scope != "personal" or earlier.scope == "personal"


def _compare(later: Hit, earlier: Hit, statements: Sequence[Statement]) -> Iterator[Replacement]:
    """Yield the first sentence of `later` that replaces any of the statements, if there is one."""
    text = sentences.own_words(later.text) if later.said_as == "typed" else later.text
    overrules_a_person = later.role == "assistant" and earlier.role != "assistant"
    for statement in read(text):
        if overrules_a_person and not _reports_a_change(statement):
            continue
        replaced = [
            old
            for old in statements
            if replacing.statement_replaces(statement, old)
            and not (overrules_a_person and kinds.instructs(old))
        ]
        if replaced:
            yield Replacement(later, statement, replaced)
            return


def _reports_a_change(statement: Statement) -> bool:
    """An agent that merely does otherwise than it was told has made a mistake, and replaced nothing."""
    return Cue.MOVES in statement.cues or any(phrase.is_certain for phrase in statement.dropped)
