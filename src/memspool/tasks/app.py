"""The worker's Celery app. Results and exceptions show in Flower, so they hold no text."""

import logging
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from celery.exceptions import Retry

from memspool.errors import JournalBusy, JournalUnreachable, describe
from memspool.events import Kind
from memspool.tasks import delivery, reads
from memspool.tasks.broker import Ring, make_app
from memspool.tasks.context import Site
from memspool.tasks.delivery import Report

log = logging.getLogger(__name__)


class Failed(Exception):
    """Why a task ends in RETRY or FAILURE."""


class Again(Retry):  # type: ignore[misc]
    """It publishes nothing. The journal has the due time, and a sweeper sends the task again."""

    def __repr__(self) -> str:
        return str(self.exc)  # what Flower shows as the cause


class Bell(Protocol):
    def ring(self, ring: Ring) -> None: ...

    def finished(self, ring: Ring, fault: str | None = None) -> None: ...


@dataclass(frozen=True)
class Tasks:
    sites: Mapping[str, Site]
    bell: Bell
    stopping: threading.Event

    def build_app(self, redis_url: str | None) -> Any:
        app = make_app(redis_url, socket_timeout=5, socket_connect_timeout=2)
        app.conf.update(
            broker_connection_max_retries=None,
            broker_connection_retry_on_startup=True,
            # Any limit would let writes that wait for a slot keep tools and recall out.
            worker_prefetch_multiplier=0,
            worker_send_task_events=redis_url is not None,
            worker_enable_remote_control=redis_url is not None,
        )
        for kind in Kind:
            self._register(app, kind)
        return app

    def _register(self, app: Any, kind: Kind) -> None:
        def task(task: Any, **ids: Any) -> dict[str, int]:
            return self._run(Ring(kind, **ids), task.request.id)

        app.task(task, name=kind.task, bind=True, shared=False, throws=(Failed,))

    def _run(self, ring: Ring, task_id: str) -> dict[str, int]:
        fault = None
        try:
            report = self._work(ring, task_id)
        except Exception as error:  # noqa: BLE001 - the outer edge; the sweeper rings it again
            report = Report(error=describe(error))
            if not isinstance(error, JournalBusy | JournalUnreachable):  # those have waited already
                fault = f"{ring.kind.task} failed: {report.error}"
            fields = {"profile": ring.profile, "provider": ring.provider}
            log.error("%s failed: %s", ring.kind.task, report.error, extra=fields)
        finally:
            self.bell.finished(ring, fault)
        if report.more:
            self.bell.ring(Ring.for_stream(ring.route, ring.profile, report.more))
        if report.retry_in is not None:
            raise Again(exc=Failed(report.error), when=round(report.retry_in, 1))
        if report.error:
            raise Failed(report.error)
        return {"delivered": report.delivered}

    def _work(self, ring: Ring, task_id: str) -> Report:
        site = self.sites[ring.route]
        try:
            site.refresh()
            if not site.serves(ring.provider):
                return Report()  # its owner's sweeper finds it
        except Exception as error:
            if ring.stream is None:
                raise
            return delivery.hold_after_crash(site, ring.stream, None, task_id, error)
        if ring.stream is not None:
            return delivery.deliver(site, ring.stream, ring.kind, task_id, self.stopping)
        return Report(error=reads.answer(site, ring.request or 0))
