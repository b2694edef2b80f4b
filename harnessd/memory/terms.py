"""Turns text into the terms that the lexical index holds. Pure. Nothing in a text is ever query syntax."""

import re
import unicodedata
from collections.abc import Collection
from functools import lru_cache

from tantivy import Filter, TextAnalyzerBuilder, Tokenizer

_MAX_TERM_CHARS = 64
_MAX_IDENTIFIER_PARTS = 8

# Scripts in which a word has no spaces around it, or takes its endings without one.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3041-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7af"
    "\U00020000-\U000323af"
)
_VOWEL_SIGNS = "\u0900-\u0963\u0966-\u0dff"
_PICTURES = "\u2600-\u27bf\U0001f300-\U0001faff"
_ASCII_WORD = re.compile(r"\w+(?:\+\+|#(?!\w))?", re.ASCII)
_WORD = re.compile(rf"[{_UNSPACED}]+|(?:[^\W{_UNSPACED}]|[{_VOWEL_SIGNS}])+(?:\+\+|#(?!\w))?|[{_PICTURES}]")
_IS_UNSPACED = re.compile(f"[{_UNSPACED}]").match
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u00ad\u200d]")
_STROKED = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe"})  # noqa: RUF001
# One part of an identifier: HTTP, Server or 2 in HTTPServer2.
_PART = re.compile(r"[A-Z]+s?(?![a-z])|[A-Z]?[^A-Z\d_+#]+|\d+")
_STEMMER = TextAnalyzerBuilder(Tokenizer.raw()).filter(Filter.stemmer("english")).build()

_STOP_WORDS = frozenset(
    """a about after again also am an and any are aren as at be because been before being both but by can could
    couldn d did didn do does doesn doing don during each for from had has hasn have haven having he her here hers
    him his how i if in into is isn it its just ll m may me might more most much must my no nor not of on or other
    our ours over own please re s she should shouldn so some such t than that the their theirs them then there
    these they this those through to too us ve very was wasn we were weren what when where whether which while
    who whom whose why will with would wouldn you your yours""".split()
)
_FILLERS = frozenset(
    """ahead all alright carry continue cool done fine go good great hello hey hi let lgtm next nice now ok okay
    proceed right sounds sure thank thanks try well yeah yep yes""".split()
)
# The stemmer cannot join these to their verbs.
_IRREGULAR = {
    form: forms.partition(" ")[0]
    for forms in """begin began begun,break broke broken,bring brought,build built,buy bought,catch caught,
    choose chose chosen,come came,draw drew drawn,drive drove driven,eat ate eaten,feel felt,find found,
    fly flew flown,forget forgot forgotten,freeze froze frozen,get got gotten,give gave given,go went gone,
    grow grew grown,hang hung,hear heard,hide hid hidden,hold held,keep kept,know knew known,lose lost,make made,
    meet met,pay paid,run ran,say said,see saw seen,sell sold,send sent,show shown,speak spoke spoken,spend spent,
    take took taken,teach taught,tell told,think thought,throw threw thrown,win won,write wrote written,
    child children,index indices""".replace("\n    ", "").split(",")
    for form in forms.split()[1:]
}


def of_text(text: str) -> list[str]:
    return [term for word in _words(text) for term in _of_word(word)]


def of_query(query: str) -> list[str]:
    """Return a query's terms, each once and in order. Stop words count only in a query that has nothing else."""
    words = _words(query)
    telling_words = [word for word in words if not _is_stop_word(word)]
    terms: list[str] = []
    for word in telling_words or words:
        if _IS_UNSPACED(word):
            terms += _pairs(word) or [word]
        else:
            terms += _of_word(word)
    return list(dict.fromkeys(terms))


def is_filler(query: str) -> bool:
    """Whether it only keeps a conversation going, as "yes" and "go on" do."""
    return all(_is_stop_word(word) or word.lower() in _FILLERS for word in _words(query))


def without(query: str, unwanted: Collection[str]) -> str:
    """Remove from a query the words that have one of these terms."""
    if not unwanted:
        return query

    def keep_unless_unwanted(word: re.Match[str]) -> str:
        if any(term in unwanted for term in of_text(word[1])):
            return ""
        return word[0]

    return re.sub(r"(\w+)(?:'s\b)?", keep_unless_unwanted, query)


def _is_stop_word(word: str) -> bool:
    # "May" is a month, and "IT" or "US" a name.
    return word.lower() in _STOP_WORDS and word not in ("May", "IT", "US")


def _words(text: str) -> list[str]:
    if text.isascii():
        return _ASCII_WORD.findall(text)
    plain = _ACCENTS.sub("", unicodedata.normalize("NFKD", text))
    return _WORD.findall(unicodedata.normalize("NFC", plain))


def _of_word(word: str) -> tuple[str, ...]:
    if _IS_UNSPACED(word):
        return (*word, *_pairs(word))
    return _of_spaced_word(word[: 2 * _MAX_TERM_CHARS])


@lru_cache(maxsize=16384)
def _of_spaced_word(word: str) -> tuple[str, ...]:
    """Return the stems of a word and, if it is an identifier, of its parts."""
    whole = word.replace("_", "")
    if not whole:
        return ()
    forms = [whole]
    parts = _PART.findall(word)
    # With very many parts, it is a hash or the like.
    is_identifier = len(parts) > 1 and ("_" in word or len(parts) <= _MAX_IDENTIFIER_PARTS)
    # C++ and C# are found by "C" too.
    if is_identifier or word[-1] in "+#":
        forms += parts
    return tuple(dict.fromkeys(map(_stem, forms)))


def _stem(word: str) -> str:
    folded = word.casefold().translate(_STROKED)[:_MAX_TERM_CHARS]
    return str(_STEMMER.analyze(_IRREGULAR.get(folded, folded))[0])


def _pairs(run: str) -> list[str]:
    """List the neighbouring characters of a text in an unspaced script, which stand in for its words."""
    return [run[at : at + 2] for at in range(len(run) - 1)]
