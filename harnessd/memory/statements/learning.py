"""Learns rules from the user's own words: from one standing instruction, or from a correction that is repeated."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from harnessd.memory.statements import kinds, replacing, tool_families
from harnessd.memory.statements.remarks import WHOLE_MESSAGE, Remark, Strength
from harnessd.memory.statements.statement import Keys, Statement, notable, telling

# The share of their words that two wordings of one correction have in common, at least.
_LEAST_OVERLAP = 0.2
# Two standing instructions with less in common may well be two rules.
_SAME_INSTRUCTION = 0.75
_MAX_RETORT_WORDS = 7
_FULL_WORDS = 4
_MAX_GROUPS_COMPARED = 20
_MIN_RESENT_CHARS = 80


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

        def fullness(remark: Remark) -> tuple[bool, bool, bool, int]:
            statement = remark.statement
            is_meant = remark.strength > Strength.PREFERENCE or bool(statement.adopted)
            return (
                is_meant,
                bool(statement.adopted),
                kinds.instructs(statement),
                min(_FULL_WORDS, len(statement.keys)),
            )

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
        return notable(said | shared) | tool_families.work_of(said)


def learn(evidence: Sequence[Evidence], common: Keys = frozenset()) -> list[Rule]:
    """Group evidence that says the same, and return the groups that make a rule, the latest confirmed first.

    `common` are the words that the project has all the time, and that show no likeness.
    """
    rules = [Rule(_one_for_a_message(group)) for group in _group(evidence, common) if _is_enough(group)]
    return sorted(rules, key=lambda rule: rule.evidence[-1].at, reverse=True)


def _one_for_a_message(group: Sequence[Evidence]) -> tuple[Evidence, ...]:
    """Leave out a whole message that is there by one of its sentences too."""
    by_sentence = {(found.thread, found.seq) for found in group if found.remark.position != WHOLE_MESSAGE}
    return tuple(
        found
        for found in group
        if found.remark.position != WHOLE_MESSAGE or (found.thread, found.seq) not in by_sentence
    )


def _group(evidence: Sequence[Evidence], common: Keys) -> list[list[Evidence]]:
    groups: list[list[Evidence]] = []
    groups_by_key: dict[str, list[int]] = defaultdict(list)
    # The strongest go first, and the others are compared with them.
    for found in sorted(_without_copies(evidence), key=lambda found: (-found.remark.strength, found.at)):
        keys = found.remark.statement.keys
        nearby = Counter(
            number for key in keys | tool_families.rivals_of(keys) for number in groups_by_key[key]
        )
        alike = (
            number
            for number, _ in nearby.most_common(_MAX_GROUPS_COMPARED)
            if _belongs(found.remark, groups[number], common)
        )
        number = next(alike, None)
        if number is not None:
            groups[number].append(found)
        elif found.remark.strength != Strength.PREFERENCE or telling(found.remark.statement.adopted) - common:
            for key in keys:
                groups_by_key[key].append(len(groups))
            groups.append([found])
    return [sorted(group, key=lambda found: (found.at, found.seq)) for group in groups]


def _without_copies(evidence: Sequence[Evidence]) -> Iterator[Evidence]:
    """Leave out the copies that a fork has of its parent's messages, and a long prompt that was only sent again."""
    seen: set[tuple[str, str]] = set()
    for found in evidence:
        text = found.remark.text
        keys = {(f"{found.at} {found.remark.position}", text)}
        if len(text) >= _MIN_RESENT_CHARS:
            keys.add((f"{found.thread} {found.remark.position}", text))
        if keys.isdisjoint(seen):
            seen |= keys
            yield found


def _belongs(remark: Remark, group: Sequence[Evidence], common: Keys) -> bool:
    members = [found.remark for found in group[:3]]
    if any(_contradict(remark, member) for member in members):
        return False
    return any(_say_the_same(remark, member, common) for member in members)


def _contradict(remark: Remark, earlier: Remark) -> bool:
    """A complaint names the mistake without asking for it, so only what it gives up or takes up counts."""
    one, other = remark.statement, earlier.statement
    if remark.strength >= Strength.CORRECTION and (one.adopted or one.dropped):
        return replacing.statements_conflict(one, other)
    return replacing.statement_replaces(one, other) or bool(one.adopted & other.dropped_keys)


def _say_the_same(remark: Remark, earlier: Remark, common: Keys) -> bool:
    one, other = remark.statement, earlier.statement
    shared = one.keys & other.keys
    overlap = len(shared) / len(one.keys | other.keys)
    if Strength.RETORT in (remark.strength, earlier.strength):
        return _echoes_a_retort(remark, earlier, notable(shared) - common)
    if remark.strength == Strength.PREFERENCE:
        is_contained = bool(telling(shared) - common) and one.keys <= other.keys | one.adopted
        return (
            is_contained
            or (_choose_the_same_tool(one, other) and bool(shared or one.adopted))
            or overlap > 0.5
        )
    if _choose_the_same_tool(one, other):
        return True
    if remark.strength == earlier.strength == Strength.STANDING:
        return overlap >= _SAME_INSTRUCTION
    if overlap > 0.5:
        return True
    if overlap < _LEAST_OVERLAP or not shared - common:
        return False
    forbids_the_same = any(
        phrase.keys <= its.keys or its.keys <= phrase.keys for phrase in one.dropped for its in other.dropped
    )
    if forbids_the_same or _echoes(one, other) or _echoes(other, one):
        return True
    return len(telling(shared) - common) >= 2


def _echoes_a_retort(remark: Remark, earlier: Remark, rare: Keys) -> bool:
    """Whether two brief objections are about one thing. `rare` are the uncommon words that they share."""
    one, other = remark.statement, earlier.statement
    is_too_long = max(one.word_count, other.word_count) > _MAX_RETORT_WORDS
    if not rare or is_too_long or earlier.strength == Strength.STANDING:
        return False
    if earlier.strength == Strength.CORRECTION and rare & (other.dropped_keys | other.adopted | other.names):
        return True
    is_most = 2 * len(rare) >= min(len(notable(one.keys)), len(notable(other.keys)))
    return is_most and (len(rare) >= 2 or earlier.strength == Strength.CORRECTION or bool(rare & one.names))


def _echoes(echo: Statement, said: Statement) -> bool:
    """Whether one sentence names what the other prescribes or forbids, or has nothing that the other lacks."""
    points = [telling(said.adopted), telling(said.dropped_keys)]
    return any(point and point <= echo.keys for point in points) or (
        bool(telling(echo.keys)) and echo.keys <= said.keys
    )


def _choose_the_same_tool(one: Statement, other: Statement) -> bool:
    """Whether both are about a choice of tool, and the same: "not npm" is as "we use pnpm"."""
    chosen, ruled_out = _tool_choice(one)
    also_chosen, also_ruled_out = _tool_choice(other)
    if chosen and also_chosen:
        return bool(chosen & also_chosen)
    return bool(ruled_out & also_ruled_out)


def _tool_choice(statement: Statement) -> tuple[Keys, Keys]:
    """Return the well-known tools that a sentence chooses, and those that it rules out."""
    chosen = tool_families.members_among(statement.adopted)
    ruled_out = tool_families.members_among(statement.dropped_keys)
    if ruled_out or statement.word_count <= 2:
        chosen |= tool_families.members_among(statement.held)
    return chosen, ruled_out | tool_families.rivals_of(chosen)


def _is_enough(group: Sequence[Evidence]) -> bool:
    """Whether a group makes a rule. Within one conversation, a correction said twice is often about its task."""
    strongest = max(found.remark.strength for found in group)
    conversations = len({found.thread for found in group})
    if not any(notable(found.remark.statement.keys) for found in group) and strongest < Strength.STANDING:
        return any(found.remark.statement.dropped for found in group) and conversations >= 2
    if any(found.remark.strength == Strength.RETORT for found in group) and conversations >= 2:
        return True
    if strongest == Strength.PREFERENCE:
        return conversations >= 3
    return strongest == Strength.STANDING or conversations >= 2 or len({found.seq for found in group}) >= 3
