"""Finds the time that an English message names, such as "yesterday", by the user's calendar."""

import logging
import os
import re
from datetime import date, datetime, time, timedelta, tzinfo
from functools import cache
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from memspool.config.profile import Profile

log = logging.getLogger(__name__)

_MONTHS = "january february march april may june july august september october november december"
_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday"
_NUMBERS = "a two three four five six seven eight nine ten"
_UNIT_DAYS = {"day": 1, "week": 7, "month": 30}


def _any_of(words: str) -> str:
    return "|".join(words.split())


_MONTH, _DAY, _YEAR = rf"(?P<month>{_any_of(_MONTHS)})", r"(?P<day>\d\d?)(?:st|nd|rd|th)?", r"\d{4}"
_DATES = [
    re.compile(rf"\b{pattern}\b")
    for pattern in (
        rf"(?P<year>{_YEAR})-(?P<month>\d\d)-(?P<day>\d\d)",
        rf"{_DAY} (?:of )?{_MONTH}(?:,? (?P<year>{_YEAR}))?",
        rf"{_MONTH} {_DAY}(?:,? (?P<year>{_YEAR}))?",
        rf"{_MONTH},? (?P<year>{_YEAR})",
        rf"(?:in|during|last|of) {_MONTH}",
    )
]
_RELATIVE = re.compile(
    r"\b(?:(?P<named>(?:the )?day before yesterday|yesterday|last night|today|this morning)"
    rf"|(?:last|on) (?P<weekday>{_any_of(_WEEKDAYS)})"
    r"|(?P<which>last|this) (?P<span>weekend|week|month|year)"
    rf"|(?P<count>\d{{1,3}}|{_any_of(_NUMBERS)}) (?P<unit>day|week|month)s? ago)\b"
)


class Period(NamedTuple):
    """A span of time, in seconds since the epoch, and the words that named it."""

    start: float
    end: float
    phrase: str
    relative: bool
    """Its words meant another time when they were said earlier, and so are not searched for."""


def zone_of(profile: Profile) -> tzinfo | None:
    """Return the time zone that Hermes is set to, or None for the machine's own."""
    variable = profile.files.env.get("HERMES_TIMEZONE") or os.environ.get("HERMES_TIMEZONE", "")
    name = variable.strip() or str(profile.files.config.get("timezone") or "").strip()
    return _zone_named(name) if name else None


@cache
def _zone_named(name: str) -> tzinfo | None:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):  # Hermes falls back in the same way
        log.warning("Going by the machine's time, as there is no time zone %r", name)
        return None


def period_in(folded: str, now: float, zone: tzinfo | None = None) -> Period | None:
    """Return the first past time that a lower-case text names, or None."""
    today = datetime.fromtimestamp(now, zone).date()
    for pattern in (*_DATES, _RELATIVE):
        if found := pattern.search(folded):
            try:
                days = (_relative if pattern is _RELATIVE else _dated)(found.groupdict(), today)
                start, end = (datetime.combine(day, time(), zone).timestamp() for day in days)
            except (ValueError, OverflowError):  # "February 30" is no date, and stays words
                continue
            return Period(start, end, found[0], pattern is _RELATIVE)
    return None


def _dated(named: dict[str, str], today: date) -> tuple[date, date]:
    month = int(named["month"]) if named["month"].isdigit() else _number(named["month"], _MONTHS)
    day = int(named.get("day") or 1)
    year = int(named.get("year") or today.year - ((month, day) > (today.month, today.day)))
    first = date(year, month, day)
    return first, first + timedelta(1) if named.get("day") else _next_month(first)


def _relative(named: dict[str, str], today: date) -> tuple[date, date]:
    if words := named["named"]:
        back = 2 if "before" in words else int(words in ("yesterday", "last night"))
        return _days(today, back, 1)
    if weekday := named["weekday"]:
        return _days(today, (today.isoweekday() - _number(weekday, _WEEKDAYS)) % 7 or 7, 1)
    if count := named["count"]:
        unit = _UNIT_DAYS[named["unit"]]  # "two weeks ago" is roughly that
        back = unit * (int(count) if count.isdigit() else _number(count, _NUMBERS))
        return _days(today, back + unit // 2, unit)
    last = named["which"] == "last"
    match named["span"]:
        case "weekend":
            return _days(today, today.weekday() + 2 - 7 * (not last and today.weekday() >= 5), 2)
        case "week":
            return _days(today, today.weekday() + 7 * last, 7)
        case "month":
            first = (today.replace(day=1) - timedelta(last)).replace(day=1)
            return first, _next_month(first)
    return date(today.year - last, 1, 1), date(today.year - last + 1, 1, 1)


def _days(today: date, back: int, length: int) -> tuple[date, date]:
    return today - timedelta(back), today - timedelta(back - length)


def _next_month(first: date) -> date:
    return (first + timedelta(32)).replace(day=1)


def _number(word: str, words: str) -> int:
    return words.split().index(word) + 1
