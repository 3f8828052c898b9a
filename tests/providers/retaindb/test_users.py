"""Keeping users apart, where the contract's case does not reach."""

import json

import pytest

from memspool.history.forget import forget
from support.server import LOSE_REPLY


@pytest.fixture
def caller(bench):
    """Gives a user's tools. All users have the same session id."""
    client = bench.serve().client

    def caller(user):
        call_tool = client.session("s", user).call_tool
        return lambda name, **arguments: call_tool(f"retaindb_{name}", arguments)

    return caller


@pytest.fixture
def upload(tmp_path):
    def upload(call, text, **more):
        (tmp_path / "notes.md").write_text(text)
        return call("upload_file", local_path=str(tmp_path / "notes.md"), **more)

    return upload


@pytest.mark.parametrize("isolate", [True, False])
def test_no_cache_and_no_scope_of_the_server_shows_anothers_memory(bench, retaindb, isolate):
    bench.home.configure(isolate_users=isolate)
    retaindb.shares_searches = True
    first, second = (bench.serve().client.session("s", user) for user in ("u1", "u2"))
    for text in ("My plan is rowing", "We decided the plan is rowing", "Today the plan is rowing"):
        first.sync_turn(text, "Noted")
    assert bench.client.flush()
    for session, shown in ((first, 3), (second, 0)):
        assert session.prefetch("plan").count("rowing") == shown
        assert session.call_tool("retaindb_search", {"query": "plan"})["count"] == shown
        context = session.call_tool("retaindb_context", {"query": "plan"})
        assert ("rowing" in json.dumps(context)) == bool(shown)


def test_users_with_one_session_id_have_a_session_each_at_the_server(bench, retaindb):
    for user in (None, "u1", "u2", "u1"):
        bench.client.session("s", user).sync_turn("Hello", "Hi")
        assert bench.drain()
    owner, first, second, again = (turn["session_id"] for turn in retaindb.turns)
    assert (owner, again, len({owner, first, second})) == ("s", first, 3)


def test_ids_that_the_server_could_not_tell_apart_get_names_of_their_own(caller, retaindb):
    users = [None, "default", ".", "..", "Default", "u 1", "slack:group:C1:alex"]
    for number, user in enumerate(users):
        caller(user)("remember", content=f"Drawer {number}00")
    names = [memory.user_id for memory in retaindb.live()]
    assert names[4:] == users[4:]
    assert {".", ".."}.isdisjoint(names)  # a URL's path cannot hold them
    for number, user in enumerate(users):
        [memory] = caller(user)("profile")["memories"]
        assert memory["content"] == f"Drawer {number}00"
    assert caller(names[1])("profile")["memories"] == []


@pytest.mark.parametrize("local", [False, True])
def test_anothers_memory_id_is_unknown_even_to_a_later_forget(bench, caller, retaindb, local):
    retaindb.local = local
    memory_id = caller("u1")("remember", content="Likes figs")["memory_id"]
    for user in ("u2", None):
        answer = caller(user)("forget", memory_id=memory_id)
        assert answer == {"error": f"No memory has the id {memory_id}."}
    forget(bench.client._runtime, user="u2")
    assert bench.client.flush()
    assert retaindb.texts() == ["Likes figs"]


@pytest.mark.parametrize("local", [False, True])
def test_a_forget_whose_reply_was_lost_still_knows_the_owner(bench, retaindb, local):
    retaindb.local = local
    session = bench.client.session("s", "u1")
    session.call_tool("retaindb_remember", {"content": "Likes figs"})
    assert bench.drain()
    retaindb.fail(LOSE_REPLY)
    session.call_tool("retaindb_forget", {"memory_id": retaindb.live()[0].id})
    assert bench.drain()
    assert (retaindb.texts(), retaindb.memories[0].superseded) == ([], True)


@pytest.mark.parametrize("other", ["u2", None])
def test_a_named_users_file_is_private(bench, caller, upload, retaindb, other):
    own, theirs = caller("u1"), caller(other)
    file = upload(own, "The locker code is 4471", scope="ORG", ingest=True)["file"]
    assert file["scope"] == "USER"
    for prefix in (None, "/notes", file["path"], "/memspool"):
        assert theirs("list_files", prefix=prefix) == {"files": []}
        assert own("list_files", prefix=prefix) == {"files": [file]}
    for tool in ("read_file", "ingest_file", "delete_file"):
        assert theirs(tool, file_id=file["id"]) == {"error": f"No file has the id {file['id']}."}
    assert "4471" not in json.dumps(theirs("context", query="locker"))
    assert "4471" not in bench.client.session("s", other).prefetch("locker")
    for path in ("/notes.md", file["path"], f"/{file['path']}", f"/..{file['path']}"):
        upload(theirs, "Overwritten", remote_path=path)
    forget(bench.client._runtime, user="u2")
    assert own("read_file", file_id=file["id"])["content"] == "The locker code is 4471"
    assert "4471" in bench.client.session("later", "u1").prefetch("locker")
    assert bench.client.status()["healthy"]
    forget(bench.client._runtime, user="u1")
    assert "4471" not in json.dumps([own("context", query="locker"), retaindb.texts()])
    assert file["id"] not in retaindb.files


def test_shared_files_stay_shared(caller, upload, retaindb):
    file = upload(caller(None), "The boiler is serviced in May")["file"]
    call = caller("u1")
    own = upload(call, "Mine")["file"]
    assert call("list_files", prefix="/notes") == {"files": [own, file]}
    assert "May" in call("read_file", file_id=file["id"])["content"]
    assert call("ingest_file", file_id=file["id"])["success"]
    assert "May" in caller("u2")("context", query="boiler")["context"]
    assert call("delete_file", file_id=file["id"])["success"]
    assert list(retaindb.files) == [own["id"]]


def test_without_isolation_files_go_where_hermes_puts_them(bench, caller, upload):
    bench.home.configure(isolate_users=False)
    file = upload(caller("u1"), "Notes")["file"]
    assert (file["path"], file["scope"]) == ("/notes.md", "PROJECT")
    assert caller("u2")("list_files") == {"files": [file]}


def test_others_files_do_not_crowd_out_a_listing(caller, upload, retaindb):
    hidden = upload(caller("u1"), "Mine")["file"]
    for n in range(300):
        retaindb.files[f"h{n}"] = hidden | {"id": f"h{n}", "path": f"{hidden['path']}{n}"}, b""
    shared = upload(caller(None), "Ours")["file"]
    assert caller("u2")("list_files", limit=5) == {"files": [shared]}


def test_recall_does_not_fail_with_the_file_store(bench, caller, retaindb, caplog):
    caller("u1")("remember", content="Likes figs")
    retaindb.fault = lambda request: 500 if request.path == "/v1/files" else None
    assert "Likes figs" in bench.client.session("s", "u1").prefetch("figs")
    assert "without RetainDB's private passages" in caplog.text


def test_recall_asks_for_private_passages_only_if_there_are_private_files(bench, retaindb):
    session = bench.serve().client.session("s", "u1")
    for number in range(3):
        session.prefetch(f"Question {number}")
    assert (len(retaindb.sent("/v1/context/query")), len(retaindb.sent("/v1/files"))) == (3, 1)
