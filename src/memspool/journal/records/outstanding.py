"""Says, in one statement, which sorts of work a profile has for a worker."""

from typing import NamedTuple

from sqlalchemy import Text, bindparam, exists, select

from memspool.journal.db.database import NOW, Transaction
from memspool.journal.queue.providers import Breaker
from memspool.journal.records import inbox
from memspool.journal.schema import INBOX, PROVIDERS, REQUESTS, SESSIONS, STREAMS, UNINDEXED

_PROFILE = bindparam("profile", type_=Text)
_OLDEST_WRITE = inbox.WAITING.with_only_columns(INBOX.c.accepted_at).order_by(INBOX.c.id).limit(1)
_WORK = select(
    _OLDEST_WRITE.scalar_subquery(),
    exists().where(REQUESTS.c.profile == _PROFILE, ~REQUESTS.c.taken),
    exists().where(STREAMS.c.profile == _PROFILE, STREAMS.c.due_at <= NOW),
    exists().where(PROVIDERS.c.profile == _PROFILE, PROVIDERS.c.breaker != Breaker.CLOSED.value),
    exists().where(SESSIONS.c.profile == _PROFILE, SESSIONS.c.close_at <= NOW),
    exists().where(UNINDEXED.c.profile == _PROFILE),
)


class Work(NamedTuple):
    """What may need doing. It tells a worker which other statements are worth running."""

    inbox_since: float | None
    """When the oldest write in the inbox was accepted."""
    requests: bool
    streams: bool
    tripped: bool
    """A provider's breaker is not closed."""
    idle_sessions: bool
    unindexed: bool


def read(tx: Transaction, profile: str) -> Work:
    """Read what a profile has waiting."""
    return Work._make(tx.execute(_WORK, profile=profile).one())
