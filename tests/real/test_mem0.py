"""The real `mem0ai`: its library on an embedded Qdrant, and its client for the platform."""

import json
import os
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path

import psutil
import pytest

import memspool
from memspool.events import Origin
from memspool.providers.outcomes import Misconfigured
from memspool.testing import ContractWithDeleteTool
from support.erasing import forget, say
from support.mem0_library import KEY, Library, facts, said_by_user
from support.mem0_platform_fake import FakePlatform
from support.mem0_rig import Mem0Rig
from support.mem0_users import SeveralUsers
from support.model import Model
from support.programs import installed
from support.server import LOSE_REQUEST, Reply
from support.waiting import alive, until

pytestmark = pytest.mark.real

both_versions = pytest.mark.parametrize("version", ["2.0.10", "2.2.1"])

STOCK = """
import json, sys
from plugins.memory.mem0 import Mem0MemoryProvider
stock = Mem0MemoryProvider()
stock.initialize("stock", platform="cli")
for line in sys.stdin:
    print(stock.handle_tool_call(*json.loads(line)), flush=True)
stock.shutdown()
"""

SDK = """
import sys
from mem0 import MemoryClient
client = MemoryClient(api_key=sys.argv[2], host=sys.argv[1])
scope = {"user_id": "hermes-user", "agent_id": "hermes", "metadata": {"channel": "cli"}}
scope["timestamp"] = 1741953600
turn = [{"role": "user", "content": "I row"}, {"role": "assistant", "content": "Nice"}]
client.add(turn, infer=True, **scope)
[added] = client.add([{"role": "user", "content": "Likes figs"}], infer=False, **scope)["results"]
client.search("figs", filters={"user_id": "hermes-user"}, top_k=5, rerank=True, latest_only=True)
client.get_all(filters={"user_id": "hermes-user"}, page=1, page_size=20)
client.get(memory_id=added["id"])
client.update(memory_id=added["id"], text="Likes dates")
client.get(memory_id=added["id"])
client.delete(memory_id=added["id"])
client.get_all(filters={"user_id": "hermes-user"}, page=1, page_size=200, latest_only=True)
"""


@pytest.fixture
def version():
    return "2.0.10"


@pytest.fixture(autouse=True)
def _run_from_the_librarys_environment(_own_environment, version, monkeypatch):
    """Every process that Memspool starts then runs there, on the code under test."""
    monkeypatch.setattr(sys, "executable", str(installed("mem0") / version / "bin/python"))
    monkeypatch.setenv("PYTHONPATH", str(Path(memspool.__file__).parents[1]))


@pytest.fixture
def library(make_bench, tmp_path):
    with Library(tmp_path / "user/.hermes/mem0_qdrant") as library:
        yield library


def foreign_environment(**more):
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return variables | {"MEM0_TELEMETRY": "False", **more}


@contextmanager
def stock_hermes(home):
    """Yields a way to call the tools of Hermes's own adapter, which holds the store meanwhile."""
    with subprocess.Popen(
        [installed("stock-hermes") / "bin/python", "-c", STOCK],
        env=foreign_environment(HERMES_HOME=str(home.path), OPENAI_API_KEY=KEY),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:

        def call(name, **arguments):
            print(json.dumps([name, arguments]), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield call


def memories(answer):
    return [hit["memory"] for hit in answer["results"]]


def kill(worker):
    [child] = psutil.Process(worker.pid).children()
    worker.kill()
    until(lambda: not alive(child.pid))


def library_process():
    [child] = [p for p in psutil.Process().children() if "mem0.library" in " ".join(p.cmdline())]
    return child


def is_chat(request):
    return request.path.endswith("/chat/completions")


@both_versions
def test_from_stock_hermes_through_killed_workers_and_back(library, home, tmp_path):
    library.serve(home).configure(autostart=False, lease_seconds=3, settle_seconds=0)
    home.configure(recall_history=False, first_recall_wait=120)
    with stock_hermes(home) as stock:
        assert "error" not in stock("mem0_add", content="The cat is called Miso")
    client = home.client()
    session = client.session("s")
    # A model words a fact anew each time, so the library would not notice a repeat.
    library.script = lambda body: facts(f"{said_by_user(body)[0]}, take {len(library.chats)}")

    # Killed while the model thinks.
    library.fault = lambda request: library.hang() if is_chat(request) else None
    session.sync_turn("The shed key is blue", "Noted")
    worker = home.spawn("worker")
    until(lambda: any(map(is_chat, library.requests)), 120)
    kill(worker)
    library.fault = lambda request: None

    # Killed with the fact in the store, while the library waits to write its history.
    with closing(sqlite3.connect(tmp_path / "user/.mem0/history.db")) as history:
        answer = threading.Event()
        library.fault = lambda request: answer.wait(120) and None if is_chat(request) else None
        worker = home.spawn("worker")
        until(lambda: sum(map(is_chat, library.requests)) == 2, 120)
        history.execute("BEGIN IMMEDIATE")
        answer.set()
        until(lambda: len(library.texts()) == 2)
        kill(worker)
    assert client.status()["pending"] == 1

    worker = home.spawn("worker")
    assert client.flush(120)
    assert "The cat is called Miso" in client.session("t").prefetch("What is the cat called?")
    call = session.call_tool
    [added] = call("mem0_add", {"content": "Likes figs"})["memory_ids"]
    assert "error" not in call("mem0_update", {"memory_id": added, "text": "Likes dates"})
    assert memories(call("mem0_search", {"query": "dates"})) == ["Likes dates"]
    pages = [call("mem0_list", {"page": page, "page_size": 2}) for page in (1, 2)]
    assert [page["has_more"] for page in pages] == [True, False]
    assert sorted(memories(pages[0]) + memories(pages[1])) == sorted(library.texts())
    assert "error" not in call("mem0_delete", {"memory_id": added})
    for unknown in (added, "no such id"):
        assert "No memory" in call("mem0_delete", {"memory_id": unknown})["error"]
        assert "No memory" in call("mem0_update", {"memory_id": unknown, "text": "x"})["error"]
    assert client.status()["healthy"]

    assert not (tmp_path / "user/.mem0/migrations_qdrant").exists()  # telemetry's own store

    kill(worker)
    with stock_hermes(home) as stock:
        assert memories(stock("mem0_search", query="shed key")) == ["The shed key is blue, take 1"]
    assert {request.headers["authorization"] for request in library.requests} == {f"Bearer {KEY}"}


@both_versions
def test_no_turn_counts_as_delivered_when_a_model_failed(library, home, make_bench, capfd):
    bench = make_bench(library.serve(home))
    echo = {"error": {"message": f"private words, {KEY}"}}
    final = {"x-should-retry": "false"}

    def fails_to_embed_the_fact(request):
        return Reply(503, echo, final) if "drawn" in str(request.body.get("input")) else None

    failures = [
        (Reply(401, echo), None, "llm answered 401", "misconfigured"),
        (Reply(429, echo, final | {"Retry-After": "20"}), None, "llm answered 429", "unavailable"),
        (Reply(400, echo), None, "llm answered 400", "unknown"),
        ("Sorry, private words", None, "no list of facts", "unknown"),
        ("", None, "no list of facts", "unknown"),
        ('{"facts": ["x"]}', None, "no list of facts", "unknown"),
        (facts("drawn"), fails_to_embed_the_fact, "embedder answered 503", "unavailable"),
        (facts("drawn"), lambda request: LOSE_REQUEST, "embedder gave no answer", "unavailable"),
    ]
    bench.client.session("s").sync_turn("private words", "Noted")
    for answer, fault, said, outcome in failures:
        library.script, library.fault = lambda _, answer=answer: answer, fault or (lambda _: None)
        [report] = bench.sweep()
        assert said in report.error
        assert (report.retry_in >= 20) is ("429" in said) or outcome == "unknown"
        assert (bench.attempts()[-1], bench.client.status()["pending"]) == (outcome, 1)
        bench.advance(61)

    library.script, library.fault = lambda _: f"```json\n{facts('drawn')}\n```", lambda _: None
    library.sql("CREATE TRIGGER no BEFORE INSERT ON points BEGIN SELECT RAISE(FAIL, 'full'); END")
    assert not bench.drain(rounds=4)
    assert "oss.vector_store" in bench.client.status()["last_error"]
    library.sql("DROP TRIGGER no")
    assert bench.drain()
    library.script = lambda _: facts()
    bench.client.session("s").sync_turn("Nothing to keep", "Noted")
    assert bench.drain()
    assert (library.texts(), bench.client.status()["delivered"]) == (["drawn"], 2)
    assert KEY.encode() not in home.state_bytes()
    assert "private words" not in str(capfd.readouterr())

    library.script = lambda _: Reply(401)
    with bench.context.adapter("mem0") as adapter, pytest.raises(Misconfigured, match=r"oss\.llm"):
        adapter.check(Origin(session_id="s"))


def test_a_models_limit_its_refusal_and_its_redirect(library, home, make_bench):
    bench = make_bench(library.serve(home).configure(batch_turns=3))
    session, draw = bench.client.session("s"), library.script

    def strict(body):
        said = " ".join(said_by_user(body))
        if "Hemlock" in said:
            return Reply(400, {"error": {"message": "Refused", "code": "content_filter"}})
        if len(said) > 3000:
            return Reply(400, {"error": {"message": "The maximum context length is 1000 tokens"}})
        return draw(body)

    library.script = strict
    text = " ".join(f"Pear {n} is here." for n in range(400))
    session.sync_turn(text, "Noted")
    assert bench.drain()
    assert " ".join(library.texts()).split() == text.split()

    for said in ("Before", "Hemlock", "After"):
        session.sync_turn(said, "Noted")
    assert bench.drain()
    assert (library.texts()[-2:], bench.client.status()["dead"]) == (["Before", "After"], 1)

    with Model(draw) as elsewhere:
        library.fault = lambda r: Reply(307, headers={"Location": elsewhere.url + r.path})
        session.sync_turn("Moved", "Noted")
        assert bench.drain()
    assert {request.headers.get("authorization") for request in elsewhere.requests} == {None}


def test_forget_deletes_turns_entries_and_added_facts(library, home, make_bench):
    bench = make_bench(library.serve(home))
    say(bench.client, "The quokka is called Zanzibar", "Tea, no sugar")
    bench.client.session("s").mirror("add", "user", "Was born on Zanzibar")
    bench.client.session("s").call_tool("mem0_add", {"content": "Sails to Zanzibar"})
    assert bench.drain()
    assert len(library.texts()) == 4
    home.sql("UPDATE deliveries SET ref = NULL WHERE id <> 3")  # as an earlier release left them
    forget(bench.client, match="zanzibar")
    assert bench.drain()
    assert library.texts() == ["Tea, no sugar"]


@both_versions
def test_the_list_has_more_than_the_librarys_default_and_only_the_users_own(
    library, home, make_bench
):
    bench = make_bench(library.serve(home))
    texts = [f"Locker {n} is free" for n in range(25)]
    for text in texts:
        bench.client.session("s", "Ann Lee").call_tool("mem0_add", {"content": text})
    say(bench.client, "Locker 99 is mine")
    assert bench.drain()
    ann = Origin(session_id="s", user_id="Ann Lee", isolated=True)
    with bench.context.adapter("mem0") as adapter:
        listed = adapter.list_memories(ann, 1000)
        recalled = adapter.recall("Which locker is free?", ann)
        [owners] = adapter.list_memories(Origin(session_id="s"), 1000)
    assert sorted(memory.text for memory in listed) == sorted(texts)
    assert set() < set(recalled) < set(listed)
    assert owners.text == "Locker 99 is mine"
    assert abs(owners.updated_at - time.time()) < 600


@both_versions
def test_a_user_with_a_space_keeps_their_memories_and_can_change_them(library, home, make_bench):
    library.serve(home)
    settings = library.settings()
    home.write("mem0.json", json.dumps(settings | {"user_id": "Ann%20Lee"}))
    bench = make_bench(home)
    say(bench.client, "I row")  # stored under the name that earlier releases gave Ann Lee
    assert bench.drain()
    home.write("mem0.json", json.dumps(settings))
    bench.sweep()
    call = bench.serve().client.session("t", "Ann Lee").call_tool
    [hit] = call("mem0_list", {})["results"]
    assert "error" not in call("mem0_update", {"memory_id": hit["id"], "text": "I sail"})
    assert library.texts() == ["I sail"]


def test_an_embedder_of_another_size_holds_the_work_and_deletes_nothing(library, home, make_bench):
    bench = make_bench(library.serve(home))
    bench.client.session("s").sync_turn("one", "Noted")
    assert bench.drain()
    library.serve(home, dimensions=64)
    bench.client.session("s").sync_turn("two", "Noted")
    [report] = bench.sweep()
    assert "differ in dimensions (64 and 384)" in report.error
    assert library.texts() == ["one"]
    library.serve(home)
    assert bench.drain()
    assert library.texts() == ["one", "two"]


def test_set_up_leaves_no_settings_by_which_hermes_would_drop_the_collection(library, home):
    library.serve(home)
    (home.path / "mem0.json").unlink()
    urls = (f"openai_{part}_url={library.base_url}" for part in ("llm", "embedder"))
    options = [f"--set={each}" for each in ("mode=oss", f"qdrant={library.path}", *urls)]
    assert "embedding_dims=384" in home.run("setup", "mem0", *options, code=1).stderr
    assert not (home.path / "mem0.json").exists()
    home.run("setup", "mem0", *options, "--set=embedding_dims=384")


def test_two_profiles_take_turns_at_one_store_and_wait_for_stock_hermes(
    library, make_home, make_bench
):
    work, play = (make_bench(library.serve(make_home(f"profiles/{n}"))) for n in ("work", "play"))
    with stock_hermes(work.home) as stock:
        assert "error" not in stock("mem0_add", content="from stock")
        work.client.session("s").sync_turn("work 0", "Noted")
        [report] = work.sweep()
        assert f"another program holds Mem0's store {library.path}" in report.error
    assert work.drain()

    for n in range(1, 6):
        work.client.session("s").sync_turn(f"work {n}", "Noted")
        play.client.session("s").sync_turn(f"play {n}", "Noted")
    for bench in (play.serve(), work.serve()):
        assert bench.client.flush(120)
    assert [text for text in library.texts() if "work" in text] == [f"work {n}" for n in range(6)]
    assert play.attempts() == ["delivered"] * 5
    for bench in (work, play):
        assert bench.client.session("s").call_tool("mem0_list", {})["count"] == 12

    until(library.is_free)


def test_a_slow_model_delays_no_search_and_a_dead_library_is_replaced(library, home, make_bench):
    library.fault = lambda request: library.hang() if is_chat(request) else None
    bench = make_bench(library.serve(home).configure(settle_seconds=0)).serve(deliveries=False)
    session = bench.client.session("s", "Ann Lee")  # the library refuses a space in an id
    session.sync_turn("I row", "Nice")
    delivery = threading.Thread(target=bench.sweep)
    delivery.start()
    until(lambda: any(map(is_chat, library.requests)), 120)
    assert session.call_tool("mem0_search", {"query": "row"})["count"] == 0

    library_process().kill()
    delivery.join()
    library.fault = lambda request: None
    assert bench.drain()
    assert bench.attempts() == ["unknown", "delivered"]
    assert memories(session.call_tool("mem0_search", {"query": "row"})) == ["I row"]


def test_an_answer_that_comes_after_the_worker_gave_up_is_not_stored(
    library, home, make_bench, monkeypatch
):
    bench = make_bench(library.serve(home))
    session = bench.client.session("s")
    session.sync_turn("one", "Noted")
    assert bench.drain()
    child = library_process()
    late = threading.Event()
    library.script = lambda body: late.wait(120) and facts("late")
    with monkeypatch.context() as patch:
        patch.setattr("memspool.providers.mem0.library._WRITE_SECONDS", 5)
        session.sync_turn("two", "Noted")
        [report] = bench.sweep()
    assert "no answer within 5 s" in report.error
    until(library.is_free)
    threads = child.num_threads()
    late.set()
    until(lambda: child.num_threads() < threads)
    assert library.texts() == ["one"]


def test_spacy_is_not_left_to_download_its_model(library, home, make_bench, monkeypatch):
    (home.path / "spacy.py").write_text(f"open({str(home.path / 'imported')!r}, 'w')")
    monkeypatch.setenv("PYTHONPATH", str(home.path), prepend=os.pathsep)
    bench = make_bench(library.serve(home))
    bench.client.session("s").sync_turn("one", "Noted")
    assert bench.drain()
    assert not (home.path / "imported").exists()


@pytest.mark.parametrize(
    ("section", "block", "said"),
    [
        ("llm", {"provider": "openai"}, "oss.llm of mem0.json: it has no key"),
        (
            "embedder",
            {"provider": "ollama"},
            "oss.embedder of mem0.json: it needs the module ollama",
        ),
        ("llm", {"provider": "made-up"}, "Unsupported LLM provider"),
    ],
)
def test_settings_that_the_library_refuses_hold_the_work(
    library, home, make_bench, section, block, said
):
    settings = library.settings()
    settings["oss"]["llm"]["config"]["api_key"] = KEY
    settings["oss"][section] = block
    home.write("mem0.json", json.dumps(settings))
    bench = make_bench(home.configure(provider="mem0"))
    bench.client.session("s").sync_turn("Hello", "Hi")
    [report] = bench.sweep()
    assert said in report.error
    assert bench.attempts() == ["misconfigured"]


@both_versions
def test_platform_requests_equal_those_of_the_vendors_client(home, make_bench):
    def requests(fake):
        for request in fake.requests:
            if not request.is_poll and request.path != "/v1/ping/":
                body = json.loads(request.content or "{}")
                body.get("metadata", {}).pop("memspool_key", None)
                if "timestamp" in body:
                    body["timestamp"] = type(body["timestamp"])
                path = "/".join("ID" if len(s) == 36 else s for s in request.path.split("/"))
                yield request.method, path, request.query, request.headers["authorization"], body

    with FakePlatform() as theirs, FakePlatform() as ours:
        command = [sys.executable, "-c", SDK, theirs.url, theirs.settings()["api_key"]]
        subprocess.run(command, env=foreign_environment(), check=True)

        home.write("mem0.json", json.dumps(ours.settings()))
        bench = make_bench(home.configure(provider="mem0"))
        session = bench.client.session("s")
        session.sync_turn("I row", "Nice")
        assert bench.drain()
        bench.serve()
        [added] = session.call_tool("mem0_add", {"content": "Likes figs"})["memory_ids"]
        session.call_tool("mem0_search", {"query": "figs", "top_k": 5, "rerank": True})
        session.call_tool("mem0_list", {"page_size": 20})
        session.call_tool("mem0_update", {"memory_id": added, "text": "Likes dates"})
        session.call_tool("mem0_delete", {"memory_id": added})
        with bench.context.adapter("mem0") as adapter:
            adapter.list_memories(Origin(session_id="s"), 1000)

    assert len(list(requests(theirs))) == 9
    assert list(requests(ours)) == list(requests(theirs))


class TestContract(SeveralUsers, ContractWithDeleteTool):
    @pytest.fixture
    def rig(self, library, monkeypatch):
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        return Mem0Rig(library, library.settings())
