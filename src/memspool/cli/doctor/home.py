"""Checks the Hermes home: who can read its files, what other profiles share, and the plugin."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from memspool.cli.doctor.context import DoctorContext, Finding, ok, problem, quote, skipped, warning
from memspool.config.files import read_env, read_text
from memspool.config.installation import present_extras
from memspool.config.profile import Profile, hermes_name, state_dir
from memspool.errors import SettingsError
from memspool.hermes import install, interpreter, ownership
from memspool.hermes.profiles import profiles_beside
from memspool.providers.contract import Provider
from memspool.providers.registry import active_provider
from memspool.text.redact import is_credential, redact

_URL_PASSWORD = re.compile(r"(?:database|redis)_url\W.*(?::[^\s/:@$]+@|password=[^$])", re.I)


def file_modes(context: DoctorContext) -> Iterator[Finding]:
    """Check that other users of the machine cannot read conversations or keys."""
    context.close()  # or the files that SQLite keeps for our own connection would be named
    places = dict(_private_places(context))
    found = [each for path, holds in places.items() if (each := _exposure(path, holds))]
    if roots := [*ownership.left_by_root(context.home)]:
        owner = context.home.stat()
        remedy = quote("chown", "-R", f"{owner.st_uid}:{owner.st_gid}", context.home)
        cause = f"{roots[0]} belongs to root, so the home's owner may be unable to use it."
        found.append(problem(cause, f"As root, run {remedy}."))
    yield from found or [ok("No other user can read the journal or the keys.")]


def _private_places(context: DoctorContext) -> Iterator[tuple[Path, str]]:
    state = state_dir(context.home)
    yield state, "conversations"
    databases = sorted(state.glob("*.db"))
    if context.profile and not context.in_fleet:
        databases.append(context.profile.journal_path)
    for database in databases:
        for suffix in ("", "-wal", "-shm"):
            yield Path(f"{database}{suffix}"), "conversations"

    files = (context.home / ".env", context.home / "config.yaml", *context.providers_files())
    for path in files:
        # One that cannot be read is reported with the settings.
        if os.access(path, os.R_OK) and path.is_file() and _has_key(path, context.secrets):
            yield path, "keys"


def _has_key(path: Path, known: tuple[str, ...]) -> bool:
    text = read_text(path)
    if _URL_PASSWORD.search(text) or any(key in text for key in known):
        return True
    if path.name == ".env":
        return any(is_credential(name, value) for name, value in read_env(path).items())
    return path.name != "config.yaml" and redact(text) != text  # the rest of that is Hermes's


def _exposure(path: Path, holds: str) -> Finding | None:
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None
    mode = stat.S_IMODE(status.st_mode)
    if not mode & 0o077:
        return None
    report, whom = (problem, "every user") if mode & 0o007 else (warning, "its group")
    private = "700" if stat.S_ISDIR(status.st_mode) else "600"
    return report(
        f"{path} holds {holds}, and is open to {whom} (mode {mode:o}).",
        f"Run {quote('chmod', private, path)}.",
    )


def other_profiles(context: DoctorContext) -> Iterator[Finding]:
    """Check whether another Hermes profile reads and writes the same memories."""
    others = [home for home in profiles_beside(context.home) if home.resolve() != context.home]
    if not others:
        yield ok("There is no other profile beside this one.")
    elif context.profile is None or context.settings_are_wrong:
        yield skipped("the settings are wrong")
    else:
        with _without_variables_of(context.profile):
            profile, provider = context.profile, context.provider
            found = [each for home in others for each in _compare(profile, provider, home)]
        yield from found or [ok("No other profile beside this one has the same store.")]


def _compare(profile: Profile, provider: Provider | None, home: Path) -> Iterator[Finding]:
    name = f"The profile {hermes_name(home) or 'default'}"
    try:
        other = Profile.load(home)
        theirs = active_provider(other)
    except SettingsError:
        remedy = f"Run {quote('memspool', 'doctor', '--home', home)}."
        yield warning(f"{name} cannot be compared, as Memspool cannot use its settings.", remedy)
        return
    if other.identity[:2] == profile.identity[:2]:
        yield warning(
            f"{name} has the same journal, under the same name ({other.name}), "
            "so each recalls the other's conversations.",
            "Unless that is meant, give one of them another memory.memspool.profile.",
        )
    if not (provider and theirs and provider.name == theirs.name):
        return
    our_store, their_store = provider.store(), theirs.store()
    if our_store is None or their_store is None:
        yield skipped(f"{provider.name} does not say where it keeps memories")
    elif (place := _comparable(our_store[0])) == _comparable(their_store[0]):
        sure = provider.local or set(provider.secrets) == set(theirs.secrets)
        yield warning(
            f"{name} has the same {provider.name} store, {place}, so each sees the other's "
            f"memories{'' if sure else ', unless their keys belong to different accounts'}.",
            f"Unless that is meant, give one of them another {our_store[1]}. "
            "It then starts with an empty store.",
        )


def _comparable(place: str | Path) -> str:
    return str(place.resolve() if isinstance(place, Path) else place)


@contextmanager
def _without_variables_of(profile: Profile) -> Iterator[None]:
    """Unset what `hermes memspool` loaded from this home's `.env`, which no other profile sees."""
    loaded = dict(profile.files.env.items() & os.environ.items())
    loaded.pop("HOME", None)
    for name in loaded:
        del os.environ[name]
    try:
        yield
    finally:
        os.environ.update(loaded)


def plugin(context: DoctorContext) -> Iterator[Finding]:
    """Check that Hermes can load Memspool in every profile, including those that Hermes cloned."""
    # A fleet's workers are given the homes, and have no use for Hermes or its plugin.
    if context.in_fleet and not interpreter.find(context.hermes):
        yield skipped("no `hermes` is on PATH")
        return
    using = []
    for home in profiles_beside(context.home):
        name = hermes_name(home) or "default"
        try:
            if not install.is_chosen(home):
                continue
            using.append(name)
            if fault := install.plugin_fault(home):
                remedy = f"Run {quote('memspool', 'hermes', 'install', '--home', home)}."
                yield problem(f"The profile {name} is set to use Memspool, but {fault}.", remedy)
        except SettingsError as error:
            yield warning(f"The profile {name} cannot be checked: {error}.", "Fix that file.")
    if not using:
        yield ok("No profile is set to use Memspool; `memspool hermes install` does that.")
        return
    try:
        verdict = interpreter.check(context.hermes)
    except interpreter.CannotImport as error:
        yield problem(f"{error.cause}.", f"Run `{error.command}`.")
    else:
        if not verdict.environment:
            yield Finding("skipped", verdict.note or "")
        elif verdict.environment.keeps_memspool():
            yield ok(f"Hermes can import Memspool. Set to use it: {', '.join(using)}.")
        else:
            remedy = f"Run `{verdict.environment.command(present_extras())}`."
            yield warning("An upgrade of Hermes may remove Memspool from its environment.", remedy)
