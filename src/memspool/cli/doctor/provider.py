"""Checks that the provider answers, and that it keeps one user's memories from another."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import select, union

from memspool.cli.doctor.context import (
    Condition,
    DoctorContext,
    Finding,
    ok,
    problem,
    skipped,
    warning,
)
from memspool.cli.doctor.delivery import obstacle_to
from memspool.client.status import cause_and_remedy
from memspool.client.tool_calls import once_started, read
from memspool.config.settings import DEFAULT_PROVIDER
from memspool.config.stack import StackFiles
from memspool.errors import describe
from memspool.events import CHECK, Origin
from memspool.hermes import install
from memspool.ingest.runtime import Runtime
from memspool.journal.schema import INBOX, SESSIONS
from memspool.providers.contract import Provider
from memspool.providers.outcomes import Starting

_ORIGIN = Origin(session_id="memspool-doctor")

_Ask = Callable[[float], dict[str, Any]]
_SETTING = "memory.memspool.isolate_users"


def access(context: DoctorContext) -> Iterator[Finding]:
    """Check that the provider answers, with the keys that deliveries would use."""
    provider = context.provider
    if provider is None:
        wrong = context.settings_are_wrong
        yield skipped("the settings are wrong") if wrong else ok("Memory is turned off.")
        return
    if context.database:
        with closing(Runtime(context.home, forwards=False)) as runtime:
            if runtime.find_worker(start=False):
                yield _through_a_worker(context, provider, runtime)
                return
    yield _without_a_worker(context, provider)


def _through_a_worker(context: DoctorContext, provider: Provider, runtime: Runtime) -> Finding:
    if context.broker_is_down:
        return skipped("no worker can be asked without the broker")
    return _verdict(context, provider, partial(read, runtime, _ORIGIN, CHECK), "a worker")


def _without_a_worker(context: DoctorContext, provider: Provider) -> Finding:
    """Make the check in this process, as a worker started for it would also deliver."""
    if context.in_fleet:
        return skipped("no worker can be asked, and only workers need the keys")
    if provider.local and (context.journal is None or StackFiles(context.home).running()):
        return skipped("a worker that cannot be asked may have the store open")
    if path := _unopened_store(context, provider):
        return obstacle_to(path) or ok(f"{provider.name} will open {path} at its first use.")
    return _verdict(context, provider, partial(_ask_here, provider), "this command")


def _unopened_store(context: DoctorContext, provider: Provider) -> Path | None:
    """Return the path of Holographic's store, if a check would create it or add an index."""
    path, _ = provider.store() or (None, None)
    if provider.name == DEFAULT_PROVIDER and isinstance(path, Path):
        return None if path.exists() and context.journal is Condition.READY else path
    return None


def _verdict(context: DoctorContext, provider: Provider, ask: _Ask, asker: str) -> Finding:
    reply = once_started(ask, context.timeout)
    if "error" not in reply:
        return ok(f"{provider.name} answers {asker}.")
    cause, remedy = cause_and_remedy(
        f"the provider cannot be used: {reply['error']}",
        f"Start it if it is down, or run `memspool setup {provider.name}` to fix its address. "
        "If it is only slow, raise --timeout.",
    )
    if context.in_fleet:
        remedy += " The workers' settings are those that count."
    return problem(cause, remedy)


def _ask_here(provider: Provider, seconds: float) -> dict[str, Any]:
    """Call the adapter in a thread, as it may wait for longer than a person would."""
    reply: Future[dict[str, Any]] = Future()

    def work() -> None:
        try:
            with closing(provider.connect()) as adapter:
                adapter.check(_ORIGIN)
        except Exception as error:  # noqa: BLE001 - reported, as a worker would
            reply.set_result({"error": describe(error), "starting": isinstance(error, Starting)})
        else:
            reply.set_result({})

    threading.Thread(target=work, daemon=True).start()
    try:
        return reply.result(seconds)
    except TimeoutError:
        return {"error": f"it gave no answer within {seconds:g} s"}


def isolation(context: DoctorContext) -> Iterator[Finding]:
    """Warn if several users share their memories, unless the settings ask for that."""
    profile, provider = context.profile, context.provider
    if profile is None or provider is None:
        wrong = context.settings_are_wrong
        yield skipped("the settings are wrong") if wrong else ok("Memory is turned off.")
        return
    name, isolate = provider.name, profile.settings.isolate_users
    if provider.cannot_isolate is not None:
        message, remedy = cause_and_remedy(
            f"all users share their memories at {provider.name}, as {provider.cannot_isolate}",
            "To keep them apart, give each user a profile, or choose another provider.",
        )
        unwanted = isolate or (isolate is None and _has_several_users(context))
    elif provider.shared_by_default and isolate is False:
        message = f"With isolate_users: false, all users share their new facts at {name}."
        remedy, unwanted = f"To keep them apart, set {_SETTING} to true.", False
    elif provider.shared_by_default and isolate is None and install.is_chosen(context.home):
        message = f"The users of a Hermes gateway share one {name} store, as in stock Hermes."
        remedy = f"To keep their new memories apart, set {_SETTING} to true."
        unwanted = _has_several_users(context)
    else:
        yield ok(f"Each named user has memories of their own at {name}.")
        return
    yield warning(message, remedy) if unwanted else ok(f"{message} {remedy}")


def _has_several_users(context: DoctorContext) -> bool:
    """Say whether two named users have had a session. The profile's owner may be either."""
    if context.profile is None or context.database is None:
        return False
    name = context.profile.name
    users = (
        select(table.c.user_id).where(table.c.profile == name, table.c.user_id != "")
        for table in (SESSIONS, INBOX)
    )
    with context.database.read() as tx:
        return len(tx.execute(union(*users).limit(2)).all()) > 1
