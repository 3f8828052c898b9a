"""The cloud may say less than the open-source server does, or say it in another form."""

import pytest

from support.server import Reply


@pytest.fixture(autouse=True)
def _terse(retaindb, monkeypatch):
    route = retaindb.route

    def terse(request):
        reply = route(request)
        match reply.body:
            case {"write_outcome": outcome, "memory_id": memory_id}:
                return Reply(reply.status, {"write_outcome": outcome, "memory_id": memory_id})
            case {"files": files}:
                return Reply(200, {"items": files})
            case {"job": job}:
                return Reply(200, job)
        silent = request.method == "DELETE" or request.path.endswith("/ingest")
        return Reply(reply.status) if silent else reply

    monkeypatch.setattr(retaindb, "route", terse)


def test_like_entries_are_added_replaced_and_removed(bench, retaindb):
    session = bench.client.session("s")
    session.mirror("add", "memory", "Port is 81")
    session.mirror("add", "memory", "Port is 90")
    session.mirror("replace", "memory", "Port is 82", "81")
    session.mirror("remove", "memory", old_text="90")
    session.mirror("add", "memory", "Port is 90")
    assert bench.drain()
    assert retaindb.texts() == ["Port is 82", "Port is 90"]


def test_a_queued_turn_is_seen_through(bench, retaindb):
    retaindb.lacks, retaindb.sync_restricted = {"learn"}, True
    bench.client.session("s").sync_turn("Hello", "Hi")
    assert bench.drain()
    assert retaindb.texts() == ["Hello"]


def test_a_file_is_stored_ingested_listed_and_deleted(session, retaindb, tmp_path):
    (tmp_path / "a.txt").write_text("Quince jam")
    upload = {"local_path": str(tmp_path / "a.txt"), "ingest": True}
    file = session.call_tool("retaindb_upload_file", upload)["file"]
    assert session.call_tool("retaindb_list_files", {}) == {"files": [file]}
    assert session.call_tool("retaindb_delete_file", {"file_id": file["id"]}) == {"success": True}
    assert (retaindb.texts(), retaindb.files) == (["Quince jam"], {})
