"""Splits text into sentences, and tells a writer's own words from what they quote or paste."""

import re
from typing import NamedTuple

_END = re.compile(
    r"[.!?](?<!\be\.g\.)(?<!\bi\.e\.)(?<!\bvs\.)(?<!^\d\.)[.!?]*[\"')*]*(?!\S)|[。！？।؟]+|\n+|\Z",
    re.MULTILINE,
)
_BULLET = re.compile(r"\s*(?:(?:[-*+•]|\d{1,2}[.)])\s+)?")
_FENCED = re.compile(r"^[ \t]*(```|~~~).*?(?:^[ \t]*\1|\Z)|```.*?```", re.DOTALL | re.MULTILINE)
_QUOTED = re.compile(
    r"""^[ \t]*(?:>|\$\ |\#|//|\|).*          # a quoted line, a command, a heading, a comment or a table's row
    | ^(?:\t|\ {4})(?![ \t]*[-*]\ ).*         # an indented line
    | ^[ \t]*(?:\[?(?:error|warn|warning|info|debug|hint|fatal)[\]:]|npm\ (?:warn|err)).*  # a program's output
    | <(?P<tag>[a-z][\w-]*)[^<>\n]*>[\s\S]*?</(?P=tag)>
    | "{3}[\s\S]*?"{3}""",
    re.MULTILINE | re.VERBOSE | re.IGNORECASE,
)
_INLINE_QUOTATION = re.compile(r"""["][^"]*"|“[^”]*”|«[^»]*»|„[^“]*“|「[^」]*」|(?<!\w)'[^'\n]*'(?!\w)""")
# A shorter quotation is a name or a value.
_MIN_QUOTATION_CHARS = 25
# What follows one of these is somebody else's text, to the end of the message.
_INTRODUCES_A_PASTE = re.compile(
    r"""\b(?:says|said(?<!\bi\ said)(?!\ (?:this|that|it)\ before)|according\ to|dice|sagt|dit)\b
    | \b(?:wrote|writes|reads|states|prints|printed|schreibt)(?:\ that\b|\s*[:"“'])
    | \b(?:issue|ticket|bug|report|comments?|review|reviewer|e-?mail|message|slack|logs?|output|error|trace|traceback
         |readme|docs?|spec|post|article|page|customer|following|pasted?|pasting|this|here|below|got|from)\b
      [^:\n]{0,60}:(?=\s)
    | ^-{3,}\s*$ | ^(?:title|subject|description|from):
    | пишет|говорит|написано|写道|写着|如下|書いてあ|以下""",
    re.MULTILINE | re.VERBOSE | re.IGNORECASE,
)
# These end in a colon too, but what follows is the writer's.
_INTRODUCES_OWN_WORDS = re.compile(
    r"\b(?:from now|from here on|remember|rules?|going forward|(?:in|for) this (?:repo|project|codebase))",
    re.IGNORECASE,
)


class Sentence(NamedTuple):
    """A sentence or a line, and its offset in the text."""

    start: int
    text: str

    @property
    def end(self) -> int:
        return self.start + len(self.text)


def split(text: str) -> list[Sentence]:
    """List a text's sentences, without their bullets. No sentence runs over the end of a line."""
    sentences = []
    position = 0
    for end in _END.finditer(text):
        bullet = _BULLET.match(text, position, end.end())
        start = bullet.end() if bullet else position
        sentence = text[start : end.end()].rstrip()
        if sentence:
            sentences.append(Sentence(start, sentence))
        position = end.end()
    return sentences


def without_code(text: str) -> str:
    """Blank out fenced code. Offsets stay as they are."""
    if "```" not in text and "~~~" not in text:
        return text
    return _FENCED.sub(_blank, text)


def without_quotations(text: str) -> str:
    """Blank out code, quotations and a program's output. Offsets stay as they are."""
    return _INLINE_QUOTATION.sub(_fill, _QUOTED.sub(_blank, without_code(text)))


def own_words(text: str) -> str:
    """Blank out quotations, and also cut off whatever may be a paste. It errs towards cutting."""
    text = without_code(text)
    end = len(text)
    for found in _INTRODUCES_A_PASTE.finditer(text):
        lead_in = text[max(0, found.start() - 30) : found.end()]
        if not _INTRODUCES_OWN_WORDS.search(lead_in):
            end = found.start()
            break
    visible = without_quotations(text)
    # Half a sentence can mean anything.
    whole = [sentence.end for sentence in split(visible) if sentence.end <= end]
    return visible[: max(whole, default=0)]


def _blank(found: re.Match[str]) -> str:
    return "\n" * len(found[0])


def _fill(quotation: re.Match[str]) -> str:
    """Hide a quotation's words, and keep the sentence around it in one piece."""
    if len(quotation[0].encode()) < _MIN_QUOTATION_CHARS:
        return quotation[0]
    return "…" * len(quotation[0])
