"""Indexes for recall what Hermes had stored before Memspool was installed.

What is said under `hermes memory off` is in `state.db` too, and must stay out. Nothing records when
memory was off, but turning it off or on rewrites `config.yaml`. So conversations are indexed only
while that file is as the first install left it.
"""

import shlex
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Any

from memspool.config.editing import write_atomically
from memspool.config.files import read_text
from memspool.config.profile import Profile, state_dir
from memspool.errors import MemspoolError
from memspool.events import Origin
from memspool.history.deleted_sessions import erase_deleted
from memspool.history.importing.files import history_of, import_history
from memspool.history.importing.memory_files import TARGETS, entries_in, path_of
from memspool.history.importing.run import amounts
from memspool.history.pacing import Progress
from memspool.ingest.runtime import Runtime
from memspool.journal.records import memory_files
from memspool.journal.records.events import Appender
from memspool.providers.registry import active_provider


def settings_changed_at(home: Path) -> float:
    """Return when `config.yaml` was last written. Memory has not been turned on or off since."""
    config = home / "config.yaml"
    return config.stat().st_mtime if config.exists() else 0.0


def note_install(home: Path, *, first: bool) -> None:
    """Record the state of the settings, unless an earlier install has."""
    if not _note(home).exists():
        write_atomically(_note(home), str(settings_changed_at(home)) if first else "unknown")


def note_uninstall(home: Path) -> None:
    """If memory has been on all along, let the next install count as the first."""
    if not _may_have_been_off(home):
        _note(home).unlink(missing_ok=True)


def _note(home: Path) -> Path:
    return state_dir(home) / "hermes-installed.txt"


def _may_have_been_off(home: Path) -> bool:
    return read_text(_note(home)) not in ("", str(settings_changed_at(home)))


def index_past(home: Path, progress: Progress) -> list[str]:
    """Index the history from before Memspool for recall. The provider has it, so none is sent.

    A failure is reported among the lines returned, as Hermes works all the same.
    """
    provider = active_provider(Profile.load(home))
    if provider is None or not history_of(home):
        return []
    if not provider.captures:
        return [f"Hermes's past was not indexed, as capture is off in {provider.name}'s settings."]
    command = shlex.join(["memspool", "import", str(home), "--home", str(home)])
    lines: list[str] = []
    counts: Counter[str] = Counter()
    for path in history_of(home):
        if path.name == "state.db" and _may_have_been_off(home):
            lines.append(
                "Conversations that Memspool took no part in were left out, as memory may have "
                f"been off. To recall them all the same, run `{command} --index-only`."
            )
            continue
        try:
            with closing(Runtime(home)) as runtime:
                result = _index(runtime, path, progress)
            problems = [
                "{file}, {place}: {cause}".format(**each) for each in result.pop("problems")
            ]
            counts.update({name: result.get(name, 0) for name in ("turns", "sessions", "entries")})
        except MemspoolError as error:
            problems = [str(error)]
        lines += [f"Not indexed: {p}. `{command} --index-only` tries again." for p in problems[:1]]
    if counts["turns"] or counts["entries"]:
        lines.append(
            f"Indexed {amounts(counts)} for recall, and sent none of it. If {provider.name} lacks "
            f"that history, run `{command}`."
        )
    return lines


def _index(runtime: Runtime, path: Path, progress: Progress) -> dict[str, Any]:
    """Index one file. A memory file is indexed once, and then the plugin follows its changes."""
    target = next((each for each in TARGETS if path_of(runtime, each).name == path.name), None)
    if target is None:
        erase_deleted(runtime)  # which lists the sessions, so that a later deletion is noticed
        return dict(import_history(runtime, path, index_only=True, progress=progress, unasked=True))
    profile = runtime.profile
    with runtime.database.read() as tx:
        if memory_files.last_seen(tx, profile.name, target) is not None:
            return {"problems": []}
    result = import_history(runtime, path, index_only=True)
    with runtime.database.write() as tx:
        appender = Appender(tx, profile.name, profile.settings.provider)
        entries = entries_in(runtime, target)
        memory_files.compare(appender, Origin(session_id="import"), target, entries)
    return dict(result)
