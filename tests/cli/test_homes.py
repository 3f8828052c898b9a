"""`memspool worker --all-profiles`."""

import shutil
import threading

import pytest

from memspool.cli import fleet
from memspool.cli.fleet import Homes
from memspool.errors import SettingsError

pytestmark = pytest.mark.sqlite  # or each scratch home would be in a fleet of its own


@pytest.fixture
def root(make_home, monkeypatch):
    monkeypatch.setattr(fleet, "_POLL_SECONDS", 0.01)
    make_home("root/profiles/work")
    make_home("root/profiles/broken").write("config.yaml", "memory: {provider: unheard-of}")
    return make_home("root").path


def test_every_profile_is_served_but_one_with_wrong_settings(root, caplog):
    for start in (root, root / "profiles" / "work"):
        served = Homes([start], all_profiles=True)
        assert {profile.name for profile in served.profiles} == {"default", "work"}
    assert "broken until this is fixed" in caplog.text
    with pytest.raises(SettingsError, match="unheard-of"):
        Homes([root / "profiles" / "broken"], all_profiles=False)
    with pytest.raises(SettingsError, match="no Hermes home at"):
        Homes([root / "misspelt"], all_profiles=True)


@pytest.mark.parametrize(
    "change",
    [
        lambda profiles: (profiles / "new").mkdir(),
        lambda profiles: shutil.rmtree(profiles / "work"),
        lambda profiles: (profiles / "broken" / "config.yaml").unlink(),
    ],
    ids=["added", "removed", "fixed"],
)
def test_the_worker_stops_once_the_profiles_have_changed(root, change):
    served, stopped = Homes([root], all_profiles=True), threading.Event()
    threading.Thread(target=served.watch, args=[stopped.set], daemon=True).start()
    (root / "config.yaml").write_text("memory: [a wrong edit to a home that is served")
    assert not stopped.wait(0.1)
    change(root / "profiles")
    assert stopped.wait(60)
    assert served.outdated


def test_a_profile_of_another_fleet_or_with_a_taken_name_is_left_out(make_home, caplog):
    urls = {"database_url": "postgresql:///fleet", "redis_url": "unix:///fleet"}
    root = make_home("root").configure(**urls)
    for name, settings in {
        "fresh": dict.fromkeys(urls),
        "mistyped": {**urls, "database_url": "postgresql:///flete"},
        "twin": {**urls, "profile": "default"},
        "work": urls,
    }.items():
        make_home(f"root/profiles/{name}").configure(**settings)
    served = Homes([root.path], all_profiles=True)
    assert [profile.home.name for profile in served.profiles] == ["root", "work"]
    assert caplog.text.count("Not serving") == 3
