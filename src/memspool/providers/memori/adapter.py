"""Delivers to Memori, which has no idempotency key and nothing to read a write back by.

A turn takes two requests: one records it, and the other has memories drawn from it. Each is a step
of its own, so a failure of the second never repeats the first.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from typing import Any

from memspool.config.profile import Profile
from memspool.events import Mirror, Origin, ToolUse, Turn
from memspool.providers.contract import Adapter, Job, Memory
from memspool.providers.memori import tools
from memspool.providers.memori.api import Cloud, Conflict, EmptyReply, Place, places_of, post
from memspool.providers.memori.recall import Reader, drop_list
from memspool.providers.memori.settings import LONGEST_ID, MemoriSettings
from memspool.providers.memori.tools import TOOLS
from memspool.providers.network import Network
from memspool.providers.outcomes import NOTHING_TO_SEND, Receipt, Rejected, Unknown
from memspool.providers.parts import Said, send_in_parts
from memspool.text.safe import as_object

_PART_CHARS = 100_000  # Memori states no limit
_NOTES_SESSION = "memspool-notes"
_MAYBE_SIGNED_UP = {
    "error": "Memori's reply was lost, so the email may have gone out. The request was not "
    "repeated: have the user look in their inbox first."
}
# What these take is sent by a job of its own, and what they return came from Memori.
_MEMORY_TOOLS = ("memory", *(tool.name for tool in TOOLS))
_ABOUT = {"memory": "the agent's notes", "user": "the agent's notes about the user"}


class MemoriAdapter(Adapter):
    """Records turns and memory edits in Memori, and has memories drawn from them."""

    def __init__(self, settings: MemoriSettings, profile: Profile) -> None:
        self._settings = settings
        self._profile = profile.name
        self._cloud = Cloud(settings, Network.of(profile.files))
        self._reader = Reader(settings, self._cloud)

    def sync_turns(self, jobs: Sequence[Job[Turn]]) -> Receipt:
        [job] = jobs
        said = _texts_of_turn(job.payload, job.origin.author)
        if not any(each.text for each in said):
            return NOTHING_TO_SEND
        return self._capture(job, job.origin.session_id, said)

    def mirror(self, job: Job[Mirror]) -> Receipt:
        receipt = self._capture(job, _NOTES_SESSION, _texts_of_change(job.payload))
        drop_list(self.notes, self._place(job.origin))
        return receipt

    def write_tool(self, job: Job[ToolUse]) -> Receipt:
        use = job.payload
        if use.name == tools.SIGN_UP.name:
            return self._sign_up(job)
        body = {"content": tools.FEEDBACK.parse(use.arguments).content}
        post(self._cloud.hosts.api, "agent/feedback", body)
        return Receipt(result={"result": "Sent."})

    def read_tool(self, use: ToolUse, origin: Origin) -> dict[str, Any]:
        return self._reader.tool(use, origin)

    def recall(self, query: str, origin: Origin) -> list[Memory]:
        return self._reader.recall(query, origin, self.notes)

    def check(self, origin: Origin) -> None:
        self._reader.fetch_list(places_of(self._settings, origin)[-1])

    def close(self) -> None:
        self._cloud.close()

    def _capture(self, job: Job[Any], session: str, said: list[Said]) -> Receipt:
        hosts, place = self._cloud.hosts, self._place(job.origin)
        session = place.session(session)
        shared = {
            "attribution": {
                "entity": {"id": place.entity},
                "process": {"id": self._process(job.origin)},
            },
            "project": {"id": place.project},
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
            with suppress(EmptyReply):  # the vendor's SDK needs no reply here, so there may be none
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

    def _place(self, origin: Origin) -> Place:
        return places_of(self._settings, origin)[0]

    def _process(self, origin: Origin) -> str:
        identity = (origin.labels or {}).get("agent_identity") or self._profile
        name = self._settings.process_id or identity
        return name if len(name) <= LONGEST_ID else sha256(name.encode()).hexdigest()


def _step(
    job: Job[Any], name: str, said: list[Said], deliver: Callable[[list[dict[str, Any]]], None]
) -> None:
    """Send a step once, in its own parts, as one host may refuse a size that the other took."""

    def send(key: str, part: list[Said]) -> list[str]:
        deliver(messages(part))
        return []

    if not job.steps.get(name):
        send_in_parts(replace(job, key=f"{name} part"), said, _PART_CHARS, send)
        job.steps.record(name, True)


def _meta(version: str) -> dict[str, Any]:
    return {
        "sdk": {"lang": "python", "version": version},
        "framework": {"provider": None},
        "llm": {"model": {"provider": None, "sdk": {"version": None}, "version": None}},
        "platform": {"provider": "hermes"},
        "storage": {"cockroachdb": False, "dialect": None},
    }


def _texts_of_turn(turn: Turn, author: str | None) -> list[Said]:
    """List a turn's texts. A tool call is `args N NAME` and `result N NAME`, so it can be split."""
    asked = "\n\n".join(m.text for m in turn.dialogue if m.role == "user")
    said = [Said("user", f"{author}: {asked}" if author and asked else asked)]
    calls = [(at, call) for at, m in enumerate(turn.messages) for call in m.tool_calls]
    for number, (at, call) in enumerate(calls):
        if call.name not in _MEMORY_TOOLS:
            result = next((m.text for m in turn.messages[at:] if m.tool_call_id == call.id), None)
            said.append(Said(f"args {number} {call.name}", call.arguments))
            said += [] if result is None else [Said(f"result {number} {call.name}", result)]
    spoken = [m for m in turn.dialogue if m.role == "assistant"]
    replies = [m for m in spoken if m.is_reply] or spoken
    return [*said, Said("assistant", "\n\n".join(m.text for m in replies))]


def _texts_of_change(change: Mirror) -> list[Said]:
    """Describe a memory edit as a conversation, as Memori can neither change nor delete."""
    lines = [f"Added to {_ABOUT[change.target]}: {change.text}"]
    if change.action != "add":
        lines = [f"Struck from {_ABOUT[change.target]}, as no longer true: {change.previous}"]
        lines += [f"In its place: {change.text}"] if change.text else []
    return [Said("user", "\n".join(lines)), Said("assistant", "Noted.")]


def messages(part: list[Said]) -> list[dict[str, Any]]:
    """Build the user's message, and then the assistant's, which carries the trace of tools."""
    texts = {"user": "", "assistant": ""}
    calls: dict[str, dict[str, str]] = {}
    for said in part:
        field, _, call = said.role.partition(" ")
        whole = calls.setdefault(call, {}) if call else texts
        whole[field] = whole.get(field, "") + said.text
    tools = [
        {
            "name": call.partition(" ")[2],
            "args": as_object(fields.get("args", ""), unreadable="_raw"),
            "result": fields.get("result"),
        }
        for call, fields in calls.items()
    ]
    traces = {"user": None, "assistant": {"tools": tools} if tools else None}
    return [
        {"role": role, "content": text, "type": "text", "trace": traces[role]}
        for role, text in texts.items()
    ]
