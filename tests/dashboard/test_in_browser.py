"""`memspool flower` on a local stack, seen in a browser."""

import re
from contextlib import closing

import psutil
import pytest

from support.browser import Browser
from support.chat import exchanges
from support.monitor import Samples, fetch, flower_tasks
from support.postgres import Postgres
from support.programs import free_port
from support.waiting import until

pytestmark = pytest.mark.slow

WRITES = {f"memspool.{k}" for k in ("sync_turn", "pre_compress", "session_end", "mirror_write")}


@pytest.fixture
def browser(tmp_path):
    with closing(Browser(tmp_path / "browser")) as browser:
        yield browser


def start_flower(home, port):
    flower = home.spawn("flower", "--port", str(port))
    until(lambda: fetch(port, "/healthcheck").status_code == 200)
    return flower


def test_an_outage_and_dead_letters_outlast_a_restart_and_are_retried_on_the_front_page(
    home, mem0, browser, without_redis, tmp_path
):
    home.write(".env", "MEMSPOOL_FLOWER_PASSWORD=open-sesame")
    client, port = home.use_mem0(mem0).client(), free_port()
    flower = start_flower(home, port)
    mem0.fault = lambda request: 422 if "rejected" in request.text else 503
    for number in range(3):
        client.session(f"early {number}").sync_turn(f"private, rejected {number}", "answer")
    until(lambda: client.status()["dead"] == 3)
    for number in range(4):
        client.session(f"late {number}").sync_turn(f"private, delayed {number}", "answer")
    browser.open(f"http://memspool:open-sesame@127.0.0.1:{port}/")
    until(lambda: "Breaker open" in browser.text())

    flower.terminate()
    assert flower.wait(30) == 0
    until(lambda: "Flower does not answer" in browser.text())
    start_flower(home, port)
    browser.open(f"http://127.0.0.1:{port}/")
    front = browser.text()
    assert re.search("The provider mem0 is down: .*503", front)
    assert "3 dead letters" in front
    assert "private" not in front
    assert browser.text("#waiting strong") == "4"
    for width, scheme in ((390, "dark"), (1360, "light")):
        browser.look(width, 800, scheme)
        assert browser.evaluate("document.documentElement.scrollWidth") == width
        browser.screenshot(tmp_path / f"flower-{scheme}.png")

    mem0.fault = lambda request: None
    browser.click("Retry all")
    assert "3 jobs are pending again." in browser.text()
    until(lambda: browser.text("#delivered strong") == "7")  # with no reload
    assert "Nothing waits" in browser.text()
    assert sum("rejected" in text for text in mem0.texts()) == 3
    browser.click("Delivered, last hour")
    browser.look(390, 800)
    assert browser.evaluate("document.documentElement.scrollWidth") == 390
    browser.click("1 sync_turn")
    assert re.search(r"2\s+delivered.*1\s+rejected", browser.text(), re.DOTALL)
    assert browser.errors == []
    ours = rf"data:|http://(memspool:open-sesame@)?127\.0\.0\.1:{port}/"
    assert [url for url in browser.requested if not re.match(ours, url)] == []


def test_a_browser_finds_a_task_that_waited_retried_and_then_succeeded(
    home, mem0, with_redis, browser, monkeypatch, tmp_path
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "flowerconfig.py").write_text("read_only = False\nurl_prefix = 'elsewhere'\n")
    for name, value in {
        "FLOWER_ADDRESS": "127.0.0.2",
        "FLOWER_READ_ONLY": "false",
        "FLOWER_UNAUTHENTICATED_API": "true",
        "CELERY_BROKER_URL": "redis+socket:///nonexistent/another.sock",
    }.items():
        monkeypatch.setenv(name, value)
    client = home.use_mem0(mem0, api_key="the-mem0-key").configure(autostart=False).client()
    session = client.session("private-session", "private-user")
    session.sync_turn("private question", "private answer")
    session.pre_compress(exchanges([1]))
    session.end()
    session.mirror("add", "user", "private note")

    port = free_port()
    flower = home.spawn("flower", "--port", str(port))

    def names(state):
        return {task["name"] for task in flower_tasks(port) if task["state"] == state}

    until(lambda: names("PENDING") == WRITES)  # with the stack down
    listening = [c for c in psutil.Process(flower.pid).net_connections() if c.status == "LISTEN"]
    assert [tuple(c.laddr) for c in listening] == [("127.0.0.1", port)]
    assert "memspool up" in fetch(port, "/broker").text

    mem0.fault = lambda request: 503 if "private question" in request.text else None
    home.run("up", "--detach")
    [retried] = until(
        lambda: [t for t in flower_tasks(port) if t["state"] == "RETRY" and t["started"]]
    )
    mem0.fault = lambda request: None
    until(lambda: names("SUCCESS") == WRITES and not names("PENDING"))

    browser.open(f"http://127.0.0.1:{port}/tasks")
    row = until(lambda: browser.text(f"tr[id='{retried['uuid']}']"))
    name, state, retries, arguments, result, cause, *_ = map(str.strip, row.split("\t"))
    assert (name, state) == ("memspool.sync_turn", "SUCCESS")
    assert int(retries) >= 1
    assert "'profile': 'default', 'provider': 'mem0'" in arguments
    assert re.search(r"'jobs': \[\d", result)
    assert "503" in cause
    until(lambda: "The journal has 0 jobs waiting" in browser.text())
    assert browser.errors == []
    everything = browser.text() + str(flower_tasks(port)) + (home.path / "spawned.log").read_text()
    assert not re.search("private[- ](session|user|question|answer|note)|the-mem0-key", everything)

    refused = fetch(port, f"/api/worker/shutdown/{retried['worker']}", "POST")
    assert (refused.status_code, "read only" in refused.text.lower()) == (403, True)
    assert "access-control-allow-origin" not in fetch(port, "/api/tasks").headers
    assert fetch(port, "/tasks", headers={"Host": "example.org"}).status_code == 403
    assert Samples(fetch(port, "/metrics").text)("delivery_failures_total") >= 1

    former = home.stack()["redis_socket"]
    home.run("down")
    home.run("up", "--detach")
    assert home.stack()["redis_socket"] != former
    until(lambda: home.stack()["redis_socket"] in fetch(port, "/broker").text)
    queues = fetch(port, "/api/queues/length").json()["active_queues"]
    assert {"writes", "fast"} <= {queue["name"].rpartition(".")[2] for queue in queues}
    until(lambda: "memspool.worker." in fetch(port, "/broker").text)
    session.call_tool("mem0_search", {"query": "private"})
    until(lambda: "memspool.call_tool" in names("SUCCESS"))
    flower.terminate()
    assert flower.wait(30) == 0


def test_flower_starts_before_postgresql_and_shows_the_queue_once_it_is_there(make_home):
    with Postgres() as server:
        home, port = make_home().configure(database_url=server.database()), free_port()
        server.kill()
        flower = start_flower(home, port)
        assert "Start PostgreSQL" in fetch(port, "/").text
        assert Samples(fetch(port, "/metrics").text)("journal_up") == 0
        server.start()
        until(lambda: "Nothing waits" in fetch(port, "/").text)
        flower.terminate()
        assert flower.wait(30) == 0


def test_the_metrics_need_no_redis(home, without_redis):
    home.configure(autostart=False).client().session("s").sync_turn("question", "answer")
    assert Samples(home.run("metrics").stdout)("backlog_jobs") == 1
    port = free_port()
    exporter = home.spawn("metrics", "--port", str(port))
    until(lambda: fetch(port, "/metrics").status_code == 200)
    assert Samples(fetch(port, "/metrics").text)("workers") == 0
    exporter.terminate()
    assert exporter.wait(30) == 0
