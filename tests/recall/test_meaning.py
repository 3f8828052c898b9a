"""Recall by meaning, with the real model."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from memspool.events import Origin
from memspool.hermes.session import HermesSession
from memspool.journal.search import index_state
from memspool.journal.search.searcher import Bounds
from memspool.recall.meaning import probes
from memspool.recall.meaning.choice import models_folder
from memspool.recall.query import analyse
from support.command import run
from support.queue import searcher_for
from support.waiting import until

pytestmark = pytest.mark.usefixtures("with_model")

CAR, ASKED = "I drive a Skoda", "What car do I have?"


def say(client, text, session="earlier", **who):
    client.session(session, **who).sync_turn(text, "Noted.")


def recall(client, message=ASKED, **who):
    return client.session("a new session", **who).prefetch(message)


def similar(client, message=ASKED, origin=None, bounds=None):
    """The worker's own answer, before the searcher checks it again."""
    runtime, origin = client._runtime, origin or Origin(session_id="a new session")
    with runtime.database.read() as tx:
        state = index_state.get(tx, runtime.profile.name)
    question = origin, analyse(message, 0), bounds or Bounds()
    with runtime.meaning.asking(runtime.profile, runtime.route, state, *question) as answer:
        return answer()


def test_a_turn_is_found_without_its_words_and_the_model_loads_offline(home, serve):
    client = serve(home).client
    say(client, CAR)
    assert client.flush(index=True)
    assert CAR in recall(client)
    assert recall(client, "How long should I boil an egg?") == ""
    assert client.status()["index"] == {
        "model": "Xenova/all-MiniLM-L6-v2",
        "multilingual": False,
        "passages": 2,
        "embedded": 2,
        "outdated": 0,
        "words_only": None,
    }
    assert [len(vector) for (vector,) in home.sql("SELECT vector FROM vectors")] == [384, 384]
    say(client, "My kitten is called Miso", "later")
    until(lambda: "Miso" in recall(client, "What pet do I own?"))  # with no flush


def test_the_worker_offers_exactly_what_the_searcher_may_see(home, serve, endpoint):
    bench = serve(home)
    runtime, group = bench.client._runtime, {"chat_type": "group", "chat_id": "g"}
    origins = [
        Origin(session_id="owner"),
        Origin(session_id="api", user_id="ann"),
        Origin(session_id="private", user_id="ann", platform="slack", gateway=True),
        Origin(session_id="elsewhere", user_id="ann", platform="telegram", gateway=True),
        Origin(session_id="room", user_id="ann", platform="slack", labels=group, gateway=True),
        Origin(session_id="room", user_id="bob", platform="slack", labels=group, gateway=True),
    ]
    for origin in origins:
        HermesSession(runtime, origin, capture=True).sync_turn(CAR, "Noted.")
        bench.advance(1)
    assert bench.client.flush(index=True)
    [(middle,)] = home.sql("SELECT created_at FROM passages WHERE id = 5")
    answers = set()
    for origin in [
        *origins,
        Origin(session_id="new", user_id="ann"),
        Origin(session_id="new", user_id="stranger"),
    ]:
        for bounds in (Bounds(), Bounds(since=middle, own_context=True), Bounds(until=middle)):
            with runtime.database.read() as tx:
                searcher = searcher_for(tx, runtime.database, origin, bounds)
                visible = frozenset(
                    hit.id for hit in searcher.with_neighbours(tx, range(1, 13), [], 0, [])
                )
            assert similar(bench.client, ASKED, origin, bounds).passages.keys() == visible
            answers.add(visible)
    assert len(answers) == 8


def test_the_providers_memories_are_found_for_their_own_user(home, serve, endpoint):
    bench = serve(home, recall_history=False)
    bench.client.session("s", "ann").call_tool("fact_store", {"action": "add", "content": CAR})
    for user in ("ann", "bob"):
        recall(bench.client, "Tell me about tea", user_id=user)
    bench.idle()
    assert bench.client.flush(index=True)
    assert CAR in recall(bench.client, user_id="ann")
    assert (
        similar(bench.client, origin=Origin(session_id="s", user_id="bob", isolated=True)).memories
        == {}
    )


def test_an_english_model_leaves_other_languages_to_their_words(home, serve, endpoint):
    client = home.configure(autostart=False).client()
    for n, text in enumerate(
        ["Мою кошку зовут Мисо", "Я живу в Порту", "我的猫叫米索", "我住在波尔图"]
    ):
        say(client, text, f"s{n}")
    asked = [
        "Как зовут мою кошку?",
        "Сколько варить яйцо?",
        "我的猫叫什么？",
        "staging server 的端口",
    ]
    by_words = [recall(client, message) for message in asked]
    assert "Мисо" in by_words[0]
    assert "米索" in by_words[2]
    serve(home)
    assert client.flush(index=True)
    assert [recall(client, message) for message in asked] == by_words
    assert not {*asked, "Я живу в Порту", "我住在波尔图"} & set(endpoint.texts())


def test_a_multilingual_model_is_asked_in_any_language(home, serve, endpoint):
    for translated in probes.TRANSLATIONS:
        endpoint.known |= zip(translated, probes.STATEMENTS, strict=False)
    endpoint.known["Какая у меня машина?"] = ASKED
    client = serve(home).client
    say(client, CAR)
    assert client.flush(index=True)
    assert CAR in recall(client, "Какая у меня машина?")


def test_a_model_that_finds_everything_alike_is_scaled(home, serve, endpoint):
    import numpy as np

    endpoint.change = lambda vector: np.append(vector, 2)  # unrelated texts now score 0.8
    client = serve(home, embedding_model="intfloat/e5-small-v2").client
    say(client, CAR)
    assert client.flush(index=True)
    assert max(similar(client).passages.values()) > 0.3
    assert max(similar(client, "How long should I boil an egg?").passages.values()) < 0.15
    assert {f"passage: {CAR}", f"query: {ASKED}"} <= set(endpoint.texts())


def test_changing_the_model_to_a_folder_reindexes(home, serve, endpoint):
    client = serve(home).client
    say(client, CAR)
    assert client.flush(index=True)
    before = home.sql("SELECT model FROM vectors")
    [snapshot] = models_folder().glob("*Xenova*MiniLM-L6*/snapshots/*")
    shutil.copytree(snapshot, home.path / "own model")
    home.configure(embedding_url=None, embedding_model="own model")
    assert client.flush(index=True)
    after = home.sql("SELECT model FROM vectors")
    assert len(after) == len(before) == 2
    assert not set(after) & set(before)
    assert client.status()["index"]["model"] == "own model"
    assert CAR in recall(client)


@pytest.mark.parametrize("erase", ["forget", "undo", "prune"])
def test_erasing_leaves_no_vector_in_the_journal_or_the_worker(
    home, serve, endpoint, erase, monkeypatch
):
    monkeypatch.setattr("memspool.workers.meaning.resident._CHECK_SECONDS", 0)
    bench = serve(home)
    client = bench.client
    session = HermesSession(client._runtime, Origin(session_id="earlier"), capture=True)
    session.sync_turn(CAR, "Noted.")
    session.end()
    assert client.flush(index=True)
    bench.advance(1000)
    say(client, "The door is red", "kept")
    assert client.flush(index=True)
    assert similar(client).passages.keys() == {1, 2, 3, 4}
    {
        "forget": lambda: client.forget(session="earlier"),
        "undo": session.undo_last,
        "prune": lambda: client.prune(500),
    }[erase]()
    assert sorted(home.sql("SELECT passage_id FROM vectors")) == [(3,), (4,)]
    until(lambda: similar(client).passages.keys() == {3, 4})


def test_a_turn_that_is_forgotten_while_it_is_embedded_gets_no_vector(home, serve, endpoint):
    client = serve(home).client
    erased = []

    def forget_meanwhile(request):
        if request.carries(CAR):
            erased.append(client.forget(session="earlier")["turns"])

    endpoint.fault = forget_meanwhile
    say(client, CAR)
    assert client.flush(index=True)
    assert erased == [1]
    assert home.sql("SELECT * FROM vectors") == []


@pytest.mark.sqlite
def test_a_restored_journal_does_not_get_the_vectors_of_the_lost_turns(home, serve, endpoint):
    client = serve(home).client
    say(client, "The door is red")
    assert client.flush(index=True)
    backup = home.path / "backup"
    with closing(sqlite3.connect(home.journal)) as source, closing(sqlite3.connect(backup)) as copy:
        source.backup(copy)
    say(client, CAR)
    assert client.flush(index=True)
    assert similar(client).passages[3] > 0.35
    backup.replace(home.journal)
    say(client, "My kitten is called Miso")
    assert client.flush(index=True)
    assert similar(client).passages[3] < 0.25
    assert "Miso" in recall(client, "What pet do I own?")


def test_a_backlog_is_embedded_newest_first_and_words_answer_meanwhile(home, serve, endpoint):
    client = home.configure(autostart=False).client()
    for n in range(20):
        say(client, f"Ticket {n} is about the printer", f"s{n}")
    endpoint.fault = lambda request: endpoint.hang() if request.carries("Ticket 0 ") else None
    serve(home)
    until(lambda: "Ticket 0 is about the printer" in endpoint.texts())
    assert next(text for text in endpoint.texts() if "Ticket" in text).startswith("Ticket 19")
    index = client.status()["index"]
    assert (index["embedded"], index["passages"]) == (32, 40)
    assert similar(client, "Which ticket is about the printer?") is None
    assert "printer" in recall(client, "Which ticket is about the printer?")
    assert client.flush()  # deliveries go on
    assert not client.flush(0.05, index=True)


def test_a_fleets_agent_asks_through_redis_and_leaves_nothing_there(
    home, make_home, serve, endpoint, redis_server
):
    import redis

    serve(home, redis_url=redis_server[1])
    agent = home.client()
    say(agent, CAR)
    assert agent.flush(index=True)
    assert CAR in recall(agent)
    with redis.Redis.from_url(redis_server[1]) as server:
        assert "cmdstat_blpop" in server.info("commandstats")
        assert server.keys("memspool:meaning:*") == []


@pytest.mark.slow
def test_a_real_stack_indexes_an_import_and_the_agent_loads_no_model(home):
    lines = [
        {"role": role, "content": text}
        for n in range(600)
        for role, text in (("user", f"Ticket {n} is about the printer. " * 8), ("assistant", "Ok"))
    ]
    lines += [{"role": "user", "content": CAR}, {"role": "assistant", "content": "Noted."}]
    home.write("chat.jsonl", "\n".join(map(json.dumps, lines)))
    home.configure(autostart=False, embedding_wait=60, stack_idle_seconds=2)
    home.client().import_history(home.path / "chat.jsonl", index_only=True)
    home.run("up", "--detach")
    until(lambda: not home.client()._runtime.stack.running(), 150)
    assert home.sql("SELECT COUNT(*) FROM vectors") == [(1202,)]  # it did not idle out too early

    home.configure(stack_idle_seconds=900)
    assert "1202 of 1202" in " ".join(home.run("flush", "--index").stdout.split())
    agent = home.python(
        "import sys, memspool\n"
        f"print(memspool.Client().session('new').prefetch({ASKED!r}))\n"
        "print({'numpy', 'fastembed', 'onnxruntime'} & set(sys.modules))"
    )
    printed = agent.communicate()[0]
    assert CAR in printed
    assert printed.endswith("set()\n")

    def socket_folder():
        with home.client()._runtime.database.read() as tx:
            return Path(index_state.get(tx, "default").socket).parent

    folder = socket_folder()
    assert folder.stat().st_mode & 0o777 == 0o700
    home.kill_worker()
    home.run("flush", "--index")
    assert not folder.exists()
    folder = socket_folder()
    run(home, "down")
    assert not folder.exists()
    assert CAR in home.configure(autostart=True).run("search", ASKED).stdout  # starts the stack
