"""Puts Memspool between Hermes and its provider, and takes it out again.

The functions that change something return what they did, as lines for the user.
"""

import json
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from memspool.client.client import flush
from memspool.client.hermes_plugin import plugin_folder
from memspool.config.editing import edited_yaml, update_yaml, write_atomically
from memspool.config.files import as_mapping, read_bytes, read_json
from memspool.config.profile import Profile, load_profile, state_dir
from memspool.config.record import Record
from memspool.config.settings import (
    BUILT_IN_PROVIDERS,
    DEFAULT_PROVIDER,
    NO_PROVIDER,
    load_settings,
    provider_names,
)
from memspool.config.sources import HomeFiles
from memspool.errors import MemspoolError, SettingsError
from memspool.hermes import ownership, past, shim_files
from memspool.hermes.past import index_past
from memspool.hermes.takeover import take_over, unused_answer
from memspool.history.importing.memory_files import TARGETS, entries_in
from memspool.history.masked import MaskedTexts
from memspool.history.pacing import Progress, unwatched
from memspool.ingest import launcher
from memspool.ingest.runtime import Runtime
from memspool.journal.queue import backlog, job_search
from memspool.journal.queue.jobs import State
from memspool.journal.records import memory_files, sessions
from memspool.providers.registry import active_provider, record_settings

_NAME = "memspool"
_ACTIVE, _BEHIND = "memory.provider", "memory.memspool.provider"
_NO_PLUGIN = ("", "none", "default", "builtin", "built-in")
_RECORD = "before.json"


def install(home: Path, progress: Progress = unwatched) -> list[str]:
    """Make Memspool Hermes's provider. Change nothing if it cannot use the present settings."""
    try:
        return _install(home, progress)
    finally:
        ownership.hand_over(home)


def _install(home: Path, progress: Progress) -> list[str]:
    if not home.is_dir():
        raise SettingsError(f"{home} is no Hermes home; run Hermes once, or pass --home")
    config, before = home / "config.yaml", _settings(home)
    if incomplete := load_profile(home, provider=NO_PROVIDER).incomplete:
        raise incomplete
    active = _name(before[_ACTIVE])
    changes: dict[str, str] = {} if _exactly_active(home) else {_ACTIVE: _NAME}
    # With the shim there, the provider behind Memspool is an earlier install's, and out of date.
    if active not in (_NAME, *_NO_PLUGIN) and (not before[_BEHIND] or plugin_folder(home).exists()):
        if active not in provider_names():
            raise SettingsError(
                f"Hermes uses {active[:40]!r} in {config}, and Memspool has no adapter for that; "
                f"it has {', '.join(provider_names())}. Nothing was changed"
            )
        changes = {_BEHIND: active, **changes}
    edited = as_mapping(yaml.safe_load(edited_yaml(config, changes)), str(config))
    files = replace(HomeFiles.read(home), config=edited)
    profile = Profile(files, load_settings(files))
    name = profile.settings.provider
    active_provider(profile)  # raises if its settings are wrong

    if changes and profile.has_journal:
        _skip_changes_meanwhile(home)

    is_first = not plugin_folder(home).exists()
    lines = [f"Wrote the plugin to {plugin_folder(home)}."] if shim_files.write(home) else []
    if changes:
        record = plugin_folder(home) / _RECORD
        back_from_off = active in _NO_PLUGIN and record.exists()
        if active != _NAME and not back_from_off:
            write_atomically(record, json.dumps({"before": before, "provider": name}, default=str))
        update_yaml(config, changes)
        lines += [_changed(config, key, before[key], value) for key, value in changes.items()]
    record_settings(home)
    past.note_install(home, first=is_first)
    if not lines:
        already = f"Memspool is installed in {home} already, in front of {name}."
        return [already, *take_over(home), *index_past(home, progress)]
    launcher.stop(home)  # it may be an earlier release's
    return [
        *lines,
        *take_over(home),
        *index_past(home, progress),
        *unused_answer(profile),
        f"From its next start, Hermes uses {name} through Memspool.",
        "A turn searches a copy of the provider's memories, or waits briefly for its recall. To "
        "wait for every answer, as stock Hermes does, set memory.memspool.recall_wait to 7.",
    ]


def uninstall(home: Path, timeout: float, *, force: bool) -> list[str]:
    """Deliver what is pending, then give Hermes its provider back and remove the plugin."""
    config, now = home / "config.yaml", _settings(home)
    if _name(now[_ACTIVE]) != _NAME and not plugin_folder(home).exists():
        return [f"Memspool is not installed in {home}."]
    try:
        # An install that was cut short may have left rows that both would send.
        lines = [*take_over(home), *_drain(home, timeout)]
    except MemspoolError as error:
        if not force:
            raise MemspoolError(
                f"{error}. Memspool is still installed in {home}; --force removes it anyway"
            ) from None
        lines = [f"Left in the journal for `memspool flush`: {error}."]
    changes = _restored(home, now)
    past.note_uninstall(home)
    update_yaml(config, changes)
    if changes:
        Record(state_dir(home)).confirm_provider()
    lines += [_changed(config, key, now[key], value) for key, value in changes.items()]
    if shim_files.remove(home):
        lines.append(f"Removed the plugin from {plugin_folder(home)}.")
    launcher.stop(home)  # stock Hermes may need a store that the worker has open
    behind = _name(now[_BEHIND]) or DEFAULT_PROVIDER
    if _ACTIVE in changes and _name(changes[_ACTIVE]) != behind and behind in BUILT_IN_PROVIDERS:
        lines.append(
            f"What Memspool wrote is in {behind}. To go on using that, "
            f"run `hermes config set memory.provider {behind}`."
        )
    return [*lines, f"Restart Hermes if it is running. The journal stays in {state_dir(home)}."]


def is_chosen(home: Path) -> bool:
    """Return whether Hermes is set to use Memspool in this home."""
    return HomeFiles.read(home).hermes_provider == _NAME


def plugin_fault(home: Path) -> str | None:
    """Say what `install` would fix in a home that has chosen Memspool, if anything."""
    if not (plugin_folder(home) / "__init__.py").exists():
        return "it lacks the plugin, as a clone does, so Hermes runs without a memory provider"
    if not _exactly_active(home):
        return f"Hermes finds it only as `{_ACTIVE}: {_NAME}`, in lower case"
    if shim_files.is_outdated(home):
        return "its plugin is not that of this release"
    return None


def _exactly_active(home: Path) -> bool:
    """Return whether Memspool is chosen in lower case, the only spelling that Hermes finds."""
    match yaml.safe_load(read_bytes(home / "config.yaml")):
        case {"memory": {"provider": "memspool"}}:
            return True
    return False


def _skip_changes_meanwhile(home: Path) -> None:
    """Keep memory entries written with memory off, or under stock Hermes, from being sent."""
    with closing(Runtime(home)) as runtime, runtime.database.write() as tx:
        for target in TARGETS:
            seen = MaskedTexts(memory_files.last_seen(tx, runtime.profile.name, target) or ())
            entries = [seen.form_of(text) for text in entries_in(runtime, target)]
            memory_files.skip_to(tx, runtime.profile.name, target, entries)


def _drain(home: Path, timeout: float) -> list[str]:
    if not Profile.load(home).has_journal:
        return []
    with closing(Runtime(home)) as runtime:
        runtime.outbox.forward()  # first, as a turn that still waits would open its session again
        with runtime.appending() as appender:
            sessions.expire_all(appender.tx, appender.profile)
        done = flush(runtime, timeout, start=True)
        with runtime.database.read() as tx:
            counts = backlog.counts(tx, runtime.profile.name)
            failed = job_search.last_failed(tx, runtime.profile.name, State.PENDING)
    if not done:
        cause = f" ({failed.error})" if failed else ""
        raise MemspoolError(f"still pending after {timeout:g} s: {counts[State.PENDING]}{cause}")
    if dead := counts[State.DEAD]:
        return [f"Nothing is pending. Dead letters: {dead}; see `memspool jobs list`."]
    return ["Nothing is pending."]


def _restored(home: Path, now: dict[str, Any]) -> dict[str, Any]:
    """Return the changes that undo the install, keeping any provider chosen since."""
    record = read_json(plugin_folder(home) / _RECORD)
    behind = _name(now[_BEHIND])
    unchanged = record.get("provider") == (behind or DEFAULT_PROVIDER)
    if unchanged:
        wanted = {key: record["before"][key] for key in (_ACTIVE, _BEHIND)}
    elif behind in BUILT_IN_PROVIDERS:
        wanted = {_ACTIVE: behind, _BEHIND: None}
    else:
        wanted = {_ACTIVE: ""}
    if _name(now[_ACTIVE]) != _NAME:  # `hermes memory off`, or another choice, stands
        del wanted[_ACTIVE]
    return {key: value for key, value in wanted.items() if value != now[key]}


def _settings(home: Path) -> dict[str, Any]:
    files = HomeFiles.read(home)
    memory, own = files.section("memory"), files.section("memory", _NAME)
    return {_ACTIVE: memory.values.get("provider"), _BEHIND: own.values.get("provider")}


def _name(value: object) -> str:
    return str(value or "").strip().lower()


def _changed(config: Path, key: str, old: object, new: object) -> str:
    if new is None:
        return f"Removed {key} from {config}."
    return f"Set {key} to {new or 'nothing'} in {config}" + (f" (it was {old})." if old else ".")
