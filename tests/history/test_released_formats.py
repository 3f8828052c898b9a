"""Files that releases wrote, with the history that `tests/data/make_fixtures.py` describes."""

import gzip
from pathlib import Path

import pytest

from memspool.history.export.records import VERSION
from memspool.journal.migrate import REVISIONS
from support.chat import user
from support.transfer import exported, imported, lines

DATA = Path(__file__).parents[1] / "data"
JOURNALS = sorted(set(DATA.glob("journal-*.db.gz")) - {DATA / "journal-0001.db.gz"})
EXPORTS = sorted(DATA.glob("export-*.jsonl"))


def test_the_present_formats_have_their_fixtures():
    assert DATA / f"journal-{REVISIONS[-1]}.db.gz" in JOURNALS
    assert DATA / f"export-{VERSION}.jsonl" in EXPORTS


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
