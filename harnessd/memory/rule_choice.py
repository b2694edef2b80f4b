"""Chooses the learned rules that one prompt gets."""

from collections.abc import Collection, Sequence

from harness_protocol.recall import Hit
from harnessd.memory.knowledge import Knowledge
from harnessd.memory.statements import replacing
from harnessd.memory.statements.learning import Rule
from harnessd.memory.statements.prompts import Prompt
from harnessd.memory.statements.statement import Statement

_MAX_BEARING = 3
_MAX_RULES = 20
_MAX_CHARS = 2400
# So many of the best candidates are checked for having faded.
_MAX_CHECKED = 60
# A prompt this similar to what led to a rule is an occasion for it.
_SIMILAR = 0.35


class RuleChoice:
    """The rules of a project, as they stand to one prompt. Does blocking I/O, through `knowledge`."""

    def __init__(self, knowledge: Knowledge, prompt: Prompt, hits: Sequence[Hit]) -> None:
        self._knowledge = knowledge
        self._prompt = prompt
        self._rules = knowledge.lessons.rules
        self._similar = {(hit.thread, hit.seq) for hit in hits if (hit.similarity or 0) >= _SIMILAR}

    def bearing(self) -> list[Rule]:
        """List the rules that bear on the prompt, the likeliest first."""
        if self._prompt.is_routine and self._prompt.is_question:
            return []
        candidates = sorted(filter(self._count_signs, self._rules), key=self._count_signs, reverse=True)
        return self._take(candidates, _MAX_BEARING, _MAX_CHARS)

    def all(self, first: Sequence[Rule], given_ids: Collection[str]) -> list[Rule]:
        """List as many rules as a briefing has room for: these, then the often repeated, then the latest.

        Those that were given before are left out, but use up their room.
        """
        given = [rule for rule in self._rules if rule.id in given_ids and rule not in first]
        others = [rule for rule in self._rules if rule.id not in given_ids and rule not in first]
        others.sort(key=lambda rule: -min(3, len(rule.evidence)))
        room_chars = _MAX_CHARS - sum(len(rule.text) for rule in given)
        return [*first, *self._take(others, max(0, _MAX_RULES - len(given) - len(first)), room_chars)]

    def is_a_mistake(self, statement: Statement) -> bool:
        """Whether an agent's sentence or command does what a rule forbids."""
        return any(
            replacing.breaks(statement, rule.statement) and self._holds(rule)
            for rule in self._rules
            if not rule.ruled_out.isdisjoint(statement.keys)
        )

    def _count_signs(self, rule: Rule) -> int:
        """Count the signs that a rule bears on the prompt: shared words, and likeness to what led to the rule."""
        signs = len(rule.topic & self._prompt.work)
        if not self._prompt.is_routine and not self._similar.isdisjoint(rule.occasions):
            signs += 1
        return signs

    def _take(self, candidates: Sequence[Rule], limit: int, room: int) -> list[Rule]:
        taken: list[Rule] = []
        for rule in candidates[:_MAX_CHECKED]:
            if len(taken) == limit:
                break
            if len(rule.text) <= room and not self._knowledge.is_loaded(rule.text) and self._holds(rule):
                taken.append(rule)
                room -= len(rule.text)
        return taken

    def _holds(self, rule: Rule) -> bool:
        return not self._prompt.replaces(rule.statement) and self._knowledge.state_of(rule).name == "active"
