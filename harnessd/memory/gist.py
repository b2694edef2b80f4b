"""Rewrites a chunk of code as the plain words that a sentence model is given. Pure.

Such a model reads only the start of a text, and knows prose. Punctuation, keywords and repeats would use up its room.
"""

import posixpath
import re

_MAX_WORDS = 400
_WORD = re.compile("[A-Z]+s?(?![a-z])|[A-Z]?[a-z\x80-\U0010ffff]+")
# That of documentation comments.
_MARKUP = re.compile(
    r"</?(?:p|pre|code|summary|remarks|param|returns|see|typeparam|li|ul|b|em|a)\b[^<>]{0,200}>"
    r"|[@\\](?:code|link)\b|https?://\S+"
)
_IMPORT = re.compile(
    r"^[ \t]*(?:import |from \S+ import |use |using [\w.]+;|package |#include|require[ _(]|['\"]use strict).*",
    re.MULTILINE,
)
# A comment, or a run of them, at the very start.
_FIRST_COMMENT = re.compile(r"(?:<\?php)?\s*(?:/\*.*?\*/|(?:(?://|#)[^\n]*\n)+)", re.DOTALL)
_IS_LEGAL = re.compile(r"copyright|licensed|SPDX-", re.IGNORECASE)
_KEYWORDS = frozenset(
    """public private protected internal static final const let var val void self this def defp fn func pub mut
    end do else elif nil null none true false int auto typename constexpr inline export override param""".split()
)


def of_chunk(path: str, within: str, text: str) -> str:
    """Return the words of a chunk's folder and file, of the definitions that it is `within`, and of its text."""
    place = " ".join(posixpath.splitext(path)[0].split("/")[-2:])
    comment = _FIRST_COMMENT.match(text)
    if comment and _IS_LEGAL.search(comment[0]):
        text = text[comment.end() :]
    body = _MARKUP.sub(" ", _IMPORT.sub("", text))
    words: list[str] = []
    seen_pairs = set()
    previous = ""
    for found in _WORD.findall(f"{place} {within} {body}"):
        word = found.lower()
        if word in _KEYWORDS or (len(word) == 1 and word.isascii()):
            continue
        if word != previous and (previous, word) not in seen_pairs:
            words.append(word)
        seen_pairs.add((previous, word))
        previous = word
    return " ".join(words[:_MAX_WORDS])
