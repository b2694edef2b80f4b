"""Cuts a text in a known language into words, and says how much each tells of its subject."""

import re
import unicodedata
from collections.abc import Iterator
from enum import Enum, auto
from functools import cache, lru_cache
from itertools import groupby
from typing import NamedTuple

from harnessd.memory.languages.word_lists import BORROWED_WORK, KOREAN_ENDINGS, WORD_LISTS, WordLists

HAN = "\u3005\u3400-\u9fff\U00020000-\U000323af"
HIRAGANA = "\u3041-\u309f"
KATAKANA = "\u30a1-\u30fa\u30fc"
HANGUL = "\uac00-\ud7af"
THAI_AND_NEIGHBOURS = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
# Scripts in which a word has no spaces around it, or takes its endings without one.
UNSPACED = HAN + HIRAGANA + KATAKANA + HANGUL + THAI_AND_NEIGHBOURS
# India's scripts write vowels as marks, which are no letters to `\w`.
VOWEL_SIGNS = "\u0900-\u0963\u0966-\u0dff"

_MAX_ENDING_LETTERS = 5
_MARKS = re.compile("[\u0300-\u036f\u0591-\u05c7\u0640\u064b-\u065f\u093c\u00ad\u200d]")
_STROKED = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe"})
_SPACED_WORD = (
    rf"(?:[^\W{UNSPACED}]|[{VOWEL_SIGNS}\u0300-\u036f\u0591-\u05c7\u064b-\u065f])+(?:\+\+|#(?!\w))?"
)
_RUN = re.compile(
    rf"[{HAN}]+|[{HIRAGANA}]+|[{KATAKANA}]+|[{HANGUL}]+|[{THAI_AND_NEIGHBOURS}]+|{_SPACED_WORD}|[\u2600-\u27bf\U0001f300-\U0001faff]"
)
_IS_HIRAGANA = re.compile(f"[{HIRAGANA}]").match
_IS_HANGUL = re.compile(f"[{HANGUL}]").match
_IS_UNSPACED = re.compile(f"[{UNSPACED}]").match
_KOREAN_ENDING = re.compile(rf"(?:{'|'.join(KOREAN_ENDINGS.split())})$")
_ARABIC_ARTICLE = re.compile(r"^و?(?:[بكف]?ال|لل)?")


class Role(Enum):
    """How much a word tells. `word_lists.WordLists` has examples."""

    FUNCTION = auto()
    PLAIN = auto()
    WORK = auto()
    SUBJECT = auto()


class Word(NamedTuple):
    """A word or, in a script without spaces, whatever stands between two listed words."""

    text: str
    role: Role


def fold(word: str) -> str:
    """Take case and accents off a word."""
    if word.isascii():
        return word.lower()
    return without_accents(word.casefold()).translate(_STROKED)


def without_accents(text: str) -> str:
    return unicodedata.normalize("NFC", _MARKS.sub("", unicodedata.normalize("NFKD", text)))


def words_of(text: str, language: str) -> list[Word]:
    runs = _RUN.findall(unicodedata.normalize("NFKC", text))
    if language == "vi":
        return list(_of_syllables(runs))
    words: list[Word] = []
    for run in runs:
        if _IS_HIRAGANA(run):
            words.append(Word(run, Role.FUNCTION))
        elif _IS_HANGUL(run):
            words.append(_of_korean(run))
        elif _IS_UNSPACED(run):
            words += _of_unspaced(run, language)
        else:
            words.append(Word(run, role_of(run, language)))
    return words


@lru_cache(maxsize=16384)
def role_of(word: str, language: str) -> Role:
    roles = _roles(language)
    key = _key(word, language)
    if language == "ar" and key not in roles:
        key = _ARABIC_ARTICLE.sub("", key)
    if key in roles:
        return roles[key]
    for length in range(len(key), max(0, len(key) - _MAX_ENDING_LETTERS - 1), -1):
        if f"{key[:length]}-" in roles:
            return roles[f"{key[:length]}-"]
    return Role.SUBJECT


def _key(word: str, language: str) -> str:
    # Without their accents, too many Vietnamese syllables are alike.
    if language == "vi":
        return word.lower()
    return fold(word)


@cache
def _roles(language: str) -> dict[str, Role]:
    lists = WORD_LISTS.get(language, WordLists(""))
    by_role = {
        Role.SUBJECT: lists.subjects,
        Role.WORK: f"{BORROWED_WORK} {lists.work}",
        Role.PLAIN: lists.plain,
        Role.FUNCTION: f"ok okay {lists.function}",
    }
    return {_key(word, language): role for role, words in by_role.items() for word in words.split()}


@cache
def _listed_word(language: str) -> re.Pattern[str]:
    """Make the pattern that finds a language's listed words inside a run of text, the longest first."""
    words = sorted(filter(_IS_UNSPACED, _roles(language)), key=len, reverse=True)
    if language == "ja":
        # A listed kanji is a word only where it stands alone, with its ending in hiragana.
        words = [word if len(word) > 1 else f"^{word}$" for word in words]
    return re.compile(f"({'|'.join(words) or '$^'})")


def _of_unspaced(run: str, language: str) -> Iterator[Word]:
    roles = _roles(language)
    parts = filter(None, _listed_word(language).split(run))
    for role, alike in groupby(parts, lambda part: roles.get(part, Role.SUBJECT)):
        if role == Role.SUBJECT:
            yield Word("".join(alike), role)
        else:
            yield from (Word(part, role) for part in alike)


def _of_korean(word: str) -> Word:
    role = role_of(word, "ko")
    if role != Role.SUBJECT:
        return Word(word, role)
    stem = _KOREAN_ENDING.sub("", word)
    # A particle stands alone after a name in Latin letters.
    if not stem:
        return Word(word, Role.FUNCTION)
    role = role_of(stem, "ko")
    # The last syllable of a short noun may only look like a particle.
    if len(word) == 2 and role == Role.SUBJECT and word[1:] not in ("은", "는", "을", "를"):
        return Word(word, role)
    return Word(stem, role)


def _of_syllables(syllables: list[str]) -> Iterator[Word]:
    """Read Vietnamese, where a word is one or two syllables with a space between them."""
    position = 0
    while position < len(syllables):
        pair = syllables[position : position + 2]
        role = _roles("vi").get("_".join(pair).lower())
        if role:
            yield Word(" ".join(pair), role)
            position += 2
        else:
            yield Word(pair[0], role_of(pair[0], "vi"))
            position += 1
