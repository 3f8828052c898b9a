"""Sends turns: under a key where the server has `/v1/learn`, and else as Hermes does."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

from memspool.events import Turn
from memspool.providers.contract import Job
from memspool.providers.http import NotFound, segment
from memspool.providers.outcomes import Unavailable, Unfinished, Unknown, as_detail
from memspool.providers.parts import Said, send_in_parts
from memspool.providers.retaindb.api import Api, SyncRestricted, timestamp, unclear

_PART_CHARS = 30_000  # the server states no limit, but its model has to read each part whole
_INGEST = "/v1/memory/ingest/session"
_LONGEST_PAUSE = 15
_MOST_POLLS = 250  # about an hour


def send_turn(api: Api, job: Job[Turn]) -> None:
    by = f"[{job.origin.author}] " if job.origin.author else ""
    said = [Said(m.role, by * (m.role == "user") + m.text) for m in job.payload.dialogue]
    send_in_parts(job, said, _PART_CHARS, partial(_send_part, api, job))


def _send_part(api: Api, job: Job[Turn], key: str, part: list[Said]) -> list[str]:
    _Part(api, job, key).send(part)
    return []


@dataclass(frozen=True)
class _Part:
    api: Api
    job: Job[Turn]
    key: str

    def send(self, part: list[Said]) -> None:
        if queued := self.job.steps.get(f"{self.key} queued"):
            self._poll(*queued)
            return
        when = timestamp(self.job.created_at)
        messages = [{"role": m.role, "content": m.text, "timestamp": when} for m in part]
        match self._post(self.api.scope(self.job.origin) | {"messages": messages}):
            case {"errors": [_, *_] as errors}:
                self._failed(errors)
            case {"memories_created": int()}:
                return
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
        """The server would replay this answer, so the next attempt needs another key."""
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
