"""Reads the ends of a span of time in the forms that people give them."""

import re
import time
from contextlib import suppress
from datetime import date, datetime, timedelta, tzinfo

from memspool.errors import InvalidInput
from memspool.text.quantities import seconds_in

Moment = datetime | date | timedelta | float | str

_EPOCH_SECONDS = re.compile(r"\d{9,}(?:\.\d+)?")  # a shorter number is a date, or lacks its unit
_LATEST = 1e11  # the year 5138; a later time is surely in milliseconds


def moment_in(
    value: object, what: str, zone: tzinfo | None = None, *, end_of_day: bool = False
) -> float:
    """Convert a time, or an age such as "7d", to epoch seconds. One with no zone is in `zone`."""
    with suppress(ValueError, OverflowError):
        if isinstance(value, str):
            value = _parse(value.strip(), what)
        if isinstance(value, timedelta):
            return time.time() - seconds_in(value, what)
        if isinstance(value, datetime):
            return value.replace(tzinfo=value.tzinfo or zone).timestamp()
        if isinstance(value, date):
            day = datetime.combine(
                value, datetime.max.time() if end_of_day else datetime.min.time()
            )
            return min(day.replace(tzinfo=zone), datetime(9999, 1, 1, tzinfo=zone)).timestamp()
        if isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < _LATEST:
            return float(value)
    raise InvalidInput(
        f"{what} must be a date such as 2025-03-14, a time such as 2025-03-14T09:30, an age such "
        "as 7d, or seconds since the epoch"
    )


def _parse(text: str, what: str) -> Moment:
    if _EPOCH_SECONDS.fullmatch(text):
        return float(text)
    for read in (date.fromisoformat, datetime.fromisoformat):
        with suppress(ValueError):
            return read(text.upper())
    return timedelta(seconds=seconds_in(text.lower().removesuffix(" ago"), what))
