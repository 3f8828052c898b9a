"""Flower's gate and its rows for waiting jobs. The browser test has the real thing."""

import base64
import time

import pytest
from flower.events import EventsState

from memspool.broker import Notification, make_app
from memspool.config.profile import Profile
from memspool.errors import SettingsError
from memspool.journal.queue import providers
from memspool.workers.monitoring.flower import MaskingInspector, drop_if_idle, show_waiting
from memspool.workers.monitoring.flower_access import Access
from memspool.workers.monitoring.waiting import apply_unserved, waiting_jobs


def login(text):
    return {"Authorization": f"Basic {base64.b64encode(text.encode()).decode()}"}


@pytest.mark.parametrize("address", ["0.0.0.0", "::", "", "192.0.2.1", "example.org"])
def test_only_loopback_does_without_a_password(home, monkeypatch, address):
    monkeypatch.setenv("FLOWER_BASIC_AUTH", "a:b")
    monkeypatch.setenv("MEMSPOOL_FLOWER_PASSWORD", " ")
    with pytest.raises(SettingsError, match="MEMSPOOL_FLOWER_PASSWORD"):
        Access.load(Profile.load(home.path), address)


def test_without_a_password_it_answers_to_loopback_names_only(home):
    access = Access.load(Profile.load(home.path), "127.0.0.1")
    for host in ("127.0.0.1:5555", "LocalHost:80", "[::1]:5555"):
        assert access.refusal({"Host": host}) is None
    for host in ("example.org:5555", "127.0.0.1.example.org", "[", ""):
        assert access.refusal({"Host": host})[0] == 403


def test_the_password_comes_from_dotenv_or_the_environment(home, monkeypatch):
    home.write(".env", '\ufeffMEMSPOOL_FLOWER_PASSWORD="pä:ss, word"\r\n')
    access = Access.load(Profile.load(home.path), "0.0.0.0")
    assert access.refusal(login("memspool:pä:ss, word")) is None
    for headers in ({}, login("memspool:"), login("x:pä:ss, word"), {"Authorization": "Basic é"}):
        assert access.refusal({"Host": "localhost", **headers})[0] == 401
    monkeypatch.setenv("MEMSPOOL_FLOWER_PASSWORD", "other")
    assert Access.load(Profile.load(home.path), "::").refusal(login("memspool:other")) is None


@pytest.mark.parametrize("url", ["redis://:4f9a1c7e@host:1/0", "unix://:4f9a1c7e@/redis.sock"])
def test_what_a_worker_says_of_itself_shows_no_redis_password(url):
    app = make_app(url)
    assert "4f9a1c7e" not in str(app.conf.table())
    broker = app.connection_for_read().info() | {"password": None}  # as Celery's `stats` has it
    inspector = MaskingInspector(None, app, 1)
    inspector._on_update("worker", "stats", {"broker": broker, "urls": [url]})
    assert "://**@" in str(inspector.workers)
    assert "4f9a1c7e" not in str(inspector.workers)


def rows(bench, state):
    apply_unserved(bench.context.profile, bench.context.database)
    with bench.context.database.read() as tx:
        show_waiting(state, waiting_jobs(tx))
    assert state.search_engine.documents.keys() == set(state.tasks)
    return sorted(
        (t.name.removeprefix("memspool."), t.state, t.exception) for t in state.tasks.values()
    )


def test_jobs_in_the_journal_have_rows_with_their_cause_for_as_long_as_they_wait(bench, mem0):
    state, session = EventsState(), bench.client.session("private-session")
    session.sync_turn("private question", "private answer")
    session.end()
    assert rows(bench, state) == [
        ("session_end", "PENDING", "no worker is running"),
        ("sync_turn", "PENDING", "no worker is running"),
    ]
    assert "private" not in str([task.as_dict() for task in state.tasks.values()])

    bench.serve(deliveries=False)
    mem0.fail(503)
    bench.sweep()
    _, (kind, status, cause) = rows(bench, state)
    assert (kind, status, "503" in cause) == ("sync_turn", "RETRY", True)
    assert state.tasks["task"].retries == 1  # the id under which the retry will come

    with bench.context.database.write() as tx:
        providers.pause(tx, "default")
    assert {cause for *_, cause in rows(bench, state)} == {"delivery is paused"}
    with bench.context.database.write() as tx:
        providers.resume(tx, "default")
    assert bench.drain()
    assert rows(bench, state) == []


def test_a_job_that_a_worker_has_in_hand_has_one_row_and_an_idle_task_none(bench):
    state = EventsState()
    bench.client.session("s").sync_turn("question", "answer")
    rows(bench, state)
    notification = Notification.for_stream("route", "default", bench.due()[0])
    event = {"hostname": "w", "timestamp": time.time(), "local_received": time.time(), "clock": 1}
    state.event(
        event
        | {
            "type": "task-received",
            "uuid": "u",
            "name": notification.kind.task,
            "kwargs": notification.label(),
        }
    )
    assert rows(bench, state) == [("sync_turn", "RECEIVED", None)]
    nothing = repr({"delivered": 0, "jobs": []})
    state.event(event | {"type": "task-succeeded", "uuid": "u", "result": nothing})
    drop_if_idle(state, "u")
    assert rows(bench, state) == [("sync_turn", "PENDING", "no worker is running")]


def test_an_agents_task_that_delivered_nothing_is_dropped_and_a_recall_stays():
    state = EventsState()
    names = {"profile": "default", "provider": "mem0"}
    for uuid, arguments in (("write", names), ("recall", names | {"request": 1})):
        event = {"uuid": uuid, "hostname": "w", "timestamp": 1, "local_received": 1, "clock": 1}
        state.event(event | {"type": "task-received", "name": uuid, "kwargs": repr(arguments)})
        state.event(event | {"type": "task-succeeded", "result": "{'delivered': 0, 'jobs': []}"})
        drop_if_idle(state, uuid)
    assert list(state.tasks) == ["recall"]
