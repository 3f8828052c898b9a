"""Holographic keeps named users apart, beside the facts that everyone shares."""

import json
import subprocess

import psutil
import pytest

from memspool.events import Mirror, Origin, ToolUse
from memspool.history.forget import forget
from memspool.providers.contract import Job
from memspool.providers.holographic.adapter import HolographicAdapter
from memspool.providers.holographic.settings import HolographicSettings

ABOUT = {"query": "diagnosis", "entity": "Diagnosis", "entities": ["Diagnosis"]}
LOOK_UPS = ("list", "search", "probe", "related", "reason", "contradict")


@pytest.fixture
def bench(make_bench, home):
    waits = {"recall_wait": 30, "tool_wait": 30, "recall_history": False}
    return make_bench(home.configure(holographic={"auto_extract": True}, **waits)).serve()


@pytest.fixture
def user(bench):
    return lambda name=None: User(bench.client.session("s", name))


class User:
    def __init__(self, session):
        self.session = session

    def __call__(self, action, **arguments):
        tool = "fact_feedback" if "helpful" in action else "fact_store"
        return self.session.call_tool(tool, {"action": action, **arguments})

    def add(self, content):
        return self("add", content=content)["fact_id"]

    def found(self, action, **arguments):
        answer = self(action, **arguments)
        return [fact["content"] for fact in answer["facts" if action == "list" else "results"]]


def store_bytes(home):
    """Another process reads them, to spare SQLite's locks."""
    return subprocess.check_output(["/bin/cat", *home.path.glob("memory_store*")])


def test_a_users_facts_reach_nobody_else_by_any_look_up(bench, user):
    first = user("u1")
    first.session.mirror("add", "user", "Diagnosis is asthma")
    first.add("Diagnosis came from 민수는 in spring")
    assert bench.client.flush()

    def seen_by(who):
        answers = [who(action, **ABOUT) for action in LOOK_UPS]
        answers += [who.session.prefetch("diagnosis"), who("probe", entity="민수")]
        return ["asthma" in json.dumps(a) or "spring" in json.dumps(a) for a in answers]

    assert all(seen_by(first))
    for other in ("u2", "U1", None):
        assert not any(seen_by(user(other)))


def test_anothers_id_is_answered_as_an_unknown_one_and_changes_nothing(bench, user):
    first = user("u1")
    fact_id = first.add("Diagnosis is asthma")
    before = first("list")
    changes = [
        ("update", {"content": "Diagnosis is asthma"}),
        ("update", {"content": "Diagnosis is flu", "tags": "x", "trust_delta": -1}),
        ("helpful", {}),
        ("unhelpful", {}),
        ("remove", {}),
    ]
    for other in (user("u2"), user()):
        for action, arguments in changes:
            theirs, unknown = (
                str(other(action, fact_id=each, **arguments)).replace(str(each), "N")
                for each in (fact_id, fact_id + 50)
            )
            assert theirs == unknown
            assert "No fact has the id N" in theirs
    forget(bench.client._runtime, user="u2")
    assert bench.client.flush()
    assert first("list") == before
    assert bench.client.status()["dead"] == 0


def test_the_same_text_is_a_fact_of_its_own_for_each_user(user):
    users = [user("u1"), user("u2"), user()]
    ids = [each.add("Likes figs") for each in users]
    assert len(set(ids)) == 3
    assert users[0].add("Likes figs") == ids[0]
    assert users[1].session.prefetch("figs").count("Likes figs") == 1

    assert users[0]("helpful", fact_id=ids[0])["new_trust"] == 0.55
    assert users[0]("update", fact_id=ids[0], content="Likes dates") == {"updated": True}
    assert users[2]("remove", fact_id=ids[2]) == {"removed": True}
    assert [each.found("list") for each in users] == [["Likes dates"], ["Likes figs"], []]
    assert users[0]("remove", fact_id=ids[0]) == {"removed": True}
    assert [each.found("list") for each in users] == [[], ["Likes figs"], []]


def test_shared_and_private_facts_are_ranked_together(user):
    owner, first = user(), user("u1")
    owner.add("Alice mentors Boris")
    weak = owner.add("Port closed")
    first.add("Boris plays oboe")
    first.add("In the old cellar the staging server listens on port 8443 behind a proxy")
    owner("update", fact_id=weak, trust_delta=0.01)

    assert "8443" in first.found("search", query="staging server port")[0]
    assert first.found("search", query="closed port")[0] == "Port closed"
    assert first.found("list", limit=1) == ["Port closed"]
    assert first.found("related", entity="Alice") == ["Alice mentors Boris", "Boris plays oboe"]
    [pair] = first("contradict")["results"]
    assert pair["shared_entities"] == ["boris"]
    assert owner.found("related", entity="Alice") == ["Alice mentors Boris"]


def test_a_shared_fact_stays_shared_when_a_user_changes_it(bench, user):
    owner, first = user(), user("u1")
    port, host = owner.add("Port is 81"), owner.add("Host is alpha")
    assert first("update", fact_id=port, content="Port is 82") == {"updated": True}
    assert "error" in first("update", fact_id=host, content="Port is 82")
    assert "error" in first("update", fact_id=host + 1, content="Not there yet")
    assert owner.add("Disk is full") == host + 1
    assert "Port is 82" in user("u2").found("list")

    forget(bench.client._runtime, user="u1")  # of whose three updates only one took effect
    assert bench.client.flush()
    assert sorted(owner.found("list")) == ["Disk is full", "Host is alpha"]


def test_an_entry_from_before_is_replaced_by_a_private_one(bench, user, home):
    owner, first = user(), user("u1")
    owner.add("Editor is nano")
    owner.add("Shell is zsh")
    first.session.mirror("replace", "user", "Editor is helix", "Editor is nano")
    first.session.mirror("add", "user", "Shell is zsh")
    first.session.mirror("remove", "user", old_text="zsh")
    assert bench.client.flush()
    assert owner.found("list") == ["Shell is zsh"]
    assert first.found("list") == ["Editor is helix", "Shell is zsh"]


def test_hermess_file_has_no_private_fact_and_forgetting_leaves_no_trace(bench, user, home):
    first, second = user("ann@example.com"), user("bob@example.com")
    first.session.mirror("add", "user", "Diagnosis is asthma")
    first.session.sync_turn("I prefer window seats", "Noted")
    first.session.end()
    first("update", fact_id=first.add("Zebulon keeps bees"), content="Zebulon keeps wasps")
    second.add("Likes figs")
    assert bench.client.flush()
    assert len(first.found("list")) == 3
    assert home.sql("SELECT * FROM facts", file=home.store) == []
    assert home.sql("SELECT * FROM entities", file=home.store) == []
    assert home.private_store.stat().st_mode & 0o077 == 0
    sql = "SELECT owner FROM facts WHERE content LIKE '%asthma'"
    [(digest,)] = home.sql(sql, file=home.private_store)
    traces = [b"asthma", b"window", b"ebulon", digest.encode()]
    assert all(trace in store_bytes(home) for trace in traces)
    assert b"example.com" not in store_bytes(home)

    forget(bench.client._runtime, user="ann@example.com")
    assert bench.client.flush()
    assert not any(trace in store_bytes(home) for trace in traces)
    assert second.found("list") == ["Likes figs"]


def test_with_isolation_off_new_facts_are_shared(make_bench, home):
    bench = make_bench(home.configure(isolate_users=False, tool_wait=30)).serve()
    User(bench.client.session("s", "u1")).add("Port is 81")
    assert User(bench.client.session("s", "u2")).found("list") == ["Port is 81"]
    assert not home.private_store.exists()


def test_many_users_need_no_more_files(home):
    adapter = HolographicAdapter(home.store, HolographicSettings(hrr_dim=16))
    origins = [Origin(session_id="s", user_id=f"u{n}", isolated=True) for n in range(60)]
    for origin in origins:
        entry = Mirror("add", "user", f"Login is {origin.user}")
        adapter.mirror(Job(key=origin.user, origin=origin, created_at=0, payload=entry, steps=None))
    listed = adapter.read_tool(ToolUse("fact_store", {"action": "list"}), origins[7])
    held = [file for file in psutil.Process().open_files() if "memory_store" in file.path]
    adapter.close()
    assert [fact["content"] for fact in listed["facts"]] == ["Login is u7"]
    assert len(held) <= 6
    assert sorted(home.path.glob("*.db")) == [home.store, home.private_store]
