"""Real Hermes, with its own adapter and with Memspool. RetainDB itself is a fake."""

import json
import subprocess

import pytest

from support.hermes import Hermes, calling, script
from support.model import Model
from support.programs import installed
from support.retaindb_fake import FakeRetainDB, form_of

pytestmark = pytest.mark.real

STOCK = """
import json, os, sys
from plugins.memory.retaindb import RetainDBMemoryProvider
stock = RetainDBMemoryProvider()
stock.initialize("s", hermes_home=os.environ["HERMES_HOME"], user_id="u7")
stock.sync_turn("I row", "Noted")
stock.on_memory_write("add", "user", "Likes figs")
stock.queue_prefetch("Which boat?")
for call in json.loads(sys.argv[1]):
    assert "error" not in json.loads(stock.handle_tool_call(*call)), call
stock.shutdown()
"""


@pytest.fixture
def retaindb():
    with FakeRetainDB() as fake:
        yield fake


def test_a_conversation_from_stock_hermes_through_memspool_and_back(home, retaindb):
    home.write(".env", retaindb.env())
    home.write("SOUL.md", "Answer as a lighthouse keeper would.")
    (home.path / "work").mkdir()
    home.write("work/boiler.txt", "The boiler is serviced in May")
    with Model(script) as model:
        hermes = Hermes(home, model, memory={"provider": "retaindb", "memory_enabled": True})
        # The server refuses the timestamps of Hermes's adapter, so this turn stays in its queue.
        first = calling("retaindb_remember", content="The cat is called Miso")
        hermes.run("-z", first)
        assert (retaindb.texts(), retaindb.turns) == (["The cat is called Miso"], [])

        assert "retaindb_queue.db: 1." in home.run("hermes", "install").stdout
        home.run("flush")
        hermes.run("-z", "What is the cat called?")
        assert "- The cat is called Miso" in hermes.recalled()
        assert "lighthouse" in hermes.recalled()
        hermes.run("-z", calling("retaindb_upload_file", local_path="work/boiler.txt", ingest=True))
        home.run("hermes", "uninstall")

        asked = [texts[0] for texts in retaindb.said()]
        assert (asked[:2], len(asked)) == ([first, "What is the cat called?"], 3)
        assert len(home.sql("SELECT 1 FROM passages WHERE text = ?", f"User: {first}")) == 1
        retaindb.takes_offsets = True
        assert "serviced in May" in hermes.run("-z", calling("retaindb_context", query="boiler"))
        assert [texts[0] for texts in retaindb.said()].count(first) == 1


def test_our_requests_are_those_of_hermes_own_adapter(home, make_bench, tmp_path):
    (tmp_path / "notes.md").write_text("Notes")
    home.write("SOUL.md", "Be brief.")
    calls = [
        ("retaindb_remember", {"content": "Rows daily", "memory_type": "goal", "importance": 1}),
        ("retaindb_profile", {}),
        ("retaindb_search", {"query": "boat", "top_k": 99}),
        ("retaindb_context", {"query": "oars"}),
        ("retaindb_forget", {"memory_id": "kept"}),
        ("retaindb_upload_file", {"local_path": str(tmp_path / "notes.md")}),
        ("retaindb_list_files", {"prefix": "/notes"}),
        *((f"retaindb_{verb}_file", {"file_id": "old"}) for verb in ("read", "ingest", "delete")),
    ]

    def deployment():
        fake = FakeRetainDB()
        fake.takes_offsets, fake.lacks = True, {"learn"}
        fake._add({"project": "", "user_id": "u7", "session_id": ""}, "Old").id = "kept"
        fake.files["old"] = {"name": "a.txt", "path": "/a.txt", "mime_type": "text/plain"}, b"Old"
        return fake

    with deployment() as theirs:
        variables = dict(line.split("=") for line in theirs.env().split())
        subprocess.run(
            [installed("stock-hermes") / "bin/python", "-c", STOCK, json.dumps(calls)],
            env={"HOME": str(tmp_path), "HERMES_HOME": str(home.path), **variables},
            check=True,
            timeout=60,
        )
    with deployment() as ours:
        home.write(".env", ours.env())
        home.configure(provider="retaindb", recall_wait=30, isolate_users=False)
        bench = make_bench(home).serve()
        session = bench.client.session("s", "u7")
        session.sync_turn("I row", "Noted")
        session.mirror("add", "user", "Likes figs")
        assert bench.client.flush()
        for _ in range(2):
            session.prefetch("Which boat?")
        assert [call for call in calls if "error" in session.call_tool(*call)] == []

    stock, memspool = ({shape(r) for r in fake.requests} for fake in (theirs, ours))
    assert len(stock) == 17
    assert stock <= memspool
    [placeholder] = (memory for memory in ours.memories if memory.scope == "SESSION")
    assert {each[:2] for each in memspool - stock} == {
        ("POST", "/v1/learn"),
        ("GET", "/v1/files"),
        ("GET", "/v1/memory/kept"),
        ("POST", "/v1/memory"),
        ("DELETE", f"/v1/memory/{placeholder.id}"),
    }


def shape(request):
    """A request without its times, and without the fields in which Memspool differs on purpose."""
    body = request.body or {}
    if "multipart" in request.headers.get("content-type", ""):
        body = {name: str(value) for name, value in form_of(request).items()}
    differ = {
        "/v1/memory": ("metadata", "document_date"),
        "/v1/context/query": ("session_id", "use_cache"),
        "/v1/files/old/ingest": ("project",),
    }
    body = {k: v for k, v in body.items() if k not in differ.get(request.path, ())}
    body["messages"] = [message | {"timestamp": None} for message in body.get("messages", ())]
    headers = [request.headers[name] for name in ("authorization", "x-sdk-runtime")]
    if request.path.startswith(("/v1/memory", "/v1/context")):
        headers.append(request.headers["x-api-key"])
    return request.method, request.path, json.dumps([request.query, body, headers], sort_keys=True)
