import io
import json
import zipfile

import pytest

from support.server import LOSE_REPLY, LOSE_REQUEST, Reply, Server


class Storage(Server):
    """Another host, to which a file's content is redirected."""

    reply = Reply(200, b"From the bucket")

    def route(self, request):
        return self.reply


@pytest.fixture
def storage(retaindb):
    with Storage() as storage:
        retaindb.storage_url = storage.url
        yield storage


@pytest.fixture
def call(session):
    return lambda name, **arguments: session.call_tool(f"retaindb_{name}", arguments)


@pytest.fixture
def notes(tmp_path):
    path = tmp_path / "notes.md"
    path.write_text("The boiler is serviced in May")
    return path


def test_the_tools_are_those_of_hermes(bench):
    stock = pytest.importorskip("plugins.memory.retaindb", reason="needs hermes-agent 0.19.0")

    def shape(tool):
        fields = tool["parameters"]["properties"]
        kinds = {name: (field["type"], field.get("enum")) for name, field in fields.items()}
        return tool["name"], kinds, tool["parameters"]["required"]

    theirs = stock.RetainDBMemoryProvider().get_tool_schemas()
    assert list(map(shape, bench.client.tools())) == list(map(shape, theirs))


def test_remember_search_profile_forget(call, retaindb):
    call("remember", content="Likes figs")
    goal = call("remember", content="Wants to row", memory_type="GOAL", importance="0.9")
    assert [(m.type, m.importance) for m in retaindb.live()] == [("factual", 0.7), ("goal", 0.9)]
    assert call("profile")["count"] == 2
    [hit] = call("search", query="row", top_k=500)["results"]
    assert (hit["memory"]["id"], retaindb.requests[-1].body["top_k"]) == (goal["memory_id"], 20)
    assert call("forget", memory_id=goal["memory_id"])["success"]
    assert retaindb.texts() == ["Likes figs"]


def test_a_models_mistakes_hold_nothing(bench, call):
    mistakes = {
        "importance": call("remember", content="x", importance=7),
        "memory_type": call("remember", content="x", memory_type="rumour"),
        "No memory": call("forget", memory_id="../../files/f1"),
        "temporary": call("forget", memory_id="pending:m1:0"),
        "was not uploaded": call("upload_file", local_path="/nowhere/x"),
    }
    assert [word for word, answer in mistakes.items() if word not in answer["error"]] == []
    for tool in ("read_file", "ingest_file", "delete_file"):
        assert call(tool, file_id="f/9") == {"error": "No file has the id f/9."}
    assert bench.client.status()["healthy"]


def test_a_text_that_the_policy_refuses_comes_back_with_the_reason(call):
    assert "unresolved_pronouns" in call("remember", content="He rows")["error"]


def test_a_file_from_upload_to_delete(call, retaindb, notes):
    uploaded = call("upload_file", local_path=str(notes), scope="user", ingest=True)
    file = uploaded["file"]
    assert (file["path"], file["scope"], file["mime_type"]) == (
        "/notes.md",
        "USER",
        "text/markdown",
    )
    assert uploaded["ingest"]["memories_created"] == 1
    assert "serviced in May" in call("context", query="boiler")["context"]
    other = call("upload_file", local_path=str(notes), remote_path="/home/boiler.md")["file"]
    assert call("list_files", prefix="/home/")["files"] == [other]
    assert call("list_files", limit=1)["files"] == [other]
    assert call("list_files", limit=1000)["files"] == [other, file]
    read = call("read_file", file_id=file["id"])
    assert (read["content"], read["truncated"]) == (notes.read_text(), False)
    assert call("ingest_file", file_id=other["id"])["success"]
    assert call("delete_file", file_id=file["id"]) == {"success": True}
    assert list(retaindb.files) == [other["id"]]


@pytest.mark.parametrize("fault", [LOSE_REPLY, LOSE_REQUEST])
def test_an_upload_is_read_at_the_call_and_stored_once(bench, retaindb, notes, fault):
    def upload(text):
        notes.write_text(text)
        arguments = {"local_path": str(notes), "remote_path": text, "ingest": True}
        bench.client.session("s").call_tool("retaindb_upload_file", arguments)
        notes.unlink()
        assert bench.drain()

    upload("Old")
    retaindb.fail(fault, *[None] * (fault is LOSE_REQUEST), 503)
    upload("New")
    assert [content for _, content in retaindb.files.values()] == [b"Old", b"New"]
    assert retaindb.texts() == ["Old", "New"]


@pytest.mark.parametrize("path", ["/notes.md", "notes.md", "//a/../notes.md/"])
@pytest.mark.parametrize("fault", [LOSE_REPLY, LOSE_REQUEST])
def test_an_upload_takes_the_place_of_the_file_at_its_path(bench, retaindb, notes, fault, path):
    for text in ("Old", "New"):
        notes.write_text(text)
        retaindb.fail(fault)
        arguments = {"local_path": str(notes), "remote_path": path}
        bench.client.session("s").call_tool("retaindb_upload_file", arguments)
        assert bench.drain()
    assert [content for _, content in retaindb.files.values()] == [b"New"]


def test_a_file_that_the_server_cannot_read_is_the_tools_error(bench, call, retaindb, tmp_path):
    (tmp_path / "a.bin").write_bytes(b"\0\1")
    uploaded = call("upload_file", local_path=str(tmp_path / "a.bin"), ingest=True)
    assert "not supported" in uploaded["ingest"]["error"]
    assert "not supported" in call("ingest_file", file_id=uploaded["file"]["id"])["error"]
    assert bench.attempts() == ["delivered", "delivered"]


def test_retaindb_local_forgets_no_unknown_id(call, retaindb):
    retaindb.local = True
    assert call("forget", memory_id="m0") == {"error": "No memory has the id m0."}
    assert call("forget", memory_id=call("remember", content="Likes figs")["memory_id"])["success"]
    assert retaindb.texts() == []


def test_a_directory_goes_as_a_zip_and_credentials_do_not_go(bench, call, retaindb, tmp_path):
    assert "credentials" in call("upload_file", local_path=str(bench.home.path / ".env"))["error"]
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs" / "a.txt").write_text("A")
    file = call("upload_file", local_path=str(tmp_path / "docs"))["file"]
    [(_, content)] = retaindb.files.values()
    assert (file["name"], zipfile.ZipFile(io.BytesIO(content)).namelist()) == (
        "docs.zip",
        ["a.txt"],
    )
    assert call("read_file", file_id=file["id"])["content"] is None
    assert not retaindb.sent(f"/v1/files/{file['id']}/content")


@pytest.mark.parametrize(("encoding", "length"), [("utf-8-sig", 32_000), ("utf-8-sig", 80_000)])
def test_a_long_text_is_cut_between_characters(call, retaindb, encoding, length):
    retaindb.files["f1"] = {"name": "A.TXT", "mime_type": "x/y"}, ("🙂" * length).encode(encoding)
    read = call("read_file", file_id="f1")
    assert (read["content"], read["truncated"]) == ("🙂" * 32_000, length > 32_000)


@pytest.mark.parametrize(("encoding", "line"), [("utf-16", 1), ("cp1252", 2)])
def test_a_file_that_is_not_utf_8_is_the_tools_error(bench, call, retaindb, encoding, line):
    retaindb.files["f1"] = {"name": "a.txt", "mime_type": "x/y"}, "Menu\nCafé".encode(encoding)
    error = call("read_file", file_id="f1")["error"]
    assert f"a.txt, line {line}, is not UTF-8; save it as UTF-8" in error
    assert bench.client.status()["healthy"]


def test_another_host_gets_no_key(call, retaindb, storage, notes):
    file_id = call("upload_file", local_path=str(notes))["file"]["id"]
    within = Reply(307, headers={"Location": "content?again", "Set-Cookie": f"k={retaindb.key}"})
    retaindb.fail(within, when=lambda request: request.path.endswith("/content"))
    assert call("read_file", file_id=file_id)["content"] == "From the bucket"
    [fetched] = storage.requests
    assert (fetched.query, fetched.carries(retaindb.key)) == ({"signature": "s3cr3t"}, False)


def test_a_files_content_comes_through_the_homes_proxy(bench, call, retaindb, storage, notes):
    retaindb.storage_url = "http://bucket.invalid"
    bench.home.write(".env", f"{retaindb.env()}HTTP_PROXY={storage.url}\n")
    file_id = call("upload_file", local_path=str(notes))["file"]["id"]
    assert call("read_file", file_id=file_id)["content"] == "From the bucket"
    assert [request.headers["host"] for request in storage.requests] == ["bucket.invalid"]


def test_another_host_cannot_steer_a_request_that_has_the_key(call, retaindb, storage, notes):
    file_id = call("upload_file", local_path=str(notes))["file"]["id"]
    storage.reply = Reply(302, headers={"Location": f"{retaindb.url}/v1/files?limit=9"})
    assert "401" in call("read_file", file_id=file_id)["error"]


@pytest.mark.parametrize(
    "reply",
    [Reply(403), *(Reply(302, headers={"Location": to}) for to in ("/loop", "file:///x", "//["))],
)
def test_trouble_at_the_other_host_is_only_that_tools(bench, call, storage, notes, reply):
    file_id = call("upload_file", local_path=str(notes))["file"]["id"]
    storage.reply = reply
    answer = call("read_file", file_id=file_id)
    assert answer["error"].startswith("the file")
    assert "s3cr3t" not in json.dumps(answer)
    assert bench.client.status()["healthy"]


def test_a_server_without_files_or_a_forbidden_file_holds_nothing(bench, call, retaindb, notes):
    retaindb.lacks = {"upload", "list"}
    assert "no file store" in call("upload_file", local_path=str(notes))["error"]
    assert "no file store" in call("list_files")["error"]
    retaindb.fail(403, when=lambda request: request.path == "/v1/files/f1")
    assert "does not allow" in call("delete_file", file_id="f1")["error"]
    assert bench.client.status()["healthy"]
