"""Runs a tool, the provider's through a worker. What the model should hear is in the result."""

import json
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from memspool.client import history_tools, uploads
from memspool.errors import EventTooLarge, InvalidInput, JournalError
from memspool.events import Origin, ToolUse
from memspool.ingest.runtime import Runtime
from memspool.ingest.writes import ToolWrite
from memspool.journal import Transaction
from memspool.journal.queue import job_search, requests
from memspool.journal.queue.jobs import State

Answer = Callable[[], dict[str, Any]]
"""A function that waits for a tool's result."""


def begin_tool(
    runtime: Runtime,
    origin: Origin,
    name: str,
    arguments: object,
    *,
    parents: Sequence[str] = (),
    user_spoke_at: float | None = None,
) -> Answer:
    """Check a tool call and journal it if it writes, without waiting for a worker.

    The keywords are for `history_tools.run`.
    """
    tools = {tool.name: tool for tool in runtime.provider.tools} if runtime.provider else {}
    if name not in tools and name not in history_tools.NAMES:
        return _error(f"There is no tool {name!r}. The tools are: {', '.join(tools) or 'none'}.")
    try:
        given = _as_object(arguments)
        use = ToolUse(name, runtime.cleaner.value(given))
        runtime.cleaner.check(use)
        if name in history_tools.NAMES:
            return lambda: history_tools.run(
                runtime, origin, name, use.arguments, parents=parents, user_spoke_at=user_spoke_at
            )
        write = tools[name].write(tools[name].parse(use.arguments))
        left_out: dict[str, Any] = {}
        if write and write.upload:
            if not runtime.reads_files:
                raise InvalidInput("this server uploads no local files; give a URL or the text")
            # The path as it was given, since the cleaner may take a part of it for a key.
            path = (tools[name].write(tools[name].parse(dict(given))) or write).upload
            use, left_out = uploads.attach(runtime, origin, use, path or write.upload)
    except EventTooLarge:
        raise
    except InvalidInput as error:
        return _error(str(error))
    settings = runtime.profile.settings
    seconds = settings.tool_wait
    if "tool_wait" not in settings.model_fields_set:
        seconds = max(seconds, tools[name].seconds)
    if write:
        job = runtime.outbox.put(
            ToolWrite(origin, use, write.remembers, write.ref, write.retracts)
        ).job
        return lambda: _wait(runtime, job, seconds) | left_out
    return lambda: read(runtime, origin, use, seconds)


def _error(message: str) -> Answer:
    return lambda: {"error": message}


def _as_object(arguments: object) -> Mapping[str, Any]:
    if isinstance(arguments, str):  # as a model's tool call carries them
        try:
            arguments = json.loads(arguments.removeprefix("\ufeff").strip() or "{}")
        except ValueError as error:
            raise InvalidInput(f"the arguments are not valid JSON ({error})") from None
        except RecursionError:
            raise EventTooLarge("the arguments are nested too deep") from None
    if arguments is not None and not isinstance(arguments, Mapping):
        raise InvalidInput("the arguments must be a JSON object")
    return arguments or {}


def read(
    runtime: Runtime, origin: Origin, use: ToolUse, seconds: float, provider: str | None = None
) -> dict[str, Any]:
    """Have a worker run a tool that only reads, and wait for its reply."""
    if runtime.outbox.problem or not runtime.find_worker():
        return {"error": f"{use.name} cannot be answered: {_no_worker(runtime)}."}
    request = runtime.ask(origin, use, seconds + 5, timeout=1.5, provider=provider)
    reply = runtime.wait_for(lambda tx: requests.reply_to(tx, request), seconds)
    with runtime.database.write(lock="none", durable=False) as tx:
        requests.delete(tx, request)
    if reply is None:
        return {"error": f"{use.name} had no answer within {seconds:g} s; see `memspool status`."}
    return reply


def once_started(ask: Callable[[float], dict[str, Any]], seconds: float) -> dict[str, Any]:
    """Repeat a connection check while the provider is starting, and return its reply."""
    deadline = time.monotonic() + seconds
    while True:
        reply = ask(max(round(deadline - time.monotonic()), 1))
        if not reply.get("starting") or time.monotonic() > deadline:
            return reply
        time.sleep(1)


def _wait(runtime: Runtime, job: int | None, seconds: float) -> dict[str, Any]:
    if job is None:
        return _queued(None, "it waits on this machine for the journal")
    try:
        with runtime.database.short_timeouts(), runtime.database.read() as tx:
            uid = job_search.event_uid(tx, job)
        if not runtime.find_worker():
            return _queued(job, _no_worker(runtime))
        answer = runtime.wait_for(lambda tx: _answer(tx, job, uid), seconds)
    except JournalError:  # the model must not take this for a write that failed
        return _queued(job, "the journal is out of reach")
    return answer or _queued(job, "the provider has not answered yet")


def _no_worker(runtime: Runtime) -> str:
    if runtime.profile.in_fleet:
        return "no worker is in reach; see `memspool status`"
    return "no worker is running; start one with `memspool up`"


def _answer(tx: Transaction, job: int, uid: str | None) -> dict[str, Any] | None:
    outcome = job_search.outcome(tx, job, uid)
    if outcome.state == State.DELIVERED:
        return dict(json.loads(outcome.result or "{}")) or {"status": "done"}
    if outcome.state != State.PENDING:
        return {"error": f"The write was not made: {outcome.error or outcome.state}.", "job": job}
    return _queued(job, outcome.obstacle) if outcome.obstacle else None


def _queued(job: int | None, reason: str) -> dict[str, Any]:
    note = f"The write is saved and will be delivered, so do not repeat it. For now, {reason}."
    return {"status": "queued", "job": job, "result": note}
