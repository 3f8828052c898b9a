"""Rings whatever is due, abandoned or missed, and closes idle sessions."""

import time

from memspool.events import Kind
from memspool.journal import Transaction
from memspool.journal.queue import limits, providers, requests, streams
from memspool.journal.queue.providers import Breaker
from memspool.journal.queue.requests import Unanswered
from memspool.journal.queue.streams import Waiting
from memspool.journal.records import sessions
from memspool.journal.records.events import Appender
from memspool.tasks.broker import Ring
from memspool.tasks.context import Site
from memspool.workers.dispatcher import WorkerBell
from memspool.workers.pool import SESSION_SLOTS

_QUIET_SWEEP_SECONDS = 0.2  # due times pass without any commit to announce them
_QUIET_SHARED_SECONDS = 0.5  # many workers ask one server, each for many profiles
_MOST_IN_HAND = 4 * SESSION_SLOTS
_SESSION_KINDS = (Kind.TURN, Kind.PRE_COMPRESS, Kind.END)  # the others have slots of their own


class Sweeper:
    def __init__(self, site: Site, bell: WorkerBell, grace: float) -> None:
        """`grace` is how long a client's own ring may take to arrive."""
        self._site = site
        self._bell = bell
        self._grace = grace
        self._seen: object = None
        self._next_sweep = 0.0

    def tick(self) -> None:
        # SQLite counts this process's commits too, as they come through another connection.
        site = self._site
        in_hand = {ring for ring in self._bell.outstanding() if ring.route == site.route}
        seen = site.database.revision(), site.runs, in_hand
        if seen != self._seen or time.monotonic() >= self._next_sweep:
            quiet = _QUIET_SHARED_SECONDS if site.database.shared else _QUIET_SWEEP_SECONDS
            self._seen, self._next_sweep = seen, time.monotonic() + quiet
            self._sweep()

    def _sweep(self) -> None:
        site = self._site
        site.refresh()
        outstanding = self._bell.outstanding()  # first, or a task that just ended would look missed
        with site.database.read() as tx:
            now = tx.now
            asked = [r for r in requests.unanswered(tx, site.name) if not r.taken]
            due = self._admitted(tx, streams.due(tx, site.name, 4 * _MOST_IN_HAND))
            next_close = sessions.next_close(tx, site.name)
        if self._bell.works:
            self._ring_missed(asked, due, now, outstanding)
        if next_close is not None and next_close <= now:  # last, as a failure must stop no stream
            with site.database.write() as tx:
                sessions.close_idle(Appender(tx, site.name, site.profile.settings.provider))
            self._next_sweep = 0.0

    def _ring_missed(
        self, asked: list[Unanswered], due: list[Waiting], now: float, outstanding: set[Ring]
    ) -> None:
        site, crashed = self._site, self._bell.backing_off()
        if asked or due:
            self._next_sweep = min(self._next_sweep, time.monotonic() + (self._grace or 1))

        for request in asked:
            ring = Ring(request.kind, site.route, site.name, request.provider, request=request.id)
            missed = now - request.created_at >= self._grace and ring not in outstanding
            if missed and ring not in crashed and site.serves(request.provider):
                self._bell.ring(ring)
        ready = [
            stream
            for stream in due
            if now - stream.due_at >= self._grace
            and Ring.for_stream(site.route, site.name, stream) not in crashed
        ]
        self._ring_streams(ready, outstanding)

    def _admitted(self, tx: Transaction, due: list[Waiting]) -> list[Waiting]:
        """Those within the limits. Behind a breaker, the least failed: the fairest probe."""
        site, admitted = self._site, []
        for provider in {stream.provider for stream in due}:
            waiting = [stream for stream in due if stream.provider == provider]
            if providers.health(tx, site.name, provider).breaker is not Breaker.CLOSED:
                waiting = [min(waiting, key=lambda stream: (stream.retries, stream.background))]
            bounds = site.limits(provider)
            for background in {stream.background for stream in waiting}:
                room = limits.room(tx, site.name, provider, bounds, background=background)
                admitted += [s for s in waiting if s.background == background][:room]
        return admitted

    def _ring_streams(self, due: list[Waiting], outstanding: set[Ring]) -> None:
        site = self._site
        served = {name for name in {stream.provider for stream in due} if site.serves(name)}
        in_hand = sum(r.route == site.route and r.kind in _SESSION_KINDS for r in outstanding)
        chosen = {}
        for stream in due:
            ring = Ring.for_stream(site.route, site.name, stream)
            has_room = in_hand < _MOST_IN_HAND or stream.kind not in _SESSION_KINDS
            if has_room and stream.provider in served and ring not in outstanding:
                chosen[ring] = stream
                in_hand += stream.kind in _SESSION_KINDS
        contested = [s for s in chosen.values() if s.task_id or site.database.shared]
        won = set()
        if contested:
            with site.database.write(durable=False) as tx:
                won = streams.claim(tx, contested)
        for ring, stream in chosen.items():
            if stream.id in won or stream not in contested:
                self._bell.ring(ring, stream.task_id, stream.retries if stream.task_id else 0)
