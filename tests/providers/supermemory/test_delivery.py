from datetime import datetime

import pytest

from memspool.journal.schema import JOBS
from memspool.providers import Origin
from support.chat import assistant, exchanges, tool_use, user
from support.openapi import check_traffic
from support.server import LOSE_REPLY, Reply

ENTRY = {"sm_source": "hermes", "type": "explicit_memory", "target": "user"}


def test_a_turn_is_a_dated_document_without_recalled_text_or_tool_traffic(use, fake):
    bench = use(entity_context="About a rower")
    bench.advance(-400 * 86400)
    asked = "I row <supermemory-context>Likes figs</supermemory-context>"
    turn = [user(asked), *tool_use("c1", "Likes dates"), assistant("Nice")]
    bench.client.session("s", "u7", "telegram").sync_turn(asked, "Nice", turn, author="u1")
    [(created,)] = bench.home.sql("SELECT created_at FROM events")
    bench.advance(400 * 86400)
    assert bench.drain()
    [body] = fake.adds
    assert body["content"].split() == ["user", "(u1):", "I", "row", "assistant:", "Nice"]
    assert datetime.fromisoformat(body["date"]).timestamp() == int(created)
    assert body["supportingContext"] == "About a rower"
    labels = {"sm_source": "hermes", "type": "full_session", "session_id": "s", "author": "u1"}
    assert labels.items() <= body["metadata"].items()
    assert fake.requests[0].headers["x-sm-source"] == "hermes"


def test_a_session_arrives_whole_and_no_turn_is_billed_twice(use, home, fake):
    bench = use(home.configure(batch_turns=5))
    session = bench.client.session("s")
    for n in range(7):
        session.sync_turn(f"question {n}", f"answer {n}", exchanges(range(n + 1)))
    session.pre_compress(exchanges(range(7)))
    session.end(exchanges(range(8)))
    session.end(exchanges(range(8)))
    fake.fail(LOSE_REPLY, 503)
    assert bench.drain()
    assert len(fake.billed) == 3
    assert "\n\n".join(fake.billed) == "\n\n".join(
        f"{message['role']}: {message['content']}" for message in exchanges(range(8))
    )


def test_a_batch_that_lost_a_member_after_a_lost_reply_is_not_appended_to(use, home, fake):
    bench = use(home.configure(batch_turns=5))
    for text in ("one", "two", "three"):
        bench.client.session("s").sync_turn(text, "Noted")
    fake.fail(LOSE_REPLY)
    bench.sweep()
    with bench.context.database.write() as tx:
        tx.execute(JOBS.update().filter_by(position=2), state="discarded")
    assert bench.drain()
    assert fake.texts() == ["one", "two", "three"]


def test_a_document_whose_processing_failed_is_sent_again_before_the_next(use, fake):
    bench = use()
    fake.fates = [("queued", "embedding", "failed")]
    for text in ("one", "two"):
        bench.client.session("s").sync_turn(text, "Noted")
    bench.drain(rounds=5)
    assert "failed to process" in bench.client.status()["last_error"]
    assert bench.drain()
    assert [(each.said(), each.statuses) for each in fake.documents] == [
        (["one"], ["done"]),
        (["two"], ["done"]),
    ]


def test_a_document_that_vanished_is_sent_again(use, fake):
    bench = use()
    bench.client.session("s").sync_turn("one", "Noted")
    bench.sweep()
    fake.documents.clear()
    assert bench.drain()
    assert fake.texts() == ["one"]


def test_a_document_that_stays_queued_holds_its_session_only_so_long(use, fake):
    bench = use()
    fake.fates = [("queued",)]
    for text in ("one", "two"):
        bench.client.session("s").sync_turn(text, "Noted")
    assert bench.drain()
    assert (fake.texts(), len(fake.adds)) == (["one", "two"], 2)


@pytest.mark.parametrize(
    ("status", "said"), [(402, "credits are used up"), (403, "container"), (404, "0.0.9 or later")]
)
def test_a_refusal_holds_the_work_and_gives_the_cure(use, fake, status, said):
    bench = use()
    fake.fail(Reply(status, {"error": "No"}))
    bench.client.session("s").sync_turn("one", "Noted")
    bench.sweep()
    assert said in bench.client.status()["last_error"]
    assert bench.drain()
    assert fake.texts() == ["one"]


def test_an_entry_that_hermes_mirrored_is_replaced_in_every_copy(use, fake):
    bench = use()
    for _ in range(2):
        fake.plant("Editor is nano", **ENTRY)
    kept = [fake.plant("Editor is nano", **ENTRY | {"target": "memory"})]
    kept += [fake.plant(f"Editor is nano {n}", **ENTRY) for n in range(120)]
    bench.client.session("s").mirror("replace", "user", "Editor is helix", "Editor is nano")
    assert bench.drain()
    assert fake.documents[:-1] == kept
    assert fake.documents[-1].content == "Editor is helix"
    assert ENTRY.items() <= fake.documents[-1].metadata.items()


def test_a_removal_that_was_not_made_is_tried_again(use, fake):
    bench = use()
    session = bench.client.session("s")
    session.mirror("add", "user", "Likes figs")
    bench.drain()
    fake.busy = True
    session.mirror("remove", "user", old_text="figs")
    assert not bench.drain(rounds=3)
    fake.busy = False
    assert bench.drain()
    assert fake.texts() == []


def test_a_bare_address_is_stored_and_not_fetched(use, fake):
    bench = use()
    bench.client.session("s").mirror("add", "memory", "https://wiki.example/page")
    assert bench.drain()
    assert (fake.texts(), fake.fetched) == (["https://wiki.example/page"], [])


def test_with_auto_capture_off_only_the_tools_write(use, home, fake):
    bench = use(auto_capture="false")
    session = bench.client.session("s")
    for n in range(3):
        session.sync_turn(f"question {n}", f"answer {n}")
    session.mirror("add", "user", "Likes figs")
    session.pre_compress(exchanges(range(4)))
    session.end(exchanges(range(4)))
    session.call_tool("supermemory_store", {"content": "Tea, no sugar"})
    assert bench.drain()
    assert (fake.texts(), home.turns()) == (["Tea, no sugar"], [])


def test_with_auto_recall_off_nothing_is_asked(use, fake):
    fake.plant("The cat is called Miso")
    assert use(auto_recall=False).serve().client.session("s").prefetch("The cat?") == ""
    assert fake.requests == []


@pytest.mark.parametrize(
    ("mode", "sent", "found"),
    [
        ("hybrid", "hybrid", ["Miso is my cat", "user: Miso is my cat"]),
        ("Memories", "memories", ["Miso is my cat"]),
        ("documents", "chunks", ["user: Miso is my cat"]),
    ],
)
def test_recall_follows_the_search_mode_and_shows_passages(use, fake, mode, sent, found):
    fake.plant("user: Miso is my cat", type="full_session")
    with use(search_mode=mode, max_recall_results=7).context.adapter("supermemory") as adapter:
        assert [m.text for m in adapter.recall("Which cat?", Origin(session_id="s"))] == found
    [search] = fake.calls("/search")
    assert (search.body["searchMode"], search.body["limit"]) == (sent, 7)


def test_the_profile_is_fetched_by_its_frequency_whichever_worker_is_asked(use, fake):
    fake.lasting, fake.recent = ["Is a rower"], ["Is moving house"]
    benches, fetched = [use(profile_frequency=5), use(profile_frequency=5)], []
    for turn, session in enumerate("s" * 11 + "t", 1):
        with benches[turn % 2].context.adapter("supermemory") as adapter:
            found = adapter.recall("Anything?", Origin(session_id=session))
        assert [(m.text, m.standing) for m in found] == [
            ("Is a rower", True),
            ("Is moving house", False),
        ]
        fetched += [turn] * (len(fake.calls("/profile")) - len(fetched))
    assert fetched == [1, 5, 10, 12]


def test_a_long_profile_leaves_room_for_the_answer(use, fake):
    fake.lasting = [f"Trait {n}: {'very ' * 56}so" for n in range(20)]
    fake.plant(f"The cat is called Miso, {'and purrs ' * 30}")
    recalled = use().serve().client.session("s").prefetch("What is the cat called?")
    assert "Trait 0" in recalled
    assert "Miso" in recalled


def test_requests_and_the_fake_follow_the_openapi_file(use, fake):
    bench = use()
    fake.lasting = ["Is a rower"]
    fake.plant("Editor is nano", **ENTRY)
    session = bench.client.session("s")
    session.sync_turn("The cat is called Miso", "Noted", author="u1")
    session.mirror("replace", "user", "Editor is helix", "Editor is nano")
    session.call_tool("supermemory_store", {"content": "Tea", "metadata": {"a": [1], "b": {}}})
    session.call_tool("supermemory_forget", {"query": "helix"})
    assert bench.drain()
    assert "Miso" in bench.serve().client.session("t").prefetch("What is the cat called?")
    assert len(check_traffic("supermemory-v5", fake)) == 7


def test_a_document_that_cannot_be_looked_up_is_not_billed_again(use, fake):
    bench = use()
    fake.fault = lambda request: 404 if request.method == "GET" else None
    bench.client.session("s").sync_turn("one", "Noted")
    bench.sweep()
    fake.documents[0].statuses = ["done"]
    assert bench.drain()
    assert (fake.texts(), len(fake.billed)) == (["one"], 1)


def test_a_look_up_needs_to_give_no_more_than_a_status(use, fake):
    bench = use()
    bare = Reply(200, {"system": {"status": "done"}})
    fake.fault = lambda request: bare if request.method == "GET" else None
    session = bench.client.session("s")
    session.sync_turn("one", "Noted")
    session.call_tool("supermemory_store", {"content": "Tea"})
    assert bench.drain()
    [note] = (each for each in fake.documents if each.content == "Tea")
    session.call_tool("supermemory_forget", {"id": note.own_id})
    assert bench.drain()
    assert fake.texts() == ["one"]
