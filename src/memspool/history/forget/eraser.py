"""Erases what a search has found, a few events to a transaction, or only counts it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial

from memspool.config.settings import NO_PROVIDER
from memspool.events import Forget, Kind, Mirror, Origin, Sent, Turn, decode_origin
from memspool.history.forget.choice import Choice, texts_in, values_in
from memspool.history.forget.finding import Found
from memspool.history.pacing import paced
from memspool.history.recipients import held_already, recipient
from memspool.ingest.runtime import Runtime
from memspool.journal import Transaction, forgotten_users, receipts, removal
from memspool.journal.receipts import Writes
from memspool.journal.records import entries, erasures, tombstones, versions
from memspool.journal.records.erasures import Place
from memspool.journal.records.events import Appender
from memspool.journal.records.tombstones import Tombstone
from memspool.journal.removal import Event
from memspool.journal.search import passages

_EXCERPTS = 5
_LIKE_AN_ID = re.compile(r"[0-9a-fA-F.-]*").fullmatch
_OF_A_USER = ("mirror", "write_tool")
_OF_TURNS = ("session_end", "pre_compress")


@dataclass
class Tally:
    kinds: Counter[Kind] = field(default_factory=Counter)
    sessions: set[str] = field(default_factory=set)
    entries: set[str | None] = field(default_factory=set)
    texts: set[str] = field(default_factory=set)
    """Those of the entries."""
    cancelled: int = 0
    excerpts: list[str] = field(default_factory=list)
    quotable: set[str] = field(default_factory=set)
    """The lines that recall may have put into other sessions. Not kept for a `match`."""
    writes: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """By provider, the keys of those that may have reached it."""
    jobs: dict[str, dict[int, int]] = field(default_factory=lambda: defaultdict(dict))
    """By provider, each erasure and the number of its writes."""


class Eraser:
    def __init__(self, runtime: Runtime, choice: Choice, found: Found) -> None:
        self.tally = Tally()
        self._runtime = runtime
        self._profile = runtime.profile.name
        self._choice = choice
        self._found = found
        self._recipient = cache(partial(recipient, runtime.profile))
        self._counted: set[int] = set()

    def count(self) -> Tally:
        for ids in paced(self._found.events):
            with self._runtime.database.read() as tx:
                self._survey(tx, ids)
        for ids in paced(self._found.receipts):
            with self._runtime.database.read() as tx:
                self._note(self._receipts(tx, ids))
        return self.tally

    def erase(self) -> Tally:
        found, choice = self._found, self._choice
        for sessions in paced(found.sessions):
            with self._runtime.database.write() as tx:
                for session in sessions:
                    self._bury_title(tx, session.origin)
                    removal.rewrite_session(tx, session.id, choice.clear)
        for ids in paced(found.titled):
            with self._runtime.database.write() as tx:
                for origin in removal.rewrite_origins(tx, ids, choice.clear):
                    self._bury_title(tx, origin)
        for ids in paced(found.events):
            with self._runtime.appending() as appender:
                self._erase_events(appender, ids)
        for ids in paced(found.receipts):
            with self._runtime.appending() as appender:
                writes = self._receipts(appender.tx, ids)
                self._note(writes)
                self._queue(appender, writes)
                receipts.delete(appender.tx, ids)
        for ids in paced(found.quoted):
            with self._runtime.database.write() as tx:
                removal.drop_details(tx, ids)
        if choice.user:
            self._drop_user_id()
        return self.tally

    def _drop_user_id(self) -> None:
        """An erasure that has not ended keeps the id, and its worker takes it out afterwards."""
        for sessions in paced(self._found.sessions):
            with self._runtime.database.write() as tx:
                forgotten_users.drop_empty_sessions(tx, [session.id for session in sessions])
        for ids in paced(self._found.erasures):
            with self._runtime.database.write() as tx:
                for event_id in ids:
                    forgotten_users.anonymize_erasure(tx, event_id)
        with self._runtime.database.write() as tx:
            for user in self._choice.user_ids:
                forgotten_users.rename_streams(tx, self._profile, user)

    def _survey(self, tx: Transaction, chosen: Sequence[int]) -> tuple[list[Event], Writes]:
        ids = [
            i for i in versions.with_versions(tx, self._profile, chosen) if i not in self._counted
        ]
        self._counted.update(ids)
        events, tally = removal.load(tx, ids), self.tally
        tally.cancelled += len(removal.unfinished(tx, ids))
        if not self._choice.match:
            tally.quotable |= passages.lines_of(tx, ids)
        for event in events:
            tally.kinds[event.kind] += 1
            if event.kind in (Kind.TURN, Kind.TOOL) or self._choice.takes(
                event.origin, event.payload
            ):
                tally.sessions.add(event.origin.session_id)
            if isinstance(change := event.payload, Mirror):
                tally.entries.add(event.subject)
                if self._takes_entry(event.origin, change.text):
                    tally.texts.add(change.text)
            if len(tally.excerpts) < _EXCERPTS and (line := self._choice.excerpt(event.payload)):
                tally.excerpts.append(line)

        turns = [event for event in events if event.kind is Kind.TURN]
        ends = removal.ends_after(tx, [turn.id for turn in turns]) if self._choice.match else []
        writes = {
            place: kept
            for place, sent in receipts.of_events(tx, [*ids, *ends]).items()
            if (kept := [write for write in sent if self._may_hold_text(place, write.call)])
        }
        whole = [turn for turn in turns if self._is_whole(turn.origin)]
        writes = held_already(tx, whole, self._recipient) | writes
        self._note(writes)
        return events, writes

    def _receipts(self, tx: Transaction, ids: Sequence[int]) -> Writes:
        """One that names no write can only be deleted as a whole session."""
        return {
            place: sent
            for place, sent in receipts.load(tx, ids).items()
            if sent or self._is_whole_at(place)
        }

    def _may_hold_text(self, place: Place, call: str) -> bool:
        return call not in _OF_TURNS or self._recipient(place.provider).rereads_turns

    def _is_whole(self, origin: Origin) -> bool:
        return self._choice.covers(origin) and origin.session_id not in self._found.shared

    def _is_whole_at(self, place: Place) -> bool:
        """A private session at a provider holds nothing of another user's, whatever its id."""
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
        survivors = [
            (event, change, appender.provider in removal.recipients(tx, [event.id]))
            for event, change in _last_versions(events)
            if event.subject in standing and not self._takes_entry(event.origin, change.text)
        ]
        removal.drop_details(tx, ids, of_neighbours=True)
        removal.delete(tx, ids)
        for session_id in {event.session_id for event in events if event.session_id}:
            removal.owe_no_end(tx, session_id)
        # An entry goes with all its versions. One whose present text is to stay starts anew.
        for event, change, sends in survivors:
            holder = appender.provider if sends else NO_PROVIDER  # so that a replay sends it
            anew = replace(appender, provider=holder, at=event.created_at, sends=sends)
            origin = self._choice.clear(event.origin)
            entries.mirror(anew, origin, "add", change.target, change.text, "")

    def _takes_entry(self, origin: Origin, text: str) -> bool:
        return self._choice.covers(origin) or self._choice.is_in(text)

    def _marks(self, event: Event) -> Iterator[str]:
        yield from removal.marks_of(event)
        origin, payload = event.origin, event.payload
        if origin.title and not self._choice.clear(origin).title:
            yield tombstones.of_title(origin.session_id, origin.title)
        if isinstance(payload, Mirror) and self._takes_entry(origin, payload.text):
            yield tombstones.of_entry(payload.text)
            if not self._choice.match:
                yield from tombstones.of_users_entry(origin.user, payload.text)
        if isinstance(payload, Turn) and self._choice.match:
            yield tombstones.of_exchange(origin.user, payload)
            for message in payload.messages:
                if any(map(self._choice.is_in, texts_in(message))):
                    yield tombstones.of_message(message)
                    yield tombstones.of_exchange(origin.user, Turn((message,)))

    def _bury_title(self, tx: Transaction, origin: Origin) -> None:
        if origin.title and not self._choice.clear(origin).title:
            mark = tombstones.of_title(origin.session_id, origin.title)
            tombstones.add(tx, self._profile, [Tombstone(mark, tx.now)])

    def _without_text(self, write: Sent) -> Sent:
        """An id may have been made from a file's name. A short number would match any id."""
        if _LIKE_AN_ID(self._choice.match or ""):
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


def _last_versions(events: Sequence[Event]) -> list[tuple[Event, Mirror]]:
    last = {e.subject: (e, e.payload) for e in events if isinstance(e.payload, Mirror)}
    return list(last.values())
