import itertools
import sqlite3
import uuid
from contextlib import closing

import pytest

from memspool.events import Origin, ToolUse
from memspool.providers.contract import Job
from memspool.providers.holographic import facts, lookup
from memspool.providers.holographic.adapter import HolographicAdapter
from memspool.providers.holographic.language import entities
from memspool.providers.holographic.settings import HolographicSettings
from memspool.providers.holographic.tools import FACT_STORE
from support.chat import assistant, user

ORIGIN = Origin(session_id="s")


class Store:
    """The adapter, called as a worker calls it."""

    def __init__(self, path, **settings):
        self.adapter = HolographicAdapter(path, HolographicSettings(**settings))

    def __call__(self, action, key=None, **arguments):
        name = "fact_feedback" if "helpful" in action else "fact_store"
        use = ToolUse(name, {"action": action, **arguments})
        if name == "fact_store" and not FACT_STORE.parse(use.arguments).write():
            return self.adapter.read_tool(use, ORIGIN)
        job = Job(
            key=key or str(uuid.uuid4()), origin=ORIGIN, created_at=0, payload=use, steps=None
        )
        return self.adapter.write_tool(job).result

    def add(self, *contents):
        return [self("add", content=content)["fact_id"] for content in contents]

    def found(self, action, **arguments):
        return [fact["content"] for fact in self(action, **arguments)["results"]]


@pytest.fixture
def open_store(home):
    stores = []

    def make(**settings):
        stores.append(Store(home.store, **settings))
        return stores[-1]

    yield make
    for store in stores:
        store.adapter.close()


@pytest.fixture(params=["numpy", "no numpy"])
def store(request, open_store, monkeypatch):
    if request.param == "no numpy":
        monkeypatch.setattr(facts, "HAS_NUMPY", False)
        monkeypatch.setattr(lookup, "HAS_NUMPY", False)
    return open_store()


@pytest.fixture
def hermes(home):
    """Hermes's own store and retriever, on the same file."""
    reason = "needs hermes-agent (pip install '.[test]' on Python 3.11 to 3.13)"
    store = pytest.importorskip("plugins.memory.holographic.store", reason=reason)
    from plugins.memory.holographic.retrieval import FactRetriever

    opened = []

    def make(path=home.store):
        opened.append(store.MemoryStore(path))
        return opened[-1], FactRetriever(opened[-1])

    yield make
    for each in opened:
        each.close()


def test_add_update_list_remove(store):
    first = store("add", content=" Tea, no sugar ", category="USER_PREF", tags=["drink", "daily"])
    assert first == {"fact_id": 1, "status": "added"}
    assert store("add", content="Tea, no sugar", category="tool") == first
    store.add("Coffee at noon")

    assert store("update", fact_id="1", content="Tea, one sugar", trust_delta=0.7) == {
        "updated": True
    }
    [tea] = store("list", category="user_pref")["facts"]
    assert (tea["content"], tea["tags"], tea["trust_score"]) == ("Tea, one sugar", "drink,daily", 1)
    assert store.found("search", query="daily") == ["Tea, one sugar"]
    assert "Fact 2" in store("update", fact_id=1, content="Coffee at noon")["error"]
    assert store("list", min_trust=0.6)["count"] == 1

    assert [store("remove", fact_id=1), store("remove", fact_id=1)] == [
        {"removed": True},
        {"removed": False},
    ]
    assert store("update", fact_id=1, tags="x") == {"updated": False}
    assert store.found("search", query="tea") == []


def test_feedback_moves_trust_and_trust_moves_rank(store):
    wrong, right = store.add("Deploys use Jenkins", "Deploys use Drone")
    assert store("helpful", fact_id=right) == {
        "fact_id": right,
        "old_trust": 0.5,
        "new_trust": 0.55,
        "helpful_count": 1,
    }
    assert store("unhelpful", fact_id=wrong)["new_trust"] == 0.4
    assert store.found("search", query="deploys") == ["Deploys use Drone", "Deploys use Jenkins"]
    assert [store("unhelpful", fact_id=wrong)["new_trust"] for _ in range(5)] == [
        0.3,
        0.2,
        0.1,
        0,
        0,
    ]
    assert store.found("search", query="deploys") == ["Deploys use Drone"]
    assert "No fact" in store("helpful", fact_id=99)["error"]


def test_a_job_that_is_sent_again_changes_nothing(store):
    added = store("add", key="first", content="Port is 81")
    rated = store("helpful", key="second", fact_id=1)
    assert store("helpful", key="second", fact_id=1) == rated
    store("remove", fact_id=1)
    assert store("add", key="first", content="Port is 81") == added
    assert store("list")["count"] == 0


@pytest.mark.parametrize(
    ("fact", "query"),
    [
        ("Hooks run through pre-commit", "pre-commit"),
        ("She was running late", "runs"),
        ("Резервные копии лежат на сервере", "сервер"),
        ("备份服务器在二楼", "备份服务器在哪里"),
    ],
)
def test_search_matches_word_forms_in_any_script(store, fact, query):
    store.add(fact, "Something else entirely")
    assert store.found("search", query=query) == [fact]


def test_old_facts_fade_when_a_half_life_is_set(open_store, home):
    store = open_store(temporal_decay_half_life="10")
    store.add("Port is 81", "Port is 82")
    home.sql(
        "UPDATE facts SET updated_at = datetime('now', '-20 days') WHERE fact_id = 1",
        file=home.store,
    )
    new, old = store("search", query="port")["results"]
    assert old["fact_id"] == 1
    assert old["score"] / new["score"] == pytest.approx(0.25, abs=0.02)


def names(firsts, lasts):
    return [f"{first}{last}" for first, last in itertools.product(firsts.split(), lasts.split(","))]


@pytest.mark.parametrize(
    "people",
    [
        names("Ann Anna Will May Bo Li Omar Zoë Ian Max", " Lee, Leeds, Park, Parker, O'Neil"),
        names("Al Bel Cor Dan El Fer Gal Har Is Jul", "a,an,ana,ine,ines"),
        names(
            "Иван Пётр Анна Олег Мария Яна Лев Вера Юрий Нина", " Ким, Петров, Петрова, Цой, Белых"
        ),
        names("Мар Свет Влад Бор Рус Тим Дар Ир Гал Кир", "ин,ина,ик,ика,он"),
    ],
    ids=["two words", "one word", "cyrillic", "one cyrillic word"],
)
def test_probe_and_reason_find_each_names_own_facts(store, people):
    own = {name: {f"{name} keeps bees", f"The red van belongs to {name}."} for name in people}
    store.add(*itertools.chain(*own.values()))
    for name in people:
        assert set(store.found("probe", entity=name, limit=2)) == own[name]
        assert set(store.found("reason", entities=[name.lower()], limit=2)) == own[name]
    assert store.found("probe", entity="Nobody Known") == []
    assert store.found("probe", entity='"*') == []


def test_probe_follows_inflections_and_aliases(store, home):
    store.add(
        "Ключи отдали Ивану Петрову",
        "민수는 서울에 산다",
        "Robert plays chess",
        "nginx fronts the API",
    )
    home.sql("UPDATE entities SET aliases = 'Bob, Bobby' WHERE name = 'Robert'", file=home.store)
    assert store.found("probe", entity="Иван Петров") == ["Ключи отдали Ивану Петрову"]
    assert store.found("probe", entity="민수") == ["민수는 서울에 산다"]
    assert store.found("probe", entity="bob") == ["Robert plays chess"]
    assert store.found("probe", entity="Nginx") == ["nginx fronts the API"]


def test_reason_related_and_contradict(store):
    store.add("Alice mentors Boris", "Alice lives in Oslo", "Boris plays oboe", "Carla plays drums")
    assert store.found("reason", entities="Alice, Boris") == ["Alice mentors Boris"]
    assert store.found("reason", entities=["Alice", "Carla"]) == []
    assert store.found("related", entity="Alice")[2:] == ["Boris plays oboe"]

    store.add("Carla hates percussion")
    worst = store("contradict")["results"][0]
    pair = {worst["fact_a"]["content"], worst["fact_b"]["content"]}
    assert pair == {"Carla plays drums", "Carla hates percussion"}
    assert worst["shared_entities"] == ["carla"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It's Ann Lee's turn, isn't it", ["Ann Lee"]),
        ("The build calls 'make all' on Node.js", ["Node.js", "make all"]),
        ("Иван Петров знает Go", ["Иван Петров", "Go"]),
        ("we run postgres aka pg", ["postgres", "pg"]),
    ],
)
def test_entities(text, expected):
    assert entities(text) == expected


def test_an_add_does_no_more_work_in_a_large_store(open_store):
    store = open_store(hrr_dim=16)

    def steps_to_add(batch):
        steps = itertools.count()
        connection = store.adapter._shared._connection
        connection.set_progress_handler(lambda: next(steps) < 0, 1)
        store.add(*(f"Person{batch} Number{n} owns item {n}" for n in range(30)))
        connection.set_progress_handler(None, 1)
        return next(steps)

    store.add("first")
    small = steps_to_add("a")
    with store.adapter._shared.writing() as db:
        bulk = facts.Facts(db, HolographicSettings(hrr_dim=16))
        for n in range(3000):
            bulk.add(f"Owner{n} keeps thing {n}", "general")
    assert steps_to_add("b") < 2 * small


@pytest.mark.parametrize(
    ("setting", "extracts"), [(True, True), ("Yes", True), ("false", False), (None, False)]
)
def test_extraction_at_session_end(make_bench, home, setting, extracts):
    bench = make_bench(home.configure(holographic={"auto_extract": setting}))
    session = bench.client.session("s")
    session.mirror("add", "user", "Name is Sam")
    bench.drain()
    session.sync_turn("I prefer dark themes", "I always say yes")
    session.sync_turn("What time is it?", "Noon")
    summary = user("[CONTEXT COMPACTION — REFERENCE ONLY] we decided on tabs")
    flagged = user("we agreed on spaces", _compressed_summary=True)
    session.end([summary, flagged, user("We chose SQLite for now"), assistant("Fine")])
    assert bench.drain()
    expected = [("I prefer dark themes", "user_pref"), ("We chose SQLite for now", "project")]
    stored = home.sql("SELECT content, category FROM facts ORDER BY fact_id", file=home.store)
    assert stored == [("Name is Sam", "user_pref"), *(expected if extracts else [])]
    assert "Noon" in bench.client.session("later").prefetch("time")


@pytest.mark.parametrize(
    "path", ["$HERMES_HOME/db/f.db", "${HERMES_HOME}/db/f.db", "~/db/f.db", "db/f.db"]
)
def test_db_path(make_bench, home, monkeypatch, path):
    monkeypatch.setenv("HOME", str(home.path))
    bench = make_bench(home.configure(holographic={"db_path": path}))
    bench.client.session("s").mirror("add", "user", "Likes figs")
    bench.drain()
    assert home.sql("SELECT content FROM facts", file=home.path / "db/f.db") == [("Likes figs",)]


def test_a_damaged_store_holds_the_work_and_is_left_alone(make_bench, home):
    home.write("memory_store.db", "not a database, " * 100)
    bench = make_bench(home)
    bench.client.session("s").mirror("add", "user", "Likes figs")
    bench.sweep()
    assert "memory_store.db" in bench.client.status()["last_error"]
    assert home.store.read_text() == "not a database, " * 100
    home.store.unlink()
    assert bench.drain()
    assert home.facts() == ["Likes figs"]


def test_a_file_from_before_vectors_opens(open_store, home):
    with closing(sqlite3.connect(home.store)) as old, old:
        old.execute(
            "CREATE TABLE facts (fact_id INTEGER PRIMARY KEY, content UNIQUE, category, tags, "
            "trust_score, retrieval_count, helpful_count, created_at, updated_at)"
        )
        old.execute("INSERT INTO facts (content, trust_score) VALUES ('Likes figs', 0.5)")
    store = open_store()
    assert store.found("search", query="fig") == ["Likes figs"]
    assert store("remove", fact_id=1) == {"removed": True}


def test_hermes_and_memspool_take_turns_on_one_file(open_store, hermes, home):
    theirs, retriever = hermes()
    theirs.add_fact("Alice keeps bees")
    doomed = theirs.add_fact("Иван Петров чинит велосипеды")
    theirs.close()

    ours = open_store()
    assert ours.found("probe", entity="Alice") == ["Alice keeps bees"]
    assert ours.found("probe", entity="Иван Петров") == ["Иван Петров чинит велосипеды"]
    ours.add("Ann Lee likes tea")
    ours("update", fact_id=1, content="Alice keeps wasps")

    theirs, retriever = hermes()
    assert [fact["content"] for fact in retriever.search("wasps")] == ["Alice keeps wasps"]
    assert retriever.related("Ann Lee", limit=1)[0]["content"] == "Ann Lee likes tea"
    assert retriever.probe("Ann Lee", category="general")
    theirs.add_fact("Boris plays oboe")
    theirs.update_fact(1, content="Alice keeps ants")
    theirs.remove_fact(doomed)

    assert set(ours.found("search", query="oboe ants wasps велосипеды")) == {
        "Boris plays oboe",
        "Alice keeps ants",
    }
    home.sql(
        "INSERT INTO facts_fts (facts_fts, rank) VALUES ('integrity-check', 1)", file=home.store
    )


def test_vectors_are_those_that_hermes_computes(open_store, hermes, home, tmp_path):
    numpy = pytest.importorskip("numpy")
    hermes(tmp_path / "theirs.db")[0].add_fact("Ann Lee likes tea, (green) tea.")
    open_store().add("Ann Lee likes tea, (green) tea.")
    ours, theirs = (
        numpy.frombuffer(home.sql("SELECT hrr_vector FROM facts", file=file)[0][0])
        for file in (home.store, tmp_path / "theirs.db")
    )
    assert numpy.allclose(numpy.cos(ours - theirs), 1)
