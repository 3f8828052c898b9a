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

_WRITERS = 4  # the journal takes one write at a time, so more would only wait for its lock
_WAITERS = 128


class Threads:
    """Each starts when it is first needed, and ends when nothing refers to this any more."""

    def __init__(self) -> None:
        self._writers = ThreadPoolExecutor(_WRITERS, "memspool-write")
        self._waiters = ThreadPoolExecutor(_WAITERS, "memspool-wait")
        self._lock = threading.Lock()
        self._lines: dict[str, deque[tuple[Callable[[], Any], Future[Any]]]] = {}

    async def run(self, call: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._waiters.submit(call))

    def write(self, line: str, call: Callable[[], T]) -> Coroutine[Any, Any, T]:
        """Queue `call` now, behind the others in `line`. Cancelling ends only the wait for it."""
        future: Future[T] = Future()
        with self._lock:
            if line not in self._lines:
                self._writers.submit(self._serve, line)
            self._lines.setdefault(line, deque()).append((call, future))

        async def outcome() -> T:
            await finished(future)
            unheard.detach()
            return future.result()

        coroutine = outcome()
        unheard = weakref.finalize(coroutine, future.add_done_callback, _log_failure)
        return coroutine

    def last_writes(self) -> list[Future[Any]]:
        """The last write that is queued in each line."""
        with self._lock:
            return [line[-1][1] for line in self._lines.values()]

    def _serve(self, name: str) -> None:
        with self._lock:
            line = self._lines[name]
        while True:
            call, future = line[0]
            try:
                future.set_result(call())
            except Exception as error:  # noqa: BLE001 - raised where it is awaited
                future.set_exception(error)
            with self._lock:
                line.popleft()
                if not line:
                    del self._lines[name]
                    return


async def finished(*futures: Future[Any]) -> None:
    """Wait for them, without cancelling one or raising its error."""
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
