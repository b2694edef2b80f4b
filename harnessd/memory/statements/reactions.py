"""Tells what a user's reply makes of the work that an agent has just reported."""

import re
from collections.abc import Sequence

from harnessd.memory.statements import kinds, passing_state, remarks, replacing, sentences
from harnessd.memory.statements.cue_phrases import Cue
from harnessd.memory.statements.reading import read
from harnessd.memory.statements.statement import Statement, telling

# With one of these, a sentence is about the work at hand, and means nothing elsewhere.
_OF_THE_WORK_AT_HAND = re.compile(
    r"""\b(?:this|these|those|here|there|still|now|also|too|let['’]?s|(?:can|could)\ (?:you|we)
    | i\ (?:think|see|get|mean) | yes|yeah|ok|okay|thanks|great|good|nice
    | looks?|seems?|\w+ing\ (?:it|that))\b | \d{3} | /""",
    re.IGNORECASE | re.VERBOSE,
)
_MAX_LESSON_WORDS = 8


def objects(reply: str) -> bool:
    """Whether it finds fault with the work."""
    found = remarks.find(reply)
    return any(remark.strength != remarks.Strength.PREFERENCE for remark in found) or any(
        kinds.rebukes(statement) or Cue.SAID_BEFORE in statement.cues for statement in read(reply)
    )


def teaches(reply: str) -> bool:
    """Whether it says, in general words, how such work is to be done: "strings go in the locale files"."""
    if sentences.own_words(reply) != reply:
        return False
    statements: Sequence[Statement] = [one for one in read(reply) if telling(one.keys)]
    return bool(statements) and _is_a_lesson(statements[-1])


def _is_a_lesson(statement: Statement) -> bool:
    if not replacing.is_firm(statement) or statement.is_machine_made or passing_state.is_told_by(statement):
        return False
    if _OF_THE_WORK_AT_HAND.search(statement.text) and Cue.SAID_BEFORE not in statement.cues:
        return False
    return 2 <= statement.word_count <= _MAX_LESSON_WORDS and not kinds.is_talk_of_the_moment(statement)
