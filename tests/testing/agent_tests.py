"""An agent's own tests, which `test_fixtures.py` runs as a project of their own."""

import asyncio
import threading

import psutil
import pytest

pytest_plugins = ["memspool.testing"]


def test_a_fact_reaches_the_provider_and_the_next_session(memspool_client):
    session = memspool_client.session("monday", user_id="ada")
    assert session.sync_turn("My cat is called Miso.", "Noted.").wait()
    added = session.call_tool("fact_store", {"action": "add", "content": "Ada lives in Porto"})
    assert "fact_id" in added
    assert memspool_client.flush()
    later = memspool_client.session("tuesday", user_id="ada")
    assert "Miso" in later.prefetch("What is my cat called?")
    assert "Porto" in str(later.call_tool("fact_store", {"action": "search", "query": "Porto"}))
    assert memspool_client.status()["healthy"]


@pytest.mark.parametrize(
    "memspool_settings", [{"profile": "shop", "provider_settings": {"default_trust": 0.9}}]
)
def test_asyncio_with_settings(memspool_async_client):
    async def talk():
        assert await memspool_async_client.sessions("ada") == []
        assert (await memspool_async_client.status())["profile"] == "shop"
        session = memspool_async_client.session("monday", user_id="ada")
        receipt = await session.sync_turn("Hello", "Hi")
        assert await receipt.wait_async()
        assert await (await memspool_async_client.receipt(receipt.id)).state_async() == "delivered"
        await session.call_tool("fact_store", {"action": "add", "content": "Ada lives in Porto"})
        return await session.call_tool("fact_store", {"action": "list"})

    assert asyncio.run(talk())["facts"][0]["trust_score"] == 0.9


def test_nothing_is_left_running():
    assert threading.enumerate() == [threading.main_thread()]
    assert psutil.Process().children(recursive=True) == []
