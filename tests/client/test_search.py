"""`Session.search`, and the lists of what is remembered."""

import asyncio
import io
import json
import time
from datetime import UTC, date, datetime, timedelta

import pytest

from memspool import AsyncClient, InvalidInput, JournalError
from support.programs import free_port


def texts(results):
    return [each["text"] for each in results]


def import_at(client, session, when, text):
    line = {"session_id": session, "timestamp": when, "role": "user", "content": text}
    assert client.import_history(io.BytesIO(json.dumps(line).encode()))["turns"] == 1


def test_a_result_is_a_match_and_says_where_it_is_from(offline):
    session = offline.session("chat")
    session.sync_turn("The boiler is serviced in March", "Good to know.")
    session.sync_turn("I had soup for lunch", "Enjoy.")
    session.mirror("add", "memory", "The boiler's fuse is in the cellar")
    results = session.search("boiler")
    assert {(e["text"], e["source"], e["speaker"], e["session_id"]) for e in results} == {
        ("The boiler is serviced in March", "conversation", "User", "chat"),
        ("The boiler's fuse is in the cellar", "note", None, None),
    }
    assert results[0]["score"] >= results[1]["score"] > 0
    assert results[0]["id"] != results[1]["id"]
    assert results[0]["created_at"] == pytest.approx(time.time(), abs=60)
    assert session.search("How long should I poach an egg?") == []
    assert offline.session("chat", "someone else").search("boiler") == []


def test_near_duplicates_count_once_and_the_largest_limit_is_filled(offline):
    session = offline.session("chat")
    for number in range(60):
        session.sync_turn(f"Invoice A{number} went to client{number}", "The ledger is updated.")
    assert texts(session.search("ledger")) == ["The ledger is updated."]
    assert len(session.search("invoice")) == 10
    assert len(set(texts(session.search("invoice", limit=50)))) == 50


def test_a_query_is_never_small_talk_or_a_follow_up(offline):
    session = offline.session("chat")
    session.sync_turn("Uploads retry three times", "Fine.")
    session.sync_turn("The kettle is broken", "Oh.")
    assert texts(session.search("retry")) == ["Uploads retry three times"]
    assert texts(session.search("its uploads")) == ["Uploads retry three times"]


def test_since_and_until_take_the_usual_forms(offline):
    noon = datetime(2024, 3, 14, 12).astimezone()
    import_at(offline, "old", noon.timestamp(), "The gate was painted green")
    offline.session("new").sync_turn("Someone dented the gate", "Oh.")

    def found(**span):
        return [each["session_id"] for each in offline.session("s").search("gate", **span)]

    later = noon + timedelta(hours=1)
    moments = [later, later.replace(tzinfo=None), later.astimezone(UTC).isoformat()]
    moments += [later.timestamp(), f"{later.timestamp():.0f}", "7d", " 2 Weeks ago", timedelta(1)]
    for moment in moments:
        assert (found(since=moment), found(until=moment)) == (["new"], ["old"]), moment
    for day in (date(2024, 3, 14), "2024-03-14", "20240314"):
        assert found(since=day, until=day) == ["old"]
    assert found(until="2024-03-13") == []


def test_bad_arguments_are_refused_by_name(offline):
    session = offline.session("s")
    wrong = {"query": ["", None], "limit": [0, 51, True, "5"]}
    wrong["since"] = ["soon", "7", "2024-02-30", float("nan"), 1.7e12, True, timedelta(-1)]
    for name, values in wrong.items():
        for value in values:
            with pytest.raises(InvalidInput, match=name):
                session.search(**{"query": "gate", name: value})
    with pytest.raises(InvalidInput, match="later than until"):
        session.search("gate", since="1d", until="7d")


def test_a_search_waits_for_a_provider_that_a_turn_would_not(bench, home, mem0):
    bench.client.session("old").sync_turn("I drive a Skoda", "Nice.")
    assert bench.drain()
    bench.serve()
    home.configure(recall_history=False, recall_wait=0, first_recall_wait=0)
    [result] = bench.client.session("new").search("Skoda")
    assert (result["text"], result["source"]) == ("I drive a Skoda", "provider")


@pytest.mark.sqlite
def test_a_search_raises_where_a_recall_is_silent(home):
    pytest.importorskip("psycopg", reason="needs the postgres extra")
    url = f"postgresql://nobody@127.0.0.1:{free_port()}/none"
    session = home.configure(database_url=url).client().session("s")
    assert session.prefetch("gate") == ""
    with pytest.raises(JournalError):
        session.search("gate")


def test_sessions_are_listed_for_their_own_user(offline):
    import_at(offline, "old", 1_700_000_000, "Hello")
    for text in ("One", "Two"):
        offline.session("new", title="Counting").sync_turn(text, "Yes")
    offline.session("hers", "ada", "slack").sync_turn("Three", "Yes")
    offline.session("silent").end()
    new, old = offline.sessions()
    assert (new["id"], new["title"], new["turns"]) == ("new", "Counting", 2)
    assert (old["id"], old["created_at"], old["updated_at"]) == ("old", 1.7e9, 1.7e9)
    assert [(each["id"], each["platform"]) for each in offline.sessions("ada")] == [
        ("hers", "slack")
    ]
    offline.forget(user="ada")
    assert offline.sessions("ada") == []
    with pytest.raises(InvalidInput, match="user_id"):
        offline.sessions("")


def test_the_asyncio_forms(home):
    async def main():
        async with AsyncClient(home.configure(autostart=False).path) as client:
            session = client.session("chat")
            await session.sync_turn("The gate is green", "Nice.")
            assert texts(await session.search("gate", limit=1)) == ["The gate is green"]
            assert [each["id"] for each in await client.sessions()] == ["chat"]
            await session.mirror("add", "user", "Likes figs")
            assert texts(await client.memories()) == ["Likes figs"]

    asyncio.run(main())
