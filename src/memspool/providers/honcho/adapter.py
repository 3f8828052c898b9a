"""Delivers to Honcho. It has nothing to commit, so an end or a compression sends nothing."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from memspool.events import Forget, Mirror, Origin, ToolUse, Turn
from memspool.providers.contract import Adapter, Job, Memory, once
from memspool.providers.honcho import conclusions
from memspool.providers.honcho.api import Server
from memspool.providers.honcho.conclusions import Conclusions
from memspool.providers.honcho.forgetting import erase
from memspool.providers.honcho.messages import Messages
from memspool.providers.honcho.recall import Layers
from memspool.providers.honcho.sessions import Joined, Sessions
from memspool.providers.honcho.settings import Settings
from memspool.providers.honcho.tool_calls import ToolCalls
from memspool.providers.http import NotFound
from memspool.providers.outcomes import NOTHING_TO_SEND, Receipt, Unfinished

_DELETION_POLL_SECONDS = 5
_BEING_DELETED = (
    "Honcho is still deleting this session, and its new turns wait until that is done; "
    "after five minutes, check that Honcho's deriver is running"
)


class HonchoAdapter(Adapter):
    """Stores turns as messages, and memory edits as conclusions about the user."""

    def __init__(self, settings: Settings) -> None:
        self._settings, options = settings, settings.options
        self._server = server = Server(settings, self._may_renew_early)
        self._sessions = sessions = Sessions(server, settings)
        self._messages = Messages(server, options.message_max_chars)
        self._layers = Layers(server, sessions, options)
        self._tools = ToolCalls(server, sessions, options)

    def sync_turns(self, jobs: Sequence[Job[Turn]]) -> Receipt:
        if not any(job.payload.dialogue for job in jobs):
            return NOTHING_TO_SEND
        try:
            self._sessions.within(jobs[0].origin, partial(self._add_turns, jobs), posts=True)
        except NotFound:
            self._server.create_workspace()  # a wrong URL is 404 too, and fails again here
            raise Unfinished(_DELETION_POLL_SECONDS, trouble=_BEING_DELETED) from None
        return Receipt()

    def mirror(self, job: Job[Mirror]) -> Receipt:
        return self._sessions.within(job.origin, partial(self._mirror, job))

    def write_tool(self, job: Job[ToolUse]) -> Receipt:
        return self._tools.write(job)

    def read_tool(self, use: ToolUse, origin: Origin) -> dict[str, Any]:
        return self._tools.read(use, origin)

    def recall(self, query: str, origin: Origin) -> list[Memory]:
        return self.recall_in_stages(query, origin, lambda _: None)

    def recall_in_stages(
        self, query: str, origin: Origin, so_far: Callable[[list[Memory]], None]
    ) -> list[Memory]:
        return self._layers.recall(self.notes, query, origin, so_far)

    def forget(self, job: Job[Forget]) -> Mapping[str, str]:
        return erase(self._server, self._settings, job)

    def check(self, origin: Origin) -> None:
        self._server.check()

    def close(self) -> None:
        self._server.close()

    def _add_turns(self, jobs: Sequence[Job[Turn]], joined: Joined) -> None:
        if joined.being_deleted:
            raise Unfinished(_DELETION_POLL_SECONDS, trouble=_BEING_DELETED)
        self._messages.add(jobs, joined)

    def _mirror(self, job: Job[Mirror], joined: Joined) -> Receipt:
        change, about_user = job.payload, Conclusions(self._server, joined, joined.user)
        old_ids = (job.ref or "").split()
        if not job.ref and change.previous and change.target == "user":
            # Hermes's own adapter stores the entries of USER.md. Only the exact text finds one.
            old_ids = once(job.steps, "old ids", lambda: about_user.saying(change.previous)[-1:])
        new_ids = about_user.add(job, change.text) if change.text else []
        for old_id in old_ids:
            conclusions.delete(self._server, old_id)
        return Receipt(ref=" ".join(new_ids) or None)

    def _may_renew_early(self) -> bool:
        """Allow one early renewal an hour, as no token fixes the 401 of a wrong workspace."""
        return self.notes.count(f"renewals in hour {time.time() // 3600:.0f}") == 1
