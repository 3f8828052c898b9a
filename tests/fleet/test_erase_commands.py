"""`memspool forget` and `memspool prune`, with a real worker and Redis, and an agent attached."""

import json

import pytest
from redis import Redis

from support.erasing import on_disk, say

pytestmark = pytest.mark.fleet

SECRET = "The quokkas are called Zanzibar"


def test_the_command_previews_without_yes_and_erases_with_a_worker_running(home, with_redis):
    client = home.configure(recall_wait=5).client()
    session = client.session("s")
    assert session.call_tool("fact_store", {"action": "add", "content": SECRET})["fact_id"]
    assert SECRET in session.prefetch("What are the quokkas called?")
    redis = Redis(unix_socket_path=home.stack()["redis_socket"])
    assert redis.keys("memspool:recall:*")

    refused = home.run("forget", "--match", "zanzibar", code=1, typed="y\n")
    assert "Would erase from the journal: 1 tool call" in refused.stdout
    assert "--yes" in refused.stderr
    assert home.facts() == [SECRET]

    done = home.run("forget", "--match", "zanzibar", "--yes").stdout
    assert "holographic: deleted" in done
    assert home.facts() == []
    assert not redis.keys("memspool:recall:*")
    assert not on_disk(home, "zanzibar")
    redis.close()


def test_prune_says_what_it_dropped(home):
    client = home.client()
    say(client, "Hello")
    assert client.flush(60)
    preview = home.run("prune", "--older-than", "0s", "--dry-run", "--json").stdout
    assert json.loads(preview)["turns"] == len(home.turns()) == 1
    assert "Dropped 1 turn" in home.run("prune", "--older-than", "0s").stdout
    assert home.turns() == []
