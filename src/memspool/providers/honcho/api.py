"""Requests to one Honcho workspace, with a current token and a reply of a known shape."""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Annotated, Any, Generic, Self, TypeVar

from pydantic import AfterValidator, BaseModel, Field, RootModel, ValidationError, model_validator

from memspool.providers.honcho.names import is_id
from memspool.providers.honcho.oauth import SignIn, grant_in
from memspool.providers.honcho.settings import CLOUD_URL, Settings, is_private
from memspool.providers.http import WRITE_SECONDS, Failure, HttpApi, NotFound
from memspool.providers.outcomes import (
    Misconfigured,
    ProviderError,
    TooLarge,
    Unavailable,
    Unknown,
)
from memspool.text.safe import storable

MARKER = "memspool_key"
"""In a message's metadata: the key of its write, and after a dot the number of its part."""
CONVERSATION = "memspool_session"
"""In a message's metadata: its `Place.conversation`. The first release did not set it."""
SPOKEN_TO = "memspool_user"
"""In the metadata of the AI's message: the peer that it answers."""

T = TypeVar("T")
_Text = Annotated[str, AfterValidator(storable)]
R = TypeVar("R", bound=BaseModel)
_READ_SECONDS = 30
_PAGE_SIZE = 100
_MOST_PAGES = 1000
_ODD_REPLY = "Honcho's reply is not of the shape that its API gives"
_TOO_LONG = re.compile(r"too.long|at most \d+|token limit|exceeds maximum", re.IGNORECASE)
_TOKENIZER_MARK = re.compile(r"<\|(endoftext|endofprompt|fim_(?:prefix|middle|suffix))\|>")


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
    """A reply that is a plain list."""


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
    """A peer's card and representation, or either alone, as their own routes return it."""

    peer_id: str = ""
    representation: _Text | None = None
    peer_card: list[_Text] | None = None

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not self.model_fields_set:
            raise ValueError("no known field")
        return self


class _KeyRefused(Misconfigured):
    pass


def sendable(text: str) -> str:
    """Break up any of the tokenizer's own marks, as Honcho refuses text that spells one."""
    return _TOKENIZER_MARK.sub(r"<| \1 |>", text)


class Server:
    """Makes requests to Honcho. A path that does not start with `/` is below the workspace."""

    def __init__(self, settings: Settings, may_renew_early: Callable[[], bool]) -> None:
        options, file = settings.options, settings.file
        place = file.path or "honcho.json"
        self.workspace = options.workspace
        self.timeout = options.timeout
        self._url, self._key = options.url, settings.key
        self._network = network = settings.network
        self._url_setting = f"baseUrl in {place} or HONCHO_BASE_URL"
        self._key_setting = f"workspace and hosts.{file.block_name}.apiKey in {place}" + (
            " (a private address is sent no other key)"
            if is_private(options.base_url)
            else ", or HONCHO_API_KEY"
        )
        if not options.enabled:
            raise Misconfigured(f"Honcho is turned off; set enabled to true in {place}")
        if not self._key and self._url == CLOUD_URL:
            raise Misconfigured(
                "Honcho needs HONCHO_API_KEY in .env, or the baseUrl of a server of your own; "
                "run `memspool setup honcho`"
            )
        if not is_id(self.workspace):
            raise Misconfigured(f"workspace in {place} may hold only a-z, A-Z, 0-9, _ and -")
        grant = grant_in(file)
        self._sign_in = (
            SignIn(file.path, file.host, grant, network) if file.path and grant else None
        )
        self._may_renew_early = may_renew_early
        self._lock = threading.Lock()
        self._apis: dict[str | None, HttpApi] = {}
        self._api(self._key)

    def read(self, shape: type[R], method: str, path: str, seconds: float = 0, **more: Any) -> R:
        """Make a request that is safe to repeat, be it a write, and parse its reply as `shape`."""
        seconds = self.timeout or seconds or _READ_SECONDS
        reply = self._call(lambda api: api.read(method, self._path(path), seconds=seconds, **more))
        return _shaped(shape, reply, Unavailable(_ODD_REPLY))

    def write(self, shape: type[R], method: str, path: str, **more: Any) -> R:
        reply = self._write(method, path, **more)
        return _shaped(shape, reply, Unknown(_ODD_REPLY, running=False))

    def delete(self, path: str) -> bool:
        """Delete what is at `path`. Return False if there is no such thing."""
        try:
            self._write("DELETE", path)
        except NotFound:
            self.create_workspace()  # a wrong URL is 404 too, and fails again here
            return False
        return True

    def listed(self, shape: type[Page[T]], path: str, filters: dict[str, Any]) -> Iterator[T]:
        for number in range(1, _MOST_PAGES):
            query = {"page": number, "size": _PAGE_SIZE}
            page = self.read(shape, "POST", path, params=query, json={"filters": filters})
            yield from page.items
            if not page.items or number >= (page.pages or 0):
                return

    def create_workspace(self) -> None:
        self.read(Anything, "POST", "/v3/workspaces", json={"id": self.workspace})

    def check(self) -> None:
        """Try the connection without spending a refresh token, which a failed set-up restores."""
        grant = self._sign_in.grant if self._sign_in else None
        api = self._api(grant.access if grant else self._key)
        path = self._path("sessions/memspool-check/messages/list")
        expected = (_KeyRefused,) if grant and grant.seconds_left <= 0 else ()
        with suppress(*expected):
            reply = api.read("POST", path, seconds=self.timeout, params={"size": 1}, json={})
            _shaped(Page[Named], reply, Misconfigured(f"{_ODD_REPLY}; check {self._url_setting}"))

    def close(self) -> None:
        for api in self._apis.values():
            api.close()

    def _write(self, method: str, path: str, **more: Any) -> Any:
        seconds = max(self.timeout, WRITE_SECONDS)  # giving up early would leave it in doubt
        return self._call(lambda api: api.write(method, self._path(path), seconds=seconds, **more))

    def _call(self, request: Callable[[HttpApi], Any]) -> Any:
        if self._sign_in is None:
            return request(self._api(self._key))
        token = self._sign_in.token()
        try:
            return request(self._api(token))
        except _KeyRefused:
            self._sign_in.renew()  # another process may have a newer one
            if self._sign_in.grant.access == token:
                if not self._may_renew_early():
                    raise
                self._sign_in.renew(refused=token)
        return request(self._api(self._sign_in.grant.access))

    def _api(self, key: str | None) -> HttpApi:
        with self._lock:
            if key not in self._apis:
                self._apis[key] = HttpApi(
                    "Honcho",
                    self._url,
                    {"Authorization": f"Bearer {key}"} if key else {},
                    url_setting=self._url_setting,
                    key_setting=self._key_setting,
                    network=self._network,
                    classify=self._classify,
                )
            return self._apis[key]

    def _path(self, path: str) -> str:
        return path if path.startswith("/") else f"/v3/workspaces/{self.workspace}/{path}"

    def _classify(self, failure: Failure) -> ProviderError | None:
        if failure.status == 401:
            said = f"Honcho answered 401; check {self._key_setting}"
            return _KeyRefused(said, detail=failure.detail)
        if failure.status == 422 and _TOO_LONG.search(_error_text(failure.body)):
            return TooLarge("Honcho answered 422: too long", detail=failure.detail)
        return None


def _shaped(shape: type[R], reply: object, otherwise: ProviderError) -> R:
    try:
        return shape.model_validate(reply)
    except ValidationError:
        raise otherwise from None


def _error_text(body: object) -> str:
    """Return an error's messages, without the input that a list of them quotes."""
    detail = body.get("detail") if isinstance(body, dict) else None
    if isinstance(detail, list):
        return " ".join(str(each.get("msg")) for each in detail if isinstance(each, dict))
    return str(detail)
