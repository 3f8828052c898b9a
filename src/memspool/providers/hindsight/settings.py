"""Reads Hindsight's settings where Hermes has them, and names the banks that they select.

The first of `config_files` that is there counts whole. A few variables fill its gaps, and three
more count only when there is no such file.
"""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from memspool.config.files import as_mapping, read_json, read_text
from memspool.config.sources import HomeFiles, Model, Source, parse
from memspool.events import Origin
from memspool.providers.digests import digest
from memspool.providers.tools import AnyCase

CLOUD_URL = "https://api.hindsight.vectorize.io"
LOCAL_URL = "http://localhost:8888"
OPENROUTER_URL = "https://openrouter.ai/api/v1"

# The server states no limit, and cuts a document into chunks itself.
PART_CHARS = 100_000

_PREFIX = "HINDSIGHT_"
_FILL_GAPS = frozenset(
    {
        *("api_url", "api_key", "timeout", "idle_timeout", "llm_api_key", "api_llm_base_url"),
        *("retain_tags", "retain_source", "retain_observation_scopes"),
        *("retain_user_prefix", "retain_assistant_prefix"),
    }
)
_WITHOUT_A_FILE = _FILL_GAPS | {"mode", "bank_id", "budget"}
_SCOPE_WORDS = ("combined", "per_tag", "all_combinations", "shared")
_TEMPLATE_FIELDS = ("profile", "workspace", "platform", "user", "session")
_FACT_TYPES = ["world", "experience", "observation"]


def distinct(names: Iterable[object]) -> list[str]:
    """Return the names trimmed, in order, without blanks or repeats."""
    return list(dict.fromkeys(filter(None, (str(name).strip() for name in names))))


def _decoded(value: object) -> object:
    if not (isinstance(value, str) and value.startswith("[")):
        return value
    try:
        return json.loads(value)
    except ValueError:
        raise ValueError("starts with [ but is no JSON list") from None


def _names(value: object) -> list[str]:
    value = _decoded(value)
    if isinstance(value, dict):
        raise ValueError("should be a list, or names with commas between them")
    return distinct(value if isinstance(value, list) else str(value).split(","))


def _scopes(value: object) -> str | list[list[str]] | None:
    value = _decoded(value)
    if isinstance(value, str) and value.lower() in _SCOPE_WORDS:
        return value.lower()
    if not isinstance(value, list):
        raise ValueError(f"should be {', '.join(_SCOPE_WORDS)} or a list of lists of tags")
    scopes = value if any(isinstance(entry, list) for entry in value) else [value]
    return [tags for s in scopes if (tags := distinct(s if isinstance(s, list) else [s]))] or None


def _checked_template(template: str) -> str:
    try:
        template.format(**dict.fromkeys(_TEMPLATE_FIELDS, "name"))
    except (LookupError, ValueError, AttributeError, TypeError):
        fields = ", ".join(f"{{{field}}}" for field in _TEMPLATE_FIELDS)
        raise ValueError(f"may have only these in braces: {fields}") from None
    return template


def _profile_name(name: str) -> str:
    if not re.fullmatch(r"[\w-]+", name):
        raise ValueError("may have only letters, digits, - and _")
    return name


_Names = Annotated[list[str], BeforeValidator(_names)]
_Scopes = Annotated[str | list[list[str]] | None, BeforeValidator(_scopes)]
_Budget = Annotated[Literal["low", "mid", "high"], AnyCase]
_Method = Annotated[Literal["recall", "reflect"], AnyCase]
_Match = Annotated[Literal["any", "all", "any_strict", "all_strict", "exact"], AnyCase]


class HindsightSettings(Model):
    """Hindsight's settings. One with several names has a field for each, and a property."""

    mode: Annotated[Literal["cloud", "local_external", "local_embedded", "local"], AnyCase] = (
        "cloud"
    )
    api_url: str | None = None
    apikey: str | None = Field(None, repr=False)
    api_key: str | None = Field(None, repr=False)
    timeout: float = Field(0, ge=0, le=86_400)

    bank_id: str | None = None
    bankid: str = "hermes"
    bank_id_template: Annotated[str, AfterValidator(_checked_template)] = ""
    bank_mission: str | None = None
    bank_retain_mission: str | None = None

    memory_mode: Annotated[Literal["hybrid", "context", "tools"], AnyCase] = "hybrid"
    auto_recall: bool = True
    recall_budget: _Budget | None = None
    budget: _Budget = "mid"
    recall_prefetch_method: _Method | None = None
    prefetch_method: _Method = "recall"
    recall_types: _Names = Field(["observation"])
    recall_max_tokens: int = Field(4096, ge=0)
    recall_max_input_chars: int = Field(800, ge=0)
    recall_tags: _Names = Field([])
    recall_tags_match: _Match = "any"
    recall_prompt_preamble: str | None = None

    auto_retain: bool = True
    retain_async: bool = True
    retain_every_n_turns: int = 1
    retain_tags: _Names = Field([])
    retain_source: str | None = None
    retain_context: str = "conversation between Hermes Agent and the User"
    retain_user_prefix: str = "User"
    retain_assistant_prefix: str = "Assistant"
    observation_scopes: _Scopes = None
    retain_observation_scopes: _Scopes = None

    profile: Annotated[str, AfterValidator(_profile_name)] = "hermes"
    llm_provider: Annotated[str | None, AnyCase] = None
    llm_model: str | None = None
    llm_base_url: str | None = None
    api_llm_base_url: str | None = None
    llmapikey: str | None = Field(None, repr=False)
    llm_api_key: str | None = Field(None, repr=False)
    idle_timeout: int = Field(300, ge=0)
    port_health_grace_timeout: float = Field(30, ge=0)

    @property
    def embedded(self) -> bool:
        return self.mode in ("local_embedded", "local")

    @property
    def url(self) -> str:
        return self.api_url or (CLOUD_URL if self.mode == "cloud" else LOCAL_URL)

    @property
    def key(self) -> str | None:
        return self.apikey or self.api_key

    @property
    def llm_key(self) -> str | None:
        return self.llmapikey or self.llm_api_key

    @property
    def llm_url(self) -> str | None:
        usual = OPENROUTER_URL if self.llm_provider == "openrouter" else None
        return self.llm_base_url or self.api_llm_base_url or usual

    @property
    def seconds(self) -> float:
        return self.timeout or 120

    @property
    def bank(self) -> str:
        return self.bank_id or self.bankid

    @property
    def effort(self) -> str:
        return self.recall_budget or self.budget

    @property
    def recalls_by_reflecting(self) -> bool:
        return (self.recall_prefetch_method or self.prefetch_method) == "reflect"

    @property
    def scopes(self) -> str | list[list[str]] | None:
        return self.observation_scopes or self.retain_observation_scopes


# Of a setting's two names the first wins, so a keyword under the second must set it too.
_STRONGER_NAMES = {
    "apikey": "api_key",
    "llmapikey": "llm_api_key",
    "bank_id": "bankid",
    "recall_budget": "budget",
    "recall_prefetch_method": "prefetch_method",
    "llm_base_url": "api_llm_base_url",
    "observation_scopes": "retain_observation_scopes",
}


def config_files(home: Path) -> tuple[Path, Path]:
    """Return the home's own settings file and the account's, in order of precedence."""
    return home / "hindsight" / "config.json", Path.home() / ".hindsight" / "config.json"


def config_in_force(home: Path) -> Path | None:
    """Return the first settings file that is not blank, if there is one."""
    return next((path for path in config_files(home) if read_text(path).strip()), None)


def sources(files: HomeFiles) -> list[Source]:
    """List where the settings come from. A later source wins."""
    path = config_in_force(files.outer)
    known = _FILL_GAPS if path else _WITHOUT_A_FILE
    found = [source.only(*known) for source in files.variables(_PREFIX)]
    if path is None:
        return found
    values = {key: value for key, value in read_json(path).items() if value != []}
    if values.get("recall_types") == "":  # to Hermes this is no filter, and [] is the default
        values["recall_types"] = _FACT_TYPES
    banks = as_mapping(values.get("banks"), f"{path}: banks")
    bank = as_mapping(banks.get("hermes"), f"{path}: banks.hermes")
    nested = Source(bank, str(path), "banks.hermes.").only("bankid", "budget")
    return [*found, nested, Source(values, str(path))]


def load_settings(files: HomeFiles) -> HindsightSettings:
    """Read the settings, or raise `SettingsError` for a wrong one."""
    given = files.provider_settings("hindsight", HindsightSettings.model_fields)
    stronger = {name: given.values.get(alias) for name, alias in _STRONGER_NAMES.items()}
    return parse(HindsightSettings, *sources(files), Source(stronger, given.place), given)


def bank_from(template: str, origin: Origin, profile: str) -> str:
    """Fill in a bank's template as Hermes does, so old memories are found. It may end up empty."""
    labels = origin.labels or {}
    values = {
        "profile": labels.get("agent_identity") or profile,
        "workspace": labels.get("agent_workspace") or "hermes",
        "platform": origin.platform,
        "user": origin.user_id or "",
        "session": origin.session_id,
    }
    safe = {field: re.sub(r"[^\w-]+", "-", value).strip("-_") for field, value in values.items()}
    return re.sub(r"([-_])\1+", r"\1", template.format(**safe)).strip("-_")


def private_bank(shared: str, user_id: str | None) -> str:
    """Name the bank that holds one user's private memories beside a shared bank.

    A template's `{user}` would not do, as its cleaning gives several ids one name. A template never
    yields two dashes in a row, so no id can make one name a private bank.
    """
    return f"private--{digest(shared, user_id)}"
