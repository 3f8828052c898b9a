"""One import: its options, its counts, and the queries that every kind of source needs."""

import fcntl
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args

from sqlalchemy import bindparam, exists, select

from memspool.config.files import privately, try_lock
from memspool.config.profile import state_dir
from memspool.events import Kind, Origin, decode_origin
from memspool.history.importing.fields import Broken, LeftOut
from memspool.history.pacing import Progress, short_write
from memspool.ingest.inbox import catch_up
from memspool.ingest.runtime import Runtime
from memspool.journal import Database, Transaction
from memspool.journal.records import audiences, tombstones
from memspool.journal.records.events import Appender
from memspool.journal.schema import EVENTS, JOBS, SESSIONS, STREAMS
from memspool.results import ImportProblem
from memspool.text.quantities import counted

Count = Literal["sessions", "turns", "entries", "known", "skipped", "forgotten", "queued", "broken"]

UNSENT = EVENTS.c.undone_as.is_(None) & ~exists().select_from(JOBS.join(STREAMS)).where(
    JOBS.c.event_id == EVENTS.c.id,
    (STREAMS.c.provider == bindparam("provider")) | EVENTS.c.indexed_for.is_(None),
)
"""An event was only indexed, and `provider` lacks it. What came live is for a replay to send."""

_SESSIONS_NAMED = (
    select(SESSIONS.c.id, SESSIONS.c.origin)
    .filter_by(profile=bindparam("profile"), name=bindparam("name"))
    .order_by(SESSIONS.c.id)
)
_MOST_LISTED = 1000
_MOST_KINDS = 100
_LOCK = "import.lock"


@dataclass
class Run:
    """An import that is under way."""

    runtime: Runtime
    database: Database
    """A connection of its own, so that an agent's threads never wait for its reads."""
    dry_run: bool
    index_only: bool
    user_id: str | None
    progress: Progress
    unasked: bool = False
    """Whether an install runs it, so that the user has not chosen the file."""
    began_at: float = math.inf
    """By the journal's clock."""
    file: str = ""
    counts: dict[Count, int] = field(default_factory=lambda: dict.fromkeys(get_args(Count), 0))
    problems: list[ImportProblem] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)
    skipped_files: list[str] = field(default_factory=list)
    spellings: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """The stored entries' texts by their words, which `StoredEntries` reads once for all files."""

    @property
    def profile(self) -> str:
        """The name of the profile that receives the history."""
        return self.runtime.profile.name

    def scoped(self, origin: Origin, *, by_hermes: bool) -> Origin:
        """Record how private the words are. A user named for the import is no gateway's."""
        by_hermes = by_hermes and origin.user != self.user_id
        return audiences.scoped(
            origin, self.runtime.profile.settings.isolate_users, by_hermes=by_hermes
        )

    def has_lost(self, tx: Transaction, origin: Origin) -> bool:
        """Say whether this session or user has been forgotten since the import began."""
        return tombstones.has_all_of(tx, self.profile, origin, self.began_at)

    def sessions_named(self, tx: Transaction, name: str) -> dict[int, Origin]:
        """Return a chat's sessions by their ids, one for each user who spoke in it."""
        rows = tx.execute(_SESSIONS_NAMED, profile=self.profile, name=name)
        return {id: decode_origin(origin) for id, origin in rows}

    def send(self, appender: Appender, events: Sequence[tuple[int, str, str]]) -> None:
        """Queue stored events, each an id, a kind and an origin, unless this is a dry run."""
        tx, isolate = appender.tx, self.runtime.profile.settings.isolate_users
        for id, kind, stored in () if self.dry_run else events:
            origin = decode_origin(stored)
            origin = audiences.scope_stored(tx, id, origin, appender.provider, isolate)
            appender.send(id, Kind(kind), origin)

    def count(self, name: Count, number: int = 1) -> None:
        """Add to one of the counts, and show the progress."""
        self.counts[name] += number
        if name in ("turns", "known"):
            self.progress("turns done", self.counts["turns"] + self.counts["known"])

    def report(self, item: Broken | LeftOut) -> None:
        """Count something that is not imported, and list it if it is among the first."""
        if isinstance(item, LeftOut):
            has_room = item.kind in self.left_out or len(self.left_out) < _MOST_KINDS
            self.left_out[item.kind if has_room else "records of other types"] += 1
            self.count("skipped", item.is_turn)
            return
        problem = ImportProblem(file=self.file, place=item.place, cause=item.cause)
        if [problem] == self.problems[-1:]:  # one line may hold both sides of a turn
            return
        self.count("broken")
        if len(self.problems) < _MOST_LISTED:
            self.problems.append(problem)

    def skip_file(self, name: str) -> None:
        """Count a file of a folder or a zip that is not read, and list the first ones."""
        self.report(LeftOut("other files"))
        if len(self.skipped_files) < _MOST_LISTED:
            self.skipped_files.append(name)

    @contextmanager
    def appending(self) -> Iterator[Appender]:
        """Begin a short write. In a dry run it is a snapshot, and the caller writes nothing."""
        database, style = self.database, self.runtime.style
        name = self.runtime.profile.settings.provider
        catch_up(database, self.profile)  # a turn that comes live meanwhile must count once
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


def amounts(counts: Mapping[str, Any]) -> str:
    """Say in words how many turns, sessions and entries were imported or exported."""
    turns, sessions = counted(counts["turns"], "turn"), counted(counts["sessions"], "session")
    return f"{turns}, {sessions} and {counted(counts['entries'], 'entry')}"
