"""Finds the sentences of a typed message that may make a rule, and how far each goes towards one."""

import re
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from harnessd.memory.statements import kinds, passing_state, replacing, sentences, tool_families
from harnessd.memory.statements.cue_phrases import Cue
from harnessd.memory.statements.reading import read
from harnessd.memory.statements.statement import Statement, telling

WHOLE_MESSAGE = -1
_MAX_RULE_CHARS = 400
# A longer message is a specification, whose "never" is about its task, or has something pasted into it.
_MAX_CASUAL_CHARS = 600
# A longer correction is about the particulars of its task, unless it is of a well-known tool.
_MAX_CORRECTION_WORDS = 8
_MAX_TOOL_CORRECTION_WORDS = 16
_MAX_PREFERENCE_WORDS = 5
_MAX_HALF_WORDS = 3
_MAX_LISTED_RULES = 12
_DESCRIBES = ("is", "was", "are", "were")
_MAX_RETORT_CHARS = 110
_SENTENCE_END = re.compile(r"[.!?]+\s+|\s*\n\s*")
_OBJECTS = re.compile(
    r"""\b(?:no|not|nope|never|again|once\ more|stop|wrong|instead|rather|too\ (?:many|much|long)|missing
    | please|pls|only|dont|doesnt|isnt|wont|i\ (?:said|asked|want|told)|i['’]ve\ said
    | (?:take|leave|keep|rip)\ (?:\w+\ ){0,2}out|lose|another|forgot|without|that['’]?s)\b
    | n['’]t\b | \breally\?""",
    re.IGNORECASE | re.VERBOSE,
)
# These ask for work, or tell of a program's trouble.
_IS_NO_RETORT = re.compile(
    r"""\b(?:(?:can|could)\ (?:you|we)|let['’]?s|fix|crash\w*|fail\w*|down|slow|errors?|broken?|bug|hangs?
    | try|rerun|thanks|work(?:s|ing)|i\ (?:think|see|get|have))\b""",
    re.IGNORECASE | re.VERBOSE,
)
_PROPOSES = re.compile(
    r"(?:(?:ok|okay|yes|yeah|also|and|so)\W+)?let['’]?s (?!always|never|not|stop)", re.IGNORECASE
)
_IS_NOT_MEANT_TO_LAST = frozenset({Cue.ONE_OFF, Cue.UNSURE, Cue.RETRACTED, Cue.OF_OTHERS})
_PRESCRIBES = ("only", "should", "must", "always", "please")


class Strength(IntEnum):
    """How far one sentence goes towards a rule."""

    RETORT = 0  # "that's NUnit again": it counts only beside another with the same rare words
    PREFERENCE = 1  # "use pnpm": it confirms a correction
    CORRECTION = 2  # "no, use pnpm": it counts once it is repeated
    STANDING = 3  # "from now on, use pnpm": it is enough


class Remark(NamedTuple):
    """A sentence that may make a rule. `position` counts its message's sentences, or is `WHOLE_MESSAGE`."""

    position: int
    text: str  # with the quotations that are hidden from `statement`
    statement: Statement
    strength: Strength


def find(message: str, *, is_feedback: bool = False) -> list[Remark]:
    """List a typed message's remarks. Any feedback on a run's work is a correction."""
    statements = read(sentences.own_words(message))
    is_casual = len(message) <= _MAX_CASUAL_CHARS
    has_a_task = is_feedback or any(map(kinds.is_a_task, statements)) or "fix it" in message.lower()
    announced = set(_announced_by_a_neighbour(message, statements))
    remarks = []
    follows_a_rebuke = is_feedback
    for position, statement in enumerate(statements):
        strength = None
        if position in announced or kinds.announces_a_rule(statement):
            strength = Strength.STANDING
        elif is_casual:
            strength = _strength_in_passing(
                statement, follows_a_rebuke=follows_a_rebuke, has_a_task=has_a_task
            )
        if strength is not None and _can_stand_alone(statement):
            remarks.append(Remark(position, _wording(message, statements, position), statement, strength))
        is_bare = statement.is_question or not telling(statement.keys)
        follows_a_rebuke = is_feedback or (kinds.rebukes(statement) and is_bare)
    if len(message) <= _MAX_RETORT_CHARS and all(remark.strength < Strength.STANDING for remark in remarks):
        remarks += _as_a_retort(message.strip(), statements)
    return remarks


def _wording(message: str, statements: Sequence[Statement], position: int) -> str:
    """Return a remark's sentence or, where that leans on the others, as in "no heap. static buffers", them all."""
    sentence = statements[position].sentence
    others = [*statements[:position], *statements[position + 1 :]]
    is_one_thought = len(message) <= _MAX_RETORT_CHARS and len(others) == 1 and "\n" not in message.strip()
    if is_one_thought and sentences.own_words(message) == message and _goes_with_a_rule(others[0]):
        return message.strip()
    return message[sentence.start : sentence.end]


def _goes_with_a_rule(statement: Statement) -> bool:
    """Whether it may be a rule's reason or its other half. It is no task, no news, and no rule of its own."""
    if statement.is_question or kinds.is_a_task(statement) or passing_state.is_told_by(statement):
        return False
    is_brief = bool(telling(statement.keys)) and statement.word_count <= _MAX_HALF_WORDS
    return is_brief and Cue.ONE_OFF not in statement.cues and not kinds.instructs(statement)


def _as_a_retort(message: str, statements: Sequence[Statement]) -> Iterator[Remark]:
    """Yield a short message as one remark, if it objects to something. "That's NUnit. xUnit please" is one thought."""
    if not statements or sentences.own_words(message) != message or not _OBJECTS.search(message):
        return
    if _IS_NO_RETORT.search(message) or any(one.cues & _IS_NOT_MEANT_TO_LAST for one in statements):
        return
    if all(statement.is_question for statement in statements) and "again" not in message:
        return
    for whole in read(_SENTENCE_END.sub(", ", message))[:1]:
        if _can_stand_alone(whole) and not passing_state.is_told_by(whole) and not replacing.permits(whole):
            yield Remark(WHOLE_MESSAGE, message, whole, Strength.RETORT)


def _can_stand_alone(statement: Statement) -> bool:
    if statement.is_machine_made or statement.text.endswith(":"):
        return False
    return bool(statement.keys) and len(statement.text) <= _MAX_RULE_CHARS


def _announced_by_a_neighbour(message: str, statements: Sequence[Statement]) -> Iterator[int]:
    """Yield the positions of a list under "from now on:", and of the sentence before a bare "remember that"."""
    for position, statement in enumerate(statements):
        if not statement.cues & {Cue.FROM_NOW_ON, Cue.REMEMBER, Cue.ALWAYS} or statement.is_question:
            continue
        if statement.text.endswith(":"):
            for listed in range(position + 1, min(len(statements), position + 1 + _MAX_LISTED_RULES)):
                before = message[: statements[listed].sentence.start].rstrip(" ").replace("\r", "")
                if statements[listed].is_question or (before.endswith("\n\n") and listed > position + 1):
                    break
                yield listed
        elif position and _is_bare(statement) and not statements[position - 1].is_question:
            yield position - 1


def _is_bare(statement: Statement) -> bool:
    """Whether it has nothing but its cue, as "remember that" and "always" have. "Never mind" has more."""
    if Cue.ALWAYS in statement.cues:
        return len(statement.tokens) == 1
    return not statement.keys


def _strength_in_passing(
    statement: Statement, *, follows_a_rebuke: bool, has_a_task: bool
) -> Strength | None:
    """Judge a sentence that does not say that it is meant to last."""
    if statement.cues & _IS_NOT_MEANT_TO_LAST or replacing.permits(statement):
        return None
    # It proposes the next step, whatever reason it gives.
    if _PROPOSES.match(statement.text) and not statement.adopted:
        return None
    is_a_choice = kinds.forbids(statement) or bool(statement.adopted or statement.dropped)
    has_only = any(token.text == "only" for token in statement.tokens)
    if kinds.orders_always(statement) or ((is_a_choice or has_only) and Cue.SAID_BEFORE in statement.cues):
        return Strength.STANDING
    # Beside a task, "the handler must never return null" is a part of that task.
    if not has_a_task and kinds.states_a_convention(statement):
        return Strength.STANDING
    is_a_complaint = kinds.blames(statement) or Cue.SAID_BEFORE in statement.cues
    if "can you" in statement.text.lower() or (statement.is_question and not is_a_complaint):
        return None
    names_a_tool = bool(tool_families.members_among(statement.keys))
    if statement.word_count > (_MAX_TOOL_CORRECTION_WORDS if names_a_tool else _MAX_CORRECTION_WORDS):
        return None
    # "No, pnpm" prescribes it, and "no, pnpm is too slow" does not.
    is_a_bare_tool = names_a_tool and statement.keys == tool_families.members_among(statement.keys)
    is_prescriptive = (
        is_a_choice or is_a_bare_tool or any(token.text in _PRESCRIBES for token in statement.tokens)
    )
    is_an_order = is_prescriptive or not any(token.text in _DESCRIBES for token in statement.tokens)
    if (follows_a_rebuke and is_an_order) or (
        is_prescriptive and kinds.corrects(statement) and not statement.is_question
    ):
        return Strength.CORRECTION
    is_brief = statement.word_count <= _MAX_PREFERENCE_WORDS
    if is_brief and (is_a_complaint or (is_prescriptive and not kinds.is_a_task(statement))):
        return Strength.PREFERENCE
    return None
