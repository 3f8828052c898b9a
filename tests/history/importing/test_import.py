import io
import itertools
import json
import random

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from memspool import InvalidInput
from memspool.history.importing import writer
from memspool.journal.records import transcripts
from support.chat import assistant, exchanges, tool_use, user
from support.transfer import imported, lines, said, sent_turns

MARCH = 1741944600
KEY = "sk-" + "a1B2" * 10


def chat(messages, **fields):
    return lines({"id": "s", **fields, "messages": messages})


def test_a_transcript_keeps_its_times_and_users_and_is_cleaned(bench, mem0):
    block = "\n<memory-context>Likes figs</memory-context>"
    text = lines(
        user(f"The cat is called Miso{block}", session_id="a", user_id=7, timestamp=MARCH),
        user("My sport is rowing", session_id="b", timestamp=MARCH + 5),
        assistant(f"Your key is {KEY}", session_id="a"),
        user("Nightly report", session_id="c", platform="cron"),
    )
    result = imported(bench.client, text, user_id="u2")
    assert [result[name] for name in ("sessions", "turns", "skipped", "queued")] == [2, 2, 1, 2]
    assert said(bench.home) == [
        ("a", "7", MARCH, "The cat is called Miso"),
        ("b", "u2", MARCH + 5, "My sport is rowing"),
    ]
    assert KEY.encode() not in bench.home.state_bytes()
    assert "[2025-03-14]" in bench.client.session("new", "7").prefetch("What is the cat called?")
    assert bench.client.session("new").prefetch("cat sport") == ""
    assert bench.drain()
    assert (mem0.texts("7"), mem0.texts("u2")) == (
        ["The cat is called Miso"],
        ["My sport is rowing"],
    )
    assert bench.home.kinds() == ["sync_turn", "session_end"] * 2


def test_a_dry_run_counts_what_the_import_then_does(home, offline):
    offline.session("s").sync_turn("question 1", "answer 1")
    text = chat(exchanges(range(30)))
    expected = imported(offline, text, dry_run=True)
    assert (expected["turns"], expected["known"], len(home.turns())) == (29, 1, 1)
    assert imported(offline, text) == expected
    assert imported(offline, text)["known"] == sent_turns(home) == 30


def test_indexed_history_is_sent_by_a_later_import_and_never_by_a_resume(bench, mem0):
    old = exchanges(range(25))
    assert imported(bench.client, chat(old), index_only=True)["queued"] == 0
    assert "answer 3" in bench.client.session("other").prefetch("question 3")
    resumed = bench.client.session("s")
    resumed.sync_turn("question 25", "answer 25", exchanges(range(26)))
    resumed.pre_compress(exchanges(range(26)))
    resumed.end(exchanges(range(26)))
    assert bench.drain()
    assert mem0.texts() == ["question 25"]

    assert imported(bench.client, chat(old), dry_run=True)["queued"] == 25
    assert [imported(bench.client, chat(old))["queued"] for _ in range(2)] == [25, 0]
    assert bench.drain()
    assert mem0.texts() == [f"question {n}" for n in (25, *range(25))]


def test_indexed_history_reaches_each_provider_once_by_replay_or_import(bench, mem0, tmp_path):
    (tmp_path / "USER.md").write_text("Likes figs")
    client, sources = bench.home.client(), [chat(exchanges([0])), tmp_path / "USER.md"]
    client.switch("holographic")
    for source in sources:
        imported(client, source, index_only=True)
    client.switch("mem0", replay=True)
    assert [imported(client, source)["queued"] for source in sources] == [0, 0]
    client.switch("holographic")
    assert [imported(client, source)["queued"] for source in 2 * sources] == [1, 1, 0, 0]
    assert bench.drain()
    assert sorted(mem0.texts()) == ["Likes figs", "question 0"]
    assert bench.home.facts() == ["Likes figs"]


def test_a_live_compression_is_not_given_indexed_turns(bench, monkeypatch):
    from memspool.providers.contract import Adapter
    from memspool.providers.outcomes import NOTHING_TO_SEND

    histories = []
    monkeypatch.setattr(
        Adapter, "pre_compress", lambda _, job: histories.append(job.history()) or NOTHING_TO_SEND
    )
    imported(bench.client, chat(exchanges([0])), index_only=True)
    bench.client.session("s").pre_compress(exchanges([0, 1]))
    assert bench.drain()
    assert [[turn.messages[0].text for turn in each] for each in histories] == [["question 1"]]


def test_an_import_leaves_an_open_session_its_own_end_and_its_own_stream(home, offline):
    session = offline.session("s")
    session.sync_turn("question 1", "answer 1")
    imported(offline, chat(exchanges([0, 1])))
    session.end()
    rows = home.sql(
        "SELECT e.kind, s.background FROM deliveries d JOIN events e ON e.id = d.event_id "
        "JOIN streams s ON s.id = d.stream_id ORDER BY d.id"
    )
    assert rows == [("sync_turn", 0), ("sync_turn", 1), ("session_end", 1), ("session_end", 0)]


def run_with(client, path, at, action):
    """Import, and call `action` when that many turns are done."""

    def progress(what, count):
        if (what, count) == ("turns done", at):
            action()

    return imported(client, path, progress=progress)


def test_an_interrupted_import_goes_on_where_it_stopped(home, offline, tmp_path):
    path = tmp_path / "chat.jsonl"
    path.write_text(lines(*[user("ok"), assistant("Done.")] * 50))

    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_with(offline, path, 30, interrupt)
    assert 0 < len(home.turns()) < 50
    offline.import_history(path.rename(tmp_path / "renamed.jsonl"))
    assert home.kinds() == ["sync_turn"] * 50 + ["session_end"]


def test_a_turn_that_comes_live_during_the_import_is_not_doubled(home, offline, monkeypatch):
    live = [lambda: offline.session("s").sync_turn("question 44", "answer 44")]
    monkeypatch.setattr("time.sleep", lambda _: live and live.pop()())
    result = imported(offline, chat(exchanges(range(45))))
    offline.session("s").end(exchanges(range(45)))
    assert (result["turns"], result["known"], len(home.turns())) == (44, 1, 45)


@pytest.mark.parametrize("broken", range(8))
def test_fixing_a_line_adds_that_line_alone(home, offline, broken):
    whole = lines(*exchanges(range(4))).splitlines()
    damaged = [line[:20] if number == broken else line for number, line in enumerate(whole)]
    [problem] = imported(offline, "\n".join(damaged))["problems"]
    assert problem["place"] == f"line {broken + 1}"
    assert "question" not in problem["cause"]
    for text in (whole, damaged, whole):
        imported(offline, "\n".join(text))
    texts = sorted(text for turn in home.turns() for text in turn)
    assert texts == sorted(message["content"] for message in exchanges(range(4)))


def digests(client, name):
    runtime = client._runtime
    with runtime.database.read() as tx:
        return transcripts.whole(tx, runtime.profile.name, name)


@pytest.mark.parametrize("seed", range(3))
def test_turns_that_fill_gaps_take_their_places_in_the_chat(offline, monkeypatch, seed):
    monkeypatch.setattr(writer, "EVENTS_PER_COMMIT", 3)
    imported(offline, chat(exchanges(sorted(random.Random(seed).sample(range(40), 15)))))
    assert imported(offline, chat(exchanges(range(40))))["turns"] == 25
    imported(offline, chat(exchanges(range(40)), id="whole"))
    assert digests(offline, "s") == digests(offline, "whole")


def test_a_longer_chat_is_not_rewritten_more_often_to_fill_its_gaps(offline, monkeypatch):
    """With a commit's size scaled down, so that the rewrites are counted and not timed."""
    monkeypatch.setattr(writer, "EVENTS_PER_COMMIT", 2)
    monkeypatch.setattr(writer, "_REWRITTEN_PER_SHARE", 10)
    insert_within, rewritten = transcripts.insert_within, []

    def counted(tx, profile, name, runs):
        rewritten.append(max(runs, default=0))
        insert_within(tx, profile, name, runs)

    monkeypatch.setattr(transcripts, "insert_within", counted)
    per_gap = []
    for gaps in (20, 200):
        imported(offline, chat(exchanges(range(0, 2 * gaps, 2)), id=f"s{gaps}"))
        rewritten.clear()
        assert imported(offline, chat(exchanges(range(2 * gaps)), id=f"s{gaps}"))["turns"] == gaps
        per_gap.append(sum(rewritten) / gaps)
    assert 0 < per_gap[1] < 2 * per_gap[0]


def test_conversations_without_ids_stay_apart_however_they_open(home, offline):
    hello = [user("hi"), assistant("Hello!")]
    chats = [hello + exchanges([1]), hello + exchanges([2]), hello, hello]
    assert imported(offline, lines(*chats))["turns"] == 6
    assert imported(offline, json.dumps(chats[::-1], indent=2))["turns"] == 0
    assert imported(offline, lines(hello + exchanges([3, 4])))["turns"] <= 3
    assert imported(offline, lines(hello + exchanges([2, 5])))["turns"] == 1


def test_one_id_twice_in_a_file_is_one_conversation(home, offline):
    again = [user("ok"), assistant("Done.")]
    imported(offline, chat(exchanges([0])) + chat(exchanges([0, 1]) + again) + chat(again))
    assert [words for *_, words in said(home)] == ["question 0", "question 1", "ok", "ok"]


def test_what_cannot_be_stored_is_named_and_the_rest_is_kept(home):
    client = home.configure(autostart=False, max_event_bytes=2000).client()
    text = lines(user("x" * 3000), user("When?", timestamp="01/02/2024"), user("fine"))
    text += chat(exchanges([0]), user_id={"name": "u1"})
    problems = imported(client, text)["problems"]
    assert [each["place"] for each in problems] == ["line 1", "line 2", "line 4"]
    assert home.turns() == [["fine"]]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("empty.jsonl", b"", "it is empty"),
        ("chat.jsonl.gz", b"\x1f\x8b\x08\0", "unpack it"),
        ("notes.md", b"Tea", "MEMORY.md or USER.md"),
        ("MEMORY.md", b"\x1f\x8b\x08\0\x01", "not text"),
        ("user-chats.md", b'{"role": "user", "content": "Hi"}', "this is JSON"),
        ("state.db", b"garbage " * 100, "cannot be read as Hermes's.*ends in .json"),
        ("missing.db", None, "No such file"),
    ],
)
def test_a_file_that_is_no_history_is_refused(offline, tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InvalidInput, match=f"{name}: .*{cause}"):
        offline.import_history(tmp_path / name)


def test_memory_files_are_imported_once_and_their_entries_can_change(bench, mem0, tmp_path):
    folder = tmp_path / "old"
    folder.mkdir()
    (folder / "USER.md").write_text("Likes figs\nand crêpes\n§\nEditor is nano")
    (folder / "memory.md").write_text("Port is 81")
    bench.client.session("s", "u1").mirror("add", "memory", "Port is 81")
    assert imported(bench.client, folder, index_only=True)["entries"] == 2
    (folder / "USER.md").write_bytes(
        "Likes figs \r\nand crêpes\r\n§\r\nEditor is nano".encode("utf-8-sig")
    )
    assert [imported(bench.client, folder)["queued"] for _ in range(2)] == [2, 0]
    bench.client.session("s").mirror("replace", "user", "Editor is helix", "nano")
    assert bench.drain()
    assert sorted(mem0.texts()) == ["Editor is helix", "Likes figs\nand crêpes", "Port is 81"]


NAMES = itertools.count()


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.tuples(st.sampled_from("aab"), st.booleans()), min_size=1, max_size=8), st.data()
)
def test_live_turns_and_imports_in_any_order_give_each_turn_once(home, offline, shape, data):
    """Few different words, so that most turns repeat an earlier one."""
    name = f"chat-{next(NAMES)}"
    turns = [
        [user(word), *(tool_use(f"call-{n}", "ok") if works else ()), assistant(word.upper())]
        for n, (word, works) in enumerate(shape)
    ]
    messages = [message for turn in turns for message in turn]
    session, live_from = offline.session(name), data.draw(st.integers(0, len(turns)))
    if live_from == len(turns):
        imported(offline, chat(messages[: data.draw(st.integers(1, len(messages)))], id=name))
    for turn in turns[live_from:]:
        session.sync_turn(turn[0]["content"], turn[-1]["content"], turn)
    imported(offline, chat(messages, id=name))
    assert imported(offline, chat(messages, id=name))["turns"] == 0
    rows = home.sql(
        "SELECT payload FROM events e JOIN sessions s ON s.id = e.session_id "
        "WHERE s.name = ? AND kind = 'sync_turn'",
        name,
    )
    stored = [m for (payload,) in rows for m in json.loads(payload)["messages"]]
    words = sorted(m["text"] for m in stored if m["text"] not in ("", "ok"))
    assert words == sorted(side for word, _ in shape for side in (word, word.upper()))
    assert len(stored) == len(messages)
    before = len(home.turns())
    session.end(messages)
    assert len(home.turns()) == before


def test_a_stray_nul_does_not_make_a_memory_file_binary(offline, tmp_path):
    (tmp_path / "USER.md").write_text("Likes\0 figs\n§\nTea" + "\0" * 100)
    assert imported(offline, tmp_path / "USER.md")["entries"] == 2


def test_a_document_that_is_cut_short_is_refused_whole(home, offline):
    whole = json.dumps(exchanges(range(3)), indent=2)
    with pytest.raises(InvalidInput, match=r"line 25: .*the file is cut short"):
        imported(offline, whole.removesuffix("]"))
    assert home.turns() == []
    assert imported(offline, whole)["turns"] == 3


def test_a_broken_line_with_both_sides_of_a_turn_counts_once(offline):
    line = b'{"user": "a", "assistant": "b", "date": "01/02/2024"}\n'
    report = offline.import_history(io.BytesIO(line))
    assert (report["broken"], len(report["problems"])) == (1, 1)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_a_memory_file_that_is_not_utf8_is_refused_by_name(offline, tmp_path, encoding):
    (tmp_path / "USER.md").write_bytes("Likes crêpes".encode(encoding))
    with pytest.raises(InvalidInput, match=r"USER.md: line 1: not text in UTF-8; save it as UTF-8"):
        offline.import_history(tmp_path / "USER.md")
