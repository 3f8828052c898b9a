"""Reads, in one statement, all that a recall must know before it searches."""

from dataclasses import dataclass
from functools import cache
from typing import Any

from sqlalchemy import Boolean, Select, Text, bindparam, exists, func, true

from memspool.events import Origin
from memspool.journal.db import meta
from memspool.journal.db.database import Transaction
from memspool.journal.queue import workers
from memspool.journal.records import inbox, provider_state
from memspool.journal.records.provider_state import ProviderState
from memspool.journal.schema import INBOX, SESSIONS, UNINDEXED
from memspool.journal.search import index_state
from memspool.journal.search.index_state import IndexState
from memspool.journal.search.searcher import Searcher, state_query

_PROFILE, _USER, _SESSION, _AUDIENCE = (
    bindparam(name, type_=Text) for name in ("profile", "user", "session", "name")
)
_OWN_TURN = (INBOX.c.kind == "NewTurn") & (INBOX.c.user_id == _USER) & (INBOX.c.session == _SESSION)
_HAS_TURNS = inbox.WAITING.where(_OWN_TURN).exists() | exists().where(
    SESSIONS.c.profile == _PROFILE,
    SESSIONS.c.user_id == _USER,
    SESSIONS.c.name == _SESSION,
    SESSIONS.c.turns > 0,
)


@dataclass(frozen=True)
class AskerState:
    """What the journal holds for one session's recall."""

    provider: ProviderState
    index: IndexState
    has_turns: bool
    has_worker: bool
    last_write: int | None
    """The last row of the inbox that the recall must see."""
    unindexed: bool
    """Some of the turns that it may recall have yet to be indexed."""

    @property
    def is_behind(self) -> bool:
        """Whether the index lacks something that the recall should find."""
        return bool(self.last_write or self.unindexed)


def read(
    tx: Transaction,
    searcher: Searcher,
    profile: str,
    provider: str,
    origin: Origin,
    *,
    local: bool,
    own_turns: bool,
) -> AskerState:
    """Read the state, and start `searcher`. `own_turns` asks for the session's latest too."""
    row = tx.execute(
        _statement(searcher.column),
        **searcher.state_parameters(tx.now),
        **provider_state.parameters(provider, origin),
        index=index_state.name_of(profile),
        own_turns=own_turns,
    ).one()
    searcher.start(row, tx.now)
    return AskerState(
        provider_state.of_row(row, tx.now, local=local),
        index_state.decode(row.index_state),
        row.has_turns,
        workers.any_alive(row.workers),
        row.last_write,
        row.unindexed,
    )


@cache
def _statement(column: str) -> Select[*tuple[Any, ...]]:
    """Build the statement for an audience that is named in this column."""
    needed = inbox.WAITING.where(
        INBOX.c[column] == _AUDIENCE, bindparam("own_turns", type_=Boolean) | ~_OWN_TURN
    )
    of_search = state_query(column).subquery()
    return provider_state.QUERY.join(of_search, true()).add_columns(
        of_search,
        meta.column("index").label("index_state"),
        _HAS_TURNS.label("has_turns"),
        workers.HEARD_FROM.label("workers"),
        needed.with_only_columns(func.max(INBOX.c.id)).scalar_subquery().label("last_write"),
        exists()
        .where(UNINDEXED.c.profile == _PROFILE, UNINDEXED.c[column] == _AUDIENCE)
        .label("unindexed"),
    )
