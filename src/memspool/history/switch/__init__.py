"""Changes the active provider, and replays to it the history that it lacks.

A job names its provider, so what is pending stays with the one that it was meant for.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from memspool.config.profile import Profile
from memspool.config.settings import NO_PROVIDER
from memspool.errors import InvalidInput, SettingsError
from memspool.history.importing.run import Progress, unwatched
from memspool.history.pacing import LOCK_TIMEOUT
from memspool.history.switch.memories import replay_memories
from memspool.history.switch.settings import activate, active_in, profile_with, refuse_if_overridden
from memspool.history.switch.turns import replay_turns
from memspool.ingest import arguments
from memspool.ingest.runtime import Runtime
from memspool.journal import Database, open_journal, replays
from memspool.journal.queue import backlog
from memspool.journal.queue.streams import StreamPolicy
from memspool.journal.records import sessions
from memspool.journal.records.events import Appender
from memspool.journal.search import recall_state
from memspool.providers.contract import Provider
from memspool.providers.outcomes import Misconfigured
from memspool.providers.registry import load_provider, provider_class

_AMOUNTS = ("sessions", "turns", "entries", "facts", "characters")


def switch_provider(
    runtime: Runtime, provider: str, *, replay: bool = False, dry_run: bool = False
) -> dict[str, Any]:
    """Returns `provider`, `former`, `notes` for the user, and what was (or would be) replayed:
    `sessions`, `turns`, `entries`, `facts` and `characters`."""
    try:
        return switch_home(runtime.profile.home, provider, replay=replay, dry_run=dry_run)
    finally:
        runtime.refresh()


def switch_home(
    home: Path, name: str, *, replay: bool, dry_run: bool, progress: Progress = unwatched
) -> dict[str, Any]:
    """This needs nothing of the former provider, whose settings may be past mending."""
    name = arguments.name(name, "the provider").strip().lower()
    if replay and name == NO_PROVIDER:
        raise InvalidInput(f"{NO_PROVIDER} turns memory off, so there is nowhere to replay to")
    provider = None if name == NO_PROVIDER else _usable(home, name)
    refuse_if_overridden(name)
    former, profile = active_in(home), profile_with(home, name)
    counts: Counter[str] = Counter()
    with closing(open_journal(profile, timeout=LOCK_TIMEOUT)) as database:
        notes = others_work(database, profile)  # a journal out of reach stops this, unchanged
        if not dry_run:
            changed = activate(home, name) if former != name else []
            notes = hand_over(home, changed)
        if provider and replay and provider.captures:
            counts = _replay(database, profile, provider, progress, dry_run=dry_run)
        elif replay:
            notes.append(f"Nothing is replayed, as capture is turned off in {name}'s settings.")
    if left := counts["left_behind"]:
        notes.append(f"Uploads and calls of unknown tools are not replayed: {left:,}.")
    if counts.total() and not dry_run:
        with closing(Runtime(home)) as runtime:
            _find_worker(runtime)
    amounts = {amount: int(counts[amount]) for amount in _AMOUNTS}
    return {"provider": name, "former": former, **amounts, "notes": notes}


def hand_over(home: Path, changed: list[Path]) -> list[str]:
    """Once these files name the new provider, end the others' sessions. Returns notes."""
    with closing(Runtime(home)) as runtime:
        profile, name = runtime.profile, runtime.profile.settings.provider
        runtime.outbox.forward()
        with runtime.database.write() as tx:
            replays.expire_sessions_of_others(tx, profile.name, name)
            sessions.close_idle(Appender(tx, profile.name, name))
            if changed:  # what it recalled when it was last active is out of date
                recall_state.invalidate(tx, profile.name, name)
        _find_worker(runtime)
        return [*others_work(runtime.database, profile), *_who_else(profile, changed)]


def others_work(database: Database, profile: Profile) -> list[str]:
    with database.read() as tx:
        pending, dead = backlog.pending(tx, profile.name), backlog.dead(tx, profile.name)
    return [
        f"Still meant for {name}: {pending[name].jobs if name in pending else 0:,} pending and "
        f"{dead.get(name, 0):,} dead. Keep its settings until `memspool flush` has delivered that, "
        f"or drop it with `memspool jobs discard --provider {name} --state pending --state dead`."
        for name in sorted({*pending, *dead} - {profile.settings.provider})
    ]


def _usable(home: Path, name: str) -> Provider:
    provider_class(name)
    profile = profile_with(home, name)
    provider = load_provider(profile, name)
    if not profile.postgres_url:  # in a fleet, the keys are with the workers
        try:
            provider.connect().close()
        except Misconfigured as error:
            raise SettingsError(
                f"{error}. Nothing was changed; `memspool setup {name}` asks for its settings"
            ) from None
    return provider


def _replay(
    database: Database, profile: Profile, provider: Provider, progress: Progress, *, dry_run: bool
) -> Counter[str]:
    journal = database, profile
    counts = replay_memories(*journal, StreamPolicy(provider.one_stream), dry_run=dry_run)
    return counts + replay_turns(*journal, progress, dry_run=dry_run)


def _find_worker(runtime: Runtime) -> None:
    with runtime.database.read() as tx:
        waiting = backlog.any_pending(tx, runtime.profile.name)
    if waiting:
        runtime.find_worker()


def _who_else(profile: Profile, changed: list[Path]) -> Iterator[str]:
    if not changed:
        return
    name = profile.settings.provider
    hermes = profile.files.hermes_provider
    if profile.home / ".env" in changed:
        yield "Restart running agents: one that has loaded .env keeps the former provider."
    elif hermes == "memspool":
        yield f"A running Hermes writes to {name} from now on. Restart it to change its tools."
    if hermes not in ("memspool", "", name):
        yield f"Hermes itself keeps using {hermes[:40]} until you run `memspool hermes install`."
    if profile.postgres_url:
        yield f"Switch this profile's other homes too, and give its workers {name}'s settings."
