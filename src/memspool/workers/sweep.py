"""Finds the work in one profile's journal that no task is doing, and starts tasks for it."""

import time
from collections import Counter
from dataclasses import replace

from memspool.broker import Notification
from memspool.events import Kind
from memspool.ingest import inbox
from memspool.journal import Transaction
from memspool.journal.queue import limits, providers, requests, streams
from memspool.journal.queue.providers import Breaker
from memspool.journal.queue.requests import Unanswered
from memspool.journal.queue.streams import ReadyStream
from memspool.journal.records import outstanding, sessions
from memspool.journal.records.events import Appender
from memspool.tasks.context import ProfileContext
from memspool.workers.dispatcher import WorkerDispatcher

_QUIET_SWEEP_SECONDS = 0.2  # due times pass without any commit to announce them
_QUIET_SHARED_SECONDS = 0.5  # many workers ask one server, each for many profiles
_WORK_SECONDS = 0.25  # of applying or indexing, before it looks at the streams again
_LULL_SECONDS = 0.03  # with no delivery for so long, there is time for the index
_LONGEST_INDEX_DELAY = 30.0
_SESSIONS_CLOSED_PER_COMMIT = 25
_TASKS_PER_SLOT = 4
_BUSY = "every slot is taken"
_SESSION_KINDS = (Kind.TURN, Kind.PRE_COMPRESS, Kind.END)  # the others have slots of their own


class Sweeper:
    """Applies the inbox, dispatches what is due, abandoned or missed, and closes idle sessions."""

    def __init__(self, context: ProfileContext, dispatcher: WorkerDispatcher, grace: float) -> None:
        self._context = context
        self._dispatcher = dispatcher
        self._grace = grace  # how long a client's own notification may take to arrive
        self._seen: object = None
        self._next_sweep = 0.0
        self._index_by: float | None = None

    def tick(self) -> None:
        """Sweep the journal if anything has changed, or if a short interval has passed."""
        context, tasks = self._context, self._tasks()
        # Tasks with a slot find their own work, so while all are taken, nothing new matters.
        busy = sum(task.slot is not None for task in tasks) >= self._slots
        # SQLite counts this process's commits too, as they come through another connection.
        seen = _BUSY if busy else (context.database.revision(), context.runs, tasks)
        if seen != self._seen or time.monotonic() >= self._next_sweep:
            quiet = _QUIET_SHARED_SECONDS if context.database.shared else _QUIET_SWEEP_SECONDS
            self._seen, self._next_sweep = seen, time.monotonic() + quiet
            self._sweep()

    @property
    def _slots(self) -> int:
        return self._context.profile.settings.write_concurrency

    def _tasks(self) -> set[Notification]:
        return {n for n in self._dispatcher.outstanding() if n.route == self._context.route}

    def _sweep(self) -> None:
        context = self._context
        context.refresh()
        tasks = self._tasks()  # first, or a task ending now looks missed
        with context.database.read(snapshot=False) as tx:
            work = outstanding.read(tx, context.name)
            asked = requests.unanswered(tx, context.name) if work.requests else []
            most = 4 * _TASKS_PER_SLOT * self._slots
            due = streams.due(tx, context.name, most) if work.streams else []
            tripped = self._tripped(tx, due) if work.tripped else set()
            due = self._admitted(tx, due, tripped)
            now = tx.now
        if asked or (due and self._seen != _BUSY):
            self._sweep_within(self._grace or 1)
        if self._dispatcher.available:
            self._notify_requests([each for each in asked if not each.taken], now, tasks)
            self._notify_streams([s for s in due if now - s.due_at >= self._grace], tripped, tasks)
        # These come last, as their failure must stop no stream.
        backlog = False
        if work.inbox_since is not None:
            self._sweep_within(0)
            if abs(now - work.inbox_since) >= self._grace:
                backlog = self._apply_inbox(_WORK_SECONDS if len(due) >= self._slots else 0)
        if work.idle_sessions and not backlog:  # which may have their next turns
            self._close_idle_sessions()
        if work.unindexed:
            self._index(hurried=backlog)

    def _sweep_within(self, seconds: float) -> None:
        self._next_sweep = min(self._next_sweep, time.monotonic() + seconds)

    def _apply_inbox(self, seconds: float) -> bool:
        """Apply the inbox for so long, and return whether it may have more."""
        context, ends_at = self._context, time.monotonic() + seconds
        while inbox.apply_some(context.database, context.name).last_row is not None:
            if time.monotonic() >= ends_at:
                return True
        return False

    def _close_idle_sessions(self) -> None:
        context = self._context
        with context.database.write(lock="records") as tx:
            appender = Appender(tx, context.name, context.profile.settings.provider)
            sessions.close_idle(appender, limit=_SESSIONS_CLOSED_PER_COMMIT)
        self._sweep_within(0)

    def _index(self, *, hurried: bool) -> None:
        """Index turns while other work leaves the processor free, and in any case before long."""
        context, began = self._context, time.monotonic()
        self._index_by = self._index_by or began + _LONGEST_INDEX_DELAY
        while (now := time.monotonic()) < began + _WORK_SECONDS:
            if now < self._index_by and (hurried or now < context.delivered_at + _LULL_SECONDS):
                break
            if not inbox.index_some(context.database, context.name):
                self._index_by = None
                return
            time.sleep(0.001)  # SQLite's write lock has no queue
        self._sweep_within(self._grace)

    def _tripped(self, tx: Transaction, due: list[ReadyStream]) -> set[str]:
        names = {stream.provider for stream in due}
        health = {name: providers.health(tx, self._context.name, name) for name in names}
        return {name for name in names if health[name].breaker is not Breaker.CLOSED}

    def _admitted(
        self, tx: Transaction, due: list[ReadyStream], tripped: set[str]
    ) -> list[ReadyStream]:
        """Keep the streams within the limits. A tripped breaker admits the least failed one."""
        context, admitted = self._context, []
        for provider in {stream.provider for stream in due}:
            waiting = [stream for stream in due if stream.provider == provider]
            if provider in tripped:
                waiting = [min(waiting, key=lambda stream: (stream.retries, stream.background))]
            bounds = context.limits(provider)
            for background in {stream.background for stream in waiting}:
                room = limits.room(tx, context.name, provider, bounds, background=background)
                admitted += [s for s in waiting if s.background == background][:room]
        return admitted

    def _notify_requests(
        self, asked: list[Unanswered], now: float, tasks: set[Notification]
    ) -> None:
        context, crashed = self._context, self._dispatcher.backing_off()
        for request in asked:
            notification = Notification(
                request.kind, context.route, context.name, request.provider, request=request.id
            )
            missed = now - request.created_at >= self._grace and notification not in tasks
            if missed and notification not in crashed and context.serves(request.provider):
                self._dispatcher.notify(notification)

    def _notify_streams(
        self, due: list[ReadyStream], tripped: set[str], tasks: set[Notification]
    ) -> None:
        """Fill the slots with tasks that take streams as they come. Name each unusual stream."""
        context, crashed = self._context, self._dispatcher.backing_off()
        served = {name for name in {stream.provider for stream in due} if context.serves(name)}
        # After a crash, only a task that names its stream can put the fault on the right one.
        careful = tripped | {
            n.provider for n in crashed if n.route == context.route and not n.stream
        }
        ordinary: Counter[Notification] = Counter()
        named = {}
        room = _TASKS_PER_SLOT * self._slots
        room -= sum(bool(task.stream) and task.kind in _SESSION_KINDS for task in tasks)
        for stream in (each for each in due if each.provider in served):
            notification = Notification.for_stream(context.route, context.name, stream)
            in_session = stream.kind in _SESSION_KINDS
            if notification in tasks or notification in crashed:
                continue
            if in_session and not (
                stream.task_id or stream.background or stream.provider in careful
            ):
                ordinary[replace(notification, stream=None)] += 1
            elif room > 0 or not in_session:
                named[notification] = stream
                room -= in_session
        self._notify_named(named)
        for sort, count in ordinary.items():
            slots = (replace(sort, slot=slot) for slot in range(1, self._slots + 1))
            for notification in [each for each in slots if each not in tasks][:count]:
                self._dispatcher.notify(notification)

    def _notify_named(self, named: dict[Notification, ReadyStream]) -> None:
        """Start a task for each stream that no other scheduler has just done that for."""
        database = self._context.database
        contested = [stream for stream in named.values() if stream.task_id or database.shared]
        won = set()
        if contested:
            with database.write(lock="rows", durable=False) as tx:
                won = streams.claim(tx, contested)
        for notification, stream in named.items():
            if stream.id in won or stream not in contested:
                retries = stream.retries if stream.task_id else 0
                self._dispatcher.notify(notification, stream.task_id, retries)
