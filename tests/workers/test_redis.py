"""What travels through Redis, and what happens without it."""

import json
import signal
import threading
from contextlib import closing

import pytest
import redis

from memspool.broker import Notification, Publisher, make_app, queue_of
from memspool.events import Kind
from memspool.ingest import runtime
from support.chat import exchanges
from support.waiting import until


@pytest.fixture
def task_events(redis_server):
    """The events that a monitor such as Flower receives."""
    app = make_app(redis_server[1])
    events, ready = [], threading.Event()
    with app.connection_for_read() as connection:
        receiver = app.events.Receiver(connection, handlers={"*": events.append})
        receiver.on_consume_ready = lambda *_, **__: ready.set()
        thread = threading.Thread(target=receiver.run)
        thread.start()
        until(ready.is_set)
        yield events
        receiver.should_stop = True
        thread.join()


@pytest.mark.slow
def test_a_monitor_sees_six_tasks_a_retry_under_one_id_and_no_text(
    home, mem0, redis_server, task_events
):
    mem0.fail(503, 503)
    client = (
        home.use_mem0(mem0, api_key="the-mem0-key").configure(redis_url=redis_server[1]).client()
    )
    home.run("up", "--detach")
    session = client.session("private-session", "private-user")
    session.sync_turn("private question", "private answer")
    until(lambda: mem0.texts())
    session.mirror("add", "user", "private note")
    session.pre_compress(exchanges([1]))
    session.end()
    session.prefetch("private")
    session.call_tool("mem0_search", {"query": "private"})
    assert client.flush(60)

    def succeeded():
        done = {event["uuid"] for event in task_events if event["type"] == "task-succeeded"}
        return {event["name"] for event in task_events if "name" in event and event["uuid"] in done}

    kinds = (
        "sync_turn",
        "session_end",
        "pre_compress",
        "mirror_write",
        "call_tool",
        "refresh_recall",
    )
    until(lambda: succeeded() == {f"memspool.{kind}" for kind in kinds})
    [retried] = {event["uuid"] for event in task_events if event["type"] == "task-retried"}
    story = [event for event in task_events if event.get("uuid") == retried]
    endings = [e["type"] for e in story if e["type"] in ("task-retried", "task-succeeded")]
    assert endings == ["task-retried", "task-retried", "task-succeeded"]
    assert [e["retries"] for e in story if e["type"] == "task-received"] == [0, 1, 2]
    assert "503" in str(story)
    assert "private" not in str(task_events)
    assert "the-mem0-key" not in str(task_events)


def test_a_burst_of_writes_is_announced_once_with_ids_only(home, redis_server, monkeypatch):
    for name in ("BROKER_URL", "BROKER_WRITE_URL", "RESULT_BACKEND"):
        monkeypatch.setenv(f"CELERY_{name}", "redis+socket:///nonexistent/the-hosts-own.sock")
    monkeypatch.setattr(runtime, "_QUIET_SECONDS", 600)
    client = home.configure(redis_url=redis_server[1], autostart=False).client()
    for _ in range(5):
        client.session("s").sync_turn("private question", "private answer")
    client.session("s").mirror("add", "user", "private note")
    with redis.Redis.from_url(redis_server[1]) as server:
        [queue] = until(lambda: server.keys("memspool.*.writes"))
        until(lambda: "mirror_write" in str(server.lrange(queue, 0, -1)))
        messages = [json.loads(message) for message in server.lrange(queue, 0, -1)]
    assert [m["headers"]["task"] for m in messages] == [
        "memspool.mirror_write",
        "memspool.sync_turn",
    ]
    assert "private" not in str(messages)


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["dead", "frozen"])
def test_writes_and_the_history_work_without_redis(home, redis_server, fault):
    process, url = redis_server
    client = home.configure(redis_url=url, autostart=False).client()
    process.send_signal(fault)
    for n in range(20):
        client.session(f"s{n}").sync_turn(f"The cat is called Miso {n}", "x")
    assert "Miso" in client.session("new").prefetch("cat")
    assert client.status()["pending"] == 20
    assert "redis_url does not answer" in client.status()["problems"][0]["cause"]
    assert "redis_url does not answer" in home.run("up", "--detach", code=1).stderr


def test_rings_that_no_worker_hears_do_not_pile_up(redis_server):
    publisher = Publisher(redis_server[1])
    with closing(publisher), redis.Redis.from_url(redis_server[1]) as server:

        def notify(streams):
            for stream in streams:
                publisher.send(Notification(Kind.TURN, "route", "default", "mem0", stream=stream))
            return {key: server.memory_usage(key, samples=0) for key in server.scan_iter()}

        assert notify(range(1, 101)) == notify(range(101, 2001))
        server.delete(queue := queue_of("route", Kind.TURN))  # a worker has taken them
        notify([1])
        assert server.llen(queue) == 1
