import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest

from memspool.providers import Misconfigured, Unavailable, daemon
from memspool.providers.daemon import Daemon
from support.waiting import alive, until

LIVES = ["/bin/sh", "-c", 'echo "started $$ $WORD$PYTHONPATH"; exec /bin/sleep 600']
DIES = ["/bin/sh", "-c", "echo started; exit 7"]


@pytest.fixture
def server(home):
    server = Daemon(home.path, "server")
    yield server
    for line in starts(server):
        if len(line) > 1 and alive(pid := int(line[1])):
            os.kill(pid, signal.SIGKILL)


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(ahead=0, time=lambda: time.time() + clock.ahead)
    monkeypatch.setattr(daemon, "time", clock)
    return clock


def starts(server):
    lines = server.log.read_text().splitlines() if server.log.exists() else []
    return [line.split() for line in lines if line.startswith("started")]


def death(server, command):
    return until(lambda: isinstance(e := server.start(command), Misconfigured) and e)


def test_many_callers_start_one_detached_server(home, server, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", "/the/workers/own")
    with ThreadPoolExecutor(8) as pool:
        calls = [
            pool.submit(Daemon(home.path, "server").start, LIVES, {"WORD": "a;b"}) for _ in range(8)
        ]
    assert all(isinstance(call.result(), Unavailable) for call in calls)
    [(_, pid, word)] = until(lambda: starts(server))
    assert word == "a;b"
    assert until(lambda: (p := server.log.with_suffix(".pid")).exists() and p.read_text()) == (
        f"{pid}\n"
    )
    assert int(pid) not in [child.pid for child in psutil.Process().children(recursive=True)]
    assert server.log.stat().st_mode & 0o077 == 0


def test_a_server_that_dies_is_reported_and_started_ever_less_often(server, clock):
    error = death(server, DIES)
    assert "code 7" in str(error)
    assert str(server.log) in str(error)
    assert len(starts(server)) == 1

    clock.ahead += 4
    assert "died before" in str(server.start(DIES))
    death(server, DIES)
    clock.ahead += 4
    assert isinstance(server.start(DIES), Misconfigured)
    assert len(starts(server)) == 2


def test_a_changed_command_is_tried_at_once(server):
    death(server, DIES)
    assert isinstance(server.start(LIVES), Unavailable)
    until(lambda: len(starts(server)) == 2)


def test_a_server_that_never_answers_is_named_and_not_doubled(server, clock):
    server.start(LIVES)
    until(lambda: starts(server))
    clock.ahead = 1000
    assert "does not answer" in str(server.start(LIVES))
    assert len(starts(server)) == 1
