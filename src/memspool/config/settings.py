"""Memspool's own settings. `scripts/reference.py` copies their descriptions to the docs."""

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

    provider: Annotated[str, AfterValidator(_provider_name)] = Field(
        DEFAULT_PROVIDER,
        description="The provider that gets your memory, or `none` to turn memory off. Unless "
        "this is set, a provider that Hermes's `memory.provider` names is used. "
        "Pending work still goes to the provider that it was meant for.",
    )
    profile: str | None = Field(
        None,
        max_length=200,
        description="The name under which this home's history is stored. Unless this is set, it "
        "is `NAME` for a home at `profiles/NAME`, and otherwise `default`. Homes that "
        "share a journal need different names.",
    )
    database_url: Annotated[str, AfterValidator(_database_url)] | None = Field(
        None,
        repr=False,
        description="Where the journal is: `postgresql://…` for a fleet, or `sqlite:///PATH` on a "
        "local disk. A relative path starts at the home. Unless this is set, the "
        "journal is `memspool/journal.db` in the home.",
    )
    redis_url: Annotated[str, AfterValidator(_redis_url)] | None = Field(
        None,
        repr=False,
        description="A Redis to use in place of the local stack's own, as a `redis://`, "
        "`rediss://` or `unix://` URL. The only options allowed are `ssl_cert_reqs`, "
        "`ssl_ca_certs`, `ssl_certfile` and `ssl_keyfile`. Cached recall is kept "
        "there as plain text.",
    )
    isolate_users: bool | None = Field(
        None,
        description="Whether each named user gets a private memory at a provider where stock "
        "Hermes has one store for all. Unless this is set, it is true for the client "
        "and false under Hermes.",
    )
    autostart: bool = Field(
        True,
        description="Whether a client starts the local stack when no worker runs. On PostgreSQL "
        "the default is false.",
    )
    stack_idle_seconds: float = Field(
        900,
        gt=0,
        le=_YEAR,
        description="A local stack in the background exits after this long with nothing to do.",
    )

    lease_seconds: float = Field(
        15,
        gt=0,
        le=_YEAR,
        description="How long a dead worker's jobs wait before another worker takes them over. A "
        "live worker keeps its jobs for as long as it needs.",
    )
    settle_seconds: float = Field(
        30,
        ge=0,
        le=_YEAR,
        description="When a provider's reply is lost, Memspool waits this long, and then looks "
        "whether the write arrived. Set it above the provider's slowest write.",
    )
    batch_turns: int = Field(
        1,
        ge=1,
        le=1000,
        description="The most waiting turns that go to ByteRover, Hindsight, Honcho, Mem0 or "
        "Supermemory in one write. For ByteRover the default is 50. No turn is held "
        "back to fill a batch.",
    )
    commit_turns: int = Field(
        100,
        ge=1,
        description="After every so many turns of a long session, the provider is told to process "
        "them, as it does at a session's end.",
    )
    session_idle_seconds: float = Field(
        1800,
        gt=0,
        le=_YEAR,
        description="A session that the agent never ended is ended at the provider after this "
        "long without a turn.",
    )
    write_concurrency: int = Field(
        8,
        ge=1,
        le=256,
        description="How many of the profile's sessions each worker delivers at the same time, "
        "from 1 to 256. Writes of memories have as many places again.",
    )
    max_concurrent_writes: int | None = Field(
        None,
        ge=1,
        description="A limit on the writes that are under way to the provider, over all workers.",
    )
    max_writes_per_minute: float | None = Field(
        None,
        ge=0.01,
        le=1e9,
        description="A limit on the rate of writes to the provider, over all workers.",
    )
    max_event_bytes: int = Field(
        8 * 1024 * 1024,
        ge=1024,
        le=512 * 1024 * 1024,
        description="The largest write that is accepted, measured after cleaning.",
    )

    recall_chars: int = Field(
        3000,
        ge=0,
        description="The most characters that recall adds to a prompt. 0 turns recall off.",
    )
    recall_history: bool = Field(
        True,
        description="Whether recall quotes past conversations, beside the provider's memories.",
    )
    recall_wait: float = Field(
        0.15,
        ge=0,
        le=600,
        description="Seconds that a recall waits for the provider's answer, if the provider has "
        "lately been that quick. Unless this is set, the wait is 2 s where Memspool "
        "has no complete copy of the provider's memories, and none where it has one "
        "of a local store. A large value makes each turn wait for the provider.",
    )
    first_recall_wait: float = Field(
        3,
        ge=0,
        le=600,
        description="The same wait for a session's first turn. Unless this is set, it applies "
        "only where there is no complete copy.",
    )
    tool_wait: float = Field(
        15,
        gt=0,
        le=600,
        description="Seconds that a tool call, a search or `memspool recall` waits for its "
        "answer. Unless this is set, a tool that runs a language model is given "
        "longer.",
    )

    embedding_model: str | None = Field(
        None,
        max_length=1000,
        description="The model for search by meaning: the name of one that fastembed supports, a "
        "folder, or `none`. With `embedding_url`, it is the model to ask for. Unless "
        "this is set, the extra `semantic` uses `Xenova/all-MiniLM-L6-v2`.",
    )
    embedding_url: Annotated[str, AfterValidator(_embedding_url)] | None = Field(
        None,
        repr=False,
        description="An OpenAI-compatible endpoint to use in place of a local model, such as "
        "`http://localhost:11434/v1`. It gets your messages, your history and the "
        "provider's memories.",
    )
    embedding_wait: float | None = Field(
        None,
        gt=0,
        le=600,
        description="Seconds that a recall waits for the model, after its search by words. Unless "
        "this is set, it is 0.1, or 1 with `embedding_url`.",
    )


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
