"""`memspool worker --all-profiles`."""

from contextlib import closing

import pytest

from memspool.cli.homes import Homes
from memspool.errors import SettingsError
from support.waiting import until

pytestmark = pytest.mark.sqlite  # or each scratch home would be in a fleet of its own


@pytest.fixture
def root(make_home):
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


@pytest.mark.slow
def test_a_worker_takes_up_profiles_as_they_are_added_fixed_and_removed(make_home, mem0):
    root, work, broken = (make_home(f"r{path}") for path in ("", "/profiles/w", "/profiles/b"))
    for home in (root, work, broken):
        home.use_mem0(mem0).configure(autostart=False)
    broken.write("memspool", "a file in place of the journal's folder")
    worker = root.spawn("worker", "--all-profiles")

    def delivers(home, text):
        with closing(home.client()) as client:
            client.session("s").sync_turn(text, "x")
            until(lambda: text in mem0.texts())

    def logged(text):
        return text in (root.path / "spawned.log").read_text()

    delivers(work, "at the start")
    assert logged("profiles/b until this is fixed")
    (broken.path / "memspool").unlink()
    delivers(broken, "once it is fixed")
    delivers(make_home("r/profiles/new").use_mem0(mem0).configure(autostart=False), "when new")
    work.path.rename(root.path / "moved away")
    until(lambda: logged("no longer serves w"))
    assert not work.path.exists()
    delivers(make_home("r/profiles/w").use_mem0(mem0).configure(autostart=False), "when back")
    worker.terminate()
    assert worker.wait(60) == 0
    assert logged("Stopping, as it got SIGTERM")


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
