"""Memspool's figures, each through the public client and a real worker."""

import json
import os
import time
from contextlib import closing, contextmanager
from functools import partial

import corpus
import others
import psutil
from sink import ARRIVALS
from timing import cpu_seconds, enqueue, in_turn_ms

from support.fleet import Fleet
from support.home import Home

_NO_WAITS = {"recall_wait": 0, "first_recall_wait": 0}
_DRAIN_SECONDS = 600


@contextmanager
def home_in(directory, url=None, **settings):
    """It delivers to the Mem0 endpoint at `url` or, with none, to the sink."""
    with closing(Home(directory)) as home:
        home.write("mem0.json", json.dumps({"host": url}))
        usual = {"provider": "mem0" if url else "sink", "embedding_model": "none"}
        yield home.configure(autostart=False, **usual | settings)


@contextmanager
def on_sqlite(directory, url=None, **settings):
    """Yield a home, and a function that starts its local stack."""
    with home_in(directory, url, **_NO_WAITS, **settings) as home:
        yield home, partial(home.spawn, "up")


@contextmanager
def over_http(directory):
    with others.endpoint(directory / ARRIVALS) as url, on_sqlite(directory, url) as site:
        yield site


@contextmanager
def on_postgres(directory):
    with Fleet(directory, durable=True) as fleet:
        home = fleet.home("one", "bench", provider="sink", embedding_model="none", **_NO_WAITS)
        yield home, partial(home.spawn, "worker")


def queue(site, jobs, folder):
    """Fill a queue with no worker running, and drain it.

    A worker applies the inbox before it delivers the first turn, and may index after the last. So
    the clocks run from its launch, less what they show for a queue of one turn, which is the cost
    of starting. One stops at the last delivery, and the others once all is indexed. A time is never
    taken to be shorter than from the first delivery to the last.
    """
    starting = _fill_and_drain(site, 1, folder / "one turn")
    whole = _fill_and_drain(site, jobs, folder / "all turns")
    delivered, indexed = (
        max(whole[end] - starting[end], whole["delivering"]) for end in ("delivered", "indexed")
    )
    return whole["enqueue"] | {
        "/s": (jobs - 1) / delivered,
        "indexed /s": (jobs - 1) / indexed,
        "drain CPU": (whole["CPU"] - starting["CPU"]) * 1000 / (jobs - 1),
    }


def _fill_and_drain(site, jobs, directory):
    """The servers and the worker all descend from this process, and so count in its CPU time."""
    directory.mkdir(parents=True)
    with site(directory) as (home, start_worker):
        turns, client, me = list(corpus.turns(jobs)), home.client(), os.getpid()
        (arrivals := home.path / ARRIVALS).touch()
        last_question, asking = turns[-1][1], client.session("questions")
        asking.prefetch(last_question)  # makes the journal, and imports what recall needs
        filled = enqueue(_writer(client), turns, [me])
        before, began = cpu_seconds(me), time.perf_counter()
        worker = start_worker()
        first = _wait_for(1, arrivals, worker)
        last = _wait_for(jobs, arrivals, worker)
        # Neither is called sooner, as a reader may do some of the worker's work.
        if not client.flush() or last_question[:40] not in asking.prefetch(last_question):
            raise RuntimeError(f"the last turn is not settled and indexed: {client.status()}")
        seconds, used = time.perf_counter() - began, cpu_seconds(me) - before
    times = {"delivered": last - began, "indexed": seconds, "delivering": last - first}
    return {"enqueue": filled, "CPU": used, **times}


def _wait_for(turns, arrivals, worker):
    deadline = time.perf_counter() + _DRAIN_SECONDS
    while arrivals.stat().st_size < turns:
        if worker.poll() is not None or time.perf_counter() > deadline:
            log = arrivals.with_name("spawned.log").read_text()
            raise RuntimeError(f"only {arrivals.stat().st_size} turns were delivered:\n{log}")
        time.sleep(0.01)
    return time.perf_counter()


def _writer(client):
    sessions = {f"session {n}": client.session(f"session {n}") for n in range(corpus.SESSIONS)}
    return lambda name, *turn: sessions[name].sync_turn(*turn)


def write_ms_in_each(homes, turns):
    return in_turn_ms([_writer(home.client()) for home in homes], corpus.turns(turns, seed=3))


def write_ms_with_transcripts(home, lengths, turns):
    """Each turn comes at the end of a transcript of so many messages."""

    def write(session, transcript, _, user, assistant):
        transcript[-2:] = _messages(user, assistant)
        session.sync_turn(user, assistant, transcript)

    client, writers = home.client(), []
    for length in lengths:
        transcript = [m for _, *turn in corpus.turns(length // 2, seed=4) for m in _messages(*turn)]
        writers.append(partial(write, client.session(f"of {length}"), transcript))
    return in_turn_ms(writers, corpus.turns(turns, seed=5))


def _messages(user, assistant):
    return [{"role": "user", "content": user}, {"role": "assistant", "content": assistant}]


def resident_mb(home):
    supervisor = psutil.Process(home.stack()["pid"])
    processes = [supervisor, *supervisor.children(recursive=True)]
    return sum(process.memory_info().rss for process in processes) / 1e6
