"""Finds a phrase in a text, in any letter case and spacing, or escaped as JSON."""

import json
import re
from collections.abc import Iterator

from memspool.text.safe import normalized

SPACE = re.compile(r"\s+")
_JSON_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')


def forms(text: str) -> Iterator[str]:
    """Yield the forms of a text in which to look for a `folded` phrase."""
    yield folded(text)
    if "\\" in text:
        yield folded(_JSON_ESCAPES.sub(lambda found: str(json.loads(f'"{found[0]}"')), text))


def folded(text: str) -> str:
    """Fold case and spacing, and the dotted and dotless i of Turkish, which `casefold` keeps."""
    if text.isascii():
        return SPACE.sub(" ", text.lower())
    result = normalized("NFKC", normalized("NFKC", text).casefold())
    return SPACE.sub(" ", result.replace("i\u0307", "i").replace("\u0131", "i"))
