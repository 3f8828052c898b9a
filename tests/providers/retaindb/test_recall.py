import pytest

from memspool.events import Origin
from memspool.history.forget import forget
from support.server import Reply


def remember(session, content, **more):
    return session.call_tool("retaindb_remember", {"content": content, **more})


def test_each_message_gets_its_own_memories_beside_the_profile(session, retaindb):
    traits = [f"Trait number {n}00" for n in range(5)]
    for trait in traits:
        remember(session, trait, importance=1)
    remember(session, "The cat is called Miso")
    remember(session, "Staging uses port 8443")
    first = session.prefetch("Which cat?")
    assert all(text in first for text in (*traits, "Miso"))
    assert "8443" not in first
    assert "8443" in session.prefetch("Which port?")


def test_recall_finds_what_an_earlier_session_stored(bench, session):
    session.sync_turn("We decided on Rust", "Noted")  # which the profile does not list
    assert bench.client.flush()
    assert "Rust" in bench.client.session("later").prefetch("What have we decided?")


@pytest.mark.parametrize("way", ["tool", "mirror", "forget"])
def test_a_deleted_memory_leaves_recall_and_the_tools_for_good(bench, make_bench, session, way):
    session.mirror("add", "user", "Likes figs")
    assert bench.client.flush()
    assert "Likes figs" in session.prefetch("figs")
    if way == "tool":
        [memory] = session.call_tool("retaindb_profile", {})["memories"]
        session.call_tool("retaindb_forget", {"memory_id": memory["id"]})
    elif way == "mirror":
        session.mirror("remove", "user", old_text="figs")
    else:
        forget(bench.client._runtime, match="figs")
    assert bench.client.flush()
    with make_bench(bench.home).context.adapter("retaindb") as another_workers:
        assert another_workers.recall("figs", Origin(session_id="s")) == []
    assert session.call_tool("retaindb_profile", {})["memories"] == []
    assert session.call_tool("retaindb_search", {"query": "figs placeholder"})["results"] == []


def test_memories_in_other_scripts_do_not_collapse_and_none_is_cut(session, retaindb):
    texts = ["Кот спит дома", "Кот ест рыбку", "Кот " + "очень " * 80 + "рыжий"]
    for text in texts:
        remember(session, text)
    found = session.call_tool("retaindb_context", {"query": "Кот"})
    assert found["context"].splitlines()[1:] == [f"- {text}" for text in texts]
    assert len(found["raw"]["results"]) == 3


@pytest.mark.parametrize(("length", "level"), [(119, "low"), (120, "medium"), (9000, "high")])
def test_from_the_second_turn_on_the_server_is_asked_too(session, retaindb, length, level):
    remember(session, "Likes figs")
    retaindb.seeds.append("Be brief")
    first = session.prefetch("Hello")
    assert ("Be brief" in first, "1 things are known" in first) == (True, False)
    assert "1 things are known" in session.prefetch(("ab " * 3000)[: length - 1] + "c")
    [asked] = retaindb.sent("/v1/memory/profile/default/ask")
    assert asked.body["reasoning_level"] == level


def test_recall_does_without_what_a_server_lacks_or_fails_at(bench, session, retaindb, caplog):
    remember(session, "Likes figs")
    retaindb.lacks = {"ask"}
    retaindb.fault = lambda request: 500 if request.path.endswith("/model") else None
    assert all("Likes figs" in session.prefetch(f"figs {n}") for n in range(3))
    assert len(retaindb.sent("/v1/memory/profile/default/ask")) == 1
    assert "without RetainDB's agent model" in caplog.text
    assert bench.client.status()["healthy"]


def test_the_rest_does_not_wait_for_the_servers_answer(bench, retaindb):
    bench.client.session("s").mirror("add", "user", "Likes figs")
    assert bench.drain()
    stages = []

    def so_far(found):
        asked = retaindb.sent("/v1/memory/profile/default/ask")
        stages.append(([memory.text for memory in found], asked))

    with bench.context.adapter("retaindb") as adapter:
        for _ in range(2):
            found = adapter.recall_in_stages("figs", Origin(session_id="s"), so_far)
    assert (stages, len(found)) == ([(["Likes figs"], [])], 2)


def test_neither_a_pending_copy_nor_a_placeholder_is_recalled(session, retaindb):
    memories = [{"id": "pending:m1:0", "content": "Is nano"}, {"id": "m2", "content": "Is helix"}]
    memories += [{"id": "m3", "content": "Memspool placeholder for write 1"}]
    retaindb.fail(Reply(200, {"memories": memories}), when=lambda r: "profile" in r.path)
    assert session.prefetch("Editor?") == "Remembered:\n- Is helix"


def test_a_user_id_stays_one_segment_of_the_path(bench, session, retaindb):
    other = bench.client.session("t", "../a b/?é")
    remember(other, "Likes figs")
    assert "figs" in other.prefetch("Hello")
    assert session.prefetch("figs") == ""
