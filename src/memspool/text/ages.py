"""Reads an age as people write one."""

import re

from memspool.errors import InvalidInput

_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 7 * 86400}


def seconds_in(age: str, what: str) -> float:
    """The unit is needed, and any start of its name will do."""
    if parts := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) *([a-z]+)", age.strip().lower()):
        for unit, seconds in _SECONDS.items():
            if f"{unit}s".startswith(parts[2]):
                return float(parts[1]) * seconds
    raise InvalidInput(f"{what} must be a number with a unit, such as 45s, 30m, 12h, 7d or 2w")
