"""Sets up Celery's worker. All code in this package that relies on Celery's internals is here."""

import logging
import os
import socket
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from celery import bootsteps, signals
from celery.app.trace import setup_worker_optimizations
from celery.concurrency.base import apply_target
from celery.concurrency.thread import ApplyResult, TaskPool
from celery.worker import state

from memspool.errors import describe
from memspool.events import Kind
from memspool.tasks.app import Tasks
from memspool.tasks.broker import Notification, queue_of
from memspool.tasks.context import ProfileContext
from memspool.workers.dispatcher import WorkerDispatcher

log = logging.getLogger(__name__)

SESSION_SLOTS = 8
_SLOTS = {"sessions": SESSION_SLOTS, "memory writes": 8, "tool reads": 4, "recalls": 4}
_SUBSCRIBE_SECONDS = 0.5


def build_controller(
    tasks: Tasks,
    dispatcher: WorkerDispatcher,
    worker_id: str,
    redis_url: str | None,
    on_connection: Callable[[bool], None],
) -> Any:
    """Build Celery's worker. `on_connection` is told when it gains or loses its broker."""
    contexts = list(tasks.contexts.values())

    class Connected(bootsteps.StartStopStep):  # type: ignore[misc]
        requires = ("celery.worker.consumer.tasks:Tasks",)
        _timer: Any = None

        def start(self, consumer: Any) -> None:
            consumer.task_consumer.channel.do_restore = False  # see `_forgo_acknowledgements`
            dispatcher.reconnected()
            if redis_url:  # on a timer, because subscriptions must change on Celery's own thread
                repeat = consumer.timer.call_repeatedly
                self._timer = repeat(_SUBSCRIBE_SECONDS, _subscribe, (consumer, contexts))
            on_connection(True)

        def stop(self, consumer: Any) -> None:
            if self._timer:
                self._timer.cancel()
            on_connection(False)

    def on_received(request: Any, **_: Any) -> None:
        kind = Kind(request.name.removeprefix("memspool."))
        dispatcher.received(Notification(kind, **request.kwargs))

    for name in [name for name in os.environ if name.startswith("CELERY_")]:
        del os.environ[name]  # they are another application's, and would override our settings
    app = tasks.build_app(redis_url)
    _forgo_acknowledgements(app)
    app.steps["consumer"].update([Connected, _PromptEvents] if redis_url else [Connected])
    signals.task_received.connect(on_received, weak=False)
    hostname = f"memspool-{worker_id}@{socket.gethostname()}"
    setup_worker_optimizations(app, hostname)  # which is also how pool threads find the app
    return app.WorkController(
        hostname=hostname,
        queues=[dispatcher.queue, *sorted(_queues(each for each in contexts if each.listens))],
        pool_cls=PartitionedPool,
        concurrency=SESSION_SLOTS,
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


def _queues(contexts: Iterable[ProfileContext]) -> set[str]:
    return {queue_of(context.route, kind) for context in contexts for kind in Kind}


def _subscribe(consumer: Any, contexts: list[ProfileContext]) -> None:
    """Update the queues that are consumed. For a local store, only its owner listens."""
    wanted = _queues(context for context in contexts if context.listens)
    for queue in _queues(contexts):
        consuming = consumer.task_consumer.consuming_from(queue)
        if queue in wanted and not consuming:
            consumer.add_task_queue(queue)
        elif consuming and queue not in wanted:
            consumer.cancel_task_queue(queue)


class PartitionedPool(TaskPool):  # type: ignore[misc]
    """Celery's thread pool, with separate slots for each profile and each kind of work.

    Separate queues would not do: a worker fills its slots from all of its queues alike. A hung
    write holds its slot for minutes, so even a tool that writes is kept apart from reads.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._executors: dict[tuple[str, str], ThreadPoolExecutor] = {}

    def on_apply(
        self,
        target: Any,
        args: Any = None,
        kwargs: Any = None,
        callback: Any = None,
        accept_callback: Any = None,
        **_: Any,
    ) -> Any:
        name, _task_id, headers = args[:3]
        purpose = _purpose(name, is_request=bool(headers.get("is_request")))
        key = str(headers["kwargs"].get("route")), purpose
        if (executor := self._executors.get(key)) is None:
            executor = self._executors[key] = ThreadPoolExecutor(_SLOTS[purpose])
        future = executor.submit(apply_target, target, args, kwargs, callback, accept_callback)
        future.add_done_callback(_report_failure)
        return ApplyResult(future)

    def on_stop(self) -> None:
        # Work that has not begun is still in the journal, and need not delay the exit.
        for wait in (False, True):
            for executor in (self.executor, *self._executors.values()):
                executor.shutdown(wait=wait, cancel_futures=True)


def _purpose(task: str, *, is_request: bool) -> str:
    if task == Kind.RECALL.task:
        return "recalls"
    if is_request:
        return "tool reads"
    return "memory writes" if task in (Kind.MIRROR.task, Kind.TOOL.task) else "sessions"


def _report_failure(future: Future[Any]) -> None:
    if not future.cancelled() and (error := future.exception()):
        log.error("Celery failed around a task: %s", describe(error))


class _PromptEvents(bootsteps.StartStopStep):  # type: ignore[misc]
    """Works around Celery 5.6, whose thread pool drops buffered events and acknowledges late."""

    requires = ("celery.worker.consumer.tasks:Tasks", "celery.worker.consumer.events:Events")
    _tick: Any = None

    def start(self, consumer: Any) -> None:
        self._tick = consumer.timer.call_repeatedly(0.1, lambda: None)  # it acknowledges on waking
        consumer.event_dispatcher.buffer_group = frozenset()

    def stop(self, consumer: Any) -> None:
        if self._tick:
            self._tick.cancel()
