"""The local stack: starting, stopping, and what it must leave alone."""

import json
import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from memspool.config.stack import StackFiles, StackInfo
from support.waiting import alive, until

SYNC_AND_EXIT = "from memspool import Client; Client().session('s').sync_turn('%s', 'x')"


def processes_of(home):
    supervisor = psutil.Process(home.stack()["pid"])
    return [supervisor.pid, *(child.pid for child in supervisor.children())]


@pytest.mark.slow
def test_up_says_its_transport_and_down_leaves_nothing(make_home, transport):
    home = make_home("ünïcode %41 ?#'/" + "a long name " * 12)
    said = home.run("up", "--detach").stdout
    assert ("a private Redis" if transport == "redis" else "in-process") in said
    assert "already running" in home.run("up").stdout
    home.run("tool", "fact_store", '{"action": "add", "content": "Likes figs"}')
    pids, socket = processes_of(home), home.stack()["redis_socket"]
    assert len(pids) == (3 if transport == "redis" else 2)
    if socket:
        assert stat.S_IMODE(Path(socket).parent.stat().st_mode) == 0o700
        assert not home.redis_process().net_connections("inet")

    assert "has stopped" in home.run("down").stdout
    until(lambda: not any(map(alive, pids)))
    assert not (socket and Path(socket).parent.exists())
    assert json.loads(home.run("status", "--json").stdout)["workers"] == []
    assert "No stack" in home.run("down").stdout


@pytest.mark.slow
def test_agents_that_start_and_exit_at_once_get_one_stack(home, mem0):
    home.use_mem0(mem0)
    texts = [f"The shed key is blue {n}" for n in range(3)]
    agents = [home.python(SYNC_AND_EXIT % text) for text in texts]
    assert [agent.communicate() and agent.returncode for agent in agents] == [0, 0, 0]
    until(lambda: sorted(mem0.texts()) == texts)
    assert StackFiles(home.path).log.read_text().count("The stack for") == 1
    assert len(home.client().status()["workers"]) == 1


@pytest.mark.slow
def test_an_old_process_id_is_never_signalled(home):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as bystander:
        home.journal.parent.mkdir()
        StackFiles(home.path).publish(StackInfo(str(home.path), bystander.pid, None, "route", 0))
        home.write("memspool/stack.lock", "")
        home.write("memspool/stack.stop", "")
        assert "No stack" in home.run("down").stdout
        assert "already" not in home.run("up", "--detach").stdout
        home.run("down")
        assert bystander.poll() is None
        bystander.kill()


@pytest.mark.slow
def test_a_killed_supervisor_leaves_no_orphans_and_the_next_write_starts_another(home, transport):
    client = home.client()
    home.run("up", "--detach")
    pids = processes_of(home)
    os.kill(pids[0], signal.SIGKILL)
    until(lambda: not any(map(alive, pids)))
    client.session("s").mirror("add", "user", "Likes figs")
    until(lambda: client.status()["delivered"])


@pytest.mark.slow
def test_a_redis_that_outlived_its_stack_is_replaced(home, with_redis):
    home.run("up", "--detach")
    supervisor, worker, redis = home.stack()["pid"], home.worker_pid(), home.redis_process().pid
    os.kill(supervisor, signal.SIGSTOP)
    os.kill(worker, signal.SIGKILL)
    os.kill(supervisor, signal.SIGKILL)
    until(lambda: not alive(supervisor))
    assert alive(redis)
    home.run("up", "--detach")
    until(lambda: not alive(redis))


@pytest.mark.slow
def test_a_redis_that_cannot_start_is_done_without(home, tmp_path, monkeypatch):
    broken = tmp_path / "redis-server"
    broken.write_text("#!/bin/sh\nexit 1\n")
    broken.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "in-process" in home.run("up", "--detach").stdout


@pytest.mark.slow
def test_an_idle_stack_ends_the_session_and_then_exits(home):
    home.configure(
        stack_idle_seconds=0.5, session_idle_seconds=3, holographic={"auto_extract": True}
    )
    assert home.python(SYNC_AND_EXIT % "I prefer tabs").wait() == 0
    until(lambda: not StackFiles(home.path).running())
    assert home.facts() == ["I prefer tabs"]


def test_up_in_the_foreground_stops_on_a_signal(home):
    process = home.spawn("up")
    worker = home.worker_pid()
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 0
    assert not alive(worker)


@pytest.mark.slow
def test_down_does_not_wait_for_a_hung_provider(home, mem0):
    mem0.fault = lambda request: mem0.hang()
    client = home.use_mem0(mem0).configure(lease_seconds=1, settle_seconds=0).client()
    client.session("s").sync_turn("one", "x")
    until(lambda: mem0.requests)
    home.run("down")
    mem0.fault = lambda request: None
    home.run("flush")
    assert mem0.texts() == ["one"]


@pytest.mark.slow
def test_a_stack_follows_a_changed_journal(home):
    home.run("up", "--detach")
    client = home.configure(database_url="sqlite:///elsewhere/journal.db").client()
    client.session("s").mirror("add", "user", "Likes figs")
    assert client.flush(60)


def test_a_key_that_the_agent_loaded_from_one_home_does_not_reach_another(
    make_home, mem0, monkeypatch
):
    first, second = make_home("first"), make_home("second").use_mem0(mem0)
    first.write(".env", "MEM0_API_KEY=key-of-first")
    monkeypatch.setenv("HERMES_HOME", str(first.path))
    monkeypatch.setenv("MEM0_API_KEY", "key-of-first")
    second.client().session("s").sync_turn("Hello", "x")
    assert "x-api-key" not in until(lambda: mem0.requests)[0].headers


@pytest.mark.slow
def test_a_frozen_worker_is_replaced(home):
    client = home.configure(lease_seconds=1).client()
    home.run("up", "--detach")
    frozen = home.worker_pid()
    with client._runtime.database.write():  # so that it does not freeze with the write lock
        os.kill(frozen, signal.SIGSTOP)
        until(lambda: psutil.Process(frozen).status() == psutil.STATUS_STOPPED)
    client.session("s").mirror("add", "user", "Likes figs")
    assert client.flush(90)
    assert not alive(frozen)


def test_a_stack_that_serves_another_journal_is_named(home, monkeypatch):
    home.run("up", "--detach")
    monkeypatch.setenv("MEMSPOOL_DATABASE_URL", "sqlite:///other.db")
    assert "another profile or database_url" in home.client().status()["problems"][0]["cause"]
