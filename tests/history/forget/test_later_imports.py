"""No file brings back what was forgotten or pruned."""

import json

import pytest

from support.chat import assistant, user
from support.erasing import forget, on_disk, prune, say

SECRET = "The quokka is called Zanzibar"


@pytest.mark.parametrize("choice", [{"session": "s"}, {"user": "ann"}, {"match": "zanzibar"}])
def test_neither_an_old_export_nor_a_new_homes_import(offline, home, make_home, tmp_path, choice):
    old, new = tmp_path / "old.jsonl", tmp_path / "new.jsonl"
    session = offline.session("s", "ann", title="Zanzibar")
    session.sync_turn(SECRET, "Noted")
    session.mirror("add", "user", SECRET)
    session.call_tool("fact_store", {"action": "add", "content": SECRET})
    say(offline, "Tea, no sugar", session="other")
    offline.export_history(old)
    forget(offline, **choice)
    offline.export_history(new)
    assert "zanzibar" not in new.read_text().lower()

    elsewhere = make_home("elsewhere").configure(autostart=False)
    elsewhere.client().import_history(new)
    for each in (home, elsewhere):
        each.client().import_history(old)
        assert each.turns() == [["Tea, no sugar", "Noted"]]
        assert not on_disk(each, "zanzibar")


def test_nor_a_transcript_under_another_name_or_a_memory_file(offline, home, tmp_path):
    said = [user(SECRET), assistant("Noted"), user("Hi"), assistant("Hello")]
    for name in ("first", "second"):
        (tmp_path / f"{name}.json").write_text(json.dumps({"session_id": name, "messages": said}))
    (tmp_path / "MEMORY.md").write_text(SECRET)
    for name in ("first.json", "MEMORY.md"):
        offline.import_history(tmp_path / name)
    forget(offline, match="zanzibar")
    for name in ("first.json", "second.json", "MEMORY.md"):
        offline.import_history(tmp_path / name)
    assert home.turns() == [["Hi", "Hello"]] * 2
    assert not on_disk(home, "zanzibar")


def test_pruned_turns_are_not_sent_again(bench, mem0, home, tmp_path):
    chat, export = tmp_path / "chat.json", tmp_path / "export.jsonl"
    client = home.client()
    chat.write_text(json.dumps([user("From a file"), assistant("Noted")]))
    client.import_history(chat)
    say(bench.client, "Said live")
    client.export_history(export)  # with both still pending
    assert bench.drain()
    assert prune(bench.client)["turns"] == 2
    for source in (chat, export):
        client.import_history(source)
    assert bench.drain()
    assert (home.turns(), len(mem0.adds)) == ([], 2)
