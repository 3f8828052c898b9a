"""The fleet's measures. Each starts its own servers, and returns figures by name."""

import json
import time
from statistics import mean

import corpus
from rig import Rig

from support.waiting import until

PROVIDER_SECONDS = 0.2
SLOTS = 8
AGENTS = 8

_BACKLOG = 2000
_WINDOW_SECONDS = 20
_PROVIDERS = {"slow": PROVIDER_SECONDS, "instant": 0}
_FIRST_TURNS = 7  # not counted: they connect, and psycopg may prepare a statement on its sixth use
_THINKING_SECONDS = 0.1


def agent_trips(scale, folder):
    """Count the round trips of a chat, in which recalls and turns alternate while a worker runs."""
    figures = {}
    for name, seconds in _PROVIDERS.items():
        with Rig(folder / name, seconds) as rig:
            rig.start_workers(1)
            until(lambda: rig.nearby.status()["workers"])
            session, recalls, writes = rig.agents_home.client().session("chat"), [], []
            for _, user, assistant in corpus.turns(_FIRST_TURNS + max(round(10 * scale), 3)):
                recalls.append(_trips(rig.agents_link, session.prefetch, user))
                writes.append(_trips(rig.agents_link, session.sync_turn, user, assistant))
            figures[f"prefetch, {name}"] = mean(recalls[_FIRST_TURNS:])
            figures[f"sync_turn, {name}"] = mean(writes[_FIRST_TURNS:])
    return figures


def _trips(link, call, *arguments):
    """The pause lets whatever the call has left to a thread be counted too."""
    before = link.round_trips()
    call(*arguments)
    time.sleep(_THINKING_SECONDS)
    return link.round_trips() - before


def worker_trips(scale, folder):
    """Count all that a worker sends, from its start until it has settled a backlog."""
    figures, sessions = {}, max(round(_BACKLOG * scale), 20)
    for name, seconds in _PROVIDERS.items():
        with Rig(folder / name, seconds) as rig:
            rig.fill(sessions)
            rig.start_workers(1)
            rig.wait_for_turns(sessions)
            until(lambda: rig.nearby.status()["delivered"] >= sessions)
            figures[f"job, {name}"] = rig.workers_link.round_trips() / sessions
    return figures


def rate(name, workers, scale, folder):
    """Measure the turns a second that so many workers deliver of a backlog."""
    with Rig(folder, PROVIDER_SECONDS) as rig:
        rig.fill(backlog := round(_BACKLOG * scale))
        rig.start_workers(workers)
        began = rig.wait_for_turns(1)[0] - PROVIDER_SECONDS
        return {name: _rate(rig, began, backlog, scale), "slots allow": SLOTS / PROVIDER_SECONDS}


def busy(scale, folder):
    """Measure one worker's rate on that backlog, while agents recall and write without a pause."""
    with Rig(folder, PROVIDER_SECONDS) as rig:
        rig.fill(backlog := round(_BACKLOG * scale))
        agents = [rig.start_agent(number) for number in range(AGENTS)]
        for agent in agents:
            agent.stdout.readline()
        rig.start_workers(1)
        rig.wait_for_turns(1)
        for agent in agents:
            print(file=agent.stdin, flush=True)
        delivered = _rate(rig, began := time.time(), backlog, scale)
        seconds, answered = time.time() - began, _stop(rig, agents)
        time.sleep(1)  # for the last questions, if their agents did not wait for them
        skipped = answered.keys() - rig.calls("recall").keys()
    return {
        "with agents": delivered,
        "agents' turns": len(answered) / seconds,
        "skipped": 100 * len(skipped) / len(answered),
        "unanswered": 100 * (1 - mean(answered.values())),
    }


def _rate(rig, began, backlog, scale):
    """Count the turns from `began` until the window ends, or the backlog does."""
    deadline = began + max(_WINDOW_SECONDS * scale, 4)
    times = rig.wait_for_turns(backlog, deadline)
    ended = min(times[backlog - 1], deadline) if len(times) >= backlog else deadline
    return sum(began < at <= ended for at in times) / (ended - began)


def _stop(rig, agents):
    for agent in agents:
        agent.stdin.close()
    answered = {}
    for agent in agents:
        printed = agent.stdout.read()
        if agent.wait():
            raise RuntimeError(f"an agent failed:\n{(rig.path / 'agents.log').read_text()}")
        answered |= json.loads(printed)
    return answered
