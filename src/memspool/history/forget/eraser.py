"""Erases what a search has found, a few events to a transaction, or only counts it."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial

from sqlalchemy import BigInteger, ColumnElement, bindparam, delete, exists, select, text, update

from memspool.config.settings import NO_PROVIDER
from memspool.events import Forget, Kind, Mirror, Origin, Sent, Turn, decode_origin, encode
from memspool.history import stored
from memspool.history.forget import receipts
from memspool.history.forget.choice import Choice, texts_in, values_in
from memspool.history.forget.finding import Found
from memspool.history.forget.receipts import Place, Writes
from memspool.history.pacing import paced
from memspool.history.stored import Event, among
from memspool.ingest.runtime import Runtime
from memspool.journal import Transaction
from memspool.journal.queue import jobs, streams
from memspool.journal.records import entries, erasures, tombstones, versions
from memspool.journal.records.events import Appender
from memspool.journal.records.tombstones import Tombstone
from memspool.journal.schema import ATTEMPTS, EVENTS, JOBS, RECEIPTS, SESSIONS, STREAMS
from memspool.journal.search import passages

_EXCERPTS = 5
_LIKE_AN_ID = re.compile(r"[0-9a-fA-F.-]*").fullmatch
_OF_A_USER = ("mirror", "write_tool")
_OF_TURNS = ("session_end", "pre_compress")
# For each of these turns and each stream that it went on, the next event of a kind on that stream.
_NEXT_OF_KIND = text("""
    SELECT DISTINCT (
        SELECT MIN(later.id) FROM events later
        WHERE later.session_id = e.session_id AND later.id > e.id AND later.kind = :kind
        AND EXISTS (SELECT 1 FROM deliveries WHERE event_id = later.id AND stream_id = d.stream_id))
    FROM events e JOIN deliveries d ON d.event_id = e.id WHERE e.id IN :turns
""").bindparams(bindparam("turns", expanding=True, type_=BigInteger))


@dataclass
class Tally:
    """What has been erased, or would be."""

    kinds: Counter[Kind] = field(default_factory=Counter)
    sessions: set[str] = field(default_factory=set)
    entries: set[str | None] = field(default_factory=set)
    texts: set[str] = field(default_factory=set)
    """The texts of the entries."""
    cancelled: int = 0
    excerpts: list[str] = field(default_factory=list)
    quotable: set[str] = field(default_factory=set)
    """The lines that recall may have put into other sessions. Not kept for a `match`."""
    writes: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """By provider, the keys of the writes that may have reached it."""
    jobs: dict[str, dict[int, int]] = field(default_factory=lambda: defaultdict(dict))
    """By provider, each erasure and the number of its writes."""


class Eraser:
    """Erases or counts what one search has found."""

    def __init__(self, runtime: Runtime, choice: Choice, found: Found) -> None:
        self.tally = Tally()
        self._runtime = runtime
        self._profile = runtime.profile.name
        self._choice = choice
        self._found = found
        self._recipient = cache(partial(receipts.recipient, runtime.profile))
        self._counted: set[int] = set()

    def count(self) -> Tally:
        """Count what `erase` would take, and change nothing."""
        for ids in paced(self._found.events):
            with self._runtime.database.read() as tx:
                self._survey(tx, ids)
        for ids in paced(self._found.receipts):
            with self._runtime.database.read() as tx:
                self._note(self._receipts(tx, ids))
        return self.tally

    def erase(self) -> Tally:
        """Erase from the journal, and queue the jobs that delete at the providers."""
        found = self._found
        for sessions in paced(found.sessions):
            with self._runtime.database.write() as tx:
                self._add_title_tombstones(tx, [origin for _, origin in sessions])
                self._clear_sessions(tx, [session_id for session_id, _ in sessions])
        for ids in paced(found.titled):
            with self._runtime.database.write() as tx:
                self._clear_origins(tx, ids)
        for ids in paced(found.events):
            with self._runtime.appending() as appender:
                self._erase_events(appender, ids)
        for ids in paced(found.receipts):
            with self._runtime.appending() as appender:
                writes = self._receipts(appender.tx, ids)
                self._note(writes)
                self._queue(appender, writes)
                appender.tx.execute(delete(RECEIPTS).where(RECEIPTS.c.id.in_(ids)))
        for ids in paced(found.quoted):
            with self._runtime.database.write() as tx:
                _drop_details(tx, JOBS.c.event_id.in_(ids))
        if self._choice.user:
            self._drop_user_id()
        return self.tally

    def _clear_sessions(self, tx: Transaction, ids: Sequence[int]) -> None:
        """Take out titles and names. Digests stay, which tell that a later transcript is old."""
        sessions = select(*SESSIONS.c["id", "origin", "ahead"]).where(SESSIONS.c.id.in_(ids))
        for session_id, encoded, unconfirmed in tx.execute(sessions).all():
            origin = self._choice.clear(replace(decode_origin(encoded), author=None))
            turns = [{**turn, "author": None} for turn in json.loads(unconfirmed or "[]")]
            cleared = update(SESSIONS).values(origin=encode(origin), ahead=json.dumps(turns))
            tx.execute(cleared.filter_by(id=session_id))

    def _clear_origins(self, tx: Transaction, ids: Sequence[int]) -> None:
        these = EVENTS.c.id.in_(ids)
        for encoded in set(tx.execute(select(EVENTS.c.origin).where(these)).scalars()):
            self._add_title_tombstones(tx, [origin := decode_origin(encoded)])
            cleared = update(EVENTS).values(origin=encode(self._choice.clear(origin)))
            tx.execute(cleared.where(these).filter_by(origin=encoded))

    def _drop_user_id(self) -> None:
        """Take the user's id out of the journal. A worker does so for an unfinished erasure."""
        empty = delete(SESSIONS).where(~exists().where(EVENTS.c.session_id == SESSIONS.c.id))
        for ids in paced([session_id for session_id, _ in self._found.sessions]):
            with self._runtime.database.write() as tx:
                tx.execute(empty.where(SESSIONS.c.id.in_(ids)))
        for ids in paced(self._found.erasures):
            with self._runtime.database.write() as tx:
                for event_id in ids:
                    erasures.anonymize(tx, event_id)
        with self._runtime.database.write() as tx:
            for user in self._choice.user_ids:
                erasures.rename_streams(tx, self._profile, user)

    def _survey(self, tx: Transaction, chosen: Sequence[int]) -> tuple[list[Event], Writes]:
        """Tally these events and their memories' other versions. Return those and their writes."""
        ids = sorted(set(versions.with_versions(tx, self._profile, chosen)) - self._counted)
        self._counted.update(ids)
        events, tally = stored.events(tx, among(EVENTS.c.id, ids)), self.tally
        tally.cancelled += sum(job.is_unfinished for job in stored.jobs(tx, ids))
        if not self._choice.match:
            tally.quotable |= passages.lines_of(tx, ids)
        for event in events:
            tally.kinds[event.kind] += 1
            always_counts = event.kind in (Kind.TURN, Kind.TOOL)
            if always_counts or self._choice.takes(event.origin, event.payload):
                tally.sessions.add(event.origin.session_id)
            if isinstance(change := event.payload, Mirror):
                tally.entries.add(event.subject)
                if self._takes_entry(event.origin, change.text):
                    tally.texts.add(change.text)
            if len(tally.excerpts) < _EXCERPTS and (line := self._choice.excerpt(event.payload)):
                tally.excerpts.append(line)

        turns = [event for event in events if event.kind is Kind.TURN]
        for kind in (Kind.END, Kind.PRE_COMPRESS) if self._choice.match else ():  # they read turns
            readers = tx.execute(_NEXT_OF_KIND, kind=kind, turns=[turn.id for turn in turns])
            ids += filter(None, readers.scalars())
        writes = {
            place: kept
            for place, sent in receipts.of_events(tx, ids).items()
            if (kept := [write for write in sent if self._may_hold_text(place, write.call)])
        }
        whole = [turn for turn in turns if self._is_whole(turn.origin)]
        writes = receipts.held_already(whole, self._recipient) | writes
        self._note(writes)
        return events, writes

    def _receipts(self, tx: Transaction, ids: Sequence[int]) -> Writes:
        """Load receipts. One that names no write can only be deleted as a whole session."""
        writes: Writes = defaultdict(list)
        kept = select(*RECEIPTS.c["provider", "stream", "origin", "writes"]).order_by(RECEIPTS.c.id)
        for *place, dumped in tx.execute(kept.where(RECEIPTS.c.id.in_(ids))):
            writes[Place(*place)] += (Sent(**fields) for fields in json.loads(dumped))
        return {place: sent for place, sent in writes.items() if sent or self._is_whole_at(place)}

    def _may_hold_text(self, place: Place, call: str) -> bool:
        return call not in _OF_TURNS or self._recipient(place.provider).rereads_turns

    def _is_whole(self, origin: Origin) -> bool:
        return self._choice.covers(origin) and origin.session_id not in self._found.shared

    def _is_whole_at(self, place: Place) -> bool:
        """Say whether a provider's whole session goes. A private one is never another user's."""
        origin = decode_origin(place.origin)
        private = origin.isolated and not self._recipient(place.provider).is_shared_for(origin)
        return self._choice.covers(origin) if private else self._is_whole(origin)

    def _note(self, writes: Writes) -> None:
        for place, sent in writes.items():
            self.tally.writes[place.provider].update(write.key for write in sent)

    def _erase_events(self, appender: Appender, chosen: Sequence[int]) -> None:
        tx = appender.tx
        events, writes = self._survey(tx, chosen)
        ids = [event.id for event in events]
        marks = {mark for event in events for mark in self._marks(event)}
        up_to = max([tx.now, *(event.created_at for event in events)])
        tombstones.add(tx, self._profile, (Tombstone(mark, up_to) for mark in marks))
        self._queue(appender, writes)
        standing = entries.take(tx, self._profile, [e.subject for e in events if e.subject])
        last = {e.subject: (e, e.payload) for e in events if isinstance(e.payload, Mirror)}
        sent = {job.event_id for job in stored.jobs(tx, ids) if job.provider == appender.provider}
        survivors = [
            (event, change, event.id in sent)
            for event, change in last.values()
            if event.subject in standing and not self._takes_entry(event.origin, change.text)
        ]
        their_streams = select(JOBS.c.stream_id).where(among(JOBS.c.event_id, ids)).correlate(None)
        _drop_details(tx, erasures.IN_ANY_STATE & JOBS.c.stream_id.in_(their_streams))
        delete_events(tx, ids)
        has_turn = exists().where(EVENTS.c.session_id == SESSIONS.c.id, EVENTS.c.kind == Kind.TURN)
        emptied = update(SESSIONS).where(~has_turn).values(turns=0, uncommitted=0, close_at=None)
        sessions = {event.session_id for event in events if event.session_id}
        tx.execute(emptied.where(SESSIONS.c.id.in_(sessions)))
        # An entry goes with all its versions. One whose present text is to stay starts anew.
        for event, change, sends in survivors:
            holder = appender.provider if sends else NO_PROVIDER  # so that a replay sends it
            anew = replace(appender, provider=holder, at=event.created_at, sends=sends)
            origin = self._choice.clear(event.origin)
            entries.mirror(anew, origin, "add", change.target, change.text, "")

    def _takes_entry(self, origin: Origin, text: str) -> bool:
        return self._choice.covers(origin) or self._choice.is_in(text)

    def _marks(self, event: Event) -> Iterator[str]:
        origin, payload = event.origin, event.payload
        yield from (*event.marks(), *self._title_marks(origin))
        if isinstance(payload, Mirror) and self._takes_entry(origin, payload.text):
            yield tombstones.of_entry(payload.text)
            if self._choice.reach or not self._choice.match:
                yield from tombstones.of_users_entry(origin.user, payload.text)
        if isinstance(payload, Turn) and self._choice.match:
            yield tombstones.of_exchange(origin.user, payload)
            for message in payload.messages:
                if any(map(self._choice.is_in, texts_in(message))):
                    if not self._choice.reach:  # it would keep out any user's same words
                        yield tombstones.of_message(message)
                    yield tombstones.of_exchange(origin.user, Turn((message,)))

    def _title_marks(self, origin: Origin) -> Iterator[str]:
        if origin.title and not self._choice.clear(origin).title:
            yield tombstones.of_title(origin.session_id, origin.title)

    def _add_title_tombstones(self, tx: Transaction, origins: Sequence[Origin]) -> None:
        marks = {mark for origin in origins for mark in self._title_marks(origin)}
        tombstones.add(tx, self._profile, (Tombstone(mark, tx.now) for mark in marks))

    def _without_text(self, write: Sent) -> Sent:
        """Drop the steps that hold the text, as an id may have been made from a file's name."""
        if _LIKE_AN_ID(self._choice.match or ""):  # a short number would match any id
            return write
        steps = write.steps.items()
        clean = {k: v for k, v in steps if not any(map(self._choice.is_in, values_in(v)))}
        return replace(write, steps=clean)

    def _queue(self, appender: Appender, writes: Writes) -> None:
        for place, sent in writes.items():
            if self._recipient(place.provider).cannot_forget:
                continue
            origin = decode_origin(place.origin)
            of_session = any(write.call not in _OF_A_USER for write in sent)
            whole = self._is_whole_at(place) and (of_session or not sent)
            forget = Forget(tuple(map(self._without_text, sent)), whole_session=whole)
            job = erasures.queue(appender, place.provider, place.stream, origin, forget)
            self.tally.jobs[place.provider][job] = len(sent)


def delete_events(tx: Transaction, ids: Sequence[int]) -> None:
    """Delete events with their jobs, attempts and passages. Queue their erasures first.

    A worker that is sending one finds it gone when it settles, and keeps the stream until then.
    """
    cancelled = [job for job in stored.jobs(tx, ids) if job.is_unfinished]
    for job in cancelled:
        jobs.hand_on_steps(tx, job.id)
    tx.execute(delete(EVENTS).where(among(EVENTS.c.id, ids)))
    has_work = exists().where(jobs.PENDING, JOBS.c.stream_id == STREAMS.c.id)
    idle = select(STREAMS.c.id, STREAMS.c.provider).where(streams.FREE, ~has_work)
    theirs = STREAMS.c.id.in_({job.stream_id for job in cancelled})
    for stream_id, provider in tx.execute(idle.where(theirs)).all():
        streams.release(tx, stream_id, provider)


def _drop_details(tx: Transaction, of_jobs: ColumnElement[bool]) -> None:
    """Drop a provider's complaints, which may quote a request, and so each turn of its batch."""
    theirs = ATTEMPTS.c.delivery_id.in_(select(JOBS.c.id).where(of_jobs))
    tx.execute(update(ATTEMPTS).where(ATTEMPTS.c.detail.is_not(None), theirs).values(detail=None))
