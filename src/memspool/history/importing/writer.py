"""Journals what a file's conversations add, a few turns to a transaction."""

import json
import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from sqlalchemy import Row, bindparam, case, func, select, update

from memspool.events import Kind, Origin, SessionEnd, Turn
from memspool.history import masked
from memspool.history.importing import matching, names
from memspool.history.importing.copies import mark_copies
from memspool.history.importing.fields import Item
from memspool.history.importing.matching import GAP, Comparison, Exchange
from memspool.history.importing.run import UNSENT, Run
from memspool.history.importing.stage import SCHEMA, Stage, StagedChat, State
from memspool.history.pacing import CHARS_PER_COMMIT, EVENTS_PER_COMMIT
from memspool.history.scratch import scratch
from memspool.ingest.transcript import asks
from memspool.ingest.writes import within_limit
from memspool.journal import Transaction
from memspool.journal.records import audiences, sessions, tombstones, transcripts
from memspool.journal.records.events import Appender
from memspool.journal.records.sessions import UnconfirmedTurn
from memspool.journal.schema import EVENTS, SESSIONS
from memspool.journal.search import passages
from memspool.journal.search.passages import Passage

_UNDER_WAY_SECONDS = 6 * 3600  # so long may a turn take, and still be reported by its agent
_MOST_JOINED = 100
# A commit rewrites every digest that follows its turns. To keep the total cost linear, its size
# grows by that of an ordinary commit each time this many digests follow.
_REWRITTEN_PER_SHARE = 50_000

_UNSENT_EVENTS = (
    select(EVENTS.c.id, EVENTS.c.kind, EVENTS.c.origin)
    .where(EVENTS.c.session_id == bindparam("session"), EVENTS.c.id > bindparam("after"), UNSENT)
    .order_by(EVENTS.c.id)
    .limit(bindparam("limit"))
)
_BEGAN = select(func.min(EVENTS.c.created_at)).where(EVENTS.c.session_id.in_(bindparam("ids")))
# A session that an agent has open keeps its own end, and recall does not show it these turns.
_UPDATE_SESSION = update(SESSIONS).filter_by(id=bindparam("session"))
_COUNT_TURN = _UPDATE_SESSION.values(
    turns=SESSIONS.c.turns + 1,
    context_from=case(
        (SESSIONS.c.close_at.is_(None), bindparam("event")), else_=SESSIONS.c.context_from
    ),
)


def import_conversations(run: Run, items: Iterable[Item]) -> None:
    """Stage a file's conversations, find the copies, and journal what is new."""
    with scratch(SCHEMA + names.SCHEMA + matching.SCHEMA) as space:
        staged = Stage(run, space)
        staged.fill(items)
        for chat in staged.chats():
            if chat.by_hermes:
                _adopt_masks(run, staged, chat)
            if not chat.skipped:
                mark_copies(staged, chat, _of_stored_parent(run, staged, chat))
            left_out = staged.messages(chat.id, *([] if chat.skipped else [State.UNDONE]))
            run.count("skipped", sum(asks(each.digest) for each in left_out))
            if not chat.skipped:
                with run.database.read() as tx:
                    origin = names.origin_of(tx, run, staged, chat)
                if run.unasked and origin.platform == "api_server" and not origin.user:
                    continue  # it may be any caller's, and would be recalled as the owner's
                Writer(run, staged, chat, origin).write()


def _of_stored_parent(run: Run, stage: Stage, chat: StagedChat) -> list[str]:
    """Return the digests of a fork's parent that an earlier file has brought, as Codex's are."""
    if chat.by_hermes or not chat.parent or stage.parent_of(chat):
        return []
    with run.database.read() as tx:
        return transcripts.whole(tx, run.profile, chat.parent)


def _adopt_masks(run: Run, stage: Stage, chat: StagedChat) -> None:
    """Give each message the masked form in which the plugin has journaled it, if it has."""
    with run.database.read() as tx:
        known = masked.said_in(tx, run.profile, filter(None, (chat.origin.session_id, chat.parent)))
    for each in stage.messages(chat.id) if known else ():
        if each.body and (form := known.form_of(text := each.message.text.strip())) != text:
            stage.rewrite(each, replace(each.message, text=form))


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
    """Journals one staged conversation."""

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
        """Add the turns that the journal lacks, and compare again if it changes meanwhile."""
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
        """Send what an earlier import only indexed."""
        run, provider = self.run, self.run.runtime.profile.settings.provider

        def unsent(
            tx: Transaction, session: int, after: int, limit: int
        ) -> Sequence[Row[int, str, str]]:
            page = {"session": session, "after": after, "limit": limit}
            return tx.execute(_UNSENT_EVENTS, provider=provider, **page).all()

        with run.database.read() as tx:
            named = run.sessions_named(tx, self.origin.session_id)
            behind = [(id, 0) for id in named if unsent(tx, id, 0, limit=1)]
        for session, after in behind:
            while True:
                with run.appending() as appender:
                    events = unsent(appender.tx, session, after, EVENTS_PER_COMMIT)
                    run.send(appender, events)
                run.count("queued", sum(kind == Kind.TURN for _, kind, _ in events))
                if len(events) < EVENTS_PER_COMMIT:
                    break
                after = events[-1][0]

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
            named = list(self.run.sessions_named(tx, name))
            began = tx.execute(_BEGAN, ids=named).scalar() if named else None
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
        """Add the batch's digests, even of forgotten turns, which a resume would bring back."""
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
            tx.execute(_COUNT_TURN, session=session, event=added.event_id)
            owed.turns += 1
        recent = time.time() - (addition.at or 0) < _UNDER_WAY_SECONDS
        if final and recent and self.chat.by_hermes and not self.chat.ended:
            digests = [each.digest for each in addition.exchange.messages]
            expected = UnconfirmedTurn(added.event_id, digests, addition.origin.author)
            stored = tx.execute(select(SESSIONS.c.ahead).filter_by(id=session)).scalar()
            ahead = json.dumps([*json.loads(stored or "[]"), vars(expected)])
            tx.execute(_UPDATE_SESSION, session=session, ahead=ahead)  # its agent may yet report it
        if not final and owed.turns >= self.run.runtime.profile.settings.commit_turns:
            self._end(appender, session, SessionEnd("interval"))

    def _end(self, appender: Appender, session: int, end: SessionEnd) -> None:
        owed = self._open.pop(session)
        appender.at = owed.at
        if not self.run.has_lost(appender.tx, owed.origin):
            appender.append(owed.origin, end, session_id=session)


def _joined(exchanges: Iterator[Exchange]) -> Iterator[Exchange]:
    """Join what the assistant adds after its reply to the same turn."""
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
