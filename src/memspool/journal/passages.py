"""The full-text index: excerpts of events, small enough to quote in a recall."""

from collections.abc import Sequence
from dataclasses import dataclass

from memspool.events import Turn
from memspool.journal.database import Database, Transaction
from memspool.text.split import split
from memspool.text.terms import terms

IN_SCOPE = """
    p.profile = :profile AND p.user_id = :user
    AND (p.session_id IS NULL OR p.session_id <> :session_id OR p.event_id <= :from_event)
"""
"""One user's passages, less those that the asking session's agent still has in its context."""

_PASSAGE_CHARS = 900
# Indexing happens under the journal's write lock, so a huge message gives its start and its end.
_INDEXED_CHARS = 500_000


@dataclass(frozen=True)
class Passage:
    text: str
    terms: str


@dataclass(frozen=True)
class Hit:
    id: int
    text: str
    created_at: float
    before: int | None
    after: int | None
    """The ids of its neighbours in the same session."""


def of_turn(turn: Turn, author: str | None) -> list[Passage]:
    labels = {"user": author or "User", "assistant": "Assistant"}
    parts = [part for m in turn.dialogue for part in of_note(labels[m.role], m.text)]
    packed: list[Passage] = []
    for part in parts:
        if packed and len(packed[-1].text) + len(part.text) < _PASSAGE_CHARS:
            last = packed.pop()
            packed.append(Passage(f"{last.text}\n{part.text}", f"{last.terms} {part.terms}"))
        else:
            packed.append(part)
    return packed


def of_note(label: str, text: str) -> list[Passage]:
    if len(text) > _INDEXED_CHARS:
        text = f"{text[: _INDEXED_CHARS // 2]}\n\n{text[-_INDEXED_CHARS // 2 :]}"
    parts = (part.strip() for part in split(text, _PASSAGE_CHARS))
    return [Passage(f"{label}: {part}", " ".join(terms(part))) for part in parts if part]


def add(
    tx: Transaction,
    event_id: int,
    profile: str,
    user: str,
    session_id: int | None,
    excerpts: Sequence[Passage],
) -> None:
    common = {"event_id": event_id, "profile": profile, "user": user, "session_id": session_id}
    tx.run_each(
        "INSERT INTO passages (event_id, profile, user_id, session_id, created_at, text, terms) "
        "VALUES (:event_id, :profile, :user, :session_id, :now, :text, :terms)",
        [{**common, **vars(excerpt)} for excerpt in excerpts],
    )


def remove_event(tx: Transaction, event_id: int) -> None:
    tx.run("DELETE FROM passages WHERE event_id = :id", id=event_id)


def remove_subject(tx: Transaction, profile: str, subject: str) -> None:
    tx.run(
        "DELETE FROM passages WHERE event_id IN "
        "(SELECT id FROM events WHERE profile = :profile AND subject = :subject)",
        profile=profile,
        subject=subject,
    )


@dataclass(frozen=True)
class Searcher:
    """Searches what one session of one user may see."""

    database: Database
    tx: Transaction
    profile: str
    user: str
    session_id: int
    from_event: int

    def match(self, words: list[str], limit: int) -> dict[int, float]:
        return self.database.match(self.tx, words, self._scope(), limit) if words else {}

    def fetch(self, ids: Sequence[int]) -> list[Hit]:
        if not ids:
            return []
        rows = self.tx.rows(
            f"""
            SELECT p.id, p.text, p.created_at,
                (SELECT MAX(id) FROM passages WHERE session_id = p.session_id AND id < p.id),
                (SELECT MIN(id) FROM passages WHERE session_id = p.session_id AND id > p.id)
            FROM passages p WHERE p.id IN :ids AND {IN_SCOPE}
            """,
            ids=ids,
            **self._scope(),
        )
        return [Hit(*row) for row in rows]

    def _scope(self) -> dict[str, object]:
        names = ("profile", "user", "session_id", "from_event")
        return {name: getattr(self, name) for name in names}
