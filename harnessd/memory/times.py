"""Reads the times that people write for an expiry or a filter: a duration, a date or a moment. Pure.

A date is a day in UTC, as are the dates that hits show.
"""

import re
from datetime import UTC, datetime

from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.clock import rfc3339

_DAY_S = 86400
_UNITS_S = {
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3600),
    **dict.fromkeys(["d", "day", "days"], _DAY_S),
    **dict.fromkeys(["w", "week", "weeks"], 7 * _DAY_S),
    **dict.fromkeys(["mo", "month", "months"], 30 * _DAY_S),
    **dict.fromkeys(["y", "year", "years"], 365 * _DAY_S),
}
_PART = re.compile(r"(\d{1,9}(?:\.\d{1,9})?) ?([a-z]+) ?")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_DAYS_AGO = {"today": 0, "yesterday": 1}
# Stored times are compared as text, which needs a year of four digits.
_LAST_MOMENT = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


def expiry(written: str, now: float) -> str | None:
    """Return when something expires: after a duration, at the end of a date, or at a moment. None for `never`."""
    text = _normalized(written)
    if text in ("", "never"):
        return None
    if text == "now":
        return _stored(now)
    duration_s = _duration_s(text)
    if duration_s is None:
        _, moment = _period(text, now)
    else:
        moment = now + duration_s
    if moment <= now:
        message = f"An expiry of {written!r} is not in the future."
        raise HarnessError(ErrorCode.INVALID_PARAMS, message, "Give a duration such as 30d, or a later date.")
    return _stored(moment)


def since(written: str, now: float) -> str:
    """Return the first moment of a date, or the moment that is a duration ago."""
    start, _ = _past_period(written, now)
    return _stored(start)


def until(written: str, now: float) -> str:
    """Return the last moment of a date, or the moment that is a duration ago."""
    _, end = _past_period(written, now)
    return _stored(end)


def _normalized(written: str) -> str:
    return " ".join(written.lower().split())


def _past_period(written: str, now: float) -> tuple[float, float]:
    text = _normalized(written)
    duration_s = _duration_s(text.removesuffix(" ago"))
    if duration_s is None:
        return _period(text, now)
    return now - duration_s, now - duration_s


def _duration_s(text: str) -> float | None:
    parts = _PART.findall(text)
    if not parts or _PART.sub("", text) or any(unit not in _UNITS_S for _, unit in parts):
        return None
    return sum(float(amount) * _UNITS_S[unit] for amount, unit in parts)


def _period(text: str, now: float) -> tuple[float, float]:
    """Return the first and last moment of a day, or one moment twice."""
    if text in _DAYS_AGO:
        start = now - now % _DAY_S - _DAYS_AGO[text] * _DAY_S
        return start, start + _DAY_S - 0.001
    try:
        if not _DATE.match(text):
            raise ValueError(text)
        time = datetime.fromisoformat(text.upper())
        start = time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        hint = "Write a duration such as 12h, 30d or 2w, a date such as 2026-05-08, or 2026-05-08T13:56:00Z."
        raise HarnessError(ErrorCode.INVALID_PARAMS, f"{text!r} is no duration or date.", hint) from None
    if _DATE.fullmatch(text):
        return start, start + _DAY_S - 0.001
    return start, start


def _stored(moment: float) -> str:
    return rfc3339(max(0.0, min(moment, _LAST_MOMENT)))
