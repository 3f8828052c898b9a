"""Delivers to the fact file. A job's key is stored with its change, so it takes effect once."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from memspool.events import Forget, Mirror, Origin, SessionEnd, ToolUse, Turn
from memspool.providers.contract import Adapter, Job, Memory
from memspool.providers.holographic import forgetting
from memspool.providers.holographic.database import FactFile
from memspool.providers.holographic.facts import HAS_NUMPY, Facts
from memspool.providers.holographic.language import statements
from memspool.providers.holographic.lookup import Fact, Lookup
from memspool.providers.holographic.settings import HolographicSettings
from memspool.providers.holographic.tools import FACT_FEEDBACK, FACT_STORE, FactStore
from memspool.providers.outcomes import NOTHING_TO_SEND, Receipt

if HAS_NUMPY:  # now, so that the import does not count as a slow first recall
    import memspool.providers.holographic.vectors  # noqa: F401

_RECALLED = 5
_CATEGORY_OF_TARGET = {"user": "user_pref", "memory": "general"}


class HolographicAdapter(Adapter):
    def __init__(self, path: Path, settings: HolographicSettings) -> None:
        self._file = FactFile(path)
        self._settings = settings

    def sync_turns(self, jobs: Sequence[Job[Turn]]) -> Receipt:
        return NOTHING_TO_SEND  # the store holds facts; turns are recalled from the journal

    def session_end(self, job: Job[SessionEnd]) -> Receipt:
        turns = job.history() if self._settings.auto_extract else []
        said = [m.text for turn in turns for m in turn.dialogue if m.role == "user"]
        found = [statement for text in said for statement in statements(text)]

        def extract(facts: Facts) -> Receipt:
            ids = [facts.add_for(job.key, content, category) for content, category in found]
            return Receipt(ref=" ".join(map(str, ids)))

        return self._once(job, extract) if found else NOTHING_TO_SEND

    def mirror(self, job: Job[Mirror]) -> Receipt:
        entry = job.payload

        def apply(facts: Facts) -> Receipt:
            category = _CATEGORY_OF_TARGET[entry.target]
            fact_id = facts.mirror(job.subject or job.key, entry.previous, entry.text, category)
            return Receipt(ref=None if fact_id is None else str(fact_id))

        return self._once(job, apply)

    def write_tool(self, job: Job[ToolUse]) -> Receipt:
        return self._once(job, lambda facts: Receipt(result=_change(facts, job.key, job.payload)))

    def read_tool(self, use: ToolUse, origin: Origin) -> dict[str, Any]:
        call = FACT_STORE.parse(use.arguments)
        min_trust = call.min_trust
        if min_trust is None:
            min_trust = self._settings.min_trust_threshold if call.action == "search" else 0
        with self._file.reading() as db:
            found = _look_up(Lookup(db, self._settings, min_trust, call.limit, call.category), call)
        return {"facts" if call.action == "list" else "results": found, "count": len(found)}

    def recall(self, query: str, origin: Origin) -> list[Memory]:
        with self._file.reading() as db:
            lookup = Lookup(db, self._settings, self._settings.min_trust_threshold, _RECALLED)
            return [Memory(fact["content"], str(fact["fact_id"])) for fact in lookup.search(query)]

    def forget(self, job: Job[Forget]) -> dict[str, str]:
        writes = [w for w in job.payload.writes if w.call not in ("sync_turns", "pre_compress")]
        if not writes:
            return {}
        with self._file.writing() as db:
            before = db.total_changes
            kept = forgetting.forget(Facts(db, self._settings), writes)
            if db.total_changes > before:
                job.steps.record("changed", True)
        if job.steps.get("changed"):
            self._file.scrub()
        return kept

    def close(self) -> None:
        self._file.close()

    def _once(self, job: Job[Any], change: Callable[[Facts], Receipt]) -> Receipt:
        with self._file.writing() as db:
            done = db.execute("SELECT * FROM memspool_jobs WHERE key = ?", [job.key]).fetchone()
            if done:
                return Receipt(ref=done["ref"], result=json.loads(done["result"]))
            receipt = change(Facts(db, self._settings))
            record = [job.key, receipt.ref, json.dumps(receipt.result)]
            db.execute("INSERT INTO memspool_jobs VALUES (?, ?, ?)", record)
        return receipt


def _change(facts: Facts, key: str, use: ToolUse) -> dict[str, Any]:
    if use.name == FACT_FEEDBACK.name:
        report = FACT_FEEDBACK.parse(use.arguments)
        rated = facts.feedback(report.fact_id, helpful=report.action == "helpful")
        return rated or {"error": f"No fact has the id {report.fact_id}."}
    call = FACT_STORE.parse(use.arguments)
    if call.action == "add":
        added = facts.add_for(key, call.content or "", call.category or "general", call.tags or "")
        return {"fact_id": added, "status": "added"}
    fact_id = call.fact_id or 0
    if call.action == "remove":
        return {"removed": facts.remove(fact_id)}
    if call.content and (twin := facts.id_of(call.content)) not in (None, fact_id):
        return {"error": f"Fact {twin} says exactly that already; remove fact {fact_id} instead."}
    changes = call.model_dump(include={"content", "category", "tags", "trust_delta"})
    return {"updated": facts.update(fact_id, **changes)}


def _look_up(lookup: Lookup, call: FactStore) -> list[Fact]:
    match call.action:
        case "search":
            return lookup.search(call.query or "")
        case "probe":
            return lookup.probe(call.entity or "")
        case "related":
            return lookup.related(call.entity or "")
        case "reason":
            return lookup.reason(call.entities or [])
        case "contradict":
            return lookup.contradictions()
        case _:
            return lookup.listing()
