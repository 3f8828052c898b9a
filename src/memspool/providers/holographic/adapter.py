"""Delivers to the fact files. A job's key is stored with its change, so it takes effect once."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from memspool.events import Forget, Mirror, Origin, Sent, SessionEnd, ToolUse, Turn
from memspool.providers.contract import Adapter, Job, Memory
from memspool.providers.digests import user_digest
from memspool.providers.holographic.database import PRIVATE_IDS_ABOVE, FactFile
from memspool.providers.holographic.facts import HAS_NUMPY, Facts
from memspool.providers.holographic.language import statements
from memspool.providers.holographic.lookup import Fact, Lookup
from memspool.providers.holographic.settings import HolographicSettings
from memspool.providers.holographic.tools import FACT_FEEDBACK, FACT_STORE, FactFeedback, FactStore
from memspool.providers.listing import epoch_seconds
from memspool.providers.outcomes import NOTHING_TO_SEND, Receipt

if HAS_NUMPY:  # now, so that the import does not count as a slow first recall
    import memspool.providers.holographic.vectors  # noqa: F401

_RECALLED = 5
_CATEGORY_OF_TARGET = {"user": "user_pref", "memory": "general"}


class HolographicAdapter(Adapter):
    """Reads and changes the shared facts, and those of each isolated user."""

    def __init__(self, path: Path, settings: HolographicSettings) -> None:
        self._shared = FactFile(path)
        self._private = FactFile(path, private=True)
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

        return self._once(job, user_digest(job.origin), extract) if found else NOTHING_TO_SEND

    def mirror(self, job: Job[Mirror]) -> Receipt:
        entry, owner = job.payload, user_digest(job.origin)
        subject, category = job.subject or job.key, _CATEGORY_OF_TARGET[entry.target]

        def remove_shared(facts: Facts) -> Receipt:
            facts.mirror(subject, entry.previous, "", category)
            return Receipt()

        def apply(facts: Facts) -> Receipt:
            was_private = int(job.ref or 0) > PRIVATE_IDS_ABOVE or facts.id_of(entry.previous)
            if owner and entry.previous and not was_private:
                self._once(job, "", remove_shared)  # as when stock Hermes stored the entry
            fact_id = facts.mirror(subject, entry.previous, entry.text, category)
            return Receipt(ref=None if fact_id is None else str(fact_id))

        return self._once(job, owner, apply)

    def write_tool(self, job: Job[ToolUse]) -> Receipt:
        tool = FACT_FEEDBACK if job.payload.name == FACT_FEEDBACK.name else FACT_STORE
        call = tool.parse(job.payload.arguments)
        changes_shared = call.action != "add" and (call.fact_id or 0) <= PRIVATE_IDS_ABOVE
        owner = "" if changes_shared else user_digest(job.origin)

        def apply(facts: Facts) -> Receipt:
            result = _change(facts, job.key, call)
            # Hermes answers an unknown id with false alone, and that stays for its own store.
            missed = not result.get("updated", result.get("removed", True))
            if missed and (job.origin.isolated or not changes_shared):
                result |= _unknown(call.fact_id)
            return Receipt(result=result)

        return self._once(job, owner, apply)

    def read_tool(self, use: ToolUse, origin: Origin) -> dict[str, Any]:
        call = FACT_STORE.parse(use.arguments)
        min_trust = call.min_trust
        if min_trust is None:
            min_trust = self._settings.min_trust_threshold if call.action == "search" else 0
        with self._reading(origin) as sources:
            lookup = Lookup(sources, self._settings, min_trust, call.limit, call.category)
            found = _look_up(lookup, call)
        return {"facts" if call.action == "list" else "results": found, "count": len(found)}

    def recall(self, query: str, origin: Origin) -> list[Memory]:
        with self._reading(origin) as sources:
            lookup = Lookup(sources, self._settings, self._settings.min_trust_threshold, _RECALLED)
            return [_recalled(fact) for fact in lookup.search(query)]

    def list_memories(self, origin: Origin, limit: int) -> list[Memory]:
        with self._reading(origin) as sources:
            lookup = Lookup(sources, self._settings, self._settings.min_trust_threshold, limit)
            return [_recalled(fact) for fact in lookup.newest()]

    def forget(self, job: Job[Forget]) -> dict[str, str]:
        writes = [w for w in job.payload.writes if w.call not in ("sync_turns", "pre_compress")]
        if not writes:
            return {}
        # The shared file is never skipped, as an isolated user may have rewritten a fact there.
        kept = self._forget(job, "", writes)
        if owner := user_digest(job.origin):
            kept |= self._forget(job, owner, writes)
        return kept

    def close(self) -> None:
        self._shared.close()
        self._private.close()

    def _forget(self, job: Job[Forget], owner: str, writes: list[Sent]) -> dict[str, str]:
        file, step = (self._private, "private changed") if owner else (self._shared, "changed")
        with self._writing(owner) as facts:
            before = facts.db.total_changes
            kept = facts.forget(writes)
            if facts.db.total_changes > before:
                job.steps.record(step, True)
        if job.steps.get(step):
            file.scrub()
        return kept

    def _once(self, job: Job[Any], owner: str, change: Callable[[Facts], Receipt]) -> Receipt:
        """Apply a change and record its receipt, or return the receipt of an earlier attempt."""
        with self._writing(owner) as facts:
            db = facts.db
            done = db.execute("SELECT * FROM memspool_jobs WHERE key = ?", [job.key]).fetchone()
            if done:
                return Receipt(ref=done["ref"], result=json.loads(done["result"]))
            receipt = change(facts)
            record = [job.key, receipt.ref, json.dumps(receipt.result)]
            db.execute("INSERT INTO memspool_jobs VALUES (?, ?, ?)", record)
        return receipt

    @contextmanager
    def _writing(self, owner: str) -> Iterator[Facts]:
        """Begin a transaction on an owner's facts or, with no owner, on the shared ones."""
        with (self._private if owner else self._shared).writing() as db:
            yield Facts(db, self._settings, owner)

    @contextmanager
    def _reading(self, origin: Origin) -> Iterator[list[Facts]]:
        """Open what the origin may read. A call that holds both files locks the private first."""
        with ExitStack() as stack:
            sources = []
            if owner := user_digest(origin):
                private = stack.enter_context(self._private.reading())
                sources.append(Facts(private, self._settings, owner))
            yield [*sources, Facts(stack.enter_context(self._shared.reading()), self._settings)]


def _recalled(fact: Fact) -> Memory:
    updated_at = epoch_seconds(fact["updated_at"])
    return Memory(fact["content"], str(fact["fact_id"]), updated_at=updated_at)


def _change(facts: Facts, key: str, call: FactStore | FactFeedback) -> dict[str, Any]:
    if isinstance(call, FactFeedback):
        rated = facts.feedback(call.fact_id, helpful=call.action == "helpful")
        return rated or _unknown(call.fact_id)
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


def _unknown(fact_id: int | None) -> dict[str, Any]:
    return {"error": f"No fact has the id {fact_id}."}


def _look_up(lookup: Lookup, call: FactStore) -> list[Fact]:
    if call.action == "search":
        return lookup.search(call.query or "")
    if call.action == "probe":
        return lookup.probe(call.entity or "")
    if call.action == "related":
        return lookup.related(call.entity or "")
    if call.action == "reason":
        return lookup.reason(call.entities or [])
    return lookup.contradictions() if call.action == "contradict" else lookup.listing()
