"""Files that releases wrote, with the history that the scripts in `tests/data` describe."""

import gzip
import json
from pathlib import Path

import pytest

from memspool.history.export.records import VERSION
from memspool.ingest.writes import BY_NAME
from memspool.journal.db.migrate import REVISIONS
from support.chat import user
from support.transfer import exported, imported, lines
from support.waiting import until

DATA = Path(__file__).parents[1] / "data"
JOURNALS = sorted(set(DATA.glob("journal-*.db.gz")) - {DATA / "journal-0001.db.gz"})
EXPORTS = sorted(DATA.glob("export-*.jsonl"))
SPOOLS = sorted(DATA.glob("spool-*.jsonl"))


def test_the_present_formats_have_their_fixtures():
    assert DATA / f"journal-{REVISIONS[-1]}.db.gz" in JOURNALS
    assert DATA / f"export-{VERSION}.jsonl" in EXPORTS
    spooled = (DATA / f"spool-{REVISIONS[-1]}.jsonl").read_bytes().splitlines()
    assert {json.loads(line)["kind"] for line in spooled} == set(BY_NAME)


def check_whole(bench, mem0, *, has_imports):
    client = bench.client
    assert [client.status()[state] for state in ("delivered", "pending", "dead")] == [6, 2, 1]
    assert "Miso" in client.session("new", "u1").prefetch("What is the cat called?")
    assert "Мурка" in client.session("new", "u2").prefetch("кошка")
    if has_imports:
        assert "blue" in client.session("new").prefetch("the shed key")
        again = lines({"id": "copy", "messages": [user("The vault code is quince")]})
        assert imported(client, again)["forgotten"] == 1

    [(ref,)] = bench.home.sql(
        "SELECT ref FROM deliveries d JOIN events e ON e.id = d.event_id WHERE payload LIKE ?",
        "%Editor is nano%",
    )
    mem0.memories[ref] = {"id": ref, "memory": "Reworded", "user_id": "u1", "metadata": None}
    monday = client.session("monday", "u1")
    monday.mirror("replace", "user", "Editor is helix", "nano")
    monday.end([user("The cat is called Miso")])
    assert bench.drain()
    assert mem0.memories[ref]["memory"] == "Editor is helix"
    assert sorted(mem0.texts()) == ["Editor is helix", "Likes figs", "Мою кошку зовут Мурка"]


@pytest.mark.sqlite
@pytest.mark.parametrize("path", JOURNALS, ids=lambda path: path.name)
def test_a_journal_opens_whole_and_so_does_its_export(home, make_home, mem0, make_bench, path):
    home.journal.parent.mkdir()
    home.journal.write_bytes(gzip.decompress(path.read_bytes()))
    bench, other = (make_bench(each.use_mem0(mem0)) for each in (home, make_home("other")))
    imported(other.client, exported(bench.client))
    for each in (bench, other):
        mem0.memories.clear()
        check_whole(each, mem0, has_imports=path.name != "journal-0002.db.gz")


@pytest.mark.parametrize("path", EXPORTS, ids=lambda path: path.name)
def test_an_export_opens_whole(bench, mem0, path):
    assert imported(bench.client, path)["problems"] == []
    check_whole(bench, mem0, has_imports=True)


@pytest.mark.parametrize("path", SPOOLS, ids=lambda path: path.name)
def test_a_spool_is_forwarded_whole(home, mem0, make_bench, path):
    spool = home.path / "memspool" / "spool"
    spool.mkdir(parents=True)
    for number, line in enumerate(path.read_bytes().splitlines()):
        (spool / f"{number:020d}-{json.loads(line)['envelope']['id']}.json").write_bytes(line)

    bench = make_bench(home.use_mem0(mem0).configure(profile="default"))
    until(lambda: not spool.exists())
    assert not (home.path / "memspool" / "spool-refused").exists()
    assert bench.drain()
    assert sorted(mem0.texts("u1")) == [
        "Editor is helix",
        "Likes figs",
        "The cat is called Miso",
        "Мою собаку зовут Шарик",
    ]
    assert "Port is 81" in mem0.texts()
    assert "The vault code is quince" not in mem0.texts()

    writer, stranger, owner = (bench.client.session("new", who) for who in ("u1", "u2", None))
    assert "Miso" in writer.prefetch("What is the cat called?")
    assert "Miso" not in stranger.prefetch("What is the cat called?")
    assert "blue" in owner.prefetch("the shed key")
    assert "quince" not in owner.prefetch("the vault code")
