"""`Client`: the entry point for an agent."""

import io
import logging
import os
import time
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, BinaryIO, Literal, Self

from memspool.client import history_tools, listings, status
from memspool.client.index import wait_until_indexed
from memspool.client.receipt import Receipt
from memspool.client.session import Session
from memspool.config.keywords import Keywords
from memspool.errors import InvalidInput, JournalUnreachable, SettingsError
from memspool.ingest import arguments, inbox
from memspool.ingest.arguments import is_background, origin_here
from memspool.ingest.runtime import Runtime
from memspool.journal.queue import backlog, providers
from memspool.journal.records import audiences, sessions
from memspool.journal.records import inbox as inbox_table
from memspool.journal.records.events import Appender
from memspool.results import (
    ExportReport,
    ForgetReport,
    ImportReport,
    PruneReport,
    SessionSummary,
    Status,
    StoredMemory,
    SwitchReport,
    ToolSchema,
)

log = logging.getLogger(__name__)

AgentContext = Literal["primary", "subagent", "cron", "flush"]
File = str | os.PathLike[str] | BinaryIO

RETRY_NOW_SECONDS = 5.0


class Client:
    """One profile's memory. Safe to share between threads, and to use after a fork.

    A call on history does what the command of that name does, without asking, and returns a report.
    """

    def __init__(
        self,
        home: str | os.PathLike[str] | None = None,
        *,
        provider_settings: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        """Open a home: `home` if it is given, else `HERMES_HOME`, else `~/.hermes`.

        Any setting may be given by keyword, and the provider's own in `provider_settings`. Both
        override the home's files and the environment. A wrong one raises `SettingsError`.
        """
        given = settings or provider_settings is not None
        keywords = Keywords.given(settings, provider_settings) if given else None
        self._runtime = Runtime(home, keywords)

    @classmethod
    def _on(cls, runtime: Runtime) -> Self:
        """Make a client on a runtime that is already open."""
        client = cls.__new__(cls)
        client._runtime = runtime
        return client

    def session(
        self,
        id: str,
        user_id: str | None = None,
        platform: str = "cli",
        *,
        agent_context: AgentContext = "primary",
        title: str | None = None,
        capture: bool | None = None,
    ) -> Session:
        """Start or resume a conversation. Each `user_id` recalls only its own history.

        Cron and subagent runs, by `platform` or `agent_context`, record nothing unless `capture`.
        """
        self._runtime.refresh()
        origin = origin_here(self._runtime.cleaner, id, user_id, platform, title)
        isolate_users = self._runtime.profile.settings.isolate_users
        origin = audiences.scoped(origin, isolate_users, by_hermes=False)
        if capture is None:
            capture = not is_background(origin, agent_context)
        return Session(self._runtime, origin, capture=capture)

    def tools(self, history: bool = False) -> list[ToolSchema]:
        """List the provider's tools, as OpenAI function schemas.

        `history` adds `memspool_search` and `memspool_forget`, for the history of a session's user.
        """
        self._runtime.refresh()
        provider = self._runtime.provider
        schemas = [tool.schema() for tool in provider.tools] if provider else []
        return schemas + history_tools.schemas() if history else schemas

    def flush(self, timeout: float = 30, index: bool = False) -> bool:
        """Try waiting and held work now, and wait. Return True once nothing is pending.

        With `index`, also wait until all is indexed, and raise if the model cannot be loaded.
        """
        return flush(self._runtime, timeout, index=index)

    def receipt(self, id: str) -> Receipt:
        """Return the receipt of an earlier write, whose state is "unknown" if there is none."""
        return Receipt(arguments.name(id, "id"), self._runtime)

    def status(self) -> Status:
        """Report counts, workers and problems, as `memspool status --json` prints them."""
        self._runtime.refresh()
        return status.report(self._runtime)

    def sessions(self, user_id: str | None = None) -> list[SessionSummary]:
        """List a user's conversations, the latest first. None is the profile's owner."""
        return listings.sessions(self._runtime, user_id)

    def memories(self, user_id: str | None = None) -> list[StoredMemory]:
        """List a user's mirrored entries, then the provider's other memories if it can list them.

        It waits up to `tool_wait` for the provider's list. If that is not whole, it logs a warning.
        """
        found, gap = listings.memories(self._runtime, user_id)
        if gap:
            log.warning("%s", gap)
        return found

    def import_history(
        self,
        source: File,
        *,
        dry_run: bool = False,
        index_only: bool = False,
        user_id: str | None = None,
    ) -> ImportReport:
        """Add past conversations and memories, each once. A broken line is in `problems`."""
        from memspool.history.importing.files import import_history

        return import_history(
            self._runtime,
            _file(source, "read"),
            dry_run=dry_run,
            index_only=index_only,
            user_id=user_id,
        )

    def export_history(self, destination: File, user_id: str | None = None) -> ExportReport:
        """Write the whole history, or one user's, as JSON Lines, which `import_history` reads."""
        from memspool.history.export import export_history

        return export_history(self._runtime, _file(destination, "write"), user_id=user_id)

    def switch(self, provider: str, *, replay: bool = False, dry_run: bool = False) -> SwitchReport:
        """Change the provider. With `replay`, it is sent the history that it lacks."""
        from memspool.history.switch import switch_provider

        files = self._runtime.profile.files
        if "provider" in files.keywords.settings or files.outer != files.home:
            raise SettingsError(
                "a switch changes the home's files, but this profile is set by keywords; "
                "give Client another provider instead"
            )
        return switch_provider(self._runtime, provider, replay=replay, dry_run=dry_run)

    def forget(
        self,
        *,
        session: str | None = None,
        user: str | None = None,
        match: str | None = None,
        dry_run: bool = False,
    ) -> ForgetReport:
        """Erase one session, one user, or all that has a text, here and at the providers."""
        from memspool.history.forget import forget

        return forget(self._runtime, session=session, user=user, match=match, dry_run=dry_run)

    def prune(self, older_than: str | float | timedelta, *, dry_run: bool = False) -> PruneReport:
        """Drop delivered history that is older than "90d", a `timedelta`, or so many seconds."""
        from memspool.history.prune import prune

        return prune(self._runtime, older_than, dry_run=dry_run)

    def close(self) -> None:
        """Release connections. Delivery goes on, and a later call opens them again."""
        self._runtime.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def flush(
    runtime: Runtime, timeout: float, *, start: bool | None = None, index: bool = False
) -> bool:
    """Do `Client.flush`. `start` overrides the setting `autostart`."""
    arguments.seconds(timeout, "timeout")
    runtime.refresh()
    runtime.replace_other_stack()
    deadline = time.monotonic() + timeout
    while True:
        try:
            outcome = _flush_once(runtime, deadline, start)
            if index and outcome is not None:
                outcome = wait_until_indexed(runtime, deadline, start) and outcome
        except JournalUnreachable:  # `status` says so
            outcome = None
        if outcome is not None or time.monotonic() >= deadline:
            return bool(outcome)
        time.sleep(max(0, min(deadline - time.monotonic(), 0.2)))


def _flush_once(runtime: Runtime, deadline: float, start: bool | None) -> bool | None:
    """Try for a few seconds. Return None if it is worth waiting longer."""
    name = runtime.profile.name
    if not runtime.outbox.forward(deadline - time.monotonic()):
        return None
    with runtime.database.write(lock="none") as tx:
        inbox_table.retry_held(tx, name)
    inbox.apply_some(runtime.database, name)  # the rest of a backlog is left to the workers
    with runtime.database.write() as tx:
        appender = Appender(tx, name, runtime.profile.settings.provider)
        sessions.close_idle(appender, reopened_too=True)
        providers.retry_now(tx, name)
        if not backlog.any_pending(tx, name):
            return True
        if providers.is_paused(tx, name):
            return False
    runtime.find_worker(start=start)
    wait = min(deadline - time.monotonic(), RETRY_NOW_SECONDS)
    return runtime.wait_for(lambda tx: not backlog.any_pending(tx, name), wait) or None


def _file(given: File, method: str) -> File:
    is_binary = hasattr(given, method) and not isinstance(given, io.TextIOBase)
    if not (is_binary or (isinstance(given, str | os.PathLike) and given)):
        raise InvalidInput(f"give a path, or a file that is open to {method} in binary mode")
    return given
