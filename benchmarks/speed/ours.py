"""Memspool's figures, each through the public client and a real local stack."""

import json
import time
from contextlib import closing, contextmanager
from functools import partial

import corpus
import psutil
from timing import in_turn_ms, median_ms

from support.home import Home

_THINKING_SECONDS = 0.1


@contextmanager
def home_in(directory, url=None, **settings):
    """It delivers to the Mem0 endpoint at `url` or, with none, to the sink."""
    with closing(Home(directory)) as home:
        home.write("mem0.json", json.dumps({"host": url}))
        usual = {"provider": "mem0" if url else "sink", "embedding_model": "none"}
        yield home.configure(autostart=False, **usual | settings)


def _writer(home):
    client = home.client()
    sessions = {f"session {n}": client.session(f"session {n}") for n in range(corpus.SESSIONS)}
    return lambda name, *turn: sessions[name].sync_turn(*turn)


def write_ms(home, turns):
    return median_ms(_writer(home), corpus.turns(turns))


def drain(home):
    """Turns a second, from the first job that a new stack settles to the last."""
    home.run("up", "--detach")
    while home.sql("SELECT 1 FROM deliveries WHERE state = 'pending' LIMIT 1"):
        if home.sql("SELECT 1 FROM providers WHERE failures > 0"):
            raise RuntimeError(f"a delivery failed: {home.client().status()}")
        time.sleep(0.25)
    [(turns, seconds)] = home.sql(
        "SELECT SUM(e.kind = 'sync_turn'), MAX(finished_at) - MIN(finished_at) "
        "FROM deliveries d JOIN events e ON e.id = d.event_id WHERE state = 'delivered'"
    )
    return turns / seconds


def write_ms_in_each(homes, turns):
    return in_turn_ms(list(map(_writer, homes)), corpus.turns(turns, seed=3))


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


def prefetch_ms_in_each(homes, questions):
    """With a pause before each, as in a chat. That costs more than a tight loop would show."""

    def ask(session, question):
        if not session.prefetch(question):
            raise RuntimeError("a question recalled nothing")

    for home in homes:
        home.run("up", "--detach")
    askers = [partial(ask, home.client().session("questions")) for home in homes]
    figures = in_turn_ms(askers, zip(corpus.questions(questions)), pause=_THINKING_SECONDS)
    for home in homes:
        home.run("down")
    return figures


def idle(home, seconds):
    """The resident megabytes of the stack's processes, and their percentage of one core."""
    write_ms(home, corpus.SESSIONS)
    home.run("up", "--detach")
    home.run("flush")
    processes = _processes(home)
    time.sleep(3)
    before = sum(sum(process.cpu_times()[:2]) for process in processes)
    time.sleep(seconds)
    used = sum(sum(process.cpu_times()[:2]) for process in processes) - before
    return resident_mb(home), used / seconds * 100


def resident_mb(home):
    return sum(process.memory_info().rss for process in _processes(home)) / 1e6


def _processes(home):
    supervisor = psutil.Process(home.stack()["pid"])
    return [supervisor, *supervisor.children(recursive=True)]
