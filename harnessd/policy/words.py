"""Reads one shell word as bash would: takes its quotes out, and notes globs and expansions."""

import glob
import re
from typing import NamedTuple

# A quoted string, an escaped character, or one bare character.
PIECE = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.|.""", re.DOTALL)
# The start of something that the shell replaces with a value.
EXPANSION = re.compile(r"`|\$[\w{(\[@*#$!'\"-]")

# These three are matched against `_Piece.shape`.
_ENDS_A_WORD = re.compile(r"""[\s'";&|<>()]""")
# Braces, `$'...'`, and a tilde other than the user's own.
_REWRITTEN = re.compile(r"^[^{]*+\{(?>.*?(?:,|\.\.)).*\}|\$\0|^~[^/]|[=:]~")
_GLOB = re.compile(r"[*?]|^[^\[]*+\[.*\]")


class Word(NamedTuple):
    """One word of a command."""

    # Its value if that `is_known`, and otherwise the word as written.
    text: str
    is_known: bool = True
    # The glob, if the shell would match the word against files.
    pattern: str | None = None


class _Piece(NamedTuple):
    """One match of `PIECE`, in the four forms that reading a word needs."""

    # What it adds to the word's text.
    value: str
    # What it adds to the word's glob, in which only bare characters are special.
    pattern: str
    # Its characters that the shell would search for expansions.
    expandable: str
    # A bare character as it is, NUL for a quoted string, and `_` for an escaped character.
    shape: str


def read_word(written: str, home: str) -> Word | None:
    """Return the word that a shell would make of some text, or None if the text is not one word."""
    pieces = _split(written)
    shape = "".join(piece.shape for piece in pieces)
    if _ENDS_A_WORD.search(shape):
        return None
    if _REWRITTEN.search(shape) or EXPANSION.search("".join(piece.expandable for piece in pieces)):
        return Word(written, is_known=False)
    value = "".join(piece.value for piece in pieces)
    pattern = "".join(piece.pattern for piece in pieces)
    if shape.startswith("~"):
        value = home + value[1:]
        pattern = glob.escape(home) + pattern[1:]
    if _GLOB.search(shape):
        return Word(value, pattern=pattern)
    return Word(value)


def expandable_text(written: str) -> str:
    """Return the characters in which the shell would look for expansions. The rest become spaces."""
    return "".join(piece.expandable for piece in _split(written))


def _split(written: str) -> list[_Piece]:
    return [_read_piece(text) for text in PIECE.findall(written)]


def _read_piece(text: str) -> _Piece:
    if len(text) == 1:
        return _Piece(text, text, text, text)
    if text[0] == "\\":
        return _Piece(text[1], glob.escape(text[1]), " ", "_")
    quoted = text[1:-1]
    if text[0] == "'":
        return _Piece(quoted, glob.escape(quoted), " ", "\0")
    value = re.sub(r'\\([$`"\\])|\\\n', r"\1", quoted)
    expandable = re.sub(r"\\.", " ", quoted, flags=re.DOTALL) + " "
    return _Piece(value, glob.escape(value), expandable, "\0")
