"""Decides whether a later statement replaces an earlier one.

There are four ways: it gives up what the earlier one holds; it takes up what that one gave up; it announces a change
of the same subject; or it says the same with another value. A question, a doubt and a one-off replace nothing.
"""

from itertools import pairwise

from harnessd.memory.statements import tool_families
from harnessd.memory.statements.cue_phrases import Cue
from harnessd.memory.statements.reading import DroppedPhrase, Keys, Statement, read, telling
from harnessd.memory.statements.tokens import EVERYDAY_KEYS, SORT_KEYS

_ANNOUNCES_A_CHANGE = frozenset({Cue.MOVES, Cue.NOW, Cue.FROM_NOW_ON, Cue.DROPS, Cue.DROPS_PREVIOUS})
_BEFORE_A_TOOL = frozenset("in on with via through to is are by en con mit avec в через".split())


def replaces(later: str, earlier: str) -> bool:
    """Whether some sentence of the later text replaces one of the earlier."""
    return any(statement_replaces(new, old) for new in read(later) for old in read(earlier))


def conflict(one: str, other: str) -> bool:
    """Whether two texts cannot both hold."""
    return replaces(one, other) or replaces(other, one)


def statements_conflict(one: Statement, other: Statement) -> bool:
    return statement_replaces(one, other) or statement_replaces(other, one)


def breaks(deed: Statement, rule: Statement) -> bool:
    """Whether a sentence or a command uses what a rule forbids, or a rival of the tool that it prescribes."""
    if deed.held & telling(rule.adopted):
        return False
    return bool(rivals(rule) & deed.held) or any(
        _gives_up(phrase, deed.held, deed) for phrase in rule.dropped
    )


def rivals(rule: Statement) -> Keys:
    """Return the tools that a sentence rules out by prescribing another."""
    return tool_families.rivals_of(rule.adopted) - rule.held


def statement_replaces(later: Statement, earlier: Statement) -> bool:
    if not is_firm(later) or earlier.is_question:
        return False
    if any(_gives_up(phrase, earlier.held, earlier) for phrase in later.dropped):
        return True
    # "Use npm to publish" is an exception to "never use npm", and "back to npm" is its end.
    is_general = later.cues & _ANNOUNCES_A_CHANGE or not telling(later.held - later.adopted - earlier.keys)
    if is_general and any(_gives_up(phrase, later.adopted, later) for phrase in earlier.dropped):
        return True
    if later.cues & {Cue.KEEPS, Cue.ALSO} or (later.tokens and later.tokens[-1].text == "too"):
        return False
    return _changes_the_subject(later, earlier) or _has_another_value(later, earlier)


def is_firm(statement: Statement) -> bool:
    """Whether it is meant, and meant to last."""
    return not statement.is_question and not statement.cues & {Cue.UNSURE, Cue.ONE_OFF}


def keys_to_be_found_by(statement: Statement) -> Keys:
    """Return words of which any statement that this one replaces has at least one. Most sentences have none."""
    if not is_firm(statement):
        return frozenset()
    has_a_value = statement.numbers or tool_families.rivals_of(statement.held)
    if statement.cues & _ANNOUNCES_A_CHANGE or statement.adopted or has_a_value:
        words = telling(statement.keys | statement.subject | statement.dropped_keys)
        return words | tool_families.rivals_of(statement.held)
    return telling(statement.dropped_keys)


def _gives_up(phrase: DroppedPhrase, held: Keys, holder: Statement) -> bool:
    """Whether a phrase names what another statement holds: "the Redis cache" is Redis, and "the Redis bug" is not."""
    shared = telling(phrase.keys & held)
    if not shared or (phrase.scope and not phrase.scope & holder.keys):
        return False
    # A number alone could be that of anything.
    if all(key[0].isdigit() for key in shared):
        return False
    rest = phrase.keys - held - SORT_KEYS
    if not rest:
        return True
    return phrase.is_certain and not rest & EVERYDAY_KEYS and len(rest) <= len(shared)


def _changes_the_subject(later: Statement, earlier: Statement) -> bool:
    """Whether it announces something new for the earlier statement's subject, as "logs go to Loki now" does."""
    if not later.cues & _ANNOUNCES_A_CHANGE:
        return False
    news = telling(later.adopted or later.names) - earlier.keys
    if not news or telling(later.adopted) & earlier.held & earlier.names:
        return False
    shared = telling((later.held | later.subject) - later.adopted) & earlier.held
    if tool_families.rivals_of(news) & earlier.held:
        return bool(shared) or not telling(later.held - later.adopted)
    if not later.adopted:
        return len(shared) >= 2 and 2 * len(shared) >= len(telling(later.held) - news)
    names_the_old = shared & later.subject & (earlier.names | earlier.adopted | _objects(earlier))
    return bool(names_the_old) or (bool(shared) and 2 * len(shared) > len(telling(later.held) - news))


def _objects(statement: Statement) -> Keys:
    """Return the words that follow "in", "with" and the like, where a sentence most often names its tool."""
    pairs = pairwise(statement.tokens)
    return frozenset(key for before, word in pairs if before.text in _BEFORE_A_TOOL for key in word.keys)


def _has_another_value(later: Statement, earlier: Statement) -> bool:
    """Whether both give one subject a number or a tool, and those differ."""
    new_numbers = (later.numbers & later.held) - earlier.numbers
    old_numbers = (earlier.numbers & earlier.held) - later.held
    new_tools = tool_families.rivals_of(earlier.held - later.held) & (later.held - earlier.held)
    old_tools = tool_families.rivals_of(new_tools) & earlier.held
    if not new_tools and not (new_numbers and old_numbers):
        return False
    later_subject = later.keys - later.numbers - new_tools
    earlier_subject = earlier.keys - earlier.numbers - old_tools
    shared = later_subject & earlier_subject
    if later.cues & _ANNOUNCES_A_CHANGE or later.dropped_keys & old_numbers:
        if later.dropped_keys & old_numbers and telling(shared):
            return True
        shorter = min(len(telling(later_subject)), len(telling(earlier_subject)))
        return bool(telling(shared)) and 2 * len(telling(shared)) > shorter
    # With no word of a change, the one must be about nothing that the other is not.
    is_same_subject = not telling(later_subject - shared) or not telling(earlier_subject - shared)
    if new_tools:
        return is_same_subject and (bool(shared) or later_subject == earlier_subject)
    return is_same_subject and bool(telling(shared)) and len(shared) >= min(2, len(earlier_subject))
