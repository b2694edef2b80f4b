"""Stems words of other languages than English, and tells which are forms of one word. It loads tantivy.

A word's script is never in doubt, so the index holds the stems of Cyrillic, Greek, Arabic and Indian words. Which
language a word in Latin letters is in often cannot be told, so the index holds its English stem, and it is the query
that looks for the word's other forms among the index's terms. Terms are without case and accents.
"""

import os.path
import re
from functools import cache, lru_cache

from tantivy import Filter, TextAnalyzer, TextAnalyzerBuilder, Tokenizer

# These join nouns into one word. The index also has their long words backwards, so that a compound's end finds it.
COMPOUNDING = frozenset({"de", "nl", "sv"})
_BACKWARDS = "<"
_MIN_COMPOUND_LETTERS = 8
_MIN_ROOT_LETTERS = 4
# What a word of the same family, or a compound with it, counts for.
_KIN = 0.85

_SNOWBALL = {
    "de": "german",
    "es": "spanish",
    "fr": "french",
    "it": "italian",
    "nl": "dutch",
    "pt": "portuguese",
    "ro": "romanian",
    "sv": "swedish",
}
# Snowball lacks these, or needs the accents that the index has not kept.
_ENDINGS = {
    "pl": re.compile(r"(?<=\w{3})(?:ami|ach|ego|emu|ych|ich|ymi|owi|iem|ow|om|em|ej|ym|ie|ia|iu|[aeiouy])$"),
    "tr": re.compile(
        r"(?<=\w{3})(?:l[ae]r)?(?:s?[iu]|[iu]m[iu]z)?(?:n?[dt][ae]n?|n?[iu]n|y?l[ae]|[ny]?[aeiu])?$"
    ),
    "id": re.compile(r"(?<=\w{4})(?:kan|an|i)?(?:nya)?$"),
}
_NOUN_ENDING = re.compile(r"(?<=\w{4})(?:(?:at)?ion(?:en)?|at|ern|e[nrs]?|s)$")
_HINDI_ENDING = re.compile(r"(?<=..)(?:ियों|ियां|ाओं|ाएं|ों|ें|ता|ती|ते|ना|ने|[ािीुूेो])$")
_ARABIC_PREFIX = re.compile(r"^(?:و?(?:[بكف]?ال|لل)(?=..)|و(?=....))")
_ARABIC_ENDING = re.compile(r"(?<=...)(?:ات(?:هم|ها|نا)?|ون|ين|ان|ها|هم|نا|ية|ة|ه|ي|ا)$")
# A preposition or a verb's person, which cannot be told from a word's own first letter.
_ARABIC_FIRST_LETTERS = "بلتين"
_ARABIC_LONG_VOWEL = re.compile("[اوي]")
_UKRAINIAN_LETTERS = str.maketrans("ієґ", "иег")
# The index has no accents, and so no short i, which Snowball needs. It follows a vowel, except in a verb's ending.
_SHORT_I = re.compile("(?<=[аеиоуыэюя])и(?!(?:ть|м|т|шь)(?:ся)?$)")
# Indonesian's prefixes, and the first letter of the root that some of them swallow.
_INDONESIAN_PREFIXES = {
    **dict.fromkeys(("di", "ber", "ter", "ke", "per", "me", "pe"), ""),
    "meng": "k",
    "peng": "k",
    "meny": "s",
    "peny": "s",
    "mem": "p",
    "pem": "p",
    "men": "t",
    "pen": "t",
}


@cache
def snowball(name: str) -> TextAnalyzer:
    return TextAnalyzerBuilder(Tokenizer.raw()).filter(Filter.stemmer(name)).build()


def is_stop_word(word: str, language: str) -> bool:
    """Whether Snowball's list has this word, as it is written. Its lists have every form of "be" and "have"."""
    name = "russian" if language == "ru" else _SNOWBALL.get(language)
    # Snowball has no list for Romanian, and takes the Spanish for "state" as a form of "be".
    if name in (None, "romanian") or word.lower() in ("estado", "estados"):
        return False
    return not _without_stop_words(name).analyze(word.lower())


@cache
def _without_stop_words(name: str) -> TextAnalyzer:
    return TextAnalyzerBuilder(Tokenizer.raw()).filter(Filter.stopword(name)).build()


def stem_by_script(word: str) -> str:
    """Stem a word as its script suggests. One in Latin letters counts as English."""
    first = word[:1]
    name = "english"
    if "\u0400" <= first <= "\u052f":
        name = "russian"
        word = _SHORT_I.sub("й", word.translate(_UKRAINIAN_LETTERS))
    elif "\u0370" <= first <= "\u03ff":
        name = "greek"
    elif "\u0b80" <= first <= "\u0bff":
        name = "tamil"
    elif "\u0620" <= first <= "\u06ff":
        return _ARABIC_ENDING.sub("", _ARABIC_PREFIX.sub("", word).replace("ى", "ي"))
    elif "\u0900" <= first <= "\u097f":
        return _HINDI_ENDING.sub("", word.replace("ँ", "ं"))
    return str(snowball(name).analyze(word)[0]) or word


def backwards(term: str) -> list[str]:
    """Return the term by whose start the end of a compound is found, if it is long enough to be one."""
    if len(term) < _MIN_COMPOUND_LETTERS or not term.isalpha():
        return []
    return [_BACKWARDS + _singular(term)[::-1]]


def starts_of_forms(term: str, language: str) -> set[str]:
    """Return how the other forms of a word may begin."""
    if not _has_forms(term, language):
        return set()
    roots = _roots(term, language)
    starts = {root[:_MIN_ROOT_LETTERS] for root in roots}
    if language == "id":
        for prefix, swallowed in _INDONESIAN_PREFIXES.items():
            starts |= {prefix + root[:_MIN_ROOT_LETTERS].removeprefix(swallowed) for root in roots}
            starts |= {prefix + root[:_MIN_ROOT_LETTERS] for root in roots}
    elif language == "ar":
        starts |= {letter + root for letter in _ARABIC_FIRST_LETTERS for root in roots} | {term[:2]}
    elif language in COMPOUNDING:
        noun = _singular(term)
        starts.add(f"ge{_root(term, language)}")
        if len(noun) >= _MIN_ROOT_LETTERS:
            starts.add(_BACKWARDS + noun[::-1])
        starts |= {noun[at:] for at in range(_MIN_ROOT_LETTERS, len(noun) - _MIN_ROOT_LETTERS + 1)}
    return starts


def likeness(term: str, other: str, language: str) -> float:
    """Return 1 if two terms are forms of one word, less if they are of one family, and else 0."""
    if other.startswith(_BACKWARDS):
        whole, end = other[:0:-1], _singular(term)
        return _KIN if whole[3:].endswith(end) else 0.0
    if not _has_forms(other, language):
        return 0.0
    by_roots = max(
        _likeness_of_roots(root, other_root, language)
        for root in _roots(term, language)
        for other_root in _roots(other, language)
    )
    if not by_roots and language in COMPOUNDING and len(_singular(other)) >= _MIN_ROOT_LETTERS:
        return _KIN if _singular(term)[_MIN_ROOT_LETTERS:].endswith(_singular(other)) else 0.0
    return by_roots


def _singular(noun: str) -> str:
    return _NOUN_ENDING.sub("", noun)


def _has_forms(term: str, language: str) -> bool:
    is_a_word = term.isalpha() or language == "hi"
    # In a language of another script, Latin letters spell English names.
    is_foreign = term.isascii() and language in ("ru", "ar", "hi")
    return len(term) >= 3 and is_a_word and not is_foreign and language not in ("zh", "ja", "ko", "th", "vi")


def _likeness_of_roots(one: str, other: str, language: str) -> float:
    if one == other:
        return 1.0
    shorter, longer = sorted((one, other), key=len)
    shared = len(os.path.commonprefix([one, other]))  # noqa: RUF071
    if shared == len(shorter) >= _MIN_ROOT_LETTERS and len(longer) - shared <= 2:
        return 1.0
    if shared >= 5 and len(shorter) - shared <= 1 and len(longer) - shared <= 3:
        return 1.0
    if shared >= 6 or (shared == 5 and (language == "tr" or shared == len(shorter))):
        return _KIN
    if (language == "tr" or language in COMPOUNDING) and shared == len(shorter) >= _MIN_ROOT_LETTERS:
        return _KIN
    return 0.0


def _roots(term: str, language: str) -> set[str]:
    """List what a term may come from, since what looks like a prefix may be part of the root."""
    root = _root(term, language)
    bare = []
    if language == "id":
        for prefix, swallowed in _INDONESIAN_PREFIXES.items():
            if root.startswith(prefix):
                bare += [root[len(prefix) :], swallowed + root[len(prefix) :]]
    elif language == "ar":
        # Many plurals differ from their singulars by a long vowel.
        bare.append(root[0] + _ARABIC_LONG_VOWEL.sub("", root[1:]))
        if root[0] in _ARABIC_FIRST_LETTERS:
            bare.append(root[1:])
    elif language in COMPOUNDING:
        bare.append(root.removeprefix("ge"))
    return {root, *(found for found in bare if len(found) >= _MIN_ROOT_LETTERS)}


@lru_cache(maxsize=16384)
def _root(term: str, language: str) -> str:
    if language in _SNOWBALL:
        return str(snowball(_SNOWBALL[language]).analyze(term)[0])
    if language in _ENDINGS:
        return _ENDINGS[language].sub("", term, count=1)
    return term
