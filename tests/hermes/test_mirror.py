"""Hermes's own memory tool writes the files, with the hook and without."""

import json
import os

import pytest

from memspool.config.editing import update_yaml


class Agent:
    def __init__(self, manager):
        self.manager = manager

    def write(self, hook=True, **arguments):
        from tools.memory_tool import MemoryStore, memory_tool

        store = MemoryStore()
        store.load_from_disk()
        arguments = {"target": "user", **arguments}
        result = memory_tool(store=store, **arguments)
        assert '"success": true' in result

        def report():
            self.manager.notify_memory_tool_write(result, arguments)

        return report() if hook else report

    def end_turn(self):
        self.manager.on_turn_start(1, "Hello")
        self.manager.plugin.sync_turn("", "Noted")


@pytest.fixture
def agent(bench, start):
    return Agent(start(bench.home))


@pytest.fixture
def user_md(home):
    (home.path / "memories").mkdir(exist_ok=True)
    return home.path / "memories" / "USER.md"


def changes(home):
    sql = (
        "SELECT payload FROM events WHERE kind = 'mirror_write' "
        "AND id IN (SELECT event_id FROM deliveries) ORDER BY id"
    )
    return [json.loads(payload)["action"] for (payload,) in home.sql(sql)]


@pytest.mark.parametrize("hook", ["first", "after the comparison", "never"])
def test_each_change_is_sent_once(bench, mem0, agent, hook):
    steps = [
        ({"action": "add", "content": "Editor is nano"}, ["Editor is nano"]),
        ({"action": "add", "content": "Editor is nano"}, ["Editor is nano"]),
        ({"action": "replace", "old_text": "nano", "content": "Editor is vi"}, ["Editor is vi"]),
        ({"action": "remove", "old_text": "is vi"}, []),
    ]
    for change, expected in steps:
        report = agent.write(hook == "first", **change)
        agent.end_turn()
        if hook == "after the comparison":
            report()
        agent.end_turn()
        assert bench.drain()
        assert mem0.texts() == expected
    assert changes(bench.home) == ["add", "replace", "remove"]


@pytest.mark.parametrize(("count", "actions"), [(3, {"replace"}), (51, {"remove", "add"})])
def test_a_file_that_is_rewritten_whole_is_mirrored(bench, mem0, agent, user_md, count, actions):
    for state in ("open", "shut"):
        texts = [f"Gate {number} is {state}" for number in range(count)]
        user_md.write_text("\n§\n".join(texts))
        agent.end_turn()
    assert bench.drain()
    assert sorted(mem0.texts()) == sorted(texts)
    assert set(changes(bench.home)[count:]) == actions


def test_a_batch_is_sent_as_it_was_made(bench, mem0, agent):
    agent.write(action="add", content="Likes figs")
    operations = [
        {"action": "add", "content": "Port is 81"},
        {"action": "replace", "old_text": "81", "content": "Port is 82"},
        {"action": "remove", "old_text": "figs"},
    ]
    agent.write(operations=operations)
    agent.end_turn()
    assert bench.drain()
    assert mem0.texts() == ["Port is 82"]
    assert changes(bench.home) == ["add", "add", "replace", "remove"]


def test_a_reported_change_to_an_entry_not_yet_seen(bench, mem0, agent):
    agent.write(hook=False, action="add", content="Port is 81")
    agent.write(action="replace", old_text="81", content="Port is 82")
    agent.end_turn()
    assert bench.drain()
    assert mem0.texts() == ["Port is 82"]


def test_a_reset_between_sessions_is_out_of_recall_at_once(bench, mem0, agent, start, user_md):
    agent.write(action="add", content="Likes figs")
    assert bench.drain()
    user_md.unlink()
    assert start(bench.home, "next").prefetch_all("figs") == ""
    assert bench.drain()
    assert mem0.texts() == []


def test_entries_from_before_are_not_sent_but_their_changes_are(bench, mem0, start, user_md):
    user_md.write_text("Likes figs\n§\nEditor is nano")
    mem0.plant("Editor is nano")
    agent = Agent(start(bench.home))
    agent.end_turn()
    assert changes(bench.home) == []
    agent.write(action="replace", old_text="nano", content="Editor is helix")
    assert bench.drain()
    assert mem0.texts() == ["Editor is helix"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_saving_the_file_in_an_editor_changes_nothing(bench, agent, user_md, encoding):
    agent.write(action="add", content="Likes figs\nand crêpes")
    agent.write(action="add", content="Editor is nano")
    user_md.write_bytes((user_md.read_text() + "\n").replace("\n", "\r\n").encode(encoding))
    agent.end_turn()
    assert changes(bench.home) == ["add", "add"]


def test_entries_stay_with_the_user_who_wrote_them(bench, mem0, start):
    first, second = (Agent(start(bench.home, name, user_id=name)) for name in ("u1", "u2"))
    first.write(action="add", content="Sport is rowing")
    first.end_turn()
    first.write(hook=False, action="add", content="Likes figs")
    second.end_turn()
    second.write(action="replace", old_text="rowing", content="Sport is fencing")
    first.end_turn()
    assert bench.drain()
    assert (mem0.texts("u1"), mem0.texts("u2")) == (["Likes figs"], ["Sport is fencing"])


def test_a_gateway_user_replaces_an_entry_from_before(bench, mem0, start, user_md):
    user_md.write_text("Editor is nano")
    mem0.plant("Editor is nano", "u1")
    Agent(start(bench.home, user_id="u1")).write(
        action="replace", old_text="nano", content="Editor is helix"
    )
    assert bench.drain()
    assert mem0.texts() == ["Editor is helix"]


def test_what_changes_while_memory_is_off_is_never_sent(bench, agent):
    config = bench.home.path / "config.yaml"
    update_yaml(config, {"memory.memspool.provider": "none"})
    agent.write(action="add", content="Likes figs")
    agent.end_turn()
    update_yaml(config, {"memory.memspool.provider": "mem0"})
    agent.end_turn()
    assert changes(bench.home) == []


def test_a_report_overrules_the_guess_of_a_comparison_that_came_first(bench, mem0, start):
    first, second = (Agent(start(bench.home, name, user_id=name)) for name in ("u1", "u2"))
    report = first.write(hook=False, action="add", content="Likes figs")
    second.end_turn()
    report()
    assert second.manager.prefetch_all("figs") == ""
    assert bench.drain()
    assert (mem0.texts("u1"), mem0.texts("u2")) == (["Likes figs"], [])


def test_after_hermes_memory_off_only_removals_are_caught_up(bench, mem0, agent, start):
    agent.write(action="add", content="Likes figs")
    update_yaml(bench.home.path / "config.yaml", {"memory.provider": ""})
    agent.write(hook=False, action="remove", old_text="figs")
    agent.write(hook=False, action="add", content="Written while off")
    Agent(start(bench.home)).end_turn()
    assert changes(bench.home) == ["add", "remove"]


ENTRIES = ["Любит инжир", "Editor is nano", "Port is 8123"]


def with_three_entries(agent, target="user"):
    for text in ENTRIES:
        agent.write(action="add", content=text, target=target)
    agent.end_turn()


@pytest.mark.parametrize("target", ["memory", "user"])
def test_a_stray_byte_deletes_nothing_and_the_chat_hears_of_it(bench, mem0, start, target):
    notices = []
    agent = Agent(start(bench.home, warning_callback=notices.append))
    with_three_entries(agent, target)
    path = bench.home.path / "memories" / f"{target.upper()}.md"
    other = "user" if target == "memory" else "memory"
    agent.write(hook=False, action="add", content="Sport is rowing", target=other)
    path.write_bytes(path.read_bytes() + b"\xe9")
    agent.end_turn()
    assert bench.drain()
    assert mem0.texts() == [*ENTRIES, "Sport is rowing"]
    [notice] = notices
    assert f"{path}, line 5: not text in UTF-8; save it as UTF-8" in notice


def test_a_file_that_is_being_saved_deletes_nothing(bench, agent, start, user_md):
    with_three_entries(agent)
    whole = user_md.read_bytes()
    for length in (0, 3, 10, len(whole) - 15, len(whole) - 12, len(whole) - 2):
        user_md.write_bytes(whole[:length])
        agent.end_turn()
    bench.home.write("memories/USER.md", "")
    Agent(start(bench.home, "next")).end_turn()
    user_md.write_bytes(whole)
    agent.end_turn()
    assert changes(bench.home) == ["add"] * 3


def test_edits_by_hand_are_mirrored_and_a_lost_end_once_it_has_lasted(bench, mem0, agent, user_md):
    with_three_entries(agent)
    user_md.write_text("Любит инжир\n§\nPort is 8123")
    agent.end_turn()
    assert bench.drain()
    assert mem0.texts() == ["Любит инжир", "Port is 8123"]
    user_md.write_text("")
    agent.end_turn()
    assert changes(bench.home).count("remove") == 1
    os.utime(user_md, (0, user_md.stat().st_mtime - 60))
    agent.end_turn()
    assert bench.drain()
    assert mem0.texts() == []
