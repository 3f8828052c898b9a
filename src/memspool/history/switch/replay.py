"""Queues for a provider the memories and the conversations that it lacks.

It has been given an event if that has a job for it in any state, or was only indexed while it was
active, which is done for history that it has already.
"""

import sqlite3
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice

from sqlalchemy import Exists, Row, bindparam, func, select, update

from memspool.config.profile import Profile
from memspool.events import Action, Kind, Mirror, Origin, SessionEnd, decode_origin
from memspool.history import stored
from memspool.history.pacing import EVENTS_PER_COMMIT, Progress, short_write
from memspool.history.scratch import scratch
from memspool.history.switch.ledger import ENTRY, read_ledger
from memspool.journal import Database, Transaction
from memspool.journal.queue.streams import StreamPolicy
from memspool.journal.records import audiences, job_actions
from memspool.journal.records.events import Appender, Retraction
from memspool.journal.schema import EVENTS, JOBS, SESSIONS, STREAMS

# Conversations share one stream: a provider that draws facts from them lets the later word stand.
_STREAM = StreamPolicy(one_stream=True).name_for(Kind.TURN, Origin(session_id=""), background=True)
_SESSIONS_A_PAGE = 500


def _given_to(provider: object) -> Exists:
    jobs = select(JOBS.c.id).join(STREAMS).where(STREAMS.c.provider == provider)
    return jobs.where(JOBS.c.event_id == EVENTS.c.id).exists()


_LACKING = select().where(
    EVENTS.c.session_id.in_(bindparam("chat", expanding=True)),
    EVENTS.c.undone_as.is_(None),
    EVENTS.c.indexed_for.is_distinct_from(bindparam("provider")),
    ~_given_to(bindparam("provider")),
)
_TURNS_AND_CHARACTERS = _LACKING.where(EVENTS.c.kind == Kind.TURN).add_columns(
    func.count(), func.coalesce(func.sum(func.length(EVENTS.c.payload)), 0)
)
_TURNS_AND_ENDS = (
    _LACKING.add_columns(*EVENTS.c["id", "kind", "session_id", "origin"])
    .where(EVENTS.c.kind.in_([Kind.TURN, Kind.END]), EVENTS.c.id > bindparam("after"))
    .order_by(EVENTS.c.id)
    .limit(bindparam("limit"))
)
_LAST_REPLAYED = (
    select(EVENTS.c.kind, EVENTS.c.origin, EVENTS.c.created_at)
    .where(EVENTS.c.session_id == bindparam("session"), EVENTS.c.id < bindparam("before"))
    .where(_given_to(bindparam("provider")).where(STREAMS.c.name == _STREAM))
    .order_by(EVENTS.c.id.desc())
    .limit(1)
)


@dataclass
class Replay:
    """Replays history to a profile's provider or, in a dry run, only counts it."""

    database: Database
    profile: Profile
    dry_run: bool
    counts: Counter[str] = field(default_factory=Counter)

    def memories(self, policy: StreamPolicy) -> None:
        """Bring entries and facts up to date, with one mirror write for each that differs."""
        with read_ledger(self.database, self.profile) as ledger:
            self.counts["left_behind"] = ledger.left_behind
            differing = ledger.differing()
            while page := list(islice(differing, EVENTS_PER_COMMIT)):
                self.counts.update("entries" if _is_entry(memory) else "facts" for memory in page)
                self.counts["characters"] += sum(len(memory["text"]) for memory in page)
                if not self.dry_run:
                    with short_write(self.database) as tx:
                        for memory in page:
                            appender = Appender(tx, self.profile.name, self._provider, policy)
                            self._send_memory(appender, memory, ledger.seen_up_to)

    def turns(self, progress: Progress) -> None:
        """Replay conversations, in the order in which they began."""
        for chat in self._chats():
            with self.database.read() as tx:
                lacking = tx.execute(_TURNS_AND_CHARACTERS, chat=chat, provider=self._provider)
                turns, characters = lacking.one()
                interrupted = any(self._unended_turn(tx, session) for session in chat)
            self.counts.update(sessions=int(turns > 0), turns=turns, characters=characters)
            after = 0 if (turns or interrupted) and not self.dry_run else None
            while after is not None:
                with short_write(self.database) as tx:
                    after = self._send_turns(tx, chat, after)
            progress("turns counted" if self.dry_run else "turns queued", self.counts["turns"])

    @property
    def _provider(self) -> str:
        return self.profile.settings.provider

    def _scoped(self, tx: Transaction, event_id: int, origin: Origin) -> Origin:
        isolate_users = self.profile.settings.isolate_users
        return audiences.scope_stored(tx, event_id, origin, self._provider, isolate_users)

    def _send_memory(self, appender: Appender, memory: sqlite3.Row, seen_up_to: int) -> None:
        tx, subject, text, held = appender.tx, memory["subject"], memory["text"], memory["held"]
        writes = select(EVENTS.c.id).filter_by(profile=appender.profile, subject=subject)
        unsent = stored.events(tx, EVENTS.c.id == memory["event"], ~_given_to(self._provider))
        if not unsent or tx.execute(writes.where(EVENTS.c.id > seen_up_to)).first():
            return  # an agent, a forget or another replay got there first
        [last] = unsent
        action: Action = "add" if not held else "replace" if text else "remove"
        change = Mirror(action, memory["target"], text, held)
        origin = self._scoped(tx, last.id, last.origin)
        retracts = Retraction(text=held) if held else None
        # A live change to an entry must find this write ahead of it. None can overtake a fact,
        # since a tool can name that only once it has arrived.
        stream = memory["stream"] or (None if _is_entry(memory) else _STREAM)
        if held_by := memory["held_by"]:  # so that a tool's receipt comes back with this change
            tx.execute(update(EVENTS).filter_by(id=held_by, subject=None).values(subject=subject))
        if last.payload == change:
            appender.send(last.id, Kind.MIRROR, origin, retracts, stream)
            return
        origin, key = replace(origin, unscoped_at=()), job_actions.RESTATED + self._provider
        appender.at = last.created_at
        appender.append(origin, change, key=key, subject=subject, retracts=retracts, stream=stream)

    def _chats(self) -> Iterator[list[int]]:
        """Yield the session ids of each chat, which has a session for each user who spoke in it."""
        times = select(EVENTS.c.created_at).filter_by(session_id=SESSIONS.c.id)
        began = times.order_by(EVENTS.c.id).limit(1).scalar_subquery()
        sessions = select(SESSIONS.c.id, SESSIONS.c.name, began).order_by(SESSIONS.c.id)
        sessions = sessions.where(SESSIONS.c.profile == self.profile.name).limit(_SESSIONS_A_PAGE)
        with scratch("CREATE TABLE sessions (id, name, began);") as space:
            after = 0
            while True:
                with self.database.read() as tx:
                    if not (page := tx.execute(sessions.where(SESSIONS.c.id > after)).all()):
                        break
                space.executemany("INSERT INTO sessions VALUES (?, ?, ?)", map(tuple, page))
                after = page[-1].id
            for (ids,) in space.execute(
                "SELECT GROUP_CONCAT(id) FROM sessions WHERE began IS NOT NULL "
                "GROUP BY name ORDER BY MIN(began), MIN(id)"
            ):
                yield sorted(map(int, ids.split(",")))

    def _send_turns(self, tx: Transaction, chat: list[int], after: int) -> int | None:
        """Queue a few events. Return where to go on, or None once each session has its end."""
        appender = Appender(tx, self.profile.name, self._provider)
        page = {"after": after, "limit": EVENTS_PER_COMMIT}
        events = tx.execute(_TURNS_AND_ENDS, chat=chat, provider=self._provider, **page).all()
        for event_id, kind, session, encoded in events:
            if kind == Kind.TURN or self._unended_turn(tx, session, before=event_id):
                origin = self._scoped(tx, event_id, decode_origin(encoded))
                appender.send(event_id, Kind(kind), origin, stream=_STREAM)
        if len(events) == EVENTS_PER_COMMIT:
            return int(events[-1].id)
        for session in chat:
            if turn := self._unended_turn(tx, session):
                appender.at = turn.created_at
                origin = replace(decode_origin(turn.origin), author=None)
                appender.append(origin, SessionEnd(), session_id=session, stream=_STREAM)
        return None

    def _unended_turn(
        self, tx: Transaction, session: int, before: int = 2**62
    ) -> Row[str, str, float] | None:
        """Return the session's last replayed event, if that is a turn."""
        rows = tx.execute(_LAST_REPLAYED, session=session, before=before, provider=self._provider)
        return last if (last := rows.first()) and last.kind == Kind.TURN else None


def _is_entry(memory: sqlite3.Row) -> bool:
    return bool(memory["subject"].startswith(ENTRY))
