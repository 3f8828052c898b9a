import asyncio
import gc
import inspect
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from memspool import (
    AsyncClient,
    AsyncSession,
    Client,
    EventTooLarge,
    InvalidInput,
    Session,
    SettingsError,
)
from memspool.ingest.runtime import Runtime
from support.chat import assistant, user
from support.waiting import until


@pytest.fixture
def client(home):
    client = AsyncClient(home.configure(autostart=False).path)
    yield client
    asyncio.run(client.close())


@contextmanager
def stalled(monkeypatch):
    """Every call stops on its way to the journal, until the block ends."""
    go, refresh = threading.Event(), Runtime.refresh
    monkeypatch.setattr(Runtime, "refresh", lambda self: go.wait(30) and refresh(self))
    try:
        yield
    finally:
        go.set()


@pytest.mark.parametrize(("blocking", "twin"), [(Client, AsyncClient), (Session, AsyncSession)])
def test_it_has_every_call_with_the_same_arguments(blocking, twin):
    def calls(kind):
        methods = {name: getattr(kind, name) for name in dir(kind) if not name.startswith("_")}
        return {name: inspect.signature(method).parameters for name, method in methods.items()}

    assert calls(twin) == calls(blocking)


def test_a_conversation_runs_nothing_of_the_client_on_the_loop(make_bench, home):
    make_bench(home).serve()
    on_the_loop, kept_from_finalising = set(), []

    async def talk():
        async with AsyncClient(home.path) as client:
            kept_from_finalising.append(client)
            session = client.session("s", "ann")
            assert "fact_store" in await session.system_prompt()
            assert (await client.tools())[0]["name"] == "fact_store"
            await session.sync_turn("My cat is called Miso", "Noted")
            await session.mirror("add", "user", "Has a cat")
            await session.pre_compress([user("Hello"), assistant("Hi")])
            added = await session.call_tool("fact_store", {"action": "add", "content": "Figs"})
            assert added["status"] == "added"
            await session.end()
            assert await client.flush()
            assert (await client.status())["pending"] == 0
            return await (await client.session("next", "ann")).prefetch("cat")

    gc.collect()  # or an earlier test's journal might be finalised on the loop
    sys.setprofile(lambda frame, *_: on_the_loop.add(frame.f_globals.get("__name__", "")))
    try:
        context = asyncio.run(talk())
    finally:
        sys.setprofile(None)
    assert "Miso" in context
    assert home.facts() == ["Has a cat", "Figs"]
    assert {name for name in on_the_loop if name.startswith("memspool")} == {
        "memspool.client.async_client",
        "memspool.client.threads",
        "memspool.ingest.arguments",
        "memspool.text.safe",
    }


def test_writes_keep_the_order_of_the_calls(client, home):
    async def talk():
        writes = [client.session("s").sync_turn(f"turn {n}", "ok") for n in range(20)]
        session = client.session("s")
        writes.append(session.call_tool("fact_store", {"action": "add", "content": "Figs"}))
        writes += [session.mirror("add", "user", "Tea"), session.end()]
        await asyncio.gather(*reversed(writes))

    asyncio.run(talk())
    assert home.turns() == [[f"turn {n}", "ok"] for n in range(20)]
    assert home.kinds()[20:] == ["call_tool", "mirror_write", "session_end"]


def test_the_caller_may_change_its_messages_at_once(client, home, monkeypatch):
    async def talk():
        messages = [user([{"type": "text", "text": "As said"}]), assistant("ok")]
        with stalled(monkeypatch):
            write = asyncio.create_task(client.session("s").end(messages))
            messages[0]["content"][0]["text"] = "Changed"
            messages.clear()
        await write

    asyncio.run(talk())
    assert home.turns() == [["As said", "ok"]]


def test_a_cancelled_write_is_whole_and_close_waits_for_it(client, home, monkeypatch):
    transcript = [said for n in range(150) for said in (user(f"turn {n}"), assistant("ok"))]

    async def talk():
        session = client.session("s")
        with stalled(monkeypatch):
            for write in (session.pre_compress(transcript), session.sync_turn("last", "ok")):
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(write, 0.01)
        await client.close()

    asyncio.run(talk())
    assert [turn[0] for turn in home.turns()] == [*(f"turn {n}" for n in range(150)), "last"]


def test_a_failure_is_raised_or_else_logged(client, caplog):
    async def talk():
        session = client.session("s")
        with pytest.raises(InvalidInput, match="target"):
            await session.mirror("add", "nowhere", "Tea")
        abandoned = asyncio.create_task(session.mirror("juggle", "user", "Tea"))
        abandoned.cancel()
        await session.sync_turn("The line goes on", "ok")

    asyncio.run(talk())
    gc.collect()
    until(lambda: caplog.messages)
    [logged] = caplog.messages
    assert "action must be one of" in logged


def test_waiting_calls_hold_up_no_write(make_bench, home):
    bench = make_bench(home.configure(tool_wait=600)).serve(deliveries=False)

    async def talk():
        async with AsyncClient(home.path) as client:
            session = client.session("s")
            facts = ({"action": "add", "content": f"Fact {n}"} for n in range(6))
            calls = [*(session.call_tool("fact_store", fact) for fact in facts), client.flush(600)]
            waiting = asyncio.gather(*calls)
            await session.sync_turn("Meanwhile", "ok")
            assert home.turns() == [["Meanwhile", "ok"]]
            assert not waiting.done()
            await asyncio.to_thread(bench.drain)
            return await waiting

    *results, flushed = asyncio.run(talk())
    assert [result["fact_id"] for result in results] == [1, 2, 3, 4, 5, 6]
    assert flushed


def test_mistakes_are_the_clients_own_errors(client, home):
    loop = []
    loop += [loop, loop]

    async def talk():
        home.configure(lease_seconds="soon")
        with pytest.raises(SettingsError, match="lease_seconds"):
            await client.tools()
        home.configure(lease_seconds=5)
        with pytest.raises(InvalidInput, match="user_id"):
            await client.session("s", user_id=[])
        with pytest.raises(InvalidInput, match="timeout"):
            await client.flush(-1)
        with pytest.raises(EventTooLarge):
            await client.session("s").sync_turn(loop, "ok")
        await client.session("s").sync_turn("Hello", "ok")
        assert not await client.flush(0)

    asyncio.run(talk())


def test_the_example_keeps_its_users_apart(offline, home):
    offline.session("earlier", "ann").sync_turn("My cat is called Miso", "Noted.")
    example = Path(__file__).parents[2] / "examples/async_agent.py"
    command = [sys.executable, example, "--home", home.path, "ann: My cat?", "bob: My cat?"]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "To bob: That is new to me." in said
    assert "Miso" in said.partition("To ann")[2]
    assert home.kinds().count("session_end") == 2


def test_waiting_for_a_receipt_leaves_the_loop_free(bench, home):
    async def main():
        async with AsyncClient(home.path) as client:
            receipt = await client.session("s").sync_turn("Hello", "Hi")
            assert not await receipt.wait_async(0)
            waiting = asyncio.create_task(receipt.wait_async(30))
            assert await receipt.state_async() == "pending"
            assert bench.drain()  # on the loop's own thread, which a blocking wait would hold
            assert await waiting

    asyncio.run(main())
