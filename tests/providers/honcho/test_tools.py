import pytest

from memspool.providers.honcho.tools import TOOLS
from support.server import LOSE_REPLY


@pytest.fixture
def bench(start):
    return start().serve()


@pytest.fixture
def call(bench):
    session = bench.client.session("s")
    return lambda name, **arguments: session.call_tool(f"honcho_{name}", arguments)


def test_names_and_parameters_are_those_of_hermes():
    stock = pytest.importorskip("plugins.memory.honcho", reason="needs hermes-agent 0.19.0")

    def shape(schema):
        fields = schema["parameters"]["properties"]
        bare = {name: field | {"description": None} for name, field in fields.items()}
        return schema["name"], bare, schema["parameters"]["required"]

    assert [shape(tool.schema()) for tool in TOOLS] == list(map(shape, stock.ALL_TOOL_SCHEMAS))


def test_the_card_is_read_and_replaced(call, honcho):
    assert "hint" in call("profile", card=[])
    honcho.cards["hermes", "owner", "owner"] = ["Their own card"]
    assert call("profile") == {"result": ["Their own card"]}
    assert call("profile", card="Rows, fences\nLikes figs")["card"] == [
        "Rows, fences",
        "Likes figs",
    ]
    call("profile", card=["Is terse"], peer="AI")
    assert call("profile") == {"result": ["Rows, fences", "Likes figs"]}
    assert honcho.cards["hermes", "hermes", "hermes"] == ["Is terse"]


def test_a_new_card_is_recalled_at_once(start):
    session = start(contextCadence=9).serve().client.session("s")
    for fact in ("Lives by a lake", "Lives on a hill"):
        session.call_tool("honcho_profile", {"card": [fact]})
        assert session.prefetch("Where?") == f"Remembered:\n- About the user: {fact}"


def test_search_finds_old_messages_and_none_of_another_user(bench, call, honcho):
    bench.client.session("s").sync_turn("The shed key is blue", "A blue key, noted")
    bench.client.session("s").sync_turn("Something else", "Fine")
    bench.client.session("t", "u2").sync_turn("My key is red", "A red key, noted")
    assert bench.client.flush()
    found = call("search", query="key")["result"]
    assert [line.partition("] ")[2] for line in found.split("\n\n")] == [
        "The shed key is blue",
        "A blue key, noted",
    ]
    assert found.startswith("[owner, shed, 20")
    assert "no peer u2" in call("search", query="key", peer="u2")["error"]
    assert call("search", query="zebra") == {"result": "No message matches."}


def test_search_finds_the_replies_that_hermes_stored(start, honcho):
    bench = start(sessionStrategy="per-session").serve()
    bench.client.session("mine").sync_turn("Pick one", "Port 81")
    bench.client.session("theirs", "u2").sync_turn("Pick one", "Port 82")
    assert bench.client.flush()
    for message in honcho.messages:
        message["metadata"] = {}
    found = bench.client.session("new").call_tool("honcho_search", {"query": "port"})["result"]
    assert "Port 81" in found
    assert "Port 82" not in found


def test_search_keeps_to_its_budget(bench, call):
    for number in range(9):
        bench.client.session("s").sync_turn(f"Figs {number} " + "and more " * 200, "ok")
    assert bench.client.flush()
    assert 300 < len(call("search", query="figs", max_tokens=100)["result"]) <= 400
    assert 7000 < len(call("search", query="figs", max_tokens=99999)["result"]) <= 8000


@pytest.mark.parametrize(("dynamic", "level"), [(True, "high"), (False, "low")])
def test_reasoning_is_whole_and_at_the_level_allowed(start, honcho, dynamic, level):
    honcho.think = lambda body: "word " * 200 + "end"
    session = start(dialecticDynamic=dynamic).serve().client.session("s")
    answer = session.call_tool("honcho_reasoning", {"query": "Why?", "reasoning_level": "HIGH"})
    assert answer["result"].endswith("word end")
    expected = {"query": "Why?", "stream": False, "reasoning_level": level, "target": "owner"}
    assert honcho.chats() == [expected]


def test_context_has_the_session_and_the_peer(bench, call, honcho):
    honcho.summaries["shed"] = "They spoke of figs."
    bench.client.session("s").sync_turn("I like figs", "Noted")
    call("conclude", conclusion="Likes figs")
    call("profile", card=["Rows"])
    assert bench.client.flush()
    text = call("context")["result"]
    for part in ("spoke of figs", "] Likes figs", "Card\nRows", "[owner] I like figs"):
        assert part in text


def test_conclusions_are_listed_by_peer_and_deleted(call, honcho):
    for text in ("Likes figs", "Rows"):
        call("conclude", conclusion=text)
    call("conclude", conclusion="Is terse", peer="ai")
    rows, figs = call("conclude", list=True)["conclusions"]
    assert (rows["content"], figs["content"]) == ("Rows", "Likes figs")
    assert call("conclude", list="true", query="figs") == {"conclusions": [figs]}
    assert call("conclude", delete_id=figs["id"]) == {"result": "Deleted."}
    assert honcho.facts() == ["Rows", "Is terse"]


def test_a_delete_whose_reply_was_lost_is_no_error(start, honcho):
    bench = start()
    session = bench.client.session("s")
    session.mirror("add", "user", "Likes figs")
    assert bench.drain()
    honcho.fail(LOSE_REPLY)
    session.call_tool("honcho_conclude", {"delete_id": honcho.conclusions[0]["id"]})
    assert bench.drain()
    assert bench.home.sql("SELECT result FROM deliveries WHERE result IS NOT NULL") == [
        ('{"result": "Deleted."}',)
    ]


def test_the_models_mistakes_hold_nothing(bench, call):
    for name, arguments, said in [
        ("conclude", {}, "only one"),
        ("conclude", {"conclusion": "x", "list": True}, "only one"),
        ("conclude", {"conclusion": "x", "query": "y"}, "only with list"),
        ("conclude", {"delete_id": "../sessions/shed"}, "No conclusion"),
        ("conclude", {"conclusion": "x", "peer": "nobody"}, "no peer nobody"),
        ("profile", {"peer": "../x?y"}, "no peer ---x-y"),
        ("context", {"peer": "nobody"}, "no peer"),
        ("reasoning", {"query": "x", "reasoning_level": "huge"}, "reasoning_level"),
    ]:
        assert said in call(name, **arguments)["error"]
    status = bench.client.status()
    assert (status["pending"], status["dead"], status["problems"]) == (0, 0, [])


def test_a_failure_is_not_passed_off_as_an_empty_answer(call, honcho):
    with honcho.outage():
        for name, arguments in [("profile", {}), ("search", {"query": "x"}), ("context", {})]:
            assert "503" in call(name, **arguments)["error"]
