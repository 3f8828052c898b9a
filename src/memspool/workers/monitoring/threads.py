"""Keeps blocking calls off Flower's event loop."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from memspool.errors import JournalBusy

T = TypeVar("T")

_PLACES = threading.Semaphore(32)


def in_thread(call: Callable[[], T]) -> asyncio.Future[T]:
    """Start a call in a thread, or fail at once if too many are stuck already.

    An executor would queue calls behind a frozen journal, and make the process wait for it at exit.
    """
    result: Future[T] = Future()
    result.set_running_or_notify_cancel()

    def run() -> None:
        try:
            result.set_result(call())
        except Exception as error:  # noqa: BLE001 - raised again where the result is awaited
            result.set_exception(error)
        finally:
            _PLACES.release()

    if _PLACES.acquire(blocking=False):
        threading.Thread(target=run, daemon=True).start()
    else:
        result.set_exception(JournalBusy("too many requests wait for the journal; try again soon"))
    return asyncio.wrap_future(result)
