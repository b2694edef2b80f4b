"""The terms of the lexical index's `statements` field, by which changes and instructions are found."""

from functools import lru_cache

from harnessd.memory.cues import Trait
from harnessd.memory.statements import kinds, remarks, replacing
from harnessd.memory.statements.reading import read
from harnessd.memory.statements.statement import Keys, telling

FIELD = "statements"
STANDING, CORRECTION = "!standing", "!correction"
_GIVEN_UP, _MENTIONED = "-", "@"
# A sentence that gives a word up is far likelier to replace a statement than one that only has it.
_GIVEN_UP_WEIGHT = 6.0


def of_item(text: str, traits: int) -> frozenset[str]:
    """Return the words of an item's sentences that may replace others or are the user's, and any rule's mark."""
    if traits & Trait.IS_MACHINE_MADE.value:
        return frozenset()
    return _of_text(text, traits)


# An overlay's items are asked for at each prompt.
@lru_cache(maxsize=2048)
def _of_text(text: str, traits: int) -> frozenset[str]:
    terms: set[str] = set()
    for statement in read(text):
        keys = replacing.keys_to_be_found_by(statement)
        terms.update(keys, (_GIVEN_UP + key for key in keys & statement.dropped_keys))
        if kinds.reports_work_done(statement) or (
            traits & Trait.IS_THE_USERS.value and not kinds.is_a_task(statement)
        ):
            terms.update(_MENTIONED + key for key in telling(statement.keys))
    if traits & Trait.IS_TYPED.value:
        for remark in remarks.find(text, is_feedback=bool(traits & Trait.IS_FEEDBACK.value)):
            terms.add(STANDING if remark.strength == remarks.Strength.STANDING else CORRECTION)
    return frozenset(terms)


def of_mention(key: str) -> str:
    return _MENTIONED + key


def of_mentions(keys: Keys) -> dict[str, float]:
    """Weigh the terms that find what the user has said with these words."""
    return {of_mention(key): 1.0 for key in keys}


def of_changes(keys: Keys) -> dict[str, float]:
    """Weigh the terms that find what may replace a statement with these words."""
    return dict.fromkeys(keys, 1.0) | {_GIVEN_UP + key: _GIVEN_UP_WEIGHT for key in keys}
