"""The library as the adapter sees it."""

from typing import Any
from urllib.parse import quote

from memspool.providers.contract import Steps
from memspool.providers.mem0.backend import (
    MARKER,
    QUERY_CHARS,
    Backend,
    Stored,
    ids_written,
    is_uuid,
    last_page,
    memories_read,
    memory_read,
    unspaced,
)
from memspool.providers.mem0.library.process import LibraryProcess
from memspool.providers.mem0.library.settings import SECTIONS, LibrarySettings
from memspool.providers.outcomes import Misconfigured, only_reading

# Either may have to cover the library's import, and a model on this machine can be slow.
_READ_SECONDS = 60.0
_WRITE_SECONDS = 600.0
_ENCODED_SPACES = [quote(each) for each in map(chr, range(0x3001)) if each.isspace()]


class Library(Backend):
    def __init__(self, settings: LibrarySettings) -> None:
        if missing := [f"oss.{name}" for name in SECTIONS if name not in settings.blocks]:
            raise Misconfigured(
                f"Mem0's oss mode needs {', '.join(missing)} in mem0.json; "
                "run `memspool setup mem0`"
            )
        self._process = LibraryProcess(settings)

    def spelling_of(self, user_id: str) -> str:
        return unspaced(user_id)

    def is_ambiguous(self, user_id: str) -> bool:
        return any(encoded in user_id for encoded in _ENCODED_SPACES)

    def add(self, body: dict[str, Any], steps: Steps, said_at: float) -> list[str]:
        body = body | {"agent_id": unspaced(body["agent_id"])}
        return ids_written(self._process.call("add", _WRITE_SECONDS, **body))

    def marked(self, key: str, user: str, text: str) -> list[Stored]:
        return memories_read(self._read("list", filters={**_of(user), MARKER: key}, top_k=100))

    def search(self, query: str, user: str, top_k: int, rerank: bool = False) -> list[Stored]:
        if not (query := query.strip()[:QUERY_CHARS]):
            return []
        return memories_read(self._read("search", query=query, filters=_of(user), top_k=top_k))

    def get(self, memory_id: str, user: str) -> Stored | None:
        reply = self._read("get", memory_id=memory_id) if is_uuid(memory_id) else None
        return None if reply is None else memory_read(reply)

    def page(self, user: str, number: int, size: int) -> tuple[list[Stored], bool]:
        listed = memories_read(self._read("list", filters=_of(user), top_k=number * size + 1))
        return last_page(listed, number, size)

    def update(self, memory_id: str, text: str, user: str) -> bool:
        return self._change("update", memory_id, text=text)

    def delete(self, memory_id: str, user: str) -> bool:
        return self._change("delete", memory_id)

    def check(self, user: str) -> None:
        super().check(user)
        self._read("ask_model")

    def close(self) -> None:
        self._process.close()

    def _change(self, operation: str, memory_id: str, **more: str) -> bool:
        return is_uuid(memory_id) and bool(
            self._process.call(operation, _WRITE_SECONDS, memory_id=memory_id, **more)
        )

    def _read(self, operation: str, **arguments: Any) -> Any:
        with only_reading():
            return self._process.call(operation, _READ_SECONDS, **arguments)


def _of(user: str) -> dict[str, str]:
    return {"user_id": user}
