"""Delivers to Hindsight. Each job becomes a document of its own.

Hermes appends a session's turns to one document, named by the session's id. That one is never
touched: a resent append would be stored twice, and a replacement would erase the history.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from memspool.events import Forget, Mirror, Origin, ToolUse, Turn
from memspool.providers.contract import Adapter, Job, Memory
from memspool.providers.hindsight import documents, forgetting, tools
from memspool.providers.hindsight.banks import bank_from
from memspool.providers.hindsight.operations import Retain
from memspool.providers.hindsight.server import Server
from memspool.providers.hindsight.settings import PART_CHARS, HindsightSettings
from memspool.providers.outcomes import NOTHING_TO_SEND, Receipt
from memspool.providers.parts import Said, send_in_parts

_CONTEXTS = {"memory": "a note that the agent keeps", "user": "the agent's note about the user"}
_NOTHING_FOUND = "Hindsight remembers nothing about that."
_TRACES = (
    "recall no longer finds what is deleted, but the server's own records may still quote it, "
    "such as its trace of model calls, which it keeps for a day by default"
)
_LONGEST_PREFETCH = 60.0


class HindsightAdapter(Adapter):
    def __init__(self, server: Server, settings: HindsightSettings, profile: str) -> None:
        self._server = server
        self._settings = settings
        self._profile = profile
        self._briefed: set[str] = set()

    def sync_turns(self, jobs: Sequence[Job[Turn]]) -> Receipt:
        turns = [(job, said) for job in jobs if (said := list(documents.said_in(job.payload)))]
        if not turns:
            return NOTHING_TO_SEND
        first = replace(jobs[0], key=jobs[0].batch_key)
        if len(jobs) == 1:
            ids = self._retain_in_parts(
                first,
                turns[0][1],
                lambda part: documents.conversation(self._settings, [(first, part)]),
            )
        else:  # whole or not at all: the members of a rejected batch are sent again
            ids = self._retain(first, first.key, documents.conversation(self._settings, turns))
        return Receipt(ref=self._ref(first, ids))

    def mirror(self, job: Job[Mirror]) -> Receipt:
        """The old text goes first, or Hindsight would merge it with the new in one observation."""
        change = job.payload
        if not job.ref and not change.text:  # Hermes mirrors nothing, so there is no other copy
            return NOTHING_TO_SEND
        if job.ref and not job.steps.get("erased"):
            forgetting.Stored.of(job.ref).delete(self._server)
            job.steps.record("erased", True)
        if not change.text:
            return Receipt()
        new = self._retain_note(job, change.text, _CONTEXTS[change.target], target=change.target)
        return Receipt(ref=self._ref(job, new))

    def write_tool(self, job: Job[ToolUse]) -> Receipt:
        call = tools.RETAIN.parse(job.payload.arguments)
        ids = self._retain_note(job, call.content, call.context, call.tags)
        return Receipt(ref=self._ref(job, ids), result={"result": "Stored."})

    def read_tool(self, use: ToolUse, origin: Origin) -> dict[str, Any]:
        seconds = self._settings.seconds
        if use.name == tools.REFLECT.name:
            text = self._reflect(tools.REFLECT.parse(use.arguments).query, origin, seconds)
        else:
            query = tools.RECALL.parse(use.arguments).query
            facts = self._server.recall(self._bank(origin), query, seconds)
            text = "\n".join(f"{number}. {fact.text}" for number, fact in enumerate(facts, 1))
        return {"result": text or _NOTHING_FOUND}

    def recall(self, query: str, origin: Origin) -> list[Memory]:
        settings = self._settings
        query = query[: settings.recall_max_input_chars or None]
        seconds = min(settings.seconds, _LONGEST_PREFETCH)
        if settings.recalls_by_reflecting:
            text = self._reflect(query, origin, seconds)
            found = [Memory(text)] if text else []
        else:
            facts = self._server.recall(self._bank(origin), query, seconds)
            found = [Memory(fact.text, fact.id or None) for fact in facts]
        if found and settings.recall_prompt_preamble:
            return [Memory(settings.recall_prompt_preamble, standing=True), *found]
        return found

    def forget(self, job: Job[Forget]) -> dict[str, str]:
        forgetting.forget(self._server, job, self._bank(job.origin))
        return {"": _TRACES}

    def check(self, origin: Origin) -> None:
        self._server.recall(self._bank(origin), "connection check", self._settings.seconds)

    def close(self) -> None:
        self._server.close()

    def _bank(self, origin: Origin) -> str:
        settings = self._settings
        return bank_from(settings.bank_id_template, origin, self._profile) or settings.bank

    def _briefed_bank(self, origin: Origin) -> str:
        """The bank, once it has been given the missions that the settings have for it."""
        bank = self._bank(origin)
        wanted = (
            ("reflect_mission", self._settings.bank_mission),
            ("retain_mission", self._settings.bank_retain_mission),
        )
        missions = {key: text for key, text in wanted if text}
        if bank not in self._briefed and missions and self._server.set_missions(bank, missions):
            self._briefed.add(bank)
        return bank

    def _reflect(self, query: str, origin: Origin, seconds: float) -> str:
        return self._server.reflect(self._briefed_bank(origin), query, seconds)

    def _retain_note(
        self, job: Job[Any], text: str, context: str | None, tags: Sequence[str] = (), **more: str
    ) -> list[str]:
        def item(part: list[Said]) -> dict[str, Any]:
            content = "".join(said.text for said in part)
            return documents.note(self._settings, job, content, context, tags, **more)

        return self._retain_in_parts(job, [Said("user", text)], item)

    def _retain_in_parts(
        self, job: Job[Any], said: list[Said], item: Callable[[list[Said]], dict[str, Any]]
    ) -> list[str]:
        def send(key: str, part: list[Said]) -> list[str]:
            blank = not any(each.text.strip() for each in part)  # the server refuses that
            return [] if blank else self._retain(job, key, item(part))

        return send_in_parts(job, said, PART_CHARS, send)

    def _retain(self, job: Job[Any], key: str, item: dict[str, Any]) -> list[str]:
        bank, document = self._briefed_bank(job.origin), forgetting.OURS + key
        item = {**item, "document_id": document}
        if self._settings.retain_async:
            operation = Retain(self._server, job.steps, bank, item).advance()
            return [document, forgetting.operation_id(operation)]
        self._server.retain_now(bank, item)
        return [document]

    def _ref(self, job: Job[Any], ids: list[str]) -> str:
        return forgetting.Stored(self._bank(job.origin), ids).ref
