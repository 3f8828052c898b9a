"""Sets up Celery's worker. All code in this package that relies on Celery's internals is here."""

import os
import socket
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from celery import bootsteps, signals
from celery.app.trace import setup_worker_optimizations
from celery.concurrency.base import apply_target
from celery.concurrency.thread import TaskPool
from celery.worker import state

from memspool.broker import Notification, queue_of
from memspool.events import Kind
from memspool.tasks.app import Tasks
from memspool.tasks.context import ProfileContext
from memspool.workers.dispatcher import WorkerDispatcher
from memspool.workers.slots import Slots

_READ_SLOTS = 4
_SUBSCRIBE_SECONDS = 0.1


def build_controller(
    tasks: Tasks,
    dispatcher: WorkerDispatcher,
    worker_id: str,
    redis_url: str | None,
    on_connection: Callable[[bool], None],
) -> Any:
    """Build Celery's worker. `on_connection` is told when it gains or loses its broker."""

    class Connected(bootsteps.StartStopStep):  # type: ignore[misc]
        requires = ("celery.worker.consumer.tasks:Tasks",)
        _timer: Any = None

        def start(self, consumer: Any) -> None:
            consumer.task_consumer.channel.do_restore = False  # see `_forgo_acknowledgements`
            dispatcher.reconnected()
            if redis_url:  # on a timer, because subscriptions must change on Celery's own thread
                subscriptions = _Subscriptions(consumer, tasks.contexts, dispatcher.queue)
                self._timer = consumer.timer.call_repeatedly(
                    _SUBSCRIBE_SECONDS, subscriptions.update
                )
            else:
                self._timer = consumer.timer.call_repeatedly(2, _pace_polling, (consumer, tasks))
            on_connection(True)

        def stop(self, consumer: Any) -> None:
            if self._timer:
                self._timer.cancel()
            on_connection(False)

    class Pool(PartitionedPool):
        contexts = tasks.contexts

    def on_received(request: Any, **_: Any) -> None:
        kind = Kind(request.name.removeprefix("memspool."))
        dispatcher.received(Notification(kind, **request.kwargs))

    for name in [name for name in os.environ if name.startswith("CELERY_")]:
        del os.environ[name]  # they are another application's, and would override our settings
    app = tasks.build_app(redis_url)
    _forgo_acknowledgements(app)
    # We send no priorities, and each step would be one more key for each queue in every BRPOP.
    app.conf.broker_transport_options["priority_steps"] = [0]
    app.steps["consumer"].update([Connected, _PromptEvents] if redis_url else [Connected])
    signals.task_received.connect(on_received, weak=False)
    hostname = f"memspool-{worker_id}@{socket.gethostname()}"
    setup_worker_optimizations(app, hostname)  # which is also how pool threads find the app
    return app.WorkController(
        hostname=hostname,
        queues=[dispatcher.queue],
        pool_cls=Pool,
        concurrency=8,  # only for monitors to show: `PartitionedPool` has the real limits
        without_mingle=True,
        without_gossip=True,
        without_heartbeat=redis_url is None,
    )


def request_stop() -> None:
    """Make Celery's worker leave its loop. Any thread or signal handler may call this."""
    state.should_stop = 0  # the exit code with which the loop ends


def _forgo_acknowledgements(app: Any) -> None:
    """Keep no record in Redis of the messages in hand. If they are lost, a sweep finds the work.

    Celery 5.7 sends its last acknowledgements through a connection that it has already closed,
    and so exits when Redis restarts under load.
    """
    app.conf.broker_transport_options["ack_emulation"] = False


def _pace_polling(consumer: Any, tasks: Tasks) -> None:
    """Poll the in-process transport less often when the journals are polled less often too."""
    seconds = min(max(0.0002 * len(tasks.contexts), 0.01), 0.04)
    consumer.connection.transport.polling_interval = seconds


class _Subscriptions:
    """Keeps one connection consuming the profiles' queues. Only a local store's owner listens."""

    def __init__(self, consumer: Any, contexts: Mapping[str, ProfileContext], own: str) -> None:
        self._consumer, self._contexts, self._own = consumer, contexts, own
        self._routes: set[str] | None = None

    def update(self) -> None:
        routes = {route for route, context in list(self._contexts.items()) if context.listens}
        if routes == self._routes:
            return
        wanted = {queue_of(route, kind) for route in routes for kind in Kind}
        consumed = {queue.name for queue in self._consumer.task_consumer.queues}
        for queue in sorted(wanted - consumed):
            self._consumer.add_task_queue(queue)
        for queue in consumed - wanted - {self._own}:
            self._consumer.cancel_task_queue(queue)
        self._routes = routes


class PartitionedPool(TaskPool):  # type: ignore[misc]
    """Celery's thread pool, with separate slots for each profile and each kind of work.

    Separate queues would not do: a worker fills its slots from all of its queues alike. A hung
    write holds its slot for minutes, so even a tool that writes is kept apart from reads.
    """

    contexts: Mapping[str, ProfileContext]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._slots = Slots()

    def on_apply(
        self,
        target: Any,
        args: Any = None,
        kwargs: Any = None,
        callback: Any = None,
        accept_callback: Any = None,
        **_: Any,
    ) -> None:
        name, _task_id, headers = args[:3]
        purpose = _purpose(name, is_request=bool(headers.get("is_request")))
        route = str(headers["kwargs"].get("route"))
        context, limit = self.contexts.get(route), _READ_SLOTS
        if context and purpose in ("sessions", "memory writes"):
            limit = context.profile.settings.write_concurrency
        work = partial(apply_target, target, args, kwargs, callback, accept_callback)
        self._slots.run((route, purpose), limit, work)

    def on_stop(self) -> None:
        self._slots.close()  # what has not begun is still in the journal, and need not delay us
        super().on_stop()


def _purpose(task: str, *, is_request: bool) -> str:
    if task == Kind.RECALL.task:
        return "recalls"
    if is_request:
        return "tool reads"
    return "memory writes" if task in (Kind.MIRROR.task, Kind.TOOL.task) else "sessions"


class _PromptEvents(bootsteps.StartStopStep):  # type: ignore[misc]
    """Works around Celery 5.6, whose thread pool drops buffered events."""

    requires = ("celery.worker.consumer.tasks:Tasks", "celery.worker.consumer.events:Events")

    def start(self, consumer: Any) -> None:
        consumer.event_dispatcher.buffer_group = frozenset()
