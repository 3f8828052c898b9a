"""A session, with what Hermes needs beyond the client API."""

import uuid
from collections.abc import Sequence
from typing import Any

from memspool.client.session import Messages, Session
from memspool.client.transcript import digest
from memspool.events import Message, SessionEnd, Target, Turn
from memspool.hermes.memory_files import TARGETS, entries_in, path_of
from memspool.hermes.messages import users_words
from memspool.hermes.state import Undone
from memspool.journal import memory_files, passages, sessions, undo


class HermesSession(Session):
    def with_interrupted(self, user: Any, messages: Messages) -> Any:
        """Hermes joins a message that was interrupted to the next, and reports only the latter."""
        last = next((m.get("content") for m in reversed(messages) if m.get("role") == "user"), None)
        if not (isinstance(user, str) and isinstance(last, str) and last.endswith(f"\n\n{user}")):
            return user
        earlier = Message("user", self._runtime.cleaner.content(last.removesuffix(user)))
        with self._runtime.database.read() as tx:
            seen = sessions.seen(tx, self._runtime.profile.name, self._origin.session_id)
        return user if digest(earlier) in seen[-1:] else last

    def commit(self, messages: Messages) -> None:
        """Like `end`, for a session that goes on."""
        if self._may_write():
            self._capture.transcript(messages, lambda session: session.end(SessionEnd("interval")))

    def resume(self) -> None:
        with self._runtime.database.write(durable=False) as tx:
            sessions.resume(tx, self._runtime.profile.name, self._origin.session_id)

    def delegation(self, task: str, result: str, child_session_id: str) -> None:
        """Both sides are the assistant's words, so no provider takes the task for the user's."""
        if not self._may_write():
            return
        cleaner = self._runtime.cleaner
        text = f"Delegated task: {cleaner.content(task)}\nResult: {cleaner.content(result)}"
        turn = Turn((Message("assistant", text),))
        cleaner.check(turn)
        key = f"{undo.DELEGATION}{child_session_id or uuid.uuid4()}"
        with self._capture.session() as session:
            if not session.has_key(key):
                session.add_turn(turn, passages.of_turn(turn, None), None, key)

    def undo_last(self) -> None:
        with self._runtime.appending() as appender:
            exchanges = undo.latest(appender.tx, appender.profile, self._lineage)
            if last := next((exchange for exchange in exchanges if not exchange.undone), None):
                undo.take_back(appender.tx, appender.profile, last, "last")

    def undo(self, undone: Sequence[Undone]) -> None:
        """Each takes back one turn, however often it is given."""
        profile = self._runtime.profile.name
        with self._runtime.database.read() as tx:
            if {each.name for each in undone} <= undo.names(tx, profile, self._lineage):
                return
        with self._runtime.database.write() as tx:
            done = undo.names(tx, profile, self._lineage)
            exchanges = undo.latest(tx, profile, self._lineage)
            for each in (each for each in undone if each.name not in done):
                words = self._runtime.cleaner.content(users_words(each.content)).strip()
                for exchange in exchanges:
                    in_time = exchange.created_at < each.before
                    if in_time and not exchange.undone and _says(exchange.asked, words):
                        undo.take_back(tx, profile, exchange, each.name)
                        break

    def memory_written(self, action: str, target: str, text: str, old_text: str | None) -> None:
        change = self._change(action, target, text, old_text)
        if self._may_write():
            with self._runtime.appending() as appender:
                exists = path_of(self._runtime, change.target).exists()
                now = entries_in(self._runtime, change.target) if exists else None
                memory_files.report(appender, self._origin, change, now)

    def compare_memory_files(self, turn_began: float) -> None:
        """A change from before this turn is put down to whoever had spoken last."""
        runtime = self._runtime
        if not self._captures:
            return
        for target in TARGETS:
            with runtime.database.read() as tx:
                seen = memory_files.last_seen(tx, runtime.profile.name, target)
            if not self._may_write():
                if seen is not None:  # or what changes meanwhile would be sent after all
                    with runtime.database.write() as tx:
                        memory_files.stop_following(tx, runtime.profile.name)
            elif seen is None or set(seen) != set(entries_in(self._runtime, target)):
                self._compare(target, turn_began)

    def _compare(self, target: Target, turn_began: float) -> None:
        path = path_of(self._runtime, target)
        with self._runtime.appending() as appender:  # read under the lock, to be the latest reader
            origin = None
            if path.exists() and (changed := path.stat().st_mtime) < turn_began:
                origin = memory_files.speaker_at(appender.tx, appender.profile, changed)
            memory_files.compare(
                appender, origin or self._origin, target, entries_in(self._runtime, target)
            )

    @property
    def _lineage(self) -> list[str]:
        return [self._origin.session_id, *self._capture.parents]


def _says(asked: str, words: str) -> bool:
    """An interrupted message may stand before them."""
    return asked.split() == words.split() or asked.endswith(f"\n\n{words}")
