"""Makes a capsule's items by quoting a conversation's messages. Pure: no model is asked."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from harness_protocol.capsules import CapsuleItem, ItemKind
from harness_protocol.threads import Message
from harnessd.memory.capsules import open_work
from harnessd.memory.paths_in_play import EDITED, files_of_edit
from harnessd.memory.statements import kinds, replacing, sentences
from harnessd.memory.statements.prompts import read_prompt
from harnessd.memory.statements.reading import read

UNANSWERED = "Cut off before it was answered: "
_MOST: dict[ItemKind, int] = {
    "objective": 2,
    "constraint": 6,
    "decision": 8,
    "open": 6,
    "done": 15,
    "progress": 4,
}
_MAX_ITEM_CHARS = 300
_MAX_PASSAGE_CHARS = 600
_MAX_READ_CHARS = 1500
_MAX_SCANNED_CHARS = 20_000
_MIN_REQUEST_CHARS = 12
_MAX_FILES = 12
_AGREED = re.compile(r"(?i)\b(?:decided|agreed|settled on|went with|going with|chose|decision)\b")
_IS_A_NOD = re.compile(r"(?i)(?:ok|okay|sure|noted|understood|got it)\W*")
_MAX_ASIDE_CHARS = 160
_MAX_ASIDES = 3
# An agent seldom says that it has finished what it called unfinished long before.
_TURNS_OF_OPEN_WORK = 3


@dataclass
class _Turn:
    """A prompt of the user's, with all that followed it."""

    messages: list[Message] = field(default_factory=list)

    @property
    def prompt(self) -> Message | None:
        return self.messages[0] if self.messages[0].role == "user" else None

    @property
    def is_aside(self) -> bool:
        """Whether it is a one-line question or courtesy, which changed nothing and tells of no open work."""
        prompt = self.prompt
        if prompt is None or len(prompt.text) > _MAX_ASIDE_CHARS or "\n" in prompt.text:
            return False
        for message in self.messages:
            if message.said_as in ("choice", "plan", "summary") or message.text.startswith(EDITED):
                return False
            if message.role != "tool" and any(open_work.find_open(message.text[:_MAX_SCANNED_CHARS])):
                return False
        asked = read_prompt(prompt.text)
        has_run_nothing = all(message.role != "tool" for message in self.messages)
        answers = [message.text[:_MAX_READ_CHARS] for message in self.messages if message.role == "assistant"]
        has_finished_nothing = not any(any(open_work.find_done(answer)) for answer in answers)
        return asked.is_question or (asked.is_routine and has_run_nothing and has_finished_nothing)


def make_items(messages: Sequence[Message], distilled: Sequence[CapsuleItem] = ()) -> list[CapsuleItem]:
    """Quote a conversation, whose messages are oldest first. One that had only asides has no objective.

    What an agent has `distilled` stands for the messages up to the last that it cites, but the user's constraints
    stay, in their own words.
    """
    turns = _split_into_turns(messages)
    working = [turn for turn in turns if not turn.is_aside]
    # So many questions are a discussion.
    if not working and len(turns) > _MAX_ASIDES:
        working = turns
    quoted = [*_objectives(working), *_settled(messages), *_open(working), *_done(turns), *_progress(working)]
    if not working:
        quoted += [
            _item("progress", message.text, message) for turn in turns[-1:] for message in _spoken(turn)
        ]
    if distilled:
        quoted = _beside_the_distilled(quoted, distilled)
    order = {message.seq: position for position, message in enumerate(messages)}
    items = sorted([*distilled, *quoted], key=lambda item: order.get(item.seq, -1))
    users = {message.seq for message in messages if message.role == "user"}
    standing = [item for item in items if not _is_overtaken(item, items, order, users)]
    kept = []
    for kind, most in _MOST.items():
        of_kind = {item.text: item for item in standing if item.kind == kind}
        kept += list(of_kind.values())[-most:]
    return kept


def shorten(text: str, most: int) -> str:
    """Keep the start and the end of a long text, cut between words."""
    text = text.strip()
    if len(text) <= most:
        return text
    start, end = text[: most * 2 // 3], text[-most // 3 :]
    start = re.sub(r"\s\S{0,20}$", "", start)
    end = re.sub(r"^\S{0,20}\s", "", end)
    return f"{start} [...] {end}"


def _item(kind: ItemKind, text: str, message: Message, most: int = _MAX_ITEM_CHARS) -> CapsuleItem:
    return CapsuleItem(kind=kind, text=shorten(text, most), seq=message.seq)


def _split_into_turns(messages: Sequence[Message]) -> list[_Turn]:
    turns: list[_Turn] = []
    for message in messages:
        if not turns or (message.role == "user" and message.said_as in ("typed", "scripted", None)):
            turns.append(_Turn())
        turns[-1].messages.append(message)
    return turns


def _objectives(working: Sequence[_Turn]) -> Iterator[CapsuleItem]:
    """Yield the first request that names a subject, and the latest, since a long conversation drifts."""
    prompts = [turn.prompt for turn in working if turn.prompt]
    telling = [prompt for prompt in prompts if _names_a_subject(prompt)]
    requests = [prompt for prompt in telling[1:] if not prompt.text.rstrip().endswith("?")]
    for prompt in (telling or prompts)[:1] + requests[-1:]:
        is_a_plan = prompt.said_as == "plan"
        yield _item("objective", prompt.text.partition("\n")[0] if is_a_plan else _prose(prompt.text), prompt)


def _names_a_subject(prompt: Message) -> bool:
    """Whether it says more than "go on", a bare slash command or a pasted log does."""
    if prompt.said_as == "plan":
        return True
    words = sentences.own_words(prompt.text[:_MAX_READ_CHARS]).strip()
    return (
        len(words) >= _MIN_REQUEST_CHARS
        and not re.fullmatch(r"/\S+", words)
        and not read_prompt(words).is_routine
    )


def _prose(text: str) -> str:
    """Leave out code, tables and blank lines, unless there is nothing else."""
    lines = sentences.without_code(text[:_MAX_SCANNED_CHARS]).splitlines()
    return "\n".join(line for line in lines if line.strip() and not line.startswith("|")) or text


def _settled(messages: Sequence[Message]) -> Iterator[CapsuleItem]:
    """Yield the constraints and decisions. Of an agent's words, only those that say that something was decided."""
    plans = [message for message in messages if message.said_as == "plan"]
    for plan in plans[-1:]:
        # A plan opens with its aim and its approach, and ends with how to test it.
        text = _prose(plan.text)
        if len(text) > _MAX_PASSAGE_CHARS:
            text = re.sub(r"\s\S{0,20}$", "", text[:_MAX_PASSAGE_CHARS]) + " [...]"
        yield CapsuleItem(kind="decision", text=text, seq=plan.seq)
    for message in messages:
        if message.said_as == "choice":
            yield _item("decision", message.text.partition("\n")[0], message)
        elif message.role == "user" and message.said_as != "plan":
            for statement in read(sentences.own_words(message.text[:_MAX_READ_CHARS])):
                if statement.is_machine_made or statement.text.endswith(":"):
                    continue
                if kinds.instructs(statement) or (kinds.forbids(statement) and not statement.is_question):
                    yield _item("constraint", statement.text, message)
                elif kinds.decides(statement):
                    yield _item("decision", statement.text, message)
    answers = [message for message in messages if message.said_as == "answer"]
    for answer in answers[-_TURNS_OF_OPEN_WORK:]:
        for sentence in sentences.split(_prose(answer.text)):
            if _AGREED.search(sentence.text) and kinds.is_decision(sentence.text):
                yield _item("decision", sentence.text, answer)


def _open(working: Sequence[_Turn]) -> Iterator[CapsuleItem]:
    for turn in working[-_TURNS_OF_OPEN_WORK:]:
        for message in _spoken(turn):
            text = message.text[-_MAX_SCANNED_CHARS:]
            # A request tells of work to do, which its answer has since dealt with.
            if message.role == "user" and turn is not working[-1] and _has_edits(turn):
                continue
            # A host's summary lists the work that then went on.
            if message.said_as == "summary" and (
                turn is not working[-1] or _is_answered_after(turn, message)
            ):
                continue
            if message.role == "user":
                text = sentences.own_words(text)
            yield from (_item("open", sentence, message) for sentence in open_work.find_open(text))
    prompt = working[-1].prompt if working else None
    if prompt and working[-1].messages[-1].role == "tool" and _names_a_subject(prompt):
        yield _item("open", UNANSWERED + prompt.text.partition("\n")[0], prompt)


def _is_answered_after(turn: _Turn, summary: Message) -> bool:
    later = turn.messages[turn.messages.index(summary) + 1 :]
    return any(message.said_as == "answer" for message in later)


def _done(turns: Sequence[_Turn]) -> Iterator[CapsuleItem]:
    for turn in turns[-2 * _TURNS_OF_OPEN_WORK :]:
        for message in _spoken(turn):
            yield from (
                _item("done", each, message) for each in open_work.find_done(message.text[:_MAX_READ_CHARS])
            )


def _progress(working: Sequence[_Turn]) -> Iterator[CapsuleItem]:
    """Yield the edited files, the last command, and the last answer or a summary that is later."""
    messages = [message for turn in working for message in turn.messages]
    edits = [message for message in messages if message.role == "tool" and message.text.startswith(EDITED)]
    paths = list(dict.fromkeys(path for edit in reversed(edits) for path in files_of_edit(edit.text)))
    if edits:
        yield _item("progress", EDITED + ", ".join(paths[:_MAX_FILES]), edits[-1], _MAX_PASSAGE_CHARS)
    commands = [message for message in messages if message.role == "tool" and message.text.startswith("$ ")]
    for command in commands[-1:]:
        yield _item("progress", command.text, command)
    last_words = [
        message for message in messages if message.role == "assistant" and message.said_as != "report"
    ]
    for message in last_words[-1:]:
        if not _IS_A_NOD.fullmatch(message.text):
            yield _item("progress", _prose(message.text), message, _MAX_PASSAGE_CHARS)


def _spoken(turn: _Turn) -> list[Message]:
    return [
        message
        for message in turn.messages
        if message.role != "tool" and message.said_as not in ("plan", "choice", "report")
    ]


def _has_edits(turn: _Turn) -> bool:
    return any(message.role == "tool" and message.text.startswith(EDITED) for message in turn.messages)


def _beside_the_distilled(
    quoted: Sequence[CapsuleItem], distilled: Sequence[CapsuleItem]
) -> list[CapsuleItem]:
    last_cited = max(item.seq for item in distilled)
    has_an_objective = any(item.kind == "objective" for item in distilled)
    return [
        item
        for item in quoted
        if item.seq > last_cited
        or item.kind in ("constraint", "done", "progress")
        or (item.kind == "objective" and not has_an_objective)
        # Whatever the agent made of it, a decision that reverses one of its own must be seen to.
        or (item.kind == "decision" and all(item.seq != other.seq for other in distilled))
    ]


def _is_overtaken(
    item: CapsuleItem, items: Sequence[CapsuleItem], order: dict[int, int], users: set[int]
) -> bool:
    """Whether a later item finishes this open work, or replaces this one-sentence decision or constraint.

    `order` gives each seq's place in time, and `users` are those of the user's messages. Only those replace anything.
    """
    later = [other for other in items if order.get(other.seq, -1) > order.get(item.seq, -1)]
    if item.kind == "open":
        done = [other.text for other in later if other.kind == "done"]
        return any(open_work.finishes_all(text) or open_work.finishes(text, item.text) for text in done)
    if item.kind not in ("decision", "constraint") or len(read(item.text)) > 1:
        return False
    return any(
        replacing.replaces(other.text, item.text)
        for other in later
        if other.kind in ("decision", "constraint") and other.seq in users and not other.is_distilled
    )
