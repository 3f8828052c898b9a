"""Makes what a profile said before Memspool recallable. Its provider has that already."""

from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Any

from memspool.config.profile import Profile
from memspool.errors import MemspoolError
from memspool.events import Origin
from memspool.history.importing import history_of, import_history
from memspool.history.run import Progress, amounts
from memspool.history.sources.memory_files import TARGETS, entries_in, path_of
from memspool.ingest.runtime import Runtime
from memspool.journal.records import memory_files
from memspool.journal.records.events import Appender
from memspool.providers.registry import active_provider


def index_past(home: Path, progress: Progress) -> list[str]:
    """Returns lines for the user. A failure is one of them, as Hermes works all the same."""
    provider = active_provider(Profile.load(home))
    if provider is None or not history_of(home):
        return []
    if not provider.captures:
        return [f"Hermes's past was not indexed, as capture is off in {provider.name}'s settings."]
    command = f"memspool import {home} --home {home}"
    lines: list[str] = []
    counts: Counter[str] = Counter()
    for path in history_of(home):
        try:
            with closing(Runtime(home)) as runtime:
                result = _index(runtime, path, progress)
            problems = [
                "{file}, {place}: {cause}".format(**each) for each in result.pop("problems")
            ]
            counts.update(result)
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
    """A memory file is indexed once. From then on the plugin follows its changes."""
    target = next((each for each in TARGETS if path_of(runtime, each).name == path.name), None)
    if target is None:
        return import_history(runtime, path, index_only=True, progress=progress, unasked=True)
    profile = runtime.profile
    with runtime.database.read() as tx:
        if memory_files.last_seen(tx, profile.name, target) is not None:
            return {"problems": []}
    result = import_history(runtime, path, index_only=True)
    with runtime.database.write() as tx:
        appender = Appender(tx, profile.name, profile.settings.provider)
        memory_files.compare(
            appender, Origin(session_id="import"), target, entries_in(runtime, target)
        )
    return result
