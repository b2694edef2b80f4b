"""Decides whether a later statement replaces an earlier one.

There are five ways: it gives up what the earlier one chose; it denies it; it takes up what that one gave up; it
announces a change of the same subject; or it says the same with another value. A question, a doubt and a one-off
replace nothing.

A project talks of some things all the time: "session", say. Sharing such a word means little, so callers that know
them pass them as `common`.
"""

import re
from itertools import pairwise, takewhile

from harnessd.memory.languages import detection
from harnessd.memory.statements import tool_families
from harnessd.memory.statements.cue_phrases import Cue
from harnessd.memory.statements.reading import read
from harnessd.memory.statements.statement import DroppedPhrase, Keys, Statement, notable, telling
from harnessd.memory.statements.tokens import EVERYDAY_KEYS, SORT_KEYS

ANNOUNCES_A_CHANGE = frozenset({Cue.MOVES, Cue.NOW, Cue.FROM_NOW_ON, Cue.DROPS, Cue.DROPS_PREVIOUS})
_MAY_CONTRADICT = ANNOUNCES_A_CHANGE | {Cue.NOT, Cue.ALWAYS}
_NEGATIONS = frozenset({Cue.NOT, Cue.NOT_PREVIOUS})
_ENDS_IN_A_NEGATION = re.compile(r"(?:ない|ません|않\w*)\W*$")
# The words for "never" that are no cue of `NOT`, since the verb is negated too.
_NEVER = frozenset("절대 asla कभी".split())
_PERMITS = ("fine", "ok", "okay", "allowed")
_NONE: Keys = frozenset()
# An announcement is brief. In a longer sentence, a cue is most often about some detail.
_MAX_BRIEF_WORDS = 12
_MAX_PLAIN_WORDS = 6
_FIRST_CLAUSE_WORDS = 3


def replaces(later: str, earlier: str) -> bool:
    """Whether some sentence of the later text replaces one of the earlier."""
    return any(statement_replaces(new, old) for new in read(later) for old in read(earlier))


def statements_conflict(one: Statement, other: Statement) -> bool:
    return statement_replaces(one, other) or statement_replaces(other, one)


def statement_replaces(later: Statement, earlier: Statement, common: Keys = _NONE) -> bool:
    if not is_firm(later) or earlier.is_question or _leaves_a_doubt(later, earlier):
        return False
    if later.word_count > _MAX_BRIEF_WORDS:
        return reports_a_change(later, earlier, common)
    if any(_gives_up_the_point(phrase, earlier, common) for phrase in later.dropped) or _denies(
        later, earlier
    ):
        return True
    if _takes_up_again(later, earlier, common) or _ends_a_habit(later, earlier):
        return True
    if later.keeps or Cue.ALSO in later.cues or (later.tokens and later.tokens[-1].text == "too"):
        return False
    return (
        _changes_the_subject(later, earlier, common)
        or _has_another_value(later, earlier)
        or _has_another_name(later, earlier)
    )


def reports_a_change(later: Statement, earlier: Statement, common: Keys = _NONE) -> bool:
    """A stricter `statement_replaces`, for what agents write: a tool is given up by name, and has a successor."""
    if not is_firm(later) or earlier.is_question or not later.is_prose or later.has_an_arrow:
        return False
    if _leaves_a_doubt(later, earlier):
        return False
    if Cue.MOVES in later.cues and later.numbers & later.adopted:
        shared = telling(later.keys & earlier.keys) - later.numbers - common
        return len(shared) >= 2 and _has_another_value(later, earlier)
    if not telling(later.adopted | later.names) - earlier.keys - later.dropped_keys:
        return False
    for phrase in later.dropped:
        named = phrase.keys - SORT_KEYS
        is_a_tool = named <= (earlier.tools | earlier.subject & later.names) - _unknown(common)
        if (
            is_a_tool
            and (phrase.is_certain or named <= later.names)
            and _gives_up(phrase, earlier.held, earlier)
        ):
            return True
    return False


def _leaves_a_doubt(later: Statement, earlier: Statement) -> bool:
    """Whether a sentence has words that may turn its sense, as "tried replacing Redis" and "the PM wants to" have.

    No list has all such words. So any that is unexplained counts, and the sentence is then only news.
    """
    if Cue.QUALIFIED in later.cues or _refuses_a_change(later):
        return True
    for phrase in later.dropped:
        given_up = telling(phrase.keys & earlier.held)
        if given_up and _unknown(phrase.lead_in) - earlier.keys - later.adopted:
            return True
        if given_up & earlier.tools and _is_taken_up_again(given_up, later):
            return True
    return False


def _refuses_a_change(statement: Statement) -> bool:
    """Whether one clause has both a "not" and a verb of change. Languages put the two in any order."""
    cues: set[Cue] = set()
    for token in statement.tokens:
        if Cue.BREAK in token.cues:
            cues.clear()
        cues |= token.cues
        if Cue.MOVES in cues and cues & _NEGATIONS:
            return True
    has_a_change = bool(cues & {Cue.MOVES, Cue.DROPS_PREVIOUS}) and "使わ" not in statement.text
    return has_a_change and bool(_ENDS_IN_A_NEGATION.search(statement.text))


def _is_taken_up_again(tool: Keys, statement: Statement) -> bool:
    """Whether it is as in "the old FCM is gone, we're on FCM v1"."""
    return any(
        Cue.USES in verb.cues and tool.intersection(name.keys)
        for verb, name in list(pairwise(statement.tokens))[_FIRST_CLAUSE_WORDS:]
        if verb.text not in ("use", "using", "used")
    )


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


def permits(statement: Statement) -> bool:
    """Whether it says that something "is fine", which allows it and asks for nothing."""
    return any(token.cues and token.text.endswith(_PERMITS) for token in statement.tokens)


def is_firm(statement: Statement) -> bool:
    """Whether it is meant, and meant to last."""
    return not statement.is_question and not statement.cues & {Cue.UNSURE, Cue.ONE_OFF, Cue.REJECTS}


def keys_to_be_found_by(statement: Statement) -> Keys:
    """Return words of which any statement that this one replaces has at least one. Most sentences have none."""
    if not is_firm(statement):
        return _NONE
    ends_with_a_name = statement.word_count <= _MAX_PLAIN_WORDS and statement.last_word & statement.names
    has_a_value = statement.numbers or tool_families.rivals_of(statement.held) or ends_with_a_name
    if statement.cues & _MAY_CONTRADICT or statement.adopted or has_a_value:
        words = notable(statement.keys | statement.subject | statement.dropped_keys)
        return words | tool_families.rivals_of(statement.held)
    return notable(statement.dropped_keys)


def _unknown(common: Keys) -> Keys:
    """Leave out the well-known tools, which are choices however often they come up."""
    return common - tool_families.members_among(common)


def _gives_up_the_point(phrase: DroppedPhrase, earlier: Statement, common: Keys) -> bool:
    """Whether a phrase names what a statement has chosen or is about, or most of what it says."""
    if not _gives_up(phrase, earlier.held, earlier):
        return False
    shared = telling(phrase.keys & earlier.held)
    if phrase.is_certain and shared & earlier.names & earlier.tools:
        return True
    if shared <= _unknown(common):
        return False
    if shared & earlier.tools or 2 * len(shared) >= len(telling(earlier.held)):
        return True
    is_named = shared & earlier.choices or shared <= earlier.subject
    return bool(is_named) and (phrase.is_certain or earlier.word_count <= _MAX_PLAIN_WORDS)


def _gives_up(phrase: DroppedPhrase, held: Keys, holder: Statement) -> bool:
    """Whether a phrase names what another statement holds: "the Redis cache" is Redis, and "the Redis bug" is not."""
    shared = telling(phrase.keys & held)
    if not shared or (phrase.scope and not phrase.scope & holder.keys):
        return False
    # A number alone could be that of anything.
    if all(key[0].isdigit() for key in shared):
        return False
    return phrase.keys <= held | SORT_KEYS


def _denies(later: Statement, earlier: Statement) -> bool:
    """Whether the two have the same words, and only one has a "not". Two rules may differ in a verb's form too."""
    if _is_negative(later) == _is_negative(earlier) or later.adopted != earlier.adopted:
        return False
    if len(later.keys) >= 2 and later.keys == earlier.keys:
        return True
    are_rules = all(one.cues & {Cue.FROM_NOW_ON, Cue.ALWAYS} for one in (later, earlier))
    shared = later.keys & earlier.keys
    is_alike = bool(shared) and max(len(later.keys - shared), len(earlier.keys - shared)) <= min(
        1, len(shared) - 1
    )
    return are_rules and is_alike and detection.guess(later.text).is_not_english


def _is_negative(statement: Statement) -> bool:
    return bool(statement.cues & _NEGATIONS) or any(token.text in _NEVER for token in statement.tokens)


def _takes_up_again(later: Statement, earlier: Statement, common: Keys) -> bool:
    """Whether it takes up what was given up, as "back to npm" does. "Use npm to publish" is only an exception."""
    is_general = later.cues & ANNOUNCES_A_CHANGE or not telling(later.held - later.adopted - earlier.keys)
    adopted = later.adopted - _unknown(common)
    return bool(is_general) and any(_gives_up(phrase, adopted, later) for phrase in earlier.dropped)


def _ends_a_habit(later: Statement, earlier: Statement) -> bool:
    """Whether it is as "stop squashing" is to "always squash", or "comments are fine" to "never add comments"."""
    if not earlier.cues & {Cue.ALWAYS, Cue.FROM_NOW_ON}:
        return False
    if permits(later):
        return bool(notable(later.adopted & earlier.dropped_keys))
    habit = next((frozenset(token.keys) for token in earlier.tokens if notable(frozenset(token.keys))), _NONE)
    return any(
        phrase.is_certain and phrase.keys & habit & earlier.held and phrase.keys <= earlier.keys | SORT_KEYS
        for phrase in later.dropped
    )


def _has_another_name(later: Statement, earlier: Statement) -> bool:
    """Whether the two differ only in the name that they end with, as "we deploy on Heroku" and "... on Render" do."""
    new, old = later.last_word, earlier.last_word
    if (
        not new
        or not old
        or new & old
        or not (new <= later.tools & later.names and old <= earlier.tools & earlier.names)
    ):
        return False
    return (
        bool(notable(later.keys - new))
        and later.keys - new == earlier.keys - old
        and later.cues == earlier.cues
    )


def _changes_the_subject(later: Statement, earlier: Statement, common: Keys) -> bool:
    """Whether it announces something new for the earlier statement's subject, as "logs go to Loki now" does."""
    if not later.cues & ANNOUNCES_A_CHANGE or not earlier.choices or permits(later):
        return False
    news = telling(later.adopted or later.names) - earlier.keys
    if not news or telling(later.adopted) & earlier.held & earlier.names:
        return False
    shared = telling((later.held | later.subject) - later.adopted) & earlier.held
    if tool_families.rivals_of(news) & earlier.held:
        return bool(shared) or not telling(later.held - later.adopted)
    if shared <= common:
        return False
    if shared & earlier.choices:
        # "Varnish was flaky, so we use Fastly" gives Varnish up, and "move Varnish to a bigger host" does not.
        return bool(shared & earlier.tools & later.subject) and _adopts_in_a_later_clause(later)
    if len(shared) < 2 and (later.dropped or not later.adopted or len(telling(earlier.held)) > 3):
        return False
    return 2 * len(shared) > len(telling(later.held) - news)


def _adopts_in_a_later_clause(statement: Statement) -> bool:
    first_clause = list(takewhile(lambda token: Cue.BREAK not in token.cues, statement.tokens))
    if not statement.adopted or not statement.subject & statement.keys:
        return bool(statement.adopted)
    return not any(statement.adopted.intersection(token.keys) for token in first_clause)


def _has_another_value(later: Statement, earlier: Statement) -> bool:
    """Whether both give one subject a number or a tool, and those differ."""
    new_numbers = (later.numbers & later.held) - earlier.numbers
    old_numbers = (earlier.numbers & earlier.held) - later.adopted
    new_tools = tool_families.rivals_of(earlier.held - later.held) & (later.held - earlier.held)
    old_tools = tool_families.rivals_of(new_tools) & earlier.held
    if not later.cues & ANNOUNCES_A_CHANGE and not later.dropped:
        old_numbers -= later.numbers
    if (not new_tools and not (new_numbers and old_numbers)) or not earlier.is_prose:
        return False
    later_subject = later.keys - later.numbers - new_tools
    earlier_subject = earlier.keys - earlier.numbers - old_tools
    shared = later_subject & earlier_subject
    named_numbers = later.numbers & old_numbers
    # As in "8 hours instead of 30 minutes".
    if any(
        phrase.keys & old_numbers and len(phrase.keys) > 1 and phrase.keys <= earlier.keys
        for phrase in later.dropped
    ):
        return True
    if named_numbers and (
        telling(shared) or (later.adopted & new_numbers and max(map(len, named_numbers)) >= 4)
    ):
        return True
    if later.cues & ANNOUNCES_A_CHANGE:
        # The words around the new value are its subject. The others may give the reason.
        if len(telling(shared)) >= 2 and _clause_with(later, new_numbers | new_tools) >= telling(shared):
            return True
        shorter = min(len(telling(later_subject)), len(telling(earlier_subject)))
        return bool(telling(shared)) and 2 * len(telling(shared)) > shorter
    # With no word of a change, the one must be about nothing that the other is not.
    is_same_subject = (
        not later_subject - shared - EVERYDAY_KEYS or not earlier_subject - shared - EVERYDAY_KEYS
    )
    if new_tools:
        return is_same_subject and (bool(shared) or later_subject == earlier_subject)
    is_most = 2 * len(shared) >= max(len(later_subject), len(earlier_subject))
    return is_same_subject and is_most and bool(telling(shared))


def _clause_with(statement: Statement, wanted: Keys) -> Keys:
    """Return the words of the first clause that has one of these."""
    keys: set[str] = set()
    for token in statement.tokens:
        if Cue.BREAK in token.cues:
            if keys & wanted:
                break
            keys.clear()
        keys.update(token.keys)
    return frozenset(keys)
