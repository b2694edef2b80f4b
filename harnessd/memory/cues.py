"""What a query or a message says beside its words: a time, a question, a symbol's name. Pure; English only."""

import calendar
import math
import re
from contextlib import suppress
from datetime import UTC, datetime
from enum import IntFlag
from typing import NamedTuple

_DAY_S = 86400
_MONTHS = "january|february|march|april|may|june|july|august|september|october|november|december"
_DAY = r"(\d{1,2})(?:st|nd|rd|th)?\b"
_DATE = re.compile(
    rf"(?:\b{_DAY} (?:of )?)?\b({_MONTHS})\b(?: {_DAY})?(?:,? ?((?:19|20)\d\d))?", re.I | re.ASCII
)
_ISO_DATE = re.compile(r"\b((?:19|20)\d\d)-(\d\d)(?:-(\d\d))?\b")
_DAYS_AGO = {"today": (0, 1), "yesterday": (1, 1), "this week": (6, 7), "last week": (13, 10)}
_RELATIVE = re.compile(rf"\b(?:{'|'.join(_DAYS_AGO)})\b", re.I | re.ASCII)
_TELLS_A_TIME = re.compile(
    r"\b(?:\w{2,6}day|tomorrow|tonight|ago|recently|since|20\d\d"
    r"|(?:last|next|this|past) (?:week|weekend|month|year|night|morning|summer|winter|spring|fall|autumn))\b"
)
_ASKS_WHEN = re.compile(
    r"\s*(?:when|how long|(?:in |on )?(?:what|which) (?:year|month|date|day))\b", re.IGNORECASE
)
_MAX_READ_CHARS = 600
_MAX_SYMBOLS = 8


class Trait(IntFlag):
    HAS_A_QUESTION = 1
    ENDS_WITH_A_QUESTION = 2
    TELLS_A_TIME = 4


class Period(NamedTuple):
    start: float
    end: float

    def nearness(self, time: float) -> float:
        """People tell of things afterwards, so it fades more slowly after the period than before it."""
        return math.exp(-max(0, (self.start - time) / 2, (time - self.end) / 7) / _DAY_S)


def traits_of(text: str) -> int:
    return (
        ("?" in text) * Trait.HAS_A_QUESTION.value
        + text.rstrip().endswith("?") * Trait.ENDS_WITH_A_QUESTION.value
        + bool(_TELLS_A_TIME.search(text[:_MAX_READ_CHARS].lower())) * Trait.TELLS_A_TIME.value
    )


def asks_when(query: str) -> bool:
    return bool(_ASKS_WHEN.match(query))


def periods_in(query: str, now: float) -> tuple[Period, ...]:
    """The first date that a query names, in UTC. Without a year, it is that date in each of the last ten."""
    if iso := _ISO_DATE.search(query):
        return _periods([int(iso[1])], int(iso[2]), int(iso[3] or 0))
    this_year = datetime.fromtimestamp(now, UTC).year
    for date in _DATE.finditer(query):
        # "may" and "march" are verbs too.
        if date[1] or date[3] or date[4] or (date[2][0].isupper() and date.start()):
            years = [int(date[4])] if date[4] else range(this_year - 9, this_year + 1)
            return _periods(
                years, 1 + _MONTHS.split("|").index(date[2].casefold()), int(date[1] or date[3] or 0)
            )
    if relative := _RELATIVE.search(query):
        ago, days = _DAYS_AGO[relative[0].casefold()]
        start = (now // _DAY_S - ago) * _DAY_S
        return (Period(start, start + days * _DAY_S),)
    return ()


def _periods(years: list[int] | range, month: int, day: int) -> tuple[Period, ...]:
    periods = []
    for year in years:
        with suppress(ValueError):
            start = datetime(year, month, day or 1, tzinfo=UTC).timestamp()
            periods.append(
                Period(start, start + _DAY_S * (1 if day else calendar.monthrange(year, month)[1]))
            )
    return tuple(periods)


def symbols_in(query: str) -> list[str]:
    """The words that are written as the name of something in code would be."""
    words = re.findall(r"\w+", query)
    return [
        word
        for place, word in enumerate(words)
        if len(words) == 1 or "_" in word or word[1:] != word[1:].lower() or (place and word[0].isupper())
    ][:_MAX_SYMBOLS]
