"""Picks the sentences of a recalled message that matter to a prompt. Pure."""

from collections.abc import Sequence

from harness_protocol.recall import Hit
from harnessd.memory.statements import kinds
from harnessd.memory.statements.prompts import Prompt
from harnessd.memory.statements.reading import Statement, telling

# A message of this length is given whole, since its sentences lean on each other.
_SHORT_CHARS = 450
_SHORT_ANSWER_CHARS = 240
_MAX_PASSAGE_CHARS = 420
_MAX_SENTENCE_CHARS = 500
_GAP = " [...] "


def is_short(hit: Hit) -> bool:
    if hit.said_as in ("answer", "report"):
        return len(hit.text) <= _SHORT_ANSWER_CHARS
    return len(hit.text) <= _SHORT_CHARS


def choose(hit: Hit, statements: Sequence[Statement], prompt: Prompt) -> list[Statement]:
    """Choose among a message's sentences, in their order: all of a short one, and else those that match best."""
    if is_short(hit):
        return list(statements)

    def match_of(statement: Statement) -> float:
        shared = statement.keys & prompt.keys
        weight = len(telling(shared)) + 0.3 * len(shared - telling(shared))
        if kinds.decides(statement):
            weight += 0.5
        return weight

    matches = [match_of(statement) for statement in statements]
    chosen: list[int] = []
    room = _MAX_PASSAGE_CHARS
    for position in sorted(range(len(statements)), key=lambda position: -matches[position]):
        length = len(statements[position].text)
        if not chosen or (length <= room and 2 * matches[position] > matches[chosen[0]]):
            chosen.append(position)
            room -= length
    # A heading, a question or a lead-in means little without the sentence after it.
    for position in list(chosen):
        is_open = statements[position].is_question or statements[position].text.rstrip("*").endswith(":")
        if position + 1 < len(statements) and (
            is_open or len(statements[position + 1].text) <= min(room, 120)
        ):
            chosen.append(position + 1)
            room -= len(statements[position + 1].text)
    return [statements[position] for position in sorted(set(chosen))]


def adds_something(statements: Sequence[Statement], prompt: Prompt) -> bool:
    """Whether they tell something, and do not merely ask, order, nod or repeat the prompt."""
    told = frozenset(
        key
        for statement in statements
        if not statement.is_question and (prompt.looks_back or not kinds.is_a_task(statement))
        for key in statement.keys
    )
    if any(map(kinds.decides, statements)) or prompt.is_question:
        return bool(told - prompt.keys)
    return bool(telling(told - prompt.keys))


def join(text: str, statements: Sequence[Statement]) -> str:
    """Quote these sentences of a text, and mark the gaps between them."""
    parts = []
    end = None
    for statement in statements:
        start = statement.sentence.start
        if end is not None:
            between = text[end:start]
            parts.append(_GAP if any(character.isalpha() for character in between) else between)
        parts.append(statement.text[:_MAX_SENTENCE_CHARS])
        end = statement.sentence.end
    return "".join(parts)
