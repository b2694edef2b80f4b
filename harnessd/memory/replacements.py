"""Finds what has replaced a message or a memory, so that a statement never arrives without its correction."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

from harness_protocol.recall import Hit
from harnessd.memory import passages
from harnessd.memory.statements import kinds, passing_state, replacing, sentences, updates
from harnessd.memory.statements.cue_phrases import Cue
from harnessd.memory.statements.reading import read
from harnessd.memory.statements.statement import Keys, Statement, notable

_MAX_CHAIN = 4
_MAX_MENTIONS = 4
_MAX_MENTIONS_OF_A_TOOL = 8
_MAX_NEWS = 2
_MAX_CHOICE_WORDS = 10
_MAX_BARE_WORDS = 4
_MAX_SUCCESSOR_WORDS = 2
_CLAUSE_END = re.compile(r"[,.;!] ")
_MAX_SEARCHED_KEYS = 24


class Replacement(NamedTuple):
    """A later message or memory, its sentence that replaces others, and those."""

    hit: Hit
    statement: Statement
    replaced: list[Statement]


def unranked_hit(hit_id: str, kind: str, text: str, **facts: Any) -> Hit:
    """Make the hit of a message or a memory that no search found, in order to ask what has replaced it."""
    return Hit(id=hit_id, kind=kind, text=text, score=0, coverage=0, similarity=None, **facts)


class History(Protocol):
    """What was said and saved in a project. `statement_search` explains the two searches."""

    def changes_since(self, at: str, keys: Keys) -> list[Hit]: ...

    def mentions_since(self, at: str, keys: Keys) -> list[Hit]: ...

    def common_among(self, keys: Keys) -> Keys:
        """Return those of these words that the project's conversations have all the time."""

    def count_mentions(self, keys: Keys) -> Mapping[str, int]: ...

    def may_replace(self, later: Hit, earlier: Hit) -> bool:
        """False if the user has settled that the earlier holds."""


class ReplacementFinder:
    """Compares statements with the later ones of a history."""

    def __init__(self, history: History) -> None:
        self._history = history

    def news(
        self,
        hit: Hit,
        statements: Sequence[Statement],
        is_known: Callable[[Hit], bool],
        told: Keys = frozenset(),
    ) -> list[Replacement]:
        """Find later news of what these statements chose, the latest first.

        It may replace them, in words unknown to us. What `is_known` is no news: the prompt itself is often the
        latest to name the tool. Nor are the words `told`, whose news has been looked for.
        """
        statements = [statement for statement in statements if _may_be_a_choice(statement, hit)]
        keys = frozenset(key for old in statements for key in updates.particulars(old)) - told
        if not keys or not hit.at:
            return []
        surest = frozenset(
            key for old in statements for key in updates.surest_choices(old) | updates.values_of(old)
        )
        # A word that keeps coming up is the project's subject, and no choice.
        counts = self._history.count_mentions(keys)
        keys = frozenset(
            key
            for key in keys
            if counts[key] <= (_MAX_MENTIONS_OF_A_TOOL if key in surest else _MAX_MENTIONS)
        )
        news = [
            found
            for later in self._history.mentions_since(hit.at, keys)
            if self._follows(later, hit) and not is_known(later)
            for found in _find_news(later, statements, keys)
        ]

        def weight(found: Replacement) -> tuple[bool, int, str]:
            """News of the tool itself goes first, then news with most signs of a change, then the latest."""
            old = found.replaced[0]
            is_on_the_subject = len(notable(found.statement.keys & old.keys)) > 1
            signs = updates.count_signs_of_a_change(found.statement, old) + is_on_the_subject
            return bool(found.statement.keys & surest), signs, found.hit.at or ""

        # The best may be news of something else that has the same word.
        best = {found.hit.id: found for found in sorted(news, key=weight)}
        ranked = sorted(best.values(), key=weight, reverse=True)
        chosen = [found for found in ranked[:_MAX_NEWS] if weight(found)[0] == weight(ranked[0])[0]]
        return sorted(chosen, key=lambda found: found.hit.at or "", reverse=True)

    def _follows(self, later: Hit, earlier: Hit) -> bool:
        if not _is_later(later, earlier) or not _has_the_standing(later, earlier):
            return False
        return self._history.may_replace(later, earlier)

    def find(self, hit: Hit, statements: Sequence[Statement]) -> list[Replacement]:
        """List all that replaces any of a hit's statements: first what the user or a memory says, the latest first."""
        keys = notable(frozenset(key for statement in statements for key in statement.keys))
        if not keys or not hit.at:
            return []
        common = self._history.common_among(keys)
        found: list[Replacement] = []
        for later in self._history.changes_since(hit.at, frozenset(sorted(keys)[:_MAX_SEARCHED_KEYS])):
            if self._follows(later, hit):
                found += _compare(later, hit, statements, common)
        return sorted(found, key=lambda one: (passages.is_the_users(one.hit), one.hit.at), reverse=True)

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


def successors_in(news: Sequence[Statement]) -> list[Statement]:
    """Return the parts of some news that may name a successor: those with a name, and a brief last clause."""
    if sum(statement.word_count for statement in news) > _MAX_CHOICE_WORDS:
        return [statement for statement in news if statement.adopted and statement.dropped]
    named = [statement for statement in news if statement.adopted or statement.names]
    *others, last_clause = _CLAUSE_END.split(" ".join(statement.text for statement in news).rstrip(".!"))
    if named or not others:
        return named
    return [part for part in read(last_clause) if part.word_count <= _MAX_SUCCESSOR_WORDS]


def _is_later(one: Hit, other: Hit) -> bool:
    if one.thread and one.thread == other.thread and one.at == other.at:
        return (one.seq or 0) > (other.seq or 0)
    return (one.at or "") > (other.at or "") and one.id != other.id


def _has_the_standing(later: Hit, earlier: Hit) -> bool:
    """A memory for everywhere replaces none for certain paths, nor a personal one the project's.

    A script's prompt may hold anybody's text, so it replaces only another such prompt.
    """
    if later.kind != "memory":
        return later.said_as != "scripted" or earlier.said_as == "scripted"
    if earlier.paths and later.paths != earlier.paths:
        return False
    return later.scope != "personal" or earlier.scope == "personal"


def _may_be_a_choice(statement: Statement, hit: Hit) -> bool:
    """Most sentences that name a tool are requests or reports, of which later mentions are no news."""
    if kinds.is_talk_of_the_moment(statement) or hit.said_as in ("plan", "report", "summary"):
        return False
    if Cue.UNSURE in statement.cues:
        return False
    if passages.is_the_users(hit) and passages.is_terse(hit):
        return statement.word_count <= _MAX_CHOICE_WORDS
    is_brief = statement.word_count <= _MAX_CHOICE_WORDS and statement.is_prose
    if not passages.is_the_users(hit):
        return (
            is_brief and bool(statement.topic) and statement.tokens[0].text not in ("i", "im", "ive", "ill")
        )
    return is_brief and (bool(statement.topic) or kinds.decides(statement))


def _own_statements(hit: Hit) -> Sequence[Statement]:
    if hit.said_as == "typed":
        return read(sentences.without_quotations(hit.text))
    return read(hit.text)


def _find_news(later: Hit, statements: Sequence[Statement], keys: Keys) -> Iterator[Replacement]:
    if later.is_part or later.said_as in ("plan", "report", "summary"):
        return
    is_the_users = passages.is_the_users(later)
    if not is_the_users:
        statements = [
            old
            for old in statements
            if (old.tools or old.word_count <= _MAX_BARE_WORDS)
            and not kinds.instructs(old)
            and not kinds.corrects(old)
        ]
    said = _own_statements(later)
    for statement in said:
        # The new value is often in the next sentence: "nobody ever hit 50. The cap is 15 now".
        in_full = statement
        if passages.is_terse(later):
            in_full = replace(statement, keys=statement.keys.union(*(other.numbers for other in said)))
        concerned = [old for old in statements if updates.may_bear_on(in_full, old)]
        if not concerned or not statement.keys & keys or statement.is_machine_made:
            continue
        # In a longer message, a name comes up for many reasons.
        if not passages.is_terse(later) and not any(
            updates.count_signs_of_a_change(statement, old) > 1 or statement.dropped_keys & keys
            for old in concerned
        ):
            continue
        if is_the_users:
            is_idle = kinds.is_talk_of_the_moment(statement) or passing_state.is_told_by(statement)
            is_news = not is_idle or any(statement.dropped_keys & old.keys for old in concerned)
        else:
            is_news = kinds.reports_work_done(statement) and any(
                statement.keys & keys & (old.tools | statement.dropped_keys) for old in concerned
            )
        if is_news:
            yield Replacement(later, statement, concerned)


def _compare(
    later: Hit, earlier: Hit, statements: Sequence[Statement], common: Keys
) -> Iterator[Replacement]:
    """Yield the first sentence of `later` that replaces any of the statements, if there is one."""
    if later.said_as in ("report", "summary"):
        return
    # What a person types in a few lines is meant. A plan, a paste or an answer has many sentences that only look so.
    is_casual = passages.is_the_users(later) and later.said_as != "choice" and not later.is_part
    if later.role == "assistant" and passages.is_the_users(earlier):
        # An agent that does otherwise than it was told has made a mistake, and replaced nothing.
        statements = [old for old in statements if not kinds.instructs(old) and not kinds.corrects(old)]
    statements = [old for old in statements if not kinds.is_a_task(old)]
    if not passages.is_short(earlier):
        statements = [old for old in statements if old.is_prose]
    replaces = replacing.statement_replaces if is_casual else replacing.reports_a_change
    for statement in _own_statements(later):
        if statement.is_machine_made:
            continue
        replaced = [old for old in statements if replaces(statement, old, common)]
        if replaced:
            yield Replacement(later, statement, replaced)
            return
