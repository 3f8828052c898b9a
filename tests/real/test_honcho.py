"""Real Hermes and the vendor's client library, against the fake."""

import json
import os
import subprocess
import sys

import pytest

from support.hermes import Hermes, calling, script
from support.honcho_fake import KEY, FakeHoncho
from support.model import Model
from support.programs import installed
from support.waiting import until

pytestmark = pytest.mark.real

SDK = """
import sys
from honcho import Honcho
from honcho.session import SessionPeerConfig as Flags

client = Honcho(base_url=sys.argv[1], api_key=sys.argv[2], workspace_id="hermes")
user, ai, session = client.peer("owner"), client.peer("hermes"), client.session("hermes")
session.add_peers([
    (user, Flags(observe_me=True, observe_others=False)),
    (ai, Flags(observe_me=False, observe_others=True)),
])
session.get_peer_configuration(ai)
session.add_messages([user.message("I row"), ai.message("Nice")])
session.context(summary=True)
ai.context(target=user, search_query="Who rows?")
ai.representation(target=user)
ai.context(target=ai)
ai.chat("Why?", target=user, reasoning_level="low")
ai.set_card(["Rows"], target=user)
ai.get_card(target=user)
client.search("row", filters={"peer_id": "owner"}, limit=100)
client.search("row", limit=100)
session.context(summary=True, peer_target="owner", peer_perspective="hermes")
about = ai.conclusions_of(user)
about.list(size=100, filters={"content": "Likes figs"})
[added] = about.create([{"content": "Likes figs"}])
about.list(size=20)
about.query("figs", top_k=20)
about.delete(added.id)
"""


@pytest.fixture
def with_sdk():
    return {"PYTHONPATH": str(installed("honcho") / "sdk")}


@pytest.fixture
def honcho():
    with FakeHoncho(KEY) as fake:
        yield fake


def test_a_conversation_and_memories_that_pass_both_ways(home, honcho, with_sdk):
    honcho.think = lambda body: "They keep a cat."
    home.write("honcho.json", json.dumps(honcho.settings(peerName=None)))
    memory = {"provider": "honcho", "memory_enabled": True, "memspool": {"first_recall_wait": 60}}
    with Model(script) as model:
        hermes = Hermes(home, model, memory=memory)
        stock = Hermes(home, model)
        stock.environment |= with_sdk

        stock.run("-z", calling("honcho_conclude", conclusion="The shed key is blue"))
        assert honcho.facts() == ["The shed key is blue"]
        peers, sessions = set(honcho.peers), set(honcho.sessions)

        home.run("hermes", "install")
        hermes.run("-z", calling("memory", action="add", target="user", content="Editor is helix"))
        assert "The shed key is blue" in hermes.recalled()
        assert "They keep a cat." in hermes.recalled()
        until(lambda: "Editor is helix" in honcho.facts())
        assert "Editor is helix" in hermes.run("-z", calling("honcho_search", query="helix"))

        home.run("hermes", "uninstall")
        asked = [text for peer, text in honcho.said() if peer == "user-default-home"]
        assert [text.split()[1] for text in asked[-2:]] == ["memory", "honcho_search"]
        assert "memory-context" not in str(honcho.said())
        assert (honcho.peers, set(honcho.sessions)) == (peers, sessions)
        assert "Editor is helix" in stock.run("-z", calling("honcho_conclude", list=True))


def test_requests_equal_those_of_the_vendors_client(home, make_bench, honcho, with_sdk):
    def requests(fake):
        for request in fake.requests:
            body = request.body
            for message in (body or {}).get("messages", ()):
                message.pop("metadata", None)  # ours, for reading back
            query = {k: v.lower() for k, v in request.query.items() if k != "limit_to_session"}
            path = request.path.replace(f"id{3:019}", "ID")
            sent = request.method, path, query, request.headers["authorization"], body
            checks_owner = "id" in ((body or {}).get("filters") or {})  # ours, before a delete
            if not (checks_owner or (request.is_chat and "latest message" in body["query"])):
                yield json.dumps(sent, sort_keys=True)

    with FakeHoncho(KEY) as theirs:
        command = [sys.executable, "-c", SDK, theirs.url, KEY]
        subprocess.run(command, env=os.environ | with_sdk, check=True)

    home.write("honcho.json", json.dumps(honcho.settings(sessionStrategy="global")))
    bench = make_bench(home.configure(provider="honcho", recall_wait=30))
    session = bench.client.session("s")
    session.sync_turn("I row", "Nice")
    assert bench.drain()
    bench.serve()
    session.prefetch("Who rows?")
    session.call_tool("honcho_reasoning", {"query": "Why?"})
    session.call_tool("honcho_profile", {"card": ["Rows"]})
    session.call_tool("honcho_profile")
    session.call_tool("honcho_search", {"query": "row"})
    session.call_tool("honcho_context")
    [added] = session.call_tool("honcho_conclude", {"conclusion": "Likes figs"})["ids"]
    session.call_tool("honcho_conclude", {"list": True})
    session.call_tool("honcho_conclude", {"list": True, "query": "figs"})
    session.call_tool("honcho_conclude", {"delete_id": added})

    assert len(theirs.requests) == 22
    assert sorted(requests(honcho)) == sorted(requests(theirs))


def test_set_up_checks_the_key_and_gives_a_profile_its_block(home, honcho):
    (home.path / "profiles" / "work").mkdir(parents=True)
    setup = ["setup", "honcho", "--set", f"base_url={honcho.url}", "--set", "api_key=-"]
    assert "401" in home.run(*setup, typed="wrong\n", code=1).stderr
    assert "it answers" in home.run(*setup, typed=f"{KEY}\n").stdout
    assert (honcho.workspaces, honcho.sessions) == (set(), {})
    hosts = json.loads((home.path / "honcho.json").read_text())["hosts"]
    assert [block["aiPeer"] for block in hosts.values()] == ["hermes", "work"]
