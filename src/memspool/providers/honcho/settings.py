"""Honcho's settings, where Hermes has them.

A host block beats the top of `honcho.json`, then come `.env`, the environment and `config.yaml`.
"""

import ipaddress
import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field
from pydantic.alias_generators import to_camel

from memspool.config.files import as_mapping, read_json, try_lock
from memspool.config.profile import hermes_name, hermes_root
from memspool.config.sources import HomeFiles, Model, Source, clamped, parse
from memspool.errors import SettingsError
from memspool.providers.network import Network
from memspool.providers.tools import AnyCase

FILE = "honcho.json"
DEFAULT_HOST = "hermes"
_LOCK_SECONDS = 45
CLOUD_URL = "https://api.honcho.dev"
_LOCAL_URL = "http://localhost:8000"
_LONGEST_MESSAGE = 25_000
_VPN = ipaddress.ip_network("100.64.0.0/10")
_OTHER_KEYS = {"base_url": "base_url", "timeout": "requestTimeout", "pin_user_peer": "pinPeerName"}
_OTHER_WORDS = {
    "auto": "hybrid",
    "shared": "unified",
    "separate": "directional",
    "cross": "directional",
}
Level = Annotated[Literal["minimal", "low", "medium", "high", "max"], AnyCase]
_Cadence = Annotated[int, clamped(1)]


def candidates(home: Path) -> list[Path]:
    """List the possible settings files. The first that exists is the only one read."""
    usual = (Path.home() / ".hermes").resolve()
    root = usual if home.is_relative_to(usual) else hermes_root(home)
    return list(dict.fromkeys([home / FILE, root / FILE, Path.home() / ".honcho" / "config.json"]))


@dataclass(frozen=True)
class ConfigFile:
    """The settings file, as one profile reads it."""

    path: Path | None
    top: Mapping[str, Any] = field(repr=False)
    """Like a block, it has its keys in lower case."""
    host: str
    """The name of this profile's block, whether or not there is one."""

    @classmethod
    def of(cls, files: HomeFiles) -> "ConfigFile":
        path = next(filter(os.path.exists, candidates(files.outer)), None)
        top = read_json(path) if path else {}
        return cls(path, top, _host(files, top))

    @property
    def hosts(self) -> Mapping[str, Any]:
        as_mapping(self.top.get("hosts"), f"{self.path}: hosts")
        return self.top.get("hosts") or {}

    @property
    def block_name(self) -> str:
        """The block's name as the file spells it. Earlier Hermes releases wrote `hermes.work`."""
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
    profile = hermes_name(files.outer)
    if profile is None or profile in ("default", "custom"):
        return _default_host(top)
    return "hermes_" + (re.sub(r"[^\w-]", "_", profile).strip("_") or "profile")


def _default_host(top: Mapping[str, Any]) -> str:
    return str(top.get("defaulthost") or "").strip() or DEFAULT_HOST


def _word(value: object) -> object:
    return _OTHER_WORDS.get(value.lower(), value.lower()) if isinstance(value, str) else value


def _listed(value: object) -> object:
    return value.split(",") if isinstance(value, str) else value


def _names(value: object) -> object:
    if not isinstance(value, dict):
        return value
    return {key.strip(): str(name).strip() for key, name in value.items() if name not in (None, "")}


def _frequency(value: str) -> str:
    if not re.fullmatch(r"async|turn|session|[0-9]{1,9}(\.0)?", value):
        raise ValueError("should be async, turn, session or a number of turns")
    return value.removesuffix(".0")


_Word = BeforeValidator(_word)
_Names = Annotated[dict[str, str], BeforeValidator(_names)]


class Options(Model):
    """Honcho's options. Each field is the key of the same name in camel case."""

    enabled: bool = True
    api_key: str | None = Field(None, repr=False)
    base_url: str | None = None
    environment: Annotated[Literal["production", "local"], _Word] = "production"
    timeout: Annotated[float, clamped(0)] = 0

    workspace: str = DEFAULT_HOST
    ai_peer: str = DEFAULT_HOST
    peer_name: str | None = None
    pin_user_peer: bool = False
    user_peer_aliases: _Names = Field(default_factory=dict)
    runtime_peer_prefix: str = ""
    session_strategy: Annotated[str, AnyCase] = "per-directory"
    session_peer_prefix: bool = False
    sessions: _Names = Field(default_factory=dict)
    observation_mode: Annotated[Literal["unified", "directional"], _Word] = "directional"

    save_messages: bool = True
    write_frequency: Annotated[str, AnyCase, AfterValidator(_frequency)] = "async"
    message_max_chars: int = Field(_LONGEST_MESSAGE, ge=100)

    recall_mode: Annotated[Literal["hybrid", "context", "tools"], _Word] = "hybrid"
    injection_frequency: Annotated[Literal["every-turn", "first-turn"], _Word] = "every-turn"
    context_tokens: int = Field(0, ge=0)
    context_cadence: _Cadence = 1
    dialectic_cadence: _Cadence = 1
    dialectic_depth: Annotated[int, clamped(1, 3)] = 1
    dialectic_depth_levels: Annotated[list[Level] | None, BeforeValidator(_listed)] = None
    dialectic_reasoning_level: Level = "low"
    dialectic_dynamic: bool = True
    reasoning_heuristic: bool = True
    reasoning_level_cap: Level = "high"
    dialectic_max_chars: int = Field(600, ge=0)
    dialectic_max_input_chars: int = Field(10_000, ge=100)

    @property
    def url(self) -> str:
        usual = _LOCAL_URL if self.environment == "local" else CLOUD_URL
        return bare(self.base_url or usual)


class PeerFlags(Model):
    """A peer's flags in a session, under the names that the server gives them."""

    observe_me: bool
    observe_others: bool


@dataclass(frozen=True)
class Settings:
    file: ConfigFile
    options: Options
    user: PeerFlags
    ai: PeerFlags
    network: Network
    key_is_given: bool = False

    @property
    def key(self) -> str | None:
        """The key to send. One from outside the host block is the cloud's, and kept off a LAN."""
        own = self.key_is_given or self.file.block.get("apikey")
        return self.options.api_key if own or not is_private(self.options.base_url) else "local"


def load_settings(files: HomeFiles) -> Settings:
    file = ConfigFile.of(files)
    block, place = file.block, str(file.path)
    prefix = f"hosts.{file.block_name}."
    emptied = {"runtimepeerprefix", "userpeeraliases"} & set(block)
    top = {key: value for key, value in file.top.items() if key not in emptied}
    configured = block or str(top.get("enabled")).lower() == "true"
    defaults = {
        "workspace": file.host if file.path else DEFAULT_HOST,
        "ai_peer": file.host,
        "observation_mode": "unified" if configured else "directional",
    }
    variables = ["api_key", "base_url", "timeout", *([] if file.path else ["environment"])]
    in_yaml = files.section("honcho")
    given = files.provider_settings("honcho", Options.model_fields)
    options = parse(
        Options,
        Source(defaults, "the defaults"),
        _keys(block, place, prefix, ["base_url"]),  # Hermes ignores this one, so it comes last
        _Renamed.of(in_yaml, {"timeout": ["timeout", "request_timeout"], "base_url": ["base_url"]}),
        *(
            _Renamed.of(source, {name: [name] for name in variables})
            for source in files.variables("HONCHO_")
        ),
        _keys(top, place, "", Options.model_fields),
        _keys(block, place, prefix, set(Options.model_fields) - {"base_url", "sessions"}),
        given,
    )
    both_ways = options.observation_mode == "directional"
    where = f"{prefix}observation" if block.get("observation") else "observation"
    flags = as_mapping(block.get("observation") or top.get("observation"), f"{place}: {where}")

    def flags_of(peer: str, **usual: bool) -> PeerFlags:
        given = as_mapping(flags.get(peer), f"{place}: {where}.{peer}")
        return parse(PeerFlags, Source(usual, ""), _keys(given, place, f"{where}.{peer}.", usual))

    return Settings(
        file,
        options,
        user=flags_of("user", observe_me=True, observe_others=both_ways),
        ai=flags_of("ai", observe_me=both_ways, observe_others=True),
        network=Network.of(files),
        key_is_given=bool(given.values.get("api_key")),
    )


def bare(url: str) -> str:
    """Return the URL without the API's version, which each path has."""
    return re.sub(r"/v\d+$", "", url.rstrip("/"))


def is_private(url: str | None) -> bool:
    """Tell whether the URL's host is this machine, or on a private network or a VPN."""
    try:
        host = urlsplit(url or "").hostname or ""
        address = ipaddress.ip_address("127.0.0.1" if host == "localhost" else host)
    except ValueError:
        return False
    return address.is_private or address in _VPN


@dataclass(frozen=True)
class _Renamed(Source):
    """Values by the name of their field. An error names the key that the user wrote."""

    labels: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, source: Source, keys: Mapping[str, Iterable[str]]) -> Source:
        values, labels = {}, {}
        for name, spellings in keys.items():
            for key in spellings:
                if name not in values and source.values.get(key.lower()) not in (None, ""):
                    values[name], labels[name] = source.values[key.lower()], source.label(key)
        return cls(values, source.place, labels=labels)

    def label(self, key: str) -> str:
        return self.labels[key]


def _keys(values: Mapping[str, Any], place: str, prefix: str, names: Iterable[str]) -> Source:
    keys = {name: [to_camel(name), _OTHER_KEYS.get(name, to_camel(name))] for name in names}
    return _Renamed.of(Source(values, place, prefix), keys)
