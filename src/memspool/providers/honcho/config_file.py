"""Finds the `honcho.json` that a profile reads, and the profile's host block in it."""

import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from memspool.config.files import as_mapping, read_json
from memspool.config.locks import try_lock
from memspool.config.profile import hermes_name, hermes_root
from memspool.config.sources import HomeFiles
from memspool.errors import SettingsError

FILE = "honcho.json"
DEFAULT_HOST = "hermes"
_LOCK_SECONDS = 45


def candidates(home: Path) -> list[Path]:
    """The first that exists is the only one read."""
    usual = (Path.home() / ".hermes").resolve()
    root = usual if home.is_relative_to(usual) else hermes_root(home)
    return list(dict.fromkeys([home / FILE, root / FILE, Path.home() / ".honcho" / "config.json"]))


@dataclass(frozen=True)
class ConfigFile:
    path: Path | None
    top: Mapping[str, Any] = field(repr=False)
    """Like a block, it has its keys in lower case."""
    host: str
    """The name of this profile's block, whether or not there is one."""

    @classmethod
    def of(cls, files: HomeFiles) -> "ConfigFile":
        path = next(filter(os.path.exists, candidates(files.home)), None)
        top = read_json(path) if path else {}
        return cls(path, top, _host(files, top))

    @property
    def hosts(self) -> Mapping[str, Any]:
        as_mapping(self.top.get("hosts"), f"{self.path}: hosts")
        return self.top.get("hosts") or {}

    @property
    def block_name(self) -> str:
        """As the file spells it. Earlier releases of Hermes wrote `hermes.work`."""
        spellings = (self.host, re.sub("^hermes_", "hermes.", self.host))
        names = (n for s in spellings for n in (s, *self.hosts) if n.strip().lower() == s.lower())
        return next((name for name in names if self.hosts.get(name)), self.host)

    @property
    def block(self) -> dict[str, Any]:
        return as_mapping(self.hosts.get(self.block_name), f"{self.path}: hosts.{self.block_name}")

    @property
    def default(self) -> "ConfigFile":
        """The same file, as the default profile would read it."""
        return ConfigFile(self.path, self.top, _default_host(self.top))


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold the lock under which Hermes renews a token and rewrites the file.

    It is a bare `flock`, as Hermes's is: a library may remove the lock file under a waiter.
    """
    deadline = time.monotonic() + _LOCK_SECONDS
    with ExitStack() as stack:
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = stack.enter_context(Path(f"{path}.lock").open("ab"))
        except OSError as error:
            raise SettingsError(f"{path}.lock cannot be written: {error.strerror}") from None
        while not try_lock(lock.fileno()):
            if time.monotonic() > deadline:
                raise SettingsError(f"another process does not let go of {path}.lock; stop it")
            time.sleep(0.02)
        yield


def _host(files: HomeFiles, top: Mapping[str, Any]) -> str:
    for source in reversed(files.variables("HERMES_HONCHO_")):
        if named := source.values.get("host", "").strip():
            return str(named)
    profile = hermes_name(files.home)
    if profile is None or profile in ("default", "custom"):
        return _default_host(top)
    return "hermes_" + (re.sub(r"[^\w-]", "_", profile).strip("_") or "profile")


def _default_host(top: Mapping[str, Any]) -> str:
    return str(top.get("defaulthost") or "").strip() or DEFAULT_HOST
