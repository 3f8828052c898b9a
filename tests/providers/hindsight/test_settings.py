import json
import os
import sys
from pathlib import Path

import pytest

from memspool.cli.questions import answers_to
from memspool.errors import SettingsError
from memspool.providers import Misconfigured, Origin, Profile
from memspool.providers.hindsight import Hindsight
from memspool.providers.hindsight.settings import bank_from
from memspool.providers.outcomes import Starting
from support.hindsight_fake import FakeHindsight, configure
from support.waiting import until


def load(home):
    return Hindsight(Profile.load(home.path))


def write_shared(**settings):
    (Path.home() / ".hindsight").mkdir()
    (Path.home() / ".hindsight" / "config.json").write_text(json.dumps(settings))


@pytest.fixture
def stock():
    return pytest.importorskip("plugins.memory.hindsight", reason="needs hermes-agent")


def test_the_tools_have_hermess_names_and_parameters(stock):
    def shape(schema):
        fields = schema["parameters"]["properties"]
        types = {name: (field["type"], field.get("items")) for name, field in fields.items()}
        return schema["name"], types, schema["parameters"]["required"]

    theirs = stock.HindsightMemoryProvider().get_tool_schemas()
    assert [shape(tool.schema()) for tool in Hindsight.tools] == [shape(s) for s in theirs]


@pytest.mark.parametrize("template", ["h-{user}", "_{profile}__{user}-{session}.{workspace}"])
@pytest.mark.parametrize("user", [None, "@ann:example.org", "Юля 7", "-a -_b__", "½/x²"])
def test_a_template_names_the_bank_that_hermes_names(stock, template, user):
    theirs = stock._resolve_bank_id_template(
        template, "", profile="work", workspace="hermes", user=user or "", session="2026_01:a"
    )
    origin = Origin(session_id="2026_01:a", user_id=user, labels={"gateway_session_key": "k"})
    assert bank_from(template, origin, "work") == theirs


def test_the_first_source_counts_whole_and_a_few_variables_fill_its_gaps(home, monkeypatch):
    def seen():
        settings = load(home).settings
        return settings.mode, settings.bank, settings.effort, settings.key, settings.url

    monkeypatch.setenv("HINDSIGHT_API_KEY", "environment")
    monkeypatch.setenv("HINDSIGHT_BUDGET", "low")
    home.write(".env", "HINDSIGHT_API_KEY=dotenv\nHINDSIGHT_MODE=local\nHINDSIGHT_BANK_ID=b1\n")
    assert seen() == ("local", "b1", "low", "dotenv", "http://localhost:8888")

    write_shared(
        apiKey="shared", api_key="loses", banks={"hermes": {"bankId": "b2", "budget": "high"}}
    )
    assert seen() == ("cloud", "b2", "high", "shared", "https://api.hindsight.vectorize.io")

    configure(home.path, mode="local_external", api_url="http://mine", api_key="")
    assert seen() == ("local_external", "hermes", "mid", "dotenv", "http://mine")

    configure(
        home.path, bank_id="b3", budget="low", banks={"hermes": {"bankId": "x", "budget": "high"}}
    )
    assert seen()[1:3] == ("b3", "low")


def test_a_file_as_people_save_it_gives_the_same_settings(home):
    clean = {
        "mode": "local_external",
        "auto_retain": False,
        "timeout": 30,
        "recall_tags": ["a", "b"],
    }
    configure(home.path, **clean)
    expected = load(home).settings
    messy = {
        "Mode": " Local_External",
        "AUTO_RETAIN": "false",
        "timeout": "30",
        "recall_tags": "a, b,",
    }
    text = json.dumps(messy, indent=2).replace("\n", "\r\n")
    home.write("hindsight/config.json", text.encode("utf-8-sig"))
    assert load(home).settings == expected


@pytest.mark.parametrize(
    "value", ["per_tag", ["a", "b"], '[["a"], ["b", "c"]]', [["a"], "b", []], []]
)
def test_observation_scopes_mean_what_they_mean_to_hermes(home, stock, value):
    configure(home.path, observation_scopes=value)
    assert load(home).settings.scopes == stock._normalize_observation_scopes(value)


@pytest.mark.parametrize(
    ("value", "types"),
    [([], ["observation"]), ("", ["world", "experience", "observation"]), ("world", ["world"])],
)
def test_recall_types(home, value, types):
    configure(home.path, recall_types=value)
    assert load(home).settings.recall_types == types


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("recall_max_tokens", "plenty"),
        ("mode", "remote"),
        ("recall_budget", "huge"),
        ("bank_id_template", "h-{name}"),
        ("bank_id_template", "h-{user"),
        ("observation_scopes", "each"),
        ("recall_tags", "[a"),
        ("profile", "../other"),
        ("banks", "hermes"),
    ],
)
def test_a_wrong_value_names_the_file_and_the_key(home, key, value):
    configure(home.path, **{key: value})
    with pytest.raises(SettingsError, match=f"hindsight/config.json: {key} "):
        load(home)


def test_the_cloud_needs_a_key(home):
    with pytest.raises(Misconfigured, match="HINDSIGHT_API_KEY"):
        load(home).connect()


def set_up(home, **given):
    profile = Profile.load(home.path)
    return Hindsight.save(profile, answers_to(Hindsight.questions(profile), given, asking=False))


def test_set_up_leaves_nothing_that_beats_an_answer_and_keeps_the_rest(home):
    write_shared(apiKey="old", bank_id_template="h-{user}", retain_tags="ops", budget="high")
    changed = set_up(home, api_key="new-key", bank_id="team")
    assert changed == [home.path / "hindsight" / "config.json", home.path / ".env"]
    assert "new-key" not in changed[0].read_text()
    settings = load(home).settings
    assert (settings.key, settings.bank, settings.bank_id_template) == ("new-key", "team", "")
    assert (settings.retain_tags, settings.effort) == (["ops"], "high")
    assert set_up(home) == []

    set_up(home, mode="local_external", bank_id="h-{user}")
    settings = load(home).settings
    assert (settings.url, settings.bank_id_template) == ("http://localhost:8888", "h-{user}")


def test_set_up_moves_an_inherited_key_to_the_env_file(home):
    write_shared(apiKey="shared-key")
    set_up(home)
    assert "shared-key" not in (home.path / "hindsight" / "config.json").read_text()
    assert load(home).settings.key == "shared-key"


def test_set_up_forgets_the_model_of_a_former_provider(home):
    local = {"llm_provider": "openai_compatible", "llm_base_url": "http://mine", "llm_model": "m"}
    set_up(home, mode="local_embedded", **local)
    assert load(home).settings.llm_url == "http://mine"
    set_up(home, llm_provider="groq", llm_api_key="k")
    settings = load(home).settings
    assert (settings.llm_url, settings.llm_model, settings.llm_key) == (None, None, "k")


def test_set_up_mends_a_wrong_value_and_writes_no_wrong_answer(home):
    configure(home.path, recall_budget="huge")
    with pytest.raises(SettingsError, match="bank_id_template"):
        set_up(home, recall_budget="low", bank_id="{name}", api_key="k")
    assert not (home.path / ".env").exists()
    set_up(home, recall_budget="low")
    assert load(home).settings.effort == "low"


MANAGER = """
import json, os, sys, time

class Manager:
    def stop(self, profile):
        return self.note("stop")

    def ensure_running(self, settings, profile):
        self.note([profile, settings])
        while os.path.exists("slow"):
            time.sleep(0.01)
        return not os.path.exists("broken")

    def get_url(self, profile):
        return open("url").read()

    def note(self, call):
        print("my private words"), print("my private words", file=sys.stderr)
        with open("calls", "a") as calls:
            return calls.write(json.dumps(call) + "\\n")

get_embed_manager = Manager
"""


class TestEmbedded:
    """With a stand-in for `hindsight_embed`. tests/real runs the real one."""

    @pytest.fixture(autouse=True)
    def daemon(self, home, tmp_path, monkeypatch):
        (tmp_path / "hindsight_embed.py").write_text(MANAGER)
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
        monkeypatch.setattr(os, "geteuid", lambda: 1000)
        (home.path / "memspool").mkdir()
        home.write(".env", "HINDSIGHT_LLM_API_KEY=model-key\n")
        configure(home.path, mode="local", profile="mine", llm_provider="openrouter")
        with FakeHindsight() as fake:
            home.write("url", fake.url)
            yield fake

    def calls(self, home):
        return [json.loads(line) for line in (home.path / "calls").read_text().splitlines()]

    def check(self, adapter):
        adapter.check(Origin(session_id="s"))

    def test_it_is_restarted_for_new_settings_only_and_keeps_its_own(self, home, daemon):
        saved = Path.home() / ".hindsight" / "profiles" / "mine.env"
        saved.parent.mkdir(parents=True)
        saved.write_text("HINDSIGHT_API_PORT=9001\nHINDSIGHT_API_LLM_MODEL=former\n")
        for _ in range(2):
            adapter = load(home).connect()
            self.check(adapter)
            self.check(adapter)
            adapter.close()
        settings = {
            "HINDSIGHT_API_LLM_PROVIDER": "openai",
            "HINDSIGHT_API_LLM_BASE_URL": "https://openrouter.ai/api/v1",
            "HINDSIGHT_API_LLM_API_KEY": "model-key",
            "HINDSIGHT_EMBED_DAEMON_IDLE_TIMEOUT": "300",
        }
        assert self.calls(home) == ["stop", ["mine", settings], ["mine", settings]]
        lines = {"HINDSIGHT_API_PORT=9001", *(f"{k}={v}" for k, v in settings.items())}
        assert set(saved.read_text().split()) == lines
        assert len(daemon.requests) == 4

    def test_it_is_started_again_when_it_has_gone(self, home):
        adapter = load(home).connect()
        for _ in range(2):
            with FakeHindsight() as daemon:
                home.write("url", daemon.url)
                self.check(adapter)
                assert len(daemon.requests) == 1

    def test_a_slow_start_is_made_once_and_a_failed_one_is_not_repeated_at_once(self, home):
        configure(home.path, mode="local", timeout=0.01)
        home.write("slow", "")
        home.write("broken", "")
        adapter = load(home).connect()

        def outcome():
            with pytest.raises((Starting, Misconfigured)) as raised:
                self.check(adapter)
            return str(raised.value)

        assert all("is starting" in outcome() for _ in range(3))
        (home.path / "slow").unlink()
        until(lambda: "did not start" in outcome())
        assert "hindsight.log" in outcome()
        assert len(self.calls(home)) == 2
        log = (home.path / "memspool" / "hindsight.log").read_text()
        assert "did not start" in log
        assert "private" not in log

    def test_it_gets_the_homes_certificates_and_reaches_loopback_directly(
        self, home, tmp_path, monkeypatch, daemon
    ):
        probe = (
            "import urllib.request\n"
            "urllib.request.urlopen(open('url').read() + '/version').close()\n"
            "open('seen', 'w').write(os.environ['SSL_CERT_DIR'] + ' ' + os.environ['HTTP_PROXY'])\n"
        )
        (tmp_path / "hindsight_embed.py").write_text(MANAGER + probe)
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        with FakeHindsight() as proxy:
            home.write(".env", f"HTTP_PROXY={proxy.url}\nSSL_CERT_DIR={tmp_path}\n")
            self.check(load(home).connect())
        assert (proxy.requests, daemon.requests[0].path) == ([], "/version")
        assert (home.path / "seen").read_text() == f"{tmp_path} {proxy.url}"

    def test_root_and_a_missing_program_are_told_the_cure(self, home, tmp_path, monkeypatch):
        sys.path.remove(str(tmp_path))
        monkeypatch.setenv("PATH", str(tmp_path))
        with pytest.raises(Misconfigured, match="pip install hindsight-all"):
            self.check(load(home).connect())
        monkeypatch.setattr(os, "geteuid", lambda: 0)
        with pytest.raises(Misconfigured, match="ordinary user"):
            load(home).connect()


def test_set_up_gives_the_daemon_a_key_for_a_model_that_needs_none(home):
    keyless = {"llm_provider": "openai_compatible", "llm_base_url": "http://localhost:1/v1"}
    set_up(home, mode="local_embedded", **keyless)
    assert load(home).settings.llm_key == "none"
    set_up(home, llm_api_key="a-key")
    set_up(home, **keyless)
    assert load(home).settings.llm_key == "a-key"
