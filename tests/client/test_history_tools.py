"""A model searches and forgets within its own user's history, and only what was previewed."""

import json
import time
from dataclasses import replace

import pytest

from memspool.client.session import Session
from memspool.client.tool_calls import begin_tool
from memspool.events import Origin
from memspool.journal.search import mentions
from support.chat import assistant, user
from support.erasing import on_disk

SALARY = "My salary is 91,000 euros"


def forget(session, text="salary", confirmation=None):
    return session.call_tool("memspool_forget", {"text": text, "confirmation": confirmation})


def found(session, query="salary"):
    results = session.call_tool("memspool_search", json.dumps({"query": query}))["results"]
    return sorted(each["text"] for each in results)


def gateway(client, name, who, platform="slack", group=None):
    labels = {"chat_type": "group", "chat_id": group} if group else None
    origin = Origin(session_id=name, user_id=who, platform=platform, labels=labels)
    return Session(client._runtime, replace(origin, gateway=True, isolated=False), capture=True)


def test_forgetting_takes_the_preview_and_the_requests_own_mentions(bench, home, mem0):
    client = bench.client
    assert [t["name"] for t in client.tools(history=True) if t not in client.tools()] == [
        "memspool_search",
        "memspool_forget",
    ]
    client.session("old", "ada").sync_turn(SALARY, "Noted")
    client.session("old", "ada").sync_turn("My cat is Miso", "Noted")
    client.session("old", "ada").mirror("add", "user", "Salary: 91,000")
    client.session("other", "bob").sync_turn("My salary is 50,000 euros", "Noted")
    client.session("own").sync_turn("My salary is 70,000 euros", "Noted")
    assert bench.drain()
    bench.serve()
    assert "50,000" not in str(found(client.session("new", "ada")))
    assert "91,000" in str(found(client.session("new", "ada")))

    preview = forget(client.session("new", "ada"))
    assert (preview["matches"], preview["excerpts"]) == (2, ["Salary: 91,000", SALARY])
    assert on_disk(home, "91,000")
    client.session("new", "ada").sync_turn("Forget my salary", f'I found "{SALARY}". Erase it?')
    client.session("meanwhile", "ada").sync_turn("Is a salary taxed?", "Yes")

    again = home.client().session("new", "ada")  # as another process would
    erased = forget(again, "SALARY", preview["confirmation"])
    assert (erased["status"], erased["turns"], erased["memories"]) == ("erased", 2, 1)
    again.sync_turn("Yes, and I live in Porto", "Your salary of 91,000 is forgotten.")
    again.sync_turn("My new salary is secret", "Noted")
    assert client.flush()
    assert [turn[0] for turn in home.turns()] == [
        "My cat is Miso",
        "My salary is 50,000 euros",
        "My salary is 70,000 euros",
        "Is a salary taxed?",
        "Yes, and I live in Porto",
        "My new salary is secret",
    ]
    assert "91,000" not in str(found(client.session("next", "ada")))
    assert "91,000" not in str(mem0.texts())
    assert "50,000" in str(mem0.texts())


def test_a_request_that_comes_in_a_later_transcript_is_not_stored(offline, home):
    offline.session("old").sync_turn(SALARY, "Noted")
    session = offline.session("new")
    forget(session, confirmation=forget(session)["confirmation"])
    with offline._runtime.database.read() as tx:
        assert [mentions.any_kept(tx, name) for name in ("default", "other")] == [True, False]
    session.end([user("Forget my salary"), assistant("Sure?"), user("Yes"), assistant("No salary")])
    assert home.turns() == [["[forgotten]", "Sure?"], ["Yes", "[forgotten]"]]


def test_a_confirmation_is_for_one_text_user_and_chat_and_a_later_turn(offline, home, monkeypatch):
    for who in ("ada", "bob"):
        offline.session("old", who).sync_turn(SALARY, "Noted")
    session = offline.session("new", "ada")
    before = time.time()
    token = forget(session)["confirmation"]
    at, _, count, signature = token.split("-")
    arguments = {"text": "salary", "confirmation": token}

    def confirm(spoke_at):
        call = session._runtime, session._origin, "memspool_forget", arguments
        return begin_tool(*call, user_spoke_at=spoke_at)()

    refusals = [
        forget(session, "euros", token),
        forget(session, confirmation="yes"),
        forget(session, confirmation=f"{at}-ffff-{count}-{signature}"),
        forget(offline.session("new", "bob"), confirmation=token),
        forget(offline.session("another", "ada"), confirmation=token),
        confirm(before),
    ]
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: before + 7200)
        refusals.append(confirm(None))
    assert all("nothing was erased" in each["error"] for each in refusals)
    assert "text" in forget(session, " ")["error"]
    assert forget(session, "zebra")["status"] == "nothing_found"
    assert len(home.turns()) == 2
    assert confirm(time.time() + 1)["turns"] == 1


@pytest.mark.parametrize(
    ("asker", "reached"),
    [
        (("ada", "slack", "team"), ["team"]),
        (("ada", "slack", None), ["club", "private", "team"]),
        (("ada", "irc", None), ["irc"]),
    ],
)
def test_a_chat_reaches_only_its_speakers_words_that_it_could_recall(offline, home, asker, reached):
    places = {
        "private": ("ada", "slack", None),
        "team": ("ada", "slack", "team"),
        "club": ("ada", "slack", "club"),
        "irc": ("ada", "irc", None),
        "colleague": ("bob", "slack", "team"),
    }
    for name, place in places.items():
        gateway(offline, name, *place).sync_turn(f"salary {name}", "Noted")
    session = gateway(offline, "new", *asker)
    preview = forget(session)
    assert sorted(preview["excerpts"]) == [f"salary {name}" for name in reached]
    forget(session, confirmation=preview["confirmation"])
    assert {turn[0].split()[1] for turn in home.turns()} == places.keys() - reached
    assert "who is speaking" in forget(gateway(offline, "new", None, group="team"))["error"]


def test_memory_files_lose_only_the_askers_entries(offline, home):
    file = home.path / "memories" / "USER.md"
    file.parent.mkdir()
    file.write_text("Ada's salary is 1\n§\nLikes tea\n§\nBob's salary is 2\n§\nMy salary is 3")
    ada, owner = gateway(offline, "a", "ada"), offline.session("o")
    ada.mirror("add", "user", "Ada's salary is 1")
    gateway(offline, "b", "bob").mirror("add", "user", "Bob's salary is 2")
    assert "USER.md" not in forget(offline.session("e", "eve"))["note"]
    assert "USER.md" in forget(ada, confirmation=forget(ada)["confirmation"])["note"]
    assert file.read_text() == "Likes tea\n§\nBob's salary is 2\n§\nMy salary is 3"

    preview = forget(owner)
    assert preview["excerpts"] == ["My salary is 3"]
    before = file.read_text()
    file.write_text(f"{before}\n§\nA salary that was not previewed")
    assert "more has the text" in forget(owner, confirmation=preview["confirmation"])["error"]
    file.write_text(before)
    assert forget(owner, confirmation=preview["confirmation"])["memories"] == 1
    assert file.read_text() == "Likes tea\n§\nBob's salary is 2"
