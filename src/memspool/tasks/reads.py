"""Answers an agent's requests: a recall, or a tool that only reads."""

import logging
import time
from dataclasses import replace
from typing import Any

from memspool.errors import MemspoolError, describe
from memspool.events import CHECK, Origin, Recall, ToolUse
from memspool.journal import Transaction
from memspool.journal.queue import providers, requests
from memspool.journal.queue.requests import Request
from memspool.journal.records import audiences, copies, erasures, provider_state
from memspool.journal.records.copies import Pace
from memspool.journal.search import recall_state
from memspool.providers.contract import Memory, Provider
from memspool.providers.outcomes import Misconfigured, Starting
from memspool.recall.cache import Answer
from memspool.tasks.context import ProfileContext
from memspool.text.safe import storable

log = logging.getLogger(__name__)

_MOST_MEMORIES = 50
_LONGEST_MEMORY = 20_000


def answer(context: ProfileContext, request_id: int) -> str | None:
    """Put a request to the provider, once, and return what went wrong, if anything did."""
    name = context.profile.settings.provider
    active = context.usable_provider(name)
    with context.database.write(lock="rows", durable=False) as tx:
        request = requests.take(tx, request_id, context.name)
        provider = active if request and request.provider == name else None
        epoch = _begin_recall(tx, context, request, provider) if request else 0
    if request and request.payload == CHECK:
        context.refresh()  # the settings were written a moment ago
    if request and isinstance(request.payload, Recall):
        return _recall(context, request, request.payload, epoch)
    if request and isinstance(request.payload, ToolUse):
        return _tool(context, request, request.payload)
    return None


def _begin_recall(
    tx: Transaction, context: ProfileContext, request: Request, provider: Provider | None
) -> int:
    """Have a recall's copy made or renewed, if need be, and return the asker's epoch."""
    if not isinstance(request.payload, Recall):
        return 0
    key = context.name, request.provider, request.origin
    local = bool(provider and provider.local)
    state = provider_state.read(tx, *key, local=local)
    if provider and provider.lists:
        copies.note_use(tx, *key)
        if state.copy and state.copy.stale:
            copies.renew(tx, *key, Pace.of(local=local))
    return state.epoch


def _recall(context: ProfileContext, request: Request, recall: Recall, epoch: int) -> str | None:
    started = time.monotonic()
    memories, problem, refused = None, None, False
    answered_at: list[float] = []

    def so_far(found: list[Memory]) -> None:
        answered_at.append(time.monotonic())
        _cache(context, request, epoch, found)
        with context.database.write(lock="rows", durable=False) as tx:
            requests.answer(tx, request.id, {})  # still open, and no longer overdue

    try:
        with context.adapter(request.provider) as adapter:
            origin = _origin(context, request)
            started = time.monotonic()  # connecting happens once, and says nothing of the next time
            memories = adapter.recall_in_stages(recall.query, origin, so_far)
    except Exception as error:  # noqa: BLE001 - the worker's outer edge
        problem, refused = _explain(request, error), isinstance(error, Misconfigured)
    seconds = min(answered_at, default=time.monotonic()) - started

    if memories is not None:
        _cache(context, request, epoch, memories)
    with context.database.write(lock="rows", durable=False) as tx:
        providers.record_recall(tx, context.name, request.provider, seconds, problem, refused)
        requests.delete(tx, request.id)
    if context.database.shared:
        context.cache.mark_done(request.id)
    return problem


def _cache(context: ProfileContext, request: Request, epoch: int, memories: list[Memory]) -> None:
    with context.database.read(snapshot=False) as tx:
        current = recall_state.epoch(tx, context.name, request.provider, request.origin.user)
        if current != epoch or erasures.under_way(tx, context.name, request.provider):
            return
    kept = [replace(m, text=storable(m.text[:_LONGEST_MEMORY])) for m in memories[:_MOST_MEMORIES]]
    context.cache.add(request.provider, request.origin, Answer(request.id, epoch, kept))


def _origin(context: ProfileContext, request: Request) -> Origin:
    return audiences.at_provider(context.database, context.name, request.provider, request.origin)


def _tool(context: ProfileContext, request: Request, use: ToolUse) -> str | None:
    problem = refusal = None
    reply: dict[str, Any]
    try:
        with context.adapter(request.provider) as adapter:
            if use == CHECK:
                adapter.check(request.origin)
                reply = {"status": "done"}
            else:
                reply = adapter.read_tool(use, _origin(context, request))
    except Exception as error:  # noqa: BLE001 - the worker's outer edge
        problem = _explain(request, error)
        refusal = problem if isinstance(error, Misconfigured) else None
        reply = {"error": problem}
        if use == CHECK and isinstance(error, Starting):
            reply["starting"] = True
    with context.database.write(lock="rows", durable=False) as tx:
        providers.change(tx, context.name, request.provider, reads_refused=refusal)
        requests.answer(tx, request.id, reply)
    return problem


def _explain(request: Request, error: Exception) -> str:
    problem = describe(error)
    if not isinstance(error, MemspoolError):
        problem = f"the {request.provider} adapter failed: {problem}"
    log.warning("Request %d failed: %s", request.id, problem)
    return problem
