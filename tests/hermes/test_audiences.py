"""Who recalls what behind a Hermes gateway: in private, in groups, and on several platforms."""

import gzip
import uuid
from contextlib import closing
from pathlib import Path

import pytest

from memspool.journal.search import passages
from support.erasing import forget
from support.transfer import exported, imported

RESIGN = "I may resign on Friday"
ASK = "Who is free on Friday?"


@pytest.fixture
def chat(start, home):
    """Opens a new session of a gateway's, as a user in a private chat or in a group."""

    def chat(user="alex", group=None, platform="slack", session=None):
        place = {"chat_type": "group" if group else "dm", "chat_id": group or f"D-{user}"}
        name = session or uuid.uuid4().hex
        return start(home, name, platform=platform, user_id=user, **place).plugin

    return chat


@pytest.fixture
def served(bench, home):
    """Recall waits for the fake Mem0, and a test chooses whether the journal answers too."""
    home.configure(recall_wait=30)
    return bench.serve()


def say(bench, plugin, text):
    plugin.sync_turn(text, "Noted")
    assert bench.client.flush()


@pytest.mark.parametrize("recall_history", [True, False])
def test_private_words_stay_out_of_a_group(served, home, chat, recall_history):
    home.configure(recall_history=recall_history)
    say(served, chat(), RESIGN)
    assert "resign" in chat().prefetch(ASK)  # and so it is in the cache
    in_group = chat(group="C1")
    assert in_group.prefetch(ASK) == ""
    assert "resign" not in in_group.handle_tool_call("mem0_search", {"query": ASK})


def test_a_groups_words_reach_that_group_and_the_speaker_in_private(served, chat):
    say(served, chat(group="C1"), "The offsite is on Friday")
    assert "The offsite" in chat(group="C1").prefetch(ASK)
    assert "\nAnother user: The offsite" in chat("bo", group="C1").prefetch(ASK)
    assert "offsite" in chat().prefetch(ASK)
    for elsewhere in (chat(group="C2"), chat("bo"), chat(group="C1", platform="irc")):
        assert elsewhere.prefetch(ASK) == ""


def test_a_shared_session_is_not_told_what_it_has_in_its_context(bench, chat):
    chat(group="C1", session="shared").sync_turn("The offsite is on Friday", "Noted")
    assert chat("bo", group="C1", session="shared").prefetch(ASK) == ""


def test_one_id_on_two_platforms_is_two_people(served, mem0, chat):
    say(served, chat(), RESIGN)
    assert "resign" in chat().prefetch(ASK)
    assert chat(platform="irc").prefetch(ASK) == ""
    say(served, chat(platform="irc"), "I am away on Friday")
    assert "away" not in chat().prefetch(ASK)
    # The first keeps the id under which stock Hermes knows them.
    assert (mem0.texts("alex"), mem0.texts("irc:alex")) == ([RESIGN], ["I am away on Friday"])

    forget(served.client, user="irc:alex")
    assert mem0.texts() == [RESIGN]
    assert "I may resign" in chat().prefetch(ASK)


def test_an_id_belongs_to_the_platform_whose_past_was_indexed(served, mem0, home, chat):
    from hermes_state import SessionDB

    with closing(SessionDB(home.path / "state.db")) as state:
        state.create_session("past", "slack", user_id="alex")
        state.append_message("past", "user", "Hello")
    mem0.plant(RESIGN, "alex")
    assert chat(platform="irc").prefetch(ASK) == ""  # the install has indexed Hermes's past
    assert "resign" in chat().prefetch(ASK)


def test_an_export_keeps_each_namesake_with_their_own_memories(
    served, mem0, chat, make_home, make_bench, start
):
    chat().prefetch(ASK)
    say(served, chat(platform="irc"), RESIGN)
    moved = make_bench(make_home("moved").use_mem0(mem0))
    imported(moved.client, exported(served.client))
    start(moved.home, platform="irc", user_id="alex").plugin.sync_turn("Later", "Noted")
    assert moved.drain()
    assert mem0.texts("irc:alex") == [RESIGN, "Later"]


def test_an_entry_that_is_changed_in_a_group_leaves_its_private_place(served, mem0, chat):
    chat().on_memory_write("add", "user", "Editor is nano")
    chat(group="C1").on_memory_write("replace", "user", "Editor is helix", {"old_text": "nano"})
    assert served.client.flush()
    assert (mem0.texts("alex"), mem0.texts()) == ([], ["Editor is helix"])
    chat().on_memory_write("remove", "user", "", {"old_text": "helix"})
    assert served.client.flush()
    assert mem0.texts() == []


@pytest.mark.parametrize(("isolate_users", "shared"), [(None, True), (True, False)])
def test_a_store_that_stock_shares_stays_so_unless_users_are_isolated(
    make_bench, home, chat, isolate_users, shared
):
    make_bench(home.configure(isolate_users=isolate_users)).serve()
    chat().handle_tool_call("fact_store", {"action": "add", "content": RESIGN})
    for other in (chat("bo"), chat(group="C1"), chat(platform="irc")):
        assert ("resign" in other.handle_tool_call("fact_store", {"action": "list"})) == shared
    assert "resign" in chat().handle_tool_call("fact_store", {"action": "list"})


@pytest.mark.sqlite
def test_history_from_an_earlier_release_keeps_to_its_audience(home, chat):
    """That release's journal has one turn of alex's in each of these four places."""
    packed = Path(__file__).parents[1] / "data" / "gateway-0004.db.gz"
    home.journal.parent.mkdir()
    home.journal.write_bytes(gzip.decompress(packed.read_bytes()))
    home.configure(autostart=False)

    def recalled(plugin):
        context = plugin.prefetch("Friday")
        return {place for place in ("private", "group", "unknown", "irc") if place in context}

    assert recalled(chat()) == {"private", "group", "unknown"}
    assert recalled(chat("bo", group="C1")) == recalled(chat(group="C1")) == {"group"}
    assert recalled(chat(platform="irc")) == {"irc"}
    assert home.sql("SELECT platform FROM id_claims") == [("slack",)]


def test_what_an_earlier_release_writes_after_the_migration_keeps_to_its_audience(
    bench, home, mem0, chat
):
    chat().sync_turn("Hello", "Noted")
    chat(platform="irc").sync_turn(RESIGN, "Noted")
    chat(group="C1").sync_turn("The offsite is on Friday", "Noted")
    home.sql("UPDATE passages SET platform = NULL, group_id = NULL, role = NULL")
    home.sql(
        "UPDATE events SET origin = REPLACE(origin, ?, '')", ',"isolated":false,"gateway":true'
    )
    assert chat().prefetch(ASK) == ""
    with bench.context.database.write() as tx:  # as a worker does in the background
        for event_id in passages.next_outdated(tx, "default", 100):
            passages.reindex(tx, event_id)
    assert "offsite" in chat("bo", group="C1").prefetch(ASK)
    assert "resign" not in chat().prefetch(ASK)
    assert bench.drain()
    assert (mem0.texts("alex"), mem0.texts("irc:alex")) == (["Hello"], [RESIGN])
    forget(bench.client, user="irc:alex")
    assert bench.drain()
    assert RESIGN not in mem0.texts()
