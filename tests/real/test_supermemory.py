"""Real Hermes, its own adapter and the vendor's client. The service is the fake."""

import json
import os
import subprocess

import pytest

from memspool.providers import Origin
from support.hermes import Hermes, calling, script
from support.model import Model
from support.programs import installed
from support.supermemory_fake import KEY, FakeSupermemory

pytestmark = pytest.mark.real

STOCK = """
import site, sys
site.addsitedir(sys.argv[1])
from plugins.memory.supermemory import SupermemoryMemoryProvider
hermes = SupermemoryMemoryProvider()
hermes.initialize("s", agent_identity="my-coder")
hermes.handle_tool_call("supermemory_store", {"content": "The shed key is blue"})
hermes.on_memory_write("add", "user", "Editor is nano")
hermes.on_session_end([{"role": "user", "content": "The cat is called Miso"}])
hermes.shutdown()
"""

CLIENT = """
import json, sys
from supermemory import Supermemory
url, key, body = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
client = Supermemory(api_key=key, base_url=url, max_retries=0)
equal = [("type", "explicit_memory"), ("target", "user")]
operands = [{"field": field, "operator": "eq", "value": value} for field, value in equal]
client.list(
    "hermes", "documents", page=1, limit=100,
    filter={"operator": "and", "operands": operands}, include={"content": True},
)
client.add(
    "hermes", content="Editor is helix", id=body["id"], date=body["date"],
    supporting_context="About a coder", metadata=body["metadata"],
)
assert client.documents.get("hermes", body["id"]).system.status == "done"
assert client.profile("hermes").profile.static == []
found = client.search(
    "hermes", query="helix", search_mode="chunks", limit=5, include={"documents": True}
)
assert found.results[0].chunk == "Editor is helix"
assert client.memories.forget("hermes", ids=[body["id"]]).count == 0
client.documents.get("hermes", body["id"])
assert client.documents.delete("hermes", ids=[body["id"]]).count == 1
client.list("hermes", "memories", page=1, limit=100, sort="updatedAt", order="desc")
"""


@pytest.fixture
def fake(make_bench):
    with FakeSupermemory() as fake:
        yield fake


def run(place, program, *arguments, **variables):
    environment = {"HOME": os.environ["HOME"], **variables}
    command = [place / "bin" / "python", "-c", program, *arguments]
    subprocess.run(command, env=environment, timeout=120, check=True)


def test_a_conversation_through_hermes(home, fake):
    fake.configure(home.path, container_tag="hermes-{identity}")
    fake.lasting = ["Is a rower"]
    home.configure(first_recall_wait=60, tool_wait=60, recall_history=False)
    with Model(script) as model:
        hermes = Hermes(home, model, memory={"provider": "supermemory", "memory_enabled": True})
        home.run("hermes", "install")
        fake.plant("The shed key is blue", "hermes_default")
        store = calling("supermemory-save", content="Likes figs")
        assert '"saved": true' in hermes.run("-z", store)
        hermes.run("-z", "What colour is the shed key?")
        assert "The shed key is blue" in hermes.recalled()
        assert "Is a rower" in hermes.recalled()
    home.run("flush")
    said = fake.texts("hermes_default")
    assert said[1:] == ["Likes figs", store, "What colour is the shed key?"]
    assert len(fake.billed) == 4
    assert "rower" not in str(fake.billed)


def test_what_hermess_own_adapter_wrote_is_found_and_can_be_replaced(make_home, make_bench, fake):
    home = make_home("root/profiles/my-coder")
    fake.configure(home.path, container_tag="hermes-{identity}")
    home.write("config.yaml", "security: {allow_lazy_installs: false}\n")
    [packages] = installed("supermemory").glob("3.50.0/lib/python*/site-packages")
    variables = {"HERMES_HOME": str(home.path), "SUPERMEMORY_API_KEY": KEY}
    run(installed("stock-hermes"), STOCK, packages, **variables)

    bench = make_bench(home.configure(provider="supermemory", recall_wait=30)).serve()
    session = bench.client.session("later")
    assert "The cat is called Miso" in session.prefetch("What is the cat called?")
    assert session.call_tool("supermemory_forget", {"query": "shed key"})["forgotten"]
    session.mirror("replace", "user", "Editor is helix", "Editor is nano")
    assert bench.client.flush()
    assert fake.texts("hermes_my_coder") == ["The cat is called Miso", "Editor is helix"]


def test_requests_equal_those_of_the_vendors_client(home, make_bench, fake):
    fake.configure(home.path, entity_context="About a coder", search_mode="documents")
    bench = make_bench(home.configure(provider="supermemory")).serve()
    session = bench.client.session("s")
    session.mirror("replace", "user", "Editor is helix", "Editor is nano")
    assert bench.client.flush()
    session.call_tool("supermemory_profile", {})
    [hit] = session.call_tool("supermemory_search", {"query": "helix"})["results"]
    session.call_tool("supermemory_forget", {"id": hit["id"]})
    with bench.context.adapter("supermemory") as adapter:
        adapter.list_memories(Origin(session_id="s"), 1000)

    with FakeSupermemory() as other:
        run(installed("supermemory") / "5.0.1", CLIENT, other.url, KEY, json.dumps(fake.adds[0]))
    ours, theirs = (
        [(r.method, r.path, r.query, r.body or {}, r.headers["authorization"]) for r in f.requests]
        for f in (fake, other)
    )
    assert ours == theirs
    assert len(ours) == 9
