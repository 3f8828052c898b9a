"""Reads ages and writes counts as people do."""

import math
import re
from datetime import timedelta

from memspool.errors import InvalidInput

_UNITS = {
    name: seconds
    for names, seconds in (
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", 86400),
        ("w week weeks", 7 * 86400),
        ("mo month months", 30 * 86400),
        ("y year years", 365 * 86400),
    )
    for name in names.split()
}
_PART = r"(\d++(?:\.\d++)?)\s*+([a-z]++)\s*+"


def seconds_in(age: object, what: str) -> float:
    """Convert an age to seconds. It may be text such as "90d", a `timedelta` or a number."""
    if isinstance(age, timedelta):
        age = age.total_seconds()
    elif isinstance(age, str):
        age = _parse(age.strip().lower())
    if isinstance(age, bool) or not isinstance(age, int | float) or not 0 <= age < math.inf:
        raise InvalidInput(
            f"{what} must be a number with a unit, such as 90d; the units are s, m (minutes), h, "
            "d, w, mo and y"
        )
    return float(age)


def _parse(text: str) -> float | None:
    """Parse an age. A bare number is refused, as days taken for seconds would match everything."""
    if text == "0":
        return 0
    parts = re.findall(_PART, text) if re.fullmatch(f"(?:{_PART})++", text) else []
    if not parts or any(unit not in _UNITS for _, unit in parts):
        return None
    return sum(float(number) * _UNITS[unit] for number, unit in parts)


def counted(number: int, noun: str, plural: str = "") -> str:
    """Write a number with its noun, such as `1 entry` or `1,200 entries`."""
    plural = plural or re.sub(r"(?<![aeiou])y$", "ie", noun) + "s"
    return f"{number:,} {noun if number == 1 else plural}"
