"""Turns a row of Hermes's `retaindb_queue.db` into what the plugin would have journaled."""

import json
import logging
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from memspool.errors import InvalidInput
from memspool.events import Origin, Turn
from memspool.history.sources import fields, state_db
from memspool.history.sources.hermes_messages import conversation
from memspool.history.sources.items import Chat
from memspool.ingest import arguments
from memspool.ingest.cleaning import Cleaner
from memspool.journal.search import passages
from memspool.journal.search.passages import Passage
from memspool.providers.retaindb.settings import ANONYMOUS

log = logging.getLogger(__name__)

KEY = "retaindb-queue:"


@dataclass(frozen=True)
class QueuedTurn:
    row_id: int
    at: float
    origin: Origin
    turn: Turn
    excerpts: list[Passage]

    @property
    def key(self) -> str:
        """It has the time, because a new file counts its rows from 1 again."""
        return f"{KEY}{self.row_id}:{self.at}"


class RowReader:
    def __init__(self, home: Path, cleaner: Cleaner) -> None:
        self._cleaner = cleaner
        self._origins = _origins_in(home / "state.db", cleaner)

    def read(self, row_id: int, user: Any, session: Any, messages: Any, time: Any) -> QueuedTurn:
        try:
            given, when = json.loads(messages), datetime.fromisoformat(time)
        except (TypeError, ValueError, RecursionError):
            raise InvalidInput("its messages or its time cannot be read") from None
        if not (isinstance(given, list) and all(isinstance(each, dict) for each in given)):
            raise InvalidInput("its messages are no list of messages")
        turn = Turn(tuple(filter(None, map(self._cleaner.message, conversation(given)))))
        self._cleaner.check(turn)
        name = arguments.name(session or "unnamed", "its session")
        user_id = None if user == ANONYMOUS else arguments.optional_name(user, "its user")
        origin = replace(self._origins.get(name) or Origin(session_id=name), user_id=user_id)
        at = when.replace(tzinfo=when.tzinfo or UTC).timestamp()
        return QueuedTurn(row_id, at, origin, turn, passages.of_turn(turn, None))


def _origins_in(state: Path, cleaner: Cleaner) -> dict[str, Origin]:
    """A row names no platform, and not the session key that keeps an API server's callers apart."""
    origins = {}
    try:
        for item in state_db.items_in(state) if state.exists() else ():
            if not isinstance(item, Chat):
                break
            origin = fields.origin_in(item.fields, cleaner)
            origins[origin.session_id] = origin
    except InvalidInput as error:
        log.warning("Going by the queue alone, as %s cannot be read: %s", state, error)
    return origins
