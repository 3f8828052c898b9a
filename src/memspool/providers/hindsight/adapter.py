"""Delivers to Hindsight. Each job becomes a document of its own.

Hermes appends a session's turns to one document, named by the session's id. That one is never
touched: a resent append would be stored twice, and a replacement would erase the history.
"""

import json
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from memspool.events import Forget, Mirror, Origin, ToolUse, Turn
from memspool.providers.contract import Adapter, Job, Memory
from memspool.providers.hindsight import forgetting, retain, tools
from memspool.providers.hindsight.api import Server
from memspool.providers.hindsight.settings import (
    PART_CHARS,
    HindsightSettings,
    bank_from,
    private_bank,
)
from memspool.providers.listing import newest
from memspool.providers.outcomes import NOTHING_TO_SEND, Receipt
from memspool.providers.parts import Said, send_in_parts
from memspool.text.sequences import interleave

_CONTEXTS = {"memory": "a note that the agent keeps", "user": "the agent's note about the user"}
_NOTHING_FOUND = "Hindsight remembers nothing about that."
_TRACES = (
    "recall no longer finds what is deleted, but the server's own records may still quote it, "
    "such as its trace of model calls, which it keeps for a day by default"
)
_LONGEST_PREFETCH = 60.0


class HindsightAdapter(Adapter):
    """Delivers writes to each origin's bank, and reads from it and from the shared one."""

    def __init__(self, server: Server, settings: HindsightSettings, profile: str) -> None:
        self._server = server
        self._settings = settings
        self._profile = profile
        self._with_missions: set[str] = set()
        self._configured: set[str] = set()
        self._configuring = threading.Lock()

    def sync_turns(self, jobs: Sequence[Job[Turn]]) -> Receipt:
        turns = [(job, said) for job in jobs if (said := list(retain.said_in(job.payload)))]
        if not turns:
            return NOTHING_TO_SEND
        first = replace(jobs[0], key=jobs[0].batch_key)
        if len(jobs) == 1:
            ids = self._retain_in_parts(
                first,
                turns[0][1],
                lambda part: retain.conversation(self._settings, [(first, part)]),
            )
        else:  # whole or not at all: the members of a rejected batch are sent again
            ids = self._retain(first, first.key, retain.conversation(self._settings, turns))
        return Receipt(ref=self._ref(first, ids))

    def mirror(self, job: Job[Mirror]) -> Receipt:
        """Delete the old text before storing the new, or Hindsight would merge the two."""
        change = job.payload
        if not job.ref and not change.text:  # Hermes mirrors nothing, so there is no other copy
            return NOTHING_TO_SEND
        if job.ref and not job.steps.get("erased"):
            forgetting.delete(self._server, *json.loads(job.ref))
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
            facts = self._facts(query, origin, seconds)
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
            found = self._facts(query, origin, seconds)
        if found and settings.recall_prompt_preamble:
            return [Memory(settings.recall_prompt_preamble, standing=True), *found]
        return found

    def list_memories(self, origin: Origin, limit: int) -> list[Memory]:
        own, shared = self._in_banks(origin, lambda bank: self._server.list_facts(bank, limit))
        return newest(own + shared, limit)

    def forget(self, job: Job[Forget]) -> dict[str, str]:
        forgetting.forget(self._server, job, self._bank(job.origin), self._shared(job.origin))
        return {"": _TRACES}

    def check(self, origin: Origin) -> None:
        self._server.recall(self._bank(origin), "connection check", self._settings.seconds)

    def close(self) -> None:
        self._server.close()

    def _shared(self, origin: Origin) -> str:
        """Name the bank that Hermes's own adapter uses."""
        settings = self._settings
        return bank_from(settings.bank_id_template, origin, self._profile) or settings.bank

    def _bank(self, origin: Origin) -> str:
        """Name the bank that takes this origin's writes."""
        shared = self._shared(origin)
        return private_bank(shared, origin.user_id) if origin.isolated else shared

    def _prepared_bank(self, bank: str, shared: str) -> str:
        """Give a bank the shared one's configuration and the missions, once, and return it."""
        if bank != shared and bank not in self._configured:
            with self._configuring:  # two copies at once would each add the directives
                if bank not in self._configured:
                    self._server.copy_configuration(shared, bank)
                    self._configured.add(bank)
        wanted = (
            ("reflect_mission", self._settings.bank_mission),
            ("retain_mission", self._settings.bank_retain_mission),
        )
        missions = {key: text for key, text in wanted if text}
        needed = missions and bank not in self._with_missions
        if needed and self._server.set_missions(bank, missions):
            self._with_missions.add(bank)
        return bank

    def _facts(self, query: str, origin: Origin, seconds: float) -> list[Memory]:
        """Recall from the origin's banks. Their scores do not compare, so their ranks alternate."""
        own, shared = self._in_banks(origin, lambda bank: self._server.recall(bank, query, seconds))
        return interleave(own, shared)

    def _in_banks(
        self, origin: Origin, read: Callable[[str], list[Memory]]
    ) -> tuple[list[Memory], list[Memory]]:
        """Read the origin's bank and, for an isolated user, what else the shared bank holds."""
        own = read(self._bank(origin))
        shared = read(self._shared(origin)) if origin.isolated else []
        known = {fact.text for fact in own}
        return own, [fact for fact in shared if fact.text not in known]

    def _reflect(self, query: str, origin: Origin, seconds: float) -> str:
        """Reflect on each of the origin's banks, as one reflection cannot span two."""
        server, shared = self._server, self._shared(origin)
        if not origin.isolated:
            return server.reflect(self._prepared_bank(shared, shared), query, seconds)
        banks = {"this user's own memories": self._bank(origin), "shared memories": shared}
        answers = {
            source: text
            for source, bank in banks.items()
            if server.has_memories(bank, seconds)  # an empty bank would cost a model's call too
            and (text := server.reflect(self._prepared_bank(bank, shared), query, seconds))
        }
        if len(answers) < len(banks):
            return next(iter(answers.values()), "")
        return "\n\n".join(f"From {source}: {text}" for source, text in answers.items())

    def _retain_note(
        self, job: Job[Any], text: str, context: str | None, tags: Sequence[str] = (), **more: str
    ) -> list[str]:
        def item(part: list[Said]) -> dict[str, Any]:
            content = "".join(said.text for said in part)
            return retain.note(self._settings, job, content, context, tags, **more)

        return self._retain_in_parts(job, [Said("user", text)], item)

    def _retain_in_parts(
        self, job: Job[Any], said: list[Said], item: Callable[[list[Said]], dict[str, Any]]
    ) -> list[str]:
        def send(key: str, part: list[Said]) -> list[str]:
            blank = not any(each.text.strip() for each in part)  # the server refuses that
            return [] if blank else self._retain(job, key, item(part))

        return send_in_parts(job, said, PART_CHARS, send)

    def _retain(self, job: Job[Any], key: str, item: dict[str, Any]) -> list[str]:
        bank = self._prepared_bank(self._bank(job.origin), self._shared(job.origin))
        document = forgetting.OURS + key
        item = {**item, "document_id": document}
        if self._settings.retain_async:
            operation = retain.Retain(self._server, job.steps, bank, item).advance()
            return [document, forgetting.OPERATION + operation]
        self._server.retain_now(bank, item)
        return [document]

    def _ref(self, job: Job[Any], ids: list[str]) -> str:
        return json.dumps([self._bank(job.origin), *ids])
