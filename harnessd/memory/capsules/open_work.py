"""Finds the sentences that tell of unfinished work, and those that finish it. Pure."""

import re
from collections.abc import Iterator

from harnessd.memory.statements import sentences
from harnessd.memory.statements.reading import read
from harnessd.memory.statements.statement import Keys, telling

_UNFINISHED = re.compile(
    r"""\b(?:half(?:way)?[- ](?:\w+ed|done|way|through|written|built|run) | halfway | midway | partway
      | (?:partially|partly)\ (?:\w+ed|done|complete|written) | unfinished | incomplete | in\ progress | wip
      | not\ (?:\w+\ ){0,5}yet | n['\u2019]t\ (?:\w+\ ){0,6}yet | yet\ to\ be
      | still\ (?:needs?|has\ to|have\ to|to\ do|to\ be|missing|open|pending|fails?|failing|broken|blocked|waiting)
      | (?:is|are)\ (?:still\ )?(?:left|pending|outstanding|next)(?=\W*$|[,;]|\ to\ |\ for\ |\ and\ )
      | remains?(?=\W*$|\ to\ ) | (?:left|remaining)\ to | remaining\ (?:work|steps?|tasks?|items?)
      | what['\u2019]s\ left
      | (?:to-?do|remaining|left|pending|next)(?=:) | next\ steps?\ (?:is|are) | blocked\ (?:on|by)
      | (?:stopped|paused|stopping|left\ off)\ (?:at|after|before|here) | pick\ (?:this|it)\ up
      | ran\ out\ of\ time | still\ (?:on|uses?)\ the\ old | through\ \d+\ of\ (?:the\ )?\d+
      | (?:continue|finish|resume)\b[^.]{0,40}\b(?:tomorrow|later|next\ time)
      | (?:did\ not|didn['\u2019]t|could\ not|couldn['\u2019]t)\ (?:finish|complete|get\ to)
      | a\ medias | a\ medio | pendientes? | todav[ií]a\ (?:no|falta\w*) | a[uú]n\ no | faltan?
      | [àa]\ moiti[ée] | pas\ encore | (?:il\ )?reste\ [àa] | noch\ (?:nicht|offen) | zur\ hälfte | fehl(?:t|en)\ noch
      | ainda\ (?:não|falta\w*) | pela\ metade | non\ ancora | a\ metà
      | наполовину | частично | остал[оаи]сь | (?:ещ[её]|пока)\ не | не\ (?:закончен|заверш[её]н)\w*)\b
      | 一半 | 还没 | 尚未 | 未完成 | 还需要 | 还剩 | 待办
      | 途中 | まだ | 未完了 | 残って | 半分 | 아직 | 남았 | 절반""",
    re.IGNORECASE | re.VERBOSE,
)
_FINISHED = re.compile(
    r"""\b(?:done|finished|completed?|fixed|resolved|applied|implemented|migrated|ported|added|landed|merged|shipped
      |passe?s|passing|rolled\ back|reverted|abandon(?:ed)?|cancell?ed|no\ longer\ needed|forget\ about
      |terminad[oa]s?|completad[oa]s?|aplicad[oa]s?|list[oa]|terminée?s?|appliquée?s?|fertig|erledigt|abgeschlossen
      |concluíd[oa]s?|готов[оаы]?|заверш[её]н[аоы]?|закончен[аоы]?|примен[её]н[аоы]?|исправлен[аоы]?)\b
      | 完成 | 已修复 | 完了 | 완료""",
    re.IGNORECASE | re.VERBOSE,
)
# "Nothing is left" tells of no open work, and "it is not done" of no finished work.
_NOTHING_OPEN = re.compile(
    r"(?i)\b(?:nothing|none|no\s+(?:\w+\s+){0,2}(?:is|are|left|pending)|no\s+(?:\w+\s+){0,7}remain\w*)\b"
)
# "If it is not merged yet" tells what a program does.
_CONDITION = re.compile(r"(?i)\b(?:if|when|whenever|unless|whether)\b[^,;]*$")
_NOT_SO = re.compile(
    r"(?i)\b(?:not|never|until|once|when|after|before|if|will|should|must|needs?|nicht|pas|не)\b"
    r"|n['\u2019]t\b|未|没"
)
_ALL_FINISHED = re.compile(
    r"(?i)\b(?:all|everything(?: is)?|that['\u2019]s all)(?: now)? (?:done|finished|complete)\b"
    r"|\bnothing (?:is )?left\b"
)
_OPEN_HEADING = re.compile(
    r"(?i)[\W\d]*(?:remaining(?: \w+)?|pending(?: tasks)?|next steps?|to-? ?do|still to do"
    r"|what['\u2019]s left|open items"
    r"|outstanding|left to do|not done(?: yet)?)[\s*:]*"
)
_LISTED = re.compile(r"\s*(?:[-*+•]|\d{1,2}[.)])\s+(?!\[[xX]\])(\[ \]\s*)?(.+)")
_MIN_SHARE = 0.5


def find_open(text: str) -> Iterator[str]:
    """Yield the sentences that tell of unfinished work, unticked boxes, and lists under a heading such as "To do"."""
    is_under_a_heading = False
    for line in filter(str.strip, sentences.without_code(text).splitlines()):
        listed = _LISTED.fullmatch(line)
        if _OPEN_HEADING.fullmatch(line):
            is_under_a_heading = True
        elif listed and (listed[1] or is_under_a_heading) and not line.rstrip("* ").endswith(":"):
            if not _NOTHING_OPEN.search(line):
                yield listed[2].strip()
        elif not line.startswith(("|", "#")):
            is_under_a_heading = False
            yield from (sentence.text for sentence in sentences.split(line) if is_open(sentence.text))
        else:
            is_under_a_heading = False


def is_open(sentence: str) -> bool:
    if sentence.rstrip("*) ").endswith(("?", "\uff1f", ":")):
        return False
    unfinished = _UNFINISHED.search(sentence)
    if not unfinished or _CONDITION.search(sentence[: unfinished.start()]):
        return False
    return not _NOTHING_OPEN.search(sentence)


def find_done(text: str) -> Iterator[str]:
    """Yield the sentences that tell of finished or abandoned work."""
    for sentence in sentences.split(sentences.without_code(text)):
        words = sentence.text
        is_finished = _FINISHED.search(words) and not _NOT_SO.search(words)
        if (
            (is_finished or finishes_all(words))
            and not is_open(words)
            and not words.endswith(("?", "\uff1f"))
        ):
            yield words


def finishes_all(sentence: str) -> bool:
    """Whether it says that all of its own conversation's work is finished."""
    return bool(_ALL_FINISHED.search(sentence)) and not re.search(r"(?i)\b(?:but|except|apart)\b", sentence)


def finishes(done: str, unfinished: str) -> bool:
    """Whether a sentence of finished work is about this unfinished work. Migration 41 is not migration 42."""
    # What is open is told by the clause that says so, and not by what is listed as done beside it.
    clauses = [clause for clause in re.split(r"[;,]| but | and ", unfinished) if _UNFINISHED.search(clause)]
    subjects = [keys for keys in map(_subject, clauses) if keys] or [_subject(unfinished)]
    finished = _subject(done)
    return _covers(finished, subjects[0])


def _covers(finished: Keys, subject: Keys) -> bool:
    numbers = {key for key in subject if key[0].isdigit()}
    shared = finished & subject
    if not telling(shared) or (numbers and not numbers & finished):
        return False
    return len(shared) > _MIN_SHARE * len(subject) or (bool(numbers) and len(shared) > 1)


def _subject(sentence: str) -> Keys:
    """Return a sentence's words, less those that only say how far the work is."""
    words = _FINISHED.sub(" ", _UNFINISHED.sub(" ", sentence))
    return frozenset(key for statement in read(words) for key in statement.keys)
