"""Writes the chosen memories and passages as the model reads them, within a budget of characters.

    Remembered:
    - A memory of the provider's

    From earlier conversations:
    [2025-03-14]
    User: A message, whose later lines
      are indented
    […]
    Assistant: … a part of a long reply …

Each conversation has a heading, and the best comes first. `[…]` stands where messages are left out.
Only Memspool's own lines start at the margin, so no stored text can pass for a label or a heading.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, tzinfo
from itertools import groupby
from pathlib import PurePath

from memspool.events import Origin
from memspool.journal.search.searcher import Hit
from memspool.recall.candidates import Candidate
from memspool.recall.repeats import Repeats
from memspool.text.split import split
from memspool.text.terms import terms

_MEMORIES_HEADING = "Remembered:"
_HISTORY_HEADING = "From earlier conversations:"
_GAP = "[…]"
_SHORTEST_QUOTE = 40
_OF_ANOTHER_USER = {"User": "Another user", "About the user": "About another user"}
# Hermes wraps recalled text in this tag, so no recalled text may open or close it.
_FENCE = re.compile(r"<(?=[\s/]*+memory-context)", re.IGNORECASE)
_LOOKS_OURS = re.compile(
    r"\W*(?:(?:another |about (?:the|another) )?user|assistant|system|human|note|remembered|"
    r"from earlier conversations)(?: \(.*\))?\W*[:：]|\s*\[(?:\d{4}-\d\d-\d\d|…\])",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Composer:
    """Writes the context for one asker. A text that is too long is cut to where `words` are."""

    asker: Origin
    words: frozenset[str]
    budget: int
    zone: tzinfo | None = None

    def fit(self, chosen: Sequence[Candidate], repeats: Repeats) -> list[Candidate]:
        """Keep those that fit and are new. Memories get half the room, and what passages leave."""
        passages = sum(len(each.item.text) for each in chosen if isinstance(each.item, Hit))
        for_memories = max(self.budget // 2, self.budget - passages - 100 * bool(passages))
        shown: list[Candidate] = []
        room, opened = self.budget, set[object]()
        for each in chosen:
            item = each.item
            if isinstance(item, Hit):
                headings = {
                    _HISTORY_HEADING: _HISTORY_HEADING,
                    self._block(item): self._heading(item),
                }
                overhead, limit = len(self._frame(item, self._block(item) in opened)), room
            else:
                headings = {_MEMORIES_HEADING: _MEMORIES_HEADING + "\n"}
                overhead, limit = len("- \n"), min(room, for_memories)
            overhead += sum(len(text) + 1 for key, text in headings.items() if key not in opened)
            if next(iter(headings)) not in opened:  # the best of each sort is never left out
                self._cut(each, limit - overhead)
            cost = overhead + len(_quoted(each.text)) if len(each.text) < limit else limit + 1
            if cost > limit:
                each.verdict = "no room"
                continue
            if not repeats.admit(each):
                continue
            room -= cost
            for_memories -= 0 if isinstance(item, Hit) else cost
            opened.update(headings)
            shown.append(each)
        return repeats.without_orphans(shown)

    def write(self, shown: Sequence[Candidate]) -> str:
        """Write what `fit` has kept."""
        memories = [f"- {_quoted(each.text)}" for each in shown if not isinstance(each.item, Hit)]
        blocks: dict[object, list[Hit]] = {}
        for hit in (each.item for each in shown if isinstance(each.item, Hit)):
            blocks.setdefault(self._block(hit), []).append(hit)
        history = [line for hits in blocks.values() for line in self._lines(hits)]
        sections = ([_MEMORIES_HEADING, *memories], [_HISTORY_HEADING, *history])
        return _FENCE.sub("‹", "\n\n".join("\n".join(each) for each in sections if each[1:]))

    def _lines(self, hits: list[Hit]) -> list[str]:
        lines, previous = [self._heading(hits[0])], None
        hits = sorted(hits, key=lambda hit: (hit.position, hit.part))
        for position, of_message in groupby(hits, lambda hit: hit.position):
            parts = list(of_message)
            if previous is not None and position > previous + 1:
                lines.append(_GAP)
            text, next_part = "", 0
            for hit in parts:
                if hit.part != next_part:
                    text = f"{text.rstrip()} … ".lstrip()
                text, next_part = text + hit.text.partition(": ")[2], hit.part + 1
            text = text.rstrip() + " …" * (next_part < parts[-1].parts)
            lines.append(f"{self._label(parts[0])}: {_quoted(text)}")
            previous = position
        return lines

    def _frame(self, hit: Hit, after_another: bool) -> str:
        """Return the most that is written around a passage's words."""
        marks = "… " * (hit.part > 0) + " …" * (hit.part + 1 < hit.parts)
        return f"{_GAP}\n" * after_another + f"{self._label(hit)}: {marks}\n"

    def _heading(self, hit: Hit) -> str:
        elsewhere = hit.project and hit.project != self.asker.repository
        name = " ".join(PurePath(hit.project or "").name.replace("]", " ").split())
        return f"[{self._date(hit)}{f', in the project {name}' if elsewhere else ''}]"

    def _block(self, hit: Hit) -> object:
        """Return a key that one conversation's passages of one day share. A note is by itself."""
        return hit.session_id or -hit.event_id, self._date(hit), hit.project

    def _date(self, hit: Hit) -> str:
        return datetime.fromtimestamp(hit.created_at, self.zone).date().isoformat()

    def _label(self, hit: Hit) -> str:
        """Name the speaker. In a group, another member's words must not pass for the asker's."""
        label = " ".join(hit.text.partition(": ")[0].split())
        return label if hit.user_id == self.asker.user else _OF_ANOTHER_USER.get(label, label)

    def _cut(self, candidate: Candidate, room: int) -> None:
        """Cut a text that is too long down to its part with the most of the query's words."""
        text, item = candidate.text, candidate.item
        if len(_quoted(text)) <= room or room < _SHORTEST_QUOTE:
            return
        parts = split(" ".join(text.split()), room - 4)
        part = (
            f"… {max(parts, key=lambda part: len(self.words.intersection(terms(part)))).strip()} …"
        )
        if isinstance(item, Hit):
            candidate.item = item._replace(
                text=f"{item.text.partition(': ')[0]}: {part}", part=0, parts=1
            )
        else:
            candidate.item = replace(item, text=part)


def _quoted(text: str) -> str:
    """Indent a text's later lines, and mark as a quotation any that looks like one of ours."""
    first, *rest = text.splitlines() or [""]
    later = (f"  {'> ' * bool(_LOOKS_OURS.match(line))}{line}" for line in rest if line.strip())
    return "\n".join((first, *later))
