"""Searches the latest writes where they wait, when they cannot be indexed in time.

A recall normally has those writes applied and indexed first. When the journal is locked, full or
read-only, or its backlog is huge, it makes the latest ones' passages in memory instead.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from typing import NamedTuple

from memspool.errors import InvalidInput, JournalTooNew
from memspool.events import Origin, decode_origin, decode_turn
from memspool.ingest import envelopes
from memspool.ingest.writes import Aside, EntryChange, NewTurn, Write
from memspool.journal import Transaction
from memspool.journal.records import entries, inbox
from memspool.journal.search import mentions, passages, unindexed
from memspool.journal.search.passages import Passage
from memspool.journal.search.searcher import Bounds, Hit
from memspool.recall.query import Query
from memspool.recall.retrieval import Found

_MOST_WRITES = 300
_FIRST_ID = 2**62  # beyond every stored passage, event and session


class _Waiting(NamedTuple):
    origin: Origin
    at: float
    excerpts: list[Passage]


def add_matches(
    tx: Transaction, profile: str, asker: Origin, bounds: Bounds, query: Query, found: Found
) -> None:
    """Add the passages of each waiting write that has a word of the query, or is of its period."""
    ids, positions = count(_FIRST_ID), count()
    sessions: dict[tuple[str, str], int] = {}
    for origin, at, excerpts in _waiting(tx, profile, asker):
        if not _is_visible(origin, asker, bounds) or not bounds.since <= at < bounds.until:
            continue
        words = [word for x in excerpts for word in query.weights.keys() & x.terms.split()]
        found.total += len(excerpts)
        for word in words:
            found.counts[word] = found.counts.get(word, 0) + 1
        if not (words or (query.period and query.period.start <= at < query.period.end)):
            continue
        event_id, position = next(ids), 0
        session_id = sessions.setdefault((origin.user, origin.session_id), event_id)
        for each in excerpts:
            position = position if each.part else next(positions)
            hit = Hit(
                id=next(ids),
                session_id=None if each.role == "note" else session_id,
                event_id=event_id,
                position=position,
                part=each.part,
                parts=each.parts,
                role=each.role,
                user_id=origin.user,
                project=origin.repository,
                created_at=at,
                text=each.text,
                terms=each.terms,
            )
            found.add([hit])
        next(positions), next(positions)  # what comes next may not follow it directly


def _waiting(tx: Transaction, profile: str, asker: Origin) -> Iterator[_Waiting]:
    """Yield the audience's latest turns that are not indexed, and then its part of the inbox."""
    for created_at, stored_origin, payload in unindexed.latest(tx, profile, asker, _MOST_WRITES):
        with suppress(JournalTooNew):  # its job is held, and reports that
            origin = decode_origin(stored_origin)
            yield _Waiting(
                origin, created_at, passages.of_turn(decode_turn(payload), origin.author)
            )
    if mentions.any_kept(tx, profile):  # a turn may repeat what has just been forgotten
        return
    for accepted_at, body in inbox.latest(tx, profile, asker, _MOST_WRITES):
        with suppress(InvalidInput, JournalTooNew):  # it will be held, and reported then
            envelope, write = envelopes.decode(body)
            if not envelope.late:  # or it may be of a user who has been forgotten
                yield _Waiting(write.origin, accepted_at, _excerpts_of(write))


def _excerpts_of(write: Write) -> list[Passage]:
    """Split a write into passages. A transcript has none, as it may repeat forgotten turns."""
    match write:
        case NewTurn(turn=turn, author=author):
            return passages.of_turn(turn, author)
        case Aside(turn=turn):
            return passages.of_turn(turn, None)
        case EntryChange(change=change):
            return entries.excerpts_of(change.target, change.text)
    return []


def _is_visible(origin: Origin, asker: Origin, bounds: Bounds) -> bool:
    """Say whether the asker may recall its audience's write, as `Searcher` would."""
    in_context = origin.session_id == asker.session_id and not bounds.own_context
    platform = "" if asker.group else asker.recall_platform
    return not in_context and (not platform or origin.bound_platform in ("", platform))
