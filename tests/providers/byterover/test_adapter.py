import json
import re
from contextlib import contextmanager

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from memspool.config.profile import Profile
from memspool.errors import SettingsError
from memspool.events import Origin
from memspool.journal.records import job_actions
from memspool.providers import Misconfigured, Unavailable
from memspool.providers.byterover import ByteRover, texts
from memspool.providers.byterover import adapter as delivery
from memspool.providers.byterover import brv as commands
from memspool.testing import Contract, Rig
from support.brv_fake import RUNNING, FakeBrv, error, refusal
from support.chat import assistant, tool_use, user
from support.waiting import alive, until

NO_MODEL = refusal('No provider connected. Run "brv providers connect byterover" to use it.')
TIMED_OUT = {"error": "Task timed out after 1800s", "entry": RUNNING}
NONE_APPLIED = {"entry": {"summary": {"added": 0, "failed": 1}}}
NO_CHANGE = {"entry": {"summary": {"added": 0, "failed": 0}}}
FILTERED = error("Flagged by the content policy")


@pytest.fixture
def brv(tmp_path, monkeypatch):
    fake = FakeBrv(tmp_path / "brv")
    fake.install(tmp_path / "bin")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    return fake


@pytest.fixture
def bench(make_bench, home, brv):
    return make_bench(home.configure(provider="byterover", recall_wait=30, recall_history=False))


@pytest.fixture
def session(bench):
    return bench.client.session("s")


def sentences(word, count):
    return " ".join(f"{word} number {n} is here." for n in range(count))


def test_the_tools_are_those_of_hermes(bench):
    stock = pytest.importorskip("plugins.memory.byterover", reason="needs hermes-agent")

    def shape(tool):
        fields = tool["parameters"]["properties"]
        return (
            tool["name"],
            {k: v["type"] for k, v in fields.items()},
            tool["parameters"]["required"],
        )

    theirs = stock.ByteRoverMemoryProvider({}).get_tool_schemas()
    assert list(map(shape, bench.client.tools())) == list(map(shape, theirs))


@pytest.mark.parametrize(
    ("memory", "captures"),
    [
        ("provider: byterover", True),
        ('byterover: {auto_extract: "false"}', False),
        ("ByteRover: {Auto_Extract: ' OFF '}", False),
        ("byterover: {auto_extract: 0}", False),
        ("byterover: {}\r\n  provider_config: {auto_extract: no}", False),
        ("byterover: {other: 1}\r\n  provider_config: {auto_extract: no}", True),
        ("byterover: {auto_extract: yes}\r\n  provider_config: {auto_extract: no}", True),
    ],
)
def test_auto_extract_is_read_as_hermes_reads_it(home, memory, captures):
    home.write("config.yaml", f"\ufeffmemory:\r\n  {memory}\r\n")
    assert ByteRover(Profile.load(home.path)).captures is captures


def test_a_wrong_setting_names_its_file_and_key(home):
    home.write("config.yaml", "memory: {byterover: {auto_extract: sometimes}}")
    with pytest.raises(SettingsError, match=r"config\.yaml: memory\.byterover\.auto_extract"):
        ByteRover(Profile.load(home.path))


def test_set_up_beats_the_older_section(home):
    home.write("config.yaml", "memory:\n  provider_config:\n    auto_extract: false  # mine\n")
    [question] = ByteRover.questions(Profile.load(home.path))
    assert question.default == "false"
    [file] = ByteRover.save(Profile.load(home.path), {question.key: "true"})
    assert yaml.safe_load(file.read_text())["memory"]["byterover"] == {"auto_extract": True}
    assert "# mine" in file.read_text()
    assert ByteRover(Profile.load(home.path)).captures


def test_with_auto_extract_off_only_the_tool_curates(bench, session, home, brv):
    config = yaml.safe_load((home.path / "config.yaml").read_text())
    config["memory"]["byterover"] = {"auto_extract": False}
    home.write("config.yaml", yaml.safe_dump(config))
    session = bench.serve().client.session("s")
    session.sync_turn("I prefer tabs", "Noted")
    session.mirror("add", "user", "Likes figs")
    session.pre_compress([user("We decided on Rust")])
    assert "Stored" in session.call_tool("brv_curate", {"content": "Tea, no sugar"})["result"]
    assert (brv.notes(), home.kinds()) == (["Tea, no sugar"], ["call_tool"])


def test_waiting_turns_are_joined_and_mirror_writes_keep_their_place(bench, session, brv):
    session.sync_turn("I prefer tabs", "Noted")
    session.sync_turn("We decided on Rust", "Good")
    session.mirror("add", "user", "Likes figs")
    bench.client.session("t").sync_turn("I row on Sundays", "Nice", author="u1")
    session.mirror("add", "memory", "Port is 81")
    assert len(bench.due()) == 1
    assert bench.drain()
    assert brv.notes() == [
        "User: I prefer tabs\nAssistant: Noted\nUser: We decided on Rust\nAssistant: Good",
        "[User profile] Likes figs",
        "User (u1): I row on Sundays\nAssistant: Nice",
        "[Agent memory] Port is 81",
    ]
    assert [call["command"] for call in brv.calls()] == ["curate"] * 4


def test_batch_turns_limits_the_joining(make_bench, home, brv):
    bench = make_bench(home.configure(provider="byterover", batch_turns=2))
    for n in range(3):
        bench.client.session("s").sync_turn(f"This is turn {n}", "Noted")
    assert bench.drain()
    assert [note.count("User: ") for note in brv.notes()] == [2, 1]


def test_a_compression_curates_what_no_earlier_job_covered(bench, session, brv):
    older = [user("The office moved to Lyon"), assistant("Noted the move")]
    worked = [user("Check the disk please"), *tool_use("1", "93% full", '{"c":"df"}')]
    chat = [*older, *worked, assistant("Nearly full"), user("go on"), assistant("Cleaned it")]
    session.sync_turn("Check the disk please", "Nearly full", chat[:6])
    session.sync_turn("go on", "Cleaned it", chat)
    assert bench.drain()
    assert brv.notes() == ["User: Check the disk please\nAssistant: Nearly full"]

    for _ in range(2):  # as Hermes does it
        session.pre_compress(chat)
        session.end(chat)
    assert bench.drain()
    _, history, extracted = brv.notes()
    assert history == "User: The office moved to Lyon\nAssistant: Noted the move"
    heading, _, *lines = extracted.splitlines()
    assert heading == "[Pre-compression context]"
    assert lines == [
        'Call of run: {"c":"df"}',
        "Result of run: 93% full",
        "User: go on",
        "Assistant: Cleaned it",
    ]


def test_the_end_curates_short_turns_and_a_later_compression_does_not(bench, session, brv):
    chat = [user("I row"), *tool_use("1", "Club found"), assistant("Nice")]
    session.sync_turn("I row", "Nice", chat, author="u1")
    session.sync_turn("I fence", "Sharp", author="u2")
    bench.drain()
    assert brv.calls() == []
    bench.advance(2000)  # the session is never ended, and turns idle
    bench.drain()
    session.pre_compress([])
    assert bench.drain()
    assert [note.splitlines()[2:] for note in brv.notes()] == [
        ["User (u1): I row", "Assistant: Nice", "User (u2): I fence", "Assistant: Sharp"],
        ["Call of run: {}", "Result of run: Club found"],
    ]


def test_what_came_from_memory_is_not_curated_again(bench, session, brv):
    traffic = json.dumps(tool_use("1", "Editor is nano")).replace('"run"', '"brv_query"')
    session.pre_compress([user("Which editor is it?"), *json.loads(traffic), assistant("That one")])
    assert bench.drain()
    assert brv.notes() == ["User: Which editor is it?\nAssistant: That one"]


def test_a_long_compression_resumes_at_the_part_that_failed(bench, session, brv):
    result = sentences("Row 🙂", 2000)
    session.pre_compress([user("go"), *tool_use("1", result)])
    brv.fail({}, {}, error("All 4 retry attempts exhausted: boom"))
    assert bench.drain()
    pieces = re.findall(r"Result of run: (.*)", "\n".join(brv.notes()))
    assert " ".join(pieces).split() == result.split()
    assert len(brv.calls("curate")) == len(brv.notes()) + 1 > 3


@settings(max_examples=30)
@given(st.lists(st.tuples(st.sampled_from("a🙂好 \n"), st.integers(1, 20_000)), max_size=5))
def test_parts_lose_nothing_and_fit_one_read_of_brvs(runs):
    text = "".join(character * count for character, count in runs)
    parts = texts.of_note(text)
    assert "".join("".join(parts).split()) == "".join(text.split())
    assert all(len(p.encode("utf-16-le")) < 40_000 and len(p.encode()) < 65_536 for p in parts)


def test_a_rejected_turn_takes_no_other_along_and_repeats_none(bench, session, brv):
    for word in ("First", "Second", "Third", "Fourth"):
        session.sync_turn(sentences(word, 300), "Noted")
    brv.fail({}, FILTERED, FILTERED)
    assert bench.drain()
    assert re.findall(r"User: (\w+)", "\n".join(brv.notes())) == ["First", "Second", "Fourth"]
    assert bench.client.status()["dead"] == 1


def test_a_rejected_part_lets_the_others_through_and_can_be_retried(bench, session, brv):
    session.mirror("add", "memory", sentences("Line", 2000))
    brv.fail(FILTERED)
    assert bench.drain()
    assert "content policy" in bench.client.status()["last_error"]
    assert "number 1999" in brv.notes()[-1]
    with bench.context.database.write() as tx:
        job_actions.retry(tx, bench.context.name, 1)
    assert bench.drain()
    assert re.findall(r"number (0|1999) ", " ".join(brv.notes())) == ["1999", "0"]


@pytest.mark.parametrize(
    ("fault", "outcome", "said"),
    [
        (NO_MODEL, "misconfigured", "brv providers connect"),
        (error("Incorrect API key provided"), "misconfigured", "key"),
        (refusal("Your free monthly credits are exhausted."), "misconfigured", "credit"),
        (error("This model's maximum context length is 8192"), "misconfigured", "context"),
        (error("Request Entity Too Large"), "misconfigured", "raise the limit"),
        (error("Rate limit reached for your API key"), "unavailable", "rate limited"),
        (error("All 4 retry attempts exhausted: boom"), "unavailable", "its model"),
        (error("Agent pool is full (10 agents). Cannot create agent"), "unavailable", "busy"),
        (refusal("Failed to start daemon"), "unavailable", "daemon"),
        ({"at_once": True, "prints": "", "code": 127}, "misconfigured", "Node"),
        ({"at_once": True, "prints": "Done"}, "unknown", "without a result"),
        ({"prints": '{"data": {"sta'}, "unknown", "before its task"),
        ({"prints": "", "code": 1}, "unknown", "before its task"),
        (NONE_APPLIED, "unavailable", "none of its model's changes"),
    ],
)
def test_a_failure_is_seen_and_mended_with_one_copy(bench, session, brv, fault, outcome, said):
    brv.fail(fault)
    session.mirror("add", "user", "Likes\r\nfigs")
    bench.sweep()
    assert said in bench.client.status()["last_error"]
    assert bench.drain()
    assert bench.attempts() == [outcome, "delivered"]
    assert brv.notes() == ["[User profile] Likes\nfigs"]


def test_an_error_keeps_text_out_of_the_logs_and_keys_out_of_all(bench, home, brv, caplog):
    home.write(".env", "OPENAI_API_KEY=q8Zr4Lm2Xv7Tn5Wb1Kd9\n")
    brv.fail(error("Cannot digest figs with q8Zr4Lm2Xv7Tn5Wb1Kd9"))
    bench.client.session("s").mirror("add", "user", "Likes figs")
    bench.sweep()
    assert "figs" not in json.dumps(bench.client.status()) + caplog.text
    assert b"Cannot digest" in home.state_bytes()
    assert b"q8Zr4Lm2Xv7Tn5Wb1Kd9" not in home.state_bytes()


def test_a_task_that_outlives_its_time_out_is_awaited(bench, session, brv, monkeypatch):
    monkeypatch.setattr(delivery, "_SLOW_SECONDS", 0)
    brv.fail(TIMED_OUT)
    session.mirror("add", "memory", "first")
    session.mirror("add", "memory", "second")
    assert not bench.drain(rounds=6)
    assert len(brv.calls("curate")) == 1
    assert "still running" in bench.client.status()["last_error"]
    brv.finish()
    assert bench.drain()
    assert brv.notes() == ["[Agent memory] first", "[Agent memory] second"]


def test_a_task_that_never_ends_is_given_up_and_sent_again(bench, session, brv, monkeypatch):
    monkeypatch.setattr(delivery, "_LOST_SECONDS", 0)
    brv.fail(TIMED_OUT)
    session.mirror("add", "memory", "first")
    assert bench.drain()
    assert brv.notes() == ["[Agent memory] first"]


def test_nothing_is_resent_while_the_log_cannot_be_read(bench, session, brv):
    brv.fail({"prints": ""})
    brv.fail({"prints": "oops"}, {"data": {"entries": 1}}, command="view")
    session.mirror("add", "memory", "first")
    assert bench.drain()
    assert bench.attempts() == ["unknown", "unavailable", "unavailable", "delivered"]
    assert len(brv.calls("curate")) == 1


def test_an_earlier_curate_of_the_same_words_is_not_taken_for_this_one(bench, session, brv):
    brv.fail({}, NO_MODEL)
    for _ in range(2):
        session.sync_turn("Run the tests again", "Done")
        assert bench.drain()
    assert len(brv.notes()) == 2


def test_changes_that_always_fail_make_a_dead_letter(bench, session, brv):
    brv.fail(*[NONE_APPLIED] * 3)
    session.mirror("add", "memory", "first")
    session.mirror("add", "memory", "second")
    assert bench.drain()
    assert (bench.client.status()["dead"], brv.notes()) == (1, ["[Agent memory] second"])


def test_the_tool_claims_only_what_brv_reports(bench, session, brv):
    brv.fail(NO_CHANGE, {"entry": {}}, *[error("401 Unauthorized")] * 20)
    bench.serve()
    results = [session.call_tool("brv_curate", {"content": f"Fact {n}"}) for n in range(3)]
    assert "no change" in results[0]["result"]
    assert "Stored" in results[1]["result"]  # which only the log says
    assert results[2]["status"] == "queued"
    assert "refuses its key" in results[2]["result"]


def test_a_command_that_hangs_is_ended(bench, session, brv, monkeypatch):
    monkeypatch.setattr(commands, "_READ_SECONDS", 0.2)
    brv.fail({"sleep": 300}, command="status")
    bench.serve()
    assert "in time" in session.call_tool("brv_status")["error"]
    assert not any(alive(call["pid"]) for call in brv.calls())


def test_a_dead_workers_command_cannot_hand_in_its_text_late(bench, session, home, brv):
    brv.fail({"sleep": 100})
    session.mirror("add", "memory", "first")
    worker = home.python(
        "import os, pathlib; from memspool.testing.bench import Bench\n"
        "Bench(pathlib.Path(os.environ['HERMES_HOME'])).sweep()"
    )
    [stray] = until(lambda: brv.calls("curate"))
    until(lambda: (home.path / "memspool" / "byterover.writer.lock").read_text())
    worker.kill()
    worker.wait()
    assert alive(stray["pid"])
    assert bench.drain()
    until(lambda: not alive(stray["pid"]), 20)
    assert brv.notes() == ["[Agent memory] first"]


@pytest.mark.parametrize(("misses", "shown"), [(0, False), (2, False), (5, True)])
def test_text_is_on_the_command_line_only_as_a_last_resort(bench, session, brv, misses, shown):
    for command in ("curate", "search"):
        brv.fail(*[{"deaf": True}] * misses, command=command)
    bench.serve()
    session.call_tool("brv_curate", {"content": "-Likes figs"})
    assert "-Likes figs" in session.prefetch("figs?")
    assert ("figs" in json.dumps([call["arguments"] for call in brv.calls()])) is shown
    assert bench.attempts() == ["delivered"]


def test_recall_searches_and_shows_no_bookkeeping(bench, session, brv):
    bench.serve()
    session.call_tool("brv_curate", {"content": "备份服务器 is upstairs"})
    brv.fail(refusal("boom"), command="search")
    assert session.prefetch("备份服务器") == ""
    assert session.prefetch("备份服务器") == "Remembered:\n- A note\n  备份服务器 is upstairs"
    assert brv.calls("query") == []


def test_a_malformed_search_is_an_error_and_never_nothing_found(bench, brv):
    faults = [{"prints": ""}, {"prints": '{"success": true, "da'}, {"data": {}}, {"data": [7]}]
    brv.fail(*faults, command="search")
    with bench.context.adapter("byterover") as adapter:
        for _ in faults:
            with pytest.raises(Unavailable):
                adapter.recall("figs", Origin(session_id="s"))


def test_a_miss_is_checked_by_a_search_and_a_long_answer_is_whole(bench, session, brv):
    bench.serve()
    note = sentences("Miso", 500)
    session.call_tool("brv_curate", {"content": note})
    cached = {"data": {"result": '**Summary**: No matching knowledge found for "Miso".'}}
    brv.fail({}, cached, {}, NO_MODEL, {"data": {"event": "thinking"}}, command="query")
    answers = [session.call_tool("brv_query", {"query": q}) for q in ["Miso"] * 2 + ["dog"] * 3]
    assert [answer["result"] for answer in answers[:2]] == [note, f"A note\n{note}"]
    assert answers[2] == {"result": "No relevant note was found."}
    assert "brv providers connect" in answers[3]["error"]
    assert "before it had an answer" in answers[4]["error"]


def test_a_profile_under_another_project_keeps_its_own_tree(make_bench, make_home, brv, tmp_path):
    (tmp_path / ".brv").mkdir()
    for name in ("work", "play"):
        home = make_home(f"profiles/{name}").configure(provider="byterover")
        home.write(".env", f"BRV_DATA_DIR=/data/{name}\nMEMSPOOL_TOOL_WAIT=30\n")
        session = make_bench(home).serve().client.session("s")
        session.call_tool("brv_curate", {"content": name})
        assert brv.notes(home.path / "byterover") == [name]
        assert brv.calls()[-1]["environment"] == {"BRV_DATA_DIR": f"/data/{name}"}
        assert f"Folder: {home.path / 'byterover'}" in session.call_tool("brv_status")["status"]


def test_work_is_held_if_brv_joins_the_other_project_anyway(bench, session, brv, tmp_path):
    (tmp_path / ".brv").mkdir()
    brv.fail({"data": {"projectRoot": str(tmp_path)}}, command="status")
    session.mirror("add", "user", "Likes figs")
    bench.sweep()
    assert f"the project {tmp_path};" in bench.client.status()["last_error"]
    assert brv.calls("curate") == []


def test_work_waits_for_brv_to_be_installed(bench, session, brv, tmp_path, monkeypatch):
    monkeypatch.setattr(commands, "_USUAL_PLACES", [p for p in commands._USUAL_PLACES if "~" in p])
    (tmp_path / "bin" / "brv").unlink()
    session.mirror("add", "user", "Likes figs")
    bench.sweep()
    assert "npm install -g byterover-cli" in bench.client.status()["last_error"]
    brv.install(tmp_path / "user" / ".brv-cli" / "bin")
    assert bench.drain()
    assert brv.notes() == ["[User profile] Likes figs"]


def test_the_check_fails_without_a_model(bench, brv):
    brv.fail(NO_MODEL, command="query")
    with (
        bench.context.adapter("byterover") as adapter,
        pytest.raises(Misconfigured, match="connect"),
    ):
        adapter.check(Origin(session_id="s"))


def test_brv_reaches_loopback_past_the_homes_proxy(bench, home, brv):
    home.write(".env", "HTTP_PROXY=http://127.0.0.1:9\nNO_PROXY=intranet\n")
    bench.client.session("s").mirror("add", "user", "Likes figs")
    assert bench.drain()
    assert {"intranet", "127.0.0.1"} <= set(brv.calls()[0]["no_proxy"].split(","))


def test_each_users_writes_go_to_a_tree_of_their_own_in_one_stream(bench, session, home, brv):
    session.mirror("add", "memory", "Port is 81")
    for name in ("ann@example.com", "../ANN@example.com"):
        own = bench.client.session(f"of {name}", name)
        own.sync_turn(f"Write to {name}", "Noted")
        own.pre_compress([user("go"), *tool_use("1", f"Mailbox of {name}")])
        own.sync_turn("I row", name)
        own.end()
    assert len(bench.due()) == 1
    assert bench.drain()
    assert brv.notes(home.path / "byterover") == ["[Agent memory] Port is 81"]
    folders = list((home.path / "byterover-users").iterdir())
    assert all(re.fullmatch("[0-9a-f]{32}", folder.name) for folder in folders)
    named = sorted(re.findall("ann|ANN", "".join(brv.notes(folder))) for folder in folders)
    assert named == [["ANN"] * 3, ["ann"] * 3]


def test_a_user_reads_the_shared_notes_too_and_no_empty_tree_is_asked(bench, session, home, brv):
    bench.serve()
    first, second = (bench.client.session("s", name) for name in ("u1", "u2"))

    def ask(who, words):
        before = len(brv.calls())
        answer = who.call_tool("brv_query", {"query": words})["result"]
        return re.findall(r"\d+", answer), [call["command"] for call in brv.calls()[before:]]

    assert ask(first, "port") == ([], [])
    first.call_tool("brv_curate", {"content": "Own port is 82"})
    assert ask(first, "port") == (["82"], ["query"])
    session.call_tool("brv_curate", {"content": "Shared port is 81"})
    assert ask(first, "port") == (["82", "81"], ["query", "search"])
    assert ask(first, "shared") == (["81"], ["query", "search", "search"])
    assert ask(second, "port") == ask(session, "port") == (["81"], ["query"])
    assert re.findall(r"\d+", first.prefetch("port")) == ["82", "81"]
    [folder] = (home.path / "byterover-users").iterdir()
    assert f"Folder: {folder}" in first.call_tool("brv_status")["status"]


def test_a_lost_reply_is_looked_up_in_the_users_own_log(bench, brv):
    brv.fail({"prints": ""})
    bench.client.session("s", "u1").mirror("add", "user", "Likes figs")
    assert bench.drain()
    assert bench.attempts() == ["unknown", "delivered"]
    assert brv.notes() == ["[User profile] Likes figs"]
    assert ["byterover-users" in call["project"] for call in brv.calls()] == [True, True]


class ByteRoverRig(Rig):
    provider = "byterover"
    deletes = False

    def __init__(self, fake):
        self.fake = fake

    def configure(self, home):
        """It has no setting that matters: the fake is on PATH."""

    def stored(self):
        return [
            text
            for note in self.fake.notes()
            for text in re.findall(r"^User: (.*)", note, re.MULTILINE)
            or [re.sub(r"^\[(User profile|Agent memory)\] ", "", note)]
        ]

    def add(self, text):
        return "brv_curate", {"content": text}

    def search(self, text):
        return "brv_query", {"query": text}

    def probes(self, found):
        return [("brv_status", {})]

    @contextmanager
    def outage(self):
        self.fake.fail(error("All 4 retry attempts exhausted: Service Unavailable"))
        yield


class TestContract(Contract):
    @pytest.fixture
    def rig(self, brv):
        return ByteRoverRig(brv)
