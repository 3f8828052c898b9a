"""The entry point for an agent."""

import os
import time
from typing import Any, Self

from memspool.client import arguments, status
from memspool.client.origin import is_background, origin_here
from memspool.client.runtime import Runtime
from memspool.client.session import Session
from memspool.errors import JournalUnreachable
from memspool.journal import audiences, jobs, providers, sessions
from memspool.journal.events import Appender

HASTEN_SECONDS = 5.0


class Client:
    """One profile's memory. Safe to share between threads, and to use after a fork."""

    def __init__(self, home: str | os.PathLike[str] | None = None) -> None:
        """`home` is a Hermes home: if not given, `HERMES_HOME`, else `~/.hermes`."""
        self._runtime = Runtime(home)

    def session(
        self,
        id: str,
        user_id: str | None = None,
        platform: str = "cli",
        *,
        agent_context: str = "primary",
        title: str | None = None,
        capture: bool | None = None,
    ) -> Session:
        """A conversation, new or resumed. Each `user_id` recalls only its own history.

        Cron and subagent runs, by `platform` or `agent_context`, record nothing unless `capture`.
        """
        self._runtime.refresh()
        origin = origin_here(self._runtime.cleaner, id, user_id, platform, title)
        isolate_users = self._runtime.profile.settings.isolate_users
        origin = audiences.scoped(origin, isolate_users, by_hermes=False)
        if capture is None:
            capture = not is_background(origin, agent_context)
        return Session(self._runtime, origin, capture=capture)

    def tools(self) -> list[dict[str, Any]]:
        """The provider's tools, as OpenAI function schemas: name, description, parameters."""
        self._runtime.refresh()
        provider = self._runtime.provider
        return [tool.schema() for tool in provider.tools] if provider else []

    def flush(self, timeout: float = 30) -> bool:
        """Try waiting and held work now, and wait. True once nothing is pending."""
        return flush(self._runtime, timeout)

    def status(self) -> dict[str, Any]:
        """Counts, workers and problems, as `memspool status --json` prints them."""
        self._runtime.refresh()
        return status.report(self._runtime)

    def close(self) -> None:
        """Release connections. Delivery goes on, and a later call opens them again."""
        self._runtime.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def flush(runtime: Runtime, timeout: float, *, start: bool | None = None) -> bool:
    arguments.seconds(timeout, "timeout")
    runtime.refresh()
    deadline = time.monotonic() + timeout
    while True:
        try:
            outcome = _flush_once(runtime, deadline, start)
        except JournalUnreachable:  # `status` says so
            outcome = None
        if outcome is not None or time.monotonic() >= deadline:
            return bool(outcome)
        time.sleep(max(0, min(deadline - time.monotonic(), 0.2)))


def _flush_once(runtime: Runtime, deadline: float, start: bool | None) -> bool | None:
    """None if it is worth waiting longer."""
    name = runtime.profile.name
    if not runtime.outbox.forward(deadline - time.monotonic()):
        return None
    with runtime.database.write() as tx:
        appender = Appender(tx, name, runtime.profile.settings.provider)
        sessions.close_idle(appender, reopened_too=True)
        providers.hasten(tx, name)
        if not jobs.any_pending(tx, name):
            return True
        if providers.is_paused(tx, name):
            return False
    runtime.find_worker(start=start)
    wait = min(deadline - time.monotonic(), HASTEN_SECONDS)
    return runtime.wait_for(lambda tx: not jobs.any_pending(tx, name), wait) or None
