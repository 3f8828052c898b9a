"""Answers an agent's requests: a recall, or a tool that only reads."""

import logging
import time
from dataclasses import replace
from typing import Any

from memspool.errors import MemspoolError, describe
from memspool.events import CHECK, Origin, Recall, ToolUse
from memspool.journal.queue import providers, requests
from memspool.journal.queue.requests import Request
from memspool.journal.records import audiences, erasures
from memspool.providers.contract import Memory
from memspool.providers.outcomes import Misconfigured, Starting
from memspool.recall.cache import Answer
from memspool.tasks.context import Site
from memspool.text.safe import storable

log = logging.getLogger(__name__)

_MOST_MEMORIES = 50
_LONGEST_MEMORY = 20_000


def answer(site: Site, request_id: int) -> str | None:
    """Ask the provider, once. Returns what went wrong, if anything did."""
    with site.database.write(durable=False) as tx:
        request = requests.take(tx, request_id, site.name)
        epoch = providers.health(tx, site.name, request.provider).recall_epoch if request else 0
    if request and request.payload == CHECK:
        site.refresh()  # the settings were written a moment ago
    if request and isinstance(request.payload, Recall):
        return _recall(site, request, request.payload, epoch)
    if request and isinstance(request.payload, ToolUse):
        return _tool(site, request, request.payload)
    return None


def _recall(site: Site, request: Request, recall: Recall, epoch: int) -> str | None:
    started = time.monotonic()
    memories, problem, refused = None, None, False
    answered_at: list[float] = []

    def so_far(found: list[Memory]) -> None:
        answered_at.append(time.monotonic())
        _cache(site, request, epoch, found)
        with site.database.write(durable=False) as tx:
            requests.answer(tx, request.id, {})  # still open, and no longer overdue

    try:
        with site.adapter(request.provider) as adapter:
            origin = _origin(site, request)
            started = time.monotonic()  # connecting happens once, and says nothing of the next time
            memories = adapter.recall_in_stages(recall.query, origin, so_far)
    except Exception as error:  # noqa: BLE001 - the worker's outer edge
        problem, refused = _explain(request, error), isinstance(error, Misconfigured)
    seconds = min(answered_at, default=time.monotonic()) - started

    if memories is not None:
        _cache(site, request, epoch, memories)
    with site.database.write(durable=False) as tx:
        providers.record_recall(tx, site.name, request.provider, seconds, problem)
        providers.record_refusal(tx, site.name, request.provider, problem if refused else None)
        requests.delete(tx, request.id)
    return problem


def _cache(site: Site, request: Request, epoch: int, memories: list[Memory]) -> None:
    with site.database.read() as tx:
        if providers.health(tx, site.name, request.provider).recall_epoch != epoch:
            return
        if erasures.under_way(tx, site.name, request.provider):
            return
    kept = [replace(m, text=storable(m.text[:_LONGEST_MEMORY])) for m in memories[:_MOST_MEMORIES]]
    scope = audiences.cache_scope(request.origin)
    site.cache.add(request.provider, scope, Answer(request.id, epoch, kept))


def _origin(site: Site, request: Request) -> Origin:
    return audiences.at_provider(site.database, site.name, request.provider, request.origin)


def _tool(site: Site, request: Request, use: ToolUse) -> str | None:
    problem, refused = None, False
    reply: dict[str, Any]
    try:
        with site.adapter(request.provider) as adapter:
            if use == CHECK:
                adapter.check(request.origin)
                reply = {"status": "done"}
            else:
                reply = adapter.read_tool(use, _origin(site, request))
    except Exception as error:  # noqa: BLE001 - the worker's outer edge
        problem, refused = _explain(request, error), isinstance(error, Misconfigured)
        reply = {"error": problem}
        if use == CHECK and isinstance(error, Starting):
            reply["starting"] = True
    with site.database.write(durable=False) as tx:
        providers.record_refusal(tx, site.name, request.provider, problem if refused else None)
        requests.answer(tx, request.id, reply)
    return problem


def _explain(request: Request, error: Exception) -> str:
    problem = describe(error)
    if not isinstance(error, MemspoolError):
        problem = f"the {request.provider} adapter failed: {problem}"
    log.warning("Request %d failed: %s", request.id, problem)
    return problem
