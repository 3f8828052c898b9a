"""Queries that span all of a journal's profiles, for those who watch the whole queue."""

from collections.abc import Sequence

from sqlalchemy import Row, select, text, union

from memspool.journal.db.database import Transaction
from memspool.journal.queue import backlog
from memspool.journal.schema import PAUSES, TOTALS

# CROSS JOIN holds SQLite to the order in which the tables are written. The cast rounds on
# PostgreSQL and truncates on SQLite, so a second more is read and the minute is checked afterwards.
_BY_MINUTE = text("""
    SELECT s.profile, s.provider, CAST(d.finished_at AS BIGINT) / 60 AS minute, COUNT(*) AS jobs,
        COALESCE(MAX(d.finished_at - d.queued_at), 0) AS longest_lag
    FROM deliveries d CROSS JOIN streams s
    WHERE d.state = 'delivered' AND d.finished_at >= :since AND s.id = d.stream_id
    GROUP BY 1, 2, 3
""")


def profiles(tx: Transaction) -> list[str]:
    """List every profile in the journal, even one with nothing but a pause or dead letters."""
    quiet = tx.execute(union(select(TOTALS.c.profile), select(PAUSES.c.profile))).scalars()
    return sorted({*quiet, *backlog.profiles(tx)})


def deliveries_by_minute(tx: Transaction, first: int) -> Sequence[Row[str, str, int, int, float]]:
    """Return the delivered `jobs` and their `longest_lag` by `profile`, `provider` and `minute`.

    Minutes are counted from the epoch, and those before `first` are left out.
    """
    return [row for row in tx.execute(_BY_MINUTE, since=first * 60 - 1) if row.minute >= first]
