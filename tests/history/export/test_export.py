import stat

import pytest

from memspool import InvalidInput, MemspoolError
from memspool.events import Origin, ToolUse
from memspool.history.export import export_history
from memspool.ingest.spool import Envelope
from memspool.ingest.writes import ToolWrite
from memspool.journal.queue.streams import StreamPolicy
from support.chat import exchanges
from support.command import run
from support.erasing import prune, say
from support.server import Reply
from support.transfer import exported, imported, lines, records, said


@pytest.fixture
def target(make_bench, make_home, mem0):
    """An empty home that uses the same provider."""
    return make_bench(make_home("target").use_mem0(mem0))


@pytest.fixture
def past(bench, mem0):
    """Delivered, dead, pending and merely indexed history, and a session that is still open."""
    mem0.fault = lambda request: Reply(422, {"detail": "no"}) if "bad" in request.text else None
    session = bench.client.session("monday", "u1", title="Pets")
    session.sync_turn("The cat is called Miso", "Nice", key="k1", author="u-one")
    session.sync_turn("A bad turn", "Sorry")
    session.mirror("add", "user", "Editor is nano")
    session.mirror("add", "memory", "Port is 81")
    session.mirror("replace", "memory", "Port is 82", "81")
    session.end()
    assert bench.drain()
    mem0.fault = lambda request: None
    imported(bench.client, lines({"id": "old", "messages": exchanges([0])}), index_only=True)
    for number in (1, 2):
        bench.client.session("tuesday").sync_turn(f"question {number}", "answer")
    return bench


def test_an_empty_home_gets_the_same_history_and_goes_on_with_it(past, target, mem0):
    data = exported(past.client)
    expected = imported(target.client, data, dry_run=True)
    assert target.home.kinds() == []
    assert imported(target.client, data) == expected
    assert [expected[name] for name in ("sessions", "turns", "entries", "queued")] == [3, 5, 2, 2]
    assert records(exported(target.client)) == records(data)
    assert imported(target.client, data)["known"] == 7
    assert records(exported(target.client)) == records(data)

    session = target.client.session("monday", "u1")
    context = session.prefetch("the cat and the port")
    assert ("Miso" in context, "82" in context, "81" in context) == (True, True, False)
    session.sync_turn("The cat is called Miso", "Nice", key="k1")
    [nano] = [id for id, memory in mem0.memories.items() if "nano" in memory["memory"]]
    mem0.memories[nano]["memory"] = "Reworded by the provider"
    session.mirror("replace", "user", "Editor is helix", "nano")
    target.advance(86400)
    assert target.drain()
    assert mem0.memories[nano]["memory"] == "Editor is helix"
    assert sorted(mem0.texts("u1")) == ["Editor is helix", "Port is 82", "The cat is called Miso"]
    assert mem0.texts("hermes-user") == ["question 1", "question 2"]
    assert target.client.status()["dead"] == 1
    imported(target.client, data)
    assert target.home.kinds().count("session_end") == 3
    assert target.client.status()["pending"] == 0


def test_a_write_whose_reply_was_lost_is_not_repeated_by_the_new_home(bench, target, mem0):
    bench.client.session("s").sync_turn("The shed key is blue", "Noted")
    assert bench.drain()
    bench.home.sql("UPDATE deliveries SET state = 'pending', in_flight = TRUE")
    imported(target.client, exported(bench.client))
    assert target.drain()
    assert mem0.texts() == ["The shed key is blue"]


def test_a_turn_that_awaits_the_index_is_recalled_after_an_import(home, target, monkeypatch):
    client = home.configure(autostart=False).client()
    client.session("s").sync_turn("The locker is blue", "Noted")
    with monkeypatch.context() as patch:
        patch.setattr("memspool.ingest.inbox._TURNS_INDEXED_PER_COMMIT", 1)  # so one is a backlog
        data = exported(client)
    assert home.raw_sql("SELECT 1 FROM unindexed")
    imported(target.client, data)
    assert "blue" in target.client.session("new").prefetch("What colour is the locker?")


def test_a_later_export_adds_what_has_happened_since(past, target, mem0):
    imported(target.client, exported(past.client))
    past.client.session("monday", "u1").mirror("remove", "user", old_text="nano")
    past.client.session("tuesday").sync_turn("question 3", "answer")
    assert past.drain()
    assert imported(target.client, exported(past.client))["turns"] == 1
    assert target.client.status()["pending"] == 0
    assert "nano" not in target.client.session("new", "u1").prefetch("editor")
    assert target.home.sql("SELECT text FROM entries") == [("Port is 82",)]


@pytest.mark.parametrize("export_first", [False, True])
def test_a_transcript_and_an_export_of_the_same_turns_are_one_history(
    bench, target, mem0, tmp_path, export_first
):
    for number in range(3):
        bench.client.session("s").sync_turn(f"question {number}", f"answer {number}")
    bench.client.session("s").mirror("add", "user", "Likes figs")
    assert bench.drain()
    (tmp_path / "USER.md").write_text("Likes figs")
    copies = [lines({"id": "s", "messages": exchanges(range(3))}), tmp_path / "USER.md"]
    sources = [*copies, exported(bench.client)]
    for source in sources[::-1] if export_first else sources:
        imported(target.client, source, index_only=True)
    assert [imported(target.client, source)["queued"] for source in sources] == [0, 0, 0]
    target.client.session("s").end(exchanges(range(3)))
    assert said(target.home) == said(bench.home)
    assert target.home.kinds().count("mirror_write") == 1


def test_a_damaged_export_gives_what_it_has_and_the_whole_one_the_rest(past, target):
    data = exported(past.client)
    whole = data.splitlines()
    number = next(n for n, line in enumerate(whole) if b'"question 1"' in line)
    damaged = [
        *whole[:number],
        whole[number].replace(b'"role"', b'"rule"'),
        *whole[number + 1 : -1],
    ]
    problems = imported(target.client, b"\n".join(damaged))["problems"]
    assert [each["place"] for each in problems] == [f"line {number + 1}", "at its end"]
    assert "question" not in problems[0]["cause"]
    assert len(target.home.turns()) == 4
    assert imported(target.client, data)["turns"] == 1
    assert target.client.status()["pending"] == 2


def test_a_newer_format_is_refused(past, target):
    data = exported(past.client).replace(b'"version": 2', b'"version": 3', 1)
    with pytest.raises(InvalidInput, match=r"version 3.*upgrade Memspool"):
        imported(target.client, data)
    assert target.home.kinds() == []


def test_a_file_is_private_and_whole_or_as_it_was(past, tmp_path, monkeypatch):
    client, folder = past.home.client(), tmp_path / "out"
    folder.mkdir()
    path = folder / "history.jsonl"
    path.write_text("before")

    def full(_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patched:
        patched.setattr("os.fsync", full)
        with pytest.raises(MemspoolError, match="No space left"):
            client.export_history(path)
    assert (list(folder.iterdir()), path.read_text()) == ([path], "before")
    counts = client.export_history(path)
    assert counts == {"sessions": 3, "turns": 5, "entries": 2, "pending": 2, "dead": 1}
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_an_open_session_whose_turns_were_pruned_still_gets_its_end(bench, target):
    say(bench.client, "Hello")
    assert bench.drain()
    assert prune(bench.client)["turns"] == 1
    imported(target.client, exported(bench.client))
    target.advance(86400)
    assert target.drain()
    assert target.home.kinds() == ["session_end"]


def test_an_export_clears_away_a_killed_ones_draft_and_spares_a_running_ones(offline, tmp_path):
    say(offline, "Hello")
    (folder := tmp_path / "out").mkdir()
    path = folder / "[a].jsonl"
    left = {}

    def meanwhile(what, count):
        if not left:
            left.update(dict.fromkeys(folder.iterdir(), b"Hello"))
            offline.export_history(path)

    export_history(offline._runtime, path, progress=meanwhile)
    [(draft, text)] = left.items()
    draft.write_bytes(text)
    offline.export_history(path)
    assert list(folder.iterdir()) == [path]


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("config.yaml", "settings"),
        (".env", "settings"),
        ("mem0.json", "no export"),
        ("state.db-wal", "named as a database"),
        ("memspool/history.jsonl", "own files"),
        ("history.jsonl.gz", "gzip"),
    ],
)
def test_an_export_goes_nowhere_that_it_would_harm_or_mislead(offline, home, name, said):
    home.write("mem0.json", "{}")
    before = (home.path / "config.yaml").read_text()
    assert said in run(home, "export", str(home.path / name), code=1).stderr
    assert (home.path / "config.yaml").read_text() == before
    for _ in range(2):
        run(home, "export", str(home.path / "history.jsonl"))


def test_an_export_has_what_waits_in_the_spool(offline):
    use = ToolUse("fact_store", {"action": "add", "content": "The shed key is blue"})
    envelope = Envelope("1", "default", "holographic", StreamPolicy(), 1741944600)
    offline._runtime.spool.add(envelope, ToolWrite(Origin(session_id="s"), use, "", None, False))
    assert b"shed key" in exported(offline)
