"""Named users are private peers, in each of the server's authentication modes."""

import json

import pytest

from memspool.events import Forget, Sent
from memspool.journal.records import job_actions
from memspool.providers import Job, Origin
from support.erasing import forget
from support.openapi import check_traffic
from support.openviking_fake import MEMORIES, MISFILED

HOME = "viking://user/default"
PAGE = "https://docs.example/guide.html"


@pytest.fixture(params=["dev", "api_key", "trusted"])
def bench(request, connect, viking):
    if request.param == "dev":
        return connect()
    viking.keys, viking.trusted = {"the-key": "default"}, request.param == "trusted"
    return connect(api_key="the-key")


def tools_of(bench, user):
    session = bench.client.session("s", user)
    return lambda name, **arguments: session.call_tool(f"viking_{name}", arguments)


def found(call, query, **arguments):
    return [hit["abstract"] for hit in call("search", query=query, **arguments)["results"]]


def test_no_tool_shows_or_changes_another_users_files(bench, viking, tmp_path):
    (tmp_path / "note.md").write_text("Secret upload")
    ann = bench.client.session("s", "ann")
    ann.sync_turn("Secret turn", "Noted")
    ann.end()
    ann.call_tool("viking_remember", {"content": "Secret fact"})
    upload = {"url": str(tmp_path / "note.md"), "reason": "Secret reason", "wait": True}
    ann.call_tool("viking_add_resource", upload)
    assert bench.drain()
    assert sorted(viking.memories()) == ["Secret fact", "Secret turn"]
    viking.files[f"{HOME}/sessions/__openviking_resource_reason__/messages.jsonl"] = "Secret name"
    before = dict(viking.files)
    assert len(found(tools_of(bench.serve(), "ann"), "secret")) == 3

    directories = {uri.rsplit("/", n)[0] for uri in before for n in (1, 3)}
    [fact] = (uri for uri, text in before.items() if text == "Secret fact")
    for user in ("Ann", None):
        call = tools_of(bench, user)
        answers = [call("read", uri=uri, level="full") for uri in (*before, *directories)]
        listings = [call("browse", action="tree"), call("browse", action="list", path=HOME)]
        for scope in (None, HOME, f"{HOME}/peers", fact.rpartition("/")[0]):
            assert found(call, "secret", scope=scope) == []
        assert "Secret" not in json.dumps([answers, listings])
        assert "private" not in json.dumps(listings)
        assert bench.client.session("s", user).prefetch("Any secret?") == ""

        unknown = f"{MEMORIES}/unknown.md"
        missing = call("read", uri=unknown)["error"].replace(unknown, fact)
        assert call("read", uri=fact) == call("forget", uri=fact) == {"error": missing}
        assert "error" in call("add_resource", url=PAGE, to=fact)
    assert viking.files == before
    assert bench.client.status()["dead"] == 0
    check_traffic("openviking", viking)


def test_a_user_reads_and_changes_shared_memories_beside_their_own(bench, viking):
    shared = f"{MEMORIES}/preferences/a.md"
    viking.files[shared] = "Office tea"
    call = tools_of(bench.serve(), "ann")
    [own] = call("remember", content="Black tea")["uris"]
    for scope in (None, "viking://~", f"{HOME}/peers", MEMORIES, f"{MEMORIES}/preferences"):
        assert found(call, "black tea", scope=scope) == ["Black tea", "Office tea"]
    assert found(call, "black tea", scope="viking://~/memories") == ["Black tea"]
    listed = call("browse", action="list", path=f"{MEMORIES}/preferences")["entries"]
    assert [entry["uri"] for entry in listed] == [own, shared]
    peers = call("browse", action="list", path="viking://~/peers")["entries"]
    assert [entry["name"] for entry in peers] == [own.split("/")[5], "hermes"]
    for uri, text in ((own, "Black tea"), (shared, "Office tea")):
        assert call("read", uri=uri)["content"] == text
        assert call("forget", uri=uri)["status"] == "deleted"
    assert viking.files == {}


def test_a_users_resource_is_private_wherever_the_model_puts_it(bench, viking):
    call = tools_of(bench, "ann")
    call("add_resource", url=PAGE)
    call("add_resource", url=PAGE, parent="viking://resources/docs")
    call("add_resource", url=PAGE, to="viking://~/resources/g")
    call("add_resource", url=PAGE, to=f"{HOME}/peers/other/resources/g")
    assert bench.drain()
    [private] = {body["to"].partition("/resources/")[0] for body in viking.resources}
    assert private.startswith(f"{HOME}/peers/memspool-private-")
    names = [body["to"].partition("/resources/")[2].partition("-")[0] for body in viking.resources]
    assert names == ["guide", "docs/guide", "g"]
    assert "Access denied" in bench.home.sql("SELECT result FROM deliveries ORDER BY id")[-1][0]


def test_forgetting_one_user_leaves_the_others_session_of_that_name(bench, viking):
    for user in ("ann", "bob", None):
        session = bench.client.session("s", user)
        session.sync_turn(f"Said by {user}", "Noted")
        session.end()
        session.call_tool("viking_add_resource", {"url": PAGE, "wait": True})
    assert bench.drain()
    forget(bench.client, user="ann")
    assert bench.drain()
    assert sorted(viking.memories()) == ["Said by None", "Said by bob"]
    assert (len(viking.live), sum(uri.endswith("item.md") for uri in viking.files)) == (2, 2)


def test_a_redone_extraction_stays_private(connect, viking):
    bench = connect()
    viking.extraction = "failed"
    session = bench.client.session("s", "ann")
    session.sync_turn("I row", "Nice")
    session.end()
    assert bench.drain()
    viking.extraction = "completed"
    [(job,)] = bench.home.sql("SELECT id FROM deliveries WHERE state = 'dead'")
    with bench.context.database.write() as tx:
        job_actions.retry(tx, bench.context.name, job)
    assert bench.drain()
    [uri] = (uri for uri in viking.files if "/memories/" in uri)
    assert uri.startswith(f"{HOME}/peers/memspool-private-")


def test_a_server_that_ignores_the_policy_is_not_asked_to_commit(connect, viking):
    bench = connect()
    viking.keeps_policies = False
    session = bench.client.session("s", "ann")
    session.sync_turn("I row", "Nice")
    session.end()
    assert bench.drain()
    assert "upgrade the server" in bench.client.status()["last_error"]
    assert viking.sent_to("/commit") == []


def test_private_hits_do_not_crowd_out_the_owners_on_a_server_without_keys(connect, viking):
    bench = connect().serve()
    viking.files |= {f"{MEMORIES}/a.md": "Office tea", f"{MISFILED}/b.md": "Old green leaves"}
    tools_of(bench, "ann")("remember", content="Black tea")
    assert found(tools_of(bench, None), "black tea", limit=1) == ["Office tea"]
    assert found(tools_of(bench, "ann"), "green") == ["Old green leaves"]


def test_the_owner_cannot_name_a_private_session(connect, viking):
    bench = connect()
    bench.client.session("s", "ann").sync_turn("Mine", "Noted")
    assert bench.drain()
    [private] = viking.messages
    bench.client.session(private).sync_turn("Not hers", "Noted")
    assert bench.drain()
    assert (viking.said(private), len(viking.messages)) == (["Mine", "Noted"], 2)
    assert private.startswith("memspool-private-")


def test_forgetting_an_attempt_to_delete_anothers_memory_does_not_delete_it(connect, viking):
    bench = connect().serve()
    [uri] = tools_of(bench, "ann")("remember", content="Black tea")["uris"]
    attempt = Sent(call="write_tool", key="k", tool="viking_forget", ref=uri, in_doubt=True)
    origin = Origin(session_id="s", user_id="bob", isolated=True)
    job = Job(key="f", origin=origin, created_at=0, payload=Forget((attempt,)), steps={})
    with bench.context.adapter("openviking") as adapter:
        adapter.forget(job)
    assert viking.memories() == ["Black tea"]


@pytest.mark.parametrize("kind", [None, "group", "dm"])
def test_a_shared_session_goes_only_with_an_isolated_users_direct_chat(connect, viking, kind):
    viking.live["s"], viking.messages["s"] = [], []
    origin = Origin(
        session_id="s", user_id="ann", isolated=True, labels=kind and {"chat_type": kind}
    )
    job = Job(key="f", origin=origin, created_at=0, payload=Forget((), True), steps={})
    with connect().context.adapter("openviking") as adapter:
        adapter.forget(job)
    assert list(viking.live) == ([] if kind == "dm" else ["s"])


def test_only_a_server_without_keys_is_declared_unable_to_keep_users_apart(bench, viking):
    reason = bench.context.provider("openviking").cannot_isolate
    assert reason is None if viking.keys else "root_api_key" in reason
