import pytest
import yaml

from memspool.config.profile import Profile
from memspool.errors import SettingsError
from memspool.providers.retaindb import RetainDB

CLOUD, OWN = "https://api.retaindb.com", "http://127.0.0.1:3000"


def settings_of(path):
    return RetainDB(Profile.load(path)).settings


@pytest.mark.parametrize(
    ("folder", "project"),
    [(".hermes", "default"), (".hermes/profiles/work", "hermes-work"), ("data", "hermes-data")],
)
def test_the_project_is_named_after_the_home(make_home, folder, project):
    assert settings_of(make_home(folder).path).project == project


def test_a_linked_home_keeps_the_name_that_hermes_sees(make_home, tmp_path):
    (tmp_path / "user" / ".hermes").symlink_to(make_home("disk").path)
    assert settings_of("~/.hermes").project == "default"


def test_dotenv_beats_the_environment_however_it_is_saved(home, monkeypatch):
    for name in ("API_KEY", "PROJECT"):
        monkeypatch.setenv(f"RETAINDB_{name}", "from-environment")
    lines = ["\ufeffexport RETAINDB_API_KEY='Bearer  k1 '", f'retaindb_base_url = "{OWN}//"']
    home.write(".env", "\r\n".join([*lines, "RETAINDB_PROJECT="]))
    settings = settings_of(home.path)
    assert (settings.api_key, settings.base_url) == ("k1", OWN)
    assert settings.project == "from-environment"


@pytest.mark.parametrize(
    ("answered", "dotenv", "expected"),
    [
        ({"base_url": OWN, "project": 42}, "", (OWN, "42", "")),
        ({"base_url": f"{CLOUD}/", "project": "mine"}, "", (CLOUD, "hermes-home", "mine")),
        ({"base_url": OWN, "project": "mine"}, f"BASE_URL={OWN}", (OWN, "hermes-home", "mine")),
        ({"base_url": OWN, "project": "mine"}, "PROJECT=set", (OWN, "set", "")),
    ],
)
def test_answers_to_hermes_set_up_count_unless_they_would_hide_memories(
    home, answered, dotenv, expected
):
    home.write("config.yaml", yaml.safe_dump({"memory": {"retaindb": answered}}))
    home.write(".env", dotenv and f"RETAINDB_{dotenv}")
    settings = settings_of(home.path)
    assert (settings.base_url, settings.project, settings.unused_project) == expected


def test_a_wrong_value_names_its_file_and_key(home):
    home.write("config.yaml", "memory: {retaindb: {project: [a]}}")
    with pytest.raises(SettingsError, match=r"config\.yaml: memory\.retaindb\.project"):
        settings_of(home.path)


@pytest.mark.parametrize(
    ("change", "said"), [({"api_key": ""}, "needs a key"), ({"base_url": "here:1"}, "not an http")]
)
def test_unusable_settings_hold_the_work(bench, retaindb, change, said):
    bench.home.write(".env", retaindb.env(**change))
    bench.client.session("s").sync_turn("Hello", "Hi")
    bench.sweep()
    status = bench.client.status()
    assert said in status["last_error"]
    assert (status["pending"], retaindb.requests) == (1, [])


def test_set_up_writes_where_hermes_reads_and_pins_no_derived_project(home):
    def set_up(**given):
        profile = Profile.load(home.path)
        present = {q.key: q.default for q in RetainDB.questions(profile) if not q.secret}
        RetainDB.save(profile, present | given)
        return dict(Profile.load(home.path).files.env)

    home.write(".env", "OTHER=1\n")
    expected = {"OTHER": "1", "RETAINDB_API_KEY": "k1", "RETAINDB_BASE_URL": OWN}
    assert set_up(api_key="k1", base_url=OWN) == expected
    assert set_up(project="team") == set_up() == expected | {"RETAINDB_PROJECT": "team"}
