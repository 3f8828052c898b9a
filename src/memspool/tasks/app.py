"""Defines the worker's Celery tasks. Results and exceptions show in Flower, so have no text."""

import logging
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from celery.exceptions import Retry

from memspool.broker import Notification, make_app
from memspool.errors import JournalBusy, JournalUnreachable, describe
from memspool.events import Kind
from memspool.ingest import inbox
from memspool.tasks import delivery, reads
from memspool.tasks.context import ProfileContext
from memspool.tasks.delivery import Report

log = logging.getLogger(__name__)

_JOBS_NAMED = 50


class Failed(Exception):
    """Says why a task ends in RETRY or FAILURE."""


class Again(Retry):  # type: ignore[misc]
    """Ends a task in RETRY and publishes nothing. A scheduler sends it again when it is due."""

    def __repr__(self) -> str:
        return str(self.exc)  # what Flower shows as the cause


class Dispatcher(Protocol):
    """What tasks need of the worker: to send a notification, and to report one as handled."""

    def notify(self, notification: Notification) -> None: ...

    def finished(self, notification: Notification, fault: str | None = None) -> None: ...


@dataclass(frozen=True)
class Tasks:
    """One task for each kind of event, for the profiles in `contexts`, keyed by route."""

    contexts: Mapping[str, ProfileContext]
    dispatcher: Dispatcher
    stopping: threading.Event

    def build_app(self, redis_url: str | None) -> Any:
        """Create the Celery app with these tasks."""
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
        def task(task: Any, **ids: Any) -> dict[str, object]:
            return self._run(Notification(kind, **ids), task.request.id)

        app.task(task, name=kind.task, bind=True, shared=False, throws=(Failed,))

    def _run(self, notification: Notification, task_id: str) -> dict[str, object]:
        fault = None
        try:
            report = self._work(notification, task_id)
        except Exception as error:  # noqa: BLE001 - the outer edge; the scheduler sends it again
            report = Report(error=describe(error))
            if not isinstance(error, JournalBusy | JournalUnreachable):  # those have waited already
                fault = f"{notification.kind.task} failed: {report.error}"
            fields = {"profile": notification.profile, "provider": notification.provider}
            log.error("%s failed: %s", notification.kind.task, report.error, extra=fields)
        finally:
            self.dispatcher.finished(notification, fault)
        for stream in report.more:
            if not (notification.slot and stream.kind is notification.kind):  # a slot will take it
                route, profile = notification.route, notification.profile
                self.dispatcher.notify(Notification.for_stream(route, profile, stream))
        if notification.slot and report.out_of_time and not self.stopping.is_set():
            self.dispatcher.notify(notification)
        if report.error:
            failed = Failed(
                f"job {report.failed_job}: {report.error}" if report.failed_job else report.error
            )
            raise (
                failed
                if report.retry_in is None
                else Again(exc=failed, when=round(report.retry_in, 1))
            )
        return {"delivered": report.delivered, "jobs": report.jobs[:_JOBS_NAMED]}

    def _work(self, notification: Notification, task_id: str) -> Report:
        context = self.contexts[notification.route]
        try:
            context.refresh()
            if not context.serves(notification.provider):
                return Report()  # its owner's scheduler finds it
        except Exception as error:
            if notification.stream is None:
                raise
            return delivery.hold_after_crash(context, notification.stream, None, task_id, error)
        if notification.stream is not None:
            return delivery.deliver(
                context, notification.stream, notification.kind, task_id, self.stopping
            )
        if notification.request is not None:
            return Report(error=reads.answer(context, notification.request))
        return self._deliver_due(context, notification, task_id)

    def _deliver_due(
        self, context: ProfileContext, notification: Notification, task_id: str
    ) -> Report:
        """Fill one of a scheduler's slots, or see to the write of which an agent has told."""
        kind, from_agent = notification.kind, notification.slot is None
        woken = inbox.apply_some(context.database, context.name).woken if from_agent else []
        report = delivery.deliver_due(
            context, notification.provider, kind, task_id, self.stopping, several=not from_agent
        )
        # As when `end` has brought turns. In a backlog, the scheduler sees to those.
        report.more += [stream for stream in woken[:1] if stream.kind is not kind]
        return report
