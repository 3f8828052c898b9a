"""Memspool's own settings. `docs/settings.md` explains each."""

import re
from importlib.metadata import EntryPoint, entry_points
from typing import Annotated
from urllib.parse import parse_qsl, urlsplit

from pydantic import AfterValidator, Field

from memspool.config.sources import (
    HomeFiles,
    Model,
    Source,
    environment,
    parse,
    refuse_unknown_keys,
)

BUILT_IN_PROVIDERS = (
    "byterover",
    "hindsight",
    "holographic",
    "honcho",
    "mem0",
    "memori",
    "openviking",
    "retaindb",
    "supermemory",
)
DEFAULT_PROVIDER = "holographic"
NO_PROVIDER = "none"
POSTGRES = "postgresql://"
PREFIX = "MEMSPOOL_"
EMBEDDING_KEY = "MEMSPOOL_EMBEDDING_API_KEY"
_REDIS_OPTIONS = ("ssl_cert_reqs", "ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_YEAR = 365 * 86400


def added_providers() -> dict[str, EntryPoint]:
    """Return other packages' providers by name. None can take a built-in name."""
    found = {point.name.lower(): point for point in entry_points(group="memspool.providers")}
    reserved = (*BUILT_IN_PROVIDERS, NO_PROVIDER, "memspool")
    return {name: found[name] for name in sorted(found) if name not in reserved}


def provider_names() -> list[str]:
    """Return the names of all providers, the built-in ones first."""
    return [*BUILT_IN_PROVIDERS, *added_providers()]


def _provider_name(value: str) -> str:
    name = value.lower()
    if name not in (*BUILT_IN_PROVIDERS, NO_PROVIDER) and name not in added_providers():
        raise ValueError(
            f"names {value[:40]!r}, a provider that Memspool does not have; "
            f"set memory.memspool.provider to {', '.join(provider_names())} or {NO_PROVIDER}"
        )
    return name


def _database_url(value: str) -> str:
    scheme, _, rest = value.partition("://")
    if scheme.lower().partition("+")[0] in ("postgres", "postgresql"):
        address, _, name = rest.partition("?")[0].partition("/")
        if address.count("@") > 1 or "@" in name or re.search(r"%(?![0-9A-Fa-f]{2})", rest):
            raise ValueError("should have @, / and % in its password written as %40, %2F and %25")
        return POSTGRES + rest
    if not value.startswith("sqlite:///") or value.removeprefix("sqlite:///") in ("", ":memory:"):
        raise ValueError("should be postgresql://USER:PASSWORD@HOST/DATABASE or sqlite:///PATH")
    return value


def _redis_url(value: str) -> str:
    try:
        url = urlsplit(value)
        by_host = url.scheme in ("redis", "rediss") and url.hostname and url.port != 0
        valid = (by_host and (url.path[1:] or "0").isdigit()) or (url.scheme == "unix" and url.path)
    except ValueError:
        valid = False
    if not valid:
        raise ValueError("should be redis://HOST:PORT/DB, rediss://HOST:PORT/DB or unix:///PATH")
    if not all(name in _REDIS_OPTIONS for name, _ in parse_qsl(url.query)):
        raise ValueError(f"may have only these options after ?: {', '.join(_REDIS_OPTIONS)}")
    return value


def _embedding_url(value: str) -> str:
    url = urlsplit(value)
    if url.scheme not in ("http", "https") or not url.hostname or url.query:
        raise ValueError("should be an address such as http://localhost:11434/v1")
    if url.username or url.password:
        raise ValueError(f"should hold no password; put the key in {EMBEDDING_KEY}")
    return value.rstrip("/").removesuffix("/embeddings")


class Settings(Model):
    """The values under `memory.memspool`, which `MEMSPOOL_` variables override."""

    provider: Annotated[str, AfterValidator(_provider_name)] = DEFAULT_PROVIDER
    profile: str | None = Field(None, max_length=200)
    database_url: Annotated[str, AfterValidator(_database_url)] | None = Field(None, repr=False)
    redis_url: Annotated[str, AfterValidator(_redis_url)] | None = Field(None, repr=False)
    autostart: bool = True
    isolate_users: bool | None = None

    lease_seconds: float = Field(15, gt=0, le=_YEAR)
    settle_seconds: float = Field(30, ge=0, le=_YEAR)
    batch_turns: int = Field(1, ge=1, le=1000)
    commit_turns: int = Field(100, ge=1)
    session_idle_seconds: float = Field(1800, gt=0, le=_YEAR)
    stack_idle_seconds: float = Field(900, gt=0, le=_YEAR)
    write_concurrency: int = Field(8, ge=1, le=256)
    max_concurrent_writes: int | None = Field(None, ge=1)
    max_writes_per_minute: float | None = Field(None, ge=0.01, le=1e9)
    max_event_bytes: int = Field(8 * 1024 * 1024, ge=1024, le=512 * 1024 * 1024)

    recall_chars: int = Field(3000, ge=0)
    recall_history: bool = True
    recall_wait: float = Field(0.15, ge=0, le=600)
    first_recall_wait: float = Field(3, ge=0, le=600)
    tool_wait: float = Field(15, gt=0, le=600)

    embedding_model: str | None = Field(None, max_length=1000)
    embedding_url: Annotated[str, AfterValidator(_embedding_url)] | None = Field(None, repr=False)
    embedding_wait: float | None = Field(None, gt=0, le=600)


def load_settings(files: HomeFiles, *kept: Source, provider: str | None = None) -> Settings:
    """Parse the settings. `kept` overrides the files, and `provider` everything."""
    own, dotenv, variables = own_sources(files)
    keywords = Source(files.keywords.settings, "keywords")
    refuse_unknown_keys(Settings.model_fields, own)
    refuse_unknown_keys([*Settings.model_fields, "provider_settings"], keywords)
    inherited = () if files.hermes_provider == "memspool" else ("provider",)
    hermes = files.section("memory").only(*inherited)
    chosen = Source({"provider": provider}, "the command line")
    return parse(Settings, hermes, own, dotenv, *kept, variables, keywords, chosen)


def own_sources(files: HomeFiles) -> list[Source]:
    """Return the sources of Memspool's own settings, in rising order of precedence."""
    variables = (
        environment(PREFIX).only() if files.keywords.ignore_variables else environment(PREFIX)
    )
    return [files.section("memory", "memspool"), files.dotenv(PREFIX), variables]
