"""An adapter's `Notes`, kept in the journal."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from memspool.journal import Database
from memspool.journal.queue import notes, providers


@dataclass(frozen=True)
class JournalNotes:
    database: Database
    profile: str
    provider: str

    def count(self, name: str) -> int:
        with self.database.write() as tx:
            return notes.count(tx, self.profile, self.provider, name)

    def cached(self, name: str) -> Any:
        with self.database.read() as tx:
            return json.loads(notes.get(tx, self.profile, self.provider, name) or "null")

    def refresh(self, name: str, fetch: Callable[[], Any]) -> Any:
        with self.database.read() as tx:
            epoch = providers.health(tx, self.profile, self.provider).recall_epoch
        value = fetch()
        with self.database.write(durable=False) as tx:
            if providers.health(tx, self.profile, self.provider).recall_epoch == epoch:
                notes.put(tx, self.profile, self.provider, name, json.dumps(value))
        return value
