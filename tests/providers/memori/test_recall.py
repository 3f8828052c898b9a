"""Memori lists the same memories whatever it is asked, and counts each against the quota."""

import time

import pytest

from memspool.providers import Origin

FACTS = ["The shed is blue", "The cat sleeps a lot", "The cat is called Miso", "The dog is Rex"]


@pytest.fixture
def bench(use, fake):
    fake.facts += [("ann", "hermes", text) for text in FACTS]
    return use()


def recall(bench, query, session="s"):
    with bench.context.adapter("memori") as adapter:
        return [memory.text for memory in adapter.recall(query, Origin(session_id=session))]


def test_recall_keeps_what_bears_on_the_message_best_first(bench):
    assert recall(bench, "What is the cat called?") == [FACTS[2], FACTS[1]]
    assert recall(bench, "Any news?") == []


def test_the_tool_puts_the_best_first_and_drops_nothing(bench):
    found = bench.serve().client.session("s").call_tool("memori_recall", {"query": "dog"})
    assert [fact["content"] for fact in found["facts"]] == [FACTS[3], *FACTS[:3]]


def test_the_list_is_fetched_once_whichever_worker_is_asked(bench, use, fake):
    assert [recall(bench, "shed"), recall(use(), "dog")] == [[FACTS[0]], [FACTS[3]]]
    assert len(fake.recalls()) == 1


def test_an_empty_list_is_kept_too(use, fake):
    bench = use()
    assert recall(bench, "shed") == recall(bench, "dog") == []
    assert len(fake.recalls()) == 1


@pytest.mark.parametrize("cause", ["a new session", "a mirror write", "its age"])
def test_the_list_is_fetched_again(bench, fake, monkeypatch, cause):
    assert recall(bench, "hamster") == []
    fake.facts.append(("ann", "hermes", "The hamster is Pip"))
    if cause == "a mirror write":
        bench.client.session("t").mirror("add", "user", "Likes figs")
        assert bench.drain()
    elif cause == "its age":
        later = time.time() + 601
        monkeypatch.setattr(time, "time", lambda: later)
    session = "t" if cause == "a new session" else "s"
    assert recall(bench, "hamster", session) == ["The hamster is Pip"]


def test_a_check_asks_the_server_although_the_list_is_kept(bench, fake):
    recall(bench, "shed")
    with bench.context.adapter("memori") as adapter:
        adapter.check(Origin(session_id="s"))
    assert len(fake.recalls()) == 2
