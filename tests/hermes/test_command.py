"""The real `hermes` command, with real workers."""

import json
import subprocess
import time

import httpx
import pytest

from support.hermes import PROGRAM, Hermes, calling
from support.programs import free_port
from support.terminal import Terminal
from support.waiting import until


def asked(home):
    return [texts[0] for texts in home.turns()]


@pytest.mark.slow
def test_a_fact_told_in_one_run_reaches_the_model_in_the_next(home, model):
    hermes = Hermes(home, model)
    home.run("hermes", "install")
    hermes.run("-z", "The cat is called Miso")
    hermes.run("-z", "What is the cat called?")
    assert "The cat is called Miso" in hermes.recalled()
    assert "fact_store" in model.chats[-1]["messages"][0]["content"]
    assert asked(home) == ["The cat is called Miso", "What is the cat called?"]
    assert "memory-context" not in json.dumps(home.turns())


@pytest.mark.slow
@pytest.mark.sqlite
def test_stock_memories_and_new_ones_pass_both_ways(home, model):
    hermes = Hermes(home, model, memory={"provider": "holographic", "memory_enabled": True})
    hermes.run("-z", calling("fact_store", action="add", content="The shed key is blue"))
    home.run("hermes", "install")
    assert "The shed key is blue" in hermes.run("-z", calling("fact_store", action="list"))
    hermes.run("-z", calling("memory", action="add", target="memory", content="Editor is helix"))
    assert (home.path / "memories" / "MEMORY.md").read_text() == "Editor is helix"

    home.run("hermes", "uninstall")
    assert home.kinds().count("mirror_write") == 1
    assert "Editor is helix" in hermes.run("-z", calling("fact_store", action="list"))
    assert len(home.turns()) == 3  # the first was indexed by the install, and the last is stock's


@pytest.mark.slow
def test_hermes_own_commands(home, model, mem0):
    hermes = Hermes(home, model, memory={"provider": "mem0"})
    home.write("mem0.json", json.dumps({"host": mem0.url}))
    home.run("hermes", "install")
    assert json.loads(hermes.run("memspool", "status", "--json"))["provider"] == "mem0"
    hermes.run("memory", "off")
    assert "through Memspool" in hermes.run("memory", "setup", "memspool")
    shown = hermes.run("memory", "status")
    assert "provider: mem0" in shown
    assert "available ✓" in shown


@pytest.mark.slow
def test_hermes_exits_while_the_provider_hangs(home, mem0, make_hermes):
    mem0.fault = lambda request: mem0.hang()
    hermes = make_hermes(home.use_mem0(mem0).configure(first_recall_wait=0))
    assert "Heard: The shed key" in hermes.run("-z", "The shed key is blue")
    until(lambda: any(request.is_add for request in mem0.requests))
    assert mem0.replies == []
    assert home.client().status()["pending"] >= 1


@pytest.mark.slow
@pytest.mark.sqlite
def test_a_one_shot_run_answers_and_shows_trouble_apart_from_that(home, make_hermes):
    hermes = make_hermes(home)
    home.journal.parent.mkdir(exist_ok=True)
    home.journal.write_text("not a journal " * 100)
    command = [PROGRAM, "-z", "Hello"]
    done = subprocess.run(
        command, env=hermes.environment, capture_output=True, text=True, check=True
    )
    assert done.stdout == "Heard: Hello\n"
    assert done.stderr.count("hermes memspool status") == 1


@pytest.mark.slow
@pytest.mark.sqlite
def test_a_chat_with_undo_compress_branch_resume_and_new(home, mem0, make_hermes):
    compression = {"protect_first_n": 1, "protect_last_n": 2}
    hermes = make_hermes(home.use_mem0(mem0).configure(autostart=False), compression=compression)
    long = [f"Topic {n}: " + f"word{n} " * 300 + "end" for n in range(4)]

    def say(text):
        count = len(home.turns()) if home.journal.exists() else 0
        terminal.type(text, f"Heard: {text[:8]}")
        until(lambda: len(home.turns()) > count)

    with Terminal([PROGRAM, "chat"], env=hermes.environment, cwd=home.path) as terminal:
        terminal.wait_for("Welcome")
        for text in [*long, "The vault code is wrong", "So is the vault colour"]:
            say(text)
        [(first,)] = home.sql("SELECT name FROM sessions")
        terminal.undo("/undo 2", "The vault code is wrong")
        terminal.type("/compress", "Compressed")  # the prompt takes no keys until then
        say("After the compression")
        terminal.type("/branch", "Branched")
        say("On the branch")
        terminal.type(f"/resume {first}", "Resumed")
        say("Back again")
        terminal.type("/new", "New session")
        say("What about the vault, and word1?")
        assert "word1" in hermes.recalled()
        assert "vault" not in hermes.recalled()
        terminal.type("/quit", terminal.has_ended)

    home.run("flush")
    later = ["After the compression", "On the branch", "Back again"]
    said = [*long, *later, "What about the vault, and word1?"]
    assert sorted(mem0.texts()) == sorted(said)
    assert "tabs" not in json.dumps(home.turns())
    assert "pre_compress" in home.kinds()
    assert home.sql("SELECT COUNT(*), SUM(uncommitted) FROM sessions") == [(3, 0)]


@pytest.mark.slow
def test_two_gateway_users_and_two_profiles_see_only_their_own_journal(make_home, make_hermes):
    home, work = make_home("home"), make_home("home/profiles/work")
    hermes = make_hermes(home.configure(autostart=False))
    make_hermes(work.configure(autostart=False))
    port, key = free_port(), "made-up-gateway-key-0123456789"
    server = {"ENABLED": "true", "HOST": "127.0.0.1", "PORT": str(port), "KEY": key}
    environment = hermes.environment | {f"API_SERVER_{k}": v for k, v in server.items()}

    def say(user, text):
        count = len(home.turns()) if home.journal.exists() else 0
        headers = {"Authorization": f"Bearer {key}", "X-Hermes-Session-Key": user}
        body = {"messages": [{"role": "user", "content": text}]}
        api.post("/v1/chat/completions", json=body, headers=headers).raise_for_status()
        until(lambda: len(home.turns()) > count)
        return hermes.recalled()

    def is_up():
        try:
            return api.get("/health").is_success
        except httpx.TransportError:
            assert gateway.poll() is None
            time.sleep(0.2)

    with (
        subprocess.Popen([PROGRAM, "gateway", "run"], env=environment, cwd=home.path) as gateway,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120) as api,
    ):
        try:
            until(is_up, 120)
            say("u1", "My sport is rowing")
            assert "rowing" not in say("u2", "My sport is fencing")
            recalled = say("u1", "What is my sport?")
        finally:
            gateway.terminate()
    assert "rowing" in recalled
    assert "fencing" not in recalled

    hermes.run("-p", "work", "-z", "Sprint ends Friday")
    hermes.run("-z", "When does the sprint end, and what is my sport?")
    assert hermes.recalled() == ""
    assert asked(work) == ["Sprint ends Friday"]
