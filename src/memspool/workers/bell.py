"""A worker's rings to itself, and its record of the tasks that it has in hand."""

import logging
import threading
import time

from memspool.broker import Publisher, Ring

log = logging.getLogger(__name__)

_LOST_AFTER_SECONDS = 2.0
_REST_SECONDS = 0.5


class WorkerBell:
    """Rings go to the worker's own queue, since it rings only what it has room and right to do."""

    def __init__(self, redis_url: str | None, queue: str) -> None:
        self.queue = queue
        self.active_at = time.monotonic()
        self._publisher = Publisher(redis_url)
        self._lock = threading.Lock()
        self._rung_at: dict[Ring, float] = {}
        self._in_hand: set[Ring] = set()
        self._failed_at: float | None = None

    def outstanding(self) -> set[Ring]:
        """Rings on their way, waiting for a slot, or running."""
        with self._lock:
            oldest = time.monotonic() - _LOST_AFTER_SECONDS
            self._rung_at = {ring: at for ring, at in self._rung_at.items() if at > oldest}
            return self._in_hand | self._rung_at.keys()

    @property
    def works(self) -> bool:
        return self._failed_at is None or time.monotonic() - self._failed_at > _REST_SECONDS

    def ring(self, ring: Ring, task_id: str | None = None, retries: int = 0) -> None:
        if not self.works:
            return
        with self._lock:
            self._rung_at[ring] = time.monotonic()
        try:
            self._publisher.send(ring, queue=self.queue, task_id=task_id, retries=retries)
        except Exception as error:  # noqa: BLE001 - the work is in the journal, for a later sweep
            if self._failed_at is None:
                log.warning("The broker is out of reach (%s)", type(error).__name__)
            self._failed_at = time.monotonic()
        else:
            self._failed_at = None

    def received(self, ring: Ring) -> None:
        with self._lock:
            self._rung_at.pop(ring, None)
            self._in_hand.add(ring)

    def finished(self, ring: Ring) -> None:
        with self._lock:
            self._in_hand.discard(ring)
            self.active_at = time.monotonic()

    def reconnected(self) -> None:
        """Celery may have dropped tasks with its connection. To ring one twice does no harm."""
        with self._lock:
            self._in_hand.clear()
            self._rung_at.clear()
