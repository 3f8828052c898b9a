"""The `oss` block of `mem0.json`, and the environment in which the library runs."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from memspool.config.files import as_mapping, expand_user
from memspool.config.sources import HomeFiles
from memspool.errors import SettingsError
from memspool.providers.mem0.settings import FILE
from memspool.providers.network import Network

SECTIONS = ("llm", "embedder", "vector_store")
URL_KEYS = {"openai": "openai_base_url", "ollama": "ollama_base_url"}
_WHOLE = ("embedding_dims", "embedding_model_dims", "max_tokens", "port", "top_k")
_FRACTIONS = ("temperature", "top_p")
_FLAGS = ("enable_vision", "is_reasoning_model", "store")
_SECRET_ENDINGS = ("key", "password", "token", "secret", "connection_string")
_QDRANT_SERVER = ("url", "host", "api_key")
_ADDRESS = ("path", "url", "host", "port", "dbname", "collection_name")
_LIBRARYS_QDRANT_PATH = "/tmp/qdrant"


@dataclass(frozen=True)
class Block:
    provider: str
    config: dict[str, Any] = field(repr=False)


@dataclass(frozen=True)
class LibrarySettings:
    blocks: Mapping[str, Block]
    """Those of `SECTIONS` that name a provider."""
    files: HomeFiles = field(repr=False)

    @property
    def qdrant_path(self) -> str | None:
        """Set if Qdrant is embedded, when it admits one process at a time."""
        store = self.blocks.get("vector_store")
        if not store or store.provider != "qdrant" or store.config.keys() & _QDRANT_SERVER:
            return None
        return str(store.config.get("path", _LIBRARYS_QDRANT_PATH))

    @property
    def local(self) -> bool:
        store = self.blocks.get("vector_store")
        in_files = store and store.provider in ("chroma", "faiss") and "host" not in store.config
        return bool(in_files or self.qdrant_path)

    @property
    def place(self) -> str:
        """Names the vector store and its collection, without a key."""
        store = self.blocks.get("vector_store") or Block("qdrant", {})
        address = (str(store.config[key]) for key in _ADDRESS if key in store.config)
        return " ".join(
            [store.provider, *(re.sub(r"(?<=://).*@|\?.*", "", part) for part in address)]
        )

    @property
    def secrets(self) -> list[str]:
        values = (item for block in self.blocks.values() for item in block.config.items())
        return [str(value) for key, value in values if key.endswith(_SECRET_ENDINGS)]

    def environment(self) -> dict[str, str]:
        """What the library would see inside Hermes, less its telemetry."""
        ours = {k: v for k, v in self.files.env.items() if not k.startswith("PYTHON")}
        network = Network.of(self.files).variables
        variables = {**os.environ, **ours, **network, "MEM0_TELEMETRY": "False"}
        variables["ANONYMIZED_TELEMETRY"] = "False"  # Chroma's
        if URL_KEYS["openai"] in self.blocks["llm"].config:
            # With this key in sight, the library ignores the URL and sends each turn to OpenRouter.
            variables.pop("OPENROUTER_API_KEY", None)
        return variables


def load_library_settings(files: HomeFiles) -> LibrarySettings:
    source = files.json(FILE)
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
    """The library passes a model's settings on as they are, quotes and all."""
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
