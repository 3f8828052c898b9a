"""A worker outlives Redis and a hang-up, and says why whenever it ends."""

import signal
import subprocess
import threading
from contextlib import ExitStack, closing, suppress

import pytest
from kombu.exceptions import OperationalError
from redis import RedisError

from memspool.broker import Notification, Publisher, make_app
from memspool.events import Kind
from memspool.workers.local import private_redis
from support.waiting import until

pytestmark = pytest.mark.slow


def log_of(home):
    return (home.path / "spawned.log").read_text()


def test_a_worker_outlives_restarts_of_redis_under_load(home, mem0, with_redis):
    socket, done = private_redis.new_socket(), threading.Event()
    command = private_redis.command(private_redis.find_program(), socket)
    client = home.use_mem0(mem0).configure(redis_url=f"unix://{socket}", autostart=False).client()

    def keep_notifying():
        idle = Notification(Kind.TURN, client._runtime.route, "default", "mem0", stream=10**6)
        with closing(Publisher(f"unix://{socket}")) as publisher:
            while not done.wait(0.002):
                with suppress(RedisError, OperationalError):
                    publisher.send(idle)

    worker, load = home.spawn("worker"), threading.Thread(target=keep_notifying)
    with ExitStack() as stack:
        load.start()
        stack.callback(private_redis.shut_down, socket)
        stack.callback(load.join)
        stack.callback(done.set)
        for n in range(8):
            server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL))
            stack.callback(server.kill)
            client.session("s").sync_turn(f"turn {n}", "x")
            until(lambda n=n: len(mem0.texts()) > n or worker.poll() is not None)
            server.kill()
            server.wait()
    assert worker.poll() is None, log_of(home)
    assert mem0.texts() == [f"turn {n}" for n in range(8)]
    assert "Couldn't ack" not in log_of(home)  # which only now and then ends Celery 5.7


def test_a_hang_up_ends_no_worker_and_an_exit_that_nobody_asked_for_is_a_failure(
    home, mem0, redis_server
):
    client = home.use_mem0(mem0).configure(redis_url=redis_server[1], autostart=False).client()
    worker = home.spawn("worker")
    home.worker_pid()
    for each in (signal.SIGSTOP, signal.SIGHUP, signal.SIGCONT):  # as when its parent has exited
        worker.send_signal(each)
    client.session("s").sync_turn("one", "x")
    assert client.flush(60)

    with make_app(redis_server[1]) as app:
        until(lambda: app.control.shutdown() or worker.poll() is not None)
    assert worker.returncode == 1
    assert "consumer has ended by itself" in log_of(home)
    assert client.status()["workers"] == []
