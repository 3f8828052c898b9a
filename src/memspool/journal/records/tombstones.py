"""Keeps tombstones for what was forgotten or pruned, so that nothing brings it back.

A tombstone is a digest and a time. It stands for one event, one whole message or entry, or all
that a session or a user had said by then. None is made of the words given to `--match`, as a short
phrase could be guessed from its digest. Exports carry them: a digest's recipe never changes.
"""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from sqlalchemy import bindparam, select

from memspool.events import Message, Mirror, Origin, Payload, Turn
from memspool.journal.db.database import Transaction, chunks, upsert
from memspool.journal.records import audiences
from memspool.journal.schema import TOMBSTONES

_IN_CONTEXT_SECONDS = 86400  # so long may a running agent hand a forgotten turn over again

_ALL = select(TOMBSTONES.c.mark, TOMBSTONES.c.up_to).filter_by(profile=bindparam("profile"))
_ONE = _ALL.filter_by(mark=bindparam("mark"))
_SOME = _ALL.where(TOMBSTONES.c.mark.in_(bindparam("marks", expanding=True)))
_NEW = upsert(TOMBSTONES).excluded.up_to
_ADD = upsert(TOMBSTONES).on_conflict_do_update(
    index_elements=["profile", "mark"], set_={"up_to": _NEW}, where=TOMBSTONES.c.up_to < _NEW
)


class Tombstone(NamedTuple):
    """The digest of something forgotten. The same words dated after `up_to` were said anew."""

    mark: str
    up_to: float


def find(tx: Transaction, profile: str, marks: Sequence[str]) -> dict[str, float]:
    """Return the time of each of these marks that has a tombstone."""
    if len(marks) == 1:  # as on a live turn, for which an IN would be slow to build
        return dict(tx.execute(_ONE, profile=profile, mark=marks[0]).all())
    found = (tx.execute(_SOME, profile=profile, marks=some) for some in chunks(marks))
    return {mark: up_to for rows in found for mark, up_to in rows}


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
    return any(at is None or at <= up_to for up_to in find(tx, profile, marks).values())


def has_all_of(tx: Transaction, profile: str, origin: Origin, at: float) -> bool:
    """Say whether the session or the user has been forgotten since that time."""
    marks = [of_session(origin.session_id), *_of_speaker(origin)]
    return any(at <= up_to for up_to in find(tx, profile, marks).values())


def has_just_lost(tx: Transaction, profile: str, origin: Origin, turn: Turn) -> bool:
    """Say whether a turn in a live transcript is one that this user has had forgotten lately.

    Its own session knows such a turn by its digests. This catches it under another session's id.
    """
    found = find(tx, profile, [of_exchange(origin.user, turn)])
    return any(tx.now - up_to < _IN_CONTEXT_SECONDS for up_to in found.values())


def has_user(tx: Transaction, profile: str, origin: Origin) -> bool:
    """Say whether all of this user has been forgotten, at any time."""
    return bool(find(tx, profile, _of_speaker(origin)))


def has_entry(tx: Transaction, profile: str, text: str, user: str | None = None) -> bool:
    """Say whether an entry of a memory file must stay out. A `user` may have another's words."""
    of_someone, of_this_user = of_users_entry(user or "", text)
    found = find(tx, profile, [of_entry(text), of_someone, of_this_user])
    only_anothers = user and of_someone in found and of_this_user not in found
    return of_entry(text) in found and not only_anothers


def cleared(tx: Transaction, profile: str, origin: Origin) -> Origin:
    """Return the origin without its title, if that was forgotten."""
    if origin.title and find(tx, profile, [of_title(origin.session_id, origin.title)]):
        return replace(origin, title=None)
    return origin


def page(tx: Transaction, profile: str, after: str = "", limit: int = 1000) -> list[Tombstone]:
    """Return tombstones in the order of their marks, from the one that follows `after`."""
    following = _ALL.where(TOMBSTONES.c.mark > after).order_by(TOMBSTONES.c.mark).limit(limit)
    return list(map(Tombstone._make, tx.execute(following, profile=profile)))


def add(tx: Transaction, profile: str, tombstones: Iterable[Tombstone]) -> None:
    """Add tombstones, each keeping its latest time. This erases nothing that is stored."""
    tx.execute_many(_ADD, [{"profile": profile, **each._asdict()} for each in tombstones])


def of_event(uid: str) -> str:
    """Return the mark of one event."""
    return _mark("event", uid)


def of_turn(session: str, turn: Turn) -> str:
    """Return the mark of a turn's words within a session."""
    said = (message.text.strip() for message in turn.dialogue if not message.tool_calls)
    return _mark("turn", session, *(list(said) or map(of_message, turn.messages)))


def of_exchange(user: str, turn: Turn) -> str:
    """Return the mark of a turn's words in any of a user's sessions."""
    return _mark("exchange", user, of_turn("", turn))


def of_message(message: Message) -> str:
    """Return the mark of one message, wherever it appears."""
    arguments = (call.arguments for call in message.tool_calls)
    return _mark("message", message.role, message.text.strip(), *arguments)


def of_entry(text: str) -> str:
    """Return the mark of an entry of a memory file."""
    return _mark("entry", *text.split())


def of_users_entry(user: str, text: str) -> tuple[str, str]:
    """Return the marks that say that an entry went with a user or a session, and with whose."""
    return _mark("someone's entry", *text.split()), _mark("user's entry", user, *text.split())


def of_key(origin: Origin, key: str) -> str:
    """Return the mark of a caller's key for a turn."""
    return _mark("key", origin.user, origin.session_id, key)


def of_title(session: str, title: str) -> str:
    """Return the mark of a session's title."""
    return _mark("title", session, title)


def of_session(name: str) -> str:
    """Return the mark of a whole session."""
    return _mark("session", name)


def of_user(user: str) -> str:
    """Return the mark of all that a user has said."""
    return _mark("user", user)


def _of_speaker(origin: Origin) -> list[str]:
    return [of_user(origin.user), of_user(audiences.qualified_user(origin))]


def _mark(*parts: str) -> str:
    return hashlib.blake2b(json.dumps(parts).encode(), digest_size=10).hexdigest()
