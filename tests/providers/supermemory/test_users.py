"""Keeping users apart, where the contract's case does not reach."""

import pytest

from memspool.history.forget import forget
from memspool.providers.supermemory.settings import as_tag
from support.openapi import check_traffic
from support.server import LOSE_REPLY

CONTAINERS = {"enable_custom_container_tags": True, "custom_containers": ["work"]}


@pytest.fixture
def bench(use):
    bench = use(**CONTAINERS)
    bench.home.configure(recall_history=False)
    return bench


def contents(session, query, **more):
    found = session.call_tool("supermemory_search", {"query": query, **more})
    return [hit["content"] for hit in found["results"]]


@pytest.mark.parametrize("container", ["hermes", "work"])
def test_a_named_user_writes_in_private_and_reads_the_shared_container_too(bench, fake, container):
    tag = {"container_tag": container}
    owner, first, second = (bench.client.session("s", user) for user in (None, "u1", "u2"))
    bench.serve()
    owner.call_tool("supermemory_store", {"content": "The shed key is blue", **tag})
    stored = first.call_tool("supermemory_store", {"content": "The locker key is red", **tag})
    assert fake.texts(container) == ["The shed key is blue"]
    assert contents(first, "shed key", **tag) == ["The shed key is blue", "The locker key is red"]
    assert contents(first, "shed key", limit=1, **tag) == ["The shed key is blue"]
    private = fake.documents[1].namespace
    for other in (owner, second):
        assert contents(other, "key", **tag) == ["The shed key is blue"]
        answer = other.call_tool("supermemory_forget", {"id": stored["id"], **tag})
        assert answer["error"].startswith("No memory or note has the id")
        answer = other.call_tool("supermemory_search", {"query": "key", "container_tag": private})
        assert "should be one of hermes, work" in answer["error"]
    assert as_tag(private) != private  # so no setting can name it either
    for words in ("shed key", "locker key"):
        assert first.call_tool("supermemory_forget", {"query": words, **tag})["forgotten"]
    assert fake.documents == []


def test_the_longest_container_name_leaves_room_for_a_user(use, fake):
    bench = use(container_tag="c" * 100)
    for user in ("u 1", "u_1", "U 1"):
        bench.client.session("s", user).sync_turn("Hello", "Hi")
    assert bench.drain()
    assert len({document.namespace for document in fake.documents}) == 3
    assert check_traffic("supermemory-v5", fake)


def test_a_profile_is_kept_for_its_own_user_only(bench, fake):
    first, second = (bench.client.session("s", user) for user in ("u1", "u2"))
    first.sync_turn("Hello", "Hi")
    assert bench.drain()
    fake.profiles = {
        "hermes": (["Is a household"], []),
        fake.documents[0].namespace: (["Rows"], []),
    }
    bench.serve()
    for number in range(2):
        for session in (first, second):
            for shown in (
                session.prefetch(f"Q{number}"),
                session.call_tool("supermemory_profile", {}),
            ):
                assert "Is a household" in str(shown)
                assert ("Rows" in str(shown)) == (session is first)


def test_an_entry_that_was_shared_can_still_be_removed(bench, fake):
    bench.home.configure(isolate_users=False)
    bench.client.session("s", "u1").mirror("add", "user", "Likes figs")
    assert bench.drain()
    assert fake.texts() == ["Likes figs"]
    bench.home.configure(isolate_users=True)
    bench.client.session("s", "u1").mirror("remove", "user", old_text="figs")
    assert bench.drain()
    assert fake.documents == []


def test_forgetting_a_user_finds_an_unconfirmed_note_and_spares_a_namesake_session(bench, fake):
    for user in (None, "u1", "u2"):
        bench.client.session("s", user).sync_turn(f"I am {user}", "Hi")
    assert bench.drain()
    fake.fail(LOSE_REPLY)
    note = {"content": "Sprint", "container_tag": "work"}
    bench.client.session("s", "u1").call_tool("supermemory_store", note)
    bench.sweep()
    assert len(fake.documents) == 4
    forget(bench.client._runtime, user="u1")
    assert bench.drain()
    assert sorted(text for each in fake.documents for text in each.said()) == [
        "I am None",
        "I am u2",
    ]
