"""Tombstones for what was forgotten or pruned, so that nothing brings it back.

A tombstone is a digest and a time. It stands for one event, one whole message or entry, or all
that a session or a user had said by then. None is made of the words given to `--match`, as a short
phrase could be guessed from its digest. Exports carry them: a digest's recipe never changes.
"""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from memspool.events import Message, Mirror, Origin, Payload, Turn
from memspool.journal.db.database import Transaction
from memspool.journal.records import audiences

_IN_CONTEXT_SECONDS = 86400  # so long may a running agent hand a forgotten turn over again


class Tombstone(NamedTuple):
    mark: str
    up_to: float
    """The same words with a later date were said anew."""


def has(
    tx: Transaction,
    profile: str,
    origin: Origin,
    payload: Payload,
    *,
    at: float | None = None,
    uid: str | None = None,
    counted: bool = False,
) -> bool:
    """Say whether an event from a file must stay out. `at` and `uid` are None if it has none.

    `counted` says that the session's digests show the turn to be new, even if its words are not.
    """
    marks = [of_event(uid)] if uid else []
    if isinstance(payload, Turn):
        marks += map(of_message, payload.messages)
        if at is not None or not counted:
            marks.append(of_turn(origin.session_id, payload))
    elif isinstance(payload, Mirror) and not uid:
        return has_entry(tx, profile, payload.text)  # a file's date says nothing of one entry
    if at is not None:
        marks += [of_session(origin.session_id), *_of_speaker(origin)]
    return any(at is None or at <= up_to for up_to in _find(tx, profile, marks).values())


def has_all_of(tx: Transaction, profile: str, origin: Origin, at: float) -> bool:
    """Whether the session or the user has been forgotten since that time."""
    marks = [of_session(origin.session_id), *_of_speaker(origin)]
    return any(at <= up_to for up_to in _find(tx, profile, marks).values())


def has_just_lost(tx: Transaction, profile: str, origin: Origin, turn: Turn) -> bool:
    """Say whether a turn in a live transcript is one that this user has had forgotten lately.

    Its own session knows such a turn by its digests. This catches it under another session's id.
    """
    found = _find(tx, profile, [of_exchange(origin.user, turn)])
    return any(tx.now - up_to < _IN_CONTEXT_SECONDS for up_to in found.values())


def has_user(tx: Transaction, profile: str, origin: Origin) -> bool:
    """Say whether all of this user has been forgotten, at any time."""
    return bool(_find(tx, profile, _of_speaker(origin)))


def has_entry(tx: Transaction, profile: str, text: str, user: str | None = None) -> bool:
    """Say whether an entry of a memory file must stay out. A `user` may have another's words."""
    of_someone, of_this_user = of_users_entry(user or "", text)
    found = _find(tx, profile, [of_entry(text), of_someone, of_this_user])
    only_anothers = user and of_someone in found and of_this_user not in found
    return of_entry(text) in found and not only_anothers


def has_key(tx: Transaction, profile: str, origin: Origin, key: str) -> bool:
    return bool(_find(tx, profile, [of_key(origin, key)]))


def among(tx: Transaction, profile: str, marks: Sequence[str]) -> set[str]:
    return set(_find(tx, profile, marks))


def cleared(tx: Transaction, profile: str, origin: Origin) -> Origin:
    """The origin without a title that was forgotten."""
    if origin.title and _find(tx, profile, [of_title(origin.session_id, origin.title)]):
        return replace(origin, title=None)
    return origin


def page(tx: Transaction, profile: str, after: str = "", limit: int = 1000) -> list[Tombstone]:
    """In the order of their marks, from the one that follows `after`."""
    rows = tx.rows(
        "SELECT mark, up_to FROM forgotten WHERE profile = :profile AND mark > :after "
        "ORDER BY mark LIMIT :limit",
        profile=profile,
        after=after,
        limit=limit,
    )
    return list(map(Tombstone._make, rows))


def add(tx: Transaction, profile: str, tombstones: Iterable[Tombstone]) -> None:
    """Adding one twice changes nothing. It erases nothing that the journal already holds."""
    tx.run_each(
        "INSERT INTO forgotten (profile, mark, up_to) VALUES (:profile, :mark, :up_to) "
        "ON CONFLICT (profile, mark) DO UPDATE SET up_to = excluded.up_to "
        "WHERE excluded.up_to > forgotten.up_to",
        [{"profile": profile, **tombstone._asdict()} for tombstone in tombstones],
    )


def of_event(uid: str) -> str:
    return _mark("event", uid)


def of_turn(session: str, turn: Turn) -> str:
    said = (message.text.strip() for message in turn.dialogue if not message.tool_calls)
    return _mark("turn", session, *(list(said) or map(of_message, turn.messages)))


def of_exchange(user: str, turn: Turn) -> str:
    return _mark("exchange", user, of_turn("", turn))


def of_message(message: Message) -> str:
    arguments = (call.arguments for call in message.tool_calls)
    return _mark("message", message.role, message.text.strip(), *arguments)


def of_entry(text: str) -> str:
    return _mark("entry", *text.split())


def of_users_entry(user: str, text: str) -> tuple[str, str]:
    """Return the marks that say that an entry went with a user or a session, and with whose."""
    return _mark("someone's entry", *text.split()), _mark("user's entry", user, *text.split())


def of_key(origin: Origin, key: str) -> str:
    return _mark("key", origin.user, origin.session_id, key)


def of_title(session: str, title: str) -> str:
    return _mark("title", session, title)


def of_session(name: str) -> str:
    return _mark("session", name)


def of_user(user: str) -> str:
    return _mark("user", user)


def _of_speaker(origin: Origin) -> list[str]:
    return [of_user(origin.user), of_user(audiences.qualified_user(origin))]


def _mark(*parts: str) -> str:
    return hashlib.blake2b(json.dumps(parts).encode(), digest_size=10).hexdigest()


def _find(tx: Transaction, profile: str, marks: Sequence[str]) -> dict[str, float]:
    sql = "SELECT mark, up_to FROM forgotten WHERE profile = :profile AND mark IN :ids"
    return {row.mark: row.up_to for row in tx.rows(sql, profile=profile, ids=list(marks))}
