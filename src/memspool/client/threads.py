"""Runs blocking calls for an event loop: writes in order, and never behind a call that waits."""

import asyncio
import logging
import threading
import weakref
from collections import deque
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from memspool.errors import describe

log = logging.getLogger(__name__)

T = TypeVar("T")

_WRITERS = 4  # SQLite takes one write at a time, so more would only wait for its lock
_WAITERS = 128


class Threads:
    """Two pools of threads, which start on demand and end when this object is dropped."""

    def __init__(self) -> None:
        self._writers = ThreadPoolExecutor(_WRITERS, "memspool-write")
        self._waiters = ThreadPoolExecutor(_WAITERS, "memspool-wait")
        self._lock = threading.Lock()
        self._queues: dict[str, deque[tuple[Callable[[], Any], Future[Any]]]] = {}

    async def run(self, call: Callable[[], T]) -> T:
        """Run a call that may wait for a long time."""
        return await asyncio.wrap_future(self._waiters.submit(call))

    def write(self, queue: str, call: Callable[[], T]) -> Coroutine[Any, Any, T]:
        """Queue `call` now, behind the others in `queue`. Cancelling ends only the wait for it."""
        future: Future[T] = Future()
        with self._lock:
            if queue not in self._queues:
                self._writers.submit(self._serve, queue)
            self._queues.setdefault(queue, deque()).append((call, future))

        async def outcome() -> T:
            await finished(future)
            never_awaited.detach()
            return future.result()

        coroutine = outcome()
        never_awaited = weakref.finalize(coroutine, future.add_done_callback, _log_failure)
        return coroutine

    def last_writes(self) -> list[Future[Any]]:
        """Return the last write of each session's queue."""
        with self._lock:
            return [queue[-1][1] for queue in self._queues.values()]

    def shut_down(self) -> None:
        """Wait for every call, and end the threads now. No call can follow."""
        self._writers.shutdown()
        self._waiters.shutdown()

    def _serve(self, name: str) -> None:
        with self._lock:
            queue = self._queues[name]
        while True:
            call, future = queue[0]
            try:
                future.set_result(call())
            except Exception as error:  # noqa: BLE001 - raised where it is awaited
                future.set_exception(error)
            with self._lock:
                queue.popleft()
                if not queue:
                    del self._queues[name]
                    return


async def finished(*futures: Future[Any]) -> None:
    """Wait for futures, without cancelling one or raising its error."""
    for future in futures:
        await asyncio.wrap_future(_sign_of(future))


def _sign_of(future: Future[Any]) -> Future[None]:
    sign: Future[None] = Future()
    sign.set_running_or_notify_cancel()
    future.add_done_callback(lambda _: sign.set_result(None))
    return sign


def _log_failure(future: Future[Any]) -> None:
    if error := future.exception():
        log.warning("A write failed, and nobody was waiting for it: %s", describe(error))
