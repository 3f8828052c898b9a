import pytest

from memspool.history.forget import forget


@pytest.fixture
def stored(bench, retaindb, tmp_path):
    """Session s has made each kind of write, and session t has a turn."""
    (tmp_path / "a.txt").write_text("Quince jam")
    session = bench.client.session("s")
    session.sync_turn("Quince pie", "Noted")
    bench.client.session("t").sync_turn("Plum pie", "Noted")
    session.mirror("add", "user", "Likes quince")
    session.call_tool("retaindb_remember", {"content": "Quince tree"})
    session.call_tool("retaindb_upload_file", {"local_path": str(tmp_path / "a.txt")})
    assert bench.drain()
    assert (len(retaindb.texts()), len(retaindb.files)) == (4, 1)
    return bench.serve().client


def reasons(report):
    [provider] = report["providers"]
    assert provider["pending_jobs"] == []
    return " ".join(each["reason"] for each in provider["not_deleted"])


def test_a_session_takes_its_memories_and_files_along(stored, retaindb):
    assert "keeps a session's messages" in reasons(forget(stored._runtime, session="s"))
    assert (retaindb.texts(), retaindb.files) == (["Plum pie"], {})


def test_a_text_takes_what_has_an_id_and_says_what_stays(stored, retaindb):
    assert "which memories came of them" in reasons(forget(stored._runtime, match="quince"))
    assert sorted(retaindb.texts()) == ["Plum pie", "Quince pie"]


def test_the_report_says_that_the_server_keeps_what_it_has_deleted(stored):
    assert "until its cleanup" in reasons(forget(stored._runtime, match="Quince tree"))


@pytest.mark.parametrize("at_upload", [True, False])
def test_the_memories_that_came_of_a_file_are_deleted(bench, retaindb, tmp_path, at_upload):
    (tmp_path / "a.txt").write_text("Quince jam")
    call = bench.serve().client.session("s").call_tool
    upload = {"local_path": str(tmp_path / "a.txt"), "ingest": at_upload}
    file = call("retaindb_upload_file", upload)["file"]
    if not at_upload:
        call("retaindb_ingest_file", {"file_id": file["id"]})
    assert retaindb.texts() == ["Quince jam"]
    assert "keeps the passages" in reasons(forget(bench.client._runtime, session="s"))
    assert (retaindb.texts(), retaindb.files) == ([], {})


def test_a_server_that_cannot_list_a_session_is_named(stored, retaindb):
    retaindb.lacks = {"graph"}
    assert "does not list" in reasons(forget(stored._runtime, session="s"))
    assert sorted(retaindb.texts()) == ["Plum pie", "Quince pie"]
