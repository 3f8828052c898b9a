"""The real server and the real embedded daemon, real workers, and stock Hermes's own adapter."""

import json
import os
import re
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path

import httpx
import pytest

from memspool.providers import Misconfigured, Origin
from memspool.providers.hindsight.settings import private_bank
from support.chat import assistant, tool_use, user
from support.erasing import forget, say
from support.hindsight_fake import configure
from support.hindsight_real import (
    AS_USER,
    end_programs_in,
    environment,
    model_settings,
    real_server,
    script,
)
from support.model import NAME, Model, text_of
from support.programs import installed
from support.proxy import Proxy
from support.server import LOSE_REPLY, Reply
from support.waiting import until

pytestmark = pytest.mark.real

KEY = "the-servers-own-key"
WAITS = {"tool_wait": 120, "first_recall_wait": 60, "lease_seconds": 5}

STOCK = """
import json, site, sys, threading
site.addsitedir(sys.argv[1])
from plugins.memory.hindsight import HindsightMemoryProvider
hermes = HindsightMemoryProvider()
hermes.initialize("s", platform="telegram", user_id="@ann:chat", agent_identity="default")
for thread in threading.enumerate():
    if thread.name == "hindsight-daemon-start":
        thread.join()
if sys.argv[2] == "say":
    hermes.sync_turn(sys.argv[3], "Noted")
    hermes._retain_queue.join()
else:
    print(hermes.handle_tool_call("hindsight_recall", {"query": sys.argv[3]}))
hermes.shutdown()
"""


def stock_hermes(home, action, text, *, program="stock-hermes", prefix=(), **variables):
    """For embedded mode it runs on Hindsight's Python, as it needs both in one environment."""
    [packages] = installed("stock-hermes").glob("lib/python*/site-packages")
    done = subprocess.run(
        [*prefix, installed(program) / "bin" / "python", "-c", STOCK, packages, action, text],
        env=environment(Path.home(), HERMES_HOME=str(home.path), **variables),
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    assert "failed" not in done.stderr, done.stderr
    return done.stdout


def set_up(home, **settings):
    configure(home.path, **settings)
    home.configure(provider="hindsight", **WAITS)
    with (home.path / "config.yaml").open("a") as config:
        config.write("security: {allow_lazy_installs: false}\n")


def recalled(session, query):
    return session.call_tool("hindsight_recall", {"query": query}).get("result", "")


class Bank:
    """Looks into a bank through the server's own routes."""

    def __init__(self, url, name):
        self.name = name
        self._url = f"{url}/v1/default/banks/{name}"

    def ask(self, method, path, **request):
        headers = {"Authorization": f"Bearer {KEY}"}
        reply = httpx.request(
            method, self._url + path, headers=headers, timeout=120, trust_env=False, **request
        )
        return reply.raise_for_status().json()

    def search(self, kind="world"):
        found = self.ask("POST", "/memories/recall", json={"query": "is called", "types": [kind]})
        return sorted(result["text"] for result in found["results"])

    def documents(self):
        return [document["id"] for document in self.ask("GET", "/documents")["items"]]

    def retains(self):
        return self.ask("GET", "/operations", params={"type": "batch_retain"})["operations"]


@pytest.fixture(scope="module")
def model():
    with Model(script) as model:
        yield model


@pytest.fixture(scope="class")
def url(model, tmp_path_factory):
    with real_server(tmp_path_factory.mktemp("hindsight"), model, KEY) as url:
        yield url


class TestServer:
    @pytest.fixture
    def proxy(self, url):
        with Proxy(url) as proxy:
            yield proxy

    @pytest.fixture
    def use(self, url, proxy, home):
        def use(**settings):
            name = uuid.uuid4().hex
            home.write(".env", f"HINDSIGHT_API_KEY={KEY}\n")
            set_up(home, mode="local_external", api_url=proxy.url, bank_id=name, **settings)
            return Bank(url, name)

        return use

    def test_a_history_moves_here_from_holographic(self, use, home):
        bank = use()
        home.run("switch", "holographic")
        client = home.client()
        session = client.session("s")
        session.sync_turn("The cat is called Miso", "Noted")
        session.mirror("add", "user", "The boat is called Ada")
        session.mirror("replace", "user", "The boat is called Bea", "boat")
        session.call_tool("fact_store", {"action": "add", "content": "The dog is called Rex"})
        said = [user("The hen is called Dot", timestamp="2020-02-03T10:00:00Z"), assistant("Ok")]
        home.write("old.json", json.dumps(said))
        home.run("import", str(home.path / "old.json"), "--index-only")

        for queued in ("2 turns in 2 sessions, 1 entry and 1 fact", "nothing to replay"):
            assert queued in home.run("switch", "hindsight", "--replay").stdout
            assert client.flush(120)
        names = [text.split(" is called ")[1][:3] for text in bank.search()]
        assert (names, len(bank.documents())) == (["Bea", "Mis", "Rex", "Dot"], 4)
        assert "Miso" in recalled(session, "What is the cat called?")
        found = bank.ask("POST", "/memories/recall", json={"query": "hen", "types": ["world"]})
        [hen] = (result for result in found["results"] if "hen" in result["text"])
        assert hen["mentioned_at"].startswith("2020-02-03")

    def test_a_lost_reply_and_a_killed_worker_leave_one_copy(self, use, home, proxy):
        bank, client = use(), home.client()
        session = client.session("s")
        proxy.fail(LOSE_REPLY)
        turn = [user("Who?"), *tool_use("c1", "The cat is called Miso"), assistant("I see")]
        session.sync_turn("Who?", "I see", messages=turn)
        assert client.flush(120)

        accepted, killed = threading.Event(), threading.Event()

        def hold_the_reply(request):
            if accepted.is_set():
                return None
            proxy.route(request)
            accepted.set()
            killed.wait(60)
            return 502

        proxy.fault = hold_the_reply
        session.sync_turn("The dog is called Rex", "Noted")
        assert accepted.wait(60)
        home.kill_worker()
        killed.set()
        session.end([*turn, user("The dog is called Rex"), assistant("Noted")])
        assert client.flush(120)

        assert sum(request.path.endswith("/memories") for request in proxy.requests) == 4
        assert bank.search() == ["The cat is called Miso", "The dog is called Rex"]
        assert (len(bank.documents()), len(bank.retains())) == (2, 2)

    def test_a_failed_operation_is_redone(self, use, home, proxy, model, monkeypatch):
        bank, client = use(), home.client()
        monkeypatch.setattr(
            model, "script", lambda body: Reply(500) if "Nemo" in text_of(body) else script(body)
        )
        client.session("s").sync_turn("The fish is called Nemo", "Noted")
        until(lambda: any(request.path.endswith("/retry") for request in proxy.requests), 120)
        assert "language model" in client.status()["last_error"]
        assert bank.search() == []
        model.script = script
        assert client.flush(120)
        assert (bank.search(), len(bank.retains())) == (["The fish is called Nemo"], 1)

    def test_a_stalled_operation_is_cancelled_and_redone(
        self, use, home, make_bench, model, monkeypatch
    ):
        bank, bench = use(), make_bench(home)
        stuck, freed = threading.Event(), threading.Event()

        def hang_once(body):
            if "Dory" in text_of(body) and not stuck.is_set():
                stuck.set()
                freed.wait(120)
            return script(body)

        monkeypatch.setattr(model, "script", hang_once)
        bench.client.session("s").sync_turn("The fish is called Dory", "Noted")
        bench.sweep()
        assert stuck.wait(60)
        with monkeypatch.context() as patch:
            patch.setattr("memspool.providers.hindsight.retain._STALL_SECONDS", 0)
            bench.drain(rounds=2)
        assert [operation["status"] for operation in bank.retains()] == ["cancelled"]
        freed.set()
        until(lambda: bench.drain(rounds=3), 120)
        assert (bank.search(), len(bank.retains())) == (["The fish is called Dory"], 1)

    def test_the_tools_and_the_mirror(self, use, home):
        bank = use(
            bank_mission="Mind the pets",
            bank_retain_mission="Keep names",
            retain_tags="pets",
            recall_tags="pets, farm",
        )
        client = home.client()
        session = client.session("s")
        assert "nothing" in recalled(session, "owl")
        note = {"content": "The owl is called Hoot", "context": "birds", "tags": ["wild"]}
        assert session.call_tool("hindsight_retain", note) == {"result": "Stored."}
        until(lambda: recalled(session, "owl is called") == "1. The owl is called Hoot")
        assert "Hoot" in session.call_tool("hindsight_reflect", {"query": "The owl?"})["result"]
        missions = {"reflect_mission": "Mind the pets", "retain_mission": "Keep names"}
        assert bank.ask("GET", "/config")["overrides"] == missions

        for change, left in (
            (("add", "user", "The pony is called Star"), ["The pony is called Star"]),
            (("replace", "user", "The pony is called Moon", "Star"), ["The pony is called Moon"]),
            (("remove", "user", "", "Moon"), []),
        ):
            session.mirror(*change)
            assert client.flush(120)
            expected = ["The owl is called Hoot", *left]
            assert bank.search() == expected
            until(lambda: bank.search("observation") == expected)  # noqa: B023

    def test_forget_deletes_documents_facts_and_observations(self, use, url, home):
        bank, client = use(), home.client()
        stock_hermes(home, "say", "The goat is called Pepper", HINDSIGHT_API_KEY=KEY)
        say(client, "The cat is called Miso", session="other")
        say(client, "The quokka is called Zanzibar", "The dog is called Rex")
        client.session("s").mirror("add", "user", "The boat is called Zanzibar")
        assert client.flush(120)
        until(lambda: len(bank.search()) == 5 and "Zanzibar" in str(bank.search("observation")), 90)

        forget(client, match="zanzibar")
        assert client.flush(120)
        assert [fact.split()[-1] for fact in bank.search()] == ["Miso", "Rex", "Pepper"]
        assert "Zanzibar" not in str(bank.search("observation"))
        assert len(bank.retains()) == 3

        forget(client, session="s")
        assert client.flush(120)
        assert (bank.search(), len(bank.documents())) == (["The cat is called Miso"], 1)

    def test_stock_hermes_and_memspool_see_each_others_memories(self, use, url, home):
        use(bank_id_template="{profile}-{platform}-{user}")
        stock_hermes(home, "say", "The hen is called Peck", HINDSIGHT_API_KEY=KEY)
        bank = Bank(url, "default-telegram-ann-chat")
        until(lambda: bank.search("observation"))

        client = home.configure(isolate_users=False).client()
        session = client.session("s", "@ann:chat", "telegram")
        assert "The hen is called Peck" in session.prefetch("What is the hen called?")
        session.sync_turn("The goat is called Billy", "Noted")
        assert client.flush(120)
        both = ["The goat is called Billy", "The hen is called Peck"]
        assert bank.search() == both
        until(lambda: bank.search("observation") == both)
        assert "Billy" in stock_hermes(home, "recall", "goat is called", HINDSIGHT_API_KEY=KEY)

    def test_two_users_have_private_banks_beside_the_shared_one(self, use, url, home):
        shared = use(recall_types="world", bank_mission="Mind the pets")
        client = home.configure(recall_history=False).client()
        owner, ann, bob = (client.session("s", user) for user in (None, "u@x.com", "u.x@com"))

        def names(session, tool="recall"):
            answer = session.call_tool(f"hindsight_{tool}", {"query": "What is called?"})
            return sorted(set(re.findall(r"is called (\w+)", answer["result"])))

        assert names(ann) == names(ann, "reflect") == []
        owner.call_tool("hindsight_retain", {"content": "The office is called Loft"})
        directives = [{"name": "Tone", "content": "Be brief"}]
        template = {"version": "1", "bank": {"disposition_empathy": 5}, "directives": directives}
        shared.ask("POST", "/import", json=template)
        ann.sync_turn("The cat is called Miso", "Noted")
        ann.mirror("add", "user", "The boat is called Ada")
        bob.call_tool("hindsight_retain", {"content": "The dog is called Rex"})
        assert client.flush(120)
        for tool in ("recall", "reflect"):
            seen = [names(session, tool) for session in (owner, ann, bob)]
            assert seen == [["Loft"], ["Ada", "Loft", "Miso"], ["Loft", "Rex"]]
        assert "Miso" not in stock_hermes(home, "recall", "is called", HINDSIGHT_API_KEY=KEY)
        private = Bank(url, private_bank(shared.name, "u@x.com"))
        overrides = {"disposition_empathy": 5, "reflect_mission": "Mind the pets"}
        assert private.ask("GET", "/config")["overrides"] == overrides
        assert [each["name"] for each in private.ask("GET", "/directives")["items"]] == ["Tone"]

        forget(client, user="u@x.com")
        assert client.flush(120)
        assert (private.documents(), names(bob)) == ([], ["Loft", "Rex"])

    @pytest.mark.parametrize("types", ["observation", "world, observation"])
    def test_the_list_is_what_recall_searches(self, use, home, make_bench, types):
        use(recall_types=types)
        client = home.client()
        said = {None: "The office is called Loft", "ann": "The cat is called Miso"}
        for user_id, text in {**said, "bob": "The dog is called Rex"}.items():
            client.session("s", user_id).mirror("add", "user", text)
        assert client.flush(120)
        ann, new = (Origin(session_id="s", user_id=name, isolated=True) for name in ("ann", "new"))
        with make_bench(home).context.adapter("hindsight") as adapter:
            until(lambda: len(adapter.list_memories(ann, 1000)) == 2 * len(types.split()), 90)
            listed = adapter.list_memories(ann, 1000)
            assert set(listed) == set(adapter.recall("What is called?", ann))
            assert {memory.text for memory in listed} == set(said.values())
            assert all(abs(memory.updated_at - time.time()) < 600 for memory in listed)
            assert adapter.list_memories(ann, 1) == listed[:1]
            assert {memory.text for memory in adapter.list_memories(new, 1000)} == {said[None]}

            client.session("s", "ann").mirror("remove", "user", old_text="Miso")
            assert client.flush(120)
            assert "Miso" not in str(adapter.list_memories(ann, 1000))

    def test_a_user_id_may_be_longer_than_a_banks_name(self, use, home):
        use(recall_types="world", bank_id_template="{user}")
        session = home.client().session("s", "я" * 1000)
        session.call_tool("hindsight_retain", {"content": "The hen is called Dot"})
        assert recalled(session, "hen is called") == "1. The hen is called Dot"

    @pytest.mark.parametrize("wrong", ["api_key", "api_url"])
    def test_the_check_names_the_wrong_setting(self, url, home, make_bench, wrong):
        right = {"api_key": KEY, "api_url": url}
        set_up(home, **right | {wrong: f"{right[wrong]}/more"})
        context = make_bench(home).context
        with pytest.raises(Misconfigured, match=wrong), context.adapter("hindsight") as adapter:
            adapter.check(Origin(session_id="s"))


def test_the_worker_starts_the_embedded_daemon_on_hermess_data(home, model):
    variables = model_settings(model) | {"HINDSIGHT_LLM_API_KEY": "none"}
    home.write(".env", "".join(f"{name}={value}\n" for name, value in variables.items()))
    profile = f"test-{uuid.uuid4().hex[:8]}"
    llm = {"llm_provider": "openai_compatible", "llm_base_url": model.base_url, "llm_model": NAME}
    set_up(home, mode="local_embedded", profile=profile, retain_async=False, **llm)
    path = os.pathsep.join([os.environ["PATH"], str(installed("hindsight") / "bin")])
    try:
        how = {"program": "hindsight", "prefix": AS_USER, **variables}
        stock_hermes(home, "say", "The hen is called Peck", **how)
        end_programs_in(Path.home())

        configure(home.path, mode="local_embedded", profile=profile, recall_types="world", **llm)
        client = home.configure(autostart=False).client()
        session = client.session("t")
        session.sync_turn("The goat is called Billy", "Noted")
        command = [*AS_USER, sys.executable, "-m", "memspool", "worker", "--home", home.path]
        with (home.path / "worker.log").open("wb") as log:
            subprocess.Popen(command, env={**os.environ, "PATH": path}, stdout=log, stderr=log)
        assert client.flush(300), json.dumps(client.status())
        found = sorted(line[3:] for line in recalled(session, "is called").splitlines())
        assert found == ["The goat is called Billy", "The hen is called Peck"]
        instances = Path.home() / ".pg0" / "instances"
        assert [each.name for each in instances.iterdir()] == [f"hindsight-embed-{profile}"]
    finally:
        end_programs_in(Path.home())
