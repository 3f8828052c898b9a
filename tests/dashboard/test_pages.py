"""Memspool's pages over HTTP, served in this process. The browser test has the real command."""

import asyncio
import html
import re
import threading
from contextlib import ExitStack, contextmanager

import httpx
import pytest
from tornado.httpserver import HTTPServer

from memspool import dashboard
from memspool.config.profile import Profile
from memspool.dashboard import site
from memspool.dashboard.history import History, deliveries_chart, lag_chart
from memspool.errors import JournalUnreachable
from memspool.events import Message, Origin, Turn
from memspool.journal import open_journal
from memspool.journal.queue import job_search
from memspool.journal.records.events import Appender
from memspool.workers.monitoring.endpoint import listen, url_of
from memspool.workers.monitoring.flower import Monitor
from memspool.workers.monitoring.flower_access import Access
from support.waiting import until

HOSTILE = "<script>\"'&`x`"


@contextmanager
def serving(profile, password):
    access, stop, listener = Access(password=password), threading.Event(), listen("127.0.0.1", 0)
    listener.setblocking(False)

    async def run():
        monitor = Monitor(profile, open_journal(profile), access, dashboard.pages(profile, access))
        (server := HTTPServer(monitor)).add_socket(listener)
        await asyncio.to_thread(stop.wait)
        server.stop()
        await server.close_all_connections()

    login = ("memspool", password) if password else None
    web = httpx.Client(base_url=url_of(listener), auth=login, follow_redirects=True, timeout=30)
    (thread := threading.Thread(target=asyncio.run, args=[run()])).start()
    with web:
        try:
            yield web
        finally:
            stop.set()
            thread.join()


@pytest.fixture
def serve(bench, monkeypatch):
    monkeypatch.setattr(site, "_FRESH_SECONDS", 0.01)
    with ExitStack() as stack:
        profile = Profile.load(bench.home.path)
        yield lambda password=None: stack.enter_context(serving(profile, password))


def words(reply):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", reply.text)).split())


def listed(web, **wanted):
    page = web.get("/jobs", params=wanted).raise_for_status().text
    return [int(job) for job in re.findall(r'href="/jobs/(\d+)"', page)]


def field(reply, name):
    return re.search(f'name="{name}" value="(.*?)"', reply.text)[1]


def reject(bench, mem0, *sessions):
    for name in sessions:
        mem0.fail(422)
        bench.client.session(name, f"user {name}").sync_turn("private question", "private answer")
        bench.sweep()


def test_the_pages_tell_of_an_outage_and_show_names_as_text_but_no_conversation(bench, mem0, serve):
    web = serve()
    assert "default Nothing waits" in words(web.get("/"))
    bench.client.session("early").sync_turn("private question", "private answer")
    until(lambda: "Waiting 1" in words(web.get("/")))  # while it is still in the inbox
    bench.sweep()
    reject(bench, mem0, HOSTILE)
    for name in "abc":
        bench.client.session(name).sync_turn("private question", "private answer")
    with mem0.outage():
        bench.sweep()
    with bench.context.database.write() as tx:
        turn = Turn((Message("user", "private question"),))
        Appender(tx, HOSTILE, HOSTILE).append(Origin(session_id="s"), turn)

    until(lambda: "Waiting 4" in words(web.get("/")))
    front = words(web.get("/"))
    for expected in (
        "Dead letters 1 Delivered, last hour 1 Workers 0",
        "The provider mem0 is down: ",
        "Breaker open Waiting 3",
        "Work is waiting, and no worker is running.",
        "1 dead letter will not be sent until retried. The latest is job 2",
        f"{HOSTILE} Needs attention",
    ):
        assert expected in front
    assert re.search("1 attempt .* 1 rejected .* 422", words(web.get("/jobs/2")))
    assert f"user {HOSTILE}" in words(web.get("/jobs/2"))
    assert "4 jobs waiting and 1 dead letter, and needs attention" in words(web.get("/note"))
    assert "redis-server" in words(web.get("/broker"))
    assert web.get("/?json=1").json() == web.get("/workers?json=1").json()

    paths = ["/", "/jobs", "/jobs?state=delivered", "/broker", "/tasks", "/workers"]
    pages = [web.get(path).raise_for_status() for path in paths]
    pages += [web.get(f"/jobs/{job}").raise_for_status() for job in range(1, 7)]
    pages.append(web.get("/jobs", params=dict.fromkeys(["profile", "error", "state"], HOSTILE)))
    for page in pages:
        assert not re.search("private (question|answer)|<script>|formaction", page.text)
        assert 'href="/jobs"' in page.text


@pytest.mark.parametrize("few", [1000, 0], ids=["sorted", "newest-first"])
def test_the_list_has_the_commands_filters_and_pages(bench, mem0, serve, monkeypatch, few):
    monkeypatch.setattr(job_search, "_FEW_JOBS", few)
    monkeypatch.setattr(dashboard.views, "_JOBS_PER_PAGE", 3)
    reject(bench, mem0, "a", "b", "100%")
    bench.client.session("c").mirror("add", "user", "note")
    bench.due()
    web = serve()
    until(lambda: listed(web) == [4, 3, 2])
    assert "/jobs?before=2" in web.get("/jobs").text
    for wanted, expected in (
        ({"before": 2}, [1]),
        ({"state": "pending", "session": "", "kind": ""}, [4]),
        ({"kind": "sync_turn", "error": "422", "provider": "Mem0"}, [3, 2, 1]),
        ({"session": "100%"}, [3]),
        ({"user": "user b", "newer_than": "1h", "profile": "default"}, [2]),
        ({"older_than": "1h"}, []),
        ({"profile": "other"}, []),
        ({"error": "%"}, []),
    ):
        assert listed(web, **wanted) == expected, wanted
    for path, status, reason in (
        ("/jobs?older_than=7", 400, "Older than must be a number with a unit"),
        ("/jobs?before=x", 400, "must be a job's id"),
        ("/jobs?user=%ff", 400, "Invalid unicode"),
        ("/jobs/99", 404, "There is no job 99"),
    ):
        reply = web.get(path)
        assert (reply.status_code, reason in words(reply)) == (status, True), path


def test_actions_need_a_password_and_a_form_of_our_own(bench, mem0, serve):
    reject(bench, mem0, "a")
    open_web, web = serve(), serve("secret")
    form = {"token": field(web.get("/"), "token")}
    for path in ("/jobs/retry", "/jobs/discard", "/pause", "/resume"):
        assert "MEMSPOOL_FLOWER_PASSWORD" in open_web.post(path, data=form).text
        assert web.post(path, data=form, auth=None).status_code == 401
        assert web.get(path, params=form).status_code == 405
        for forged in ({}, {"data": {"token": "é"}}, {"params": form}):
            assert web.post(path, **forged).status_code == 403
        for sender in ("cross-site", "same-site"):
            assert web.post(path, data=form, headers={"Sec-Fetch-Site": sender}).status_code == 403
    assert bench.client.status().items() >= {"dead": 1, "paused": False}.items()
    assert "frame-ancestors 'none'" in web.get("/").headers["Content-Security-Policy"]
    elsewhere = form | {"from": "//127.0.0.1:1/"}
    assert web.post("/pause", data=elsewhere, follow_redirects=False).headers["Location"] == "/"


def test_jobs_are_retried_and_discarded_singly_and_by_filter(bench, mem0, serve):
    reject(bench, mem0, *"abcde")
    web = serve("secret")
    form = {"token": field(web.get("/"), "token"), "from": "/jobs?state=dead"}

    def post(path, **more):
        return web.post(path, data=form | more)

    assert "The profile default is paused" in words(post("/pause?profile=default"))
    assert "Delivery is paused" in words(web.get("/"))
    assert "is paused. Calls" not in words(web.get("/jobs"))  # a notice shows once
    assert "no such profile" in words(post("/pause?profile=other"))
    assert "Job 1 is pending again." in words(post("/jobs/retry?id=1"))
    assert "only a dead job can be retried" in words(post("/jobs/retry?id=1"))
    assert "Job 2 is pending again." in words(post("/jobs/retry?session=b"))
    assert "Only dead jobs can be retried" in words(post("/jobs/retry?state=pending"))
    assert "The profile default is delivering again" in words(post("/resume"))
    assert bench.drain()

    question = post("/jobs/discard?error=422")
    assert "Discard 3 jobs? 3 dead jobs of the profile default" in words(question)
    assert listed(web, state="dead") == [5, 4, 3]
    reject(bench, mem0, "too late to be among them")
    post("/jobs/retry?id=3")
    done = words(post("/jobs/discard", confirmed=field(question, "confirmed")))
    assert "2 of 3 jobs are discarded. Job 3 is no longer dead." in done
    assert "expired" in words(post("/jobs/discard", confirmed=field(question, "confirmed")))
    post("/jobs/discard", confirmed=field(post("/jobs/discard?id=3"), "confirmed"))
    by_state = [listed(web, state=state) for state in ("delivered", "discarded", "dead")]
    assert by_state == [[2, 1], [5, 4, 3], [6]]


def test_a_journal_that_fails_or_hangs_is_a_problem_and_holds_up_no_other_page(
    bench, serve, monkeypatch
):
    web, released, kind = serve(), threading.Event(), type(bench.context.database)
    web.get("/").raise_for_status()

    def unreachable(database):
        released.wait(60)
        raise JournalUnreachable("the journal is out of reach; start PostgreSQL")

    with monkeypatch.context() as patch:
        patch.setattr(kind, "read", unreachable)
        patch.setattr(site, "JOURNAL_SECONDS", 0.05)
        patch.setattr(site, "_USABLE_SECONDS", 0)
        for path in ("/", "/jobs", "/jobs/1"):
            until(lambda path=path: "The journal has not answered" in web.get(path).text)
        assert web.get("/healthcheck").text == "OK"
        released.set()
        until(lambda: "out of reach. Start PostgreSQL." in words(web.get("/")))
        assert web.get("/").status_code == 503
    until(lambda: web.get("/").status_code == 200)


def test_the_charts_follow_the_last_hour(bench):
    history = History()

    def charts():
        with bench.context.database.read() as tx:
            minutes = history.read(tx)["default", "mem0"]
        return deliveries_chart(minutes, tx.now), lag_chart(minutes, tx.now)

    bench.advance(70 - bench.now() % 60)
    for sessions, lag in (("abc", 0), ("d", 600)):
        for name in sessions:
            bench.client.session(name).sync_turn("question", "answer")
        bench.due()
        bench.advance(lag)
        bench.sweep()
        charts()
    deliveries, lag = charts()
    assert [bar[:2] for bar in deliveries.bars] == [(49, 100), (59, 33.3)]
    assert deliveries.headline == "4 in all"
    assert (lag.headline.startswith("at most 10 min"), lag.top) == (True, "15 min")
    bench.advance(3300)
    assert [bar.slot for bar in charts()[0].bars] == [4]
