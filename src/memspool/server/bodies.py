"""The bodies of the HTTP API's requests. Each field is the client's argument of the same name."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from memspool import AsyncClient, AsyncSession
from memspool.client.client import AgentContext
from memspool.client.search import MOST_RESULTS
from memspool.events import Action, Target


def _digits(value: object) -> object:
    return str(value) if type(value) is int else value


Id = Annotated[str, BeforeValidator(_digits, json_schema_input_type=str | int)]
Content = str | list[Any] | dict[str, Any]
Messages = list[dict[str, Any]]
Moment = Annotated[
    str | float | None, Field(description="ISO text, seconds since the epoch, or an age like 7d.")
]

LONGEST_WAIT = 600


class Body(BaseModel):
    """The base of every body. An unknown field is refused, as it may be a mistyped `user_id`."""

    model_config = ConfigDict(
        extra="forbid", strict=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


class ForUser(Body):
    user_id: Id | None = None
    """Whose memory this is. Without it, the profile's owner's."""


class InSession(ForUser):
    """The arguments of `Client.session`. The server keeps no sessions, so each call has them."""

    platform: str = "cli"
    """Where the conversation takes place."""
    agent_context: AgentContext = "primary"
    """A session that is not primary records nothing, unless `capture` is true."""
    title: str | None = None
    """The conversation's title. The latest turn decides it, so send it with each."""
    capture: bool | None = None
    """Whether to record turns and mirror writes."""

    def session(self, client: AsyncClient, id: str) -> AsyncSession:
        """Open the session that a request is about."""
        return client.session(
            id,
            self.user_id,
            self.platform,
            agent_context=self.agent_context,
            title=self.title,
            capture=self.capture,
        )


class Turn(InSession):
    user: Content | None
    """What the user said: text, a list of parts, or a message."""
    assistant: Content | None
    """What the assistant answered."""
    messages: Messages | None = None
    """The transcript, from which this turn's tool calls are taken."""
    key: Id | None = None
    """The same key twice in a session is one turn, so a request that has one is safe to repeat."""
    author: str | None = None
    """The speaker, in a chat with several."""


class Prefetch(InSession):
    message: Content
    """The user's new message."""
    budget: int | None = Field(None, ge=0)
    """The most characters to return. Without it, the setting `recall_chars`."""
    skip_seen: bool = False
    """Leave out what earlier such calls have returned for this session."""


class Search(InSession):
    query: str
    limit: int = Field(10, ge=1, le=MOST_RESULTS)
    since: Moment = None
    until: Moment = None


class Mirror(InSession):
    action: Action
    target: Target
    text: str = ""
    """The entry's new text."""
    old_text: str | None = None
    """Any fragment that picks the entry to replace or remove."""


class PreCompress(InSession):
    messages: Messages
    """The transcript, before the agent drops a part of it."""


class End(InSession):
    messages: Messages | None = None
    """The transcript, of which anything new is saved."""


class ToolCall(InSession):
    name: str
    arguments: dict[str, Any] | str | None = None
    """An object, or its JSON text as the model wrote it."""


class Tools(Body):
    """The options of a list of tools, in the URL."""

    model_config = ConfigDict(strict=False)

    history: bool = False
    """Also list `memspool_search` and `memspool_forget`."""


class Wait(Body):
    """The options of a receipt, in the URL."""

    model_config = ConfigDict(strict=False)

    timeout: float = Field(0, ge=0, le=LONGEST_WAIT)
    """The most seconds to wait while the write is pending."""


class Flush(Body):
    timeout: float = Field(30, ge=0, le=LONGEST_WAIT)
    """The most seconds to wait."""
    index: bool = False
    """Also wait until everything is indexed for recall."""


class Export(Body):
    user_id: Id | None = None
    """Whose history to export. Without it, everybody's."""


class Change(Body):
    dry_run: bool = False
    """Only count, and change nothing."""


class Import(Change):
    """The options of an import. They go in the URL, as the body is the file."""

    model_config = ConfigDict(strict=False)

    index_only: bool = False
    """Index the history for recall, and send none of it to the provider."""
    user_id: str | None = None
    """The user for messages that name none."""


class Switch(Change):
    provider: str
    replay: bool = False
    """Send the new provider the history that it lacks."""


class Forget(Change):
    session: Id | None = None
    """Erase this session. Give exactly one of `session`, `user` and `match`."""
    user: Id | None = None
    """Erase this user."""
    match: str | None = None
    """Erase whatever has this text, in every user's history."""


class Prune(Change):
    older_than: str | float
    """An age like 90d, or seconds."""
