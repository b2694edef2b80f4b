"""Reads the text of a source's file, whose encoding is not known."""

# A short text fits many encodings equally well, so only those in wide use are considered, likeliest first.
_NARROW = [
    *("cp1252", "cp1250", "cp1251", "cp932", "euc_jp", "cp949", "gb18030", "big5", "koi8_r"),
    *("iso8859_2", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874"),
]
_WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_WIDE_MARKS = (b"\xff\xfe", b"\xfe\xff", b"\0\0\xfe\xff")
_MAX_CHAOS = 0.5


def text_of(data: bytes) -> str | None:
    """None for a binary file."""
    if data.startswith(_WIDE_MARKS) or data.count(0) > len(data) / 3:
        return _likeliest(data, _WIDE)
    if 0 in data:
        return None
    text = data.decode("utf-8-sig", errors="replace")
    damaged = text.count("\ufffd")
    accented = len(text) - len(text.encode("ascii", errors="ignore")) - damaged
    if damaged * 3 <= accented:
        # It is UTF-8, but for a stray byte.
        return text
    return _likeliest(data, _NARROW)


def _likeliest(data: bytes, encodings: list[str]) -> str | None:
    # Imported late, since most files are UTF-8.
    from charset_normalizer import CharsetMatch, from_bytes

    def doubt(match: CharsetMatch) -> float:
        rank = min(encodings.index(name) for name in match.could_be_from_charset)
        return match.chaos - match.coherence / 4 + min(rank, 1) / 10 + rank / 1000

    best = min(from_bytes(data, cp_isolation=encodings, threshold=_MAX_CHAOS), key=doubt, default=None)
    if best is None or "\0" in str(best):
        return None
    return str(best)
