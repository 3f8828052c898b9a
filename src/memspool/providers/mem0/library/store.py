"""Opens the library's `Memory` without harm to what it holds."""

import importlib
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError

from memspool.config.installation import extra_command
from memspool.errors import describe
from memspool.providers.mem0.library import guards
from memspool.providers.mem0.library.embedded import SharedQdrant
from memspool.providers.outcomes import Misconfigured, ProviderError, Unavailable

_USUAL_DIMENSIONS = {
    "text-embedding-3-small": 1536,
    "text-embedding-ada-002": 1536,
    "text-embedding-3-large": 3072,
    "nomic-embed-text": 768,
}


class Store:
    """The open library. Each public name is an operation that the worker can ask for."""

    def __init__(self, settings: dict[str, Any], qdrant_path: str | None) -> None:
        _import_library()
        from mem0 import Memory
        from mem0.configs.base import MemoryConfig
        from mem0.utils.factory import EmbedderFactory, LlmFactory

        with _setting_up("oss"):
            config = MemoryConfig(**settings, version="v1.1")
        store = config.vector_store.config
        with _setting_up("oss.llm"):
            LlmFactory.create(config.llm.provider, dict(config.llm.config))
        with _setting_up("oss.embedder"):
            embedder = EmbedderFactory.create(
                config.embedder.provider, config.embedder.config, store
            )
        # Measured, so that no collection is ever made in a size that the embedder cannot fill.
        size = len(guards.guarded("embedder", embedder.embed)("size", "search"))
        _compare_with_settings(size, config.embedder.config or {})
        if hasattr(store, "embedding_model_dims"):
            store.embedding_model_dims = size
        if qdrant_path:
            store.client = SharedQdrant(qdrant_path)
        with _setting_up("oss.vector_store"):
            self._memory = Memory(config)
        if config.vector_store.provider == "qdrant":
            self._compare_dimensions(size)
        guards.guard(self._memory)
        self.add, self.get = self._memory.add, self._memory.get
        self.search, self.list = self._memory.search, self._memory.get_all

    def update(self, memory_id: str, text: str) -> bool:
        """Replace a memory's text, and return whether it exists."""
        if found := self._memory.get(memory_id) is not None:
            self._memory.update(memory_id, text)  # the parameter's name differs between versions
        return found

    def delete(self, memory_id: str) -> bool:
        """Delete a memory, and return whether it existed."""
        if found := self._memory.get(memory_id) is not None:
            self._memory.delete(memory_id)
        return found

    def ask_model(self) -> None:
        """Check that the language model answers."""
        self._memory.llm.generate_response(messages=[{"role": "user", "content": "Say OK."}])

    def _compare_dimensions(self, size: int) -> None:
        vectors = self._memory.vector_store.col_info().config.params.vectors
        stored = (next(iter(vectors.values())) if isinstance(vectors, dict) else vectors).size
        if stored != size:
            self._memory.close()
            raise guards.other_dimensions(f" ({size} and {stored})")


def _compare_with_settings(size: int, embedder: dict[str, Any]) -> None:
    """Refuse a size that the settings do not imply, as Hermes would delete such a collection."""
    assumed = embedder.get("embedding_dims") or _USUAL_DIMENSIONS.get(embedder.get("model", ""))
    if assumed and assumed != size:
        raise Misconfigured(
            f"Mem0's embedder has {size} dimensions where its settings imply {assumed}, and Hermes "
            f"would delete such a collection; run `memspool setup mem0 --set embedding_dims={size}`"
        )


def _import_library() -> None:
    importlib.invalidate_caches()  # it may have been installed since the last try
    if importlib.util.find_spec("en_core_web_sm") is None:
        # The library would download and install this model for spaCy. It works without both.
        sys.modules["spacy"] = None  # type: ignore[assignment]
    try:
        importlib.import_module("mem0")
    except ImportError as error:
        raise Misconfigured(
            f"Mem0's oss mode needs the mem0ai library ({error}); run `{extra_command('mem0')}`"
        ) from None
    except OSError as error:
        raise Misconfigured(
            f"Mem0's library cannot use {error.filename}: {error.strerror}; check MEM0_DIR"
        ) from None


@contextmanager
def _setting_up(key: str) -> Iterator[None]:
    said = f"Mem0's library cannot set up {key} of mem0.json"
    try:
        yield
    except ProviderError:
        raise
    except ConnectionError as error:
        problem = f"{said}: its server cannot be reached; start it, or check those settings"
        raise Unavailable(problem, detail=str(error)) from None
    except ValidationError as error:  # whose text quotes the settings
        problems = (f"{'.'.join(map(str, p['loc']))}: {p['msg']}" for p in error.errors())
        raise Misconfigured(f"{said}: {'; '.join(problems)}") from None
    except (Exception, SystemExit) as error:  # noqa: BLE001 - its parts share no type of error
        raise Misconfigured(f"{said}: {_cause(error)}", detail=str(error)) from None


def _cause(error: BaseException) -> str:
    """Explain an error without its own words, which may quote a key."""
    link: BaseException | None = error
    while link:
        if isinstance(link, ModuleNotFoundError):
            return f"it needs the module {link.name}; install that for {sys.executable}"
        link = link.__cause__ or link.__context__
    if isinstance(error, TypeError) and "unexpected keyword" in str(error):
        return f"it has no setting {str(error).partition('argument ')[2]}"
    if "api_key" in str(error).lower():
        return "it has no key; set its api_key there, or its variable (OPENAI_API_KEY) in .env"
    return f"{describe(error)}; check those settings, and that its server runs"
