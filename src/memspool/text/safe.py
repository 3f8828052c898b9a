"""Makes text harmless to databases, encoders and terminals."""

import json
import re
import unicodedata
from itertools import groupby
from typing import Any, Literal

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")
# Holds every character that decomposes to combining marks alone. Only two of those are letters.
_LONG_RUN_OF_MARKS = re.compile(r"(?:[^\w\x00-\x7f]|[\uff9e\uff9f]){32,}+")


def storable(text: str) -> str:
    """Replace NUL and lone surrogates, which SQL and UTF-8 refuse, with U+FFFD."""
    if (text.isascii() and "\x00" not in text) or not _UNSTORABLE.search(text):
        return text
    paired = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return paired.replace("\x00", "\ufffd")


def printable(text: str) -> str:
    """Spell out the control characters that a terminal would obey."""
    unix_text = storable(text).replace("\r\n", "\n")
    return _CONTROLS.sub(lambda match: f"\\x{ord(match[0]):02x}", unix_text)


def normalized(form: Literal["NFC", "NFD", "NFKC", "NFKD"], text: str) -> str:
    """Return what `unicodedata.normalize` returns, in linear time.

    The library orders combining marks by insertion sort, which is quadratic in a long run of
    them. Such runs are put in order first, so that it has nothing to move.
    """
    if text.isascii():
        return text
    decomposition: Literal["NFD", "NFKD"] = "NFKD" if "K" in form else "NFD"

    def in_order(run: re.Match[str]) -> str:
        characters = "".join(unicodedata.normalize(decomposition, each) for each in run[0])
        groups = groupby(characters, key=lambda each: unicodedata.combining(each) > 0)
        return "".join("".join(sorted(group, key=unicodedata.combining)) for _, group in groups)

    return unicodedata.normalize(form, _LONG_RUN_OF_MARKS.sub(in_order, text))


def as_object(text: str, *, unreadable: str = "value") -> dict[str, Any]:
    """Parse JSON into an object that a request can carry. Other text goes under `unreadable`."""
    try:
        value = json.loads(text or "{}")
        # JSON can spell what cannot be sent: NaN, or half of a surrogate pair.
        json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, RecursionError):
        return {unreadable: text}
    return value if isinstance(value, dict) else {"value": value}
