"""Keeps a digest of each message that the journal holds of a chat, from any user, in order."""

from collections.abc import Iterator, Mapping, Sequence

from sqlalchemy import bindparam, delete, func, select

from memspool.journal.db.database import Transaction, chunks
from memspool.journal.schema import TRANSCRIPTS

_OF_PROFILE = TRANSCRIPTS.c.profile == bindparam("profile")
_OF_CHAT = _OF_PROFILE & (TRANSCRIPTS.c.session == bindparam("session"))
_RUNS = select(TRANSCRIPTS.c.id, TRANSCRIPTS.c.digests).where(_OF_CHAT)
_IN_ORDER = _RUNS.order_by(TRANSCRIPTS.c.id)
_LAST = select(func.max(TRANSCRIPTS.c.id)).where(_OF_CHAT)
_INSERT = TRANSCRIPTS.insert().inline()
_TAKE = delete(TRANSCRIPTS).filter_by(id=bindparam("id")).returning(TRANSCRIPTS.c.digests)


def whole(tx: Transaction, profile: str, name: str) -> list[str]:
    """Return all of a chat's digests."""
    rows = tx.execute(_IN_ORDER, profile=profile, session=name)
    return [digest for _, digests in rows for digest in digests.split()]


def each(tx: Transaction, profile: str, name: str) -> Iterator[str]:
    """Yield a chat's digests to a caller that cannot hold them all."""
    for _, digests in tx.paged(_RUNS, profile=profile, session=name):
        yield from digests.split()


def part(tx: Transaction, profile: str, name: str, start: int, length: int) -> list[str]:
    """Return `length` digests from position `start`, without splitting the runs before it."""
    found: list[str] = []
    for _, digests in tx.paged(_RUNS, profile=profile, session=name):
        count = digests.count(" ") + bool(digests)
        if start < count:
            found += digests.split()[max(start, 0) :]
        if len(found) >= length:
            break
        start -= count
    return found[:length]


def version(tx: Transaction, profile: str, name: str) -> int | None:
    """Return a number that changes whenever a message is added, or None if there is no message."""
    return tx.execute(_LAST, profile=profile, session=name).scalar()


def existing(tx: Transaction, profile: str, names: Sequence[str]) -> set[str]:
    """Return those of the chats that have a message."""
    chats = select(TRANSCRIPTS.c.session).distinct().filter_by(profile=profile)
    found = (tx.execute(chats.where(TRANSCRIPTS.c.session.in_(some))) for some in chunks(names))
    return {name for rows in found for name in rows.scalars()}


def insert(tx: Transaction, profile: str, name: str, digests: Sequence[str]) -> None:
    """Add digests at the end."""
    if digests:
        tx.execute_later(
            _INSERT, {"profile": profile, "session": name, "digests": " ".join(digests)}
        )


def insert_within(
    tx: Transaction, profile: str, name: str, runs: Mapping[int, Sequence[str]]
) -> None:
    """Add each run of digests ahead of as many of the last ones as its key says.

    Everything after the earliest of those places is rewritten once, and nothing before it.
    """
    farthest = max(runs, default=0)
    backwards: list[str] = []
    while len(backwards) < farthest and (last := version(tx, profile, name)):
        backwards += reversed(tx.execute(_TAKE, id=last).scalar_one().split())
    tail = backwards[::-1]
    pieces: list[Sequence[str]] = []
    start = 0
    for before_last in sorted(runs, reverse=True):
        cut = max(len(tail) - before_last, 0)
        pieces += [tail[start:cut], runs[before_last]]
        start = cut
    rows = (" ".join(piece) for piece in (*pieces, tail[start:]) if piece)
    tx.execute_many(_INSERT, [{"profile": profile, "session": name, "digests": r} for r in rows])


def replace(tx: Transaction, profile: str, name: str, digests: Sequence[str]) -> None:
    """Put these digests in place of all of a chat's."""
    tx.execute(delete(TRANSCRIPTS).filter_by(profile=profile, session=name))
    insert(tx, profile, name, digests)
