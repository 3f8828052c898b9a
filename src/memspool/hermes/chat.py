"""The conversation that one plugin serves: which session it is in, and who is speaking."""

import re
import threading
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from memspool.hermes import state
from memspool.hermes.blocks import Blocks
from memspool.hermes.session import HermesSession
from memspool.history.importing.hermes_messages import users_words
from memspool.ingest import arguments
from memspool.ingest.arguments import is_background, origin_here
from memspool.ingest.runtime import Runtime
from memspool.journal.records import audiences

_LABELS = (
    "agent_identity",
    "agent_workspace",
    "chat_id",
    "chat_name",
    "chat_type",
    "gateway_session_key",
    "thread_id",
)
_USER_LABELS = ("user_name", "user_id_alt")
_AUTOMATIC_PLATFORMS = ("homeassistant", "msgraph_webhook", "webhook")
# How the messages begin with which Hermes starts a turn by itself.
_BY_HERMES = re.compile(
    r"\[(?:IMPORTANT: (?!The user has invoked)|System|Session was|ASYNC DELEGATION|Continuing)"
)


def as_bot(user_id: Any, name: Any) -> tuple[Any, str]:
    """Return a bot's id and name, such that its words cannot pass for those of a person."""
    return user_id or "bot", f"{name or user_id or 'another agent'}, a bot"


class Chat:
    """A plugin's sessions. Hermes calls from several threads, and may report a turn late."""

    def __init__(self, home: Path, session_id: str, facts: Mapping[str, Any]) -> None:
        self.home = home
        self.session_id = session_id
        self.user_id: Any = facts.get("user_id")
        self.author: str | None = None
        self.is_bot = False
        self.blocks = Blocks()
        self._spoke: tuple[Any, float] | None = None
        self._facts = dict(facts)
        self._first_session_id = session_id
        self._parents: dict[str, list[str]] = {}
        self._sessions: dict[tuple[str, Any], HermesSession] = {}
        self._runtime: Runtime | None = None
        self._lock = threading.Lock()
        if parent := facts.get("parent_session_id"):
            self._parents[session_id] = [str(parent)]

    @property
    def listener(self) -> tuple[str, ...]:
        """A key for the chat's audience, the same in all of a gateway's requests for the chat."""
        names = ("platform", "user_id", "gateway_session_key")
        return tuple(str(self._facts.get(name)) for name in names)

    def set_speaker(self, user_id: Any, name: Any, is_bot: bool = False) -> None:
        """Set the author of the next turn, which in a shared chat is stored as that user's."""
        self.user_id, self.author = user_id or self._facts.get("user_id"), name or user_id
        self.is_bot = is_bot
        if is_bot:
            self.user_id, self.author = as_bot(user_id, name)

    def begin_turn(self, message: Any) -> None:
        """Note when the speaker began a turn, unless it was no person's doing."""
        automatic = self.is_bot or self._facts.get("platform") in _AUTOMATIC_PLATFORMS
        typed = isinstance(message, str) and users_words(message) and not _BY_HERMES.match(message)
        self._spoke = (self.user_id, time.time()) if typed and not automatic else None

    def spoke_at(self, user_id: Any = None) -> float | None:
        """Return when a user, by default the speaker, began this turn. None if they did not."""
        speaker, at = self._spoke or (None, None)
        return at if speaker == (user_id or self.user_id) else None

    def session(self, runtime: Runtime, session_id: str = "", user_id: Any = None) -> HermesSession:
        """Return the session for an id and a user, by default the current ones."""
        key = session_id or self.session_id, user_id or self.user_id
        with self._lock:
            if runtime is not self._runtime:
                self._runtime, self._sessions = runtime, {}
            if key not in self._sessions:
                self._sessions[key] = self._new_session(runtime, *key)
            return self._sessions[key]

    def everyone(self, runtime: Runtime) -> list[HermesSession]:
        """Return the current session once for each of its speakers, the present one first."""
        present = self.session(runtime)
        with self._lock:
            all_ = [each for (name, _), each in self._sessions.items() if name == self.session_id]
        return list(dict.fromkeys([present, *all_]))

    def switch(self, session_id: str, parent: str | None) -> None:
        """Move to another session. Give `parent` if it starts with that one's transcript."""
        with self._lock:
            if parent:
                self._parents[session_id] = [parent, *self._parents.get(parent, ())]
            self.session_id, self._sessions = session_id, {}

    def _new_session(self, runtime: Runtime, session_id: str, user_id: Any) -> HermesSession:
        facts, cleaner = self._facts, runtime.cleaner
        recorded = state.record_of(self.home, session_id).parents
        known = [*self._parents.get(session_id, ()), *recorded]
        parents = [arguments.name(parent, "a parent's id") for parent in dict.fromkeys(known)]
        names = _LABELS + _USER_LABELS * (user_id == facts.get("user_id"))
        labels = {name: arguments.name(facts[name], name) for name in names if facts.get(name)}
        if parents:
            labels["parent_session_id"] = parents[0]
        title = facts.get("session_title") if session_id == self._first_session_id else None
        user = None if user_id == "" else user_id
        origin = origin_here(cleaner, session_id, user, facts.get("platform"), title)
        capture = not is_background(origin, facts.get("agent_context"))
        origin = replace(origin, labels=labels or None)
        origin = audiences.scoped(origin, runtime.profile.settings.isolate_users, by_hermes=True)
        return HermesSession(runtime, origin, capture=capture, parents=parents)
