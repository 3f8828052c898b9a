import asyncio
import io
import json
import time
from datetime import timedelta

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


def test_switch(client, bench):
    client.session("s").mirror("add", "user", "Has a cat")
    assert bench.drain()
    assert client.switch("holographic", replay=True, dry_run=True)["entries"] == 1
    assert client.status()["provider"] == "mem0"
    assert client.switch("holographic", replay=True)["former"] == "mem0"
    assert client.tools()[0]["name"] == "fact_store"
    assert bench.drain()
    assert bench.home.facts() == ["Has a cat"]


def test_forget(offline, home):
    for name, owner in (("a", "ann"), ("b", "bob"), ("c", "cy"), ("d", "di")):
        offline.session(name, owner).sync_turn(f"The code of {owner}", "ok")
    assert offline.forget(user="ann", dry_run=True)["turns"] == 1
    assert len(home.turns()) == 4
    for choice in ({"user": "ann"}, {"session": "b"}, {"match": "OF CY"}):
        assert offline.forget(**choice)["cancelled"] == 1
    assert home.turns() == [["The code of di", "ok"]]
    with pytest.raises(InvalidInput):
        offline.forget()


def test_prune(client, bench):
    bench.advance(-3 * 86400)
    bench.client.session("old").end([user("The cat is Miso"), assistant("ok")])
    assert bench.drain()
    bench.advance(time.time() - bench.now())
    client.session("new").sync_turn("Tea", "ok")
    assert client.prune("1w")["turns"] == 0
    assert client.prune(timedelta(days=2), dry_run=True)["turns"] == 1
    assert len(bench.home.turns()) == 2
    assert client.prune(2 * 86400)["turns"] == 1
    assert bench.home.turns() == [["Tea", "ok"]]


@pytest.mark.parametrize("file", [None, "", io.StringIO()])
def test_what_is_no_file_is_refused(offline, file):
    for call in (offline.import_history, offline.export_history):
        with pytest.raises(InvalidInput, match="binary mode"):
            call(file)


def test_one_users_export_has_nothing_of_another_and_imports(bench, make_home, tmp_path):
    client = bench.client
    for who, platform in (("ada", "slack"), ("bob", "slack"), ("ada", "irc"), (None, "cli")):
        for chat in ("shared", f"{who}-on-{platform}"):
            session = client.session(f"{chat}-{platform}", who, platform)
            session.sync_turn(f"I am {who} on {platform}", "Noted")
        session.mirror("add", "user", f"Is {who} on {platform}")
    client.session("gone", "bob").sync_turn("A secret", "Noted")
    client.forget(match="A secret")
    assert bench.drain()

    path = tmp_path / "ada.jsonl"
    assert client.export_history(path, "ada")["turns"] == 4
    report = client.export_history(path, user_id="slack:ada")
    assert (report["sessions"], report["turns"], report["entries"]) == (2, 2, 1)
    for word in ("bob", "irc", "None", "tombstone", '"session":"shared-slack"'):
        assert word not in path.read_text()
    assert client.export_history(tmp_path / "nobody.jsonl", "eve")["turns"] == 0

    other = make_home("other").configure(autostart=False).client()
    assert other.import_history(path)["turns"] == 2
    assert other.import_history(path)["turns"] == client.import_history(path)["turns"] == 0
    assert "ada on slack" in other.session("new", "ada").prefetch("Who is on slack?")
