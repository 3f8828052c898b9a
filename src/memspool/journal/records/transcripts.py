"""A digest of each message that the journal holds of a chat, from any of its users, in order."""

from collections.abc import Iterator, Mapping, Sequence

from memspool.journal.db.database import Transaction
from memspool.journal.db.paging import paged

_OF_CHAT = "FROM transcripts WHERE profile = :profile AND session = :name"


def whole(tx: Transaction, profile: str, name: str) -> list[str]:
    rows = tx.rows(f"SELECT digests {_OF_CHAT} ORDER BY id", profile=profile, name=name)
    return [digest for row in rows for digest in row.digests.split()]


def each(tx: Transaction, profile: str, name: str) -> Iterator[str]:
    """For a caller that cannot hold them all."""
    for row in paged(tx, f"SELECT id, digests {_OF_CHAT}", profile=profile, name=name):
        yield from row.digests.split()


def part(tx: Transaction, profile: str, name: str, start: int, length: int) -> list[str]:
    found: list[str] = []
    for row in paged(tx, f"SELECT id, digests {_OF_CHAT}", profile=profile, name=name):
        count = row.digests.count(" ") + bool(row.digests)
        if start < count:
            found += row.digests.split()[max(start, 0) :]
        if len(found) >= length:
            break
        start -= count
    return found[:length]


def version(tx: Transaction, profile: str, name: str) -> int | None:
    """It changes whenever a message is added."""
    last: int | None = tx.value(f"SELECT MAX(id) {_OF_CHAT}", profile=profile, name=name)
    return last


def existing(tx: Transaction, profile: str, names: Sequence[str]) -> set[str]:
    sql = "SELECT DISTINCT session FROM transcripts WHERE profile = :profile AND session IN :ids"
    return {row.session for row in tx.rows(sql, profile=profile, ids=list(names))}


def insert(tx: Transaction, profile: str, name: str, digests: Sequence[str]) -> None:
    """Add digests at the end."""
    insert_within(tx, profile, name, {0: digests})


def insert_within(
    tx: Transaction, profile: str, name: str, runs: Mapping[int, Sequence[str]]
) -> None:
    """Add each run of digests ahead of as many of the last ones as its key says.

    Everything after the earliest of those places is rewritten once, and nothing before it.
    """
    chat = {"profile": profile, "name": name}
    farthest = max(runs, default=0)
    backwards: list[str] = []
    while len(backwards) < farthest and (last := version(tx, **chat)):
        row = tx.one("DELETE FROM transcripts WHERE id = :id RETURNING digests", id=last)
        backwards += reversed(row.digests.split())
    tail = backwards[::-1]
    pieces: list[Sequence[str]] = []
    start = 0
    for before_last in sorted(runs, reverse=True):
        cut = max(len(tail) - before_last, 0)
        pieces += [tail[start:cut], runs[before_last]]
        start = cut
    tx.run_each(
        "INSERT INTO transcripts (profile, session, digests) VALUES (:profile, :name, :digests)",
        [{**chat, "digests": " ".join(piece)} for piece in (*pieces, tail[start:]) if piece],
    )


def replace(tx: Transaction, profile: str, name: str, digests: Sequence[str]) -> None:
    tx.run(f"DELETE {_OF_CHAT}", profile=profile, name=name)
    insert(tx, profile, name, digests)
