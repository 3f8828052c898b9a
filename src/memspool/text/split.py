"""Splits long text into parts, losing nothing."""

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


def _last_break(text: str, earliest: int, latest: int) -> int:
    for marks in _BREAKS:
        ends = [at + len(mark) for mark in marks if (at := text.rfind(mark, earliest, latest)) >= 0]
        if ends:
            return max(ends)
    return latest
