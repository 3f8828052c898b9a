"""The copy of a provider's memories, and the wait for its answer, against the fake Mem0."""

import shutil
import sqlite3
import threading
import time
from contextlib import closing

import pytest

from memspool.client import provider_recall
from memspool.config.settings import Settings
from memspool.journal.queue import providers
from memspool.journal.queue.providers import Breaker, Health
from memspool.providers.contract import Memory
from memspool.recall import retrieval
from memspool.recall.cache import Answer
from memspool.tasks import listing
from memspool.tasks.listing import Lister
from support.waiting import until

CAT, PORT = "The cat is called Miso", "Staging uses port 8443"


def is_listing(request):
    return (request.method, request.path) == ("GET", "/memories") and "1000" in str(request.query)


def count(mem0, which):
    return sum(map(which, mem0.requests))


def searches(mem0):
    return count(mem0, lambda request: request.is_search)


def copied(home):
    return sorted(row[0] for row in home.sql("SELECT text FROM copied_memories"))


def remembered(*texts):
    return "\n- ".join(["Remembered:", *texts])


def hold(mem0, which):
    """Answer such requests from the store as it is now, but only once the event is set."""
    release = threading.Event()

    def fault(request):
        if not which(request):
            return None
        reply = mem0.route(request)
        arrived.set()
        until(lambda: release.is_set() or mem0.closing.is_set())
        return reply

    mem0.fault, arrived = fault, threading.Event()
    return arrived, release


@pytest.fixture
def copy_for(bench):
    """Makes a user's copy and returns a session. No worker runs but when the test says so."""

    def make(user=None, bench=bench):
        session = bench.client.session("s", user)
        provider_recall._ask_for_listing(bench.client._runtime, session._origin, None)
        bench.refresh_copies()
        return session

    return make


def record_seconds(bench, seconds):
    with bench.context.database.write() as tx:
        for _ in range(3):
            providers.record_recall(tx, bench.context.name, "mem0", seconds, None, False)


def test_each_message_gets_its_own_fact_from_a_slow_provider(bench, mem0):
    mem0.plant(CAT)
    mem0.plant(PORT)
    mem0.fault = lambda request: time.sleep(0.5) if request.is_search else None
    session = bench.serve().client.session("s")
    assert session.prefetch("What is my cat called?") == remembered(CAT)
    bench.idle()
    assert session.prefetch("Which port for staging?") == remembered(PORT)
    assert bench.client.session("t").prefetch("What is my cat called?") == remembered(CAT)
    assert (searches(mem0), count(mem0, is_listing)) == (1, 1)


def test_with_too_many_memories_a_turn_waits_for_its_own_answer(bench, mem0, monkeypatch):
    monkeypatch.setattr(listing, "_MOST_CHARS", len(CAT))
    mem0.plant(CAT)
    mem0.plant(PORT)
    session = bench.serve().client.session("s")
    assert session.prefetch("What is my cat called?") == remembered(CAT)
    bench.idle()
    record_seconds(bench, 0.5)
    assert len(copied(bench.home)) == 1
    assert session.prefetch("Which port for staging?") == remembered(PORT)
    assert searches(mem0) == 2


def test_a_thousand_memories_are_not_taken_for_all():
    memories = [Memory(f"Fact {n}", updated_at=n) for n in range(1001)]
    kept, complete = listing._bounded(memories)
    assert (len(kept), kept[-1].text, complete) == (1000, "Fact 1", False)
    assert listing._bounded(memories[:999])[1]


def test_a_message_that_asks_for_nothing_is_sent_only_on_a_first_turn(bench, mem0):
    mem0.plant("Says thanks a lot")
    session = bench.serve().client.session("s")
    assert session.prefetch("ok thanks") == session.prefetch("ok thanks") == ""
    bench.idle()
    assert (searches(mem0), copied(bench.home)) == (1, ["Says thanks a lot"])


def test_a_local_store_with_a_complete_copy_is_not_asked(make_bench, home):
    bench = make_bench(home).serve()
    session = bench.client.session("s")
    session.call_tool("fact_store", {"action": "add", "content": CAT})
    assert session.prefetch("What is my cat called?") == remembered(CAT)
    bench.idle()
    bench.client._runtime.ask = None  # a request would now raise
    assert bench.client.session("t").prefetch("What is my cat called?") == remembered(CAT)


def test_deliveries_are_followed_by_one_listing_and_a_late_one(bench, mem0, copy_for):
    session = copy_for()
    mem0.model_is_readable = False
    for number in range(3):
        session.sync_turn(f"Turn {number}", "ok")
    bench.drain()
    seen = []
    for seconds in (20, 11, 60, 30, 3600):
        bench.advance(seconds)
        bench.refresh_copies()
        seen.append(count(mem0, is_listing))
        if len(seen) == 2:
            mem0.plant(CAT)  # extracted late
    assert (seen, copied(bench.home)) == ([1, 2, 2, 3, 3], [CAT])


def test_a_recall_renews_a_stale_copy_and_unchanged_rows_stay(bench, mem0, copy_for):
    mem0.plant(CAT)
    gone = mem0.plant("Owns a van")
    session = copy_for()
    rows = "SELECT id, text FROM copied_memories WHERE text LIKE '%cat%'"
    before = bench.home.sql(rows)
    del mem0.memories[gone]
    mem0.plant(PORT)
    bench.advance(301)
    bench.serve()
    session.prefetch("ok thanks")
    bench.idle()
    assert (copied(bench.home), bench.home.sql(rows)) == ([PORT, CAT], before)
    assert session.prefetch("Which port for staging?") == remembered(PORT)


def test_a_failed_listing_keeps_the_copy_and_shows_in_status(bench, mem0, copy_for):
    mem0.plant(CAT)
    session = copy_for()
    mem0.fault = lambda request: 500
    bench.advance(31)
    copy_for()
    assert "could not be listed" in bench.client.status()["last_error"]
    assert session.prefetch("my cat") == remembered(CAT)
    mem0.fault = lambda request: None
    bench.advance(31)
    copy_for()
    assert bench.client.status()["last_error"] is None


def test_nothing_is_listed_while_the_breaker_is_open(bench, mem0, copy_for):
    with bench.context.database.write() as tx:
        providers.trip(tx, bench.context.name, "mem0", Breaker.OPEN, "down", delay=0, at_least=0)
    session = copy_for()
    assert mem0.requests == []
    session.sync_turn(CAT, "Nice")
    bench.drain()
    assert copied(bench.home) == [CAT]


def test_a_tools_note_is_recalled_once_at_every_stage(bench, mem0, copy_for):
    session = copy_for()
    session.call_tool("mem0_add", {"content": CAT})
    assert session.prefetch("my cat").count("Miso") == 1
    bench.drain()
    assert (session.prefetch("my cat"), count(mem0, is_listing)) == (remembered(CAT), 1)
    stored, mem0.memories = mem0.memories, {}  # the provider has yet to show it
    for seconds, memories in ((31, {}), (100, stored)):
        mem0.memories = memories
        bench.advance(seconds)
        bench.refresh_copies()
        assert session.prefetch("my cat") == remembered(CAT)
    assert count(mem0, is_listing) == 3


def test_a_note_that_is_delivered_in_the_middle_of_a_recall_is_found(bench, copy_for, monkeypatch):
    session = copy_for()
    session.call_tool("mem0_add", {"content": CAT})
    search = retrieval.score_by_words

    def deliver_and_search(*arguments):
        other = threading.Thread(target=bench.sweep)
        other.start()
        other.join()
        return search(*arguments)

    monkeypatch.setattr(retrieval, "score_by_words", deliver_and_search)
    assert "Miso" in session.prefetch("my cat")
    assert bench.client.status()["delivered"] == 1


@pytest.mark.parametrize("listed", [True, False])
def test_a_memory_that_a_tool_deletes_leaves_the_copy_at_once(bench, mem0, copy_for, listed):
    session = copy_for()
    session.call_tool("mem0_add", {"content": CAT})
    bench.drain()
    bench.advance(31 * listed)
    bench.refresh_copies()
    session.call_tool("mem0_delete", {"memory_id": next(iter(mem0.memories))})
    assert not listed or session.prefetch("my cat") == ""
    bench.drain()
    assert (session.prefetch("my cat"), copied(bench.home)) == ("", [])


def test_a_replacement_leaves_another_users_recall_untouched(make_bench, home, mem0):
    bench = make_bench(home.use_mem0(mem0).configure(recall_wait=30)).serve()
    u1, u2 = (bench.client.session("s", user) for user in ("u1", "u2"))
    for session in (u1, u2):
        session.mirror("add", "user", "Editor is nano")
        assert bench.client.flush()
        session.prefetch("editor")
    bench.idle()
    copy, answers = "SELECT version FROM copies WHERE user_id = 'u1'", "SELECT id FROM recall_cache"
    version, [of_u1, _] = home.sql(copy), sorted(home.sql(answers))
    u2.mirror("replace", "user", "Editor is helix", old_text="nano")
    assert bench.client.flush()
    assert (home.sql(copy), home.sql(answers)) == (version, [of_u1])
    home.sql("DELETE FROM copied_memories")  # so that only the cache can answer
    home.sql("UPDATE copies SET version = scope")
    mem0.fault = lambda request: 500
    assert u1.prefetch("editor") == remembered("Editor is nano")
    assert "nano" not in u2.prefetch("editor")


def test_a_removal_from_a_shared_store_reaches_everyone(make_bench, home, copy_for):
    bench = make_bench(home.configure(provider="holographic"))
    owner = bench.client.session("s")
    owner.mirror("add", "user", "Editor is nano")
    bench.drain()
    isolated = copy_for("u1", bench)
    assert isolated.prefetch("editor") == remembered("Editor is nano")
    owner.mirror("remove", "user", old_text="nano")
    assert isolated.prefetch("editor") == ""
    bench.drain()
    assert (isolated.prefetch("editor"), copied(home)) == ("", [])


@pytest.mark.parametrize("how", ["forget", "remove"])
def test_a_listing_in_flight_cannot_bring_a_memory_back(bench, mem0, copy_for, how):
    session = copy_for("ada@example.com")
    session.mirror("add", "user", CAT)
    bench.drain()
    bench.advance(31)
    arrived, release = hold(mem0, lambda request: is_listing(request) and not arrived.is_set())
    slow = threading.Thread(target=Lister(bench.context).tick)
    slow.start()
    assert arrived.wait(30)
    if how == "forget":
        bench.client.forget(user="ada@example.com")
    else:
        session.mirror("remove", "user", old_text="Miso")
    bench.drain()
    release.set()
    slow.join()
    assert mem0.texts() == copied(bench.home) == []


def test_forget_leaves_nothing_and_no_listing_precedes_the_erasure(bench, mem0, copy_for):
    bench.client.session("s", "ada@example.com").sync_turn(CAT, "Nice")
    bench.drain()
    copy_for("ada@example.com")
    assert copied(bench.home) == [CAT]
    bench.client.forget(user="ada@example.com")
    assert bench.home.sql("SELECT * FROM copies") == copied(bench.home) == []
    copy_for("ada@example.com")
    assert (mem0.texts(), copied(bench.home)) == ([CAT], [])
    bench.drain()
    assert (count(mem0, is_listing) > 1, copied(bench.home)) == (True, [])


def test_forget_drops_a_copied_text_that_the_journal_never_had(bench, mem0, copy_for):
    mem0.plant(CAT)
    copy_for()
    bench.client.forget(match="Miso")
    assert copied(bench.home) == []


def test_prune_drops_the_copies_of_those_who_have_not_recalled_since(bench, mem0, copy_for):
    mem0.plant(CAT, "u1")
    mem0.plant(PORT, "u2")
    copy_for("u1")
    bench.advance(2 * 86400)
    copy_for("u2")
    bench.client.prune("1d")
    assert copied(bench.home) == [PORT]


@pytest.mark.parametrize("change", ["provider", "server"])
def test_a_copy_goes_with_its_store(bench, mem0, make_mem0, copy_for, change):
    mem0.plant(CAT)
    copy_for()
    if change == "provider":
        bench.client.switch("holographic")
    else:
        bench.home.use_mem0(make_mem0())
        bench.drain()
    assert copied(bench.home) == []


def test_a_copied_home_and_an_export_have_no_copy(bench, mem0, copy_for, make_home, tmp_path):
    mem0.plant(CAT)
    copy_for()
    bench.client.export_history(tmp_path / "export.jsonl")
    assert "Miso" not in (tmp_path / "export.jsonl").read_text()
    if not bench.context.database.shared:
        clone = make_home("clone")
        shutil.copytree(bench.home.path, clone.path, dirs_exist_ok=True)
        assert copied(clone) == [CAT]
        assert (clone.client().session("s").prefetch("my cat"), copied(clone)) == ("", [])


def test_only_the_owner_of_a_local_store_lists_it(make_bench, home, copy_for):
    owner = make_bench(home.configure(provider="holographic"))
    owner.client.session("s").mirror("add", "user", CAT)
    assert owner.context.serves("holographic")
    owner.drain()
    copy_for(bench=make_bench(home))
    assert copied(home) == []
    owner.refresh_copies()
    assert copied(home) == [CAT]


@pytest.mark.sqlite
@pytest.mark.slow
def test_a_real_worker_copies_and_drops_the_copy_at_a_restore_and_a_forget(home, mem0):
    van = mem0.plant("Owns a van", "ada@example.com")
    client = home.use_mem0(mem0).configure(first_recall_wait=60).client()
    session = client.session("s", "ada@example.com")
    assert session.prefetch("Which van?") == remembered("Owns a van")
    until(lambda: copied(home))
    backup = home.path / "backup"
    with closing(sqlite3.connect(home.journal)) as source, closing(sqlite3.connect(backup)) as copy:
        source.backup(copy)
    del mem0.memories[van]
    backup.replace(home.journal)
    until(lambda: client.status()["workers"] and not copied(home))

    session.sync_turn(CAT, "Nice")
    assert client.flush(60)
    until(lambda: session.prefetch("my cat") and copied(home) == [CAT])
    client.forget(user="ada@example.com")
    assert home.sql("SELECT * FROM copies") == mem0.texts() == []
    assert b"Miso" not in (stored := home.state_bytes())
    assert b"ada@example.com" not in stored


def test_each_memory_counts_once_and_a_fresh_answer_keeps_its_order():
    copy = {
        text: provider_recall.Remembered(text, frozenset(), "copy", ref, None, number)
        for number, (ref, text) in enumerate([("1", "Drinks green tea"), ("2", "Owns a van")], 1)
    }
    answers = [
        Answer(2, 0, [Memory("Has a son", "3"), Memory("Owns a van", "2")]),
        Answer(1, 0, [Memory("Drinks tea", "1"), Memory("Rows"), Memory("A nurse", standing=True)]),
    ]
    merged = provider_recall._merged(answers, 2, copy)
    assert [(each.text, each.source, each.copied_id) for each in merged] == [
        ("A nurse", "standing", None),
        ("Has a son", "answer", None),
        ("Owns a van", "answer", 2),
        ("Drinks green tea", "copy", 1),
        ("Rows", "earlier answer", None),
    ]


@pytest.mark.parametrize(
    ("settings", "seconds", "local", "first", "later"),
    [
        ({}, 0.05, False, 0.15, 0.15),
        ({}, 0.5, False, 0, 0),
        ({}, 0.001, True, 0, 0),
        ({"recall_wait": 7}, 0.5, True, 7, 7),
        ({"first_recall_wait": 5}, 0.5, False, 5, 0),
    ],
)
def test_a_complete_copy_makes_waiting_needless(settings, seconds, local, first, later):
    known = Settings(**settings), Health(recall_seconds=(seconds,)), 0
    waits = [provider_recall._wait(*known, first=f, copied=True, local=local) for f in (1, 0)]
    assert waits == [first, later]
