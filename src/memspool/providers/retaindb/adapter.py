"""Delivers to RetainDB. It draws memories from each turn at once, so an end has nothing to add."""

import logging
import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

from memspool.config.files import read_text
from memspool.config.profile import Profile, secrets_in
from memspool.errors import SettingsError
from memspool.events import Forget, Mirror, Origin, ToolUse, Turn
from memspool.providers.contract import Adapter, Job, Memory, once
from memspool.providers.http import NotFound, segment
from memspool.providers.network import Network
from memspool.providers.outcomes import (
    NOTHING_TO_SEND,
    ProviderError,
    Receipt,
    Rejected,
    Unavailable,
    Unfinished,
    Unknown,
    as_detail,
)
from memspool.providers.parts import Said, send_in_parts
from memspool.providers.retaindb import forgetting, tools
from memspool.providers.retaindb.api import Api, SyncRestricted, chars_within, timestamp, unclear
from memspool.providers.retaindb.files import Files
from memspool.providers.retaindb.memories import PENDING, Memories
from memspool.providers.retaindb.recall import Recall
from memspool.providers.retaindb.settings import AGENT, RetainDBSettings
from memspool.text.redact import redact
from memspool.text.safe import storable
from memspool.text.split import split

log = logging.getLogger(__name__)

_PART_CHARS = 30_000  # the server states no limit, but its model has to read each part whole
_INGEST = "/v1/memory/ingest/session"
_LONGEST_PAUSE = 15
_MOST_POLLS = 250  # about an hour
_SEED_CHARS = 32_000
_SEED_SECONDS = 20


class RetainDBAdapter(Adapter):
    """Sends turns to RetainDB, and passes other calls on to its memories, files and recall."""

    def __init__(self, settings: RetainDBSettings, profile: Profile) -> None:
        self._api = api = Api(settings, Network.of(profile.files))
        self._memories = Memories(api)
        self._files = Files(api, lambda: self.notes)
        self._recall = Recall(api, self._files)
        self._soul = _Soul(api, profile)

    def sync_turns(self, jobs: Sequence[Job[Turn]]) -> Receipt:
        [job] = jobs  # of a batch, the server would read only the last few messages
        if not job.payload.dialogue:
            return NOTHING_TO_SEND
        by = f"[{job.origin.author}] " if job.origin.author else ""
        said = [Said(m.role, by * (m.role == "user") + m.text) for m in job.payload.dialogue]
        request = partial(_TurnRequest, self._api, job)
        send_in_parts(job, said, _PART_CHARS, lambda key, part: request(key).send(part))
        self._soul.seed()
        return Receipt()

    def mirror(self, job: Job[Mirror]) -> Receipt:
        return Receipt(ref=" ".join(self._memories.mirror(job)) or None)

    def write_tool(self, job: Job[ToolUse]) -> Receipt:
        if job.payload.name in tools.FILE_TOOL_NAMES:
            return self._files.write_tool(job)
        if job.payload.name == tools.REMEMBER.name:
            call = tools.REMEMBER.parse(job.payload.arguments)
            ids = self._memories.store(job, call.content, call.memory_type, call.importance)
            result = {"success": True, "memory_id": ids[0]}
            parts = {"memory_ids": ids} if len(ids) > 1 else {}
            return Receipt(ref=" ".join(ids), result=result | parts)
        memory_id = tools.FORGET.parse(job.payload.arguments).memory_id
        if memory_id.startswith(PENDING):
            error = "That id is temporary. Search again in some seconds for the lasting one."
            return Receipt(result={"error": error}, contacted=False)
        if once(job.steps, "allowed", lambda: self._memories.may_change(memory_id, job.origin)):
            if deleted := self._memories.delete(memory_id, job.origin):
                self._memories.hide(job, [memory_id])
            if deleted or job.in_doubt:
                return Receipt(result={"success": True, "memory_id": memory_id})
        return Receipt(result={"error": f"No memory has the id {memory_id}."})

    def read_tool(self, use: ToolUse, origin: Origin) -> dict[str, Any]:
        if use.name in tools.FILE_TOOL_NAMES:
            return self._files.read_tool(use, origin)
        if use.name == tools.PROFILE.name:
            return self._memories.profile(origin)
        if use.name == tools.CONTEXT.name:
            return self._recall.for_tool(tools.CONTEXT.parse(use.arguments).query, origin)
        call = tools.SEARCH.parse(use.arguments)
        return self._memories.search(call.query, origin, min(call.top_k, tools.MOST_RESULTS))

    def recall(self, query: str, origin: Origin) -> list[Memory]:
        return self.recall_in_stages(query, origin, lambda _: None)

    def recall_in_stages(
        self, query: str, origin: Origin, so_far: Callable[[list[Memory]], None]
    ) -> list[Memory]:
        return self._recall.recall(query, origin, so_far)

    def forget(self, job: Job[Forget]) -> dict[str, str]:
        return forgetting.forget(self._memories, self._files, job)

    def check(self, origin: Origin) -> None:
        self._api.profile(origin)

    def close(self) -> None:
        self._api.close()


@dataclass(frozen=True)
class _TurnRequest:
    """Sends one part of a turn: under a key if the server has `/v1/learn`, else as Hermes does."""

    api: Api
    job: Job[Turn]
    key: str

    def send(self, part: list[Said]) -> list[str]:
        """Post the messages, or poll the server's job if they were queued. No ids come back."""
        if queued := self.job.steps.get(f"{self.key} queued"):
            self._poll(*queued)
            return []
        when = timestamp(self.job.created_at)
        messages = [{"role": m.role, "content": m.text, "timestamp": when} for m in part]
        match self._post(self.api.scope(self.job.origin) | {"messages": messages}):
            case {"errors": [_, *_] as errors}:
                self._failed(errors)
            case {"memories_created": int()}:
                return []
            case {"job_id": str(queued_as)}:
                self._wait(queued_as, 0)
        raise unclear()

    def _post(self, body: dict[str, Any]) -> Any:
        try:
            key = f"{self.key}.{self._failures}"
            return self.api.write_once("/v1/learn", key, body | {"mode": "conversation"})
        except (NotFound, SyncRestricted):
            try:
                return self.api.write("POST", _INGEST, json=body | {"write_mode": "sync"})
            except SyncRestricted:
                return self.api.write("POST", _INGEST, json=body | {"write_mode": "async"})

    def _poll(self, queued_as: str, polls: int) -> None:
        try:
            reply = self.api.read("GET", f"/v1/memory/jobs/{segment(queued_as)}")
        except NotFound:
            self.api.profile(self.job.origin)  # a wrong URL is 404 too, and fails again here
            self._failed("its job has vanished")
        match reply:
            case {"job": {"status": str(status)} as queued} | ({"status": str(status)} as queued):
                if status.upper() == "FAILED" or polls >= _MOST_POLLS:
                    self._failed(queued.get("error") or "its job did not finish")
                if status.upper() != "COMPLETED":
                    self._wait(queued_as, polls + 1)
            case _:
                raise Unavailable("RetainDB answered a read with something other than a job")

    def _wait(self, queued_as: str, polls: int) -> NoReturn:
        self.job.steps.record(f"{self.key} queued", [queued_as, polls])
        raise Unfinished(min(2 ** min(polls, 4), _LONGEST_PAUSE))

    def _failed(self, cause: object) -> NoReturn:
        """Count and raise a failure. The server would replay it, so a retry needs a new key."""
        self.job.steps.record(f"{self.key} failures", self._failures + 1)
        self.job.steps.record(f"{self.key} queued", None)
        raise Unknown(
            "RetainDB took a turn, and failed to draw its memories",
            detail=as_detail(cause, self.api.key_headers.values()),
            running=False,
        )

    @property
    def _failures(self) -> int:
        return int(self.job.steps.get(f"{self.key} failures") or 0)


class _Soul:
    """Tells RetainDB who the agent is, from the home's SOUL.md."""

    def __init__(self, api: Api, profile: Profile) -> None:
        self._api = api
        self._path = profile.home / "SOUL.md"
        self._secrets = secrets_in(os.environ, profile.files.env, keys=api.key_headers.values())
        self._sent = ""
        self._sending = threading.Lock()

    def seed(self) -> None:
        """Send the file once for each wording. A failure holds up no turn: the next tries again."""
        if not self._sending.acquire(blocking=False):
            return
        try:
            if (text := read_text(self._path).strip()) not in ("", self._sent):
                self._send(text)
                self._sent = text
        except (ProviderError, SettingsError) as error:
            log.warning("SOUL.md has not reached RetainDB yet: %s", error)
        finally:
            self._sending.release()

    def _send(self, text: str) -> None:
        clean = redact(storable(text), self._secrets)
        path = f"/v1/memory/agent/{AGENT}/seed"
        try:
            for part in split(clean, chars_within(_SEED_CHARS, clean)):
                body = {"project": self._api.settings.project, "content": part, "source": "soul_md"}
                self._api.write("POST", path, seconds=_SEED_SECONDS, json=body)
        except (NotFound, Rejected) as error:
            log.warning("RetainDB does not take SOUL.md: %s", error)
