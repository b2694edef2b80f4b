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
# How many days ago each period starts, and how many days it has.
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


class Trait(IntFlag):
    """What the index knows of a message's wording, and of who said it. The values are stored in the index."""

    HAS_A_QUESTION = 1
    ENDS_WITH_A_QUESTION = 2
    TELLS_A_TIME = 4
    IS_TYPED = 8  # the user's own words
    IS_THE_USERS = 128  # a memory, or a message in the user's role that names no speaker
    IS_FEEDBACK = 16  # on a run's work
    IS_A_TOOL_LINE = 32
    IS_MACHINE_MADE = 64  # a tool's line, a run's record or a chunk, which states nothing
    IS_NOT_ENGLISH = 256
    DEFINES_A_FUNCTION = 512  # a chunk that defines no type
    DEFINES_A_TYPE = 1024


# The traits that count in ranking.
WORDING = (Trait.HAS_A_QUESTION | Trait.ENDS_WITH_A_QUESTION | Trait.TELLS_A_TIME).value


class Period(NamedTuple):
    """A span of time that a query names, in seconds since 1970."""

    start: float
    end: float

    def nearness(self, time: float) -> float:
        """Return 1 for a time in the period, and less the further off it is.

        People tell of things afterwards, so it fades more slowly after the period than before it.
        """
        return math.exp(-max(0, (self.start - time) / 2, (time - self.end) / 7) / _DAY_S)


def traits_of(text: str) -> int:
    """Return the bits of a text's traits."""
    traits = 0
    if "?" in text:
        traits |= Trait.HAS_A_QUESTION.value
    if text.rstrip().endswith("?"):
        traits |= Trait.ENDS_WITH_A_QUESTION.value
    if _TELLS_A_TIME.search(text[:_MAX_READ_CHARS].lower()):
        traits |= Trait.TELLS_A_TIME.value
    return traits


def asks_when(query: str) -> bool:
    return bool(_ASKS_WHEN.match(query))


def periods_in(query: str, now: float) -> tuple[Period, ...]:
    """Find the first date that a query names, in UTC. Without a year, it is that date in each of the last ten."""
    iso = _ISO_DATE.search(query)
    if iso:
        return _periods([int(iso[1])], int(iso[2]), int(iso[3] or 0))
    this_year = datetime.fromtimestamp(now, UTC).year
    for date in _DATE.finditer(query):
        day_before, month, day_after, year = date.groups()
        day = day_before or day_after
        # "may" and "march" are verbs too, so a month alone counts only with a capital, inside a sentence.
        if day or year or (month[0].isupper() and date.start() > 0):
            years = [int(year)] if year else range(this_year - 9, this_year + 1)
            return _periods(years, 1 + _MONTHS.split("|").index(month.casefold()), int(day or 0))
    relative = _RELATIVE.search(query)
    if relative:
        days_ago, days = _DAYS_AGO[relative[0].casefold()]
        start = (now // _DAY_S - days_ago) * _DAY_S
        return (Period(start, start + days * _DAY_S),)
    return ()


def _periods(years: list[int] | range, month: int, day: int) -> tuple[Period, ...]:
    """Return a day, or for day 0 the whole month, in each of the years that has it."""
    periods = []
    for year in years:
        with suppress(ValueError):
            start = datetime(year, month, day or 1, tzinfo=UTC).timestamp()
            days = 1 if day else calendar.monthrange(year, month)[1]
            periods.append(Period(start, start + days * _DAY_S))
    return tuple(periods)
