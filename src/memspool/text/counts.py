"""Numbers of things, in words."""

import re


def counted(number: int, noun: str, plural: str = "") -> str:
    """Such as `1 entry` and `1,200 entries`."""
    plural = plural or re.sub(r"(?<![aeiou])y$", "ie", noun) + "s"
    return f"{number:,} {noun if number == 1 else plural}"
