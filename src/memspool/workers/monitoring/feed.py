"""What feeds Flower: the events of the profile's current Redis, the journal, and the workers."""

import logging
import re
import threading
import time
from functools import partial
from typing import Any

from flower.events import Events
from flower.inspector import Inspector

from memspool.config.profile import Profile
from memspool.config.stack import redis_url
from memspool.errors import describe
from memspool.journal import Database
from memspool.tasks.broker import make_app
from memspool.workers.monitoring import waiting

log = logging.getLogger(__name__)

NO_STACK = "No stack with a Redis is running. Flower will follow the next: `memspool up --detach`"

_NO_REDIS = "The Redis at redis_url fails ({}); start it, or mend the address and password"
_JOURNAL_SECONDS = 2.0
_MOST_TASKS = 10_000


class Feed(Events):  # type: ignore[misc]
    """Flower's own keeps to one broker, but a local stack's Redis has a new socket each time."""

    def __init__(self, flower: Any, profile: Profile, database: Database) -> None:
        super().__init__(
            flower.capp, flower.io_loop, enable_events=False, max_tasks_in_memory=_MOST_TASKS
        )
        self._flower = flower
        self._profile = profile
        self._database = database
        self._said: dict[str, str | None] = {}

    def run(self) -> None:
        threading.Thread(target=self._read_journal, daemon=True).start()
        while True:
            try:
                if url := redis_url(self._profile):
                    self._follow(url)
                else:
                    self._say("broker", NO_STACK)
            except Exception as error:  # noqa: BLE001 - this thread's outer edge
                if self._profile.settings.redis_url:  # a private one goes with its stack
                    self._say("broker", _NO_REDIS.format(type(error.__cause__ or error).__name__))
                    time.sleep(1)
            time.sleep(0.1)

    def on_event(self, event: dict[str, Any]) -> None:
        # The journal knows better what waits: a ring that was lost would stay PENDING for good.
        if event["type"] != "task-sent":
            self.io_loop.add_callback(self._apply, event)

    def _apply(self, event: dict[str, Any]) -> None:
        self.state.event(event)
        if event["type"] == "task-succeeded":
            waiting.drop_if_idle(self.state, event["uuid"])

    def _follow(self, url: str) -> None:
        app = make_app(url, socket_timeout=5, socket_connect_timeout=2, max_retries=0)
        with app, app.connection_for_read() as connection:
            connection.ensure_connection(max_retries=0)
            app.conf.broker_use_ssl = connection.ssl  # for the page of queues
            self.io_loop.add_callback(self._flower.use, app)
            receiver = app.events.Receiver(connection, handlers={"*": self.on_event})
            receiver.connect_max_retries = 0
            for _ in receiver.itercapture():
                self._say("broker", None)
                if redis_url(self._profile) != url:
                    return

    def _read_journal(self) -> None:
        while True:
            try:
                with self._database.read() as tx:
                    jobs = waiting.read(tx)
                self.io_loop.add_callback(partial(waiting.show, self.state, jobs))
                self._say("journal", None)
            except Exception as error:  # noqa: BLE001 - this thread's outer edge
                self._say("journal", f"Waiting jobs are not up to date: {describe(error)}")
            time.sleep(_JOURNAL_SECONDS)

    def _say(self, subject: str, trouble: str | None) -> None:
        """Each change once."""
        if trouble != self._said.get(subject):
            self._said[subject] = trouble
            if trouble:
                log.warning("%s", trouble)
            else:
                log.info("Flower is reading the %s", subject)


class DiscreetInspector(Inspector):  # type: ignore[misc]
    """Celery masks only some of the URLs in what a worker says of itself."""

    def _on_update(self, workername: str, method: str, response: object) -> None:
        super()._on_update(workername, method, _masked(response))


def _masked(value: object) -> object:
    if isinstance(value, dict):
        return {key: _masked(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_masked(each) for each in value]
    return re.sub("://[^/]*@", "://**@", value) if isinstance(value, str) else value
