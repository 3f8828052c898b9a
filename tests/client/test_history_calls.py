import asyncio
import io
import json

import pytest

from memspool import AsyncClient, InvalidInput
from support.chat import assistant, user


@pytest.fixture
def client(bench):
    """The exported client, beside a bench that delivers to the fake Mem0."""
    return bench.home.client()


def test_import(client, bench, mem0, tmp_path):
    (path := tmp_path / "chat.json").write_text(
        json.dumps([user("The cat is Miso"), assistant("ok")])
    )
    assert client.import_history(path, dry_run=True)["turns"] == 1
    assert bench.home.kinds() == []
    assert client.import_history(str(path), index_only=True, user_id="ann")["queued"] == 0
    assert "Miso" in client.session("s", "ann").prefetch("cat")
    assert client.import_history(io.BytesIO(json.dumps([user("Tea"), assistant("ok")]).encode()))
    assert bench.drain()
    assert mem0.texts() == ["Tea"]


def test_an_export_has_the_writes_that_were_called_before_it(offline, home, make_home, tmp_path):
    async def move(other):
        async with AsyncClient(home.path) as old, AsyncClient(other.path) as new:
            write = old.session("s").sync_turn("The cat is Miso", "ok")
            assert (await old.export_history(tmp_path / "all.jsonl"))["turns"] == 1
            await write
            await new.import_history(tmp_path / "all.jsonl")

    asyncio.run(move(other := make_home("other").configure(autostart=False)))
    assert other.turns() == [["The cat is Miso", "ok"]]


@pytest.mark.parametrize("file", [None, "", io.StringIO()])
def test_what_is_no_file_is_refused(offline, file):
    for call in (offline.import_history, offline.export_history):
        with pytest.raises(InvalidInput, match="binary mode"):
            call(file)
