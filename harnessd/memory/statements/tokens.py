"""Turns a sentence into cues, and words in a form that can be compared."""

import re
import unicodedata
from collections import defaultdict
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from harnessd.memory.languages import detection, roles, word_pieces
from harnessd.memory.languages.roles import Role
from harnessd.memory.statements import common_words
from harnessd.memory.statements.cue_phrases import FALSE_FRIENDS, PHRASES, Cue

_UNSPACED = roles.UNSPACED
_LETTER = rf"(?:[^\W{_UNSPACED}]|[{roles.VOWEL_SIGNS}])"
_PIECE = re.compile(
    rf"[{_UNSPACED}]+(?: [{_UNSPACED}]+)*|{_LETTER}+(?:[-./'’]{_LETTER}+)*(?:\+\+|#)?|[-=]>|→|[,;:()—–、，；：]| - "
)
# As "s/redis/valkey/", and "redis out, valkey in".
_SHORTHAND_FOR_A_SWAP = re.compile(r"\bs/([\w.-]+)/([\w.-]+)/|\b([\w.-]+) out, ([\w.-]+) in\b(?! \w)")
_IS_UNSPACED = re.compile(f"[{_UNSPACED}]").match
# `str.isalpha` refuses the vowel signs of Indian scripts.
_IS_PLAIN_WORD = re.compile(rf"(?:[^\W\d_]|[{roles.VOWEL_SIGNS}-])+").fullmatch
_ACCENTS = re.compile("[\u0300-\u036f'’]")
_ENGLISH_ENDING = re.compile(r"(?<=\w{3})(?:ing|ied|ies|ed|es|e|y|(?<!s)s)$")
_RUSSIAN_ENDING = re.compile(r"(?<=\w{3})(?:ами|ями|ах|ях|ов|ом|ам|ой|ей|ем|ы|и|а|я|у|ю|е|о|ь)$")
_ONE_NAME = re.compile(r"\.(?!js$)|/.*/|[a-z]-\d+$|\d.*-.*-")
_NUMBER = re.compile(r"v?(\d+(?:\.\d+)*)[^\W\d]{0,7}")
# Words that begin alike for so many letters count as one. That joins most inflections, in any language.
_KEY_LETTERS = 8
_OTHER_KEY_LETTERS = 5
_WITHOUT_KEYS = (Role.FUNCTION, Role.PLAIN)
_MAX_PIECES = 200
_NO_CUES: frozenset[Cue] = frozenset()
_BREAK = frozenset({Cue.BREAK})


class Token(NamedTuple):
    """A word, a cue phrase or a punctuation mark."""

    text: str  # in lower case, without accents
    cues: frozenset[Cue] = _NO_CUES
    keys: tuple[str, ...] = ()  # by which a word is compared; a cue or a function word has none
    is_name: bool = False  # whether it is written as the name of a tool, a file or a value would be


def _fold(word: str) -> str:
    if word.isascii():
        return word.lower().replace("'", "")
    return unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", word.casefold())))


def _spell_out(phrase: str) -> list[str]:
    """List the wordings that a phrase of `cue_phrases` stands for."""
    choices = []
    for word in phrase.split():
        alternatives = word.strip("()").split("/")
        if word.startswith("("):
            alternatives.append("")
        choices.append(alternatives)
    return [_fold(" ".join(filter(None, words))) for words in product(*choices)]


def _index_phrases() -> dict[str, frozenset[Cue]]:
    cues = defaultdict(set)
    for cue, phrases in PHRASES.items():
        for phrase in phrases.split(","):
            for wording in _spell_out(phrase):
                cues[wording].add(cue)
    # Thousands of wordings share a few dozen sets.
    shared = {kinds: kinds for kinds in map(frozenset, cues.values())}
    return {wording: shared[frozenset(found)] for wording, found in cues.items()}


_CUES = _index_phrases()
_FIRST_WORDS = {wording.partition(" ")[0] for wording in _CUES}
_PHRASE_STARTS = {
    " ".join(words[:count]) for words in map(str.split, _CUES) for count in range(1, len(words))
}
_FUNCTION_WORDS = frozenset(map(_fold, common_words.FUNCTION_WORDS.split()))
_UNSPACED_CUES = sorted(filter(_IS_UNSPACED, _CUES), key=len, reverse=True)
_UNSPACED_CUE = re.compile(f"({'|'.join(_UNSPACED_CUES)})| ")


def of_sentence(sentence: str) -> list[Token]:
    pieces = _PIECE.findall(_SHORTHAND_FOR_A_SWAP.sub(_spell_out_swap, sentence))[:_MAX_PIECES]
    words = [_word(piece) for piece in pieces]
    language = detection.ENGLISH
    if not sentence.isascii() or detection.has_a_sign(word.text for word in words):
        language = detection.guess(sentence).language
    has_other_script = not sentence.isascii() and any(
        piece[0] > "\u0370" and piece[0].isalpha() for piece in pieces
    )
    tokens: list[Token] = []
    position = 0
    while position < len(words):
        word = words[position]
        length, phrase = 1, ""
        if word.text in _FIRST_WORDS:
            length, phrase = _longest_phrase(words, position)
        if phrase == "it is" and not _ends_a_clause(words, position + 1):
            length, phrase = 1, ""
        if word.keys and _is_short_for_is_gone(pieces, position):
            tokens += [word, Token("is gone", frozenset({Cue.DROPS_PREVIOUS}))]
            length = 2
        elif _IS_UNSPACED(word.text):
            tokens += _of_unspaced(word.text, language)
        elif phrase:
            tokens.append(Token(phrase, FALSE_FRIENDS.get((language, phrase), _CUES[phrase])))
        elif language != detection.ENGLISH and _says_nothing(pieces[position], word, language):
            tokens.append(word._replace(keys=()))
        elif word.text == "any" and (_ends_a_clause(words, position) or words[position - 1].text == "as"):
            # TypeScript's type.
            tokens.append(word._replace(keys=("any",), is_name=True))
        elif word.keys and not word.is_name and _is_name_here(pieces[position], position, has_other_script):
            tokens.append(word._replace(is_name=True))
        else:
            tokens.append(word)
        position += length
    return tokens


def _spell_out_swap(found: re.Match[str]) -> str:
    old, new = filter(None, found.groups())
    return f"{old} replaced by {new}"


def keys_of(text: str) -> frozenset[str]:
    """Return the keys of all of a text's words, those of cues too."""
    return frozenset(key for word in text.split() for key in _word(word).keys)


def _says_nothing(piece: str, word: Token, language: str) -> bool:
    return not word.is_name and roles.role_of(piece, language) in _WITHOUT_KEYS


def _is_short_for_is_gone(pieces: list[str], position: int) -> bool:
    """Whether these two words are as in "Redis's out"."""
    has_is = pieces[position].endswith(("'s", "’s"))
    return has_is and pieces[position + 1 : position + 2] in (
        ["out"],
        ["dead"],
        ["history"],
        ["toast"],
        ["canned"],
    )


def _ends_a_clause(words: list[Token], position: int) -> bool:
    return position + 1 == len(words) or Cue.BREAK in words[position + 1].cues


def _is_name_here(piece: str, position: int, has_other_script: bool) -> bool:
    """Whether a plain word is a name: it has a capital inside a sentence, or Latin letters among others."""
    if has_other_script:
        return piece.isascii()
    return position > 0 and piece[0].isupper()


def _longest_phrase(words: list[Token], start: int) -> tuple[int, str]:
    """Return the length in words and the text of the longest cue phrase at `start`, or (1, "")."""
    longest = (1, "")
    wording = words[start].text
    for length in range(1, len(words) - start + 1):
        if wording in _CUES:
            longest = (length, wording)
        if wording not in _PHRASE_STARTS or start + length == len(words):
            break
        wording += f" {words[start + length].text}"
    return longest


@lru_cache(maxsize=16384)
def _word(piece: str) -> Token:
    text = _fold(piece)
    if not text[:1].isalnum() and "_" not in text:
        return Token(text, _BREAK)
    if text in _FUNCTION_WORDS:
        return Token(text)
    number = _NUMBER.fullmatch(text)
    if number:
        return Token(text, keys=(number[1],), is_name=True)
    if text.endswith("s") and piece[-2:-1] in ("'", "’"):
        return _word(piece[:-2])._replace(text=text)
    # A path, a dotted name and a ticket's number are each one word.
    if _ONE_NAME.search(text):
        return Token(text, keys=(text,), is_name=True)
    parts = [part for part in re.split("[-./]", text) if part not in _FUNCTION_WORDS]
    is_name = not _IS_PLAIN_WORD(text) or piece[1:] != piece[1:].lower()
    return Token(text, keys=tuple(map(_key, parts)), is_name=is_name)


def _key(word: str) -> str:
    if not word.isalpha():
        return word
    if not word.isascii():
        return _RUSSIAN_ENDING.sub("", word)[:_OTHER_KEY_LETTERS]
    stem = _ENGLISH_ENDING.sub("", word)
    # "logging" is "log".
    if len(word) - len(stem) > 1 and len(stem) > 3 and stem[-1] == stem[-2] and stem[-1] not in "ls":
        stem = stem[:-1]
    return stem[:_KEY_LETTERS]


def _of_unspaced(run: str, language: str) -> list[Token]:
    """Cut text without spaces at its cues and common words. Pieces of a few characters stand in for the other words."""
    if language not in ("zh", "ja", "ko", "th"):
        language = detection.guess(run).language
    tokens = []
    for part in filter(None, _UNSPACED_CUE.split(run)):
        if part in _CUES:
            tokens.append(Token(part, _CUES[part]))
            continue
        for text, role in roles.words_of(part, language):
            keys = () if role in _WITHOUT_KEYS else tuple(word_pieces.telling(text))
            # As a cue phrase, the Chinese "use" would cut through the many words that have it.
            cues = frozenset({Cue.USES}) if text == "用" else _NO_CUES
            tokens.append(Token(text, cues, keys))
    return tokens


EVERYDAY_KEYS = keys_of(common_words.EVERYDAY_WORDS)
SORT_KEYS = keys_of(common_words.SORTS_OF_THING)
ACTIVITY_KEYS = keys_of(common_words.ACTIVITY_WORDS)
