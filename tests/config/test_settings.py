import codecs
import re
from pathlib import Path

import pytest

from memspool import Client, SettingsError
from memspool.config.files import read_env
from memspool.config.profile import Profile
from memspool.config.settings import Settings

CONFIG = (
    'Memory:\n  Memspool:\n    Recall_Chars: "1200"\n    autostart: "False"\n    provider: Mem0\n'
)


@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
    ],
    ids=["plain", "bom and crlf"],
)
def test_files_as_people_save_them(home, save):
    home.write("config.yaml", save(CONFIG))
    home.write(".env", save('export MEMSPOOL_RECALL_WAIT="2.5" # slow link\n'))
    home.write("mem0.json", save('{\n"Host": " http://127.0.0.1:1 "\n}\n'))
    runtime = home.client()._runtime
    settings = runtime.profile.settings
    assert (settings.recall_chars, settings.autostart, settings.recall_wait) == (1200, False, 2.5)
    assert runtime.provider.settings.host == "http://127.0.0.1:1"


def test_the_environment_beats_dotenv_which_beats_the_config(home, monkeypatch):
    home.configure(recall_chars=1, lease_seconds=1, settle_seconds=1)
    home.write(".env", "MEMSPOOL_RECALL_CHARS=2\nMEMSPOOL_LEASE_SECONDS=2\n")
    monkeypatch.setenv("MEMSPOOL_RECALL_CHARS", "3")
    settings = Profile.load(home.path).settings
    assert (settings.recall_chars, settings.lease_seconds, settings.settle_seconds) == (3, 2, 1)


@pytest.mark.parametrize(
    ("config", "provider"),
    [
        ("", "holographic"),
        ("memory: {provider: ''}", "holographic"),
        ("memory: {provider: mem0}", "mem0"),
        ("memory: {provider: memspool}", "holographic"),
        ("memory: {provider: other, memspool: {provider: mem0}}", "mem0"),
    ],
)
def test_the_provider_follows_hermes(home, config, provider):
    home.write("config.yaml", config)
    assert Profile.load(home.path).settings.provider == provider


def test_the_profile_is_named_as_hermes_names_it(make_home, monkeypatch):
    assert Profile.load(make_home(".hermes").path).name == "default"
    monkeypatch.setenv("HERMES_HOME", str(make_home(".hermes/profiles/work").path))
    assert Profile.load().name == "work"


@pytest.mark.parametrize(
    ("name", "content", "named"),
    [
        ("config.yaml", "memory: {memspool: {recall_chars: lots}}", "memory.memspool.recall_chars"),
        ("config.yaml", "memory: {memspool: {recall_chars: true}}", "recall_chars"),
        ("config.yaml", "memory: {memspool: {lease_seconds: .nan}}", "lease_seconds"),
        ("config.yaml", "memory: {memspool: {recall_char: 5}}", "did you mean recall_chars"),
        ("config.yaml", "memory: {provider: memo}", "memory.provider names 'memo'"),
        ("config.yaml", "memory: [a]", "memory must hold keys"),
        ("config.yaml", "a: 1\nb: [hunter2\nc: :", "line 3"),
        ("config.yaml", "plugins: {hermes-memory-store: {hrr_dim: big}}", "store.hrr_dim"),
        ("config.yaml", "plugins: {hermes-memory-store: {db_path: ~nobody0/f}}", "store.db_path"),
        (".env", "MEMSPOOL_REDIS_URL=redis://localhost?foo=1", "MEMSPOOL_REDIS_URL"),
        (".env", "MEMSPOOL_AUTOSTART=perhaps", "MEMSPOOL_AUTOSTART"),
        (".env", "MEMSPOOL_REDIS_URL=http://:hunter2@localhost", "MEMSPOOL_REDIS_URL"),
        (".env", "MEMSPOOL_DATABASE_URL=mysql://a:hunter2@localhost", "MEMSPOOL_DATABASE_URL"),
    ],
)
def test_a_bad_setting_names_its_file_and_key(home, name, content, named):
    home.write(name, content)
    with pytest.raises(SettingsError) as raised:
        Client(home.path)
    assert str(home.path / name) in str(raised.value)
    assert named in str(raised.value)
    assert "hunter2" not in str(raised.value)


def test_a_bad_edit_costs_a_running_agent_no_turn(home, offline):
    session = offline.session("s")
    session.sync_turn("before", "x")
    home.configure(recall_chars="lots")
    session.sync_turn("after", "x")
    assert len(home.turns()) == 2
    assert "recall_chars" in offline.status()["problems"][0]["cause"]


def test_none_turns_memory_off(home):
    client = home.configure(provider="none").client()
    session = client.session("s")
    session.sync_turn("Hello", "Hi")
    session.mirror("add", "user", "Likes figs")
    assert (session.prefetch("figs"), session.system_prompt(), client.tools()) == ("", "", [])
    assert home.kinds() == []
    assert client.flush(0)


def test_every_setting_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "settings.md").read_text()
    assert set(re.findall(r"^\| `([a-z_]+)` \|", page, re.MULTILINE)) == set(Settings.model_fields)


def test_a_broken_line_of_the_env_file_is_named_once_and_spoils_no_other(tmp_path, caplog):
    (tmp_path / ".env").write_text("A=1\n\nsk-not an assignment\nB=${A}2\n")
    for _ in range(2):
        assert read_env(tmp_path / ".env") == {"A": "1", "B": "12"}
    assert caplog.messages == [f"{tmp_path / '.env'}, line 3 is not NAME=VALUE, and is ignored"]
