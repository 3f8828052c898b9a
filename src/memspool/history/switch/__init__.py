"""Changes the active provider, and replays to it the history that it lacks.

A job names its provider, so what is pending stays with the one that it was meant for.
"""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from sqlalchemy import update

from memspool.config.editing import restored_on_error, update_env, update_yaml
from memspool.config.keywords import outer_home
from memspool.config.profile import Profile, load_profile, state_dir
from memspool.config.record import Record
from memspool.config.settings import NO_PROVIDER, PREFIX
from memspool.config.sources import environment
from memspool.errors import InvalidInput, SettingsError
from memspool.history.deleted_sessions import erase_deleted
from memspool.history.pacing import LOCK_TIMEOUT, Progress, unwatched
from memspool.history.switch.replay import Replay
from memspool.ingest import arguments
from memspool.ingest.inbox import catch_up
from memspool.ingest.runtime import Runtime
from memspool.journal import Database, open_journal
from memspool.journal.queue import backlog
from memspool.journal.queue.streams import StreamPolicy
from memspool.journal.records import copies, sessions
from memspool.journal.records.events import Appender
from memspool.journal.schema import SESSIONS
from memspool.journal.search import recall_state
from memspool.providers.contract import Provider
from memspool.providers.outcomes import Misconfigured
from memspool.providers.registry import load_provider, provider_class
from memspool.results import SwitchReport

_VARIABLE = f"{PREFIX}PROVIDER"


def switch_provider(
    runtime: Runtime, provider: str, *, replay: bool = False, dry_run: bool = False
) -> SwitchReport:
    """Switch the provider of a running client, which then reads its settings again."""
    try:
        return switch_home(runtime.profile.home, provider, replay=replay, dry_run=dry_run)
    finally:
        runtime.refresh()


def switch_home(
    home: Path, name: str, *, replay: bool, dry_run: bool, progress: Progress = unwatched
) -> SwitchReport:
    """Switch a home's provider. This needs nothing of the former one, which may be broken."""
    if outer_home(home) != home:
        raise SettingsError(
            "this profile is set by keywords, which a switch cannot change; "
            "give Client another provider"
        )
    name = arguments.name(name, "the provider").strip().lower()
    if replay and name == NO_PROVIDER:
        raise InvalidInput(f"{NO_PROVIDER} turns memory off, so there is nowhere to replay to")
    provider = None if name == NO_PROVIDER else _usable(home, name)
    _refuse_if_overridden(name)
    former, profile = active_in(home), load_profile(home, provider=name)
    with closing(open_journal(profile, timeout=LOCK_TIMEOUT)) as database:
        catch_up(database, profile.name)
        notes = _work_for_others(database, profile)  # a journal out of reach stops this, unchanged
        if not dry_run:
            changed = activate(home, name) if former != name else []
            notes = hand_over(home, changed)
            if replay:
                with closing(Runtime(home)) as runtime:
                    erase_deleted(runtime)
        history = Replay(database, profile, dry_run)
        if provider and replay and provider.captures:
            history.memories(StreamPolicy(provider.one_stream))
            history.turns(progress)
        elif replay:
            notes.append(f"Nothing is replayed, as capture is turned off in {name}'s settings.")
    counts = history.counts
    if left := counts["left_behind"]:
        notes.append(f"Uploads and calls of unknown tools are not replayed: {left:,}.")
    if counts.total() and not dry_run:
        with closing(Runtime(home)) as runtime:
            _find_worker(runtime)
    return {
        "provider": name,
        "former": former,
        "sessions": counts["sessions"],
        "turns": counts["turns"],
        "entries": counts["entries"],
        "facts": counts["facts"],
        "characters": counts["characters"],
        "notes": notes,
    }


def active_in(home: Path) -> str | None:
    """Return the provider, or None if the files are incomplete or name one that Memspool lacks."""
    try:
        profile = load_profile(home)
    except SettingsError:
        load_profile(home, provider=NO_PROVIDER)  # any other mistake is raised again
        return None
    return None if profile.incomplete else profile.settings.provider


def activate(home: Path, name: str) -> list[Path]:
    """Make a home's files name the provider, and return those that changed."""
    _refuse_if_overridden(name)
    config, dotenv = home / "config.yaml", home / ".env"
    record = Record(state_dir(home))
    with restored_on_error([config, dotenv, record.path]):
        changed = update_yaml(config, {"memory.memspool.provider": name})
        record.confirm_provider()
        if incomplete := load_profile(home, provider=name).incomplete:  # more settings were lost
            raise incomplete
        if active_in(home) != name:
            changed += update_env(dotenv, {_VARIABLE: name})
    return changed


def hand_over(home: Path, changed: list[Path]) -> list[str]:
    """End other providers' sessions once these files name the new one, and return notes."""
    with closing(Runtime(home)) as runtime:
        profile, name = runtime.profile, runtime.profile.settings.provider
        runtime.outbox.forward()
        runtime.catch_up()
        still_open = update(SESSIONS).where(SESSIONS.c.close_at.is_not(None))
        of_others = still_open.filter_by(profile=profile.name).where(SESSIONS.c.provider != name)
        with runtime.database.write() as tx:
            tx.execute(of_others.values(close_at=tx.now))
            sessions.close_idle(Appender(tx, profile.name, name))
            if changed:  # what it recalled when it was last active is out of date
                recall_state.invalidate(tx, profile.name, name)
                copies.drop_all(tx, profile.name)
        _find_worker(runtime)
        return [*_work_for_others(runtime.database, profile), *_restart_notes(profile, changed)]


def _work_for_others(database: Database, profile: Profile) -> list[str]:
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
    profile = load_profile(home, provider=name)
    provider = load_provider(profile, name)
    if not profile.postgres_url:  # in a fleet, the keys are with the workers
        try:
            provider.connect().close()
        except Misconfigured as error:
            raise SettingsError(
                f"{error}. Nothing was changed; `memspool setup {name}` asks for its settings"
            ) from None
    return provider


def _refuse_if_overridden(name: str) -> None:
    chosen = str(environment(PREFIX).values.get("provider", "")).strip().lower()
    if chosen not in ("", name):
        raise SettingsError(
            f"{_VARIABLE} in the environment keeps {chosen[:40]} active; unset it, for agents too. "
            "If Hermes took it from .env, run `memspool` and not `hermes memspool`"
        )


def _find_worker(runtime: Runtime) -> None:
    with runtime.database.read() as tx:
        waiting = backlog.any_pending(tx, runtime.profile.name)
    if waiting:
        runtime.find_worker()


def _restart_notes(profile: Profile, changed: list[Path]) -> Iterator[str]:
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
