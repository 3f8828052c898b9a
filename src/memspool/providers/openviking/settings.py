"""OpenViking's settings, where Hermes has them: `.env`, the environment, a linked `ovcli.conf`."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from memspool.config.files import expand_user, read_json
from memspool.config.sources import HomeFiles, Model, Source, clamped, parse

PREFIX = "OPENVIKING_"
DEFAULT_ENDPOINT = "http://127.0.0.1:1933"
DEFAULT_CLI_FILE = "~/.openviking/ovcli.conf"
_HIDDEN_BY_EMPTY = ("api_key", "account", "user")


def _with_scheme(endpoint: str) -> str:
    """Complete a local address that has no scheme or port, as OpenViking's own client does."""
    endpoint = endpoint.rstrip("/")
    local = re.fullmatch(r"(localhost|127\.0\.0\.1|\[::1\]|::1)(?::(\d*))?", endpoint, re.I)
    if not local:
        return endpoint
    return f"http://{'[::1]' if '::' in local[1] else local[1]}:{local[2] or 1933}"


def _identifier(value: str) -> str:
    if not re.fullmatch(r"[\w.@-]+", value, re.ASCII) or value in (".", ".."):
        raise ValueError("may hold only ASCII letters, digits and _ . @ -")
    return value


_Identifier = Annotated[str, AfterValidator(_identifier)]


class Connection(Model):
    endpoint: Annotated[str, AfterValidator(_with_scheme)] | None = None
    api_key: str | None = Field(None, repr=False)
    account: _Identifier = "default"
    user: _Identifier = "default"
    agent: _Identifier = "hermes"


class RecallSettings(Model):
    limit: Annotated[float, clamped(1, 100, int)] = 6
    score_threshold: Annotated[float, clamped(0, 1)] = 0.15
    max_injected_chars: Annotated[float, clamped(100, 50_000, int)] = 4000
    timeout_seconds: Annotated[float, clamped(0.25, 60)] = 4
    request_timeout_seconds: Annotated[float, clamped(0.25, 60)] = 3
    full_read_limit: Annotated[float, clamped(0, 100, int)] = 2
    prefer_abstract: bool = False
    resources: bool = False


class _Link(Model):
    use_ovcli_config: bool = False
    ovcli_config_path: str = DEFAULT_CLI_FILE
    cli_config_file: str | None = None


def load_connection(files: HomeFiles) -> Connection:
    variables = _variables(files, PREFIX)
    hidden = {key for source in variables for key in source.values if key in _HIDDEN_BY_EMPTY}
    path = linked_file(files)
    linked = {k: v for k, v in _cli_values(path).items() if k not in hidden} if path else {}
    return parse(Connection, Source(linked, str(path)), *variables, _given(files))


def load_recall(files: HomeFiles) -> RecallSettings:
    given = _given(files)
    values = {key.removeprefix("recall_"): value for key, value in given.values.items()}
    keywords = Source(values, given.place, "recall_")
    return parse(RecallSettings, *_variables(files, f"{PREFIX}RECALL_"), keywords)


def _given(files: HomeFiles) -> Source:
    recall = (f"recall_{name}" for name in RecallSettings.model_fields)
    return files.provider_settings("openviking", [*Connection.model_fields, *recall])


def linked_file(files: HomeFiles) -> Path | None:
    """Return the settings file of OpenViking's own command, if the home is linked to it."""
    link = parse(_Link, files.section("memory", "openviking"))
    if not link.use_ovcli_config:
        return None
    named = parse(_Link, *_variables(files, PREFIX)).cli_config_file or link.ovcli_config_path
    return files.outer / expand_user(named, "the path of ovcli.conf")


def _variables(files: HomeFiles, prefix: str) -> tuple[Source, Source]:
    """Return the environment and `.env`. A name in `.env` hides the other, even if empty."""
    outer, own = files.variables(prefix)
    return outer.only(*outer.values.keys() - own.values.keys()), own


def _cli_values(path: Path) -> dict[str, Any]:
    content = read_json(path)

    def first(*keys: str) -> Any:
        return next((content[key] for key in keys if str(content.get(key) or "").strip()), None)

    key = first("api_key", "root_api_key")
    values = {
        "endpoint": first("url") or DEFAULT_ENDPOINT,
        "api_key": key,
        "agent": first("actor_peer_id", "agent_id"),
    }
    if key in (None, first("root_api_key")):  # a user's key says by itself whose it is
        values |= {"account": first("account", "account_id"), "user": first("user", "user_id")}
    return values
