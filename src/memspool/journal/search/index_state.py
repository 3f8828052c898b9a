"""What the worker that indexes a profile tells everyone else, and how `flush --index` asks it."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from functools import lru_cache

from memspool.journal.db import meta
from memspool.journal.db.database import Transaction


@dataclass(frozen=True)
class IndexState:
    """The state of the one worker that indexes a profile."""

    host: str = ""
    pid: int = 0
    model: str | None = None
    """The name of the model that its settings choose."""
    key: str | None = None
    """What that model's vectors are stored under, once it has been loaded."""
    words_only: str | None = "no worker is running"
    """Why it cannot embed, or None if it can."""
    failed: bool = False
    """That reason is an error, and not a choice or a wait."""
    multilingual: bool = False
    remote: bool = False
    socket: str | None = None
    busy: bool = False
    """It is loading the model or working off a backlog, so the local stack must stay up."""
    answered: int = 0
    """The last `request` after which it has indexed all that it can."""

    def is_live(self, alive: Iterable[tuple[int, str, float]]) -> bool:
        """Say whether that worker is among those that `workers.alive` lists."""
        return any((pid, host) == (self.pid, self.host) for pid, host, _ in alive)


def name_of(profile: str) -> str:
    """Return the name under which the journal keeps the state."""
    return f"index of {profile}"


def get(tx: Transaction, profile: str) -> IndexState:
    """Return the state that was last published. Its worker may have died since."""
    return decode(meta.get(tx, name_of(profile)))


def publish(tx: Transaction, profile: str, state: IndexState) -> None:
    """Replace the state."""
    meta.put(tx, {name_of(profile): json.dumps(asdict(state))})


def request(tx: Transaction, profile: str) -> int:
    """Ask the worker to try its model now and to index everything. Return the request's number."""
    number = last_request(tx, profile) + 1
    meta.put(tx, {f"index request of {profile}": str(number)})
    return number


def last_request(tx: Transaction, profile: str) -> int:
    """Return the number of the latest request."""
    return int(meta.get(tx, f"index request of {profile}") or 0)


@lru_cache(maxsize=64)
def decode(stored: str | None) -> IndexState:
    """Parse the stored state."""
    known = {field.name for field in fields(IndexState)}  # a later release may add some
    return IndexState(
        **{name: value for name, value in json.loads(stored or "{}").items() if name in known}
    )
