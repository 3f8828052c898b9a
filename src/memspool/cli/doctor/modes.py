"""Whether other users of the machine can get at conversations or keys."""

import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

from memspool.cli.doctor.context import DoctorContext
from memspool.cli.doctor.findings import Finding, command, ok, problem, warning
from memspool.config.files import read_env, read_text
from memspool.config.profile import state_dir
from memspool.text.redact import is_credential, redact

_URL_PASSWORD = re.compile(r"(?:database|redis)_url\W.*(?::[^\s/:@$]+@|password=[^$])", re.I)


def check(context: DoctorContext) -> Iterator[Finding]:
    context.close()  # or the files that SQLite keeps for our own connection would be named
    places = dict(_private_places(context))
    found = [each for path, holds in places.items() if (each := _exposure(path, holds))]
    yield from found or [ok("No other user can read the journal or the keys.")]


def _private_places(context: DoctorContext) -> Iterator[tuple[Path, str]]:
    state = state_dir(context.home)
    yield state, "conversations"
    databases = sorted(state.glob("*.db"))
    if context.profile and not context.in_a_fleet:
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
        f"Run {command('chmod', private, path)}.",
    )
