"""Against openviking-server, which a worker starts. Only its models are scripted."""

import json
import os
import re
import signal
import subprocess
import threading
from contextlib import closing, contextmanager
from unittest import mock

import httpx
import pytest

from support import model as models
from support.chat import assistant, user
from support.erasing import forget, say
from support.home import Home
from support.programs import free_port, installed
from support.proxy import Proxy
from support.server import LOSE_REPLY, Reply, Server
from support.waiting import alive, until

pytestmark = pytest.mark.real

SETTINGS = {
    "provider": "openviking",
    "settle_seconds": 1,
    "lease_seconds": 5,
    "recall_history": False,
    "recall_wait": 60,
    "first_recall_wait": 60,
    "tool_wait": 100,
}
PATIENT = "OPENVIKING_RECALL_TIMEOUT_SECONDS=60\nOPENVIKING_RECALL_REQUEST_TIMEOUT_SECONDS=30\n"
STOCK = """
import json, sys
from plugins.memory.openviking import OpenVikingMemoryProvider
stock = OpenVikingMemoryProvider()
stock.initialize("stock")
print(stock.handle_tool_call("viking_remember", {"content": "The parrot is named Biscuit"}))
stock.on_memory_write("add", "user", "Drinks oolong (no sugar)")
print(stock.handle_tool_call("viking_search", {"query": "bicycle colour"}))
stock.shutdown()
"""
STOCK_SEARCH = """
from plugins.memory.openviking import OpenVikingMemoryProvider
stock = OpenVikingMemoryProvider()
stock.initialize("stock")
for query in ("office canoe", "Tuvalu"):
    print(stock.handle_tool_call("viking_search", {"query": query, "limit": 50}))
stock.shutdown()
"""


def script(body):
    """Draws a memory from each `Fact: ...` sentence of a session."""
    text = models.text_of(body)
    if "restricted Python memory SDK" in text:
        facts = sorted(set(re.findall(r"Fact: ([\w ]+)\.", text)))
        calls = [
            f'sdk.create_preferences(user="default", topic="{fact.split()[0]}", content="{fact}")'
            for fact in facts
        ]
        return "\n".join([*calls, "sdk.commit()"])
    if asked := re.findall(r"Ask: ([\w ]+)\?", text):
        query = {"query": asked[-1], "context_type": "memory", "intent": "", "priority": 1}
        return json.dumps({"reasoning": "", "queries": [query]})
    return "A summary."


class Viking:
    def __init__(self, url, model):
        self.url, self.model = url, model
        self.http = httpx.Client(base_url=f"{url}/api/v1", timeout=60, trust_env=False)

    def post(self, path, key=None, **body):
        reply = self.http.post(path, json=body, headers={"X-API-Key": key} if key else {})
        assert reply.is_success, reply.text
        return reply.json()["result"]

    def copies(self, text):
        """The files with this text, by the server's own search, once its queues are empty."""
        self.post("/system/wait")
        found = self.post("/search/find", query=text, limit=50, level=2, read_content=True)
        hits = found["memories"] + found["resources"]
        return [hit["uri"] for hit in hits if text in hit.get("content", "")]

    def lines(self, session, text):
        uri = f"viking://user/default/sessions/{session}"
        found = self.post("/search/grep", uri=uri, pattern=text)["matches"]
        return [match for match in found if match["uri"].endswith("messages.jsonl")]


@contextmanager
def started_by_a_worker(directory, **server):
    program = installed("openviking") / "bin" / "openviking-server"
    home, url = Home(directory / "home"), f"http://127.0.0.1:{free_port()}"
    (directory / "bin").mkdir()
    (directory / "bin" / program.name).symlink_to(program)
    with models.Model(script) as model, closing((viking := Viking(url, model)).http):
        api = {"provider": "openai", "model": "m", "api_key": "x", "api_base": model.base_url}
        config = {
            "server": server,
            "allow_private_networks": True,
            "storage": {"workspace": str(directory / "data")},
            "embedding": {"dense": {**api, "dimension": models.DIMENSIONS, "input": "text"}},
            "vlm": {**api, "max_retries": 0},
        }
        home.write("ov.conf", json.dumps(config))
        home.write(
            ".env",
            f"OPENVIKING_ENDPOINT={url}\nOPENVIKING_CONFIG_FILE={home.path}/ov.conf\n"
            "LITELLM_LOCAL_MODEL_COST_MAP=True\nHF_HUB_OFFLINE=1\nDO_NOT_TRACK=1\n",
        )
        environment = {
            "HOME": str(directory),
            "PATH": f"{directory}/bin:/usr/bin:/bin",
            **{name: os.environ[name] for name in {"PYTHONPATH"} & os.environ.keys()},
        }
        pid_file = home.path / "memspool" / "openviking-server.pid"
        try:
            with mock.patch.dict(os.environ, environment, clear=True):
                session = home.configure(**SETTINGS).client().session("first")
                assert (
                    "is starting" in session.call_tool("viking_browse", {"action": "list"})["error"]
                )
            session.mirror("add", "memory", "Written while the server started")
            until(pid_file.exists)
            until(lambda: answers(url) or not pid_file.exists(), 240)
            assert answers(url), pid_file.with_suffix(".log").read_text()
            viking.home = home
            yield viking
        finally:
            home.close()
            if pid_file.exists():
                os.kill(pid := int(pid_file.read_text()), signal.SIGKILL)
                until(lambda: not alive(pid))


def answers(url):
    try:
        return httpx.get(f"{url}/health", trust_env=False).is_success
    except httpx.TransportError:
        return False


@pytest.fixture(scope="class")
def viking(tmp_path_factory):
    with started_by_a_worker(tmp_path_factory.mktemp("viking")) as viking:
        yield viking


@pytest.fixture
def proxy(viking, home):
    with Proxy(viking.url) as proxy:
        yield proxy


@pytest.fixture
def client(home, proxy):
    home.write(".env", f"OPENVIKING_ENDPOINT={proxy.url}\n{PATIENT}")
    return home.configure(**SETTINGS).client()


def lose_first_replies(proxy, *endings):
    left = set(endings)

    def fault(request):
        ending = next((e for e in left if request.path.endswith(e)), None)
        left.discard(ending)
        return LOSE_REPLY if ending else None

    proxy.fault = fault
    return left


class ProfileContext(Server):
    def route(self, request):
        if request.path != "/tides.md":
            return Reply(404)
        return Reply(
            200, b"# Tides\n\nHigh water comes at noon\n", {"Content-Type": "text/markdown"}
        )


def check_two_users(viking, client, directory, monkeypatch):
    """One user writes in every way, and another and the owner try every way to read it."""

    def quoting(body):
        """Summaries quote the secret, so that one which spreads to a parent directory shows."""
        answer, text = script(body), models.text_of(body)
        return "It tells of Tuvalu." if answer == "A summary." and "Tuvalu" in text else answer

    def tools_of(session):
        return lambda name, **arguments: session.call_tool(f"viking_{name}", arguments)

    def hits(call, query="Tuvalu", **arguments):
        return {hit["uri"] for hit in call("search", query=query, limit=50, **arguments)["results"]}

    monkeypatch.setattr(viking.model, "script", quoting)
    ann, bob = (client.session("two", user) for user in ("u@x.com", "u.x@com"))
    own, others = tools_of(ann), (tools_of(bob), tools_of(client.session("two")))
    assert "Tuvalu" not in ann.prefetch("Ask: who sails to Tuvalu?")  # before her peer exists
    [shared] = others[1]("remember", content="The office canoe is red")["uris"]
    ann.sync_turn("Fact: Grandma lives on Tuvalu.", "Ok")
    ann.end()
    [fact] = own("remember", content="Sails to Tuvalu")["uris"]
    (directory / "trip.md").write_text("# Trip\n\nFly to Tuvalu\n")
    upload = {"url": str(directory / "trip.md"), "reason": "Fact: Plans a stay on Tuvalu."}
    resource = own("add_resource", wait=True, **upload)["root_uri"]
    assert client.flush(150)
    private, home = fact.partition("/memories/")[0], fact.partition("/peers/")[0]
    assert resource.startswith(f"{private}/resources/")
    for said in ("Grandma lives on Tuvalu", "Sails to Tuvalu"):
        until(lambda said=said: said in str(own("search", query=said)))  # embedded after its commit
        assert said in ann.prefetch(f"Ask: {said}?")
    assert any(uri.startswith(resource) for uri in hits(own, scope="viking://resources"))
    assert shared in hits(own, "office canoe") & hits(others[0], "office canoe")
    assert own("read", uri=fact)["content"] == "Sails to Tuvalu"
    assert private in str(own("browse", action="list", path="viking://~/peers"))
    sessions = own("browse", action="list", path="viking://~/sessions")["entries"]
    [session] = (entry["uri"] for entry in sessions if "private" in entry["uri"])
    transcript = f"{session}/history/archive_001/messages.jsonl"
    assert "Tuvalu" in own("read", uri=transcript, level="full")["content"]

    above = ["viking://", "viking://user", home, f"{home}/peers", f"{home}/sessions"]
    for call in others:
        answers = [call("read", uri=uri) for uri in (fact, resource, transcript, private, *above)]
        answers += [call("browse", action="list", path=uri) for uri in (private, *above)]
        answers += [call("browse", action="tree", path=uri) for uri in above]
        answers += [call("search", query="Tuvalu", scope=s) for s in (None, private, *above)]
        answers += [call("search", query="Ask: Tuvalu?", mode="deep")]
        assert [answer for answer in answers if "Tuvalu" in json.dumps(answer)] == []
        unknown = shared.replace("mem_", "none_")
        missing = {"error": call("read", uri=unknown)["error"].replace(unknown, fact)}
        assert call("read", uri=fact) == call("forget", uri=fact) == missing
        assert "error" in call("add_resource", to=resource, **upload)
    assert "Tuvalu" not in bob.prefetch("Ask: who sails to Tuvalu?")
    assert fact in hits(own)


class TestDevMode:
    def test_a_write_waits_for_the_server_that_the_worker_starts(self, viking):
        assert viking.home.client().flush(120)
        assert len(viking.copies("Written while the server started")) == 1

    def test_lost_replies_leave_one_copy(self, viking, proxy, client):
        unused = lose_first_replies(proxy, "/batch", "/commit", "/content/write")
        session = client.session("agent:main/lost")
        call = {"id": "1", "function": {"name": "terminal", "arguments": '{"cmd": "ls"}'}}
        tools = [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "1", "content": "stripes.txt"},
        ]
        said = "Fact: Zebras are the favourite animal."
        session.sync_turn(said, "Ok", messages=[user(said), *tools, assistant("Ok")])
        session.end()
        session.mirror("add", "user", "Editor is nano")
        assert client.flush(150)
        assert (unused, client.status()["dead"]) == (set(), 0)
        [name] = {r.path.split("/")[4] for r in proxy.requests if r.path.endswith("/batch")}
        assert len(viking.lines(name, "Zebras")) == len(viking.lines(name, "stripes")) == 1
        assert len(viking.copies("Zebras are the favourite animal")) == 1
        assert len(viking.copies("Editor is nano")) == 1
        assert "Zebras" in client.session("next").prefetch("Which is the favourite animal?")

        session.mirror("replace", "user", "Editor is helix", "nano")
        assert client.flush(60)
        assert [len(viking.copies(f"Editor is {name}")) for name in ("nano", "helix")] == [0, 1]
        session.mirror("remove", "user", old_text="helix")
        assert client.flush(60)
        assert viking.copies("Editor is helix") == []

    def test_a_worker_killed_in_mid_write_leaves_one_copy(self, viking, proxy, client, home):
        stored = threading.Event()

        def store_and_hang(request):
            if not request.path.endswith("/batch") or stored.is_set():
                return None
            proxy.route(request)
            stored.set()
            return proxy.hang()

        proxy.fault = store_and_hang
        client.session("killed").sync_turn("The shed key is blue", "Ok")
        client.session("killed").sync_turn("The gate key is red", "Ok")
        assert stored.wait(60)
        home.kill_worker()
        assert client.flush(100)
        keys = [re.search(r"\w+ key", m["content"])[0] for m in viking.lines("killed", "key is")]
        assert keys == ["shed key", "gate key"]

    def test_a_failed_extraction_is_reported_and_redone(self, viking, client, home, monkeypatch):
        monkeypatch.setattr(viking.model, "script", lambda body: Reply(400, {"error": "no model"}))
        client.session("failed").pre_compress(
            [user("Fact: Kayaks suit calm lakes."), assistant("Ok")]
        )
        assert client.flush(100)
        assert "memspool jobs retry" in home.run("status", code=1).stdout
        assert viking.copies("Kayaks suit calm lakes") == []

        monkeypatch.setattr(viking.model, "script", script)
        [(job,)] = home.sql("SELECT id FROM deliveries WHERE state = 'dead'")
        assert "no model" in home.run("jobs", "show", str(job)).stdout
        home.run("jobs", "retry", str(job))
        assert client.flush(150)
        assert len(viking.copies("Kayaks suit calm lakes")) == 1
        assert client.status()["healthy"]

    def test_a_memory_waits_for_the_servers_embedding_model(self, viking, client, monkeypatch):
        with monkeypatch.context() as patch:
            patch.setattr(viking.model, "fault", lambda request: 401)
            session = client.session("embedding")
            session.mirror("add", "user", "Likes ripe figs")
            assert "ov.conf" in until(lambda: client.status()["last_error"])
            assert "ov.conf" in session.call_tool("viking_search", {"query": "plums"})["error"]
        assert client.flush(100)
        assert len(viking.copies("Likes ripe figs")) == 1

    def test_every_tool(self, viking, proxy, client, tmp_path):
        session = client.session("tools")

        def call(name, **arguments):
            return session.call_tool(f"viking_{name}", arguments)

        fact = "Otters hold hands 备份 {{ asleep }}"
        [uri] = call("remember", content=fact, category="entity")["uris"]
        session.sync_turn("Hello", "Hi")
        assert client.flush(60)
        for mode in ("fast", "deep"):
            found = call("search", query="Ask: otters hold hands?", mode=mode, scope="viking://~")
            assert (found["results"][0]["uri"], found["results"][0]["abstract"]) == (uri, fact)
        assert fact in session.prefetch("Ask: otters hold hands?")
        assert call("browse", action="stat", path=uri)["isDir"] is False
        assert "entries" in call("browse", action="list", path="viking://user/memories/")
        tree = call("browse", action="tree", path="viking://~/peers/hermes")
        assert uri in [entry["uri"] for entry in tree["entries"]]
        assert call("read", uri=uri, level="abstract")["content"] == fact
        assert call("forget", uri=uri)["status"] == "deleted"
        assert "not found" in call("forget", uri=uri)["error"]
        assert viking.copies(fact) == []

        (docs := tmp_path / "docs").mkdir()
        (docs / "boat.md").write_text("# Boat\n\nThe hull is painted green\n")
        (docs / ".env").write_text("SECRET=1\n")
        added = call("add_resource", url=str(docs), wait=True, timeout=90)
        assert added["left_out"] == [".env (credentials)"]
        [file] = viking.copies("The hull is painted green")
        assert "painted green" in call("read", uri=file, level="full")["content"]
        for level in ("abstract", "overview"):
            assert "A summary" in call("read", uri=added["root_uri"], level=level)["content"]

        unused = lose_first_replies(proxy, "/resources")
        (tmp_path / "oar.md").write_text("# Oar\n\nThe oars are made of spruce\n")
        call("add_resource", url=str(tmp_path / "oar.md"), wait=True, timeout=90)
        assert client.flush(120)
        assert (unused, len(viking.copies("The oars are made of spruce"))) == (set(), 1)

        with ProfileContext() as site:
            assert "error" not in call("add_resource", url=f"{site.url}/tides.md", wait=True)
            assert "404" in call("add_resource", url=f"{site.url}/gone.md", wait=True)["error"]
        assert len(viking.copies("High water comes at noon")) == 1
        assert client.status()["healthy"]

    def test_forget_deletes_a_session_with_what_came_of_it(self, viking, client, tmp_path):
        for name, fact in (("gone", "Quokkas live on Zanzibar"), ("stays", "Otters live upstream")):
            say(client, f"Fact: {fact}.", session=name)
            client.session(name).end()
            assert client.flush(150)  # the script cannot merge two commits that run at once
        session = client.session("gone")
        session.mirror("add", "user", "Was born on Zanzibar")
        session.call_tool("viking_remember", {"content": "Sails to Zanzibar"})
        (tmp_path / "plan.md").write_text("# Plan\n\nFly to Zanzibar\n")
        session.call_tool("viking_add_resource", {"url": str(tmp_path / "plan.md"), "wait": True})
        assert client.flush(150)
        texts = ("Quokkas live on", "born on Zanzibar", "Sails to Zanzibar", "Fly to Zanzibar")
        assert [len(viking.copies(text)) for text in texts] == [1, 1, 1, 1]

        [report] = forget(client, session="gone")["providers"]
        assert client.flush(120)
        assert (report["not_deleted"], [viking.copies(text) for text in texts]) == ([], [[]] * 4)
        assert viking.http.get("/sessions/gone").status_code == 404
        assert len(viking.copies("Otters live upstream")) == 1

    def test_forget_waits_for_a_memory_that_is_being_embedded(self, viking, client, monkeypatch):
        held, released = threading.Event(), threading.Event()

        def hold(request):
            text = str(request.body)
            is_memory = "Snails" in text and not re.search("Fact:|Q:", text)
            if request.path.endswith("/embeddings") and is_memory:
                held.set()
                released.wait(100)

        monkeypatch.setattr(viking.model, "fault", hold)
        try:
            say(client, "Fact: Snails move slowly.", session="slow")
            client.session("slow").end()
            assert client.flush(60)
            assert held.wait(30)
            forget(client, session="slow")
            client.flush(5)  # time enough for a delete that does not wait
        finally:
            released.set()
        assert client.flush(60)
        viking.post("/system/wait")
        found = client.session("next").call_tool("viking_search", {"query": "Snails move slowly"})
        assert "Snails" not in str(found["results"])

    def test_stock_hermes_and_memspool_see_each_others_memories(self, viking, client, tmp_path):
        session = client.session("after")
        session.call_tool("viking_remember", {"content": "The bicycle colour is teal"})
        environment = {"HOME": str(tmp_path), "OPENVIKING_ENDPOINT": viking.url}
        command = [installed("stock-hermes") / "bin" / "python", "-c", STOCK]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
        assert "The bicycle colour is teal" in done.stdout
        [uri] = until(lambda: viking.copies("The parrot is named Biscuit"))
        until(lambda: viking.copies("Drinks oolong"))
        assert uri.startswith("viking://user/peers/")

        assert "The parrot is named Biscuit" in session.prefetch("What is the parrot named?")
        best = session.call_tool("viking_search", {"query": "parrot named"})["results"][0]
        assert (best["uri"], best["abstract"]) == (uri, "The parrot is named Biscuit")
        session.mirror("remove", "user", old_text="Drinks oolong (no sugar)")
        session.call_tool("viking_forget", {"uri": uri})
        assert client.flush(60)
        assert viking.copies("Drinks oolong") == viking.copies("parrot is named") == []

    def test_two_users_are_kept_apart(self, viking, client, tmp_path, monkeypatch):
        check_two_users(viking, client, tmp_path, monkeypatch)
        assert {"/memspool-private-" in uri for uri in viking.copies("Tuvalu")} == {True}

        forget(client, session="two")
        assert client.flush(120)
        texts = ("Grandma lives on", "Sails to Tuvalu", "Fly to Tuvalu")
        assert [viking.copies(text) for text in texts] == [[]] * 3


@pytest.mark.parametrize("mode", ["api_key", "trusted"])
def test_with_keys(mode, tmp_path, home, monkeypatch):
    root = "made-up-root-key"
    with started_by_a_worker(tmp_path, auth_mode=mode, root_api_key=root) as viking:
        viking.home.close()

        def set_up(key, code=0):
            given = {"endpoint": viking.url, "api_key": key, "account": "acme", "user": "ann"}
            options = [f"--set={name}={value}" for name, value in given.items()]
            done = home.run("setup", "openviking", *options, code=code)
            return done.stdout + done.stderr

        home.configure(**SETTINGS).write(".env", PATIENT)
        assert "OPENVIKING_API_KEY" in set_up("wrong", code=1)
        key = root
        if mode == "api_key":
            assert "not the root key" in set_up(root, code=1)
            account = viking.post("/admin/accounts", root, account_id="acme", admin_user_id="ann")
            key = account["user_key"]
        set_up(key)

        client = home.client()
        session = client.session("s")
        [uri] = session.call_tool("viking_remember", {"content": "The cat is called Miso"})["uris"]
        assert uri.startswith("viking://user/ann/peers/hermes/memories/")
        assert "Miso" in session.prefetch("What is the cat called?")
        assert "error" in session.call_tool("viking_read", {"uri": "viking://user/bob/memories"})
        session.sync_turn("Hello", "Hi")
        session.end()
        session.mirror("remove", "user", old_text="Never there")
        assert client.flush(100)
        check_two_users(viking, client, tmp_path, monkeypatch)
        assert client.status()["healthy"]

        variables = {"ENDPOINT": viking.url, "API_KEY": key, "ACCOUNT": "acme", "USER": "ann"}
        environment = {f"OPENVIKING_{name}": value for name, value in variables.items()}
        command = [installed("stock-hermes") / "bin" / "python", "-c", STOCK_SEARCH]
        found = subprocess.check_output(command, env={"HOME": str(tmp_path), **environment})
        assert b"office canoe" in found
        assert b"Tuvalu" not in found
