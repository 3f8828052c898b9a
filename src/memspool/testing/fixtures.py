"""Pytest fixtures that give an agent's own tests a client, with delivery in the test's process."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

import pytest

from memspool.client.async_client import AsyncClient
from memspool.client.client import Client
from memspool.config.keywords import Keywords
from memspool.ingest.runtime import Runtime
from memspool.testing.bench import Bench

# Recall waits for the provider's answer, so that a slow machine gives the same result.
_DEFAULTS = {"embedding_model": "none", "recall_wait": 10, "first_recall_wait": 10}


@pytest.fixture
def memspool_settings() -> dict[str, Any]:
    """Return the keywords for `memspool_client`. Override this fixture to change them."""
    return {}


@pytest.fixture
def memspool_client(
    memspool_settings: dict[str, Any], tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Client]:
    """Yield a client on a new, empty home. Threads deliver its work until the test ends."""
    settings = _DEFAULTS | memspool_settings | {"autostart": False}
    provider_settings = settings.pop("provider_settings", None)
    keywords = replace(Keywords.given(settings, provider_settings), ignore_variables=True)
    client = Client._on(Runtime(tmp_path_factory.mktemp("memspool"), keywords))
    with closing(Bench(client)) as bench:
        bench.serve()
        yield client


@pytest.fixture
def memspool_async_client(memspool_client: Client) -> Iterator[AsyncClient]:
    """Yield `memspool_client` for asyncio."""
    client = AsyncClient._on(memspool_client)
    yield client
    client._threads.shut_down()
