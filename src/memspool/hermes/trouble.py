"""Finds the problems that a chat should be told about, and tells each once while it lasts."""

import shlex
import sys
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from memspool.client.status import old_after
from memspool.config.profile import hermes_name
from memspool.config.sources import HomeFiles
from memspool.errors import SettingsError
from memspool.history.importing.memory_files import read_errors
from memspool.ingest.runtime import Runtime
from memspool.journal.queue import backlog

_MOST_LISTENERS = 10_000


@dataclass(frozen=True)
class Trouble:
    """A problem to report in the chat."""

    what: str
    cause: str = ""
    """May name files and addresses, so it is for the machine's owner alone."""

    def notice(self, home: Path, *, with_cause: bool) -> str:
        """Word the problem for the user, with the command that shows more."""
        cause = f" ({self.cause})" if with_cause and self.cause else ""
        return f"Memspool: {self.what}{cause}. Run `{_status_command(home)}`."


def _status_command(home: Path) -> str:
    with suppress(SettingsError):  # which may be the very trouble that is being told
        if HomeFiles.read(home).section("plugins").values.get("isolation") == "host":
            # Hermes then gives a plugin no command of its own.
            return shlex.join(["memspool", "status", "--home", str(home)])
    profile = f" -p {name}" if (name := hermes_name(home)) else ""
    return f"hermes{profile} memspool status"


def current(runtime: Runtime) -> list[Trouble]:
    """Return the problems that the journal and the settings have now."""
    if problem := runtime.outbox.problem:
        return [Trouble("the journal takes no writes, so they are kept in a spool", problem)]
    with runtime.database.short_timeouts(), runtime.database.read() as tx:
        found = backlog.trouble(tx, runtime.profile.name, runtime.profile.settings.provider)
    troubles = []
    if runtime.settings_problem:
        troubles.append(Trouble("a change to the settings was ignored", runtime.settings_problem))
    if errors := read_errors(runtime.profile.home):
        cause = "; ".join(map(str, errors))
        troubles.append(Trouble("a memory file cannot be read, so its edits are ignored", cause))
    if found.held:
        troubles.append(Trouble("memory writes are held, and safe", found.held))
    elif found.oldest and tx.now - found.oldest > old_after(runtime):
        troubles.append(Trouble("memory writes are piling up, and safe"))
    if found.dead:
        troubles.append(Trouble("the provider did not take a memory write"))
    return troubles


def show(callback: Callable[[str], object], notice: str) -> None:
    """Show a notice, on standard error under `hermes -z` and `-Q`, where the agent is silent."""
    if getattr(getattr(callback, "__self__", None), "suppress_status_output", False):
        print(notice, file=sys.__stderr__, flush=True)
    else:
        callback(notice)


class Told:
    """Remembers which problems each chat has been told about."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._heard: OrderedDict[Hashable, set[str]] = OrderedDict()

    def news(self, listener: Hashable, troubles: list[Trouble]) -> list[Trouble]:
        """Return the problems that are new to a listener. One that comes back is new again."""
        with self._lock:
            heard = self._heard.pop(listener, set())
            if troubles:
                self._heard[listener] = {trouble.what for trouble in troubles}
            if len(self._heard) > _MOST_LISTENERS:
                self._heard.popitem(last=False)
        return [trouble for trouble in troubles if trouble.what not in heard]
