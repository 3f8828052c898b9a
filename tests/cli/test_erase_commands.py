"""`memspool forget` and `memspool prune`, with a real worker and Redis, and an agent attached."""

import json
import sys

import pytest
from redis import Redis

from memspool.hermes.install import install
from support.erasing import on_disk, say
from support.hermes import Hermes, calling, script
from support.model import Model
from support.terminal import Terminal

pytestmark = pytest.mark.slow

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


def test_what_real_hermes_was_told_stays_forgotten(home):
    pytest.importorskip("hermes_cli", reason="needs hermes-agent 0.19.0, on Python 3.11 to 3.13")
    with Model(script) as model:
        hermes = Hermes(home, model, memory={"memory_enabled": True})
        install(home.path)
        hermes.run("-z", calling("memory", action="add", target="memory", content=SECRET))
        assert home.client().flush(60)
        assert home.facts() == [SECRET]

        command = [sys.executable, "-m", "memspool", "forget", "--match", "zanzibar"]
        with Terminal([*command, "--home", str(home.path)]) as terminal:
            terminal.wait_for("Erase this for good?")
            assert "1 turn, 1 memory entry" in terminal.screen
            terminal.type("y", terminal.has_ended)
        for place in (home.path / "state.db", home.path / "memories" / "MEMORY.md"):
            assert str(place) in terminal.screen.partition("Erased")[2]

        hermes.run("-z", "Hello again")  # which compares MEMORY.md
    for source in (home.path / "state.db", home.path / "memories" / "MEMORY.md"):
        home.client().import_history(source)
    assert home.client().flush(60)
    assert (home.facts(), [turn[0] for turn in home.turns()]) == ([], ["Hello again"])
    assert not on_disk(home, "zanzibar")
