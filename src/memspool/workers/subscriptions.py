"""The queues on which a worker hears agents' rings. For a local store, only its owner listens."""

from collections.abc import Iterable
from typing import Any

from memspool.events import Kind
from memspool.tasks.broker import queue_of
from memspool.tasks.context import ProfileContext

_CHECK_SECONDS = 0.5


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
