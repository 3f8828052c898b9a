"""The HTTP API: its routes in this process, and then the command as a Node.js program sees it."""

import asyncio
import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import quote

import pytest
from fastapi.testclient import TestClient

from memspool import AsyncClient, Client, Session
from memspool.errors import JournalUnreachable
from memspool.server.app import create_app
from memspool.server.guard import LARGEST_BODY
from support import command
from support.api import SIGNED, TOKEN, Served

TURN = {"user": "My cat is called Miso.", "assistant": "Noted."}
ASKED = {"message": "What is my cat called?"}


@pytest.fixture
def make_api():
    clients = []

    def make(home):
        clients.append(AsyncClient(home.configure(autostart=False, tool_wait=0.05).path))
        return TestClient(create_app(clients[-1], TOKEN), headers=SIGNED)

    yield make
    for client in clients:
        asyncio.run(client.close())


@pytest.fixture
def api(make_api, home):
    return make_api(home)


def post(api, path, status=200, **body):
    answer = api.post(f"/v1/{path}", content=json.dumps(body))
    assert answer.status_code == status, answer.text
    return answer.json()


def test_every_call_of_the_client_has_a_route(api):
    paths = api.get("/openapi.json").json()["paths"]
    routes = {each["operationId"] for methods in paths.values() for each in methods.values()}
    calls = {name for kind in (Client, Session) for name in vars(kind) if name[0] != "_"}
    assert calls - routes == {"session", "close"}
    page = api.get("/docs").text
    assert all(path in page for path in paths)
    assert "user_id" in page
    assert not re.search(r"https?:|src=|<link|<script", page)


def test_a_conversation_is_remembered_for_its_user_alone(api, home):
    for _ in range(2):
        post(api, "sessions/one/turns", user_id=7, key="first", **TURN)
    post(api, "sessions/one/mirror", user_id="7", action="add", target="user", text="Has a cat")
    later = [
        {"role": "user", "content": "She is grey."},
        {"role": "model", "parts": [{"text": "Ah."}]},
    ]
    post(api, "sessions/one/pre_compress", user_id=7, title="Pets", messages=later)
    post(api, "sessions/one/end", user_id=7)
    post(api, "sessions/job/turns", user_id=7, agent_context="cron", **TURN)
    [listed] = post(api, "sessions", user_id=7)
    assert (listed["id"], listed["title"], listed["turns"]) == ("one", "Pets", 2)
    assert "Miso" in post(api, "sessions/two/prefetch", user_id=7, **ASKED)["text"]
    assert post(api, "sessions/two/prefetch", user_id=7, budget=0, **ASKED) == {"text": ""}
    assert post(api, "sessions/two/search", user_id=7, query="Miso")[0]["session_id"] == "one"
    assert post(api, "sessions/two/search", user_id=7, query="Miso", until="2001-01-01") == []
    assert [each["text"] for each in post(api, "memories", user_id=7)] == ["Has a cat"]
    for other in ({"user_id": "8"}, {}):
        assert post(api, "sessions/two/prefetch", **other, **ASKED) == {"text": ""}
        assert post(api, "sessions/one/search", query="Miso", **other) == []
        assert post(api, "sessions", **other) == post(api, "memories", **other) == []

    assert api.post("/v1/sessions/two/system_prompt").json()["text"].startswith("# Memory")
    assert api.get("/v1/tools").json() == home.client().tools()
    assert api.get("/v1/tools?history=true").json() == home.client().tools(history=True)
    added = {"name": "fact_store", "arguments": '{"action": "add", "content": "Likes tea"}'}
    assert post(api, "sessions/two/call_tool", **added)["status"] == "queued"
    assert "no tool" in post(api, "sessions/two/call_tool", name="nothing")["error"]
    assert api.get("/v1/status").json()["pending"] > 0
    assert post(api, "flush", timeout=0) == {"done": False}
    assert post(api, "prune", older_than="90d")["turns"] == 0
    assert post(api, "forget", user="7", dry_run=True)["erased"] is False
    assert post(api, "forget", user="7")["turns"] == 2
    assert b"Miso" not in home.state_bytes()


def test_a_receipt_follows_its_write_to_the_provider(make_api, bench, mem0):
    api = make_api(bench.home)
    receipt = post(api, "sessions/s/turns", **TURN)
    path = f"/v1/receipts/{receipt['id']}"
    assert receipt["state"] == "pending"
    assert api.get(f"{path}?timeout=0.01").json() == receipt
    bench.drain()
    assert mem0.texts() == [TURN["user"]]
    assert api.get(f"{path}?timeout=60").json() == receipt | {"state": "delivered"}
    assert api.get("/v1/receipts/none").json()["state"] == "unknown"
    assert post(api, "sessions/s/turns", capture=False, **TURN)["state"] == "skipped"


def test_history_moves_through_bodies_and_no_named_file_is_read(api, make_api, make_home, tmp_path):
    post(api, "sessions/one/turns", user_id="ada", **TURN)
    post(api, "sessions/two/turns", user_id="bob", user="I keep bees.", assistant="Nice.")
    exported = api.post("/v1/export")
    assert json.loads(exported.headers["Memspool-Report"])["turns"] == 2
    own = api.post("/v1/export", json={"user_id": "bob"}).text
    assert ("bees" in own, "Miso" in own) == (True, False)

    other = make_home("other").configure(provider="openviking")
    second = make_api(other)
    for query, stored in (("?dry_run=true", 0), ("", 1)):
        assert second.post(f"/v1/import{query}", content=exported.content).json()["turns"] == 2
        assert len(post(second, "sessions", user_id="ada")) == stored

    file = tmp_path / "chat.json"
    file.write_text(json.dumps([{"role": "user", "content": "Only in a file"}]))
    second.post("/v1/import", json={"source": str(file)})
    second.post("/v1/import", content=str(file))
    post(second, "export", 422, destination=str(tmp_path / "out.jsonl"))
    for url in (str(file), file.as_uri(), str(tmp_path)):
        upload = {"name": "viking_add_resource", "arguments": {"url": url}}
        assert "no local files" in post(second, "sessions/s/call_tool", **upload)["error"]
    assert "call_tool" not in other.kinds()
    assert b"Only in a file" not in other.state_bytes()


def test_only_the_probes_and_the_reference_need_no_token(api, home):
    paths = api.get("/openapi.json").json()["paths"]
    del api.headers["Authorization"]
    for given in (None, "Bearer", f"Basic {TOKEN}", f"Bearer {TOKEN}0", "Bearer é".encode()):
        headers = {"Authorization": given} if given else {}
        opened = {
            path
            for path, methods in paths.items()
            for method in methods
            if api.request(method, path, json=TURN, headers=headers).status_code != 401
        }
        assert opened == {"/livez", "/readyz"}
    assert home.client().status()["pending"] == 0


def test_a_mistake_is_named_and_stores_nothing(make_api, home):
    api = make_api(home.configure(max_event_bytes=2000))
    turns = "/v1/sessions/s/turns"
    for path, body, status, cause in (
        (turns, TURN | {"userId": "ada"}, 422, "userId: there is no such field"),
        (f"{turns}?user_id=ada", TURN, 422, "in the body"),
        ("/v1/import?user=ada", [], 422, "user: there is no such field"),
        (turns, TURN | {"user_id": ""}, 422, "user_id"),
        (turns, TURN | {"user_id": False}, 422, "user_id"),
        (turns, TURN | {"messages": [{}, 5]}, 422, "messages[1]"),
        (turns, TURN | {"user": 5}, 422, "user: should be a valid string, or should"),
        (turns, {"user": "Miso"}, 422, "assistant: Field required"),
        (turns, TURN | {"user": "Miso " * 1000}, 413, "max_event_bytes"),
        (turns, b'{"user": "Miso', 400, "not valid JSON"),
        (turns, b'{"user": "Miso \xe9"}', 400, "UTF-8"),
        (turns, b"[" * 100_000, 400, "nested"),
        ("/v1/sessions/%FF/turns", TURN, 422, "UTF-8"),
        ("/v1/sessions/s/turn", TURN, 404, "/docs"),
        ("/v1/flush", b'{"timeout": NaN}', 422, "timeout"),
        ("/v1/forget", {}, 422, "exactly one"),
    ):
        answer = api.post(path, content=body if isinstance(body, bytes) else json.dumps(body))
        assert (answer.status_code, cause in answer.json()["error"]) == (status, True), answer.text
        assert "Miso" not in answer.text
    assert api.get("/v1/status").json()["pending"] == 0


def test_a_failure_is_an_answer_and_a_log_line_without_text(api, monkeypatch, caplog):
    def failing(error):
        def fail(*_, **__):
            raise error

        return fail

    assert api.get("/readyz").json() == {"ok": True}
    runtime = api.app.state.client._blocking()._runtime
    monkeypatch.setattr(runtime.outbox, "put", failing(KeyError("Miso")))
    assert "KeyError" in post(api, "sessions/s/turns", 500, **TURN)["error"]
    assert "KeyError" in caplog.text
    assert "Miso" not in caplog.text
    for name in ("verify", "read"):
        monkeypatch.setattr(runtime.database, name, failing(JournalUnreachable("no route")))
    assert post(api, "sessions", 503) == {"error": "no route"}
    assert [api.get(path).status_code for path in ("/livez", "/readyz")] == [200, 503]


def test_the_command_needs_a_token_that_can_be_sent(home, monkeypatch):
    assert "set MEMSPOOL_API_TOKEN" in command.run(home, "serve", code=1).stderr
    monkeypatch.setenv("MEMSPOOL_API_TOKEN", "пароль")
    assert "ASCII" in command.run(home, "serve", code=1).stderr


def test_the_command_serves_node_and_odd_requests_and_logs_none_of_it(home):
    if not shutil.which("node"):
        pytest.skip("needs Node.js 18 or later on PATH (apt install nodejs)")
    server = Served(home.configure(autostart=False))
    assert server.url.startswith("http://127.0.0.1:")

    def node(user, message):
        example = Path(__file__).parents[2] / "examples/http_agent.mjs"
        given = {"MEMSPOOL_API_URL": server.url, "MEMSPOOL_API_TOKEN": TOKEN}
        options = {"env": os.environ | given, "text": True, "timeout": 60}
        return subprocess.check_output(["node", example, user, message], **options)

    node("ada@example.org", TURN["user"])
    assert "Miso" in node("ada@example.org", ASKED["message"])
    assert node("bob", ASKED["message"]) == "Noted.\n"

    with server.http() as http:
        ids = {"a/b", "a%2Fb", "a/end", "a b+c?d#e", "a\n", "a", "../x", "чат 🐈", "x" * 1000}
        for id in ids:
            post(http, f"sessions/{quote(id, safe='')}/turns", user_id="odd", **TURN)
        assert {each["id"] for each in post(http, "sessions", user_id="odd")} == ids
        assert {each["project"] for each in post(http, "sessions", user_id="odd")} == {None}

        cut = json.dumps({"user_id": "cut", "user": "Half an emoji \ud83d", "assistant": "Yes."})
        http.post("/v1/sessions/s/turns", content=cut.encode("utf-8-sig")).raise_for_status()
        assert "Half an emoji \ufffd" in http.post("/v1/export").text

        padded = json.dumps(TURN).encode().ljust(LARGEST_BODY + 1)
        for content in (padded, iter([padded])):  # with a length, and chunked
            answer = http.post("/v1/sessions/large/turns", content=content)
            assert (answer.status_code, "32 MiB" in answer.json()["error"]) == (413, True)
        assert post(http, "sessions") == []
    server.process.terminate()
    assert server.process.wait(30) == 0
    assert [json.loads(line)["level"] for line in server.log().splitlines()] == ["info"]
    assert not re.search(f"Miso|ada@|{TOKEN}", server.log())
