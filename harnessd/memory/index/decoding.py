"""Reads the text of a source's file, whose encoding is not known."""

import re

from harness_protocol import user_text

# A short text fits many encodings equally well, so only those in wide use are considered, likeliest first.
_NARROW = [
    *("cp1252", "cp1250", "cp1251", "cp932", "euc_jp", "cp949", "gb18030", "big5", "koi8_r"),
    *("iso8859_2", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874"),
]
_WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_WIDE_MARKS = (b"\xff\xfe", b"\xfe\xff", b"\0\0\xfe\xff")
_MAX_CHAOS = 0.5
# The letters beyond ASCII of French, German, Spanish, Portuguese, Italian, Catalan, Dutch, Danish and Swedish.
_WESTERN_ALPHABETS = (
    *("àâçéèêëîïôœùûüÿ", "äöüßé", "áéíñóúüºª", "àáâãçéêíóôõúºª", "àèéìòù"),
    *("àçèéíïòóúü", "éèëïöü", "åæøé", "åäöé"),
)
_WESTERN_SIGNS = "«»¿¡€£§©®°…\xa0\u2013\u2014\u2018\u2019\u201c\u201d\u201e"


def text_of(data: bytes) -> str | None:
    """Decode a file's content. None if it is binary."""
    if data.startswith(_WIDE_MARKS) or data.count(0) > len(data) / 3:
        return _likeliest(data, _WIDE)
    if 0 in data:
        return None
    text = user_text.decode(data, errors="replace")
    damaged = text.count("\ufffd")
    accented = len(text) - len(text.encode("ascii", errors="ignore")) - damaged
    if damaged * 3 <= accented:
        # It is UTF-8, but for a stray byte.
        return text
    western = data.decode("cp1252", errors="replace")
    if _is_western(western):
        return western
    return _likeliest(data, _NARROW)


def _is_western(text: str) -> bool:
    """Whether it is spelled as one Western language is. Statistics often take a line of French for Czech."""
    letters = set(re.findall(r"[^\x00-\x7f]", text.lower())) - set(_WESTERN_SIGNS)
    # Other scripts come out as whole words of accents, and Hungarian with a Portuguese letter out of place.
    has_accents_within_words = re.search(r"[A-Za-z][\xc0-\xff]|[\xc0-\xff][A-Za-z]", text)
    looks_misread = re.search(r"[\xc0-\xff]{4}|õ(?!e)", text)
    if not has_accents_within_words or looks_misread:
        return False
    return any(letters <= set(alphabet) for alphabet in _WESTERN_ALPHABETS)


def _likeliest(data: bytes, encodings: list[str]) -> str | None:
    """Decode with the likeliest of these encodings. None if the data is text in none of them."""
    # Imported late, since most files are UTF-8.
    from charset_normalizer import CharsetMatch, from_bytes

    def doubt(match: CharsetMatch) -> float:
        rank = min(encodings.index(name) for name in match.could_be_from_charset)
        return match.chaos - match.coherence / 4 + min(rank, 1) / 10 + rank / 1000

    best = min(from_bytes(data, cp_isolation=encodings, threshold=_MAX_CHAOS), key=doubt, default=None)
    if best is None or "\0" in str(best):
        return None
    return str(best)
