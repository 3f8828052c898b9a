"""What the user has asked to forget, and whether a given event, origin or text is part of it."""

import io
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from memspool.errors import InvalidInput
from memspool.events import Message, Mirror, Origin, Payload, ToolUse, Turn
from memspool.ingest import arguments
from memspool.journal.records.audiences import qualified_user
from memspool.text.phrases import SPACE, folded, forms
from memspool.text.safe import storable

_NAMING_LABELS = ("user_name", "chat_name")
_AROUND = 30
_SEARCHED_ENCODINGS = ("utf-8", "utf-16")  # an upload is any file, so each is tried
_MOST_UNPACKED = 256 * 2**20


@dataclass(frozen=True)
class Reach:
    """The part of the history that the user of a chat may erase."""

    asker: Origin
    last_event: int
    """Later events were not previewed, and are in reach only if they are of `sessions`."""
    sessions: tuple[str, ...]

    def includes(self, origin: Origin, event_id: int = 0) -> bool:
        """Say whether this is the asker's own, and could be recalled where they ask."""
        asker = self.asker
        is_later = event_id > self.last_event and origin.session_id not in self.sessions
        if origin.user != asker.user or is_later:
            return False
        if asker.group:
            return origin.group == asker.group
        return not asker.recall_platform or origin.bound_platform in ("", asker.recall_platform)


@dataclass(frozen=True)
class Choice:
    """A session, a user or a text to forget. Exactly one of the three is set."""

    session: str | None = None
    user: str | None = None
    match: str | None = None
    reach: Reach | None = None
    """Limits `match` to one user's history. None is the whole profile."""

    @classmethod
    def of(cls, session: object, user: object, match: object) -> "Choice":
        """Make a choice from a caller's arguments, or raise `InvalidInput`."""
        if [session, user, match].count(None) != 2:
            raise InvalidInput("say what to forget with exactly one of session, user and match")
        if session is not None:
            return cls(session=arguments.name(session, "session"))
        if user is not None:
            return cls(user=arguments.name(user, "user"))
        if not isinstance(match, str) or not match.strip():
            raise InvalidInput("match must be text that is not empty, as all would match")
        return cls(match=storable(match))

    def reaches(self, origin: Origin, event_id: int = 0) -> bool:
        """Say whether something of this origin may be erased at all."""
        return self.reach is None or self.reach.includes(origin, event_id)

    def covers(self, origin: Origin) -> bool:
        """Say whether this origin is of the chosen session or user."""
        if self.user is None:
            return origin.session_id == self.session
        return self.user in (origin.user, qualified_user(origin))

    @property
    def user_ids(self) -> list[str]:
        """The ids that `user` may stand for: itself and, in `slack:alex`, the second part."""
        return list(filter(None, (self.user, (self.user or "").partition(":")[2])))

    def takes(self, origin: Origin, payload: Payload) -> bool:
        """Say whether an event is to be erased."""
        if self.match is None:
            return self.covers(origin)
        return any(map(self.is_in, (origin.author or "", *_texts_of(payload))))

    def is_in(self, text: str) -> bool:
        """Say whether `match` is in a text, in any letter case and spacing, or escaped as JSON."""
        return self.match is not None and any(self.wanted in each for each in forms(text))

    def excerpt(self, payload: Payload) -> str:
        """Return a line that lets the user recognise the event."""
        for text in _texts_of(payload):
            if self.match is None or self.is_in(text):
                line = SPACE.sub(" ", text)
                start = max(folded(line).find(self.wanted) - _AROUND, 0)
                if shown := line[start : start + 3 * _AROUND].strip():
                    return shown
        return ""

    def clear(self, origin: Origin) -> Origin:
        """Return an origin without the title and the names that are to go."""
        if self.covers(origin):
            return bare(origin)
        labels = origin.labels and {
            name: value
            for name, value in origin.labels.items()
            if not (name in _NAMING_LABELS and self.is_in(value))
        }
        title = None if self.is_in(origin.title or "") else origin.title
        return replace(origin, title=title, labels=labels)

    def is_in_ids(self, origin: Origin) -> bool:
        """Say whether an id or folder holds the text. These route an event, so they stay."""
        if self.user:
            return self.user in origin.session_id
        rest = bare(origin)
        fields = (rest.session_id, rest.user_id, rest.cwd, *(rest.labels or {}).values())
        return any(self.is_in(field or "") for field in fields)

    @cached_property
    def wanted(self) -> str:
        """The text to match, with its letter case and spacing folded."""
        return folded(self.match or "")


def bare(origin: Origin) -> Origin:
    """Return an origin without the words that people chose: the title and the names."""
    labels = {k: v for k, v in (origin.labels or {}).items() if k not in _NAMING_LABELS}
    return replace(origin, title=None, author=None, labels=labels or None)


def _texts_of(payload: Payload) -> Iterator[str]:
    if isinstance(payload, Turn):
        for message in payload.messages:
            yield from texts_in(message)
    elif isinstance(payload, Mirror):
        yield from (payload.text, payload.previous)
    elif isinstance(payload, ToolUse):
        values = {name: value for name, value in payload.arguments.items() if name != "action"}
        yield from values_in(values)
        yield payload.file_name or ""
        yield from _uploaded(payload.file_bytes)


def texts_in(message: Message) -> Iterator[str]:
    """Yield a message's text, the arguments of its tool calls, and its author."""
    yield message.text
    yield from (call.arguments for call in message.tool_calls)
    if message.role == "user" and message.name:
        yield message.name


def values_in(value: object) -> Iterator[str]:
    """Yield the strings and numbers in a JSON value as text, without its keys."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from values_in(item)
    elif value is not None and not isinstance(value, bool):
        yield str(value)


def _uploaded(content: bytes) -> Iterator[str]:
    files = [content] if content else []
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            yield from archive.namelist()
            files += _unpacked(archive)
    except (zipfile.BadZipFile, zlib.error, NotImplementedError, RuntimeError):
        pass  # no archive that can be read, so its own bytes are all there is to search
    for file in files:
        for encoding in _SEARCHED_ENCODINGS:
            yield file.decode(encoding, "replace")


def _unpacked(archive: zipfile.ZipFile) -> Iterator[bytes]:
    room = _MOST_UNPACKED
    for member in archive.infolist():
        with archive.open(member) as file:
            content = file.read(room)
        room -= len(content)
        yield content
