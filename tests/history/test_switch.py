import json
import sys

import pytest
import yaml

from memspool import InvalidInput, SettingsError
from memspool.history.export import export_history
from memspool.history.forget import forget
from memspool.history.importing.files import import_history
from memspool.history.prune import prune
from memspool.history.switch import replay as switch_replay
from memspool.history.switch import switch_provider
from memspool.journal.records import job_actions, undo
from support.chat import assistant, user
from support.hindsight_fake import FakeHindsight, configure
from support.terminal import Terminal

AMOUNTS = ("sessions", "turns", "entries", "facts")


@pytest.fixture
def hindsight(make_bench):
    with FakeHindsight() as fake:
        yield fake


@pytest.fixture
def bench(make_bench, home, mem0, hindsight):
    """Holographic is active, and two more are set up."""
    configure(home.path, api_url=hindsight.url)
    return make_bench(home.use_mem0(mem0).configure(provider="holographic"))


@pytest.fixture
def session(bench):
    return bench.client.session("s")


def switch(bench, provider, **options):
    return switch_provider(bench.client._runtime, provider, **options)


def replay(bench, provider):
    report = switch(bench, provider, replay=True)
    assert bench.drain(rounds=200)
    assert bench.client.status()["dead"] == 0
    return tuple(report[name] for name in AMOUNTS)


def sent(bench, provider):
    """The session and the kind of each job, in order."""
    rows = bench.home.sql(
        "SELECT s.provider, e.origin, e.kind FROM deliveries d JOIN events e ON e.id = d.event_id "
        "JOIN streams s ON s.id = d.stream_id ORDER BY d.id"
    )
    return [f"{json.loads(o)['session_id']} {kind}" for to, o, kind in rows if to == provider]


def call(bench, session, tool, **arguments):
    job = session.call_tool(tool, arguments)["job"]
    assert bench.drain()
    return json.loads(bench.home.sql(f"SELECT result FROM deliveries WHERE id = {job}")[0][0])


def import_turn(bench, text, **options):
    said = [user(text, timestamp="2020-02-03T10:00:00Z"), assistant("Noted")]
    bench.home.write("old.json", json.dumps({"id": "old", "messages": said}))
    import_history(bench.client._runtime, bench.home.path / "old.json", **options)


def test_pending_work_and_its_end_stay_with_the_former_provider(bench, session, mem0, hindsight):
    switch(bench, "mem0")
    mem0.key = "another"
    session.sync_turn("Before", "Noted")
    report = switch(bench, " Hindsight")
    assert (report["former"], report["provider"], report["turns"]) == ("mem0", "hindsight", 0)
    assert "Still meant for mem0: 2 pending" in report["notes"][0]
    session.sync_turn("After", "Noted")
    assert not bench.drain(rounds=4)
    status = bench.client.status()
    assert (status["provider"], status["pending"], status["healthy"]) == ("hindsight", 2, False)
    assert "mem0, which is no longer the provider" in json.dumps(status["problems"])
    mem0.key = None
    assert bench.drain()
    assert (mem0.texts(), hindsight.texts()) == (["Before"], ["After"])
    assert sent(bench, "mem0") == ["s sync_turn", "s session_end"]


def test_a_replay_has_each_session_in_order_with_its_users_its_times_and_an_end(bench, hindsight):
    client = bench.client
    client.session("chat", "ann").sync_turn("One", "Noted")
    client.session("open").sync_turn("Four", "Noted")
    client.session("chat", "bob").sync_turn("Two", "Noted")
    client.session("chat", "ann").sync_turn("Three", "Noted")
    client.session("chat", "ann").end()
    client.session("open").sync_turn("Undone", "Noted")
    client._runtime.catch_up()
    with bench.context.database.write() as tx:
        undo.take_back(tx, "default", undo.latest(tx, "default", ["open"])[0], "last")
    client.session("open").sync_turn("Forgotten", "Noted")
    forget(client._runtime, match="forgotten")
    import_turn(bench, "Zero", index_only=True)

    preview = switch(bench, "hindsight", replay=True, dry_run=True)
    assert (preview["turns"], client.status()["provider"]) == (5, "holographic")
    assert sent(bench, "hindsight") == []
    assert replay(bench, "hindsight") == (3, 5, 0, 0)
    assert hindsight.texts() == ["Zero", "One", "Two", "Three", "Four"]
    users = [item["metadata"].get("user_id") for item in hindsight.items()]
    assert users == [None, "ann", "bob", "ann", None]
    assert hindsight.items()[0]["timestamp"].startswith("2020-02-03T10:00")
    assert sent(bench, "hindsight") == [
        *("old sync_turn", "old session_end"),
        *["chat sync_turn"] * 3,
        *["chat session_end"] * 2,
        *("open sync_turn", "open session_end"),
    ]
    assert replay(bench, "hindsight") == (0, 0, 0, 0)
    assert len(sent(bench, "hindsight")) == 9


def test_switching_back_sends_only_what_is_lacking(bench, session, mem0, hindsight):
    switch(bench, "mem0")
    import_turn(bench, "Stock Hermes sent this", index_only=True)
    session.sync_turn("One", "Noted")
    for entry in ("Editor is nano", "Likes figs", "Lives in Lyon"):
        session.mirror("add", "user", entry)
    assert bench.drain()
    assert replay(bench, "hindsight") == (2, 2, 3, 0)

    session.sync_turn("Two", "Noted")
    session.mirror("replace", "user", "Editor is vi", "nano")
    session.mirror("replace", "user", "Editor is helix", "is vi")
    session.mirror("remove", "user", old_text="figs")
    session.mirror("add", "memory", "Came and went")
    session.mirror("remove", "memory", old_text="went")
    assert replay(bench, "mem0") == (1, 1, 2, 0)
    assert sorted(mem0.texts()) == ["Editor is helix", "Lives in Lyon", "One", "Two"]
    assert replay(bench, "hindsight") == replay(bench, "mem0") == (0, 0, 0, 0)


def test_an_entry_arrives_as_it_stands_and_a_live_change_follows_it(bench, session, mem0):
    session.mirror("add", "user", "Editor is nano")
    session.mirror("replace", "user", "Editor is vi", "nano")
    switch(bench, "mem0", replay=True)
    session.mirror("replace", "user", "Editor is helix", "is vi")
    assert bench.drain()
    assert mem0.texts() == ["Editor is helix"]
    assert not any(request.carries("nano") for request in mem0.requests)


def test_facts_follow_the_user_there_and_back(bench, session, home, mem0, hindsight):
    def store(action, **arguments):
        return call(bench, session, "fact_store", action=action, **arguments)

    kept, changed, removed, _ = (
        store("add", content=text)["fact_id"] for text in ("Tea", "Port 81", "Old", "Tea")
    )
    store("update", fact_id=changed, content="Port 82")
    store("update", fact_id=999, content="No such fact")
    store("remove", fact_id=removed)
    call(bench, session, "fact_feedback", action="helpful", fact_id=kept)
    session.call_tool("fact_store", {"action": "add", "content": "Still pending"})
    assert replay(bench, "mem0") == (0, 0, 0, 3)
    assert mem0.texts() == ["Tea", "Port 82", "Still pending"]
    assert replay(bench, "mem0") == (0, 0, 0, 0)

    tea, port, _ = mem0.memories
    call(bench, session, "mem0_delete", memory_id=tea)
    call(bench, session, "mem0_update", memory_id=port, text="Port 83")
    call(bench, session, "mem0_add", content="Coffee")
    assert replay(bench, "holographic") == (0, 0, 0, 3)
    assert home.facts() == ["Still pending", "Port 83", "Coffee"]
    assert replay(bench, "mem0") == (0, 0, 0, 0)


@pytest.mark.parametrize("updated_first", [False, True])
def test_a_replayed_fact_is_followed_across_a_prune(bench, session, mem0, updated_first):
    def store(action, **arguments):
        switch(bench, "holographic")
        return call(bench, session, "fact_store", action=action, **arguments)

    def pruned():
        bench.advance(100)
        return prune(bench.client._runtime, 50)["events"]

    fact = store("add", content="Port 81")["fact_id"]
    if updated_first:
        store("update", fact_id=fact, content="Port 82")
    replay(bench, "mem0")
    store("add", content="Never replayed")
    assert pruned() == 1

    store("update", fact_id=fact, content="Port 83")
    replay(bench, "mem0")
    assert mem0.texts() == ["Port 83"]
    store("remove", fact_id=fact)
    pruned()
    replay(bench, "mem0")
    assert mem0.texts() == []
    pruned()
    assert bench.home.kinds() == []


def test_a_fact_removed_elsewhere_leaves_the_provider_whose_tool_wrote_it(
    bench, session, mem0, hindsight
):
    switch(bench, "hindsight")
    call(bench, session, "hindsight_retain", content="Likes figs")
    replay(bench, "mem0")
    call(bench, session, "mem0_delete", memory_id=next(iter(mem0.memories)))
    assert replay(bench, "hindsight") == (0, 0, 0, 1)
    assert hindsight.texts() == []


def test_a_forgotten_fact_leaves_both_and_is_not_replayed(bench, session, home, mem0):
    call(bench, session, "fact_store", action="add", content="The code is 4711")
    replay(bench, "mem0")
    forget(bench.client._runtime, match="4711")
    assert replay(bench, "hindsight") == replay(bench, "mem0") == (0, 0, 0, 0)
    assert (home.facts(), mem0.texts()) == ([], [])


def test_a_replayed_end_reads_the_turns_that_were_replayed(bench, session, home):
    switch(bench, "mem0")
    session.sync_turn("I prefer tabs", "Noted")
    home.configure(provider="mem0", holographic={"auto_extract": True})
    assert replay(bench, "holographic") == (1, 1, 0, 0)
    assert home.facts() == ["I prefer tabs"]


def test_an_interrupted_replay_goes_on_and_doubles_nothing(bench, session, mem0, monkeypatch):
    said = [f"Turn {n}" for n in range(5)]
    for text in said:
        session.sync_turn(text, "Noted")
    monkeypatch.setattr(switch_replay, "EVENTS_PER_COMMIT", 2)

    def interrupt(_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("memspool.history.pacing.time", type("Clock", (), {"sleep": interrupt}))
        for _ in range(2):
            with pytest.raises(KeyboardInterrupt):
                switch(bench, "mem0", replay=True)
            assert bench.drain()
    assert replay(bench, "mem0") == (1, 1, 0, 0)
    assert mem0.texts() == said
    assert sent(bench, "mem0") == ["s sync_turn"] * 5 + ["s session_end"]


def test_a_replay_holds_up_no_live_turn_and_is_no_problem_in_itself(bench, session, mem0):
    import_turn(bench, "Ancient", index_only=True)
    session.sync_turn("Earlier", "Noted")
    switch(bench, "mem0", replay=True)
    session.sync_turn("Live", "Noted")
    while live := [stream for stream in bench.due() if not stream.background]:
        bench.run(live[0])
    assert mem0.texts() == ["Live"]
    bench.advance(600)
    status = bench.serve(deliveries=False).client.status()
    assert (status["pending"], status["problems"]) == (4, [])
    assert status["oldest_pending_seconds"] < 3600


def test_a_dead_letter_is_not_replayed_and_its_retry_ends_at_its_own_provider(bench, session, mem0):
    session.sync_turn("Refused", "Noted")
    mem0.fail(422)
    switch(bench, "mem0", replay=True)
    assert bench.drain()
    assert switch(bench, "mem0", replay=True)["turns"] == 0
    [(dead,)] = bench.home.sql("SELECT id FROM deliveries WHERE state = 'dead'")
    with bench.context.database.write() as tx:
        job_actions.retry(tx, "default", dead)
    bench.advance(61)
    assert bench.drain()
    assert mem0.texts() == ["Refused"]
    assert [sent(bench, to).count("s session_end") for to in ("holographic", "mem0")] == [1, 2]


def test_an_export_carries_what_each_provider_has(bench, session, make_bench, make_home, mem0):
    import_turn(bench, "Indexed", index_only=True)
    call(bench, session, "fact_store", action="add", content="Tea")
    replay(bench, "mem0")
    export_history(bench.client._runtime, bench.home.path / "all.jsonl")
    other = make_bench(make_home("other").use_mem0(mem0))
    import_history(other.client._runtime, bench.home.path / "all.jsonl")
    assert replay(other, "holographic") == replay(other, "mem0") == (0, 0, 0, 0)


def test_a_provider_with_capture_off_is_sent_nothing(bench, session, home, hindsight):
    session.sync_turn("Private", "Noted")
    session.mirror("add", "user", "Likes figs")
    configure(home.path, api_url=hindsight.url, auto_retain="false")
    report = switch(bench, "hindsight", replay=True)
    assert "capture is turned off" in report["notes"][-1]
    assert bench.drain()
    assert (bench.client.status()["provider"], hindsight.requests) == ("hindsight", [])


@pytest.mark.parametrize(
    ("provider", "variable", "error", "said"),
    [
        ("mem1", "", SettingsError, "no provider 'mem1'"),
        ("none", "", InvalidInput, "nowhere to replay"),
        ("mem0", "holographic", SettingsError, "MEMSPOOL_PROVIDER in the environment"),
    ],
)
def test_a_refusal_changes_nothing(bench, home, monkeypatch, provider, variable, error, said):
    monkeypatch.setenv("MEMSPOOL_PROVIDER", variable)
    before = (home.path / "config.yaml").read_bytes()
    with pytest.raises(error, match=said):
        switch(bench, provider, replay=True)
    assert (home.path / "config.yaml").read_bytes() == before


def test_the_variable_in_dotenv_is_changed_too(bench, home):
    home.write(".env", "\ufeffOTHER=1\r\nexport memspool_provider='Holographic'\r\n")
    assert "Restart running agents" in switch(bench, "mem0")["notes"][0]
    assert bench.client.status()["provider"] == "mem0"
    assert (home.path / ".env").read_text("utf-8-sig") == "OTHER=1\nMEMSPOOL_PROVIDER=mem0\n"


@pytest.mark.parametrize(("hermes", "said"), [("memspool", "Restart it"), ("honcho", "install")])
def test_hermess_own_choice_is_left_alone(bench, home, hermes, said):
    config = yaml.safe_load((home.path / "config.yaml").read_text())
    config["memory"]["provider"] = hermes
    home.write("config.yaml", yaml.safe_dump(config))
    assert said in switch(bench, "mem0")["notes"][0]
    assert yaml.safe_load((home.path / "config.yaml").read_text())["memory"]["provider"] == hermes


def test_the_command_asks_on_a_terminal_and_leaves_a_broken_provider(bench, session, home, mem0):
    session.sync_turn("Hello", "Hi")
    home.configure(holographic={"default_trust": "much"})
    command = [sys.executable, "-m", "memspool", "switch", "mem0", "--replay", "--home", home.path]
    with Terminal(list(map(str, command))) as terminal:
        terminal.wait_for("[y/N]")
        terminal.type("n", "nothing was changed")
    assert "mem0 lacks 1 turn in 1 session" in terminal.screen
    report = json.loads(home.run("switch", "mem0", "--replay", "--json").stdout)
    assert (report["former"], report["turns"]) == ("holographic", 1)
    bench.sweep()
    assert mem0.texts() == ["Hello"]


@pytest.mark.sqlite  # a fleet's keys are with its workers
def test_a_provider_that_is_not_set_up_is_refused(bench):
    with pytest.raises(SettingsError, match="memspool setup openviking"):
        switch(bench, "openviking")
    assert bench.client.status()["provider"] == "holographic"


@pytest.mark.parametrize("updated_at", ["holographic", "mem0"])
def test_forgetting_an_update_does_not_bring_back_what_it_replaced(
    bench, session, home, mem0, updated_at
):
    call(bench, session, "fact_store", action="add", content="Tea, no sugar")
    fact = call(bench, session, "fact_store", action="add", content="The code is 1234")["fact_id"]
    if updated_at == "mem0":
        replay(bench, "mem0")
        [copy] = (id for id, memory in mem0.memories.items() if "1234" in memory["memory"])
        call(bench, session, "mem0_update", memory_id=copy, text="The code is 4711")
    else:
        call(bench, session, "fact_store", action="update", fact_id=fact, content="It is 4711")
    forget(bench.client._runtime, match="4711")
    replay(bench, "mem0")
    replay(bench, "holographic")
    assert home.facts() == mem0.texts() == ["Tea, no sugar"]
