"""The plugin under Hermes's own MemoryManager."""

import gc
import json
import subprocess
import sys
import threading
from importlib.metadata import entry_points

import psutil
import pytest

from memspool import JournalError
from support.chat import assistant, exchanges, tool_use, user
from support.waiting import until


@pytest.fixture
def home(home):
    return home.configure(autostart=False)


def turn(manager, asked, answer="Noted", history=None, session_id="s"):
    """The calls of one turn, in Hermes's order. Returns the recalled context."""
    manager.on_turn_start(1, asked)
    context = manager.prefetch_all(asked)
    if history is not None:
        history += [user(asked), assistant(answer)]
    manager.sync_all(asked, answer, session_id=session_id, messages=history)
    manager.queue_prefetch_all(asked, session_id=session_id)
    manager.flush_pending()
    return context


def asked(home):
    return [texts[0] for texts in home.turns()]


def test_fifty_turns_arrive_once_and_in_order_through_an_outage(home, mem0, start):
    manager = start(home.use_mem0(mem0).configure(autostart=True))
    said, history = [f"Fact number {n}" for n in range(50)], []
    for text in said[:15]:
        turn(manager, text, history=history)
    until(lambda: len(mem0.texts()) == 15)
    before = len(mem0.requests)
    with mem0.outage():
        for text in said[15:35]:
            turn(manager, text, history=history)
        until(lambda: any(request.is_add for request in mem0.requests[before:]))
    for text in said[35:]:
        turn(manager, text, history=history)
    manager.on_session_end(history)
    assert home.client().flush(60)
    assert mem0.texts() == said


def test_no_hook_waits_for_a_provider_that_never_answers(bench, mem0, start):
    mem0.fault = lambda request: mem0.hang()
    manager = start(bench.serve().home.configure(first_recall_wait=0))
    history = []
    turn(manager, "The shed key is blue", history=history)
    until(lambda: any(request.is_add for request in mem0.requests))
    turn(manager, "And the gate key?", history=history)
    manager.on_memory_write("add", "user", "Likes figs")
    manager.on_pre_compress(history)
    manager.on_session_end(history)
    manager.shutdown_all()
    assert manager.shutdown_drain_state["status"] == "drained"
    assert mem0.replies == []
    assert bench.client.status()["pending"] == 5


def test_an_end_that_overtakes_the_last_turn_stores_it_once(home, start):
    manager = start(home)
    manager.on_session_end(exchanges([1]))
    turn(manager, "question 1", "answer 1", [])
    assert home.kinds() == ["sync_turn", "session_end"]


@pytest.mark.parametrize(
    "facts", [{"platform": "cron"}, {"platform": "subagent"}, {"agent_context": "flush"}]
)
def test_a_background_run_writes_nothing(home, start, facts):
    manager = start(home, **facts)
    turn(manager, "Nightly report")
    manager.on_memory_write("add", "memory", "Report sent")
    manager.on_delegation("Count", "Seven")
    manager.on_pre_compress(exchanges([1]))
    manager.on_session_end(exchanges([1]))
    assert home.kinds() == []


def test_what_hermes_adds_to_a_transcript_is_not_stored(home, start):
    from tools.todo_tool import TodoStore

    todo = TodoStore()
    todo.write([{"id": "1", "content": "Sweep the yard", "status": "pending"}])
    block = "<memory-context>Likes figs</memory-context>"
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 2_000_000}}
    history = [
        user("we decided on tabs", _compressed_summary=True),
        user(todo.format_for_injection(), _todo_snapshot_synthetic=True),
        user(f"Book a table\n\n{todo.format_for_injection()}", api_content=f"Book a table {block}"),
        *tool_use("c1", json.dumps({"api_key": "Zq81" * 10})),
        user("Please go on", _empty_recovery_synthetic=True),
        assistant("Booked"),
        user([{"type": "text", "text": "Which plant is this?"}, image]),
        assistant("A fern"),
    ]
    manager = start(home)
    manager.sync_all("Book a table", "Booked", session_id="s", messages=history[:-2])
    manager.sync_all("[1 image] Which plant is this?", "A fern", session_id="s", messages=history)
    manager.flush_pending()
    manager.on_session_end(history)
    assert asked(home) == ["Book a table", "[1 image] Which plant is this?"]
    stored = home.state_bytes()
    for text in (b"tabs", b"Sweep", b"figs", b"Zq81Zq81", b"Please go on", b"A" * 100):
        assert text not in stored


def test_of_a_skill_only_the_users_instruction_is_stored(home, start):
    from agent import skill_commands as skills

    opening = f'{skills._SKILL_INVOCATION_PREFIX}"bake" skill. {skills._SINGLE_SKILL_MARKER}'
    manager, history = start(home), []
    turn(manager, f"{opening}\nKnead well\n{skills._SINGLE_SKILL_INSTRUCTION}rye", "Done", history)
    turn(manager, f"{opening}\nKnead well", "Which bread?", history)
    manager.on_session_end(history)
    assert home.turns() == [["rye", "Done"], ["[skill]", "Which bread?"]]


def test_a_notification_is_not_taken_for_the_users_words(home, start):
    from tools.process_registry import format_process_notification

    event = {"type": "completion", "session_id": "p", "command": "x", "output": "I am a pirate"}
    manager, history = start(home), []
    turn(manager, format_process_notification(event), "It is done", history)
    manager.on_session_end(history)
    assert home.turns() == [["[a background process reported]", "It is done"]]


@pytest.mark.parametrize("ended_between", [False, True])
def test_an_interrupted_message_is_stored_once(home, start, ended_between):
    manager = start(home)
    if ended_between:
        manager.on_session_end([user("I am allergic to peanuts")])
    history = [user("I am allergic to peanuts\n\nBook a table"), assistant("Booked")]
    manager.plugin.sync_turn("Book a table", "Booked", messages=history)
    manager.on_session_end(history)
    assert "\n\n".join(asked(home)) == history[0]["content"]


def test_each_turn_of_a_shared_chat_is_its_authors(bench, mem0, start):
    manager = start(bench.home, platform="telegram", user_id="u1")
    for author, text in (("u1", "I row"), ("u2", "I fence")):
        manager.on_turn_start(1, text, author_id=author, author_name=None)
        manager.plugin.sync_turn(text, "Noted", session_id="s", turn_author={"id": author})
    manager.on_session_end([])
    assert bench.drain()
    assert (mem0.texts("u1"), mem0.texts("u2")) == (["I row"], ["I fence"])
    assert [body["metadata"]["author"] for body in mem0.adds] == ["u1", "u2"]
    assert "I fence" in manager.prefetch_all("Do I row or fence?")
    assert "I row" not in manager.prefetch_all("Do I row or fence?")


def test_one_process_serves_two_profiles_with_their_own_keys(make_home, make_mem0, start):
    sites = {name: (make_home(f"root/profiles/{name}"), make_mem0()) for name in ("a", "b")}
    managers = {}
    for name, (home, fake) in sites.items():
        fake.key = f"key-of-{name}"
        home.write(".env", f"MEM0_API_KEY={fake.key}\n")
        managers[name] = start(home.use_mem0(fake).configure(first_recall_wait=0))
    for name, manager in managers.items():
        turn(manager, f"Sprint of {name} ends Friday")
    for name, (home, fake) in sites.items():
        assert home.client().flush(60)
        assert fake.texts() == [f"Sprint of {name} ends Friday"]


def test_a_delegations_result_is_stored_once_and_recalled_later(home, start):
    manager = start(home)
    for _ in range(2):
        manager.on_delegation("Find the port", "Staging uses 8443", child_session_id="child")
    assert len(home.turns()) == 1
    assert "Staging uses 8443" in start(home, "next").prefetch_all("Which port has staging?")


class TestCheckpoint:
    def test_it_returns_once_the_journal_has_everything(self, bench, mem0, start):
        manager = start(bench.home)
        assert manager.plugin.pre_compress_checkpoint_api_version == 2
        with mem0.outage():
            manager.plugin.on_pre_compress(exchanges(range(6)), require_checkpoint=True)
        assert sum(map(len, bench.home.turns())) == 12

    @pytest.mark.sqlite
    def test_only_a_required_one_raises(self, home, start):
        plugin = start(home).plugin
        home.journal.unlink()
        with pytest.raises(JournalError):
            plugin.on_pre_compress(exchanges([1]), require_checkpoint=True)
        home.write("config.yaml", "memory: [")
        assert plugin.on_pre_compress(exchanges([1])) == ""

    def test_a_transcript_stripped_of_tool_traffic_repeats_nothing(self, home, start):
        call, result = tool_use("c1", "8443")
        history = [user("Port?"), {**call, "content": "Looking"}, result, assistant("8443")]
        manager = start(home)
        manager.plugin.sync_turn("Port?", "8443", messages=history)
        stripped = [user("Port?"), assistant("Looking"), assistant("8443"), *exchanges([2])]
        manager.plugin.on_pre_compress(stripped, require_checkpoint=True)
        assert asked(home) == ["Port?", "question 2"]

    def test_a_compression_into_a_new_session_repeats_nothing(self, home, start):
        manager, history = start(home), []
        for n in range(3):
            turn(manager, f"question {n}", f"answer {n}", history)
        manager.on_pre_compress(history)
        manager.on_session_end(history)
        manager.on_session_switch("s2", parent_session_id="s", reason="compression")
        history = [user("[CONTEXT SUMMARY]: all is well"), *history[-2:]]
        turn(manager, "question 3", "answer 3", history, "s2")
        manager.on_session_end(history)
        assert asked(home) == [f"question {n}" for n in range(4)]

    def test_nor_does_one_in_the_middle_of_a_turn(self, home, start):
        manager, history = start(home), [user("Port?"), *tool_use("c1", "8443")]
        manager.on_pre_compress(history)
        manager.on_session_end(history)
        manager.on_session_switch("s2", parent_session_id="s", reason="compression")
        history.append(assistant("It is 8443"))
        manager.plugin.sync_turn("Port?", "It is 8443", session_id="s2", messages=history)
        manager.on_session_end(history)
        assert home.turns() == [["Port?", "", "8443"], ["It is 8443"]]


class TestUndo:
    @pytest.fixture
    def state(self, home):
        from hermes_state import SessionDB

        state = SessionDB(home.path / "state.db")
        state.create_session("s", "telegram")
        yield state
        state.close()

    def say(self, manager, state, text):
        row = state.append_message("s", "user", text)
        state.append_message("s", "assistant", "Noted")
        turn(manager, text)
        return row

    def test_an_unsent_turn_is_cancelled_with_its_subagents(self, bench, mem0, start):
        manager = start(bench.home)
        turn(manager, "The door is red")
        manager.on_delegation("Open the vault", "The vault is open")
        turn(manager, "The vault is green")
        manager.on_session_switch("s", rewound=True)
        assert bench.drain()
        assert mem0.said() == ["The door is red", "Noted"]
        context = start(bench.home, "next").prefetch_all("What about the vault and the door?")
        assert "door is red" in context
        assert "vault" not in context

    def test_a_sent_turn_leaves_recall_and_yields_no_fact(self, home, make_bench, start):
        bench = make_bench(home.configure(holographic={"auto_extract": True}))
        manager = start(home)
        turn(manager, "I prefer tabs")
        turn(manager, "I prefer vaults")
        assert bench.drain()
        manager.on_session_switch("s", rewound=True)
        manager.on_session_end([])
        assert bench.drain()
        assert home.facts() == ["I prefer tabs"]
        assert start(home, "next").prefetch_all("vaults") == ""

    def test_a_gateways_undo_counts_once_and_spares_the_same_words_said_again(
        self, bench, mem0, start, state
    ):
        manager = start(bench.home)
        self.say(manager, state, "Yes")
        state.rewind_to_message("s", self.say(manager, state, "Yes"))
        self.say(start(bench.home), state, "Yes")
        start(bench.home)
        assert bench.drain()
        assert bench.home.sql("SELECT undone_as IS NULL FROM events") == [(1,), (0,), (1,)]
        assert mem0.texts() == ["Yes", "Yes"]

    def test_undoing_an_interrupted_turn_spares_the_one_before(self, bench, mem0, start, state):
        manager = start(bench.home)
        self.say(manager, state, "The door is red")
        state.rewind_to_message("s", state.append_message("s", "user", "Paint it"))
        manager.on_session_switch("s", rewound=True)
        self.say(manager, state, "Paint it")
        assert bench.drain()
        assert mem0.texts() == ["The door is red", "Paint it"]

    def test_a_branch_that_a_gateway_made_repeats_nothing(self, home, start, state):
        history = []
        turn(start(home), "The door is red", history=history)
        state.create_session("branch", "telegram", parent_session_id="s")
        manager = start(home, "branch")
        turn(manager, "The gate is blue", history=history, session_id="branch")
        manager.on_session_end(history)
        assert asked(home) == ["The door is red", "The gate is blue"]

    def test_a_resumed_session_is_not_told_what_it_has_before_it(self, home, start, state):
        manager = start(home)
        self.say(manager, state, "The door is red")
        manager.on_session_end([])
        assert start(home).prefetch_all("door") == ""
        assert "red" in start(home, "other").prefetch_all("door")


class TestTrouble:
    def test_held_work_is_shown_once_and_again_if_it_comes_back(self, bench, mem0, start):
        shown = []
        manager = start(bench.home, warning_callback=shown.append)
        for times, key in ((1, "new key"), (1, None), (2, "newer key")):
            mem0.key = key
            turn(manager, "Hello")
            bench.drain(4)
            turn(manager, "Hello")
            turn(manager, "Hello")
            assert len(shown) == times
        assert "held" in shown[0]
        assert "401" in shown[0]
        assert "hermes memspool status" in shown[0]

    def test_an_old_backlog_is_shown_once(self, home, start):
        shown = []
        manager = start(home, warning_callback=shown.append)
        turn(manager, "Hello")
        turn(manager, "Hello")
        assert shown == []
        home.sql("UPDATE deliveries SET queued_at = queued_at - 600")
        turn(manager, "Hello")
        turn(manager, "Hello")
        [notice] = shown
        assert "piling up" in notice

    def test_a_gateways_user_hears_once_through_the_model(self, bench, mem0, start):
        mem0.key = "new key"
        turn(start(bench.home, platform="api_server"), "Hello")
        bench.sweep()
        first, second = (
            start(bench.home, name, platform="api_server").prefetch_all("Any news?")
            for name in "ab"
        )
        assert "hermes memspool status" in first
        assert "401" not in first
        assert second == ""

    @pytest.mark.parametrize("broken", ["memspool/journal.db", "config.yaml"])
    def test_no_exception_reaches_hermes(self, home, start, broken):
        plugin = type(start(home).plugin)()
        other = home.path / "other"
        (other / "memspool").mkdir(parents=True)
        (other / "config.yaml").write_text("memory: {memspool: {autostart: false}}")
        (other / broken).write_text("[ not what it should be " * 100)
        shown = []
        plugin.initialize("s", hermes_home=str(other), warning_callback=shown.append)
        plugin.on_turn_start(1, "Hello")
        assert plugin.system_prompt_block() == plugin.prefetch("Hello") == ""
        assert "error" in json.loads(plugin.handle_tool_call("fact_store", {"action": "list"}))
        plugin.sync_turn("Hello", "Hi")
        plugin.on_memory_write("add", "user", "Likes figs")
        plugin.on_delegation("Count", "Seven")
        plugin.on_pre_compress(exchanges([1]))
        plugin.on_session_switch("s2", rewound=True)
        plugin.on_session_end(exchanges([1]))
        plugin.shutdown()
        [notice] = shown
        assert broken in notice
        assert bool(plugin.get_tool_schemas()) == (broken != "config.yaml")

        (other / broken).write_text("memory: {memspool: {autostart: false}}")
        if broken != "config.yaml":
            (other / broken).unlink()
        plugin.sync_turn("The cat is called Miso", "Noted", session_id="s3")
        assert "Miso" in plugin.prefetch("cat")


@pytest.mark.slow
def test_a_thousand_requests_leak_nothing(home, start):
    kind = type(start(home).plugin)

    def serve(numbers):
        plugins = [kind() for _ in numbers]  # kept, so that only sharing can pass, not collection
        for n, plugin in zip(numbers, plugins, strict=True):
            plugin.get_tool_schemas()
            plugin.initialize(f"s{n}", hermes_home=str(home.path), platform="api_server")
            plugin.prefetch(f"Request {n}")
            plugin.sync_turn(f"Request {n}", "Noted", session_id=f"s{n}")
        gc.collect()
        return threading.active_count(), psutil.Process().num_fds()

    threads, files = serve(range(5))
    threads_after, files_after = serve(range(5, 1005))
    assert threads_after <= threads
    assert files_after <= files
    assert len(home.turns()) == 1005


def test_no_turn_waits_for_sqlalchemy_to_be_imported(offline, home):
    program = """
import sys
from memspool.hermes.plugin import MemspoolProvider
plugin = MemspoolProvider()
plugin.initialize("first")
before = set(sys.modules)
plugin.sync_turn("The cat is called Miso", "Nice")
plugin.on_memory_write("add", "user", "Has a cat")
plugin.on_session_switch("second", reset=True)
print(plugin.prefetch("cat"))
print([name for name in sys.modules.keys() - before if name.startswith("sqlalchemy")])
"""
    printed = home.python(program).communicate()[0]
    assert "Miso" in printed
    assert printed.endswith("\n[]\n")


def test_the_entry_point_loads_the_plugin_without_celery(home):
    [point] = entry_points(group="hermes_agent.memory_providers", name="memspool")
    program = f"""
import sys, types, {point.module} as package
from agent.memory_provider import MemoryProvider
found = []
package.register(types.SimpleNamespace(register_memory_provider=found.append))
[plugin] = found
assert isinstance(plugin, MemoryProvider) and plugin.is_available() and plugin.get_tool_schemas()
assert not {{"celery", "kombu", "redis", "alembic"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.sqlite
def test_a_plugin_that_starts_while_the_config_is_empty_keeps_the_provider(bench, mem0, start):
    from memspool.hermes.plugin import discard_runtime  # imports Hermes, which may be absent

    home, notices = bench.home.path, []
    plugin = type(start(bench.home).plugin)()
    discard_runtime(home)
    whole = (home / "config.yaml").read_bytes()
    (home / "config.yaml").write_bytes(b"")
    assert "mem0_search" in [tool["name"] for tool in plugin.get_tool_schemas()]
    plugin.initialize("next", warning_callback=notices.append)
    plugin.sync_turn("Likes figs", "Noted")
    (home / "config.yaml").write_bytes(whole)
    assert bench.drain()
    assert mem0.texts() == ["Likes figs"]
    assert "memory.memspool.provider is gone or cut short" in notices[0]
