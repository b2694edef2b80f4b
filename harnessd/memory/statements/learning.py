"""Learns rules from the user's own words: from one standing instruction, or from a correction that is repeated."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

from harnessd.memory.statements import kinds, replacing, sentences, tokens, tool_families
from harnessd.memory.statements.cue_phrases import Cue
from harnessd.memory.statements.reading import Keys, Statement, read, telling

_MAX_RULE_CHARS = 400
# A longer message is a specification, whose "never" is about its task, or has something pasted into it.
_MAX_CASUAL_CHARS = 600
# A longer correction is about the particulars of its task.
_MAX_CORRECTION_WORDS = 8
_PRESCRIBES = ("only", "should", "must", "always", "please")
# The share of their words that two wordings of one correction have in common, at least.
_LEAST_OVERLAP = 0.2
_FULL_WORDS = 4
_MAX_LISTED_RULES = 12
_MAX_GROUPS_COMPARED = 20


class Strength(IntEnum):
    """How far one sentence goes towards a rule."""

    PREFERENCE = 1  # "use pnpm": it confirms a correction
    CORRECTION = 2  # "no, use pnpm": it counts once it is repeated
    STANDING = 3  # "from now on, use pnpm": it is enough


class Remark(NamedTuple):
    """A sentence that may make a rule. `position` counts its message's sentences."""

    position: int
    text: str  # with the quotations that are hidden from `statement`
    statement: Statement
    strength: Strength


class Evidence(NamedTuple):
    """A remark, and where it was made. `request` has the words of the prompt before it."""

    thread: str
    seq: int
    at: str
    remark: Remark
    request: Keys


@dataclass(frozen=True)
class Rule:
    """What the user has said, once or more. Its evidence is oldest first."""

    evidence: tuple[Evidence, ...]

    @cached_property
    def id(self) -> str:
        first = self.evidence[0]
        named = f"{first.thread}#{first.seq}.{first.remark.position}"
        return hashlib.blake2b(named.encode(), digest_size=6).hexdigest()

    @cached_property
    def _fullest(self) -> Remark:
        """The sentence that says it most fully and, of equals, the latest."""

        def fullness(remark: Remark) -> tuple[bool, bool, int]:
            statement = remark.statement
            return bool(statement.adopted), kinds.instructs(statement), min(_FULL_WORDS, len(statement.keys))

        return max((found.remark for found in reversed(self.evidence)), key=fullness)

    @property
    def statement(self) -> Statement:
        return self._fullest.statement

    @property
    def text(self) -> str:
        return self._fullest.text

    @cached_property
    def ruled_out(self) -> Keys:
        return self.statement.dropped_keys | replacing.rivals(self.statement)

    @cached_property
    def occasions(self) -> list[tuple[str, int]]:
        """The thread and seq of its evidence, and of the message before each correction."""
        corrections = [found for found in self.evidence if found.remark.strength == Strength.CORRECTION]
        return [(found.thread, found.seq) for found in self.evidence] + [
            (found.thread, found.seq - 1) for found in corrections
        ]

    @cached_property
    def topic(self) -> Keys:
        """The words by which a prompt shows that the rule bears on it."""
        said = frozenset(key for found in self.evidence for key in found.remark.statement.keys)
        requested = Counter(key for found in self.evidence for key in found.request)
        shared = frozenset(key for key, count in requested.items() if count > 1)
        return telling(said | shared) | ((said | shared) & tokens.ACTIVITY_KEYS) | tool_families.work_of(said)


def remarks_in(message: str, *, is_feedback: bool = False) -> list[Remark]:
    """List the sentences of a typed message that may make a rule. Any feedback on a run's work is a correction."""
    is_casual = len(message) <= _MAX_CASUAL_CHARS
    statements = read(sentences.own_words(message))
    remarks = []
    lines_of_a_list = 0
    follows_a_rebuke = is_feedback
    for position, statement in enumerate(statements):
        strength = _strength_of(statement, is_casual=is_casual, follows_a_rebuke=follows_a_rebuke)
        if lines_of_a_list and _is_listed(message, statement):
            lines_of_a_list -= 1
            strength = Strength.STANDING
        else:
            lines_of_a_list = 0
        if statement.text.endswith(":") and statement.cues & {Cue.FROM_NOW_ON, Cue.REMEMBER}:
            lines_of_a_list = _MAX_LISTED_RULES
        elif (
            strength
            and statement.keys
            and not statement.is_machine_made
            and len(statement.text) <= _MAX_RULE_CHARS
        ):
            remarks.append(
                Remark(
                    position, message[statement.sentence.start : statement.sentence.end], statement, strength
                )
            )
        follows_a_rebuke = is_feedback or (kinds.rebukes(statement) and not telling(statement.keys))
    return remarks


def _is_listed(message: str, statement: Statement) -> bool:
    """Whether a sentence goes on with a list: it has a bullet, or no blank line is before it."""
    before = message[: statement.sentence.start].rstrip(" ").replace("\r", "")
    return not before.endswith("\n\n") and not statement.is_question


def _strength_of(statement: Statement, *, is_casual: bool, follows_a_rebuke: bool) -> Strength | None:
    if kinds.announces_a_rule(statement):
        return Strength.STANDING
    if not is_casual or statement.cues & {Cue.ONE_OFF, Cue.UNSURE}:
        return None
    is_prescriptive = kinds.forbids(statement) or bool(statement.adopted or statement.dropped)
    if kinds.orders_always(statement) or (Cue.SAID_BEFORE in statement.cues and is_prescriptive):
        return Strength.STANDING
    if statement.is_question and Cue.SAID_BEFORE not in statement.cues:
        return None
    if statement.word_count > _MAX_CORRECTION_WORDS:
        return None
    names_a_tool = bool(tool_families.members_among(statement.keys))
    is_prescriptive = (
        is_prescriptive or names_a_tool or any(token.text in _PRESCRIBES for token in statement.tokens)
    )
    if follows_a_rebuke or (
        kinds.corrects(statement) and (is_prescriptive or Cue.SAID_BEFORE in statement.cues)
    ):
        return Strength.CORRECTION
    if is_prescriptive and statement.word_count <= _FULL_WORDS and not kinds.is_a_task(statement):
        return Strength.PREFERENCE
    return None


def learn(evidence: Sequence[Evidence], common: Keys = frozenset()) -> list[Rule]:
    """Group evidence that says the same, and return the groups that make a rule, the latest confirmed first.

    `common` are the words that the project has all the time, and that show no likeness.
    """
    rules = [Rule(tuple(group)) for group in _group(evidence, common) if _is_enough(group)]
    return sorted(rules, key=lambda rule: rule.evidence[-1].at, reverse=True)


def _group(evidence: Sequence[Evidence], common: Keys) -> list[list[Evidence]]:
    groups: list[list[Evidence]] = []
    groups_by_key: dict[str, list[int]] = defaultdict(list)
    # The strongest go first, since a mere preference only joins a group.
    for found in sorted(_without_copies(evidence), key=lambda found: (-found.remark.strength, found.at)):
        statement = found.remark.statement
        nearby = Counter(number for key in statement.keys for number in groups_by_key[key])
        alike = (
            number
            for number, _ in nearby.most_common(_MAX_GROUPS_COMPARED)
            if any(_say_the_same(statement, other.remark.statement, common) for other in groups[number][:3])
        )
        number = next(alike, None)
        if number is not None:
            groups[number].append(found)
        elif found.remark.strength > Strength.PREFERENCE:
            for key in statement.keys:
                groups_by_key[key].append(len(groups))
            groups.append([found])
    return [sorted(group, key=lambda found: (found.at, found.seq)) for group in groups]


def _without_copies(evidence: Sequence[Evidence]) -> Iterator[Evidence]:
    """Leave out the copies that a fork has of its parent's messages, and a prompt that was only sent again."""
    seen: set[tuple[str, str]] = set()
    for found in evidence:
        text = found.remark.text
        keys = {(found.at, text), (found.thread, text)}
        if keys.isdisjoint(seen):
            seen |= keys
            yield found


def _say_the_same(one: Statement, other: Statement, common: Keys) -> bool:
    if replacing.statements_conflict(one, other):
        return False
    shared = one.keys & other.keys
    overlap = len(shared) / len(one.keys | other.keys)
    if one.keys == other.keys or (len(shared) >= 2 and overlap >= 0.5):
        return True
    # Two standing instructions about one tool may well be two rules.
    if kinds.instructs(one) and kinds.instructs(other):
        return False
    if tool_families.members_among(one.held & other.held) or tool_families.members_among(
        one.dropped_keys & other.dropped_keys
    ):
        return True
    if not shared - common:
        return False
    forbids_the_same = any(
        phrase.keys <= its.keys or its.keys <= phrase.keys for phrase in one.dropped for its in other.dropped
    )
    prescribes_the_same = any(
        telling(said.adopted) and telling(said.adopted) <= echo.held
        for said, echo in ((one, other), (other, one))
    )
    return (
        forbids_the_same or prescribes_the_same or len(telling(shared) - common) >= 2
    ) and overlap >= _LEAST_OVERLAP


def _is_enough(group: Sequence[Evidence]) -> bool:
    """Whether a group makes a rule. Within one conversation, a correction said twice is often about its task."""
    if any(found.remark.strength == Strength.STANDING for found in group):
        return True
    corrections = {
        (found.thread, found.seq) for found in group if found.remark.strength == Strength.CORRECTION
    }
    if len(corrections) >= 3 or len({thread for thread, _ in corrections}) >= 2:
        return True
    confirmed_in = {found.thread for found in group if found.remark.statement.adopted}
    return bool(confirmed_in - {thread for thread, _ in corrections})
