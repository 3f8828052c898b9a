"""A digest of each message that the journal holds of a chat, from any of its users, in order."""

from collections.abc import Iterator, Sequence

from memspool.journal.database import Transaction
from memspool.journal.paging import paged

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


def insert(
    tx: Transaction, profile: str, name: str, digests: Sequence[str], before_last: int = 0
) -> None:
    """Add digests ahead of the last `before_last`, at a cost that grows with those alone."""
    chat = {"profile": profile, "name": name}
    tail: list[str] = []
    while len(tail) < before_last and (last := version(tx, **chat)):
        row = tx.one("DELETE FROM transcripts WHERE id = :id RETURNING digests", id=last)
        tail[:0] = row.digests.split()
    cut = max(len(tail) - before_last, 0)
    tx.run_each(
        "INSERT INTO transcripts (profile, session, digests) VALUES (:profile, :name, :digests)",
        [{**chat, "digests": " ".join(run)} for run in (tail[:cut], digests, tail[cut:]) if run],
    )


def replace(tx: Transaction, profile: str, name: str, digests: Sequence[str]) -> None:
    tx.run(f"DELETE {_OF_CHAT}", profile=profile, name=name)
    insert(tx, profile, name, digests)
