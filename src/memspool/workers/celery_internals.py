"""Sets up Celery's worker. All code in this package that relies on Celery's internals is here."""

import logging
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from celery import bootsteps
from celery.concurrency.base import apply_target
from celery.concurrency.thread import ApplyResult, TaskPool

from memspool.errors import describe
from memspool.events import Kind
from memspool.tasks.broker import queue_of
from memspool.tasks.context import ProfileContext

log = logging.getLogger(__name__)

SESSION_SLOTS = 8
_SLOTS = {"sessions": SESSION_SLOTS, "memory writes": 8, "tool reads": 4, "recalls": 4}
_CHECK_SECONDS = 0.5


class Lanes(TaskPool):  # type: ignore[misc]
    """Separate queues would not do: a worker fills its slots from all of its queues alike.

    A hung write holds its slot for minutes, so even a tool that writes is kept apart from reads,
    and each profile has slots of its own. A slot gets its thread when it is first needed.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._lanes: dict[tuple[str, str], ThreadPoolExecutor] = {}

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
        if (lane := self._lanes.get(key)) is None:
            lane = self._lanes[key] = ThreadPoolExecutor(_SLOTS[purpose])
        future = lane.submit(apply_target, target, args, kwargs, callback, accept_callback)
        future.add_done_callback(_report_failure)
        return ApplyResult(future)

    def on_stop(self) -> None:
        # Work that has not begun is still in the journal, and need not delay the exit.
        for wait in (False, True):
            for lane in (self.executor, *self._lanes.values()):
                lane.shutdown(wait=wait, cancel_futures=True)


def _purpose(task: str, *, is_request: bool) -> str:
    if task == Kind.RECALL.task:
        return "recalls"
    if is_request:
        return "tool reads"
    return "memory writes" if task in (Kind.MIRROR.task, Kind.TOOL.task) else "sessions"


def _report_failure(future: Future[Any]) -> None:
    if not future.cancelled() and (error := future.exception()):
        log.error("Celery failed around a task: %s", describe(error))


class PromptEvents(bootsteps.StartStopStep):  # type: ignore[misc]
    """With threads, Celery 5.6 drops buffered task events and acknowledges only on waking."""

    requires = ("celery.worker.consumer.tasks:Tasks", "celery.worker.consumer.events:Events")
    _tick: Any = None

    def start(self, consumer: Any) -> None:
        self._tick = consumer.timer.call_repeatedly(0.1, lambda: None)
        consumer.event_dispatcher.buffer_group = frozenset()

    def stop(self, consumer: Any) -> None:
        if self._tick:
            self._tick.cancel()


def wanted(contexts: Iterable[ProfileContext]) -> set[str]:
    return {
        queue_of(context.route, kind) for context in contexts if context.listens for kind in Kind
    }


class Subscriptions:
    def __init__(self, contexts: Iterable[ProfileContext]) -> None:
        self._contexts = list(contexts)
        self._timer: Any = None

    def follow(self, consumer: Any) -> None:
        """Keep them up to date, on Celery's own thread."""
        self._timer = consumer.timer.call_repeatedly(_CHECK_SECONDS, self._update, (consumer,))

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _update(self, consumer: Any) -> None:
        queues = wanted(self._contexts)
        for queue in {queue_of(context.route, kind) for context in self._contexts for kind in Kind}:
            consuming = consumer.task_consumer.consuming_from(queue)
            if queue in queues and not consuming:
                consumer.add_task_queue(queue)
            elif consuming and queue not in queues:
                consumer.cancel_task_queue(queue)
