"""Picks the sentences of a recalled message that matter to a prompt. Pure."""

from collections.abc import Callable, Sequence

from harness_protocol.recall import Hit
from harnessd.memory.statements import kinds
from harnessd.memory.statements.cue_phrases import Cue
from harnessd.memory.statements.prompts import Prompt
from harnessd.memory.statements.reading import read
from harnessd.memory.statements.statement import Statement, telling
from harnessd.memory.statements.tokens import ACTIVITY_KEYS

# A message of this length is given whole, since its sentences lean on each other.
_SHORT_CHARS = 450
_SHORT_ANSWER_CHARS = 240
_TERSE_CHARS = 160
_MAX_PASSAGE_CHARS = 420
_MAX_SENTENCE_CHARS = 500
_MAX_SEQUEL_CHARS = 120
# A further sentence needs this share of the best one's worth.
_NEARLY_AS_GOOD = 0.7
_DECISION_WORTH = 1.0
_MIN_ITEM_WORDS = 10
_MIN_PARTICULARS = 2
_GAP = " [...] "


def is_the_users(hit: Hit) -> bool:
    """Whether a person wrote or chose it. They approved a plan, but an agent wrote that. Nor is a script a person."""
    return hit.kind == "memory" or (hit.role == "user" and hit.said_as not in ("plan", "scripted"))


def is_short(hit: Hit, prompt: Prompt | None = None) -> bool:
    if hit.is_part or (hit.said_as and not is_the_users(hit) and hit.text.startswith("#")):
        return False
    if hit.said_as and not is_the_users(hit) and not (prompt and prompt.asks_a_fact):
        return len(hit.text) <= _SHORT_ANSWER_CHARS
    return len(hit.text) <= _SHORT_CHARS


def is_terse(hit: Hit) -> bool:
    """Whether a message is a line or two, and so about one thing."""
    return not hit.is_part and len(hit.text) <= _TERSE_CHARS


def choose(
    hit: Hit, statements: Sequence[Statement], prompt: Prompt, worth: Callable[[str], float]
) -> list[Statement]:
    """Choose the sentences of a long message that match best, each with a short one that follows. The best is first.

    Headings, tables, logs and lines of code are scraps without their surroundings, and are never chosen.
    """
    worths = {
        position: worth(statement.text) + _DECISION_WORTH * kinds.decides(statement)
        for position, statement in enumerate(statements)
        if statement.is_prose
        and _tells(statement, prompt)
        and (is_the_users(hit) or not _is_a_fragment(statement))
    }
    chosen: list[int] = []
    room = _MAX_PASSAGE_CHARS
    for position in sorted(worths, key=lambda position: -worths[position]):
        length = len(statements[position].text)
        if not chosen or (length <= room and worths[position] > _NEARLY_AS_GOOD * worths[chosen[0]]):
            chosen.append(position)
            room -= length
    for position in list(chosen):
        sequel = position + 1
        if (
            sequel in worths
            and sequel not in chosen
            and _goes_on(statements[position], statements[sequel], room)
        ):
            chosen.append(sequel)
            room -= len(statements[sequel].text)
    return [statements[position] for position in chosen]


def _is_a_fragment(statement: Statement) -> bool:
    """Whether it is one of the short items of which agents make lists."""
    is_a_sentence = statement.text.rstrip("*)").endswith((".", "!", "。"))
    return not is_a_sentence and statement.word_count < _MIN_ITEM_WORDS and not kinds.decides(statement)


def _goes_on(statement: Statement, following: Statement, room: int) -> bool:
    is_on_the_same_line = following.sentence.start == statement.sentence.end + 1
    return is_on_the_same_line and len(following.text) <= min(room, _MAX_SEQUEL_CHARS)


def _tells(statement: Statement, prompt: Prompt) -> bool:
    """Whether it states something. An earlier order does only if it has particulars, or the prompt asks about it."""
    if statement.is_question:
        return False
    news = telling(statement.keys - prompt.keys)
    return len(news) >= _MIN_PARTICULARS or prompt.asks_a_fact or not kinds.is_a_task(statement)


def has_most_of(hit: Hit, prompt: Prompt) -> bool:
    """Whether a short statement of the user's has most of the prompt's subject.

    Long answers repeat a subject's words until they are no longer rare. That must not count against the user's.
    """
    if not is_the_users(hit) or not is_short(hit) or hit.speaker:
        return False
    subject = telling(prompt.keys)
    stated = [one for one in read(hit.text) if not one.is_question and not kinds.is_a_task(one)]
    shared = subject.intersection(key for statement in stated for key in statement.keys)
    if len(shared) == 1 and not prompt.asks_a_fact:
        return shared == subject
    return bool(shared) and 2 * len(shared) >= len(subject)


def prescribes_for(hit: Hit, prompt: Prompt) -> bool:
    """Whether the user has said how an everyday order is to be carried out, as in "the tests need Docker"."""
    activities = prompt.keys & ACTIVITY_KEYS
    if prompt.is_question or not activities or not is_the_users(hit) or not is_short(hit):
        return False
    return any(statement.keys & activities and kinds.prescribes(statement) for statement in read(hit.text))


def adds_something(statements: Sequence[Statement], prompt: Prompt) -> bool:
    """Whether they tell something, and do not merely ask, order, nod or repeat the prompt."""
    told = frozenset(key for statement in statements if _tells(statement, prompt) for key in statement.keys)
    if len(told) < 2 and not telling(told):
        return False
    if any(Cue.KEEPS in statement.cues or statement.dropped for statement in statements):
        return True
    if any(map(kinds.decides, statements)) or prompt.asks_a_fact:
        return bool(told - prompt.keys)
    return bool(telling(told - prompt.keys))


def join(text: str, statements: Sequence[Statement]) -> str:
    """Quote these sentences of a text in their order, and mark the gaps between them."""
    parts = []
    end = None
    for statement in sorted(statements, key=lambda statement: statement.sentence.start):
        if end is not None:
            between = text[end : statement.sentence.start]
            parts.append(_GAP if any(character.isalpha() for character in between) else between)
        parts.append(text[statement.sentence.start : statement.sentence.end][:_MAX_SENTENCE_CHARS])
        end = statement.sentence.end
    return "".join(parts)
