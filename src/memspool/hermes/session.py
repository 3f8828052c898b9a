"""Extends the client's session with undo, delegation and the mirroring of memory files."""

import logging
import time
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from memspool.client import history_tools
from memspool.client.session import Messages, Session
from memspool.client.tool_calls import begin_tool
from memspool.errors import JournalBusy, JournalUnreachable, SettingsError
from memspool.events import Message, Target, Turn
from memspool.hermes.blocks import Blocks, are_kept
from memspool.hermes.state import Undone
from memspool.history import masked
from memspool.history.importing.hermes_messages import users_words
from memspool.history.importing.memory_files import TARGETS, entries_in, path_of
from memspool.history.masked import MaskedTexts
from memspool.ingest.transcript import digest
from memspool.ingest.writes import Aside, Asked, FileChange, Resumption, Undo
from memspool.journal import Transaction
from memspool.journal.records import memory_files, transcripts, undo

log = logging.getLogger(__name__)

T = TypeVar("T")

_SAVE_SECONDS = 10
_inodes: dict[Path, int] = {}
"""The inode that each file had when this process last found it whole."""


class HermesSession(Session):
    """A session with the operations that only Hermes's hooks need."""

    def prefetch_unseen(self, message: str, blocks: Blocks) -> str:
        """Do `prefetch` with `skip_seen`, where only the blocks that Hermes has kept are seen."""
        kept = are_kept(self._origin.platform, self._runtime.profile.files.config)
        if not (kept and isinstance(message, str)):
            return self.prefetch(message)
        before = blocks.seen_with(message)
        seen = set(before)
        context, _ = self._recall(message, seen=seen)
        blocks.add(message, context, seen - before)
        return context

    def with_interrupted(self, user: Any, messages: Messages) -> Any:
        """Return the user's message, with any interrupted one that Hermes joined but left out."""
        last = next((m.get("content") for m in reversed(messages) if m.get("role") == "user"), None)
        if not (isinstance(user, str) and isinstance(last, str) and last.endswith(f"\n\n{user}")):
            return user
        earlier = Message("user", self._runtime.cleaner.content(last.removesuffix(user)))
        profile, chat = self._runtime.profile.name, self._origin.session_id
        seen = self._if_in_reach(lambda tx: transcripts.whole(tx, profile, chat)) or []
        return user if digest(earlier) in seen[-1:] else last

    def without_earlier(self, messages: list[Any], earlier: Sequence[Any]) -> list[Any]:
        """Cut a transcript after the last exchange that one of the `earlier` messages began."""
        if not earlier:
            return messages
        asked = {n: self._words(m["content"]) for n, m in enumerate(messages) if _is_asking(m)}
        form_of = MaskedTexts(asked.values()).form_of
        left = Counter(form_of(self._words(users_words(each))) for each in earlier)
        last = -1
        for position, words in asked.items():
            if left[words]:
                left[words] -= 1
                last = position
        if last < 0:
            return messages
        return messages[next((n for n in asked if n > last), len(messages)) :]

    def run_tool(self, name: str, arguments: object, user_spoke_at: float | None) -> dict[str, Any]:
        """Do `call_tool`. `user_spoke_at` is when a person began this turn, if one did."""
        if name == history_tools.FORGET.name and not (user_spoke_at and self._captures):
            return {"error": "Only a user can ask to forget, and no user began this turn."}
        self._runtime.refresh()
        return begin_tool(
            self._runtime,
            self._origin,
            str(name),
            arguments,
            parents=self._parents,
            user_spoke_at=user_spoke_at,
        )()

    def commit(self, messages: Messages) -> None:
        """Store the transcript and commit, as `end` does, for a session that goes on."""
        if self._may_write():
            self._save_transcript(messages, "interval")

    def resume(self) -> None:
        """Record that an earlier session is being continued."""
        self._runtime.outbox.put(Resumption(self._origin))

    def delegation(self, task: str, result: str, child_session_id: str) -> None:
        """Store a subagent's task and result as the assistant's words, so neither is the user's."""
        if not self._may_write():
            return
        cleaner = self._runtime.cleaner
        text = f"Delegated task: {cleaner.content(task)}\nResult: {cleaner.content(result)}"
        turn = Turn((Message("assistant", text),))
        cleaner.check(turn)
        key = f"{undo.DELEGATION}{child_session_id or uuid.uuid4()}"
        self._runtime.outbox.put(Aside(self._origin, self._parents, turn, key))

    def undo_last(self) -> None:
        """Take back the latest turn."""
        self._runtime.outbox.put(Undo(self._origin, self._parents, None))

    def undo(self, undone: Sequence[Undone]) -> None:
        """Take back one turn for each message, however often that message is given."""
        runtime, parents = self._runtime, self._parents
        chats = [self._origin.session_id, *parents]
        # Every hook of a session with an `/undo` comes here, and no undo waits in the inbox.
        done = self._if_in_reach(
            lambda tx: undo.names(tx, runtime.profile.name, chats), catch_up=False
        )
        if new := [each for each in undone if each.name not in (done or ())]:
            said = self._if_in_reach(lambda tx: masked.said_in(tx, runtime.profile.name, chats))
            form_of = (said or MaskedTexts(())).form_of
            asked = [
                Asked(e.name, form_of(self._words(users_words(e.content))), e.before, e.after)
                for e in new
            ]
            runtime.outbox.put(Undo(self._origin, parents, asked))

    def memory_written(self, action: str, target: str, text: str, old_text: str | None) -> None:
        """Journal a change that Hermes's memory tool has made."""
        change = self._change(action, target, text, old_text)
        name = self._runtime.profile.name
        seen = self._if_in_reach(lambda tx: memory_files.last_seen(tx, name, change.target)) or []

        def file_entries() -> list[str] | None:
            if not path_of(self._runtime, change.target).exists():
                return None
            return self._read_entries(change.target, known=[*seen, change.text])

        if self._may_write():
            self._runtime.outbox.put(FileChange(self._origin, change, file_entries))

    def compare_memory_files(self, turn_began: float) -> None:
        """Journal edits to the memory files. One from before this turn is the last speaker's."""
        runtime = self._runtime
        if not self._captures or runtime.spool.has_more_than(0):  # a later comparison sees it all
            return
        for target in TARGETS:
            with runtime.database.read() as tx:
                seen = memory_files.last_seen(tx, runtime.profile.name, target)
            if not self._may_write():
                if seen is not None:  # or what changes meanwhile would be sent after all
                    with runtime.database.write() as tx:
                        memory_files.stop_following(tx, runtime.profile.name)
            elif self._has_changed(target, seen):
                self._compare(target, turn_began)

    def _words(self, content: Any) -> str:
        """Return a message's text as the journal would have it, whatever its size."""
        return replace(self._runtime.cleaner, limit=2**62).content(content).strip()

    def _read_entries(
        self, target: Target, seen: list[str] | None = None, known: Sequence[str] = ()
    ) -> list[str] | None:
        """Return a memory file's entries, or None if it cannot be read or may be half-written.

        An entry whose masked form is among `seen` or `known` keeps that form.
        """
        form_of = MaskedTexts(seen or known).form_of
        try:
            now = list(dict.fromkeys(map(form_of, entries_in(self._runtime, target))))
        except SettingsError as error:  # `trouble.current` tells the user
            log.warning("A memory file is not mirrored: %s", error)
            return None
        return None if _may_be_partial(path_of(self._runtime, target), seen or [], now) else now

    def _has_changed(self, target: Target, seen: list[str] | None) -> bool:
        if (now := self._read_entries(target, seen)) is None:
            return False
        with self._runtime.database.read() as tx:
            return not memory_files.unchanged(tx, self._runtime.profile.name, target, now)

    def _compare(self, target: Target, turn_began: float) -> None:
        path = path_of(self._runtime, target)
        with self._runtime.appending() as appender:  # read under the lock, to be the latest reader
            seen = memory_files.last_seen(appender.tx, appender.profile, target)
            if (now := self._read_entries(target, seen)) is None:
                return
            origin = None
            if path.exists() and (changed := path.stat().st_mtime) < turn_began:
                origin = memory_files.speaker_at(appender.tx, appender.profile, changed)
            memory_files.compare(appender, origin or self._origin, target, now)
        with suppress(FileNotFoundError, NotADirectoryError):
            _inodes[path] = path.stat().st_ino

    def _if_in_reach(self, look: Callable[[Transaction], T], *, catch_up: bool = True) -> T | None:
        """Run an optional read, or return None, so that a busy journal cannot cost the write."""
        if self._runtime.outbox.out_of_reach:
            return None
        read = self._runtime.reading if catch_up else self._runtime.database.read
        try:
            with self._runtime.database.short_timeouts(), read() as tx:
                return look(tx)
        except (JournalBusy, JournalUnreachable):  # the write that follows will say so
            return None


def _is_asking(message: Any) -> bool:
    return bool(message.get("role") == "user" and message.get("content"))


def _may_be_partial(path: Path, before: Sequence[str], now: Sequence[str]) -> bool:
    """Return whether a file has lost its end only a moment ago, and may still be being saved.

    Neither of Hermes's own ways counts: a reset deletes the file, and the memory tool moves a whole
    new file into place.
    """
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    if not before or before[-1] in now:
        _inodes[path] = status.st_ino
        return False
    was_replaced = _inodes.get(path, status.st_ino) != status.st_ino
    is_recent = abs(time.time() - status.st_mtime) < _SAVE_SECONDS
    if not is_recent or (was_replaced and list(now) == list(before[:-1])):
        return False
    return len(now) < len(before) or before[-1].startswith(now[-1].rstrip("\0"))
