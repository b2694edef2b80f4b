"""Turns text into the terms that the lexical index holds. Pure. Nothing in a text is ever query syntax."""

import re
from collections.abc import Collection
from functools import lru_cache

from harnessd.memory.languages import detection, roles, stemming, word_pieces
from harnessd.memory.languages.detection import ENGLISH
from harnessd.memory.languages.roles import Role

_MAX_TERM_CHARS = 64
_MAX_IDENTIFIER_PARTS = 8
_MAX_JOINED_WORDS = 16

_PICTURES = "\u2600-\u27bf\U0001f300-\U0001faff"
_ASCII_WORD = re.compile(r"\w+(?:\+\+|#(?!\w))?", re.ASCII)
_WORD = re.compile(
    rf"[{roles.UNSPACED}]+|(?:[^\W{roles.UNSPACED}]|[{roles.VOWEL_SIGNS}])+(?:\+\+|#(?!\w))?|[{_PICTURES}]"
)
_IS_UNSPACED = re.compile(f"[{roles.UNSPACED}]").match
# One part of an identifier: HTTP, Server or 2 in HTTPServer2.
_PART = re.compile(r"[A-Z]+s?(?![a-z])|[A-Z]?[^A-Z\d_+#]+|\d+")

_STOP_WORDS = frozenset(
    """a about after again also am an and any are aren as at be because been before being both but by can could
    couldn d did didn do does doesn doing don during each for from had has hasn have haven having he her here hers
    him his how i if in into is isn it its just ll m may me might more most much must my no nor not of on or other
    our ours over own please re s she should shouldn so some such t than that the their theirs them then there
    these they this those through to too us ve very was wasn we were weren what when where whether which while
    who whom whose why will with would wouldn you your yours
    dont hows thats theres whats wheres""".split()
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


def of_item(text: str, language: str) -> list[str]:
    """Return the terms of an item to index. Its language only ever adds to them, so a wrong guess loses nothing."""
    terms = of_text(text)
    if language in stemming.COMPOUNDING:
        return terms + [found for term in terms for found in stemming.backwards(term)]
    if language == "vi":
        return terms + word_pieces.syllable_pairs([word[:_MAX_TERM_CHARS] for word in _words(text)])
    return terms


def of_query(query: str) -> list[str]:
    """Return a query's terms, each once and in order. Stop words count only in a query that has nothing else."""
    words = _words(query)
    telling_words = [word for word in words if not is_stop_word(word)]
    terms: list[str] = []
    for word in telling_words or words:
        if _IS_UNSPACED(word):
            terms += word_pieces.pairs(word) or [word]
        else:
            terms += _of_word(word)
    return list(dict.fromkeys(terms))


def of_parts(name: str) -> list[str]:
    """Return the terms of a name's telling parts, without that of the whole."""
    parts = [part for word in _words(name) for part in _PART.findall(word) if not is_stop_word(part)]
    return list(dict.fromkeys(of_text(" ".join(parts))))


def of_neighbours(query: str) -> list[str]:
    """Return the terms of a query's first words when two or three are run together, as in a file's name."""
    words = [word.lower() for word in _words(query)[:_MAX_JOINED_WORDS]]
    joined = (
        "".join(words[start : start + count]) for count in (2, 3) for start in range(len(words) - count + 1)
    )
    return [_stem(word.replace("_", "")) for word in joined]


def is_filler(query: str) -> bool:
    """Whether it only keeps a conversation going, as "yes" and "go on" do."""
    telling = [word for word in _words(query) if not is_stop_word(word) and word.lower() not in _FILLERS]
    language = detection.guess(query).language
    if not telling or language == ENGLISH:
        return not telling
    return all(word.role == Role.FUNCTION for word in roles.words_of(query, language))


def without(query: str, unwanted: Collection[str]) -> str:
    """Remove from a query the words that have one of these terms."""
    if not unwanted:
        return query

    def keep_unless_unwanted(word: re.Match[str]) -> str:
        if any(term in unwanted for term in of_text(word[1])):
            return ""
        return word[0]

    return re.sub(r"(\w+)(?:'s\b)?", keep_unless_unwanted, query)


def is_stop_word(word: str) -> bool:
    # "May" is a month, and "IT" or "US" a name.
    return word.lower() in _STOP_WORDS and word not in ("May", "IT", "US")


def _words(text: str) -> list[str]:
    if text.isascii():
        return _ASCII_WORD.findall(text)
    return _WORD.findall(roles.without_accents(text))


def _of_word(word: str) -> tuple[str, ...]:
    if _IS_UNSPACED(word):
        return (*word, *word_pieces.pairs(word), *word_pieces.long_pieces(word))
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
    folded = roles.fold(word)[:_MAX_TERM_CHARS] or word
    return stemming.stem_by_script(_IRREGULAR.get(folded, folded))
