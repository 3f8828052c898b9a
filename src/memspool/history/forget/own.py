"""Forgets a text for the user of a chat: a preview first, and then only within their own history.

Nothing is stored between the two steps. The preview's confirmation says how far the history reached
and how much of it matched, and is signed, so any process can check it and no model can make one.
"""

import hmac
import json
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from sqlalchemy import func, select

from memspool.errors import InvalidInput
from memspool.events import Kind, Origin
from memspool.history import stored
from memspool.history.forget import carry_out, files, report, require_spool_empty
from memspool.history.forget.choice import Choice, Reach
from memspool.history.forget.finding import Found, search
from memspool.ingest.runtime import Runtime
from memspool.journal.schema import EVENTS
from memspool.journal.search import mentions
from memspool.results import ProviderErasure

_SHOWN = 20
_VALID_SECONDS = 3600
_WAIT_SECONDS = 5.0
_MOST_REWRITTEN_BYTES = 32 * 2**20
_PREVIEW_AGAIN = "call again without a confirmation, and show the user the new preview"


@dataclass(frozen=True)
class Preview:
    """What would be erased, and the confirmation that erases it."""

    matches: int
    excerpts: list[str]
    """A line from each of the newest matches."""
    confirmation: str


@dataclass(frozen=True)
class Erased:
    """What has been erased."""

    turns: int
    memories: int
    providers: list[ProviderErasure]


class _Previewed(NamedTuple):
    """What a confirmation says of its preview."""

    at_ms: int
    last_event: int
    matches: int


class Request:
    """One user's request to forget a text. `parents` are the earlier ids of the same chat."""

    def __init__(self, runtime: Runtime, asker: Origin, text: str, parents: Sequence[str]) -> None:
        if asker.group and not asker.user_id:
            raise InvalidInput(
                "nothing can be forgotten from this group chat, as it does not say who is speaking"
            )
        self._runtime = runtime
        self._asker = asker
        self._sessions = (asker.session_id, *parents)
        self._text = text
        self._choice = Choice.of(None, None, text)

    def preview(self) -> Preview:
        """Find what has the text, and change nothing."""
        runtime = self._runtime
        require_spool_empty(runtime)
        with runtime.database.read() as tx:
            last_event = tx.execute(select(func.max(EVENTS.c.id))).scalar() or 0
        choice = self._choice_up_to(last_event)
        found, entries = search(runtime, choice), files.unowned_matches(runtime, choice)
        with runtime.database.read() as tx:
            newest = stored.events(tx, EVENTS.c.id.in_(sorted(found.events)[-_SHOWN:]))
        lines = [*entries, *(choice.excerpt(event.payload) for event in reversed(newest))]
        lines += filter(choice.is_in, (origin.title or "" for _, origin in found.sessions))
        matches = self._count(found, entries, last_event)
        previewed = _Previewed(time.time_ns() // 10**6, last_event, matches)
        excerpts = list(dict.fromkeys(filter(None, lines)))[:_SHOWN]
        return Preview(matches, excerpts, self._signed(previewed, self._asker.session_id))

    def confirm(self, confirmation: str, user_spoke_at: float | None) -> Erased:
        """Erase what was previewed, and this chat's mentions of the text since then."""
        runtime, previewed = self._runtime, self._checked(confirmation, user_spoke_at)
        require_spool_empty(runtime)
        choice = self._choice_up_to(previewed.last_event)
        found, entries = search(runtime, choice), files.unowned_matches(runtime, choice)
        if self._count(found, entries, previewed.last_event) > previewed.matches:
            raise InvalidInput(f"nothing was erased, as more has the text now; {_PREVIEW_AGAIN}")
        with runtime.database.write() as tx:
            mentions.expect(tx, runtime.profile.name, self._asker, self._text)
        runtime.outbox.expect_forgotten_words(self._asker.session_id)
        files.remove(runtime, choice, entries, found.events)
        tally, _ = carry_out(runtime, choice, found, _WAIT_SECONDS, scrub=_is_small(runtime))
        memories = len(tally.entries) + tally.kinds[Kind.TOOL] + len(entries)
        return Erased(tally.kinds[Kind.TURN], memories, report.providers(runtime, tally))

    def _choice_up_to(self, last_event: int) -> Choice:
        return replace(self._choice, reach=Reach(self._asker, last_event, self._sessions))

    def _count(self, found: Found, entries: Sequence[str], last_event: int) -> int:
        """Count the matches, without those that this chat has added since the preview."""
        titles = sum(origin.session_id not in self._sessions for _, origin in found.sessions)
        return sum(event <= last_event for event in found.events) + titles + len(entries)

    def _signed(self, previewed: _Previewed, session: str) -> str:
        asker, runtime = self._asker, self._runtime
        audience = [runtime.profile.name, asker.user, asker.recall_platform, asker.group, session]
        message = json.dumps([*audience, self._choice.wanted, *previewed]).encode()
        signature = hmac.new(runtime.database.id.encode(), message, "sha256").hexdigest()[:16]
        return "-".join([*(f"{number:x}" for number in previewed), signature])

    def _checked(self, confirmation: str, user_spoke_at: float | None) -> _Previewed:
        try:
            previewed = _Previewed._make(int(part, 16) for part in confirmation.split("-")[:-1])
        except (ValueError, TypeError):
            previewed = _Previewed(0, 0, 0)
        given = confirmation.encode(errors="replace")
        valid = (self._signed(previewed, session).encode() for session in self._sessions)
        if not any(hmac.compare_digest(given, each) for each in valid):
            raise InvalidInput(
                "nothing was erased, as this confirmation is not from a preview of the same text "
                f"in this conversation; {_PREVIEW_AGAIN}"
            )
        if time.time() - previewed.at_ms / 1000 > _VALID_SECONDS:
            raise InvalidInput(f"nothing was erased, as the preview is too old; {_PREVIEW_AGAIN}")
        if user_spoke_at is not None and user_spoke_at * 1000 < previewed.at_ms + 1:
            raise InvalidInput(
                "nothing was erased, as the user has not answered yet; show them the preview, end "
                "your turn, and use this confirmation only if their next message agrees"
            )
        return previewed


def _is_small(runtime: Runtime) -> bool:
    """Say whether rewriting the journal's file, which holds up all writers, takes only a moment."""
    profile = runtime.profile
    return not profile.postgres_url and profile.journal_path.stat().st_size <= _MOST_REWRITTEN_BYTES
