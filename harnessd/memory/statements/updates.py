"""Decides whether a later statement is news of what an earlier one chose, though it may not replace it."""

from itertools import pairwise

from harnessd.memory.languages import detection
from harnessd.memory.statements.cue_phrases import Cue
from harnessd.memory.statements.replacing import ANNOUNCES_A_CHANGE
from harnessd.memory.statements.statement import Keys, Statement, telling
from harnessd.memory.statements.tokens import keys_of

_TROUBLES = keys_of(
    "alert bug crash delay error exception warning flake glitch lag latency leak outage slowness spike timeout"
)
_MAY_BE_A_CHANGE = ANNOUNCES_A_CHANGE | {Cue.REMOVES, Cue.USES}
_HINTS_AT_AN_END = frozenset({Cue.NOT, Cue.DROPS, Cue.DROPS_PREVIOUS, Cue.REMOVES})
_MAX_BARE_WORDS = 4
_UNIT_LETTERS = 3
_MAX_BRIEF_WORDS = 7
_MAX_NEWS_WORDS = 24


def may_bear_on(later: Statement, earlier: Statement) -> bool:
    """Whether a later sentence tells news of what an earlier one chose. No table has every way to say "it is over"."""
    has_a_change = not later.cues.isdisjoint(_MAY_BE_A_CHANGE)
    if Cue.RETRACTED in later.cues or later.word_count > _MAX_NEWS_WORDS:
        return False
    if later.adopted & earlier.choices and later.cues.isdisjoint(_HINTS_AT_AN_END):
        return False
    is_a_mere_question = later.is_question and later.word_count > 1
    is_idle = is_a_mere_question or Cue.ONE_OFF in later.cues
    if is_idle and not (has_a_change and _has_several_clauses(later)):
        return False
    # "The backend runs on port 8000" is no news of "the frontend runs on port 3000".
    if not has_a_change and later.topic and earlier.topic and _says_alike_of_another(later, earlier):
        return False
    shared = later.keys & particulars(earlier)
    if shared & surest_choices(earlier):
        # As in "the Redis error is gone".
        return not any(phrase.keys & earlier.choices and phrase.keys & _TROUBLES for phrase in later.dropped)
    if shared - earlier.numbers or _amounts_in(later) & _amounts_in(earlier):
        return True
    # A number alone could be that of anything.
    return bool(shared) and (bool(later.numbers - earlier.numbers) or later.dropped_keys >= later.numbers)


def _says_alike_of_another(later: Statement, earlier: Statement) -> bool:
    subject = later.topic - earlier.keys
    return bool(subject) and bool(later.tools & earlier.tools) and later.tools - later.numbers <= earlier.keys


def particulars(statement: Statement) -> Keys:
    """Return the words by which later news of a statement may name it. In a brief one, any may be the tool."""
    if detection.guess(statement.text).is_not_english:
        named = telling(statement.names | statement.adopted) & statement.held
        return (named - statement.numbers) | values_of(statement)
    keys = statement.choices | values_of(statement)
    if statement.word_count <= _MAX_BARE_WORDS:
        keys |= telling(statement.held) - statement.numbers
    elif statement.tools and statement.word_count <= _MAX_BRIEF_WORDS:
        keys |= telling(statement.held) - statement.topic - statement.numbers
    return keys


def surest_choices(statement: Statement) -> Keys:
    """Return its tools or, if it seems to have none, the last word of what it chose."""
    return (
        statement.tools or (statement.choices & statement.last_word) or (statement.choices & statement.names)
    )


def _amounts_in(statement: Statement) -> set[tuple[str, str]]:
    """Return its numbers, each with the first letters of its unit, so that "20 min" is "20 minutes"."""
    return {
        (number.keys[0], unit.text[:_UNIT_LETTERS])
        for number, unit in pairwise(statement.tokens)
        if unit.keys and values_of(statement).intersection(number.keys)
    }


def count_signs_of_a_change(later: Statement, earlier: Statement) -> int:
    """Count the signs that news of a tool is of its end: a word of change or denial, and another tool or value."""
    has_a_change = not later.cues.isdisjoint(_MAY_BE_A_CHANGE | {Cue.NOT, Cue.REJECTS})
    has_another = bool(telling(later.adopted | later.names) - earlier.keys)
    return sum([has_a_change, has_another])


def values_of(statement: Statement) -> Keys:
    """Return its numbers that are not so small as to be anywhere."""
    return frozenset(number for number in statement.numbers if len(number) > 1)


def _has_several_clauses(statement: Statement) -> bool:
    return any(token.text in (",", "so", "but") for token in statement.tokens)
