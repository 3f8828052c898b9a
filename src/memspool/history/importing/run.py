"""One import: its options, its counts, and its turns at the journal's write lock."""

import fcntl
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from memspool.config.files import privately, try_lock
from memspool.config.profile import state_dir
from memspool.events import Origin
from memspool.history.importing.items import Broken
from memspool.history.pacing import short_write
from memspool.ingest.runtime import Runtime
from memspool.journal import Database, Transaction
from memspool.journal.records import audiences, tombstones
from memspool.journal.records.events import Appender
from memspool.text.quantities import counted

Progress = Callable[[str, int], None]
"""Told what is being counted, such as `messages read`, and the count so far."""

_COUNTS = ("sessions", "turns", "entries", "known", "skipped", "forgotten", "queued", "broken")
_PROBLEMS_LISTED = 1000
_LOCK = "import.lock"


def unwatched(what: str, count: int) -> None:
    """The progress of a caller who shows none."""


@dataclass
class Run:
    runtime: Runtime
    database: Database
    """A connection of its own, so that an agent's threads never wait for its reads."""
    dry_run: bool
    index_only: bool
    user_id: str | None
    progress: Progress
    unasked: bool = False
    """It is part of an install, and the user has not chosen the file."""
    began_at: float = math.inf
    """By the journal's clock."""
    file: str = ""
    counts: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_COUNTS, 0))
    problems: list[dict[str, Any]] = field(default_factory=list)

    @property
    def profile(self) -> str:
        return self.runtime.profile.name

    @property
    def isolate_users(self) -> bool | None:
        return self.runtime.profile.settings.isolate_users

    def scoped(self, origin: Origin, *, by_hermes: bool) -> Origin:
        """Record how private the words are. A user named for the import is no gateway's."""
        by_hermes = by_hermes and origin.user != self.user_id
        return audiences.scoped(origin, self.isolate_users, by_hermes=by_hermes)

    def has_lost(self, tx: Transaction, origin: Origin) -> bool:
        """Say whether this session or user has been forgotten since the import began."""
        return tombstones.has_all_of(tx, self.profile, origin, self.began_at)

    def count(self, name: str, number: int = 1) -> None:
        self.counts[name] += number
        if name in ("turns", "known"):
            self.progress("turns done", self.counts["turns"] + self.counts["known"])

    def report(self, broken: Broken) -> None:
        problem = {"file": self.file, **vars(broken)}
        if [problem] == self.problems[-1:]:  # one line may hold both sides of a turn
            return
        self.count("broken")
        if len(self.problems) < _PROBLEMS_LISTED:
            self.problems.append(problem)

    @contextmanager
    def appending(self) -> Iterator[Appender]:
        """In a dry run it is a snapshot, and the caller writes nothing."""
        database, style = self.database, self.runtime.style
        name = self.runtime.profile.settings.provider
        with database.read() if self.dry_run else short_write(database) as tx:
            yield Appender(
                tx, self.profile, name, style, sends=not self.index_only, background=True
            )


@contextmanager
def announced(home: Path) -> Iterator[None]:
    """Let `is_running` see an import, for as long as this process lives."""
    state_dir(home).mkdir(mode=0o700, parents=True, exist_ok=True)
    with open(state_dir(home) / _LOCK, "ab", opener=privately) as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        yield


def is_running(home: Path) -> bool:
    """Say whether an import into this home is under way on this machine."""
    try:
        with (state_dir(home) / _LOCK).open("rb") as lock:
            return not try_lock(lock.fileno())
    except FileNotFoundError:
        return False


def amounts(counts: dict[str, Any]) -> str:
    turns, sessions = counted(counts["turns"], "turn"), counted(counts["sessions"], "session")
    return f"{turns}, {sessions} and {counted(counts['entries'], 'entry')}"
