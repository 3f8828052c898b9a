"""Finds the work in a journal that no task is doing."""

import time

from memspool.events import Kind
from memspool.journal import Transaction
from memspool.journal.queue import limits, providers, requests, streams
from memspool.journal.queue.providers import Breaker
from memspool.journal.queue.requests import Unanswered
from memspool.journal.queue.streams import ReadyStream
from memspool.journal.records import sessions
from memspool.journal.records.events import Appender
from memspool.tasks.broker import Notification
from memspool.tasks.context import ProfileContext
from memspool.workers.celery_internals import SESSION_SLOTS
from memspool.workers.dispatcher import WorkerDispatcher

_QUIET_SWEEP_SECONDS = 0.2  # due times pass without any commit to announce them
_QUIET_SHARED_SECONDS = 0.5  # many workers ask one server, each for many profiles
_MOST_OUTSTANDING = 4 * SESSION_SLOTS
_SESSION_KINDS = (Kind.TURN, Kind.PRE_COMPRESS, Kind.END)  # the others have slots of their own


class Sweeper:
    """Dispatches what is due, abandoned or missed in one profile, and closes idle sessions."""

    def __init__(self, context: ProfileContext, dispatcher: WorkerDispatcher, grace: float) -> None:
        self._context = context
        self._dispatcher = dispatcher
        self._grace = grace  # how long a client's own notification may take to arrive
        self._seen: object = None
        self._next_sweep = 0.0

    def tick(self) -> None:
        # SQLite counts this process's commits too, as they come through another connection.
        """Sweep the journal if anything has changed, or if a short interval has passed."""
        context = self._context
        outstanding = {n for n in self._dispatcher.outstanding() if n.route == context.route}
        seen = context.database.revision(), context.runs, outstanding
        if seen != self._seen or time.monotonic() >= self._next_sweep:
            quiet = _QUIET_SHARED_SECONDS if context.database.shared else _QUIET_SWEEP_SECONDS
            self._seen, self._next_sweep = seen, time.monotonic() + quiet
            self._sweep()

    def _sweep(self) -> None:
        context = self._context
        context.refresh()
        outstanding = self._dispatcher.outstanding()  # first, or a task ending now looks missed
        with context.database.read() as tx:
            now = tx.now
            asked = [r for r in requests.unanswered(tx, context.name) if not r.taken]
            due = self._admitted(tx, streams.due(tx, context.name, 4 * _MOST_OUTSTANDING))
            next_close = sessions.next_close(tx, context.name)
        if self._dispatcher.available:
            self._notify_missed(asked, due, now, outstanding)
        if next_close is not None and next_close <= now:  # last, as a failure must stop no stream
            with context.database.write() as tx:
                sessions.close_idle(Appender(tx, context.name, context.profile.settings.provider))
            self._next_sweep = 0.0

    def _notify_missed(
        self,
        asked: list[Unanswered],
        due: list[ReadyStream],
        now: float,
        outstanding: set[Notification],
    ) -> None:
        context, crashed = self._context, self._dispatcher.backing_off()
        if asked or due:
            self._next_sweep = min(self._next_sweep, time.monotonic() + (self._grace or 1))

        for request in asked:
            notification = Notification(
                request.kind, context.route, context.name, request.provider, request=request.id
            )
            missed = now - request.created_at >= self._grace and notification not in outstanding
            if missed and notification not in crashed and context.serves(request.provider):
                self._dispatcher.notify(notification)
        ready = [
            stream
            for stream in due
            if now - stream.due_at >= self._grace
            and Notification.for_stream(context.route, context.name, stream) not in crashed
        ]
        self._notify_streams(ready, outstanding)

    def _admitted(self, tx: Transaction, due: list[ReadyStream]) -> list[ReadyStream]:
        """Keep the streams within the limits. A tripped breaker admits the least failed one."""
        context, admitted = self._context, []
        for provider in {stream.provider for stream in due}:
            waiting = [stream for stream in due if stream.provider == provider]
            if providers.health(tx, context.name, provider).breaker is not Breaker.CLOSED:
                waiting = [min(waiting, key=lambda stream: (stream.retries, stream.background))]
            bounds = context.limits(provider)
            for background in {stream.background for stream in waiting}:
                room = limits.room(tx, context.name, provider, bounds, background=background)
                admitted += [s for s in waiting if s.background == background][:room]
        return admitted

    def _notify_streams(self, due: list[ReadyStream], outstanding: set[Notification]) -> None:
        context = self._context
        served = {name for name in {stream.provider for stream in due} if context.serves(name)}
        count = sum(n.route == context.route and n.kind in _SESSION_KINDS for n in outstanding)
        chosen = {}
        for stream in due:
            notification = Notification.for_stream(context.route, context.name, stream)
            has_room = count < _MOST_OUTSTANDING or stream.kind not in _SESSION_KINDS
            if has_room and stream.provider in served and notification not in outstanding:
                chosen[notification] = stream
                count += stream.kind in _SESSION_KINDS
        contested = [s for s in chosen.values() if s.task_id or context.database.shared]
        won = set()
        if contested:
            with context.database.write(durable=False) as tx:
                won = streams.claim(tx, contested)
        for notification, stream in chosen.items():
            if stream.id in won or stream not in contested:
                retries = stream.retries if stream.task_id else 0
                self._dispatcher.notify(notification, stream.task_id, retries)
