"""Delivers to Memori, which has no idempotency key and nothing to read a write back by.

A turn takes two requests: one records it, and the other has memories drawn from it. Each is a step
of its own, so a failure of the second never repeats the first.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from typing import Any

from memspool.events import Mirror, Origin, ToolUse, Turn
from memspool.providers.contract import Adapter, Job, Memory
from memspool.providers.http import NotFound
from memspool.providers.memori import tools, turns
from memspool.providers.memori.cloud import Cloud, Conflict, NoWords, post
from memspool.providers.memori.settings import LONGEST_ID, USUAL_PROJECT, MemoriSettings
from memspool.providers.outcomes import NOTHING_TO_SEND, Receipt, Rejected, Unavailable, Unknown
from memspool.providers.parts import Said, send_in_parts
from memspool.providers.tools import Tool
from memspool.text.safe import storable

_PART_CHARS = 100_000  # Memori states no limit
_QUERY_BYTES = 2000  # it goes in the URL, where each byte may take three
_NOTES_SESSION = "memspool-notes"
_READS: dict[str, tuple[Tool[Any], str]] = {
    tools.RECALL.name: (tools.RECALL, "agent/recall"),
    tools.SUMMARY.name: (tools.SUMMARY, "agent/recall/summary"),
    tools.COMPACTION.name: (tools.COMPACTION, "agent/compaction"),
}
_LISTS = ("facts", "results", "memories", "data")  # the vendor's clients expect any of these
_SPOILT = "Memori answered a read with something other than results"
_MAYBE_SIGNED_UP = {
    "error": "Memori's reply was lost, so the email may have gone out. The request was not "
    "repeated: have the user look in their inbox first."
}


class MemoriAdapter(Adapter):
    def __init__(self, settings: MemoriSettings, profile: str) -> None:
        self._settings = settings
        self._profile = profile
        self._cloud = Cloud(settings)

    def sync_turns(self, jobs: Sequence[Job[Turn]]) -> Receipt:
        [job] = jobs
        said = turns.said_in(job.payload, job.origin.author)
        if not any(each.text for each in said):
            return NOTHING_TO_SEND
        return self._capture(job, job.origin.session_id, said)

    def mirror(self, job: Job[Mirror]) -> Receipt:
        return self._capture(job, _NOTES_SESSION, turns.said_of(job.payload))

    def write_tool(self, job: Job[ToolUse]) -> Receipt:
        use = job.payload
        if use.name == tools.SIGN_UP.name:
            return self._sign_up(job)
        body = {"content": tools.FEEDBACK.parse(use.arguments).content}
        post(self._cloud.hosts.api, "agent/feedback", body)
        return Receipt(result={"result": "Sent."})

    def read_tool(self, use: ToolUse, origin: Origin) -> dict[str, Any]:
        if use.name == tools.QUOTA.name:
            return self._get("sdk/quota")
        tool, route = _READS[use.name]
        try:
            found = self._look_up(route, tool.parse(use.arguments).parameters(), origin)
        except Rejected as error:
            return {"error": f"{error}: {error.detail}"}
        if found is None:
            return {"error": "Memori knows no such project or session."}
        if tool is tools.RECALL and not found.keys().isdisjoint(_LISTS):
            _texts(found)  # the model gets the reply as it is, unless it is spoilt
        return found

    def recall(self, query: str, origin: Origin) -> list[Memory]:
        reply = self._look_up("agent/recall", {"query": query}, origin)
        return [Memory(storable(text)) for text in _texts(reply)] if reply else []

    def close(self) -> None:
        self._cloud.close()

    def _capture(self, job: Job[Any], session: str, said: list[Said]) -> Receipt:
        hosts = self._cloud.hosts
        shared = {
            "attribution": {
                "entity": {"id": self._settings.entity_id},
                "process": {"id": self._process(job.origin)},
            },
            "project": {"id": self._project(job.origin)},
        }

        def record(messages: list[dict[str, Any]]) -> None:
            body = {**shared, "messages": messages, "session": {"id": session}}
            post(hosts.api, "agent/conversation/turn", body)

        def augment(messages: list[dict[str, Any]]) -> None:
            body = {
                **shared,
                "conversation": {"messages": messages},
                "meta": _meta(hosts.sdk_version),
                "session": {"id": session, "summary": None},
                "trace": messages[-1]["trace"],
            }
            with suppress(NoWords):  # the vendor's SDK needs no reply here, so there may be none
                post(hosts.collector, "agent/augmentation", body)

        _step(job, "recorded", said, record)
        _step(job, "augmented", said, augment)
        return Receipt()

    def _sign_up(self, job: Job[ToolUse]) -> Receipt:
        if job.in_doubt:
            return Receipt(result=_MAYBE_SIGNED_UP, contacted=False)
        body = {"email": tools.SIGN_UP.parse(job.payload.arguments).email}
        try:
            reply = post(self._cloud.hosts.api, "sdk/account", body)
        except Unknown:
            return Receipt(result=_MAYBE_SIGNED_UP, contacted=False)
        except (Conflict, Rejected) as error:
            return Receipt(result={"error": f"{error}: {error.detail}"})
        return Receipt(result=reply if reply and isinstance(reply, dict) else {"result": "Sent."})

    def _look_up(self, route: str, given: dict[str, Any], origin: Origin) -> dict[str, Any] | None:
        """None if Memori does not know what was named."""
        query = {"project_id": self._project(origin), **given}
        if "query" in given:
            query |= {"query": _shortened(given["query"]), "entity_id": self._settings.entity_id}
        try:
            return self._get(route, params=query)
        except NotFound:
            self._get("sdk/quota")  # a wrong URL is 404 too, and fails again here
            return None

    def _get(self, route: str, **request: Any) -> dict[str, Any]:
        reply = self._cloud.hosts.api.read("GET", route, seconds=30, **request)
        if not reply or not isinstance(reply, dict):
            raise Unavailable(_SPOILT)
        return reply

    def _project(self, origin: Origin) -> str:
        workspace = (origin.labels or {}).get("agent_workspace")
        return self._settings.project_id or workspace or USUAL_PROJECT

    def _process(self, origin: Origin) -> str:
        identity = (origin.labels or {}).get("agent_identity") or self._profile
        name = self._settings.process_id or identity
        return name if len(name) <= LONGEST_ID else sha256(name.encode()).hexdigest()


def _step(
    job: Job[Any], name: str, said: list[Said], deliver: Callable[[list[dict[str, Any]]], None]
) -> None:
    """Each step has parts of its own, as one host may refuse a size that the other took."""

    def send(key: str, part: list[Said]) -> list[str]:
        deliver(turns.messages(part))
        return []

    if not job.steps.get(name):
        send_in_parts(replace(job, key=f"{name} part"), said, _PART_CHARS, send)
        job.steps.record(name, True)


def _texts(reply: dict[str, Any]) -> list[str]:
    lists = [reply[key] for key in _LISTS if isinstance(reply.get(key), list)]
    items = next(filter(None, lists), ())
    texts: list[Any] = [item.get("content") if isinstance(item, dict) else item for item in items]
    if not lists or not all(isinstance(text, str) for text in texts):
        raise Unavailable(_SPOILT)
    return texts


def _meta(version: str) -> dict[str, Any]:
    return {
        "sdk": {"lang": "python", "version": version},
        "framework": {"provider": None},
        "llm": {"model": {"provider": None, "sdk": {"version": None}, "version": None}},
        "platform": {"provider": "hermes"},
        "storage": {"cockroachdb": False, "dialect": None},
    }


def _shortened(query: str) -> str:
    """Of a long one, the start and the end."""
    data, half = query.encode(), _QUERY_BYTES // 2
    if len(data) <= _QUERY_BYTES:
        return query
    return f"{data[:half].decode(errors='ignore')} {data[-half:].decode(errors='ignore')}"
