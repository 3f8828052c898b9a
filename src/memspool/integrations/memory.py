"""What every integration does with the client: recall, run a tool, and record a turn."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from pydantic_core import to_json

from memspool.client.async_client import AsyncClient
from memspool.client.client import Client
from memspool.client.session import Session
from memspool.config.installation import extra_command
from memspool.errors import InvalidInput, describe
from memspool.ingest.messages import ChatMessage, read
from memspool.results import ToolSchema

log = logging.getLogger(__name__)


class Chat(NamedTuple):
    """The conversation that a run belongs to, and its user. None is the profile's owner."""

    session_id: str
    user_id: str | None


class _Exchange(NamedTuple):
    position: int
    asked: list[ChatMessage]
    rest: list[ChatMessage]


class Memory:
    """A client whose calls never raise: a failure is logged, and the chat goes on without it.

    The calls block, so asynchronous hooks make them in a thread.
    """

    def __init__(self, client: Client | AsyncClient, *, history: bool) -> None:
        if not isinstance(client, Client | AsyncClient):
            kind = type(client).__name__
            raise InvalidInput(f"client must be a memspool.Client or AsyncClient, not {kind}")
        self._client: Callable[[], Client]
        self._client = client._blocking if isinstance(client, AsyncClient) else lambda: client
        self._history = history

    def tools(self) -> list[ToolSchema]:
        """List the provider's tools, and those for the user's history if they were asked for."""
        with _logged("The memory tools could not be listed"):
            return self._client().tools(self._history)
        return []

    def call_tool(self, chat: Chat, name: str, arguments: dict[str, Any] | str) -> dict[str, Any]:
        """Run a tool as the chat's user. The result is for the model."""
        with _logged("A memory tool failed"):
            return self._session(chat).call_tool(name, arguments)
        return {"error": f"{name} failed, as memory is not available just now."}

    def system_prompt(self, chat: Chat) -> str:
        """Return the text that tells the model about its memory."""
        with _logged("The memory's system prompt is left out"):
            return self._session(chat).system_prompt()
        return ""

    def recall(self, chat: Chat, transcript: Sequence[object]) -> str:
        """Recall for the user's latest message. The tags keep a copy of it from being stored."""
        with _logged("Nothing could be recalled"):
            latest = next(_from_last(transcript), None)
            found = self._session(chat).prefetch(latest.asked) if latest and latest.asked else ""
            return found and f"<memory-context>\n{found}\n</memory-context>"
        return ""

    def record(
        self, chat: Chat, transcript: Sequence[object], *, since: int, output: object, key: str
    ) -> None:
        """Record a finished run, whose own messages are those from the position `since` on.

        `output` is its result, which stands for the reply if the run ended in a tool call.
        """
        with _logged("A turn could not be stored"):
            exchanges = []
            for exchange in _from_last(transcript):
                exchanges.append(exchange)
                if exchange.position <= since:
                    break
            if exchanges and output is not None and not _ends_in_reply(exchanges[0].rest):
                exchanges[0].rest.append({"role": "assistant", "content": _as_text(output)})
            session = self._session(chat)
            for position, asked, rest in reversed(exchanges):
                session.sync_turn(asked, rest, key=f"{key}:{position}")

    def _session(self, chat: Chat) -> Session:
        return self._client().session(chat.session_id, chat.user_id)


def missing_extra(extra: str) -> ImportError:
    """Make the error for a framework that is not installed, or is too old."""
    return ImportError(f"This integration needs the extra {extra!r}. Run: {extra_command(extra)}")


@contextmanager
def _logged(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # noqa: BLE001 - a broken memory must not break the chat
        log.warning("%s: %s", what, describe(error))


def _from_last(transcript: Sequence[object]) -> Iterator[_Exchange]:
    """Yield each run of the user's messages with what follows it, the latest first."""
    start = len(transcript)
    asked: list[ChatMessage] = []
    rest: list[ChatMessage] = []
    for position in reversed(range(len(transcript))):
        for message in reversed(_readable(transcript[position])):
            if asked and message["role"] != "user":
                yield _Exchange(start, asked[::-1], rest[::-1])
                asked, rest = [], []
            (asked if message["role"] == "user" else rest).append(message)
            start = position
    if asked or rest:
        yield _Exchange(start, asked[::-1], rest[::-1])


def _readable(raw: object) -> list[ChatMessage]:
    """Read a message. One of a kind that a later framework brings must not cost the whole turn."""
    with _logged("A message is left out"):
        return read(raw)
    return []


def _ends_in_reply(messages: list[ChatMessage]) -> bool:
    last = messages[-1] if messages else {}
    return last.get("role") == "assistant" and not last.get("tool_calls")


def _as_text(output: object) -> str:
    if isinstance(output, str):
        return output
    as_json = to_json(output, bytes_mode="base64", fallback=lambda v: f"[{type(v).__name__}]")
    return as_json.decode()
