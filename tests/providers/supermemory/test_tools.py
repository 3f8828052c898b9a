import pytest

from memspool.providers import Profile
from memspool.providers.supermemory import Supermemory
from support.schemas import shapes
from support.server import LOSE_REPLY

CONTAINERS = {"enable_custom_container_tags": True, "custom_containers": ["Work notes", "home"]}
CONVERSATION = {"sm_source": "hermes", "type": "full_session"}


@pytest.fixture
def call(use):
    return use().serve().client.session("s").call_tool


@pytest.mark.parametrize("custom", [False, True])
def test_the_tools_have_hermess_names_and_parameters(home, fake, custom):
    stock = pytest.importorskip("plugins.memory.supermemory").SupermemoryMemoryProvider()
    stock._enable_custom_containers = custom
    fake.configure(home.path, enable_custom_container_tags=custom)
    ours = [tool.schema() for tool in Supermemory(Profile.load(home.path)).tools]
    assert shapes(ours) == shapes(stock.get_tool_schemas())


def test_store_keeps_flat_metadata_and_guesses_a_type(call, fake):
    metadata = '{"n": 2, "tags": ["a", 1], "deep": {"b": true}, "no": null, "sm_source": "x"}'
    stored = call("supermemory-save", {"content": "We decided on Rust", "metadata": metadata})
    assert fake.adds[0]["metadata"] == {
        "n": 2,
        "tags": ["a", "1"],
        "deep": '{"b": true}',
        "type": "decision",
        "sm_source": "hermes",
        "memspool_id": stored["id"],
        "memspool_key": stored["id"].removeprefix("memspool-hermes-"),
    }
    call("supermemory_store", {"content": "Likes figs", "metadata": {"type": "food"}})
    call("supermemory_store", {"content": "Rain is unlikely"})
    assert [body["metadata"]["type"] for body in fake.adds[1:]] == ["food", "fact"]


def test_forget_takes_the_id_that_store_gave(call, fake):
    stored = call("supermemory_store", {"content": "Likes figs"})
    assert call("supermemory-forget", {"id": stored["id"]})["forgotten"]
    assert fake.documents == []
    assert "No memory or note" in call("supermemory_forget", {"id": stored["id"]})["error"]


def test_a_note_by_hermes_goes_with_its_text(call, fake):
    fake.plant("Likes figs", sm_source="hermes", type="preference")
    [hit] = call("supermemory-search", {"query": "figs", "limit": "500"})["results"]
    assert (hit["content"], hit["similarity"]) == ("Likes figs", 100)
    assert fake.requests[-1].body["limit"] == 20
    assert call("supermemory_forget", {"id": hit["id"]})["forgotten"]
    assert call("supermemory_search", {"query": "figs"}) == {"results": [], "count": 0}


def test_forget_drops_a_memory_but_never_a_conversation_or_a_file(call, fake):
    talk = fake.plant("user: I row\n\nuser: I fence", **CONVERSATION)
    file = fake.plant("A manual")
    assert call("supermemory_forget", {"query": "row"})["content"] == "I row"
    for wrong in [
        {"query": "row"},
        {"query": "fence post paint"},
        {"id": talk.id},
        {"id": file.id},
    ]:
        assert "No memory" in call("supermemory_forget", wrong)["error"]
    assert "No memory" in call("supermemory_forget", {"id": "../../x?y"})["error"]
    assert "an id or a query" in call("supermemory_forget", {})["error"]
    assert (fake.documents, list(talk.memories.values())) == ([talk, file], ["I fence"])


def test_a_lost_reply_does_not_forget_the_second_best_match(use, fake):
    talk = fake.plant("user: I row daily\n\nuser: I row on Sundays", **CONVERSATION)
    bench = use()
    fake.fail(LOSE_REPLY, when=lambda request: request.method == "DELETE")
    bench.client.session("s").call_tool("supermemory_forget", {"query": "row"})
    assert bench.drain()
    assert list(talk.memories.values()) == ["I row on Sundays"]


def test_profile_answers_its_query_too(call, fake):
    fake.lasting, fake.recent = ["Is a rower"], ["Is moving house", "Has a cold"]
    fake.plant("Likes figs", sm_source="hermes")
    assert call("supermemory-profile", {}) == {
        "profile": "Lasting:\n- Is a rower\n\nRecent:\n- Is moving house\n- Has a cold",
        "static_count": 1,
        "dynamic_count": 2,
    }
    assert call("supermemory_profile", {"query": "figs"})["results"][0]["content"] == "Likes figs"


def test_custom_containers(use, fake):
    bench = use(**CONTAINERS, custom_container_instructions="Work goes to Work_notes.")
    session = bench.serve().client.session("s")
    assert "hermes, Work_notes, home. Work goes to" in session.system_prompt()
    call, work = session.call_tool, {"container_tag": "Work-notes"}
    assert call("supermemory_store", {"content": "Sprint", **work})["container_tag"] == "Work_notes"
    call("supermemory_store", {"content": "Tea", "container_tag": "hermes"})
    refused = call("supermemory_store", {"content": "Lost", "container_tag": "other"})
    assert "one of hermes, Work_notes, home" in refused["error"]
    assert (fake.texts("Work_notes"), fake.texts(), len(fake.adds)) == (["Sprint"], ["Tea"], 2)
    assert call("supermemory_search", {"query": "Sprint"})["count"] == 0
    assert call("supermemory_search", {"query": "Sprint", **work})["count"] == 1
    assert call("supermemory_forget", {"query": "Sprint", **work})["forgotten"]
    assert fake.texts("Work_notes") == []


def test_a_container_that_the_key_may_not_use_holds_up_no_other(use, fake):
    fake.fault = lambda request: 403 if request.path.startswith("/ns/home/") else None
    call = use(**CONTAINERS).serve().client.session("s").call_tool
    for name in ("supermemory_store", "supermemory_search"):
        answer = call(name, {"content": "Tea", "query": "Tea", "container_tag": "home"})
        assert "may not use this container" in answer["error"]
    assert call("supermemory_store", {"content": "Tea"})["saved"]


def test_container_tag_counts_only_with_custom_containers_on(use, fake):
    call = use(custom_containers=["home"]).serve().client.session("s").call_tool
    call("supermemory_store", {"content": "Tea", "container_tag": "home"})
    assert fake.texts() == ["Tea"]
