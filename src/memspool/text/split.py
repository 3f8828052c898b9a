"""Splits long text into parts, losing nothing."""

import re

_SENTENCE_END = re.compile(r"""(?:[.!?][)"'”’*]*\s|[。！？\n])\s*""")
_BREAKS = (("\n\n",), ("\n",), (". ", "! ", "? ", "。", "！", "？"), (" ",))


def split(text: str, limit: int) -> list[str]:
    """Split `text` at natural breaks into parts of at most `limit` characters that join to it."""
    parts = []
    start = 0
    while len(text) - start > limit:
        end = _last_break(text, start + limit // 2, start + limit)
        parts.append(text[start:end])
        start = end
    return [*parts, text[start:]]


def split_sentences(text: str, size: int) -> list[str]:
    """Split `text` into runs of whole sentences, of about `size` characters, that join to it.

    The last may be half as long again, and a sentence is cut only if it is twice as long.
    """
    parts, start, end = [], 0, 0
    for following in (*(found.end() for found in _SENTENCE_END.finditer(text)), len(text)):
        is_short_rest = len(text) - start <= size * 3 // 2
        if following - start > size and end - start >= size // 4 and not is_short_rest:
            parts.append(text[start:end])
            start = end
        if following - start > 2 * size:
            *cut, rest = split(text[start:following], 2 * size)
            parts += cut
            start = following - len(rest)
        end = following
    return [*parts, text[start:]] if start < len(text) else parts


def _last_break(text: str, earliest: int, latest: int) -> int:
    for marks in _BREAKS:
        ends = [at + len(mark) for mark in marks if (at := text.rfind(mark, earliest, latest)) >= 0]
        if ends:
            return max(ends)
    return latest
