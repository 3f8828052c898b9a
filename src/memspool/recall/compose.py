"""Writes the recalled context within its budget of characters."""

import re
import time
from collections.abc import Sequence

from memspool.journal.search.searcher import Hit
from memspool.text.split import split
from memspool.text.terms import fold, terms

_MEMORIES_HEADING = "Remembered:"
_HISTORY_HEADING = "From earlier conversations:"
_DATE_CHARS = len("[2000-01-01]\n")
_SHORTEST_QUOTE = 40
# Hermes wraps recalled text in this tag, so no recalled text may open or close it.
_FENCE = re.compile(r"<(?=[\s/]*+memory-context)", re.IGNORECASE)


def compose(memories: Sequence[str], hits: Sequence[Hit], words: list[str], budget: int) -> str:
    """Write the context. Memories get half of the budget, and whatever the history leaves."""
    history_need = sum(len(hit.text) + _DATE_CHARS + 1 for hit in hits) + len(_HISTORY_HEADING) + 2
    share = max(budget // 2, budget - history_need) if hits else budget
    shown = _memories_that_fit(memories, words, share)
    first = "\n- ".join([_MEMORIES_HEADING, *shown]) if shown else ""
    second = _history_section(hits, shown, words, budget - len(first) - 2 * bool(first))
    return _FENCE.sub("‹", "\n\n".join(filter(None, (first, second))))


def _memories_that_fit(memories: Sequence[str], words: list[str], room: int) -> list[str]:
    room -= len(_MEMORIES_HEADING)
    shown: list[str] = []
    for memory in memories:
        text = memory if shown else _fitted(memory, words, room - len("\n- "))
        if text and len(text) + len("\n- ") <= room:
            shown.append(text)
            room -= len(text) + len("\n- ")
    return shown


def _history_section(hits: Sequence[Hit], memories: list[str], words: list[str], room: int) -> str:
    room -= len(_HISTORY_HEADING)
    said = {fold(memory) for memory in memories}
    dates: set[str] = set()
    chosen: list[tuple[float, int, str, str]] = []
    for hit in hits:
        if chosen and len(hit.text) >= room:
            continue
        date = time.strftime("[%Y-%m-%d]", time.localtime(hit.created_at))
        overhead = 1 if date in dates else 1 + _DATE_CHARS
        text = hit.text if chosen else _fitted(hit.text, words, room - overhead)
        if not text or len(text) + overhead > room:
            continue
        if said.isdisjoint((hit.text, fold(hit.text.partition(": ")[2]))):
            said.add(hit.text)
            dates.add(date)
            room -= len(text) + overhead
            chosen.append((hit.created_at, hit.id, date, text))
    lines = []
    for _, _, date, text in sorted(chosen):
        if date in dates:
            dates.remove(date)
            lines.append(date)
        lines.append(text)
    return "\n".join([_HISTORY_HEADING, *lines]) if lines else ""


def _fitted(text: str, words: list[str], room: int) -> str:
    """Cut text that is too long to its best-matching part, so the best item is never left out."""
    if len(text) <= room:
        return text
    if room < _SHORTEST_QUOTE:
        return ""
    part = max(split(text, room - 2), key=lambda part: len(set(words).intersection(terms(part))))
    return f"…{part.strip()}…"
