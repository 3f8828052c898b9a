import codecs
import json
import stat

import pytest

from memspool.config.sources import HomeFiles
from memspool.errors import SettingsError
from memspool.providers import Misconfigured, Origin, Profile
from memspool.providers.supermemory import Supermemory
from memspool.providers.supermemory.settings import as_tag, load_settings


def settings(home, **file):
    if file:
        home.write("supermemory.json", json.dumps(file))
    return load_settings(HomeFiles.read(home.path))


def test_the_file_wins_for_the_url_and_the_variable_for_the_container(home, monkeypatch):
    for name in ("API_KEY", "BASE_URL", "CONTAINER_TAG"):
        monkeypatch.setenv(f"SUPERMEMORY_{name}", "environment")
    monkeypatch.setenv("SUPERMEMORY_AUTO_RECALL", "false")
    read = settings(home, api_key="file", base_url="file", container_tag="file")
    assert (read.api_key, read.base_url, read.container_tag) == (
        "environment",
        "file",
        "environment",
    )
    assert read.auto_recall
    home.write(".env", "SUPERMEMORY_API_KEY=a\nSUPERMEMORY_BASE_URL=b\nSUPERMEMORY_CONTAINER_TAG=c")
    read = settings(home, base_url="")
    assert (read.api_key, read.base_url, read.container_tag) == ("a", "b", "c")


@pytest.mark.parametrize("name", ["hermes-coder", "__a--b__c_", "Ünï code", "备份", "", "a:b.c"])
def test_a_container_is_named_as_hermes_names_it(name):
    assert as_tag(name) == pytest.importorskip("plugins.memory.supermemory")._sanitize_tag(name)


def test_identity_gives_each_profile_its_own_container(use, make_home, fake):
    for path in ("root", "root/profiles/my-coder"):
        bench = use(make_home(path), container_tag="hermes-{identity}")
        bench.client.session("s").sync_turn(path, "Noted")
        assert bench.drain()
    assert fake.texts("hermes_default") == ["root"]
    assert fake.texts("hermes_my_coder") == ["root/profiles/my-coder"]
    with bench.context.adapter("supermemory") as adapter:
        adapter.check(Origin(session_id="s", labels={"agent_identity": "custom"}))
    assert fake.requests[-1].path == "/ns/hermes_custom/profile"


def test_a_messy_file_reads_as_a_clean_one(home):
    clean = {"auto_capture": False, "max_recall_results": 7, "search_mode": "memories"}
    expected = settings(home, **clean, custom_containers=["a", "b_c"])
    messy = {"Auto_Capture": "No", "MAX_RECALL_RESULTS": " 7", "search_mode": " Memories"}
    messy |= {"custom_containers": "a, b-c,", "api_timeout": None, "capture_mode": "all"}
    text = json.dumps(messy, indent=1).replace("\n", "\r\n")
    home.write("supermemory.json", codecs.BOM_UTF8 + text.encode())
    assert settings(home) == expected


def test_values_are_brought_within_hermess_bounds(home):
    read = settings(home, max_recall_results=99, profile_frequency=0, api_timeout=60)
    assert (read.max_recall_results, read.profile_frequency, read.api_timeout) == (20, 1, 15)
    assert settings(home, entity_context="a" + "🙂" * 900).entity_context == "a" + "🙂" * 749


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("max_recall_results", "many"),
        ("auto_capture", "never"),
        ("search_mode", "fast"),
        ("custom_containers", {"a": 1}),
        ("container_tag", "x" * 95 + "{identity}"),
    ],
)
def test_a_wrong_value_names_the_file_and_the_key(home, key, value):
    home.write("supermemory.json", json.dumps({key: value}))
    with pytest.raises(SettingsError) as error:
        Supermemory(Profile.load(home.path))
    assert key in str(error.value)
    assert "supermemory.json" in str(error.value)


def test_without_a_key_only_the_worker_objects(home):
    provider = Supermemory(Profile.load(home.path))
    with pytest.raises(Misconfigured, match="SUPERMEMORY_API_KEY"):
        provider.connect()


@pytest.mark.parametrize("exported", [False, True])
def test_set_up_leaves_nothing_that_beats_its_answers(home, monkeypatch, exported):
    if exported:
        monkeypatch.setenv("SUPERMEMORY_CONTAINER_TAG", "exported")
    home.write(".env", "OTHER=1\nSUPERMEMORY_CONTAINER_TAG=old\n")
    home.write("supermemory.json", '{"search_mode": "memories"}')
    profile = Profile.load(home.path)
    answers = {question.key: question.default for question in Supermemory.questions(profile)}
    answers |= {"api_key": "new-key", "container_tag": "h-{identity}", "auto_recall": "false"}
    assert len(Supermemory.save(profile, answers)) == 2
    assert json.loads((home.path / "supermemory.json").read_text()) == {
        "search_mode": "memories",
        "container_tag": "h-{identity}",
        "auto_recall": False,
    }
    assert (settings(home).api_key, settings(home).container("w")) == ("new-key", "h_w")
    assert HomeFiles.read(home.path).env["OTHER"] == "1"
    assert stat.S_IMODE((home.path / ".env").stat().st_mode) == 0o600
