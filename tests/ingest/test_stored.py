"""What reaches the journal, and what does not."""

import base64
import json
import random

import pytest

from memspool import EventTooLarge, InvalidInput
from support.chat import assistant, exchanges, tool_use, user

KEY = "f3A9" * 10
PNG = b"\x89PNG\r\n\x1a\n" + bytes(100_001)
IMAGE = base64.b64encode(random.Random(0).randbytes(1_500_000)).decode()


def test_an_injected_block_is_dropped(home, offline):
    block = "<memory-context>\nLikes figs\n</memory-context>"
    messages = [user("Book a table", api_content=f"Book a table\n{block}", _db_persisted=True)]
    offline.session("s").sync_turn(f"Book a table\n\n{block}", "Done", messages)
    offline.session("s").end([*messages, assistant("Done")])
    assert home.turns() == [["Book a table", "Done"]]
    assert b"figs" not in home.state_bytes()
    assert b"_db_persisted" not in home.state_bytes()


def test_ordinary_text_is_stored_as_it_came(home, offline):
    text = "  What does <memory-context> mean?\r\n\t'%s' :now \\ \u202e 🙂  "
    offline.session("s").sync_turn(text, "a\x00b\udc80")
    assert home.turns() == [[text, "a\ufffdb\ufffd"]]


@pytest.mark.parametrize(
    "who", [{"platform": "cron"}, {"platform": "Subagent"}, {"agent_context": "subagent"}]
)
def test_background_runs_write_nothing_unless_asked(home, offline, who):
    for capture in (None, True):
        assert home.kinds() == []
        session = offline.session("s", capture=capture, **who)
        session.sync_turn("Nightly report", "Sent")
        session.mirror("add", "memory", "Report sent")
        session.pre_compress([user("Nightly report"), assistant("Sent")])
        session.end()
    assert home.kinds() == ["sync_turn", "mirror_write", "pre_compress", "session_end"]


@pytest.mark.parametrize(
    "content",
    [
        [
            {"type": "text", "text": "Which plant is this?"},
            {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{IMAGE}"}},
        ],
        [
            {"type": "image", "source": {"data": IMAGE}},
            {"type": "text", "text": "Which plant is this?"},
        ],
        f"Which plant is this? data:image/jpeg;base64,{IMAGE}",
        f'Which plant is this? {{"screenshot": "iVBORw0KGgo{IMAGE}"}}',
        f"Which plant is this?\n{base64.encodebytes(PNG).decode()}",
    ],
    ids=["openai", "anthropic", "data url", "bare", "wrapped"],
)
def test_an_image_leaves_a_marker(home, content):
    session = home.configure(autostart=False, max_event_bytes=10_000).client().session("s")
    session.sync_turn(content, "A fern")
    session.end([user(content), assistant("A fern")])
    [[asked, _]] = home.turns()
    assert "Which plant is this?" in asked
    assert "image]" in asked
    assert len(asked) < 60


def test_a_credential_reaches_no_journal_cache_log_or_request(bench, mem0, caplog):
    caplog.set_level("DEBUG")
    session = bench.serve().client.session("s")
    messages = [
        user("Show the config"),
        *tool_use("a", json.dumps({"api_key": KEY}), arguments=json.dumps({"token": KEY})),
        *tool_use("b", {"nested": [{"api_key": KEY}]}, arguments={"password": KEY}),
        assistant(f"It has api_key={KEY}"),
    ]
    session.prefetch(f"Is api_key: {KEY} right?")
    session.sync_turn("Show the config", f"It has api_key={KEY}", messages)
    session.mirror("add", "memory", f"The API key is {KEY}")
    session.call_tool("mem0_add", {"content": f"api_key = '{KEY}'"})
    session.end(messages)
    assert bench.client.flush()

    [turn] = bench.home.turns()
    assert turn[2] == '{"api_key": "[redacted]"}'
    assert len(mem0.adds) == 3
    assert KEY not in str(mem0.requests) + caplog.text
    assert KEY.lower().encode() not in bench.home.state_bytes().lower()


def test_the_homes_own_keys_are_redacted_wherever_they_stand(home):
    home.write(".env", f"SOME_API_KEY={KEY}\nSOME_MODEL=large-model-2026\n")
    home.configure(autostart=False).client().session("s").sync_turn(
        f"try {KEY}", "large-model-2026"
    )
    assert home.turns() == [["try [redacted]", "large-model-2026"]]


def test_a_summary_merged_into_a_message_leaves_the_message(home, offline):
    merged = (
        "[PRIOR CONTEXT — note]\nanswer 1\n\n[END OF PRIOR CONTEXT — SUMMARY BELOW]\n\n"
        "[CONTEXT COMPACTION] we decided on tabs\n\n--- END OF CONTEXT SUMMARY — go on ---"
    )
    offline.session("s").end([user("question 1"), assistant(merged, _compressed_summary=True)])
    assert home.turns() == [["question 1", "answer 1"]]


def test_an_oversize_event_is_refused_and_costs_nothing_else(home, offline):
    session = offline.session("s")
    session.sync_turn("before", "x")
    nested = []
    for _ in range(5000):
        nested = [nested]
    for call in (
        lambda: session.sync_turn("word " * 2_000_000, "x"),
        lambda: session.sync_turn("é" * 3_000_000, "é" * 3_000_000),
        lambda: session.sync_turn(nested, "x"),
        lambda: session.mirror("add", "user", "word " * 2_000_000),
        lambda: session.call_tool("fact_store", {"action": "add", "content": nested}),
    ):
        with pytest.raises(EventTooLarge, match="not stored"):
            call()
    session.sync_turn("after", "x")
    assert home.turns() == [["before", "x"], ["after", "x"]]


def test_a_long_transcript_is_several_events(home):
    session = home.configure(autostart=False, max_event_bytes=2000).client().session("s")
    results = [message for n in range(6) for message in tool_use(f"call {n}", "y" * 700)]
    session.pre_compress([*exchanges(range(250)), user("Go"), *results, assistant("Done")])
    texts = [text for turn in home.turns() for text in turn]
    assert len(texts) == 500 + 14
    assert texts[498:501] == ["question 249", "answer 249", "Go"]
    assert home.sql("SELECT MAX(length(payload)) <= 2000 FROM events") == [(1,)]


def test_one_oversize_message_does_not_cost_the_transcript(home):
    session = home.configure(autostart=False, max_event_bytes=2000).client().session("s")
    with pytest.raises(EventTooLarge, match=r"messages\[2\]"):
        session.end([*exchanges([1]), user("z" * 3000), *exchanges([2])])
    assert home.kinds() == ["sync_turn", "sync_turn", "session_end"]


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda s: s.sync_turn(42, "x"), "user must be text"),
        (lambda s: s.sync_turn("a", "b", messages="transcript"), "messages must be a list"),
        (lambda s: s.end(["just text"]), "dict with a role"),
        (lambda s: s.mirror("append", "user", "x"), "add, replace, remove"),
        (lambda s: s.mirror("add", "soul", "x"), "memory, user"),
        (lambda s: s.mirror("add", "user", " "), "needs text"),
        (lambda s: s.mirror("replace", "user", "x"), "needs old_text"),
        (lambda s: s.mirror("remove", "user", old_text="Likes"), "matches 2 entries"),
    ],
)
def test_a_callers_mistake_is_named(home, offline, call, said):
    session = offline.session("s")
    session.mirror("add", "user", "Likes figs")
    session.mirror("add", "user", "Likes dates")
    with pytest.raises(InvalidInput, match=said):
        call(session)
    assert len(home.kinds()) == 2


def test_long_session_ids_stay_distinct_and_stable(bench, mem0):
    ids = ["k" * 139 + last for last in "ab"]
    for session_id in ids * 2:
        bench.client.session(session_id).sync_turn(f"from {session_id[-1]}", "x", key="1")
    assert bench.drain()
    assert sorted(mem0.texts()) == ["from a", "from b"]
    markers = {body["metadata"]["memspool_key"] for body in mem0.adds}
    assert len(markers) == 2
    assert all(len(marker) <= 100 for marker in markers)


def test_the_client_records_where_the_agent_works(home, offline, tmp_path, monkeypatch):
    (tmp_path / "repo" / ".git").mkdir(parents=True)
    (tmp_path / "repo" / "src").mkdir()
    monkeypatch.chdir(tmp_path / "repo" / "src")
    offline.session("s", 7, title="Refactor").sync_turn("a", "b")
    origin = json.loads(home.sql("SELECT origin FROM events")[0][0])
    assert (origin["user_id"], origin["title"]) == ("7", "Refactor")
    assert origin["cwd"] == origin["repository"] + "/src"


def test_talk_about_the_hosts_markers_is_kept(home, offline):
    asked = "What is <memory-context>? My flight is on Friday."
    offline.session("s").sync_turn(f"{asked}\n\n<memory-context>Likes figs</memory-context>", "x")
    offline.session("s").sync_turn("[CONTEXT SUMMARY] is what?", "x")
    assert home.turns() == [[asked, "x"], ["[CONTEXT SUMMARY] is what?", "x"]]


def test_the_providers_own_key_is_redacted(home, mem0):
    client = home.use_mem0(mem0, api_key=KEY).configure(autostart=False).client()
    client.session("s").sync_turn(f"try {KEY}", "x")
    assert home.turns() == [["try [redacted]", "x"]]


def test_a_fragment_that_was_redacted_is_refused_not_stored(home, offline):
    session = offline.session("s")
    session.mirror("add", "user", "Wifi password is tulip42 at home")
    with pytest.raises(InvalidInput, match="redacted"):
        session.mirror("remove", "user", old_text="tulip42")
    session.mirror("remove", "user", old_text="password is tulip42")
    assert session.prefetch("wifi") == ""
    assert b"tulip42" not in home.state_bytes()


def test_an_earlier_oversize_message_does_not_cost_a_small_turn(home):
    session = home.configure(autostart=False, max_event_bytes=2000).client().session("s")
    session.sync_turn(
        "q2", "r2", [user("z" * 3000), assistant("r"), user("[10:00] q2"), assistant("r2")]
    )
    assert home.turns() == [["q2", "r2"]]
