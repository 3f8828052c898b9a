"""Each fault is a context manager. It yields how many seconds it lasts, or None if it missed."""

import queue
import random
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import psutil

from campaign.checker import Record
from campaign.stage import LEASE_SECONDS, SETTLE_SECONDS
from support.server import LOSE_REPLY, LOSE_REQUEST, Reply

_PAST_A_TAKEOVER = LEASE_SECONDS + SETTLE_SECONDS + 2
_LENGTHS = (0.5, LEASE_SECONDS, _PAST_A_TAKEOVER)


@contextmanager
def _kill(role, stage, rng):
    yield 0 if _signalled(_one_of(stage.processes(role), rng), psutil.Process.kill) else None


@contextmanager
def _freeze(role, stage, rng):
    seconds = rng.choice(_LENGTHS)
    with _frozen(_one_of(stage.processes(role), rng)) as hit:
        yield seconds if hit else None


@contextmanager
def _kill_postgres(stage, rng):
    postgres, seconds = stage.site.postgres, rng.choice(_LENGTHS)
    if not postgres.processes():
        yield None
        return
    postgres.crash()
    try:
        yield seconds
    finally:
        postgres.start()


@contextmanager
def _promote_the_standby(stage, rng):
    """The primary dies, and nothing of its disk is used again."""
    primary, seconds = stage.site.postgres, rng.choice(_LENGTHS)
    if not primary.processes():
        yield None
        return
    primary.kill()
    try:
        yield seconds
    finally:
        stage.site.fail_over()


@contextmanager
def _kill_a_postgres_child(stage, rng):
    """PostgreSQL then drops every connection, and recovers by itself."""
    child = _one_of(stage.site.postgres.processes()[1:], rng)
    yield 0 if _signalled(child, psutil.Process.kill) else None


@contextmanager
def _freeze_postgres(stage, rng):
    with ExitStack() as thawed:
        hits = [thawed.enter_context(_frozen(each)) for each in stage.site.postgres.processes()]
        yield rng.choice(_LENGTHS) if any(hits) else None


@contextmanager
def _long_transactions(stage, rng):
    """The agent goes through them by itself, while further faults begin."""
    agent = _one_of([each for each in stage.agents if each.process.poll() is None], rng)
    yield 0 if agent and agent.begin_transactions() else None


@contextmanager
def _freeze_in_a_long_write(stage, rng, until_overtaken=False):
    """The worker has further parts to send when it wakes, and must not."""
    first_parts, frozen = queue.SimpleQueue(), threading.Event()

    def hold(request):
        if request.body["key"].endswith(".1"):
            first_parts.put(request)
            frozen.wait(5)

    first = None
    with _at_the_provider(stage, hold), suppress(queue.Empty):
        first = first_parts.get(timeout=3)
    sender = first and int(first.headers["worker"])
    with _frozen(next((p for p in stage.processes("worker") if p.pid == sender), None)) as hit:
        frozen.set()
        if hit and until_overtaken:
            yield 0 if _is_overtaken(stage.ledger, Record(**first.body)) else None
        else:
            yield _PAST_A_TAKEOVER if hit else None


def _is_overtaken(ledger, first):
    """Wait until another worker has sent two more parts of that write."""
    third, deadline = first.key.removesuffix("1") + "3", time.monotonic() + 3 * _PAST_A_TAKEOVER
    while not any(each.key == third and each.holder > first.holder for each in ledger.records):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.1)
    return True


@contextmanager
def _answer(outcome, share, stage, rng):
    seconds, chance, met = rng.uniform(0.5, 2), random.Random(rng.random()), threading.Event()

    def fault(request):
        if met.is_set() and chance.random() >= share:
            return None
        met.set()
        return outcome(chance)

    with _at_the_provider(stage, fault):
        yield seconds if met.wait(3) else None


@contextmanager
def _at_the_provider(stage, fault):
    stage.ledger.faults.append(fault)
    try:
        yield
    finally:
        stage.ledger.faults.remove(fault)


@contextmanager
def _frozen(process):
    try:
        yield _signalled(process, psutil.Process.suspend)
    finally:
        _signalled(process, psutil.Process.resume)


def _one_of(processes, rng):
    share = rng.random()
    return processes[int(share * len(processes))] if processes else None


def _signalled(process, send):
    """psutil refuses a process whose id has since gone to another."""
    try:
        return process is not None and send(process) is None
    except psutil.NoSuchProcess:
        return False


def _stall(chance):
    time.sleep(chance.uniform(0, _PAST_A_TAKEOVER))


FAULTS = {
    **{f"kill-{role}": partial(_kill, role) for role in ("agent", "worker", "redis", "supervisor")},
    **{f"freeze-{role}": partial(_freeze, role) for role in ("agent", "worker", "redis")},
    "freeze-in-a-long-write": _freeze_in_a_long_write,
    "outage": partial(_answer, lambda _: Reply(503), 1),
    "rate-limit": partial(_answer, lambda _: Reply(429, headers={"Retry-After": 1}), 0.2),
    "errors": partial(_answer, lambda _: Reply(500), 0.1),
    "stalls": partial(_answer, _stall, 0.1),
    "lost-requests": partial(_answer, lambda _: LOSE_REQUEST, 0.1),
    "lost-replies": partial(_answer, lambda _: LOSE_REPLY, 0.1),
    "kill-postgres": _kill_postgres,
    "kill-a-postgres-child": _kill_a_postgres_child,
    "freeze-postgres": _freeze_postgres,
    "promote-postgres-standby": _promote_the_standby,
    "long-postgres-transactions": _long_transactions,
}
KINDS = {
    "sqlite": [kind for kind in FAULTS if "postgres" not in kind],
    "postgresql": [kind for kind in FAULTS if "supervisor" not in kind],
}
POOLER_FAULTS = {
    "kill-pooler": partial(_kill, "pooler"),
    "freeze-pooler": partial(_freeze, "pooler"),
}
FAULTS |= POOLER_FAULTS
KINDS["pgbouncer"] = [*KINDS["postgresql"], *POOLER_FAULTS]
# A timed freeze may end before any takeover, if the worker froze with the journal's write lock.
# This one is in no mix, as no other fault begins or ends while it waits.
FAULTS["freeze-until-overtaken"] = partial(_freeze_in_a_long_write, until_overtaken=True)
