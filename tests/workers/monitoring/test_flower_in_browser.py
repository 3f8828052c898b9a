"""`memspool flower` on a local stack, seen in a browser."""

import html
import os
import re
import shutil
import subprocess

import psutil
import pytest

from support.chat import exchanges
from support.monitor import Samples, fetch, flower_tasks
from support.programs import free_port
from support.waiting import until

pytestmark = pytest.mark.slow

WRITES = {f"memspool.{k}" for k in ("sync_turn", "pre_compress", "session_end", "mirror_write")}


@pytest.fixture
def browse(tmp_path):
    """Returns a page as Chromium has built it, and leaves a picture of it in `flower.png`."""
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    if not program:
        pytest.skip("needs chromium on PATH (apt install chromium)")
    command = [
        program,
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update", "--no-proxy-server"),
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
        f"--user-data-dir={tmp_path / 'browser'}",
        *("--virtual-time-budget=5000", "--window-size=1600,620", "--dump-dom"),
        f"--screenshot={tmp_path / 'flower.png'}",
    ]
    return lambda url: (
        subprocess.run(
            [*command, url], capture_output=True, text=True, timeout=120, check=True
        ).stdout
    )


def table(page):
    rows = re.findall(r"<tr id=.*?</tr>", page, re.DOTALL)
    cells = [re.findall(r"<td.*?>(.*?)</td>", row, re.DOTALL) for row in rows]
    return [[html.unescape(re.sub("<.*?>", "", cell)) for cell in row] for row in cells]


def test_a_browser_finds_a_task_that_waited_retried_and_then_succeeded(
    home, mem0, with_redis, browse, monkeypatch, tmp_path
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

    page = browse(f"http://127.0.0.1:{port}/tasks")
    [row] = [row for row in table(page) if retried["uuid"] in row[-1]]
    name, state, retries, arguments, cause, *_ = row
    assert (name, state) == ("memspool.sync_turn", "SUCCESS")
    assert int(retries) >= 1
    assert "'profile': 'default', 'provider': 'mem0'" in arguments
    assert "503" in cause
    assert (tmp_path / "flower.png").read_bytes().startswith(b"\x89PNG")
    everything = page + str(flower_tasks(port)) + (home.path / "spawned.log").read_text()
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
    session.call_tool("mem0_search", {"query": "private"})
    until(lambda: "memspool.call_tool" in names("SUCCESS"))
    flower.terminate()
    assert flower.wait(30) == 0


def test_without_redis_flower_says_what_to_install_and_the_metrics_still_work(home, without_redis):
    assert "apt install redis-server" in home.run("flower", code=1).stderr
    home.configure(autostart=False).client().session("s").sync_turn("question", "answer")
    assert Samples(home.run("metrics").stdout)("backlog_jobs") == 1
    port = free_port()
    exporter = home.spawn("metrics", "--port", str(port))
    until(lambda: fetch(port, "/metrics").status_code == 200)
    assert Samples(fetch(port, "/metrics").text)("workers") == 0
    exporter.terminate()
    assert exporter.wait(30) == 0
