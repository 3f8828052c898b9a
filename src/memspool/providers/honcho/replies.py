"""The parts of Honcho's replies that are used. A reply of another shape is a failure."""

from typing import Annotated, Any, Generic, Self, TypeVar

from pydantic import AfterValidator, BaseModel, Field, RootModel, model_validator

from memspool.text.safe import storable

MARKER = "memspool_key"
"""In a message's metadata: the key of its write, and after a dot the number of its part."""
CONVERSATION = "memspool_session"
"""In a message's metadata: its `Place.conversation`. The first release did not set it."""
SPOKEN_TO = "memspool_user"
"""In the metadata of the AI's message: the peer that it answers."""

T = TypeVar("T")
_Text = Annotated[str, AfterValidator(storable)]


class Anything(BaseModel):
    """An object, of which no field is needed."""


class Named(BaseModel):
    id: str


class Peer(Named):
    metadata: dict[str, Any] | None = None


class Conclusion(Named):
    content: _Text
    observer_id: str
    observed_id: str
    session_id: str | None = None
    created_at: str = ""


class Message(Named):
    content: _Text
    peer_id: str
    session_id: str
    created_at: str = ""
    metadata: dict[str, Any] | None = None

    @property
    def job_key(self) -> str | None:
        marker = self._text(MARKER)
        return marker and marker.partition(".")[0]

    @property
    def conversation(self) -> str | None:
        return self._text(CONVERSATION)

    @property
    def listener(self) -> str | None:
        return self._text(SPOKEN_TO)

    def _text(self, name: str) -> str | None:
        value = (self.metadata or {}).get(name)
        return str(value) if value else None


class Some(RootModel[list[T]], Generic[T]):
    pass


class Created(RootModel[list[Named]]):
    root: list[Named] = Field(min_length=1)


class Page(BaseModel, Generic[T]):
    items: list[T]
    pages: int | None = None


class Flags(BaseModel):
    observe_me: bool | None = None
    observe_others: bool | None = None


class Answer(BaseModel):
    content: _Text | None


class SessionContext(BaseModel):
    messages: list[Message]
    summary: Answer | None = None
    peer_representation: _Text | None = None
    peer_card: list[_Text] | None = None


class PeerContext(BaseModel):
    """Also what the routes for a card or a representation alone return."""

    peer_id: str = ""
    representation: _Text | None = None
    peer_card: list[_Text] | None = None

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not self.model_fields_set:
            raise ValueError("no known field")
        return self
