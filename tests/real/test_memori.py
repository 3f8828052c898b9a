"""Real Hermes, the vendor's SDK and the vendor's plugin. The service is the fake."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import memspool
from support import hermes as command
from support.chat import assistant, tool_use, user
from support.hermes import Hermes, calling, script
from support.memori_fake import AUGMENTATION, KEY, TURN, FakeMemori
from support.model import Model
from support.programs import installed
from support.schemas import shapes
from support.server import Reply

pytestmark = pytest.mark.real

WEATHER = [user("Weather?"), *tool_use("c1", "Rain", '{"city": "Oslo"}'), assistant("Wet")]
FILTERS = {"dateStart": "2026-05-01", "dateEnd": "2026-06-01", "sessionId": "s"}
CALLS = {
    "memori_recall": {"query": "rain & 雨", "source": "fact", "signal": "verification", **FILTERS},
    "memori_recall_summary": {"projectId": "other", **FILTERS},
    "memori_compaction": {"sessionId": "s", "numMessages": 1},
    "memori_quota": {},
    "memori_signup": {"email": "ann@example.org"},
    "memori_feedback": {"content": "Works"},
}

PLUGIN = """
import json, sys
from memori_hermes import MemoriMemoryProvider
turn, calls = json.loads(sys.argv[1])
plugin = MemoriMemoryProvider()
plugin.initialize("s", agent_identity="default", agent_workspace="hermes")
plugin.sync_turn("Weather?", "Wet", session_id="s", messages=turn)
plugin.shutdown()
answers = [json.loads(plugin.handle_tool_call(*call)) for call in calls.items()]
print(json.dumps([plugin.get_tool_schemas(), answers]))
"""

HOSTS = """
import json
from memspool.providers.memori.api import Cloud
from memspool.providers.memori.settings import MemoriSettings
from memspool.providers.network import Network
hosts = Cloud(MemoriSettings(api_key="key", entity_id="ann"), Network({})).hosts
print(json.dumps([str(host._url) for host in (hosts.api, hosts.collector)]))
"""


@pytest.fixture
def place(monkeypatch):
    """Each program that a test starts runs where the extra is installed, on the present source."""
    place = installed("memori")
    monkeypatch.setattr(sys, "executable", str(place / "bin" / "python"))
    monkeypatch.setattr(command, "PROGRAM", str(place / "bin" / "hermes"))
    monkeypatch.setenv("PYTHONPATH", str(Path(memspool.__file__).parents[1]))
    return place


@pytest.fixture
def fake(make_home):
    with FakeMemori() as fake:
        yield fake


def output_of(*arguments, **variables):
    environment = os.environ | variables
    return subprocess.run(
        arguments, env=environment, stdout=subprocess.PIPE, timeout=120, check=True
    ).stdout


def test_hermes_goes_on_from_the_vendors_plugin(place, home, fake):
    fake.configure(home.path)
    with Model(script) as model:
        memory = {"provider": "memori", "memspool": {"first_recall_wait": 60, "tool_wait": 60}}
        hermes = Hermes(home, model, memory=memory)
        output_of(place / "bin" / "hermes-memori", "install", HERMES_HOME=str(home.path))
        hermes.run("chat", "-Q", "-q", "The cat is called Miso")
        assert "uses memori through Memspool" in home.run("hermes", "install").stdout
        # Hermes gives a recall 8 s, which a first worker may spend on starting and on the SDK.
        assert "memories" in home.run("tool", "memori_quota").stdout
        asked = calling("memori_recall", query="cat")
        assert "The cat is called Miso" in hermes.run("-z", asked)
        assert "The cat is called Miso" in hermes.recalled()
    home.run("hermes", "uninstall")
    assert fake.said() == ["The cat is called Miso", asked]
    before, after = fake.augmentations
    assert (after["attribution"], after["project"]) == (before["attribution"], before["project"])


def test_requests_and_tools_equal_those_of_the_vendors_plugin(place, home, fake):
    fake.configure(home.path)
    client = home.configure(provider="memori", tool_wait=60).client()
    session = client.session("s")
    session.sync_turn("Weather?", "Wet", WEATHER)
    assert client.flush(60)
    answers = [session.call_tool(*call) for call in CALLS.items()]

    with FakeMemori() as other:
        variables = {"MEMORI_API_KEY": KEY, "MEMORI_API_URL_BASE": other.url}
        script = [sys.executable, "-c", PLUGIN, json.dumps([WEATHER, CALLS])]
        tools, expected = json.loads(output_of(*script, HERMES_HOME=str(home.path), **variables))
    ours, theirs = ([described(request) for request in f.requests] for f in (fake, other))
    assert ours == theirs
    assert len(ours) == 8
    assert answers[:5] == expected[:5]
    assert shapes(client.tools()) == shapes(tools)

    # The SDK would repeat the one, and follow the other.
    with FakeMemori() as elsewhere:
        fake.requests.clear()
        fake.fail(503, Reply(307, headers={"Location": elsewhere.url + TURN}))
        session.sync_turn("Again", "Noted")
        assert client.flush(60)
    assert [request.path for request in fake.requests] == [TURN, TURN, TURN, AUGMENTATION]
    assert home.sql("SELECT COUNT(*) FROM attempts WHERE outcome != 'delivered'") == [(2,)]
    assert elsewhere.requests == []


def test_without_a_base_url_each_step_has_its_own_host(place, monkeypatch):
    """No request is made."""
    monkeypatch.delenv("MEMORI_API_URL_BASE")
    assert json.loads(output_of(sys.executable, "-c", HOSTS)) == [
        "https://api.memorilabs.ai/v1/",
        "https://collector.memorilabs.ai/v1/",
    ]


def described(request):
    """The vendor's key is hashed, to keep it out of a failure's report."""
    keys = request.headers["authorization"], hash(request.headers["x-memori-api-key"])
    return request.method, request.path, request.query, request.body, keys
