"""Adds past events. A session that is open meanwhile keeps its own count, and its own end."""

import json
from collections import defaultdict
from collections.abc import Sequence

from memspool.events import Kind, Origin, Target, decode_origin
from memspool.journal.db.database import Row, Transaction
from memspool.journal.records import audiences
from memspool.journal.records.events import Appender
from memspool.journal.records.sessions import UnconfirmedTurn
from memspool.text.safe import normalized

LABEL = "imported"
"""Marks the origin of an entry that came from a file, and whose author is unknown."""

# What came live and went to a former provider is for a replay to send.
_UNSENT = """
    e.undone_as IS NULL AND NOT EXISTS (
        SELECT 1 FROM deliveries d JOIN streams s ON s.id = d.stream_id
        WHERE d.event_id = e.id AND (s.provider = :provider OR e.indexed_for IS NULL))
"""


def sessions_named(tx: Transaction, profile: str, name: str) -> dict[int, Origin]:
    """One for each user who spoke in the chat."""
    sql = "SELECT id, origin FROM sessions WHERE profile = :profile AND name = :name ORDER BY id"
    return {r.id: decode_origin(r.origin) for r in tx.rows(sql, profile=profile, name=name)}


def began(tx: Transaction, session_ids: Sequence[int]) -> float | None:
    sql = "SELECT MIN(created_at) FROM events WHERE session_id IN :ids"
    when: float | None = tx.value(sql, ids=list(session_ids))
    return when


def count_turn(tx: Transaction, session_id: int, event_id: int) -> None:
    """Unless an agent has the session open, recall may show the session this turn."""
    tx.run(
        "UPDATE sessions SET turns = turns + 1, context_from = "
        "CASE WHEN close_at IS NULL THEN :event_id ELSE context_from END WHERE id = :id",
        id=session_id,
        event_id=event_id,
    )


def expect(tx: Transaction, session_id: int, turn: UnconfirmedTurn) -> None:
    """The agent may be yet to report this turn."""
    ahead = json.loads(tx.value("SELECT ahead FROM sessions WHERE id = :id", id=session_id) or "[]")
    sql = "UPDATE sessions SET ahead = :ahead WHERE id = :id"
    tx.run(sql, id=session_id, ahead=json.dumps([*ahead, vars(turn)]))


def unsent(
    tx: Transaction, provider: str, session_id: int, after: int, limit: int
) -> Sequence[Row]:
    """A session's events that were imported for the index, and that the provider lacks."""
    return tx.rows(
        f"SELECT id, kind, origin FROM events e WHERE session_id = :id AND id > :after "
        f"AND {_UNSENT} ORDER BY id LIMIT :limit",
        id=session_id,
        provider=provider,
        after=after,
        limit=limit,
    )


class StoredEntries:
    """Finds a profile's entries by their words, however an editor has saved them."""

    def __init__(self, tx: Transaction, profile: str) -> None:
        self._spellings: dict[str, set[str]] = defaultdict(set)
        for row in tx.rows("SELECT text FROM entries WHERE profile = :profile", profile=profile):
            self._spellings[_words(row.text)].add(row.text)

    def versions_of(self, appender: Appender, target: Target, text: str) -> Sequence[Row]:
        """Return each user's latest write of the entry, and whether that is `unsent`."""
        spellings = self._spellings[_words(text)]
        spellings.add(text)  # the caller may store it next
        return appender.tx.rows(
            f"""
            SELECT e.id, e.kind, e.origin, e.subject, e.user_id, ({_UNSENT}) AS unsent
            FROM entries n JOIN events e ON e.id = (SELECT MAX(id) FROM events
                WHERE profile = n.profile AND subject = n.subject AND kind = 'mirror_write')
            WHERE n.profile = :profile AND n.target = :target AND n.text IN :ids
            """,
            profile=appender.profile,
            provider=appender.provider,
            target=target,
            ids=list(spellings),
        )


def send(appender: Appender, events: Sequence[Row], isolate_users: bool | None) -> None:
    for event in events:
        stored = decode_origin(event.origin)
        origin = audiences.scope_stored(
            appender.tx, event.id, stored, appender.provider, isolate_users
        )
        appender.send(event.id, Kind(event.kind), origin)


def _words(text: str) -> str:
    return " ".join(normalized("NFC", text).split())
