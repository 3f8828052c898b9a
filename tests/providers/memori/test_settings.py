import codecs
import json

import pytest
import yaml

from memspool.config.sources import HomeFiles
from memspool.errors import SettingsError
from memspool.hermes.install import install, uninstall
from memspool.providers import Misconfigured, Profile
from memspool.providers.memori import Memori
from memspool.providers.memori.settings import load_settings


def settings(home, **file):
    if file:
        home.write("memori.json", json.dumps(file))
    return load_settings(HomeFiles.read(home.path))


def test_dotenv_beats_the_environment_which_beats_the_file(home, monkeypatch):
    monkeypatch.setenv("MEMORI_API_URL_BASE", " ")
    monkeypatch.setenv("MEMORI_API_KEY", "environment")
    monkeypatch.setenv("MEMORI_ENTITY_ID", "environment")
    home.write(".env", "MEMORI_API_KEY=dotenv\n")
    read = settings(home, apiKey="a", entityId="b", projectId="c", processId="d", baseUrl="e")
    assert list(read.model_dump().values()) == ["dotenv", "environment", "c", "d", "e", True]


def test_a_messy_file_reads_as_a_clean_one(home):
    clean = settings(home, entityId="42", projectId="garden", autoRecall=False)
    messy = {"EntityID": 42, "PROJECTID": " garden ", "processId": "", "autorecall": "Off"}
    text = json.dumps(messy, indent=1).replace("\n", "\r\n")
    home.write("memori.json", codecs.BOM_UTF8 + text.encode())
    assert settings(home) == clean


@pytest.mark.parametrize(("key", "value"), [("entityId", "x" * 101), ("autoRecall", "seldom")])
def test_a_wrong_value_names_the_file_and_the_key(home, key, value):
    with pytest.raises(SettingsError, match=rf"memori\.json: {key}"):
        settings(home, **{key: value})


@pytest.mark.parametrize(("given", "lacking"), [("apiKey", "entityId"), ("entityId", "apiKey")])
def test_without_a_key_or_an_entity_only_the_worker_objects(home, given, lacking):
    settings(home, **{given: "x"})
    provider = Memori(Profile.load(home.path))
    with pytest.raises(Misconfigured, match=lacking):
        provider.connect()


def test_the_process_is_the_setting_or_the_profile_within_100_characters(use, make_home, fake):
    long = [make_home(end).configure(profile="p" * 139 + end) for end in "ab"]
    homes = [make_home("root/profiles/coder"), *long]
    for bench in [use(processId="set"), *map(use, homes)]:
        bench.client.session("s").sync_turn("Hello", "Hi")
        assert bench.drain()
    processes = [turn["attribution"]["process"]["id"] for turn in fake.turns]
    assert (processes[:2], len(set(processes))) == (["set", "coder"], 4)


def test_set_up_leaves_nothing_that_beats_its_answers(home, monkeypatch):
    monkeypatch.setenv("MEMORI_PROJECT_ID", "exported")
    home.write(".env", "OTHER=1\nMEMORI_ENTITY_ID=old\n")
    settings(home, apiKey="old-key", processId="kept")
    profile = Profile.load(home.path)
    answers = {question.key: question.default for question in Memori.questions(profile)}
    answers |= {"api_key": "new-key", "entity_id": "ann", "project_id": "garden"}
    assert len(Memori.save(profile, answers)) == 2
    file = json.loads((home.path / "memori.json").read_text())
    assert file == {"processId": "kept", "entityId": "ann", "projectId": "garden"}
    read = settings(home)
    assert (read.api_key, read.entity_id, read.project_id) == ("new-key", "ann", "garden")
    assert HomeFiles.read(home.path).env["OTHER"] == "1"


def test_install_takes_over_from_the_vendors_plugin_and_hands_back(home):
    home.write("config.yaml", "memory:\n  provider: memori\n")
    install(home.path)
    assert Profile.load(home.path).settings.provider == "memori"
    uninstall(home.path, 1, force=False)
    assert yaml.safe_load((home.path / "config.yaml").read_text())["memory"]["provider"] == "memori"
