"""Journals what one staged conversation adds, a few turns to a transaction."""

import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice

from memspool.events import Kind, Origin, SessionEnd, Turn
from memspool.history.importing.matching import GAP, Comparison, Exchange
from memspool.history.importing.run import Run
from memspool.history.importing.stage import Stage, StagedChat, State
from memspool.history.pacing import CHARS_PER_COMMIT, EVENTS_PER_COMMIT
from memspool.ingest.transcript import asks
from memspool.ingest.writes import within_limit
from memspool.journal import Transaction, imports
from memspool.journal.records import audiences, sessions, tombstones, transcripts
from memspool.journal.records.events import Appender
from memspool.journal.records.sessions import UnconfirmedTurn
from memspool.journal.search import passages
from memspool.journal.search.passages import Passage

_UNDER_WAY_SECONDS = 6 * 3600  # so long may a turn take, and still be reported by its agent
_MOST_JOINED = 100
# A commit rewrites every digest that follows its turns. To keep the total cost linear, its size
# grows by that of an ordinary commit each time this many digests follow.
_REWRITTEN_PER_SHARE = 50_000


class _Overtaken(Exception):
    """An agent or another import has added to the chat since it was compared."""


@dataclass(frozen=True)
class _Addition:
    exchange: Exchange
    origin: Origin
    at: float | None
    turns: list[tuple[Turn, list[Passage]]]


@dataclass
class _Open:
    """A session that is owed an end."""

    origin: Origin
    at: float | None = None
    turns: int = 0


@dataclass
class Writer:
    run: Run
    stage: Stage
    chat: StagedChat
    origin: Origin
    _open: dict[int, _Open] = field(default_factory=dict)
    _inserted: list[int] = field(default_factory=list)
    """The position of each digest that has been added behind a seen one, in order."""
    _version: int | None = None
    _length: int = 0
    _total: int = 0
    _settled: int = 0

    def write(self) -> None:
        if not self.run.index_only:
            self._send_indexed()
        before = self.run.counts["turns"]
        while True:
            try:
                self._write_new()
                break
            except _Overtaken:
                continue
        self.run.count("known", max(self._total - self._settled, 0))
        self.run.count("sessions", self.run.counts["turns"] > before)

    def _send_indexed(self) -> None:
        """What an earlier import left unsent."""
        provider = self.run.runtime.profile.settings.provider
        with self.run.database.read() as tx:
            named = imports.sessions_named(tx, self.run.profile, self.origin.session_id)
            behind = [id for id in named if imports.unsent(tx, provider, id, 0, limit=1)]
        for session in behind:
            after = 0
            while True:
                with self.run.appending() as appender:
                    events = imports.unsent(
                        appender.tx, provider, session, after, EVENTS_PER_COMMIT
                    )
                    if not self.run.dry_run:
                        imports.send(appender, events, self.run.isolate_users)
                self.run.count("queued", sum(event.kind == Kind.TURN for event in events))
                if len(events) < EVENTS_PER_COMMIT:
                    break
                after = events[-1].id

    def _write_new(self) -> None:
        batch: list[_Addition] = []
        size = 0
        for addition in self._additions():
            shares = 1 + self._following(addition.exchange.position) // _REWRITTEN_PER_SHARE
            if len(batch) >= shares * EVENTS_PER_COMMIT or size >= shares * CHARS_PER_COMMIT:
                self._commit(batch, last=False)
                batch, size = [], 0
            batch.append(addition)
            size += sum(len(each.body) for each in addition.exchange.new)
        if batch or self._open:
            self._commit(batch, last=True)

    def _additions(self) -> Iterator[_Addition]:
        profile, name = self.run.profile, self.origin.session_id
        with self.run.database.read() as tx:
            self._version = transcripts.version(tx, profile, name)
            comparison = Comparison(self.stage, self.chat.id, transcripts.each(tx, profile, name))
            named = list(imports.sessions_named(tx, profile, name))
            began = imports.began(tx, named) if named else None
            origin = tombstones.cleared(tx, profile, self.origin)
        self._length, self._inserted, self._total = comparison.length, [], 0
        at = self.chat.started
        first = next((each.at for each in islice(self.stage.messages(self.chat.id), 1)), None) or at
        older = bool(first and began and first < began)
        for exchange in _joined(comparison.exchanges(older=older)):
            opening = exchange.messages[0]
            at = opening.at or at
            user = opening.user or (self.origin.user_id if asks(opening.digest) else origin.user_id)
            if user != origin.user_id:
                origin = replace(origin, user_id=user)
            self._total += any(each.state is State.SAID for each in exchange.messages)
            if exchange.new:
                yield self._addition(exchange, origin, at)

    def _addition(self, exchange: Exchange, origin: Origin, at: float | None) -> _Addition:
        said = [each.message for each in exchange.new if each.state is State.SAID]
        author = said[0].name if said and said[0].role == "user" else None
        turns = within_limit(said, self.run.runtime.cleaner.limit) if said else ()
        indexed = [(t, [] if self.run.dry_run else passages.of_turn(t, author)) for t in turns]
        origin = self.run.scoped(replace(origin, author=author), by_hermes=self.chat.by_hermes)
        return _Addition(exchange, origin, at, indexed)

    def _commit(self, batch: list[_Addition], *, last: bool) -> None:
        run, name = self.run, self.origin.session_id
        with run.appending() as appender:
            tx = appender.tx
            if not run.dry_run and transcripts.version(tx, run.profile, name) != self._version:
                raise _Overtaken
            for each in (each for each in batch if each.turns):
                self._settled += 1
                if run.has_lost(tx, each.origin) or any(
                    tombstones.has(
                        tx, run.profile, each.origin, turn, at=each.at, counted=bool(self._length)
                    )
                    for turn, _ in each.turns
                ):
                    run.count("forgotten")
                    continue
                if not run.dry_run:
                    self._append(appender, each, final=last and each is batch[-1])
                run.count("turns")
                run.count("queued", not run.index_only)
            if run.dry_run:
                return
            self._add_digests(tx, batch)
            self._version = transcripts.version(tx, run.profile, name)
            for session in list(self._open) if last else ():
                self._end(appender, session, SessionEnd("ended"))

    def _add_digests(self, tx: Transaction, batch: list[_Addition]) -> None:
        """Add those of forgotten turns too, or resuming the session would bring them back."""
        runs: dict[int, list[str]] = defaultdict(list)
        for each in batch:
            runs[each.exchange.position] += [message.digest for message in each.exchange.new]
        placed = {self._following(position): digests for position, digests in runs.items()}
        transcripts.insert_within(tx, self.run.profile, self.origin.session_id, placed)
        for position in filter(None, runs):
            index = bisect_right(self._inserted, position)
            self._inserted[index:index] = [position] * len(runs[position])

    def _following(self, position: int) -> int:
        """Count the chat's digests that now stand after this position among the seen ones."""
        inserted_later = len(self._inserted) - bisect_right(self._inserted, position)
        return self._length - position + inserted_later

    def _append(self, appender: Appender, addition: _Addition, *, final: bool) -> None:
        tx, origin = appender.tx, replace(addition.origin, author=None)
        session = sessions.ensure(tx, appender.profile, appender.provider, origin).id
        if session not in self._open:
            audiences.claim_id_of(tx, appender.profile, origin)
        owed = self._open.setdefault(session, _Open(origin))
        appender.at = owed.at = addition.at
        for turn, excerpts in addition.turns:
            added = appender.append(addition.origin, turn, session_id=session, excerpts=excerpts)
            imports.count_turn(tx, session, added.event_id)
            owed.turns += 1
        recent = time.time() - (addition.at or 0) < _UNDER_WAY_SECONDS
        if final and recent and self.chat.by_hermes and not self.chat.ended:
            digests = [each.digest for each in addition.exchange.messages]
            imports.expect(
                tx, session, UnconfirmedTurn(added.event_id, digests, addition.origin.author)
            )
        if not final and owed.turns >= self.run.runtime.profile.settings.commit_turns:
            self._end(appender, session, SessionEnd("interval"))

    def _end(self, appender: Appender, session: int, end: SessionEnd) -> None:
        owed = self._open.pop(session)
        appender.at = owed.at
        if not self.run.has_lost(appender.tx, owed.origin):
            appender.append(owed.origin, end, session_id=session)


def _joined(exchanges: Iterator[Exchange]) -> Iterator[Exchange]:
    """What the assistant adds after its reply belongs to the same turn."""
    held = None
    for each in exchanges:
        first = each.messages[0].digest
        goes_on = held and not asks(first) and first != GAP and len(held.messages) < _MOST_JOINED
        if held and goes_on and (not held.new or not each.new or held.position == each.position):
            position = held.position if held.new else each.position
            held = Exchange(held.messages + each.messages, held.new + each.new, position)
            continue
        if held:
            yield held
        held = each
    if held:
        yield held
