"""Tells which language a text is in, by its script and its commonest words."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from harnessd.memory.languages import roles
from harnessd.memory.languages.word_lists import WORD_LISTS

ENGLISH = "en"
# A language that has no word lists.
UNLISTED = "other"

_MAX_READ_CHARS = 600
_PUNCTUATION = ".,;:!?¿¡()\"'*«»“”„…"
_ENGLISH_SIGNS = frozenset(
    """a about add after all also am an and any are as at be because been before but by can could did do does don for
    from get had has have he her here his how i if in into is it its just let like make me more my need no not now of on
    only or our out over per please run s she should show so some t than thanks that the their them then there these
    they this to up us use was we were what when where which who why will with would yes you your""".split()
)
# The pattern of a word in each script. Two characters stand for a word of Chinese or Japanese, and five for a Thai one.
_SCRIPTS = {
    "zh": f"[{roles.HAN}]{{1,2}}",
    "ja": f"[{roles.HIRAGANA}{roles.KATAKANA}]{{1,2}}",
    "ko": f"[{roles.HANGUL}]+",
    "th": "[\u0e00-\u0e7f]{1,5}",
    "ru": "[\u0400-\u052f]+",
    "ar": "[\u0620-\u06ff]+",
    "hi": "[\u0900-\u097f]+",
    # Greek letters come one at a time in formulas.
    UNLISTED: "[\u0370-\u03ff\u0530-\u05ff\u0980-\u0dff\u0e80-\u10ff\u1200-\u139f\u1780-\u17ff]{2,}",
}
_WORD_IN_A_SCRIPT = re.compile("|".join(f"(?P<{name}>{word})" for name, word in _SCRIPTS.items()))
# Common words of other languages that English or code has too. They count only beside a clearer sign.
_AMBIGUOUS = frozenset(
    """care cos comment non num once proc vers dale deja ab ada ai al als ama anh ben bin bon cara cho ci co com come
    con continue cosa da dan das de del den der des di die dir dit dont door dos du el em en er era es est et favor
    finis fra go gut ha hai hat hay hem hoe il im ins io ja je kan ke ki kim la las le les lo los lui ma mag mais mal
    man mas mau meg men met mi min mis mit mon na nam ne nie nu nun ob od oft ok op ora os ou par pas pet plus po pod
    pon pour pro qua ra resume sa sans se sen ser si sil sim sin sob solo son su super ta tam tan te tem ten ti toe ton
    tot tu um un una uno usa va van var ver vi von vs wat war ya ye yo za ze zo zu changer execute lance lancer
    affiche marche passe lass lang lange""".split()
)
# Spellings that English words hardly have, for texts with too few common words.
_SPELLINGS = {
    "vi": "[ơưđ\u1ea0-\u1ef9]",
    "tr": "[ığş]|(?:lerin?|lerde|lere|larda|iyor|uyor)$",
    "pl": "[ąęłńśźżć]|cz[aeiouy]|[pt]rz|szy|(?:ujemy|ych|anie|enie|ania)$",
    "pt": "[ãõ]",
    "es": "ñ|ción$|ciones$|.{3}(?:amos|emos|idad|miento)$",
    "it": "(?:zion[ei]|iamo|ità)$",
    "fr": "[èêœ]|ée?s$|ée$|(?:eaux|eurs)$",
    "de": "[äß]|sch[lmnrw]|.{3}(?:ung|ungen|keit|heit|lich|isch|ieren|iert)$",
    "nl": "ij[dfgklnstvz]|.{3}(?:ingen|heid)$",
    "id": "^(?:meng[aeghu]|meny|peny)|.{3}(?:kan|nya)$",
    UNLISTED: "[\u00e0-\u00f6\u00f8-\u024f]",
}
_SPELLING = re.compile("|".join(f".*?(?P<{name}>{spelling})" for name, spelling in _SPELLINGS.items()))
_MAX_SPELT_WORDS = 24


class Guess(NamedTuple):
    """The likeliest language of a text. It is not sure where the text has too few signs of any."""

    language: str
    is_sure: bool

    @property
    def is_not_english(self) -> bool:
        return self.is_sure and self.language != ENGLISH


def guess(text: str) -> Guess:
    """Guess the language of prose, which may have names from code in it."""
    return _guess(text, least_share=0.0)


def guess_of_code(text: str) -> Guess:
    """Guess the language of a file or a program's output. A few comments or strings do not make it another."""
    return _guess(text, least_share=0.25)


def has_a_sign(words: Iterable[str]) -> bool:
    """Whether any of these words, in lower case, is a common one of another language. It is quicker than a guess."""
    return not _foreign_signs().isdisjoint(words)


def is_everyday(text: str) -> bool:
    """Whether it is in another language than English, and names no subject, as "lance les tests" does not."""
    language = guess(text).language
    if language == ENGLISH:
        return False
    return all(word.role != roles.Role.SUBJECT for word in roles.words_of(text, language))


def _guess(text: str, least_share: float) -> Guess:
    """Weigh the signs of each language. Those of another than English must be `least_share` of the words."""
    text = text[:_MAX_READ_CHARS]
    is_ascii = text.isascii()
    if is_ascii and _is_plainly_english(text):
        return Guess(ENGLISH, True)
    if not is_ascii:
        text = unicodedata.normalize("NFKC", text).replace("’", "'")
    pieces = text.replace("'", " ").split()
    words = {piece.strip(_PUNCTUATION).lower() for piece in pieces}
    english = len(words & _ENGLISH_SIGNS)
    least = least_share * len(words)
    if not is_ascii:
        scripts = Counter(str(word.lastgroup) for word in _WORD_IN_A_SCRIPT.finditer(text))
        if scripts.total() > max(english, 2 * least):
            language = scripts.most_common(1)[0][0]
            return Guess("ja" if language == "zh" and scripts["ja"] else language, True)
    return _guess_in_latin_letters(pieces, words, english, least)


def _is_plainly_english(text: str) -> bool:
    """A quick test that settles most of what is indexed."""
    words = set(text.lower().split())
    return len(words & _ENGLISH_SIGNS) > 3 + 3 * len(words & _foreign_signs())


def _guess_in_latin_letters(pieces: list[str], words: set[str], english: int, least: float) -> Guess:
    signs = _signs()
    found = words & signs.keys()
    only_english = len((words & _ENGLISH_SIGNS) - found)
    if only_english > len(found) + 1:
        return Guess(ENGLISH, True)
    votes: Counter[str] = Counter()
    has_a_clear_sign = False
    for word in sorted(found):
        votes.update(signs[word])
        if len(word) > 1 and word not in _AMBIGUOUS and word not in _ENGLISH_SIGNS:
            has_a_clear_sign = True
    for piece in pieces[:_MAX_SPELT_WORDS]:
        word = piece.strip(_PUNCTUATION)
        spelling = word.isalpha() and word.lower() not in found and _SPELLING.match(word.lower())
        if spelling:
            votes[str(spelling.lastgroup)] += 1
            # English has accents too, in names and in a word like "café".
            if spelling.lastgroup != UNLISTED and (word.islower() or word.isascii()):
                has_a_clear_sign = True
    accented = votes.pop(UNLISTED, 0)
    count = max(votes.values(), default=0) + accented
    if count <= english or count < least:
        return Guess(ENGLISH, only_english > 0 and english > count)
    # Kindred languages share many signs, so all of their listed words are counted.
    language = max(
        (name for name, _ in votes.most_common(3)),
        key=lambda name: votes[name] + sum(roles.role_of(word, name) != roles.Role.SUBJECT for word in words),
        default=UNLISTED,
    )
    if has_a_clear_sign:
        return Guess(language, count > 1 or not english)
    return Guess(language, count > 1 and not only_english and len(words) > 4)


@cache
def _signs() -> dict[str, list[str]]:
    """Map each common word in Latin letters to its languages. It is there without its accents too."""
    signs: dict[str, list[str]] = {}
    for language, lists in WORD_LISTS.items():
        if language in _SCRIPTS:
            continue
        words = {word for word in f"{lists.function} {lists.plain}".split() if word.isalpha()}
        if language != "vi":
            words |= set(map(roles.fold, words))
        for word in words:
            signs.setdefault(word, []).append(language)
    return signs


@cache
def _foreign_signs() -> frozenset[str]:
    return frozenset(_signs().keys() - _ENGLISH_SIGNS)
