import json
import shutil
from pathlib import Path

import pytest

from memspool.cli.questions import answers_to
from memspool.config.profile import Profile
from memspool.errors import SettingsError
from memspool.providers.honcho import Honcho

CLOUD = "https://api.honcho.dev"
OWN = "http://127.0.0.1:1"
GRANT = {"apiKey": "hch-at-0", "oauth": {"refreshToken": "hch-rt-0"}}


@pytest.fixture
def root(tmp_path):
    for name in ("work", "home"):
        (tmp_path / "root" / "profiles" / name).mkdir(parents=True)
    return tmp_path / "root"


def set_up(home, **given):
    profile = Profile.load(home)
    return Honcho.save(profile, answers_to(Honcho.questions(profile), given, asking=False))


def now(home):
    return Honcho(Profile.load(home)).settings


def identity(home):
    options = now(home).options
    return options.workspace, options.peer_name, options.ai_peer


def write(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content))


def with_a_past(home):
    (home / "config.yaml").write_text("memory: {provider: honcho}")
    (home / "state.db").touch()


def test_profiles_share_the_workspace_and_the_user_and_each_has_its_own_ai_peer(root):
    write(root / "honcho.json", {"hosts": {"hermes": {"dialecticCadence": 4}}, "note": "kept"})
    set_up(root, base_url=f"{OWN}/v3", api_key="secret", workspace="w", peer_name="owner")
    assert identity(root) == ("w", "owner", "hermes")
    for name in ("work", "home"):
        found = now(root / "profiles" / name)
        assert identity(root / "profiles" / name) == ("w", "owner", name)
        assert (found.options.url, found.key, found.options.dialectic_cadence) == (OWN, "secret", 4)
    assert (root / "honcho.json").stat().st_mode & 0o777 == 0o600
    assert now(root).file.top["note"] == "kept"
    assert set_up(root) == []


@pytest.mark.parametrize("first", ["wrong", ""])
def test_a_mended_key_reaches_the_profiles_without_one_of_their_own(root, first):
    work, home = root / "profiles" / "work", root / "profiles" / "home"
    set_up(root, base_url=OWN, api_key=first)
    set_up(home, api_key="its own")
    set_up(root, api_key="right")
    assert [now(each).key for each in (root, work, home)] == ["right", "right", "its own"]


@pytest.mark.parametrize("run_in", ["", "profiles/clone"])
@pytest.mark.parametrize("with_file", [False, True])
def test_a_later_clone_gets_its_block(root, run_in, with_file):
    set_up(root, api_key="secret", peer_name="owner")
    clone = root / "profiles" / "clone"
    clone.mkdir()
    for name in (".env", *["honcho.json"] * with_file):
        shutil.copy(root / name, clone)
    set_up(root / run_in)
    assert (identity(clone), now(clone).key) == (("hermes", "owner", "clone"), "secret")
    assert now(clone).options.observation_mode == now(root).options.observation_mode
    assert "secret" not in (root / "honcho.json").read_text()


@pytest.mark.parametrize("content", [None, {"apiKey": "k"}, {"workspace": "w", "enabled": True}])
def test_a_profile_with_a_past_keeps_its_names_and_flags(root, content):
    work = root / "profiles" / "work"
    if content:
        write(root / "honcho.json", content)
    for home in (root, work):
        with_a_past(home)
    before = [(identity(home), now(home).ai) for home in (root, work)]
    set_up(root, api_key="secret")
    assert [(identity(home), now(home).ai) for home in (root, work)] == before


def test_a_sign_in_is_never_copied(root):
    shared = Path.home() / ".honcho" / "config.json"
    write(shared, {"hosts": {"hermes": GRANT}})
    set_up(root, peer_name="owner")
    assert identity(root / "profiles" / "work") == ("hermes", "owner", "work")
    set_up(root, base_url=OWN)
    assert shared.read_text().count("hch-") == 2
    assert "hch-" not in (root / "honcho.json").read_text()


def test_other_programs_and_profiles_keep_their_settings(root):
    shared, work = Path.home() / ".honcho" / "config.json", root / "profiles" / "work"
    content = {"apiKey": "old", "peerName": "owner", "hosts": {"editor": {"apiKey": "theirs"}}}
    write(shared, content)
    set_up(root, workspace="w")
    set_up(work, base_url=OWN, api_key="new")
    assert json.loads(shared.read_text()) == content
    assert "theirs" not in (root / "honcho.json").read_text()
    assert (now(root).options.url, now(root).key) == (CLOUD, "old")
    assert (now(work).options.url, now(work).key) == (OWN, "new")
    assert identity(work) == ("w", "owner", "work")


@pytest.mark.parametrize("top", [{}, {"apiKey": "old"}])
def test_no_stale_value_beats_a_new_answer(root, top, monkeypatch):
    block = GRANT | {"enabled": False, "environment": "local", "baseUrl": OWN}
    write(root / "honcho.json", top | {"BASEURL": OWN, "hosts": {"hermes": block}})
    (root / ".env").write_text(f"HONCHO_BASE_URL={OWN}\n")
    (root / "config.yaml").write_text(f"honcho:\n  base_url: {OWN}\n")
    monkeypatch.setenv("HONCHO_BASE_URL", "http://127.0.0.1:2")
    with pytest.raises(SettingsError, match="unset it first"):
        set_up(root, base_url=CLOUD)
    monkeypatch.delenv("HONCHO_BASE_URL")
    set_up(root, base_url=CLOUD, api_key="new")
    found = now(root)
    assert (found.options.url, found.key, found.options.enabled) == (CLOUD, "new", True)
    assert "oauth" not in found.file.block
    set_up(root, api_key="")
    assert now(root).key is None
