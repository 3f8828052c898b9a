"""Reads Mem0's settings where Hermes has them: `mem0.json` over `.env` over the environment."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from memspool.config.files import as_mapping, expand_user
from memspool.config.sources import HomeFiles, Model, Source, parse
from memspool.errors import SettingsError
from memspool.providers.network import Network
from memspool.providers.tools import AnyCase

FILE = "mem0.json"
OWNER = "hermes-user"
"""Hermes's name for the user of a session that names none."""

# Mem0 states no limit, but it embeds what it is sent, and common embedders stop at 8,192 tokens.
# A part in a script that takes more than a token for each character is refused, and split again.
PART_CHARS = 8000

SECTIONS = ("llm", "embedder", "vector_store")
URL_KEYS = {"openai": "openai_base_url", "ollama": "ollama_base_url"}
_WHOLE = ("embedding_dims", "embedding_model_dims", "max_tokens", "port", "top_k")
_FRACTIONS = ("temperature", "top_p")
_FLAGS = ("enable_vision", "is_reasoning_model", "store")
_SECRET_ENDINGS = ("key", "password", "token", "secret", "connection_string")
_QDRANT_SERVER = ("url", "host", "api_key")
_ADDRESS = ("path", "url", "host", "port", "dbname", "collection_name")
_LIBRARYS_QDRANT_PATH = "/tmp/qdrant"


class Mem0Settings(Model):
    """The settings that all three backends share."""

    mode: Annotated[str, AnyCase] = "platform"
    host: str | None = None
    platform_url: str = "https://api.mem0.ai"
    api_key: str | None = Field(None, repr=False)
    user_id: str = OWNER
    agent_id: str = "hermes"
    rerank: bool = False

    @property
    def backend(self) -> Literal["platform", "server", "oss"]:
        """Name the backend that the mode and the host select."""
        if self.mode == "oss":
            return "oss"
        return "server" if self.host else "platform"

    @property
    def has_one_user(self) -> bool:
        """Say whether a user is configured, whose memories all sessions then share."""
        return self.user_id != OWNER


def load_settings(files: HomeFiles) -> Mem0Settings:
    """Read the settings, or raise `SettingsError` for a wrong one."""
    return parse(Mem0Settings, *files.variables("MEM0_"), files.json(FILE), _given(files))


def _given(files: HomeFiles) -> Source:
    return files.provider_settings("mem0", [*Mem0Settings.model_fields, "oss"])


@dataclass(frozen=True)
class Block:
    """One part of the library (model, embedder or store): who serves it, and its options."""

    provider: str
    config: dict[str, Any] = field(repr=False)


@dataclass(frozen=True)
class LibrarySettings:
    """The `oss` block of `mem0.json`, and the environment in which the library runs."""

    blocks: Mapping[str, Block]
    """The blocks in `SECTIONS` that name a provider."""
    files: HomeFiles = field(repr=False)

    @property
    def qdrant_path(self) -> str | None:
        """Return Qdrant's directory if it is embedded, and so admits one process at a time."""
        store = self.blocks.get("vector_store")
        if not store or store.provider != "qdrant" or store.config.keys() & _QDRANT_SERVER:
            return None
        return str(store.config.get("path", _LIBRARYS_QDRANT_PATH))

    @property
    def local(self) -> bool:
        """Say whether the vector store is in files on this machine."""
        store = self.blocks.get("vector_store")
        in_files = store and store.provider in ("chroma", "faiss") and "host" not in store.config
        return bool(in_files or self.qdrant_path)

    @property
    def place(self) -> str:
        """Name the vector store and its collection, without a key."""
        store = self.blocks.get("vector_store") or Block("qdrant", {})
        address = (str(store.config[key]) for key in _ADDRESS if key in store.config)
        return " ".join(
            [store.provider, *(re.sub(r"(?<=://).*@|\?.*", "", part) for part in address)]
        )

    @property
    def secrets(self) -> list[str]:
        """List the keys and passwords in the blocks."""
        values = (item for block in self.blocks.values() for item in block.config.items())
        return [str(value) for key, value in values if key.endswith(_SECRET_ENDINGS)]

    def environment(self) -> dict[str, str]:
        """Return the environment that the library would see inside Hermes, with telemetry off."""
        ours = {k: v for k, v in self.files.env.items() if not k.startswith("PYTHON")}
        network = Network.of(self.files).variables
        variables = {**os.environ, **ours, **network, "MEM0_TELEMETRY": "False"}
        variables["ANONYMIZED_TELEMETRY"] = "False"  # Chroma's
        if URL_KEYS["openai"] in self.blocks["llm"].config:
            # With this key in sight, the library ignores the URL and sends each turn to OpenRouter.
            variables.pop("OPENROUTER_API_KEY", None)
        return variables


def load_library_settings(files: HomeFiles) -> LibrarySettings:
    """Read the `oss` block, or raise `SettingsError` for a wrong value."""
    source = given if (given := _given(files)).values.get("oss") else files.json(FILE)
    oss = as_mapping(source.values.get("oss"), source.label("oss"))
    blocks = {
        name: _block(oss.get(name), source.label(f"oss.{name}"), files.home) for name in SECTIONS
    }
    return LibrarySettings({name: block for name, block in blocks.items() if block.provider}, files)


def _block(content: object, where: str, home: Path) -> Block:
    block = as_mapping(content, where)
    given = as_mapping(block.get("config"), f"{where}.config")
    usual = "qdrant" if where.endswith("vector_store") else "openai"
    provider = str(block.get("provider") or "").strip().lower() or (usual if block else "")
    config = {
        key: setting_value(key, value, f"{where}.config.{key}")
        for key, raw in given.items()
        if (value := raw.strip() if isinstance(raw, str) else raw) not in (None, "")
    }
    if (url := config.pop("api_base", None)) and provider in URL_KEYS:  # its former name
        config.setdefault(URL_KEYS[provider], url)
    if "path" in config:
        config["path"] = str(home / expand_user(str(config["path"]), f"{where}.config.path"))
    return Block(provider, config)


def setting_value(key: str, value: object, where: str) -> object:
    """Convert a quoted number or flag, which the library would pass to the model as text."""
    if key in _FLAGS and isinstance(value, str):
        if value.lower() not in ("true", "false"):
            raise SettingsError(f"{where} should be true or false")
        return value.lower() == "true"
    if key not in _WHOLE + _FRACTIONS:
        return value
    number: float
    try:
        number = int(str(value).removesuffix(".0")) if key in _WHOLE else float(str(value))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise SettingsError(f"{where} should be a {'whole ' if key in _WHOLE else ''}number")
    return number
