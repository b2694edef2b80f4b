"""Reads a prompt or a task for what memory can do for it."""

import re
from dataclasses import dataclass
from itertools import pairwise

from harnessd.memory.languages import detection
from harnessd.memory.statements import kinds, replacing, tool_families
from harnessd.memory.statements.reading import read
from harnessd.memory.statements.statement import Keys, Statement, telling
from harnessd.memory.statements.tokens import EVERYDAY_KEYS, keys_of

_MAX_READ_CHARS = 2000
_MAX_QUESTION_CHARS = 300
_REQUESTS = re.compile(r"\b(?:can|could|would|will) you (?!tell|remind|recall)", re.IGNORECASE)
_ASKS = re.compile(
    r"\s*(?:(?:so|and|hey|btw|ok)\W+)?(?:what|which|who|when|where|why|how|remind me|tell me|recall|do you remember)\b",
    re.IGNORECASE,
)
_NAMES_WHAT_TOOLS_HOLD = re.compile(
    r"""\b(?:commands?|cmd|flags?|invocation|one-liner|curl|output|stack\ ?trace|traceback|errors?|exit\ (?:code|status)
    | print(?:ed)?|return(?:ed)?|ran|(?:did|do)\ (?:we|you|i)\ (?:run|invoke|call|start|launch|edit|touch|change|modify)
    | (?:which|what)\ files?|comandos?|commandes?|befehl|команд\w+|ошибк\w+)\b|命令|报错|コマンド|エラー|명령|오류""",
    re.IGNORECASE | re.VERBOSE,
)
_ASKS_OF_STATE = re.compile(
    r"""\s*(?:(?:so|and|ok)\W+)?(?:(?:is|are|did|does|do|has|have|was)\b[^.?!]*
    \b(?:done|ready|up|down|green|red|ok|clean|live|healthy|broken|blocked|running|back|through|out|in
      | (?:pass|fail|work|push|merg|deploy|finish|fix|build|compil|commit|review|releas|land|upload)\w*)
    (?:\ (?:yet|now|again|already|it|that|this))*\W*$
    | (?:what['’]?s|what\ is)\ (?:the\ (?:status|state)|up\ with|holding\ up)\b
    | did\ (?:the|my|it)\b[^.?!]*\b(?:run|go|start|boot|apply|complete|succeed)\b
    | (?:has|have)\ (?!you\b|we\b|i\b|a\b)[^.?!]*\b(?:run|been|got|gone|come|\w+ed)\b
    | (?:is|are|does|do|did)\b(?![^.?!]*\b(?:us(?:e|ing)|need)\b)[^.?!]*\b(?:yet|now|still|already)\W*$
    | (?:is|are|does|did|has|what['’]?s|where['’]?s|how['’]?s)\ (?:is\ )?(?:the|my|our)
      \ (?:pr|mr|(?:pull|merge)\ request|branch|working\ (?:tree|copy))\b
      (?!\ (?:template|nam|conven|polic|process|title|desc)))""",
    re.IGNORECASE | re.VERBOSE,
)
# These may ask how things stand, or for a lasting fact.
_MAY_ASK_OF_STATE = re.compile(
    r"""\s*(?:(?:is|are|was|were|did|has|have)\ (?:the|my|it|that|this|there(?!\ an?\b))|any(?:thing)?
    | how\ (?:many|much|far)\b.*\b(?:there|done|left|along|failing|open|remain\w*)
    | (?:what\ )?(?:does|did)\b.*\b(?:show|report|say|find|complain)
    | (?:what|how)(?:['’]?s|\ is)\ (?:the|our|my)\ (?:\w+\ )?(?:coverage|progress|score|count|result))\b""",
    re.IGNORECASE | re.VERBOSE,
)
_LOOKS_BACK = re.compile(
    r"\b(?:did|was|were|used|ran|earlier|before|last|yesterday|again|previous(?:ly)?|same|remind|ago)\b",
    re.IGNORECASE,
)
_SMALL_TALK = keys_of(
    """agree approved awesome brb bye cheers coffee day evening gotcha haha hello hm huh interesting k kk lunch meh
    night oops ouch ship sweet tomorrow weekend welcome wow yay"""
)
_BRINGS_IN = frozenset("add get grab remove drop update pin need anade agrega ajoute добавь поставь".split())


@dataclass(frozen=True)
class Prompt:
    """What an agent has just been asked."""

    statements: tuple[Statement, ...]
    keys: Keys
    work: Keys  # its words, and those of the work that it implies
    is_routine: bool  # it could be asked in any project on any day, as "run the tests" could
    is_small_talk: bool  # it is routine, and asks for no work
    is_question: bool
    asks_a_fact: bool  # it is a short question, and no request in the form of one
    asks_how_things_stand: bool  # as "is the build green?" does
    may_ask_how_things_stand: bool  # as "are there any conflicts?" does
    asks_of_the_past: bool
    asks_for_tool_lines: bool  # it asks for an earlier command, its output, or the files that were edited

    def replaces(self, statement: Statement) -> bool:
        """Whether it says that a statement no longer holds. An order to make that change still needs the statement."""
        return any(
            kinds.decides(said)
            and not kinds.orders_a_change(said)
            and replacing.statement_replaces(said, statement)
            for said in self.statements
        )


def read_prompt(text: str) -> Prompt:
    text = text[:_MAX_READ_CHARS]
    statements = read(text)
    keys = frozenset(key for statement in statements for key in statement.keys)
    work = keys
    if any(map(_names_a_dependency, statements)):
        work |= tool_families.DEPENDENCY_WORK
    is_routine = keys <= EVERYDAY_KEYS | _SMALL_TALK or detection.is_everyday(text)
    is_question = bool(_ASKS.match(text)) or any(statement.is_question for statement in statements)
    looks_back = bool(_LOOKS_BACK.search(text))
    names_a_tool_line = _NAMES_WHAT_TOOLS_HOLD.search(text) and (looks_back or not text.isascii())
    is_brief = len(text) <= _MAX_QUESTION_CHARS
    asks_of_the_past = bool(_ASKS.match(text)) and looks_back and not is_routine
    return Prompt(
        statements,
        keys,
        work,
        is_routine=is_routine,
        is_small_talk=bool(keys) and keys <= _SMALL_TALK,
        is_question=is_question,
        asks_a_fact=is_question and not is_routine and is_brief and not _REQUESTS.search(text),
        asks_how_things_stand=is_brief and bool(_ASKS_OF_STATE.match(text)),
        may_ask_how_things_stand=is_brief and bool(_MAY_ASK_OF_STATE.match(text)),
        asks_of_the_past=asks_of_the_past,
        asks_for_tool_lines=is_brief
        and (bool(names_a_tool_line) or (asks_of_the_past and "why" not in text.lower())),
    )


def _names_a_dependency(statement: Statement) -> bool:
    """Whether it brings in something by a bare name, as "add lodash" does and "add a button" does not."""
    return any(
        (verb.text in _BRINGS_IN or verb.text == "in")
        and telling(frozenset(name.keys))
        and name.text.isascii()
        for verb, name in pairwise(statement.tokens)
        if verb.text != "in" or statement.tokens[0].text in ("pull", "bring")
    )
