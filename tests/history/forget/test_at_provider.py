"""The erasure: a job like any other, behind the write that it undoes."""

import json
import subprocess

import pytest

from memspool.providers import Adapter
from memspool.providers.mem0 import Mem0
from support.chat import user
from support.command import run
from support.erasing import forget, on_disk, prune, say
from support.hindsight_fake import FakeHindsight, configure
from support.mem0_platform_fake import FakePlatform
from support.openapi import check_traffic
from support.openviking_fake import FakeViking
from support.server import LOSE_REPLY, Reply

SECRET = "The quokka is called Zanzibar"


def kept(home):
    sql = "SELECT result FROM deliveries WHERE retracts LIKE '%memspool.forget%' ORDER BY id"
    return [reason for (result,) in home.sql(sql) for reason in json.loads(result)["kept"]]


def call(bench, name, **arguments):
    assert bench.client.session("s").call_tool(name, arguments)["status"] == "queued"


def test_it_is_retried_through_an_outage_and_carries_no_text(bench, mem0, home):
    say(bench.client, SECRET, "Tea, no sugar")
    call(bench, "mem0_add", content=f"Truly: {SECRET}")
    assert bench.drain()
    with mem0.outage():
        [report] = forget(bench.client, match="zanzibar")["providers"]
        assert len(report["pending_jobs"]) == 2
        assert "no worker" in report["waiting_for"]
        assert not bench.drain(4)
        assert not on_disk(home, "zanzibar")
    mem0.fail(LOSE_REPLY)
    assert bench.drain()
    assert mem0.texts() == ["Tea, no sugar"]


@pytest.mark.parametrize("fault", [None, LOSE_REPLY])
def test_a_write_in_flight_is_deleted_once_it_has_landed(bench, mem0, home, fault):
    def forget_meanwhile(request):
        if request.is_add:
            assert forget(bench.client, session="s")["cancelled"] == 1
            assert not bench.due()  # the worker still has the stream
        return fault if request.is_add else None

    say(bench.client, SECRET)
    mem0.fault = forget_meanwhile
    bench.sweep()
    assert mem0.texts() == [SECRET]
    assert not on_disk(home, "zanzibar")
    bench.sweep()
    assert mem0.texts() == ([SECRET] if fault else [])  # in doubt, it waits for the write to settle
    assert bench.drain()
    assert (mem0.texts(), len(mem0.adds)) == ([], 1)


def test_a_long_write_stops_at_the_part_that_was_on_its_way(bench, mem0):
    say(bench.client, f"{SECRET}. " * 3000)
    mem0.fault = lambda r: (r.is_add and forget(bench.client, session="s") and None) or None
    assert bench.drain()
    assert (mem0.texts(), len(mem0.adds)) == ([], 1)


@pytest.mark.parametrize("faults", [(), (LOSE_REPLY,)], ids=["delivered", "in doubt"])
def test_the_rest_of_a_batch_is_there_once_afterwards(bench, mem0, faults):
    bench.home.configure(batch_turns=5)
    say(bench.client, SECRET, "First", f"Again {SECRET}", "Last")
    mem0.fail(*faults)
    bench.sweep()
    assert (len(mem0.adds), len(mem0.texts())) == (1, 4)
    forget(bench.client, match="zanzibar")
    assert bench.drain()
    assert mem0.texts() == ["First", "Last"]


def test_a_former_provider_deletes_too(bench, mem0, home):
    bench.client.session("s").mirror("add", "user", SECRET)
    assert bench.drain()
    home.configure(provider="holographic")
    bench.client.session("s").mirror("add", "memory", f"Still: {SECRET}")
    assert bench.drain()
    report = forget(bench.client, session="s")
    assert [each["provider"] for each in report["providers"]] == ["holographic", "mem0"]
    assert bench.drain()
    assert mem0.texts() == home.facts() == []


def test_an_adapter_from_before_the_hook_counts_as_unable(bench, mem0, monkeypatch):
    monkeypatch.delattr(Mem0, "cannot_forget")
    say(bench.client, SECRET)
    assert bench.drain()
    [report] = forget(bench.client, match="zanzibar")["providers"]
    assert report["not_deleted"] == [{"reason": "its adapter has no way to delete", "writes": 1}]
    assert bench.client.status()["pending"] == 0
    assert "forget" not in Adapter.__abstractmethods__


def test_an_unsent_removal_by_a_tool_still_takes_effect(bench, mem0):
    call(bench, "mem0_delete", memory_id=mem0.plant("From long ago"))
    forget(bench.client, session="s")
    assert bench.drain()
    assert mem0.texts() == []


def test_mem0s_platform_is_left_to_finish_first(make_bench, home):
    with FakePlatform() as cloud:
        home.write("mem0.json", json.dumps(cloud.settings()))
        bench = make_bench(home.configure(provider="mem0", settle_seconds=0))
        cloud.polls = 3
        say(bench.client, SECRET)
        bench.sweep()
        forget(bench.client, session="s")
        assert bench.drain()
        assert any(request.method == "DELETE" for request in cloud.requests)
        assert cloud.texts() == []


def test_holographic_keeps_what_others_have_said_too(make_bench, home):
    bench = make_bench(home.configure(holographic={"auto_extract": True}))
    say(bench.client, "I prefer Zanzibar Island in May", "I prefer tea", "I prefer trains")
    say(bench.client, "I prefer tea", session="other")
    for name in ("s", "other"):
        bench.client.session(name).end()
    call(bench, "fact_store", action="add", content=SECRET)
    assert bench.drain()
    assert len(home.facts()) == 4

    forget(bench.client, match="zanzibar")
    assert bench.drain()
    assert sorted(home.facts()) == ["I prefer tea", "I prefer trains"]
    store = subprocess.check_output(["/bin/cat", *home.path.glob("memory_store.db*")])
    assert b"zanzibar" not in store.lower()

    forget(bench.client, session="s")
    assert bench.drain()
    assert (home.facts(), kept(home)) == (["I prefer tea"], [])


def test_hindsight_loses_documents_records_and_hermess_own_copy(make_bench, home):
    with FakeHindsight() as fake:
        configure(home.path, mode="local_external", api_url=fake.url)
        bench = make_bench(home.configure(provider="hindsight", settle_seconds=0))
        say(bench.client, "Tea, no sugar", session="other")
        say(bench.client, f"{SECRET}. " * 5000)
        bench.client.session("s").mirror("add", "user", SECRET)
        call(bench, "hindsight_retain", content=SECRET)
        assert bench.drain()
        fake.banks["hermes"]["s"] = {"content": "[]", "tags": ["session:s"]}
        fake.polls = 3
        say(bench.client, f"Still queued: {SECRET}")
        bench.sweep()
        forget(bench.client, session="s")
        assert bench.drain()
        assert (fake.texts(), len(fake.items()), len(fake.operations)) == (["Tea, no sugar"], 1, 1)
        check_traffic("hindsight", fake)


@pytest.mark.parametrize("pruned", [False, True])
def test_a_session_that_was_only_indexed_goes_at_the_provider_that_had_it(make_bench, home, pruned):
    with FakeHindsight() as fake:
        configure(home.path, mode="local_external", api_url=fake.url)
        bench = make_bench(home.configure(provider="hindsight"))
        fake.banks["hermes"] = {"s": {"content": "[]", "tags": ["session:s"]}}
        home.write("chat.json", json.dumps({"session_id": "s", "messages": [user(SECRET)]}))
        home.client().import_history(home.path / "chat.json", index_only=True)
        home.configure(provider="holographic")
        if pruned:
            assert prune(bench.client)["turns"] == 1
        forget(bench.client, session="s")
        assert bench.drain()
        assert fake.items() == []


def test_openviking_deletes_a_whole_session_and_says_that_it_cannot_a_turn(make_bench, home):
    with FakeViking() as viking:
        home.write(".env", f"OPENVIKING_ENDPOINT={viking.url}\n")
        bench = make_bench(home.configure(provider="openviking"))
        for name, text in (("s", SECRET), ("other", "Tea, no sugar")):
            say(bench.client, text, "More", session=name)
            bench.client.session(name).end()
        bench.client.session("s").mirror("add", "user", SECRET)
        call(bench, "viking_remember", content=SECRET)
        call(bench, "viking_add_resource", url="https://example.org/zanzibar")
        assert bench.drain()

        forget(bench.client, match="zanzibar")
        assert bench.drain()
        assert not on_disk(home, "zanzibar")
        assert viking.memories().count(SECRET) == 1
        assert not [uri for uri in viking.files if "/resources/" in uri]
        assert kept(home) == [
            "it cannot delete a part of a session; `forget --session` deletes a whole one"
        ]

        forget(bench.client, session="s")
        assert bench.drain()
        assert (viking.memories(), list(viking.live)) == (["Tea, no sugar", "More"], ["other"])
        check_traffic("openviking", viking)


def test_a_deletion_that_failed_is_not_called_done_and_a_second_run_names_it(bench, mem0, home):
    say(bench.client, SECRET)
    assert bench.drain()
    mem0.fault = lambda request: Reply(422, {"detail": "no"})
    bench.serve()
    first = run(home, "forget", "--session", "s", "--yes").stdout
    assert "mem0: not deleted, 1 write" in first
    assert "mem0: deleted" not in first
    assert "earlier forget" not in first

    second = run(home, "forget", "--session", "s", "--yes").stdout
    assert "an earlier forget has 1 dead job" in second
    mem0.fault = lambda request: None
    run(home, *second.partition("run `memspool ")[2].partition("`")[0].split())
    assert bench.client.flush(30)
    assert mem0.texts() == []
    assert "earlier forget" not in run(home, "forget", "--session", "s", "--yes").stdout
